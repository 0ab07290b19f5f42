"""What a workload loses to audit: the arithmetic on its samples."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from auditperf.core.decoding import Incomplete, only
from auditperf.core.errors import Error
from auditperf.report.labels import counted
from auditperf.samples import load, prices
from auditperf.samples.load import Load
from auditperf.samples.records import NO_CONTEXT
from auditperf.samples.workloads import Run

_LINE_KB = 64 / 1024


@dataclass(frozen=True)
class Point:
    rate: float
    """Calls a second with no audit context. Counted, a second is 10^9 instructions."""
    lost: float
    """Percent of that rate."""


def _time(run: Run, **point: object) -> float:
    if counted(run):
        return min(run.select(**point)[0].runs)
    return statistics.median(run.boots(**point))


def measured(run: Run, step: str, working_set_kb: int) -> list[Point]:
    points = []
    for steps in sorted(run.distinct("steps"), reverse=True):
        bare, audited = (
            _time(run, step=name, working_set_kb=working_set_kb, steps=steps)
            for name in (NO_CONTEXT, step)
        )
        points.append(Point(1e9 / bare, 100 * (1 - bare / audited)))
    return points


def _cold_cost(run: Run, step: str, working_set_kb: int) -> float:
    """Nanoseconds over a task with no audit context, which shows what the timing itself costs."""
    audited, bare = (
        statistics.median(run.boots(step=name, working_set_kb=working_set_kb))
        for name in (step, NO_CONTEXT)
    )
    return audited - bare


def _touched_kb(run: Run, working_set_kb: int, gap_ns: float) -> float:
    """How much of its working set a program can walk between two calls."""
    if not working_set_kb:
        return 0
    walk = only([w for w in run.walks if w.working_set_kb == working_set_kb], "walk of each size")
    line_ns = statistics.median(walk.runs) / walk.steps
    return min(working_set_kb, gap_ns / line_ns * _LINE_KB)


def modelled(run: Run, step: str, working_set_kb: int, rates: Sequence[float]) -> list[Point]:
    """What audit_rate would lose, if each call cost what it does after that much of a walk."""
    import numpy

    sizes = sorted(run.distinct("working_set_kb"))
    costs = [_cold_cost(run, step, kb) for kb in sizes]
    points = []
    for calls in rates:
        gap = 1e9 / calls
        touched = _touched_kb(run, working_set_kb, gap)
        cost = float(numpy.interp(numpy.log1p(touched), numpy.log1p(sizes), costs))
        points.append(Point(calls, 100 * cost / (gap + cost)))
    return points


def instructions(run: Run, program: str, step: str) -> float:
    return statistics.median(run.boots(program=program, step=step))


def added(run: Run, program: str, step: str) -> float:
    return instructions(run, program, step) - instructions(run, program, NO_CONTEXT)


def syscalls(run: Run, program: str) -> Load:
    try:
        return load.read(f"the strace of {program}", run.strace[program].encode())
    except Error as failure:
        raise Incomplete(failure.cause) from None


def predicted(run: Run, program: str, step: str) -> float | None:
    """None if the program emits records, which `estimate` does not price."""
    if run.select(program=program, step=step, recorded=True):
        return None
    return prices.added(syscalls(run, program), run.prices[step])
