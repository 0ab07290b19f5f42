"""Rank the lines of a rule file by their cost, and count the whole stock and patched.

--rewrite writes a cheaper file for a stock kernel, once it is shown to give the same records.
"""

import argparse
import os
import re
from pathlib import Path

from auditperf.bench import engine, load, store, suites
from auditperf.bench.engine import Testbed
from auditperf.bench.suites import rulesets
from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import cache, document
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.rules import audit_log, estimate, explain, narrowing, ranking, rewrite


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
    log: Path | None = option(
        type=options.existing_file,
        metavar="FILE",
        help="an audit log, to add the cost of each key's events",
    )
    rewrite: Path | None = option(
        type=Path,
        metavar="OUT",
        help="with --this-host, write cheaper rules here, as a directory if the input is one; "
        "--series and --syscall then have no default",
    )
    markdown: Path | None = option(type=Path, metavar="FILE", help="also write the tables here")

    def inputs(self) -> list[Path]:
        files = (name for name in (self.mix, self.log) if name and os.path.isfile(name))  # noqa: PTH113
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


def run(request: Request) -> int:
    loginuid = rulesets.LOGINUID if request.loginuid is None else request.loginuid
    rules = request.measurable_rules(request.file, [None, loginuid])
    narrowing.check_outputs(rules, request.inputs(), request.rewrite, request.markdown)
    mix = request.syscall_mix()
    events = audit_log.load(request.log) if request.log else None

    counter = explain.RuleCounter(request.testbed(rules.name), loginuid)
    counted = counter.each_line(rules, request.syscall or ([] if request.rewrite else ["openat"]))
    loaded, result = counted.loaded, counter.whole(rules, patched=True)

    overview, *by_syscall = explain.who_pays_tables(rules.name, loaded)
    tables = [overview, ranking.lines_table(mix, loaded, counted.priced(mix))]
    if events:
        tables.append(ranking.keys_table(events, loaded, store.load(estimate.EVENT_COSTS)))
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
        cache.write(request.markdown, document.markdown(tables))
    return 0
