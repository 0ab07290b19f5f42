"""What an event costs each task on its way to a log, by auditd and by eBPF."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from auditperf.bench import published, workload
from auditperf.bench.engine import ICOUNT, Choices, Testbed
from auditperf.bench.probes import TIMEOUT
from auditperf.bench.result import NO_CONTEXT, Result, Sample
from auditperf.bench.suites import Suite
from auditperf.core import cache, hostcheck, proc
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import places, programs
from auditperf.kernel.guest.job import Job, Outcome

CALLER, UNRECORDED = "caller", "unrecorded"
"""A sample's program is "WAY: TASK"."""
_CALLS, _RUNS = 1000, 3
_RULE = "-F arch=b64 -S fchmod -k intake"
_TASKS = {UNRECORDED: (), "audit": ("kauditd", "auditd"), "eBPF": ("tracer",)}
_TRACED = """\
mount -t tracefs tracefs /sys/kernel/tracing; tracer /tracer.o >/traced
{counts}kill "$(pidof tracer)"; grep -c comm=intake /traced >/out/eBPF.events
"""


def _tracer() -> tuple[Path, Path]:
    """The program, and its part in the kernel."""
    shared, source = workload.DIRECTORY / "tracer.h", workload.DIRECTORY / "tracer.bpf.c"
    _, clang = hostcheck.newest("clang")

    def fill(directory: Path) -> None:
        options = ["-O2", "-g", "-target", "bpf", "-idirafter", "/usr/include/x86_64-linux-gnu"]
        proc.output([clang, *options, "-c", source, "-o", directory / "tracer.o"])

    key = cache.digest(build.compiler_version(clang), shared.read_bytes(), source.read_bytes())
    program = programs.compile_c("tracer", [workload.DIRECTORY / "tracer.c", shared], ["-lbpf"])
    return program, cache.entry("programs", f"tracer.o-{key}", fill) / "tracer.o"


def _counts(way: str) -> str:
    pids = "".join(f" $(pidof {task})" for task in _TASKS[way])
    return f"intake {_CALLS} {places.OUTSIDE}/file{pids} >>/out/{way}\n" * _RUNS


def _job(step: str) -> Job:
    program, attached = _tracer()
    script = workload.SAVE_ENVIRONMENT + _counts(UNRECORDED)
    tools = [workload.helper("intake"), workload.helper("audit_rate"), program]
    if step == NO_CONTEXT:
        script += _TRACED.format(counts=_counts("eBPF"))
        return Job(script, {"/tracer.o": attached}, tools, timeout=TIMEOUT)
    script += workload.with_auditd(_RULE, _counts("audit"))
    script += f"grep -c 'type=SYSCALL.*comm=\"intake\"' {workload.AUDIT_LOG} >/out/audit.events\n"
    return workload.equip_auditd(Job(script, programs=tools, memory_mb=512, timeout=TIMEOUT))


def _check(_testbed: Testbed, _choices: Choices) -> None:
    hostcheck.require("intake")


def measure(testbed: Testbed, choices: Choices) -> Result:
    def read(sample: Sample, outcome: Outcome) -> Iterator[Sample]:
        recorder = "eBPF" if sample.step == NO_CONTEXT else "audit"
        if (logged := int(outcome.read(f"{recorder}.events"))) != _CALLS * _RUNS:
            raise Error(f"{recorder} logged {logged} of {_CALLS * _RUNS} calls", outcome.out)
        for way in (UNRECORDED, recorder):
            columns = zip(*map(str.split, outcome.read(way).splitlines()), strict=True)
            for task, runs in zip((CALLER, *_TASKS[way]), columns, strict=True):
                yield replace(sample, runs=list(map(int, runs)), program=f"{way}: {task}")

    def job(step: str) -> Job:
        return workload.for_step(_job(step), choices, step)

    method = replace(ICOUNT, profile=kconfig.PRODUCTION_BPF)
    return workload.collect("intake", testbed, choices, method, job, read)


def tables(result: Result) -> list[Table]:
    speed, grid = published.GHZ * 1e9 * published.IPC, []
    bare = result.median(step=NO_CONTEXT, program=f"{UNRECORDED}: {CALLER}")
    for step, way, middle, daemon in (
        *((step, "audit", "kauditd", "auditd") for step in result.audited),
        (NO_CONTEXT, "eBPF", "", "tracer"),
    ):
        tasks = [
            result.median(step=step, program=f"{way}: {task}") if task else 0
            for task in (CALLER, middle, daemon)
        ]
        added = [tasks[0] - bare, *tasks[1:]]
        figures = (*added, sum(added), speed / sum(tasks), speed / max(tasks))
        grid.append([step if way == "audit" else way, *(f"{n:,.0f}" for n in figures)])
    notes = [
        f"Counted under QEMU -icount, on one CPU. With no audit context a call is {bare:,.0f}.",
        "Every call reached a log file, and none waited. eBPF ran with audit never enabled.",
        f"Events a second are modelled, at {published.IPC} instructions a cycle and "
        f"{published.GHZ} GHz: with all tasks on one CPU, and with one each, where the busiest "
        "sets the limit.",
    ]
    columns = ["", "caller", "kauditd", "daemon", "total", "a second, one CPU", "a CPU each"]
    title = f"Instructions to log one fchmod, {workload.subject(result)}"
    return [Table(title, columns, grid, notes)]


SUITE = Suite("workloads", measure, tables, check_testbed=_check)
