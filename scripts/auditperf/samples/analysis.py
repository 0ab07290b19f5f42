"""The result of `analyze`: raw findings and samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from auditperf.core.decoding import require, require_keys
from auditperf.core.errors import Error
from auditperf.samples.counts import Counts
from auditperf.samples.geometry import Geometry
from auditperf.samples.layout import Struct
from auditperf.samples.loops import Code
from auditperf.samples.placement import CHURN, FORCED, Boot, Forced
from auditperf.samples.records import KINDS, Host, StepInfo


@dataclass(frozen=True)
class Layout:
    step: str
    structs: list[Struct]


@dataclass(frozen=True)
class Compiled:
    step: str
    compiler: str
    code: Code


@dataclass(frozen=True)
class Alignment:
    step: str
    jumps: list[str] | None
    """Those of the loop that cross or end on a 32-byte boundary. None if no loop was found."""


@dataclass(frozen=True)
class Cost:
    """One call on one step."""

    step: str
    syscall: str
    total: Counts
    unaudited: Counts
    agreeing: int
    added: dict[str, int]
    """Instructions over a task with no audit context, by function."""
    hardware: dict[str, float | None]
    """What `perf stat` counted under KVM. Empty with no PMU."""


@dataclass
class Analysis:
    base: str
    inputs: str
    """A digest of the source, patches, config, compiler and rules."""
    commands: list[str]
    rules: str
    host: Host
    caches: list[Geometry]
    steps: list[StepInfo]
    notes: list[str]
    timed_by: str = ""
    kernels: list[dict[str, str]] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)
    compiled: list[Compiled] = field(default_factory=list)
    alignments: list[Alignment] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    forced: list[Forced] = field(default_factory=list)
    boots: list[Boot] = field(default_factory=list)

    def check(self) -> None:
        """What the report takes for granted."""
        require(self.steps, "it has no step")
        require_keys(self.host, "the host", "cpu", "virtual", "system")
        for kernel in self.kernels:
            require_keys(kernel, "a kernel", "step", "profile", "version", "compiler", "build")
        for layout in self.layouts:
            require(all(s.members for s in layout.structs), "a structure has no member")
        first, names = self.steps[0].name, {step.name for step in self.steps}
        for syscall in {cost.syscall for cost in self.costs}:
            steps = {cost.step for cost in self.costs if cost.syscall == syscall}
            require(first in steps, f"it has no count of {syscall} on {first}")
        for each in self.compiled:
            steps = {other.step for other in self.compiled if other.compiler == each.compiler}
            require(first in steps and steps <= names, f"{each.compiler} compiled other steps")
            require(not each.code.loop or each.code.loop.lines, "a loop has no instruction")
        for forced in self.forced:
            require(self.caches and forced.counts.misses, "a placement has no modelled cache")
        require(not self.boots or self.timed_by in KINDS, "it does not say how it was timed")
        for boot in self.boots:
            require(boot.ns and boot.calls, f"a boot of {boot.step} has no run")
        for step in {boot.step for boot in self.boots}:
            placements = {boot.placement for boot in self.boots if boot.step == step}
            require(placements >= {CHURN, *FORCED}, f"{step} was not timed in every placement")


# Where each part keeps what it found.
PARTS = {
    "layout": "layouts",
    "code": "compiled",
    "jumps": "alignments",
    "counts": "costs",
    "placement": "forced",
    "timing": "boots",
}


def extend(old: Analysis, new: Analysis, parts: Sequence[str]) -> Analysis:
    """`old` without `parts`, for the run that `new` describes to measure them."""
    for name in ("base", "inputs", "caches", "host"):
        if getattr(old, name) != getattr(new, name):
            raise Error(f"the stored analysis differs from this run in its {name}; drop --keep")
    kept = replace(old, commands=list(dict.fromkeys(old.commands + new.commands)))
    for part in parts:
        setattr(kept, PARTS[part], [])
    return kept
