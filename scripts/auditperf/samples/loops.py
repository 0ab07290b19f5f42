"""The compiled walk over the exit list, and what a patch changed in it."""

import re
from dataclasses import dataclass
from typing import Literal

NOTHING = "changes nothing with this compiler"
REMOVES = "removes the walk"


@dataclass(frozen=True)
class Line:
    text: str
    note: str


@dataclass(frozen=True)
class Loop:
    """One iteration, for a rule whose mask does not cover the syscall."""

    function: str
    lines: list[Line]
    loads: int
    branches: int
    taken: int
    mask_taken: bool
    """Whether the branch on the mask jumps in order to skip the rule."""
    ends_on: Literal["immediate", "register", "memory", "unknown"]


@dataclass(frozen=True)
class Body:
    instructions: int
    digest: str
    """Of the code, but not of where it or its data were put."""


@dataclass(frozen=True)
class Code:
    walks: bool
    """Whether the exit hook gets from the filter lists to a rule at all."""
    loop: Loop | None
    """None also if the walk has a form that we do not recognise."""
    clones: list[str]
    functions: dict[str, Body]
    digest: str
    """Of everything that objdump shows."""


def _shape(loop: Loop | None) -> list[str]:
    """The loop, less the registers and jump targets that the compiler happened to choose."""
    lines = loop.lines if loop else []
    return [re.sub(r"%(?!rsp)\w+|<.*>", "_", line.text) + line.note for line in lines]


def changed(before: Code, after: Code) -> list[str]:
    names = sorted({*before.functions, *after.functions})
    return [name for name in names if before.functions.get(name) != after.functions.get(name)]


def verdict(before: Code, after: Code) -> str:
    if before.digest == after.digest:
        return NOTHING
    if before.walks and not after.walks:
        return REMOVES
    if after.walks and not after.loop:
        return "leaves a loop that was not recognised"
    if _shape(before.loop) != _shape(after.loop):
        return "changes the loop"
    if not changed(before, after):
        return "only moves code or data"
    return "changes other code, but not the loop" if after.loop else "changes other code"
