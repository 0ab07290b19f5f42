"""How the parts `delivery` and `faults` judge what a guest printed. The lines are made up."""

import pytest

from auditperf.verify import delivery

SYSCALL = "unicast 1300 short=16 audit({}): arch=c000003e a0=ffffff9c ppid={} pid={} key=k"
EOE = "unicast 1320 short=16 audit({}): "


def boot(title="names", time="5.007", serial=9, pid=40, lost=1):
    lines = [SYSCALL.format(f"{time}:{serial}", pid, pid + 1), EOE.format(f"{time}:{serial + 1}")]
    return delivery.parse("\n".join([f"case {title}", *lines, f"lost {lost}"]))


def test_two_boots_may_differ_in_time_serials_and_pids():
    tally = delivery.judge(boot(), boot(time="8.100", serial=70, pid=55))
    assert tally == delivery.Tally(cases=1, records=2, lost=1)


@pytest.mark.parametrize(
    ("base", "patched", "cause"),
    [
        (boot(), boot(time="5.7"), "differ in case 'names'"),
        (boot("clock"), boot("clock", time="5.008"), "audit(5.008:0)"),
        (boot(), boot(lost=2), "patched:   lost 2"),
        (boot(), {}, "patched:   nothing"),
        (boot(lost=0), boot(lost=0), "too little was compared"),
    ],
)
def test_any_other_difference_fails(base, patched, cause):
    assert cause in delivery.judge(base, patched).failure


def event(serial, records=2):
    return [SYSCALL.format(f"T:{serial}", "P0", "P1"), EOE.format(f"T:{serial}")][:records]


SHORT = [*event(0), *event(1, records=1), *event(2)]


def test_records_may_be_missing_if_they_are_counted():
    tally = delivery.judge_faults([*SHORT, "lost 1"], "    ok 1 audit_test_random\n")
    assert (tally.failure, tally.unit_tests) == (None, 1)


@pytest.mark.parametrize(
    ("lines", "kunit", "cause"),
    [
        ([*SHORT, "lost 0"], "", "1 records are missing"),
        ([*SHORT, event(3)[0].replace(" pid=P1", ""), "lost 9"], "", "damaged a record"),
        ([*event(0), *event(1), "lost 0"], "", "too little was checked"),
        ([*SHORT, "lost 1"], "not ok 1 audit_test_random", "KUnit test failed"),
    ],
)
def test_a_damaged_or_uncounted_record_fails(lines, kunit, cause):
    assert cause in delivery.judge_faults(lines, kunit).failure


def test_a_kunit_test_that_is_built_in_must_run():
    assert "did not run" in delivery.judge_faults([*SHORT, "lost 1"], "", has_kunit=True).failure
