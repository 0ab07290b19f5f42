"""The one comparison of kernels: each against the baseline, and against one patch less.

A busy neighbour slows whole boots, so timings are compared by their ranks.
"""

import math
import statistics
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache as memoize
from itertools import accumulate
from typing import Literal

from auditperf.bench.result import BASELINE, NO_CONTEXT, ZERO_RULES, Result, previous

FIRES = "fires"
COUNTED = "Counted under QEMU -icount, over a task with no audit context."
CONFIDENCE = 0.95
# Above this many pairs the exact rank distribution is slow, and the normal one as good.
_EXACT_PAIRS = 2500


@dataclass(frozen=True)
class Summary:
    min: float
    mean: float
    median: float
    max: float
    n: int


def summarize(values: Sequence[float]) -> Summary:
    return Summary(
        min(values), statistics.fmean(values), statistics.median(values), max(values), len(values)
    )


@dataclass(frozen=True)
class Change:
    """How far one set of samples lies from another, in their unit."""

    delta: float
    reference: float
    """The median of the samples that were compared against."""
    interval: tuple[float, float] | None
    """At CONFIDENCE. None if there are too few samples for one."""
    exact: bool = False

    @property
    def measurable(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    @property
    def percent(self) -> float | None:
        return 100 * self.delta / self.reference if self.reference else None

    def text(self, digits: int = 1) -> str:
        share = "" if self.percent is None else f" ({self.percent:+.1f}%)"
        estimate = f"{self.delta:+,.{digits}f}{share}"
        if self.exact:
            return estimate if self.measurable else "no change"
        if self.interval is None:
            return "too few samples"
        low, high = (f"{bound:+,.{digits}f}" for bound in self.interval)
        return f"{estimate if self.measurable else 'no measurable change'} [{low}, {high}]"


class Ratio(Change):
    """A change that was found as a share. It holds in the unit at the speed of `reference`."""

    def text(self, digits: int = 1) -> str:
        if self.interval is None:
            return "too few samples"
        share, low, high = (f"{n / self.reference:+.1%}" for n in (self.delta, *self.interval))
        return f"{share if self.measurable else 'no measurable change'} [{low}, {high}]"


def shift(before: Sequence[float], after: Sequence[float], *, exact: bool = False) -> Change:
    """The Hodges-Lehmann shift from `before` to `after`, with its Mann-Whitney interval.

    `exact` says that the samples are counts. They need no interval, unless they disagree.
    """
    differences = sorted(new - old for old in before for new in after)
    delta, reference = statistics.median(differences), statistics.median(before)
    if exact and differences[0] == differences[-1]:
        return Change(delta, reference, (delta, delta), exact=True)
    tail = _tail(len(before), len(after))
    interval = (differences[tail - 1], differences[-tail]) if tail else None
    return Change(delta, reference, interval)


def paired(before: Sequence[float], after: Sequence[float]) -> Change:
    """The median ratio of samples that were taken in pairs, with the sign test's interval.

    What disturbs a pair multiplies both its times, so differences would mix several speeds.
    """
    reference = statistics.median(before)
    differences = sorted(value - reference for value in at_median_speed(before, after))
    n, alpha = len(differences), (1 - CONFIDENCE) / 2
    tail = sum(ways <= alpha * 2**n for ways in accumulate(math.comb(n, k) for k in range(n)))
    interval = (differences[tail - 1], differences[-tail]) if tail else None
    return Ratio(statistics.median(differences), reference, interval)


def at_median_speed(reference: Sequence[float], values: Sequence[float]) -> list[float]:
    """Each of `values` as if its partner in `reference` had been the median."""
    median = statistics.median(reference)
    return [median * (value / partner) for partner, value in zip(reference, values, strict=True)]


@memoize
def _tail(m: int, n: int) -> int:
    """How many of the smallest values of Mann and Whitney's U fit in one tail."""
    # It takes a second to import, which a report of counts should not wait for.
    from scipy.stats import mannwhitneyu

    def accepted(u: int) -> bool:
        # No two of these tie, and in `u` pairs theirs is the larger.
        theirs = [(u + j) // n - 1 + (j + 1) / (n + 1) for j in range(n)]
        method: Literal["exact", "asymptotic"] = "exact" if m * n <= _EXACT_PAIRS else "asymptotic"
        return bool(mannwhitneyu(range(m), theirs, method=method).pvalue > 1 - CONFIDENCE)

    return bisect_left(range(m * n // 2), True, key=accepted)


COLUMNS = ("min", "mean", "median", "max", "n")
CHANGES = ("vs baseline", "vs previous")
BY_ROUND = (
    "Whole rounds run faster or slower, so each is scaled until its baseline boot is the "
    "baseline's median. A change is the median of the rounds' ratios, with its "
    f"{CONFIDENCE:.0%} interval."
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
        boots = {name: at_median_speed(boots[baseline], own) for name, own in boots.items()}

    def change(before: str | None, after: str) -> Change | None:
        if before is None or before == after or after in (NO_CONTEXT, ZERO_RULES):
            return None
        old, new = boots.get(before), boots[after]
        if not (old and new):
            return None
        if has_ratios(before):
            return paired(old, new)
        return shift(old, new, exact=exact)

    return {
        name: Row(
            name,
            values,
            summarize(values) if values else None,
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


def figure(value: float | None) -> str:
    return FIRES if value is None else f"{value:,.0f}"


def growth(value: float | None, reference: float | None) -> str:
    if value is None or not reference:
        return figure(value)
    return f"{value:,.0f} ({value / reference - 1:+.1%})"


def against_baseline(result: Result, value: Callable[[str], float]) -> list[str]:
    """A cell for each step's count."""
    first = value(BASELINE)
    return [figure(first), *(growth(value(step), first) for step in result.step_names[1:])]
