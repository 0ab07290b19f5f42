"""The inputs of builds that are not for a guest: checks and packages."""

from dataclasses import dataclass

from auditperf import cache, kernel
from auditperf.kconfig import Profile
from auditperf.series import Step
from auditperf.sources import Source


@dataclass(frozen=True)
class Inline(Profile):
    """A profile with a few settings of its own."""

    settings: str = ""

    def wanted(self) -> str:
        return f"{super().wanted()}\n{self.settings}"


def changed_files(source: Source, step: Step) -> list[str]:
    """What sets the tree of `step` apart, for a cache key."""
    files = kernel.overlay(source, step)
    return [f"{name}\0{cache.digest(files[name] or b'')}" for name in sorted(files)]
