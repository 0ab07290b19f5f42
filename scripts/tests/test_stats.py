import random

import pytest
import scipy.stats

from auditperf.bench import comparison


def test_summary():
    assert comparison.summarize([4, 1, 10, 1]) == comparison.Summary(1, 4, 2.5, 10, 4)


@pytest.mark.parametrize(("m", "n"), [(4, 4), (5, 9), (20, 20), (60, 60)])
def test_interval_ends_where_the_rank_test_starts_to_reject(m, n):
    rng = random.Random(m)
    before = [rng.gauss(100, 5) for _ in range(m)]
    after = [rng.gauss(90, 5) for _ in range(n)]
    low, high = comparison.shift(before, after).interval

    def rejected(shift):
        method = "exact" if m < 50 else "asymptotic"
        shifted = [value - shift for value in after]
        return scipy.stats.mannwhitneyu(before, shifted, method=method).pvalue <= 0.05

    step = 1e-9
    verdicts = [rejected(shift) for shift in (low - step, low + step, high - step, high + step)]
    assert verdicts == [True, False, False, True]


def test_slow_boots_do_not_hide_a_change():
    before = [100 + i / 10 for i in range(20)]
    after = [90 + i / 10 for i in range(16)] + [200] * 4
    change = comparison.shift(before, after)
    assert change.measurable
    assert change.delta == pytest.approx(-10, abs=0.2)


def test_noise_is_no_measurable_change():
    change = comparison.shift([10, 12, 14, 16, 18], [11, 13, 15, 17, 19])
    assert change.text() == "no measurable change [-5.0, +7.0]"


def test_three_boots_prove_nothing():
    change = comparison.shift([100, 101, 102], [1, 2, 3])
    assert not change.measurable
    assert change.text() == "too few samples"


def test_counts_need_no_interval_unless_they_disagree():
    assert comparison.shift([1000], [750], exact=True).text(0) == "-250 (-25.0%)"
    assert comparison.shift([1000], [1000], exact=True).text(0) == "no change"
    assert not comparison.shift([1000, 1010], [750], exact=True).exact


def test_rounds_cancel_what_they_share_and_have_the_sign_tests_interval():
    before = [1000 * n for n in range(1, 11)]
    boots = {"baseline": before, "a/1": [value * (1 + n / 100) for n, value in enumerate(before)]}
    change = comparison.compare(boots, "baseline", rounds=True)["a/1"].against_previous
    assert change.text() == "+4.5% [+1.0%, +8.0%]"
    assert not comparison.compare(boots, "baseline")["a/1"].against_previous.measurable


def test_rounds_of_two_speeds_give_one_ratio_and_medians_that_show_it():
    speeds = [80] * 11 + [130] * 10
    # Two slow boots in fast rounds put the patch's own median above the baseline's.
    patched = [125, 125, *(0.95 * speed for speed in speeds[2:])]
    boots = {"baseline": speeds, "a/1": patched, "a/2": [value / 5 for value in patched]}
    assert comparison.summarize(patched).median > 80
    rows = comparison.compare(boots, "baseline", rounds=True).values()
    assert [row.median for row in rows] == pytest.approx([80, 76, 15.2])
    assert [row.changes(1) for row in rows] == [
        ["", ""],
        ["-5.0% [-5.0%, -5.0%]"] * 2,
        ["-81.0% [-81.0%, -81.0%]", "-80.0% [-80.0%, -80.0%]"],
    ]


def test_a_time_of_nothing_has_no_ratio():
    boots = {"baseline": [0, 1, 2, 3], "a/1": [10, 11, 12, 13]}
    row = comparison.compare(boots, "baseline", rounds=True)["a/1"]
    assert (row.median, row.against_baseline.delta) == (11.5, 10)
