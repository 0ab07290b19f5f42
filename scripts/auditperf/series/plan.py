"""Works out, by content alone, what a series would do to a tree. The tree is only read."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache as memoize
from itertools import islice
from pathlib import Path

from auditperf.core import data, ui
from auditperf.core.errors import Error
from auditperf.series import catalog, code, fitting, placing, sources
from auditperf.series.catalog import Patch
from auditperf.series.fitting import Files, Fit, Form
from auditperf.series.placing import Mode
from auditperf.series.sites import Rule

DEFAULT_FUZZ = 1
_PIECES = data.PATCHES / "pieces.toml"
_HOOKS = "the check of the hooks and short cuts"


class Status(StrEnum):
    APPLIES = "applies"
    PRESENT = "already present"
    LEFT = "left as stock"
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
    def left(self) -> list[Change]:
        return self.having(Status.LEFT)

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
    """The patch, and then those of the other bases with its series and subject, nearest first."""
    forms, name = {patch.base or "": patch}, patch.path.parent.name
    bases = sources.bases(audit=sources.is_audit(patch.base)) if patch.base else []
    for base in sorted(bases, key=lambda b: abs(bases.index(b) - bases.index(patch.base or b))):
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


@memoize
def pieces() -> Mapping[str, Sequence[str]]:
    """The subjects of the patches that a series is right without, and those that each builds on."""
    return tomllib.loads(_PIECES.read_text("utf-8"))


def _present(
    forms: Mapping[Patch, Sequence[Form]], original: Files, exact: bool
) -> dict[Patch, tuple[int, int]]:
    """Later patches rewrite the lines of earlier ones, so peel those present off from the top."""
    peeled, present = dict(original), {}
    for patch in (patch for patch in reversed(list(forms)) if forms[patch]):
        if (back := fitting.fit(peeled, forms[patch], Mode(exact, True, False))).problems:
            continue
        again = fitting.fit(peeled, forms[patch], Mode(exact, explain=False))
        if back.files != {name: peeled[name] for name in back.files} and (
            again.problems or back.misfit <= again.misfit
        ):
            peeled |= back.files
            present[patch] = back.misfit
    return present


def _fit(patch: Patch, forms: Sequence[Form], original: Files, files: Files, exact: bool) -> Change:
    fit, (hunk, *others) = fitting.fit(files, forms, Mode(exact)), forms[0].hunks
    if (
        (fit.problems or fit.borrowed)
        and not others
        and placing.has_reshaped(hunk, fitting.text(files, hunk.file))
    ):
        return Change(patch.subject, Status.PRESENT, [f"{hunk.file}: in another form"])
    if forms[0].base != (patch.base or "") and not (exact or fit.borrowed or fit.problems):
        fit = replace(fit, borrowed=[f"in the form for {forms[0].base}"])
    return _change(patch, fit, original, files)


def _tolerant(
    tree: Path, patches: Sequence[Patch], exact: bool, unwanted: Mapping[str, str]
) -> list[Change]:
    offers = {patch: {"": patch} if exact else _forms(patch) for patch in patches}
    names = {name for offer in offers.values() for each in offer.values() for name in each.files}
    original = {name: read(tree, name) for name in names | fitting.renames().files}
    forms, unsuited = {}, {}
    for patch, offer in offers.items():
        parsed = (Form(base, code.parse_patch(each.path)) for base, each in offer.items())
        forms[patch] = [fitting.renamed(form, original) for form in parsed]
        if patch.base:  # another's patch may be the one that brings a feature
            forms[patch], unsuited[patch] = fitting.suited(forms[patch], original)
    present = _present(forms, original, exact)

    files = dict(original)
    changes: list[Change] = []
    for patch in patches:
        subject = patch.subject
        left = {change.subject for change in changes if change.status is Status.LEFT}
        if patch in present:
            change = Change(subject, Status.PRESENT, misfit=present[patch])
        elif subject in unwanted:
            change = Change(subject, Status.LEFT, [unwanted[subject]])
        elif lacked := [other for other in pieces().get(subject, ()) if other in left]:
            change = Change(subject, Status.LEFT, [f'it builds on "{lacked[0]}"'])
        elif forms[patch]:
            change = _fit(patch, forms[patch], original, files, exact)
        else:
            details = [note.against(original, original) for note in unsuited[patch]]
            change = Change(subject, Status.CONFLICTS, details)
        if change.status is Status.CONFLICTS and subject in pieces() and not exact:
            change = Change(subject, Status.LEFT, change.details)
        changes.append(change)
        # After a conflict, go on with the edits that did fit, so that the rest is judged fairly.
        files |= change.files
    return changes


def _has_all_of(name: str, patches: Sequence[Patch]) -> bool:
    subjects = {patch.subject for patch in patches}
    forms = (catalog.load(base, name) for base in sources.bases() if name in catalog.names(base))
    return any(subjects >= {patch.subject for patch in form.patches} for form in forms)


def _unhooked(tree: Path, planned: PatchPlan, patches: Sequence[Patch]) -> Iterator[str]:
    """What the rules in patches/*.sites.toml find wrong with the patched tree."""
    left = {change.subject for change in planned.left}
    taken = [patch for patch in patches if patch.subject not in left]
    parsed = [hunk for patch in taken for hunk in code.parse_patch(patch.path)]
    added = "".join(line for hunk in parsed for line in hunk.side("+"))
    files = planned.files
    touched = {*files, *(hunk.file for hunk in parsed)}
    telling = {name: read(tree, name) for name in fitting.renames().files}
    for path in sorted(data.PATCHES.glob("*.sites.toml")):
        rule = Rule.load(path).due(added, touched).respelled(telling)
        if not (original := {name: read(tree, name) for name in rule.files_to_read(tree, touched)}):
            continue
        patched = {name: files.get(name, old) for name, old in original.items()}
        texts = {name: fitting.text(patched, name) for name in patched}
        whole = _has_all_of(path.name.removesuffix(".sites.toml"), patches)
        for note in dict.fromkeys(rule.problems(texts, whole=whole)):
            yield note.against(original, patched)


def _skipping(planned: PatchPlan, patches: Sequence[Patch]) -> Iterator[tuple[str, str]]:
    """Each optional patch whose short cut would skip code of the tree's own, and that code."""
    files = planned.files
    for path in sorted(data.PATCHES.glob("*.sites.toml")):
        for cut in Rule.load(path).short_cuts:
            for note in islice(cut.problems(code.read(fitting.text(files, cut.file))), 1):
                adds = (
                    p.subject for p in patches if cut.marker in code.decode(p.path.read_bytes())
                )
                if (subject := next(adds, "")) in pieces():
                    yield subject, f"{note.file}: {note.text}"


def _without_skipping(
    tree: Path, planned: PatchPlan, patches: Sequence[Patch], unwanted: Mapping[str, str]
) -> PatchPlan:
    if not (more := dict(_skipping(planned, patches))):
        return planned
    return replace(planned, changes=_tolerant(tree, patches, False, {**unwanted, **more}))


def _checked(tree: Path, planned: PatchPlan, patches: Sequence[Patch]) -> PatchPlan:
    if planned.having(Status.CONFLICTS) or not (found := [*_unhooked(tree, planned, patches)]):
        return planned
    return replace(planned, changes=[*planned.changes, Change(_HOOKS, Status.CONFLICTS, found)])


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)] + [0, 0]


def _best(
    tree: Path,
    name: str,
    offers: dict[str, Sequence[Patch]],
    fuzz: int,
    unwanted: Mapping[str, str],
) -> PatchPlan:
    """Version numbers only break ties."""
    major, minor, *_ = _numbers(sources.version(tree))

    def distance(base: str) -> int:
        their_major, their_minor, *_ = _numbers(base)
        return abs((their_major - major) * 20 + their_minor - minor)

    def misfit(plan: PatchPlan) -> tuple[float, ...]:
        sums = map(sum, zip(*(change.misfit for change in plan.changes), strict=True))
        conflicts = len(plan.having(Status.CONFLICTS)) / len(plan.changes)
        return (conflicts, len(plan.left), *sums)

    # A directory is the same series for every base.
    order = list({tuple(offers[b]): b for b in sorted(offers, key=distance)[::-1]}.values())[::-1]
    chosen = PatchPlan(order[0], name, _verbatim(tree, offers[order[0]]))
    if unwanted or chosen.having(Status.CONFLICTS):
        plans = (PatchPlan(b, name, _tolerant(tree, offers[b], not fuzz, unwanted)) for b in order)
        chosen = min(plans, key=misfit)
    if fuzz:
        chosen = _without_skipping(tree, chosen, offers[chosen.base], unwanted)
    return _checked(tree, chosen, offers[chosen.base])


def best(
    tree: Path,
    name: str,
    base: str | None = None,
    fuzz: int = DEFAULT_FUZZ,
    *,
    optional: bool = True,
    unwanted: Mapping[str, str] | None = None,
) -> PatchPlan:
    """Try each base's form of the series or step `name`, or start from that of `base`.

    `unwanted` has the subjects of patches to leave out, each with the reason.
    """
    offers: dict[str, Sequence[Patch]] = {}
    failures = []
    if base:
        sources.require_kind(base, tree)
    for candidate in [base] if base else sources.bases_for(tree):
        try:
            offers[candidate] = catalog.step(candidate, name, optional=optional).patches
        except Error as failure:
            failures.append(failure)
    if not offers:
        raise failures[-1]
    if not all(offers.values()):
        raise Error("the baseline has no patch to apply")
    return _best(tree, name, offers, fuzz, unwanted or {})


def fitted(planned: PatchPlan, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    """The files of a plan for `patches`. It refuses a conflict, and says what to review."""
    if planned.having(Status.CONFLICTS):
        directories = dict.fromkeys(str(patch.path.parent) for patch in patches)
        raise Error(f"{' with '.join(directories)} does not fit the tree:\n{planned.account()}")
    for change in planned.changes:
        if change.status is Status.LEFT:
            _warn_once(f'"{change.subject}" is LEFT OUT of this kernel: {change.details[0]}')
            continue
        for detail in change.details:
            _say_once(f'review how "{change.subject}" fits the tree: {detail}')
    return dict(planned.files)


def exact_files(tree: Path, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    """What `patches` make of the files they touch, if each hunk is there line for line."""
    return fitted(PatchPlan("", "", _verbatim(tree, patches)), patches)


def patched_files(tree: Path, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    """What `apply` would make of the files that `patches` touch. None is a deleted file."""
    return fitted(of_patches(tree, patches), patches)


def of_patches(tree: Path, patches: Sequence[Patch]) -> PatchPlan:
    """The plan for the patches of a step."""
    if not patches:
        return PatchPlan("", "", ())
    base, name = patches[0].base, patches[0].path.parent.name
    whole = catalog.load(base, name).patches if base else ()
    if not base or tuple(patches) != whole[: len(patches)]:
        changes = _verbatim(tree, patches)
        if PatchPlan("", "", changes).having(Status.CONFLICTS):
            changes = _tolerant(tree, patches, exact=False, unwanted={})
        planned = _without_skipping(tree, PatchPlan("", "", changes), patches, {})
        return _checked(tree, planned, patches)

    # Choose by the whole series, so that all of its steps have the same form.
    planned = best(tree, name, None if base == sources.DEFAULT_BASE else base)
    if planned.base != base:
        _say_once(f"{name}: the tree takes the form for {planned.base}")
    if len(patches) < len(whole):
        theirs = catalog.load(planned.base, name).patches
        # Newer bases lack the first patches of a series, which have gone upstream.
        if not (theirs := theirs[: max(len(theirs) - len(whole) + len(patches), 0)]):
            return PatchPlan("", "", ())
        planned = _best(tree, name, {planned.base: theirs}, DEFAULT_FUZZ, {})
    return planned


_say_once = memoize(ui.say)
_warn_once = memoize(ui.warn)
