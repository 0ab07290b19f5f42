"""Finds the one place for each edit of a hunk, or says why there is none.

A hunk that is in the file line for line goes there. Otherwise each edit is placed alone, by
tokens, inside its own function: on the code that it removes, or beside its anchor.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate, takewhile

from auditperf.series import code
from auditperf.series.code import ANY_FUNCTION, Code, Edit, Hunk, Line, words

_QUOTED = 60
_COMMON = {"if", "else", "return", "break", "continue", "goto", "struct", "void", "NULL"}
# An edit must stay on its side of these, and its anchors may not be parted by one.
_ORDERED = re.compile(r"\w*(?:lock|rcu|free|put|mb$)\w*|list_(?:add|del|replace|move)\w*")
_FLOW = {"return", "goto", "break", "continue", "case", "else", "{", "}", ":"}
_HEADS = ("if", "else", "for", "while")
_CONDITIONAL = ("#if", "#el", "#en")


@dataclass(frozen=True)
class Splice:
    """Characters of the file to replace."""

    start: int
    end: int
    text: str
    looseness: int = 0
    """0 for a hunk that is there as it is; else 1, and 1 more for each changed neighbour."""


@dataclass(frozen=True)
class Misfit:
    line: int | None
    why: str


class _RefusedError(Exception):
    def __init__(self, line: int | None, why: str) -> None:
        self.misfit = Misfit(None if line is None else line + 1, why)


@dataclass(frozen=True)
class Mode:
    exact: bool = False
    """Take a hunk only if it is there line for line."""
    undoing: bool = False
    """The hunk is reversed, to see whether the tree has it."""
    explain: bool = True
    """Work out what differs, which is slow."""


@lru_cache(maxsize=4096)
def place(hunk: Hunk, text: str, mode: Mode) -> Sequence[Splice | Misfit]:
    """One answer for each of the hunk's edits."""
    lines = code.split(text)
    if (first := _verbatim(hunk, lines)) is not None:
        start = sum(map(len, lines[:first]))
        starts = (start + len(_text(edit.before)) for edit in hunk.edits)
        return [
            Splice(at, at + len(_text(edit.removed)), _text(edit.added))
            for at, edit in zip(starts, hunk.edits, strict=True)
        ]
    if mode.exact:
        misfit = _first_other_line(hunk, lines) if mode.explain else Misfit(None, "")
        return [misfit for _ in hunk.edits]
    answers: list[Splice | Misfit] = []
    for edit in hunk.edits:
        try:
            answers.append(_Placer(edit, code.read(text, code.is_c(hunk.file)), mode).place())
        except _RefusedError as refusal:
            answers.append(refusal.misfit)
    return answers


def _text(lines: Sequence[Line]) -> str:
    return "".join(line.text for line in lines)


def _quote(line: str) -> str:
    line = " ".join(line.encode(errors="replace").decode().split())
    if len(line) > _QUOTED:
        line = f"{line[:_QUOTED]}..."
    return f"`{line}`" if line else "a blank line"


def _verbatim(hunk: Hunk, lines: list[str]) -> int | None:
    old = hunk.side(" -")
    if not old:
        return hunk.starts[0] if hunk.starts[0] <= len(lines) else None
    found = [n for n, line in enumerate(lines) if line == old[0] and lines[n : n + len(old)] == old]
    edit = hunk.edits[0]
    if edit.before and not hunk.edits[-1].after:  # it was made at the end of the file
        found = [n for n in found if n + len(old) == len(lines)]
    if code.is_c(hunk.file) and edit.scope.isidentifier():
        found = [n for n in found if _owner(lines[: n + len(edit.before)]) == edit.scope]
    if hunk.starts[0] - 1 in found:
        return hunk.starts[0] - 1
    return found[0] if len(found) == 1 else None


def _owner(lines: Sequence[str]) -> str:
    starts = (t for t in reversed(lines) if re.match(r"[A-Za-z_]", t) and not code.LABEL.match(t))
    return code.name_of(next(starts, ""))


def _first_other_line(hunk: Hunk, lines: list[str]) -> Misfit:
    wanted = hunk.side(" -")
    matcher = SequenceMatcher(lambda line: not re.search(r"\w", line), wanted, lines, False)
    run = matcher.find_longest_match()
    if not re.search(r"\w", "".join(wanted[run.a : run.a + run.size])):
        return Misfit(None, "the code that it changes is not in this file")
    for at in (*range(run.a + run.size, len(wanted)), *reversed(range(run.a))):
        there = at + run.b - run.a
        if (found := "".join(lines[max(there, 0) : there + 1])) != wanted[at]:
            return Misfit(there + 1, f"expects {_quote(wanted[at])}, finds {_quote(found)}")
    return Misfit(run.b + 1, "its lines are there, but twice or in another function")


def _names(tokens: Sequence[str]) -> set[str]:
    kept = (tokens[at] for at in code.untyped(tokens))
    return {word for word in kept if re.match(r"#?[A-Za-z_]", word)} - _COMMON


def _is_edge(line: Line) -> bool:
    """The brace that opens or closes a function."""
    return line.text[0] in "{}"


def _ends_statement(word: str) -> bool:
    return word in ("", ";", "{", "}", ":") or word[0] == "#"


def _indent(text: str) -> str:
    return text[: len(text) - len(text.lstrip(" \t"))]


class _Placer:
    def __init__(self, edit: Edit, source: Code, mode: Mode) -> None:
        self.edit, self.source, self.mode = edit, source, mode
        self.scope = edit.scope if source.in_c else ""
        self.where = f" in {self.scope}" if self.scope.isidentifier() else ""
        self.regions = self._regions()
        # The lines of code on each side, nearest first.
        self.above = [line for line in reversed(edit.before) if line.words]
        self.below = [line for line in edit.after if line.words]
        if self.scope:
            self.above = list(takewhile(lambda line: line.text[0] != "}", self.above))
            closing = [n for n, line in enumerate(self.below, 1) if line.text[0] == "}"]
            self.below = self.below[: min(closing, default=None)]

    def _regions(self) -> list[range]:
        source = self.source
        if not self.scope:
            return [range(len(source.words) + 1)]
        if self.scope.endswith(":"):
            labels = {source.item_around(r.stop) for r in source.find([self.scope[:-1], ":"])}
            return [item.tokens for item in source.items if item in labels]
        return [item.tokens for item in source.items if self.scope in (item.name, ANY_FUNCTION)]

    def _inside(self, gap: int) -> bool:
        if not self.scope:
            return self.source.item_around(gap) is None
        return any(region.start < gap < region.stop for region in self.regions)

    def place(self) -> Splice:
        edit = self.edit
        if not (words(edit.removed) or words(edit.added)):
            return self._comment()
        if not self.regions:
            raise _RefusedError(None, f"there is no {self.scope} in this file")
        return self._replace() if words(edit.removed) else self._insert()

    def _comment(self) -> Splice:
        """A comment or blank line is changed only where it is the same."""
        edit, text = self.edit, self.source.text
        lead = _text(edit.before[-2:])
        old = lead + _text(edit.removed) + _text(edit.after[:2])
        if text.count(old) != 1:
            return Splice(0, 0, "", 2)
        start = text.index(old) + len(lead)
        return Splice(start, start + len(_text(edit.removed)), _text(edit.added), 1)

    def _gaps(self, side: Sequence[Line]) -> tuple[set[int], bool]:
        """Where the most lines of one side end, and whether those say enough to anchor."""
        is_above = side is self.above
        gaps: set[int] = set()
        telling = False
        for count in range(1, len(side) + 1):
            lines = side[:count][::-1] if is_above else side[:count]
            runs = self.source.find_like(words(lines))
            if _is_edge(side[count - 1]) and self.scope:
                runs = [run for run in runs if self._at_edge(run, is_above)]
            found = {run.stop if is_above else run.start for run in runs}
            if not (found := set(filter(self._inside, found))):
                break
            gaps = found
            telling = bool(_names(words(lines)) or (self.scope and any(map(_is_edge, lines))))
        return gaps, telling

    def _at_edge(self, run: range, opening: bool) -> bool:
        if opening:
            return any("{" not in self.source.words[r.start : run.start] for r in self.regions)
        return any(run.stop == region.stop for region in self.regions)

    def _replace(self) -> Splice:
        source, old = self.source, words(self.edit.removed)
        (above, tells_above), (below, tells_below) = self._gaps(self.above), self._gaps(self.below)

        def anchors(run: range) -> int:
            return (tells_above and run.start in above) + (tells_below and run.stop in below)

        def usable(runs: Sequence[range]) -> list[range]:
            whole = (run for run in runs if self._inside(run.start) and self._is_whole(run))
            return [run for run in whole if _names(old) or anchors(run)]

        runs = usable(source.find(old)) or usable(source.find_like(old))
        if not runs:
            raise self._difference(self.edit.removed)
        best = [run for run in runs if anchors(run) == max(map(anchors, runs))]
        if len(best) > 1:
            raise self._ambiguous(self.edit.removed, [run.start for run in best])
        run = best[0]
        self._keep_order(run)
        same = source.words[run.start : run.stop] == old
        splice = self._whole_lines(run) if same else self._core(run)
        return replace(splice, looseness=1 + (run.start not in above) + (run.stop not in below))

    def _is_whole(self, run: range) -> bool:
        """Whether the tree has no more to the statement than the patch does."""
        source, old = self.source, words(self.edit.removed)
        previous = self.above[0].words[-1] if self.above else None
        theirs = source.word(run.start - 1)
        if not source.in_c:
            return True
        if previous is None:
            begins = source.starts_line(run.start)
        else:
            begins = theirs == previous or (_ends_statement(theirs) and _ends_statement(previous))
        follows = [line.words[0] for line in self.below[:1]] == [source.word(run.stop)]
        return begins and (follows or _ends_statement(old[-1]) or source.starts_line(run.stop))

    def _whole_lines(self, run: range) -> Splice:
        source, edit = self.source, self.edit
        first, last = source.line_of(run.start), source.last_line_of(run.stop - 1) + 1
        lead = list(takewhile(lambda line: not line.words, edit.removed))
        tail = list(takewhile(lambda line: not line.words, reversed(edit.removed)))
        start = source.offsets[max(first - len(lead), 0)]
        if source.text.startswith(_text(edit.removed), start):
            return Splice(start, start + len(_text(edit.removed)), _text(edit.added))
        # Leave a comment as it is if the edit has only a part of it.
        added = list(edit.added)
        if edit.removed[0].in_comment:
            added, lead = added[len(list(takewhile(lambda n: n.in_comment, added))) :], []
        if edit.after and edit.after[0].in_comment:
            opened = len(list(takewhile(lambda line: line.in_comment, reversed(added))))
            added, tail = added[: max(len(added) - opened - 1, 0)], []
        if not (source.starts_line(run.start) and source.starts_line(run.stop)) or (
            {first, last} & source.in_comment
        ):
            text = _text(added).strip() + ("\n" if "//" in _text(added[-1:]) else "")
            return Splice(source.spans[run.start][0], source.spans[run.stop - 1][1], text)
        text = self._indented(added, edit.removed[len(lead) :], first)
        floor = source.last_line_of(run.start - 1) + 1
        if _text(lead).strip() and first > floor and source.lines[first - 1].strip():
            first -= 1
            while first > floor and first in source.in_comment:
                first -= 1
        if lead and not lead[0].text.strip() and not source.lines[first - 1].strip():
            first -= 1
        if tail and not tail[0].text.strip() and source.lines[last : last + 1] == ["\n"]:
            last += 1
        return Splice(source.offsets[first], source.offsets[last], text)

    def _core(self, run: range) -> Splice:
        """The tree has other types or constants here. Keep them, if the edit is beside them."""
        source = self.source
        old, new = words(self.edit.removed), code.Code(_text(self.edit.added), source.in_c)
        head, tail = _shared(old, new.words)
        their_head, their_tail = _shared(old, source.words[run.start : run.stop])
        if their_head > len(old) - tail:
            first, last = run.start + head, run.start + len(old) - tail
        elif their_tail > len(old) - head:
            first, last = run.stop - len(old) + head, run.stop - tail
        else:
            raise self._difference(self.edit.removed)
        start = new.spans[head - 1][1] if head else len(_indent(new.text))
        end = new.spans[-tail][0] if tail else len(new.text.rstrip())
        return Splice(
            source.spans[first - 1][1] if head else source.spans[first][0],
            source.spans[last][0] if tail else source.spans[last - 1][1],
            new.text[start:end],
        )

    def _insert(self) -> Splice:
        source, edit, new = self.source, self.edit, words(self.edit.added)
        (above, tells_above), (below, tells_below) = self._gaps(self.above), self._gaps(self.below)
        side: Sequence[Line]
        if len(both := above & below) == 1 and (tells_above or tells_below):
            gap, side = min(both), self.below
        elif self.mode.undoing and (self.scope or (self.above and self.below)):
            raise _RefusedError(None, "other code is in the place of what it removes")
        elif not self.scope:
            gap, side = self._top_level(above, below)
        else:
            gap, side = self._one_sided(
                above if tells_above else set(), below if tells_below else set()
            )
        if not self.scope and all(w.startswith("#include") and source.find([w]) for w in new):
            return Splice(0, 0, "", 1)
        there = [run for run in source.find(new) if self._inside(run.start)]
        if any(gap in (run.start, run.stop) or not self.scope for run in there):
            first = next(line.text for line in edit.added if line.words)
            raise _RefusedError(source.line_of(there[0].start), f"already has {_quote(first)}")
        self._keep_order(range(gap, gap))
        self._keep_nesting(gap, side)
        line = self._boundary(gap, side)
        anchor = source.line_of(gap) if side is self.below else source.last_line_of(gap - 1)
        start = end = source.offsets[line]
        if source.text.startswith(_text(edit.removed), start):
            end += len(_text(edit.removed))
        if edit.added[0].in_comment or (edit.after and edit.after[0].in_comment):
            raise _RefusedError(line, "it splits a comment, and the tree's is not the same")
        text = self._indented(edit.added, side, anchor)
        return Splice(start, end, text, 1 + (gap not in above) + (gap not in below))

    def _pull(self, side: Sequence[Line]) -> tuple[bool, int]:
        """How much the new lines belong with a side: one paragraph, then names in common."""
        edit = self.edit
        if side is self.above:
            between = [*takewhile(lambda line: not line.words, reversed(edit.before))]
            between += takewhile(lambda line: not line.words, edit.added)
        else:
            between = [*takewhile(lambda line: not line.words, edit.after)]
            between += takewhile(lambda line: not line.words, reversed(edit.added))
        shared = _names(words(side[:1])) & _names(words(edit.added))
        return bool(side) and all(line.text.strip() for line in between), len(shared)

    def _one_sided(self, above: set[int], below: set[int]) -> tuple[int, Sequence[Line]]:
        """The neighbours are not together. Go with the one that the new lines belong to."""
        source = self.source
        pulls = self._pull(self.above), self._pull(self.below)
        sides = [(above, self.above), (below, self.below)]
        (gaps, side), (others, other) = sides[::-1] if pulls[1] > pulls[0] else sides
        tied = pulls[0] == pulls[1]
        if len(gaps) == 1:
            if tied and len(others) == 1:
                between = source.words[min(gaps | others) : max(gaps | others)]
                if any(word in _FLOW or _ORDERED.fullmatch(word) for word in between):
                    line = source.line_of(min(gaps | others))
                    raise _RefusedError(
                        line,
                        f"{_quote(source.lines[line])}{self.where} is where it adds code,"
                        " which could belong before or after that",
                    )
            return min(gaps), side
        if len(others) == 1 and not gaps and self._resembles(side, min(others)):
            return min(others), other
        if len(gaps) > 1:
            raise self._ambiguous(side, gaps)
        raise self._difference(side[:1])

    def _resembles(self, side: Sequence[Line], gap: int) -> bool:
        """Whether a changed form of the nearest line of `side` is at `gap`."""
        source, wanted = self.source, words(side[:1])
        if self._pull(self.above) == self._pull(self.below):
            return True  # it belongs to one no more than to the other
        line = source.last_line_of(gap - 1) if side is self.above else source.line_of(gap)
        found = code.Code(source.lines[line], source.in_c).words
        return found[:1] == wanted[:1] and SequenceMatcher(None, wanted, found).ratio() >= 0.7

    def _top_level(self, above: set[int], below: set[int]) -> tuple[int, Sequence[Line]]:
        """Here order is the compiler's business, so any line of the context will do."""
        source = self.source
        if self.above and self.above[0].text[0] == "}":
            ends = {item.tokens.stop for item in source.items if item.name == self.edit.owner}
            above = {max(ends)} if ends else set()
        sides = [(above, self.above), (below, self.below)]
        if self._pull(self.below)[0] > self._pull(self.above)[0]:
            sides.reverse()

        def candidates() -> Iterator[tuple[set[int], Sequence[Line]]]:
            yield from sides
            for _, side in sides:
                for line in takewhile(lambda line: line.words[0][:3] not in _CONDITIONAL, side):
                    runs = source.find_like(line.words) if _names(line.words) else ()
                    gaps = {run.stop if side is self.above else run.start for run in runs}
                    yield set(filter(self._inside, gaps)), side
            if not (self.above or self.below):
                items = (item for item in source.items if item.name == self.edit.owner)
                yield {item.tokens.stop for item in items}, self.above
            yield self._after_its_kind(), self.above

        for gaps, side in candidates():
            if len(gaps) == 1:
                return min(gaps), side
        raise self._difference(sides[0][1][:1] or sides[1][1][:1])

    def _after_its_kind(self) -> set[int]:
        """Includes go after the file's opening ones, and flags after those of their family."""
        source, new = self.source, words(self.edit.added)
        kind = re.match(r"#include|#define[A-Z]+_(?:[A-Z]_)?", new[0])
        if not kind or not all(word.startswith(kind[0]) for word in new):
            return set()
        opening = kind[0] == "#include" and source.items
        end = source.items[0].tokens.start if opening else len(source.words)
        steps = (word.startswith("#if") - word.startswith("#endif") for word in source.words[:end])
        depths = {
            at + 1: depth
            for at, depth in enumerate(accumulate(steps))
            if source.words[at].startswith(kind[0]) and self._inside(at + 1)
        }
        # Of those under the fewest conditions, take the last.
        return set(sorted(depths, key=lambda gap: (depths[gap], -gap))[:1])

    def _keep_order(self, run: range) -> None:
        """Locks, frees, list operations and assignments to what it uses stay on their side."""
        if not self.scope:
            return
        used = _names(words(self.edit.added))
        for side, expected in ((self.above, "after"), (self.below, "before")):
            for line in side:
                assigned = line.words[1:2] == ("=",) and line.words[0] in used
                if not (assigned or any(map(_ORDERED.fullmatch, line.words))):
                    continue
                found = [r for r in self.source.find_like(line.words) if self._inside(r.stop - 1)]
                kept = (
                    r.start < run.start if side is self.above else r.stop > run.stop for r in found
                )
                if found and not any(kept):
                    raise _RefusedError(
                        self.source.line_of(found[0].start),
                        f"it belongs {expected} {_quote(line.text)}, which has moved{self.where}",
                    )

    def _keep_nesting(self, gap: int, side: Sequence[Line]) -> None:
        """Without braces, a new statement would take or lose a condition."""
        source = self.source
        if not (self.scope and self.above):
            return
        if source.word(gap) == "else" and words(self.below)[:1] != ["else"]:
            why = f"it would part an `else` from its `if`{self.where}"
            raise _RefusedError(source.line_of(gap), why)
        bare = _ends_statement(self.above[0].words[-1]) != _ends_statement(source.word(gap - 1))
        if side is self.above and source.word(gap - 1) == ";":
            start = next(n for n in range(gap - 1, -1, -1) if _ends_statement(source.word(n - 1)))
            ours = next((line.words[0] for line in side[:2] if line.words[0] in _HEADS), None)
            bare |= source.word(start) in _HEADS and ours is None
        if bare:
            line = source.last_line_of(gap - 1)
            why = f"{_quote(source.lines[line])}{self.where} puts its anchor under a condition"
            raise _RefusedError(line, why)

    def _boundary(self, gap: int, side: Sequence[Line]) -> int:
        """The line to insert before, among the comments and blank lines at `gap`."""
        source, edit = self.source, self.edit
        choices = range(source.last_line_of(gap - 1) + 1, source.line_of(gap) + 1)
        if not (usable := [line for line in choices if line not in source.in_comment]):
            line = source.line_of(gap)
            raise _RefusedError(line, f"{_quote(source.lines[line])} has no room for a line")

        def kind(text: str) -> str:
            return re.sub(r"(?s)^[^/*].*", "code", text.strip()[:1])

        def agreement(line: int) -> int:
            up = zip(reversed(edit.before), reversed(source.lines[:line]), strict=False)
            down = zip((*edit.removed, *edit.after), source.lines[line:], strict=False)
            alike = ((kind(ours.text) == kind(theirs) for ours, theirs in z) for z in (up, down))
            return sum(min(len(list(takewhile(bool, each))), 2) for each in alike)

        return max(usable if side is self.above else usable[::-1], key=agreement)

    def _indented(self, added: Sequence[Line], beside: Sequence[Line], line: int) -> str:
        """Indent the new lines as much more or less as the tree does their neighbour."""
        if not (self.scope and beside and beside[0].words):
            return _text(added)
        ours, theirs = _indent(beside[0].text), _indent(self.source.lines[line])
        if not ours or " " in ours + theirs or not _ends_statement(beside[0].words[-1]):
            return _text(added)
        return re.sub(f"(?m)^{ours}", theirs, _text(added))

    def _ambiguous(self, lines: Sequence[Line], gaps: Sequence[int] | set[int]) -> _RefusedError:
        first = next(line.text for line in lines if line.words)
        why = f"{_quote(first)} is there {len(gaps)} times{self.where}, so its place is not clear"
        return _RefusedError(self.source.line_of(min(gaps)), why)

    def _difference(self, needed: Sequence[Line]) -> _RefusedError:
        """The first token of `needed` that the most similar code of the tree does not have."""
        source = self.source
        if not self.mode.explain:
            return _RefusedError(None, "")
        lines = [*reversed(self.above), *self.edit.removed, *self.below]
        owners = [line for line in lines for _ in line.words]
        wanted, low, high = words(lines), self.regions[0].start, self.regions[-1].stop
        run = SequenceMatcher(None, wanted, source.words[low:high], False).find_longest_match()
        if _names(wanted[run.a : run.a + run.size]):
            low = max(low, low + run.b - run.a - (0 if not self.scope else 10))
            near = source.words[low : min(high, low + len(wanted) + 60)]
            for tag, at, end, to, _ in SequenceMatcher(None, wanted, near, False).get_opcodes():
                ours = [o for o in owners[at : max(end, at + 1)] if any(o is n for n in needed)]
                if tag != "equal" and ours and (at or tag != "insert"):
                    line = min(source.line_of(low + to), len(source.lines) - 1)
                    found = _quote(source.lines[line])
                    why = f"expects {_quote(ours[0].text)}{self.where}, finds {found}"
                    return _RefusedError(line, why)
        first = next((line.text for line in needed if line.words), "")
        start = source.line_of(self.regions[0].start) if self.scope else None
        return _RefusedError(start, f"expects {_quote(first)}{self.where}, and finds none")


def _shared(one: Sequence[str], other: Sequence[str]) -> tuple[int, int]:
    """How many words two lists share at the start, and how many more at the end."""

    def count(pairs: Iterator[tuple[str, str]]) -> int:
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    head = count(zip(one, other, strict=False))
    return head, count(zip(reversed(one[head:]), reversed(other[head:]), strict=False))


def has_reshaped(hunk: Hunk, text: str) -> bool:
    """Whether the function has a one-line edit, with other code around it."""
    edit, *others = hunk.edits
    if others or len(edit.removed) != 1 or len(edit.added) != 1 or not edit.scope:
        return False
    source = code.read(text, code.is_c(hunk.file))

    def has(line: Line) -> bool:
        core = line.words[:-1] if line.words[-1:] in (("&&",), ("{",)) else line.words
        items = (source.item_around(run.stop) for run in (source.find(core) if core else ()))
        return any(item and item.name == edit.scope for item in items)

    return has(edit.added[0]) and not has(edit.removed[0])
