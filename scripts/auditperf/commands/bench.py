"""Measure what audit adds to a syscall, on the baseline and on each series.

The suites are: steps (each patch, counted and timed), scaling (against the rule count, and
loading), matching (a rule for the very call, quiet and recorded), rulesets (rule files by
syscall), calls (every kind of call, quiet and recorded, with locked instructions and shared
writes) and worst (many rules on one file, and the dearest change of a rule).
"""

import argparse
import math
from functools import partial
from pathlib import Path

from auditperf import given, options
from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.guest.qemu import kvm_works
from auditperf.measure import calls, collect, lineup, methods, suites
from auditperf.measure.methods import Method
from auditperf.measure.setting import Setting
from auditperf.report import views
from auditperf.rulefile.reader import MAX_RULES
from auditperf.samples import store
from auditperf.samples.calls import CALLS, PLAIN
from auditperf.samples.records import STUDY_RULES
from auditperf.source import series

_EACH_UP_TO = 3
# Where the rules land moves a boot by about 3%, and the control has to come within 1.5%.
_BOOTS = 60
# These measure rule files, on the production profile unless told otherwise.
_OF_FILES = ("rulesets", "calls")
# For each option that only some suites take: those suites, and whether they take several values.
_TAKEN_BY = {
    "rules": {"steps": False, "rulesets": True, "calls": False},
    "rule_count": {"steps": False, "scaling": True},
    "syscall": {"steps": False, "scaling": False, "rulesets": True, "calls": True},
    "loginuid": {"steps": False, "scaling": False, "rulesets": False, "calls": False},
    "method": {"steps": True},
    "boots": {"steps": False},
}
_HOOKS = [name for name, call in CALLS.items() if call.hooks]


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_guest(parser)
    options.add_profile(parser, "production for rulesets and calls, else bench")
    many = partial(parser.add_argument, nargs="+", action="extend")
    many("--suite", choices=[*suites.SUITES, "calls"], help="what to measure (default: steps)")
    options.add_series(parser, "tuning index; for scaling, the peers too")
    parser.add_argument(
        "--each",
        action="store_true",
        help=f"measure every patch (default: only in steps, for a series of up to {_EACH_UP_TO})",
    )
    many("--rules", type=Path, metavar="FILE", help="auditctl rule files or rules.d directories")
    many(
        "--rule-count",
        type=options.whole(MAX_RULES),
        metavar="N",
        help=f"how many built-in rules to load instead (default: {STUDY_RULES})",
    )
    many("--syscall", choices=CALLS, help="default: getpid; for rulesets and calls, all")
    options.add_loginuid(parser)
    many("--method", choices=methods.METHODS, help="default: all that work here")
    options.add_boots(parser, _BOOTS)
    parser.add_argument(
        "--fresh", action="store_true", help="reuse no count, and resume no interrupted timings"
    )
    options.add_out(parser)


def run(args: argparse.Namespace) -> int:
    args.suite = list(dict.fromkeys(args.suite or ["steps"]))
    _check(args)
    loginuids = [args.loginuid]
    if set(args.suite) & set(_OF_FILES):
        loginuids = [None, suites.LOGINUID if args.loginuid is None else args.loginuid]
    rule_sets = [given.measurable(path, args, loginuids) for path in args.rules or ()]
    if len({rules.name for rules in rule_sets}) < len(rule_sets):
        raise Error("two rule files have the same name, so the report could not tell them apart")
    lineups = {suite: _lineup(args, suite) for suite in args.suite}
    out = given.out(args, f"bench-{args.base}")
    command = given.command(["bench"], args, ["suite", "series", "each", *_TAKEN_BY])

    for suite, steps in lineups.items():
        of_files = suite in _OF_FILES
        kind = args.profile or ("production" if of_files else "bench")
        setting = given.setting(args, steps, kind, command)
        choices = suites.Choices(
            rule_sets or ([suites.packaged_stig()] if of_files else []),
            args.rule_count or (),
            list(dict.fromkeys(args.syscall or ())),
            args.loginuid,
        )
        if suite == "calls":
            result = calls.measure(choices, setting)
        else:
            how = _methods(args, setting, choices.syscall) if suite == "steps" else [methods.ICOUNT]
            result = collect.collect(suites.SUITES[suite](choices), setting, how)
        views.make(store.save(result, out), out)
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
    for name in args.syscall or ():
        if name not in PLAIN and args.suite != ["calls"]:
            raise Error(f"--syscall {name} is for --suite calls")
        if CALLS[name].production and args.profile == "bench":
            raise Error(f"--syscall {name} needs --profile production")
        if "uml" in (args.method or ()) and name not in _HOOKS:
            raise Error(f"--method uml times only {', '.join(_HOOKS)}")


def _lineup(args: argparse.Namespace, suite: str) -> lineup.Lineup:
    peers = [name for name in series.names(args.base) if name.startswith("peer-")]
    names = args.series or ["tuning", "index", *peers * (suite == "scaling")]
    each_up_to = math.inf if args.each else _EACH_UP_TO if suite == "steps" else 0
    return lineup.choose(args.base, names, each_up_to)


def _methods(args: argparse.Namespace, setting: Setting, syscall: str) -> list[Method]:
    chosen = [m for name, m in methods.METHODS.items() if name in (args.method or [name])]
    if methods.KVM in chosen and not kvm_works(
        setting.builder.build(series.BASELINE, setting.profile)
    ):
        if args.method:
            raise Error("--method kvm needs a working KVM, and the trial boot failed")
        chosen.remove(methods.KVM)
    if methods.UML in chosen and syscall not in _HOOKS:
        ui.say(f"leaving out uml: its module cannot look up a name as {syscall} does")
        chosen.remove(methods.UML)
    return chosen
