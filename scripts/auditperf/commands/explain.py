"""Say which lines of a rule file every syscall pays for, and count the cost stock and patched."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from auditperf import given, options
from auditperf.build import kconfig
from auditperf.core import cache
from auditperf.measure import calls, collect, inspection, lineup, suites
from auditperf.measure.setting import Setting
from auditperf.report import explain, table, views
from auditperf.report.table import Table
from auditperf.rulefile import RuleSet, from_text, guesses, held
from auditperf.samples.bench import Result
from auditperf.samples.calls import PLAIN
from auditperf.source import series


def _syscall(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a syscall")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="a rule file, a rules.d directory, or saved `auditctl -l` output"
    )
    options.add_guest(parser)
    options.add_profile(parser, "production")
    parser.add_argument(
        "--syscall",
        action="append",
        type=_syscall,
        metavar="NAME",
        help="also list the lines that this syscall pays for; may be repeated (default: openat)",
    )
    parser.add_argument(
        "--series",
        action="append",
        help="the patches to compare with, or baseline for none; may be repeated (default: index)",
    )
    options.add_loginuid(parser, f"to count with, besides none (default: {suites.LOGINUID})")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the tables here")


def _fuse(rules: RuleSet, setting: Setting, loginuid: int) -> list[Table]:
    if setting.profile != kconfig.PRODUCTION:
        return []
    spared = replace(rules, lines=rules.lines + from_text("the line", explain.SPARE_FUSE).lines)
    asked = (suites.Choices([each], (), ["stat-fuse"], loginuid) for each in (rules, spared))
    return [explain.fuse_table(*(calls.measure(each, setting, sharing=False) for each in asked))]


def run(args: argparse.Namespace) -> int:
    loginuid = suites.LOGINUID if args.loginuid is None else args.loginuid
    rules = given.measurable(args.file, args, [None, loginuid])
    steps = lineup.choose(args.base, args.series or ["index"])
    command = given.command(["explain", rules.name], args, ["series", "loginuid"])
    setting = given.setting(args, steps, args.profile, command)
    stock = setting.builder.build(series.BASELINE, setting.profile)
    layout = inspection.inspect(stock, rules, args.syscall or ["openat"])

    def count(which: RuleSet, kernels: lineup.Lineup, names: Sequence[str] = PLAIN) -> Result:
        plan = suites.Plan(
            "rulesets", [suites.every_call(which, names, loginuid)], must_be_quiet=False
        )
        return collect.collect(plan, replace(setting, lineup=kernels))

    result, fewer = count(rules, steps), held.trimmed(rules, layout)
    baseline = lineup.choose(args.base, [])
    without = count(fewer, baseline) if fewer else None
    notes = [
        explain.otherwise(guess.text, result, count(guess.opposite, baseline, ["getpid"]))
        if guess.opposite
        else f"Guessed: {guess.text}."
        for guess in guesses.made(rules)
    ]
    tables = [
        *explain.layout_tables(rules.name, layout),
        explain.cost_table(result, without, notes),
        *_fuse(rules, replace(setting, lineup=baseline), loginuid),
        views.provenance(result),
    ]
    for each in tables:
        each.show()
    if args.markdown:
        cache.write(args.markdown, table.markdown(tables))
    return 0
