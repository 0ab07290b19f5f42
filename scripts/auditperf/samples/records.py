"""What every kind of stored result shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

FORMAT = 1
BASELINE = "baseline"
CONTROL = "baseline again"
"""The baseline's kernel, booted as if it were another step."""
NO_CONTEXT = "no audit context"
ZERO_RULES = "zero rules"
STUDY_RULES = 37

Host = dict[str, str | int | bool]
_Sample = TypeVar("_Sample")


@dataclass(frozen=True)
class StepInfo:
    name: str
    title: str
    previous: str
    """The step with one patch less, which need not have been measured."""
    patches: str = ""
    """The digest of the code that its patches change."""


def previous(name: str) -> str | None:
    """The step with one patch less. None if `name` is not of the form SERIES/N."""
    series, _, count = name.rpartition("/")
    if not (series and count.isdecimal()):
        return None
    return f"{series}/{int(count) - 1}" if int(count) > 1 else BASELINE


def count_case(count: int) -> str:
    return f"{count:,} rule{'' if count == 1 else 's'}"


class Samples(Generic[_Sample]):
    samples: Sequence[_Sample]

    def select(self, **wanted: object) -> list[_Sample]:
        return [s for s in self.samples if all(getattr(s, k) == v for k, v in wanted.items())]

    def distinct(self, name: str, **wanted: object) -> list[Any]:
        """The values of one field of the samples, in the order taken."""
        return list(dict.fromkeys(getattr(sample, name) for sample in self.select(**wanted)))


@dataclass(frozen=True)
class Kind:
    """What the figures of a method are."""

    heading: str
    description: str
    exact: bool = False
    place: str = ""


KINDS = {
    "icount": Kind(
        "instructions", "the whole syscall, counted under QEMU -icount; not a time", True
    ),
    "kvm": Kind("syscall ns", "the whole syscall, timed in a KVM guest", place=" in a KVM guest"),
    "uml": Kind(
        "audit path ns",
        "the entry and exit hooks alone, timed natively in User-Mode Linux (its config and flags)",
        place=" in User-Mode Linux",
    ),
}
