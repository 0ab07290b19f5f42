"""The report's plots."""

import io
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure

from auditperf.analyze.report import study
from auditperf.analyze.report.document import Plot
from auditperf.bench.table import printable

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#f0e442", "#333333")
_GREY = "#bbbbbb"
_TIME = "audit path, ns a call"

Columns = Mapping[str, Mapping[str, Sequence[float]]]
"""By step, and then by quantity or placement."""


@contextmanager
def _canvas(image: io.BytesIO, width: float, height: float) -> Iterator[Figure]:
    # Names come from users, so none is read as mathematics.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((width, height), layout="constrained", dpi=100)
        yield figure
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(image, format="png", metadata={"Software": None})


def functions(
    file: str, title: str, steps: Mapping[str, Counter[str]], ranked: Sequence[str]
) -> Plot:
    image, named = io.BytesIO(), ranked[: len(_COLOURS)]
    parts = {name: [max(added[name], 0) for added in steps.values()] for name in named}
    parts["others"] = [
        max(added.total() - sum(parts[name][row] for name in named), 0)
        for row, added in enumerate(steps.values())
    ]
    with _canvas(image, 10.5, max(3, 1.2 + 0.32 * len(steps))) as figure:
        axes, left, handles = figure.subplots(), [0] * len(steps), []
        for widths, colour in zip(parts.values(), [*_COLOURS[: len(named)], _GREY], strict=True):
            handles.append(axes.barh(range(len(steps)), widths, left=left, color=colour))
            left = [a + b for a, b in zip(left, widths, strict=True)]
        axes.bar_label(handles[-1], [f"{added.total():,}" for added in steps.values()], padding=3)
        axes.set_yticks(range(len(steps)), map(printable, steps))
        axes.invert_yaxis()
        axes.set(title=title, xlabel="instructions, counted", xlim=(0, 1.1 * max(*left, 1)))
        # A label given to barh() would be hidden if it began with an underscore.
        keys = [bars[0] for bars in handles]
        figure.legend(keys, list(parts), loc="outside right center", frameon=False)
    return Plot(file, f"{title}, by function", image.getvalue())


def skew(steps: Columns, misses_label: str, cpu: str) -> Plot:
    image = io.BytesIO()
    with _canvas(image, 11, 3.9) as figure:
        histogram, time, misses = figure.subplots(1, 3, sharex=True)
        for (step, found), colour in zip(steps.items(), _COLOURS, strict=False):
            histogram.hist(
                found["spread"], 12, histtype="step", color=colour, label=printable(step)
            )
            for axes, name in ((time, "time"), (misses, "misses")):
                if name in found:
                    axes.scatter(found["spread"], found[name], 14, color=colour, alpha=0.55)
        for (name, spread), style in zip(study.SPREAD.items(), (":", "--"), strict=True):
            histogram.axvline(spread, color="#555555", linestyle=style, label=f"study, {name}")
        histogram.set(xlabel="cacheline spread", ylabel="boots")
        time.set(xlabel="cacheline spread", ylabel=_TIME, ylim=(0, None))
        time.set_title(f"timed on {cpu}", fontsize="small")
        misses.set(xlabel="cacheline spread", ylabel=f"L1d {misses_label}")
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return Plot("skew.png", "Spread over boots, and time and misses against it", image.getvalue())


def placements(steps: Columns, cpu: str) -> Plot:
    image = io.BytesIO()
    rows = [
        (f"{printable(step)}, {how}", times, colour)
        for (step, found), colour in zip(steps.items(), _COLOURS, strict=False)
        for how, times in found.items()
    ]
    with _canvas(image, 9, 1.2 + 0.38 * len(rows)) as figure:
        axes = figure.subplots()
        for y, (_, times, colour) in enumerate(rows):
            axes.barh(y, statistics.median(times), color=colour, alpha=0.45)
            axes.plot(times, [y] * len(times), "|", color="black", markersize=8)
        axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
        axes.invert_yaxis()
        axes.set_xlabel(f"{_TIME}: the median, and each boot\ntimed on {cpu}")
    return Plot(
        "placements.png", "Time under the best, random and worst placement", image.getvalue()
    )
