"""The sections on counters, and on where the instructions go."""

from collections import Counter
from collections.abc import Iterator, Sequence

from auditperf.report import study
from auditperf.report.analysis import plots
from auditperf.report.document import Block, Section
from auditperf.report.table import Table
from auditperf.samples.analysis import Analysis, Cost
from auditperf.samples.counts import CALLS, Counts


def by_syscall(analysis: Analysis) -> dict[str, list[Cost]]:
    found: dict[str, list[Cost]] = {}
    for cost in analysis.costs:
        found.setdefault(cost.syscall, []).append(cost)
    return found


def _counted(analysis: Analysis, syscall: str, costs: Sequence[Cost]) -> Table:
    def row(name: str, c: Counts) -> list[str]:
        figures = (c.instructions, c.repeats, c.branches, c.taken, c.branches - c.taken)
        return [name, *(f"{n:,}" for n in (*figures, c.loads, c.stores, *c.misses))]

    columns = ["step", "instructions", "of which rep", "branches", "taken", "not taken", "loads"]
    columns += ["stores", *(f"L1d misses, modelled: {cache.name}" for cache in analysis.caches)]
    notes = [
        "Counted by a QEMU plugin, from the syscall instruction to the return. Each row is the "
        f"commonest of {CALLS} calls; at least {min(c.agreeing for c in costs)} agreed.",
        "rep: rounds of string instructions after the first. QEMU counts them, hardware does not.",
        f"Misses are modelled for {' and '.join(cache.label for cache in analysis.caches)}, with "
        "LRU and no prefetcher. They depend on where that one boot placed things.",
        "Cycles, IPC and branch misses need a PMU.",
    ]
    rows = [row("no audit context", costs[0].unaudited), *(row(c.step, c.total) for c in costs)]
    return Table(f"One {syscall}, counted", columns, rows, notes)


def _perf_stat(title: str, rows: dict[str, Sequence[float | None]]) -> Table:
    cells = [
        [name, *("missing" if value is None else f"{value:,.2f}" for value in values)]
        for name, values in rows.items()
    ]
    return Table(title, ["kernel", *study.PERF_COLUMNS], cells)


def _counter_tables(analysis: Analysis) -> Iterator[Block]:
    for syscall, costs in by_syscall(analysis).items():
        if all(cost.hardware for cost in costs):
            yield _perf_stat(
                f"One {syscall}, from hardware counters under KVM on {analysis.host['cpu']}",
                {c.step: [c.hardware.get(name) for name in study.PERF_COLUMNS] for c in costs},
            )
        else:
            yield _counted(analysis, syscall, costs)
        if syscall == "getpid":
            yield _perf_stat("One getpid in the study, from hardware counters", {**study.PERF_STAT})


def counters(analysis: Analysis) -> Section:
    return Section("Counters", list(_counter_tables(analysis)))


def merged(cost: Cost) -> Counter[str]:
    """Added instructions, with each clone and part under the name of its function."""
    found: Counter[str] = Counter()
    for name, count in cost.added.items():
        found[name.partition(".")[0]] += count
    return found


def functions(analysis: Analysis) -> Section:
    blocks: list[Block] = []
    for syscall, costs in by_syscall(analysis).items():
        steps = {cost.step: merged(cost) for cost in costs}
        names = {name for added in steps.values() for name in added}
        ranked = sorted(names, key=lambda n: (-max(added[n] for added in steps.values()), n))
        rows = [[n, *(f"{a[n]:,}" if a[n] else "" for a in steps.values())] for n in ranked]
        rows.append(["total", *(f"{added.total():,}" for added in steps.values())])
        title = f"Instructions that audit adds to one {syscall}"
        note = "Counted, over a task with no audit context. Inlined code counts for its caller."
        blocks.append(plots.functions(f"functions-{syscall}.png", title, steps, ranked))
        blocks.append(Table(title, ["function", *steps], rows, [note]))
    return Section("Where the time goes", blocks)
