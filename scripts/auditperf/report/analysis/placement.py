"""The section on allocation skew."""

import statistics
from collections.abc import Iterator

from auditperf.report import stats, study
from auditperf.report.analysis import boots, plots
from auditperf.report.analysis.boots import Correlation
from auditperf.report.document import Block, Section
from auditperf.report.table import Table
from auditperf.samples import placement as skew
from auditperf.samples.analysis import Analysis
from auditperf.samples.records import KINDS


def timing_note(analysis: Analysis) -> str:
    return (
        f"Time is ns for the audit hooks of one getpid, timed{KINDS[analysis.timed_by].place} on "
        f"{analysis.host['cpu']}. Each boot gives its fastest run."
    )


def _misses_label(analysis: Analysis) -> str:
    return "misses, counted" if boots.counted_misses(analysis) else "misses, modelled"


def correlations(analysis: Analysis) -> dict[tuple[str, str, str], Correlation | None]:
    found = {}
    for step in boots.timed_steps(analysis):
        columns = boots.columns(analysis, step)
        for a, b in study.CORRELATIONS:
            if a in columns and b in columns:
                found[step, a, b] = boots.correlate(columns[a], columns[b])
    return found


def worst_against_best(analysis: Analysis, step: str) -> stats.Change:
    best, worst = (boots.columns(analysis, step, how)["time"] for how in skew.FORCED)
    return stats.change(best, worst)


def _spread(analysis: Analysis) -> Table:
    ways, rows = boots.model(analysis).ways, []
    for step in boots.timed_steps(analysis):
        landings = [
            b.landing for b in analysis.boots if (b.step, b.placement) == (step, skew.CHURN)
        ]
        spread = stats.summarize(boots.columns(analysis, step)["spread"])
        counts = (
            spread.n,
            len({tuple(landing.rules.items()) for landing in landings}),
            len(boots.sets(analysis, step)),
            len({landing.context for landing in landings}),
            sum(landing.conflicts(ways) > 0 for landing in landings),
        )
        figures = (spread.min, spread.mean, spread.median, spread.max)
        rows.append([step, *map(str, counts), *(f"{figure:.2f}" for figure in figures)])
    rows += [
        [f"study, {k}", "", "", "8", "4", "", "", str(v), "", ""] for k, v in study.SPREAD.items()
    ]
    columns = ["step", "boots", "distinct placements", "sets with entries", "sets with contexts"]
    columns += [f"boots with over {ways} lines in a set", "min", "mean", "median", "max"]
    notes = [
        "Spread is the standard deviation of the number of exit rules in each set that an entry "
        "can start in. The kernel counts the rules in each set.",
        "Each boot churns the slabs with pipes and sockets before the rules load, and slab free "
        "lists are random. How large the spread gets depends on that churn.",
    ]
    return Table("Cacheline spread over boots", columns, rows, notes)


def _correlation_table(analysis: Analysis) -> Table:
    rows = []
    for (step, a, b), found in correlations(analysis).items():
        pair = f"{a} with {b}".replace("misses", f"{_misses_label(analysis)},").rstrip(",")
        figures = ["undefined", "", ""]
        if found:
            low, high = found.interval
            figures = [
                f"{found.pearson:+.2f}",
                f"[{low:+.2f}, {high:+.2f}]",
                f"{found.spearman:+.2f}",
            ]
        published = study.CORRELATIONS[a, b] if step == analysis.steps[0].name else ""
        rows.append([step, pair, *figures, published])
    notes = [
        timing_note(analysis),
        "Undefined: there are too few boots, or one of the two never varied. The study correlated "
        "cycles of the whole syscall, and misses from a hardware counter.",
    ]
    if not boots.counted_misses(analysis):
        notes.append(
            f"Misses are modelled for the baseline's walk on {boots.model(analysis).label}: every "
            "line of an overfull set misses. They come from the same counts as the spread, so the "
            "correlation of those two is no independent evidence."
        )
    columns = ["step", "of", "Pearson", f"{stats.CONFIDENCE:.0%} interval", "Spearman", "study"]
    return Table("Correlations over those boots", columns, rows, notes, text_columns=2)


def _timed_forced(analysis: Analysis) -> Table:
    rows = []
    for step in boots.timed_steps(analysis):
        for how in (skew.FORCED[0], skew.CHURN, skew.FORCED[1]):
            found = boots.columns(analysis, step, how)
            time = stats.summarize(found["time"])
            against = stats.change(boots.columns(analysis, step, "best")["time"], found["time"])
            rows.append(
                [
                    *(step, how, str(time.n), f"{statistics.fmean(found['spread']):.2f}"),
                    *(f"{ns:.1f}" for ns in (time.min, time.mean, time.median, time.max)),
                    "" if how == "best" else against.text(),
                ]
            )
    columns = ["step", "placement", "boots", "spread", "min", "mean", "median", "max"]
    notes = [
        timing_note(analysis),
        f"The change is the Hodges-Lehmann shift, with a {stats.CONFIDENCE:.0%} interval.",
    ]
    return Table("Forced placements, timed (ns)", [*columns, "against best"], rows, notes, 2)


def _modelled_forced(analysis: Analysis) -> Table:
    rows = [
        [
            *(forced.step, forced.placement, str(max(forced.landing.rules.values()))),
            f"{forced.landing.spread(boots.sets(analysis, forced.step)):.2f}",
            *(f"{n:,}" for n in (forced.counts.instructions, *forced.counts.misses)),
        ]
        for forced in analysis.forced
    ]
    columns = ["step", "placement", "most rules in a set", "spread", "instructions"]
    columns += (f"L1d misses, modelled: {cache.name}" for cache in analysis.caches)
    notes = [
        "Best: the rules are dealt evenly over the sets. Worst: all start in one set.",
        "One whole getpid under the QEMU plugin, which feeds every access to the model.",
    ]
    return Table("Forced placements, modelled", columns, rows, notes, text_columns=2)


def _blocks(analysis: Analysis) -> Iterator[Block]:
    steps = boots.timed_steps(analysis)
    if steps:
        yield _spread(analysis)
        churned = {step: boots.columns(analysis, step) for step in steps}
        yield plots.skew(churned, _misses_label(analysis), str(analysis.host["cpu"]))
        yield _correlation_table(analysis)
    if analysis.forced:
        yield _modelled_forced(analysis)
    if steps:
        yield _timed_forced(analysis)
        order = (skew.FORCED[0], skew.CHURN, skew.FORCED[1])
        times = {s: {how: boots.columns(analysis, s, how)["time"] for how in order} for s in steps}
        yield plots.placements(times, str(analysis.host["cpu"]))


def section(analysis: Analysis) -> Section:
    return Section("Allocation skew", list(_blocks(analysis)))
