"""Carries out a plan on the user's tree, all or nothing, and undoes it."""

import shutil
import tempfile
from contextlib import ExitStack, suppress
from email.utils import parseaddr
from pathlib import Path
from typing import Annotated

import msgspec

from auditperf.core import cache, decoding
from auditperf.core.errors import Error
from auditperf.series import git, plan, writing
from auditperf.series.catalog import StepName
from auditperf.series.fitting import Files
from auditperf.series.plan import Change, PatchPlan, Status

_RECORD = "record.json"
_UNFINISHED = "unfinished"
_Commit = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40,64}$")]
_Inside = Annotated[str, msgspec.Meta(pattern=r"^(?!/)(?!(.*/)?\.\.(/|$))[^\x00]+$")]


class _Commits(msgspec.Struct):
    name: str
    before: _Commit
    after: _Commit


class _Copies(msgspec.Struct):
    """Digests by file. The old contents are in `files`, beside the record."""

    name: str
    before: dict[_Inside, str | None]
    after: dict[_Inside, str | None]
    directories: list[_Inside]

    def __post_init__(self) -> None:
        if self.before.keys() != self.after.keys():
            raise ValueError("`before` and `after` list different files")


def _history(tree: Path) -> Path:
    """Holds a numbered directory for each apply that can be undone."""
    return git.directory(tree) / "auditperf" if git.is_tree(tree) else tree / ".auditperf"


def records_directory(tree: Path) -> Path:
    """Holds all that an apply or an undo writes, apart from the source files."""
    return git.shared_directory(tree) if git.is_tree(tree) else _history(tree)


def _entries(tree: Path) -> list[Path]:
    entries = (path.parent for path in _history(tree).glob(f"*/{_RECORD}"))
    return sorted((path for path in entries if path.name.isdecimal()), key=lambda p: int(p.name))


def _read(tree: Path, entry: Path) -> _Commits | _Copies:
    path = entry / _RECORD
    kind: type[_Commits | _Copies] = _Commits if git.is_tree(tree) else _Copies
    try:
        return decoding.decode(path.read_bytes(), kind, path, "the record of an apply")
    except Error as failure:
        raise Error(f"{failure.cause}; to give up undoing that apply, remove {entry}") from None


def _forget(entry: Path) -> None:
    (entry / _RECORD).unlink(missing_ok=True)
    shutil.rmtree(entry, ignore_errors=True)
    writing.remove_if_empty(entry.parent)


def _in_force(tree: Path, entry: Path) -> bool:
    """A git tree's records are shared by its branches, and outlast a reset."""
    record = _read(tree, entry)
    if isinstance(record, _Copies) or (entry / _UNFINISHED).exists():
        return True
    return git.head_contains(tree, record.after)


def require_finished(tree: Path) -> None:
    if any((entry / _UNFINISHED).exists() for entry in _entries(tree)):
        raise Error(f"an earlier apply or undo in {tree} was cut short; --undo takes it back")


def _refusal(tree: Path, planned: PatchPlan) -> str:
    statuses = [change.status for change in planned.changes]
    fitting = statuses.index(Status.CONFLICTS)
    lines = [f"{statuses.count(Status.CONFLICTS)} of {len(statuses)} conflict; nothing was changed"]
    if earlier := [_read(tree, each).name for each in _entries(tree) if _in_force(tree, each)]:
        lines.append(f"The tree already has {', '.join(earlier)}; --undo takes back the last.")
    # Only patches keep their files when they conflict, and only patches make a step.
    if planned.changes[fitting].files and Status.APPLIES in statuses[:fitting]:
        step = StepName(StepName.parse(planned.name).series, fitting)
        lines.append(f"--base {planned.base} --series {step} takes those before.")
    return "\n".join(lines)


def require_ready(tree: Path, planned: PatchPlan) -> None:
    if planned.having(Status.CONFLICTS):
        raise Error(_refusal(tree, planned))
    if len(planned.left) == len(planned.changes):
        raise Error(f"no patch of {planned.name} fits the tree; nothing was changed")
    if tree.is_relative_to(cache.root().resolve()):
        raise Error(f"{tree} is in auditperf's cache; `auditperf edit` makes a tree to change")
    if git.is_tree(tree):
        git.require_clean(tree)
        names = list(planned.files)
        others = names and git.run(tree, "ls-files", "--others", "--", *names).splitlines()
        if others:
            raise Error(f"{tree} has files in the way that git does not track: {', '.join(others)}")
    elif rejects := [name for name in planned.files if (tree / f"{name}.rej").exists()]:
        raise Error(f"{tree} is half patched: there is a {rejects[0]}.rej")


def apply(tree: Path, planned: PatchPlan) -> None:
    """The way back is recorded first, so that even a kill can be undone."""
    last = max((int(entry.name) for entry in _entries(tree)), default=0)
    entry = _history(tree) / str(last + 1)
    old = {name: plan.read(tree, name) for name in planned.files}
    try:
        writing.make_directories(entry)
        (entry / _UNFINISHED).touch()
        (_commit if git.is_tree(tree) else _overwrite)(tree, planned, entry)
    except BaseException as failure:
        if old != {name: plan.read(tree, name) for name in old}:
            undo(tree)
        _forget(entry)
        if isinstance(failure, Error | OSError):
            raise Error(f"{failure}; nothing was changed") from None
        raise
    (entry / _UNFINISHED).unlink()


def undo(tree: Path, *, dry_run: bool = False) -> str:
    """Take back the last apply that the tree has, unless that would lose later work."""
    if not (entries := _entries(tree)):
        raise Error(f"auditperf has applied nothing to {tree}")
    entry = next((each for each in reversed(entries) if _in_force(tree, each)), entries[-1])
    record = _read(tree, entry)
    if isinstance(record, _Copies):
        _restore(tree, record, entry, dry_run)
    elif _in_force(tree, entry):
        _uncommit(tree, record, entry, dry_run)
    else:
        where = "they have been reset or rewritten"
        if branches := git.branches_with(tree, record.after):
            where = f"they are on {', '.join(branches)}, so check that out first"
        raise Error(f"HEAD of {tree} lacks the commits of {record.name}; {where}")
    if not dry_run:
        _forget(entry)
    return record.name


def _commit(tree: Path, planned: PatchPlan, entry: Path) -> None:
    """Make the commits aside, so that the tree moves once."""
    before = after = git.head(tree)
    with tempfile.TemporaryDirectory() as directory:
        env = {"GIT_INDEX_FILE": f"{directory}/index"}
        try:
            git.run(tree, "var", "GIT_COMMITTER_IDENT")
        except Error:
            env |= git.identity("COMMITTER")
        git.run(tree, "read-tree", before, env=env)
        for change in planned.having(Status.APPLIES):
            after = _make_commit(tree, change, after, Path(directory) / "blob", env)
    cache.write(entry / _RECORD, decoding.encode(_Commits(planned.name, before, after)))
    _move(tree, after, planned.files, f"apply {planned.name}")


def _make_commit(tree: Path, change: Change, parent: str, blob: Path, env: dict[str, str]) -> str:
    for name, content in change.files.items():
        if content is None:
            git.run(tree, "update-index", "--force-remove", "--", name, env=env)
            continue
        blob.write_bytes(content)
        known = git.run(tree, "ls-files", "--stage", "--", name, env=env)
        mode = known[:6] or ("100755" if content.startswith(b"#!") else "100644")
        stored = git.run(tree, "hash-object", "-w", f"--path={name}", blob).strip()
        git.run(tree, "update-index", "--add", "--cacheinfo", mode, stored, name, env=env)
    author = git.identity("AUTHOR", *filter(None, parseaddr(change.author)))
    written = git.run(tree, "write-tree", env=env).strip()
    arguments = (written, "-p", parent, "-m", git.in_utf8(change.message))
    return git.run(tree, "commit-tree", *arguments, env=env | author).strip()


def _move(tree: Path, commit: str, files: Files, why: str) -> None:
    """git's own checkout writes in place, and so truncates files when the disk is full."""
    head, inside = git.head(tree), git.directory(tree)
    index, lock = inside / "index.auditperf", inside / "index.lock"
    with ExitStack() as cleanup:
        for leftover in (index, inside / f"{index.name}.lock"):
            leftover.unlink(missing_ok=True)
            cleanup.callback(leftover.unlink, missing_ok=True)
        shutil.copy2(inside / "index", index)
        env = {"GIT_INDEX_FILE": str(index), "GIT_LITERAL_PATHSPECS": "1"}
        if files:
            git.run(tree, "reset", "-q", commit, "--", *files, env=env)
        with writing.staged(tree, files):
            try:
                lock.touch(exist_ok=False)
            except FileExistsError:
                raise Error(f"{lock} exists; remove it if no git is running there") from None
            cleanup.callback(lock.unlink)
            git.run(tree, "update-ref", "-m", f"auditperf: {why}", "HEAD", commit, head)
            index.replace(inside / "index")
    with suppress(Error):  # it only saves git from reading these files again
        git.run(tree, "update-index", "-q", "--refresh")


def _checked_out(tree: Path, commit: str, names: list[str]) -> Files:
    with tempfile.TemporaryDirectory() as directory:
        env = {"GIT_INDEX_FILE": f"{directory}/index", "GIT_LITERAL_PATHSPECS": "1"}
        git.run(tree, "read-tree", commit, env=env)
        listed = git.run(tree, "ls-files", "-z", "--", *names, env=env).split("\0")[:-1]
        git.run(tree, "checkout-index", f"--prefix={directory}/files/", "--", *listed, env=env)
        return {name: plan.read(Path(directory, "files"), name) for name in names}


def _uncommit(tree: Path, record: _Commits, entry: Path, dry_run: bool) -> None:
    head, before, after = git.head(tree), record.before, record.after
    was_cut_short = (entry / _UNFINISHED).exists()
    if head not in (before, after):
        raise Error(
            f"HEAD of {tree} has moved since {record.name} was applied;"
            f" use `git revert {before[:12]}..{after[:12]}`"
        )
    listing = git.run(tree, "diff-tree", "-r", "-z", "--name-only", before, after)
    names = listing.split("\0")[:-1]
    old, now = _checked_out(tree, before, names), {name: plan.read(tree, name) for name in names}
    if was_cut_short:
        new = _checked_out(tree, after, names)
        if edited := [name for name in names if now[name] not in (old[name], new[name])]:
            raise Error(f"{', '.join(edited)} changed after {record.name} was applied")
    else:
        git.require_clean(tree)
    if dry_run:
        return
    with ExitStack() as cleanup:
        if not was_cut_short:
            (entry / _UNFINISHED).touch()
            cleanup.callback((entry / _UNFINISHED).unlink)
        writing.sweep(tree, old)
        _move(tree, before, old, f"undo {record.name}")
    for name in (name for name in names if old[name] is None):
        for parent in Path(name).parents[:-1]:
            writing.remove_if_empty(tree / parent)


def _digests(files: Files) -> dict[str, str | None]:
    return {name: None if text is None else cache.digest(text) for name, text in files.items()}


def _overwrite(tree: Path, planned: PatchPlan, entry: Path) -> None:
    files = planned.files
    git.copy_files(tree, files, entry / "files")
    parents = {str(parent) for name in files for parent in Path(name).parents}
    before = _digests({name: plan.read(tree, name) for name in files})
    directories = sorted((name for name in parents if not (tree / name).exists()), reverse=True)
    record = _Copies(planned.name, before, _digests(files), directories)
    cache.write(entry / _RECORD, decoding.encode(record))
    writing.write(tree, files)


def _restore(tree: Path, record: _Copies, entry: Path, dry_run: bool) -> None:
    before, after = record.before, record.after
    now = _digests({name: plan.read(tree, name) for name in before})
    if edited := [name for name in now if now[name] not in (before[name], after[name])]:
        raise Error(
            f"{', '.join(edited)} changed after {record.name} was applied, and undoing would"
            f" lose that; the old files are in {entry / 'files'}"
        )
    old = {name: plan.read(entry / "files", name) for name in now if now[name] != before[name]}
    if damaged := [name for name, digest in _digests(old).items() if digest != before[name]]:
        raise Error(f"the saved copy of {damaged[0]} in {entry / 'files'} is damaged")
    if dry_run:
        return
    writing.sweep(tree, dict.fromkeys(before))
    writing.write(tree, old)
    for name in (name for name, content in old.items() if content is not None):
        shutil.copymode(entry / "files" / name, tree / name)
    for name in record.directories:
        writing.remove_if_empty(tree / name)
