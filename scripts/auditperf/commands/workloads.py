"""Measure what audit costs whole workloads, on the baseline and on each series."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from auditperf.bench import engine, suites
from auditperf.bench.engine import KVM, Choices, Testbed
from auditperf.bench.result import WORK_SUFFIX
from auditperf.bench.suites import programs, rate
from auditperf.commands import options, report
from auditperf.commands.options import many, option
from auditperf.core.errors import Error
from auditperf.kernel import auditd, kconfig
from auditperf.series import catalog

# Each of the others builds a kind of kernel of its own, or needs more of the host.
_USUAL_SUITES = ("programs", "rate", "cold")
_MEASURING = ["suite", "series", "program", "rules", "loginuid", "kvm", "boots"]


def _named_file(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=FILE")
    return name, options.existing_file(path)


_instead = partial(option, nargs="+", heading="instead of measuring", exclusive="instead")


class Request(options.GuestRequest):
    NATIVE_ONLY = "workloads runs this machine's own programs, and times them on its CPU"

    profile: str = options.profile_option("production")
    suite: list[str] | None = many(
        choices=suites.find("workloads"),
        help=f"{suites.describe('workloads')} (default: {' '.join(_USUAL_SUITES)})",
    )
    series: list[str] | None = options.series_option()
    program: list[str] | None = many(choices=programs.known(), help="for programs (default: all)")
    rules: Path | None = option(
        type=Path, metavar="FILE", help="auditctl rules (default: the kselftest's 37)"
    )
    loginuid: int | None = options.loginuid_option("the workload's login uid")
    kvm: bool = option(False, help="time the rate suite on KVM instead of counting")
    boots: int | None = options.boots_option(engine.DEFAULT_BOOTS)
    out: Path | None = options.out_option()
    report: list[Path] | None = _instead(
        type=options.existing_file,
        metavar="FILE",
        help=f"make the reports of *{WORK_SUFFIX} files again, beside them",
    )
    from_host: list[tuple[str, Path]] | None = _instead(
        type=_named_file,
        metavar="NAME=FILE",
        help=f"report audit_rate's output for each kernel; {rate.NONE}=FILE had no context",
    )

    def choices(self, chosen: Sequence[str]) -> Choices:
        for name, value in (("--program", self.program), ("--kvm", self.kvm)):
            takers = suites.taking("workloads", name)
            if value and takers.keys().isdisjoint(chosen):
                raise Error(f"{name} is for --suite {' or '.join(takers)}")
        rules = []
        if self.rules:
            rules.append(self.measurable_rules(self.rules, [self.loginuid], forks=True))
        methods = [KVM.name] if self.kvm else []
        return Choices(rules, loginuid=self.loginuid, methods=methods, programs=self.program or ())


def _measure(request: Request) -> None:
    chosen = request.suite or _USUAL_SUITES
    choices = request.choices(chosen)
    names = request.series or ["tuning", "index"]
    for_auditd = [name for name in names if catalog.is_for_audit(name)]
    daemons = [catalog.step(auditd.base_for(request.audit), name) for name in for_auditd]
    lineup = engine.choose_lineup(request.base, [name for name in names if name not in for_auditd])
    out = options.report_directory(request.out, f"workloads-{request.base}")
    kind, boots = kconfig.PROFILES[request.profile], request.boots or engine.DEFAULT_BOOTS
    command = request.command_line("workloads", _MEASURING)
    testbed = Testbed(request.builder(), lineup, kind, boots, command=command, daemons=daemons)
    suites.measure(dict.fromkeys(chosen, testbed), choices, out)


def run(request: Request) -> int:
    asked = [name for name in _MEASURING if vars(request)[name] not in (None, False)]
    if asked and (request.report or request.from_host):
        raise Error(f"--{asked[0]} is for measuring, not for --report or --from-host")
    if request.report:
        for path in request.report:
            report.remake(path, request.out)
    elif request.from_host:
        result = rate.from_host(request.from_host)
        suites.publish(result, options.report_directory(request.out, "workloads-host"))
    else:
        _measure(request)
    return 0
