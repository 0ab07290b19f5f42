"""Say which lines of a rule file every syscall pays for, and count the cost stock and patched."""

import argparse
import re
from pathlib import Path

from auditperf import cache, options, selftest, series, ui
from auditperf.bench import arguments, collect, explain, lineup, report, suites, table
from auditperf.bench.methods import ICOUNT
from auditperf.bench.samples import Result
from auditperf.rulefile import RuleSet


def _syscall(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a syscall")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="a rule file, a rules.d directory, or saved `auditctl -l` output"
    )
    options.add_build(parser)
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
    parser.add_argument(
        "--loginuid",
        type=arguments.login_uid,
        metavar="UID",
        help=f"the login uid to count with, besides none (default: {suites.LOGINUID})",
    )
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the tables here")


def run(args: argparse.Namespace) -> int:
    rules = arguments.rule_set(args.file)
    steps = lineup.choose(args.base, args.series or ["index"])
    builder = arguments.builder(args)
    stock = builder.build(series.BASELINE, ICOUNT.profile)
    with ui.progress(f"loading {rules.name}"):
        layout = explain.inspect(stock, rules, args.syscall or ["openat"])

    def count(which: RuleSet, kernels: lineup.Lineup) -> Result:
        boot = suites.every_call(which, selftest.SYSCALLS, args.loginuid)
        plan = suites.Plan("rulesets", [boot], must_be_quiet=False)
        command = arguments.command(["explain", rules.name], args, ["series", "loginuid"])
        return collect.collect(plan, builder, kernels, [ICOUNT], command=command)

    result, fewer = count(rules, steps), explain.trimmed(rules, layout)
    without = count(fewer, lineup.choose(args.base, [])) if fewer else None
    tables = [
        *explain.layout_tables(rules.name, layout),
        explain.cost_table(result, without),
        report.provenance(result),
    ]
    for each in tables:
        each.show()
    if args.markdown:
        cache.write(args.markdown, table.markdown(tables))
    return 0
