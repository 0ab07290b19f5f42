"""Scratch git repositories whose output does not depend on the user's git settings."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from auditperf import proc
from auditperf.errors import Error
from auditperf.series import Patch

BASE_TAG = "base"
_NAME, _EMAIL = "auditperf", "auditperf@localhost.invalid"
_ISOLATED = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    # A whole kernel is enough loose objects to start a collection in the background.
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "gc.auto",
    "GIT_CONFIG_VALUE_0": "0",
    "GIT_AUTHOR_NAME": _NAME,
    "GIT_AUTHOR_EMAIL": _EMAIL,
    "GIT_COMMITTER_NAME": _NAME,
    "GIT_COMMITTER_EMAIL": _EMAIL,
}
# Inside a hook or `git rebase --exec`, these would point git at another repository.
GIT = ("env", "-u", "GIT_DIR", "-u", "GIT_WORK_TREE", "-u", "GIT_INDEX_FILE", "git")


def run(tree: Path, *arguments: str | Path, isolated: bool = True) -> str:
    try:
        return proc.output([*GIT, *arguments], cwd=tree, env=_ISOLATED if isolated else {})
    except Error as failure:
        raise Error(f"git {arguments[0]} in {tree}: {failure.cause.partition(': ')[2]}") from None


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
        run(path, "init", "-q", "--template=", "-b", "series")
        repository = cls(path)
        repository.commit(subject)
        run(path, "tag", BASE_TAG)
        return repository

    def git(self, *arguments: str | Path) -> str:
        return run(self.path, *arguments)

    def commit(self, message: str) -> None:
        self.git("add", "-A", "-f")
        self.git("commit", "-q", "--allow-empty", "-m", message)

    def am(self, patches: Iterable[Patch], *options: str) -> None:
        try:
            self.git("am", "-q", "--keep-non-patch", *options, *(patch.path for patch in patches))
        except Error as failure:
            stopped = self.path / ".git/rebase-apply/next"
            number = f"patch {stopped.read_text().strip()}" if stopped.exists() else "the series"
            raise Error(f"git am refused {number}: {failure.cause.partition(': ')[2]}") from None

    def format(self, into: Path, *options: str) -> list[Path]:
        """Write the cover letter and the patches, and return them in that order."""
        stable = ("--zero-commit", "--no-signature", "--abbrev=7", "--no-renames", "--numbered")
        listing = self.git(
            "format-patch", *stable, "--cover-letter", *options, "-o", into, f"{BASE_TAG}..HEAD"
        )
        return [into / Path(line).name for line in listing.splitlines()]
