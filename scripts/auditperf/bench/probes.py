"""Measures single calls with the kselftest, and finds the lines that make one emit a record."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from auditperf.bench import engine
from auditperf.bench.engine import ICOUNT, Choices, KernelJob, Method, Testbed
from auditperf.bench.result import BASELINE, Result, Sample, count_case
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import loader, places, selftest
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import Machine
from auditperf.kernel.guest.programs import Program
from auditperf.rulefile import Line, RuleSet
from auditperf.rulefile.reader import list_of

# A task has its parent's pid while the task list is consulted. So no rule, not even one
# for every syscall, records this shell's children, while their children are audited.
SPARE_HARNESS = "auditctl -A never,task -F pid=$$ || exit\n"
# As deep and as long as the name of the kselftest's own file.
_FILE = f"{places.GUARDED}/audit_bench.f/file"
MAKE_FILE = f"mkdir -p {Path(_FILE).parent}; : >{_FILE}\n"
PILE = 370
WATCHED_SYSCALLS = ("stat", "open")
# The rules that are loaded for one probe only, by its kind.
_MORE_RULES = {
    "watched": f"echo always,exit -F dir={places.WATCHED} -F perm=wa",
    "file": f"echo always,exit -F path={_FILE} -F perm=wa",
    "pile": f"seq {PILE} | sed 's|^|always,exit -F path={_FILE} -F perm=r -F euid=419|'",
}
_HELPERS = {"load": "timed_load", "wide": "worst_change", "recorded": "recorded_call"}
TIMEOUT = 1200


@dataclass(frozen=True)
class Probe:
    case: str
    rules: int | None = None
    """How many of the kselftest's own rules to load. None keeps the boot's rule file."""
    syscall: str = "getpid"
    loginuid: int | None = None
    context: bool = True
    extra: str = ""
    """One more rule, after the kselftest's."""
    kind: Literal["quiet", "watched", "file", "pile", "recorded", "load", "wide"] = "quiet"
    """Three kinds are quiet calls on a file: under one more directory watch, with a watch of its
    own, and with a pile of rules that fail. "wide" changes rules that cover every syscall."""

    def arguments(self) -> list[str]:
        loginuid = [] if self.loginuid is None else ["--loginuid", str(self.loginuid)]
        context = [] if self.context else ["--no-context"]
        directory = places.WATCHED if self.kind == "watched" else places.OUTSIDE
        file = ["--file", _FILE] if self.kind in ("file", "pile") else []
        return ["--syscall", self.syscall, "--directory", directory, *file, *loginuid, *context]


@dataclass(frozen=True)
class Boot:
    """Probes of the rule file come before those that load their own rules."""

    probes: Sequence[Probe]
    rules: RuleSet | None = None

    def job(self, method: Method) -> Job:
        script, tools, audit_tools = "", {selftest.program()}, []
        live = self.rules is not None
        for index, probe in enumerate(self.probes):
            if live and probe.rules is not None:
                script, live = script + "auditctl -D\n", False
            size = len(self.rules.lines) if self.rules and live else probe.rules or 0
            script += _shell(probe, f"/out/{index}", method.arguments(size))
            if probe.extra or probe.kind in _MORE_RULES:
                audit_tools = ["auditctl"]
            if probe.kind in _HELPERS:
                tools.add(helper(_HELPERS[probe.kind]))
        job = Job(
            f"set -e\n{MAKE_FILE}{SPARE_HARNESS if self.rules else ''}{script}",
            programs=sorted(tools, key=lambda tool: tool.name),
            audit_tools=audit_tools,
            cmdline=method.cmdline,
            memory_mb=method.memory_mb,
            timeout=TIMEOUT,
        )
        return loader.under(self.rules, job) if self.rules else job

    def samples(self, outcome: Outcome, method: Method, step: str, number: int) -> Iterator[Sample]:
        for index, probe in enumerate(self.probes):
            for quantity, runs, rules in _read(probe, outcome, str(index)):
                kept = runs if method.exact else sorted(runs)[: method.kept]
                yield Sample(
                    method.name,
                    step,
                    number,
                    engine.taken(outcome),
                    probe.case,
                    probe.syscall,
                    probe.loginuid,
                    probe.context,
                    quantity,
                    [int(run) if run == int(run) else round(run, 2) for run in kept],
                    rules,
                )


def helper(name: str) -> Program:
    """One of the C programs in c/, linked with the kselftest's rules and netlink."""
    return selftest.linked(
        Path(__file__).with_name("c") / f"{name}.c", "audit_netlink.c", "rules.c"
    )


def _shell(probe: Probe, out: str, timing: list[str]) -> str:
    bench = shlex.join(["audit_bench", *probe.arguments(), *timing, "--json", f"{out}.json"])
    if probe.rules is None:
        # A rule that fires is a finding. Any other failure is an error.
        fired = f"grep -q 'a rule fired' {out}.log || {{ cat {out}.log >&2; exit 1; }}"
        measure = f"{bench} --live 2>{out}.log || {fired}\n"
        if probe.kind not in _MORE_RULES:
            return measure
        add, delete = (
            f"{_MORE_RULES[probe.kind]} | sed 's/^/{flag} /' >/more; auditctl -R /more >/dev/null\n"
            for flag in ("-a", "-d")
        )
        return add + measure + delete
    if probe.kind == "wide":
        return f"worst_change {probe.rules} >{out}.load\n"
    if probe.kind == "load":
        return f"timed_load {out}.load {probe.rules} {bench} --live\n"
    if not probe.extra:
        return f"{bench} --rules {probe.rules}\n"
    measure = f"recorded_call >{out}.runs" if probe.kind == "recorded" else f"{bench} --live"
    inner = f"auditctl -b 8192; auditctl -a {probe.extra}; {measure}; auditctl -d {probe.extra}"
    return f"audit_bench --rules {probe.rules} --exec sh -ec {shlex.quote(inner)}\n"


def _read(
    probe: Probe, outcome: Outcome, name: str
) -> Iterator[tuple[str, list[float], dict[str, int]]]:
    call = probe.kind if probe.kind in _MORE_RULES else "call"
    if probe.kind == "wide":
        for quantity, value in json.loads(outcome.read(f"{name}.load")).items():
            yield quantity, [value], {}
    elif probe.kind == "recorded":
        yield "recorded", [float(run) for run in outcome.read(f"{name}.runs").split()], {}
    elif probe.rules is None and "a rule fired" in outcome.read(f"{name}.log"):
        yield call, [], {}
    else:
        raw = json.loads(outcome.read(f"{name}.json"))
        pairs = zip(raw["ns"], raw["clock_ns"], strict=True)
        rules = {key: raw["rules"][key] for key in ("exit", "covering")}
        yield call, [(ns - clock) / raw["iterations"] for ns, clock in pairs], rules
        if probe.kind == "load":
            for quantity, value in json.loads(outcome.read(f"{name}.load")).items():
                yield quantity, [value], rules


_KEY = re.compile(r"(?<![^ ])(-k ?|-F ?key=)(\\[\\ ]|[^ ])+ ?")
# A record names only the first rule that matched, so delete that one and ask again.
_BLAME = """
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


def _firing(
    machine: Machine, kernel: Kernel, rules: RuleSet, loaded: Sequence[Line], probes: list[Probe]
) -> list[str]:
    """One message for each line of `rules` that fires, naming the probes that make it."""
    in_force = set(loaded)
    lines = [line for line in rules.lines if line in in_force]
    tagged = replace(rules, lines=tuple(_tagged(*pair) for pair in enumerate(lines)))
    script = MAKE_FILE + _BLAME
    for index, probe in enumerate(probes):
        script += f"{SPARE_HARNESS}blame /out/{index} {shlex.join(probe.arguments())}\n"
    job = loader.under(tagged, Job(script, programs=[selftest.program()], timeout=TIMEOUT))
    outcome = machine.cached(kernel, places.staged(kernel, job))

    calls: dict[Line | None, list[str]] = {}
    for index, probe in enumerate(probes):
        call = probe.syscall + ("" if probe.loginuid is None else f" (auid {probe.loginuid})")
        if probe.kind == "watched":
            call += " in a watched directory"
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


@dataclass(frozen=True)
class ProbePlan:
    suite: str
    boots: Sequence[Boot]
    references: Sequence[Probe] = ()
    """Probes that end each boot. A timed method takes them on the baseline only."""
    must_be_quiet: bool = True
    """Whether a call that emits a record is an error, or only marked."""


def under_own_rules(count: int, choices: Choices) -> Probe:
    """The chosen call, under that many of the kselftest's rules."""
    return Probe(count_case(count), count, choices.syscall, choices.loginuid)


def _boots(plan: ProbePlan, method: Method, steps: Sequence[str]) -> Iterator[tuple[str, Boot]]:
    """A count takes the references at the end of each boot. In a timed round each is a guest."""
    for boot in plan.boots:
        whole = replace(boot, probes=[*boot.probes, *plan.references]) if method.exact else boot
        yield from ((step, whole) for step in steps)
    yield from ((BASELINE, Boot([probe])) for probe in plan.references if not method.exact)


def collect(plan: ProbePlan, testbed: Testbed, methods: Sequence[Method] = (ICOUNT,)) -> Result:
    """Boot `plan` on every step, by every method."""
    testbed = replace(testbed)
    samples: list[Sample] = []
    for method in methods:
        kernels = testbed.kernels(method)
        boots = list(_boots(plan, method, list(kernels)))
        jobs = [
            KernelJob(f"{step} under {boot.probes[0].case}", kernels[step], boot.job(method))
            for step, boot in boots
        ]
        for number, index, outcome in testbed.run(plan.suite, method, jobs):
            step, boot = boots[index]
            samples += (taken := list(boot.samples(outcome, method, step, number)))
            if boot.rules is None:
                continue
            is_first = boot.rules.name not in testbed.rule_files
            loaded = testbed.loaded(boot.rules, outcome)
            causes = testbed.rule_files[boot.rules.name].fires
            fired = [probe for probe, s in zip(boot.probes, taken, strict=True) if not s.runs]
            if fired and is_first:
                causes += _firing(method.machine, kernels[step], boot.rules, loaded.lines, fired)
            if fired and plan.must_be_quiet:
                problem = f"the measured call emits a record on {step}, so it is not quiet"
                raise Error("\n".join([problem, *causes]))
    return testbed.result(plan.suite, samples)
