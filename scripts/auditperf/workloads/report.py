"""The tables of a workload run, made from its stored samples."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from auditperf import cache, decoding, ui
from auditperf.bench import stats, table
from auditperf.bench.methods import ICOUNT
from auditperf.bench.samples import BASELINE
from auditperf.bench.suites import NO_CONTEXT
from auditperf.bench.table import Table
from auditperf.workloads import cold, labels, rate, real, stored
from auditperf.workloads.estimate import percent
from auditperf.workloads.rate import Point
from auditperf.workloads.stored import Run

_MODELLED_RATES = (1_000, 10_000, 50_000, 100_000, 500_000, 1_000_000)


def _programs(run: Run) -> list[Table]:
    counted, checked = [], []
    for name in run.distinct("program"):
        now = real.instructions(run, name, BASELINE)
        for step in [NO_CONTEXT, *run.audited]:
            (sample,) = run.select(program=name, step=step)
            total, added = real.instructions(run, name, step), real.added(run, name, step)
            row = [name, step + (" (emits records)" if sample.recorded else ""), f"{total:,.0f}"]
            row.append(f"{(max(sample.runs) - min(sample.runs)) / total:.2%}")
            if step == NO_CONTEXT:
                counted.append([*row, "", ""])
                continue
            change = "" if step == BASELINE else f"{total / now - 1:+.1%}"
            counted.append([*row, f"{added / (total - added):+.1%}", change])
            guess, cells = real.predicted(run, name, step), ["emits records", ""]
            if guess is not None:
                cells = [percent(100 * guess / now), f"{guess / added - 1:+.1%}" if added else ""]
            calls = f"{real.syscalls(run, name).total:,.0f}"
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


def _rate(run: Run) -> list[Table]:
    grid = []
    for kb in run.distinct("working_set_kb"):
        grid += _losses(kb, [rate.curve(run, step, kb) for step in run.audited])
    first = run.samples[0]
    boots = len(run.boots(step=first.step, working_set_kb=first.working_set_kb, steps=first.steps))
    notes = [f"{labels.how(run)}.", "The rate is that of a task with no audit context."]
    if run.method != ICOUNT.name:
        notes.append(f"The median of {boots} boots, each by its median run.")
    columns = ["working set", labels.rate(run), *run.audited]
    return [Table(f"Throughput lost to audit, {labels.subject(run)}", columns, grid, notes)]


def _cold(run: Run) -> list[Table]:
    timed, modelled = [], []
    for kb in run.distinct("working_set_kb"):
        for step in [NO_CONTEXT, *run.audited]:
            boots, before = (run.boots(step=name, working_set_kb=kb) for name in (step, BASELINE))
            figures = (min(boots), statistics.median(boots), max(boots), len(boots))
            change = "" if step in (NO_CONTEXT, BASELINE) else stats.change(before, boots).text(0)
            timed.append([labels.size(kb), step, *(f"{round(x):,}" for x in figures), change])
    for kb in cold.MODELLED_KB:
        modelled += _losses(kb, [cold.curve(run, s, kb, _MODELLED_RATES) for s in run.audited])
    speeds = ", ".join(
        f"{statistics.median(walk.runs) / walk.steps:.1f} ns in {labels.size(walk.working_set_kb)}"
        for walk in run.walks
    )
    return [
        Table(
            f"Nanoseconds in audit for one getpid after touching memory, {labels.subject(run)}",
            ["touched", "kernel", "min", "median", "max", "boots", "against baseline [95% CI]"],
            timed,
            [
                f"{labels.how(run)}: audit's entry and exit hooks alone, in interleaved boots.",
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


def _about(run: Run) -> Table:
    notes = [*run.notes, *dict.fromkeys(labels.state(s.environment) for s in run.samples)]
    for kernel in run.kernels[:1]:
        notes.append(f"Linux {kernel['version']} from {kernel['origin']}; {kernel['compiler']}.")
    if run.command:
        notes.append(f"Command: {run.command}")
    return Table("About this run", [], [], notes)


SUITES = {"programs": _programs, "rate": _rate, "cold": _cold}


def make(path: Path, directory: Path) -> None:
    """Print the tables of the run in `path`, and write them and its plot into `directory`."""
    from auditperf.workloads import plots

    run = stored.load(path)
    with decoding.using(path):
        tables, plot = [*SUITES[run.suite](run), _about(run)], plots.png(run)
    cache.write(directory / f"{run.suite}.png", plot)
    text = f"{table.markdown(tables)}\n![Plot]({run.suite}.png)\n"
    cache.write(directory / f"{run.suite}.md", text)
    for each in tables:
        each.show()
    ui.say(f"wrote {run.suite}.md and {run.suite}.png in {directory}")
