"""The suite `events`: what a task pays for an event, timed in User-Mode Linux."""

import re
from collections.abc import Iterator
from dataclasses import replace

from auditperf.core.errors import Error
from auditperf.guest.job import Job, Outcome
from auditperf.guest.machine import LINE_FD
from auditperf.measure.methods import UML
from auditperf.measure.workload import Workload, environment
from auditperf.samples.records import NO_CONTEXT
from auditperf.samples.workloads import Run, Sample

_FCHMOD = 91
# Runs are short, so that the queue is, and only the fastest are kept, as in `bench`.
_TURNS, _KEPT = 100, 25
_PREPARE = f"""\
cd /sys/module/audit_benchmark/parameters; echo {_FCHMOD} >nr; echo 10 >loops; echo 5 >runs
"""
_RULE = f"auditctl -b 0 -a always,exit -F arch=b64 -S {_FCHMOD} -k timed >/dev/null\n"
_TIMING = f"""\
for turn in $(seq {_TURNS}); do
	printf . >&{LINE_FD}; head -c1 <&{LINE_FD} >/dev/null
	cat /sys/kernel/debug/audit_benchmark/run >>/runs
done
cp /runs /out; dmesg >/out/log
"""


def _job(workload: Workload, step: str) -> Job:
    script = _PREPARE + _RULE * (step != NO_CONTEXT) + _TIMING
    job = Job(script, audit_tools=["auditctl"], cmdline=UML.cmdline, memory_mb=192)
    # With no daemon the first records go to the kernel's log, which read() looks at.
    unlimited = "echo 1000 >/proc/sys/kernel/printk_ratelimit_burst\n"
    job = workload.for_step(job, step)
    return replace(job, script=unlimited + job.script)


def measure(workload: Workload) -> Run:
    def read(step: str, outcome: Outcome) -> Iterator[Sample]:
        log = outcome.read("log")
        recorded = bool(re.search(rf"type=1300 .* syscall={_FCHMOD} ", log))
        if recorded == (step == NO_CONTEXT) or "audit_lost=" in log:
            raise Error(f"the timed calls on {step} were not recorded as intended", outcome.out)
        found = re.findall(r"calls=(\d+) ns=(\d+)", outcome.read("runs"))
        runs = sorted(round(int(ns) / int(calls), 1) for calls, ns in found)
        yield Sample(step, list(runs[:_KEPT]), state, recorded=recorded)

    state = environment()
    return workload.measure("events", UML, lambda step: _job(workload, step), read)
