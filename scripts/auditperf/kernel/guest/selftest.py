"""What guests take from selftests/: the benchmark, and the scenarios' security policies."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cache as memoize
from pathlib import Path

from auditperf.core import cache, data, proc
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import programs
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.programs import Program

DIRECTORY = data.SELFTESTS / "audit"
LOAD_POLICY = """\
mount -t selinuxfs selinuxfs /sys/fs/selinux || exit
dd if=/policy of=/sys/fs/selinux/load bs=1M 2>/dev/null || exit
echo 1 >/sys/fs/selinux/enforce
"""
"""Shell that loads the file /policy, and enforces it."""
_LOAD_PROFILES = """\
mount -t securityfs securityfs /sys/kernel/security || exit
parse() { apparmor_parser --config-file /dev/null --quiet --skip-cache --stdout "$@" /profiles; }
parse >/profiles.enforce && parse --Complain >/profiles.complain || exit
dd if=/profiles.enforce of=/sys/kernel/security/apparmor/.load bs=1M 2>/dev/null || exit
"""


def source_files() -> list[Path]:
    return sorted(DIRECTORY.glob("*.[ch]"))


def program() -> Program:
    """audit_bench. One binary serves every base."""
    return programs.ours("audit_bench", source_files())


def linked(main: Path, *units: str) -> Program:
    """A guest program that uses some of the kselftest's files."""
    headers = [*DIRECTORY.glob("*.h"), *main.parent.glob("*.h")]
    files = [main, *(DIRECTORY / unit for unit in units), *sorted(headers)]
    return programs.ours(main.stem, files, ["-iquote", str(DIRECTORY)])


def under_perf(arguments: Sequence[str]) -> Job:
    """Run perf-stat.sh in a guest, which leaves its result in out/result."""
    return Job(
        shlex.join(["sh", "/perf-stat/perf-stat.sh", "-o", "/out/result", *arguments]),
        files={"/perf-stat": data.PERF_STAT},
        programs=[program(), programs.find("perf")],
        memory_mb=512,
    )


@memoize
def selinux_policy(more: str = "") -> Path:
    source = (data.SELFTESTS / "audit_records/policy.conf").read_text() + more

    def fill(directory: Path) -> None:
        (directory / "source").write_text(source)
        options = ["-M", "-U", "allow", "-c", "30", "-o", "policy", "source"]
        proc.output([programs.find("checkpolicy"), *options], cwd=directory)

    return cache.entry("programs", f"policy-{cache.digest(source)}", fill) / "policy"


def choosing_selinux(kernel: Kernel) -> tuple[str, ...]:
    """For the command line of a kernel that has SELinux, but may start another module."""
    return () if kernel.security_module == "SELinux" else ("security=selinux",)


def under_selinux(kernel: Kernel, job: Job, more: str = "") -> Job:
    """`job` with SELinux enforcing our policy and `more`, whichever module the kernel prefers."""
    return replace(
        job,
        script=LOAD_POLICY + job.script,
        files={"/policy": selinux_policy(more), **job.files},
        cmdline=(*job.cmdline, *choosing_selinux(kernel)),
    )


def under_own_module(kernel: Kernel, job: Job, more: str = "") -> Job:
    """Like under_selinux(), but a kernel that prefers AppArmor keeps it and gets our profiles."""
    if kernel.security_module != "AppArmor":
        return under_selinux(kernel, job, more)
    return replace(
        job,
        script=_LOAD_PROFILES + job.script,
        files={"/profiles": data.SELFTESTS / "audit_records/profiles", **job.files},
        programs=[*job.programs, programs.packaged("apparmor_parser", "apparmor")],
    )
