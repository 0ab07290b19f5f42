"""One call against the rule count, and loading those rules."""

from dataclasses import replace

from auditperf.bench import plots, probes
from auditperf.bench.comparison import COUNTED, against_baseline, figure
from auditperf.bench.engine import Choices, Testbed
from auditperf.bench.probes import Boot, ProbePlan
from auditperf.bench.result import BASELINE, STUDY_RULES, Result, Sample
from auditperf.bench.suites import ONE, SEVERAL, Suite
from auditperf.core.decoding import require, require_keys
from auditperf.core.document import Table, printable

COUNTS = (0, 1, STUDY_RULES, 100, 1000, 10_000)


def measure(testbed: Testbed, choices: Choices) -> Result:
    counts = sorted({*(choices.counts or COUNTS)})
    *smaller, largest = (probes.under_own_rules(count, choices) for count in counts)
    # The largest goes first, so that its memory is not taken from what others have freed.
    chosen = [replace(largest, kind="load") if largest.rules else largest, *smaller]
    bare = replace(probes.under_own_rules(0, choices), context=False)
    return probes.collect(ProbePlan("scaling", [Boot(chosen)], [bare]), testbed)


def _rule_count(sample: Sample) -> int:
    require_keys(sample.rules, f"the count of rules in a sample of {sample.step}", "exit")
    return sample.rules["exit"]


def curve(result: Result, step: str) -> dict[int, float]:
    """Added instructions by rule count."""
    audited = result.select(step=step, context=True, quantity="call")
    points = ((_rule_count(s), result.added(step, s.case, s.syscall, s.loginuid)) for s in audited)
    return dict(sorted((count, added) for count, added in points if added is not None))


def _title(result: Result) -> str:
    return f"Instructions that audit adds to {result.samples[0].syscall} on Linux {result.linux}"


def tables(result: Result) -> list[Table]:
    steps = result.step_names
    curves = [curve(result, step) for step in steps]
    require(all(c.keys() >= curves[0].keys() for c in curves), "a step lacks a number of rules")
    grid = [[f"{count:,}", *(figure(c[count]) for c in curves)] for count in curves[0]]
    rules = "Half of the rules, up to five, are directory watches; the rest are for other syscalls."
    found = [Table(_title(result), ["rules", *steps], grid, [COUNTED, rules])]
    for sample in result.select(step=BASELINE, quantity="load"):
        found.append(_loading(result, sample.case, _rule_count(sample)))
    return found


def _loading(result: Result, case: str, count: int) -> Table:
    def each(*quantities: str) -> list[str]:
        def value(step: str) -> float:
            return sum(result.value(step, case, quantity) for quantity in quantities) / count

        return against_baseline(result, value)

    grid = [
        ["instructions to load", *each("load")],
        ["instructions to delete", *each("delete")],
        ["instructions for both", *each("load", "delete")],
        ["bytes of kernel memory", *each("memory")],
    ]
    notes = [
        "One netlink request a rule, deleted oldest first, with audit disabled. These counts "
        "include timer ticks, so they vary slightly. With one CPU, RCU never waits.",
        "Memory is the growth of Slab and VmallocUsed in /proc/meminfo.",
    ]
    title = f"Loading and deleting {case}, for each rule"
    return Table(title, ["", *result.step_names], grid, notes)


def plot(result: Result, canvas: plots.Figure) -> None:
    canvas.set_size_inches(7.5, 4.5)
    axes = canvas.subplots()
    for index, (step, colour) in enumerate(plots.colours(result.step_names).items()):
        points = curve(result, step)
        axes.plot(
            list(points),
            list(points.values()),
            color=colour,
            # Several steps lie almost on top of each other.
            marker=plots.MARKERS[index % len(plots.MARKERS)],
            markerfacecolor="none",
            label=f"{printable(step)} ({list(points.values())[-1]:,.0f} at {max(points):,})",
        )
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    ticks = list(curve(result, BASELINE))
    axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(plots.WHOLE)
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    axes.set(title=_title(result), xlabel="rules", ylabel="instructions, counted")
    axes.legend(frameon=False)


SUITE = Suite(
    "bench",
    measure,
    tables,
    plot,
    takes={"--rule-count": SEVERAL, "--syscall": ONE, "--loginuid": ONE},
    with_peers=True,
)
