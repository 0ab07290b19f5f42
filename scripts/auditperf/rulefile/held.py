"""A rule set as the kernel holds it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from auditperf.rulefile.reader import Line, Remark, RuleSet, list_of

WITHOUT = " without the lines that cover every syscall"
ARCHES = {"b64": 0xC000003E, "b32": 0x40000003}
NUMBERS = 2032
"""How many syscall numbers a mask has. Its last 16 bits stand for classes."""
_EVERY_SYSCALL = (1 << 1024) - 1
PERMS = {"r": 4, "w": 2, "x": 1, "a": 8}
CLASSES = {
    ("b64", "a"): 2045,
    ("b32", "a"): 2044,
    ("b64", "r"): 2043,
    ("b32", "r"): 2042,
    ("b64", "w"): 2041,
    ("b32", "w"): 2040,
    ("b64", "signal"): 2039,
    ("b32", "signal"): 2038,
}
"""The number that a kernel replaces, as it loads a rule, by its own syscalls of that class."""
UNCLASSED = {
    ("b64", "r"): {"open": 2, "openat": 257, "openat2": 437},
    ("b32", "r"): {"open": 5, "openat": 295, "openat2": 437},
    ("b64", "w"): {"open": 2, "openat": 257, "openat2": 437},
    ("b32", "w"): {"open": 5, "socketcall": 102, "openat": 295, "openat2": 437},
    ("b64", "x"): {"execve": 59, "execveat": 322},
    ("b32", "x"): {"execve": 11, "execveat": 358},
}
"""The syscalls that audit_match_perm() decides without a class."""

Masks = Mapping[tuple[str, str], int]
"""Syscalls as bits, by arch and by a letter of perm= or "signal"."""


def bits(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in set(numbers))


class Field(NamedTuple):
    name: str
    sign: str
    value: int | str
    """An account whose id is only a guess keeps its name."""


@dataclass(frozen=True)
class Rule:
    """A line as the kernel holds it."""

    line: Line
    walked: bool
    """On the list that every syscall walks. Other exit rules are found by inode."""
    never: bool
    fields: tuple[Field, ...]
    mask: int

    @cached_property
    def exit(self) -> bool:
        return list_of(self.line) == "exit"

    @property
    def universal(self) -> bool:
        return self.walked and self.mask & _EVERY_SYSCALL == _EVERY_SYSCALL

    def has(self, *names: str) -> bool:
        return any(each.name in names for each in self.fields)

    def value(self, name: str) -> int | str | None:
        return next((each.value for each in self.fields if each.name == name), None)

    @cached_property
    def arches(self) -> tuple[str, ...]:
        """Those of ARCHES whose calls it can match."""
        tests = [each for each in self.fields if each.name == "arch"]
        return tuple(
            arch
            for arch, value in ARCHES.items()
            if all((test.value == value) == (test.sign == "=") for test in tests)
        )

    @property
    def verdict(self) -> tuple[bool, int | str | None]:
        """What becomes of a call that it matches."""
        return self.never, self.value("key")

    @cached_property
    def tests(self) -> frozenset[Field]:
        """The fields that decide whether it matches."""
        return frozenset(each for each in self.fields if each.name != "key")

    def reach(self, arch: str, perms: Masks) -> int:
        """The syscalls of `arch` that its mask, arch= and perm= let through."""
        mask = self.mask if arch in self.arches else 0
        for name, sign, value in self.fields:
            if (name, sign) == ("perm", "="):
                allowed = 0
                for letter, bit in PERMS.items():
                    allowed |= perms.get((arch, letter), 0) if int(value) & bit else 0
                mask &= allowed
        return mask


@dataclass(frozen=True)
class Layout:
    rules: list[Rule]
    """In the kernel's order: by list, then by priority."""
    numbers: dict[str, int]
    """The chosen syscalls."""
    rejected: tuple[Remark, ...] = ()
    """The lines that auditctl or the kernel refused."""
    classes: Masks = field(default_factory=dict)
    syscalls: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """The names that auditctl knows, by arch and number."""

    @cached_property
    def perms(self) -> Masks:
        """The syscalls that each letter of perm= can match."""
        return {
            key: self.classes.get(key, 0) | bits(UNCLASSED.get(key, {}).values())
            for key in ((arch, letter) for arch in ARCHES for letter in PERMS)
        }

    def signals(self, rule: Rule) -> bool:
        """Whether `rule` makes the kernel note each signal's target, whoever records the call."""
        named = [each.value for each in rule.fields if each.name == "arch"]
        arches = ["b32" if named[-1] == ARCHES["b32"] else "b64"] if named else list(ARCHES)
        return any(rule.mask & self.classes.get((arch, "signal"), 0) for arch in arches)


def trimmed(rules: RuleSet, layout: Layout) -> RuleSet | None:
    """`rules` without those that cover every syscall, if that leaves some but not all."""
    kept = {rule.line for rule in layout.rules if not rule.universal}
    if len(kept) in (0, len(layout.rules)):
        return None
    lines = tuple(line for line in rules.lines if line in kept)
    return replace(rules, name=rules.name + WITHOUT, lines=lines, dropped=())
