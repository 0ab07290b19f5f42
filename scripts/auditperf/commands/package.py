"""Build a .deb or .rpm kernel for the baseline and each step of a series.

Each has its own version, such as 5.10.223-auditperf-tuning-2. Nothing is installed.
"""

import argparse
from pathlib import Path

from auditperf import given, options
from auditperf.build import kconfig, kernel
from auditperf.build.kernel import Builder
from auditperf.core import cache, hostcheck
from auditperf.core.errors import Error
from auditperf.source import series
from auditperf.trees import packaging


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--series", help="the baseline and every step of this series")
    which.add_argument("--step", action="append", help="baseline, SERIES or SERIES/N; repeatable")
    parser.add_argument("--format", action="append", choices=packaging.FORMATS, required=True)
    parser.add_argument("--module", action="store_true", help="enable the benchmark module")
    parser.add_argument(
        "--profile",
        choices=[name for name, kind in kconfig.PROFILES.items() if kind.arch != "um"],
        help="package a guest's kernel, which has no drivers for a real machine",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("packages"),
        metavar="DIRECTORY",
        help="(default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    if not (args.config or args.profile):
        raise Error("a real machine needs its own drivers: give --config /boot/config-$(uname -r)")
    if args.series:
        steps = [series.BASELINE, *series.load(args.base, args.series).steps]
    else:
        steps = [series.step(args.base, name) for name in args.step]
    if len({packaging.local_version(step) for step in steps}) != len(steps):
        raise Error("two of the steps would have the same version; rename or drop one")
    hostcheck.require("build", *args.format, *["config"] * bool(args.config))
    source = given.source(args)
    for step in steps:  # meet a conflict now, not after the baseline's build
        kernel.overlay(source, step)
    if args.profile:
        profile = Builder(source, args.cc, args.config).profile(kconfig.PROFILES[args.profile])
    else:
        profile = packaging.host_profile(args.config, args.cc, module=args.module)
    args.output.mkdir(parents=True, exist_ok=True)
    for step in steps:
        for kind in dict.fromkeys(args.format):
            built = packaging.build(source, step, profile, kind)
            for path in built.files:
                cache.write(args.output / path.name, path.read_bytes())
                print(f"{built.release}  {args.output / path.name}", flush=True)
    return 0
