"""The result of a suite of `bench`: raw samples, and what they were taken on."""

import statistics
from dataclasses import dataclass, field

from auditperf.core.decoding import Incomplete, Number, require, require_keys
from auditperf.samples.records import BASELINE, KINDS, Host, Samples, StepInfo

WATCHES = 1000
CROWDED = f" + {2 * WATCHES:,} watches"
"""Ends the case of a rule file with that many more watches on files, and on directories."""
_ALWAYS_MEASURED = ("load", "delete", "memory", "recorded", "worst add", "worst delete")
"""The quantities that are measured whether or not a record is written."""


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
    """What `runs` measure: see docs/measuring.md."""
    runs: list[Number]
    """Empty if a call that was to be quiet emitted a record."""
    rules: dict[str, int] = field(default_factory=dict)
    """As read back from the kernel: on the `exit` list, and `covering` the syscall."""

    @property
    def value(self) -> float:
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
class Result(Samples[Sample]):
    suite: str
    base: str
    command: str
    host: Host
    kernels: list[dict[str, str]]
    steps: list[StepInfo]
    notes: list[str]
    rule_files: list[RuleFile]
    samples: list[Sample]

    def check(self) -> None:
        if not self.select(step=BASELINE) or BASELINE not in (s.name for s in self.steps):
            raise Incomplete("it lacks the baseline")
        if "cpu" not in self.host:
            raise Incomplete("it names no host CPU")
        for sample in self.samples:
            what = f"a sample of {sample.step}"
            require(sample.method in KINDS, f"{what} has the unknown method {sample.method!r}")
            may_fire = sample.context and sample.quantity not in _ALWAYS_MEASURED
            require(sample.runs or (may_fire and self.suite != "steps"), f"{what} has no run")
            if self.suite == "scaling" and sample.context and sample.quantity in ("call", "load"):
                require_keys(sample.rules, f"the count of rules in {what}", "exit")

    @property
    def linux(self) -> str:
        """The base, or the version of a user's tree that is of another release."""
        version = self.kernels[0]["version"] if self.kernels else self.base
        return self.base if f"{version}.".startswith(f"{self.base}.") else version

    def added(
        self, step: str, case: str, syscall: str, loginuid: int | None, quantity: str = "call"
    ) -> float | None:
        """The count over that of a task with no audit context. None if the call emits a record."""
        same = self.select(method="icount", step=step, syscall=syscall)
        wanted = (case, loginuid, quantity)
        audited = [s for s in same if s.context and (s.case, s.loginuid, s.quantity) == wanted]
        bare = [s for s in same if not s.context]
        if not audited or not bare:
            raise Incomplete(f"the result has no count of {syscall} on {step} with {case}")
        # Where it was measured under the same rules, it has the same dentries and marks.
        reference = max(bare, key=lambda s: (s.case == case, s.quantity == quantity))
        return audited[0].value - reference.value if audited[0].runs else None
