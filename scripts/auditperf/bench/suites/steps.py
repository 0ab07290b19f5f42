"""One call on each patch, counted and timed."""

from dataclasses import asdict, replace

from auditperf.bench import comparison, plots, probes, published
from auditperf.bench.comparison import Row
from auditperf.bench.engine import KVM, METHODS, UML, Choices, Testbed
from auditperf.bench.probes import Boot, Probe, ProbePlan
from auditperf.bench.profile import CALLS
from auditperf.bench.result import (
    BASELINE,
    CONTROL,
    KINDS,
    NO_CONTEXT,
    STUDY_RULES,
    ZERO_RULES,
    Result,
    Sample,
    StepInfo,
    count_case,
)
from auditperf.bench.suites import ONE, SEVERAL, Suite
from auditperf.core import ui
from auditperf.core.decoding import Incomplete, require, require_keys
from auditperf.core.document import Table, printable
from auditperf.core.errors import Error
from auditperf.series import catalog

_HOOKS = [name for name, call in CALLS.items() if call.hooks]


def plan(choices: Choices) -> ProbePlan:
    if rules := choices.rules:
        boot = Boot([Probe(rules.name, None, choices.syscall, choices.loginuid)], rules)
    else:
        count = choices.counts[0] if choices.counts else STUDY_RULES
        boot = Boot([probes.under_own_rules(count, choices)])
    zero = replace(probes.under_own_rules(0, choices), case=ZERO_RULES)
    return ProbePlan("steps", [boot], [replace(zero, case=NO_CONTEXT, context=False), zero])


def _check(choices: Choices, _profile: str) -> None:
    if UML.name in choices.methods and choices.syscall not in _HOOKS:
        raise Error(f"--method uml times only {', '.join(_HOOKS)}")


def measure(testbed: Testbed, choices: Choices) -> Result:
    methods = [method for name, method in METHODS.items() if name in (choices.methods or METHODS)]
    if not (arch := testbed.builder.arch).native:
        if timed := [name for name in choices.methods if not METHODS[name].exact]:
            arch.require_native(f"--method {timed[0]} times this machine's own CPU")
        methods = [method for method in methods if method.exact]
    if KVM in methods and not testbed.has_kvm():
        if choices.methods:
            raise Error("--method kvm needs a working KVM, and the trial boot failed")
        methods.remove(KVM)
    if UML in methods and choices.syscall not in _HOOKS:
        ui.say(f"leaving out uml: its module cannot look up a name as {choices.syscall} does")
        methods.remove(UML)
    return probes.collect(plan(choices), testbed, methods)


def subject(result: Result) -> Sample:
    ruled = [s for s in result.select(step=BASELINE) if s.case not in (NO_CONTEXT, ZERO_RULES)]
    require(ruled, "it has no figure for the baseline under rules")
    return ruled[0]


def rows(result: Result, method: str) -> dict[str, Row]:
    exact = KINDS[method].exact
    boots = {
        name: result.boots(method=method, step=BASELINE, case=name)
        for name in (NO_CONTEXT, ZERO_RULES)
    }
    for name in result.step_names if exact else [BASELINE, CONTROL, *result.step_names]:
        boots[name] = result.boots(method=method, step=name, case=subject(result).case)
    if empty := [name for name, values in boots.items() if not values]:
        raise Incomplete(f"it has no {method} figure for {empty[0]}")
    return comparison.compare(boots, BASELINE, exact=exact, rounds=not exact)


def added(result: Result, method: str, row: Row) -> float:
    """A step has a boot of its own with no context only where it is counted."""
    if KINDS[method].exact and (own := result.boots(method=method, step=row.name, case=NO_CONTEXT)):
        return row.median - comparison.summarize(own).median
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
    as_studied = (published.BASE, count_case(STUDY_RULES), "getpid")
    beside = (result.base, first.case, first.syscall) == as_studied
    columns = ["step", *comparison.COLUMNS, "added", *comparison.CHANGES]
    if beside:
        columns.append("study")
    grid: list[list[str]] = []
    notes: list[str] = []
    for method in result.distinct("method"):
        kind, measured = KINDS[method], rows(result, method)
        digits = 0 if kind.exact else 1
        grid.append([f"{kind.heading}:", *[""] * (len(columns) - 1)])
        for name, row in measured.items():
            cells = [*row.figures(digits), f"{added(result, method, row):,.{digits}f}"]
            grid.append([name, *cells, *row.changes(digits)])
            if beside:
                grid[-1].append(_published(name, digits))
        findings = [f"{kind.description}.", *comparison.doubts(measured.get(CONTROL))]
        if kind.exact or comparison.steady(measured[CONTROL]):
            findings += _ratio({name: added(result, method, r) for name, r in measured.items()})
        if not kind.exact:
            raw = comparison.summarize(result.boots(method=method, step=BASELINE, case=first.case))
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
    if beside:
        notes.append(
            f"{published.SOURCE} Its ns are of the whole syscall, and medians over reboots."
        )
    return [Table(title(result), columns, grid, notes)]


def _patches(step: StepInfo, result: Result) -> str:
    if step.previous in result.step_names:
        return step.title
    return f"the first {catalog.StepName.parse(step.name).count} patches of the series together"


def _published(name: str, digits: int) -> str:
    known = published.MEDIAN_NS if digits else published.INSTRUCTIONS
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


def plot(result: Result, figure: plots.Figure) -> None:
    methods = result.distinct("method")
    figure.set_size_inches(1 + 5 * len(methods), 2.4 + 0.35 * len(result.steps))
    figure.suptitle(printable(title(result)))
    for axes, name in zip(figure.subplots(1, len(methods), squeeze=False)[0], methods, strict=True):
        kind, measured = KINDS[name], rows(result, name).values()
        plots.boots(axes, {row.name: row.values for row in measured}, exact=kind.exact)
        how = "counted" if kind.exact else f"a mark for each boot\n{result.host['cpu']}"
        axes.set_xlabel(f"{kind.heading}, {how}")


SUITE = Suite(
    "bench",
    measure,
    tables,
    plot,
    takes={
        "--rules": ONE,
        "--rule-count": ONE,
        "--syscall": ONE,
        "--loginuid": ONE,
        "--method": SEVERAL,
        "--boots": ONE,
    },
    figures=figures,
    each_up_to=3,
    check_choices=_check,
)
