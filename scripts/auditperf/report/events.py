"""The tables of the suites that measure recorded calls."""

import statistics

from auditperf.core.decoding import require
from auditperf.report import comparison, labels, study
from auditperf.report.table import Table
from auditperf.samples.records import BASELINE, CONTROL, NO_CONTEXT
from auditperf.samples.workloads import CALLER, UNRECORDED, Run


def timed(run: Run) -> list[Table]:
    steps = (NO_CONTEXT, BASELINE, CONTROL, *run.audited[1:])
    rows = comparison.compare({step: run.boots(step=step) for step in steps}, BASELINE, rounds=True)
    grid = [[step, f"{row.median:,.0f}", row.changes(0)[0]] for step, row in rows.items()]
    notes = [
        f"{labels.how(run)}: the entry and exit hooks of a call with no name, up to queueing its "
        "SYSCALL, PROCTITLE and EOE records.",
        f"{len(rows[BASELINE].values)} paired rounds. {comparison.BY_ROUND}",
    ]
    title = f"Nanoseconds for an event in the caller, {labels.subject(run)}"
    return [Table(title, ["kernel", "ns", "against baseline"], grid, notes)]


def intake(run: Run) -> list[Table]:
    def cost(step: str, program: str) -> float:
        boots = run.boots(step=step, program=program)
        require(boots, f"it has no count of {program} on {step}")
        return statistics.median(boots)

    speed, grid = study.GHZ * 1e9 * study.IPC, []
    bare = cost(NO_CONTEXT, f"{UNRECORDED}: {CALLER}")
    for step, way, middle, daemon in (
        *((step, "audit", "kauditd", "auditd") for step in run.audited),
        (NO_CONTEXT, "eBPF", "", "tracer"),
    ):
        tasks = [cost(step, f"{way}: {task}") if task else 0 for task in (CALLER, middle, daemon)]
        added = [tasks[0] - bare, *tasks[1:]]
        figures = (*added, sum(added), speed / sum(tasks), speed / max(tasks))
        grid.append([step if way == "audit" else way, *(f"{n:,.0f}" for n in figures)])
    notes = [
        f"Counted under QEMU -icount, on one CPU. With no audit context a call is {bare:,.0f}.",
        "Every call reached a log file, and none waited. eBPF ran with audit never enabled.",
        f"Events a second are modelled, at {study.IPC} instructions a cycle and {study.GHZ} GHz: "
        "with all tasks on one CPU, and with one each, where the busiest sets the limit.",
    ]
    columns = ["", "caller", "kauditd", "daemon", "total", "a second, one CPU", "a CPU each"]
    title = f"Instructions to log one fchmod, {labels.subject(run)}"
    return [Table(title, columns, grid, notes)]
