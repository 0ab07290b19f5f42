"""The result of a suite: raw samples, and what they were taken on."""

import statistics
from dataclasses import dataclass, field
from typing import Any, ClassVar

from auditperf.core.decoding import Number, only, require, require_keys
from auditperf.series.catalog import StepName

FORMAT = 1
"""Of what the shell scripts and guest programs write."""
BASELINE = "baseline"
CONTROL = "baseline again"
"""The baseline's kernel, booted as if it were another step."""
NO_CONTEXT = "no audit context"
ZERO_RULES = "zero rules"
STUDY_RULES = 37
WORK = "work"
"""The quantity of every sample of a workload."""
ENVIRONMENT_KEYS = ("cpu", "pti", "pcid", "thp", "huge_kb")
CALLS_SUFFIX, WORK_SUFFIX = ".samples.json", ".raw.json"

Host = dict[str, str | int | bool]
Environment = dict[str, str | int | bool | None]


@dataclass(frozen=True)
class StepInfo:
    name: str
    title: str
    previous: str
    """The step with one patch less, which need not have been measured."""
    patches: str = ""
    """The digest of the code that its patches change."""


def previous(name: str) -> str | None:
    """The step with one patch less. None if `name` is not of the form SERIES/N."""
    step = StepName.parse(name)
    if step.count is None:
        return None
    return str(StepName(step.series, step.count - 1)) if step.count > 1 else BASELINE


def count_case(count: int) -> str:
    return f"{count:,} rule{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Kind:
    """What the figures of a method are."""

    heading: str
    description: str
    exact: bool = False
    place: str = ""


KINDS = {
    "icount": Kind(
        "instructions", "the whole syscall, counted under QEMU -icount; not a time", True
    ),
    "kvm": Kind("syscall ns", "the whole syscall, timed in a KVM guest", place=" in a KVM guest"),
    "uml": Kind(
        "audit path ns",
        "the entry and exit hooks alone, timed natively in User-Mode Linux (its config and flags)",
        place=" in User-Mode Linux",
    ),
}


WATCHES = 1000
CROWDED = f" + {2 * WATCHES:,} watches"
"""Ends the case of a rule file with that many more watches on files, and on directories."""


@dataclass(frozen=True)
class Sample:
    """One measurement in one boot."""

    method: str
    step: str
    """In a workload, NO_CONTEXT is the baseline's kernel and a task that is not audited."""
    boot: int
    taken: str
    case: str
    """Which rules were loaded."""
    syscall: str
    loginuid: int | None
    context: bool
    quantity: str
    """What `runs` measure: see docs/measuring.md."""
    runs: list[Number]
    """Empty if a call that was to be quiet emitted a record."""
    rules: dict[str, int] = field(default_factory=dict)
    """As read back from the kernel: on the `exit` list, and `covering` the syscall."""
    environment: Environment = field(default_factory=dict)
    """Of a workload, as are the rest: the CPU, and the state of PTI, PCID and huge pages."""
    program: str = ""
    working_set_kb: int = 0
    steps: int = 0
    """The work between two calls."""
    recorded: bool = False
    """Whether audit wrote a syscall record meanwhile."""

    @property
    def value(self) -> float:
        require(self.runs, f"a sample of {self.step} has no run")
        return statistics.median(self.runs)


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
    FORMAT: ClassVar = 2
    HOLDS: ClassVar = "the samples of `auditperf bench` or `auditperf workloads`"

    suite: str
    base: str
    command: str
    host: Host
    kernels: list[dict[str, str]]
    steps: list[StepInfo]
    notes: list[str]
    rule_files: list[RuleFile]
    samples: list[Sample]
    strace: dict[str, str] = field(default_factory=dict)
    """The summary of each program's syscalls."""
    prices: dict[str, dict[str, Number | None]] = field(default_factory=dict)
    """For each step, the instructions that audit adds to single calls."""
    walks: list[Sample] = field(default_factory=list)
    """How fast the host walks each working set."""

    def select(self, **wanted: object) -> list[Sample]:
        return [s for s in self.samples if all(getattr(s, k) == v for k, v in wanted.items())]

    def distinct(self, name: str, **wanted: object) -> list[Any]:
        """The values of one field of the samples, in the order taken."""
        return list(dict.fromkeys(getattr(sample, name) for sample in self.select(**wanted)))

    def boots(self, **wanted: object) -> list[float]:
        """The median run of each boot."""
        return [sample.value for sample in self.select(**wanted)]

    def median(self, **wanted: object) -> float:
        """Of the boots."""
        boots = self.boots(**wanted)
        require(boots, f"it has no figure for {', '.join(map(str, wanted.values()))}")
        return statistics.median(boots)

    def value(self, step: str, case: str, quantity: str) -> float:
        found = self.boots(step=step, case=case, quantity=quantity)
        return only(found, f"figure for {quantity} on {step}")

    def check(self) -> None:
        """What every reader takes for granted. A suite's tables check the rest."""
        require(self.samples, "it has no sample")
        if self.of_workload:
            for sample in self.samples:
                require(sample.runs, f"a sample of {sample.step} has no run")
                require_keys(sample.environment, f"a sample of {sample.step}", *ENVIRONMENT_KEYS)
            return
        require(self.select(step=BASELINE) and BASELINE in self.step_names, "it lacks the baseline")
        require("cpu" in self.host, "it names no host CPU")
        for method in self.distinct("method"):
            require(method in KINDS, f"a sample has the unknown method {method!r}")

    @property
    def of_workload(self) -> bool:
        """Whether its samples are of whole programs or loops, and not of single calls."""
        return any(sample.quantity == WORK for sample in self.samples)

    @property
    def file_name(self) -> str:
        return self.suite + (WORK_SUFFIX if self.of_workload else CALLS_SUFFIX)

    @property
    def step_names(self) -> list[str]:
        return [step.name for step in self.steps]

    @property
    def audited(self) -> list[str]:
        """The steps that have samples, baseline first."""
        steps = [step for step in self.distinct("step") if step not in (NO_CONTEXT, CONTROL)]
        return sorted(steps, key=lambda step: step != BASELINE)

    @property
    def linux(self) -> str:
        """The base, or the version of a user's tree that is of another release.

        A vendor's name for the tree, and an architecture other than x86-64, follow it.
        """
        kernel = self.kernels[0] if self.kernels else {"version": self.base}
        version = kernel["version"]
        name = self.base if f"{version}.".startswith(f"{self.base}.") else version
        more = [kernel[key] for key in ("tree", "arch") if key in kernel]
        more = [word for word in more if word != f"Linux {version}"]
        return f"{name} ({', '.join(more)})" if more else name

    def added(
        self, step: str, case: str, syscall: str, loginuid: int | None, quantity: str = "call"
    ) -> float | None:
        """The count over that of a task with no audit context. None if the call emits a record."""
        same = self.select(method="icount", step=step, syscall=syscall)
        wanted = (case, loginuid, quantity)
        audited = [s for s in same if s.context and (s.case, s.loginuid, s.quantity) == wanted]
        bare = [s for s in same if not s.context]
        require(audited and bare, f"the result has no count of {syscall} on {step} with {case}")
        # Where it was measured under the same rules, it has the same dentries and marks.
        reference = max(bare, key=lambda s: (s.case == case, s.quantity == quantity))
        return audited[0].value - reference.value if audited[0].runs else None
