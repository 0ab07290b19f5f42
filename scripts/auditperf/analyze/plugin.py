"""Builds the QEMU plugin, and reads what it counted."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from auditperf.analyze.geometry import Geometry
from auditperf.errors import Error
from auditperf.guest import programs, qemu
from auditperf.guest.job import Outcome
from auditperf.guest.qemu import Qemu

C = Path(__file__).with_name("c")
_MOST_CACHES = 8
_OUTPUT = "windows.jsonl"
# The releases of QEMU in which the calls that we make changed, and their interface's version.
_APIS = {(11, 1): 7, (9, 1): 3, (9, 0): 2, (): 1}


@dataclass(frozen=True)
class Counts:
    instructions: int = 0
    """As -icount counts them: each round of a `rep` instruction is one."""
    repeats: int = 0
    """The rounds after the first, which a hardware counter leaves out."""
    branches: int = 0
    taken: int = 0
    loads: int = 0
    stores: int = 0
    misses: tuple[int, ...] = ()
    """Modelled, one for each geometry."""

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.instructions + other.instructions,
            self.repeats + other.repeats,
            self.branches + other.branches,
            self.taken + other.taken,
            self.loads + other.loads,
            self.stores + other.stores,
            tuple(a + b for a, b in zip_longest(self.misses, other.misses, fillvalue=0)),
        )


Trace = list[list[int]]
"""One line of the plugin's output."""
Window = dict[int, Counts]
"""What each instruction did between two marks, by its address."""


def total(counts: Iterable[Counts]) -> Counts:
    return sum(counts, Counts())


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
    library = str(_library()).replace(",", ",,")
    return Qemu("icount", ("-plugin", ",".join([f"file={library}", f"out=out/{_OUTPUT}", *caches])))


def traces(outcome: Outcome) -> list[Trace]:
    found = [json.loads(line) for line in outcome.read(_OUTPUT).splitlines()]
    if not found:
        raise Error("the plugin saw no marked call", outcome.path / "console.log")
    return found


def window(trace: Trace) -> Window:
    """QEMU may translate one instruction several times, so add up its rows."""
    found: Window = defaultdict(Counts)
    for address, executed, repeats, branches, taken, loads, stores, *misses in trace:
        found[address] += Counts(executed, repeats, branches, taken, loads, stores, tuple(misses))
    return dict(found)


def typical(calls: Sequence[Trace]) -> tuple[Window, int]:
    """The commonest call, and how many calls ran as many instructions.

    The others met a timer tick or refilled a slab.
    """
    totals = [tuple(map(sum, zip(*call, strict=True)))[1:] or (0,) for call in calls]
    usual = min(statistics.multimode(sums[0] for sums in totals))
    alike = [sums for sums in totals if sums[0] == usual]
    return window(calls[totals.index(statistics.mode(alike))]), len(alike)
