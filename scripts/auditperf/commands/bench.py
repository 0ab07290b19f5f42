"""Measure what audit adds to a syscall, on the baseline and on each series."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from auditperf.bench import engine, suites
from auditperf.bench.engine import METHODS, Choices, Testbed
from auditperf.bench.profile import CALLS
from auditperf.bench.result import STUDY_RULES
from auditperf.bench.suites import Suite, rulesets, steps
from auditperf.commands import options
from auditperf.commands.options import many, option
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.rulefile.reader import MAX_RULES
from auditperf.series import catalog

# Where the rules land moves a boot by about 3%, and the control has to come within 1.5%.
_BOOTS = 60
_OF_SOME_SUITES = ("rules", "rule_count", "syscall", "loginuid", "method", "boots")
_RECORDED = ("suite", "series", "each", *_OF_SOME_SUITES)


class Request(options.GuestRequest):
    profile: str | None = options.profile_option("production for rulesets and calls, else bench")
    suite: list[str] | None = many(
        choices=suites.find("bench"), help=f"{suites.describe('bench')} (default: steps)"
    )
    series: list[str] | None = options.series_option("tuning index; for scaling, the peers too")
    each: bool = option(
        False,
        help="measure every patch "
        f"(default: only in steps, for a series of up to {steps.SUITE.each_up_to})",
    )
    rules: list[Path] | None = many(
        type=Path, metavar="FILE", help="auditctl rule files or rules.d directories"
    )
    rule_count: list[int] | None = many(
        type=options.whole(MAX_RULES),
        metavar="N",
        help=f"how many built-in rules to load instead (default: {STUDY_RULES})",
    )
    syscall: list[str] | None = many(
        choices=CALLS, help="default: getpid; for rulesets and calls, all"
    )
    loginuid: int | None = options.loginuid_option()
    method: list[str] | None = many(choices=METHODS, help="default: all that work here")
    boots: int | None = options.boots_option(_BOOTS)
    fresh: bool = option(False, help="reuse no count, and resume no interrupted timings")
    out: Path | None = options.out_option()

    def choices(self, chosen: Mapping[str, Suite]) -> Choices:
        values = {f"--{name.replace('_', '-')}": vars(self)[name] for name in _OF_SOME_SUITES}
        suites.check_options(list(chosen), values)
        if self.rules and self.rule_count:
            raise Error("give --rules or --rule-count, not both")
        loginuids = [self.loginuid]
        if any(suite.of_rule_files for suite in chosen.values()):
            loginuids = [None, rulesets.LOGINUID if self.loginuid is None else self.loginuid]
        rule_sets = [self.measurable_rules(path, loginuids) for path in self.rules or ()]
        if len({rules.name for rules in rule_sets}) < len(rule_sets):
            raise Error(
                "two rule files have the same name, so the report could not tell them apart"
            )
        syscalls = list(dict.fromkeys(self.syscall or ()))
        return Choices(rule_sets, self.rule_count or (), syscalls, self.loginuid, self.method or ())

    def lineup(self, suite: Suite) -> engine.Lineup:
        usual = ["tuning", "index"]
        if suite.with_peers:
            usual += (name for name in catalog.names(self.base) if name.startswith("peer-"))
        each_up_to = math.inf if self.each else suite.each_up_to
        return engine.choose_lineup(self.base, self.series or usual, each_up_to)

    def profile_for(self, suite: Suite) -> str:
        return self.profile or ("production" if suite.of_rule_files else "bench")


def run(request: Request) -> int:
    chosen = {name: suites.find()[name] for name in request.suite or ["steps"]}
    choices = request.choices(chosen)
    for suite in chosen.values():
        if suite.check_choices:
            suite.check_choices(choices, request.profile_for(suite))
    lineups = {name: request.lineup(suite) for name, suite in chosen.items()}
    out = options.report_directory(request.out, f"bench-{request.base}")
    command = replace(request, suite=list(chosen)).command_line("bench", _RECORDED)
    builder, boots, testbeds = request.builder(), request.boots or _BOOTS, {}
    for name, suite in chosen.items():
        kind = kconfig.PROFILES[request.profile_for(suite)]
        testbeds[name] = Testbed(builder, lineups[name], kind, boots, request.fresh, command)
    suites.measure(testbeds, choices, out)
    return 0
