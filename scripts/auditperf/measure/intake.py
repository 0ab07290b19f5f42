"""The suite `intake`: what one event costs each task on its way to a log, by audit and by eBPF."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from auditperf.build import kconfig, kernel
from auditperf.core import cache, hostcheck, proc
from auditperf.core.errors import Error
from auditperf.guest import places, programs
from auditperf.guest.job import Job, Outcome
from auditperf.measure import auditd
from auditperf.measure.methods import ICOUNT
from auditperf.measure.probes import TIMEOUT
from auditperf.measure.workload import DIRECTORY, ENVIRONMENT_ONLY, Workload, helper
from auditperf.samples.records import NO_CONTEXT
from auditperf.samples.workloads import CALLER, UNRECORDED, Run, Sample, parse

_CALLS, _RUNS = 1000, 3
_RULE = "-F arch=b64 -S fchmod -k intake"
_TASKS = {UNRECORDED: (), "audit": ("kauditd", "auditd"), "eBPF": ("tracer",)}
_TRACED = """\
mount -t tracefs tracefs /sys/kernel/tracing; tracer /tracer.o >/traced
{counts}kill "$(pidof tracer)"; grep -c comm=intake /traced >/out/eBPF.events
"""


def _tracer() -> tuple[Path, Path]:
    """The program, and its part in the kernel."""
    shared, source = DIRECTORY / "tracer.h", DIRECTORY / "tracer.bpf.c"
    _, clang = hostcheck.newest("clang")

    def fill(directory: Path) -> None:
        options = ["-O2", "-g", "-target", "bpf", "-idirafter", "/usr/include/x86_64-linux-gnu"]
        proc.output([clang, *options, "-c", source, "-o", directory / "tracer.o"])

    key = cache.digest(kernel.compiler_version(clang), shared.read_bytes(), source.read_bytes())
    program = programs.compile_c("tracer", [DIRECTORY / "tracer.c", shared], ["-lbpf"])
    return program, cache.entry("programs", f"tracer.o-{key}", fill) / "tracer.o"


def _counts(way: str) -> str:
    pids = "".join(f" $(pidof {task})" for task in _TASKS[way])
    return f"intake {_CALLS} {places.OUTSIDE}/file{pids} >>/out/{way}\n" * _RUNS


def _job(step: str) -> Job:
    program, attached = _tracer()
    script = f"audit_rate {ENVIRONMENT_ONLY} >/out/environment\n{_counts(UNRECORDED)}"
    tools = [helper("intake"), helper("audit_rate"), program]
    if step == NO_CONTEXT:
        script += _TRACED.format(counts=_counts("eBPF"))
        return Job(script, {"/tracer.o": attached}, tools, timeout=TIMEOUT)
    script += auditd.around(_RULE, _counts("audit"))
    script += f"grep -c 'type=SYSCALL.*comm=\"intake\"' {auditd.LOG} >/out/audit.events\n"
    return auditd.equip(Job(script, programs=tools, memory_mb=512, timeout=TIMEOUT))


def check() -> None:
    hostcheck.require("intake")


def measure(workload: Workload) -> Run:
    def read(step: str, outcome: Outcome) -> Iterator[Sample]:
        (state,) = parse(step, outcome.read("environment"))
        recorder = "eBPF" if step == NO_CONTEXT else "audit"
        if (logged := int(outcome.read(f"{recorder}.events"))) != _CALLS * _RUNS:
            raise Error(f"{recorder} logged {logged} of {_CALLS * _RUNS} calls", outcome.out)
        for way in (UNRECORDED, recorder):
            columns = zip(*map(str.split, outcome.read(way).splitlines()), strict=True)
            for task, runs in zip((CALLER, *_TASKS[way]), columns, strict=True):
                yield Sample(step, list(map(int, runs)), state.environment, f"{way}: {task}")

    method = replace(ICOUNT, profile=kconfig.PRODUCTION_BPF)
    return workload.measure("intake", method, lambda s: workload.for_step(_job(s), s), read)
