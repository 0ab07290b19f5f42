"""What one boot measures: the guest's job, and the samples that it leaves behind."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from auditperf.guest import loader, places, selftest
from auditperf.guest.job import Job, Outcome
from auditperf.measure.methods import Method
from auditperf.rulefile import RuleSet
from auditperf.samples.bench import Sample

# A task has its parent's pid while the task list is consulted. So no rule, not even one
# for every syscall, records this shell's children, while their children are audited.
SPARE_HARNESS = "auditctl -A never,task -F pid=$$ || exit\n"
# As deep and as long as the name of the kselftest's own file.
_FILE = f"{places.GUARDED}/audit_bench.f/file"
MAKE_FILE = f"mkdir -p {Path(_FILE).parent}; : >{_FILE}\n"
PILE = 370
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
                    taken(outcome),
                    probe.case,
                    probe.syscall,
                    probe.loginuid,
                    probe.context,
                    quantity,
                    [int(run) if run == int(run) else round(run, 2) for run in kept],
                    rules,
                )


def taken(outcome: Outcome) -> str:
    """When the boot ended, by the host's clock."""
    ended = (outcome.path / "console.log").stat().st_ctime
    return f"{datetime.fromtimestamp(ended, UTC):%Y-%m-%d %H:%M} UTC"


def helper(name: str) -> Path:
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
