"""Runs each part of the analysis, and adds what it finds to an Analysis."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf import cache, kconfig, kernel, perfstat, series, ui
from auditperf.analyze import codegen, disassembly, layout, objects, profile, skew
from auditperf.analyze.plugin import Counts
from auditperf.analyze.stored import Analysis, Compiled, Cost, Layout
from auditperf.bench import methods
from auditperf.bench.lineup import Builder
from auditperf.guest.machine import Machine
from auditperf.guest.qemu import kvm_works
from auditperf.kconfig import Profile
from auditperf.kernel import Kernel
from auditperf.rulefile import loader
from auditperf.series import BASELINE, Step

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
            for name, content in series.patched_files(builder.source.path, step.patches).items()
        ),
    )


@dataclass(frozen=True)
class Collector:
    analysis: Analysis
    builder: Builder
    steps: Sequence[Step]
    rules: profile.Rules

    def _build(self, step: Step, kind: Profile = kconfig.BENCH) -> Kernel:
        built = self.builder.build(step, kind)
        if (described := built.describe()) not in self.analysis.kernels:
            self.analysis.kernels.append(described)
        return built

    def _objects(self, step: Step, compiler: str) -> list[Path]:
        kind = replace(kconfig.BENCH, compiler=compiler, user_config=self.builder.config)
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
            structs = layout.read(self._objects(step, self.builder.compiler))
            self.analysis.layouts.append(Layout(step.name, structs))

    def code(self, compilers: Sequence[str]) -> None:
        for compiler in compilers:
            version = kernel.compiler_version(compiler)
            for step in self.steps:
                code = codegen.examine([disassembly.read(o) for o in self._objects(step, compiler)])
                self.analysis.compiled.append(Compiled(step.name, version, code))

    def counts(self, steps: Sequence[Step], syscalls: Sequence[str]) -> None:
        real = self._has_counters()
        for step in steps:
            built = self._build(step)
            profiles = profile.measure(built, self.rules, syscalls, self.analysis.caches)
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
        for step in self._compared():
            built = self._build(step)
            with ui.progress(f"forcing placements in {built.label}"):
                for placement in skew.FORCED:
                    found = skew.forced(built, self.rules, placement, self.analysis.caches)
                    self.analysis.forced.append(found)

    def timing(self, boots: int, trial: int) -> None:
        method = methods.KVM if self._has_counters() else methods.UML
        self.analysis.timed_by = method.name
        kernels = [self._build(step, method.profile) for step in self._compared()]
        plan = [(skew.CHURN, seed) for seed in range(1, boots + 1)]
        plan += [(how, seed) for how in skew.FORCED for seed in range(min(boots, FORCED_BOOTS))]
        # A busy spell on the host must hit every kernel and placement alike.
        random.Random(0).shuffle(plan)
        with ui.progress(f"timing {len(plan) * len(kernels)} boots (trial {trial})"):
            for placement, seed in plan:
                for built in kernels:
                    found = skew.boot(method.machine, built, self.rules, placement, seed, trial)
                    self.analysis.boots.append(found)


def hardware(
    machine: Machine, built: Kernel, rules: profile.Rules, syscall: str, *options: str
) -> dict[str, float | None]:
    """`perf stat -d` for one call, or nothing if the guest turns out to have no counters."""
    arguments = ["--", "--syscall", syscall, *options]
    if isinstance(rules, int):
        job = perfstat.job([*arguments, "--rules", str(rules)])
    else:
        job = loader.under(rules, perfstat.job([*arguments, "--live"]))
    result = perfstat.load(machine.cached(built, job).out / "result")
    return {name: result.figure(name) for name in perfstat.FIGURES} if result.figure("IPC") else {}
