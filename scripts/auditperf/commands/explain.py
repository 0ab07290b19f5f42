"""Rank the lines of a rule file by their cost, and count the whole stock and patched.

--rewrite writes a cheaper file for a stock kernel, once it is shown to give the same records.
"""

import argparse
import os
import re
from dataclasses import replace
from pathlib import Path

from auditperf.bench import engine, load, suites
from auditperf.bench.engine import Testbed
from auditperf.bench.suites import rulesets
from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import cache, document, ui
from auditperf.core.arch import ARCHES
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.rulefile import RuleSet, names
from auditperf.rules import (
    audit_log,
    diagnosis,
    estimate,
    explain,
    log_report,
    narrowing,
    ranking,
    rewrite,
)


def _syscall(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a syscall")
    return text


class Request(options.GuestRequest):
    file: Path = option(
        positional=True,
        type=Path,
        help="a rule file, a rules.d directory, or saved `auditctl -l` output",
    )
    profile: str = options.profile_option("production")
    syscall: list[str] | None = option(
        action="append",
        type=_syscall,
        metavar="NAME",
        help="also list the lines that this syscall pays for; may be repeated (default: openat)",
    )
    series: list[str] | None = option(
        action="append",
        help="the patches to compare with, or baseline for none; may be repeated (default: index)",
    )
    loginuid: int | None = options.loginuid_option(
        f"to count with, besides none (default: {rulesets.LOGINUID})"
    )
    mix: str | None = option(
        metavar="FILE|read=N,...",
        help="your syscalls, from `strace -c` or `perf trace -s` (- is stdin), or as weights "
        "(default: an assumed server, which the report states)",
    )
    log: list[str] | None = option(
        action="append",
        metavar="FILE",
        help="an audit log or a directory of them, to first report on its events and what each "
        "key's cost; - is stdin; may be repeated",
    )
    node: str | None = option(metavar="NAME", help="use only this host of the log")
    dates: str | None = option(
        choices=audit_log.DATE_ORDERS, help="the order of month, day and year in `ausearch -i`"
    )
    rewrite: Path | None = option(
        type=Path,
        metavar="OUT",
        help="with --this-host, write cheaper rules here, as a directory if the input is one; "
        "--series and --syscall then have no default",
    )
    markdown: Path | None = option(type=Path, metavar="FILE", help="also write the tables here")

    def inputs(self) -> list[Path]:
        given = (self.mix, *(self.log or ()))
        files = (name for name in given if name and os.path.exists(name))  # noqa: PTH110
        return [self.file, *map(Path, files)]

    def syscall_mix(self) -> load.Load:
        if self.mix is None:
            return ranking.DEFAULT_MIX
        # Path would raise if the weights are too long for a name.
        if self.mix == "-" or os.path.exists(self.mix):  # noqa: PTH110
            return load.read_file(self.mix)
        if re.search("[=:]", self.mix):
            return load.Load(load.mix(self.mix))
        raise Error(f"--mix {self.mix}: no such file, and not weights such as read=60,openat=10")

    def testbed(self, rules_name: str) -> Testbed:
        steps = engine.choose_lineup(self.base, self.series or ([] if self.rewrite else ["index"]))
        command = self.command_line("explain", ["series", "loginuid"], rules_name)
        return Testbed(self.builder(), steps, kconfig.PROFILES[self.profile], command=command)


def _log_tables(request: Request, rules: RuleSet) -> list[document.Table]:
    """These need no kernel."""
    if not request.log:
        if request.node or request.dates:
            raise Error("--node and --dates need --log")
        return []
    if request.mix == audit_log.STDIN and audit_log.STDIN in request.log:
        raise Error("only one of --mix and --log can be stdin")
    speed = estimate.Budget(load.Load({})).speed
    hosts = diagnosis.of_logs(request.log, rules, speed, node=request.node, dates=request.dates)
    return [*log_report.screen(hosts), log_report.keys_table(hosts[0], rules)]


def _for_arch_of(rules: RuleSet, request: Request) -> Request:
    """Lines such as arch=aarch64 tell whose rules these are, unless an option does."""
    named = {
        value for line in rules.lines for field, value in names.values(line) if field == "arch"
    }
    found = [arch for arch in ARCHES.values() if arch.machine in named]
    if len(found) != 1 or found[0].native or request.arch or request.config or request.this_host:
        return request
    ui.say(f"{rules.name} names arch={found[0].machine}, so it is priced on {found[0]}")
    return replace(request, arch=found[0].name)


def run(request: Request) -> int:
    loginuid = rulesets.LOGINUID if request.loginuid is None else request.loginuid
    rules = request.measurable_rules(request.file, [None, loginuid])
    request = _for_arch_of(rules, request)
    if request.rewrite:
        request.architecture().require_native("--rewrite knows only the syscalls of x86-64")
    narrowing.check_outputs(rules, request.inputs(), request.rewrite, request.markdown)
    mix = request.syscall_mix()
    of_log = _log_tables(request, rules)
    for each in of_log:
        each.show()

    counter = explain.RuleCounter(request.testbed(rules.name), loginuid)
    counted = counter.each_line(rules, request.syscall or ([] if request.rewrite else ["openat"]))
    loaded, result = counted.loaded, counter.whole(rules, patched=True)

    overview, *by_syscall = explain.who_pays_tables(rules.name, loaded)
    tables = [overview, ranking.lines_table(mix, loaded, counted.priced(mix))]
    tables += [ranking.dead_table(ranking.dead_rules(loaded)), *by_syscall]
    if len(result.steps) > 1 or not request.rewrite:
        tables.append(explain.cost_table(counter, counted, result))
        tables += explain.fuse_tables(counter, rules)
    tables.append(suites.provenance(result))
    if request.rewrite:
        tables += rewrite.rewrite(counter, counted, result, mix, request.rewrite)

    for each in tables:
        each.show()
    if request.markdown:
        cache.write(request.markdown, document.markdown([*of_log, *tables]))
    return 0
