"""Many rules on one file, and the dearest change of a rule."""

from functools import partial

from auditperf.bench import probes
from auditperf.bench.comparison import COUNTED, against_baseline
from auditperf.bench.engine import Choices, Testbed
from auditperf.bench.probes import PILE, WATCHED_SYSCALLS, Boot, Probe, ProbePlan
from auditperf.bench.result import Result, count_case
from auditperf.bench.suites import Suite
from auditperf.core.decoding import only
from auditperf.core.document import Table

WIDE = 3700


def measure(testbed: Testbed, choices: Choices) -> Result:
    chosen = [Probe(count_case(PILE), None, call, kind="pile") for call in WATCHED_SYSCALLS]
    chosen += (Probe(count_case(0), 0, call, context=False) for call in WATCHED_SYSCALLS)
    plan = ProbePlan("worst", [Boot([*chosen, Probe(count_case(WIDE), WIDE, kind="wide")])])
    return probes.collect(plan, testbed)


def tables(result: Result) -> list[Table]:
    pile = only(result.distinct("case", quantity="pile"), "pile of rules")
    wide = only(result.distinct("case", quantity="worst add"), "list for the worst change")

    def added(step: str, call: str) -> float:
        return result.added(step, pile, call, None, "pile") or 0

    calls = [
        [call, *against_baseline(result, partial(added, call=call))]
        for call in result.distinct("syscall", quantity="pile")
    ]
    changes = [
        [change, *against_baseline(result, partial(result.value, case=wide, quantity=change))]
        for change in ("worst add", "worst delete")
    ]
    return [
        Table(
            f"Instructions added on Linux {result.linux} by {pile} on the file, all failing",
            ["call", *result.step_names],
            calls,
            [COUNTED, "open is openat and close."],
        ),
        Table(
            f"Instructions in one change among {wide} for every syscall",
            ["", *result.step_names],
            changes,
            ["Added at both ends, and deleted from the far end. The counts include timer ticks."],
        ),
    ]


SUITE = Suite("bench", measure, tables)
