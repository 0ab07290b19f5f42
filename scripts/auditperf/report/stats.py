"""Statistics over boots. A busy neighbour slows whole boots, so comparisons use ranks."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache as memoize
from itertools import accumulate
from typing import Literal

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


def change(before: Sequence[float], after: Sequence[float], *, exact: bool = False) -> Change:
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
