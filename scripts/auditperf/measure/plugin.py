"""Builds the QEMU plugin, and reads what it counted."""

import json
import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import add
from pathlib import Path

from auditperf.core.errors import Error
from auditperf.guest import programs, qemu
from auditperf.guest.job import Outcome
from auditperf.guest.qemu import Qemu
from auditperf.samples.counts import Counts, Geometry

C = Path(__file__).with_name("c")
_MOST_CACHES = 8
_OUTPUT = "windows.jsonl"
# The releases of QEMU in which the calls that we make changed, and their interface's version.
_APIS = {(11, 1): 7, (9, 1): 3, (9, 0): 2, (): 1}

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
    return Qemu("icount", _options(f"out=out/{_OUTPUT}", *caches))


def watching_stores() -> Qemu:
    """For a guest with several CPUs."""
    return Qemu("serial", _options(f"stores=out/{_OUTPUT}"))


def _options(*more: str) -> tuple[str, str]:
    library = str(_library()).replace(",", ",,")
    return "-plugin", ",".join([f"file={library}", *more])


def traces(outcome: Outcome) -> list[Trace]:
    found = [json.loads(line) for line in outcome.read(_OUTPUT).splitlines()]
    if not found:
        raise Error("the plugin saw no marked call", outcome.path / "console.log")
    return found


def _rows(trace: Trace) -> dict[int, list[int]]:
    """QEMU may translate one instruction several times, so add up its rows."""
    found: dict[int, list[int]] = {}
    for address, *row in trace:
        found[address] = list(map(add, found[address], row)) if address in found else row
    return found


def _window(rows: Mapping[int, list[int]]) -> Window:
    return {
        address: Counts(ran, repeats, branches, taken, loads, stores, tuple(misses), locked)
        for address, (ran, repeats, branches, taken, loads, stores, locked, *misses) in rows.items()
    }


def _least(calls: Sequence[Mapping[int, list[int]]]) -> dict[int, list[int]]:
    common = (address for address in calls[0] if all(address in call for call in calls))
    return {address: min(call[address] for call in calls) for address in common}


def typical(calls: Sequence[Trace]) -> tuple[Window, int]:
    """The commonest call, and how many calls ran as many instructions.

    The others met a timer tick or refilled a slab. If most did, as most forks do, each
    instruction gets its least count, which leaves out work that is done in batches.
    """
    totals = [tuple(map(sum, zip(*call, strict=True)))[1:] or (0,) for call in calls]
    usual = min(statistics.multimode(sums[0] for sums in totals))
    alike = [sums for sums in totals if sums[0] == usual]
    if 2 * len(alike) > len(calls):
        return _window(_rows(calls[totals.index(statistics.mode(alike))])), len(alike)
    return _window(_least(list(map(_rows, calls)))), len(alike)


def shared(ours: Sequence[Trace], theirs: Sequence[Trace]) -> Counter[int]:
    """By address, the stores of our quietest call to lines that each of their calls writes."""
    lines = set.intersection(*({line for _, line in call} for call in theirs))
    found = (Counter(address for address, line in call if line in lines) for call in ours)
    return min(found, key=Counter.total)
