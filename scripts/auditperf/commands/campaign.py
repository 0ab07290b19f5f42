"""Prepare interleaved reboots of a bench host, or report on those that it has made.

This command reboots nothing: campaign.sh in the bundle does, on the bench host, when told to.
"""

import argparse
from functools import partial
from pathlib import Path

from auditperf.commands import options, report
from auditperf.commands.options import option
from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.kernel import packaging
from auditperf.series import catalog, sources
from auditperf.study import campaign


def _kernel(text: str) -> tuple[str, str]:
    name, _, release = text.rpartition("=")
    return name or release, release


_count = partial(option, type=options.positive, metavar="N")
_kernels = partial(option, exclusive="kernels", action="append")


class _Prepare(options.SelftestRequest):
    directory: Path = option(positional=True, type=Path)
    base: str = option(sources.DEFAULT_BASE, choices=sources.bases())
    series: list[str] | None = _kernels(
        required=True, help="the baseline and each step, from `auditperf package`"
    )
    step: list[str] | None = _kernels(
        help="the baseline and SERIES or SERIES/N, likewise; repeatable"
    )
    kernel: list[tuple[str, str]] | None = _kernels(
        type=_kernel,
        metavar="[NAME=]RELEASE",
        help="any installed kernel; repeatable, and the first is the baseline",
    )
    boots: int = _count(20, help="of each step (default: 20)")
    max_boots: int | None = _count(help="default: the plan and two retries a step")
    repeats: int = _count(5, help="of perf stat in each boot (default: 5)")
    events: str = option("", help="perf's events, instead of the usual ten")
    settle: int = option(60, type=int, metavar="SECONDS", help="after each boot (default: 60)")
    no_control: bool = option(False, help="do not boot the baseline twice")


class _Report(options.Request):
    directory: Path = option(positional=True, type=Path)
    output: Path | None = option(type=Path, metavar="DIR", help="default: the same directory")


class Request(_Prepare, _Report):
    action: str

    @classmethod
    def declare(cls, parser: argparse.ArgumentParser) -> None:
        add = parser.add_subparsers(required=True, dest="action").add_parser
        _Prepare.declare(add("prepare", help="make a directory to copy to the bench host"))
        _Report.declare(add("report", help="report on a directory that has been copied back"))


def _packaged(request: Request) -> list[tuple[str, str]]:
    steps = [
        step for name in request.series or () for step in catalog.load(request.base, name).steps
    ]
    steps += [catalog.step(request.base, name) for name in request.step or ()]
    return [
        (step.name, f"*{packaging.local_version(step)}")
        for step in dict.fromkeys([catalog.BASELINE, *steps])
    ]


def _prepare(request: Request) -> None:
    kernels = list(request.kernel or _packaged(request))
    if not request.no_control:
        kernels.insert(1, (campaign.CONTROL, kernels[0][1]))
    chosen = campaign.Schedule(
        kernels,
        request.boots,
        request.settle,
        request.repeats,
        request.events,
        request.selftest_arguments(),
        request.max_boots,
    )
    campaign.write_bundle(chosen, request.directory)
    ui.say(
        f"{request.directory} plans {len(chosen.order())} boots. Copy it to the bench host,"
        " install the kernels there, and as root run: sh campaign.sh check"
    )


def run(request: Request) -> int:
    if request.action == "prepare":
        _prepare(request)
        return 0
    returned = campaign.load(request.directory)
    report.remake(request.directory, request.output)
    if returned.short:
        raise Error(f"the report is incomplete: {returned.shortfall}")
    return 0
