"""The plot of each suite that has one."""

import io

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from auditperf.bench import comparison, counts, suites
from auditperf.bench.methods import METHODS
from auditperf.bench.samples import BASELINE, CONTROL, Result
from auditperf.bench.table import printable

_GREY = "#8c8c8c"
_COLOURS = {BASELINE: "#333333", CONTROL: "#333333", "tuning": "#0072b2", "index": "#d55e00"}
_OTHER_COLOURS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "osD^vPX"
_WHOLE = "{x:,.0f}"


def png(result: Result) -> bytes | None:
    draw = {"steps": _steps, "scaling": _scaling, "rulesets": _rulesets}.get(result.suite)
    if draw is None:
        return None
    # Names come from users, so none is read as mathematics.
    with matplotlib.rc_context({"text.parse_math": False}):
        matplotlib.rc("axes.spines", top=False, right=False)
        figure, image = Figure(layout="constrained", dpi=120), io.BytesIO()
        draw(figure, result)
        figure.savefig(image, format="png", metadata={"Software": None})
    return image.getvalue()


def _colour(result: Result, name: str) -> str:
    series = name.partition("/")[0]
    measured = dict.fromkeys(step.name.partition("/")[0] for step in result.steps)
    others = [other for other in measured if other not in _COLOURS]
    if series in others:
        return _OTHER_COLOURS[others.index(series) % len(_OTHER_COLOURS)]
    return _COLOURS.get(series, _GREY)


def _steps(figure: Figure, result: Result) -> None:
    methods = result.distinct("method")
    figure.set_size_inches(1 + 5 * len(methods), 2.4 + 0.35 * len(result.steps))
    figure.suptitle(printable(comparison.title(result)))
    for axes, name in zip(figure.subplots(1, len(methods), squeeze=False)[0], methods, strict=True):
        rows, exact = comparison.rows(result, name), METHODS[name].exact
        for y, row in enumerate(rows):
            median = row.summary.median
            axes.barh(y, median, color=_colour(result, row.name), alpha=1 if exact else 0.45)
            if not exact:
                axes.plot(row.values, [y] * len(row.values), "|", color="black", markersize=7)
            label = f"  {median:,.0f}" if exact else f"  median {median:,.1f}"
            axes.text(row.summary.max, y, label, va="center")
        axes.set_yticks(range(len(rows)), [printable(row.name) for row in rows])
        axes.invert_yaxis()
        axes.margins(x=0.15 if exact else 0.3)
        how = "counted" if exact else f"a mark for each boot\n{result.host['cpu']}"
        axes.set_xlabel(f"{METHODS[name].heading}, {how}")


def _scaling(figure: Figure, result: Result) -> None:
    figure.set_size_inches(7.5, 4.5)
    axes = figure.subplots()
    for index, step in enumerate(result.steps):
        curve = counts.curve(result, step.name)
        axes.plot(
            list(curve),
            list(curve.values()),
            color=_colour(result, step.name),
            # Several steps lie almost on top of each other.
            marker=_MARKERS[index % len(_MARKERS)],
            markerfacecolor="none",
            label=f"{printable(step.name)} ({list(curve.values())[-1]:,.0f} at {max(curve):,})",
        )
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    ticks = list(counts.curve(result, BASELINE))
    axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(StrMethodFormatter(_WHOLE))
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    axes.set(title=counts.scaling_title(result), xlabel="rules", ylabel="instructions, counted")
    axes.legend(frameon=False)


def _rulesets(figure: Figure, result: Result) -> None:
    cases = [case for case in result.distinct("case") if not case.endswith(suites.CROWDED)]
    syscalls, loginuid = result.distinct("syscall"), result.distinct("loginuid")[-1]
    figure.set_size_inches(
        max(7, 2 + 2.2 * len(syscalls)), 2 + 0.2 * len(cases) * len(result.steps)
    )
    figure.suptitle(f"Instructions that audit adds on Linux {result.linux}, login uid {loginuid}")
    panels = figure.subplots(1, len(syscalls), sharex=True, sharey=True, squeeze=False)[0]
    height = 0.8 / len(result.steps)
    for axes, syscall in zip(panels, syscalls, strict=True):
        for index, step in enumerate(result.steps):
            added = [result.added(step.name, case, syscall, loginuid) for case in cases]
            bars = axes.barh(
                [row - 0.4 + height * (index + 0.5) for row in range(len(cases))],
                [value or 0 for value in added],
                height,
                color=_colour(result, step.name),
                label=printable(step.name),
            )
            labels = [counts.figure(value) for value in added]
            axes.bar_label(bars, labels, padding=2, fontsize=7)
        axes.set_title(syscall)
        axes.margins(x=0.25)
        axes.xaxis.set_major_formatter(StrMethodFormatter(_WHOLE))
        axes.locator_params(axis="x", nbins=3)
    panels[0].set_yticks(range(len(cases)), map(printable, cases))
    panels[0].invert_yaxis()
    figure.legend(handles=panels[0].containers, loc="outside lower center", ncols=4, frameon=False)
