"""Prepare interleaved reboots of a bench host, or report on those that it has made.

This command reboots nothing: campaign.sh in the bundle does, on the bench host, when told to.
"""

import argparse
from functools import partial
from pathlib import Path

from auditperf import given, options
from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.measure import bundle as plan
from auditperf.report import campaign as report
from auditperf.report import document
from auditperf.samples import campaign as collected
from auditperf.source import series, sources
from auditperf.trees import packaging


def _kernel(text: str) -> tuple[str, str]:
    name, _, release = text.rpartition("=")
    return name or release, release


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action")
    new = actions.add_parser("prepare", help="make a directory to copy to the bench host")
    new.add_argument("directory", type=Path)
    new.add_argument("--base", choices=sources.bases(), default=options.DEFAULT_BASE)
    which = new.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "--series", action="append", help="the baseline and each step, from `auditperf package`"
    )
    which.add_argument(
        "--step", action="append", help="the baseline and SERIES or SERIES/N, likewise; repeatable"
    )
    which.add_argument(
        "--kernel",
        action="append",
        type=_kernel,
        metavar="[NAME=]RELEASE",
        help="any installed kernel; repeatable, and the first is the baseline",
    )
    count = partial(new.add_argument, type=options.positive, metavar="N")
    count("--boots", default=20, help="of each step (default: 20)")
    count("--max-boots", help="default: the plan and two retries a step")
    count("--repeats", default=5, help="of perf stat in each boot (default: 5)")
    new.add_argument("--events", default="", help="perf's events, instead of the usual ten")
    new.add_argument(
        "--settle", type=int, default=60, metavar="SECONDS", help="after each boot (default: 60)"
    )
    new.add_argument("--no-control", action="store_true", help="do not boot the baseline twice")
    options.add_selftest(new)

    done = actions.add_parser("report", help="report on a directory that has been copied back")
    done.add_argument("directory", type=Path)
    done.add_argument("--output", type=Path, metavar="DIR", help="default: the same directory")


def _packaged(args: argparse.Namespace) -> list[tuple[str, str]]:
    steps = [step for name in args.series or () for step in series.load(args.base, name).steps]
    steps += [series.step(args.base, name) for name in args.step or ()]
    return [
        (step.name, f"*{packaging.local_version(step)}")
        for step in dict.fromkeys([series.BASELINE, *steps])
    ]


def _prepare(args: argparse.Namespace) -> None:
    kernels = list(args.kernel or _packaged(args))
    if not args.no_control:
        kernels.insert(1, (collected.CONTROL, kernels[0][1]))
    arguments = given.selftest(args)
    chosen = plan.Plan(
        kernels, args.boots, args.settle, args.repeats, args.events, arguments, args.max_boots
    )
    plan.write_bundle(chosen, args.directory)
    ui.say(
        f"{args.directory} plans {len(chosen.order())} boots. Copy it to the bench host,"
        " install the kernels there, and as root run: sh campaign.sh check"
    )


def run(args: argparse.Namespace) -> int:
    if args.action == "prepare":
        _prepare(args)
        return 0
    campaign, output = collected.load(args.directory), args.output or args.directory
    document.write(report.document(campaign), output)
    if campaign.short:
        raise Error(f"the report is incomplete: {report.shortfall(campaign)}")
    return 0
