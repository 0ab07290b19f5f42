"""The tables of a workload run, made from its stored samples."""

import statistics
from collections.abc import Sequence

from auditperf.core.decoding import only
from auditperf.report import comparison, labels, losses, stats
from auditperf.report.losses import Point
from auditperf.report.table import Table, percent
from auditperf.samples.records import BASELINE, CONTROL, NO_CONTEXT
from auditperf.samples.workloads import MODELLED_KB, Run

_MODELLED_RATES = (1_000, 10_000, 50_000, 100_000, 500_000, 1_000_000)


def programs(run: Run) -> list[Table]:
    counted, checked = [], []
    for name in run.distinct("program"):
        now = losses.instructions(run, name, BASELINE)
        for step in [NO_CONTEXT, *run.audited]:
            sample = only(run.select(program=name, step=step), f"sample of {name} on {step}")
            total, added = losses.instructions(run, name, step), losses.added(run, name, step)
            row = [name, step + (" (emits records)" if sample.recorded else ""), f"{total:,.0f}"]
            row.append(f"{(max(sample.runs) - min(sample.runs)) / total:.2%}")
            if step == NO_CONTEXT:
                counted.append([*row, "", ""])
                continue
            change = "" if step == BASELINE else f"{total / now - 1:+.1%}"
            counted.append([*row, f"{added / (total - added):+.1%}", change])
            guess, cells = losses.predicted(run, name, step), ["emits records", ""]
            if guess is not None:
                cells = [percent(100 * guess / now), f"{guess / added - 1:+.1%}" if added else ""]
            calls = f"{losses.syscalls(run, name).total:,.0f}"
            checked.append([name, step, calls, percent(100 * added / now), *cells])
    return [
        Table(
            f"Instructions of real programs, {labels.subject(run)}",
            ["program", "kernel", "instructions", "range", "over no context", "against baseline"],
            counted,
            [
                "Counted under QEMU -icount from fork to exit: user space, the kernel and its "
                "threads, but no idle time. Not a time.",
                "The median of the runs after a warm-up; range is largest less smallest.",
            ],
            text_columns=2,
        ),
        Table(
            "What auditperf estimate predicts from strace -c",
            ["program", "kernel", "syscalls", "counted", "predicted", "error"],
            checked,
            [
                "Instructions that audit adds, as a share of the program's on the baseline. "
                "The error is relative to the counted figure."
            ],
            text_columns=2,
        ),
    ]


def _losses(working_set_kb: int, curves: Sequence[Sequence[Point]]) -> list[list[str]]:
    return [
        [labels.size(working_set_kb), f"{row[0].rate:,.0f}", *(percent(p.lost) for p in row)]
        for row in zip(*curves, strict=True)
    ]


def rate(run: Run) -> list[Table]:
    grid, steps = [], [*run.audited, *[CONTROL] * bool(run.select(step=CONTROL))]
    for kb in run.distinct("working_set_kb"):
        grid += _losses(kb, [losses.measured(run, step, kb) for step in steps])
    first = run.samples[0]
    boots = len(run.boots(step=first.step, working_set_kb=first.working_set_kb, steps=first.steps))
    notes = [f"{labels.how(run)}.", "The rate is that of a task with no audit context."]
    if not labels.counted(run):
        notes.append(f"The median of {boots} boots, each by its median run.")
    columns = ["working set", labels.rate(run), *steps]
    return [Table(f"Throughput lost to audit, {labels.subject(run)}", columns, grid, notes)]


def cold(run: Run) -> list[Table]:
    timed, modelled = [], []
    for kb in run.distinct("working_set_kb"):
        boots = {step: run.boots(step=step, working_set_kb=kb) for step in run.distinct("step")}
        for step, row in comparison.compare(boots, BASELINE, rounds=True).items():
            timed.append([labels.size(kb), step, *row.figures(0), row.changes(0)[0]])
    for kb in MODELLED_KB:
        modelled += _losses(kb, [losses.modelled(run, s, kb, _MODELLED_RATES) for s in run.audited])
    speeds = ", ".join(
        f"{statistics.median(walk.runs) / walk.steps:.1f} ns in {labels.size(walk.working_set_kb)}"
        for walk in run.walks
    )
    return [
        Table(
            f"Nanoseconds in audit for one getpid after touching memory, {labels.subject(run)}",
            ["touched", "kernel", *comparison.COLUMNS, "against baseline [95% CI]"],
            timed,
            [
                f"{labels.how(run)}: audit's entry and exit hooks alone, in paired boots.",
                comparison.BY_ROUND,
                "The time of an empty interval is subtracted. With no audit context, what is left "
                "is the test for a context and the cache misses of the timing loop.",
            ],
            text_columns=2,
        ),
        Table(
            f"Modelled throughput lost to audit, {labels.subject(run)}",
            ["working set", labels.rate(run), *run.audited],
            modelled,
            [
                "Modelled, not measured: a program walks its working set between calls, and a "
                "call costs what the table above gives for as much memory as it had time to touch.",
                f"A cache line of the walk took {speeds}.",
            ],
        ),
    ]


def contention(run: Run) -> list[Table]:
    grid = []
    for step in run.distinct("step"):
        one, apart = (run.boots(step=step, program=kind) for kind in run.distinct("program"))
        scaled = stats.at_median_speed(apart, one)
        medians = (f"{statistics.median(boots):,.0f}" for boots in (apart, scaled))
        grid.append([step, *medians, str(len(one)), stats.paired(apart, one).text(0)])
    notes = [
        f"{labels.how(run)}: the whole syscall, most of which is User-Mode Linux's own.",
        "Each boot is scaled until its time in separate directories is their median. Sharing costs "
        f"the median of the boots' ratios, with its {stats.CONFIDENCE:.0%} interval.",
    ]
    columns = ["kernel", "separate directories", "one directory", "boots", "sharing costs"]
    return [
        Table(
            f"Nanoseconds in a stat by two processes, {labels.subject(run)}", columns, grid, notes
        )
    ]
