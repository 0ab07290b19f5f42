"""Percent of throughput lost, against syscall rate and working set."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from auditperf.bench import plots, workload
from auditperf.bench.engine import ICOUNT, KVM, Choices, Testbed
from auditperf.bench.result import CONTROL, NO_CONTEXT, Result, Sample
from auditperf.bench.suites import ONE, Suite
from auditperf.core.decoding import require
from auditperf.core.document import Table, percent, printable
from auditperf.core.errors import Error
from auditperf.kernel.guest.job import Job, Outcome

# Shorter than the time between two timer ticks, so that some runs meet none.
_COUNTED_RUNS = ["--budget", "30000", "--runs", "4"]
NONE = "none"


def _check(testbed: Testbed, choices: Choices) -> None:
    if KVM.name in choices.methods and not testbed.has_kvm():
        raise Error("--kvm needs a working KVM, and the trial boot failed")


def measure(testbed: Testbed, choices: Choices) -> Result:
    def read(sample: Sample, outcome: Outcome) -> list[Sample]:
        return workload.parse(sample, outcome.read("rate"))

    method = KVM if KVM.name in choices.methods else ICOUNT
    arguments = shlex.join(_COUNTED_RUNS if method.exact else method.turns)
    job = Job(f"audit_rate {arguments} >/out/rate", programs=[workload.helper("audit_rate")])
    for_step = partial(workload.for_step, job, choices)
    return workload.collect("rate", testbed, choices, method, for_step, read)


def from_host(files: Sequence[tuple[str, Path]]) -> Result:
    """Gather audit_rate's output by kernel name. Lines for the same point count as boots."""
    names = {name for name, _ in files}
    if NONE not in names or len(names) < 2:
        raise Error(f"--from-host needs {NONE}=FILE, from a task with no context, and one more")
    samples = []
    for name, path in files:
        text = path.read_text("utf-8-sig", errors="replace")
        sample = workload.blank(NO_CONTEXT if name == NONE else name, case="the host's rules")
        samples += workload.parse(sample, text, path)
    result = Result("rate", "", "", {}, [], [], [], [], samples)
    points = {
        step: {(s.working_set_kb, s.steps) for s in result.select(step=step)}
        for step in result.distinct("step")
    }
    if odd := [step for step in result.audited if points[step] != points[NO_CONTEXT]]:
        raise Error(f"{odd[0]} and {NONE} were run with different --working-set or --steps")
    if len({sample.environment["cpu"] for sample in samples}) > 1:
        raise Error("the files come from different CPUs, so they do not compare")
    return result


@dataclass(frozen=True)
class Point:
    rate: float
    """Calls a second with no audit context. Counted, a second is 10^9 instructions."""
    lost: float
    """Percent of that rate."""


def _time(result: Result, **point: object) -> float:
    if workload.counted(result):
        return min(result.select(**point)[0].runs)
    return result.median(**point)


def measured(result: Result, step: str, working_set_kb: int) -> list[Point]:
    points = []
    for steps in sorted(result.distinct("steps"), reverse=True):
        bare, audited = (
            _time(result, step=name, working_set_kb=working_set_kb, steps=steps)
            for name in (NO_CONTEXT, step)
        )
        points.append(Point(1e9 / bare, 100 * (1 - bare / audited)))
    return points


def loss_rows(working_set_kb: int, curves: Sequence[Sequence[Point]]) -> list[list[str]]:
    return [
        [workload.size(working_set_kb), f"{row[0].rate:,.0f}", *(percent(p.lost) for p in row)]
        for row in zip(*curves, strict=True)
    ]


def tables(result: Result) -> list[Table]:
    workload.require_same_points(result)
    require(all(min(s.runs) > 0 for s in result.samples), "a run took no time")
    grid, steps = [], result.audited + result.distinct("step", step=CONTROL)
    for kb in result.distinct("working_set_kb"):
        grid += loss_rows(kb, [measured(result, step, kb) for step in steps])
    first = result.samples[0]
    boots = result.boots(step=first.step, working_set_kb=first.working_set_kb, steps=first.steps)
    notes = [f"{workload.how(result)}.", "The rate is that of a task with no audit context."]
    if not workload.counted(result):
        notes.append(f"The median of {len(boots)} boots, each by its median run.")
    columns = ["working set", workload.rate_label(result), *steps]
    return [Table(f"Throughput lost to audit, {workload.subject(result)}", columns, grid, notes)]


def draw_line(
    axes: plots.Axes, result: Result, step: str, points: Sequence[Sequence[float]], dots: bool
) -> None:
    """Steps may lie on top of each other, so they differ in more than colour."""
    index = [*result.audited, NO_CONTEXT].index(step)
    x, y = zip(*points, strict=True)
    axes.plot(
        x,
        y,
        color=plots.colours(result.distinct("step"))[step],
        linestyle="--" if index % 2 else "-",
        marker=plots.MARKERS[index % len(plots.MARKERS)] if dots else "",
        markerfacecolor="none",
        label=printable(step),
    )
    axes.grid(alpha=0.3, visible=True)


def draw_losses(
    figure: plots.Panel,
    result: Result,
    sizes: Sequence[int],
    curve: Callable[[str, int], list[Point]],
    dots: bool,
) -> None:
    panels = figure.subplots(1, len(sizes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, kb in zip(panels, sizes, strict=True):
        for step in result.audited:
            points = [(point.rate, point.lost) for point in curve(step, kb)]
            draw_line(axes, result, step, points, dots)
        axes.set_xscale("log")
        # Linear near zero, where a timed loss may come out negative.
        axes.set_yscale("symlog", linthresh=0.01, linscale=0.3)
        axes.xaxis.set_major_formatter(
            lambda x, _: f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}k"
        )
        axes.yaxis.set_major_formatter("{x:g}%")
        axes.set_title(f"working set {workload.size(kb)}", fontsize="medium")
    panels[0].set_ylim(min(0, panels[0].dataLim.y0), 100)
    panels[0].set_ylabel("throughput lost")
    panels[0].legend(frameon=False, loc="upper left")
    figure.supxlabel(f"{workload.rate_label(result)}, without audit", fontsize="medium")


def plot(result: Result, figure: plots.Figure) -> None:
    sizes = result.distinct("working_set_kb")
    figure.set_size_inches(max(8, 3.6 * len(sizes)), 4.6)
    figure.suptitle(printable(workload.subject(result)) + "\n" + printable(workload.how(result)))
    draw_losses(figure, result, sizes, partial(measured, result), dots=True)


SUITE = Suite("workloads", measure, tables, plot, takes={"--kvm": ONE}, check_testbed=_check)
