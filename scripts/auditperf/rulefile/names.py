"""The paths and accounts that a rule set needs in order to load, and what is guessed of them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePosixPath
from typing import NamedTuple

from auditperf.rulefile.reader import Line, RuleSet, places

FIELD = re.compile(r"(\w+)(!=|>=|<=|&=|[=<>&])(.*)")
ACCOUNT_FIELDS = {
    **dict.fromkeys(("uid", "euid", "suid", "fsuid", "auid", "loginuid", "obj_uid"), "user"),
    **dict.fromkeys(("gid", "egid", "sgid", "fsgid", "obj_gid"), "group"),
}
# Named accounts are system accounts, clear of the login uids that rules test for.
FIRST_ID = 200

_ACCOUNT = re.compile(r"(?!(?:root|unset)$)[A-Za-z_][^:]*")
# `-w PATH` makes a directory rule if PATH is a directory. Some names leave no doubt.
_A_DIRECTORY = re.compile(
    r".*/|(/usr(/local)?)?/(s?bin|lib(64)?)"
    r"|/(boot|dev|etc|home|media|mnt|opt|root|run|srv|tmp|usr|var|var/(lib|log|tmp))"
)
_A_FILE = re.compile(
    r"(/usr(/local)?)?/s?bin/[^/]+|.*\.(allow|cfg|conf|defs|deny|json|log|sock|toml|ya?ml)"
    r"|/etc/(crontab|fstab|group|g?shadow|hosts|issue(\.net)?|localtime|passwd|sudoers)"
    r"|/etc/(security/opasswd|ssh/sshd_config)|(/var)?/(log|run)/([buw]tmp|(last|tally)log)"
)
_USUALLY_A_DIRECTORY = re.compile(
    r".*(\.d|/\.ssh|/s?bin|/lib(64)?|/cron\.(hourly|daily|weekly|monthly))"
    r"|/home/[^/]+|(/usr)?/lib/modules|/usr/share/selinux"
    r"|/etc/(NetworkManager|apparmor|audisp|audit|docker|network|security|selinux|ssh|systemd)"
    r"|/etc/sysconfig(/network-scripts)?|/var/(log/audit|spool/cron(/crontabs)?|lib/[^/.]+)"
    r"|(/var)?/(run|log)/faillock"
)
# Nothing can be made in the first two, and the third belongs to the host.
_LEFT_ALONE = {"proc", "sys", "out"}


def values(line: Line) -> Iterator[tuple[str, str]]:
    """Each field with its value. The path after -w is the field "watch"."""
    for option, value in line.options:
        if option == "-w":
            yield "watch", value
        elif option == "-F" and (field := FIELD.fullmatch(value)):
            yield field[1], field[3]


def accounts(line: Line) -> list[tuple[str, str]]:
    """Each name of an account, after "user" or "group"."""
    return [
        (ACCOUNT_FIELDS[field], value)
        for field, value in values(line)
        if field in ACCOUNT_FIELDS and _ACCOUNT.fullmatch(value)
    ]


def ids(rules: RuleSet) -> dict[tuple[str, str], int]:
    """The id in the guest of each account."""
    people = sorted({each for line in rules.lines + rules.beside for each in accounts(line)})
    return {
        account: rules.ids.get(account, made_up)
        for _, members in groupby(people, lambda account: account[0])
        for made_up, account in enumerate(members, FIRST_ID)
    }


def _taken_for_directory(rules: RuleSet, path: str) -> bool:
    by_name = _A_DIRECTORY.fullmatch(path) or _USUALLY_A_DIRECTORY.fullmatch(path)
    return rules.is_directory.get(path, bool(by_name))


def _doubtful_watches(rules: RuleSet) -> list[tuple[Line, str, bool]]:
    """Each watch whose kind is in doubt, its path, and whether that is taken for a directory."""
    fields = [(line, *pair) for line in rules.lines for pair in values(line)]
    paths = _creatable({v for _, field, v in fields if field in ("watch", "dir", "path", "exe")})
    proven = {parent for path in paths for parent in path.parents}
    proven |= _creatable({v for _, field, v in fields if field == "dir" or v.endswith("/")})
    doubtful = paths - proven
    return [
        (line, path, _taken_for_directory(rules, path))
        for line, field, path in fields
        if field == "watch" and PurePosixPath(path) in doubtful and path not in rules.is_directory
        if not (_A_DIRECTORY.fullmatch(path) or _A_FILE.fullmatch(path))
    ]


class Paths(NamedTuple):
    directories: list[str]
    files: list[str]


def to_create(rules: RuleSet) -> Paths:
    directories: set[str] = set()
    files: set[str] = set()
    for field, value in (pair for line in rules.lines + rules.beside for pair in values(line)):
        if field == "dir" or (field == "watch" and _taken_for_directory(rules, value)):
            directories.add(value)
        elif field in ("watch", "path", "exe"):
            files.add(value)
    leaves, trees = _creatable(files), _creatable(directories)
    trees -= _creatable(set(rules.missing))
    trees |= {parent for path in leaves | trees for parent in path.parents[:-1]}
    return Paths(sorted(map(str, trees)), sorted(set(map(str, leaves - trees)) - rules.missing))


def _creatable(names: set[str]) -> set[PurePosixPath]:
    return {
        path
        for path in map(PurePosixPath, names)
        if path.is_absolute() and path.name and path.parts[1] not in _LEFT_ALONE
        if ".." not in path.parts
    }


_SHOWN = 5


@dataclass(frozen=True)
class Guess:
    text: str
    opposite: RuleSet | None = None
    """The rules if it is wrong for every line, where that changes what every syscall costs."""


def _some(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    more = f" and {len(distinct) - _SHOWN:,} more" if len(distinct) > _SHOWN else ""
    return ", ".join(distinct[:_SHOWN]) + more


def guesses(rules: RuleSet) -> Iterator[Guess]:
    doubtful = _doubtful_watches(rules)
    for directory, claim in (
        (False, "a file; a watch on a directory would cost every syscall"),
        (True, "a directory; a watch on a file would cost only calls that look up a name"),
    ):
        if watches := {line: path for line, path, taken in doubtful if taken == directory}:
            opposite = {**rules.is_directory, **dict.fromkeys(watches.values(), not directory)}
            yield Guess(
                f"{places(watches)} ({_some(watches.values())}): the path is {claim}",
                replace(rules, is_directory=opposite),
            )
    if rules.joined:
        yield Guess(
            f"{places(rules.joined)}: a space is part of the path or key, as `auditctl -l` prints "
            "it; from a rule file the line would not load"
        )
    if rules.maybe_never:
        yield Guess(
            f"{places(rules.maybe_never)}: the action is always; `auditctl -l` prints a never rule "
            "alike, which is tested as often but suppresses the records of the calls it matches"
        )
    if rules.maybe_negated:
        yield Guess(
            f"{places(rules.maybe_negated)}: exe= means what it says; `auditctl -l` before 3.1.5 "
            "and 4.0.2 prints exe!= alike"
        )
    if deleted := rules.deleted_if_reached:
        yield Guess(
            f"{places(deleted)}: auditctl gets as far as deleting these; with no -i or -c, it "
            "would stop at an earlier line that fails, and they would stay"
        )
    unknown = [
        (line, name)
        for line in rules.lines
        for kind, name in accounts(line)
        if (kind, name) not in rules.ids
    ]
    if unknown:
        yield Guess(
            f"{places(line for line, _ in unknown)} ({_some(name for _, name in unknown)}): "
            f"the account is a system one, with an id from {FIRST_ID}; "
            "with the measured task's id, the rule could match it"
        )
