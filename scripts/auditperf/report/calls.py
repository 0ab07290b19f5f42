"""The report of the calls suite."""

from auditperf.core.decoding import only
from auditperf.report import counts
from auditperf.report.table import Table
from auditperf.samples.bench import Result
from auditperf.samples.records import BASELINE

_SIDES = {
    "locked": "Locked instructions that audit adds",
    "shared": "Writes that audit adds to cache lines that another process's same call writes",
    "requests": "Requests to a FUSE daemon that audit adds",
}
_OTHERS = ("None for the other calls.", "None for the others; not counted for fork and exec.")


def added(result: Result, step: str, call: str, *quantities: str) -> float:
    first = result.samples[0]
    return sum(result.added(step, first.case, call, first.loginuid, q) or 0 for q in quantities)


def tables(result: Result) -> list[Table]:
    steps, first = counts.names(result), result.samples[0]

    def cost(label: str, call: str, *quantities: str) -> list[str]:
        stock, *others = (added(result, step, call, *quantities) for step in steps)
        found = result.select(step=BASELINE, syscall=call, context=False, quantity="call")
        bare = only(found, f"count of {call} without audit")
        records = added(result, BASELINE, call, "records")
        figures = map(counts.figure, (records, bare.value, stock))
        return [label, *figures, *(counts.growth(other, stock) for other in others)]

    grid = []
    for call in result.distinct("syscall"):
        grid.append(cost(call, call, "call"))
        if result.select(syscall=call, quantity="delivery"):
            grid.append(cost(f"{call}, with delivery", call, "call", "delivery"))
    notes = [
        "Counted by a QEMU plugin, over the same call before audit was enabled.",
        "A recorded call has one more rule, after the file's. Delivery is the work of kauditd, "
        "and of a daemon that only receives.",
        counts.legend(result),
    ]
    under = f"{first.case}, login uid {first.loginuid}"
    title = f"Instructions that audit adds on Linux {result.linux} under {under}"
    found = [Table(title, ["call", "records", "without audit", *steps], grid, notes)]
    for quantity, title in _SIDES.items():
        calls = result.distinct("syscall", quantity=quantity)
        each = {call: [added(result, step, call, quantity) for step in steps] for call in calls}
        if rows := [[call, *map(counts.figure, row)] for call, row in each.items() if any(row)]:
            found.append(Table(title, ["call", *steps], rows, [_OTHERS[quantity == "shared"]]))
    return found
