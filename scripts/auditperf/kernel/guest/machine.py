"""Boots a guest and judges the boot: what every machine does, and User-Mode Linux."""

import re
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from auditperf.core import cache, hostcheck, proc
from auditperf.core.arch import Arch
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest.job import Job, Outcome, guest_files, write_initramfs

# Warnings and worse reach the console. Audit records, which are notices, do not.
CMDLINE = ("loglevel=5", "panic=-1", "oops=panic")
LINE_FD = 9
_SPLAT = re.compile(
    r"^.*(?:Kernel panic|BUG:|kernel BUG at|Oops|WARNING:|general protection fault"
    r"|rcu.*(?:detected|self-detected) stall|blocked for more than).*$",
    re.M,
)
# Stock EL 9.6 reads the MP table twice as it starts, and warns that it knows the APIC already.
_HARMLESS = re.compile(r"WARNING: .* (?:register_lapic_address|topology_register_boot_apic)\+.*")


class Machine(ABC):
    script: str
    """Shell that defines mount_out and stop for init.sh."""

    @abstractmethod
    def command(self, kernel: Kernel, job: Job) -> list[str]:
        """The command that boots `kernel`, run beside ./initrd and ./out."""

    @abstractmethod
    def line(self, fd: int) -> tuple[list[str], str]:
        """Options that join the guest to our socket `fd`, and shell that opens it as LINE_FD."""

    def version(self, arch: Arch) -> str:
        """Of the emulator, on which counts may depend."""
        return ""

    def collect(self, directory: Path) -> None:  # noqa: B027
        """Bring the guest's /out into ./out, once it has stopped."""

    def prepare(self, kernel: Kernel, job: Job) -> Path:
        """A new directory under runs/ with ./initrd and ./out."""
        hostcheck.require("guest")
        directory = Path(tempfile.mkdtemp(dir=cache.area("runs"), prefix="guest-"))
        (directory / "out").mkdir()
        write_initramfs(directory / "initrd", job, kernel.profile, self.script)
        return directory

    @contextmanager
    def started(
        self, kernel: Kernel, job: Job, line: int | None = None, inherited: Sequence[int] = ()
    ) -> Iterator[tuple["subprocess.Popen[bytes]", Outcome]]:
        """A running guest, for judge() afterwards. The job has the socket `line` as LINE_FD."""
        options, shell = ([], "") if line is None else self.line(line)
        directory = self.prepare(kernel, replace(job, script=shell + job.script))
        command, passed = self.command(kernel, job) + options, [] if line is None else [line]
        try:
            with (
                (directory / "console.log").open("wb") as log,
                proc.spawn(command, log, cwd=directory, pass_fds=[*passed, *inherited]) as guest,
            ):
                yield guest, Outcome(directory)
        finally:
            (directory / "initrd").unlink()
        self.collect(directory)

    def run(self, kernel: Kernel, job: Job) -> Outcome:
        """Boot `kernel` and run `job`. The directory of a failed boot stays, for its log."""
        with self.started(kernel, job) as (guest, outcome):
            hung = not ends(guest, job.timeout)
        return judge(outcome, kernel, job, hung=hung)

    def key(self, kernel: Kernel, job: Job) -> str:
        """All that a boot depends on."""
        contents = guest_files(job, kernel.profile)
        files = (name + _fingerprint(content) for name, content in contents.items())
        return cache.digest(
            kernel.id, self.version(kernel.arch), *self.command(kernel, job), *files
        )

    def cached(self, kernel: Kernel, job: Job) -> Outcome:
        """Like run(), but boots once for the same inputs, so long runs resume."""

        def fill(kept: Path) -> None:
            self.run(kernel, job).path.replace(kept)

        return Outcome(cache.entry("outcomes", self.key(kernel, job), fill))


def ends(guest: "subprocess.Popen[bytes]", timeout: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        guest.wait(timeout)
    return guest.returncode is not None


def _fingerprint(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return cache.digest(content)
    if content.is_dir():
        return cache.digest(*(p.name + _fingerprint(p) for p in sorted(content.iterdir())))
    return cache.sha256(content)


def judge(
    outcome: Outcome, kernel: Kernel, job: Job, *, hung: bool = False, stalled: bool = False
) -> Outcome:
    """Raise unless the guest ran the whole job with no complaint from its kernel."""
    console = outcome.path / "console.log"
    text = console.read_text(errors="replace") if console.exists() else ""
    if splat := _SPLAT.search(_HARMLESS.sub("", text)):
        raise Error(f"the kernel of guest {kernel.label} reported: {splat[0].strip()}", console)
    if stalled:
        raise Error(f"guest {kernel.label} hung: its CPUs only wait or spin", console)
    if hung:
        raise Error(f"guest {kernel.label} hung: not finished after {job.timeout:g} s", console)
    if not (outcome.out / "status").exists() or not outcome.read("status").strip():
        raise Error(f"guest {kernel.label} stopped early: {proc.cause(text)}", console)
    if job.check and outcome.status:
        name = "stderr" if outcome.read("stderr").strip() else "stdout"
        cause = proc.cause(outcome.read(name)) or f"status {outcome.status}"
        raise Error(f"the job in guest {kernel.label} failed: {cause}", outcome.out / name)
    return outcome


class Uml(Machine):
    """User-Mode Linux, whose kernel code runs natively with no KVM."""

    # hostfs resolves this path on the host, where the working directory is the guest's own.
    # Unlike the real path, it cannot hold a comma.
    script = """\
mount_out() { mount -t hostfs -o /proc/self/cwd/out none /out; }
stop() { halt -f; }
"""

    def command(self, kernel: Kernel, job: Job) -> list[str]:
        return [
            *(str(kernel.image), f"mem={job.memory_mb}M", "initrd=initrd", "uml_dir=."),
            *("con=null", "con0=null,fd:1", *CMDLINE, *job.cmdline),
        ]

    def line(self, fd: int) -> tuple[list[str], str]:
        return [f"con1=fd:{fd}"], f"exec {LINE_FD}<>/dev/tty1; stty raw -echo <&{LINE_FD}\n"
