"""Decides which lines of a rule set to narrow, so that a stock kernel records the same for less.

Each line stays one rule in its own place, and loads or fails as it did. No line is added, dropped
or merged: that gains a few percent, and makes one line's records depend on another's loading.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from auditperf.rulefile import names, reader, spelling
from auditperf.rulefile.held import Layout, Rule
from auditperf.rulefile.reader import Line, Remark, RuleSet
from auditperf.rulefile.spelling import Options

# What is a directory there now may not be one yet when the rules are loaded at boot.
_VOLATILE = re.compile(r"/(run|var/run|var/lock|tmp|dev|proc|sys|mnt|media)/.+")
_X86 = re.compile(r"b32|b64|x86_64|i[3-6]86")


@dataclass
class Plan:
    changes: dict[Line, Options] = field(default_factory=dict)
    left: list[Remark] = field(default_factory=list)
    """Lines that could be cheaper, and why they stay."""


def _subject(line: Line) -> Hashable:
    """Equal for any two lines that the kernel could take for the same rule."""
    paths = (value for name, value in names.values(line) if name in ("watch", "dir", "path", "exe"))
    return frozenset(map(PurePosixPath, paths)), tuple(reader.keys(line.options))


def _against_all(rules: RuleSet) -> Iterator[str]:
    """Why no line may change."""
    for remark in (*rules.retyped, *rules.misread):
        yield f"the host does not load {remark.line.place} as it was meant; mend that first"
    typed = {name: reader.split(text) for name, text in rules.texts.items()}
    for line in rules.lines:
        text = typed[line.file][line.number - 1].removesuffix("\r")
        if reader.words(text) != reader.words(line.text):
            yield f"{line.place} is not as a rule file would have it; rewrite the host's own files"
    if rules.machine is None:
        yield (
            "syscall numbers depend on the architecture, and dir= needs its directory; "
            "give --this-host on the machine that loads these rules"
        )
    elif rules.machine != "x86_64":
        yield f"this machine is {rules.machine}, and only the syscalls of x86-64 are known"
    for line in rules.lines:
        if not _X86.fullmatch(arch := dict(names.values(line)).get("arch", "b64")):
            yield f"{line.place} is for {arch}, and only the syscalls of x86-64 are known"


def _against(rule: Rule, rules: RuleSet) -> Iterator[str]:
    """Why this line may not."""
    if rule.has("arch") and not rules.tools.version:
        yield "the syscalls of perm= with arch= depend on the version of auditctl; give --audit"
    option, path = rule.line.options[0]
    if option != "-w":
        return
    # Unlike -w, dir= does not load without its directory.
    if not rules.is_directory.get(path):
        yield "no such directory was found on this machine"
    if _VOLATILE.fullmatch(str(rule.value("dir"))):
        yield "the directory may not exist yet when the rules are loaded"
    controls = {word for line in rules.controls for word in line.text.split()}
    if rule.line.fatal or "-i" not in controls or "-c" in controls:
        yield (
            "the whole load would fail if the directory were ever removed; "
            "that needs an -i before the line, and no -c"
        )


def plan(rules: RuleSet, layout: Layout) -> Plan:
    found, general = Plan(), next(_against_all(rules), None)
    # The kernel refuses a rule that it already has, so a change could start or end a refusal.
    absent = {_subject(remark.line) for remark in (*rules.dropped, *layout.rejected)}
    alike = Counter((rule.verdict, rule.tests) for rule in layout.rules if rule.exit)
    for rule in layout.rules:
        if not (rule.universal and rule.has("perm")):
            continue
        obstacle = general or next(_against(rule, rules), None)
        if not obstacle and (_subject(rule.line) in absent or alike[rule.verdict, rule.tests] > 1):
            obstacle = "another line may be the same rule, which loads only once"
        if not obstacle and (options := spelling.narrowed(rule)):
            found.changes[rule.line] = options
        else:
            found.left.append(Remark(rule.line, obstacle or "its spelling is unusual"))
    return found
