"""A rule set as the kernel holds it, and what follows from the fields of its rules.

Where the fields cannot tell, the answer is no.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from auditperf.core.arch import X86_64, Arch
from auditperf.rulefile.reader import Line, Remark, RuleSet, list_of

TRIMMED = " without the lines that cover every syscall"
ARCHES = ("b64", "b32")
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
_OPENS = ("open", "openat", "openat2")
_UNCLASSED = {"r": _OPENS, "w": (*_OPENS, "socketcall"), "x": ("execve", "execveat")}

Masks = Mapping[tuple[str, str], int]
"""Syscalls as bits, by arch and by a letter of perm= or "signal"."""


def bits(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in set(numbers))


def unclassed(cpu: Arch, arch: str, letter: str) -> dict[str, int]:
    """The syscalls for a letter of perm= that audit_match_perm() decides without a class."""
    known = cpu.syscalls[arch]
    return {name: known[name] for name in _UNCLASSED.get(letter, ()) if name in known}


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
    cpu: Arch = X86_64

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
            for arch, value in self.cpu.audit_arches.items()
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
class LoadedRules:
    rules: list[Rule]
    """In the kernel's order: by list, then by priority."""
    numbers: dict[str, int]
    """The chosen syscalls."""
    rejected: tuple[Remark, ...] = ()
    """The lines that auditctl or the kernel refused."""
    classes: Masks = field(default_factory=dict)
    syscalls: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """The names that auditctl knows, by arch and number."""
    cpu: Arch = X86_64

    @cached_property
    def perms(self) -> Masks:
        """The syscalls that each letter of perm= can match."""
        return {
            key: self.classes.get(key, 0) | bits(unclassed(self.cpu, *key).values())
            for key in ((arch, letter) for arch in ARCHES for letter in PERMS)
        }

    def signals(self, rule: Rule) -> bool:
        """Whether `rule` makes the kernel note each signal's target, whoever records the call."""
        named = [each.value for each in rule.fields if each.name == "arch"]
        narrow = self.cpu.audit_arches["b32"]
        arches = ["b32" if named[-1] == narrow else "b64"] if named else list(ARCHES)
        return any(rule.mask & self.classes.get((arch, "signal"), 0) for arch in arches)


def trimmed(rules: RuleSet, loaded: LoadedRules) -> RuleSet | None:
    """`rules` without those that cover every syscall, if that leaves some but not all."""
    kept = {rule.line for rule in loaded.rules if not rule.universal}
    if len(kept) in (0, len(loaded.rules)):
        return None
    lines = tuple(line for line in rules.lines if line in kept)
    return replace(rules, name=rules.name + TRIMMED, lines=lines, dropped=())


Tests = frozenset[Field]

OPERATORS: dict[str, Callable[[int, int], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# A call has one value of each. Not so gid and egid, which match any group of the task, nor the
# fields of objects, which match any name of the call.
_SINGLE = {
    *("pid", "ppid", "uid", "euid", "suid", "fsuid", "sgid", "fsgid", "auid", "sessionid"),
    *("pers", "arch", "exit", "saddr_fam", "a0", "a1", "a2", "a3"),
}
_LARGEST = 2**32 - 1


def _numeric(test: Field) -> bool:
    if test.name == "success":
        return test.sign == "=" and test.value in (0, 1)
    return test.name in _SINGLE and test.sign in OPERATORS and isinstance(test.value, int)


def _passes(value: int, test: Field) -> bool:
    return OPERATORS[test.sign](value, int(test.value))


def _witnesses(tests: Sequence[Field], *more: Field) -> list[int]:
    """Values that pass `tests`: one from each range that the bounds of all the tests mark off."""
    near = {int(test.value) + step for test in (*tests, *more) for step in (-1, 0, 1)}
    return [n for n in near if 0 <= n <= _LARGEST and all(_passes(n, test) for test in tests)]


def _on(name: str, tests: Iterable[Field]) -> list[Field]:
    return [test for test in tests if test.name == name and _numeric(test)]


def contradiction(tests: Tests) -> str | None:
    """A field of which no value passes all of `tests`."""
    names = sorted({test.name for test in tests if _numeric(test)})
    return next((name for name in names if not _witnesses(_on(name, tests))), None)


def _follows(test: Field, passed: Tests) -> bool:
    if test in passed:
        return True
    if (test.name, test.sign) == ("perm", "="):
        perms = (int(each.value) for each in passed if each[:2] == test[:2])
        return any(not perm & ~int(test.value) for perm in perms)
    known = _on(test.name, passed) if _numeric(test) else []
    return bool(known) and all(_passes(value, test) for value in _witnesses(known, test))


def implies(passed: Tests, tests: Tests) -> bool:
    return all(_follows(test, passed) for test in tests)


def with_parents(tests: Tests) -> Tests:
    """`tests`, and the directories that hold their path unless a link or a mount is in the way."""
    paths = [(t.name, PurePosixPath(str(t.value))) for t in tests if t.name in ("dir", "path")]
    holders = [parent for _, path in paths for parent in path.parents]
    holders += (path for name, path in paths if name == "dir")
    # The kernel follows a link at the end of dir= only if a slash comes after it.
    return tests | {Field("dir", "=", f"{path}{end}") for path in holders for end in ("", "/")}


class Earlier:
    """Finds the rules that match whenever some tests pass, without trying each rule."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._uses = Counter(test for rule in rules for test in rule.tests)
        self._filed: dict[Field | None, list[Rule]] = defaultdict(list)

    def add(self, rule: Rule) -> None:
        exact = (t for t in rule.tests if t.sign == "=" and t.name not in ("perm", "arch"))
        rarest = min(exact, key=lambda test: (self._uses[test], repr(test)), default=None)
        self._filed[rarest].append(rule)

    def implied(self, tests: Tests, mask: int) -> Iterator[Rule]:
        """Those that share a syscall with `mask`."""
        for handle in (None, *sorted(tests, key=repr)):
            for rule in self._filed.get(handle, ()):
                if rule.mask & mask and implies(tests, rule.tests):
                    yield rule
