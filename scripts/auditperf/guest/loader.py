"""Loads a rule set in a guest with the real auditctl, and accounts for every line."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.guest import audit, programs
from auditperf.guest.job import Job, Outcome
from auditperf.rulefile import names
from auditperf.rulefile.reader import Line, Remark, RuleSet, kernel_order, places, stops_at

LOAD = "sh /rulefile/load.sh || exit\n"
"""Shell that loads the rules. It leaves audit as it was, and exits if no rule loads."""
ENABLE = "auditctl -b 8192 -e 1 >/dev/null || exit\n"
"""Shell that enables audit. Only processes forked after it are audited."""

_HERE = Path(__file__).parent
# Go on after an error, so that all of them are reported.
_HEADER = b"-i\n"
_FAILED = re.compile(r"There was an error in line (\d+) of ")
_STOPPED = re.compile(r"Stopped at line (\d+)")
_FIRST = 1 + _HEADER.count(b"\n")


@dataclass(frozen=True)
class Loaded:
    """What became of a rule set in one guest."""

    lines: tuple[Line, ...]
    """The lines in force, in the kernel's order: by list, then by priority."""
    listing: tuple[str, ...]
    """What `auditctl -l` shows for each of `lines`."""
    rejected: tuple[Remark, ...]

    def warn(self) -> None:
        for remark in self.rejected:
            ui.warn(f"not loaded: {remark}")


def equip(job: Job, rules: RuleSet) -> Job:
    """`job` with all that LOAD needs, for a script that says itself when to load."""
    named, ids = names.named(rules), names.ids(rules).items()
    trees = set(named.directories)
    loadable = replace(rules, lines=tuple(_in_field_order(line, trees) for line in rules.lines))
    fatal = 0 if rules.listed else sum(line.fatal for line in rules.lines)
    texts = {
        "ends": f"{_FIRST + fatal - 1} {_FIRST + len(_own(rules)) - 1}\n",
        "version": rules.tools.version or "",
        "directories": "".join(f"{path}\0" for path in named.directories),
        "files": "".join(f"{path}\n" for path in named.files),
        "passwd": "".join(
            f"{name}:x:{n}:{n}::/:/bin/false\n" for (kind, name), n in ids if kind == "user"
        ),
        "group": "".join(f"{name}:x:{n}:\n" for (kind, name), n in ids if kind == "group"),
        "nothing": ui.inert(f"{_nothing(rules)}: {places(rules.lines[:1])}: "),
    }
    files: dict[str, Path | bytes] = {
        "/rulefile/load.sh": _HERE / "load.sh",
        "/rulefile/audit.rules": _HEADER + loadable.content,
        **{f"/rulefile/{n}": text.encode(errors="surrogateescape") for n, text in texts.items()},
    }
    tools = [
        audit.tool("auditctl"),
        programs.compile_c("with_syslog", [_HERE / "with_syslog.c"]),
    ]
    return replace(job, files=files | dict(job.files), programs=[*tools, *job.programs])


def _own(rules: RuleSet) -> list[Line]:
    """The lines of the user's files. Any that a measurement adds come after them."""
    return [line for line in rules.lines if line.file in rules.texts]


def _in_field_order(line: Line, directories: set[str]) -> Line:
    if not line.perm_first:
        return line
    (_, path), (_, perm), *_ = line.options
    watch, _, keys = line.text.removeprefix("-w ").partition(f" -p {perm}")
    field = "dir" if str(Path(path)) in directories or path == "/" else "path"
    return replace(line, text=f"-a always,exit -S all -F perm={perm} -F {field}={watch}{keys}")


def _nothing(rules: RuleSet) -> str:
    return f"no rule of {rules.name} could be loaded"


def under(rules: RuleSet, job: Job) -> Job:
    """`job`, with the rules loaded and audit enabled before its script starts."""
    return equip(replace(job, script=LOAD + ENABLE + job.script), rules)


def loaded(rules: RuleSet, outcome: Outcome) -> Loaded:
    """Read what LOAD left behind. `rejected` has every rule of `rules` that is not in force."""
    rejected = _rejected(rules, outcome.read("rules.log"))
    failed = {remark.line for remark in rejected}
    lines = kernel_order([line for line in rules.lines if line not in failed])
    if rejected and not lines:
        raise Error(f"{_nothing(rules)}: {rejected[0]}", outcome.out / "rules.log")
    # A watch whose perm= came first is listed with a space in front.
    listing = re.findall(r"(?m)^ ?(-.*)", outcome.read("rules.listed"))
    if len(listing) != len(lines):
        raise Error(
            f"auditctl accepted {len(lines)} lines of {rules.name}, "
            f"but the kernel holds {len(listing)} rules",
            outcome.out / "rules.listed",
        )
    return Loaded(tuple(lines), tuple(listing), (*rules.dropped, *rejected))


def _rejected(rules: RuleSet, log: str) -> list[Remark]:
    reasons: dict[int, str] = {}
    reason, stop = "", None
    for message in filter(None, log.split("\n")):
        if failed := _FAILED.match(message):
            reasons[int(failed[1]) - _FIRST] = reason or "not a rule"
            reason = ""
        elif stopped := _STOPPED.fullmatch(message):
            stop = int(stopped[1]) - _FIRST
        elif not message.lower().startswith("warning"):
            # Its line numbers are those of the merged file.
            reason = re.sub(r" on line \d+", "", message)
    for index in reasons:
        if rules.lines[index].fatal and index != stop:
            reasons[index] += "; a host that refuses it too loads no later line of the file"
    if stop is not None:
        reasons |= dict.fromkeys(range(stop + 1, len(_own(rules))), stops_at(rules.lines[stop]))
    return [Remark(rules.lines[index], reasons[index]) for index in sorted(reasons)]
