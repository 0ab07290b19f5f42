"""Runs the user's own command in a guest that has the host's /usr and a real auditd."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.core import proc
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import loader, selftest, share
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import judge
from auditperf.kernel.guest.qemu import Qemu, port
from auditperf.rulefile import RuleSet

_SCRIPTS = Path(__file__).with_suffix("")
_TOOLS = "/opt/auditperf"
_PROGRAMS = ("auditd", "auditctl", "ausearch", "aureport")
# What programs under /usr need from /etc. None of it is private to this machine.
_FROM_ETC = ("alternatives", "ld.so.cache", "os-release", "protocols", "services")
# The console is the first serial port, and the user's terminal the second.
SHELL = """\
export TERM=vt100 SHELL="$(command -v bash || command -v sh)"
exec setsid sh -c 'exec "$SHELL" -i <>/dev/ttyS1 >&0 2>&0'
"""
# ausearch reads /etc/passwd again for each record with a uid that has no account.
_ACCOUNT = (
    "cut -d: -f3 /etc/passwd | grep -qx {uid} || echo login:x:{uid}:0::/:/bin/sh >>/etc/passwd\n"
)
_LOGIN = "printf %s {uid} >/proc/self/loginuid || exit\n"
# A session leader takes the first terminal that it opens.
_ON_TERMINAL = f"exec setsid /bin/sh -c 'exec /bin/sh {_TOOLS}/command </dev/ttyS1'\n"
_BASH = "mount --bind /usr/bin/bash /bin/sh\n"
_EACH_TEST = """\
status=0
for test in {tests}; do
	"./$test"
	result=$?
	echo "$test: exit status $result" >&2
	[ "$status" != 0 ] || status=$result
done
exit "$status"
"""
# The ports that connect.sh expects.
_OUTPUT = {"stdout": 2, "stderr": 3}
_USR = 4
# With signal=off, Ctrl-C goes to the guest's shell.
_TERMINAL = ("-chardev", "stdio,id=user,signal=off", "-serial", "chardev:user")
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class UserCommand:
    script: str
    files: dict[str, Path]
    """What to copy, by its path in the guest."""

    @property
    def interactive(self) -> bool:
        return self.script == SHELL


def command_for(command: Sequence[str], directory: Path | None) -> UserCommand:
    """A command, a program or a directory of tests on the host, or with none of them a shell."""
    if directory and not directory.is_dir():
        raise Error(f"{directory}: no such directory")
    files = {"/test": directory} if directory else {}
    if not command:
        return UserCommand(SHELL, files)
    first = Path(command[0])
    if not directory and len(command) == 1 and first.is_dir():
        tests = sorted(p.name for p in first.iterdir() if p.is_file() and os.access(p, os.X_OK))
        if not tests:
            raise Error(f"{first} has no executable file; to run a command in it, use --dir")
        return UserCommand(_EACH_TEST.format(tests=shlex.join(tests)), {"/test": first})
    if not directory and "/" in command[0] and not first.resolve().is_relative_to("/usr"):
        if not first.is_file():
            raise Error(f"{first}: no such program")
        files, command = {f"/test/{first.name}": first}, [f"./{first.name}", *command[1:]]
    return UserCommand(f"exec {shlex.join(command)}\n", files)


def _session(wanted: UserCommand, login: int | None) -> str:
    """Shell that starts the command. An interactive shell takes the terminal by itself."""
    plain = f"exec /bin/sh {_TOOLS}/command\n"
    if login is None:
        return plain
    return _LOGIN.format(uid=login) + (plain if wanted.interactive else _ON_TERMINAL)


def job(
    kernel: Kernel,
    wanted: UserCommand,
    rules: RuleSet | None,
    *,
    enforcing: bool,
    login: int | None,
    bash: bool,
) -> Job:
    prepare = (_BASH if bash else "") + (loader.LOAD if rules else "")
    if login is not None:
        prepare += _ACCOUNT.format(uid=login)
    start = f"{selftest.LOAD_POLICY if enforcing else ''}exec unshare -m sh {_TOOLS}/enter.sh\n"
    files: dict[str, Path | bytes] = {
        f"{_TOOLS}/connect.sh": _SCRIPTS / "connect.sh",
        f"{_TOOLS}/enter.sh": _SCRIPTS / "enter.sh",
        f"{_TOOLS}/bin/service": _SCRIPTS / "service.sh",
        f"{_TOOLS}/start": start.encode(),
        f"{_TOOLS}/prepare": prepare.encode(),
        f"{_TOOLS}/session": _session(wanted, login).encode(),
        f"{_TOOLS}/command": wanted.script.encode(errors="surrogateescape"),
        "/etc/audit/auditd.conf": _SCRIPTS / "auditd.conf",
        "/etc/hosts": b"127.0.0.1 localhost guest\n",
        **{str(path): path for name in _FROM_ETC if (path := Path("/etc", name)).exists()},
        **wanted.files,
    }
    if (module := kernel.path / "audit_benchmark.ko").exists():
        files["/audit_benchmark.ko"] = module
    if enforcing:
        files["/policy"] = selftest.selinux_policy()
        # Without this file, libselinux tells `id -Z` and the like that SELinux is off.
        files["/etc/selinux/config"] = b"SELINUX=enforcing\n"
    script = f"chmod +x {_TOOLS}/bin/service\nexec sh {_TOOLS}/connect.sh </dev/null\n"
    selinux = selftest.choosing_selinux(kernel) if enforcing else ()
    cmdline = ("audit=1", "audit_backlog_limit=8192", *selinux)
    plain = Job(script, files, audit_tools=_PROGRAMS, cmdline=cmdline)
    return replace(loader.equip(plain, rules) if rules else plain, check=False)


@contextmanager
def _started(
    command: list[str], directory: Path, usr: int, interactive: bool
) -> Iterator["subprocess.Popen[bytes]"]:
    if not interactive:
        with (
            (directory / "console.log").open("wb") as log,
            proc.spawn([*command, "-serial", "null"], log, cwd=directory, pass_fds=[usr]) as guest,
        ):
            yield guest
        return
    command[command.index("stdio")] = "file:console.log"
    with (
        proc.tether() as tie,
        subprocess.Popen([*command, *_TERMINAL], cwd=directory, pass_fds=[usr]) as guest,
    ):
        try:
            tie(guest.pid)
            yield guest
        finally:
            guest.terminate()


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


def run_attached(machine: Qemu, kernel: Kernel, job: Job, *, interactive: bool) -> Outcome:
    outcome = Outcome(machine.prepare(kernel, job))
    command = machine.command(kernel, job)
    try:
        for name, number in _OUTPUT.items():
            (outcome.path / name).touch()
            command += port(number, f"file,path={name}")
        with share.serving(Path("/usr")) as usr:
            command += port(_USR, f"socket,fd={usr.fileno()}")
            with _started(command, outcome.path, usr.fileno(), interactive) as guest:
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
