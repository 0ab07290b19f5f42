"""The one patch applier. It works on contents in memory, and writes nothing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import Match, SequenceMatcher
from functools import cache as memoize
from functools import lru_cache
from itertools import pairwise

import msgspec

from auditperf.core import data
from auditperf.series import code, placing
from auditperf.series.code import Hunk, Line
from auditperf.series.placing import Misfit, Mode, Splice

Files = Mapping[str, bytes | None]
"""Contents by path in the tree. None is a file that does not exist."""

_RENAMES = data.PATCHES / "renames.toml"


class Renames(msgspec.Struct):
    """patches/renames.toml, which says what each table means."""

    same: dict[str, list[list[str]]]
    moved: dict[str, list[str]]
    features: dict[str, str]

    @property
    def files(self) -> set[str]:
        """Those that show how a tree differs."""
        return {*self.same, *self.features.values()}


@memoize
def renames() -> Renames:
    return msgspec.toml.decode(_RENAMES.read_bytes(), type=Renames)


@dataclass(frozen=True)
class Form:
    """A patch as one base has it."""

    base: str
    hunks: Sequence[Hunk]

    def reversed(self) -> "Form":
        """A hunk's heading is from the old file, so follow a function that the patch renames."""
        new_names: dict[tuple[str, str], str] = {}
        turned = []
        for hunk in self.hunks:
            name = new_names.get((hunk.file, code.name_of(hunk.heading)))
            turned.append((hunk.within(name) if name else hunk).reversed())
            for edit in hunk.edits:
                old, new = _defined(edit.removed), _defined(edit.added)
                if old and new:
                    new_names[hunk.file, old[-1]] = new[-1]
        return Form(self.base, turned)


def _defined(lines: Sequence[Line]) -> list[str]:
    starts = (line.text for line in lines if re.match(r"[A-Za-z_]", line.text) and line.words)
    return [name for name in map(code.name_of, starts) if name]


@lru_cache(maxsize=256)
def _same_lines(old: str, new: str) -> list[Match]:
    return SequenceMatcher(None, code.split(old), code.split(new)).get_matching_blocks()


@dataclass(frozen=True)
class Note:
    file: str
    line: int | None
    text: str

    def against(self, original: Files, patched: Files) -> str:
        """The user has the file as it is, without the earlier patches."""
        old, new = (text(files, self.file) for files in (original, patched))
        line = self.line if old else None
        if line and old != new:
            last = [block for block in _same_lines(old, new) if block.size and block.b < line][-1:]
            line = last[0].a + min(line - last[0].b, last[0].size) if last else 1
        return f"{self.file}{f':{line}' if line else ''}: {self.text}"


@dataclass(frozen=True)
class Fit:
    files: Files
    """With the edits that did find a place."""
    problems: Sequence[Note] = ()
    remarks: Sequence[Note] = ()
    looseness: int = 0
    borrowed: Sequence[str] = ()
    """What was taken from the forms of other bases."""

    @property
    def misfit(self) -> tuple[int, int]:
        return len(self.borrowed), self.looseness


@dataclass
class _Site:
    """The edits of one form in one function, or at the top level of one file."""

    splices: list[Splice] = field(default_factory=list)
    problems: list[Note] = field(default_factory=list)
    remarks: list[Note] = field(default_factory=list)
    deletes: bool = False

    @property
    def looseness(self) -> int:
        return sum(splice.looseness for splice in self.splices)


_Sites = dict[tuple[str, str], _Site]


def text(files: Files, name: str) -> str:
    return code.decode(files.get(name) or b"")


@lru_cache(maxsize=256)
def _has(content: bytes | None, phrase: str) -> bool:
    return bool(code.read(code.decode(content or b"")).find(code.read(phrase).words))


def _whole(phrase: str) -> str:
    return rf"(?<!\w){re.escape(phrase)}(?!\w)"


def spelling(files: Files, name: str) -> dict[str, str]:
    """For the file `name`: what this tree calls each name that it lacks and other kernels have."""
    names: dict[str, str] = {}
    for telling, groups in renames().same.items():
        for group in groups:
            known = [phrase for phrase in group if _has(files.get(telling), phrase)]
            names |= {old: new for new in known for old in group if old not in known}
    content = text(files, name)
    return {old: new for old, new in names.items() if not _is_in(old, content)}


def _is_in(phrase: str, content: str) -> bool:
    return phrase in content and re.search(_whole(phrase), content) is not None


def respelled(new_code: str, names: Mapping[str, str]) -> str:
    for old, new in names.items():
        if old in new_code:
            new_code = re.sub(_whole(old), new, new_code)
    return new_code


def renamed(form: Form, files: Files) -> Form:
    """Spell the names that kernels have changed as this tree does."""
    names = {name: spelling(files, name) for name in {hunk.file for hunk in form.hunks}}
    hunks = []
    for hunk in form.hunks:
        heading, *lines = (respelled(t, names[hunk.file]) for t in (hunk.heading, *hunk.lines))
        hunks.append(replace(hunk, heading=heading, lines=tuple(lines)))
    return Form(form.base, hunks)


def suited(forms: Sequence[Form], files: Files) -> tuple[list[Form], list[Note]]:
    """The forms that are made for the features of this tree, and why the others are not."""
    added = {
        form.base: "".join(line for hunk in form.hunks for line in hunk.side("+")) for form in forms
    }
    kept, notes = list(forms), []
    for word, name in renames().features.items():
        if not (users := {base for base, lines in added.items() if _is_in(word, lines)}):
            continue
        is_there = _has(files.get(name), word)
        if any((form.base in users) != is_there for form in kept):
            kept = [form for form in kept if (form.base in users) == is_there]
            notes.append(Note(name, None, f"has {'' if is_there else 'no '}`{word}`"))
    return kept, notes


def _placed(hunk: Hunk, content: str, mode: Mode) -> Sequence[Splice | Misfit]:
    """In the hunk's own function, or else in one that this tree may have its code in."""
    answers = placing.place(hunk, content, mode)
    if all(isinstance(answer, Splice) for answer in answers):
        return answers
    for name in renames().moved.get(hunk.edits[0].owner, ()):
        there = placing.place(hunk.moved_to(name), content, mode)
        if all(isinstance(answer, Splice) for answer in there):
            return there
    return answers


def _sites(files: Files, form: Form, mode: Mode) -> _Sites:
    sites: _Sites = {}
    for hunk in form.hunks:
        name, content = hunk.file, text(files, hunk.file)
        if not all(hunk.exists) or files[name] is None:
            site = sites.setdefault((name, ""), _Site(deletes=not hunk.exists[1]))
            if files[name] is None and hunk.exists[0]:
                site.problems = [Note(name, None, "no such file")]
            elif content != "".join(hunk.side(" -")):
                site.problems = [Note(name, None, "exists already, with other content")]
            else:
                site.splices.append(Splice(0, len(content), "".join(hunk.side(" +"))))
            continue
        answers = _placed(hunk, content, mode)
        for edit, answer in zip(hunk.edits, answers, strict=True):
            scope = edit.scope if code.is_c(name) else ""
            site = sites.setdefault((name, scope), _Site())
            if isinstance(answer, Misfit):
                site.problems.append(Note(name, answer.line, f"hunk {hunk.number}: {answer.why}"))
                continue
            if not (answer.text or answer.end):
                continue
            line = content.count("\n", 0, answer.start) + 1
            if scope and site.splices and answer.start < site.splices[-1].end:
                why = f"hunk {hunk.number}: the code that it changes in {scope} is in another order"
                site.problems.append(Note(name, line, why))
                continue
            site.splices.append(answer)
            if answer.looseness and not site.remarks:
                where = f" in {scope}" if scope.isidentifier() else ""
                site.remarks = [Note(name, line, f"hunk {hunk.number} has other context{where}")]
    return sites


def _carry_out(files: Files, sites: _Sites, borrowed: Sequence[str] = ()) -> Fit:
    result: dict[str, bytes | None] = {}
    problems = [note for site in sites.values() for note in site.problems]
    for name in dict.fromkeys(name for name, _ in sites):
        own = [site for (file, _), site in sites.items() if file == name]
        splices = sorted((s for site in own for s in site.splices), key=lambda s: (s.start, s.end))
        content = text(files, name)
        if any(first.end > second.start for first, second in pairwise(splices)):
            problems.append(Note(name, None, "two of its hunks change the same lines"))
            splices = []
        for splice in reversed(splices):
            content = content[: splice.start] + splice.text + content[splice.end :]
        changed = None if any(site.deletes for site in own) else code.encode(content)
        result[name] = changed if splices else files[name]
    remarks = [note for site in sites.values() for note in site.remarks]
    looseness = sum(site.looseness for site in sites.values())
    return Fit(result, list(dict.fromkeys(problems)), remarks, looseness, borrowed)


def fit(files: Files, forms: Sequence[Form], mode: Mode) -> Fit:
    """Apply the first form; failing that another, or for each function the one that fits."""
    forms = [form.reversed() for form in forms] if mode.undoing else forms
    placed = [_sites(files, forms[0], mode)]
    if not (own := _carry_out(files, placed[0])).problems:
        return own
    placed += [_sites(files, form, replace(mode, explain=False)) for form in forms[1:]]
    others = [
        _carry_out(files, sites, [f"in the form for {form.base}"])
        for form, sites in zip(forms[1:], placed[1:], strict=True)
    ]
    if not (fits := [each for each in others if not each.problems]):
        mixed = (_mixed(files, forms, placed, first) for first in range(len(forms)))
        fits = [each for each in mixed if not each.problems]
    return min(fits, key=lambda each: each.misfit, default=own)


def _mixed(files: Files, forms: Sequence[Form], placed: Sequence[_Sites], first: int) -> Fit:
    sites = dict(placed[first])
    borrowed = [f"in the form for {forms[first].base}"] if first else []

    def functions(of: _Sites, name: str) -> set[str]:
        return {scope for file, scope in of if file == name and scope}

    for key in [key for key, site in sites.items() if site.problems]:
        # A form that divides its work otherwise among functions would leave some undone.
        offers = [
            (other[key], form.base)
            for form, other in zip(forms, placed, strict=True)
            if key in other and not other[key].problems
            if functions(other, key[0]) == functions(sites, key[0])
        ]
        if offers:
            sites[key], base = min(offers, key=lambda offer: offer[0].looseness)
            borrowed.append(f"{key[0]}: {key[1] or 'the top level'} in the form for {base}")
    return _carry_out(files, sites, borrowed)
