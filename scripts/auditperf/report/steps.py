"""The report of the steps suite: each step against the baseline and against the patch before."""

from dataclasses import asdict

from auditperf.core.decoding import Incomplete, require_keys
from auditperf.report import comparison, stats, study
from auditperf.report.comparison import Row
from auditperf.report.table import Table
from auditperf.samples.bench import Result, Sample
from auditperf.samples.records import (
    BASELINE,
    CONTROL,
    KINDS,
    NO_CONTEXT,
    STUDY_RULES,
    ZERO_RULES,
    StepInfo,
    count_case,
)


def subject(result: Result) -> Sample:
    ruled = [s for s in result.select(step=BASELINE) if s.case not in (NO_CONTEXT, ZERO_RULES)]
    if not ruled:
        raise Incomplete("it has no figure for the baseline under rules")
    return ruled[0]


def _values(result: Result, method: str, step: str, case: str) -> list[float]:
    return [sample.value for sample in result.select(method=method, step=step, case=case)]


def rows(result: Result, method: str) -> dict[str, Row]:
    exact = KINDS[method].exact
    boots = {name: _values(result, method, BASELINE, name) for name in (NO_CONTEXT, ZERO_RULES)}
    for name in [BASELINE, *[CONTROL] * (not exact), *(step.name for step in result.steps)]:
        boots[name] = _values(result, method, name, subject(result).case)
    if empty := [name for name, values in boots.items() if not values]:
        raise Incomplete(f"it has no {method} figure for {empty[0]}")
    return comparison.compare(boots, BASELINE, exact=exact, rounds=not exact)


def added(result: Result, method: str, row: Row) -> float:
    """A step has a boot of its own with no context only where it is counted."""
    if KINDS[method].exact and (own := _values(result, method, row.name, NO_CONTEXT)):
        return row.median - stats.summarize(own).median
    return row.median - rows(result, method)[NO_CONTEXT].median


def figures(result: Result) -> list[dict[str, object]]:
    return [
        {"method": method, **asdict(row), "added": added(result, method, row)}
        for method in result.distinct("method")
        for row in rows(result, method).values()
    ]


def title(result: Result) -> str:
    first = subject(result)
    loginuid = "" if first.loginuid is None else f", login uid {first.loginuid}"
    return f"One {first.syscall} on Linux {result.linux} under {first.case}{loginuid}"


def tables(result: Result) -> list[Table]:
    first = subject(result)
    require_keys(first.rules, "the baseline's count of rules", "exit", "covering")
    as_studied = (study.BASE, count_case(STUDY_RULES), "getpid")
    beside = (result.base, first.case, first.syscall) == as_studied
    columns = ["step", *comparison.COLUMNS, "added", *comparison.CHANGES, *["study"] * beside]
    grid: list[list[str]] = []
    notes: list[str] = []
    for method in result.distinct("method"):
        kind, measured = KINDS[method], rows(result, method)
        digits = 0 if kind.exact else 1
        grid.append([f"{kind.heading}:", *[""] * (len(columns) - 1)])
        for name, row in measured.items():
            cells = [*row.figures(digits), f"{added(result, method, row):,.{digits}f}"]
            grid.append([name, *cells, *row.changes(digits), *[_published(name, digits)] * beside])
        findings = [f"{kind.description}.", *comparison.doubts(measured.get(CONTROL))]
        if kind.exact or comparison.steady(measured[CONTROL]):
            findings += _ratio({name: added(result, method, r) for name, r in measured.items()})
        if not kind.exact:
            raw = stats.summarize(_values(result, method, BASELINE, first.case))
            findings.append(f"the baseline's boots took {raw.min:,.1f} to {raw.max:,.1f} ns.")
        notes += (f"{kind.heading}: {finding}" for finding in findings)
    notes.append(
        f"n is boots, and added is over no audit context. The kernel had {first.rules['exit']:,} "
        f"rules on the exit list, {first.rules['covering']:,} of them covering the call; "
        "none fired."
    )
    if result.select(step=CONTROL):
        notes.append(
            f"{comparison.BY_ROUND} "
            f'"{CONTROL}" is the control: the same kernel, booted as if it were another.'
        )
    notes += [f"{step.name}: {_patches(step, result)}" for step in result.steps[1:]]
    published = f"{study.SOURCE} Its ns are of the whole syscall, and medians over reboots."
    return [Table(title(result), columns, grid, notes + [published] * beside)]


def _patches(step: StepInfo, result: Result) -> str:
    if step.previous in (other.name for other in result.steps):
        return step.title
    return f"the first {step.name.rpartition('/')[2]} patches of the series together"


def _published(name: str, digits: int) -> str:
    known = study.MEDIAN_NS if digits else study.INSTRUCTIONS
    if name not in known:
        return ""
    delta = f" ({known[name] - known[BASELINE]:+.{digits}f})"
    return f"{known[name]:,.{digits}f}{'' if name == BASELINE else delta}"


def _ratio(costs: dict[str, float]) -> list[str]:
    tuning, index = ([n for n in costs if n.startswith(s)] for s in ("tuning/", "index/"))
    if not (tuning and index and costs[index[-1]] > 0):
        return []
    best = min(tuning, key=costs.__getitem__)
    times = costs[best] / costs[index[-1]]
    return [f"the best tuning step, {best}, adds {times:.1f} times as much as {index[-1]}."]
