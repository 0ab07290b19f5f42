"""Which kernels a campaign boots and in what order, and the bundle that carries it."""

import random
import re
import shutil
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf.core import data, ui
from auditperf.core.errors import Error
from auditperf.guest import programs, selftest
from auditperf.samples.records import FORMAT

RETRIES = 2
MAX_SLOTS = 9999
# The scripts split these at spaces, and look for the release in /boot.
_NAME = re.compile(r"[A-Za-z0-9][\w./+-]*", re.A)
_RELEASE = re.compile(r"\*?[\w.+~-]+", re.A)


@dataclass(frozen=True)
class Plan:
    kernels: Sequence[tuple[str, str]]
    """Each step's name and release, baseline first. A release may begin with *."""
    boots: int
    """For each step."""
    settle: int = 60
    repeats: int = 5
    events: str = ""
    arguments: Sequence[str] = ()
    max_boots: int | None = None

    def check(self) -> None:
        names = [name for name, _ in self.kernels]
        for name, release in self.kernels:
            if not _NAME.fullmatch(name):
                raise Error(f"{name!r} cannot name a step: use letters, digits and . / + - _")
            if not _RELEASE.fullmatch(release):
                raise Error(f"{release!r} is not a kernel release, as uname -r prints it")
            if names.count(name) > 1:
                raise Error(f"two steps are named {name}")
        if self.boots * len(names) > MAX_SLOTS:
            raise Error(f"that is more than {MAX_SLOTS:,} boots")
        if self.settle < 0:
            raise Error("the time to settle cannot be negative")
        if not self.events.isprintable():
            raise Error(f"{self.events!r} is not a list of perf events")

    def order(self) -> list[str]:
        """Rounds of every step, each shuffled, so that drift favours none."""
        names, shuffler = [name for name, _ in self.kernels], random.Random(0)
        return [name for _ in range(self.boots) for name in shuffler.sample(names, len(names))]

    def text(self) -> str:
        order = self.order()
        lines = [
            f"format={FORMAT}",
            f"max_boots={self.max_boots or len(order) + RETRIES * len(self.kernels)}",
            f"settle={self.settle}",
            f"repeats={self.repeats}",
            f"events={self.events}",
            *(f"argument={argument}" for argument in self.arguments),
            *(f"step={name} {release}" for name, release in self.kernels),
            *(f"slot={slot:04} {name}" for slot, name in enumerate(order, 1)),
        ]
        return "\n".join(lines) + "\n"


def write_bundle(plan: Plan, directory: Path) -> None:
    """A new directory with all that the bench host needs but the kernels and perf."""
    plan.check()
    if directory.exists():
        raise Error(f"{directory} exists already, and may hold results")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
        bundle = Path(shutil.copytree(data.PERF_STAT, Path(scratch, "bundle")))
        (bundle / "selftest").mkdir()
        for file in selftest.source_files():
            shutil.copy(file, bundle / "selftest")
        try:
            static = programs.compile_c("audit_bench", selftest.source_files(), ["-static"])
        except Error as failure:
            ui.warn(f"the bench host will need cc, because {failure.cause}")
        else:
            shutil.copy(static, bundle)
        (bundle / "plan").write_text(plan.text(), "utf-8")
        # root runs all this, so the umask must not leave it open to others.
        for path in [bundle, *bundle.rglob("*")]:
            path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)
        bundle.rename(directory)
