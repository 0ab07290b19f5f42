"""Finds the rules in a file or a rules.d directory. Parsing them is left to auditctl."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from auditperf import cache
from auditperf.errors import Error

# A stock kernel compares each new rule with all the others, so loading is quadratic.
MAX_RULES = 20_000
MAX_BYTES = 16 << 20
# auditctl skips a longer line, and counts the following ones wrongly.
MAX_LINE = 6000

# These would lock the guest's rules, make it panic, drop its records, or only print.
_CONTROL = re.compile(
    r"-[befr] ?\d*|-[ichlstv]|-[lmq] .*|No rules"
    r"|--(backlog_wait_time|loginuid-immutable|reset-lost|reset_backlog_wait_time_actual)\b.*"
)
_DELETES = {"-d": "-a", "-W": "-w"}


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    text: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def options(self) -> list[tuple[str, str]]:
        """Each short option with its value, split as auditctl does: no quotes, `\\ ` a space."""
        found = re.findall(r"(?<!\S)(-[A-Za-z]) ?((?:\\ |\S)*)", self.text)
        return [(option, value.replace("\\ ", " ")) for option, value in found]


@dataclass(frozen=True)
class Remark:
    """A line, and what there is to say about it."""

    line: Line
    reason: str

    def __str__(self) -> str:
        return f"{self.line.place}: {self.reason}: {self.line.text}"


@dataclass(frozen=True)
class RuleSet:
    name: str
    lines: tuple[Line, ...]
    """What auditctl is to load, in order."""
    controls: tuple[Line, ...] = ()
    """Lines that set audit's state rather than add a rule. They are not applied."""
    dropped: tuple[Remark, ...] = ()
    """Rules that would not be in force on a host either."""
    missing: frozenset[str] = frozenset()
    """Watched files that are not to be created."""

    @property
    def content(self) -> bytes:
        return "".join(f"{line.text}\n" for line in self.lines).encode(errors="surrogateescape")

    @property
    def digest(self) -> str:
        return cache.digest(self.content)


def read(path: Path) -> RuleSet:
    """One file, the output of `auditctl -l`, or a directory as augenrules merges it."""
    if path.is_dir():
        files = sorted((p for p in path.glob("[!.]*.rules") if p.is_file()), key=_version_order)
        if not files:
            raise Error(f"{path} has no file whose name ends in .rules")
    elif path.exists():
        files = [path]
    else:
        raise Error(f"{path}: no such rule file or directory")
    lines = (line for file in files for line in _lines(file.name, _decode(file)))
    rules = _collect(path.absolute().name, lines, merged=path.is_dir())
    if not rules.lines:
        why = f" in force ({rules.dropped[0]})" if rules.dropped else ""
        raise Error(f"{path} has no audit rule{why}")
    return rules


def from_text(name: str, text: str) -> RuleSet:
    return _collect(name, _lines(name, text), merged=False)


def _version_order(path: Path) -> tuple[list[tuple[list[int], int]], str]:
    """The order of `ls -v`: numbers by value, and letters before other characters."""

    def rank(text: str) -> list[int]:
        return [*(-1 if c == "~" else ord(c) + 256 * (not c.isalpha()) for c in text), 0]

    stem = re.sub(r"(\.[A-Za-z~][A-Za-z0-9~]*)*$", "", path.name)
    parts = re.findall(r"([^0-9]*)([0-9]*)", stem)
    return [(rank(text), int(digits or 0)) for text, digits in parts], path.name


def _decode(file: Path) -> str:
    with file.open("rb") as stream:
        raw = stream.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise Error(f"{file} is larger than the limit of {MAX_BYTES >> 20} MiB")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = raw.decode("utf-16", errors="replace")
    else:
        text = raw.decode(errors="surrogateescape")
    if "\0" in text:
        raise Error(f"{file} is not a text file of audit rules: it has NUL bytes")
    return text


def _lines(name: str, text: str) -> Iterator[Line]:
    for number, raw in enumerate(re.split(r"\r*\n|\r", text), 1):
        # Files joined with cat have a byte order mark in the middle too.
        words = " ".join(raw.lstrip("\ufeff").rstrip("\x1a").split())
        if words and not words.startswith("#"):
            yield Line(name, number, words)


def _collect(name: str, lines: Iterable[Line], *, merged: bool) -> RuleSet:
    rules: list[Line] = []
    controls: list[Line] = []
    dropped: list[Remark] = []
    for count, line in enumerate(lines, 1):
        bare = line.text.partition(" #")[0]
        # augenrules moves a plain -D to the top, where it has nothing to delete.
        if _CONTROL.fullmatch(bare) or (bare == "-D" and (merged or not rules)):
            controls.append(line)
        elif len(line.text.encode(errors="surrogateescape")) > MAX_LINE:
            short = Line(line.file, line.number, f"{line.text[:60]} ...")
            dropped.append(Remark(short, "too long for auditctl"))
        elif line.text[:2] in ("-D", *_DELETES):
            gone = _deleted_by(line, rules)
            dropped += (Remark(rule, f"deleted by {line.place}") for rule in gone)
            places = {rule.place for rule in gone}
            rules = [rule for rule in rules if rule.place not in places]
            controls.append(line)
        else:
            rules.append(line)
        if count - len(controls) > MAX_RULES:
            raise Error(f"{name} has more than the limit of {MAX_RULES:,} rules")
    return RuleSet(name, tuple(rules), tuple(controls), tuple(dropped))


def _deleted_by(line: Line, rules: list[Line]) -> list[Line]:
    (option, value), *rest = line.options
    if option == "-D":
        keys = re.findall(r"-k ?(\S+)", line.text)
        wanted = {form for key in keys for form in (("-k", key), ("-F", f"key={key}"))}
        return [rule for rule in rules if not keys or wanted & set(rule.options)]
    twin = [(_DELETES[option], value), *rest]
    if found := [rule for rule in rules if rule.options == twin]:
        return found
    raise Error(
        f"{line.place} deletes a rule, but no earlier line adds one in the same words; "
        "remove both, or use the output of `auditctl -l`"
    )
