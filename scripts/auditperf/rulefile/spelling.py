"""Spells one rule in a cheaper way. Each function returns None if it is not sure."""

import re
from collections.abc import Sequence

from auditperf.rulefile import names
from auditperf.rulefile.held import CLASSES, PERMS, UNCLASSED, Rule
from auditperf.rulefile.reader import Line

Options = Sequence[tuple[str, str]]

# The kernel notes the targets of signals only while some rule covers a signal syscall, as every
# watch did. Without tkill, an event of pidfd_send_signal could lose its OBJ_PID record.
TKILL = {"b64": 200, "b32": 238}
_SLOW = ("exe", "subj_user", "subj_role", "subj_type", "subj_sen", "subj_clr")


def text(options: Options) -> str:
    return " ".join(option + " " + value.replace(" ", "\\ ") for option, value in options)


def options(line: Line) -> Options | None:
    """If the line is nothing but options that are known here, each with its value."""
    found = line.options
    verbs = [option for option, _ in found if option in ("-a", "-A", "-w")]
    known = all(option[1] in "aAwFCSkp" and value for option, value in found)
    whole = "\\" not in line.text.replace("\\ ", "") and text(found) == line.text
    return found if known and whole and verbs == [found[0][0]] else None


def _field(option: tuple[str, str]) -> tuple[str, str]:
    """Its name and sign."""
    found = names.FIELD.fullmatch(option[1]) if option[0] == "-F" else None
    return (found[1], found[2]) if found else ({"-k": "key", "-p": "perm"}.get(option[0], ""), "")


def _letters(rule: Rule) -> str:
    return "".join(letter for letter, bit in PERMS.items() if int(rule.value("perm") or 0) & bit)


def _syscalls(rule: Rule) -> str:
    keys = [(arch, letter) for arch in rule.arches for letter in _letters(rule)]
    numbers = {number for key in keys for number in UNCLASSED.get(key, {}).values()}
    numbers |= {CLASSES[key] for key in keys if key in CLASSES} | {TKILL[rule.arches[0]]}
    return ",".join(map(str, sorted(numbers)))


def narrowed(rule: Rule, given: Options) -> Options | None:
    """A rule for every syscall, with only those that its perm= can match.

    It stays one rule for both arches, since each rule is a step for every syscall, and a record
    when its directory is removed. perm= itself tells the arches' numbers apart.
    """
    tests = [(each.name, each.sign) for each in rule.fields if each.name in ("arch", "perm")]
    if sorted(tests) not in ([("perm", "=")], [("arch", "="), ("perm", "=")]) or not rule.arches:
        return None
    (verb, path), *rest = given
    syscalls = ("-S", _syscalls(rule))
    if verb != "-w":
        arch = [option for option in rest if _field(option)[0] == "arch"]
        others = [option for option in rest if option not in arch and option[0] != "-S"]
        return [(verb, path), *arch, syscalls, *others]
    keys = [option for option in rest if _field(option)[0] == "key"]
    path = str(rule.value("dir"))
    # auditctl would find an operator inside such a path.
    if re.search("[!<>&]=", path) or any(o not in keys and o[0] != "-p" for o in rest):
        return None
    fields = [("-F", f"dir={path}"), ("-F", f"perm={_letters(rule)}")]
    return [("-a", "always,exit"), syscalls, *fields, *keys]


def joined(first: Options, second: Options) -> Options:
    """`first` with the syscalls of `second` too."""
    more = [word for option, value in second if option == "-S" for word in value.split(",")]
    last = max(index for index, (option, _) in enumerate(first) if option == "-S")
    words = dict.fromkeys([*first[last][1].split(","), *more])
    return [*first[:last], ("-S", ",".join(words)), *first[last + 1 :]]


def reordered(given: Options) -> Options | None:
    """With the fields that are quick and that few calls pass ahead of the others."""
    # To auditctl, the places of arch=, perm= and -S decide which syscalls are meant.
    slots = [
        index
        for index, option in enumerate(given)
        if option[0] in ("-F", "-C") and _field(option)[0] not in ("arch", "perm", "key")
    ]
    fields = [given[index] for index in slots]
    # A test of ppid leaves its value behind for the record, so it must run as often as before.
    if not slots or any(_field(option)[0] == "ppid" for option in fields):
        return None
    # auditctl takes a key only after certain fields.
    if any(_field(option)[0] == "key" for option in given[: slots[-1]]):
        return None
    quick = (_field(option) for option in fields if _field(option)[0] not in _SLOW)
    selective = all(sign == "=" and name != "success" for name, sign in quick)

    def rank(option: tuple[str, str]) -> int:
        if _field(option) in (("dir", "="), ("exit", "=")):
            return 0
        return 2 if selective and _field(option)[0] in _SLOW else 1

    moved = dict(zip(slots, sorted(fields, key=rank), strict=True))
    result = [moved.get(index, option) for index, option in enumerate(given)]
    return None if result == list(given) else result
