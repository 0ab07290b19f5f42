"""Makes or replaces a directory so that it is whole or untouched."""

import ctypes
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditperf.core.errors import Error

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def require_new(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise Error(f"{path} already exists; name a new or empty directory")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """An empty directory that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=path.parent, prefix=f".{path.name}."))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        yield new
        if not path.exists():
            new.rename(path)
        elif not _exchange(new, path):
            path.rename(old)
            new.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(scratch)


def _exchange(one: Path, other: Path) -> bool:
    """Swap in one step. NFS and some C libraries cannot."""
    call = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = (_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)
    return call is not None and call(*arguments) == 0
