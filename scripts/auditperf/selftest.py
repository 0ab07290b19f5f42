"""The kselftest in selftests/audit, built for guests."""

from functools import cache as memoize
from pathlib import Path

from auditperf import data
from auditperf.guest import programs

DIRECTORY = data.SELFTESTS / "audit"
SYSCALLS = ("getpid", "read", "stat", "open", "enoent")


def source_files() -> list[Path]:
    return sorted(DIRECTORY.glob("*.[ch]"))


@memoize
def program() -> Path:
    """audit_bench. One binary serves every base."""
    return programs.compile_c("audit_bench", source_files())
