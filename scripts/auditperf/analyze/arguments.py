"""Command-line options that `analyze` and `profile` share."""

import argparse
from pathlib import Path

from auditperf import rulefile
from auditperf.analyze import geometry, profile
from auditperf.analyze.geometry import Geometry
from auditperf.errors import Error
from auditperf.rulefile import reader, silence


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rules",
        metavar="FILE|N",
        default=str(profile.STUDY_RULES),
        help="an auditctl rule file, or a number of the kselftest's rules (default: %(default)s)",
    )
    rulefile.add_option(parser)
    parser.add_argument(
        "--cache",
        type=geometry.parse,
        action="append",
        metavar="L1D",
        help="a cache to model: skylake-x, ice-lake or KIB:WAYS[:LINE]; may be repeated "
        "(default: the first two)",
    )


def rules(args: argparse.Namespace) -> profile.Rules:
    if not args.rules.isdecimal():
        given = rulefile.given(Path(args.rules), args)
        silence.check_tasks(given, [None])
        return given
    if int(args.rules) > reader.MAX_RULES:
        raise Error(f"{args.rules} rules are more than the limit of {reader.MAX_RULES:,}")
    return int(args.rules)


def geometries(args: argparse.Namespace) -> list[Geometry]:
    return list(dict.fromkeys(args.cache or geometry.DEFAULT))
