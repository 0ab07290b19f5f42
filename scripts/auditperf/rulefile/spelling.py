"""Spells a rule with only the syscalls that it can match."""

import re
from collections.abc import Sequence

from auditperf.rulefile import names
from auditperf.rulefile.held import CLASSES, PERMS, UNCLASSED, Rule
from auditperf.rulefile.reader import Line

Options = Sequence[tuple[str, str]]

# The kernel notes the targets of signals only while some rule covers a signal syscall, as every
# watch did. Without tkill, an event of pidfd_send_signal could lose its OBJ_PID record.
TKILL = {"b64": 200, "b32": 238}
# Numbers that Linux has yet to give out, the same on both arches. A later kernel may add one to
# perm= outside its classes, as 5.16 did with openat2.
FUTURE = range(473, 512)


def text(options: Options) -> str:
    return " ".join(option + " " + value.replace(" ", "\\ ") for option, value in options)


def _options(line: Line) -> Options | None:
    """If the line is nothing but options that are known here, each with its value."""
    found = line.options
    verbs = [option for option, _ in found if option in ("-a", "-A", "-w")]
    known = all(option[1] in "aAwFCSkp" and value for option, value in found)
    whole = "\\" not in line.text.replace("\\ ", "") and text(found) == line.text
    return found if known and whole and verbs == [found[0][0]] else None


def _field(option: tuple[str, str]) -> str:
    found = names.FIELD.fullmatch(option[1]) if option[0] == "-F" else None
    return found[1] if found else {"-k": "key", "-p": "perm"}.get(option[0], "")


def _letters(rule: Rule) -> str:
    return "".join(letter for letter, bit in PERMS.items() if int(rule.value("perm") or 0) & bit)


def _syscalls(rule: Rule) -> str:
    keys = [(arch, letter) for arch in rule.arches for letter in _letters(rule)]
    numbers = {number for key in keys for number in UNCLASSED.get(key, {}).values()}
    numbers |= {CLASSES[key] for key in keys if key in CLASSES} | {TKILL[rule.arches[0]]}
    return ",".join(map(str, sorted({*numbers, *FUTURE})))


def narrowed(rule: Rule) -> Options | None:
    """A rule for every syscall, with only those that its perm= can match. None if unsure.

    It stays one rule for both arches, since each rule is a step for every syscall, and a record
    when its directory is removed. perm= itself tells the arches' numbers apart.
    """
    tests = [(each.name, each.sign) for each in rule.fields if each.name in ("arch", "perm")]
    if sorted(tests) not in ([("perm", "=")], [("arch", "="), ("perm", "=")]) or not rule.arches:
        return None
    if not (given := _options(rule.line)):
        return None
    (verb, path), *rest = given
    syscalls = ("-S", _syscalls(rule))
    if verb != "-w":
        arch = [option for option in rest if _field(option) == "arch"]
        others = [option for option in rest if option not in arch and option[0] != "-S"]
        return [(verb, path), *arch, syscalls, *others]
    keys = [option for option in rest if _field(option) == "key"]
    path = str(rule.value("dir"))
    # auditctl would find an operator inside such a path.
    if re.search("[!<>&]=", path) or any(o not in keys and o[0] != "-p" for o in rest):
        return None
    fields = [("-F", f"dir={path}"), ("-F", f"perm={_letters(rule)}")]
    return [("-a", "always,exit"), syscalls, *fields, *keys]
