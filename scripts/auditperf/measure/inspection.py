"""Loads a rule set in a guest, and reads back how the kernel holds each line."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from auditperf.build.kernel import Kernel
from auditperf.core.errors import Error
from auditperf.guest import audit, loader
from auditperf.guest.job import Job, Outcome
from auditperf.measure import probes, rounds
from auditperf.measure.methods import ICOUNT
from auditperf.measure.rounds import Entrant
from auditperf.rulefile import Line, RuleSet, names
from auditperf.rulefile.held import CLASSES, Field, Layout, Rule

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
_MACHINES = {"b64": "x86_64", "b32": "i386"}
# A class is read from the mask of a rule that names it. The pids keep empty ones apart.
_ASK_CLASSES = "".join(f"-a never,exit -S {n} -F pid={n}\n" for n in CLASSES.values())
_SCRIPT = """\
list_rules >/out/rules || exit
auditctl -D >/dev/null && auditctl -R /classes >/dev/null && list_rules >/out/classes || exit
""" + "".join(f"ausyscall {name} --dump >/out/{arch} || exit\n" for arch, name in _MACHINES.items())


def job(rules: RuleSet, first: Job | None = None) -> Job:
    """For read(). The script of `first` must load the rules."""
    first = first or Job(loader.LOAD, timeout=probes.TIMEOUT)
    tools = [*first.programs, probes.helper("list_rules"), audit.tool("ausyscall")]
    files = {**first.files, "/classes": _ASK_CLASSES.encode()}
    whole = replace(first, script=first.script + _SCRIPT, files=files, programs=tools)
    return loader.equip(whole, rules)


def _rule(line: Line, listed: str, guessed: Mapping[tuple[str, str], int]) -> Rule:
    held = json.loads(listed)
    accounts = {
        (each[0], guessed[each]): each[1] for each in names.accounts(line) if each in guessed
    }
    fields = []
    for number, sign, value in held["fields"]:
        name = _FIELDS.get(number, str(number))
        if isinstance(value, str):
            value = bytes.fromhex(value).decode(errors="surrogateescape")
        else:
            value = accounts.get((names.ACCOUNT_FIELDS.get(name, ""), value), value)
        fields.append(Field(name, _SIGNS[sign >> 24], value))
    return Rule(line, held["walked"], held["never"], tuple(fields), int(held["mask"], 16))


def read(rules: RuleSet, outcome: Outcome, syscalls: Sequence[str] = ()) -> Layout:
    known = {
        arch: {int(n): name for n, name in re.findall(r"(?m)^(\d+)\s+(\w+)$", outcome.read(arch))}
        for arch in _MACHINES
    }
    numbers = {name: number for number, name in known["b64"].items()}
    if unknown := [name for name in syscalls if name not in numbers]:
        raise Error(f"auditctl knows no x86-64 syscall called {unknown[0]!r}")
    loaded = loader.loaded(rules, outcome)
    guessed = {account: n for account, n in names.ids(rules).items() if account not in rules.ids}
    pairs = zip(loaded.lines, outcome.read("rules").splitlines(), strict=True)
    masks = (int(json.loads(line)["mask"], 16) for line in outcome.read("classes").splitlines())
    return Layout(
        [_rule(line, listed, guessed) for line, listed in pairs],
        {name: numbers[name] for name in syscalls},
        loaded.rejected[len(rules.dropped) :],
        dict(zip(CLASSES, masks, strict=True)),
        known,
    )


def inspect(kernel: Kernel, rules: RuleSet, syscalls: Sequence[str] = ()) -> Layout:
    entrant = Entrant(kernel.label, kernel, job(rules))
    return read(rules, rounds.count(f"loading {rules.name}", ICOUNT, entrant), syscalls)
