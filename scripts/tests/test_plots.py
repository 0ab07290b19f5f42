"""Each plot draws the figures of its table."""

import io
from pathlib import Path

import matplotlib.image
import pytest
from matplotlib.figure import Figure

from auditperf.bench import suites
from auditperf.bench.result import NO_CONTEXT
from auditperf.commands import report
from test_bench import result, sample, steps_result
from test_workloads import result as work_result
from test_workloads import work


def drawn(stored):
    figure = Figure()
    suites.find()[stored.suite].plot(stored, figure)
    return figure


def bars(axes):
    return [bar.get_width() for bar in axes.patches]


def names(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def lines(axes):
    return {line.get_label(): line.get_xydata().round(2).tolist() for line in axes.lines}


def test_steps():
    counted, timed = drawn(steps_result()).axes
    assert dict(zip(names(counted), bars(counted), strict=True)) == {
        **{NO_CONTEXT: 200, "zero rules": 300, "baseline": 1500},
        **{"tuning/1": 1100, "tuning/2": 1100, "index/7": 400},
    }
    assert (names(timed)[-1], bars(timed)[-1]) == ("index/7", pytest.approx(42.5, abs=0.01))
    assert list(timed.lines[-1].get_xdata()) == pytest.approx(
        [152.5 * (40 + boot) / (150 + boot) for boot in range(6)]
    )


def test_scaling():
    taken = []
    for step, slope in (("baseline", 8), ("index/7", 0)):
        taken.append(sample(step, 200, case="0 rules", context=False))
        for count in (100, 0):
            taken.append(sample(step, 300 + slope * count, case=str(count), rules={"exit": count}))
    (axes,) = drawn(result("scaling", {"index/7": "index/6"}, taken)).axes
    assert lines(axes) == {
        "baseline (900 at 100)": [[0, 100], [100, 900]],
        "index/7 (100 at 100)": [[0, 100], [100, 100]],
    }


def test_rulesets():
    costs = {"baseline": {"stat": 500, "open": 900}, "index/7": {"stat": 50, "open": 90}}
    taken = [
        sample(step, 1000 + cost * context, case="my.rules", syscall=syscall, context=context)
        for step, each in costs.items()
        for syscall, cost in each.items()
        for context in (False, True)
    ]
    panels = drawn(result("rulesets", {"index/7": "index/6"}, taken)).axes
    assert {a.get_title(): bars(a) for a in panels} == {"stat": [500, 50], "open": [900, 90]}
    assert names(panels[0]) == ["my.rules"]


def test_the_image_is_not_blank():
    image = (
        report.open_report(Path(__file__).with_name("format1") / "scaling.samples.json")
        .sections[-1]
        .blocks[-1]
        .png
    )
    pixels = matplotlib.image.imread(io.BytesIO(image))
    assert (pixels[..., 0] - pixels[..., 2] > 0.7).sum() > 500, "the index's line is orange"


def test_programs():
    counts = {NO_CONTEXT: 1000, "baseline": 1500, "index/7": 1100}
    run = work_result("programs", "icount", [work(s, [n], "dd") for s, n in counts.items()])
    (axes,) = drawn(run).axes
    assert (names(axes), bars(axes)) == (["dd"], [50, 10])


def test_rate():
    times = [(NO_CONTEXT, 0, 100), (NO_CONTEXT, 9, 1000), ("baseline", 0, 200)]
    times.append(("baseline", 9, 1250))
    run = work_result("rate", "icount", [work(s, [ns], steps=n) for s, n, ns in times])
    (axes,) = drawn(run).axes
    assert lines(axes) == {"baseline": [[1e6, 20], [1e7, 50]]}


def test_cold():
    costs = {NO_CONTEXT: (0, 10, 50), "baseline": (1000, 3000, 9000)}
    taken = [
        work(step, [ns], working_set_kb=kb)
        for step, each in costs.items()
        for kb, ns in zip((0, 1024, 102_400), each, strict=True)
    ]
    walks = [work("host", [10], working_set_kb=kb, steps=1) for kb in (1024, 102_400)]
    timed, warm, *_ = drawn(work_result("cold", "uml", taken, walks=walks)).axes
    assert lines(timed)["baseline"] == [[0, 1000], [1, 3000], [2, 9000]]
    assert lines(warm)["baseline"][-1] == pytest.approx([2e6, 66.67])
