"""The plot of each suite of `bench` that has one."""

from typing import TYPE_CHECKING

from auditperf.report import counts, style
from auditperf.report import steps as steps_view
from auditperf.report.table import printable
from auditperf.samples.bench import CROWDED, Result
from auditperf.samples.records import BASELINE, KINDS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def steps(result: Result, figure: "Figure") -> None:
    methods = result.distinct("method")
    figure.set_size_inches(1 + 5 * len(methods), 2.4 + 0.35 * len(result.steps))
    figure.suptitle(printable(steps_view.title(result)))
    for axes, name in zip(figure.subplots(1, len(methods), squeeze=False)[0], methods, strict=True):
        kind, rows = KINDS[name], steps_view.rows(result, name).values()
        style.boots(axes, {row.name: row.values for row in rows}, exact=kind.exact)
        how = "counted" if kind.exact else f"a mark for each boot\n{result.host['cpu']}"
        axes.set_xlabel(f"{kind.heading}, {how}")


def scaling(result: Result, figure: "Figure") -> None:
    figure.set_size_inches(7.5, 4.5)
    axes = figure.subplots()
    for index, (step, colour) in enumerate(style.colours(counts.names(result)).items()):
        curve = counts.curve(result, step)
        axes.plot(
            list(curve),
            list(curve.values()),
            color=colour,
            # Several steps lie almost on top of each other.
            marker=style.MARKERS[index % len(style.MARKERS)],
            markerfacecolor="none",
            label=f"{printable(step)} ({list(curve.values())[-1]:,.0f} at {max(curve):,})",
        )
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    ticks = list(counts.curve(result, BASELINE))
    axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(style.WHOLE)
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    axes.set(title=counts.scaling_title(result), xlabel="rules", ylabel="instructions, counted")
    axes.legend(frameon=False)


def rulesets(result: Result, figure: "Figure") -> None:
    cases = [case for case in result.distinct("case") if not case.endswith(CROWDED)]
    syscalls, loginuid = result.distinct("syscall"), result.distinct("loginuid")[-1]
    figure.set_size_inches(max(7, 2 + 2 * len(syscalls)), 2 + 0.2 * len(cases) * len(result.steps))
    figure.suptitle(f"Instructions that audit adds on Linux {result.linux}, login uid {loginuid}")
    panels = figure.subplots(1, len(syscalls), sharex=True, sharey=True, squeeze=False)[0]
    for axes, syscall in zip(panels, syscalls, strict=True):
        added = {
            step: [result.added(step, case, syscall, loginuid) for case in cases]
            for step in counts.names(result)
        }
        style.groups(axes, cases, added, counts.figure)
        axes.set_title(syscall)
        axes.xaxis.set_major_formatter(style.WHOLE)
        axes.locator_params(axis="x", nbins=3)
    figure.legend(handles=panels[0].containers, loc="outside lower center", ncols=4, frameon=False)
