"""Carries out a plan on the user's tree, all or nothing, and undoes it."""

import shutil
import tempfile
from contextlib import suppress
from email.utils import parseaddr
from pathlib import Path
from typing import Any

from auditperf import cache
from auditperf.errors import Error
from auditperf.trees import git, plan, state
from auditperf.trees.fitting import Files
from auditperf.trees.plan import Change, Plan, Status

_RECORD = "record.json"


def _history(tree: Path) -> Path:
    """Holds a numbered directory for each apply that can be undone."""
    return git.directory(tree) / "auditperf" if git.is_tree(tree) else tree / ".auditperf"


def _entries(tree: Path) -> list[Path]:
    entries = (path.parent for path in _history(tree).glob(f"[0-9]*/{_RECORD}"))
    return sorted(entries, key=lambda path: int(path.name))


def _read(entry: Path) -> dict[str, Any]:
    return state.read(entry / _RECORD, "name", "before", "after")


def _forget(entry: Path) -> None:
    shutil.rmtree(entry)
    with suppress(OSError):
        entry.parent.rmdir()


def applied(tree: Path) -> list[str]:
    return [_read(entry)["name"] for entry in _entries(tree)]


def require_ready(tree: Path, planned: Plan) -> None:
    if tree.is_relative_to(cache.root().resolve()):
        raise Error(f"{tree} is in auditperf's cache; `auditperf edit` makes a tree to change")
    if git.is_tree(tree):
        git.require_clean(tree)
        names = list(planned.files)
        others = names and git.run(tree, "ls-files", "--others", "--", *names).splitlines()
        if others:
            raise Error(f"{tree} has files in the way that git does not track: {', '.join(others)}")
    elif any((entry / "unfinished").exists() for entry in _entries(tree)):
        raise Error(f"an earlier apply to {tree} was cut short; --undo takes it back")
    elif rejects := [name for name in planned.files if (tree / f"{name}.rej").exists()]:
        raise Error(f"{tree} is half patched: there is a {rejects[0]}.rej")


def apply(tree: Path, planned: Plan) -> None:
    last = max((int(entry.name) for entry in _entries(tree)), default=0)
    entry = _history(tree) / str(last + 1)
    entry.mkdir(parents=True, exist_ok=True)
    try:
        (_commit if git.is_tree(tree) else _overwrite)(tree, planned, entry)
    except BaseException:
        if (entry / _RECORD).exists():
            undo(tree)
        else:
            _forget(entry)
        raise


def undo(tree: Path, *, dry_run: bool = False) -> str:
    """Take back the last apply, unless that would lose later work. Returns its name."""
    if not (entries := _entries(tree)):
        raise Error(f"auditperf has applied nothing to {tree}")
    record = _read(entries[-1])
    if git.is_tree(tree):
        _uncommit(tree, record, dry_run)
    else:
        _restore(tree, record, entries[-1], dry_run)
    if not dry_run:
        _forget(entries[-1])
    return str(record["name"])


def _commit(tree: Path, planned: Plan, entry: Path) -> None:
    """Make the commits aside, so that the tree moves in one fast-forward."""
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
    state.write(entry / _RECORD, name=planned.name, before=before, after=after)
    git.run(tree, "merge", "-q", "--ff-only", "--no-verify-signatures", after)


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
    arguments = (written, "-p", parent, "-m", change.message)
    return git.run(tree, "commit-tree", *arguments, env=env | author).strip()


def _uncommit(tree: Path, record: dict[str, Any], dry_run: bool) -> None:
    head, before, after = git.head(tree), record["before"], record["after"]
    if head == before:
        return
    if head != after:
        raise Error(
            f"HEAD of {tree} has moved since {record['name']} was applied;"
            f" use `git revert {before[:12]}..{after[:12]}`"
        )
    git.require_clean(tree)
    if not dry_run:
        git.run(tree, "reset", "-q", "--keep", before)


def _digests(files: Files) -> dict[str, str | None]:
    return {name: None if text is None else cache.digest(text) for name, text in files.items()}


def _overwrite(tree: Path, planned: Plan, entry: Path) -> None:
    """Record the way back first, so that even a kill can be undone."""
    files = planned.files
    git.copy_files(tree, files, entry / "files")
    parents = {str(parent) for name in files for parent in Path(name).parents}
    (entry / "unfinished").touch()
    state.write(
        entry / _RECORD,
        name=planned.name,
        before=_digests({name: plan.read(tree, name) for name in files}),
        after=_digests(files),
        directories=sorted((name for name in parents if not (tree / name).exists()), reverse=True),
    )
    plan.write(tree, files)
    (entry / "unfinished").unlink()


def _restore(tree: Path, record: dict[str, Any], entry: Path, dry_run: bool) -> None:
    before, after = record["before"], record["after"]
    now = _digests({name: plan.read(tree, name) for name in before})
    if edited := [name for name in now if now[name] not in (before[name], after[name])]:
        raise Error(
            f"{', '.join(edited)} changed after {record['name']} was applied, and undoing would"
            f" lose that; the old files are in {entry / 'files'}"
        )
    old = {name: plan.read(entry / "files", name) for name in now if now[name] != before[name]}
    if damaged := [name for name, digest in _digests(old).items() if digest != before[name]]:
        raise Error(f"the saved copy of {damaged[0]} in {entry / 'files'} is damaged")
    if dry_run:
        return
    plan.write(tree, old)
    for name in (name for name, content in old.items() if content is not None):
        shutil.copymode(entry / "files" / name, tree / name)
    for name in record["directories"]:
        with suppress(OSError):
            (tree / name).rmdir()
