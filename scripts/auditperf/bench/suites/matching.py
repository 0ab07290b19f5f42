"""A rule for the very call, quiet and recorded."""

from functools import partial

from auditperf.bench import probes
from auditperf.bench.comparison import COUNTED, against_baseline, figure, growth
from auditperf.bench.engine import Choices, Testbed
from auditperf.bench.probes import Boot, Probe, ProbePlan
from auditperf.bench.result import STUDY_RULES, Result, count_case
from auditperf.bench.suites import Suite
from auditperf.core.decoding import require
from auditperf.core.document import Table

OTHERS = 1000
_ON_GETPID = "always,exit -F arch=b64 -S getpid"
_FAILS = f"{_ON_GETPID} -F euid=4199999999 -k candidate"
_FIRES = f"{_ON_GETPID} -F euid=0 -k candidate"


def measure(testbed: Testbed, choices: Choices) -> Result:
    def case(others: int) -> str:
        return f"after {others:,} others" if others else "alone"

    chosen = [Probe(case(n), n, extra=_FAILS) for n in (0, OTHERS)]
    chosen += (Probe(case(n), n, extra=_FIRES, kind="recorded") for n in (0, STUDY_RULES, OTHERS))
    plan = ProbePlan("matching", [Boot(chosen)], [Probe(count_case(0), 0, context=False)])
    return probes.collect(plan, testbed)


def tables(result: Result) -> list[Table]:
    steps = result.step_names
    cases = result.distinct("case", quantity="call", context=True)
    require(len(cases) == 2, "it should have the rule alone, and the rule among others")
    alone, among = ([result.added(step, case, "getpid", None) for step in steps] for case in cases)
    quiet = [[cases[0], *map(figure, alone)], [cases[1], *map(growth, among, alone)]]
    recorded = [
        [case, *against_baseline(result, partial(result.value, case=case, quantity="recorded"))]
        for case in result.distinct("case", quantity="recorded")
    ]
    return [
        Table(
            f"Instructions added to getpid on Linux {result.linux} by a rule that fails on a field",
            ["the rule", *steps],
            quiet,
            [COUNTED, "In brackets: against the rule alone on the same kernel."],
        ),
        Table(
            "Instructions in a whole getpid that emits a record",
            ["the rule", *steps],
            recorded,
            ["Up to queueing the records. In brackets: against the baseline."],
        ),
    ]


SUITE = Suite("bench", measure, tables)
