"""The report on allocation skew: how the placement of the rules bears on time and misses."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from auditperf.bench import comparison, plots, published
from auditperf.bench.plugin import KNOWN_CACHES, LINE, Geometry
from auditperf.bench.result import KINDS
from auditperf.core.document import Block, Plot, Section, Table, printable
from auditperf.study.placement import CHURN, FORCED, SETS, Boot, Forced, reachable

_FEWEST = 4
_BEST_FIRST = (FORCED[0], CHURN, FORCED[1])
_TIME = "audit path, ns a call"


@dataclass(frozen=True)
class Correlation:
    n: int
    pearson: float
    interval: tuple[float, float]
    spearman: float

    def interval_text(self) -> str:
        return f"[{self.interval[0]:+.2f}, {self.interval[1]:+.2f}]"


def correlate(xs: Sequence[float], ys: Sequence[float]) -> Correlation | None:
    """None if there are too few pairs, or if one side never varies."""
    if len(xs) < _FEWEST or len(set(xs)) < 2 or len(set(ys)) < 2:
        return None
    # It takes a second to import, which the other reports should not wait for.
    from scipy.stats import pearsonr, spearmanr

    found = pearsonr(xs, ys)
    exact = (
        found.statistic,
        *found.confidence_interval(comparison.CONFIDENCE),
        spearmanr(xs, ys)[0],
    )
    # The last digits depend on the CPU, and a report must be the same wherever it is made.
    pearson, low, high, ranked = (round(float(value), 6) for value in exact)
    return Correlation(len(xs), pearson, (low, high), ranked)


@dataclass(frozen=True)
class Placements:
    """All that an analysis has on placement."""

    boots: Sequence[Boot]
    forced: Sequence[Forced]
    caches: Sequence[Geometry]
    baseline: str
    timed_by: str
    cpu: str

    @property
    def model(self) -> Geometry:
        """The cache for the walk's misses. The module counts rules in 64 sets of 64 bytes."""
        fitting = (c for c in self.caches if (c.sets, c.line) == (SETS, LINE))
        return next(fitting, KNOWN_CACHES["skylake-x"])

    @property
    def timed_steps(self) -> list[str]:
        return list(dict.fromkeys(boot.step for boot in self.boots))

    @property
    def misses_are(self) -> str:
        return "modelled" if any(boot.misses is None for boot in self.boots) else "counted"

    def sets(self, step: str) -> list[int]:
        seen: list[Boot | Forced] = [*self.boots, *self.forced]
        return reachable([each.landing for each in seen if each.step == step])

    def columns(self, step: str, placement: str = CHURN) -> dict[str, list[float]]:
        """Each boot's spread, time and misses. Only the baseline surely has a walk to model."""
        boots = [b for b in self.boots if (b.step, b.placement) == (step, placement)]
        sets = self.sets(step)
        found = {"spread": [b.landing.spread(sets) for b in boots], "time": [b.time for b in boots]}
        if self.misses_are == "counted":
            found["misses"] = [boot.misses or 0 for boot in boots]
        elif step == self.baseline:
            found["misses"] = [boot.landing.conflicts(self.model.ways) for boot in boots]
        return found

    def against_best(self, step: str, placement: str) -> comparison.Change:
        return comparison.shift(*(self.columns(step, how)["time"] for how in ("best", placement)))

    def correlations(self) -> Iterator[tuple[str, str, str, Correlation | None]]:
        for step in self.timed_steps:
            columns = self.columns(step)
            for a, b in published.CORRELATIONS:
                if a in columns and b in columns:
                    yield step, a, b, correlate(columns[a], columns[b])

    def timing_note(self) -> str:
        return (
            f"Time is ns for the audit hooks of one getpid, timed{KINDS[self.timed_by].place} on "
            f"{self.cpu}. Each boot gives its fastest run."
        )


def _spread(placed: Placements) -> Table:
    ways, rows = placed.model.ways, []
    for step in placed.timed_steps:
        landings = [b.landing for b in placed.boots if (b.step, b.placement) == (step, CHURN)]
        spread = comparison.summarize(placed.columns(step)["spread"])
        counts = (
            spread.n,
            len({tuple(landing.rules.items()) for landing in landings}),
            len(placed.sets(step)),
            len({landing.context for landing in landings}),
            sum(landing.conflicts(ways) > 0 for landing in landings),
        )
        figures = (spread.min, spread.mean, spread.median, spread.max)
        rows.append([step, *map(str, counts), *(f"{figure:.2f}" for figure in figures)])
    rows += [
        [f"study, {k}", "", "", "8", "4", "", "", str(v), "", ""]
        for k, v in published.SPREAD.items()
    ]
    columns = ["step", "boots", "distinct placements", "sets with entries", "sets with contexts"]
    columns += [f"boots with over {ways} lines in a set", "min", "mean", "median", "max"]
    notes = [
        "Spread is the standard deviation of the number of exit rules in each set that an entry "
        "can start in. The kernel counts the rules in each set.",
        "Each boot churns the slabs with pipes and sockets before the rules load, and slab free "
        "lists are random. How large the spread gets depends on that churn.",
    ]
    return Table("Cacheline spread over boots", columns, rows, notes)


def _correlation_table(placed: Placements) -> Table:
    rows = []
    for step, a, b, found in placed.correlations():
        pair = f"{a} with {b}".replace("misses", f"misses, {placed.misses_are},").rstrip(",")
        figures = ["undefined", "", ""]
        if found:
            figures = [f"{found.pearson:+.2f}", found.interval_text(), f"{found.spearman:+.2f}"]
        quoted = published.CORRELATIONS[a, b] if step == placed.baseline else ""
        rows.append([step, pair, *figures, quoted])
    notes = [
        placed.timing_note(),
        "Undefined: there are too few boots, or one of the two never varied. The study correlated "
        "cycles of the whole syscall, and misses from a hardware counter.",
    ]
    if placed.misses_are == "modelled":
        notes.append(
            f"Misses are modelled for the baseline's walk on {placed.model.label}: every "
            "line of an overfull set misses. They come from the same counts as the spread, so the "
            "correlation of those two is no independent evidence."
        )
    columns = [
        "step",
        "of",
        "Pearson",
        f"{comparison.CONFIDENCE:.0%} interval",
        "Spearman",
        "study",
    ]
    return Table("Correlations over those boots", columns, rows, notes, text_columns=2)


def _timed_forced(placed: Placements) -> Table:
    rows = []
    for step in placed.timed_steps:
        for how in _BEST_FIRST:
            found = placed.columns(step, how)
            time = comparison.summarize(found["time"])
            spread = f"{statistics.fmean(found['spread']):.2f}"
            times = (f"{ns:.1f}" for ns in (time.min, time.mean, time.median, time.max))
            change = "" if how == "best" else placed.against_best(step, how).text()
            rows.append([step, how, str(time.n), spread, *times, change])
    columns = ["step", "placement", "boots", "spread", "min", "mean", "median", "max"]
    notes = [
        placed.timing_note(),
        f"The change is the Hodges-Lehmann shift, with a {comparison.CONFIDENCE:.0%} interval.",
    ]
    return Table("Forced placements, timed (ns)", [*columns, "against best"], rows, notes, 2)


def _modelled_forced(placed: Placements) -> Table:
    rows = [
        [
            *(forced.step, forced.placement, str(max(forced.landing.rules.values()))),
            f"{forced.landing.spread(placed.sets(forced.step)):.2f}",
            *(f"{n:,}" for n in (forced.counts.instructions, *forced.counts.misses)),
        ]
        for forced in placed.forced
    ]
    columns = ["step", "placement", "most rules in a set", "spread", "instructions"]
    columns += (f"L1d misses, modelled: {cache.name}" for cache in placed.caches)
    notes = [
        "Best: the rules are dealt evenly over the sets. Worst: all start in one set.",
        "One whole getpid under the QEMU plugin, which feeds every access to the model.",
    ]
    return Table("Forced placements, modelled", columns, rows, notes, text_columns=2)


def _spread_plot(placed: Placements) -> Plot:
    def draw(figure: plots.Figure) -> None:
        figure.set_size_inches(11, 3.9)
        histogram, time, misses = figure.subplots(1, 3, sharex=True)
        for step, colour in plots.colours(placed.timed_steps).items():
            found = placed.columns(step)
            spread = found["spread"]
            histogram.hist(spread, 12, histtype="step", color=colour, label=printable(step))
            for axes, name in ((time, "time"), (misses, "misses")):
                if name in found:
                    axes.scatter(spread, found[name], 14, color=colour, alpha=0.55)
        for (name, mean), line in zip(published.SPREAD.items(), (":", "--"), strict=True):
            histogram.axvline(mean, color=plots.GREY, linestyle=line, label=f"study, {name}")
        histogram.set(xlabel="cacheline spread", ylabel="boots")
        time.set(xlabel="cacheline spread", ylabel=_TIME, ylim=(0, None))
        time.set_title(f"timed on {placed.cpu}", fontsize="small")
        misses.set(xlabel="cacheline spread", ylabel=f"L1d misses, {placed.misses_are}")
        figure.legend(loc="outside lower center", ncols=4, frameon=False)

    return Plot("skew.png", "Spread over boots, and time and misses against it", plots.png(draw))


def _times_plot(placed: Placements) -> Plot:
    pairs = ((step, how) for step in placed.timed_steps for how in _BEST_FIRST)
    rows = {f"{step}, {how}": placed.columns(step, how)["time"] for step, how in pairs}

    def draw(figure: plots.Figure) -> None:
        figure.set_size_inches(9, 1.2 + 0.38 * len(rows))
        plots.boots(axes := figure.subplots(), rows)
        axes.set_xlabel(f"{_TIME}: the median, and each boot\ntimed on {placed.cpu}")

    description = "Time under the best, random and worst placement"
    return Plot("placements.png", description, plots.png(draw))


def section(placed: Placements) -> Section:
    blocks: list[Block] = []
    if placed.boots:
        blocks += [_spread(placed), _spread_plot(placed), _correlation_table(placed)]
    if placed.forced:
        blocks.append(_modelled_forced(placed))
    if placed.boots:
        blocks += [_timed_forced(placed), _times_plot(placed)]
    return Section("Allocation skew", blocks)


def findings(placed: Placements) -> Iterator[list[str]]:
    for step in dict.fromkeys(forced.step for forced in placed.forced):
        misses = (f"{f.counts.misses[0]} {f.placement}" for f in placed.forced if f.step == step)
        how = f"modelled, {placed.caches[0].name}"
        yield [f"L1d misses by placement, {step}", ", ".join(misses), how]
    for step in placed.timed_steps:
        change = placed.against_best(step, "worst").text()
        yield [f"worst against best placement, {step}", f"ns: {change}", "timed"]
    for step, a, b, found in placed.correlations():
        if found and (a, b) == ("time", "spread"):
            text = f"Pearson {found.pearson:+.2f} {found.interval_text()} over {found.n} boots"
            yield [f"time against spread, {step}", text, "timed"]
