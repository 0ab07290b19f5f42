"""The suite `rate`: audit_rate in guests."""

import shlex

from auditperf.guest.job import Job
from auditperf.measure.methods import Method
from auditperf.measure.workload import Workload, helper
from auditperf.samples.workloads import Run, parse

# Shorter than the time between two timer ticks, so that some runs meet none.
_COUNTED_RUNS = ["--budget", "30000", "--runs", "4"]


def measure(workload: Workload, method: Method) -> Run:
    options = shlex.join(_COUNTED_RUNS if method.exact else method.turns)
    job = Job(f"audit_rate {options} >/out/rate", programs=[helper("audit_rate")])
    return workload.measure(
        "rate",
        method,
        lambda step: workload.for_step(job, step),
        lambda step, outcome: parse(step, outcome.read("rate")),
    )
