"""Loads a rule set in a guest with the real auditctl, and reads back what became of each line."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.core import ui
from auditperf.core.arch import X86_64, Arch
from auditperf.core.errors import Error
from auditperf.kernel.guest import programs, selftest
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.rulefile import names
from auditperf.rulefile.in_kernel import CLASSES, Field, LoadedRules, Rule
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
    rejected: tuple[Remark, ...]

    def warn(self) -> None:
        for remark in self.rejected:
            ui.warn(f"not loaded: {remark}")


def equip(job: Job, rules: RuleSet) -> Job:
    """`job` with all that LOAD needs, for a script that says itself when to load."""
    directories, watched_files = names.to_create(rules)
    ids = names.ids(rules).items()
    trees = set(directories)
    loadable = replace(rules, lines=tuple(_in_field_order(line, trees) for line in rules.lines))
    fatal = 0 if rules.listed else sum(line.fatal for line in rules.lines)
    texts = {
        "ends": f"{_FIRST + fatal - 1} {_FIRST + len(_own(rules)) - 1}\n",
        "version": rules.tools.version or "",
        "directories": "".join(f"{path}\0" for path in directories),
        "files": "".join(f"{path}\n" for path in watched_files),
        "passwd": "".join(
            f"{name}:x:{n}:{n}::/:/bin/false\n" for (kind, name), n in ids if kind == "user"
        ),
        "group": "".join(f"{name}:x:{n}:\n" for (kind, name), n in ids if kind == "group"),
        "nothing": ui.inert(f"{_nothing(rules)}: {places(rules.lines[:1])}: "),
    }
    files: dict[str, Path | programs.Program | bytes] = {
        "/rulefile/load.sh": _HERE / "load.sh",
        "/rulefile/audit.rules": _HEADER + loadable.content,
        **{f"/rulefile/{n}": text.encode(errors="surrogateescape") for n, text in texts.items()},
    }
    helpers = [programs.ours("with_syslog", [_HERE / "with_syslog.c"]), *job.programs]
    tools = ["auditctl", *job.audit_tools]
    return replace(job, files=files | dict(job.files), programs=helpers, audit_tools=tools)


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
    return Loaded(tuple(lines), (*rules.dropped, *rejected))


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


# As <linux/audit.h> numbers them.
_FIELDS = {
    number: name
    for first, run in {
        0: "pid uid euid suid fsuid gid egid sgid fsgid auid pers arch msgtype",
        13: "subj_user subj_role subj_type subj_sen subj_clr ppid",
        19: "obj_user obj_role obj_type obj_lev_low obj_lev_high loginuid_set sessionid fstype",
        100: "devmajor devminor inode exit success path perm dir filetype obj_uid obj_gid",
        111: "compare exe saddr_fam",
        200: "a0 a1 a2 a3",
        210: "key",
    }.items()
    for number, name in enumerate(run.split(), first)
}
_SIGNS = {
    0x08: "&",
    0x10: "<",
    0x20: ">",
    0x30: "!=",
    0x40: "=",
    0x48: "&=",
    0x50: "<=",
    0x60: ">=",
}
# A class is read from the mask of a rule that names it. The pids keep empty ones apart.
_ASK_CLASSES = "".join(f"-a never,exit -S {n} -F pid={n}\n" for n in CLASSES.values())
_INSPECT = """\
list_rules >/out/rules || exit
auditctl -D >/dev/null && auditctl -R /classes >/dev/null && list_rules >/out/classes || exit
ausyscall {0.machine} --dump >/out/b64 && ausyscall {0.machine32} --dump >/out/b32 || exit
"""


def program(name: str, unit: str) -> programs.Program:
    """One of the C programs here that read the loaded rules, with a file of the kselftest."""
    return selftest.linked(_HERE / f"{name}.c", "audit_netlink.c", unit)


def inspection_job(rules: RuleSet, first: Job | None = None, arch: Arch = X86_64) -> Job:
    """For inspected(). The script of `first` must load the rules."""
    first = first or Job(LOAD, timeout=1200)
    tools = [*first.programs, program("list_rules", "rules.c")]
    files = {**first.files, "/classes": _ASK_CLASSES.encode()}
    whole = replace(first, script=first.script + _INSPECT.format(arch), files=files, programs=tools)
    return equip(replace(whole, audit_tools=["ausyscall", *first.audit_tools]), rules)


def _rule(line: Line, listed: str, guessed: Mapping[tuple[str, str], int], arch: Arch) -> Rule:
    reported = json.loads(listed)
    accounts = {
        (each[0], guessed[each]): each[1] for each in names.accounts(line) if each in guessed
    }
    fields = []
    for number, sign, value in reported["fields"]:
        name = _FIELDS.get(number, str(number))
        if isinstance(value, str):
            value = bytes.fromhex(value).decode(errors="surrogateescape")
        else:
            value = accounts.get((names.ACCOUNT_FIELDS.get(name, ""), value), value)
        fields.append(Field(name, _SIGNS[sign >> 24], value))
    mask = int(reported["mask"], 16)
    return Rule(line, reported["walked"], reported["never"], tuple(fields), mask, arch)


def inspected(
    rules: RuleSet, outcome: Outcome, syscalls: Sequence[str] = (), arch: Arch = X86_64
) -> LoadedRules:
    known = {
        width: {int(n): name for n, name in re.findall(r"(?m)^(\d+)\s+(\w+)$", outcome.read(width))}
        for width in arch.audit_arches
    }
    numbers = {name: number for number, name in known["b64"].items()}
    if unknown := [name for name in syscalls if name not in numbers]:
        raise Error(f"auditctl knows no {arch} syscall called {unknown[0]!r}")
    in_force = loaded(rules, outcome)
    guessed = {account: n for account, n in names.ids(rules).items() if account not in rules.ids}
    pairs = zip(in_force.lines, outcome.read("rules").splitlines(), strict=True)
    masks = (int(json.loads(line)["mask"], 16) for line in outcome.read("classes").splitlines())
    return LoadedRules(
        [_rule(line, listed, guessed, arch) for line, listed in pairs],
        {name: numbers[name] for name in syscalls},
        in_force.rejected[len(rules.dropped) :],
        dict(zip(CLASSES, masks, strict=True)),
        known,
        arch,
    )
