"""What follows from the fields of rules. Where it cannot tell, the answer is no."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from auditperf.rulefile.held import Field, Rule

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


def _follows(test: Field, given: Tests) -> bool:
    if test in given:
        return True
    if (test.name, test.sign) == ("perm", "="):
        perms = (int(each.value) for each in given if each[:2] == test[:2])
        return any(not perm & ~int(test.value) for perm in perms)
    known = _on(test.name, given) if _numeric(test) else []
    return bool(known) and all(_passes(value, test) for value in _witnesses(known, test))


def implies(given: Tests, tests: Tests) -> bool:
    return all(_follows(test, given) for test in tests)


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
