"""Looks up on this machine what the text of its rules does not say. Nothing is changed."""

import grp
import os
import pwd
import stat
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.rulefile import names, reader
from auditperf.rulefile.reader import Line, RuleSet

CONFIGURED = Path("/etc/audit/audit.rules")
"""What auditd loads when it starts."""


def looked_up(rules: RuleSet) -> RuleSet:
    """`rules` with all that this machine can tell. What it cannot stays a guess."""
    if rules.maybe_never:
        rules = _as_configured(rules)
    is_directory, missing = {}, set()
    for field, path in (pair for line in rules.lines for pair in names.values(line)):
        if field not in ("watch", "path") or not path.startswith("/"):
            continue
        try:
            is_directory[path] = stat.S_ISDIR(Path(path).stat().st_mode)
        except FileNotFoundError:
            # auditctl then watches for a file of that name, which it can only if the parent exists.
            if Path(path).parent.is_dir():
                is_directory[path] = False
                missing.add(str(Path(path)))
        except OSError as failure:
            ui.warn(f"cannot look up {path}: {failure.strerror}")
    for path, found in is_directory.items():
        if path.endswith("/") and not found:
            ui.warn(f"{path} is no directory on this machine, so auditctl watches it as a file")
    ids = {}
    for kind, name in (account for line in rules.lines for account in names.accounts(line)):
        with suppress(KeyError):
            ids[kind, name] = (pwd.getpwnam if kind == "user" else grp.getgrnam)(name)[2]
    joined = tuple(line for line in rules.joined if not _spaces_are_in_paths(line))
    rules = replace(rules, is_directory=is_directory, missing=frozenset(missing), ids=ids)
    return replace(rules, looked_up=True, joined=joined)


def _spaces_are_in_paths(line: Line) -> bool:
    spaced = [*reader.keys(line.options), *(value for _, value in names.values(line))]
    return all(name[0] == "/" and os.path.lexists(name) for name in spaced if " " in name)


def _as_configured(rules: RuleSet) -> RuleSet:
    """Each listed watch as the line of CONFIGURED that it came from."""
    try:
        configured = reader.read(CONFIGURED)
    except Error as failure:
        ui.warn(f"cannot look up which listed watches are never rules: {failure}")
        return rules
    origins = defaultdict(list)
    for line in reader.kernel_order(configured.lines):
        if listed := _listed_as(line):
            origins[listed].append(line.text.replace("-A", "-a", line.text.startswith("-A")))
    found = {
        line: Line(line.file, line.number, texts.pop(0))
        for line in rules.maybe_never
        if (texts := origins[_listed_as(line)])
    }
    return replace(
        rules,
        lines=tuple(found.get(line, line) for line in rules.lines),
        maybe_never=tuple(line for line in rules.maybe_never if line not in found),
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
