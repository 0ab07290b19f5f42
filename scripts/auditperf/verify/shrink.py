"""Cuts a case on which two kernels disagree down to what the disagreement needs."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

from auditperf.verify.cases import is_rule

Lines = tuple[str, ...]
Judge = Callable[[Sequence[Lines]], list[bool]]
"""Says of each candidate whether the kernels disagree. A call costs two boots, so it takes many."""

_T = TypeVar("_T")
_MOST_CANDIDATES = 32
# Beyond this many lines in a boot, more rounds of fewer candidates are quicker.
_LINES_PER_ROUND = 6000


def minimise(items: Sequence[_T], render: Callable[[list[_T]], Lines], judge: Judge) -> list[_T]:
    """A subsequence of `items` that still shows the difference, and has no item to spare."""
    kept = list(items)

    def without(gone: set[int]) -> list[_T]:
        return [item for index, item in enumerate(kept) if index not in gone]

    def pieces() -> int:
        return max(4, min(_MOST_CANDIDATES, _LINES_PER_ROUND // max(1, len(render(kept)))))

    size = -(-len(kept) // pieces())
    while kept:
        chunks = [set(range(at, at + size)) for at in range(0, len(kept), size)]
        verdicts = judge([render(without(chunk)) for chunk in chunks])
        spare = [chunk for chunk, differs in zip(chunks, verdicts, strict=True) if differs]
        if not spare and size == 1:
            break
        if spare:
            # Chunks that can each go may not be able to go together.
            unions = list(accumulate(spare, lambda a, b: a | b))
            verdicts = [
                True,
                *(judge([render(without(u)) for u in unions[1:]]) if spare[1:] else []),
            ]
            kept = without([u for u, differs in zip(unions, verdicts, strict=True) if differs][-1])
        size = max(1, min(size // 2, -(-len(kept) // pieces())))
    return kept


def _parts(lines: Lines) -> Iterator[tuple[str, str]]:
    """Each field and syscall of each rule, as (rule, part)."""
    for body in dict.fromkeys(line[3:] for line in lines if is_rule(line)):
        for part in dict.fromkeys(re.findall(r"-F \S+", body)):
            yield body, part
        if names := re.search(r"-S (\S+,\S+)", body):
            yield from ((body, name) for name in dict.fromkeys(names[1].split(",")))


def _trim(line: str, gone: set[tuple[str, str]]) -> str:
    if not is_rule(line):
        return line
    body = line[3:]

    def syscalls(found: re.Match[str]) -> str:
        names = [name for name in dict.fromkeys(found[1].split(",")) if (body, name) not in gone]
        return f" -S {','.join(names) or 'none'}"

    line = re.sub(r" (-F \S+)", lambda field: "" if (body, field[1]) in gone else field[0], line)
    return re.sub(r" -S (\S+)", syscalls, line)


def shrink(lines: Lines, judge: Judge) -> Lines:
    """Drop lines, then fields and syscalls of the rules that remain."""
    lines = tuple(minimise(lines, tuple, judge))
    parts = list(_parts(lines))

    def render(kept: list[tuple[str, str]]) -> Lines:
        gone = set(parts) - set(kept)
        return tuple(_trim(line, gone) for line in lines)

    trimmed = render(minimise(parts, render, judge))
    return lines if trimmed == lines else tuple(minimise(trimmed, tuple, judge))
