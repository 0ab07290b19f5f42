"""Quiet calls under rule files, and under many more watches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from auditperf import rulefile
from auditperf.bench import plots, probes
from auditperf.bench.comparison import COUNTED, FIRES, figure, growth
from auditperf.bench.engine import Choices, Testbed
from auditperf.bench.probes import WATCHED_SYSCALLS, Boot, Probe, ProbePlan
from auditperf.bench.profile import CALLS, PLAIN
from auditperf.bench.result import BASELINE, CROWDED, WATCHES, Result
from auditperf.bench.suites import ONE, SEVERAL, Suite
from auditperf.core import debian
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.rulefile import RuleSet

LOGINUID = 1000
CROWDED_SYSCALLS = ("stat", "enoent")


def measure(testbed: Testbed, choices: Choices) -> Result:
    syscalls = choices.syscalls or PLAIN
    boots = []
    for rules in choices.rule_sets or [packaged_stig()]:
        boots.append(every_call(rules, syscalls, choices.loginuid))
        if lookups := [name for name in syscalls if name in CROWDED_SYSCALLS]:
            boots.append(every_call(crowded(rules), lookups, choices.loginuid))
    plan = ProbePlan("rulesets", boots, must_be_quiet=False)
    return probes.collect(plan, testbed)


def every_call(rules: RuleSet, syscalls: Sequence[str], loginuid: int | None = None) -> Boot:
    """Each of `syscalls` with no context, with no login uid, and with one."""
    uid = LOGINUID if loginuid is None else loginuid
    chosen = [
        Probe(rules.name, None, syscall, auid, context)
        for context, auid in ((False, None), (True, None), (True, uid))
        for syscall in syscalls
    ]
    kinds: tuple[Literal["watched", "file"], ...] = ("watched", "file")
    chosen += (
        Probe(rules.name, None, syscall, auid, kind=kind)
        for kind in kinds
        for auid in (None, uid)
        for syscall in syscalls
        if syscall in WATCHED_SYSCALLS
    )
    return Boot(chosen, rules)


def packaged_stig() -> RuleSet:
    """The STIG rules that Debian's auditd package ships as an example."""
    if not debian.mirror():
        raise Error("name rule files with --rules: the default comes from Debian's auditd package")
    # Later packages have moved them out of usr/share/doc/auditd/examples/rules.
    for path in sorted(debian.unpacked("auditd").glob("usr/share/**/30-stig.rules")):
        return rulefile.read(path)
    raise Error("name rule files with --rules: this auditd package has no 30-stig.rules")


def crowded(rules: RuleSet) -> RuleSet:
    """`rules` and many watches that no measured call touches. Half of the files are missing."""
    files = [f"/crowd/files/{number}" for number in range(WATCHES)]
    directories = [f"/crowd/directories/{number}/" for number in range(WATCHES)]
    text = "".join(f"-w {path} -p wa -k crowd\n" for path in files + directories)
    lines = rules.lines + rulefile.from_text("added watches", text).lines
    missing = rules.missing | frozenset(files[::2])
    return replace(rules, name=rules.name + CROWDED, lines=lines, missing=missing)


def by_call(result: Result, case: str, step: str, loginuid: int | None) -> dict[str, float | None]:
    """Added instructions, by the heading of their column."""
    return {
        syscall + suffix: result.added(step, case, syscall, loginuid, quantity)
        for quantity, suffix in (("call", ""), ("watched", ", watched"), ("file", ", own watch"))
        for syscall in result.distinct("syscall", case=case, quantity=quantity)
    }


def call_columns(result: Result, case: str) -> list[str]:
    loginuid = result.distinct("loginuid", case=case)[0]
    return list(by_call(result, case, BASELINE, loginuid))


def quiet_title(result: Result) -> str:
    return f"Instructions that audit adds to a quiet call on Linux {result.linux}"


def legend(result: Result) -> str:
    return "; ".join(f"{name}: {CALLS[name].what}" for name in result.distinct("syscall")) + "."


def quiet_notes(result: Result) -> list[str]:
    notes = [COUNTED, legend(result)]
    if result.select(quantity="watched"):
        notes.append('The file is in /outside, but for "watched" under one more directory watch.')
    if result.select(quantity="file"):
        notes.append('"own watch" is a file that one more rule watches for writes.')
    if any(not sample.runs for sample in result.samples):
        notes.append(f'"{FIRES}": the call emits a record, so it was not measured.')
    return notes


def tables(result: Result) -> list[Table]:
    cases = result.distinct("case")
    plain, crowded = [], []
    for case in cases:
        original = case.removesuffix(CROWDED)
        for loginuid in result.distinct("loginuid", case=case):
            for step in result.step_names:
                head = [original, "unset" if loginuid is None else str(loginuid), step]
                added = by_call(result, case, step, loginuid)
                if case == original:
                    plain.append([*head, *map(figure, added.values())])
                else:
                    before = by_call(result, original, step, loginuid)
                    crowded.append([*head, *(growth(added[call], before[call]) for call in added)])

    head = ["rules", "login uid", "step"]
    columns = head + call_columns(result, cases[0])
    found = [Table(quiet_title(result), columns, plain, quiet_notes(result), text_columns=3)]
    if crowded:
        more = f"{WATCHES:,} more"
        title = f"With {more} file watches, half on missing files, and {more} directory watches"
        columns = head + call_columns(result, cases[-1])
        note = "In brackets: against the same kernel without them."
        found.append(Table(title, columns, crowded, [note], text_columns=3))
    return found


def plot(result: Result, canvas: plots.Figure) -> None:
    cases = [case for case in result.distinct("case") if not case.endswith(CROWDED)]
    syscalls, loginuid = result.distinct("syscall"), result.distinct("loginuid")[-1]
    canvas.set_size_inches(max(7, 2 + 2 * len(syscalls)), 2 + 0.2 * len(cases) * len(result.steps))
    canvas.suptitle(f"Instructions that audit adds on Linux {result.linux}, login uid {loginuid}")
    panels = canvas.subplots(1, len(syscalls), sharex=True, sharey=True, squeeze=False)[0]
    for axes, syscall in zip(panels, syscalls, strict=True):
        added = {
            step: [result.added(step, case, syscall, loginuid) for case in cases]
            for step in result.step_names
        }
        plots.groups(axes, cases, added, figure)
        axes.set_title(syscall)
        axes.xaxis.set_major_formatter(plots.WHOLE)
        axes.locator_params(axis="x", nbins=3)
    canvas.legend(handles=panels[0].containers, loc="outside lower center", ncols=4, frameon=False)


SUITE = Suite(
    "bench",
    measure,
    tables,
    plot,
    takes={"--rules": SEVERAL, "--syscall": SEVERAL, "--loginuid": ONE},
    of_rule_files=True,
)
