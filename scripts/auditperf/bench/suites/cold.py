"""Real nanoseconds after the caches were emptied, and the loss modelled from them."""

import json
import shlex
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from auditperf.bench import comparison, plots, workload
from auditperf.bench.engine import UML, Choices, Testbed
from auditperf.bench.result import BASELINE, NO_CONTEXT, Result, Sample
from auditperf.bench.suites import Suite, rate
from auditperf.core.decoding import only, require
from auditperf.core.document import Table, printable
from auditperf.kernel.guest.job import Job, Outcome

WORKING_SETS_KB = (0, 16, 64, 256, 1024, 4096, 16_384, 102_400)
MODELLED_KB = (0, 1024, 102_400)
_RUNS = 12
# Runs are short, so that most are not preempted. The guest's clock moves in steps of 256 ns,
# which many calls average out. A large working set allows few calls, but each of them is long.
_KB_IN_A_RUN = 16 * 1024
_FEWEST_CALLS, _MOST_CALLS = 2, 2000
_WALK_STEPS = 200_000
_LINE_KB = 64 / 1024
_MODELLED_RATES = (1_000, 10_000, 50_000, 100_000, 500_000, 1_000_000)
_PLOTTED_RATES = [1e3 * 2e3 ** (n / 59) for n in range(60)]


def _job(choices: Choices, step: str) -> Job:
    script, context = "", " --no-context" if step == NO_CONTEXT else ""
    for kb in WORKING_SETS_KB:
        calls = max(_FEWEST_CALLS, _KB_IN_A_RUN // kb) if kb else _MOST_CALLS
        script += (
            f"audit_bench --live --module --working-set {kb} --iterations {calls} --runs {_RUNS}"
            f"{context} {shlex.join(UML.turns)} --json /out/cold\n"
        )
    return workload.audited(Job(script, memory_mb=192, cmdline=UML.cmdline), choices)


def measure(testbed: Testbed, choices: Choices) -> Result:
    testbed.kernels(UML)  # Builds must not run between the timings.
    sizes = ",".join(str(kb) for kb in MODELLED_KB if kb)
    arguments = [f"--working-set={sizes}", f"--steps={_WALK_STEPS}", "--budget=1"]
    walks = workload.on_host(arguments)
    state = walks[-1].environment

    def read(sample: Sample, outcome: Outcome) -> Iterator[Sample]:
        for raw in map(json.loads, outcome.read("cold").splitlines()):
            pairs = zip(raw["ns"], raw["clock_ns"], strict=True)
            runs = [round((ns - clock) / raw["iterations"], 1) for ns, clock in pairs]
            yield replace(
                sample, runs=runs, environment=state, working_set_kb=raw["working_set_kb"]
            )

    result = workload.collect("cold", testbed, choices, UML, partial(_job, choices), read)
    return replace(result, walks=walks)


def _cold_cost(result: Result, step: str, working_set_kb: int) -> float:
    """Nanoseconds over a task with no audit context, which shows what the timing itself costs."""
    audited, bare = (
        result.median(step=name, working_set_kb=working_set_kb) for name in (step, NO_CONTEXT)
    )
    return audited - bare


def _touched_kb(result: Result, working_set_kb: int, gap_ns: float) -> float:
    """How much of its working set a program can walk between two calls."""
    if not working_set_kb:
        return 0
    walks = [walk for walk in result.walks if walk.working_set_kb == working_set_kb]
    walk = only(walks, "walk of each size")
    line_ns = walk.value / walk.steps
    return min(working_set_kb, gap_ns / line_ns * _LINE_KB)


def modelled(
    result: Result, step: str, working_set_kb: int, rates: Sequence[float]
) -> list[rate.Point]:
    """What audit_rate would lose, if each call cost what it does after that much of a walk."""
    import numpy

    sizes = sorted(result.distinct("working_set_kb"))
    costs = [_cold_cost(result, step, kb) for kb in sizes]
    points = []
    for calls in rates:
        gap = 1e9 / calls
        touched = _touched_kb(result, working_set_kb, gap)
        cost = float(numpy.interp(numpy.log1p(touched), numpy.log1p(sizes), costs))
        points.append(rate.Point(calls, 100 * cost / (gap + cost)))
    return points


def tables(result: Result) -> list[Table]:
    workload.require_same_points(result)
    require(all(walk.steps and walk.value > 0 for walk in result.walks), "a walk has no steps")
    subject, timed, lost = workload.subject(result), [], []
    for kb in result.distinct("working_set_kb"):
        boots = {
            step: result.boots(step=step, working_set_kb=kb) for step in result.distinct("step")
        }
        for step, row in comparison.compare(boots, BASELINE, rounds=True).items():
            timed.append([workload.size(kb), step, *row.figures(0), row.changes(0)[0]])
    for kb in MODELLED_KB:
        curves = [modelled(result, step, kb, _MODELLED_RATES) for step in result.audited]
        lost += rate.loss_rows(kb, curves)
    speeds = ", ".join(
        f"{walk.value / walk.steps:.1f} ns in {workload.size(walk.working_set_kb)}"
        for walk in result.walks
    )
    return [
        Table(
            f"Nanoseconds in audit for one getpid after touching memory, {subject}",
            ["touched", "kernel", *comparison.COLUMNS, "against baseline [95% CI]"],
            timed,
            [
                f"{workload.how(result)}: audit's entry and exit hooks alone, in paired boots.",
                comparison.BY_ROUND,
                "The time of an empty interval is subtracted. With no audit context, what is left "
                "is the test for a context and the cache misses of the timing loop.",
            ],
            text_columns=2,
        ),
        Table(
            f"Modelled throughput lost to audit, {subject}",
            ["working set", workload.rate_label(result), *result.audited],
            lost,
            [
                "Modelled, not measured: a program walks its working set between calls, and a "
                "call costs what the table above gives for as much memory as it had time to touch.",
                f"A cache line of the walk took {speeds}.",
            ],
        ),
    ]


def plot(result: Result, figure: plots.Figure) -> None:
    figure.set_size_inches(10.8, 8.4)
    timed, lower = figure.subfigures(2, 1, squeeze=False)[:, 0]
    timed.suptitle(printable(workload.subject(result)) + "\n" + printable(workload.how(result)))
    axes, sizes = timed.subplots(), result.distinct("working_set_kb")
    colours = plots.colours(result.distinct("step"))
    for step in [*result.audited, NO_CONTEXT]:
        boots = [result.boots(step=step, working_set_kb=kb) for kb in sizes]
        medians = list(enumerate(map(statistics.median, boots)))
        rate.draw_line(axes, result, step, medians, dots=True)
        low, high = ([end(values) for values in boots] for end in (min, max))
        axes.fill_between(range(len(sizes)), low, high, color=colours[step], alpha=0.12, lw=0)
    axes.set_xticks(range(len(sizes)), map(workload.size, sizes))
    axes.set_yscale("symlog", linthresh=10, linscale=0.3)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(plots.WHOLE)
    axes.set(xlabel="memory touched before each call", ylabel="ns in audit's hooks")
    axes.legend(frameon=False, loc="upper left", title="median and range of boots", ncols=2)

    lower.suptitle("Modelled from the times above, not measured")
    curve = partial(modelled, result, rates=_PLOTTED_RATES)
    rate.draw_losses(lower, result, MODELLED_KB, curve, dots=False)


SUITE = Suite("workloads", measure, tables, plot)
