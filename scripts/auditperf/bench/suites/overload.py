"""The highest rate of events that a real auditd logs without loss, timed in User-Mode Linux."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from auditperf.bench import comparison, plots, workload
from auditperf.bench.engine import UML, Choices, Testbed
from auditperf.bench.result import BASELINE, NO_CONTEXT, Result, Sample
from auditperf.bench.suites import Suite
from auditperf.core.decoding import require
from auditperf.core.document import Table, printable
from auditperf.kernel import kconfig
from auditperf.kernel.guest import places
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import LINE_FD

FLAT_OUT, MADE, LOGGED, LOST = "flat out", "made", "logged", "lost"
"""The programs of samples. The last three have the rate that was asked for as their `steps`."""
_RATES = [round(3000 * 1.2**power, -2) for power in range(30)]
_MS, _BACKLOG = 600, 8192
_OFFER = f"offer $rate {_MS} {places.OUTSIDE}/file"
_TURN = f"printf . >&{LINE_FD}; head -c1 <&{LINE_FD} >/dev/null"
_FLAT_OUT = f"rate=0; for _ in 1 2 3; do {_TURN}; {_OFFER} >>/out/flat; done\n"
# It climbs until it has lost records three times running, or cannot call any faster.
_LADDER = f"""\
auditctl -f 0 --backlog_wait_time 0 >/dev/null; lossy=0
for rate in {" ".join(f"{rate:.0f}" for rate in _RATES)}; do
	{_TURN}; found=$({_OFFER}); set -- $found; echo $rate $found >>/out/ladder
	if [ $3 = 0 ]; then lossy=0; else lossy=$((lossy + 1)); fi
	[ $lossy -lt 3 ] && [ $(($1 * 3)) -gt $((rate * 2)) ] || break
done
"""


def _check(testbed: Testbed, choices: Choices) -> None:
    workload.require_daemon(testbed, choices)
    workload.require_two_cpus(testbed, "overload")


def measure(testbed: Testbed, choices: Choices) -> Result:
    def job(step: str) -> Job:
        tools, cmdline = [workload.helper("offer")], workload.ON_TWO_CPUS
        plain = Job(_FLAT_OUT, programs=tools, cmdline=cmdline, cpus=2, memory_mb=512)
        if step != NO_CONTEXT:
            script = workload.with_auditd("-F arch=b64 -S fchmod -k offer", _FLAT_OUT + _LADDER)
            plain = workload.as_shipped(replace(plain, script=script), testbed)
        return workload.for_step(plain, choices, step)

    def read(sample: Sample, outcome: Outcome) -> Iterator[Sample]:
        flat = [line.split() for line in outcome.read("flat").splitlines()]
        # A run that lost records did not log them all, so it proves no rate.
        runs: list[float] = [0 if int(lost) else int(rate) for _, rate, lost in flat]
        yield replace(sample, runs=runs, program=FLAT_OUT)
        for line in outcome.read("ladder").splitlines() if sample.context else ():
            asked, *figures = map(int, line.split())
            for name, figure in zip((MADE, LOGGED, LOST), figures, strict=True):
                yield replace(sample, runs=[figure], program=name, steps=asked)

    method = replace(UML, profile=kconfig.UML_SMP)
    return workload.collect("overload", testbed, choices, method, job, read)


def _highest(result: Result, step: str) -> list[float]:
    """For each boot, the highest rate at which it lost nothing."""
    found = []
    for boot in result.distinct("boot", step=step):
        rates, lost = (result.boots(step=step, boot=boot, program=name) for name in (LOGGED, LOST))
        require(rates and len(rates) == len(lost), f"{step} lacks half of a pair")
        found.append(max((r for r, n in zip(rates, lost, strict=True) if not n), default=0))
    return found


def _cells(stock: list[float], rates: list[float]) -> list[str]:
    require(len(stock) == len(rates), "a step lacks a round")
    change = comparison.paired(stock, rates) if min(stock) else None
    if change is None or stock is rates:
        return [f"{statistics.median(rates):,.0f}", ""]
    text = change.text() if change.interval else f"{change.percent:+.1f}%, too few for an interval"
    return [f"{statistics.median(rates):,.0f}", text]


def tables(result: Result) -> list[Table]:
    steps = [step for step in result.distinct("step") if step != NO_CONTEXT]
    require(BASELINE in steps, "it lacks the baseline")
    highest = {step: _highest(result, step) for step in steps}
    flat = {step: result.boots(step=step, program=FLAT_OUT) for step in steps}
    grid = [
        [step, *_cells(highest[BASELINE], highest[step]), *_cells(flat[BASELINE], flat[step])]
        for step in steps
    ]
    bare = result.median(step=NO_CONTEXT, program=FLAT_OUT)
    require(bare, "a run took no time")
    notes = [
        f"{workload.how(result)}, with two CPUs: medians of {len(flat[BASELINE])} paired rounds. "
        "auditd has the auditd.conf of its source, and a log on ext4 on a loop device in memory.",
        f"One task calls for {_MS} ms at each rate, a fifth above the last, with -b {_BACKLOG} and "
        "no waiting; or flat out, with waiting. The time runs until the backlog is empty, so that "
        "what it held does not raise the rate.",
        f"The harness costs much: with audit off, fchmod takes {1e9 / bare:,.0f} ns here, and each "
        "of auditd's syscalls pays the like. The rates are not those of a real host.",
    ]
    columns = ["", "without loss or waiting", "change", "flat out", "change"]
    return [Table(f"Events a second, {workload.subject(result)}", columns, grid, notes)]


def plot(result: Result, figure: plots.Figure) -> None:
    figure.set_size_inches(8, 4.6)
    axes = figure.subplots()
    for index, step in enumerate(result.audited):
        asked = sorted(result.distinct("steps", step=step, program=MADE))
        made, lost = (
            [result.median(step=step, program=name, steps=rate) for rate in asked]
            for name in (MADE, LOST)
        )
        marker, colour = plots.MARKERS[index % len(plots.MARKERS)], plots.COLOURS[index % 8 - 1]
        axes.plot(made, lost, marker=marker, color=colour, fillstyle="none", label=printable(step))
    axes.set_title(printable(workload.how(result)), fontsize="medium")
    axes.set_xlabel("events offered a second")
    axes.set_ylabel(f"records lost in {_MS} ms (median)")
    axes.xaxis.set_major_formatter(plots.WHOLE)
    axes.yaxis.set_major_formatter(plots.WHOLE)
    axes.grid(alpha=0.3, visible=True)
    axes.legend(frameon=False)


SUITE = Suite("workloads", measure, tables, plot, check_testbed=_check)
