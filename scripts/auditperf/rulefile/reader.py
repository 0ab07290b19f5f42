"""Finds the rules that a host would load from a file or a rules.d directory.

This follows augenrules, and the way that `auditctl -R` goes through a file. What the options of
a rule mean is left to the real auditctl.
"""

import os
import re
import string
import subprocess
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
MAX_LINES = 10 * MAX_RULES
# auditctl reads a longer line in pieces, and counts the following ones wrongly.
MAX_LINE = 6000

_WORD = r"(?:\\[\\ ]|[^ ])++"
_OPTIONS = re.compile(rf"-[A-Za-z] ?{_WORD}(?: -[A-Za-z] ?{_WORD})*+")
# Control lines would lock the guest's rules, make it panic, drop its records, or only print.
_SETTING = r"(?:-[ef] ?[012]|(?:-[br] ?|--backlog_wait_time[ =])\d[^ ]*)"
_LIKE_A_CONTROL = re.compile(r"-[-Dbcefhilmqrstv]|No rules$")
_CONTROL = re.compile(
    rf"(?:{_SETTING} )*(?:{_SETTING}|-[icv])|-[Dl]( -k {_WORD})?|-[ls]( -i)?|-[mq] {_WORD}|-t.*"
    r"|--(loginuid-immutable|reset-lost|reset_backlog_wait_time_actual)( .*)?|No rules"
)
_SETTINGS_BEFORE_A_RULE = re.compile(rf"^(?:{_SETTING} )+(?=-[aAw])")
# These two take effect even if the rest of their line is refused.
_GOES_ON = re.compile(rf"(?:{_SETTING} )*-[ic]")
_LOCKS = re.compile(rf"(?:{_SETTING} )*-e ?2( |$)")
_LISTS = ("user", "task", "entry", "watch", "exit", "exclude", "filesystem", "io_uring")
_DELETES = {"-d": "-a", "-W": "-w"}
# auditctl splits at plain spaces only. Text pasted from a page has other kinds between its options.
_BEFORE_OPTION = re.compile(r"(?<![ \t\\])[ \t]\s*+(?=[-#])|(?<!\s)[^\S \t]++(?=-[aCFkpSw]\s)")
_NAMING = re.compile(r"(-[wWk]\s*|-F\s*(?:path|dir|exe|key)!?=)(.*)")
_TOO_LONG = "too long for auditctl"
_DELETED = "deleted by"
_BOM = "\ufeff"


@dataclass(frozen=True)
class Tools:
    """The programs that read the rules on their host. None is not known."""

    version: str | None = None
    """Of auditctl and augenrules."""
    mawk: bool | None = None
    """Whether awk is mawk, which does not know the \\s in augenrules' patterns."""

    def since(self, *first: int) -> bool:
        """Whether the version is known to be `first` or later."""
        return tuple(map(int, re.findall(r"\d+", self.version or ""))) >= first


UNKNOWN = Tools()


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    """From 1, or 0 for the file as a whole."""
    text: str
    perm_first: bool = False
    """A listed watch that tests perm= before its path. That costs more, and -w cannot say it."""
    fatal: bool = field(default=False, compare=False)
    """Whether auditctl gives up on the file if this line fails: no -i or -c comes before it."""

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
    misread: tuple[Remark, ...] = field(default=(), repr=False)
    """Lines that a host does not take as they were meant, and what it does with them."""
    retyped: tuple[Remark, ...] = field(default=(), repr=False)
    """The same for carriage returns, byte order marks and tabs, which `lines` are without."""
    tools: Tools = field(default=UNKNOWN, repr=False)
    # A set's order differs between processes, and the repr names a run that can be resumed.
    missing: frozenset[str] = field(default=frozenset(), repr=False)
    """Watched files that are not to be created."""
    is_directory: Mapping[str, bool] = field(default_factory=dict, hash=False)
    """What is known of the paths after -w, other than from the text."""
    ids: Mapping[tuple[str, str], int] = field(default_factory=dict, hash=False)
    """The known ids of accounts, by "user" or "group" and name."""
    machine: str | None = field(default=None, repr=False)
    """As `uname -m` names the host, if the facts were looked up on it."""
    listed: bool = False
    """Whether it seems to be the output of `auditctl -l`, all of which was in force."""
    maybe_never: tuple[Line, ...] = ()
    """Lines of a listing that do not show whether they are always or never rules."""
    maybe_negated: tuple[Line, ...] = ()
    """Lines of a listing whose exe= may stand for exe!=."""
    joined: tuple[Line, ...] = ()
    """Lines of a listing in which a space was taken to be part of a path or key."""
    beside: tuple[Line, ...] = field(default=(), repr=False)
    """Lines that are not loaded, but whose paths and accounts exist too."""
    texts: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """What was read, by the name of each file."""
    merged: bool = field(default=False, repr=False)
    """Whether it is a directory's files."""

    @property
    def deleted_if_reached(self) -> list[Line]:
        """Deleted rules that would stay if an earlier line failed, which no guest tries."""
        deleted = (each.line for each in self.dropped if each.reason.startswith(_DELETED))
        return [line for line in deleted if line.fatal]

    @property
    def content(self) -> bytes:
        return "".join(f"{line.text}\n" for line in self.lines).encode(errors="surrogateescape")

    @property
    def digest(self) -> str:
        known = (repr(facts) for facts in (self.is_directory, self.ids) if facts)
        return cache.digest(self.content, *known)


def read(path: Path, tools: Tools = UNKNOWN) -> RuleSet:
    """One file, the output of `auditctl -l`, or a directory as augenrules merges it."""
    try:
        path.stat()
        merged = path.is_dir()
        files, skipped = _members(path, tools) if merged else ([path], [])
        texts: dict[str, str] = {}
        for file in files:
            label = file.name
            # augenrules reads a file once more if its name is a word of another's.
            while label in texts:
                label += " again"
            texts[label] = _decode(file)
    except FileNotFoundError:
        raise Error(f"{path}: no such rule file or directory") from None
    except PermissionError as failure:
        raise Error(
            f"cannot read {failure.filename}: permission denied; copy the rules as root, "
            "or save the output of `sudo auditctl -l`"
        ) from None
    name = path.absolute().name
    if merged:
        typed, joins = _concatenated(texts, tools)
        ordered, unmoved = _rearranged(typed, tools)
        rules = _collect(name, _tidied(ordered))
        rules = replace(
            rules,
            dropped=(*skipped, *rules.dropped),
            misread=(*skipped, *joins, *unmoved, *rules.misread),
        )
    else:
        typed = _typed(path.name, texts[path.name])
        rules = _as_listing(name, typed, tools) or _collect(name, _tidied(typed))
    retyped = tuple(_retyped(typed, merged and tools.mawk is False))
    return _in_force(replace(rules, retyped=retyped, tools=tools, texts=texts, merged=merged))


def from_text(name: str, text: str) -> RuleSet:
    """Rules of our own, of which each loads or fails by itself."""
    return _collect(name, _tidied(_typed(name, text)), fatal=False)


def without(rules: RuleSet, refused: Mapping[Line, str]) -> RuleSet:
    """`rules` on a host that refuses some of them, each for its reason."""
    kept, dropped, misread = [], [*rules.dropped], [*rules.misread]
    for index, line in enumerate(rules.lines):
        if line not in refused:
            kept.append(line)
            continue
        dropped.append(Remark(line, refused[line]))
        if line.fatal:
            misread.append(_refusal(line, refused[line]))
            dropped += (Remark(later, stops_at(line)) for later in rules.lines[index + 1 :])
            break
    return _in_force(
        replace(rules, lines=tuple(kept), dropped=tuple(dropped), misread=tuple(misread))
    )


def stops_at(line: Line) -> str:
    return f"auditctl stops at {line.place}, which fails with no -i or -c before it"


def _refusal(line: Line, reason: str) -> Remark:
    return Remark(line, f"{reason}, so auditctl {'stops at' if line.fatal else 'skips'} this line")


def _in_force(rules: RuleSet) -> RuleSet:
    if any(map(_adds, rules.lines)):
        return rules
    if any(_adds(remark.line) for remark in rules.dropped) or (rules.merged and rules.misread):
        causes = "; ".join(map(str, rules.misread[:2] or rules.dropped[:1]))
        if rules.deleted_if_reached:
            causes += "; this assumes that auditctl gets as far as deleting them"
        raise Error(f"{rules.name} has no audit rule in force ({causes})")
    others = (*rules.dropped, *(Remark(line, "not a rule") for line in rules.lines))
    raise Error(f"{rules.name} has no audit rule{f' ({others[0]})' if others else ''}")


def _adds(line: Line) -> bool:
    return any(option in ("-a", "-A", "-w") for option, _ in line.options)


def _members(directory: Path, tools: Tools) -> tuple[list[Path], list[Remark]]:
    """The files that augenrules merges, and the entries that it leaves out."""
    names = [p.name for p in directory.iterdir() if p.suffix == ".rules" and p.name[0] != "."]
    if not names:
        raise Error(f"{directory} has no file whose name ends in .rules")
    ordered = subprocess.check_output(
        ["sort", "-zV"], input=os.fsencode("\0".join(names)), env=os.environ | {"LC_ALL": "C"}
    )
    files: list[Path] = []
    skipped = []
    for name in os.fsdecode(ordered).split("\0")[:-1]:
        path, parts = directory / name, re.findall(r"[^ \t\n]+", name)
        if parts != [name] and not tools.since(4, 2):
            reason = "augenrules before 4.2 splits a name at its spaces, and so skips this file"
            skipped.append(Remark(Line(name, 0, str(path)), reason))
            files += (directory / part for part in parts if (directory / part).is_file())
        elif path.is_file():
            files.append(path)
        else:
            what = f"a link to {path.readlink()}" if path.is_symlink() else str(path)
            reason = "not a regular file" if path.exists() else "no such file"
            skipped.append(Remark(Line(name, 0, what), reason))
    return files, skipped


def _decode(file: Path) -> str:
    with file.open("rb") as stream:
        raw = stream.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise Error(f"{file} is larger than the limit of {MAX_BYTES >> 20} MiB")
    if max(raw.count(b"\n"), raw.count(b"\r")) > MAX_LINES:
        raise Error(f"{file} has more than the limit of {MAX_LINES:,} lines")
    try:
        text, _ = webencodings.decode(raw, "utf-8", errors="surrogateescape")
    except UnicodeDecodeError as failure:
        raise Error(f"{file} is damaged text: {failure}") from None
    if "\0" in text:
        raise Error(f"{file} is not a text file of audit rules: it has NUL bytes")
    # Decoding takes off a byte order mark, which auditctl would meet.
    return text if text.encode(errors="surrogateescape") == raw else _BOM + text


def split(text: str) -> list[str]:
    """Carriage returns stay. One with no newline after it begins the next line."""
    return re.split(r"\n|(?=\r(?!\r{0,3}\n))", text)


def _typed(name: str, text: str) -> list[Line]:
    return [Line(name, number, raw) for number, raw in enumerate(split(text), 1)]


def _bare(line: Line) -> str:
    """Without the space around it. A comment has nothing left."""
    text = line.text.lstrip().lstrip(_BOM).lstrip()
    return "" if text.startswith("#") else text


def _tidied(typed: Iterable[Line]) -> Iterator[Line]:
    for line in typed:
        if text := " ".join(filter(None, map(_tidy, _BEFORE_OPTION.split(_bare(line))))):
            yield Line(line.file, line.number, text)


def words(text: str) -> list[str]:
    return [word for word in text.split(" ") if word]


def _retyped(typed: Sequence[Line], comments_go: bool) -> Iterator[Remark]:
    """The first line with each kind of character that is read here as if it were not there."""
    found = defaultdict(list)
    for line in typed:
        if line.text.lstrip(" \t" if comments_go else " ").startswith("#"):
            continue
        if words(line.text) == [word for tidy in _tidied([line]) for word in words(tidy.text)]:
            continue
        if _BOM in line.text:
            effect = "refuses a line that begins with a byte order mark, and cannot read UTF-16"
        elif "\r" in line.text:
            effect = (
                "takes a carriage return for part of a word, so it keeps one in a key or path and "
                "refuses other lines (only augenrules from 3.1.1 takes CRLF)"
            )
        else:
            effect = "splits only at plain spaces, so it refuses or misreads a line with a tab"
            effect += "" if "\t" in line.text else " or a wide space"
        found[effect].append(line)
    for effect, lines in found.items():
        more = f"this line and {len(lines) - 1:,} more are" if lines[1:] else "this line is"
        yield Remark(lines[0], f"auditctl {effect}; {more} read here as if clean")


def _concatenated(texts: Mapping[str, str], tools: Tools) -> tuple[list[Line], list[Remark]]:
    """The lines of all the files, which augenrules puts together with cat."""
    lines, joins = [Line("", 0, "")], []
    for name, text in texts.items():
        last = lines.pop()
        first, *rest = _typed(name, text.replace("\r\n", "\n") if tools.since(3, 1, 1) else text)
        both = replace(last if last.text.strip() else first, text=last.text + first.text)
        if last.text.strip() and first.text.strip() and (_bare(last) or _bare(first)):
            effect = "as one line" if _bare(last) else "as one comment"
            reason = f"the file has no last newline, so augenrules reads this and {first.place}"
            joins.append(Remark(both, f"{reason} {effect}"))
        lines += (both, *rest)
    return lines, joins


def _rearranged(typed: Iterable[Line], tools: Tools) -> tuple[list[Line], list[Remark]]:
    """augenrules puts the last -D, -b and -f first and the last -e last, and drops the others."""
    moved: dict[str, Line] = {}
    others: list[Line] = []
    remarks = []
    for line in filter(_bare, typed):
        text, raw = _bare(line).rstrip(), line.text.rstrip("\r")
        if text != "-D" and text[:2] not in ("-b", "-f", "-e"):
            others.append(line)
            continue
        padded = raw.startswith(" ") or (text == "-D" and raw.endswith(" "))
        harms = any(map(_adds, others)) if padded and text == "-D" else _LOCKS.match(text)
        if padded and harms and tools.mawk is not False:
            where = "awk is mawk here, so" if tools.mawk else "if awk is mawk, as on Debian,"
            effect = "deletes the rules before it" if text == "-D" else "locks out later rules"
            reason = f"{where} the space beside this keeps augenrules from moving it, and it"
            remarks.append(Remark(line, f"{reason} {effect}"))
        if padded and tools.mawk:
            others.append(line)
        else:
            moved[text[:2]] = line
    first, last = ([moved[o] for o in part if o in moved] for part in (("-D", "-b", "-f"), ("-e",)))
    return [*first, *others, *last], remarks


def _as_listing(name: str, typed: Sequence[Line], tools: Tools) -> RuleSet | None:
    """If `auditctl -l` could have printed the lines, they in a form that auditctl takes back."""
    tidy = list(_tidied(typed))
    if not listing.could_be(line.text for line in tidy):
        return None
    lines, maybe_never, joined = [], [], []
    for listed in (line for line in tidy if line.text.startswith("-")):
        ordered = listing.reordered(listed.text)
        perm_first = listed.text.startswith("-p") and ordered.startswith("-w")
        line = replace(listed, text=listing.escaped(ordered), perm_first=perm_first)
        lines.append(line)
        if listing.hides_action(listed.text):
            maybe_never.append(line)
        if line.text != ordered:
            joined.append(line)
    rules = _collect(name, lines)
    pasted = (Remark(line, "not a rule") for line in tidy if not line.text.startswith("-"))
    shows_sign = tools.since(4, 0, 2) or (tools.since(3, 1, 5) and not tools.since(4))
    return replace(
        rules,
        dropped=(*pasted, *rules.dropped),
        listed=not any(line.text.startswith("#") for line in typed),
        maybe_never=tuple(maybe_never),
        maybe_negated=tuple(line for line in lines if " -F exe=" in line.text and not shows_sign),
        joined=tuple(joined),
    )


def _tidy(option: str) -> str:
    """One option with plain, single spaces, except inside a path or key."""
    if not (named := _NAMING.fullmatch(option)):
        return " ".join(option.split())
    value = named[2].rstrip(string.whitespace if named[2].startswith("/") else None)
    return (re.sub(r"\s+", " ", named[1]) + value).rstrip(" ")


def _fault(line: Line) -> str | None:
    """Why every auditctl refuses `line`, if its text alone tells."""
    if len(line.text.encode(errors="surrogateescape")) > MAX_LINE:
        return _TOO_LONG
    control = _LIKE_A_CONTROL.match(line.text)
    if (_CONTROL if control else _OPTIONS).fullmatch(line.text):
        return None
    if " #" in line.text:
        return "a comment must have a line of its own"
    if control:
        return "not a valid control line"
    return "a word belongs to no option" if line.text.startswith("-") else "not a rule"


def _collect(name: str, lines: Iterable[Line], *, fatal: bool = True) -> RuleSet:
    """Goes through `lines` as auditctl does."""
    rules: dict[Line, None] = {}
    deletable: dict[Hashable, list[Line]] = defaultdict(list)
    controls: list[Line] = []
    dropped: list[Remark] = []
    misread: list[Remark] = []
    end = None
    for count, whole in enumerate(lines, 1):
        if count - len(controls) > MAX_RULES:
            raise Error(f"{name} has more than the limit of {MAX_RULES:,} rules")
        fatal = fatal and not _GOES_ON.match(whole.text)
        line = replace(whole, text=_SETTINGS_BEFORE_A_RULE.sub("", whole.text), fatal=fatal)
        if end:
            dropped += [Remark(line, end)] if _adds(line) else []
            continue
        if _LOCKS.match(whole.text):
            end = f"{line.place} has locked the rules"
        fault = _fault(line)
        if re.fullmatch(r"-D[^ ]*", line.text) or (
            not fault and line.text[:2] in ("-D", *_DELETES)
        ):
            for rule in _deleted_by(line, rules, deletable):
                dropped.append(Remark(rule, f"{_DELETED} {line.place}"))
                del rules[rule]
        control = _LIKE_A_CONTROL.match(line.text) or line.text[:2] in _DELETES
        if fault == _TOO_LONG:
            line = replace(line, text=f"{line.text[:60]} ...")
        # A bad rule that harms no other is left for auditctl to name the reason.
        if fault and (fatal or control or fault == _TOO_LONG):
            misread.append(_refusal(line, fault))
            dropped += [] if control else [Remark(line, fault)]
            end = stops_at(line) if fatal else end
        elif control:
            controls.append(line)
        else:
            rules[line] = None
            deletable[tuple(line.options)].append(line)
    return RuleSet(name, tuple(rules), tuple(controls), tuple(dropped), tuple(misread))


def keys(options: Iterable[tuple[str, str]]) -> list[str]:
    return [
        value if option == "-k" else value.removeprefix("key=")
        for option, value in options
        if option == "-k" or (option == "-F" and value.startswith("key="))
    ]


def _deleted_by(
    line: Line, rules: Mapping[Line, None], deletable: dict[Hashable, list[Line]]
) -> list[Line]:
    """`deletable` has the rules that were ever added, by their options."""
    if line.text.startswith("-D -k "):
        # Part of a key is enough.
        part = line.text.removeprefix("-D -k ").replace("\\ ", " ")
        return [rule for rule in rules if any(part in key for key in keys(rule.options))]
    if line.text.startswith("-D"):
        return list(rules)
    (option, value), *rest = line.options
    added = deletable.pop(((_DELETES[option], value), *rest), ())
    if found := [rule for rule in dict.fromkeys(added) if rule in rules]:
        return found
    raise Error(
        f"{line.place} deletes a rule, but no earlier line adds one in the same words; "
        "remove both, or use the output of `auditctl -l`"
    )
