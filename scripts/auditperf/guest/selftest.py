"""The kselftest in selftests/audit, built for guests."""

import shlex
from collections.abc import Sequence
from functools import cache as memoize
from pathlib import Path

from auditperf.core import data
from auditperf.guest import programs
from auditperf.guest.job import Job

DIRECTORY = data.SELFTESTS / "audit"


def source_files() -> list[Path]:
    return sorted(DIRECTORY.glob("*.[ch]"))


@memoize
def program() -> Path:
    """audit_bench. One binary serves every base."""
    return programs.compile_c("audit_bench", source_files())


def linked(main: Path, *units: str) -> Path:
    """A guest program that uses some of the kselftest's files."""
    headers = [*DIRECTORY.glob("*.h"), *main.parent.glob("*.h")]
    files = [main, *(DIRECTORY / unit for unit in units), *sorted(headers)]
    return programs.compile_c(main.stem, files, ["-iquote", str(DIRECTORY)])


def under_perf(arguments: Sequence[str]) -> Job:
    """Run perf-stat.sh in a guest, which leaves its result in out/result."""
    return Job(
        shlex.join(["sh", "/perf-stat/perf-stat.sh", "-o", "/out/result", *arguments]),
        files={"/perf-stat": data.PERF_STAT},
        programs=[program(), programs.find("perf")],
        memory_mb=512,
    )
