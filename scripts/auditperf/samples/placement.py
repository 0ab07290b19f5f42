"""Where the rules landed in the cache, and what a call then cost."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from auditperf.samples.counts import Counts

CHURN = "churn"
FORCED = ("best", "worst")
SETS = 64


@dataclass(frozen=True)
class Landing:
    rules: dict[int, int]
    """How many exit rules start in each set that has any."""
    context: int
    """The set in which the task's audit context starts."""

    def spread(self, sets: Sequence[int]) -> float:
        """The study's cacheline spread: the standard deviation of the populations of `sets`."""
        return statistics.pstdev(self.rules.get(number, 0) for number in sets)

    def conflicts(self, ways: int) -> int:
        """Misses in one walk. Under LRU, every line of an overfull set is gone by its turn."""
        lines = (count + (number == self.context) for number, count in self.rules.items())
        return sum(count for count in lines if count > ways)


@dataclass(frozen=True)
class Boot:
    step: str
    placement: str
    landing: Landing
    ns: list[int]
    """For each run of `calls` calls."""
    calls: int
    misses: float | None
    """A call's, from a hardware counter, if the guest had one."""

    @property
    def time(self) -> float:
        """Of one call in the run that was disturbed least."""
        return min(self.ns) / self.calls


@dataclass(frozen=True)
class Forced:
    """One whole getpid under the plugin, with the rules placed by force."""

    step: str
    placement: str
    landing: Landing
    counts: Counts


def reachable(landings: Sequence[Landing]) -> list[int]:
    """The sets that entries can start in, judged by the alignment of all that were seen."""
    stride = math.gcd(SETS, *(number for landing in landings for number in landing.rules))
    return list(range(0, SETS, stride))
