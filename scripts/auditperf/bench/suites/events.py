"""Real nanoseconds for a recorded call, timed in User-Mode Linux."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from auditperf.bench import comparison, workload
from auditperf.bench.engine import UML, Choices, Testbed
from auditperf.bench.result import BASELINE, CONTROL, NO_CONTEXT, Result, Sample
from auditperf.bench.suites import Suite
from auditperf.core.decoding import require
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import LINE_FD

_FCHMOD = 91
# Runs are short, so that the queue is, and only the fastest are kept, as in `bench`.
_TURNS, _KEPT = 100, 25
_PREPARE = f"""\
cd /sys/module/audit_benchmark/parameters; echo {_FCHMOD} >nr; echo 10 >loops; echo 5 >runs
"""
_RULE = f"auditctl -b 0 -a always,exit -F arch=b64 -S {_FCHMOD} -k timed >/dev/null\n"
# With no daemon, records go to the kernel's log. Those of a first run all do, for read() to find.
_TIMING = f"""\
echo 0 >/proc/sys/kernel/printk_ratelimit
cat /sys/kernel/debug/audit_benchmark/run >/dev/null; sleep 0.1
echo 5 >/proc/sys/kernel/printk_ratelimit
for turn in $(seq {_TURNS}); do
	printf . >&{LINE_FD}; head -c1 <&{LINE_FD} >/dev/null
	cat /sys/kernel/debug/audit_benchmark/run >>/runs
done
cp /runs /out; dmesg >/out/log
"""


def _job(choices: Choices, step: str) -> Job:
    script = _PREPARE + ("" if step == NO_CONTEXT else _RULE) + _TIMING
    job = Job(script, audit_tools=["auditctl"], cmdline=UML.cmdline, memory_mb=192)
    return workload.for_step(job, choices, step)


def measure(testbed: Testbed, choices: Choices) -> Result:
    def read(sample: Sample, outcome: Outcome) -> Iterator[Sample]:
        step, log = sample.step, outcome.read("log")
        recorded = bool(re.search(rf"type=1300 .* syscall={_FCHMOD} ", log))
        if recorded == (step == NO_CONTEXT) or "audit_lost=" in log:
            raise Error(f"the timed calls on {step} were not recorded as intended", outcome.out)
        found = re.findall(r"calls=(\d+) ns=(\d+)", outcome.read("runs"))
        runs = sorted(round(int(ns) / int(calls), 1) for calls, ns in found)
        yield replace(sample, runs=list(runs[:_KEPT]), recorded=recorded)

    return workload.collect("events", testbed, choices, UML, partial(_job, choices), read)


def tables(result: Result) -> list[Table]:
    workload.require_same_points(result)
    steps = (NO_CONTEXT, BASELINE, CONTROL, *result.audited[1:])
    require(set(steps) <= set(result.distinct("step")), "it lacks the baseline or a control")
    boots = {step: result.boots(step=step) for step in steps}
    rows = comparison.compare(boots, BASELINE, rounds=True)
    grid = [[step, f"{row.median:,.0f}", row.changes(0)[0]] for step, row in rows.items()]
    notes = [
        f"{workload.how(result)}: the entry and exit hooks of a call with no name, up to "
        "queueing its SYSCALL, PROCTITLE and EOE records.",
        f"{len(rows[BASELINE].values)} paired rounds. {comparison.BY_ROUND}",
    ]
    title = f"Nanoseconds for an event in the caller, {workload.subject(result)}"
    return [Table(title, ["kernel", "ns", "against baseline"], grid, notes)]


SUITE = Suite("workloads", measure, tables)
