"""The plot of each workload suite."""

import io
import statistics
from collections.abc import Callable, Sequence
from functools import partial

import matplotlib
import numpy
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter, StrMethodFormatter

from auditperf.bench.suites import NO_CONTEXT
from auditperf.bench.table import printable
from auditperf.workloads import cold, labels, rate, real
from auditperf.workloads.rate import Point
from auditperf.workloads.stored import Run

# In the order of the steps, which gives the usual three the colours that `bench` does.
_COLOURS = ("#333333", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
_MARKERS = "osD^vP"
_MODELLED_RATES = numpy.geomspace(1e3, 2e6, 60).tolist()


def png(run: Run) -> bytes:
    image = io.BytesIO()
    with matplotlib.rc_context():
        matplotlib.rc("text", parse_math=False)
        matplotlib.rc("axes.spines", top=False, right=False)
        figure = Figure(layout="constrained", dpi=120)
        {"programs": _programs, "rate": _rate, "cold": _cold}[run.suite](figure, run)
        figure.savefig(image, format="png", metadata={"Software": None})
    return image.getvalue()


def _colour(run: Run, step: str) -> str:
    return "#8c8c8c" if step == NO_CONTEXT else _COLOURS[run.audited.index(step) % len(_COLOURS)]


def _line(axes: Axes, run: Run, step: str, points: Sequence[Sequence[float]], dots: bool) -> None:
    """Steps may lie on top of each other, so they differ in more than colour."""
    index = [*run.audited, NO_CONTEXT].index(step)
    x, y = zip(*points, strict=True)
    axes.plot(
        x,
        y,
        color=_colour(run, step),
        linestyle="--" if index % 2 else "-",
        marker=_MARKERS[index % len(_MARKERS)] if dots else "",
        markerfacecolor="none",
        label=printable(step),
    )
    axes.grid(alpha=0.3, visible=True)


def _losses(
    figure: Figure | SubFigure,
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
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}%"))
        axes.set_title(f"working set {labels.size(kb)}", fontsize="medium")
    panels[0].set_ylim(min(0, panels[0].dataLim.y0), 100)
    panels[0].set_ylabel("throughput lost")
    panels[0].legend(frameon=False, loc="upper left")
    figure.supxlabel(f"{labels.rate(run)}, without audit", fontsize="medium")


def _rate(figure: Figure, run: Run) -> None:
    sizes = run.distinct("working_set_kb")
    figure.set_size_inches(max(8, 3.6 * len(sizes)), 4.6)
    figure.suptitle(printable(labels.subject(run)) + "\n" + printable(labels.how(run)))
    _losses(figure, run, sizes, partial(rate.curve, run), dots=True)


def _cold(figure: Figure, run: Run) -> None:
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
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel="memory touched before each call", ylabel="ns in audit's hooks")
    axes.legend(frameon=False, loc="upper left", title="median and range of boots", ncols=2)

    modelled.suptitle("Modelled from the times above, not measured")
    curve = partial(cold.curve, run, rates=_MODELLED_RATES)
    _losses(modelled, run, cold.MODELLED_KB, curve, dots=False)


def _programs(figure: Figure, run: Run) -> None:
    names, height = run.distinct("program"), 0.8 / len(run.audited)
    figure.set_size_inches(8, 1.6 + 0.3 * len(names) * len(run.audited))
    axes = figure.subplots()
    for index, step in enumerate(run.audited):
        bars = axes.barh(
            [row - 0.4 + height * (index + 0.5) for row in range(len(names))],
            [100 * real.added(run, n, step) / real.instructions(run, n, NO_CONTEXT) for n in names],
            height,
            color=_colour(run, step),
            label=printable(step),
        )
        axes.bar_label(bars, fmt="%+.1f%%", padding=3)
    axes.set_yticks(range(len(names)), map(printable, names))
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_title(printable(labels.subject(run)))
    axes.set_xlabel("percent more instructions than with no audit context (counted, not a time)")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
