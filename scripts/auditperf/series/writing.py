"""Changes several files together, or makes a directory. All that needs space comes first."""

import os
import signal
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from auditperf.core import cache
from auditperf.core.errors import Error
from auditperf.series.fitting import Files


@contextmanager
def locked(tree: Path) -> Iterator[None]:
    """Lock the directory itself, which needs no space and holds across users and caches."""
    descriptor = os.open(tree, os.O_RDONLY)
    try:
        cache.wait_for_lock(descriptor, tree)
        yield
    finally:
        os.close(descriptor)


def _owned_by_root(top: Path) -> Iterator[tuple[str, int, os.stat_result]]:
    """Each such entry under `top`: its name, its directory's descriptor, and its status."""
    if not top.is_dir():
        return
    for _, directories, files, descriptor in os.fwalk(top):
        for name in (*directories, *files):
            with suppress(FileNotFoundError):
                status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if status.st_uid == 0:
                    yield name, descriptor, status


@contextmanager
def keeping_owner(top: Path) -> Iterator[None]:
    """What root makes under another user's `top` meanwhile goes to the owner of its directory."""
    if os.geteuid():
        yield
        return
    # The number alone would not do, because a new file may reuse it.
    old = {(status.st_ino, status.st_ctime_ns) for _, _, status in _owned_by_root(top)}
    try:
        yield
    finally:
        for name, descriptor, status in _owned_by_root(top):
            is_linked = stat.S_ISREG(status.st_mode) and status.st_nlink > 1
            owner = os.fstat(descriptor)
            if owner.st_uid and not is_linked and (status.st_ino, status.st_ctime_ns) not in old:
                os.chown(name, owner.st_uid, owner.st_gid, dir_fd=descriptor, follow_symlinks=False)


def _give(path: Path, like: os.stat_result) -> None:
    """Only root can give a file away, and only root's files would lock their tree's owner out."""
    if os.geteuid() == 0 and like.st_uid:
        os.chown(path, like.st_uid, like.st_gid, follow_symlinks=False)


def make_directories(path: Path) -> list[Path]:
    """Make `path`, with the owner and permissions of what is above. Returns those that are new."""
    missing = [each for each in (*reversed(path.parents), path) if not each.exists()]
    for directory in missing:
        directory.mkdir()
        directory.chmod(directory.parent.stat().st_mode)
        _give(directory, directory.parent.stat())
    return missing


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.auditperf")


def _prepare(path: Path, content: bytes, cleanup: ExitStack) -> None:
    """What is new takes its owner and permissions from its directory, and not from the umask."""
    for directory in make_directories(path.parent):
        cleanup.callback(remove_if_empty, directory)
    new_mode = path.parent.stat().st_mode & (0o777 if content.startswith(b"#!") else 0o666)
    cleanup.callback(_beside(path).unlink, missing_ok=True)
    _beside(path).unlink(missing_ok=True)
    try:
        with _beside(path).open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # NFS may report a full disk only now
    except OSError as failure:
        raise Error(f"cannot write {path}: {failure.strerror}") from None
    _beside(path).chmod(path.stat().st_mode if path.exists() else new_mode)
    _give(_beside(path), (path if path.exists() else path.parent).stat())


def remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def staged(tree: Path, files: Files) -> Iterator[None]:
    """Write `files` beside their places, and rename them into them if the block succeeds."""
    with ExitStack() as cleanup:
        for name, content in files.items():
            if content is not None:
                _prepare(tree / name, content, cleanup)
        endings = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, endings)
        cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield
        for name, content in files.items():
            if content is None:
                (tree / name).unlink(missing_ok=True)
            else:
                _beside(tree / name).replace(tree / name)


def write(tree: Path, files: Files) -> None:
    with staged(tree, files):
        pass


def sweep(tree: Path, names: Files) -> None:
    """Remove what a killed run had staged."""
    for name in names:
        _beside(tree / name).unlink(missing_ok=True)


def require_new(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise Error(f"{path} already exists; name a new or empty directory")


@contextmanager
def new_directory(path: Path) -> Iterator[Path]:
    """An empty directory that becomes `path`, which is absent or empty, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        (new := Path(scratch, "new")).mkdir()
        yield new
        new.rename(path)
