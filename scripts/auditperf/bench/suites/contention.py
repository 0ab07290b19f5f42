"""Two real CPUs in one directory, timed in User-Mode Linux."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from auditperf.bench import comparison, workload
from auditperf.bench.engine import UML, Choices, Testbed
from auditperf.bench.result import Result, Sample
from auditperf.bench.suites import Suite
from auditperf.core.decoding import require
from auditperf.core.document import Table
from auditperf.kernel import kconfig
from auditperf.kernel.guest import places
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import LINE_FD

_CPUS = 2
_TURN = (
    f"printf . >&{LINE_FD}; head -c1 <&{LINE_FD} >/dev/null\n"
    f"audit_contend -p {_CPUS} -n 500 -r 8 {places.OUTSIDE} >>/out/runs\n"
)
_TURNS = 5


def _check(testbed: Testbed, _choices: Choices) -> None:
    workload.require_two_cpus(testbed, "contention")


def measure(testbed: Testbed, choices: Choices) -> Result:
    def read(sample: Sample, outcome: Outcome) -> Iterator[Sample]:
        lines = [line.split(":") for line in outcome.read("runs").splitlines()]
        for kind in dict.fromkeys(name for name, _ in lines):
            runs = [float(ns) for name, rest in lines if name == kind for ns in rest.split()]
            yield replace(sample, runs=list(runs), program=kind)

    tools = [workload.helper("audit_contend")]
    job = Job(_TURN * _TURNS, programs=tools, cmdline=workload.ON_TWO_CPUS, cpus=_CPUS)
    method = replace(UML, profile=kconfig.UML_SMP)
    for_step = partial(workload.for_step, job, choices)
    return workload.collect("contention", testbed, choices, method, for_step, read)


def tables(result: Result) -> list[Table]:
    workload.require_same_points(result)
    require(len(result.distinct("program")) == 2, "it should have two kinds of run")
    grid = []
    for step in result.distinct("step"):
        one, apart = (result.boots(step=step, program=kind) for kind in result.distinct("program"))
        require(len(one) == len(apart), f"{step} lacks half of a pair")
        scaled = comparison.at_median_speed(apart, one)
        medians = (f"{statistics.median(boots):,.0f}" for boots in (apart, scaled))
        grid.append([step, *medians, str(len(one)), comparison.paired(apart, one).text(0)])
    notes = [
        f"{workload.how(result)}: the whole syscall, most of which is User-Mode Linux's own.",
        "Each boot is scaled until its time in separate directories is their median. Sharing costs "
        f"the median of the boots' ratios, with its {comparison.CONFIDENCE:.0%} interval.",
    ]
    columns = ["kernel", "separate directories", "one directory", "boots", "sharing costs"]
    title = f"Nanoseconds in a stat by two processes, {workload.subject(result)}"
    return [Table(title, columns, grid, notes)]


SUITE = Suite("workloads", measure, tables, check_testbed=_check)
