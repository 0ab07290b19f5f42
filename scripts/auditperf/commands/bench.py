"""Measure what audit adds to a syscall, on the baseline and on each series.

The suites are: steps (each patch, counted and timed), scaling (against the rule count, and
loading), matching (a rule for the very call, quiet and recorded), rulesets (rule files by
syscall) and worst (many rules on one file, and the dearest change of a rule).
"""

import argparse
import math
import tempfile
from functools import partial
from pathlib import Path

from auditperf import cache, options, rulefile, selftest, series, ui
from auditperf.bench import arguments, collect, lineup, methods, report, samples, suites
from auditperf.bench.lineup import Builder
from auditperf.bench.methods import Method
from auditperf.errors import Error
from auditperf.guest.qemu import kvm_works
from auditperf.rulefile.reader import MAX_RULES

_DEFAULT_SERIES = ["tuning", "index"]
_EACH_UP_TO = 3
# For each option that only some suites take: those suites, and whether they take several values.
_TAKEN_BY = {
    "rules": {"steps": False, "rulesets": True},
    "rule_count": {"steps": False, "scaling": True},
    "syscall": {"steps": False, "scaling": False, "rulesets": True},
    "loginuid": {"steps": False, "scaling": False, "rulesets": False},
    "method": {"steps": True},
    "boots": {"steps": False},
}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser)
    many = partial(parser.add_argument, nargs="+", action="extend")
    many("--suite", choices=suites.SUITES, help="what to measure (default: steps)")
    many(
        "--series",
        metavar="SERIES",
        help="names, directories, or SERIES/N for one step "
        "(default: tuning and index; for scaling, the peers too)",
    )
    parser.add_argument(
        "--each",
        action="store_true",
        help=f"measure every patch (default: only in steps, for a series of up to {_EACH_UP_TO})",
    )
    many("--rules", type=Path, metavar="FILE", help="auditctl rule files or rules.d directories")
    rulefile.add_option(parser)
    many(
        "--rule-count",
        type=arguments.whole(MAX_RULES),
        metavar="N",
        help=f"how many built-in rules to load instead (default: {suites.STUDY_RULES})",
    )
    many("--syscall", choices=selftest.SYSCALLS, help="default: getpid; for rulesets, all")
    parser.add_argument(
        "--loginuid", type=arguments.login_uid, metavar="UID", help="the measured task's login uid"
    )
    many("--method", choices=methods.METHODS, help="default: all that work here")
    parser.add_argument(
        "--boots",
        type=options.positive,
        metavar="N",
        help=f"timed boots for each step (default: {collect.DEFAULT_BOOTS})",
    )
    parser.add_argument(
        "--fresh", action="store_true", help="reuse no count, and resume no interrupted timings"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for samples and reports (default: in the cache)"
    )


def run(args: argparse.Namespace) -> int:
    args.suite = list(dict.fromkeys(args.suite or ["steps"]))
    _check(args)
    rule_sets = [arguments.rule_set(path, args) for path in args.rules or ()]
    if len({rules.name for rules in rule_sets}) < len(rule_sets):
        raise Error("two rule files have the same name, so the report could not tell them apart")
    lineups = {suite: _lineup(args, suite) for suite in args.suite}
    out = args.out or cache.area("reports") / f"bench-{args.base}"
    out.mkdir(parents=True, exist_ok=True)
    # Find out now, and not after the builds, if it is not writable.
    tempfile.TemporaryFile(dir=out).close()
    builder = arguments.builder(args)

    for suite in args.suite:
        if suite == "rulesets" and not rule_sets:
            rule_sets = [suites.packaged_stig()]
        choices = suites.Choices(
            rule_sets if args.rules or suite == "rulesets" else (),
            args.rule_count or (),
            list(dict.fromkeys(args.syscall or ())),
            args.loginuid,
        )
        result = collect.collect(
            suites.SUITES[suite](choices),
            builder,
            lineups[suite],
            _methods(args, builder, choices.syscall) if suite == "steps" else [methods.ICOUNT],
            boots=args.boots or collect.DEFAULT_BOOTS,
            fresh=args.fresh,
            command=arguments.command(["bench"], args, ["suite", "series", "each", *_TAKEN_BY]),
        )
        report.make(samples.save(result, out), out)
    return 0


def _check(args: argparse.Namespace) -> None:
    for name, takers in _TAKEN_BY.items():
        value, option = getattr(args, name), f"--{name.replace('_', '-')}"
        if value is None or (name, value) == ("method", ["icount"]):
            continue
        for suite in args.suite:
            if suite not in takers:
                raise Error(f"{option} is for --suite {' or '.join(takers)}, not {suite}")
            if isinstance(value, list) and len(value) > 1 and not takers[suite]:
                other = next(other for other, several in takers.items() if several)
                raise Error(f"--suite {suite} takes one {option}; --suite {other} takes several")
    if args.rules and args.rule_count:
        raise Error("give --rules or --rule-count, not both")
    if "uml" in (args.method or ()) and set(args.syscall or ()) - {*methods.MODULE_SYSCALLS}:
        raise Error(f"--method uml times only {' and '.join(methods.MODULE_SYSCALLS)}")


def _lineup(args: argparse.Namespace, suite: str) -> lineup.Lineup:
    peers = [name for name in series.names(args.base) if name.startswith("peer-")]
    names = args.series or _DEFAULT_SERIES + (peers if suite == "scaling" else [])
    each_up_to = math.inf if args.each else _EACH_UP_TO if suite == "steps" else 0
    return lineup.choose(args.base, names, each_up_to)


def _methods(args: argparse.Namespace, builder: Builder, syscall: str) -> list[Method]:
    chosen = [m for name, m in methods.METHODS.items() if name in (args.method or [name])]
    if methods.KVM in chosen and not kvm_works(builder.build(series.BASELINE, methods.KVM.profile)):
        if args.method:
            raise Error("--method kvm needs a working KVM, and the trial boot failed")
        chosen.remove(methods.KVM)
    if methods.UML in chosen and syscall not in methods.MODULE_SYSCALLS:
        ui.say(f"leaving out uml: its module cannot look up a name as {syscall} does")
        chosen.remove(methods.UML)
    return chosen
