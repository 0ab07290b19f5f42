"""Which kernels a run compares."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditperf.core.errors import Error
from auditperf.samples.records import StepInfo, previous
from auditperf.source import series
from auditperf.source.series import Step


@dataclass(frozen=True)
class Lineup:
    steps: Sequence[Step]
    notes: Sequence[str] = ()

    def describe(self) -> list[StepInfo]:
        return [
            StepInfo(step.name, step.title, previous(step.name) or "", step.digest)
            for step in self.steps
        ]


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
