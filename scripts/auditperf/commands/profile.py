"""Show what one syscall costs, function by function.

The counts are exact, and come from a QEMU plugin in a guest. With --samples it shows instead what
perf-record.sh sampled on a host.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from auditperf import given, options
from auditperf.core import data
from auditperf.core.errors import Error
from auditperf.guest import loader
from auditperf.measure import profile
from auditperf.report import perf
from auditperf.report.table import Table
from auditperf.samples import counts, sampled
from auditperf.samples.calls import CALLS
from auditperf.samples.counts import Counts
from auditperf.samples.geometry import Geometry

_RECORDER = data.PERF_STAT / "perf-record.sh"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_guest(parser)
    options.add_profile(parser, "bench, unless a call needs production")
    options.add_step(parser)
    parser.add_argument(
        "--syscall", choices=CALLS, action="append", help="may be repeated (default: getpid)"
    )
    options.add_loginuid(parser)
    options.add_model(parser)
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
        help=f"boot nothing: compare results of {_RECORDER}".replace("%", "%%"),
    )


def _table(
    title: str, found: profile.Profile, caches: Sequence[Geometry], *, everything: bool
) -> Table:
    smp = found.audited.kernel.smp

    def row(name: str, ran: Counts, without: Counts) -> list[str]:
        added = [ran.instructions - without.instructions]
        added += [ran.locked - without.locked, ran.shared - without.shared] * smp
        misses = ran.misses or (0,) * len(caches)
        rest = (ran.repeats, ran.branches, ran.taken, ran.loads, ran.stores)
        return [name, *(f"{n:,}" for n in (ran.instructions, *added, *rest, *misses))]

    audited, unaudited = found.audited.functions(), found.unaudited.functions()
    rows = [
        row(name, audited.get(name, Counts()), unaudited.get(name, Counts()))
        for name in audited | unaudited
    ]
    rows = [cells for cells in rows if everything or set(cells[2 : 3 + 2 * smp]) != {"0"}]
    rows.append(row("whole call", found.audited.total, found.unaudited.total))
    counted = ["instructions", "added", *["added locked", "added shared"] * smp]
    counted += ["rep", "branches", "taken", "loads", "stores"]
    notes = [
        f"Counted by a QEMU plugin. {found.audited.agreeing} of {counts.CALLS} calls agreed.",
        "added: over a task with no audit context. rep: rounds of string instructions after the "
        "first, which count as instructions here and under -icount, but not on hardware.",
        *["shared: writes to cache lines that another process's same call writes too."] * smp,
        f"Misses are modelled, for {' and '.join(cache.label for cache in caches)}.",
    ]
    return Table(title, ["function", *counted, *(f"{c.name} misses" for c in caches)], rows, notes)


def run(args: argparse.Namespace) -> int:
    if args.samples:
        perf.sampled([sampled.load(directory) for directory in args.samples]).show()
        return 0
    if args.path is not None and not args.path.startswith("/"):
        raise Error(f"--path must be absolute, and {args.path!r} is not")
    names = list(dict.fromkeys(args.syscall or ["getpid"]))
    needing = [name for name in names if CALLS[name].production]
    if needing and args.profile == "bench":
        raise Error(f"--syscall {needing[0]} needs --profile production")
    rules, caches = given.model(args)
    built = given.kernel(args, args.step, args.profile or ("production" if needing else "bench"))
    found, outcome = profile.measure(
        built, rules, names, caches, args.path, args.loginuid, sharing=True
    )
    if not isinstance(rules, int):
        loader.loaded(rules, outcome).warn()
    for name, result in found.items():
        title = f"{name} on {args.base} {built.step.name} under {profile.describe(rules)}"
        _table(f"One {title}", result, caches, everything=args.all).show()
        if result.delivery:
            _table(f"Delivering one {title}", result.delivery, caches, everything=args.all).show()
        for function in args.annotate:
            print(*result.audited.annotate(function), "", sep="\n")
    return 0
