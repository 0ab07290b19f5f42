"""Runs cases in a guest with an enforcing SELinux policy."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache as memoize
from pathlib import Path

from auditperf.build.kernel import Kernel
from auditperf.core import proc
from auditperf.core.errors import Error
from auditperf.guest import places, programs, selinux
from auditperf.guest.job import Job, Outcome
from auditperf.guest.qemu import Qemu
from auditperf.verify import cases, transcript
from auditperf.verify.cases import SELFTEST, Case
from auditperf.verify.transcript import Transcript

MACHINE = Qemu("tcg")
CMDLINE = ("norandmaps", "rcupdate.rcu_expedited=1", "mitigations=off")
PREPARE = f"""\
# Throttling would let the daemon run while the worker is between two calls.
echo -1 >/proc/sys/kernel/sched_rt_runtime_us || exit
echo 32768 >/proc/sys/kernel/pid_max || exit
# Some distributions turn io_uring off.
[ ! -e /proc/sys/kernel/io_uring_disabled ] || echo 0 >/proc/sys/kernel/io_uring_disabled
{selinux.LOAD_POLICY}"""
_OPTIONS = "--disposable --slow --policy /policy --transcript /out/transcript"
# With no loop device, the cases that need ext4 skip.
_LOOP = "losetup /dev/loop0 /ext4.image 2>/dev/null\n"


@memoize
def program() -> Path:
    """Static, so that its addresses are fixed and a 32-bit call can take them."""
    return programs.compile_c("audit_records", sorted(SELFTEST.glob("*.[ch]")), ["-static"])


def helper(main: Path, *more: str, own: Sequence[Path] = (), flags: Sequence[str] = ()) -> Path:
    """A guest program that takes its rules and netlink, and `more`, from the kselftest."""
    shared = ("records.h", "netlink.c", "rule.c", "names.c", "util.c", *more)
    files = [main, *own, *(SELFTEST / name for name in shared)]
    return programs.compile_c(f"audit_{main.stem}", files, [f"-I{SELFTEST}", *flags])


@dataclass(frozen=True)
class Run:
    transcripts: list[Transcript]
    report: str
    """The kselftest's own output."""
    path: Path


def job(kernel: Kernel, batch: Sequence[Case]) -> Job:
    files: dict[str, Path | bytes] = {
        "/policy": selinux.policy(),
        "/script": cases.script(batch).encode(),
    }
    if (module := kernel.path / "audit_benchmark.ko").exists():
        files["/audit_benchmark.ko"] = module
    script, options = PREPARE, _OPTIONS
    if any("ext4" in line.split() for case in batch for line in case.lines):
        files["/ext4.image"] = places.ext4_image()
        script, options = script + _LOOP, f"{options} --ext4 /dev/loop0"
    # A failed expectation is a result. Any other failure writes to stderr.
    script += f"audit_records {options} /script\n! test -s /out/stderr\n"
    # Distributions allow that, and some cases need it.
    cmdline = (*CMDLINE, "bdev_allow_write_mounted=1")
    return Job(script, files, [program()], cmdline, memory_mb=512, timeout=900)


def _read(outcome: Outcome, batch: Sequence[Case]) -> Run:
    path = outcome.out / "transcript"
    transcripts = transcript.split(path.read_bytes())
    if len(transcripts) != len(batch):
        cause = proc.cause(outcome.read())
        raise Error(f"the guest ran {len(transcripts)} of {len(batch)} cases: {cause}", path)
    return Run(transcripts, outcome.read(), outcome.path)


def run(kernel: Kernel, batch: Sequence[Case], *, keep: bool = False) -> Run:
    """Run `batch` in one boot. With `keep`, a later call may reuse the result."""
    if keep:
        return _read(MACHINE.cached(kernel, job(kernel, batch)), batch)
    outcome = MACHINE.run(kernel, job(kernel, batch))
    result = _read(outcome, batch)
    shutil.rmtree(outcome.path)
    return result
