"""Which lines of a rule set a syscall pays for, and how much."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from auditperf.bench import comparison, engine, probes
from auditperf.bench.engine import Testbed
from auditperf.bench.profile import PLAIN
from auditperf.bench.result import BASELINE, Result
from auditperf.bench.suites import calls, rulesets
from auditperf.core.document import Table
from auditperf.kernel import kconfig
from auditperf.rulefile import RuleSet, in_kernel, names, reader
from auditperf.rulefile.in_kernel import TRIMMED, LoadedRules
from auditperf.rulefile.reader import places
from auditperf.rules import ranking
from auditperf.rules.ranking import CountedRules
from auditperf.series import catalog

SPARE_FUSE = "-a never,filesystem -F fstype=0x65735546"


@dataclass(frozen=True)
class RuleCounter:
    """Counts rule sets on the kernels of `testbed`, with no login uid and with `loginuid`."""

    testbed: Testbed
    loginuid: int

    @property
    def stock(self) -> Testbed:
        return replace(self.testbed, lineup=engine.Lineup([catalog.BASELINE]))

    def each_line(self, rules: RuleSet, syscalls: Sequence[str] = ()) -> CountedRules:
        kernel = self.testbed.builder.build(catalog.BASELINE, self.testbed.profile)
        loaded = ranking.inspect(kernel, rules, syscalls)
        return CountedRules(rules, loaded, ranking.count_lines(kernel, rules, self.loginuid))

    def whole(
        self, rules: RuleSet, syscalls: Sequence[str] = PLAIN, *, patched: bool = False
    ) -> Result:
        boot = rulesets.every_call(rules, syscalls, self.loginuid)
        plan = probes.ProbePlan("rulesets", [boot], must_be_quiet=False)
        return probes.collect(plan, self.testbed if patched else self.stock)


def who_pays_tables(name: str, loaded: LoadedRules) -> list[Table]:
    """An overview, and then a table for each of the chosen syscalls."""
    universal = [rule for rule in loaded.rules if rule.universal]
    specific = [rule for rule in loaded.rules if rule.walked and not rule.universal]
    watches = [rule for rule in loaded.rules if rule.exit and not rule.walked]
    others = [rule for rule in loaded.rules if not rule.exit]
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
    for syscall, number in loaded.numbers.items():
        grid = []
        for rule in specific:
            if rule.mask >> number & 1:
                why = "names it" if "b64" in rule.arches else "same number on another arch"
                grid.append([rule.line.place, why, rule.line.text])
        title = f"Lines that {syscall} tests as well"
        found.append(Table(title, ["line", "why", "rule"], grid, [] if grid else ["None."], 3))
    return found


def _guess_note(counter: RuleCounter, guess: names.Guess, result: Result) -> str:
    note = f"Guessed: {guess.text}."
    if not guess.opposite:
        return note
    taken, would = (
        comparison.figure(run.added(BASELINE, run.samples[0].case, "getpid", None))
        for run in (result, counter.whole(guess.opposite, ["getpid"]))
    )
    return f"{note} Were all wrong, {BASELINE} would add {would} to getpid, not {taken}."


def cost_table(counter: RuleCounter, counted: CountedRules, result: Result) -> Table:
    """`result` has the whole file on every kernel."""
    guesses = [_guess_note(counter, guess, result) for guess in names.guesses(counted.rules)]
    kernels = [(result, step.name, step.name) for step in result.steps]
    if fewer := in_kernel.trimmed(counted.rules, counted.loaded):
        kernels.insert(1, (counter.whole(fewer), BASELINE, BASELINE + TRIMMED))
    grid = [
        [
            label,
            "unset" if loginuid is None else str(loginuid),
            *map(
                comparison.figure,
                rulesets.by_call(run, run.samples[0].case, step, loginuid).values(),
            ),
        ]
        for loginuid in result.distinct("loginuid")
        for run, step, label in kernels
    ]
    columns = ["kernel", "login uid", *rulesets.call_columns(result, result.samples[0].case)]
    return Table(
        rulesets.quiet_title(result), columns, grid, [*rulesets.quiet_notes(result), *guesses], 2
    )


def fuse_tables(counter: RuleCounter, rules: RuleSet) -> list[Table]:
    """One table, or none if the kernel has no FUSE."""
    if counter.testbed.profile != kconfig.PRODUCTION:
        return []
    spared = replace(rules, lines=rules.lines + reader.from_text("the line", SPARE_FUSE).lines)
    grid = []
    for label, each in (("these rules", rules), (f"and {SPARE_FUSE}", spared)):
        choices = engine.Choices([each], (), ["stat-fuse"], counter.loginuid)
        run = calls.measure(counter.stock, choices, sharing=False)
        added = (calls.added(run, BASELINE, "stat-fuse", q) for q in ("call", "requests"))
        grid.append([label, *map(comparison.figure, added)])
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
    return [Table(title, ["under", "instructions", "requests"], grid, notes)]
