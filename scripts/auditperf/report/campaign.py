"""The report of a campaign. The boot is the unit: each gives one value of each figure."""

from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING

from auditperf.report import comparison, perf, stats, style
from auditperf.report.comparison import Row
from auditperf.report.document import Document, Plot, Section
from auditperf.report.table import Table, printable
from auditperf.samples import perfstat
from auditperf.samples.campaign import CONTROL, Campaign

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# These differ between kernels or from moment to moment.
_NOT_SETTINGS = ("release", "compiler", "load")


def rows(campaign: Campaign, figure: str) -> dict[str, Row]:
    boots = {step: campaign.values(step, figure) for step in campaign.releases}
    return comparison.compare(boots, campaign.baseline)


def shortfall(campaign: Campaign) -> str:
    steps = (f"{s} has {len(campaign.boots[s])} of {campaign.planned[s]}" for s in campaign.short)
    return f"boots are missing ({campaign.status}): {', '.join(steps)}"


def _heading(campaign: Campaign, figure: str) -> str:
    if figure == perfstat.TIME and campaign.results[0].emulated:
        return "Emulated ns for one call (not a latency)"
    return f"{figure} for one call"


def _figure_table(campaign: Campaign, figure: str, found: dict[str, Row]) -> Table:
    counters = [result.counters[figure] for result in campaign.results if figure in result.counters]
    notes = sorted({caveat.partition(":")[0] for counter in counters for caveat in counter.caveats})
    title = ("INCOMPLETE: " if campaign.short else "") + _heading(campaign, figure)
    columns = ["step", *comparison.COLUMNS, *comparison.CHANGES]
    grid = [[name, *row.figures(2), *row.changes(2)] for name, row in found.items()]
    return Table(title, columns, grid, notes + comparison.doubts(found.get(CONTROL)))


def _about(campaign: Campaign, missing: list[str]) -> Table:
    results = campaign.results
    notes = [f"Incomplete: {shortfall(campaign)}."] * bool(campaign.short)
    notes += [f"{failure} ({count}x)" for failure, count in Counter(campaign.failures).items()]
    notes += [f"Missing, as perf could not count them: {', '.join(missing)}."] * bool(missing)
    notes += [
        f"{results[0].subject}; no rule fired.",
        f"n is boots. A change is the Hodges-Lehmann shift, with {stats.CONFIDENCE:.0%} bounds.",
        f"{results[0].settings()}; {results[0].host.get('perf', '')}.",
    ]
    for key in sorted({key for result in results for key in result.host} - set(_NOT_SETTINGS)):
        seen = sorted({result.host[key] for result in results if key in result.host})
        if len(seen) > 1:
            notes.append(f"warning: {key} differs between boots: {' | '.join(seen)}")
        elif key.startswith("mitigation.") and seen != ["Not affected"]:
            notes.append(f"{key}: {seen[0]}")
    warnings = Counter(warning for result in results for warning in result.warnings)
    notes += [f"warning, in {n} of {len(results)} boots: {text}" for text, n in warnings.items()]
    kernels = [
        [step, campaign.releases[step], boots[0].host.get("compiler", "") if boots else ""]
        for step, boots in campaign.boots.items()
    ]
    return Table("About this campaign", ["step", "kernel", "compiler"], kernels, notes, 3)


def _plot(campaign: Campaign, figure: "Figure") -> None:
    figure.set_size_inches(7, 1.6 + 0.4 * len(campaign.releases))
    axes, cpu = figure.subplots(), printable(campaign.results[0].host.get("cpu", ""))
    style.boots(axes, {step: campaign.values(step, perfstat.TIME) for step in campaign.releases})
    axes.set_xlabel(f"{_heading(campaign, perfstat.TIME)}, median and each boot\n{cpu}")
    axes.set_title("INCOMPLETE" if campaign.short else "")


def document(campaign: Campaign) -> Document:
    found = {figure: rows(campaign, figure) for figure in perfstat.FIGURES}
    missing = [figure for figure, own in found.items() if not any(r.values for r in own.values())]
    tables = [_figure_table(campaign, *pair) for pair in found.items() if pair[0] not in missing]
    if max(campaign.planned.values()) == 1 and not campaign.short:
        # One boot of each gives no interval, so show the counters side by side.
        named = (
            replace(boot, host={**boot.host, "step": step})
            for step, (boot,) in campaign.boots.items()
        )
        tables = [perf.counted(list(named))]
    plot = Plot("report.png", "Each boot", style.png(partial(_plot, campaign)))
    figures = {
        "complete": not campaign.short,
        "kernels": campaign.releases,
        "rows": [
            {"figure": figure, "step": step, **asdict(row)}
            for figure, own in found.items()
            for step, row in own.items()
        ],
    }
    return Document("report", [Section("", [*tables, _about(campaign, missing), plot])], figures)
