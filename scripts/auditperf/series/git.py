"""Runs git in the user's trees, and in scratch ones that ignore the user's settings."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email.utils import parseaddr
from pathlib import Path

from auditperf.core import proc
from auditperf.core.errors import Error
from auditperf.series.catalog import Patch

BASE_TAG = "base"
_NAME, _EMAIL = "auditperf", "auditperf@localhost.invalid"
# Inside a hook or `git rebase --exec`, these would point git at another repository.
_UNSET = ("-u", "GIT_DIR", "-u", "GIT_WORK_TREE", "-u", "GIT_INDEX_FILE")
_UNFINISHED = ("rebase-apply", "rebase-merge", "MERGE_HEAD", "CHERRY_PICK_HEAD")


def run(tree: Path, *arguments: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Run git with the user's settings."""
    settings = [f"{name}={value}" for name, value in (env or {}).items()]
    try:
        return proc.output(["env", *_UNSET, *settings, "git", *arguments], cwd=tree)
    except Error as failure:
        raise Error(f"git {arguments[0]} in {tree}: {failure.cause.partition(': ')[2]}") from None


def is_tree(tree: Path) -> bool:
    return (tree / ".git").exists()


def directory(tree: Path) -> Path:
    return Path(run(tree, "rev-parse", "--absolute-git-dir").rstrip("\n"))


def head(tree: Path) -> str:
    return run(tree, "rev-parse", "--verify", "HEAD").strip()


def _has_commit(tree: Path, commit: str) -> bool:
    return bool(run(tree, "rev-list", "--ignore-missing", "--no-walk", commit))


def head_contains(tree: Path, commit: str) -> bool:
    return _has_commit(tree, commit) and not run(tree, "rev-list", "-1", f"HEAD..{commit}")


def branches_with(tree: Path, commit: str) -> list[str]:
    if not _has_commit(tree, commit):
        return []
    arguments = (f"--contains={commit}", "--format=%(refname:short)", "refs/heads")
    return run(tree, "for-each-ref", *arguments).splitlines()


def shared_directory(tree: Path) -> Path:
    """Where the objects and branches are, which for a linked worktree is in another tree."""
    return tree / run(tree, "rev-parse", "--git-common-dir").rstrip("\n")


def require_clean(tree: Path) -> None:
    inside = directory(tree)
    if any((inside / name).exists() for name in _UNFINISHED):
        raise Error(f"{tree} is in the middle of a rebase, merge or git am; finish that first")
    status = run(tree, "status", "--porcelain", "-uno", env={"GIT_OPTIONAL_LOCKS": "0"})
    if changed := [line[3:] for line in status.splitlines()]:
        listed = ", ".join(changed if len(changed) <= 5 else [*changed[:5], "..."])
        raise Error(f"{tree} has changes that are not committed: {listed}")


def in_utf8(text: str) -> str:
    """An argument that reaches git as UTF-8, whatever the locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def identity(role: str, name: str = _NAME, address: str = _EMAIL) -> dict[str, str]:
    return {f"GIT_{role}_NAME": in_utf8(name), f"GIT_{role}_EMAIL": in_utf8(address)}


_ISOLATED = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    "TZ": "UTC0",
    # A whole kernel is enough loose objects to start a collection in the background.
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "gc.auto",
    "GIT_CONFIG_VALUE_0": "0",
    **identity("AUTHOR"),
    **identity("COMMITTER"),
}


def copy_files(source: Path, names: Iterable[str], target: Path) -> None:
    """Copy those of `names` that exist. Never link: `source` may be in the cache."""
    for name in names:
        if (source / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, target / name)


@dataclass(frozen=True)
class Repository:
    """A base commit, tagged `base`, and a series on top."""

    path: Path

    @classmethod
    def create(cls, path: Path, subject: str) -> "Repository":
        """Commit whatever `path` holds as the base."""
        repository = cls(path)
        repository.git("init", "-q", "--template=", "-b", "series")
        repository.commit(subject)
        repository.git("tag", BASE_TAG)
        return repository

    def git(self, *arguments: str | Path) -> str:
        return run(self.path, *arguments, env=_ISOLATED)

    def commit(self, message: str, *options: str) -> None:
        self.git("add", "-A", "-f")
        arguments = map(in_utf8, (*options, "-m", message))
        self.git("commit", "-q", "--allow-empty", "--cleanup=whitespace", *arguments)

    def am(self, patches: Iterable[Patch], *, reject: bool = False) -> None:
        options = ["--reject"] if reject else []
        try:
            self.git("am", "-q", "--keep-non-patch", *options, *(patch.path for patch in patches))
        except Error as failure:
            stopped = self.path / ".git/rebase-apply/next"
            number = f"patch {stopped.read_text().strip()}" if stopped.exists() else "the series"
            raise Error(f"git am refused {number}: {failure.cause.partition(': ')[2]}") from None

    def format(self, into: Path, *options: str, sender: str | None = None) -> list[Path]:
        """Write the cover letter and the patches, and return them in that order."""
        stable = ("--zero-commit", "--no-signature", "--abbrev=7", "--no-renames", "--numbered")
        arguments = (*stable, "--cover-letter", *options, "-o", str(into), f"{BASE_TAG}..HEAD")
        env = _ISOLATED | (identity("COMMITTER", *parseaddr(sender)) if sender else {})
        listing = run(self.path, "format-patch", *arguments, env=env)
        return [into / Path(line).name for line in listing.splitlines()]
