"""Reads a patch as hunks, and a hunk as edits, each with its context and its function."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby
from pathlib import Path

from auditperf.core import cache
from auditperf.core.errors import Error
from auditperf.source import code

_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")
_FILES = re.compile(r"--- (\S+).*\n\+\+\+ (\S+)")
_OPPOSITE = {"+": "-", "-": "+", " ": " "}
ANY_FUNCTION = "?"


@dataclass(frozen=True)
class Line:
    text: str
    words: tuple[str, ...]
    in_comment: bool
    """Whether it begins inside one."""


def words(lines: Sequence[Line]) -> list[str]:
    return [word for line in lines for word in line.words]


@dataclass(frozen=True)
class Edit:
    """One run of changed lines. `before` and `after` are the rest of the hunk's old side."""

    before: Sequence[Line]
    removed: Sequence[Line]
    added: Sequence[Line]
    after: Sequence[Line]
    heading: str

    @cached_property
    def owner(self) -> str:
        """The last definition that starts before the edit, or failing that a label in it."""
        starts = [line.text for line in self.before if line.words]
        for text in reversed([self.heading, *starts]):
            if re.match(r"[A-Za-z_]", text) and not code.LABEL.match(text):
                return code.name_of(text) or ANY_FUNCTION
        return self.heading.strip() if code.LABEL.match(self.heading) else ANY_FUNCTION

    @cached_property
    def scope(self) -> str:
        """The function or type that the edit is in. Empty at the top level."""
        for line in (*self.removed, *self.after, *self.added):
            if line.words and line.words[0][0] != "#":
                inside = line.text[0] in " \t{}" or code.LABEL.match(line.text)
                return self.owner if inside else ""
        return ""


@dataclass(frozen=True)
class Hunk:
    file: str
    number: int
    """Counted within the file, as patch(1) does."""
    starts: tuple[int, int]
    heading: str
    lines: tuple[str, ...]
    exists: tuple[bool, bool] = (True, True)
    """Whether the file does, before and after."""

    def side(self, marks: str) -> list[str]:
        return [line[1:] for line in self.lines if line[0] in marks]

    def reversed(self) -> "Hunk":
        lines = tuple(_OPPOSITE[line[0]] + line[1:] for line in self.lines)
        return replace(self, lines=lines, starts=self.starts[::-1], exists=self.exists[::-1])

    def within(self, function: str) -> "Hunk":
        return replace(self, heading=f"{function}(")

    def _read(self, marks: str) -> list[Line]:
        text, in_c = "".join(self.side(marks)), code.is_c(self.file)
        opening = "/*" if in_c and re.match(r"\s*\*(?:\s|/)|(?:(?!/\*).)*\*/", text, re.S) else ""
        source = code.Code(opening + text, in_c)
        found: list[list[str]] = [[] for _ in source.lines]
        for at, word in enumerate(source.words):
            found[source.line_of(at)].append(word)
        inside = source.in_comment | ({0} if opening else set())
        return [Line(t, tuple(found[n]), n in inside) for n, t in enumerate(code.split(text))]

    @cached_property
    def edits(self) -> list[Edit]:
        old, new = self._read(" -"), self._read(" +")
        runs, at, to = [], 0, 0
        for is_context, group in groupby(self.lines, lambda line: line[0] == " "):
            marks = [line[0] for line in group]
            end, stop = at + len(marks) - marks.count("+"), to + len(marks) - marks.count("-")
            if not is_context:
                runs.append((at, end, to, stop))
            at, to = end, stop
        edits = []
        for number, run in enumerate(runs):
            low = runs[number - 1][1] if number else 0
            high = runs[number + 1][0] if number + 1 < len(runs) else len(old)
            at, end, to, stop = _slid(old, new, run, range(low - run[0], high - run[1] + 1))
            edit = Edit(old[:at], old[at:end], new[to:stop], old[end:], self.heading)
            edits.append(edit)
        return edits


def _slid(
    old: Sequence[Line], new: Sequence[Line], run: tuple[int, int, int, int], room: range
) -> tuple[int, int, int, int]:
    """diff may borrow a neighbour's `/*` or `}`. Prefer the equal edit that is whole."""
    at, end, to, stop = run
    lines, first, last = (new, to, stop) if at == end else (old, at, end)
    if at == end or to == stop:
        texts = [line.text for line in lines]
        for by in sorted(room, key=abs):
            block = lines[first + by : last + by]
            depths = [0, *accumulate((w == "{") - (w == "}") for w in words(block))]
            rest = texts[: first + by] + texts[last + by :]
            whole = not (min(depths) or depths[-1] or block[0].in_comment)
            if whole and rest == texts[:first] + texts[last:]:
                return at + by, end + by, to + by, stop + by
    return run


def decode(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def parse(path: Path) -> list[Hunk]:
    text = decode(path.read_bytes())
    if re.search(r"^\+\+\+ .*\r$", text, re.M):
        text = text.replace("\r\n", "\n")
    if unusable := re.search(r"^(?:(?:rename|copy) from \S+|GIT binary patch)$", text, re.M):
        raise Error(f"{path} is not a usable patch: it has `{unusable[0]}`; use --no-renames")
    if not (hunks := list(_hunks(path, code.split(text)))):
        raise Error(f"{path} is not a usable patch: it has no hunk")
    return hunks


def digest(patches: Iterable[Path]) -> str:
    """Of the code that these change. Their messages, names and line numbers play no part."""
    parts = []
    for path in patches:
        parts.append(b"patch")
        parts += [encode(f"{hunk.file}\n{''.join(hunk.lines)}") for hunk in parse(path)]
    return cache.digest(*parts)


def _hunks(path: Path, lines: Sequence[str]) -> Iterator[Hunk]:
    at, file, number, exists = 0, "", 0, (True, True)
    while at < len(lines):
        named, header = _FILES.match("".join(lines[at : at + 2])), _HEADER.match(lines[at])
        at += 1
        if named:
            exists = (named[1] != "/dev/null", named[2] != "/dev/null")
            file, number = named[2 if exists[1] else 1].partition("/")[2], 0
        elif file and header:
            old, new = int(header[2] or 1), int(header[4] or 1)
            body: list[str] = []
            while old or new:
                line = lines[at] if at < len(lines) else "?"
                line = " \n" if line == "\n" else line
                old, new, at = old - (line[0] in " -"), new - (line[0] in " +"), at + 1
                if line[0] not in _OPPOSITE or min(old, new) < 0:
                    raise Error(f"{path} is not a usable patch: it is malformed at line {at}")
                if "".join(lines[at : at + 1]).startswith("\\"):
                    line, at = line.removesuffix("\n"), at + 1
                body.append(line)
            number += 1
            starts = (int(header[1]), int(header[3]))
            # diff -N marks a new file only by its empty range.
            there = (exists[0] and header.group(1, 2) != ("0", "0"), exists[1])
            yield Hunk(file, number, starts, header[5], tuple(body), there)
