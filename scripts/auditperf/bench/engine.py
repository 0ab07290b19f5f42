"""The one runner of measurements: it counts each guest alone, and times a round together."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from auditperf.bench.result import (
    BASELINE,
    CONTROL,
    KINDS,
    Host,
    Result,
    RuleFile,
    Sample,
    StepInfo,
    previous,
)
from auditperf.core import cache, hostcheck, ui
from auditperf.core.errors import Error
from auditperf.kernel import auditd, kconfig
from auditperf.kernel.build import Builder, Kernel
from auditperf.kernel.guest import audit, loader, places, turns
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import LINE_FD, Machine, Uml
from auditperf.kernel.guest.qemu import Qemu, kvm_works
from auditperf.kernel.kconfig import Profile
from auditperf.rulefile import Line, RuleSet
from auditperf.rulefile.names import guesses
from auditperf.series import catalog, sources
from auditperf.series.catalog import Step
from auditperf.series.sources import Source

# Above this many rules, runs get fewer calls so that they stay short.
_FEW_RULES = 100


@dataclass(frozen=True)
class Method:
    """A way to measure. They differ only in the data here."""

    name: str
    machine: Machine
    iterations: int
    runs: int
    kept: int
    """How many runs are stored: the fastest. Their median is the boot's figure."""
    profile: Profile | None = None
    """None if it boots whichever kernel is being measured."""
    module: bool = False
    memory_mb: int = 256
    cmdline: tuple[str, ...] = ()

    @property
    def exact(self) -> bool:
        return KINDS[self.name].exact

    @property
    def turns(self) -> list[str]:
        """Makes a guest program wait for its turns."""
        return [] if self.exact else ["--turns", str(LINE_FD)]

    def arguments(self, rules: int) -> list[str]:
        iterations = max(1, self.iterations * _FEW_RULES // max(rules, _FEW_RULES))
        module = ["--module"] if self.module else []
        return ["--iterations", str(iterations), "--runs", str(self.runs), *module, *self.turns]


# A run is one call. Few runs then meet a timer tick, and the median is none of those.
ICOUNT = Method("icount", Qemu("icount"), iterations=1, runs=25, kept=25)
# A timed run is far shorter than the host's time slice, so that few are preempted.
KVM = Method("kvm", Qemu("kvm"), iterations=1000, runs=900, kept=45)
# Nothing uses the delay loop, and calibrating it takes much of a boot.
UML = Method("uml", Uml(), 1000, 900, 45, kconfig.UML, True, 160, ("lpj=4000000",))
METHODS = {method.name: method for method in (ICOUNT, KVM, UML)}


@dataclass(frozen=True)
class Lineup:
    """Which kernels a run compares."""

    steps: Sequence[Step]
    notes: Sequence[str] = ()

    def describe(self) -> list[StepInfo]:
        return [
            StepInfo(step.name, step.title, previous(step.name) or "", step.digest)
            for step in self.steps
        ]


def choose_lineup(base: str, names: Sequence[str], each_up_to: float = 0) -> Lineup:
    """The baseline and `names`. A series longer than `each_up_to` gives only its last step."""
    steps = {catalog.BASELINE.name: catalog.BASELINE}
    notes: list[str] = []
    for name in names:
        last = catalog.step(base, name)
        if not last.patches:
            continue
        parsed = catalog.StepName.parse(name)
        one_step, whole = parsed.count is not None, catalog.load(base, parsed.series)
        notes += whole.notes
        for step in [last] if one_step or len(whole.steps) > each_up_to else whole.steps:
            if steps.setdefault(step.name, step) != step:
                raise Error(f"two different series are called {whole.name}; rename one")
    return Lineup(list(steps.values()), list(dict.fromkeys(notes)))


@dataclass(frozen=True)
class KernelJob:
    name: str
    kernel: Kernel
    job: Job

    @property
    def boot(self) -> tuple[Kernel, Job]:
        return self.kernel, places.staged(self.kernel, self.job)


def count(what: str, method: Method, kernel_job: KernelJob, *, fresh: bool = False) -> Outcome:
    """Counts repeat, so one from any earlier run will do unless `fresh`."""
    kept = cache.area("outcomes") / method.machine.key(*kernel_job.boot)
    if fresh:
        shutil.rmtree(kept, ignore_errors=True)
    if cache.whole(kept):
        ui.say(f"{what}: reusing the counts of an earlier boot of {kernel_job.name}")
        return Outcome(kept)
    with ui.progress(f"{what}: counting on {kernel_job.name}"):
        return method.machine.cached(*kernel_job.boot)


def _fill(method: Method, jobs: Sequence[KernelJob], number: int, kept: Path) -> None:
    outcomes = turns.together(method.machine, [kernel_job.boot for kernel_job in jobs], number)
    for index, outcome in enumerate(outcomes):
        outcome.path.replace(kept / str(index))


def timed(
    what: str,
    method: Method,
    rounds: Sequence[Sequence[KernelJob]],
    *,
    fresh: bool = False,
    trial: int | None = None,
) -> Iterator[list[Outcome]]:
    """The outcomes of each round, which last until the caller has had them all.

    Unless `fresh`, an interrupted run of the same rounds goes on. Timings compare only if they
    were taken together, so none is ever reused from another run, except under the same `trial`.
    """
    key = cache.digest(*(method.machine.key(*e.boot) for jobs in rounds for e in jobs))
    marker, kept = cache.area("unfinished") / key, []
    with cache.lock(marker):
        if fresh or not marker.exists():
            cache.write(marker, uuid.uuid4().hex)
        session = f"{key}-{trial}" if trial else marker.read_text()
        if old := len(list(cache.area("outcomes").glob(f"{session}-*/0"))):
            source = f"trial {trial}" if trial else "an interrupted run; --fresh starts anew"
            ui.say(f"{old} timed rounds are from {source}")
        for number, jobs in enumerate(rounds):
            with ui.progress(
                f"{what}: timing with {method.name}, round {number + 1}/{len(rounds)}"
            ):
                fill = partial(_fill, method, jobs, number)
                kept.append(cache.entry("outcomes", f"{session}-{number}", fill))
            yield [Outcome(kept[-1] / str(index)) for index in range(len(jobs))]
        marker.unlink()
    for path in () if trial else kept:
        shutil.rmtree(path)


DEFAULT_BOOTS = 20


@dataclass(frozen=True)
class Choices:
    """What the user may vary. An empty field means the suite's own default."""

    rule_sets: Sequence[RuleSet] = ()
    counts: Sequence[int] = ()
    syscalls: Sequence[str] = ()
    loginuid: int | None = None
    methods: Sequence[str] = ()
    programs: Sequence[str] = ()

    @property
    def syscall(self) -> str:
        return self.syscalls[0] if self.syscalls else "getpid"

    @property
    def rules(self) -> RuleSet | None:
        """None means the kselftest's own."""
        return self.rule_sets[0] if self.rule_sets else None


@dataclass
class Testbed:
    """What a command measures on, and the account of it that goes into a result.

    Each result needs its own: `dataclasses.replace` gives another with an empty account.
    """

    builder: Builder
    lineup: Lineup
    profile: Profile = kconfig.BENCH
    boots: int = DEFAULT_BOOTS
    """Of each step, where the method is timed."""
    fresh: bool = False
    command: str = ""
    daemons: Sequence[Step] = ()
    """Steps of series for auditd. A job that runs auditd is also run with each of them."""
    host: Host = field(default_factory=hostcheck.describe, init=False)
    booted: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    rule_files: dict[str, RuleFile] = field(default_factory=dict, init=False)
    _assumed: list[str] = field(default_factory=list, init=False)
    _rejected: dict[str, set[Line]] = field(default_factory=dict, init=False)

    def kernels(self, method: Method) -> dict[str, Kernel]:
        """By step. A timed method has the control too."""
        kind = method.profile or self.profile
        built = {step.name: self.builder.build(step, kind) for step in self.lineup.steps}
        self.booted |= {kernel.label: kernel.describe() for kernel in built.values()}
        return built if method.exact else built | {CONTROL: built[BASELINE]}

    def daemon_source(self) -> Source:
        return sources.get(auditd.base_for(self.builder.audit))

    def has_kvm(self) -> bool:
        return kvm_works(self.builder.build(catalog.BASELINE, self.profile))

    def run(
        self, what: str, method: Method, jobs: Sequence[KernelJob]
    ) -> Iterator[tuple[int, int, Outcome]]:
        """Each boot's round, its place in `jobs`, and its outcome."""
        if emulator := method.machine.version(self.builder.arch):
            self.host["qemu"] = emulator
        if any(kernel_job.job.audit_tools for kernel_job in jobs):
            self.host["audit"] = audit.version(self.builder.audit)
        if method.exact:
            for index, kernel_job in enumerate(jobs):
                yield 0, index, count(what, method, kernel_job, fresh=self.fresh)
            return
        taken = timed(what, method, [jobs] * self.boots, fresh=self.fresh)
        for number, outcomes in enumerate(taken):
            yield from ((number, *pair) for pair in enumerate(outcomes))

    def loaded(self, rules: RuleSet, outcome: Outcome) -> loader.Loaded:
        """What became of `rules` in one boot, which must be what became of them in all."""
        loaded = loader.loaded(rules, outcome)
        lines = {remark.line for remark in loaded.rejected}
        if differing := self._rejected.setdefault(rules.name, lines) ^ lines:
            line = min(differing, key=lambda line: line.number)
            raise Error(
                f"{line.place} loads on some kernels only, so they cannot be compared: {line.text}",
                outcome.out / "rules.log",
            )
        if rules.name not in self.rule_files:
            rejected = [str(remark) for remark in loaded.rejected]
            for message in rejected:
                if not any(message in file.rejected for file in self.rule_files.values()):
                    ui.warn(f"not loaded: {message}")
            controls = [f"{line.place}: {line.text}" for line in rules.controls]
            file = RuleFile(rules.name, rules.digest, len(loaded.lines), rejected, controls, [])
            self.rule_files[rules.name] = file
            self._assumed += (f"Assumed: {guess.text}." for guess in guesses(rules))
        return loaded

    def result(self, suite: str, samples: list[Sample]) -> Result:
        return Result(
            suite,
            self.builder.source.base,
            self.command,
            self.host,
            list(self.booted.values()),
            self.lineup.describe(),
            list(dict.fromkeys([*self.lineup.notes, *self._assumed])),
            list(self.rule_files.values()),
            samples,
        )


def taken(outcome: Outcome) -> str:
    """When the boot ended, by the host's clock."""
    ended = (outcome.path / "console.log").stat().st_ctime
    return f"{datetime.fromtimestamp(ended, UTC):%Y-%m-%d %H:%M} UTC"
