"""Reads what scripts/perf-stat counted or sampled on a host, and shows it for one call."""

import json
import math
import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from auditperf.bench import published
from auditperf.bench.plugin import Symbols
from auditperf.bench.result import BASELINE, FORMAT
from auditperf.core import decoding
from auditperf.core.decoding import Incomplete, Number, Positive
from auditperf.core.document import Table
from auditperf.core.errors import Error

TIME = "ns"
FIGURES = (TIME, *published.PERF_COLUMNS)
CLOCKS = (TIME, "task-clock", "cpu-clock")
SETTINGS = ("cpu", "microcode", "governor", "turbo", "smt", "nmi_watchdog", "clocksource")
_ALIASES = {"cpu-cycles": "cycles", "branch-instructions": "branches"}
# cycles, cycles:u, cpu_core/cycles/, cpu_core/cycles/u or cpu_core/cycles:u/
_EVENT = re.compile(r"(?:[^/]+/)?(?P<name>[^/:]+)(?P<modifiers>.*)")
_MISSING = ("<not supported>", "<not counted>")
_NO_MEAN = (
    "the counters are from perf stat -r, which prints the last repeat in 6.1 and their sum in 6.3;"
    " with such a version, measure again"
)


@dataclass(frozen=True)
class EventCount:
    value: float | None
    """None where perf could not count it. A clock is in ns."""
    error_percent: float | None
    """The relative standard error over the repeats."""
    running_percent: float
    user_only: bool

    @property
    def caveats(self) -> list[str]:
        found = []
        if self.value is not None and self.running_percent < 100:
            found.append(f"multiplexed: counted {self.running_percent:.0f}% of the time")
        if self.value is not None and self.user_only:
            found.append("user space only")
        return found


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _parse_line(line: str) -> tuple[str, EventCount]:
    value, unit, event, *rest = line.split(";")
    # With -r the error comes before the run time, whatever the manual says.
    error = _finite(rest.pop(0)[:-1]) if rest[0].endswith("%") else None
    if not (parts := _EVENT.fullmatch(event)):
        raise ValueError(event)
    return _ALIASES.get(parts["name"], parts["name"]), EventCount(
        None if value in _MISSING else _finite(value) * (1e6 if unit == "msec" else 1),
        error,
        _finite(rest[1]),
        "u" in parts["modifiers"] and "k" not in parts["modifiers"],
    )


def parse(text: str) -> dict[str, EventCount]:
    """The counters in the output of `perf stat -x';'`, by their plain names."""
    lines: dict[str, list[EventCount]] = {}
    for number, line in enumerate(text.splitlines(), 1):
        # A line with no count carries one more metric of the line above.
        if line.strip() and not line.startswith(("#", ";")):
            try:
                name, counter = _parse_line(line)
            except (ValueError, IndexError):
                raise Error(f"line {number} is not from perf stat -x';': {line!r}") from None
            lines.setdefault(name, []).append(counter)
    if not lines:
        raise Error("perf stat printed no counter")
    # A hybrid CPU has a line for each core type, each scaled up to the whole run, so a sum
    # would count twice. The task is pinned: one of them did the counting.
    return {
        name: max(found, key=lambda c: (c.value is not None, c.running_percent))
        for name, found in lines.items()
    }


def read_fields(path: Path) -> dict[str, list[str]]:
    """A file of key=value lines that the shell scripts wrote or read."""
    fields: dict[str, list[str]] = {}
    for line in path.read_text("utf-8", "replace").splitlines():
        key, _, value = line.partition("=")
        fields.setdefault(key, []).append(value)
    if (found := fields.get("format", ["none"])[0]) != str(FORMAT):
        raise Error(f"{path} has format {found}, and this version reads format {FORMAT}")
    return fields


@dataclass(frozen=True)
class StatRun:
    """One run of perf-stat.sh."""

    directory: Path
    host: Mapping[str, str]
    warnings: Sequence[str]
    subject: str
    """The syscall, and the rules and task that it was measured with."""
    calls: int
    """In each repeat."""
    ns: Sequence[float]
    """For one call, in each run of each repeat."""
    counters: Mapping[str, EventCount]
    emulated: bool

    @property
    def name(self) -> str:
        return self.host.get("step", self.directory.absolute().name)

    @property
    def icount(self) -> bool:
        """Whether QEMU made the guest's clock count instructions."""
        return self.host.get("clock") == "instructions"

    def figure(self, name: str) -> float | None:
        """For one call. None is missing."""
        if name == "instructions" and self.icount:
            return self.figure(TIME)
        if name == TIME:
            return statistics.median(self.ns)
        if name == "IPC":
            cycles, instructions = self.figure("cycles"), self.figure("instructions")
            return instructions / cycles if cycles and instructions is not None else None
        value = self.counters[name].value if name in self.counters else None
        return None if value is None else value / self.calls

    def error_percent(self, name: str) -> float | None:
        """The relative standard error of a figure over the repeats."""
        if name != TIME and not (name == "instructions" and self.icount):
            return self.counters[name].error_percent if name in self.counters else None
        repeats = int(self.host["repeats"])
        runs = len(self.ns) // repeats
        medians = [statistics.median(self.ns[n * runs : (n + 1) * runs]) for n in range(repeats)]
        if repeats < 2 or not (mean := statistics.fmean(medians)):
            return None
        return 100 * statistics.stdev(medians) / math.sqrt(repeats) / mean

    def settings(self) -> str:
        return ", ".join(f"{name} {self.host.get(name, 'unknown')}" for name in SETTINGS)


@dataclass(frozen=True)
class _Rules:
    total: int
    exit: int
    covering: int


@dataclass(frozen=True)
class _Repeat:
    """A line of audit_bench --json."""

    syscall: str
    iterations: Positive
    ns: Annotated[list[Number], Meta(min_length=1)]
    clock_ns: list[Number]
    context: bool
    proven: bool
    loginuid: int
    rules: _Rules
    emulated: bool | None = None

    @property
    def subject(self) -> str:
        return (
            f"{self.syscall} with {self.rules.total} rules ({self.rules.exit} on the exit list,"
            f" {self.rules.covering} covering it), login uid {self.loginuid}"
            + ("" if self.context else ", no audit context")
            + ("" if self.proven else "; audit was locked, so the context is not proven")
        )


def is_emulated(said: bool | None, cpu: str) -> bool:
    """What audit_bench found. Samples that do not say are judged by the CPU's name."""
    return cpu.startswith(("QEMU Virtual CPU", "QEMU TCG CPU")) if said is None else said


def load(directory: Path) -> StatRun:
    if not (directory / "host").is_file():
        raise Error(f"{directory} is not a result of perf-stat.sh: it has no file named host")
    fields = read_fields(directory / "host")
    try:
        counters = parse((directory / "perf.csv").read_text("utf-8", "replace"))
    except Error as failure:
        raise Error(f"{directory / 'perf.csv'}: {failure}") from None
    path = directory / "samples.jsonl"
    repeats = [
        decoding.decode(line, _Repeat, path, "audit_bench's samples", FORMAT)
        for line in path.read_bytes().splitlines()
    ]
    with decoding.using(directory):
        if not repeats or fields.get("repeats") != [str(len(repeats))] or "release" not in fields:
            raise Incomplete("host and samples.jsonl do not both describe every repeat")
        if any(len(repeat.ns) != len(repeat.clock_ns) for repeat in repeats):
            raise Incomplete("samples.jsonl does not have the clock's cost for every run")
        ns = [
            (total - clock) / repeat.iterations
            for repeat in repeats
            for total, clock in zip(repeat.ns, repeat.clock_ns, strict=True)
        ]
        first = repeats[0]
    host = {key: values[0] for key, values in fields.items() if key != "warning"}
    warnings = fields.get("warning", [])
    if len(repeats) > 1 and not (directory / "repeat-1.csv").exists():
        warnings.append(_NO_MEAN)
    calls = first.iterations * len(first.ns)
    emulated = is_emulated(first.emulated, host.get("cpu", ""))
    return StatRun(directory, host, warnings, first.subject, calls, ns, counters, emulated)


def in_order(directories: Sequence[Path]) -> list[StatRun]:
    """The baseline first, and the rest by name, with 2 before 10."""

    def key(result: StatRun) -> tuple[bool, str]:
        padded = re.sub(r"\d+", lambda number: number[0].zfill(9), result.name)
        return result.name not in (BASELINE, "stock"), padded

    return sorted(map(load, directories), key=key)


def load_all(paths: Sequence[Path]) -> list[StatRun]:
    """Each of `paths` is a run, or a directory of runs."""
    groups = ([csv.parent for csv in path.glob("*/perf.csv")] or [path] for path in paths)
    return [run for group in groups for run in in_order(group)]


@dataclass(frozen=True)
class Sampled:
    """One run of perf-record.sh."""

    name: str
    about: str
    ns: float
    """For one call."""
    shares: dict[str, float]
    emulated: bool


def load_sampled(directory: Path) -> Sampled:
    if not (directory / "addresses").is_file():
        raise Error(
            f"{directory} is not a result of perf-record.sh: it has no file named addresses"
        )
    try:
        return _read_samples(directory)
    except (ValueError, LookupError, TypeError, ZeroDivisionError) as failure:
        raise Error(f"the result in {directory} is damaged: {failure!r}") from None


def _read_samples(directory: Path) -> Sampled:
    host = read_fields(directory / "host")
    symbols = Symbols((directory / "symbols").read_text())
    text = (directory / "addresses").read_text()
    if not (samples := re.findall(r"^ *(\d+) +(\S+): +([0-9a-f]+) *$", text, re.M)):
        raise Error(f"perf took no sample in {directory}; give audit_bench more --iterations")
    weights: Counter[str] = Counter()
    for period, _, address in samples:
        weights[symbols.name(int(address, 16)).partition(".")[0]] += int(period)
    run = json.loads((directory / "samples.jsonl").read_text())
    cpu = host["cpu"][0]
    about = f"{run['syscall']} under {run['rules']['total']} rules on {host['release'][0]}, {cpu}"
    about += f"; {len(samples):,} samples of {samples[0][1]}"
    if emulated := is_emulated(run.get("emulated"), cpu):
        about += "; emulated, so not a time"
    ns = statistics.median(run["ns"]) / run["iterations"]
    shares = {name: weight / weights.total() for name, weight in weights.most_common()}
    return Sampled(directory.absolute().name, about, ns, shares, emulated)


_SMALLEST_SHARE = 0.005
_ONE_BOOT = (
    "A standard error is over the repeats of one boot. Times and misses also differ from boot to "
    "boot, so confirm a change in those with a campaign."
)


def _figures(result: StatRun) -> dict[str, float]:
    """All that the run has for one call, except the times of an emulated CPU."""
    return {
        name: value
        for name in (*FIGURES, *result.counters)
        if (value := result.figure(name)) is not None and not (result.emulated and name in CLOCKS)
    }


def _labels(results: Sequence[StatRun]) -> list[str]:
    names = [result.name for result in results]
    return names if len(set(names)) == len(names) else [str(r.directory) for r in results]


def _published() -> dict[str, dict[str, float]]:
    """The study's figures, by the heading of their column."""
    columns = {}
    for step, ns in published.MEDIAN_NS.items():
        counters = published.PERF_STAT.get(published.PERF_STAT_OF.get(step, ""), ())
        heading = "study: UEK6" if step == BASELINE else f"study: +{step.partition('/')[2]}"
        columns[heading] = {TIME: ns, **dict(zip(published.PERF_COLUMNS, counters, strict=False))}
    return columns


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.6f}" if 0 < value < 0.01 else f"{value:,.2f}"


def _changes(values: Sequence[float | None]) -> list[str]:
    first, *others = values
    return ["", *(f"{v / first - 1:+.1%}" if first and v is not None else "" for v in others)]


def _remarks(result: StatRun) -> list[str]:
    repeats = f"{result.host['repeats']} repeats of {result.calls:,} calls"
    remarks = [f"{result.subject}.", f"Linux {result.host['release']}; {repeats}."]
    if result.icount:
        remarks.append("Instructions are counted by QEMU -icount, in the median run.")
    if result.emulated:
        remarks.append("No time is shown, because the CPU is emulated.")
    else:
        remarks += [f"{TIME} is the median run, and the clocks are in ns.", f"{result.settings()}."]
        remarks += (f"warning: {warning}" for warning in result.warnings)
    if missing := [name for name in result.counters if result.figure(name) is None]:
        remarks.append(f"perf could not count {', '.join(missing)}.")
    for name, counter in result.counters.items():
        remarks += (f"{name}: {caveat}" for caveat in counter.caveats)
    return remarks


def counters_table(results: Sequence[StatRun]) -> Table:
    """Runs side by side, each against the first. Several of getpid get the study's beside them."""
    labels, ours = _labels(results), [_figures(result) for result in results]
    beside = len(results) > 1 and all(r.subject.startswith("getpid ") for r in results)
    theirs = _published() if beside else {}
    present = [name for column in (*ours, *theirs.values()) for name in column]
    rows = []
    for name in dict.fromkeys([*(name for name in FIGURES if name in present), *present]):
        values = [column.get(name) for column in ours]
        quoted = [column.get(name) for column in theirs.values()]
        rows.append([name, *map(_number, values + quoted)])
        errors = [
            ""
            if value is None or (error := result.error_percent(name)) is None
            else f"{error:.2f}%"
            for result, value in zip(results, values, strict=True)
        ]
        changes = _changes(values) + (_changes(quoted) if quoted else [])
        if any(errors):
            rows.append(["  standard error", *errors, *("" for _ in theirs)])
        if any(changes):
            rows.append(["  change", *changes])

    said: dict[str, list[str]] = {}
    for label, result in zip(labels, results, strict=True):
        for remark in _remarks(result):
            said.setdefault(remark, []).append(label)
    notes = [text if who == labels else f"{', '.join(who)}: {text}" for text, who in said.items()]
    if len({(result.subject, result.host.get("cpu")) for result in results}) > 1:
        notes.insert(0, "warning: these runs differ in the call, the rules, the task or the CPU.")
    notes.append(_ONE_BOOT)
    if theirs:
        notes.append(
            f"{published.SOURCE} +N has its first N patches, and changes against UEK6. Its ns are "
            "medians over reboots."
        )
    return Table("perf stat for one call", ["figure", *labels, *theirs], rows, notes)


def sampled_table(results: Sequence[Sampled]) -> Table:
    def cell(result: Sampled, share: float) -> str:
        return f"{share:.1%}" if result.emulated else f"{share * result.ns:,.1f} ({share:.1%})"

    large = (name for r in results for name, share in r.shares.items() if share >= _SMALLEST_SHARE)
    names = list(dict.fromkeys(large))
    rows = [[name, *(cell(r, r.shares.get(name, 0)) for r in results)] for name in names]
    rest = [cell(r, sum(s for n, s in r.shares.items() if n not in names)) for r in results]
    rows += [["(others)", *rest], ["whole call", *(cell(r, 1) for r in results)]]
    notes = [f"{result.name}: {result.about}" for result in results]
    title = "Sampled ns in one call, and share of the samples"
    return Table(title, ["function", *(result.name for result in results)], rows, notes)
