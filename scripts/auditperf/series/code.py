"""Reads source as tokens, and a patch as edits of them, so that layout makes no difference."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, groupby, takewhile
from pathlib import Path

from auditperf.core import cache
from auditperf.core.errors import Error

_C = re.compile(
    r"(?P<comment>/\*.*?(?:\*/|\Z)|//[^\n]*)"
    r"|(?P<line>#(?:\\\n|[^\n/]|/(?![*/]))*)"
    r"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|->|[-+*/%&|^<>=!]=|&&|\|\||\+\+|--|\S""",
    re.S,
)
_OTHER = re.compile(r"(?P<comment>#[^\n]*)|(?P<line>\S(?:\\\n|[^\n])*)")
_TYPE = re.compile(r"extern|const|inline|unsigned|signed|int|long|short|(?:__)?[us](?:8|16|32|64)")
_CONSTANT = re.compile(r"[A-Z][A-Z0-9]*_[A-Z0-9_]+")
_NAME = re.compile(
    r"\b(?!__attribute__|__printf|__aligned)(\w+) *\(|\b(\w+) *(?:\[[^]]*\] *)?[={;]"
)
LABEL = re.compile(r"(\w+):\s*(?:/[*/].*)?$")
_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")
_FILES = re.compile(r"--- (\S+).*\n\+\+\+ (\S+)")
_OPPOSITE = {"+": "-", "-": "+", " ": " "}
ANY_FUNCTION = "?"


def is_c(name: str) -> bool:
    return name.endswith((".c", ".h"))


def is_public_header(name: str) -> bool:
    """Whether a module that is built outside the tree can include it."""
    return re.match(r"(?:arch/[^/]+/)?include/", name) is not None


def name_of(heading: str) -> str:
    """What a definition that starts with this text defines."""
    found = _NAME.search(heading)
    return found[1] or found[2] if found else ""


def split(text: str) -> list[str]:
    """Lines with their ends. str.splitlines() would also split at a form feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def untyped(words: Sequence[str]) -> list[int]:
    """The positions of the words that are not an integer type, or a cast to one."""
    kept: list[int] = []
    for at, word in enumerate(words):
        if word == ")" and kept and words[kept[-1]] == "(" and kept[-1] < at - 1:
            kept.pop()
        elif not _TYPE.fullmatch(word):
            kept.append(at)
    return kept


@dataclass(frozen=True)
class Item:
    """A function, type or declaration at the top level."""

    name: str
    tokens: range


class Code:
    """A gap is a place between tokens: gap N is just before token N."""

    def __init__(self, text: str, in_c: bool) -> None:
        self.text, self.in_c = text, in_c
        self.lines = split(text)
        self.offsets = [0, *accumulate(map(len, self.lines))]
        self.words: list[str] = []
        self.spans: list[tuple[int, int]] = []
        self.comments: list[tuple[int, int]] = []
        for found in (_C if in_c else _OTHER).finditer(text):
            if found.lastgroup == "comment":
                self.comments.append(found.span())
                continue
            self.words.append(re.sub(r"\\\n|\s", "", found[0]) if found.lastgroup else found[0])
            self.spans.append(found.span())

    def line_at(self, offset: int) -> int:
        return bisect_right(self.offsets, offset) - 1

    def token_at(self, offset: int) -> int | None:
        """None in a comment, a string or white space."""
        at = bisect_right(self.spans, offset, key=lambda span: span[0]) - 1
        is_code = at >= 0 and offset < self.spans[at][1] and not self.words[at].startswith('"')
        return at if is_code else None

    def line_of(self, token: int) -> int:
        """Counted from 0. The gap after the last token is on the line after the last."""
        return self.line_at(self.spans[token][0]) if token < len(self.spans) else len(self.lines)

    def last_line_of(self, token: int) -> int:
        return self.line_at(self.spans[token][1] - 1) if token >= 0 else -1

    def word(self, token: int) -> str:
        return self.words[token] if 0 <= token < len(self.words) else ""

    def starts_line(self, gap: int) -> bool:
        return self.last_line_of(gap - 1) < self.line_of(gap)

    @cached_property
    def in_comment(self) -> set[int]:
        """The lines that begin inside a comment."""
        bounds = ((self.line_at(start), self.line_at(end - 1)) for start, end in self.comments)
        return {line for first, last in bounds for line in range(first + 1, last + 1)}

    @cached_property
    def items(self) -> list[Item]:
        items, first, depth = [], 0, 0
        for at, word in enumerate(self.words if self.in_c else ()):
            if word[0] == "#" and at == first:
                first += 1
            elif word == "{":
                depth += 1
            elif word == "}":
                # Each arm of an #if may open a brace, so trust one in the first column.
                depth = 0 if self.text[self.spans[at][0] - 1] == "\n" else max(depth - 1, 0)
            if not depth and (word == ";" or (word == "}" and self.word(at + 1) != ";")):
                head = " ".join(self.words[first : min(first + 40, at + 1)])
                items.append(Item(name_of(head), range(first, at + 1)))
                first = at + 1
        return items

    def item_around(self, gap: int) -> Item | None:
        return next((i for i in self.items if i.tokens.start < gap < i.tokens.stop), None)

    @cached_property
    def _where(self) -> dict[str, list[int]]:
        where = defaultdict(list)
        for at, word in enumerate(self.words):
            where[word].append(at)
        return dict(where)

    def find(self, words: Sequence[str]) -> list[range]:
        """Each run of exactly these tokens."""
        runs = (range(at, at + len(words)) for at in self._where.get(words[0], ()))
        return [run for run in runs if self.words[run.start : run.stop] == list(words)]

    @cached_property
    def _untyped(self) -> tuple[list[int], list[str]]:
        kept = untyped(self.words)
        return kept, [self.words[at] for at in kept]

    def find_like(self, words: Sequence[str]) -> list[range]:
        """The same, with any integer types, and any constant for one that this file lacks."""
        kept, have = self._untyped
        wanted = [words[at] for at in untyped(words)]
        renamed = {w for w in wanted if w not in self._where and _CONSTANT.fullmatch(w)}
        fixed = [at for at, word in enumerate(wanted) if word not in renamed]
        if not fixed:
            return []
        rarest = min(fixed, key=lambda at: len(self._where.get(wanted[at], ())))
        runs = []
        for token in self._where.get(wanted[rarest], ()):
            at = bisect_right(kept, token) - 1 - rarest
            found = have[max(at, 0) : at + len(wanted)]
            if len(found) == len(wanted) and all(
                _CONSTANT.fullmatch(theirs) if ours in renamed else ours == theirs
                for ours, theirs in zip(wanted, found, strict=True)
            ):
                runs.append(range(kept[at - 1] + 1 if at else 0, kept[at + len(wanted) - 1] + 1))
        return [run for run in dict.fromkeys(runs) if self.word(run.start - 1) not in ("->", ".")]


@lru_cache(maxsize=256)
def read(text: str, in_c: bool = True) -> Code:
    return Code(text, in_c)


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
            if re.match(r"[A-Za-z_]", text) and not LABEL.match(text):
                return name_of(text) or ANY_FUNCTION
        return self.heading.strip() if LABEL.match(self.heading) else ANY_FUNCTION

    @cached_property
    def scope(self) -> str:
        """The function or type that the edit is in. Empty at the top level."""
        for line in (*self.removed, *self.after, *self.added):
            if line.words and line.words[0][0] != "#":
                inside = line.text[0] in " \t{}" or LABEL.match(line.text)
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

    def moved_to(self, function: str) -> "Hunk":
        """For another function, so without the head of its own."""
        context = takewhile(lambda line: line[0] == " ", self.lines)
        heads = [n for n, line in enumerate(context, 1) if re.match(r" [A-Za-z_{}]", line)]
        return replace(self.within(function), lines=self.lines[max(heads, default=0) :])

    def _read(self, marks: str) -> list[Line]:
        text, in_c = "".join(self.side(marks)), is_c(self.file)
        opening = "/*" if in_c and re.match(r"\s*\*(?:\s|/)|(?:(?!/\*).)*\*/", text, re.S) else ""
        source = Code(opening + text, in_c)
        found: list[list[str]] = [[] for _ in source.lines]
        for at, word in enumerate(source.words):
            found[source.line_of(at)].append(word)
        inside = source.in_comment | ({0} if opening else set())
        return [Line(t, tuple(found[n]), n in inside) for n, t in enumerate(split(text))]

    @property
    def edits(self) -> list[Edit]:
        return _cached_edits(self)

    def _edits(self) -> list[Edit]:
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


# Most hunks are the same in the forms of every base.
_cached_edits = lru_cache(maxsize=4096)(Hunk._edits)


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


def parse_patch(path: Path) -> list[Hunk]:
    text = decode(path.read_bytes())
    if re.search(r"^\+\+\+ .*\r$", text, re.M):
        text = text.replace("\r\n", "\n")
    if unusable := re.search(r"^(?:(?:rename|copy) from \S+|GIT binary patch)$", text, re.M):
        raise Error(f"{path} is not a usable patch: it has `{unusable[0]}`; use --no-renames")
    if not (hunks := list(_hunks(path, split(text)))):
        raise Error(f"{path} is not a usable patch: it has no hunk")
    return hunks


def digest_of_patches(patches: Iterable[Path]) -> str:
    """Of the code that these change. Their messages, names and line numbers play no part."""
    parts = []
    for path in patches:
        parts.append(b"patch")
        parts += [encode(f"{hunk.file}\n{''.join(hunk.lines)}") for hunk in parse_patch(path)]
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
