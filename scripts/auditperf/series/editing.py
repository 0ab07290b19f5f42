"""Turns a series into a git tree to work in, and that tree back into the series."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import msgspec

from auditperf.core import cache, data, decoding, proc, ui
from auditperf.core.errors import Error
from auditperf.series import catalog, code, fitting, git, plan, sources, writing
from auditperf.series.catalog import COVER, PLACEHOLDER, Cover, Patch, Series
from auditperf.series.fitting import Files
from auditperf.series.git import BASE_TAG, Repository
from auditperf.series.sources import Source

_STATE = ".git/auditperf-edit.json"


class _Origin(msgspec.Struct):
    source: str
    series: str
    fingerprint: str


def new_series(base: str, name: str) -> Series:
    """A series with no patch yet. A bare name is one of the base's own."""
    path = Path(name).resolve() if "/" in name else data.PATCHES / base / name
    if not re.fullmatch(r"[A-Za-z][\w.-]*", path.name, re.A) or path.name == catalog.BASELINE.name:
        raise Error(f"{path.name!r} cannot name a series; use letters, digits and hyphens")
    writing.require_new(path)
    return Series(path.name, path, (), ())


def sparse_files(tree: Path, patches: tuple[Patch, ...]) -> set[str]:
    audit = {str(path.relative_to(tree)) for path in tree.glob("kernel/audit*")}
    touched = {name for patch in patches for name in patch.files}
    return {"kernel/Makefile", *audit, *touched, *fitting.renames().files}


def edit(source: Source, chosen: Series, tree: Path, *, sparse: bool, port: bool = False) -> bool:
    """Make `tree`. False: it is left in the middle of `git am`, which only `port` allows."""
    writing.require_new(tree)
    if tree.is_relative_to(chosen.path) or tree.is_relative_to(source.path):
        raise Error(f"{tree} is inside the series or its source; name a directory elsewhere")
    if not port:
        plan.exact_files(source.path, chosen.patches)  # fail before the slow copy
    with writing.new_directory(tree) as new:
        with ui.progress(f"copying {sources.title(source.path)}"):
            if sparse:
                git.copy_files(source.path, sparse_files(source.path, chosen.patches), new)
            else:
                proc.output(["cp", "-RT", "--reflink=auto", source.path, new])
            repository = Repository.create(new, sources.title(source.path))
        _remember(new, source.path, chosen.path)
        try:
            if chosen.patches:
                repository.am(chosen.patches, reject=port)
        except Error as failure:
            if not port:
                raise
            ui.say(failure.cause)
            return False
    return True


def _fingerprint(directory: Path) -> str:
    """Covers what a save replaces. The cover letter is edited in place, and is kept."""
    paths = sorted(path for path in directory.glob("*") if path.name != COVER)
    replaced = [path for path in paths if path.name == "series" or path.suffix == ".patch"]
    return cache.digest(*(part for path in replaced for part in (path.name, path.read_bytes())))


def _remember(tree: Path, source: Path, directory: Path) -> None:
    origin = _Origin(str(source), str(directory), _fingerprint(directory))
    cache.write(tree / _STATE, decoding.encode(origin))


def _require_savable(repository: Repository) -> None:
    tree, commits = repository.path, f"{BASE_TAG}..HEAD"
    git.require_clean(tree)
    if untracked := repository.git("ls-files", "--others", "--exclude-standard").splitlines():
        ui.warn(f"not in any commit, so not saved: {', '.join(untracked)}")
    if repository.git("rev-list", f"HEAD..{BASE_TAG}"):
        raise Error(f"HEAD of {tree} does not descend from the tag {BASE_TAG}")
    if repository.git("rev-list", "--merges", commits):
        raise Error(f"{tree} has a merge, which patches cannot hold; rebase onto {BASE_TAG}")
    log = repository.git("log", "--format=%x00%s", "--numstat", commits).split("\0")[1:]
    if not log:
        raise Error(f"{tree} has no commit after the tag {BASE_TAG}")
    for subject, _, changes in (entry.partition("\n") for entry in log):
        if not changes.strip() or "\n-\t-\t" in changes:
            raise Error(f"the commit {subject!r} is empty or binary, which patch(1) cannot apply")
    if re.search(r"^(---\s|diff -|Index: )", repository.git("log", "--format=%b", commits), re.M):
        raise Error("git am would cut a commit message short at its line of '---' or 'diff -'")


def _require_replaceable(target: Path, expected: str, force: bool) -> None:
    if target.is_relative_to(data.PACKAGE):
        raise Error(f"{target} is part of the installed package; save with --to DIRECTORY")
    if re.search(r"(?m)^\.\./", _text(target / "series")):
        raise Error(f"{target} only lists other series; edit those, or save with --to DIRECTORY")
    if any(path.is_dir() for path in target.glob("*")):
        raise Error(f"{target} holds more than a series; save with --to DIRECTORY")
    if not force and _fingerprint(target) not in (expected, cache.digest()):
        raise Error(f"{target} has patches that this tree did not start from; --force drops them")


def save(
    tree: Path, target: Path | None = None, *, force: bool = False, skip: Collection[str] = ()
) -> list[str]:
    """Write the commits of `tree` over the series that it came from, or to `target`.

    A change to a shipped series also goes to that series in each base but those in `skip`.
    Returns a line for each thing done.
    """
    if not (tree / _STATE).is_file():
        raise Error(f"{tree} was not made by `auditperf edit`")
    known = decoding.decode((tree / _STATE).read_bytes(), _Origin, tree / _STATE, "an origin")
    origin, source = Path(known.series), Path(known.source)
    target = target or origin
    repository = Repository(tree)
    _require_savable(repository)
    _require_replaceable(target, known.fingerprint, force)

    with tempfile.TemporaryDirectory() as directory:
        prose = target if (target / "series").exists() else origin
        patches = _format(repository, prose, Path(directory, "own"))
        if source.is_dir():  # a sparse tree lets one create a file that the kernel already has
            plan.exact_files(source, patches)
        saved, account = {target: patches}, [f"saved {target}"]
        if target == origin and _is_shipped(target) and (target / "series").exists():
            revision = _Revision(source, catalog.load(target.parent.name, target.name), patches)
            account += _carry_to_other_bases(revision, skip, Path(directory), saved)
        files = {name: text for each in saved.items() for name, text in _replacing(*each)}
    target.mkdir(parents=True, exist_ok=True)
    writing.write(Path(target.anchor), files)
    _remember(tree, source, target)
    if PLACEHOLDER.search(_text(target / COVER)):
        ui.say(f"write the subject and text of {target / COVER}; later saves keep them")
    return account


def _is_shipped(directory: Path) -> bool:
    return directory.parent.parent == data.PATCHES


def _format(repository: Repository, prose: Path, into: Path) -> list[Patch]:
    """Write the commits as a series, with the letter and comments of the series in `prose`."""
    lines = _text(prose / "series").splitlines()
    comments = [line for line in lines if line.lstrip().startswith("#")]
    optional = [prose / name for name in catalog.directive(lines, "optional")]
    cover, *patches = repository.format(into)
    if old := _text(prose / COVER):
        cover.write_text(str(Cover.parse(old).renewed(Cover.parse(_text(cover)))), "utf-8")
    names = [*_with_optional(comments, optional, patches), *(path.name for path in patches)]
    (into / "series").write_text("".join(f"{line}\n" for line in names), "utf-8")
    return [Patch(path) for path in patches]


def _replacing(target: Path, patches: Sequence[Patch]) -> Iterator[tuple[str, bytes | None]]:
    """The files to remove and write, so that `target` becomes the series that has `patches`."""
    yield from ((str(path), None) for path in target.glob("*.patch"))
    for path in patches[0].path.parent.iterdir():
        yield str(target / path.name), path.read_bytes()
    # A series such as `all` lists the files of its neighbours.
    run = re.compile(rf"(?:^\.\./{re.escape(target.name)}/.*\n?)+", re.M)
    names = "".join(f"../{target.name}/{patch.path.name}\n" for patch in patches)
    for listing in target.parent.glob("*/series") if _is_shipped(target) else ():
        first, *others = run.split(_text(listing))
        if others:
            yield str(listing), "".join([first, names, *others]).encode()


def _with_optional(comments: list[str], old: list[Path], patches: list[Path]) -> list[str]:
    """A file's name holds its number and subject, so follow an optional patch to its new one."""
    tail = patches[1:][-len(old) :] if old else []
    subjects = {Patch(path).subject for path in patches}
    for was, now in zip_longest(sorted(old, reverse=True), reversed(tail)):
        subject = Patch(was).subject if was.is_file() else ""
        reworded = now and subject not in subjects and was.name[:4] == now.name[:4]
        if not now or not (reworded or Patch(now).subject == subject):
            raise Error(
                f"the optional patch {was.name} is no longer last;"
                f" move it there, or take its line out of {was.with_name('series')}"
            )
        comments = [line.replace(was.name, now.name) for line in comments]
    return comments


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig") if path.exists() else ""


@dataclass(frozen=True)
class _Revision:
    """A series before and after a save."""

    source: Path
    old: Series
    new: Sequence[Patch]

    @cached_property
    def predecessors(self) -> dict[Patch, Patch]:
        """A new patch's old self has its subject, or its place and a subject that has gone."""
        old, subjects = {p.subject: p for p in self.old.patches}, {p.subject for p in self.new}
        in_place = zip(self.new, self.old.patches, strict=False)
        reworded = {now: was for now, was in in_place if was.subject not in subjects}
        return reworded | {now: old[now.subject] for now in self.new if now.subject in old}

    @cached_property
    def changed(self) -> list[Patch]:
        """The old patches that have gone, have moved, or have other code or words."""
        kept = [self.predecessors[now] for now in self.new if now in self.predecessors]
        in_old_order = [was for was in self.old.patches if was in kept]
        moved = [was for was, due in zip(kept, in_old_order, strict=False) if was != due]
        same = [was for now, was in self.predecessors.items() if _gist(was) == _gist(now)]
        return [was for was in self.old.patches if was in moved or was not in same]

    @property
    def added(self) -> list[Patch]:
        return [now for now in self.new if now not in self.predecessors]


def _gist(patch: Patch) -> tuple[str, str]:
    return patch.message, code.digest_of_patches([patch.path])


def _carry_to_other_bases(
    revision: _Revision, skip: Collection[str], scratch: Path, saved: dict[Path, list[Patch]]
) -> list[str]:
    """Add each base's revised series to `saved`, and say what became of each base."""
    account, failures, name = [], {}, revision.old.name
    for base in sources.bases(audit=sources.is_audit(revision.old.path.parent.name)):
        if base in (*skip, revision.old.path.parent.name) or name not in catalog.names(base):
            continue
        theirs = catalog.load(base, name)
        subjects = {patch.subject for patch in theirs.patches}
        lacked = [patch for patch in revision.changed if patch.subject not in subjects]
        account += [f"not carried to {base}, which lacks it: {p.subject}" for p in lacked]
        if lacked == revision.changed and not revision.added:
            continue
        try:
            source = sources.get(base).path
            repository = _Carrier(revision, theirs, source, scratch / f"tree-{base}").carry()
            saved[theirs.path] = _format(repository, theirs.path, scratch / base)
            result = _Revision(source, theirs, saved[theirs.path])
            carried = [f"carried to {base}: {p.subject}" for p in (*result.changed, *result.added)]
            account += carried or [f"{base} has the change already"]
        except Error as failure:
            failures[base] = f"  {base}: {failure.cause}"
    if failures:
        options = " ".join(f"--skip-base {base}" for base in failures)
        advice = f"Save with {options}; then make the change there, and save that with --no-carry."
        cause = "nothing was saved, because the change could not be carried to"
        raise Error("\n".join([cause, *failures.values(), advice]))
    return account


class _Carrier:
    """Makes a revision again in another base's series, by a three-way merge after each patch."""

    def __init__(self, revision: _Revision, theirs: Series, source: Path, tree: Path) -> None:
        self.revision, self.theirs, self.source = revision, theirs.patches, source
        patches = (*theirs.patches, *revision.old.patches, *revision.new)
        self.names = fitting.renames().files | {name for patch in patches for name in patch.files}
        tree.mkdir()
        git.copy_files(source, self.names, tree)
        self.repository = Repository.create(tree, "base")
        # How many patches of their series, the old one and the new one have been passed.
        self.their_count = self.old_count = self.new_count = 0
        self.uncarried: Patch | None = None

    def carry(self) -> Repository:
        places = {patch.subject: number for number, patch in enumerate(self.theirs, 1)}
        for now in self.revision.new:
            was = self.revision.predecessors.get(now)
            if place := places.get((was or now).subject) or places.get(now.subject):
                if place <= self.their_count:
                    raise Error(f'it has "{now.subject}" in another order')
                self._pass_theirs(place - 1)
                self.their_count = place
            self.new_count += 1
            if was:
                self.old_count = self.revision.old.patches.index(was) + 1
            if place:
                form = self.theirs[place - 1]
                what = f'the message of "{form.subject}"'
                self._commit(form, _merged(what, form.message, (was or now).message, now.message))
            elif not was:
                self._commit(now, now.message)
            elif was in self.revision.changed:
                self.uncarried = was
        self._pass_theirs(len(self.theirs))
        return self.repository

    def _pass_theirs(self, count: int) -> None:
        """Keep the patches that only they have, and drop those that the revision has dropped."""
        old_subjects = [patch.subject for patch in self.revision.old.patches]
        for patch in self.theirs[self.their_count : count]:
            self.their_count += 1
            if patch.subject in old_subjects:
                self.old_count = old_subjects.index(patch.subject) + 1
            else:
                self._commit(patch, patch.message)

    def _files_after(self, source: Path, patches: Sequence[Patch]) -> Files:
        stock = {name: plan.read(source, name) for name in self.names}
        return stock | plan.exact_files(source, patches)

    def _commit(self, patch: Patch, message: str) -> None:
        if self.uncarried:  # from here on, the merge would bring that change along
            raise Error(f'it lacks "{self.uncarried.subject}", whose change needs its own save')
        revision = self.revision
        files = dict(self._files_after(self.source, self.theirs[: self.their_count]))
        old = self._files_after(revision.source, revision.old.patches[: self.old_count])
        new = self._files_after(revision.source, revision.new[: self.new_count])
        for name in sorted(name for name in files if old[name] != new[name]):
            names = fitting.spelling(files, name)
            was, now = (fitting.respelled(fitting.text(each, name), names) for each in (old, new))
            merged = _merged(f'{name} after "{patch.subject}"', fitting.text(files, name), was, now)
            files[name] = code.encode(merged) if merged else new[name]
        writing.write(self.repository.path, files)
        author, date = patch.header("From"), patch.header("Date")
        self.repository.commit(message, f"--author={author}", f"--date={date}")


def _merged(what: str, theirs: str, old: str, new: str) -> str:
    """`theirs`, with the change from `old` to `new`."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in {"theirs": theirs, "old": old, "new": new}.items():
            Path(directory, name).write_bytes(code.encode(text))
        try:
            Repository(Path(directory)).git("merge-file", "theirs", "old", "new")
        except Error:
            before, marker, _ = Path(directory, "theirs").read_bytes().partition(b"<<<<<<< theirs")
            if not marker:
                raise
            raise Error(f"{what} differs at line {len(before.splitlines()) + 1}") from None
        return code.decode(Path(directory, "theirs").read_bytes())
