"""Runs the same cases on two kernels, and counts what it compared."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from auditperf.verify import random_cases, runner
from auditperf.verify.cases import Case
from auditperf.verify.difference import Difference, Pair

# A set averages about three. Far fewer would mean that the rules or the calls are not working.
FEWEST_EVENTS_PER_SET = 1
_SETS_FOR_AN_AVERAGE = 100


@dataclass
class Tally:
    cases: int = 0
    events: int = 0
    records: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """The feature that each skipped case needs."""
    unexpected: list[str] = field(default_factory=list)
    """The cases in which the kernels agree with each other, but not with the script."""
    failure: str | None = None
    difference: Difference | None = None


def _unmet(label: str, report: str) -> str:
    lines = [line for line in report.splitlines() if line.startswith(("#", "not ok"))]
    return "\n".join([f"{label} did not emit the expected records:", *lines])


def compare(pair: Pair, batches: Iterable[Sequence[Case]], spare: int = 0) -> Tally:
    """Each batch is one boot of each kernel. This stops at the first difference.

    In `spare` cases, both kernels may fail the script's expectations in the same way.
    """
    tally = Tally()
    for batch in batches:
        base = runner.run(pair.base, batch, keep=True)
        patched = runner.run(pair.patched, batch, keep=True)
        for index, (ours, theirs) in enumerate(
            zip(base.transcripts, patched.transcripts, strict=True)
        ):
            title = batch[index].title
            if not ours.agrees(theirs):
                script, kept = batch[: index + 1], (base.path, patched.path)
                tally.difference = Difference(title, script, ours, theirs, kept=kept)
                tally.failure = f"the records differ in case '{title}'"
                return tally
            if ours.failed:
                tally.unexpected.append(title)
            if len(tally.unexpected) > spare:
                tally.failure = _unmet("Even the unpatched kernel", base.report)
                return tally
            if ours.lacks:
                tally.skipped[title] = ours.lacks
                continue
            tally.cases += 1
            tally.events += ours.events
            tally.records += ours.records
    if not tally.records:
        tally.failure = "neither kernel emitted a record, so nothing was compared"
    return tally


def compare_random(pair: Pair, boots: Iterable[range]) -> Tally:
    tally = compare(pair, ([random_cases.case(seed) for seed in seeds] for seeds in boots))
    sets = tally.cases * random_cases.SETS_PER_SEED
    few = sets >= _SETS_FOR_AN_AVERAGE and tally.events < sets * FEWEST_EVENTS_PER_SET
    if few and not tally.failure:
        tally.failure = f"only {tally.events} events in {sets} rule sets: too few to prove anything"
    return tally
