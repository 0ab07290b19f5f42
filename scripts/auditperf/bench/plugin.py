"""The QEMU plugin: the caches that it models, what it counts in a call, and in which function."""

import argparse
import json
import math
import re
import statistics
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import add
from pathlib import Path

from auditperf.core.errors import Error
from auditperf.kernel.guest import programs, qemu
from auditperf.kernel.guest.job import Outcome
from auditperf.kernel.guest.qemu import Qemu

MARKED_CALLS = 15
"""How many are made, after a warm-up, to find the typical one."""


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
    locked: int = 0
    shared: int = 0
    """Stores to kernel cache lines that the same call of another process on another CPU writes."""


def total(counts: Collection[Counts]) -> Counts:
    sums = {
        name: sum(getattr(c, name) for c in counts) for name in vars(Counts()) if name != "misses"
    }
    misses = map(sum, zip_longest(*(c.misses for c in counts), fillvalue=0))
    return Counts(**sums, misses=tuple(misses))


LINE = 64
_MOST_KIB = 65536


@dataclass(frozen=True)
class Geometry:
    """The shape of an L1 data cache."""

    name: str
    sets: int
    ways: int
    line: int = LINE

    @property
    def kib(self) -> int:
        return self.sets * self.ways * self.line // 1024

    @property
    def label(self) -> str:
        return f"{self.name} ({self.kib} KiB, {self.ways}-way)"

    @property
    def option(self) -> str:
        """What parse_cache() takes for it."""
        return self.name.lower().replace(" ", "-")

    def reachable(self, alignment: int, offset: int = 0) -> list[int]:
        """The sets that can hold byte `offset` of an object so aligned."""
        span = self.sets * self.line
        starts = range(0, span, math.gcd(alignment, span))
        return sorted({(start + offset) // self.line % self.sets for start in starts})


KNOWN_CACHES = {"skylake-x": Geometry("Skylake-X", 64, 8), "ice-lake": Geometry("Ice Lake", 64, 12)}
DEFAULT_CACHES = tuple(KNOWN_CACHES.values())


def parse_cache(text: str) -> Geometry:
    """A known name, or KIB:WAYS[:LINE_BYTES]."""
    if text in KNOWN_CACHES:
        return KNOWN_CACHES[text]
    if not (match := re.fullmatch(r"([1-9]\d*):([1-9]\d*)(?::([1-9]\d*))?", text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not {', '.join(KNOWN_CACHES)} or KIB:WAYS[:LINE]"
        )
    kib, ways, line = (int(part) for part in match.groups(str(LINE)))
    sets, rest = divmod(kib * 1024, ways * line)
    if kib > _MOST_KIB:
        raise argparse.ArgumentTypeError(f"{kib} KiB is more than the model's {_MOST_KIB} KiB")
    if rest:
        raise argparse.ArgumentTypeError(
            f"{kib} KiB is not a whole number of sets of {ways} lines of {line} bytes"
        )
    name = f"{kib}:{ways}" if line == LINE else f"{kib}:{ways}:{line}"
    return Geometry(name, sets, ways, line)


USER = "(user space)"
_KERNEL_HALF = 1 << 63


class Symbols:
    def __init__(self, listing: str) -> None:
        """`listing` is a System.map or /proc/kallsyms."""
        rows = (line.split() for line in listing.splitlines())
        # Of several names for one address the last wins, and markers such as _stext sort early.
        named = sorted(
            (int(row[0], 16), row[2]) for row in rows if len(row) >= 3 and row[1] in "tTwW"
        )
        self._names = dict(named)
        self.addresses = {name: address for address, name in named}
        self._starts = sorted(self._names)
        if not any(self._starts):
            raise Error("the kernel's symbols have no addresses; kernel.kptr_restrict hides them")

    def name(self, address: int) -> str:
        if address < _KERNEL_HALF:
            return USER
        position = bisect_right(self._starts, address)
        return self._names[self._starts[position - 1]] if position else "(unknown)"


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
