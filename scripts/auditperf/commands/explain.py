"""Say which lines of a rule file every syscall pays for, and count the cost stock and patched."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from auditperf import cache, options, rulefile, selftest, series, ui
from auditperf.bench import arguments, collect, explain, lineup, report, suites, table
from auditperf.bench.methods import ICOUNT
from auditperf.bench.samples import Result
from auditperf.rulefile import RuleSet, guesses


def _syscall(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a syscall")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="a rule file, a rules.d directory, or saved `auditctl -l` output"
    )
    rulefile.add_option(parser)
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
    parser.set_defaults(suite=["rulesets"])


def run(args: argparse.Namespace) -> int:
    rules = arguments.rule_set(args.file, args)
    steps = lineup.choose(args.base, args.series or ["index"])
    builder = arguments.builder(args)
    stock = builder.build(series.BASELINE, ICOUNT.profile)
    with ui.progress(f"loading {rules.name}"):
        layout = explain.inspect(stock, rules, args.syscall or ["openat"])

    def count(
        which: RuleSet, kernels: lineup.Lineup, calls: Sequence[str] = selftest.SYSCALLS
    ) -> Result:
        boot = suites.every_call(which, calls, args.loginuid)
        plan = suites.Plan("rulesets", [boot], must_be_quiet=False)
        command = arguments.command(["explain", rules.name], args, ["series", "loginuid"])
        return collect.collect(plan, builder, kernels, [ICOUNT], command=command)

    result, fewer = count(rules, steps), explain.trimmed(rules, layout)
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
        report.provenance(result),
    ]
    for each in tables:
        each.show()
    if args.markdown:
        cache.write(args.markdown, table.markdown(tables))
    return 0
