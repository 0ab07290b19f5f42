"""Looks up on this machine what the text of its rules does not say. Nothing is changed."""

import grp
import os
import platform
import pwd
import re
import shutil
import stat
from collections import defaultdict
from collections.abc import Container, Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.rulefile import names, reader
from auditperf.rulefile.reader import Line, RuleSet

CONFIGURED = Path("/etc/audit/audit.rules")
"""What auditd loads when it starts."""


def read(path: Path, version: str | None, *, this_host: bool) -> RuleSet:
    """Read `path` for that version of auditctl, and warn of all that its host would misread."""
    mawk = None
    if this_host and (awk := shutil.which("awk")):
        mawk = Path(awk).resolve().name.startswith("mawk")
    rules = reader.read(path, reader.Tools(version, mawk))
    if this_host:
        rules = looked_up(rules)
    for remark in (*rules.retyped, *rules.misread):
        ui.warn(str(remark))
    return rules


def looked_up(rules: RuleSet) -> RuleSet:
    """`rules` with all that this machine can tell. What it cannot stays a guess."""
    if rules.maybe_never or rules.maybe_negated:
        rules = _as_configured(rules)
    ids = {}
    for kind, name in (account for line in rules.lines for account in names.accounts(line)):
        with suppress(KeyError):
            ids[kind, name] = (pwd.getpwnam if kind == "user" else grp.getgrnam)(name)[2]
    lacks = {line: lack for line in rules.lines if (lack := _lacking(line, ids))}
    rules = reader.without(rules, {n: f"this machine has no {lack}" for n, lack in lacks.items()})
    is_directory, missing = {}, set()
    for line, field, path in ((n, *pair) for n in rules.lines for pair in names.values(n)):
        if field not in ("watch", "path", "dir") or not path.startswith("/"):
            continue
        # auditctl takes the last / off a watch, and without one the kernel follows no link.
        watched = path.rstrip("/") if field == "watch" else path
        if field != "path" and os.path.islink(watched) and os.path.isdir(watched):  # noqa: PTH112, PTH114
            ui.warn(
                f"{line.place}: {watched} is a link on this machine, so the rule matches nothing "
                f"inside it; name {os.path.realpath(watched)} instead"
            )
        if field == "dir":
            continue
        try:
            is_directory[path] = stat.S_ISDIR(Path(path).stat().st_mode)
        except FileNotFoundError:
            # auditctl then watches for a file of that name.
            is_directory[path] = False
            missing.add(str(Path(path)))
        except OSError as failure:
            ui.warn(f"cannot look up {path}: {failure.strerror}")
    for path, found in is_directory.items():
        if path.endswith("/") and not found:
            ui.warn(f"{path} is no directory on this machine, so auditctl watches it as a file")
    joined = tuple(line for line in rules.joined if not _spaces_are_in_paths(line))
    rules = replace(rules, is_directory=is_directory, missing=frozenset(missing), ids=ids)
    return replace(rules, machine=platform.machine(), joined=joined)


def _lacking(line: Line, ids: Container[tuple[str, str]]) -> str | None:
    """What `line` cannot load without, and this machine surely does not have."""
    for account in names.accounts(line):
        if account not in ids:
            return " ".join(account)
    for field, path in names.values(line):
        if field in ("dir", "watch", "path", "exe") and path.startswith("/"):
            needed = path if field == "dir" else f"{Path(path).parent}/"
            try:
                os.lstat(needed)
            except (FileNotFoundError, NotADirectoryError):
                return f"directory {Path(needed)}"
            except OSError:
                continue
    return None


def _spaces_are_in_paths(line: Line) -> bool:
    spaced = [*reader.keys(line.options), *(value for _, value in names.values(line))]
    return all(name[0] == "/" and os.path.lexists(name) for name in spaced if " " in name)


def _as_configured(rules: RuleSet) -> RuleSet:
    """With what the listing does not show, from the lines of CONFIGURED that it came from."""
    try:
        configured = reader.read(CONFIGURED)
    except Error as failure:
        ui.warn(
            f"cannot look up which listed watches are never rules, or the sign of exe: {failure}"
        )
        return rules
    origins = defaultdict(list)
    for line in reader.kernel_order(configured.lines):
        if listed := _listed_as(line):
            origins[listed].append(re.sub("^-A", "-a", line.text))
    found = {
        line: replace(line, text=texts.pop(0), perm_first=False)
        for line in rules.maybe_never
        if (texts := origins[_listed_as(line)])
    }
    tests = {value for line in configured.lines for _, value in line.options}
    for line in rules.maybe_negated:
        exe = dict(names.values(line))["exe"]
        if len(signs := [sign for sign in ("=", "!=") if f"exe{sign}{exe}" in tests]) == 1:
            found[line] = replace(line, text=line.text.replace(" -F exe=", f" -F exe{signs[0]}"))
    return replace(
        rules,
        lines=tuple(found.get(line, line) for line in rules.lines),
        maybe_never=tuple(line for line in rules.maybe_never if line not in found),
        maybe_negated=tuple(line for line in rules.maybe_negated if line not in found),
        joined=tuple(line for line in rules.joined if line not in found),
    )


def _listed_as(line: Line) -> Hashable:
    """All that `auditctl -l` shows of `line` if it shows it as a watch, or else None."""
    fields, options = dict(names.values(line)), dict(line.options)
    perm = options.get("-p") or fields.get("perm") or ("rwxa" if "watch" in fields else "")
    plain = fields.keys() <= {"watch", "dir", "path", "perm", "key"} and "-C" not in options
    if not perm or not plain or options.get("-S", "all") != "all":
        return None
    path = fields.get("watch") or fields.get("dir") or fields.get("path") or ""
    return Path(path), frozenset(perm.lower()), tuple(reader.keys(line.options))
