"""The shape of an L1 data cache, and the arithmetic of its sets."""

import argparse
import math
import re
from dataclasses import dataclass

LINE = 64
_MOST_KIB = 65536


@dataclass(frozen=True)
class Geometry:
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
        """What parse() takes for it."""
        return self.name.lower().replace(" ", "-")

    def reachable(self, alignment: int, offset: int = 0) -> list[int]:
        """The sets that can hold byte `offset` of an object so aligned."""
        span = self.sets * self.line
        starts = range(0, span, math.gcd(alignment, span))
        return sorted({(start + offset) // self.line % self.sets for start in starts})


KNOWN = {"skylake-x": Geometry("Skylake-X", 64, 8), "ice-lake": Geometry("Ice Lake", 64, 12)}
DEFAULT = tuple(KNOWN.values())


def parse(text: str) -> Geometry:
    """A known name, or KIB:WAYS[:LINE_BYTES]."""
    if text in KNOWN:
        return KNOWN[text]
    if not (match := re.fullmatch(r"([1-9]\d*):([1-9]\d*)(?::([1-9]\d*))?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not {', '.join(KNOWN)} or KIB:WAYS[:LINE]")
    kib, ways, line = (int(part) for part in match.groups(str(LINE)))
    sets, rest = divmod(kib * 1024, ways * line)
    if kib > _MOST_KIB:
        raise argparse.ArgumentTypeError(f"{kib} KiB is more than the model's {_MOST_KIB} KiB")
    if rest:
        raise argparse.ArgumentTypeError(
            f"{kib} KiB is not a whole number of sets of {ways} lines of {line} bytes"
        )
    return Geometry(f"{kib}:{ways}" + f":{line}" * (line != LINE), sets, ways, line)
