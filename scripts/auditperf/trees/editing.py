"""Turns a series into a git tree to work in, and that tree back into the series."""

import re
import shutil
from pathlib import Path

import msgspec

from auditperf.core import cache, data, decoding, proc, ui
from auditperf.core.errors import Error
from auditperf.source import plan, series
from auditperf.source.series import COVER, PLACEHOLDER, Cover, Patch, Series
from auditperf.source.sources import Source
from auditperf.trees import git, writing
from auditperf.trees.git import BASE_TAG, Repository

_STATE = ".git/auditperf-edit.json"


class _Origin(msgspec.Struct):
    source: str
    series: str
    fingerprint: str


def new_series(base: str, name: str) -> Series:
    """A series with no patch yet. A bare name is one of the base's own."""
    path = Path(name).resolve() if "/" in name else data.PATCHES / base / name
    if not re.fullmatch(r"[A-Za-z][\w.-]*", path.name, re.A) or path.name == series.BASELINE.name:
        raise Error(f"{path.name!r} cannot name a series; use letters, digits and hyphens")
    writing.require_new(path)
    return Series(path.name, path, (), ())


def sparse_files(tree: Path, patches: tuple[Patch, ...]) -> set[str]:
    audit = {str(path.relative_to(tree)) for path in tree.glob("kernel/audit*")}
    return {"kernel/Makefile", *audit, *(name for patch in patches for name in patch.files)}


def edit(source: Source, chosen: Series, tree: Path, *, sparse: bool, port: bool = False) -> bool:
    """Make `tree`. False: it is left in the middle of `git am`, which only `port` allows."""
    writing.require_new(tree)
    if tree.is_relative_to(chosen.path) or tree.is_relative_to(source.path):
        raise Error(f"{tree} is inside the series or its source; name a directory elsewhere")
    if not port:
        plan.exact_files(source.path, chosen.patches)  # fail before the slow copy
    with writing.new_directory(tree) as new:
        with ui.progress(f"copying Linux {source.version}"):
            if sparse:
                git.copy_files(source.path, sparse_files(source.path, chosen.patches), new)
            else:
                proc.output(["cp", "-RT", "--reflink=auto", source.path, new])
            repository = Repository.create(new, f"Linux {source.version}")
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


def save(tree: Path, target: Path | None = None, *, force: bool = False) -> Path:
    """Write the commits of `tree` over the series that it came from, or to `target`."""
    if not (tree / _STATE).is_file():
        raise Error(f"{tree} was not made by `auditperf edit`")
    known = decoding.decode((tree / _STATE).read_bytes(), _Origin, tree / _STATE, "an origin")
    origin, source = Path(known.series), Path(known.source)
    target = target or origin
    repository = Repository(tree)
    _require_savable(repository)
    _require_replaceable(target, known.fingerprint, force)

    prose = target if (target / "series").exists() else origin
    lines = _text(prose / "series").splitlines()
    comments = [line for line in lines if line.lstrip().startswith("#")]
    optional = [prose / name for name in series.directive(lines, "optional")]
    with writing.new_directory(target) as new:
        for path in target.glob("*"):
            if path.suffix != ".patch":
                shutil.copy(path, new)
        cover, *patches = repository.format(new)
        if old := _text(prose / COVER):
            cover.write_text(str(Cover.parse(old).renewed(Cover.parse(_text(cover)))), "utf-8")
        names = [*_with_optional(comments, optional, patches), *(path.name for path in patches)]
        (new / "series").write_text("".join(f"{line}\n" for line in names), "utf-8")
        if source.is_dir():  # a sparse tree lets one create a file that the kernel already has
            plan.exact_files(source, [Patch(path) for path in patches])
    _remember(tree, source, target)
    if PLACEHOLDER.search(_text(target / COVER)):
        ui.say(f"write the subject and text of {target / COVER}; later saves keep them")
    return target


def _with_optional(comments: list[str], old: list[Path], patches: list[Path]) -> list[str]:
    """A file's name holds its number and subject, so follow an optional patch to its new one."""
    tail = patches[1:][-len(old) :] if old else []
    subjects = {Patch(path).subject for path in patches}
    for was, now in zip(sorted(old, reverse=True), [*tail[::-1], *[None] * len(old)], strict=False):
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
