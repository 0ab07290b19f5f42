"""Show what one syscall costs, function by function.

The counts are exact, and come from a QEMU plugin in a guest. With --samples it shows instead what
perf-record.sh sampled on a host.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from auditperf import kconfig, kernel, options, selftest, series
from auditperf.analyze import arguments, geometry, profile, sampled
from auditperf.analyze.plugin import Counts
from auditperf.bench.table import Table
from auditperf.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser)
    parser.add_argument(
        "--step", default="baseline", help="baseline, SERIES or SERIES/N (default: %(default)s)"
    )
    parser.add_argument(
        "--syscall",
        choices=selftest.SYSCALLS,
        action="append",
        help="may be repeated (default: getpid)",
    )
    arguments.add(parser)
    parser.add_argument("--path", help="the file to read, stat or open; the guest creates it")
    parser.add_argument("--all", action="store_true", help="list the functions audit adds 0 to")
    parser.add_argument(
        "--annotate",
        action="append",
        default=[],
        metavar="FUNCTION",
        help="print its disassembly with the count of each instruction; may be repeated",
    )
    parser.add_argument(
        "--samples",
        type=Path,
        nargs="+",
        metavar="DIR",
        help=f"boot nothing: compare results of {str(sampled.SCRIPT).replace('%', '%%')}",
    )


def _table(
    title: str, found: profile.Profile, caches: Sequence[geometry.Geometry], *, everything: bool
) -> Table:
    def row(name: str, counts: Counts, without: Counts) -> list[str]:
        added = counts.instructions - without.instructions
        misses = counts.misses or (0,) * len(caches)
        rest = (counts.repeats, counts.branches, counts.taken, counts.loads, counts.stores)
        return [name, *(f"{n:,}" for n in (counts.instructions, added, *rest, *misses))]

    audited, unaudited = found.audited.functions(), found.unaudited.functions()
    rows = [
        row(name, audited.get(name, Counts()), unaudited.get(name, Counts()))
        for name in audited | unaudited
    ]
    rows = [cells for cells in rows if everything or cells[2] != "0"]
    rows.append(row("whole call", found.audited.total, found.unaudited.total))
    counted = ["instructions", "added", "rep", "branches", "taken", "loads", "stores"]
    notes = [
        f"Counted by a QEMU plugin. {found.audited.agreeing} of {profile.CALLS} calls agreed.",
        "added: over a task with no audit context. rep: rounds of string instructions after the "
        "first, which count as instructions here and under -icount, but not on hardware.",
        f"Misses are modelled, for {' and '.join(cache.label for cache in caches)}.",
    ]
    return Table(title, ["function", *counted, *(f"{c.name} misses" for c in caches)], rows, notes)


def run(args: argparse.Namespace) -> int:
    if args.samples:
        sampled.table([sampled.load(directory) for directory in args.samples]).show()
        return 0
    if args.path is not None and not args.path.startswith("/"):
        raise Error(f"--path must be absolute, and {args.path!r} is not")
    rules, caches = arguments.rules(args), arguments.geometries(args)
    step = series.step(args.base, args.step)
    built = kernel.build(options.source(args), step, options.profile(args, kconfig.BENCH))
    found = profile.measure(built, rules, args.syscall or ["getpid"], caches, args.path)
    for syscall, result in found.items():
        title = f"One {syscall} on {args.base} {step.name} under {profile.describe(rules)}"
        _table(title, result, caches, everything=args.all).show()
        for function in args.annotate:
            print(*result.audited.annotate(function), "", sep="\n")
    return 0
