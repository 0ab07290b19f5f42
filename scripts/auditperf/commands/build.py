"""Build one step, and print the directory that holds its image."""

import argparse

from auditperf import kconfig, kernel, options, series


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser)
    parser.add_argument(
        "--step", default="baseline", help="baseline, SERIES or SERIES/N (default: %(default)s)"
    )
    parser.add_argument("--profile", choices=kconfig.PROFILES, default="bench")
    parser.add_argument(
        "--refresh", action="store_true", help="first fetch the base's current point release"
    )


def run(args: argparse.Namespace) -> int:
    step = series.step(args.base, args.step)
    source = options.source(args, refresh=args.refresh)
    print(kernel.build(source, step, options.profile(args, kconfig.PROFILES[args.profile])).path)
    return 0
