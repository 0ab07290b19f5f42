"""The share of a load's CPU that its recorded events take, from the stored cost of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditperf.core import data
from auditperf.core.errors import Error
from auditperf.report import calls, estimate
from auditperf.report.estimate import Budget
from auditperf.report.table import Table
from auditperf.samples.bench import Result
from auditperf.samples.records import BASELINE
from auditperf.samples.store import SUFFIXES

STORED = data.RESULTS / f"bench/7.3/calls{SUFFIXES[Result]}"
_COUNTED = "icount"


@dataclass(frozen=True)
class Row:
    step: str
    added_per_event: float
    percent: float


def cost(result: Result, step: str, kinds: Mapping[str, float]) -> float:
    """Instructions for so many events of each kind, in the caller and with delivery."""
    if missing := [kind for kind in kinds if not result.select(syscall=kind, quantity="delivery")]:
        raise Error(f"the result has no {missing[0]}; take one from `bench --suite calls`")
    return sum(calls.added(result, step, k, "call", "delivery") * n for k, n in kinds.items())


def rows(budget: Budget, result: Result, rates: Mapping[str, float]) -> list[Row]:
    """`rates` has the events a second of each kind."""
    if not budget.load.seconds:
        raise Error("events are counted a second, so the load needs a time too: give --seconds")
    total, what = budget.amount(_COUNTED)
    found = []
    for step in result.steps:
        added = cost(result, step.name, rates)
        share = added * budget.load.seconds / total
        if step.name == BASELINE and share > 1:
            raise Error(
                f"the events alone would take {share:.0%} of {what}; "
                "if they came from several CPUs, give --cpus"
            )
        found.append(Row(step.name, added / sum(rates.values()), 100 * share))
    return found


def table(
    budget: Budget, result: Result, rates: Mapping[str, float], found: Sequence[Row]
) -> Table:
    grid = [
        [
            f"{row.step} (now)" if row.step == BASELINE else row.step,
            f"{row.added_per_event:,.0f}",
            estimate.percent(row.percent),
        ]
        for row in found
    ]
    priced = ", ".join(f"{rate:,.2f} as {kind}" for kind, rate in rates.items())
    notes = [
        f"Modelled, as a share of {budget.amount(_COUNTED)[1]}. Events a second: {priced}.",
        "Counted in the caller, in kauditd and in a daemon that only receives. auditd's own work "
        "comes on top, and is the same on every kernel.",
    ]
    title = f"What recorded events take on Linux {result.base}, besides the quiet calls"
    return Table(title, ["kernel", "instructions an event", "CPU"], grid, notes)
