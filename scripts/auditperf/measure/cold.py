"""The suite `cold`: the audit path after the caches were emptied, timed in User-Mode Linux."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace

from auditperf.core import proc
from auditperf.guest.job import Job, Outcome
from auditperf.measure.methods import UML
from auditperf.measure.workload import Workload, helper
from auditperf.samples.records import NO_CONTEXT
from auditperf.samples.workloads import HOST, MODELLED_KB, Run, Sample, parse

WORKING_SETS_KB = (0, 16, 64, 256, 1024, 4096, 16_384, 102_400)
_RUNS = 12
# Runs are short, so that most are not preempted. The guest's clock moves in steps of 256 ns,
# which many calls average out. A large working set allows few calls, but each of them is long.
_KB_IN_A_RUN = 16 * 1024
_FEWEST_CALLS, _MOST_CALLS = 2, 2000
_WALK_STEPS = 200_000


def _job(workload: Workload, step: str) -> Job:
    script = ""
    for kb in WORKING_SETS_KB:
        calls = max(_FEWEST_CALLS, _KB_IN_A_RUN // kb) if kb else _MOST_CALLS
        script += (
            f"audit_bench --live --module --working-set {kb} --iterations {calls} --runs {_RUNS}"
            f"{' --no-context' * (step == NO_CONTEXT)} {shlex.join(UML.turns)} --json /out/cold\n"
        )
    return workload.audited(Job(script, memory_mb=192, cmdline=UML.cmdline))


def measure(workload: Workload) -> Run:
    workload.setting.kernels(UML)  # Builds must not run between the timings.
    # User-Mode Linux runs on the host's page tables, so the host's state is what counts.
    sizes = ",".join(str(kb) for kb in MODELLED_KB if kb)
    options = [f"--working-set={sizes}", f"--steps={_WALK_STEPS}", "--budget=1"]
    walks = parse(HOST, proc.output([helper("audit_rate"), *options]))

    def read(step: str, outcome: Outcome) -> Iterator[Sample]:
        for raw in map(json.loads, outcome.read("cold").splitlines()):
            pairs = zip(raw["ns"], raw["clock_ns"], strict=True)
            runs = [round((ns - clock) / raw["iterations"], 1) for ns, clock in pairs]
            yield Sample(step, runs, walks[-1].environment, working_set_kb=raw["working_set_kb"])

    run = workload.measure("cold", UML, lambda step: _job(workload, step), read)
    return replace(run, walks=walks)
