"""Narrows the lines of a rule set, so that a stock kernel records the same for less.

Each line stays one rule in its own place, and loads or fails as it did. No line is added, dropped
or merged: that gains a few percent, and makes one line's records depend on another's loading.
"""

import os
import re
import shutil
import tempfile
import textwrap
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.rulefile import names, reader
from auditperf.rulefile.in_kernel import CLASSES, PERMS, LoadedRules, Rule, unclassed
from auditperf.rulefile.reader import Line, Remark, RuleSet

Options = Sequence[tuple[str, str]]

# The kernel notes the targets of signals only while some rule covers a signal syscall, as every
# watch did. Without tkill, an event of pidfd_send_signal could lose its OBJ_PID record.
TKILL = {"b64": 200, "b32": 238}
# Numbers that Linux has yet to give out, the same on both arches. A later kernel may add one to
# perm= outside its classes, as 5.16 did with openat2.
FUTURE = range(473, 512)


def _spelled(options: Options) -> str:
    return " ".join(option + " " + value.replace(" ", "\\ ") for option, value in options)


def _options(line: Line) -> Options | None:
    """If the line is nothing but options that are known here, each with its value."""
    found = line.options
    verbs = [option for option, _ in found if option in ("-a", "-A", "-w")]
    known = all(option[1] in "aAwFCSkp" and value for option, value in found)
    whole = "\\" not in line.text.replace("\\ ", "") and _spelled(found) == line.text
    return found if known and whole and verbs == [found[0][0]] else None


def _field(option: tuple[str, str]) -> str:
    found = names.FIELD.fullmatch(option[1]) if option[0] == "-F" else None
    return found[1] if found else {"-k": "key", "-p": "perm"}.get(option[0], "")


def _letters(rule: Rule) -> str:
    return "".join(letter for letter, bit in PERMS.items() if int(rule.value("perm") or 0) & bit)


def _syscalls(rule: Rule) -> str:
    keys = [(arch, letter) for arch in rule.arches for letter in _letters(rule)]
    numbers = {number for key in keys for number in unclassed(rule.cpu, *key).values()}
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
    if not (options := _options(rule.line)):
        return None
    (verb, path), *rest = options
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


# What is a directory there now may not be one yet when the rules are loaded at boot.
_VOLATILE = re.compile(r"/(run|var/run|var/lock|tmp|dev|proc|sys|mnt|media)/.+")
_X86 = re.compile(r"b32|b64|x86_64|i[3-6]86")


@dataclass
class Changes:
    narrowed: dict[Line, Options] = field(default_factory=dict)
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


def choose_changes(rules: RuleSet, loaded: LoadedRules) -> Changes:
    found, general = Changes(), next(_against_all(rules), None)
    # The kernel refuses a rule that it already has, so a change could start or end a refusal.
    absent = {_subject(remark.line) for remark in (*rules.dropped, *loaded.rejected)}
    alike = Counter((rule.verdict, rule.tests) for rule in loaded.rules if rule.exit)
    for rule in loaded.rules:
        if not (rule.universal and rule.has("perm")):
            continue
        obstacle = general or next(_against(rule, rules), None)
        if not obstacle and (_subject(rule.line) in absent or alike[rule.verdict, rule.tests] > 1):
            obstacle = "another line may be the same rule, which loads only once"
        if not obstacle and (options := narrowed(rule)):
            found.narrowed[rule.line] = options
        else:
            found.left.append(Remark(rule.line, obstacle or "its spelling is unusual"))
    return found


_NUMBERS = (
    "In a narrowed rule, the numbers from 2040 are the kernel's classes of syscalls that write, "
    f"read or change attributes, for x86-64 and i386. Those from {FUTURE[0]} are for "
    "syscalls to come. The others are open, openat, openat2, execve, execveat and socketcall on "
    "both, and tkill, which keeps OBJ_PID records."
)
SCOPE = (
    "The result is for this x86-64 machine and the directories that it has. Keep the original, "
    "which other machines need and a compliance scanner may look for."
)


def _comment(text: str) -> str:
    return "# " + ui.inert(text).replace("\n", " ")


def render(rules: RuleSet, changes: Changes, origin: str) -> dict[str, bytes]:
    """The content of each file. `origin` says what the changes were made with.

    All but the changed lines stay byte for byte, since even a last newline can decide what loads.
    """
    files = {name: reader.split(text) for name, text in rules.texts.items()}
    introduced = set()
    for line in sorted(changes.narrowed, key=lambda line: line.number):
        notes = []
        if line.file not in introduced:
            notes = textwrap.wrap(f"{origin} {SCOPE} {_NUMBERS}", 98, break_on_hyphens=False)
            introduced.add(line.file)
        notes.append(f"auditperf: narrowed from {line.text}")
        new = [*map(_comment, notes), _spelled(changes.narrowed[line])]
        files[line.file][line.number - 1] = "\n".join(new)
    return {name: "\n".join(each).encode(errors="surrogateescape") for name, each in files.items()}


def check_output(source: Path, out: Path, option: str) -> None:
    """Refuse an `out` whose writing would change what `source` reads as, or would fail."""
    target = Path(os.path.realpath(out))
    members = list(source.iterdir()) if source.is_dir() else []
    for path in (source, *members):
        same = path.exists() and target.exists() and path.samefile(target)
        if same or Path(os.path.realpath(path)) == target:
            raise Error(f"{option} {out} is the input {path}, which is never overwritten")
    above = [path for path in (*target.parents, out.absolute().parent) if path.exists()]
    if source.is_dir() and any(map(source.samefile, above)):
        raise Error(f"{option} {out} is inside the input {source}, and would be loaded with it")
    if not (above[0].is_dir() and os.access(above[0], os.W_OK)):
        raise Error(f"{option} {out}: cannot write in {above[0]}")


def check_outputs(
    rules: RuleSet, inputs: Sequence[Path], out: Path | None, markdown: Path | None
) -> None:
    """Before anything is built, refuse a --rewrite `out` or a --markdown that would do harm."""
    for source in inputs:
        for option, path in (("--markdown", markdown), ("--rewrite", out)):
            if path:
                check_output(source, path, option)
    if markdown and markdown.exists() and not markdown.is_file():
        raise Error(f"--markdown {markdown} is not a regular file")
    if not out:
        return
    if rules.merged and os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise Error(f"a directory of rules is rewritten as a directory, and {out} is no empty one")
    if not rules.merged and out.exists() and not out.is_file():
        raise Error(f"{out} is not a regular file")
    if markdown and markdown.resolve() == out.resolve():
        raise Error(f"--rewrite and --markdown both name {out}")


def write(rules: RuleSet, files: Mapping[str, bytes], out: Path) -> None:
    """All at once. The result is as private as rule files usually are."""
    out = Path(os.path.realpath(out))
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".auditperf-") as scratch:
        staged = Path(scratch, "rules")
        for name, content in files.items():
            path = staged / name if rules.merged else staged
            cache.write(path, content)
            path.chmod(0o640)
        if out.exists():
            shutil.copymode(out, staged)
        staged.replace(out)


def reread(rules: RuleSet, files: Mapping[str, bytes], name: str) -> RuleSet:
    """`files` as they would be read once written, on the host of `rules`."""
    with tempfile.TemporaryDirectory() as scratch:
        write(rules, files, Path(scratch, name))
        found = reader.read(Path(scratch, name), rules.tools)
    refused = {each.line.text for each in rules.dropped} - {line.text for line in rules.lines}
    return replace(
        rules,
        name=name,
        lines=tuple(line for line in found.lines if line.text not in refused),
        controls=found.controls,
        texts=found.texts,
        beside=rules.lines,
    )
