"""What the QEMU plugin counts in one call, the caches that it models, and the kernel's symbols."""

import argparse
import math
import re
from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest

from auditperf.core.errors import Error

CALLS = 15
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

    def __add__(self, other: "Counts") -> "Counts":
        return total([self, other])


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
