"""The timed boots of one step as columns of numbers, and the correlations between them."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy import stats

from auditperf.report.stats import CONFIDENCE
from auditperf.samples import placement as skew
from auditperf.samples.analysis import Analysis
from auditperf.samples.geometry import KNOWN, LINE, Geometry

_FEWEST = 4


@dataclass(frozen=True)
class Correlation:
    n: int
    pearson: float
    interval: tuple[float, float]
    spearman: float


def correlate(xs: Sequence[float], ys: Sequence[float]) -> Correlation | None:
    """None if there are too few pairs, or if one side never varies."""
    if len(xs) < _FEWEST or len(set(xs)) < 2 or len(set(ys)) < 2:
        return None
    found = stats.pearsonr(xs, ys)
    exact = (found.statistic, *found.confidence_interval(CONFIDENCE), stats.spearmanr(xs, ys)[0])
    # The last digits depend on the CPU, and a report must be the same wherever it is made.
    pearson, low, high, ranked = (round(float(value), 6) for value in exact)
    return Correlation(len(xs), pearson, (low, high), ranked)


def model(analysis: Analysis) -> Geometry:
    """The cache for the walk's misses. The module counts rules in 64 sets of 64 bytes."""
    fitting = (c for c in analysis.caches if (c.sets, c.line) == (skew.SETS, LINE))
    return next(fitting, KNOWN["skylake-x"])


def timed_steps(analysis: Analysis) -> list[str]:
    return list(dict.fromkeys(boot.step for boot in analysis.boots))


def sets(analysis: Analysis, step: str) -> list[int]:
    seen: list[skew.Boot | skew.Forced] = [*analysis.boots, *analysis.forced]
    return skew.reachable([each.landing for each in seen if each.step == step])


def counted_misses(analysis: Analysis) -> bool:
    return all(boot.misses is not None for boot in analysis.boots)


def columns(analysis: Analysis, step: str, placement: str = skew.CHURN) -> dict[str, list[float]]:
    """Spread, time and misses of each boot. Only the baseline is sure to have a walk to model."""
    boots = [b for b in analysis.boots if (b.step, b.placement) == (step, placement)]
    reachable = sets(analysis, step)
    found = {
        "spread": [boot.landing.spread(reachable) for boot in boots],
        "time": [boot.time for boot in boots],
    }
    if counted_misses(analysis):
        found["misses"] = [boot.misses or 0 for boot in boots]
    elif step == analysis.steps[0].name:
        found["misses"] = [boot.landing.conflicts(model(analysis).ways) for boot in boots]
    return found
