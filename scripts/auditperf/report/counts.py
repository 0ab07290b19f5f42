"""The reports of the suites that only count instructions: a column for each step."""

from collections.abc import Callable
from functools import partial

from auditperf.core.decoding import only, require
from auditperf.report.table import Table
from auditperf.samples.bench import CROWDED, WATCHES, Result
from auditperf.samples.calls import CALLS
from auditperf.samples.records import BASELINE

FIRES = "fires"
_COUNTED = "Counted under QEMU -icount, over a task with no audit context."


def names(result: Result) -> list[str]:
    return [step.name for step in result.steps]


def figure(value: float | None) -> str:
    return FIRES if value is None else f"{value:,.0f}"


def growth(value: float | None, reference: float | None) -> str:
    if value is None or not reference:
        return figure(value)
    return f"{value:,.0f} ({value / reference - 1:+.1%})"


def _value(result: Result, step: str, case: str, quantity: str) -> float:
    found = result.select(step=step, case=case, quantity=quantity)
    return only(found, f"figure for {quantity} on {step}").value


def _against_baseline(result: Result, value: Callable[[str], float]) -> list[str]:
    first = value(BASELINE)
    return [figure(first), *(growth(value(step), first) for step in names(result)[1:])]


def curve(result: Result, step: str) -> dict[int, float]:
    """Added instructions by rule count."""
    audited = result.select(step=step, context=True, quantity="call")
    points = ((s.rules["exit"], result.added(step, s.case, s.syscall, s.loginuid)) for s in audited)
    return dict(sorted((count, added) for count, added in points if added is not None))


def scaling_title(result: Result) -> str:
    return f"Instructions that audit adds to {result.samples[0].syscall} on Linux {result.linux}"


def scaling(result: Result) -> list[Table]:
    steps = names(result)
    curves = [curve(result, step) for step in steps]
    require(all(c.keys() >= curves[0].keys() for c in curves), "a step lacks a number of rules")
    grid = [[f"{count:,}", *(figure(c[count]) for c in curves)] for count in curves[0]]
    rules = "Half of the rules, up to five, are directory watches; the rest are for other syscalls."
    found = [Table(scaling_title(result), ["rules", *steps], grid, [_COUNTED, rules])]
    for sample in result.select(step=BASELINE, quantity="load"):
        found.append(_loading(result, sample.case, sample.rules["exit"]))
    return found


def _loading(result: Result, case: str, count: int) -> Table:
    def each(*quantities: str) -> list[str]:
        def value(step: str) -> float:
            return sum(_value(result, step, case, quantity) for quantity in quantities) / count

        return _against_baseline(result, value)

    grid = [
        ["instructions to load", *each("load")],
        ["instructions to delete", *each("delete")],
        ["instructions for both", *each("load", "delete")],
        ["bytes of kernel memory", *each("memory")],
    ]
    notes = [
        "One netlink request a rule, deleted oldest first, with audit disabled. These counts "
        "include timer ticks, so they vary slightly. With one CPU, RCU never waits.",
        "Memory is the growth of Slab and VmallocUsed in /proc/meminfo.",
    ]
    title = f"Loading and deleting {case}, for each rule"
    return Table(title, ["", *names(result)], grid, notes)


def matching(result: Result) -> list[Table]:
    steps = names(result)
    cases = result.distinct("case", quantity="call", context=True)
    require(len(cases) == 2, "it should have the rule alone, and the rule among others")
    alone, among = ([result.added(step, case, "getpid", None) for step in steps] for case in cases)
    quiet = [[cases[0], *map(figure, alone)], [cases[1], *map(growth, among, alone)]]
    recorded = [
        [case, *_against_baseline(result, partial(_value, result, case=case, quantity="recorded"))]
        for case in result.distinct("case", quantity="recorded")
    ]
    return [
        Table(
            f"Instructions added to getpid on Linux {result.linux} by a rule that fails on a field",
            ["the rule", *steps],
            quiet,
            [_COUNTED, "In brackets: against the rule alone on the same kernel."],
        ),
        Table(
            "Instructions in a whole getpid that emits a record",
            ["the rule", *steps],
            recorded,
            ["Up to queueing the records. In brackets: against the baseline."],
        ),
    ]


def worst(result: Result) -> list[Table]:
    pile = only(result.distinct("case", quantity="pile"), "pile of rules")
    wide = only(result.distinct("case", quantity="worst add"), "list for the worst change")

    def added(step: str, call: str) -> float:
        return result.added(step, pile, call, None, "pile") or 0

    calls = [
        [call, *_against_baseline(result, partial(added, call=call))]
        for call in result.distinct("syscall", quantity="pile")
    ]
    changes = [
        [change, *_against_baseline(result, partial(_value, result, case=wide, quantity=change))]
        for change in ("worst add", "worst delete")
    ]
    return [
        Table(
            f"Instructions added on Linux {result.linux} by {pile} on the file, all failing",
            ["call", *names(result)],
            calls,
            [_COUNTED, "open is openat and close."],
        ),
        Table(
            f"Instructions in one change among {wide} for every syscall",
            ["", *names(result)],
            changes,
            ["Added at both ends, and deleted from the far end. The counts include timer ticks."],
        ),
    ]


def by_call(result: Result, case: str, step: str, loginuid: int | None) -> dict[str, float | None]:
    """Added instructions, by the heading of their column."""
    return {
        syscall + suffix: result.added(step, case, syscall, loginuid, quantity)
        for quantity, suffix in (("call", ""), ("watched", ", watched"), ("file", ", own watch"))
        for syscall in result.distinct("syscall", case=case, quantity=quantity)
    }


def calls(result: Result, case: str) -> list[str]:
    return list(by_call(result, case, BASELINE, None))


def quiet_title(result: Result) -> str:
    return f"Instructions that audit adds to a quiet call on Linux {result.linux}"


def legend(result: Result) -> str:
    return "; ".join(f"{name}: {CALLS[name].what}" for name in result.distinct("syscall")) + "."


def quiet_notes(result: Result) -> list[str]:
    notes = [_COUNTED, legend(result)]
    if result.select(quantity="watched"):
        notes.append('The file is in /outside, but for "watched" under one more directory watch.')
    if result.select(quantity="file"):
        notes.append('"own watch" is a file that one more rule watches for writes.')
    if any(not sample.runs for sample in result.samples):
        notes.append(f'"{FIRES}": the call emits a record, so it was not measured.')
    return notes


def rulesets(result: Result) -> list[Table]:
    cases = result.distinct("case")
    plain, crowded = [], []
    for case in cases:
        original = case.removesuffix(CROWDED)
        for loginuid in result.distinct("loginuid", case=case):
            for step in names(result):
                head = [original, "unset" if loginuid is None else str(loginuid), step]
                added = by_call(result, case, step, loginuid)
                if case == original:
                    plain.append([*head, *map(figure, added.values())])
                else:
                    before = by_call(result, original, step, loginuid)
                    crowded.append([*head, *(growth(added[call], before[call]) for call in added)])

    head = ["rules", "login uid", "step"]
    columns = head + calls(result, cases[0])
    found = [Table(quiet_title(result), columns, plain, quiet_notes(result), text_columns=3)]
    if crowded:
        more = f"{WATCHES:,} more"
        title = f"With {more} file watches, half on missing files, and {more} directory watches"
        columns = head + calls(result, cases[-1])
        note = "In brackets: against the same kernel without them."
        found.append(Table(title, columns, crowded, [note], text_columns=3))
    return found
