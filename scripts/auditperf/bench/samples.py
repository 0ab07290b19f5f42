"""The stored form of a run: raw samples, and what they were taken on. Reports need no more."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from auditperf import cache, decoding
from auditperf.decoding import Incomplete, Number

FORMAT = 1
SUFFIX = ".samples.json"
BASELINE = "baseline"
CONTROL = "baseline again"
"""The baseline's kernel, booted as if it were another step."""


@dataclass(frozen=True)
class Sample:
    """One measurement in one boot."""

    method: str
    step: str
    boot: int
    taken: str
    case: str
    """Which rules were loaded."""
    syscall: str
    loginuid: int | None
    context: bool
    quantity: str
    """A quiet `call`, one on a `watched` file, a `recorded` one, or `load`, `delete`, `memory`."""
    runs: list[Number]
    """Empty if a call that was to be quiet emitted a record."""
    rules: dict[str, int] = field(default_factory=dict)
    """As read back from the kernel: on the `exit` list, and `covering` the syscall."""

    @property
    def value(self) -> float:
        return statistics.median(self.runs)


@dataclass(frozen=True)
class StepInfo:
    name: str
    title: str
    previous: str
    """The step with one patch less, which need not have been measured."""


@dataclass(frozen=True)
class RuleFile:
    name: str
    digest: str
    loaded: int
    rejected: list[str]
    controls: list[str]
    fires: list[str]


@dataclass(frozen=True)
class Result:
    suite: str
    base: str
    command: str
    host: dict[str, str | int | bool]
    kernels: list[dict[str, str]]
    steps: list[StepInfo]
    notes: list[str]
    rule_files: list[RuleFile]
    samples: list[Sample]

    def select(self, **wanted: object) -> list[Sample]:
        return [s for s in self.samples if all(getattr(s, k) == v for k, v in wanted.items())]

    def distinct(self, name: str, **wanted: object) -> list[Any]:
        """The values of one field of the samples, in the order taken."""
        return list(dict.fromkeys(getattr(sample, name) for sample in self.select(**wanted)))

    @property
    def linux(self) -> str:
        """The base, or the version of a user's tree that is of another release."""
        version = self.kernels[0]["version"] if self.kernels else self.base
        return self.base if f"{version}.".startswith(f"{self.base}.") else version

    def added(
        self, step: str, case: str, syscall: str, loginuid: int | None, quantity: str = "call"
    ) -> float | None:
        """Instructions over a task with no audit context. None if the call emits a record."""
        same = self.select(method="icount", step=step, syscall=syscall)
        wanted = (case, loginuid, quantity)
        audited = [s for s in same if s.context and (s.case, s.loginuid, s.quantity) == wanted]
        bare = [s for s in same if not s.context]
        if not audited or not bare:
            raise Incomplete(f"the result has no count of {syscall} on {step} with {case}")
        # Where it was measured under the same rules, it has the same dentries and marks.
        reference = next((sample for sample in bare if sample.case == case), bare[0])
        return audited[0].value - reference.value if audited[0].runs else None


def save(result: Result, directory: Path) -> Path:
    """Write one sample a line, which keeps the file short and its diffs readable."""
    fields = {"format": FORMAT, **asdict(result)}
    lines = ",\n".join(f"  {json.dumps(sample)}" for sample in fields.pop("samples"))
    head = json.dumps(fields, indent=1).removesuffix("\n}")
    path = directory / f"{result.suite}{SUFFIX}"
    cache.write(path, f'{head},\n "samples": [\n{lines}\n ]\n}}\n')
    return path


def load(path: Path) -> Result:
    what = "the samples of `auditperf bench`"
    result = decoding.decode(path.read_bytes(), Result, path, what, FORMAT)
    with decoding.using(path):
        if not result.select(step=BASELINE) or BASELINE not in (s.name for s in result.steps):
            raise Incomplete("it lacks the baseline")
        if "cpu" not in result.host:
            raise Incomplete("it names no host CPU")
    return result
