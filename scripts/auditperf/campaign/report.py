"""The report of a campaign. The boot is the unit: each gives one value of each figure."""

import io
import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from auditperf import cache, perfstat
from auditperf.bench import stats, table
from auditperf.bench.table import Table
from auditperf.campaign.collected import Campaign
from auditperf.campaign.plan import CONTROL

_COLUMNS = ("step", "min", "mean", "median", "max", "n", "vs baseline", "vs previous")
# These differ between kernels or from moment to moment.
_NOT_SETTINGS = ("release", "compiler", "load")


@dataclass(frozen=True)
class Row:
    figure: str
    step: str
    values: list[float]
    summary: stats.Summary | None
    against_baseline: stats.Change | None
    against_previous: stats.Change | None

    def cells(self) -> list[str]:
        if not (s := self.summary):
            return [self.step, *["missing"] * 4, "0", "", ""]
        changes = (c.text(2) if c else "" for c in (self.against_baseline, self.against_previous))
        figures = (f"{value:,.2f}" for value in (s.min, s.mean, s.median, s.max))
        return [self.step, *figures, str(s.n), *changes]


def rows(campaign: Campaign, figure: str) -> list[Row]:
    values = {step: campaign.values(step, figure) for step in campaign.releases}

    def change(before: str | None, after: str) -> stats.Change | None:
        if before is None or before == after or not values[before] or not values[after]:
            return None
        return stats.change(values[before], values[after])

    return [
        Row(
            figure,
            step,
            own,
            stats.summarize(own) if own else None,
            change(campaign.baseline, step),
            change(campaign.previous(step), step),
        )
        for step, own in values.items()
    ]


def shortfall(campaign: Campaign) -> str:
    steps = (f"{s} has {len(campaign.boots[s])} of {campaign.planned[s]}" for s in campaign.short)
    return f"boots are missing ({campaign.status}): {', '.join(steps)}"


def _heading(campaign: Campaign, figure: str) -> str:
    if figure == perfstat.TIME and campaign.results[0].emulated:
        return "Emulated ns for one call (not a latency)"
    return f"{figure} for one call"


def _figure_table(campaign: Campaign, found: list[Row]) -> Table:
    figure = found[0].figure
    counters = [result.counters[figure] for result in campaign.results if figure in result.counters]
    notes = sorted({caveat.partition(":")[0] for counter in counters for caveat in counter.caveats})
    for row in found:
        if row.step == CONTROL and row.against_baseline and row.against_baseline.measurable:
            notes.append("The control differs from the baseline: distrust changes of that size.")
    title = ("INCOMPLETE: " if campaign.short else "") + _heading(campaign, figure)
    return Table(title, _COLUMNS, [row.cells() for row in found], notes)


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


def _plot(campaign: Campaign) -> bytes:
    from matplotlib.figure import Figure

    steps = list(campaign.releases)
    figure = Figure((7, 1.6 + 0.4 * len(steps)), layout="constrained", dpi=120)
    axes, image = figure.subplots(), io.BytesIO()
    for y, row in enumerate(rows(campaign, perfstat.TIME)):
        axes.barh(y, row.summary.median if row.summary else 0, color="#0072b2", alpha=0.45)
        axes.plot(row.values, [y] * len(row.values), "|", color="black")
    axes.set_yticks(range(len(steps)), list(map(table.printable, steps)), parse_math=False)
    axes.invert_yaxis()
    cpu = table.printable(campaign.results[0].host.get("cpu", ""))
    label = f"{_heading(campaign, perfstat.TIME)}, median and each boot\n{cpu}"
    axes.set_xlabel(label, parse_math=False)
    axes.set_title("INCOMPLETE" if campaign.short else "")
    figure.savefig(image, format="png", metadata={"Software": None})
    return image.getvalue()


def make(campaign: Campaign, directory: Path) -> None:
    """Print the tables, and write report.md, report.json and report.png."""
    found = {figure: rows(campaign, figure) for figure in perfstat.FIGURES}
    missing = [figure for figure, own in found.items() if not any(row.values for row in own)]
    tables = [_figure_table(campaign, found[name]) for name in found if name not in missing]
    tables.append(_about(campaign, missing))
    figures = {
        "format": perfstat.FORMAT,
        "complete": not campaign.short,
        "kernels": campaign.releases,
        "rows": [asdict(row) for own in found.values() for row in own],
    }
    cache.write(directory / "report.png", _plot(campaign))
    cache.write(directory / "report.md", table.markdown(tables) + "\n![Each boot](report.png)\n")
    cache.write(directory / "report.json", json.dumps(figures, indent=1) + "\n")
    for each in tables:
        each.show()
