"""A cache outside the checkout. An entry is named by its inputs, and is whole or absent."""

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from auditperf.core import ui
from auditperf.core.errors import Error

DIGEST_LENGTH = 16
# An entry is checked at each use, so a larger file is checked by its size alone.
_LARGEST_HASHED = 16 << 20


def root() -> Path:
    if chosen := os.environ.get("AUDITPERF_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "auditperf"


def check_for_kbuild() -> None:
    """Refuse a cache whose path make or the shell would take apart."""
    if found := re.search(r"""[\s:#$;&|<>()'"`\\]""", str(root())):
        what = "a space" if found[0].isspace() else repr(found[0])
        raise Error(
            f"kbuild cannot use a path with {what} in it, and the cache is {root()}; "
            "set AUDITPERF_CACHE to another directory"
        )


def area(name: str) -> Path:
    path = root() / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def digest(*parts: str | bytes) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:DIGEST_LENGTH]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def wait_for_lock(descriptor: int, guarded: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        ui.say(f"waiting for another run to finish with {guarded}")
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Keep other processes and threads away from `path`."""
    with path.with_name(f"{path.name}.lock").open("w") as file:
        wait_for_lock(file.fileno(), path)
        yield


def _fingerprint(file: Path) -> str:
    size = file.stat().st_size
    return sha256(file) if size <= _LARGEST_HASHED else str(size)


def _manifest(path: Path) -> Path:
    return path.with_name(f"{path.name}.manifest")


def whole(path: Path) -> bool:
    """Whether the entry at `path` still has the files that it was made with."""
    if not path.is_dir():
        return False
    if not _manifest(path).exists():  # made by a version that kept none
        return any(path.iterdir())
    try:
        files = json.loads(_manifest(path).read_bytes())
        return all(_fingerprint(path / name) == known for name, known in files.items())
    except (OSError, ValueError, AttributeError):
        return False


def entry(
    kind: str, key: str, fill: Callable[[Path], object], checked: Sequence[str] = ("**/*",)
) -> Path:
    """Return the directory for `key`, calling `fill` on an empty one if none is whole.

    `checked` has patterns for the files whose damage is to be noticed.
    """
    path = area(kind) / key
    if whole(path):
        return path
    with lock(path):
        if whole(path):
            return path
        if path.exists():
            ui.say(f"{path} is damaged, and will be made again")
        partial = path.with_name(f"{key}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            fill(partial)
            found = (file for pattern in checked for file in partial.glob(pattern))
            files = (file for file in found if file.is_file() and not file.is_symlink())
            manifest = {str(file.relative_to(partial)): _fingerprint(file) for file in files}
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
            write(_manifest(path), json.dumps(manifest))
            partial.rename(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return path


def lines(kind: str, key: str, file: str, make: Callable[[], Sequence[str]]) -> list[str]:
    """What `make` returns, kept as the one file of an entry."""
    kept = entry(kind, key, lambda new: write(new / file, os.fsencode("\n".join(make()))))
    return os.fsdecode((kept / file).read_bytes()).splitlines()


def write(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step. This also parts it from any hard link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
