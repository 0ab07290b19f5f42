"""Which lines of a rule set a syscall pays for, and how much."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from auditperf import rulefile
from auditperf.bench import counts, probes
from auditperf.bench.methods import ICOUNT
from auditperf.bench.samples import BASELINE, Result
from auditperf.bench.table import Table
from auditperf.errors import Error
from auditperf.guest import programs
from auditperf.guest.job import Job
from auditperf.kernel import Kernel
from auditperf.rulefile import Line, RuleSet
from auditperf.rulefile.reader import places

WITHOUT = " without the lines that cover every syscall"
# Masks have more bits than there are syscalls, and the last ones stand for classes.
_EVERY_SYSCALL = (1 << 1024) - 1


@dataclass(frozen=True)
class Rule:
    """A line as the kernel holds it."""

    line: Line
    exit: bool
    walked: bool
    """On the list that every syscall walks. Other exit rules are found by inode."""
    directory: bool
    foreign: bool
    """For another architecture than x86-64."""
    mask: int

    @property
    def universal(self) -> bool:
        return self.walked and self.mask & _EVERY_SYSCALL == _EVERY_SYSCALL


@dataclass(frozen=True)
class Layout:
    rules: list[Rule]
    numbers: dict[str, int]
    """The chosen syscalls."""


def inspect(kernel: Kernel, rules: RuleSet, syscalls: Sequence[str]) -> Layout:
    names = list(dict.fromkeys(syscalls))
    script = f"{rulefile.LOAD}list_rules >/out/rules || exit\n" + "".join(
        f"ausyscall x86_64 {shlex.quote(name)} --exact 2>/dev/null || echo unknown\n"
        for name in names
    )
    tools = [probes.helper("list_rules"), programs.find("ausyscall")]
    job = rulefile.equip(Job(script, programs=tools, timeout=probes.TIMEOUT), rules)
    outcome = ICOUNT.machine.cached(kernel, job)
    numbers = dict(zip(names, outcome.read().splitlines(), strict=True))
    if unknown := [name for name, number in numbers.items() if not number.isdecimal()]:
        raise Error(f"auditctl knows no x86-64 syscall called {unknown[0]!r}")
    held = map(json.loads, outcome.read("rules").splitlines())
    pairs = zip(rulefile.loaded(rules, outcome).lines, held, strict=True)
    return Layout(
        [Rule(line, **fields | {"mask": int(fields["mask"], 16)}) for line, fields in pairs],
        {name: int(number) for name, number in numbers.items()},
    )


def trimmed(rules: RuleSet, layout: Layout) -> RuleSet | None:
    """`rules` without those that cover every syscall, if that leaves some but not all."""
    kept = {rule.line for rule in layout.rules if not rule.universal}
    if len(kept) in (0, len(layout.rules)):
        return None
    lines = tuple(line for line in rules.lines if line in kept)
    return replace(rules, name=rules.name + WITHOUT, lines=lines, dropped=())


def layout_tables(name: str, layout: Layout) -> list[Table]:
    universal = [rule for rule in layout.rules if rule.universal]
    specific = [rule for rule in layout.rules if rule.walked and not rule.universal]
    watches = [rule for rule in layout.rules if rule.exit and not rule.walked]
    others = [rule for rule in layout.rules if not rule.exit]
    kinds = [
        ("cover every syscall", "every syscall tests their fields", universal),
        ("name some syscalls", "every syscall steps over them; those named test them", specific),
        ("watch one file", "only a call that looks up a name, through the inode hash", watches),
        ("are not exit rules", "fork, io_uring or a record, but no quiet syscall", others),
    ]
    overview = Table(
        f"Who pays for the lines of {name} on a stock kernel",
        ["lines that", "who pays", "lines"],
        [[kind, who, f"{len(rules):,}"] for kind, who, rules in kinds],
        [
            f"Lines that {kind}: {places(rule.line for rule in rules)}"
            for kind, _, rules in kinds[1:]
            if rules
        ],
        text_columns=2,
    )
    advice = (
        "To take a line out of this table, name the syscalls that matter with -F arch= and -S "
        "(for a directory, -a always,exit -F dir= in place of -w). It then applies to those only."
    )
    rows = [(rule, "directory watch" if rule.directory else "no -S list") for rule in universal]
    found = [overview, _lines("Lines that every syscall tests", rows, advice)]
    for syscall, number in layout.numbers.items():
        rows = [
            (rule, "same number on another arch" if rule.foreign else "names it")
            for rule in specific
            if rule.mask >> number & 1
        ]
        found.append(_lines(f"Lines that {syscall} tests as well", rows))
    return found


def _lines(title: str, rows: list[tuple[Rule, str]], *notes: str) -> Table:
    grid = [[rule.line.place, why, rule.line.text] for rule, why in rows]
    return Table(title, ["line", "why", "rule"], grid, notes if rows else ["None."], text_columns=3)


def otherwise(guess: str, result: Result, other: Result) -> str:
    """`other` is getpid on the baseline, were `guess` wrong for all its lines."""
    taken, would = (
        counts.figure(run.added(BASELINE, run.samples[0].case, "getpid", None))
        for run in (result, other)
    )
    return f"Guessed: {guess}. Were all wrong, {BASELINE} would add {would} to getpid, not {taken}."


def cost_table(result: Result, without: Result | None, guesses: Sequence[str] = ()) -> Table:
    """`without` is the baseline under the trimmed rules."""
    kernels = [(result, step.name, step.name) for step in result.steps]
    if without:
        kernels.insert(1, (without, BASELINE, BASELINE + WITHOUT))
    grid = [
        [
            label,
            "unset" if loginuid is None else str(loginuid),
            *map(counts.figure, counts.by_call(run, run.samples[0].case, step, loginuid).values()),
        ]
        for loginuid in result.distinct("loginuid")
        for run, step, label in kernels
    ]
    columns = ["kernel", "login uid", *counts.calls(result, result.samples[0].case)]
    return Table(
        counts.quiet_title(result), columns, grid, [*counts.quiet_notes(result), *guesses], 2
    )
