"""The one style of plots, and the kinds of plot that several reports share."""

import io
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from auditperf.bench.result import BASELINE, CONTROL, NO_CONTEXT, ZERO_RULES
from auditperf.core.document import printable
from auditperf.series.catalog import StepName

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

Axes: TypeAlias = "matplotlib.axes.Axes"
Figure: TypeAlias = "matplotlib.figure.Figure"
Panel: TypeAlias = "Figure | matplotlib.figure.SubFigure"

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#f0e442", "#333333")
GREY = "#8c8c8c"
MARKERS = "osD^vPX"
WHOLE = "{x:,.0f}"
_FIXED = {BASELINE: COLOURS[-1], CONTROL: COLOURS[-1], NO_CONTEXT: GREY, ZERO_RULES: GREY}
_FIXED |= {"tuning": COLOURS[0], "index": COLOURS[1]}


def png(draw: Callable[[Figure], None]) -> bytes:
    # It takes a second to import, which a command that draws nothing should not wait for.
    import matplotlib.figure

    # Names come from users, so none is read as mathematics.
    with matplotlib.rc_context({"text.parse_math": False}):
        matplotlib.rc("axes.spines", top=False, right=False)
        figure, image = matplotlib.figure.Figure(layout="constrained", dpi=110), io.BytesIO()
        draw(figure)
        figure.savefig(image, format="png", metadata={"Software": None})
    return image.getvalue()


def colours(steps: Iterable[str]) -> dict[str, str]:
    """The steps of a series share one."""
    series = {step: StepName.parse(step).series for step in steps}
    others = [name for name in dict.fromkeys(series.values()) if name not in _FIXED]
    known = _FIXED | {name: COLOURS[2 + index % 4] for index, name in enumerate(others)}
    return {step: known[name] for step, name in series.items()}


def name_rows(axes: Axes, names: Iterable[str]) -> None:
    labels = list(map(printable, names))
    axes.set_yticks(range(len(labels)), labels)
    axes.yaxis.set_inverted(True)


def boots(axes: Axes, rows: Mapping[str, Sequence[float]], *, exact: bool = False) -> None:
    """A bar to the median of each row, and a mark for each timed boot."""
    colour = colours(name.partition(", ")[0] for name in rows)
    for y, (name, values) in enumerate(rows.items()):
        median = statistics.median(values or [0])
        axes.barh(y, median, color=colour[name.partition(", ")[0]], alpha=1 if exact else 0.45)
        if not exact:
            axes.plot(values, [y] * len(values), "|", color="black", markersize=7)
        label = f"  {median:,.0f}" if exact else f"  median {median:,.1f}"
        axes.text(max(values, default=0), y, label if values else "", va="center")
    name_rows(axes, rows)
    axes.margins(x=0.15 if exact else 0.3)


def groups(
    axes: Axes,
    names: Sequence[str],
    steps: Mapping[str, Sequence[float | None]],
    label: Callable[[float | None], str],
) -> None:
    """For each of `names`, a bar for each step."""
    height = 0.8 / len(steps)
    for index, (step, colour) in enumerate(colours(steps).items()):
        places = [row - 0.4 + height * (index + 0.5) for row in range(len(names))]
        widths = [value or 0 for value in steps[step]]
        bars = axes.barh(places, widths, height, color=colour, label=printable(step))
        axes.bar_label(bars, list(map(label, steps[step])), padding=2, fontsize=7)
    name_rows(axes, names)
    axes.margins(x=0.25)
