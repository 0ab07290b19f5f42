"""Measure what audit costs whole workloads, on the baseline and on each series.

The suites are: programs (perf bench, dd, tar and make, counted, with the error of `estimate`), rate
(percent lost against syscall rate and working set), cold (real nanoseconds after the caches
were emptied, and the loss modelled from them), contention (two CPUs in one directory), events
(real nanoseconds for a recorded call) and intake (an event's way to a log, by auditd and by eBPF).
"""

import argparse
from functools import partial
from pathlib import Path

from auditperf import given, options
from auditperf.core.errors import Error
from auditperf.guest.qemu import kvm_works
from auditperf.measure import cold, contention, events, intake, lineup, methods, rate, real
from auditperf.measure.workload import Workload
from auditperf.report import views
from auditperf.samples import store, workloads
from auditperf.samples.workloads import Run

_SUITES = ("programs", "rate", "cold")
# Each of these builds a kind of kernel of its own, or needs more of the host.
_ON_REQUEST = {"contention": contention.measure, "events": events.measure, "intake": intake.measure}
_MEASURING = ["suite", "series", "program", "rules", "loginuid", "kvm", "boots"]


def _named_file(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=FILE")
    return name, options.existing_file(path)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_guest(parser)
    options.add_profile(parser, "production")
    add, many = parser.add_argument, partial(parser.add_argument, nargs="+", action="extend")
    many("--suite", choices=[*_SUITES, *_ON_REQUEST], help=f"default: {' '.join(_SUITES)}")
    options.add_series(parser)
    many("--program", choices=real.known(), help="for programs (default: all)")
    add("--rules", type=Path, metavar="FILE", help="auditctl rules (default: the kselftest's 37)")
    options.add_loginuid(parser, "the workload's login uid")
    add("--kvm", action="store_true", help="time the rate suite on KVM instead of counting")
    options.add_boots(parser)
    options.add_out(parser)

    instead = parser.add_argument_group("instead of measuring").add_mutually_exclusive_group()
    instead.add_argument(
        "--report",
        nargs="+",
        type=options.existing_file,
        metavar="FILE",
        help=f"make the reports of *{store.SUFFIXES[Run]} files again, beside them",
    )
    instead.add_argument(
        "--from-host",
        nargs="+",
        type=_named_file,
        metavar="NAME=FILE",
        help=f"report audit_rate's output for each kernel; {workloads.NONE}=FILE had no context",
    )


def run(args: argparse.Namespace) -> int:
    asked = [name for name in _MEASURING if getattr(args, name) not in (None, False)]
    if asked and (args.report or args.from_host):
        raise Error(f"--{asked[0]} is for measuring, not for --report or --from-host")
    if args.report:
        for path in args.report:
            views.make(path, args.out or path.parent, Run)
    elif args.from_host:
        result, out = workloads.from_host(args.from_host), given.out(args, "workloads-host")
        views.make(store.save(result, out), out)
    else:
        _measure(args)
    return 0


def _measure(args: argparse.Namespace) -> None:
    suites = list(dict.fromkeys(args.suite or _SUITES))
    for option, suite in (("program", "programs"), ("kvm", "rate")):
        if getattr(args, option) and suite not in suites:
            raise Error(f"--{option} is for --suite {suite}")
    rules = given.measurable(args.rules, args, [args.loginuid], forks=True) if args.rules else None
    steps = lineup.choose(args.base, args.series or ["tuning", "index"])
    out = given.out(args, f"workloads-{args.base}")
    setting = given.setting(
        args, steps, args.profile, given.command(["workloads"], args, _MEASURING)
    )
    if args.kvm and not kvm_works(setting.builder.build(steps.steps[0], setting.profile)):
        raise Error("--kvm needs a working KVM, and the trial boot failed")

    workload = Workload(setting, rules, args.loginuid)
    if "contention" in suites:
        contention.check(workload)
    if "intake" in suites:
        intake.check()
    for suite in suites:
        if suite == "programs":
            chosen = [p for name, p in real.known().items() if name in (args.program or [name])]
            calls = real.single_calls(workload)
            result = real.measure(workload, chosen, calls)
            views.make(store.save(calls, out), out)
        elif suite == "rate":
            result = rate.measure(workload, methods.KVM if args.kvm else methods.ICOUNT)
        else:
            result = {"cold": cold.measure, **_ON_REQUEST}[suite](workload)
        views.make(store.save(result, out), out)
