"""The plot of each workload suite."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from auditperf.report import labels, losses, style
from auditperf.report.losses import Point
from auditperf.report.table import printable
from auditperf.samples.records import NO_CONTEXT
from auditperf.samples.workloads import MODELLED_KB, Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_MODELLED_RATES = [1e3 * 2e3 ** (n / 59) for n in range(60)]


def _colour(run: Run, step: str) -> str:
    return style.colours(run.distinct("step"))[step]


def _line(axes: "Axes", run: Run, step: str, points: Sequence[Sequence[float]], dots: bool) -> None:
    """Steps may lie on top of each other, so they differ in more than colour."""
    index = [*run.audited, NO_CONTEXT].index(step)
    x, y = zip(*points, strict=True)
    axes.plot(
        x,
        y,
        color=_colour(run, step),
        linestyle="--" if index % 2 else "-",
        marker=style.MARKERS[index % len(style.MARKERS)] if dots else "",
        markerfacecolor="none",
        label=printable(step),
    )
    axes.grid(alpha=0.3, visible=True)


def _losses(
    figure: "Figure | SubFigure",
    run: Run,
    sizes: Sequence[int],
    curve: Callable[[str, int], list[Point]],
    dots: bool,
) -> None:
    panels = figure.subplots(1, len(sizes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, kb in zip(panels, sizes, strict=True):
        for step in run.audited:
            _line(axes, run, step, [(point.rate, point.lost) for point in curve(step, kb)], dots)
        axes.set_xscale("log")
        # Linear near zero, where a timed loss may come out negative.
        axes.set_yscale("symlog", linthresh=0.01, linscale=0.3)
        axes.xaxis.set_major_formatter(
            lambda x, _: f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}k"
        )
        axes.yaxis.set_major_formatter("{x:g}%")
        axes.set_title(f"working set {labels.size(kb)}", fontsize="medium")
    panels[0].set_ylim(min(0, panels[0].dataLim.y0), 100)
    panels[0].set_ylabel("throughput lost")
    panels[0].legend(frameon=False, loc="upper left")
    figure.supxlabel(f"{labels.rate(run)}, without audit", fontsize="medium")


def rate(run: Run, figure: "Figure") -> None:
    sizes = run.distinct("working_set_kb")
    figure.set_size_inches(max(8, 3.6 * len(sizes)), 4.6)
    figure.suptitle(printable(labels.subject(run)) + "\n" + printable(labels.how(run)))
    _losses(figure, run, sizes, partial(losses.measured, run), dots=True)


def cold(run: Run, figure: "Figure") -> None:
    figure.set_size_inches(10.8, 8.4)
    timed, modelled = figure.subfigures(2, 1, squeeze=False)[:, 0]
    timed.suptitle(printable(labels.subject(run)) + "\n" + printable(labels.how(run)))
    axes, sizes = timed.subplots(), run.distinct("working_set_kb")
    for step in [*run.audited, NO_CONTEXT]:
        boots = [run.boots(step=step, working_set_kb=kb) for kb in sizes]
        _line(axes, run, step, list(enumerate(map(statistics.median, boots))), dots=True)
        low, high = ([end(values) for values in boots] for end in (min, max))
        axes.fill_between(range(len(sizes)), low, high, color=_colour(run, step), alpha=0.12, lw=0)
    axes.set_xticks(range(len(sizes)), map(labels.size, sizes))
    axes.set_yscale("symlog", linthresh=10, linscale=0.3)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(style.WHOLE)
    axes.set(xlabel="memory touched before each call", ylabel="ns in audit's hooks")
    axes.legend(frameon=False, loc="upper left", title="median and range of boots", ncols=2)

    modelled.suptitle("Modelled from the times above, not measured")
    curve = partial(losses.modelled, run, rates=_MODELLED_RATES)
    _losses(modelled, run, MODELLED_KB, curve, dots=False)


def programs(run: Run, figure: "Figure") -> None:
    names = run.distinct("program")
    figure.set_size_inches(8, 1.6 + 0.3 * len(names) * len(run.audited))
    more = {
        step: [
            100 * losses.added(run, n, step) / losses.instructions(run, n, NO_CONTEXT)
            for n in names
        ]
        for step in run.audited
    }
    axes = figure.subplots()
    style.groups(axes, names, more, "{:+.1f}%".format)
    axes.set_title(printable(labels.subject(run)))
    axes.set_xlabel("percent more instructions than with no audit context (counted, not a time)")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
