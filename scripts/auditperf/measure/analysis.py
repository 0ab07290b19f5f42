"""Runs each part of the analysis, and adds what it finds to an Analysis."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.build import kconfig, kernel
from auditperf.build.kconfig import Profile
from auditperf.build.kernel import Builder, Kernel
from auditperf.core import cache
from auditperf.guest import loader, places, selftest
from auditperf.guest.machine import Machine
from auditperf.guest.qemu import kvm_works
from auditperf.measure import codegen, disassembly, methods, objects, profile, skew
from auditperf.samples import perfstat
from auditperf.samples.analysis import Alignment, Analysis, Compiled, Cost, Layout
from auditperf.samples.counts import Counts
from auditperf.samples.placement import CHURN, FORCED
from auditperf.samples.symbols import Symbols
from auditperf.source import plan
from auditperf.source.series import BASELINE, Step

FORCED_BOOTS = 8
_PMUS = Path("/sys/bus/event_source/devices")


def inputs(builder: Builder, steps: Sequence[Step], rules: profile.Rules) -> str:
    """What two runs must share if their parts are to stand in one report."""
    return cache.digest(
        builder.source.id,
        kernel.compiler_version(builder.compiler),
        builder.config.read_bytes() if builder.config else "",
        str(rules) if isinstance(rules, int) else rules.digest,
        *(step.name for step in steps),
        *(
            name.encode() + (content or b"")
            for step in steps
            for name, content in plan.patched_files(builder.source.path, step.patches).items()
        ),
    )


@dataclass(frozen=True)
class Collector:
    analysis: Analysis
    builder: Builder
    steps: Sequence[Step]
    rules: profile.Rules
    kind: Profile = kconfig.BENCH

    def _build(self, step: Step, kind: Profile | None = None) -> Kernel:
        built = self.builder.build(step, kind or self.kind)
        if (described := built.describe()) not in self.analysis.kernels:
            self.analysis.kernels.append(described)
        return built

    def _objects(self, step: Step, compiler: str) -> list[Path]:
        kind = replace(self.kind, compiler=compiler, user_config=self.builder.config)
        debug = compiler == self.builder.compiler and step in self._ends()
        return objects.compile_step(self.builder.source, step, kind, debug=debug)

    def _ends(self) -> list[Step]:
        """The baseline, and the last step of each series."""
        return list({step.name.partition("/")[0]: step for step in self.steps}.values())

    def _compared(self) -> list[Step]:
        """Placement takes many boots, so it is tried on the first and the last step only."""
        return list(dict.fromkeys([self.steps[0], self.steps[-1]]))

    def _has_counters(self) -> bool:
        return any(_PMUS.glob("cpu*")) and kvm_works(self._build(BASELINE))

    def layout(self) -> None:
        for step in self._ends():
            structs = objects.structs(self._objects(step, self.builder.compiler))
            self.analysis.layouts.append(Layout(step.name, structs))

    def code(self, compilers: Sequence[str]) -> None:
        for compiler in compilers:
            version = kernel.compiler_version(compiler)
            for step in self.steps:
                code = codegen.examine([disassembly.read(o) for o in self._objects(step, compiler)])
                self.analysis.compiled.append(Compiled(step.name, version, code))

    def jumps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            linked = Symbols((self._build(step).path / "System.map").read_text()).addresses
            functions = disassembly.read(self._objects(step, self.builder.compiler)[0])
            found = codegen.on_boundaries(functions, linked)
            self.analysis.alignments.append(Alignment(step.name, found))

    def counts(self, steps: Sequence[Step], syscalls: Sequence[str]) -> None:
        real = self._has_counters()
        for step in steps:
            built = self._build(step)
            profiles, outcome = profile.measure(built, self.rules, syscalls, self.analysis.caches)
            if not isinstance(self.rules, int):
                loader.loaded(self.rules, outcome).warn()
            for syscall, found in profiles.items():
                audited, bare = found.audited.functions(), found.unaudited.functions()
                added = {
                    name: audited.get(name, Counts()).instructions
                    - bare.get(name, Counts()).instructions
                    for name in audited | bare
                }
                cost = Cost(
                    step.name,
                    syscall,
                    found.audited.total,
                    found.unaudited.total,
                    found.audited.agreeing,
                    {name: count for name, count in added.items() if count},
                    hardware(methods.KVM.machine, built, self.rules, syscall) if real else {},
                )
                self.analysis.costs.append(cost)

    def placement(self) -> None:
        for built in map(self._build, self._compared()):
            caches = self.analysis.caches
            self.analysis.forced += (skew.forced(built, self.rules, how, caches) for how in FORCED)

    def timing(self, boots: int, trial: int) -> None:
        method = methods.KVM if self._has_counters() else methods.UML
        self.analysis.timed_by = method.name
        kernels = [self._build(step, method.profile) for step in self._compared()]
        order = [(CHURN, seed) for seed in range(1, boots + 1)]
        order += [(how, seed) for how in FORCED for seed in range(min(boots, FORCED_BOOTS))]
        # Every round must have its share of each placement.
        random.Random(0).shuffle(order)
        self.analysis.boots += skew.timed(method, kernels, self.rules, order, trial)


def hardware(
    machine: Machine, built: Kernel, rules: profile.Rules, syscall: str, *options: str
) -> dict[str, float | None]:
    """`perf stat -d` for one call, or nothing if the guest turns out to have no counters."""
    arguments = ["--", "--syscall", syscall, *options]
    if isinstance(rules, int):
        job = selftest.under_perf([*arguments, "--rules", str(rules)])
    else:
        job = loader.under(rules, selftest.under_perf([*arguments, "--live"]))
    result = perfstat.load(machine.cached(built, places.staged(built, job)).out / "result")
    return {name: result.figure(name) for name in perfstat.FIGURES} if result.figure("IPC") else {}
