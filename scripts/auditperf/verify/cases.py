"""Cases in the script language of selftests/audit_records, and what a kernel does with them."""

import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf.core import data, proc
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import places, programs, selftest
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.programs import Program
from auditperf.kernel.guest.qemu import Qemu

SELFTEST = data.SELFTESTS / "audit_records"


@dataclass(frozen=True)
class Case:
    """Lines that run with no rule loaded, a new worker and new files."""

    title: str
    lines: tuple[str, ...]

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in (f"case {self.title}", *self.lines))


def parse(script: str) -> list[Case]:
    blocks = [block.rstrip().split("\n") for block in f"\n{script}".split("\ncase ")[1:]]
    return [Case(title, tuple(lines)) for title, *lines in blocks]


def script(cases: Iterable[Case]) -> str:
    return "".join(map(str, cases))


def scenarios() -> list[Case]:
    return parse((SELFTEST / "scenarios").read_text())


def is_rule(line: str) -> bool:
    return line.startswith(("-a ", "-A ", "-d "))


def needs(case: Case, feature: str) -> bool:
    return any(line.startswith("needs ") and feature in line.split() for line in case.lines)


def is_slow(case: Case) -> bool:
    return needs(case, "slow")


def boots(kernel: Kernel, chosen: Sequence[Case]) -> list[list[Case]]:
    """The cases for each boot. One boot has one security module, and SELinux is always built."""
    if kernel.security_module != "AppArmor":
        return [[case for case in chosen if not needs(case, "apparmor")]]
    return [
        [case for case in chosen if not needs(case, "selinux")],
        [case for case in chosen if needs(case, "selinux")],
    ]


# Pipes, sockets and /proc share one inode counter, which anything in the boot can move.
_FOREIGN_INODE = re.compile(rb"\binode=\d+(?= dev=(\S+))")
# The pids of the daemon, the worker and its child are fixed. That of the daemon's parent is not.
_DAEMONS_PARENT = re.compile(rb" ppid=\d+(?= pid=29999 )")
_FIXTURE_DEVICE = re.compile(rb"^fixture (\d+) (\d+)$", re.M)


@dataclass(frozen=True)
class Transcript:
    """Records as `SERIAL TYPE TEXT`, and lines that begin with a word for everything else."""

    text: bytes

    @property
    def events(self) -> int:
        """Events with a syscall or io_uring operation: the ones that filtering decides."""
        return self.text.count(b" SYSCALL arch=") + self.text.count(b" URINGOP uring_op=")

    @property
    def records(self) -> int:
        notes = (b"\nresult ", b"\nlisted ", b"\nfixture ", b"\nskipped ", b"\nfailed ")
        return self.text.count(b"\n") - 1 - sum(map(self.text.count, notes))

    @property
    def failed(self) -> bool:
        return b"\nfailed " in self.text

    @property
    def lacks(self) -> str | None:
        """The feature for want of which the case was skipped."""
        found = re.search(rb"^skipped (\S+)", self.text, re.M)
        return found[1].decode() if found else None

    def lines(self) -> list[str]:
        """The normalised text, without the title."""
        found = _FIXTURE_DEVICE.search(self.text)
        fixture = b"%02x:%02x" % (int(found[1]), int(found[2])) if found else None
        text = _FOREIGN_INODE.sub(lambda m: m[0] if m[1] == fixture else b"inode=*", self.text)
        text = _DAEMONS_PARENT.sub(b" ppid=*", text)
        return text.decode(errors="backslashreplace").split("\n")[1:-1]

    def agrees(self, other: "Transcript") -> bool:
        return self.text == other.text or self.lines() == other.lines()


def split_transcripts(text: bytes) -> list[Transcript]:
    return [Transcript(part + b"\n") for part in (b"\n" + text[:-1]).split(b"\ncase ")[1:]]


MACHINE = Qemu("tcg")
CMDLINE = ("norandmaps", "rcupdate.rcu_expedited=1", "mitigations=off")
PREPARE = """\
# Throttling would let the daemon run while the worker is between two calls.
echo -1 >/proc/sys/kernel/sched_rt_runtime_us || exit
echo 32768 >/proc/sys/kernel/pid_max || exit
# Some distributions turn io_uring off.
[ ! -e /proc/sys/kernel/io_uring_disabled ] || echo 0 >/proc/sys/kernel/io_uring_disabled
"""
_OPTIONS = "--disposable --slow --transcript /out/transcript"


def program() -> Program:
    """Static, so that its addresses are fixed and a 32-bit call can take them."""
    return programs.ours("audit_records", sorted(SELFTEST.glob("*.[ch]")), ["-static"])


def helper(main: Path, *more: str, own: Sequence[Path] = (), flags: Sequence[str] = ()) -> Program:
    """A guest program that takes its rules and netlink, and `more`, from the kselftest."""
    shared = ("records.h", "arch.h", "netlink.c", "rule.c", "names.c", "util.c", *more)
    files = [main, *own, *(SELFTEST / name for name in shared)]
    return programs.ours(f"audit_{main.stem}", files, [f"-I{SELFTEST}", *flags])


@dataclass(frozen=True)
class Run:
    transcripts: list[Transcript]
    report: str
    """The kselftest's own output."""
    path: Path


def batch_job(kernel: Kernel, batch: Sequence[Case]) -> Job:
    files: dict[str, Path | bytes] = {"/script": script(batch).encode()}
    if (module := kernel.path / "audit_benchmark.ko").exists():
        files["/audit_benchmark.ko"] = module
    shell, options = PREPARE, _OPTIONS
    for number, kind in enumerate(places.DISKS):
        if any(kind in line.split() for case in batch for line in case.lines):
            files[f"/{kind}.image"] = places.image(kind)
            # With no loop device, the cases that need one skip.
            shell += f"losetup /dev/loop{number} /{kind}.image 2>/dev/null\n"
            options += f" --{kind} /dev/loop{number}"
    selinux = kernel.security_module != "AppArmor" or any(needs(case, "selinux") for case in batch)
    if selinux:
        options += " --policy /policy"
    # A failed expectation is a result. Any other failure writes to stderr.
    shell += f"audit_records {options} /script\n! test -s /out/stderr\n"
    # Distributions allow that, and some cases need it.
    cmdline = (*CMDLINE, "bdev_allow_write_mounted=1")
    job = Job(shell, files, [program()], cmdline, memory_mb=512, timeout=900)
    return (selftest.under_selinux if selinux else selftest.under_own_module)(kernel, job)


def _read_run(outcome: Outcome, batch: Sequence[Case]) -> Run:
    path = outcome.out / "transcript"
    transcripts = split_transcripts(path.read_bytes())
    if len(transcripts) != len(batch):
        cause = proc.cause(outcome.read())
        raise Error(f"the guest ran {len(transcripts)} of {len(batch)} cases: {cause}", path)
    return Run(transcripts, outcome.read(), outcome.path)


def run(kernel: Kernel, batch: Sequence[Case], *, keep: bool = False) -> Run:
    """Run `batch` in one boot. With `keep`, a later call may reuse the result."""
    if keep:
        return _read_run(MACHINE.cached(kernel, batch_job(kernel, batch)), batch)
    outcome = MACHINE.run(kernel, batch_job(kernel, batch))
    result = _read_run(outcome, batch)
    shutil.rmtree(outcome.path)
    return result


def labels_match(kernel: Kernel) -> bool:
    """Whether a rule on an SELinux label can match. In some trees none ever does."""
    probe = Case("labels", ("needs selinux label_rules",))
    return not run(kernel, [probe], keep=True).transcripts[0].lacks
