"""Changes several files of a tree together. All that needs space comes before any change."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.source.fitting import Files


@contextmanager
def locked(tree: Path) -> Iterator[None]:
    """Lock the directory itself, which needs no space and holds across users and caches."""
    descriptor = os.open(tree, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            ui.say(f"waiting for another run to finish with {tree}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.auditperf")


def _prepare(path: Path, content: bytes, cleanup: ExitStack) -> None:
    """What is new takes its permissions from its directory, and not from the umask."""
    for directory in reversed(path.parents):
        if not directory.exists():
            directory.mkdir()
            cleanup.callback(remove_if_empty, directory)
            directory.chmod(directory.parent.stat().st_mode)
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
