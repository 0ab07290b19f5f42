"""The result of `analyze`: raw findings and samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from auditperf.core.errors import Error
from auditperf.samples.counts import Counts
from auditperf.samples.geometry import Geometry
from auditperf.samples.layout import Struct
from auditperf.samples.loops import Code
from auditperf.samples.placement import Boot, Forced
from auditperf.samples.records import Host, StepInfo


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
