"""Boots a plan on every step, by every method, and gathers the samples."""

import random
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from auditperf import cache, rulefile, ui
from auditperf.bench import blame, host
from auditperf.bench.lineup import Builder, Lineup
from auditperf.bench.methods import Method
from auditperf.bench.probes import Boot, finished
from auditperf.bench.samples import BASELINE, CONTROL, Result, RuleFile, Sample
from auditperf.bench.suites import Plan
from auditperf.errors import Error
from auditperf.guest import qemu
from auditperf.kernel import Kernel
from auditperf.rulefile import guesses

DEFAULT_BOOTS = 20


def collect(
    plan: Plan,
    builder: Builder,
    lineup: Lineup,
    methods: Sequence[Method],
    *,
    boots: int = DEFAULT_BOOTS,
    fresh: bool = False,
    command: str = "",
) -> Result:
    """Unless `fresh`, counts are reused from any run, and timings from an interrupted one."""
    kernels: dict[str, dict[str, str]] = {}
    with _session(cache.digest(repr((plan, builder, lineup.steps))), fresh) as session:
        run = _Run(plan, session, fresh)
        for method in methods:
            built = {step.name: builder.build(step, method.profile) for step in lineup.steps}
            kernels |= {kernel.label: kernel.describe() for kernel in built.values()}
            run.reused = 0
            if method.exact:
                run.count(method, built)
            else:
                run.time(method, built, boots)
    machine = host.describe()
    if any(not method.module for method in methods):
        machine["qemu"] = qemu.version()
    rule_sets = [boot.rules for boot in plan.boots if boot.rules]
    assumed = (f"Assumed: {guess.text}." for rules in rule_sets for guess in guesses.made(rules))
    return Result(
        plan.suite,
        builder.source.base,
        command,
        machine,
        list(kernels.values()),
        lineup.describe(),
        list(dict.fromkeys([*lineup.notes, *assumed])),
        list(run.rule_files.values()),
        run.samples,
    )


@dataclass
class _Session:
    token: str
    outcomes: list[Path] = field(default_factory=list)


@contextmanager
def _session(key: str, fresh: bool) -> Iterator[_Session]:
    """A name for the boots of one run, which lasts until that run has finished."""
    marker = cache.area("unfinished") / key
    with cache.lock(marker):
        if fresh or not marker.exists():
            cache.write(marker, uuid.uuid4().hex)
        session = _Session(marker.read_text())
        yield session
        marker.unlink()
        for path in session.outcomes:
            shutil.rmtree(path, ignore_errors=True)


@dataclass
class _Run:
    plan: Plan
    session: _Session
    fresh: bool
    samples: list[Sample] = field(default_factory=list)
    rule_files: dict[str, RuleFile] = field(default_factory=dict)
    rejected: dict[str, list[rulefile.Line]] = field(default_factory=dict)
    reused: int = 0

    def count(self, method: Method, kernels: dict[str, Kernel]) -> None:
        for boot in self.plan.boots:
            for step, kernel in kernels.items():
                under = f" under {boot.rules.name}" if boot.rules else ""
                with ui.progress(f"counting instructions on {step}{under}"):
                    repeat = self.session.token if self.fresh else ""
                    self._boot(method, kernel, step, self._with_references(boot), 0, repeat)
        if self.reused:
            ui.say(f"reused the counts of {self.reused} earlier boots; --fresh counts again")

    def time(self, method: Method, kernels: dict[str, Kernel], rounds: int) -> None:
        order = [*kernels.items(), (CONTROL, kernels[BASELINE])]
        # Timings compare only if they were interleaved, so one new kernel voids them all.
        company = cache.digest(*(kernel.id for kernel in kernels.values()))
        for number in range(rounds):
            random.Random(number).shuffle(order)
            with ui.progress(f"timing with {method.name}, round {number + 1} of {rounds}"):
                for step, kernel in order:
                    for boot in self.plan.boots:
                        whole = self._with_references(boot) if step == BASELINE else boot
                        repeat = f"{self.session.token} {company} {step} {number}"
                        self._boot(method, kernel, step, whole, number, repeat)
        if self.reused:
            ui.say(f"{self.reused} timed boots are from an interrupted run; --fresh starts anew")

    def _with_references(self, boot: Boot) -> Boot:
        return replace(boot, probes=[*boot.probes, *self.plan.references])

    def _boot(
        self, method: Method, kernel: Kernel, step: str, boot: Boot, number: int, repeat: str
    ) -> None:
        job, start = boot.job(method), time.time()
        outcome = method.machine.cached(kernel, job, repeat)
        if repeat:
            self.session.outcomes.append(outcome.path)
        self.reused += finished(outcome) < start
        samples = list(boot.samples(outcome, method, step, number))
        self.samples += samples
        if boot.rules is None:
            return

        loaded = rulefile.loaded(boot.rules, outcome)
        lines = [remark.line for remark in loaded.rejected]
        if differing := set(self.rejected.setdefault(boot.rules.name, lines)) ^ set(lines):
            line = min(differing, key=lambda line: line.number)
            raise Error(
                f"{line.place} loads on some kernels only, so they cannot be compared: {line.text}",
                outcome.out / "rules.log",
            )
        fired = [probe for probe, s in zip(boot.probes, samples, strict=True) if not s.runs]
        if boot.rules.name not in self.rule_files:
            fires = []
            if fired:
                fires = blame.firing(method.machine, kernel, boot.rules, loaded.lines, fired)
            self._account(boot.rules, loaded, fires)
        if fired and self.plan.must_be_quiet:
            causes = "\n".join(self.rule_files[boot.rules.name].fires)
            raise Error(f"the measured call emits a record on {step}, so it is not quiet\n{causes}")

    def _account(self, rules: rulefile.RuleSet, loaded: rulefile.Loaded, fires: list[str]) -> None:
        rejected = [str(remark) for remark in loaded.rejected]
        told = {message for known in self.rule_files.values() for message in known.rejected}
        for message in rejected:
            if message not in told:
                ui.warn(f"not loaded: {message}")
        controls = [f"{line.place}: {line.text}" for line in rules.controls]
        self.rule_files[rules.name] = RuleFile(
            rules.name, rules.digest, len(loaded.lines), rejected, controls, fires
        )
