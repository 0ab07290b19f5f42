"""The report of the steps suite: each step against the baseline and against the patch before."""

from dataclasses import dataclass

from auditperf.bench import stats, study, suites
from auditperf.bench.methods import METHODS
from auditperf.bench.samples import BASELINE, CONTROL, Result, Sample, StepInfo
from auditperf.bench.stats import Change, Summary
from auditperf.bench.suites import NO_CONTEXT, ZERO_RULES
from auditperf.bench.table import Table


@dataclass(frozen=True)
class Row:
    method: str
    name: str
    values: list[float]
    """One for each boot: the median of its runs."""
    summary: Summary
    added: float
    against_baseline: Change | None
    against_previous: Change | None


def _subject(result: Result) -> Sample:
    return next(s for s in result.select(step=BASELINE) if s.case not in (NO_CONTEXT, ZERO_RULES))


def rows(result: Result, method: str) -> list[Row]:
    def values(step: str, case: str) -> list[float]:
        return [sample.value for sample in result.select(method=method, step=step, case=case)]

    def change(before: str, after: str) -> Change | None:
        if before not in boots or before == after or after in (NO_CONTEXT, ZERO_RULES):
            return None
        return stats.change(boots[before], boots[after], exact=METHODS[method].exact)

    previous = {step.name: step.previous for step in result.steps}
    boots = {name: values(BASELINE, name) for name in (NO_CONTEXT, ZERO_RULES)}
    for name in dict.fromkeys([BASELINE, CONTROL, *previous]):
        if name != CONTROL or not METHODS[method].exact:
            boots[name] = values(name, _subject(result).case)
    found = []
    for name, own in boots.items():
        summary = stats.summarize(own)
        bare = stats.summarize(values(name, NO_CONTEXT) or boots[NO_CONTEXT])
        changes = change(BASELINE, name), change(previous.get(name, ""), name)
        found.append(Row(method, name, own, summary, summary.median - bare.median, *changes))
    return found


def title(result: Result) -> str:
    subject = _subject(result)
    loginuid = "" if subject.loginuid is None else f", login uid {subject.loginuid}"
    return f"One {subject.syscall} on Linux {result.linux} under {subject.case}{loginuid}"


def tables(result: Result) -> list[Table]:
    subject = _subject(result)
    as_studied = (study.BASE, suites.count_case(suites.STUDY_RULES), "getpid")
    beside = (result.base, subject.case, subject.syscall) == as_studied
    columns = ["step", "min", "mean", "median", "max", "n", "added", "vs baseline", "vs previous"]
    columns += ["study"] * beside
    grid, notes = [], []
    for name in result.distinct("method"):
        method, measured = METHODS[name], rows(result, name)
        grid.append([f"{method.heading}:", *[""] * (len(columns) - 1)])
        grid += ([*_cells(row), *[_published(row)] * beside] for row in measured)
        notes += [f"{method.heading}: {method.description}.", *_findings(measured)]
    notes.append(
        f"n is boots, and added is over no audit context. The kernel had {subject.rules['exit']:,} "
        f"rules on the exit list, {subject.rules['covering']:,} of them covering the call; "
        "none fired."
    )
    if result.select(step=CONTROL):
        notes.append(
            f"A timed change is the Hodges-Lehmann shift with its {stats.CONFIDENCE:.0%} interval. "
            f'"{CONTROL}" is the control: the same kernel, booted as if it were another.'
        )
    notes += [f"{step.name}: {_patches(step, result)}" for step in result.steps[1:]]
    return [Table(title(result), columns, grid, notes + [study.SOURCE] * beside)]


def _patches(step: StepInfo, result: Result) -> str:
    if step.previous in (other.name for other in result.steps):
        return step.title
    return f"the first {step.name.rpartition('/')[2]} patches of the series together"


def _cells(row: Row) -> list[str]:
    digits = 0 if METHODS[row.method].exact else 1
    summary = row.summary
    figures = [f"{v:,.{digits}f}" for v in (summary.min, summary.mean, summary.median, summary.max)]
    changes = [c.text(digits) if c else "" for c in (row.against_baseline, row.against_previous)]
    return [row.name, *figures, str(summary.n), f"{row.added:,.{digits}f}", *changes]


def _published(row: Row) -> str:
    exact = METHODS[row.method].exact
    figures, digits = (study.INSTRUCTIONS, 0) if exact else (study.MEDIAN_NS, 1)
    if row.name not in figures:
        return ""
    delta = f" ({figures[row.name] - figures[BASELINE]:+.{digits}f})"
    return f"{figures[row.name]:,.{digits}f}{'' if row.name == BASELINE else delta}"


def _findings(measured: list[Row]) -> list[str]:
    method, notes = METHODS[measured[0].method], []
    for row in measured:
        if row.name == CONTROL and row.against_baseline and row.against_baseline.measurable:
            notes.append(
                f"{method.heading}: the control differs from the baseline, so distrust changes of "
                "that size and measure again on a quieter machine."
            )
    tuning = [row for row in measured if row.name.startswith("tuning/")]
    index = [row for row in measured if row.name.startswith("index/")]
    if tuning and index and index[-1].added > 0:
        best = min(tuning, key=lambda row: row.added)
        notes.append(
            f"{method.heading}: the best tuning step, {best.name}, adds "
            f"{best.added / index[-1].added:.1f} times as much as {index[-1].name}."
        )
    return notes
