"""Runs a job of `workloads` on every step, and on the baseline with no audit context."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.core import data, proc
from auditperf.guest import loader, programs, selftest
from auditperf.guest.job import Job, Outcome
from auditperf.measure.methods import Method
from auditperf.measure.probes import SPARE_HARNESS
from auditperf.measure.rounds import Entrant
from auditperf.measure.setting import Setting
from auditperf.rulefile import RuleSet
from auditperf.samples.records import BASELINE, NO_CONTEXT, STUDY_RULES, count_case
from auditperf.samples.workloads import HOST, Environment, Run, Sample, parse

DIRECTORY = data.PACKAGE / "workloads"
ENVIRONMENT_ONLY = "--working-set 0 --steps 0 --budget 1 --runs 1"
Reader = Callable[[str, Outcome], Iterable[Sample]]


def helper(name: str) -> Path:
    return programs.compile_c(name, [DIRECTORY / f"{name}.c"])


def environment() -> Environment:
    """The host's, on whose page tables User-Mode Linux runs."""
    return parse(HOST, proc.output([helper("audit_rate"), *ENVIRONMENT_ONLY.split()]))[
        0
    ].environment


@dataclass(frozen=True)
class Workload:
    setting: Setting
    rules: RuleSet | None = None
    """None means the kselftest's own."""
    loginuid: int | None = None

    @property
    def case(self) -> str:
        return self.rules.name if self.rules else count_case(STUDY_RULES)

    def audited(self, job: Job) -> Job:
        """`job` inside the kselftest, which proves that it is audited."""
        words = ["audit_bench", *(["--live"] if self.rules else [])]
        if self.loginuid is not None:
            words.append(f"--loginuid={self.loginuid}")
        script = shlex.join([*words, "--exec", "sh", "-ec", job.script])
        job = replace(job, script=script, programs=[selftest.program(), *job.programs])
        if self.rules is None:
            return job
        return loader.under(self.rules, replace(job, script=SPARE_HARNESS + script))

    def for_step(self, job: Job, step: str) -> Job:
        """For NO_CONTEXT audit is never enabled, so that no process of `job` gets a context."""
        if step != NO_CONTEXT:
            return self.audited(job)
        job = replace(job, script=f"set -e\n{job.script}")
        if self.rules is None:
            return job
        return loader.equip(replace(job, script=loader.LOAD + job.script), self.rules)

    def measure(self, suite: str, method: Method, job: Callable[[str], Job], read: Reader) -> Run:
        setting = replace(self.setting)
        kernels = setting.kernels(method)
        kernels = {NO_CONTEXT: kernels[BASELINE], **kernels}
        entrants = [Entrant(step, kernel, job(step)) for step, kernel in kernels.items()]
        samples: list[Sample] = []
        notes = list(setting.lineup.notes)
        for _, index, outcome in setting.run(suite, method, entrants):
            samples += read(entrants[index].name, outcome)
            if self.rules:
                loaded = setting.loaded(self.rules, outcome)
                notes.append(f"{self.rules.name}: {len(loaded.lines):,} rules loaded.")
                notes += (f"Not loaded: {remark}" for remark in loaded.rejected)
        return Run(
            suite,
            method.name,
            self.case + ("" if self.loginuid is None else f", login uid {self.loginuid}"),
            sorted(samples, key=lambda sample: list(kernels).index(sample.step)),
            setting.builder.source.base,
            list(dict.fromkeys(notes)),
            setting.host,
            list(setting.booted.values()),
            setting.command,
        )
