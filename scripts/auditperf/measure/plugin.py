"""Builds the QEMU plugin, and reads what it counted."""

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from auditperf.core.errors import Error
from auditperf.guest import programs, qemu
from auditperf.guest.job import Outcome
from auditperf.guest.qemu import Qemu
from auditperf.samples.counts import Counts
from auditperf.samples.geometry import Geometry

C = Path(__file__).with_name("c")
_MOST_CACHES = 8
WINDOWS, STORES = "windows.jsonl", "stores.jsonl"
# The releases of QEMU in which the calls that we make changed, and their interface's version.
_APIS = {(11, 1): 7, (9, 1): 3, (9, 0): 2, (): 1}

_Value = TypeVar("_Value")
Trace = list[list[int]]
"""One line of the plugin's output."""
Window = dict[int, Counts]
"""What each instruction did between two marks, by its address."""


def _library() -> Path:
    numbers = re.findall(r"\d+", qemu.version().partition("version")[2])
    release = tuple(int(part) for part in numbers[:2])
    api = next(api for first, api in _APIS.items() if release >= first)
    files = [C / "plugin.c", C / "marks.h", C / "qemu_api.h"]
    return programs.compile_c("plugin.so", files, ["-shared", "-fPIC", f"-DPLUGIN_API={api}"])


def machine(geometries: Sequence[Geometry]) -> Qemu:
    if len(geometries) > _MOST_CACHES:
        raise Error(f"the plugin models at most {_MOST_CACHES} caches at once")
    caches = (f"cache={g.sets}x{g.ways}x{g.line}" for g in geometries)
    return Qemu("icount", _options(*caches))


def watching_stores() -> Qemu:
    """For a guest with several CPUs."""
    return Qemu("serial", _options(f"stores=out/{STORES}"))


def _options(*more: str) -> tuple[str, str]:
    library = str(_library()).replace(",", ",,")
    return "-plugin", ",".join([f"file={library}", f"out=out/{WINDOWS}", *more])


def traces(outcome: Outcome, name: str = WINDOWS) -> list[Trace]:
    found = [json.loads(line) for line in outcome.read(name).splitlines()]
    if not found:
        raise Error("the plugin saw no marked call", outcome.path / "console.log")
    return found


def window(trace: Trace) -> Window:
    """QEMU may translate one instruction several times, so add up its rows."""
    found: Window = defaultdict(Counts)
    for address, ran, repeats, branches, taken, loads, stores, locked, *misses in trace:
        counts = Counts(ran, repeats, branches, taken, loads, stores, tuple(misses), locked)
        found[address] += counts
    return dict(found)


def _medians(
    calls: Sequence[Mapping[int, _Value]], none: _Value, key: Callable[[_Value], int]
) -> dict[int, _Value]:
    addresses = dict.fromkeys(address for call in calls for address in call)
    middle = {
        a: sorted((call.get(a, none) for call in calls), key=key)[len(calls) // 2]
        for a in addresses
    }
    return {address: value for address, value in middle.items() if key(value)}


def typical(calls: Sequence[Trace]) -> tuple[Window, int]:
    """The commonest call, and how many calls ran as many instructions.

    The others met a timer tick or refilled a slab. If most did, as most forks do, each
    instruction gets its median count.
    """
    totals = [tuple(map(sum, zip(*call, strict=True)))[1:] or (0,) for call in calls]
    usual = min(statistics.multimode(sums[0] for sums in totals))
    alike = [sums for sums in totals if sums[0] == usual]
    if 2 * len(alike) > len(calls):
        return window(calls[totals.index(statistics.mode(alike))]), len(alike)
    return _medians(list(map(window, calls)), Counts(), lambda c: c.instructions), len(alike)


def shared(ours: Sequence[Trace], theirs: Sequence[Trace]) -> dict[int, int]:
    """By address, the stores of our median call to lines that most of their calls write."""
    written = Counter(line for call in theirs for line in {line for _, line in call})
    lines = {line for line, count in written.items() if 2 * count > len(theirs)}
    return _medians([Counter(a for a, line in call if line in lines) for call in ours], 0, int)
