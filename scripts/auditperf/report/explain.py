"""Which lines of a rule set a syscall pays for, and how much."""

from collections.abc import Sequence

from auditperf.report import calls, counts
from auditperf.report.table import Table
from auditperf.rulefile.held import WITHOUT, Layout, Rule
from auditperf.rulefile.reader import places
from auditperf.samples.bench import Result
from auditperf.samples.records import BASELINE

SPARE_FUSE = "-a never,filesystem -F fstype=0x65735546"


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
            for kind, _, rules in kinds
            if rules
        ],
        text_columns=2,
    )
    found = [overview]
    for syscall, number in layout.numbers.items():
        rows = [
            (rule, "names it" if "b64" in rule.arches else "same number on another arch")
            for rule in specific
            if rule.mask >> number & 1
        ]
        found.append(_lines(f"Lines that {syscall} tests as well", rows))
    return found


def _lines(title: str, rows: list[tuple[Rule, str]]) -> Table:
    grid = [[rule.line.place, why, rule.line.text] for rule, why in rows]
    return Table(title, ["line", "why", "rule"], grid, [] if rows else ["None."], text_columns=3)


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


def fuse_table(now: Result, spared: Result) -> Table:
    grid = [
        [
            label,
            *(
                counts.figure(calls.added(run, BASELINE, "stat-fuse", q))
                for q in ("call", "requests")
            ),
        ]
        for label, run in (("these rules", now), (f"and {SPARE_FUSE}", spared))
    ]
    notes = [
        "Every lookup asks the file system for the file's capabilities. On FUSE, ZFS and network "
        "file systems no kernel can know the answer, so no series spares them. The count includes "
        "a local FUSE daemon's work, but not the wait for it.",
        "The line gives up, on that file system: the inode, owner, mode, label and capabilities in "
        "PATH records; the PATH records of calls on a descriptor, and of entries made or removed; "
        "and all events of watches and of rules on dir=, path=, inode= or obj_ fields.",
        "For another file system, take fstype from `stat -f -c 0x%t DIRECTORY`.",
    ]
    title = "What audit adds to a stat of a cached file on FUSE, on a stock kernel"
    return Table(title, ["under", "instructions", "requests"], grid, notes)
