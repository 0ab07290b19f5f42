"""Build one step, and print the directory that holds its image."""

import argparse

from auditperf import given, options
from auditperf.build import kconfig


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser)
    options.add_step(parser)
    options.add_profile(parser, "bench", list(kconfig.PROFILES))
    parser.add_argument(
        "--refresh", action="store_true", help="first fetch the base's current point release"
    )


def run(args: argparse.Namespace) -> int:
    print(given.kernel(args, args.step, args.profile, refresh=args.refresh).path)
    return 0
