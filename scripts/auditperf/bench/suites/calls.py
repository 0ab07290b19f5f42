"""Every kind of call, quiet and recorded, with locked instructions and shared writes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from auditperf.bench import engine, profile
from auditperf.bench.comparison import figure, growth
from auditperf.bench.engine import ICOUNT, Choices, Testbed
from auditperf.bench.profile import CALLS
from auditperf.bench.result import BASELINE, Result, Sample
from auditperf.bench.suites import ONE, SEVERAL, Suite, rulesets, sample_figures
from auditperf.core.decoding import only
from auditperf.core.document import Table
from auditperf.kernel import kconfig
from auditperf.kernel.guest import audit, qemu

_SIDES = {
    "locked": "Locked instructions that audit adds",
    "shared": "Writes that audit adds to cache lines that another process's same call writes",
    "requests": "Requests to a FUSE daemon that audit adds",
}
_NOTES = {"shared": "None for the others; not counted for fork, exec, stat-first and rmdir."}


def _quantities(call: profile.Call) -> Iterator[tuple[str, int]]:
    yield "call", call.total.instructions
    yield "records", call.entries(profile.RECORD)
    yield "requests", call.entries(profile.REQUEST)
    if call.kernel.smp:
        yield "locked", call.total.locked
        yield "shared", call.total.shared


def _figures(found: profile.Profile) -> Iterator[tuple[bool, str, int]]:
    for context, call in ((False, found.unaudited), (True, found.audited)):
        yield from ((context, *pair) for pair in _quantities(call))
    if after := found.delivery:
        yield False, "delivery", after.unaudited.total.instructions
        yield True, "delivery", after.audited.total.instructions


def _check(choices: Choices, profile_name: str) -> None:
    profile.require_runs_on(kconfig.PROFILES[profile_name], choices.syscalls)


def measure(testbed: Testbed, choices: Choices, *, sharing: bool = True) -> Result:
    testbed = replace(testbed)
    testbed.host |= {
        "qemu": qemu.version(testbed.builder.arch),
        "audit": audit.version(testbed.builder.audit),
    }
    kind = testbed.builder.profile(testbed.profile)
    profile.require_runs_on(kind, choices.syscalls)
    names = choices.syscalls or [name for name in CALLS if CALLS[name].runs_on(kind)]
    rules = choices.rules or rulesets.packaged_stig()
    uid = rulesets.LOGINUID if choices.loginuid is None else choices.loginuid
    samples: list[Sample] = []
    for step, built in testbed.kernels(ICOUNT).items():
        found, outcome = profile.measure(
            built, rules, names, (), None, uid, sharing=sharing, fresh=testbed.fresh
        )
        testbed.loaded(rules, outcome)
        boot = (ICOUNT.name, step, 0, engine.taken(outcome), rules.name)
        samples += (
            Sample(*boot, name, uid, context, quantity, [value])
            for name in names
            for context, quantity, value in _figures(found[name])
            if sharing or quantity != "shared"
        )
    return testbed.result("calls", samples)


def added(result: Result, step: str, call: str, *quantities: str) -> float:
    first = result.samples[0]
    return sum(result.added(step, first.case, call, first.loginuid, q) or 0 for q in quantities)


def tables(result: Result) -> list[Table]:
    steps, first = result.step_names, result.samples[0]

    def cost(label: str, call: str, *quantities: str) -> list[str]:
        stock, *others = (added(result, step, call, *quantities) for step in steps)
        found = result.select(step=BASELINE, syscall=call, context=False, quantity="call")
        bare = only(found, f"count of {call} without audit")
        records = added(result, BASELINE, call, "records")
        figures = map(figure, (records, bare.value, stock))
        return [label, *figures, *(growth(other, stock) for other in others)]

    grid = []
    for call in result.distinct("syscall"):
        grid.append(cost(call, call, "call"))
        if result.select(syscall=call, quantity="delivery"):
            grid.append(cost(f"{call}, with delivery", call, "call", "delivery"))
    notes = [
        "Counted by a QEMU plugin, over the same call before audit was enabled.",
        "A recorded call has one more rule, after the file's. Delivery is the work of kauditd, "
        "and of a daemon that only receives.",
        rulesets.legend(result),
    ]
    under = f"{first.case}, login uid {first.loginuid}"
    title = f"Instructions that audit adds on Linux {result.linux} under {under}"
    found = [Table(title, ["call", "records", "without audit", *steps], grid, notes)]
    for quantity, title in _SIDES.items():
        calls = result.distinct("syscall", quantity=quantity)
        each = {call: [added(result, step, call, quantity) for step in steps] for call in calls}
        if rows := [[call, *map(figure, row)] for call, row in each.items() if any(row)]:
            note = _NOTES.get(quantity, "None for the other calls.")
            found.append(Table(title, ["call", *steps], rows, [note]))
    return found


SUITE = Suite(
    "bench",
    measure,
    tables,
    takes={"--rules": ONE, "--syscall": SEVERAL, "--loginuid": ONE},
    figures=partial(sample_figures, added=("call", "records", "delivery", *_SIDES)),
    syscalls=list(CALLS),
    of_rule_files=True,
    check_choices=_check,
)
