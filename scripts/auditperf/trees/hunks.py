"""Reads the hunks of a patch, to say where a tree disagrees with one."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from auditperf.series import Patch

_HEADER = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@ ?(.*)")
_QUOTED = 60


@dataclass(frozen=True)
class Hunk:
    file: str
    number: int
    """Counted within the file, as patch(1) does."""
    heading: str
    lines: tuple[str, ...]

    def side(self, marks: str) -> list[str]:
        return [line[1:] for line in self.lines if line[0] in marks]

    def disagreement(self, text: str) -> tuple[int | None, str]:
        """The line of `text` that is nearest to this hunk, and how it differs there."""
        wanted, lines = self.side(" -"), text.split("\n")
        # Line the two up on the longest run that they share, not counting braces and blanks.
        matcher = SequenceMatcher(lambda line: not re.search(r"\w", line), wanted, lines, False)
        anchor = matcher.find_longest_match()
        if not any(re.search(r"\w", line) for line in wanted[anchor.a : anchor.a + anchor.size]):
            return None, "the code that it changes is not in this file"
        shift = anchor.b - anchor.a
        for at in (*range(anchor.a + anchor.size, len(wanted)), *reversed(range(anchor.a))):
            found = lines[at + shift] if 0 <= at + shift < len(lines) else ""
            if found != wanted[at]:
                return at + shift + 1, f"expects {_quote(wanted[at])}, finds {_quote(found)}"
        return anchor.b + 1, "its lines are there, but not where the rest of the patch puts them"


def line_in(original: str, patched: str, line: int | None) -> int | None:
    """The line of `original` at, or just before, a line of `patched`."""
    if line is None or not original:
        return None
    blocks = SequenceMatcher(None, original.split("\n"), patched.split("\n")).get_matching_blocks()
    before = [block for block in blocks if block.size and block.b < line]
    return before[-1].a + min(line - before[-1].b, before[-1].size) if before else 1


def _quote(line: str) -> str:
    line = line.strip()
    return f"`{line[:_QUOTED]}{'...' * (len(line) > _QUOTED)}`" if line else "a blank line"


def parse(patch: Patch) -> list[Hunk]:
    hunks: list[Hunk] = []
    lines = iter(patch.path.read_text(errors="replace").split("\n"))
    file = ""
    for line in lines:
        if named := re.match(r"(?:---|\+\+\+) [^/\s]+/(\S+)", line):
            file = named[1]
        elif file and (header := _HEADER.match(line)):
            old, new, body = int(header[1] or 1), int(header[2] or 1), []
            while (old > 0 or new > 0) and (inner := next(lines, None)) is not None:
                body.append(inner or " ")
                old -= body[-1][0] in " -"
                new -= body[-1][0] in " +"
            number = 1 + sum(hunk.file == file for hunk in hunks)
            hunks.append(Hunk(file, number, header[3], tuple(body)))
    return hunks


def has_reshaped(text: str, hunk: Hunk) -> bool:
    """Whether the function has a one-line edit, with other spacing or other code around it."""
    removed, added = hunk.side("-"), hunk.side("+")
    if len(removed) != 1 or len(added) != 1 or not hunk.heading or hunk.heading not in text:
        return False
    function = re.sub(r"\s", "", text.partition(hunk.heading)[2].partition("\n}")[0])
    old, new = (re.sub(r"\s|(&&|\{)\s*$", "", line) for line in (*removed, *added))
    return bool(new) and new in function and old not in function
