"""The one comparison of kernels: each against the baseline, and against one patch less."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditperf.report import stats
from auditperf.report.stats import Change, Summary
from auditperf.samples.records import NO_CONTEXT, ZERO_RULES, previous

COLUMNS = ("min", "mean", "median", "max", "n")
CHANGES = ("vs baseline", "vs previous")
PAIRED_FROM = 10
"""With fewer rounds, the interval of their differences is their whole range, or nearly."""
STEADY = 0.015
"""The control's whole interval must lie within this share of the baseline."""


@dataclass(frozen=True)
class Row:
    name: str
    values: Sequence[float]
    """One for each boot."""
    summary: Summary | None
    against_baseline: Change | None
    against_previous: Change | None

    @property
    def median(self) -> float:
        assert self.summary
        return self.summary.median

    def figures(self, digits: int) -> list[str]:
        if not (s := self.summary):
            return [*["missing"] * 4, "0"]
        return [*(f"{value:,.{digits}f}" for value in (s.min, s.mean, s.median, s.max)), str(s.n)]

    def changes(self, digits: int) -> list[str]:
        return [c.text(digits) if c else "" for c in (self.against_baseline, self.against_previous)]


def compare(
    boots: Mapping[str, Sequence[float]],
    baseline: str,
    *,
    exact: bool = False,
    rounds: bool = False,
) -> dict[str, Row]:
    """`rounds` says that the boots at one index were taken together."""

    def change(before: str | None, after: str) -> Change | None:
        if before in (None, after) or after in (NO_CONTEXT, ZERO_RULES):
            return None
        old, new = boots.get(before or ""), boots[after]
        if rounds and old and len(old) == len(new) >= PAIRED_FROM:
            return stats.paired(old, new)
        return stats.change(old, new, exact=exact) if old and new else None

    return {
        name: Row(
            name,
            values,
            stats.summarize(values) if values else None,
            change(baseline, name),
            change(previous(name), name),
        )
        for name, values in boots.items()
    }


def steady(control: Row | None) -> bool:
    """Whether the timings beside this control may be quoted."""
    change = control.against_baseline if control else None
    if not (change and change.interval):
        return False
    return max(map(abs, change.interval)) <= STEADY * abs(change.reference)


def doubts(control: Row | None) -> list[str]:
    if not control or not control.against_baseline or steady(control):
        return []
    if control.against_baseline.measurable:
        return ["The control differs from the baseline: distrust changes of that size."]
    return [f"The control is not within {STEADY:.1%} of the baseline: take more boots, when idle."]
