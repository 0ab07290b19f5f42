"""Check that a series applies, passes checkpatch and adds no warning after any patch.

The warnings are those of W=1 and sparse, on the objects that each patch touches.
"""

import argparse
from collections.abc import Iterator

from auditperf import given, options
from auditperf.core import hostcheck
from auditperf.core.errors import Error
from auditperf.source import series
from auditperf.trees import checking, patchcheck, portability
from auditperf.trees.findings import Finding


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_base(parser)
    parser.add_argument("--series", required=True, help="a series of the base, or a directory")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument("--quick", action="store_true", help="compile nothing")
    depth.add_argument(
        "--portability",
        action="store_true",
        help="also compile with CONFIG_AUDITSYSCALL=n, with clang, and for i386 and arm64",
    )
    parser.add_argument("--sparse", default="sparse", metavar="PATH", help="the sparse to use")
    parser.add_argument(
        "--no-sparse", dest="sparse", action="store_const", const=None, help="leave sparse out"
    )
    parser.add_argument("--clang", metavar="PATH", help="the clang to use (default: the newest)")


def _findings(args: argparse.Namespace) -> Iterator[Finding]:
    chosen = series.load(args.base, args.series)
    source = given.source(args)
    has_clang = args.portability and (args.clang or portability.has_clang_for(source.path))
    hostcheck.require(
        "git",
        *["check"] * (args.sparse == "sparse" and not args.quick),
        *["portability"] * args.portability,
        have=["clang"] if has_clang else [],
    )
    yield (applying := patchcheck.applies(source.path, chosen))
    if applying.problems:
        return
    yield from checking.style(source, chosen)
    if not args.quick:
        yield from checking.warnings(source, chosen, args.sparse)
    if args.portability:
        clang = args.clang or portability.newest_clang()
        yield from portability.check(source, chosen.steps[-1], clang)


def run(args: argparse.Namespace) -> int:
    failed = []
    for finding in _findings(args):
        print(finding, flush=True)
        failed.append(bool(finding.problems))
    if any(failed):
        raise Error(f"{sum(failed)} of {len(failed)} checks failed")
    return 0
