"""The paths, users and groups that must exist for a rule set to load as it does at home."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

from auditperf.rulefile.reader import Line, RuleSet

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


@dataclass(frozen=True)
class Names:
    directories: list[str]
    files: list[str]
    users: list[str]
    groups: list[str]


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


def guessed(rules: RuleSet) -> list[tuple[Line, str, bool]]:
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


def named(rules: RuleSet) -> Names:
    directories: set[str] = set()
    files: set[str] = set()
    for field, value in (pair for line in rules.lines + rules.beside for pair in values(line)):
        if field == "dir" or (field == "watch" and _taken_for_directory(rules, value)):
            directories.add(value)
        elif field in ("watch", "path", "exe"):
            files.add(value)
    people = ids(rules)
    leaves, trees = _creatable(files), _creatable(directories)
    trees -= _creatable(set(rules.missing))
    trees |= {parent for path in leaves | trees for parent in path.parents[:-1]}
    return Names(
        sorted(map(str, trees)),
        sorted({str(path) for path in leaves - trees} - rules.missing),
        [name for kind, name in people if kind == "user"],
        [name for kind, name in people if kind == "group"],
    )


def _creatable(names: set[str]) -> set[PurePosixPath]:
    return {
        path
        for path in map(PurePosixPath, names)
        if path.is_absolute() and path.name and path.parts[1] not in _LEFT_ALONE
        if ".." not in path.parts
    }
