"""Real programs by instruction count, and what `estimate` predicts for them."""

import shlex
import statistics
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf import selftest, ui
from auditperf.bench import collect, suites
from auditperf.bench.methods import ICOUNT
from auditperf.bench.probes import Boot, Probe
from auditperf.bench.samples import BASELINE, Result
from auditperf.bench.suites import NO_CONTEXT
from auditperf.decoding import Incomplete
from auditperf.errors import Error
from auditperf.guest import programs
from auditperf.guest.job import Job, Outcome
from auditperf.workloads import estimate, prices, rate
from auditperf.workloads.load import Load
from auditperf.workloads.setting import Setting, helper
from auditperf.workloads.stored import Run, Sample

_RUNS = 5
_DIRECTORIES = _FILES_IN_EACH = 20


@dataclass(frozen=True)
class Program:
    name: str
    command: str
    package: str | None = None

    @property
    def path(self) -> Path:
        return programs.find(shlex.split(self.command)[0], self.package)


def known() -> dict[str, Program]:
    table = tomllib.loads(Path(__file__).with_name("programs.toml").read_text("utf-8"))
    return {name: Program(name, **fields) for name, fields in table.items()}


def _job(script: str, chosen: Sequence[Program], *tools: Path) -> Job:
    tree: dict[str, Path | bytes] = {
        f"/tree/directory{i}/file{j}.txt": b"some text\n" * (10 * j + i)
        for i in range(_DIRECTORIES)
        for j in range(_FILES_IN_EACH)
    }
    return Job(script, tree, [*tools, *(program.path for program in chosen)], memory_mb=512)


def _counting(chosen: Sequence[Program]) -> Job:
    # /out is on the host, and its interrupts would land in the counts.
    script = f"{rate.ENVIRONMENT_ONLY} >/out/environment\nmkdir /counts\n"
    for program in chosen:
        count = f"meter {program.command}"
        script += f"{count} >/dev/null\ndmesg -c >/dev/null\n"
        script += f"{count} >>/counts/{program.name}\n" * _RUNS
        script += f"dmesg | grep -c type=1300 >/counts/{program.name}.records || true\n"
    return _job(f"{script}cp /counts/* /out\n", chosen, helper("meter"), helper("audit_rate"))


def _traced(setting: Setting, chosen: Sequence[Program]) -> dict[str, str]:
    script = "set -e\n" + "".join(
        f"strace -f -c -U calls,errors,name -S calls -o /out/{p.name} {p.command}\n" for p in chosen
    )
    job = _job(script, chosen, programs.find("strace"))
    with ui.progress("programs: counting syscalls with strace"):
        outcome = ICOUNT.machine.cached(setting.kernels(ICOUNT)[BASELINE], job)
    return {program.name: outcome.read(program.name) for program in chosen}


def single_calls(setting: Setting) -> Result:
    """What `bench` counts for each of its syscalls under the same rules."""
    audited, bare = (None, None) if setting.rules else (suites.STUDY_RULES, 0)
    probes = [
        Probe(setting.case, rules, syscall, setting.loginuid, context)
        for rules, context in ((bare, False), (audited, True))
        for syscall in selftest.SYSCALLS
    ]
    plan = suites.Plan("rulesets", [Boot(probes, setting.rules)], must_be_quiet=False)
    return collect.collect(plan, setting.builder, setting.lineup, [ICOUNT], command=setting.command)


def measure(setting: Setting, chosen: Sequence[Program], calls: Result) -> Run:
    def read(step: str, outcome: Outcome) -> Iterator[Sample]:
        (state,) = rate.parse(step, outcome.read("environment"))
        for program in chosen:
            lines = outcome.read(program.name).splitlines()
            runs: list[float] = [int(line.split()[0]) for line in lines]
            recorded = int(outcome.read(f"{program.name}.records")) > 0
            yield Sample(step, runs, state.environment, program.name, recorded=recorded)

    job = _counting(chosen)
    run = setting.measure("programs", ICOUNT, lambda step: setting.for_step(job, step), read)
    each = {
        step: dict(prices.measured(calls, ICOUNT.name, step, setting.case, setting.loginuid))
        for step in run.audited
    }
    notes = [*(f"{program.name}: {program.command}" for program in chosen), *run.notes]
    return replace(run, notes=notes, strace=_traced(setting, chosen), prices=each)


def instructions(run: Run, program: str, step: str) -> float:
    return statistics.median(run.boots(program=program, step=step))


def added(run: Run, program: str, step: str) -> float:
    return instructions(run, program, step) - instructions(run, program, NO_CONTEXT)


def syscalls(run: Run, program: str) -> Load:
    try:
        return estimate.read_load(f"the strace of {program}", run.strace[program].encode())
    except Error as failure:
        raise Incomplete(failure.cause) from None


def predicted(run: Run, program: str, step: str) -> float | None:
    return prices.added(syscalls(run, program), run.prices[step])
