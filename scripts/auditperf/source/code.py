"""Reads source as tokens, so that spacing, wrapping and comments make no difference."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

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


def is_c(name: str) -> bool:
    return name.endswith((".c", ".h"))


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
