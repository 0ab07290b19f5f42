"""The one comparison of kernels: each against the baseline, and against one patch less."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditperf.report import stats
from auditperf.report.stats import Change, Summary
from auditperf.samples.records import NO_CONTEXT, ZERO_RULES, previous

COLUMNS = ("min", "mean", "median", "max", "n")
CHANGES = ("vs baseline", "vs previous")
BY_ROUND = (
    "Whole rounds run faster or slower, so each is scaled until its baseline boot is the "
    "baseline's median. A change is the median of the rounds' ratios, with its "
    f"{stats.CONFIDENCE:.0%} interval."
)
STEADY = 0.015
"""The control's whole interval must lie within this share of the baseline."""


@dataclass(frozen=True)
class Row:
    name: str
    values: Sequence[float]
    """One for each boot. Those of rounds are scaled, as BY_ROUND says."""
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

    def has_ratios(name: str) -> bool:
        whole = len({len(values) for values in boots.values()}) == 1
        # What is left of a short time, less the clock's own, can be nothing.
        return rounds and whole and min(boots.get(name, ()), default=0) > 0

    if has_ratios(baseline):
        boots = {name: stats.at_median_speed(boots[baseline], own) for name, own in boots.items()}

    def change(before: str | None, after: str) -> Change | None:
        if before is None or before == after or after in (NO_CONTEXT, ZERO_RULES):
            return None
        old, new = boots.get(before), boots[after]
        if not (old and new):
            return None
        if has_ratios(before):
            return stats.paired(old, new)
        return stats.change(old, new, exact=exact)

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
