"""The kernels and rules that a workload runs under."""

import random
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf import rulefile, selftest, ui
from auditperf.bench import host, suites
from auditperf.bench.lineup import Builder, Lineup
from auditperf.bench.methods import Method
from auditperf.bench.probes import SPARE_HARNESS
from auditperf.bench.samples import BASELINE
from auditperf.bench.suites import NO_CONTEXT
from auditperf.errors import Error
from auditperf.guest import programs
from auditperf.guest.job import Job, Outcome
from auditperf.kernel import Kernel
from auditperf.rulefile import RuleSet
from auditperf.workloads.stored import Run, Sample

Reader = Callable[[str, Outcome], Iterable[Sample]]


def helper(name: str) -> Path:
    """One of the C programs beside this file."""
    return programs.compile_c(name, [Path(__file__).with_name(f"{name}.c")])


@dataclass(frozen=True)
class Setting:
    builder: Builder
    lineup: Lineup
    rules: RuleSet | None = None
    """None means the kselftest's own."""
    loginuid: int | None = None
    boots: int = 1
    """Of each step, where the method is timed."""
    command: str = ""

    @property
    def case(self) -> str:
        return self.rules.name if self.rules else suites.count_case(suites.STUDY_RULES)

    def kernels(self, method: Method) -> dict[str, Kernel]:
        built = {step.name: self.builder.build(step, method.profile) for step in self.lineup.steps}
        return {NO_CONTEXT: built[BASELINE], **built}

    def audited(self, job: Job) -> Job:
        """`job` inside the kselftest, which proves that it is audited."""
        words = ["audit_bench", *(["--live"] if self.rules else [])]
        if self.loginuid is not None:
            words.append(f"--loginuid={self.loginuid}")
        script = shlex.join([*words, "--exec", "sh", "-ec", job.script])
        job = replace(job, script=script, programs=[selftest.program(), *job.programs])
        if self.rules is None:
            return job
        return rulefile.under(self.rules, replace(job, script=SPARE_HARNESS + script))

    def for_step(self, job: Job, step: str) -> Job:
        """For NO_CONTEXT audit is never enabled, so that no process of `job` gets a context."""
        if step != NO_CONTEXT:
            return self.audited(job)
        job = replace(job, script=f"set -e\n{job.script}")
        if self.rules is None:
            return job
        return rulefile.equip(replace(job, script=rulefile.LOAD + job.script), self.rules)

    def measure(self, suite: str, method: Method, job: Callable[[str], Job], read: Reader) -> Run:
        """Boot the job of each step: once if `method` counts, else in shuffled rounds."""
        kernels = self.kernels(method)
        samples: list[Sample] = []
        rejected: set[tuple[str, ...]] = set()
        for step, outcome in self._boot(suite, method, kernels, job):
            samples += read(step, outcome)
            if self.rules:
                rejected.add(tuple(map(str, rulefile.loaded(self.rules, outcome).rejected)))
        if len(rejected) > 1:
            raise Error(f"part of {self.case} loads on some kernels only, so they do not compare")
        notes = [f"Not loaded: {line}" for lines in rejected for line in lines]
        uid = "" if self.loginuid is None else f", login uid {self.loginuid}"
        return Run(
            suite,
            method.name,
            self.case + uid,
            sorted(samples, key=lambda sample: list(kernels).index(sample.step)),
            self.builder.source.base,
            [*self.lineup.notes, *notes],
            host.describe(),
            [kernel.describe() for step, kernel in kernels.items() if step != NO_CONTEXT],
            self.command,
        )

    def _boot(
        self, suite: str, method: Method, kernels: dict[str, Kernel], job: Callable[[str], Job]
    ) -> Iterator[tuple[str, Outcome]]:
        order = list(kernels)
        if method.exact:
            for step in order:
                with ui.progress(f"{suite}: counting instructions, {step}"):
                    yield step, method.machine.cached(kernels[step], job(step))
            return
        for number in range(self.boots):
            random.Random(number).shuffle(order)
            with ui.progress(f"{suite}: timing round {number + 1} of {self.boots}"):
                for step in order:
                    outcome = method.machine.run(kernels[step], job(step))
                    yield step, outcome
                    shutil.rmtree(outcome.path)
