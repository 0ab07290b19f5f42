"""The share of a load's CPU that audit takes, from the stored cost of one call or event."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf.bench import prices, published, store
from auditperf.bench.load import UNNAMED, Load, amount, mix
from auditperf.bench.result import (
    BASELINE,
    CALLS_SUFFIX,
    CROWDED,
    KINDS,
    NO_CONTEXT,
    ZERO_RULES,
    Result,
)
from auditperf.bench.suites import calls
from auditperf.bench.suites.daemon import fchmod_counts
from auditperf.core import data, ui
from auditperf.core.decoding import Incomplete
from auditperf.core.document import Table, percent
from auditperf.core.errors import Error
from auditperf.rulefile import host

EVENT_COSTS = data.RESULTS / f"bench/7.3/calls{CALLS_SUFFIX}"
DAEMON_COSTS = data.RESULTS / "workloads/7.3/daemon.raw.json"
PLAIN = "recorded-fchmod"
_PLAIN_RECORDS = 5
_LIKE_SYSCALL = {
    **dict.fromkeys(("execve", "execveat"), "recorded-exec"),
    **dict.fromkeys(("connect", "bind", "accept", "accept4", "sendto"), "recorded-connect"),
}
_COUNTED = "icount"
_NAMES_SHOWN = 6


@dataclass(frozen=True)
class CallRow:
    method: str
    rules: str
    step: str
    added_per_call: float | None
    """None if the calls emit records."""
    percent: float | None
    """Of the CPU that the load has on the baseline."""
    lower_bound: bool


@dataclass(frozen=True)
class Budget:
    """The CPU that a load has, audit on the baseline included."""

    load: Load
    cpus: int | None = None
    ghz: float = published.GHZ
    ipc: float = published.IPC

    @property
    def speed(self) -> float:
        """Instructions a second on one CPU."""
        return self.ghz * 1e9 * self.ipc

    def _time(self) -> tuple[float, str]:
        if self.load.cpu_seconds and not self.cpus:
            return self.load.cpu_seconds, f"{self.load.cpu_seconds:,.3f} s of CPU time"
        if not self.load.seconds:
            raise Error(
                "the input does not say how long the calls took: give --seconds"
                " (for strace, those of a run without it) or --instructions"
            )
        cpus = self.cpus or 1
        return self.load.seconds * cpus, "one CPU" if cpus == 1 else f"{cpus} CPUs"

    def allows(self, method: str) -> bool:
        """Instructions say nothing about time, so a timed cost needs a time."""
        timed = self.load.seconds or self.load.cpu_seconds
        return bool(KINDS[method].exact or timed or not self.load.instructions)

    def amount(self, method: str) -> tuple[float, str]:
        """How much there is in the unit of `method`, and what a share of that is."""
        exact = KINDS[method].exact
        if exact and self.load.instructions and not self.cpus:
            return self.load.instructions, f"{self.load.instructions:,.0f} instructions"
        seconds, what = self._time()
        if not exact:
            return seconds * 1e9, what
        speed = f"assuming {self.ipc:g} instructions a cycle at {self.ghz:g} GHz (--ipc, --ghz)"
        return seconds * 1e9 * self.ghz * self.ipc, f"{what}, {speed}"


def stored(base: str) -> Path | None:
    """The project's result for 37 rules: of every kind of call, or else of getpid."""
    names = (f"workloads/{base}/rulesets", f"bench/{base}/steps")
    return next(
        filter(Path.exists, (data.RESULTS / f"{name}{CALLS_SUFFIX}" for name in names)), None
    )


def choose_result(named: Path | None, base: str, rules: Sequence[str]) -> Path:
    """The result that the user named, or else the project's that has measured `rules`."""
    if named and named.is_dir():
        names = ", ".join(sorted(file.name for file in named.glob(f"*{CALLS_SUFFIX}")))
        raise Error(f"{named} is a directory; name one result in it ({names or 'it has none'})")
    if not (path := named or stored(base)):
        raise Error(f"no stored result for {base}; give --result from `auditperf bench`")
    of_files = data.RESULTS / f"bench/{base}/rulesets{CALLS_SUFFIX}"
    if named or not rules or not of_files.exists():
        return path
    return path if set(rules) <= set(store.load(path).distinct("case")) else of_files


def _case(result: Result, wanted: str) -> str:
    """A rule set of `result`, by its name or by a file with the same rules."""
    cases, path = result.distinct("case", context=True, quantity="call"), Path(wanted)
    named = next((c for c in cases if path.name in (c, c.removesuffix(".rules"))), None)
    is_name = named is not None and wanted == path.name
    if not (path.is_file() if is_name else path.exists()):
        if named is None:
            raise Error(
                f"{wanted!r} is no file, and the result has no such rules, only: {', '.join(cases)}"
            )
        return str(named)
    # What was looked up on the host is part of the digest.
    this_host = "--this-host" in result.command.split()
    digest = host.read(path, str(result.host.get("audit", "")), this_host=this_host).digest
    same = [file.name for file in result.rule_files if file.digest == digest and file.name in cases]
    if same:
        return str(named if named in same else same[0])
    if is_name:
        ui.warn(f"the file {wanted} has other rules than the result's {named}, which is used")
        return str(named)
    count = ["auditperf", "bench", "--base", result.base, "--suite", "rulesets", "--rules", wanted]
    raise Error(
        f"the rules in {wanted} have not been measured; run `{shlex.join(count)} --out DIR`,"
        f" and give --result DIR/rulesets{CALLS_SUFFIX}"
    )


def _cases(result: Result, wanted: Sequence[str]) -> list[str]:
    if wanted:
        return [_case(result, each) for each in wanted]
    cases = result.distinct("case", context=True, quantity="call")
    return [c for c in cases if c != ZERO_RULES and not c.endswith(CROWDED)] or cases


def rows(
    budget: Budget, result: Result, rules: Sequence[str] = (), loginuid: int | None = None
) -> list[CallRow]:
    if result.of_workload:
        raise Incomplete("it measures a workload, and no single call")
    load, found, cases = budget.load, [], _cases(result, rules)
    loginuids = result.distinct("loginuid", context=True)
    if loginuid not in loginuids:
        if loginuid is not None:
            raise Error(f"the result was not measured with login uid {loginuid}")
        loginuid = loginuids[0]
    methods = [m for m in KINDS if result.select(method=m) and budget.allows(m)]
    if not methods:
        raise Error("the result holds only times, so the load needs one too: give --seconds")
    lookups = set(prices.kinds(load)) & set(prices.LOOKUPS)
    for method in methods:
        total, what = budget.amount(method)
        for case in cases:
            for step in result.steps:
                if not (each := prices.measured(result, method, step.name, case, loginuid)):
                    continue
                added = prices.added(load, each)
                if step.name == BASELINE and added is not None and added > total:
                    raise Error(
                        f"with {case}, audit alone would take {added / total:.0%} of {what}; "
                        "if the calls came from several CPUs, give --cpus"
                    )
                a_call = None if added is None else added / load.total
                share = None if added is None else 100 * added / total
                found.append(
                    CallRow(method, case, step.name, a_call, share, not lookups <= set(each))
                )
    if not found:
        raise Incomplete("it has the cost of no call under these rules")
    return found


def _label(step: str) -> str:
    return f"{step} (now)" if step == BASELINE else step


def _mix_table(load: Load) -> Table:
    grid = []
    for kind, counts in prices.kinds(load).items():
        names = list(counts)
        if len(names) > _NAMES_SHOWN:
            names[_NAMES_SHOWN:] = ["..."]
        grid.append([kind, ", ".join(names), percent(100 * sum(counts.values()) / load.total)])
    rate = f", {load.total / load.seconds:,.0f} a second" if load.seconds else ""
    unnamed = "Calls with no name are priced as getpid. Those that look up a path cost more."
    notes = [unnamed] if UNNAMED in load.calls else []
    columns = ["priced as", "syscalls", "of all calls"]
    return Table(f"{load.total:,.0f} syscalls{rate}", columns, grid, notes, text_columns=2)


def tables(budget: Budget, result: Result, found: Sequence[CallRow]) -> list[Table]:
    made = [_mix_table(budget.load)]
    for name in dict.fromkeys(row.method for row in found):
        method, grid = KINDS[name], []
        own = [row for row in found if row.method == name]
        for row in own:
            figures = ["emits records", ""]
            if row.added_per_call is not None and row.percent is not None:
                bound = "at least " if row.lower_bound else ""
                figures = [f"{row.added_per_call:,.0f}", bound + percent(row.percent)]
            grid.append([row.rules, _label(row.step), *figures])
        where = "" if method.exact else f", on {result.host['cpu']}"
        notes = [
            f"Modelled, as a share of {budget.amount(name)[1]}.",
            f"The cost of a call is from {method.description}{where}.",
            "It holds for warm caches and for calls that emit no record: --events prices the rest.",
        ]
        if any(row.lower_bound for row in own):
            notes.append('"at least": the result lacks a kind of lookup that the load makes.')
        columns = ["rules", "kernel", f"{'instructions' if method.exact else 'ns'} a call", "CPU"]
        title = f"What audit takes on Linux {result.base} ({name})"
        made.append(Table(title, columns, grid, notes, text_columns=2))
    return made


def like_event(types: Collection[str], failed: bool) -> str:
    """The measured call that stands for an event with these types of record."""
    if "EXECVE" in types:
        return "recorded-exec"
    if "SOCKADDR" in types:
        return "recorded-connect"
    return "recorded-denied" if failed else PLAIN


def parse_rates(text: str) -> dict[str, float]:
    """Events a second by the call that stands for them, from one number or `execve=N,...`."""
    if not re.search("[=:]", text):
        return {PLAIN: amount(text)}
    if "%" in text:
        raise Error("--events takes events a second, not percentages")
    rates: dict[str, float] = defaultdict(float)
    for name, rate in mix(text).items():
        rates[_LIKE_SYSCALL.get(name, PLAIN)] += rate
    return dict(rates)


@dataclass(frozen=True)
class RecordCost:
    """Instructions for one record on its way to the log, taken as a fifth of an fchmod's."""

    series: str
    kernel: float
    """In the caller and in kauditd."""
    auditd: float


def record_costs() -> list[RecordCost]:
    """Stock first. Every figure for auditd's own work comes from here."""
    result, found = store.load(DAEMON_COSTS), []
    bare = result.median(step=NO_CONTEXT, program="fchmod: caller")
    for step in result.audited:
        caller, kauditd, auditd = fchmod_counts(result, step)
        kernel = (caller - bare + kauditd) / _PLAIN_RECORDS
        series = re.sub(r"/\d+|^baseline \+ ", "", step)
        found.append(RecordCost(series, kernel, auditd / _PLAIN_RECORDS))
    return found


@dataclass(frozen=True)
class Intake:
    """What a stock auditd makes of a steady rate of events."""

    instructions_an_event: float
    percent_of_a_cpu: float
    limit: float
    """Events a second, if it has a CPU to itself."""


def intake(budget: Budget, result: Result, rates: Mapping[str, float]) -> Intake:
    total = sum(rates.values())
    records = sum(calls.added(result, BASELINE, kind, "records") * n for kind, n in rates.items())
    each = record_costs()[0].auditd * records / total
    return Intake(each, 100 * total * each / budget.speed, budget.speed / each)


@dataclass(frozen=True)
class EventRow:
    step: str
    added_per_event: float
    percent: float


def events_cost(result: Result, step: str, kinds: Mapping[str, float]) -> float:
    """Instructions for so many events of each kind, in the caller and with delivery."""
    if missing := [kind for kind in kinds if not result.select(syscall=kind, quantity="delivery")]:
        raise Error(f"the result has no {missing[0]}; take one from `bench --suite calls`")
    return sum(calls.added(result, step, k, "call", "delivery") * n for k, n in kinds.items())


def event_rows(budget: Budget, result: Result, rates: Mapping[str, float]) -> list[EventRow]:
    """`rates` has the events a second of each kind."""
    if not budget.load.seconds:
        raise Error("events are counted a second, so the load needs a time too: give --seconds")
    total, what = budget.amount(_COUNTED)
    found = []
    for step in result.steps:
        added = events_cost(result, step.name, rates)
        share = added * budget.load.seconds / total
        if step.name == BASELINE and share > 1:
            raise Error(
                f"the events alone would take {share:.0%} of {what}; "
                "if they came from several CPUs, give --cpus"
            )
        found.append(EventRow(step.name, added / sum(rates.values()), 100 * share))
    return found


def events_table(
    budget: Budget, result: Result, rates: Mapping[str, float], found: Sequence[EventRow]
) -> Table:
    grid = [
        [_label(row.step), f"{row.added_per_event:,.0f}", percent(row.percent)] for row in found
    ]
    priced = ", ".join(f"{rate:,.2f} as {kind}" for kind, rate in rates.items())
    daemon = intake(budget, result, rates)
    notes = [
        f"Modelled, as a share of {budget.amount(_COUNTED)[1]}. Events a second: {priced}.",
        "Counted in the caller, in kauditd and in a daemon that only receives.",
        f"A stock auditd's own work comes on top: {daemon.instructions_an_event:,.0f} instructions "
        f"an event, or {percent(daemon.percent_of_a_cpu)} of one CPU.",
    ]
    if sum(rates.values()) > daemon.limit:
        notes.append(
            f"auditd cannot take that many: one thread limits it to {daemon.limit:,.0f} a second. "
            "Once the backlog is full, programs wait or records are lost."
        )
    title = f"What recorded events take on Linux {result.base}, besides the quiet calls"
    return Table(title, ["kernel", "instructions an event", "CPU"], grid, notes)
