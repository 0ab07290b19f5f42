"""Find out why the exit filter costs what it does, and write a report.

The parts are: layout (pahole), code (the loop, by compiler and patch), jumps (those of the
loop that lie on a 32-byte boundary in the linked kernel), counts (perf stat's table and each
function, from a QEMU plugin), placement (the best and the worst, modelled) and timing (many boots;
it needs a quiet machine).
"""

import math
from pathlib import Path

from auditperf.bench import engine, profile, store
from auditperf.bench.profile import PLAIN
from auditperf.commands import options, report
from auditperf.commands.options import many, option
from auditperf.core import hostcheck
from auditperf.kernel import kconfig
from auditperf.kernel.guest import audit
from auditperf.study import analysis
from auditperf.study.analysis import Analysis

_BOOTS = 100
_EACH_UP_TO = 3


class Request(options.PluginRequest):
    NATIVE_ONLY = "analyze reads x86 code, and times it on this machine's own CPU"

    profile: str = options.profile_option("bench")
    series: list[str] | None = options.series_option()
    part: list[str] | None = many(choices=analysis.PARTS, help="default: all")
    keep: bool = option(False, help="keep the other parts of the analysis that --out holds")
    each: bool = option(
        False, help=f"jumps, counts: every patch (default: only of a series of up to {_EACH_UP_TO})"
    )
    syscall: list[str] | None = many(choices=PLAIN, help="for counts (default: getpid stat)")
    compiler: list[str] | None = many(
        metavar="CC", help="for code (default: --cc, and the newest clang)"
    )
    boots: int | None = options.boots_option(_BOOTS)
    trial: int = option(
        1,
        type=options.positive,
        metavar="N",
        help="timed boots are cached under this number; give another to take them afresh",
    )
    from_: Path | None = option(
        type=Path,
        metavar="PATH",
        help="measure nothing: make the report again from a raw.json or its directory",
    )
    out: Path | None = options.out_option("in the cache, or beside --from")


def _collect(request: Request) -> Path:
    parts = request.part or list(analysis.PARTS)
    compilers = list(dict.fromkeys(request.compiler or [request.cc, hostcheck.newest("clang")[1]]))
    rules = request.rules_or_count()
    analysis.check_possible(parts, compilers, rules)
    names = request.series or ["tuning", "index"]
    chosen = engine.choose_lineup(request.base, names, math.inf)
    out = options.report_directory(request.out, f"analysis-{request.base}")
    builder, kind = request.builder(), kconfig.PROFILES[request.profile]
    recorded = ["series", "part", "keep", "each", "syscall", "compiler", "boots", "rules"]
    models = "".join(f" --cache {geometry.option}" for geometry in request.cache or ())
    host = hostcheck.describe()
    if not isinstance(rules, int):
        host["audit"] = audit.version(request.audit)
    found = Analysis(
        request.base,
        analysis.inputs(builder, chosen.steps, rules, kind),
        [request.command_line("analyze", recorded) + models],
        profile.describe(rules),
        host,
        request.caches(),
        chosen.describe(),
        list(chosen.notes),
    )
    if request.keep:
        found = analysis.extend(store.read(out / Analysis.file_name, Analysis), found, parts)
    collector = analysis.Collector(found, builder, chosen.steps, rules, kind)
    if "layout" in parts:
        collector.add_layout()
    if "code" in parts:
        collector.add_code(compilers)
    built = chosen if request.each else engine.choose_lineup(request.base, names, _EACH_UP_TO)
    if "jumps" in parts:
        collector.add_jumps(built.steps)
    if "counts" in parts:
        collector.add_counts(
            built.steps, list(dict.fromkeys(request.syscall or ["getpid", "stat"]))
        )
    if "placement" in parts:
        collector.add_placement()
    if "timing" in parts:
        collector.add_timing(request.boots or _BOOTS, request.trial)
    return store.save(found, out)


def run(request: Request) -> int:
    raw = request.from_ or _collect(request)
    raw = raw / Analysis.file_name if raw.is_dir() else raw
    report.remake(raw, request.out, just_measured=not request.from_)
    return 0
