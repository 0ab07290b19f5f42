"""Boots a guest with the user attached: to its output as it comes, or to a terminal in it."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditperf.build.kernel import Kernel
from auditperf.core import proc
from auditperf.core.errors import Error
from auditperf.guest.job import Job, Outcome
from auditperf.guest.machine import judge
from auditperf.guest.qemu import Qemu, port
from auditperf.guest.session import share

# The ports that connect.sh expects.
_OUTPUT = {"stdout": 2, "stderr": 3}
_USR = 4
# With signal=off, Ctrl-C goes to the guest's shell.
_TERMINAL = ("-chardev", "stdio,id=user,signal=off", "-serial", "chardev:user")
_NO_TERMINAL = ("-serial", "null")
_POLL_SECONDS = 0.1


@contextmanager
def _on_terminal(
    command: list[str], directory: Path, share: int
) -> Iterator["subprocess.Popen[bytes]"]:
    command[command.index("stdio")] = "file:console.log"
    with (
        proc.tether() as tie,
        subprocess.Popen([*command, *_TERMINAL], cwd=directory, pass_fds=[share]) as guest,
    ):
        try:
            tie(guest.pid)
            yield guest
        finally:
            guest.terminate()


@contextmanager
def _in_background(
    command: list[str], directory: Path, share: int
) -> Iterator["subprocess.Popen[bytes]"]:
    with (
        (directory / "console.log").open("wb") as log,
        proc.spawn([*command, *_NO_TERMINAL], log, cwd=directory, pass_fds=[share]) as guest,
    ):
        yield guest


def _follow(guest: "subprocess.Popen[bytes]", out: Path, timeout: float) -> bool:
    """Copy the job's output to ours until the guest stops. Returns whether it did so in time."""
    deadline = time.monotonic() + timeout
    with (out / "stdout").open("rb") as stdout, (out / "stderr").open("rb") as stderr:
        while True:
            stopped = guest.poll() is not None
            for source, target in ((stdout, sys.stdout), (stderr, sys.stderr)):
                target.buffer.write(source.read())
                target.flush()
            if stopped or time.monotonic() > deadline:
                return stopped
            time.sleep(_POLL_SECONDS)


def run(machine: Qemu, kernel: Kernel, job: Job, *, interactive: bool) -> Outcome:
    outcome = Outcome(machine.prepare(job))
    start = _on_terminal if interactive else _in_background
    command = machine.command(kernel, job)
    try:
        for name, number in _OUTPUT.items():
            (outcome.path / name).touch()
            command += port(number, f"file,path={name}")
        with share.serving(Path("/usr")) as usr:
            command += port(_USR, f"socket,fd={usr.fileno()}")
            with start(command, outcome.path, usr.fileno()) as guest:
                finished = _follow(guest, outcome.path, job.timeout)
    finally:
        (outcome.path / "initrd").unlink()
    machine.collect(outcome.path)
    for name in _OUTPUT:
        (outcome.path / name).replace(outcome.out / name)
    judge(outcome, kernel, job, hung=not finished)
    if not (outcome.out / "started").exists():
        cause = proc.cause(outcome.read("stderr"))
        raise Error(f"guest {kernel.label} could not be set up: {cause}", outcome.out / "stderr")
    return outcome
