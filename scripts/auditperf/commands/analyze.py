"""Find out why the exit filter costs what it does, and write a report.

The parts are: layout (pahole), code (the loop, by compiler and patch), counts (perf stat's table
and each function, from a QEMU plugin), placement (the best and the worst, modelled) and timing
(many boots; it needs a quiet machine).
"""

import argparse
import math
import shutil
import tempfile
from functools import partial
from pathlib import Path

from auditperf import cache, options, selftest
from auditperf.analyze import arguments, collect, profile, stored
from auditperf.bench import arguments as bench_arguments
from auditperf.bench import host, lineup
from auditperf.errors import Error
from auditperf.trees.portability import newest_clang

_BOOTS = 100
_EACH_UP_TO = 3
_MOST_PLACED = 500


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser)
    many = partial(parser.add_argument, nargs="+", action="extend")
    many("--series", help="names, directories, or SERIES/N for one step (default: tuning index)")
    many("--part", choices=stored.PARTS, help="default: all")
    parser.add_argument(
        "--keep", action="store_true", help="keep the other parts of the analysis that --out holds"
    )
    parser.add_argument(
        "--each",
        action="store_true",
        help=f"counts: boot every patch (default: only of a series of up to {_EACH_UP_TO})",
    )
    many("--syscall", choices=selftest.SYSCALLS, help="for counts (default: getpid stat)")
    many("--compiler", metavar="CC", help="for code (default: --cc, and the newest clang)")
    arguments.add(parser)
    parser.add_argument(
        "--boots",
        type=options.positive,
        metavar="N",
        help=f"timed boots of the baseline, and of the last step (default: {_BOOTS})",
    )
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
        help=f"measure nothing: make the report again from a {stored.NAME} or its directory",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: in the cache, or beside --from"
    )


def _check(parts: list[str], compilers: list[str], rules: profile.Rules) -> None:
    tools = {"layout": ["pahole"], "code": ["objdump", *compilers]}
    if absent := [t for part in parts for t in tools.get(part, ()) if not shutil.which(t)]:
        raise Error(
            f"this machine lacks {', '.join(absent)}; install that, or use --part or --compiler"
        )
    count = rules if isinstance(rules, int) else len(rules.lines)
    if {"placement", "timing"} & set(parts) and not 0 < count <= _MOST_PLACED:
        raise Error(
            f"placement and timing take 1 to {_MOST_PLACED} rules, not {count:,}; "
            "use --part layout code counts"
        )


def _command(args: argparse.Namespace) -> str:
    recorded = ["series", "part", "keep", "each", "syscall", "compiler", "boots"]
    recorded += ["rules"] * (args.rules != str(profile.STUDY_RULES))
    caches = "".join(f" --cache {geometry.option}" for geometry in args.cache or ())
    return bench_arguments.command(["analyze"], args, recorded) + caches


def _collect(args: argparse.Namespace, out: Path) -> Path:
    parts = args.part or list(stored.PARTS)
    compilers = list(dict.fromkeys(args.compiler or [args.cc, newest_clang()]))
    rules = arguments.rules(args)
    _check(parts, compilers, rules)
    names = args.series or ["tuning", "index"]
    chosen = lineup.choose(args.base, names, math.inf)
    out.mkdir(parents=True, exist_ok=True)
    # Find out now, and not after the builds, if it is not writable.
    tempfile.TemporaryFile(dir=out).close()

    builder = bench_arguments.builder(args)
    analysis = stored.Analysis(
        args.base,
        collect.inputs(builder, chosen.steps, rules),
        [_command(args)],
        profile.describe(rules),
        host.describe(),
        arguments.geometries(args),
        chosen.describe(),
        list(chosen.notes),
    )
    if args.keep:
        analysis = stored.extend(stored.load(out), analysis, parts)
    collector = collect.Collector(analysis, builder, chosen.steps, rules)
    if "layout" in parts:
        collector.layout()
    if "code" in parts:
        collector.code(compilers)
    if "counts" in parts:
        booted = chosen if args.each else lineup.choose(args.base, names, _EACH_UP_TO)
        collector.counts(booted.steps, list(dict.fromkeys(args.syscall or ["getpid", "stat"])))
    if "placement" in parts:
        collector.placement()
    if "timing" in parts:
        collector.timing(args.boots or _BOOTS, args.trial)
    return stored.save(analysis, out)


def run(args: argparse.Namespace) -> int:
    if args.raw:
        raw, out = args.raw, args.out or (args.raw if args.raw.is_dir() else args.raw.parent)
    else:
        out = args.out or cache.area("reports") / f"analysis-{args.base}"
        raw = _collect(args, out)
    analysis = stored.load(raw)
    # It imports scipy and matplotlib, which --help should not wait for.
    from auditperf.analyze.report import build

    try:
        print(build.write(analysis, out))
    except (LookupError, ValueError, ArithmeticError, TypeError) as failure:
        # Each value has its type, but the parts do not fit together.
        raise Error(f"the analysis in {raw} is damaged: {failure!r}") from None
    return 0
