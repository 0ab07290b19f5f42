"""The lines of a rule file by what they cost a mix of syscalls, and its keys by their events."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from auditperf.report import estimate, recorded
from auditperf.report.table import Table
from auditperf.rulefile.dead import Dead
from auditperf.rulefile.held import Layout, Rule
from auditperf.rulefile.reader import Line, places
from auditperf.samples import from_log, prices
from auditperf.samples.bench import Result
from auditperf.samples.from_log import Events
from auditperf.samples.lines import LineCost, LineCosts
from auditperf.samples.load import Load
from auditperf.samples.records import BASELINE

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


def numbers(mix: Load, layout: Layout) -> dict[str, int]:
    """Of the syscalls that auditctl knows. It says pread and stat for pread64 and newstat."""
    known = {name: number for number, name in layout.syscalls["b64"].items()}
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


def price(mix: Load, layout: Layout, costs: LineCosts, missing: Collection[str] = ()) -> Priced:
    known = numbers(mix, layout)
    rules = [rule for rule in layout.rules if rule.exit]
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
    parts = [f"{name} {estimate.percent(100 * count / mix.total)}" for name, count in calls]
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


def lines_table(mix: Load, layout: Layout, priced: Sequence[Priced]) -> Table:
    """Sorted by the last of `priced`."""
    last = priced[-1]
    rules = sorted((r for r in layout.rules if r.exit), key=lambda r: -round(last.lines[r.line], 6))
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
    if unknown := sorted(mix.calls.keys() - numbers(mix, layout).keys()):
        notes.append(
            f"Not x86-64 syscalls that auditctl knows, so no line names: {', '.join(unknown)}."
        )
    columns = ["line", *(each.who for each in priced), "share", "tested by", "rule"]
    title = "Instructions that each line adds to the average call on a stock kernel, dearest first"
    return Table(title, columns, grid, notes, last_text_columns=2)


def dead_table(found: Iterable[Dead]) -> Table:
    grid = [[each.rule.line.place, each.reason, each.rule.line.text] for each in found]
    title = "Lines that can never match, or that an earlier one hides"
    return Table(title, ["line", "why", "rule"], grid, [] if grid else ["None."], text_columns=3)


def keys_table(events: Events, layout: Layout, result: Result) -> Table:
    """`result` has the cost of each kind of event."""
    lines = defaultdict(list)
    for rule in layout.rules:
        if not rule.never and (rule.exit or rule.has("key")):
            key = str(rule.value("key") or from_log.NO_KEY).replace("\1", ",")
            lines[key.encode(errors="surrogateescape").decode(errors="replace")].append(rule.line)
    kinds = {key: events.kinds(key) for key in dict.fromkeys(key for key, _ in events.counts)}
    costs = {key: recorded.cost(result, BASELINE, counts) for key, counts in kinds.items()}
    timed = events.seconds >= 1
    grid = [
        [
            key,
            places(lines[key]) or "not in these rules",
            f"{kinds[key].total():,}",
            f"{cost:,.0f}",
            *[f"{cost / max(events.seconds, 1):,.0f}"] * timed,
            f"{cost / sum(costs.values()):.1%}",
        ]
        for key, cost in sorted(costs.items(), key=lambda item: -item[1])
    ]
    notes = [
        f"Modelled: each event at the count of the most similar one on stock Linux {result.linux}, "
        "in the caller, in kauditd and in a daemon that only receives.",
        f"The log's events span {events.seconds:,.1f} s.",
    ]
    columns = ["key", "lines", "events", "instructions", *["a second"] * timed, "share"]
    return Table("What the events of each key cost, dearest first", columns, grid, notes, 2)
