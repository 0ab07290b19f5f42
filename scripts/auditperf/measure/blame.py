"""Finds the lines that make a measured call emit a record."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from auditperf.build.kernel import Kernel
from auditperf.guest import loader, places, selftest
from auditperf.guest.job import Job
from auditperf.guest.machine import Machine
from auditperf.measure.probes import MAKE_FILE, SPARE_HARNESS, TIMEOUT, Probe
from auditperf.rulefile import Line, RuleSet
from auditperf.rulefile.reader import list_of

_KEY = re.compile(r"(?<![^ ])(-k ?|-F ?key=)(\\[\\ ]|[^ ])+ ?")
# A record names only the first rule that matched, so delete that one and ask again.
_SCRIPT = """
blame() {
	out=$1
	shift
	: >"$out"
	while ! audit_bench --live --iterations 1 --runs 1 "$@" 2>/log; do
		key=$(grep -o '@[0-9]*@' /log | head -n 1)
		[ -n "$key" ] && ! grep -q "$key" "$out" || break
		echo "$key" >>"$out"
		auditctl -D -k "$key"
	done
	auditctl -D
	auditctl -R /rulefile/audit.rules
}
"""


def _tagged(index: int, line: Line) -> Line:
    """`line` with its index for a key. Keys are often shared, or absent."""
    if list_of(line) != "exit":
        return line
    # auditctl takes a key only after a syscall or a watch.
    syscalls = "" if {"-S", "-w"} & set(dict(line.options)) else " -S all"
    return replace(line, text=f"{_KEY.sub('', line.text).strip(' ')}{syscalls} -k @{index}@")


def firing(
    machine: Machine, kernel: Kernel, rules: RuleSet, loaded: Sequence[Line], probes: list[Probe]
) -> list[str]:
    """One message for each line of `rules` that fires, naming the probes that make it."""
    in_force = set(loaded)
    lines = [line for line in rules.lines if line in in_force]
    tagged = replace(rules, lines=tuple(_tagged(*pair) for pair in enumerate(lines)))
    script = MAKE_FILE + _SCRIPT
    for index, probe in enumerate(probes):
        script += f"{SPARE_HARNESS}blame /out/{index} {shlex.join(probe.arguments())}\n"
    job = loader.under(tagged, Job(script, programs=[selftest.program()], timeout=TIMEOUT))
    outcome = machine.cached(kernel, places.staged(kernel, job))

    calls: dict[Line | None, list[str]] = {}
    for index, probe in enumerate(probes):
        call = probe.syscall + ("" if probe.loginuid is None else f" (auid {probe.loginuid})")
        call += " in a watched directory" * (probe.kind == "watched")
        keys = outcome.read(str(index)).split()
        found: list[Line | None] = [lines[int(key.strip("@"))] for key in keys]
        for line in found or [None]:
            calls.setdefault(line, []).append(call)
    return [
        f"{line.place}: fires on {', '.join(names)}: {line.text}"
        if line
        else f"{rules.name}: no exit rule, but an always,task rule, fires on {', '.join(names)}"
        for line, names in calls.items()
    ]
