"""The paths, users and groups that must exist for a rule set to load as it does at home."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from auditperf.rulefile.reader import RuleSet

_FIELD = re.compile(r"(\w+)(?:!=|>=|<=|&=|[=<>&])(.*)")
_USERS = {"uid", "euid", "suid", "fsuid", "auid", "loginuid", "obj_uid"}
_GROUPS = {"gid", "egid", "sgid", "fsgid", "obj_gid"}
_ACCOUNT = re.compile(r"(?!(?:root|unset)$)[A-Za-z_][^:]*")
# `-w PATH` makes a directory rule if PATH is a directory, and only its name can tell us.
_USUALLY_A_DIRECTORY = re.compile(
    r".*(/|\.d|/\.ssh|/s?bin|/lib(64)?|/cron\.(hourly|daily|weekly|monthly))"
    r"|/(boot|home|media|mnt|opt|srv)|/home/[^/]+|(/usr)?/lib/modules|/usr/share/selinux"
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


def named(rules: RuleSet) -> Names:
    directories: set[str] = set()
    files: set[str] = set()
    users: set[str] = set()
    groups: set[str] = set()
    for line in rules.lines:
        for option, value in line.options:
            if option == "-w":
                (directories if _USUALLY_A_DIRECTORY.fullmatch(value) else files).add(value)
            elif option == "-F" and (field := _FIELD.fullmatch(value)):
                if field[1] == "dir":
                    directories.add(field[2])
                elif field[1] in ("path", "exe"):
                    files.add(field[2])
                elif field[1] in _USERS | _GROUPS and _ACCOUNT.fullmatch(field[2]):
                    (users if field[1] in _USERS else groups).add(field[2])
    leaves, trees = _creatable(files), _creatable(directories)
    trees |= {parent for path in leaves | trees for parent in path.parents[:-1]}
    return Names(
        sorted(map(str, trees)),
        sorted({str(path) for path in leaves - trees} - rules.missing),
        sorted(users),
        sorted(groups),
    )


def _creatable(names: set[str]) -> set[PurePosixPath]:
    return {
        path
        for path in map(PurePosixPath, names)
        if path.is_absolute() and path.name and path.parts[1] not in _LEFT_ALONE
        if ".." not in path.parts
    }
