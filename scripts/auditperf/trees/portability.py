"""Compiles a series' audit objects where we build no kernel: other options, compilers and CPUs."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

from auditperf.build.kconfig import Profile
from auditperf.core import cache, hostcheck, proc
from auditperf.core.errors import Error
from auditperf.source.series import Patch, Step
from auditperf.source.sources import Source
from auditperf.trees.compiling import Compilation
from auditperf.trees.findings import Finding

_COMMON = "CONFIG_MULTIUSER=y\nCONFIG_NET=y\nCONFIG_AUDIT=y\nCONFIG_SMP=y\n"
_SYSCALLS = "CONFIG_AUDITSYSCALL=y\n"


def has_clang_for(tree: Path) -> bool:
    """An older kernel takes a clang that the newest base refuses."""
    script = tree / "scripts/min-tool-version.sh"
    oldest = "1"
    if script.is_file():
        oldest = proc.output(["sh", script, "llvm"], env={"SRCARCH": "x86"})
    return hostcheck.newest("clang")[0] >= int(oldest.partition(".")[0])


def _without_syscall_audit(source: Source) -> Patch:
    """CONFIG_AUDITSYSCALL has no prompt. It is off only where the CPU does not offer it."""
    name = "arch/x86/Kconfig"
    old = (source.path / name).read_text("utf-8").splitlines(keepends=True)
    new = [line for line in old if not re.match(r"\s*select HAVE_ARCH_AUDITSYSCALL\b", line)]
    path = cache.area("patches") / f"no-auditsyscall-{source.id}.patch"
    cache.write(path, "".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}")))
    return Patch(path)


def check(source: Source, step: Step, clang: str | None) -> Iterator[Finding]:
    # Debian's plain `clang` can be too old for a new kernel while a clang-N is not.
    clang = clang or hostcheck.newest("clang")[1]
    native, off = f"{_COMMON}CONFIG_64BIT=y\n", "# CONFIG_AUDITSYSCALL is not set\n"
    cases = {
        "AUDITSYSCALL=n": Profile("nosyscall", (), settings=native + off),
        clang: Profile("clang", (), compiler=clang, settings=native + _SYSCALLS),
        "i386": Profile("i386", (), arch="i386", settings=_COMMON + _SYSCALLS),
        "arm64": Profile("arm64", (), arch="arm64", settings=_COMMON + _SYSCALLS),
    }
    for name, profile in cases.items():
        first = (_without_syscall_audit(source),) if off in profile.settings else ()
        compilation = Compilation(source, profile, baseline=Step("baseline", first))
        try:
            problems = compilation.added(Step(step.name, (*first, *step.patches)))
        except Error as failure:
            problems = str(failure).splitlines()
        yield Finding(name, step.name, problems)
