"""Runs other programs, and turns their failures into one message."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from auditperf.core.errors import Error

Command = Sequence[str | Path]
_CAUSE = re.compile(r"error:|^E: |undefined reference|No space left|not found|No rule|FAILED", re.I)
# An outer make's variables (BASE=, -j, -n) must not steer the kernel's.
_INHERITED_FROM_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEOVERRIDES")
# Reads a process id, and then waits for the end of its input, which comes when we die.
_WATCH = "read -r id || exit; read -r _; kill -TERM $id && sleep 2 && kill -KILL $id"


@contextmanager
def tether() -> Iterator[Callable[[int], object]]:
    """A function that ties a process, or a group by its negative id, to this one for the block.

    Should we die of SIGKILL, which no `finally` sees, a watcher ends it.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCH],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watcher:
        assert watcher.stdin
        pipe = watcher.stdin.fileno()
        try:
            yield lambda pid: os.write(pipe, b"%d\n" % pid)
        finally:
            watcher.kill()


@contextmanager
def spawn(
    command: Command,
    output: IO[bytes] | int,
    *,
    errors: IO[bytes] | int = subprocess.STDOUT,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
    umask: int = -1,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `command` in a session of its own, all of which ends with the block or with us."""
    inherited = {k: v for k, v in os.environ.items() if k not in _INHERITED_FROM_MAKE}
    with tether() as tie:
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=cwd,
                env={**inherited, "LC_ALL": "C", **(env or {})},
                start_new_session=True,
                pass_fds=pass_fds,
                umask=umask,
            )
        except FileNotFoundError as missing:
            raise Error(f"cannot run {command[0]}: {missing.filename} was not found") from None
        with child:
            try:
                tie(-child.pid)
                yield child
            finally:
                # SIGTERM first, so that make deletes the target it was writing.
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(child.pid, signal.SIGTERM)
                    child.wait(2)
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)


def cause(text: str) -> str:
    """The line of a failed program's output that best says why."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return next((line for line in lines if _CAUSE.search(line)), lines[-1] if lines else "")


def output(
    command: Command, *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Run a short command and return its stdout."""
    with spawn(command, subprocess.PIPE, errors=subprocess.PIPE, cwd=cwd, env=env) as child:
        out, err = (stream.decode(errors="replace") for stream in child.communicate())
    if child.returncode:
        raise Error(f"{command[0]} failed: {cause(err or out) or f'status {child.returncode}'}")
    return out


def logged(
    what: str,
    command: Command,
    log: Path,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    umask: int = -1,
) -> str:
    """Run a long command with all its output in `log`, and return that output."""
    with log.open("wb") as file, spawn(command, file, cwd=cwd, env=env, umask=umask) as child:
        child.wait()
    text = log.read_text(errors="replace")
    if child.returncode:
        raise Error(f"{what} failed: {cause(text) or f'status {child.returncode}'}", log)
    return text
