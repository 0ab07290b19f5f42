"""What each exit rule of a file adds to each kind of call, counted with that rule alone."""

from collections.abc import Mapping
from dataclasses import dataclass

KINDS = ("getpid", "read", "stat", "open", "enoent")
"""The calls by which prices.kinds() prices all others. Here `open` is without its close."""

ByKind = Mapping[str, int]


@dataclass(frozen=True)
class LineCost:
    stepped: ByKind
    """If its mask lacks the syscall."""
    tested: ByKind
    """If its mask has it. A watch on a file is counted in the bucket that the lookup meets."""


@dataclass(frozen=True)
class LineCosts:
    loginuid: int | None
    fixed: ByKind
    """What audit adds whatever the rules are."""
    lines: list[LineCost]
    """In the kernel's order."""
