"""Which kernels a run compares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf import kernel, series
from auditperf.bench.samples import StepInfo
from auditperf.errors import Error
from auditperf.kconfig import Profile
from auditperf.kernel import Kernel
from auditperf.series import Step
from auditperf.sources import Source


@dataclass(frozen=True)
class Lineup:
    steps: Sequence[Step]
    notes: Sequence[str] = ()

    def describe(self) -> list[StepInfo]:
        return [StepInfo(step.name, step.title, _previous(step)) for step in self.steps]


@dataclass(frozen=True)
class Builder:
    source: Source
    compiler: str = "gcc"
    config: Path | None = None

    def build(self, step: Step, kind: Profile) -> Kernel:
        # An x86 config does not describe UML.
        config = None if kind.arch == "um" else self.config
        return kernel.build(
            self.source, step, replace(kind, compiler=self.compiler, user_config=config)
        )


def choose(base: str, names: Sequence[str], each_up_to: float = 0) -> Lineup:
    """The baseline and `names`. A series longer than `each_up_to` gives only its last step."""
    steps = {series.BASELINE.name: series.BASELINE}
    notes: list[str] = []
    for name in names:
        last = series.step(base, name)
        if not last.patches:
            continue
        head, _, count = name.rpartition("/")
        one_step = bool(head) and count.isdecimal()
        whole = series.load(base, head if one_step else name)
        notes += whole.notes
        for step in [last] if one_step or len(whole.steps) > each_up_to else whole.steps:
            if steps.setdefault(step.name, step) != step:
                raise Error(f"two different series are called {whole.name}; rename one")
    return Lineup(list(steps.values()), list(dict.fromkeys(notes)))


def _previous(step: Step) -> str:
    if len(step.patches) <= 1:
        return series.BASELINE.name if step.patches else ""
    return f"{step.name.rpartition('/')[0]}/{len(step.patches) - 1}"
