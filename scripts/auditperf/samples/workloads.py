"""The result of a suite of `workloads`, and the output of audit_rate that some are made of."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from auditperf.core import decoding
from auditperf.core.decoding import Number, Positive, require, require_keys
from auditperf.core.errors import Error
from auditperf.samples.records import BASELINE, CONTROL, FORMAT, NO_CONTEXT, Host, Samples

HOST = "host"
"""The method of a run that was brought in from files."""
NONE = "none"
CALLER, UNRECORDED = "caller", "unrecorded"
"""In the suite `intake`, a sample's program is "WAY: TASK"."""
MODELLED_KB = (0, 1024, 102_400)
_ENVIRONMENT = ("cpu", "pti", "pcid", "thp", "huge_kb")
Environment = dict[str, str | int | bool | None]


@dataclass(frozen=True)
class Sample:
    """One measurement in one boot."""

    step: str
    """NO_CONTEXT stands for the baseline's kernel and a task that is not audited."""
    runs: list[Number]
    """Instructions or ns: for one run of a program, one call and its work, or one call."""
    environment: Environment
    """The CPU, and the state of PTI, PCID and huge pages."""
    program: str = ""
    working_set_kb: int = 0
    steps: int = 0
    """The work between two calls."""
    recorded: bool = False
    """Whether audit wrote a syscall record meanwhile."""


@dataclass(frozen=True)
class Run(Samples[Sample]):
    suite: str
    method: str
    rules: str
    samples: list[Sample]
    base: str = ""
    notes: list[str] = field(default_factory=list)
    host: Host = field(default_factory=dict)
    kernels: list[dict[str, str]] = field(default_factory=list)
    command: str = ""
    strace: dict[str, str] = field(default_factory=dict)
    """The summary of each program's syscalls."""
    prices: dict[str, dict[str, Number | None]] = field(default_factory=dict)
    """For each step, the instructions that audit adds to single calls."""
    walks: list[Sample] = field(default_factory=list)
    """How fast the host walks each working set."""

    def check(self) -> None:
        """What the tables take for granted."""
        require(self.samples, "it has no sample")
        for sample in (*self.samples, *self.walks):
            require(sample.runs, f"a sample of {sample.step} has no run")
        for sample in self.samples:
            require_keys(sample.environment, f"a sample of {sample.step}", *_ENVIRONMENT)
            if self.suite in ("programs", "rate"):
                require(min(sample.runs) > 0, f"a run of {sample.step} took no time")
        require(all(walk.steps for walk in self.walks), "a walk has no steps")
        if self.suite == "intake":
            return  # Its steps run different programs.
        points = {(s.program, s.working_set_kb, s.steps) for s in self.samples}
        for step in self.distinct("step"):
            own = {(s.program, s.working_set_kb, s.steps) for s in self.select(step=step)}
            require(own == points, f"{step} lacks a measurement that another kernel has")
        if self.suite == "events":
            needed = {NO_CONTEXT, BASELINE, CONTROL}
            require(needed <= set(self.distinct("step")), "it lacks the baseline or a control")
        if self.suite == "contention":
            for step in self.distinct("step"):
                boots = [len(self.select(step=step, program=p)) for p in self.distinct("program")]
                require(len(boots) == 2 and boots[0] == boots[1], f"{step} lacks half of a pair")
        if self.suite == "programs":
            require_keys(self.strace, "`strace`", *self.distinct("program"))
            require_keys(self.prices, "`prices`", *self.audited)

    def boots(self, **wanted: object) -> list[float]:
        """The median run of each boot."""
        return [statistics.median(sample.runs) for sample in self.select(**wanted)]

    @property
    def audited(self) -> list[str]:
        """The steps, baseline first."""
        steps = [step for step in self.distinct("step") if step not in (NO_CONTEXT, CONTROL)]
        return sorted(steps, key=lambda step: step != BASELINE)


@dataclass(frozen=True)
class _Line:
    """As audit_rate prints it."""

    working_set_kb: int
    steps: int
    calls: Positive
    ns: Annotated[list[Positive], Meta(min_length=1)]
    cpu: str
    pti: bool | None
    pcid: bool | None
    thp: str
    huge_kb: int | None


def parse(step: str, text: str, origin: Path = Path("audit_rate's output")) -> list[Sample]:
    found = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.lstrip().startswith("{"):  # The kselftest may have spoken first.
            continue
        where = f"{origin}: line {number}"
        raw = decoding.decode(line, _Line, where, "audit_rate's figures", FORMAT)
        runs = [round(ns / raw.calls, 2) for ns in raw.ns]
        environment = {key: getattr(raw, key) for key in _ENVIRONMENT}
        found.append(Sample(step, runs, environment, "", raw.working_set_kb, raw.steps))
    if not found:
        raise Error(f"{origin} holds no line from audit_rate")
    return found


def from_host(files: Sequence[tuple[str, Path]]) -> Run:
    """Gather audit_rate's output by kernel name. Lines for the same point count as boots."""
    names = {name for name, _ in files}
    if NONE not in names or len(names) < 2:
        raise Error(f"--from-host needs {NONE}=FILE, from a task with no context, and one more")
    samples = []
    for name, path in files:
        text = path.read_text("utf-8-sig", errors="replace")
        samples += parse(NO_CONTEXT if name == NONE else name, text, path)
    run = Run("rate", HOST, "the host's rules", samples)
    points = {
        step: {(s.working_set_kb, s.steps) for s in run.select(step=step)}
        for step in run.distinct("step")
    }
    if odd := [step for step in run.audited if points[step] != points[NO_CONTEXT]]:
        raise Error(f"{odd[0]} and {NONE} were run with different --working-set or --steps")
    if len({sample.environment["cpu"] for sample in samples}) > 1:
        raise Error("the files come from different CPUs, so they do not compare")
    return run
