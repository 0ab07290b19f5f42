"""Find out why the exit filter costs what it does, and write a report.

The parts are: layout (pahole), code (the loop, by compiler and patch), jumps (those of the
loop that lie on a 32-byte boundary in the linked kernel), counts (perf stat's table and each
function, from a QEMU plugin), placement (the best and the worst, modelled) and timing (many boots;
it needs a quiet machine).
"""

import argparse
import math
import shutil
from functools import partial
from pathlib import Path

from auditperf import given, options
from auditperf.build import kconfig
from auditperf.core import hostcheck
from auditperf.core.errors import Error
from auditperf.guest import audit
from auditperf.measure import analysis as collect
from auditperf.measure import lineup, profile
from auditperf.report import views
from auditperf.samples import store
from auditperf.samples.analysis import PARTS, Analysis, extend
from auditperf.samples.calls import PLAIN

_BOOTS = 100
_EACH_UP_TO = 3
_MOST_PLACED = 500


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_guest(parser)
    options.add_profile(parser, "bench")
    many = partial(parser.add_argument, nargs="+", action="extend")
    options.add_series(parser)
    many("--part", choices=PARTS, help="default: all")
    parser.add_argument(
        "--keep", action="store_true", help="keep the other parts of the analysis that --out holds"
    )
    parser.add_argument(
        "--each",
        action="store_true",
        help=f"jumps, counts: every patch (default: only of a series of up to {_EACH_UP_TO})",
    )
    many("--syscall", choices=PLAIN, help="for counts (default: getpid stat)")
    many("--compiler", metavar="CC", help="for code (default: --cc, and the newest clang)")
    options.add_model(parser)
    options.add_boots(parser, _BOOTS)
    parser.add_argument(
        "--trial",
        type=options.positive,
        metavar="N",
        default=1,
        help="timed boots are cached under this number; give another to take them afresh",
    )
    parser.add_argument(
        "--from",
        dest="raw",
        type=Path,
        metavar="PATH",
        help="measure nothing: make the report again from a raw.json or its directory",
    )
    options.add_out(parser, "in the cache, or beside --from")


def _check(parts: list[str], compilers: list[str], rules: profile.Rules) -> None:
    tools = {"layout": ["pahole"], "code": ["objdump", *compilers], "jumps": ["objdump"]}
    if absent := [t for part in parts for t in tools.get(part, ()) if not shutil.which(t)]:
        raise Error(
            f"this machine lacks {', '.join(absent)}; install that, or use --part or --compiler"
        )
    count = rules if isinstance(rules, int) else len(rules.lines)
    if {"placement", "timing"} & set(parts) and not 0 < count <= _MOST_PLACED:
        raise Error(
            f"placement and timing take 1 to {_MOST_PLACED} rules, not {count:,}; "
            "use --part layout code jumps counts"
        )


def _collect(args: argparse.Namespace) -> Path:
    parts = args.part or list(PARTS)
    compilers = list(dict.fromkeys(args.compiler or [args.cc, hostcheck.newest("clang")[1]]))
    rules, caches = given.model(args)
    _check(parts, compilers, rules)
    names = args.series or ["tuning", "index"]
    chosen = lineup.choose(args.base, names, math.inf)
    out, builder = given.out(args, f"analysis-{args.base}"), given.builder(args)
    recorded = ["series", "part", "keep", "each", "syscall", "compiler", "boots", "rules"]
    models = "".join(f" --cache {geometry.option}" for geometry in args.cache or ())
    analysis = Analysis(
        args.base,
        collect.inputs(builder, chosen.steps, rules) + "+production" * (args.profile != "bench"),
        [given.command(["analyze"], args, recorded) + models],
        profile.describe(rules),
        hostcheck.describe()
        | ({} if isinstance(rules, int) else {"audit": audit.version(args.audit)}),
        caches,
        chosen.describe(),
        list(chosen.notes),
    )
    if args.keep:
        analysis = extend(store.load(out, Analysis), analysis, parts)
    kind = kconfig.PROFILES[args.profile]
    collector = collect.Collector(analysis, builder, chosen.steps, rules, kind)
    if "layout" in parts:
        collector.layout()
    if "code" in parts:
        collector.code(compilers)
    built = chosen if args.each else lineup.choose(args.base, names, _EACH_UP_TO)
    if "jumps" in parts:
        collector.jumps(built.steps)
    if "counts" in parts:
        collector.counts(built.steps, list(dict.fromkeys(args.syscall or ["getpid", "stat"])))
    if "placement" in parts:
        collector.placement()
    if "timing" in parts:
        collector.timing(args.boots or _BOOTS, args.trial)
    return store.save(analysis, out)


def run(args: argparse.Namespace) -> int:
    raw = args.raw or _collect(args)
    views.make(raw, args.out or (raw if raw.is_dir() else raw.parent), Analysis)
    return 0
