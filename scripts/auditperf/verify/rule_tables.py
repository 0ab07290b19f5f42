"""Compares two rule sets as the kernel holds them, for every syscall number of each arch.

Calls cannot satisfy every field of a user's rules. This comparison needs none: if the same tests
lead to the same verdicts in the same order, the records are the same whatever the arguments.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from auditperf.rulefile import in_kernel
from auditperf.rulefile.in_kernel import ARCHES, NUMBERS, PERMS, Field, LoadedRules, Masks, Rule
from auditperf.rulefile.reader import list_of

_NUMBERS_SHOWN = 6


def _letters(masks: Masks, arch: str, number: int) -> int:
    found = (bit for letter, bit in PERMS.items() if masks.get((arch, letter), 0) >> number & 1)
    return sum(found)


def _reduced(rule: Rule, classed: int, possible: int) -> Rule:
    """`rule` without the fields that a syscall's arch and number have already satisfied."""
    fields = []
    for each in rule.fields:
        if each[:2] == ("perm", "="):
            perm = int(each.value) & possible
            # Every execve is x, and every open is r or w.
            if not (perm & classed or perm in (PERMS["x"], PERMS["r"] | PERMS["w"])):
                fields.append(Field("perm", "=", perm))
        elif each.name == "dir":
            fields.append(each._replace(value=str(each.value).rstrip("/")))
        elif each.name != "arch":
            fields.append(each)
    return replace(rule, fields=tuple(fields), mask=1)


def _deciding(rules: Sequence[Rule]) -> dict[Hashable, Rule]:
    """Without those that no call gets to, by all that matters of each."""
    earlier, found = in_kernel.Earlier(rules), dict[Hashable, Rule]()
    for rule in rules:
        if rule.walked:
            if any(earlier.implied(rule.tests, rule.mask)):
                continue
            earlier.add(rule)
        found.setdefault((rule.verdict, rule.tests), rule)
    return found


def _one_syscall(first: Sequence[Rule], second: Sequence[Rule]) -> Iterator[str]:
    if [(r.verdict, r.tests) for r in first] == [(r.verdict, r.tests) for r in second]:
        return
    ours, theirs = _deciding(first), _deciding(second)
    for side, other, which in ((ours, theirs, "first"), (theirs, ours, "second")):
        for line in (rule.line for key, rule in side.items() if key not in other):
            yield f"only the {which} file has {line.place}: {line.text}"
    if ours.keys() != theirs.keys() or list(ours) == list(theirs):
        return
    place = {key: index for index, key in enumerate(theirs)}
    for (one, early), (two, late) in combinations(ours.items(), 2):
        alike = (early.verdict, early.walked) == (late.verdict, late.walked)
        swapped = place[one] > place[two] and not alike
        if swapped and not in_kernel.contradiction(early.tests | late.tests):
            yield (
                f"{early.line.place} comes before {late.line.place}, "
                f"but {theirs[one].line.place} after {theirs[two].line.place}"
            )
            return


def _exit_list(first: LoadedRules, second: LoadedRules, perms: Masks) -> Iterator[str]:
    live = [
        [rule for rule in layout.rules if rule.exit and not in_kernel.contradiction(rule.tests)]
        for layout in (first, second)
    ]
    found: dict[str, list[str]] = defaultdict(list)
    for arch in ARCHES:
        sides = [[(rule, rule.reach(arch, perms)) for rule in rules] for rules in live]
        masks = list({mask for side in sides for _, mask in side})
        alike = defaultdict(list)
        for n in range(NUMBERS):
            letters = _letters(first.classes, arch, n), _letters(perms, arch, n)
            alike[letters, tuple(mask >> n & 1 for mask in masks)].append(n)
        for (letters, _), numbers in alike.items():
            ours, theirs = (
                [_reduced(rule, *letters) for rule, mask in side if mask >> numbers[0] & 1]
                for side in sides
            )
            for difference in _one_syscall(ours, theirs):
                found[difference] += (f"{arch} {first.syscalls[arch].get(n, n)}" for n in numbers)
    for difference, calls in found.items():
        more = f" and {len(calls) - _NUMBERS_SHOWN:,} more" if len(calls) > _NUMBERS_SHOWN else ""
        yield f"for {', '.join(calls[:_NUMBERS_SHOWN])}{more}, {difference}"


def slashed(first: LoadedRules, second: LoadedRules) -> list[str]:
    """Directories that the two end differently, which differences() takes to be no links."""
    ours, theirs = (
        {str(rule.value("dir")) for rule in layout.rules if rule.has("dir")}
        for layout in (first, second)
    )
    shared = {path.rstrip("/") for path in ours} & {path.rstrip("/") for path in theirs}
    return sorted(shared & {path.rstrip("/") for path in ours ^ theirs})


def differences(first: LoadedRules, second: LoadedRules, perms: Masks) -> Iterator[str]:
    """`perms` has the syscalls that each letter of perm= can match on their kernel."""
    yield from _exit_list(first, second, perms)
    lists: dict[str, tuple[list[Hashable], ...]] = defaultdict(lambda: ([], []))
    for side, layout in enumerate((first, second)):
        for rule in (rule for rule in layout.rules if not rule.exit):
            lists[list_of(rule.line)][side].append((rule.verdict, rule.tests, rule.mask))
    yield from (f"their {name} rules differ" for name, (a, b) in lists.items() if a != b)
    if len({any(map(layout.signals, layout.rules)) for layout in (first, second)}) > 1:
        yield (
            "only one has a rule that covers kill, tkill or tgkill; without one, the kernel "
            "writes no OBJ_PID record for any signal"
        )
    counted = ("exit", "task", "io_uring")
    if len({any(list_of(r.line) in counted for r in each.rules) for each in (first, second)}) > 1:
        yield "only one has a rule for syscalls; without one, no other record gets its paths"
