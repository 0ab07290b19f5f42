"""The audit path with cold caches: timed in User-Mode Linux, and the loss modelled from that."""

import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from auditperf import proc
from auditperf.bench.methods import UML
from auditperf.bench.suites import NO_CONTEXT
from auditperf.guest.job import Job, Outcome
from auditperf.workloads import rate
from auditperf.workloads.rate import Point
from auditperf.workloads.setting import Setting, helper
from auditperf.workloads.stored import Run, Sample

WORKING_SETS_KB = (0, 16, 64, 256, 1024, 4096, 16_384, 102_400)
MODELLED_KB = (0, 1024, 102_400)
_RUNS = 11
# Runs are short, so that most are not preempted. The guest's clock moves in steps of 256 ns,
# which many calls average out. A large working set allows few calls, but each of them is long.
_KB_IN_A_RUN = 16 * 1024
_FEWEST_CALLS, _MOST_CALLS = 2, 2000
_WALK_STEPS = 200_000
_LINE_KB = 64 / 1024


def _job(setting: Setting, step: str) -> Job:
    script = ""
    for kb in WORKING_SETS_KB:
        calls = max(_FEWEST_CALLS, _KB_IN_A_RUN // kb) if kb else _MOST_CALLS
        script += (
            f"audit_bench --live --module --working-set {kb} --iterations {calls} --runs {_RUNS}"
            f"{' --no-context' * (step == NO_CONTEXT)} --json /out/cold\n"
        )
    return setting.audited(Job(script, memory_mb=192))


def measure(setting: Setting) -> Run:
    setting.kernels(UML)  # Builds must not run between the timings.
    # User-Mode Linux runs on the host's page tables, so the host's state is what counts.
    sizes = ",".join(str(kb) for kb in MODELLED_KB if kb)
    options = [f"--working-set={sizes}", f"--steps={_WALK_STEPS}", "--budget=1"]
    walks = rate.parse(rate.HOST, proc.output([helper("audit_rate"), *options]))

    def read(step: str, outcome: Outcome) -> Iterator[Sample]:
        for raw in map(json.loads, outcome.read("cold").splitlines()):
            pairs = zip(raw["ns"], raw["clock_ns"], strict=True)
            runs = [round((ns - clock) / raw["iterations"], 1) for ns, clock in pairs]
            yield Sample(step, runs, walks[-1].environment, working_set_kb=raw["working_set_kb"])

    run = setting.measure("cold", UML, lambda step: _job(setting, step), read)
    return replace(run, walks=walks)


def added(run: Run, step: str, working_set_kb: int) -> float:
    """Nanoseconds over a task with no audit context, which shows what the timing itself costs."""
    audited, bare = (
        statistics.median(run.boots(step=name, working_set_kb=working_set_kb))
        for name in (step, NO_CONTEXT)
    )
    return audited - bare


def touched_kb(run: Run, working_set_kb: int, gap_ns: float) -> float:
    """How much of its working set a program can walk between two calls."""
    if not working_set_kb:
        return 0
    (walk,) = (walk for walk in run.walks if walk.working_set_kb == working_set_kb)
    line_ns = statistics.median(walk.runs) / walk.steps
    return min(working_set_kb, gap_ns / line_ns * _LINE_KB)


def curve(run: Run, step: str, working_set_kb: int, rates: Sequence[float]) -> list[Point]:
    """What audit_rate would lose, if each call cost what it does after that much of a walk."""
    import numpy

    sizes = sorted(run.distinct("working_set_kb"))
    costs = [added(run, step, kb) for kb in sizes]
    points = []
    for calls in rates:
        gap = 1e9 / calls
        touched = touched_kb(run, working_set_kb, gap)
        cost = float(numpy.interp(numpy.log1p(touched), numpy.log1p(sizes), costs))
        points.append(Point(calls, 100 * cost / (gap + cost)))
    return points
