"""What the QEMU plugin counts in one call."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest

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
