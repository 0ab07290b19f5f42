"""Measure what audit costs whole workloads, on the baseline and on each series.

The suites are: programs (perf bench, dd and tar, counted, with the error of `estimate`), rate
(percent lost against syscall rate and working set) and cold (real nanoseconds after the caches
were emptied, and the loss modelled from them).
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from auditperf import cache, options, rulefile
from auditperf.bench import arguments, collect, lineup, methods, samples
from auditperf.errors import Error
from auditperf.guest.qemu import kvm_works
from auditperf.workloads import cold, rate, real, report, stored
from auditperf.workloads.setting import Setting

_MEASURING = ["suite", "series", "program", "rules", "loginuid", "kvm", "boots"]


def _named_file(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=FILE")
    return name, options.existing_file(path)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser)
    add, many = parser.add_argument, partial(parser.add_argument, nargs="+", action="extend")
    many("--suite", choices=report.SUITES, help="default: all")
    many(
        "--series", metavar="SERIES", help="names, directories or SERIES/N (default: tuning index)"
    )
    many("--program", choices=real.known(), help="for programs (default: all)")
    add("--rules", type=Path, metavar="FILE", help="auditctl rules (default: the kselftest's 37)")
    rulefile.add_option(parser)
    add("--loginuid", type=arguments.login_uid, metavar="UID", help="the workload's login uid")
    add("--kvm", action="store_true", help="time the rate suite on KVM instead of counting")
    boots = f"timed boots for each step (default: {collect.DEFAULT_BOOTS})"
    add("--boots", type=options.positive, metavar="N", help=boots)
    add("--out", type=Path, metavar="DIR", help="for samples and reports (default: in the cache)")

    instead = parser.add_argument_group("instead of measuring").add_mutually_exclusive_group()
    instead.add_argument(
        "--report",
        nargs="+",
        type=options.existing_file,
        metavar="FILE",
        help=f"make the tables and plots of *{stored.SUFFIX} files again, beside them",
    )
    instead.add_argument(
        "--from-host",
        nargs="+",
        type=_named_file,
        metavar="NAME=FILE",
        help=f"report audit_rate's output for each kernel; {rate.NONE}=FILE had no audit context",
    )


def run(args: argparse.Namespace) -> int:
    given = [name for name in _MEASURING if getattr(args, name) not in (None, False)]
    if given and (args.report or args.from_host):
        raise Error(f"--{given[0]} is for measuring, not for --report or --from-host")
    if args.report:
        for path in args.report:
            report.make(path, args.out or path.parent)
    elif args.from_host:
        out = args.out or cache.area("reports") / "workloads-host"
        report.make(stored.save(rate.from_host(args.from_host), out), out)
    else:
        _measure(args, args.out or cache.area("reports") / f"workloads-{args.base}")
    return 0


def _measure(args: argparse.Namespace, out: Path) -> None:
    suites = list(dict.fromkeys(args.suite or report.SUITES))
    for option, suite in (("program", "programs"), ("kvm", "rate")):
        if getattr(args, option) and suite not in suites:
            raise Error(f"--{option} is for --suite {suite}")
    rules = arguments.rule_set(args.rules, args, forks=True) if args.rules else None
    steps = lineup.choose(args.base, args.series or ["tuning", "index"])
    out.mkdir(parents=True, exist_ok=True)
    # An unwritable directory must show before the builds.
    tempfile.TemporaryFile(dir=out).close()
    command = arguments.command(["workloads"], args, _MEASURING)
    boots = args.boots or collect.DEFAULT_BOOTS
    setting = Setting(arguments.builder(args), steps, rules, args.loginuid, boots, command)
    if args.kvm and not kvm_works(setting.builder.build(steps.steps[0], methods.KVM.profile)):
        raise Error("--kvm needs a working KVM, and the trial boot failed")

    for suite in suites:
        if suite == "programs":
            chosen = [p for name, p in real.known().items() if name in (args.program or [name])]
            calls = real.single_calls(setting)
            result = real.measure(setting, chosen, calls)
            samples.save(calls, out)
        elif suite == "rate":
            result = rate.measure(setting, methods.KVM if args.kvm else methods.ICOUNT)
        else:
            result = cold.measure(setting)
        report.make(stored.save(result, out), out)
