"""The plots of an analysis."""

from collections import Counter
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from auditperf.report import study, style
from auditperf.report.document import Plot
from auditperf.report.table import printable

_TIME = "audit path, ns a call"

Columns = Mapping[str, Mapping[str, Sequence[float]]]
"""By step, and then by quantity or placement."""


def functions(
    file: str, title: str, steps: Mapping[str, Counter[str]], ranked: Sequence[str]
) -> Plot:
    named = ranked[: len(style.COLOURS)]
    parts = {name: [max(added[name], 0) for added in steps.values()] for name in named}
    parts["others"] = [
        max(added.total() - sum(parts[name][row] for name in named), 0)
        for row, added in enumerate(steps.values())
    ]

    def draw(figure: Figure) -> None:
        figure.set_size_inches(10.5, max(3, 1.2 + 0.32 * len(steps)))
        axes, left, handles = figure.subplots(), [0] * len(steps), []
        colours = [*style.COLOURS[: len(named)], style.GREY]
        for widths, colour in zip(parts.values(), colours, strict=True):
            handles.append(axes.barh(range(len(steps)), widths, left=left, color=colour))
            left = [a + b for a, b in zip(left, widths, strict=True)]
        axes.bar_label(handles[-1], [f"{added.total():,}" for added in steps.values()], padding=3)
        style.name_rows(axes, steps)
        axes.set(title=title, xlabel="instructions, counted", xlim=(0, 1.1 * max(*left, 1)))
        # A label given to barh() would be hidden if it began with an underscore.
        keys = [bars[0] for bars in handles]
        figure.legend(keys, list(parts), loc="outside right center", frameon=False)

    return Plot(file, f"{title}, by function", style.png(draw))


def skew(steps: Columns, misses_label: str, cpu: str) -> Plot:
    def draw(figure: Figure) -> None:
        figure.set_size_inches(11, 3.9)
        histogram, time, misses = figure.subplots(1, 3, sharex=True)
        for step, colour in style.colours(steps).items():
            found = steps[step]
            histogram.hist(
                found["spread"], 12, histtype="step", color=colour, label=printable(step)
            )
            for axes, name in ((time, "time"), (misses, "misses")):
                if name in found:
                    axes.scatter(found["spread"], found[name], 14, color=colour, alpha=0.55)
        for (name, spread), line in zip(study.SPREAD.items(), (":", "--"), strict=True):
            histogram.axvline(spread, color=style.GREY, linestyle=line, label=f"study, {name}")
        histogram.set(xlabel="cacheline spread", ylabel="boots")
        time.set(xlabel="cacheline spread", ylabel=_TIME, ylim=(0, None))
        time.set_title(f"timed on {cpu}", fontsize="small")
        misses.set(xlabel="cacheline spread", ylabel=f"L1d {misses_label}")
        figure.legend(loc="outside lower center", ncols=4, frameon=False)

    return Plot("skew.png", "Spread over boots, and time and misses against it", style.png(draw))


def placements(steps: Columns, cpu: str) -> Plot:
    rows = {
        f"{step}, {how}": times for step, found in steps.items() for how, times in found.items()
    }

    def draw(figure: Figure) -> None:
        figure.set_size_inches(9, 1.2 + 0.38 * len(rows))
        style.boots(axes := figure.subplots(), rows)
        axes.set_xlabel(f"{_TIME}: the median, and each boot\ntimed on {cpu}")

    return Plot(
        "placements.png", "Time under the best, random and worst placement", style.png(draw)
    )
