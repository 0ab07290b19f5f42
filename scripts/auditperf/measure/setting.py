"""What a command measures on, and the account of it that goes into each result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from auditperf.build import kconfig
from auditperf.build.kconfig import Profile
from auditperf.build.kernel import Builder, Kernel
from auditperf.core import hostcheck
from auditperf.core.errors import Error
from auditperf.guest import audit, loader
from auditperf.guest.job import Outcome
from auditperf.measure import rounds
from auditperf.measure.lineup import Lineup
from auditperf.measure.methods import Method
from auditperf.measure.rounds import Entrant
from auditperf.rulefile import Line, RuleSet
from auditperf.samples.records import BASELINE, CONTROL, Host

DEFAULT_BOOTS = 20


@dataclass
class Setting:
    """One for each result: `dataclasses.replace` gives another with an empty account."""

    builder: Builder
    lineup: Lineup
    profile: Profile = kconfig.BENCH
    boots: int = DEFAULT_BOOTS
    """Of each step, where the method is timed."""
    fresh: bool = False
    command: str = ""
    host: Host = field(default_factory=hostcheck.describe, init=False)
    booted: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    _rejected: dict[str, set[Line]] = field(default_factory=dict, init=False)

    def kernels(self, method: Method) -> dict[str, Kernel]:
        """By step. A timed method has the control too."""
        kind = method.profile or self.profile
        built = {step.name: self.builder.build(step, kind) for step in self.lineup.steps}
        self.booted |= {kernel.label: kernel.describe() for kernel in built.values()}
        return built if method.exact else built | {CONTROL: built[BASELINE]}

    def run(
        self, what: str, method: Method, entrants: Sequence[Entrant]
    ) -> Iterator[tuple[int, int, Outcome]]:
        """Each boot's round, its place in `entrants`, and its outcome."""
        if emulator := method.machine.version():
            self.host["qemu"] = emulator
        if any(entrant.job.audit_tools for entrant in entrants):
            self.host["audit"] = audit.version(self.builder.audit)
        if method.exact:
            for index, entrant in enumerate(entrants):
                yield 0, index, rounds.count(what, method, entrant, fresh=self.fresh)
            return
        taken = rounds.timed(what, method, [entrants] * self.boots, fresh=self.fresh)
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
        return loaded
