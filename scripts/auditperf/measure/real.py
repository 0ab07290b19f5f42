"""The suite `programs`: real programs by instruction count, and the prices of their calls."""

import shlex
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.guest import places, programs
from auditperf.guest.job import Job, Outcome
from auditperf.measure import auditd, collect, rounds, suites
from auditperf.measure.methods import ICOUNT
from auditperf.measure.probes import TIMEOUT, Boot, Probe
from auditperf.measure.rounds import Entrant
from auditperf.measure.workload import DIRECTORY, ENVIRONMENT_ONLY, Workload, helper
from auditperf.samples import prices
from auditperf.samples.bench import Result
from auditperf.samples.calls import PLAIN
from auditperf.samples.records import BASELINE, NO_CONTEXT, STUDY_RULES
from auditperf.samples.workloads import Run, Sample, parse

_RUNS = 5
_DIRECTORIES = _FILES_IN_EACH = 20


@dataclass(frozen=True)
class Program:
    name: str
    command: str
    package: str | None = None
    rule: str = ""
    """The fields of one more exit rule. A real auditd then writes the records to its log."""
    prepare: str = ""
    """Shell to run first, which is not counted."""

    @property
    def path(self) -> Path:
        return programs.find(shlex.split(self.command)[0], self.package)


def known() -> dict[str, Program]:
    table = tomllib.loads((DIRECTORY / "programs.toml").read_text("utf-8"))
    return {name: Program(name, **fields) for name, fields in table.items()}


def _job(script: str, chosen: Sequence[Program], *tools: Path) -> Job:
    tree: dict[str, Path | bytes] = {
        f"{places.TREE}/directory{i}/file{j}.txt": b"some text\n" * (10 * j + i)
        for i in range(_DIRECTORIES)
        for j in range(_FILES_IN_EACH)
    }
    tree["/build.mk"] = DIRECTORY / "build.mk"
    needed = [*tools, *(program.path for program in chosen)]
    script = "".join(f"{program.prepare}\n" for program in chosen if program.prepare) + script
    return Job(script, tree, needed, memory_mb=512, timeout=TIMEOUT)


def _counting(chosen: Sequence[Program], step: str) -> Job:
    script, tools = (
        f"audit_rate {ENVIRONMENT_ONLY} >/out/environment\n",
        [helper("meter"), helper("audit_rate")],
    )
    for program in chosen:
        count, log = f"meter {program.command}", "dmesg"
        counts = f"{count} >/dev/null\ndmesg -c >/dev/null\n"
        counts += f"{count} >>/out/{program.name}\n" * _RUNS
        if program.rule and step != NO_CONTEXT:
            counts, log = auditd.around(program.rule, counts), f"cat {auditd.LOG}"
        script += (
            f"{counts}{log} | grep -cE 'type=(1300|SYSCALL)' >/out/{program.name}.records || true\n"
        )
    job = _job(script, chosen, *tools)
    return auditd.equip(job) if any(program.rule for program in chosen) else job


def _traced(workload: Workload, chosen: Sequence[Program]) -> dict[str, str]:
    script = "set -e\n" + "".join(
        f"strace -f -c -U calls,errors,name -S calls -o /out/{p.name} {p.command}\n" for p in chosen
    )
    job = _job(script, chosen, programs.find("strace"))
    entrant = Entrant(BASELINE, workload.setting.kernels(ICOUNT)[BASELINE], job)
    outcome = rounds.count("syscalls, with strace", ICOUNT, entrant)
    return {program.name: outcome.read(program.name) for program in chosen}


def single_calls(workload: Workload) -> Result:
    """What `bench` counts for each of its syscalls under the same rules."""
    audited, bare = (None, None) if workload.rules else (STUDY_RULES, 0)
    probes = [
        Probe(workload.case, rules, syscall, workload.loginuid, context)
        for rules, context in ((bare, False), (audited, True))
        for syscall in PLAIN
    ]
    plan = suites.Plan("rulesets", [Boot(probes, workload.rules)], must_be_quiet=False)
    return collect.collect(plan, workload.setting)


def measure(workload: Workload, chosen: Sequence[Program], calls: Result) -> Run:
    def read(step: str, outcome: Outcome) -> Iterator[Sample]:
        (state,) = parse(step, outcome.read("environment"))
        for program in chosen:
            lines = outcome.read(program.name).splitlines()
            runs: list[float] = [int(line.split()[0]) for line in lines]
            recorded = int(outcome.read(f"{program.name}.records")) > 0
            yield Sample(step, runs, state.environment, program.name, recorded=recorded)

    def job(step: str) -> Job:
        return workload.for_step(_counting(chosen, step), step)

    run = workload.measure("programs", ICOUNT, job, read)
    each = {
        step: dict(prices.measured(calls, ICOUNT.name, step, workload.case, workload.loginuid))
        for step in run.audited
    }
    notes = [
        f"{p.name}: {p.command}" + f", with auditd and a rule {p.rule}" * bool(p.rule)
        for p in chosen
    ]
    return replace(run, notes=notes + run.notes, strace=_traced(workload, chosen), prices=each)
