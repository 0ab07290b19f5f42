"""Records lost to a small backlog when many tasks wake together on one CPU, and none may wait."""

from collections.abc import Iterator
from dataclasses import replace

from auditperf.bench import workload
from auditperf.bench.engine import ICOUNT, Choices, Testbed
from auditperf.bench.probes import TIMEOUT
from auditperf.bench.result import NO_CONTEXT, Result, Sample
from auditperf.bench.suites import Suite
from auditperf.core.document import Table
from auditperf.kernel.guest import places, programs
from auditperf.kernel.guest.job import Job, Outcome

_WRITERS = {8: 4, 16: 8, 64: 32, 320: 128}
"""By backlog limit, which is a sample's `steps`. Its program is a key of _KAUDITD."""
_KAUDITD = {
    "as it starts": "true",
    "at nice -20": "renice -n -20 -p",
    "real-time": "chrt -f -p 1",
}
_EVENTS, _RUNS = 512, 3
_RULE = "always,exit -F arch=b64 -S fchmod -k crowd"
_LOST = "$(auditctl -s | sed -n 's/^lost //p')"


def _script() -> str:
    script = f"crowd & sleep 1; auditctl -f 0 --backlog_wait_time 0 -a {_RULE}\n"
    for number, command in enumerate(_KAUDITD.values()):
        script += f"{command} $(pidof kauditd)\n"
        for limit, writers in _WRITERS.items():
            load = f"crowd {writers} {_EVENTS // writers} {places.OUTSIDE}/file"
            run = f"n={_LOST}; {load}; sleep 1; echo $(({_LOST} - n)) >>/out/{number}.{limit}\n"
            script += f"auditctl -b {limit}\n{run * _RUNS}"
    return f"{script}auditctl -d {_RULE}; kill $!\n"


def measure(testbed: Testbed, choices: Choices) -> Result:
    def job(step: str) -> Job:
        script = workload.SAVE_ENVIRONMENT + ("" if step == NO_CONTEXT else _script())
        tools = [
            *map(workload.helper, ("crowd", "audit_rate")),
            programs.find("chrt", "util-linux"),
        ]
        plain = Job(script, programs=tools, timeout=TIMEOUT, audit_tools=["auditctl"])
        return workload.for_step(plain, choices, step)

    def read(sample: Sample, outcome: Outcome) -> Iterator[Sample]:
        for number, name in enumerate(_KAUDITD if sample.context else ()):
            for limit in _WRITERS:
                runs = list(map(float, outcome.read(f"{number}.{limit}").split()))
                yield replace(sample, runs=runs, program=name, steps=limit)

    return workload.collect("backlog", testbed, choices, ICOUNT, job, read)


def tables(result: Result) -> list[Table]:
    workload.require_same_points(result)
    grid = []
    for name in result.distinct("program"):
        for limit in result.distinct("steps"):
            found = (result.select(step=s, program=name, steps=limit) for s in result.audited)
            cells = (f"{s.value:,.0f} ({min(s.runs):,.0f} to {max(s.runs):,.0f})" for (s,) in found)
            grid.append([name, str(limit), str(_WRITERS.get(limit, "")), *cells])
    note = (
        f"`lost` after {_EVENTS} calls of fchmod, under QEMU -icount on one CPU: the median and "
        f"the range of {_RUNS} runs. The daemon only reads, and backlog_wait_time is 0."
    )
    columns = ["kauditd", "-b", "writers", *result.audited]
    return [Table(f"Records lost, {workload.subject(result)}", columns, grid, [note])]


SUITE = Suite("workloads", measure, tables)
