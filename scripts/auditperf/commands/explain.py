"""Rank the lines of a rule file by their cost, and count the whole stock and patched."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from auditperf import given, options
from auditperf.build import kconfig
from auditperf.core import cache
from auditperf.core.errors import Error
from auditperf.measure import calls, collect, inspection, lines, lineup, suites
from auditperf.measure.setting import Setting
from auditperf.report import explain, ranking, recorded, table, views
from auditperf.report.table import Table
from auditperf.rulefile import RuleSet, dead, guesses, held, reader
from auditperf.samples import from_log, from_text, load, store
from auditperf.samples.bench import Result
from auditperf.samples.calls import PLAIN
from auditperf.samples.load import Load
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
    parser.add_argument(
        "--mix",
        metavar="FILE|read=N,...",
        help="your syscalls, from `strace -c` or `perf trace -s` (- is stdin), or as weights "
        "(default: an assumed server, which the report states)",
    )
    parser.add_argument(
        "--log",
        type=options.existing_file,
        metavar="FILE",
        help="an audit log, to add the cost of each key's events",
    )
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the tables here")


def _mix(text: str | None) -> Load:
    if text is None:
        return ranking.DEFAULT_MIX
    if text == "-":
        found = from_text.read("stdin", sys.stdin.buffer.read())
    elif os.path.exists(text):  # noqa: PTH110 - Path raises if the weights are too long for a name
        found = from_text.read(text, Path(text).read_bytes())
    elif re.search("[=:]", text):
        found = Load(load.mix(text))
    else:
        raise Error(f"--mix {text}: no such file, and not weights such as read=60,openat=10")
    if not found.total:
        raise Error(f"{text} counts no syscall")
    return found


def _fuse(rules: RuleSet, setting: Setting, loginuid: int) -> list[Table]:
    if setting.profile != kconfig.PRODUCTION:
        return []
    spared = replace(
        rules, lines=rules.lines + reader.from_text("the line", explain.SPARE_FUSE).lines
    )
    asked = (suites.Choices([each], (), ["stat-fuse"], loginuid) for each in (rules, spared))
    return [explain.fuse_table(*(calls.measure(each, setting, sharing=False) for each in asked))]


def run(args: argparse.Namespace) -> int:
    loginuid = suites.LOGINUID if args.loginuid is None else args.loginuid
    rules = given.measurable(args.file, args, [None, loginuid])
    mix, events = _mix(args.mix), from_log.load(args.log) if args.log else None
    steps = lineup.choose(args.base, args.series or ["index"])
    command = given.command(["explain", rules.name], args, ["series", "loginuid"])
    setting = given.setting(args, steps, args.profile, command)
    stock = setting.builder.build(series.BASELINE, setting.profile)
    layout = inspection.inspect(stock, rules, args.syscall or ["openat"])
    priced = [
        ranking.price(mix, layout, costs, rules.missing)
        for costs in lines.measure(stock, rules, loginuid)
    ]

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
    overview, *chosen = explain.layout_tables(rules.name, layout)
    keys = (
        [ranking.keys_table(events, layout, store.load(recorded.STORED, Result))] if events else []
    )
    tables = [
        overview,
        ranking.lines_table(mix, layout, priced),
        *keys,
        ranking.dead_table(dead.find(layout)),
        *chosen,
        explain.cost_table(result, without, notes),
        *_fuse(rules, replace(setting, lineup=baseline), loginuid),
        views.provenance(result),
    ]
    for each in tables:
        each.show()
    if args.markdown:
        cache.write(args.markdown, table.markdown(tables))
    return 0
