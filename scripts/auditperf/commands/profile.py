"""Show what one syscall costs, function by function.

The counts are exact, and come from a QEMU plugin in a guest. With --samples it shows instead what
perf-record.sh sampled on a host.
"""

from collections.abc import Sequence
from pathlib import Path

from auditperf.bench import profile
from auditperf.bench.plugin import MARKED_CALLS, Counts, Geometry
from auditperf.bench.profile import CALLS
from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import data
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.kernel.guest import loader
from auditperf.series import catalog
from auditperf.study import perf

_RECORDER = data.PERF_STAT / "perf-record.sh"


class Request(options.PluginRequest):
    profile: str | None = options.profile_option("bench, unless a call needs production")
    step: str = options.step_option()
    syscall: list[str] | None = option(
        choices=CALLS, action="append", help="may be repeated (default: getpid)"
    )
    loginuid: int | None = options.loginuid_option()
    path: str | None = option(help="the file to read, stat or open; the guest creates it")
    all: bool = option(False, help="list the functions audit adds 0 to")
    annotate: list[str] | None = option(
        action="append",
        metavar="FUNCTION",
        help="print its disassembly with the count of each instruction; may be repeated",
    )
    samples: list[Path] | None = option(
        type=Path,
        nargs="+",
        metavar="DIR",
        help=f"boot nothing: compare results of {_RECORDER}".replace("%", "%%"),
    )


def _table(
    title: str, found: profile.Profile, caches: Sequence[Geometry], *, everything: bool
) -> Table:
    smp = found.audited.kernel.smp
    differences = ["instructions", "locked", "shared"] if smp else ["instructions"]

    def added(ran: Counts, without: Counts) -> list[int]:
        return [getattr(ran, name) - getattr(without, name) for name in differences]

    def row(name: str, ran: Counts, without: Counts) -> list[str]:
        misses = ran.misses or (0,) * len(caches)
        rest = (ran.repeats, ran.branches, ran.taken, ran.loads, ran.stores, *misses)
        return [name, *(f"{n:,}" for n in (ran.instructions, *added(ran, without), *rest))]

    audited, unaudited, rows = found.audited.functions(), found.unaudited.functions(), []
    for name in audited | unaudited:
        ran, without = audited.get(name, Counts()), unaudited.get(name, Counts())
        if everything or any(added(ran, without)):
            rows.append(row(name, ran, without))
    rows.append(row("whole call", found.audited.total, found.unaudited.total))
    counted = ["instructions", "added", *(f"added {name}" for name in differences[1:])]
    counted += ["rep", "branches", "taken", "loads", "stores"]
    notes = [
        f"Counted by a QEMU plugin. {found.audited.agreeing} of {MARKED_CALLS} calls agreed.",
        "added: over a task with no audit context. rep: rounds of string instructions after the "
        "first, which count as instructions here and under -icount, but not on hardware.",
    ]
    if smp:
        notes.append("shared: writes to cache lines that another process's same call writes too.")
    notes.append(f"Misses are modelled, for {' and '.join(cache.label for cache in caches)}.")
    return Table(title, ["function", *counted, *(f"{c.name} misses" for c in caches)], rows, notes)


def run(request: Request) -> int:
    if request.samples:
        perf.sampled_table([perf.load_sampled(directory) for directory in request.samples]).show()
        return 0
    if request.path is not None and not request.path.startswith("/"):
        raise Error(f"--path must be absolute, and {request.path!r} is not")
    names = list(dict.fromkeys(request.syscall or ["getpid"]))
    small = all(CALLS[name].runs_on(kconfig.BENCH) for name in names)
    kind = kconfig.PROFILES[request.profile or ("bench" if small else "production")]
    profile.require_runs_on(kind, names)
    rules, caches = request.rules_or_count(request.loginuid), request.caches()
    step = catalog.step(request.base, request.step)
    builder = request.builder()
    profile.require_runs_on(builder.profile(kind), names)
    built = builder.build(step, kind)
    found, outcome = profile.measure(
        built, rules, names, caches, request.path, request.loginuid, sharing=True
    )
    if not isinstance(rules, int):
        loader.loaded(rules, outcome).warn()
    for name, result in found.items():
        title = f"{name} on {request.base} {built.step.name} under {profile.describe(rules)}"
        _table(f"One {title}", result, caches, everything=request.all).show()
        if result.delivery:
            _table(
                f"Delivering one {title}", result.delivery, caches, everything=request.all
            ).show()
        for function in request.annotate or ():
            print(*result.audited.annotate(function), "", sep="\n")
    return 0
