"""Reads what scripts/perf-stat stores, as figures for one call."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from auditperf.core import decoding
from auditperf.core.decoding import Incomplete, Number, Positive
from auditperf.core.errors import Error
from auditperf.samples.records import BASELINE, FORMAT

TIME = "ns"
FIGURES = (
    *(TIME, "cycles", "instructions", "IPC", "branches", "branch-misses"),
    *("L1-dcache-loads", "L1-dcache-load-misses"),
)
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
class Counter:
    value: float | None
    """None where perf could not count it. A clock is in ns."""
    error_percent: float | None
    """The relative standard error over the repeats."""
    running_percent: float
    user_only: bool

    @property
    def caveats(self) -> list[str]:
        if self.value is None:
            return []
        multiplexed = f"multiplexed: counted {self.running_percent:.0f}% of the time"
        return [multiplexed] * (self.running_percent < 100) + ["user space only"] * self.user_only


def _number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _parse_line(line: str) -> tuple[str, Counter]:
    value, unit, event, *rest = line.split(";")
    # With -r the error comes before the run time, whatever the manual says.
    error = _number(rest.pop(0)[:-1]) if rest[0].endswith("%") else None
    if not (parts := _EVENT.fullmatch(event)):
        raise ValueError(event)
    return _ALIASES.get(parts["name"], parts["name"]), Counter(
        None if value in _MISSING else _number(value) * (1e6 if unit == "msec" else 1),
        error,
        _number(rest[1]),
        "u" in parts["modifiers"] and "k" not in parts["modifiers"],
    )


def parse(text: str) -> dict[str, Counter]:
    """The counters in the output of `perf stat -x';'`, by their plain names."""
    lines: dict[str, list[Counter]] = {}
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
class Result:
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
    counters: Mapping[str, Counter]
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


def load(directory: Path) -> Result:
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
    return Result(directory, host, warnings, first.subject, calls, ns, counters, emulated)


def in_order(directories: Sequence[Path]) -> list[Result]:
    """The baseline first, and the rest by name, with 2 before 10."""

    def key(result: Result) -> tuple[bool, str]:
        padded = re.sub(r"\d+", lambda number: number[0].zfill(9), result.name)
        return result.name not in (BASELINE, "stock"), padded

    return sorted(map(load, directories), key=key)
