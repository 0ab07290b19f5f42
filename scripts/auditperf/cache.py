"""A cache outside the checkout. An entry is named by its inputs, and is whole or absent."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from auditperf import ui

DIGEST_LENGTH = 16


def root() -> Path:
    if chosen := os.environ.get("AUDITPERF_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "auditperf"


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


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Keep other processes and threads away from `path`."""
    with path.with_name(f"{path.name}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            ui.say(f"waiting for another run to finish with {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def entry(kind: str, key: str, fill: Callable[[Path], object]) -> Path:
    """Return the directory for `key`, calling `fill` on an empty one if there is none yet."""
    path = area(kind) / key
    if path.is_dir():
        return path
    with lock(path):
        if not path.is_dir():
            partial = path.with_name(f"{key}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(path)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return path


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
