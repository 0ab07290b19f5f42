"""The rate and working-set benchmark: audit_rate in guests, or its output from a bench host."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from auditperf import decoding
from auditperf.bench.methods import ICOUNT, Method
from auditperf.bench.suites import NO_CONTEXT
from auditperf.decoding import Positive
from auditperf.errors import Error
from auditperf.guest.job import Job
from auditperf.workloads import stored
from auditperf.workloads.setting import Setting, helper
from auditperf.workloads.stored import Run, Sample

HOST = "host"
"""The method of a run that was brought in from files."""
NONE = "none"
ENVIRONMENT_ONLY = "audit_rate --working-set 0 --steps 0 --budget 1 --runs 1"
_ENVIRONMENT = ("cpu", "pti", "pcid", "thp", "huge_kb")
# Shorter than the time between two timer ticks, so that some runs meet none.
_COUNTED_RUNS = "--budget 30000 --runs 4"


@dataclass(frozen=True)
class Point:
    rate: float
    """Calls a second with no audit context. Counted, a second is 10^9 instructions."""
    lost: float
    """Percent of that rate."""


@dataclass(frozen=True)
class _Line:
    """As audit_rate prints it."""

    working_set_kb: int
    steps: int
    calls: Positive
    ns: Annotated[list[Positive], Meta(min_length=1)]
    cpu: str
    pti: bool | None
    pcid: bool | None
    thp: str
    huge_kb: int | None


def parse(step: str, text: str, origin: Path = Path("audit_rate's output")) -> list[Sample]:
    found = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.lstrip().startswith("{"):  # The kselftest may have spoken first.
            continue
        where = f"{origin}: line {number}"
        raw = decoding.decode(line, _Line, where, "audit_rate's figures", stored.FORMAT)
        runs = [round(ns / raw.calls, 2) for ns in raw.ns]
        environment = {key: getattr(raw, key) for key in _ENVIRONMENT}
        found.append(Sample(step, runs, environment, "", raw.working_set_kb, raw.steps))
    if not found:
        raise Error(f"{origin} holds no line from audit_rate")
    return found


def measure(setting: Setting, method: Method) -> Run:
    script = f"audit_rate {_COUNTED_RUNS if method.exact else ''} >/out/rate"
    job = Job(script, programs=[helper("audit_rate")])
    return setting.measure(
        "rate",
        method,
        lambda step: setting.for_step(job, step),
        lambda step, outcome: parse(step, outcome.read("rate")),
    )


def from_host(files: Sequence[tuple[str, Path]]) -> Run:
    """Gather audit_rate's output by kernel name. Lines for the same point count as boots."""
    names = {name for name, _ in files}
    if NONE not in names or len(names) < 2:
        raise Error(f"--from-host needs {NONE}=FILE, from a task with no context, and one more")
    samples = []
    for name, path in files:
        text = path.read_text("utf-8-sig", errors="replace")
        samples += parse(NO_CONTEXT if name == NONE else name, text, path)
    run = Run("rate", HOST, "the host's rules", samples)
    points = {
        step: {(s.working_set_kb, s.steps) for s in run.select(step=step)}
        for step in run.distinct("step")
    }
    if odd := [step for step in run.audited if points[step] != points[NO_CONTEXT]]:
        raise Error(f"{odd[0]} and {NONE} were run with different --working-set or --steps")
    if len({sample.environment["cpu"] for sample in samples}) > 1:
        raise Error("the files come from different CPUs, so they do not compare")
    return run


def _time(run: Run, **point: object) -> float:
    if run.method == ICOUNT.name:
        return min(run.select(**point)[0].runs)
    return statistics.median(run.boots(**point))


def curve(run: Run, step: str, working_set_kb: int) -> list[Point]:
    points = []
    for steps in sorted(run.distinct("steps"), reverse=True):
        bare, audited = (
            _time(run, step=name, working_set_kb=working_set_kb, steps=steps)
            for name in (NO_CONTEXT, step)
        )
        points.append(Point(1e9 / bare, 100 * (1 - bare / audited)))
    return points
