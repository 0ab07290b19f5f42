"""Build a .deb or .rpm kernel for the baseline and each step of a series.

Each has its own version, such as 5.15.0-185.195.b3f09c2-auditperf-tuning-2, which the vendor's next
update outranks. Nothing is installed. For the series daemon it builds Debian's own audit packages,
with the whole series added.
"""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import cache
from auditperf.core.errors import Error
from auditperf.kernel import auditd, build, kconfig, packaging
from auditperf.series import catalog, sources


def _release(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+[\w.+]*-[\w.+-]*\w", text, re.A):
        raise argparse.ArgumentTypeError(f"{text!r} is not a release such as 5.15.0-300.163.el9uek")
    return text


class Request(options.SeriesRequest, options.BuildRequest):
    NATIVE_ONLY = "package builds with this machine's own packaging tools and libraries"

    series: str | None = option(exclusive="what", help="the baseline and every step of this series")
    step: list[str] | None = option(
        exclusive="what", action="append", help="baseline, SERIES or SERIES/N; repeatable"
    )
    format: list[str] = option(action="append", choices=packaging.FORMATS, required=True)
    release: str | None = option(
        type=_release,
        help="the vendor's name for this source (default: what the tree or the config says)",
    )
    module: bool = option(False, help="enable the benchmark module")
    profile: str | None = option(
        choices=[name for name, kind in kconfig.PROFILES.items() if not kind.uml],
        help="package a guest's kernel, which has no drivers for a real machine",
    )
    output: Path = option(
        Path("packages"), type=Path, metavar="DIRECTORY", help="(default: %(default)s)"
    )

    def series_names(self) -> Sequence[str]:
        return [self.series] if self.series else self.step or []


def _package_auditd(request: Request) -> None:
    if request.config or request.profile or request.release or request.module:
        raise Error("--config, --profile, --release and --module are for a kernel")
    if "rpm" in request.format:
        raise Error("auditd is packaged as .deb only; docs/daemon.md has the steps for an .rpm")
    if not request.series_names():
        raise Error("give --series or --step")
    steps = [catalog.step(request.base, name) for name in request.series_names()]
    request.output.mkdir(parents=True, exist_ok=True)
    for step in steps:
        for path in auditd.debian_packages(sources.get(request.base, request.source), step):
            cache.write(request.output / path.name, path.read_bytes())
            print(request.output / path.name, flush=True)


def run(request: Request) -> int:
    if sources.is_audit(request.base):
        _package_auditd(request)
        return 0
    if request.series:
        steps = [catalog.BASELINE, *catalog.load(request.base, request.series).steps]
    elif request.step:
        steps = [catalog.step(request.base, name) for name in request.step]
    else:
        raise Error("give --series or --step")
    if len({packaging.local_version(step) for step in steps}) != len(steps):
        raise Error("two of the steps would have the same version; rename or drop one")
    if not (request.config or request.profile):
        raise Error("a real machine needs its own drivers: give --config /boot/config-$(uname -r)")
    builder = request.builder(*request.format)
    for step in steps:  # meet a conflict now, not after the baseline's build
        build.overlay(builder.source, step)
    if request.profile:
        profile = builder.profile(kconfig.PROFILES[request.profile])
    else:
        assert request.config
        profile = packaging.host_profile(request.config, request.cc, module=request.module)
    vendor = request.release or packaging.vendor_release(builder.source.path, profile.start())
    request.output.mkdir(parents=True, exist_ok=True)
    for step in steps:
        for kind in dict.fromkeys(request.format):
            release, files = packaging.build_package(builder.source, step, profile, kind, vendor)
            for path in files:
                cache.write(request.output / path.name, path.read_bytes())
                print(f"{release}  {request.output / path.name}", flush=True)
    return 0
