"""Loads a rule set in a guest, and reads back how the kernel holds each line."""

import json
import shlex
from collections.abc import Sequence

from auditperf.build.kernel import Kernel
from auditperf.core.errors import Error
from auditperf.guest import audit, loader
from auditperf.guest.job import Job
from auditperf.measure import probes, rounds
from auditperf.measure.methods import ICOUNT
from auditperf.measure.rounds import Entrant
from auditperf.rulefile import RuleSet
from auditperf.rulefile.held import Layout, Rule


def inspect(kernel: Kernel, rules: RuleSet, syscalls: Sequence[str]) -> Layout:
    names = list(dict.fromkeys(syscalls))
    script = f"{loader.LOAD}list_rules >/out/rules || exit\n" + "".join(
        f"ausyscall x86_64 {shlex.quote(name)} --exact 2>/dev/null || echo unknown\n"
        for name in names
    )
    tools = [probes.helper("list_rules"), audit.tool("ausyscall")]
    job = loader.equip(Job(script, programs=tools, timeout=probes.TIMEOUT), rules)
    outcome = rounds.count(f"loading {rules.name}", ICOUNT, Entrant(kernel.label, kernel, job))
    numbers = dict(zip(names, outcome.read().splitlines(), strict=True))
    if unknown := [name for name, number in numbers.items() if not number.isdecimal()]:
        raise Error(f"auditctl knows no x86-64 syscall called {unknown[0]!r}")
    held = map(json.loads, outcome.read("rules").splitlines())
    pairs = zip(loader.loaded(rules, outcome).lines, held, strict=True)
    return Layout(
        [Rule(line, **fields | {"mask": int(fields["mask"], 16)}) for line, fields in pairs],
        {name: int(number) for name, number in numbers.items()},
    )
