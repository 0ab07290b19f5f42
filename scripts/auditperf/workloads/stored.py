"""The stored form of a workload run. Its reports need no more."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from auditperf import cache, decoding
from auditperf.bench.samples import BASELINE
from auditperf.bench.suites import NO_CONTEXT
from auditperf.decoding import Number

FORMAT = 1
SUFFIX = ".raw.json"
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
class Run:
    suite: str
    method: str
    rules: str
    samples: list[Sample]
    base: str = ""
    notes: list[str] = field(default_factory=list)
    host: dict[str, str | int | bool] = field(default_factory=dict)
    kernels: list[dict[str, str]] = field(default_factory=list)
    command: str = ""
    strace: dict[str, str] = field(default_factory=dict)
    """The summary of each program's syscalls."""
    prices: dict[str, dict[str, Number | None]] = field(default_factory=dict)
    """For each step, the instructions that audit adds to single calls."""
    walks: list[Sample] = field(default_factory=list)
    """How fast the host walks each working set."""

    def select(self, **wanted: object) -> list[Sample]:
        return [s for s in self.samples if all(getattr(s, k) == v for k, v in wanted.items())]

    def distinct(self, name: str, **wanted: object) -> list[Any]:
        return list(dict.fromkeys(getattr(sample, name) for sample in self.select(**wanted)))

    def boots(self, **wanted: object) -> list[float]:
        """The median run of each boot."""
        return [statistics.median(sample.runs) for sample in self.select(**wanted)]

    @property
    def audited(self) -> list[str]:
        """The steps, baseline first."""
        steps = [step for step in self.distinct("step") if step != NO_CONTEXT]
        return sorted(steps, key=lambda step: step != BASELINE)


def save(run: Run, directory: Path) -> Path:
    fields = {"format": FORMAT, **asdict(run)}
    lines = ",\n  ".join(map(json.dumps, fields.pop("samples")))
    head = json.dumps(fields, indent=1).removesuffix("\n}")
    path = directory / f"{run.suite}{SUFFIX}"
    cache.write(path, f'{head},\n "samples": [\n  {lines}\n ]\n}}\n')
    return path


def load(path: Path) -> Run:
    what = "a result of `auditperf workloads`"
    return decoding.decode(path.read_bytes(), Run, path, what, FORMAT)
