"""Finds the rules in a file or a rules.d directory. Parsing them is left to auditctl."""

import codecs
import re
import string
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache as memoize
from functools import cached_property
from itertools import groupby
from pathlib import Path

import webencodings

from auditperf.core import cache
from auditperf.core.errors import Error
from auditperf.rulefile import listing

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
_LISTS = ("user", "task", "entry", "watch", "exit", "exclude", "filesystem", "io_uring")
_DELETES = {"-d": "-a", "-W": "-w"}
# auditctl splits at plain spaces only. Text pasted from a page has other kinds between its options.
_BEFORE_OPTION = re.compile(r"(?<![ \t\\])[ \t]\s*+(?=[-#])|(?<!\s)[^\S \t]++(?=-[aCFkpSw]\s)")
_NAMING = re.compile(r"(-[wWk]\s*|-F\s*(?:path|dir|exe|key)!?=)(.*)")
_FileOrder = tuple[list[tuple[list[int], int]], str]


def _keep_bytes(error: UnicodeError) -> tuple[str, int]:
    """As surrogateescape, which itself refuses the stray ASCII byte of a cut UTF-16 file."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("ascii", "surrogateescape"), error.end


codecs.register_error("keep-bytes", _keep_bytes)


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    """From 1, or 0 for the file as a whole."""
    text: str
    perm_first: bool = False
    """A listed watch that tests perm= before its path. That costs more, and -w cannot say it."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.number}" if self.number else self.file

    @cached_property
    def options(self) -> list[tuple[str, str]]:
        """Each short option with its value, split as auditctl does: no quotes, `\\ ` a space."""
        found = re.findall(r"(?<![^ ])(-[A-Za-z]) ?((?:\\[\\ ]|[^ ])*)", self.text)
        return [(option, re.sub(r"\\([\\ ])", r"\1", value)) for option, value in found]


def places(lines: Iterable[Line]) -> str:
    """Such as `a.rules:3-5,9; b.rules:1`."""
    ordered = sorted({(line.file, line.number) for line in lines})
    files = []
    for file, members in groupby(ordered, lambda place: place[0]):
        spans: list[list[int]] = []
        for _, number in members:
            if spans and spans[-1][-1] == number - 1:
                spans[-1][1:] = [number]
            else:
                spans.append([number])
        files.append(f"{file}:{','.join('-'.join(map(str, span)) for span in spans)}")
    return "; ".join(files)


def position(line: Line) -> tuple[_FileOrder, int]:
    """Sorts lines as auditctl meets them."""
    return _file_order(line.file), line.number


@memoize
def _file_order(name: str) -> _FileOrder:
    return _version_order(Path(name))


def list_of(line: Line) -> str:
    """The filter list that a loaded line is on."""
    words = [w for option, v in line.options if option in ("-a", "-A") for w in v.split(",")]
    return next((word for word in words if word in _LISTS), "exit")


def kernel_order(lines: Sequence[Line]) -> list[Line]:
    first = {line for line in lines if "-A" in dict(line.options)}
    ordered = [line for line in reversed(lines) if line in first]
    ordered += (line for line in lines if line not in first)
    return sorted(ordered, key=lambda line: _LISTS.index(list_of(line)))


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
    # A set's order differs between processes, and the repr names a run that can be resumed.
    missing: frozenset[str] = field(default=frozenset(), repr=False)
    """Watched files that are not to be created."""
    is_directory: Mapping[str, bool] = field(default_factory=dict, hash=False)
    """What is known of the paths after -w, other than from the text."""
    ids: Mapping[tuple[str, str], int] = field(default_factory=dict, hash=False)
    """The known ids of accounts, by "user" or "group" and name."""
    looked_up: bool = field(default=False, repr=False)
    """Whether the facts are a host's, so that a path that they lack is not there."""
    maybe_never: tuple[Line, ...] = ()
    """Lines of a listing that do not show whether they are always or never rules."""
    joined: tuple[Line, ...] = ()
    """Lines of a listing in which a space was taken to be part of a path or key."""
    beside: tuple[Line, ...] = field(default=(), repr=False)
    """Lines that are not loaded, but whose paths and accounts exist too."""
    texts: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """What was read, by the name of each file."""
    merged: bool = field(default=False, repr=False)
    """Whether it is a directory's files."""

    @property
    def content(self) -> bytes:
        return "".join(f"{line.text}\n" for line in self.lines).encode(errors="surrogateescape")

    @property
    def digest(self) -> str:
        known = (repr(facts) for facts in (self.is_directory, self.ids) if facts)
        return cache.digest(self.content, *known)


def read(path: Path) -> RuleSet:
    """One file, the output of `auditctl -l`, or a directory as augenrules merges it."""
    try:
        path.stat()
        merged = path.is_dir()
        files, skipped = _members(path) if merged else ([path], [])
        texts = {file.name: _decode(file) for file in files}
        lines = (line for name, text in texts.items() for line in _lines(name, text))
        rules = _collect(path.absolute().name, lines, merged=merged)
    except FileNotFoundError:
        raise Error(f"{path}: no such rule file or directory") from None
    except PermissionError as failure:
        raise Error(
            f"cannot read {failure.filename}: permission denied; copy the rules as root, "
            "or save the output of `sudo auditctl -l`"
        ) from None
    rules = replace(rules, dropped=(*skipped, *rules.dropped), texts=texts, merged=merged)
    if not merged and not rules.controls:
        rules = _as_listing(rules)
    if not any(option in ("-a", "-A", "-w") for line in rules.lines for option, _ in line.options):
        if rules.dropped:
            raise Error(f"{path} has no audit rule in force ({rules.dropped[0]})")
        why = "".join(f" ({Remark(line, 'not a rule')})" for line in rules.lines[:1])
        raise Error(f"{path} has no audit rule{why}")
    return rules


def _members(directory: Path) -> tuple[list[Path], list[Remark]]:
    """The files that augenrules merges, and the entries that it would if it could read them."""
    names = (p for p in directory.iterdir() if p.suffix == ".rules" and p.name[0] != ".")
    files, skipped = [], []
    for path in sorted(names, key=_version_order):
        if path.is_file():
            files.append(path)
        else:
            what = f"a link to {path.readlink()}" if path.is_symlink() else str(path)
            reason = "not a regular file" if path.exists() else "no such file"
            skipped.append(Remark(Line(path.name, 0, what), reason))
    if not files and not skipped:
        raise Error(f"{directory} has no file whose name ends in .rules")
    return files, skipped


def _as_listing(rules: RuleSet) -> RuleSet:
    """If `auditctl -l` could have printed `rules`, they in a form that auditctl takes back."""
    if not listing.could_be(line.text for line in rules.lines):
        return rules
    lines, maybe_never, joined = [], [], []
    for listed in rules.lines:
        ordered = listing.reordered(listed.text)
        perm_first = listed.text.startswith("-p") and ordered.startswith("-w")
        line = replace(listed, text=listing.escaped(ordered), perm_first=perm_first)
        lines.append(line)
        if listing.hides_action(listed.text):
            maybe_never.append(line)
        if line.text != ordered:
            joined.append(line)
    return replace(rules, lines=tuple(lines), maybe_never=tuple(maybe_never), joined=tuple(joined))


def from_text(name: str, text: str) -> RuleSet:
    return _collect(name, _lines(name, text), merged=False)


def _version_order(path: Path) -> _FileOrder:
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
    text, _ = webencodings.decode(raw, "utf-8", errors="keep-bytes")
    if "\0" in text:
        raise Error(f"{file} is not a text file of audit rules: it has NUL bytes")
    return text


def split(text: str) -> list[str]:
    return re.split(r"\r*\n|\r", text)


def _lines(name: str, text: str) -> Iterator[Line]:
    for number, raw in enumerate(split(text), 1):
        # Files joined with cat have a byte order mark in the middle too.
        bare = raw.lstrip("\ufeff").rstrip("\x1a").lstrip()
        if bare and not bare.startswith("#"):
            yield Line(name, number, " ".join(filter(None, map(_tidy, _BEFORE_OPTION.split(bare)))))


def _tidy(option: str) -> str:
    """One option with plain, single spaces, except inside a path or key."""
    if not (named := _NAMING.fullmatch(option)):
        return " ".join(option.split())
    value = named[2].rstrip(string.whitespace if named[2].startswith("/") else None)
    return (re.sub(r"\s+", " ", named[1]) + value).rstrip(" ")


def _collect(name: str, lines: Iterable[Line], *, merged: bool) -> RuleSet:
    rules: dict[Line, None] = {}
    deletable: dict[Hashable, list[Line]] = defaultdict(list)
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
            for rule in _deleted_by(line, rules, deletable):
                dropped.append(Remark(rule, f"deleted by {line.place}"))
                del rules[rule]
            controls.append(line)
        else:
            rules[line] = None
            options = line.options
            for handle in (tuple(options), *keys(options)):
                deletable[handle].append(line)
        if count - len(controls) > MAX_RULES:
            raise Error(f"{name} has more than the limit of {MAX_RULES:,} rules")
    return RuleSet(name, tuple(rules), tuple(controls), tuple(dropped))


def keys(options: Iterable[tuple[str, str]]) -> list[str]:
    return [
        value if option == "-k" else value.removeprefix("key=")
        for option, value in options
        if option == "-k" or (option == "-F" and value.startswith("key="))
    ]


def _deleted_by(
    line: Line, rules: Mapping[Line, None], deletable: dict[Hashable, list[Line]]
) -> list[Line]:
    """`deletable` has the rules that were ever added, by their options and by each key."""
    (option, value), *rest = line.options
    handles: list[Hashable]
    if option == "-D":
        handles = [*keys(Line("", 0, line.text[2:].lstrip()).options)]
        if not handles:
            return list(rules)
    else:
        handles = [((_DELETES[option], value), *rest)]
    found = [rule for handle in handles for rule in deletable.pop(handle, ()) if rule in rules]
    if found or option == "-D":
        return list(dict.fromkeys(found))
    raise Error(
        f"{line.place} deletes a rule, but no earlier line adds one in the same words; "
        "remove both, or use the output of `auditctl -l`"
    )
