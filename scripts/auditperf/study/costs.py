"""What one call costs on each step: its counters, and its instructions by function."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from auditperf.bench import engine, plots, profile, published
from auditperf.bench.plugin import MARKED_CALLS, Counts, Geometry
from auditperf.core.document import Block, Plot, Table
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import loader, places, selftest
from auditperf.kernel.guest.machine import Machine
from auditperf.series.catalog import StepName
from auditperf.study import perf


@dataclass(frozen=True)
class Cost:
    """One call on one step."""

    step: str
    syscall: str
    total: Counts
    unaudited: Counts
    agreeing: int
    added: dict[str, int]
    """Instructions over a task with no audit context, by function."""
    hardware: dict[str, float | None]
    """What `perf stat` counted under KVM. Empty with no PMU."""


def count(
    built: Kernel,
    rules: profile.Rules,
    syscalls: Sequence[str],
    caches: Sequence[Geometry],
    has_pmu: bool,
) -> Iterator[Cost]:
    profiles, outcome = profile.measure(built, rules, syscalls, caches)
    if not isinstance(rules, int):
        loader.loaded(rules, outcome).warn()
    for syscall, found in profiles.items():
        audited, bare = found.audited, found.unaudited
        added = Counter({name: each.instructions for name, each in audited.functions().items()})
        added.subtract({name: each.instructions for name, each in bare.functions().items()})
        changed = {name: number for name, number in added.items() if number}
        pmu = hardware(engine.KVM.machine, built, rules, syscall) if has_pmu else {}
        yield Cost(
            built.step.name, syscall, audited.total, bare.total, audited.agreeing, changed, pmu
        )


def hardware(
    machine: Machine, built: Kernel, rules: profile.Rules, syscall: str, *options: str
) -> dict[str, float | None]:
    """`perf stat -d` for one call, or nothing if the guest turns out to have no counters."""
    arguments = ["--", "--syscall", syscall, *options]
    if isinstance(rules, int):
        job = selftest.under_perf([*arguments, "--rules", str(rules)])
    else:
        job = loader.under(rules, selftest.under_perf([*arguments, "--live"]))
    result = perf.load(machine.cached(built, places.staged(built, job)).out / "result")
    return {name: result.figure(name) for name in perf.FIGURES} if result.figure("IPC") else {}


def _by_syscall(costs: Sequence[Cost]) -> dict[str, list[Cost]]:
    found: dict[str, list[Cost]] = {}
    for cost in costs:
        found.setdefault(cost.syscall, []).append(cost)
    return found


def _counted(caches: Sequence[Geometry], syscall: str, costs: Sequence[Cost]) -> Table:
    def row(name: str, c: Counts) -> list[str]:
        figures = (c.instructions, c.repeats, c.branches, c.taken, c.branches - c.taken)
        return [name, *(f"{n:,}" for n in (*figures, c.loads, c.stores, *c.misses))]

    columns = ["step", "instructions", "of which rep", "branches", "taken", "not taken", "loads"]
    columns += ["stores", *(f"L1d misses, modelled: {cache.name}" for cache in caches)]
    notes = [
        "Counted by a QEMU plugin, from the syscall instruction to the return. Each row is the "
        f"commonest of {MARKED_CALLS} calls; at least {min(c.agreeing for c in costs)} agreed.",
        "rep: rounds of string instructions after the first. QEMU counts them, hardware does not.",
        f"Misses are modelled for {' and '.join(cache.label for cache in caches)}, with "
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
    return Table(title, ["kernel", *published.PERF_COLUMNS], cells)


def counter_tables(
    all_costs: Sequence[Cost], caches: Sequence[Geometry], cpu: str
) -> Iterator[Block]:
    for syscall, costs in _by_syscall(all_costs).items():
        if all(cost.hardware for cost in costs):
            yield _perf_stat(
                f"One {syscall}, from hardware counters under KVM on {cpu}",
                {c.step: [c.hardware.get(name) for name in published.PERF_COLUMNS] for c in costs},
            )
        else:
            yield _counted(caches, syscall, costs)
        if syscall == "getpid":
            yield _perf_stat(
                "One getpid in the study, from hardware counters", {**published.PERF_STAT}
            )


def _merged(cost: Cost) -> Counter[str]:
    """Added instructions, with each clone and part under the name of its function."""
    found: Counter[str] = Counter()
    for name, count in cost.added.items():
        found[name.partition(".")[0]] += count
    return found


def _plot(file: str, title: str, steps: Mapping[str, Counter[str]], ranked: Sequence[str]) -> Plot:
    named = ranked[: len(plots.COLOURS)]
    parts = {name: [max(added[name], 0) for added in steps.values()] for name in named}
    parts["others"] = [
        max(added.total() - sum(parts[name][row] for name in named), 0)
        for row, added in enumerate(steps.values())
    ]

    def draw(figure: plots.Figure) -> None:
        figure.set_size_inches(10.5, max(3, 1.2 + 0.32 * len(steps)))
        axes, left, handles = figure.subplots(), [0] * len(steps), []
        colours = [*plots.COLOURS[: len(named)], plots.GREY]
        for widths, colour in zip(parts.values(), colours, strict=True):
            handles.append(axes.barh(range(len(steps)), widths, left=left, color=colour))
            left = [a + b for a, b in zip(left, widths, strict=True)]
        axes.bar_label(handles[-1], [f"{added.total():,}" for added in steps.values()], padding=3)
        plots.name_rows(axes, steps)
        axes.set(title=title, xlabel="instructions, counted", xlim=(0, 1.1 * max(*left, 1)))
        # A label given to barh() would be hidden if it began with an underscore.
        keys = [bars[0] for bars in handles]
        figure.legend(keys, list(parts), loc="outside right center", frameon=False)

    return Plot(file, f"{title}, by function", plots.png(draw))


def function_blocks(all_costs: Sequence[Cost]) -> Iterator[Block]:
    for syscall, costs in _by_syscall(all_costs).items():
        steps = {cost.step: _merged(cost) for cost in costs}
        names = {name for added in steps.values() for name in added}
        ranked = sorted(names, key=lambda n: (-max(added[n] for added in steps.values()), n))
        rows = [[n, *(f"{a[n]:,}" if a[n] else "" for a in steps.values())] for n in ranked]
        rows.append(["total", *(f"{added.total():,}" for added in steps.values())])
        title = f"Instructions that audit adds to one {syscall}"
        note = "Counted, over a task with no audit context. Inlined code counts for its caller."
        yield _plot(f"functions-{syscall}.png", title, steps, ranked)
        yield Table(title, ["function", *steps], rows, [note])


def findings(all_costs: Sequence[Cost], first: str) -> Iterator[list[str]]:
    for syscall, costs in _by_syscall(all_costs).items():
        ends = {StepName.parse(cost.step).series: _merged(cost) for cost in costs}
        totals = ", ".join(f"{added.total():,} on {name}" for name, added in ends.items())
        top = "".join(f"; {n:,} of {first}'s are in {f}" for f, n in ends[first].most_common(1))
        yield [f"instructions added to {syscall}", f"{totals}{top}", "counted"]
