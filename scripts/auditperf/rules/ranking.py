"""Counts each line of a rule file alone, and ranks the lines by what they cost."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from auditperf.bench import engine, prices, probes
from auditperf.bench.engine import ICOUNT, KernelJob
from auditperf.bench.load import Load
from auditperf.core.document import Table, percent
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import loader
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.places import OUTSIDE
from auditperf.rulefile import RuleSet, in_kernel
from auditperf.rulefile.in_kernel import LoadedRules, Rule
from auditperf.rulefile.reader import Line, places

KINDS = ("getpid", "read", "stat", "open", "enoent")
"""The calls by which prices.kinds() prices all others. Here `open` is without its close."""

ByKind = Mapping[str, int]


@dataclass(frozen=True)
class LineCost:
    stepped: ByKind
    """If its mask lacks the syscall."""
    tested: ByKind
    """If its mask has it. A watch on a file is counted in the bucket that the lookup meets."""


@dataclass(frozen=True)
class LineCosts:
    loginuid: int | None
    fixed: ByKind
    """What audit adds whatever the rules are."""
    lines: list[LineCost]
    """In the kernel's order."""


_DIRECTORY = f"{OUTSIDE}/line_costs"


def _line_costs(loginuid: int | None, rows: list[dict[str, int]]) -> LineCosts:
    with_one, step, *rest = rows
    fixed = {kind: with_one[kind] - step[kind] for kind in KINDS}
    fixed["open"] -= fixed["getpid"]
    lines = []
    for stepped, tested in zip(rest[::2], rest[1::2], strict=True):
        close = stepped["getpid"]
        lines.append(LineCost(*(row | {"open": row["open"] - close} for row in (stepped, tested))))
    return LineCosts(loginuid, fixed, lines)


def inspect(kernel: Kernel, rules: RuleSet, syscalls: Sequence[str] = ()) -> LoadedRules:
    entrant = KernelJob(kernel.label, kernel, loader.inspection_job(rules, arch=kernel.arch))
    outcome = engine.count(f"loading {rules.name}", ICOUNT, entrant)
    return loader.inspected(rules, outcome, syscalls, kernel.arch)


def count_lines(kernel: Kernel, rules: RuleSet, loginuid: int) -> list[LineCosts]:
    """With no login uid, and with `loginuid`, all in one boot."""
    program = loader.program("line_costs", "calls.c")
    count = f"line_costs {_DIRECTORY} {loginuid} {' '.join(KINDS)} >/out/costs\n"
    script = f"{loader.LOAD}mkdir -p {_DIRECTORY} && {count}"
    job = loader.equip(Job(script, programs=[program], timeout=probes.TIMEOUT), rules)
    entrant = KernelJob(kernel.label, kernel, job)
    outcome = engine.count(f"each line of {rules.name}", ICOUNT, entrant)
    rows = [
        dict(zip(KINDS, map(int, line.split()[1:]), strict=True))
        for line in outcome.read("costs").splitlines()
    ]
    half = len(rows) // 2
    return [_line_costs(None, rows[:half]), _line_costs(loginuid, rows[half:])]


@dataclass(frozen=True)
class DeadRule:
    rule: Rule
    reason: str
    certain: bool
    """On every host and kernel."""


def _covering(rule: Rule, candidates: Iterable[Rule]) -> tuple[Rule, ...]:
    """Some of `candidates` that have all the syscalls of `rule` between them, or none."""
    left, used = rule.mask, []
    for other in candidates:
        if left & other.mask:
            left &= ~other.mask
            used.append(other)
        if not left:
            return tuple(used)
    return ()


def _judge(rule: Rule, earlier: in_kernel.Earlier, loaded: LoadedRules) -> DeadRule | None:
    if name := in_kernel.contradiction(rule.tests):
        return DeadRule(rule, f"never matches: no {name} passes all its tests", True)
    # A kernel with no 32-bit calls does not tell which of them perm= would match.
    known = all(loaded.classes.get((arch, "w")) for arch in rule.arches)
    if known and not any(rule.reach(arch, loaded.perms) for arch in rule.arches):
        why = "its perm fits none of its syscalls" if rule.arches else "it is for another arch"
        return DeadRule(rule, f"never matches on this kernel: {why}", False)

    def hidden(by: tuple[Rule, ...], unless: str = "") -> DeadRule:
        reason = f"hidden by {places(other.line for other in by)}{unless}"
        return DeadRule(rule, reason, rule.walked and not unless)

    same = list(earlier.implied(rule.tests, rule.mask))
    if by := _covering(rule, (other for other in same if other.walked)):
        return hidden(by)
    if by := _covering(rule, same):
        # audit_update_watch() puts a file's rules back in another order.
        return hidden(by, ", until the file is replaced")
    if by := _covering(rule, earlier.implied(in_kernel.with_parents(rule.tests), rule.mask)):
        return hidden(by, ", unless a link or a mount leads out of that directory")
    return None


def dead_rules(loaded: LoadedRules) -> Iterator[DeadRule]:
    rules = [rule for rule in loaded.rules if rule.exit]
    earlier = in_kernel.Earlier(rules)
    for rule in rules:
        found = _judge(rule, earlier, loaded)
        if found:
            yield found
        if not (found and found.certain):
            earlier.add(rule)


DEFAULT_MIX = Load(
    {
        **{"read": 25, "write": 15, "futex": 15, "epoll_wait": 8, "close": 6, "newfstatat": 6},
        **{"recvfrom": 5, "sendto": 5, "openat": 5, "fstat": 3, "mmap": 3, "munmap": 2, "ioctl": 2},
    },
    failed={"newfstatat": 1, "openat": 1},
)
_BUCKETS = 32
# No syscall has this number, so only a rule for every syscall covers it.
_UNKNOWN = 1000
_SHOWN = 13


@dataclass(frozen=True)
class Priced:
    """Instructions for the average call of a mix."""

    loginuid: int | None
    fixed: float
    lines: Mapping[Line, float]
    by_syscall: Mapping[str, float]
    """The same instructions as in `lines`."""

    @property
    def total(self) -> float:
        return self.fixed + sum(self.lines.values())

    @property
    def who(self) -> str:
        return "no login uid" if self.loginuid is None else f"login uid {self.loginuid}"


def numbers(mix: Load, loaded: LoadedRules) -> dict[str, int]:
    """Of the syscalls that auditctl knows. It says pread and stat for pread64 and newstat."""
    known = {name: number for number, name in loaded.syscalls["b64"].items()}
    return {
        name: known[spelled]
        for name in mix.calls
        for spelled in (name.removesuffix("64"), name.removeprefix("new"), name)
        if spelled in known
    }


def _cost(rule: Rule, cost: LineCost, kind: str, number: int, missing: Collection[str]) -> float:
    counts = cost.tested if rule.mask >> number & 1 else cost.stepped
    if rule.walked:
        return counts[kind]
    # Failed lookups and the watches of missing files share one bucket. The rest meet by chance.
    if kind == "enoent" and rule.value("path") in missing:
        return counts[kind]
    return counts["stat" if kind == "enoent" else kind] / _BUCKETS


def price(
    mix: Load, loaded: LoadedRules, costs: LineCosts, missing: Collection[str] = ()
) -> Priced:
    known = numbers(mix, loaded)
    rules = [rule for rule in loaded.rules if rule.exit]
    fixed, lines, by_syscall = 0.0, defaultdict[Line, float](float), defaultdict[str, float](float)
    for kind, calls in prices.kinds(mix).items():
        for name, count in calls.items():
            share = count / mix.total
            fixed += costs.fixed[kind] * share
            for rule, cost in zip(rules, costs.lines, strict=True):
                part = _cost(rule, cost, kind, known.get(name, _UNKNOWN), missing) * share
                lines[rule.line] += part
                by_syscall[name] += part
    return Priced(costs.loginuid, fixed, lines, by_syscall)


def describe(mix: Load) -> str:
    calls = sorted(mix.calls.items(), key=lambda item: -item[1])
    parts = [f"{name} {percent(100 * count / mix.total)}" for name, count in calls]
    more = f" and {len(parts) - _SHOWN} more" if len(parts) > _SHOWN else ""
    listed = ", ".join(parts[:_SHOWN]).replace(".0%", "%") + more
    if mix is not DEFAULT_MIX:
        return f"Your mix: {listed}."
    return (
        f"The default mix, an assumed server: {listed}. One newfstatat in 6 and one openat in 5 "
        "fail. Give your own with --mix."
    )


def _why(rule: Rule) -> str:
    if rule.universal:
        return "every syscall: " + ("directory watch" if rule.has("dir") else "no -S list")
    return "some syscalls" if rule.walked else "watches one file"


def lines_table(mix: Load, loaded: LoadedRules, priced: Sequence[Priced]) -> Table:
    """Sorted by the last of `priced`."""
    last = priced[-1]
    rules = sorted((r for r in loaded.rules if r.exit), key=lambda r: -round(last.lines[r.line], 6))
    grid = [
        [
            rule.line.place,
            *(f"{each.lines[rule.line]:,.1f}" for each in priced),
            f"{last.lines[rule.line] / last.total:.1%}",
            _why(rule),
            rule.line.text,
        ]
        for rule in rules
    ]
    notes = [
        *(
            f"With {each.who}, audit adds {each.total:,.0f} to the average call, "
            f"of which {each.fixed:,.0f} are due to no line."
            for each in priced
        ),
        describe(mix),
        "Each line is counted alone under QEMU -icount, on getpid, read, stat, open and a failed "
        "stat, which stand for the syscalls most like them. The mix weights those counts. A watch "
        f"on a file is charged for one lookup in {_BUCKETS}, and for every failed one if the file "
        "is missing. Records are not included, nor that a matching line spares those after it.",
    ]
    if unknown := sorted(mix.calls.keys() - numbers(mix, loaded).keys()):
        notes.append(
            f"Not {loaded.cpu} syscalls that auditctl knows, so no line names: "
            f"{', '.join(unknown)}."
        )
    columns = ["line", *(each.who for each in priced), "share", "tested by", "rule"]
    title = "Instructions that each line adds to the average call on a stock kernel, dearest first"
    return Table(title, columns, grid, notes, last_text_columns=2)


def dead_table(found: Iterable[DeadRule]) -> Table:
    grid = [[each.rule.line.place, each.reason, each.rule.line.text] for each in found]
    title = "Lines that can never match, or that an earlier one hides"
    return Table(title, ["line", "why", "rule"], grid, [] if grid else ["None."], text_columns=3)


@dataclass(frozen=True)
class CountedRules:
    """A rule set, as a stock kernel holds it and with the count of each line."""

    rules: RuleSet
    loaded: LoadedRules
    costs: list[LineCosts]

    def priced(self, mix: Load) -> list[Priced]:
        return [price(mix, self.loaded, each, self.rules.missing) for each in self.costs]
