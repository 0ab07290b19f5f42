"""Works out, by content alone, what a series would do to a tree. The tree is only read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache as memoize
from pathlib import Path

from auditperf.core import data, ui
from auditperf.core.errors import Error
from auditperf.series import catalog, code, fitting, placing, sources
from auditperf.series.catalog import Patch
from auditperf.series.fitting import Files, Fit, Form
from auditperf.series.placing import Mode
from auditperf.series.sites import Rule

DEFAULT_FUZZ = 1
_HOOKS = "the check of the hooks and short cuts"


class Status(StrEnum):
    APPLIES = "applies"
    PRESENT = "already present"
    CONFLICTS = "conflicts"


@dataclass(frozen=True)
class Change:
    """One patch, or one addition such as the kselftests, as it meets a tree."""

    subject: str
    status: Status
    details: Sequence[str] = ()
    """Where it conflicts, or where it matches only loosely."""
    files: Files = field(default_factory=dict)
    body: str = ""
    author: str = ""
    misfit: tuple[int, int] = (0, 0)
    """How much it takes from other bases' forms, and how loosely it is placed."""

    @property
    def message(self) -> str:
        return f"{self.subject}\n\n{self.body}".strip() + "\n"


@dataclass(frozen=True)
class PatchPlan:
    base: str
    name: str
    changes: Sequence[Change]

    def having(self, status: Status) -> list[Change]:
        return [change for change in self.changes if change.status is status]

    @property
    def files(self) -> Files:
        changes = self.having(Status.APPLIES)
        return {name: content for change in changes for name, content in change.files.items()}

    def account(self) -> str:
        lines = []
        for number, change in enumerate(self.changes, 1):
            lines.append(f"{number:2}  {change.status:15}  {change.subject}")
            lines += [f"      {detail}" for detail in change.details]
        return "\n".join(lines)


def read(tree: Path, name: str) -> bytes | None:
    path = tree / name
    if path.resolve() != tree.resolve() / name:
        raise Error(f"{path} is reached through a symbolic link, which auditperf does not follow")
    return path.read_bytes() if path.exists() else None


def _forms(patch: Patch) -> dict[str, Patch]:
    """The patch, and then those of the other bases that have its series and subject."""
    forms, name = {patch.base or "": patch}, patch.path.parent.name
    for base in sources.bases() if patch.base else ():
        if base not in forms and name in catalog.names(base):
            for other in catalog.load(base, name).patches:
                if other.subject == patch.subject:
                    forms[base] = other
    return forms


def _verbatim(tree: Path, patches: Sequence[Patch]) -> list[Change]:
    """What patch -F0 does."""
    original = {name: read(tree, name) for patch in patches for name in patch.files}
    files, changes = dict(original), []
    for patch in patches:
        fit = fitting.fit(files, [Form("", code.parse_patch(patch.path))], Mode(exact=True))
        changes.append(_change(patch, fit, original, files))
        files |= fit.files
    return changes


def _change(patch: Patch, fit: Fit, original: Files, before: Files) -> Change:
    status = Status.CONFLICTS if fit.problems else Status.APPLIES
    notes = [note.against(original, before) for note in fit.problems or fit.remarks]
    details, author = [*fit.borrowed, *notes], patch.header("From")
    return Change(patch.subject, status, details, fit.files, patch.body, author, fit.misfit)


def _tolerant(tree: Path, patches: Sequence[Patch], exact: bool) -> list[Change]:
    offers = {patch: {"": patch} if exact else _forms(patch) for patch in patches}
    names = {name for offer in offers.values() for each in offer.values() for name in each.files}
    original = {name: read(tree, name) for name in (*names, fitting.NAMES_HEADER)}
    forms = {
        patch: [
            fitting.renamed(Form(b, code.parse_patch(p.path)), original) for b, p in offer.items()
        ]
        for patch, offer in offers.items()
    }
    # Later patches rewrite the lines of earlier ones, so peel those present off from the top.
    peeled, present = dict(original), {}
    for patch in reversed(patches):
        if (back := fitting.fit(peeled, forms[patch], Mode(exact, True, False))).problems:
            continue
        again = fitting.fit(peeled, forms[patch], Mode(exact, explain=False))
        if back.files != {name: peeled[name] for name in back.files} and (
            again.problems or back.misfit <= again.misfit
        ):
            peeled |= back.files
            present[patch] = back.misfit

    files, changes = dict(original), []
    for patch in patches:
        if patch in present:
            changes.append(Change(patch.subject, Status.PRESENT, misfit=present[patch]))
            continue
        fit, (hunk, *others) = fitting.fit(files, forms[patch], Mode(exact)), forms[patch][0].hunks
        if (
            (fit.problems or fit.borrowed)
            and not others
            and placing.has_reshaped(hunk, fitting.text(files, hunk.file))
        ):
            changes.append(Change(patch.subject, Status.PRESENT, [f"{hunk.file}: in another form"]))
            continue
        changes.append(_change(patch, fit, original, files))
        # Go on with the edits that did fit, so that later patches are judged fairly.
        files |= fit.files
    return changes


def _has_all_of(name: str, patches: Sequence[Patch]) -> bool:
    subjects = {patch.subject for patch in patches}
    forms = (catalog.load(base, name) for base in sources.bases() if name in catalog.names(base))
    return any(subjects >= {patch.subject for patch in form.patches} for form in forms)


def _unhooked(tree: Path, planned: PatchPlan, patches: Sequence[Patch]) -> Iterator[str]:
    """What the rules in patches/*.sites.toml find wrong with the patched tree."""
    parsed = [hunk for patch in patches for hunk in code.parse_patch(patch.path)]
    added = "".join(line for hunk in parsed for line in hunk.side("+"))
    files = planned.files
    touched = {*files, *(hunk.file for hunk in parsed)}
    for path in sorted(data.PATCHES.glob("*.sites.toml")):
        rule = Rule.load(path).due(added, touched)
        if not (original := {name: read(tree, name) for name in rule.files_to_read(tree, touched)}):
            continue
        patched = {name: files.get(name, old) for name, old in original.items()}
        texts = {name: fitting.text(patched, name) for name in patched}
        whole = _has_all_of(path.name.removesuffix(".sites.toml"), patches)
        for note in dict.fromkeys(rule.problems(texts, whole=whole)):
            yield note.against(original, patched)


def _checked(tree: Path, planned: PatchPlan, patches: Sequence[Patch]) -> PatchPlan:
    if planned.having(Status.CONFLICTS) or not (found := [*_unhooked(tree, planned, patches)]):
        return planned
    return replace(planned, changes=[*planned.changes, Change(_HOOKS, Status.CONFLICTS, found)])


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)] + [0, 0]


def _best(tree: Path, name: str, offers: dict[str, Sequence[Patch]], fuzz: int) -> PatchPlan:
    """Version numbers only break ties."""
    major, minor, *_ = _numbers(sources.tree_version(tree))

    def distance(base: str) -> int:
        their_major, their_minor, *_ = _numbers(base)
        return abs((their_major - major) * 20 + their_minor - minor)

    def misfit(plan: PatchPlan) -> tuple[float, ...]:
        sums = map(sum, zip(*(change.misfit for change in plan.changes), strict=True))
        return (len(plan.having(Status.CONFLICTS)) / len(plan.changes), *sums)

    # A directory is the same series for every base.
    order = list({tuple(offers[b]): b for b in sorted(offers, key=distance)[::-1]}.values())[::-1]
    chosen = PatchPlan(order[0], name, _verbatim(tree, offers[order[0]]))
    if chosen.having(Status.CONFLICTS):
        plans = (PatchPlan(base, name, _tolerant(tree, offers[base], not fuzz)) for base in order)
        chosen = min(plans, key=misfit)
    return _checked(tree, chosen, offers[chosen.base])


def best(
    tree: Path,
    name: str,
    base: str | None = None,
    fuzz: int = DEFAULT_FUZZ,
    *,
    optional: bool = True,
) -> PatchPlan:
    """Try each base's form of the series or step `name`, or start from that of `base`."""
    offers: dict[str, Sequence[Patch]] = {}
    failures = []
    for candidate in [base] if base else sources.bases():
        try:
            offers[candidate] = catalog.step(candidate, name, optional=optional).patches
        except Error as failure:
            failures.append(failure)
    if not offers:
        raise failures[-1]
    if not all(offers.values()):
        raise Error("the baseline has no patch to apply")
    return _best(tree, name, offers, fuzz)


def _fitted(planned: PatchPlan, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    if planned.having(Status.CONFLICTS):
        directories = dict.fromkeys(str(patch.path.parent) for patch in patches)
        raise Error(f"{' with '.join(directories)} does not fit the tree:\n{planned.account()}")
    for change in planned.changes:
        for detail in change.details:
            _say_once(f'review how "{change.subject}" fits the tree: {detail}')
    return dict(planned.files)


def exact_files(tree: Path, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    """What `patches` make of the files they touch, if each hunk is there line for line."""
    return _fitted(PatchPlan("", "", _verbatim(tree, patches)), patches)


def patched_files(tree: Path, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    """What `apply` would make of the files that `patches` touch. None is a deleted file."""
    if not patches:
        return {}
    base, name = patches[0].base, patches[0].path.parent.name
    whole = catalog.load(base, name).patches if base else ()
    if not base or tuple(patches) != whole[: len(patches)]:
        changes = _verbatim(tree, patches)
        if PatchPlan("", "", changes).having(Status.CONFLICTS):
            changes = _tolerant(tree, patches, exact=False)
        return _fitted(_checked(tree, PatchPlan("", "", changes), patches), patches)

    # Choose by the whole series, so that all of its steps have the same form.
    planned = best(tree, name, None if base == sources.DEFAULT_BASE else base)
    if planned.base != base:
        _say_once(f"{name}: the tree takes the form for {planned.base}")
    if len(patches) < len(whole):
        theirs = catalog.load(planned.base, name).patches
        # Newer bases lack the first patches of a series, which have gone upstream.
        if not (theirs := theirs[: max(len(theirs) - len(whole) + len(patches), 0)]):
            return {}
        planned = _best(tree, name, {planned.base: theirs}, DEFAULT_FUZZ)
    return _fitted(planned, patches)


_say_once = memoize(ui.say)
