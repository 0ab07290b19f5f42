"""What a guest is asked to do, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Job:
    """A shell script to run as root. Whatever it writes under /out is kept.

    Audit starts disabled unless `cmdline` has audit=1.
    """

    script: str
    files: Mapping[str, Path | bytes] = field(default_factory=dict)
    """Files and directories, by their absolute path in the guest."""
    programs: Sequence[Path] = ()
    """Programs for the guest's PATH. Their shared libraries come along."""
    cmdline: Sequence[str] = ()
    cpus: int = 1
    memory_mb: int = 256
    timeout: float = 300
    check: bool = True
    """Whether a non-zero exit status is an error. A kernel splat always is."""


@dataclass(frozen=True)
class Outcome:
    """A finished job. `path` holds console.log and out/."""

    path: Path

    @property
    def out(self) -> Path:
        return self.path / "out"

    @property
    def status(self) -> int:
        return int((self.out / "status").read_text())

    def read(self, name: str = "stdout") -> str:
        return (self.out / name).read_text(errors="replace")
