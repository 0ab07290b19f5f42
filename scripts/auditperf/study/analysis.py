"""The result of `analyze`: how each part of it is measured, and the report that joins them."""

import random
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from auditperf.bench import engine, profile, published
from auditperf.bench.plugin import Geometry, Symbols
from auditperf.bench.result import KINDS, Host, StepInfo
from auditperf.core import cache, document
from auditperf.core.decoding import require, require_keys
from auditperf.core.document import Document, Listing, Section, Table
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.build import Builder, Kernel
from auditperf.kernel.guest.qemu import kvm_works
from auditperf.kernel.kconfig import Profile
from auditperf.series import plan
from auditperf.series.catalog import BASELINE, Step, StepName
from auditperf.study import codegen, costs, layout, objects, placement, skew
from auditperf.study.costs import Cost
from auditperf.study.placement import CHURN, FORCED, Boot, Forced

FORCED_BOOTS = 8
_MOST_PLACED = 500
_PMUS = Path("/sys/bus/event_source/devices")


@dataclass
class Analysis:
    FORMAT: ClassVar = 1
    HOLDS: ClassVar = "a result of `auditperf analyze`"
    file_name: ClassVar = "raw.json"

    base: str
    inputs: str
    """A digest of the source, patches, config, compiler and rules."""
    commands: list[str]
    rules: str
    host: Host
    caches: list[Geometry]
    steps: list[StepInfo]
    notes: list[str]
    timed_by: str = ""
    kernels: list[dict[str, str]] = field(default_factory=list)
    layouts: list[layout.Layout] = field(default_factory=list)
    compiled: list[codegen.Compiled] = field(default_factory=list)
    alignments: list[codegen.Alignment] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    forced: list[Forced] = field(default_factory=list)
    boots: list[Boot] = field(default_factory=list)

    def placements(self) -> skew.Placements:
        first, cpu = self.steps[0].name, str(self.host["cpu"])
        return skew.Placements(self.boots, self.forced, self.caches, first, self.timed_by, cpu)

    def check(self) -> None:
        """What the report takes for granted."""
        require(self.steps, "it has no step")
        require_keys(self.host, "the host", "cpu", "virtual", "system")
        for booted in self.kernels:
            require_keys(booted, "a kernel", "step", "profile", "version", "compiler", "build")
        for found in self.layouts:
            require(all(s.members for s in found.structs), "a structure has no member")
        first, names = self.steps[0].name, {step.name for step in self.steps}
        for syscall in {cost.syscall for cost in self.costs}:
            steps = {cost.step for cost in self.costs if cost.syscall == syscall}
            require(first in steps, f"it has no count of {syscall} on {first}")
        for each in self.compiled:
            steps = {other.step for other in self.compiled if other.compiler == each.compiler}
            require(first in steps and steps <= names, f"{each.compiler} compiled other steps")
            require(not each.code.loop or each.code.loop.lines, "a loop has no instruction")
        for forced in self.forced:
            require(self.caches and forced.counts.misses, "a placement has no modelled cache")
        require(not self.boots or self.timed_by in KINDS, "it does not say how it was timed")
        for boot in self.boots:
            require(boot.ns and boot.calls, f"a boot of {boot.step} has no run")
        for step in {boot.step for boot in self.boots}:
            placements = {boot.placement for boot in self.boots if boot.step == step}
            require(placements >= {CHURN, *FORCED}, f"{step} was not timed in every placement")


# Where each part keeps what it found.
PARTS = {
    "layout": "layouts",
    "code": "compiled",
    "jumps": "alignments",
    "counts": "costs",
    "placement": "forced",
    "timing": "boots",
}


def extend(old: Analysis, new: Analysis, parts: Sequence[str]) -> Analysis:
    """`old` without `parts`, for the run that `new` describes to measure them."""
    for name in ("base", "inputs", "caches", "host"):
        if getattr(old, name) != getattr(new, name):
            raise Error(f"the stored analysis differs from this run in its {name}; drop --keep")
    kept = replace(old, commands=list(dict.fromkeys(old.commands + new.commands)))
    for part in parts:
        setattr(kept, PARTS[part], [])
    return kept


def check_possible(parts: list[str], compilers: list[str], rules: profile.Rules) -> None:
    tools = {"layout": ["pahole"], "code": ["objdump", *compilers], "jumps": ["objdump"]}
    if absent := [t for part in parts for t in tools.get(part, ()) if not shutil.which(t)]:
        raise Error(
            f"this machine lacks {', '.join(absent)}; install that, or use --part or --compiler"
        )
    count = rules if isinstance(rules, int) else len(rules.lines)
    if {"placement", "timing"} & set(parts) and not 0 < count <= _MOST_PLACED:
        raise Error(
            f"placement and timing take 1 to {_MOST_PLACED} rules, not {count:,}; "
            "use --part layout code jumps counts"
        )


def inputs(builder: Builder, steps: Sequence[Step], rules: profile.Rules, kind: Profile) -> str:
    """What two runs must share if their parts are to stand in one report."""
    digest = cache.digest(
        builder.source.id,
        build.compiler_version(builder.compiler),
        builder.config.read_bytes() if builder.config else "",
        str(rules) if isinstance(rules, int) else rules.digest,
        *(step.name for step in steps),
        *(
            name.encode() + (content or b"")
            for step in steps
            for name, content in plan.patched_files(builder.source.path, step.patches).items()
        ),
    )
    return digest if kind == kconfig.BENCH else f"{digest}+{kind.name}"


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
        return list({StepName.parse(step.name).series: step for step in self.steps}.values())

    def _compared(self) -> list[Step]:
        """Placement takes many boots, so it is tried on the first and the last step only."""
        return list(dict.fromkeys([self.steps[0], self.steps[-1]]))

    def _has_counters(self) -> bool:
        return any(_PMUS.glob("cpu*")) and kvm_works(self._build(BASELINE))

    def add_layout(self) -> None:
        for step in self._ends():
            structs = layout.structs_in(self._objects(step, self.builder.compiler))
            self.analysis.layouts.append(layout.Layout(step.name, structs))

    def add_code(self, compilers: Sequence[str]) -> None:
        for compiler in compilers:
            version = build.compiler_version(compiler)
            for step in self.steps:
                listings = [objects.disassemble(path) for path in self._objects(step, compiler)]
                code = codegen.examine(listings)
                self.analysis.compiled.append(codegen.Compiled(step.name, version, code))

    def add_jumps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            linked = Symbols((self._build(step).path / "System.map").read_text()).addresses
            functions = objects.disassemble(self._objects(step, self.builder.compiler)[0])
            found = codegen.on_boundaries(functions, linked)
            self.analysis.alignments.append(codegen.Alignment(step.name, found))

    def add_counts(self, steps: Sequence[Step], syscalls: Sequence[str]) -> None:
        caches, has_pmu = self.analysis.caches, self._has_counters()
        for built in map(self._build, steps):
            self.analysis.costs += costs.count(built, self.rules, syscalls, caches, has_pmu)

    def add_placement(self) -> None:
        for built in map(self._build, self._compared()):
            for how in FORCED:
                forced = placement.forced(built, self.rules, how, self.analysis.caches)
                self.analysis.forced.append(forced)

    def add_timing(self, boots: int, trial: int) -> None:
        method = engine.KVM if self._has_counters() else engine.UML
        self.analysis.timed_by = method.name
        kernels = [self._build(step, method.profile) for step in self._compared()]
        order = [(CHURN, seed) for seed in range(1, boots + 1)]
        order += [(how, seed) for how in FORCED for seed in range(min(boots, FORCED_BOOTS))]
        # Every round must have its share of each placement.
        random.Random(0).shuffle(order)
        self.analysis.boots += placement.timed(method, kernels, self.rules, order, trial)


def _summary(analysis: Analysis) -> Section:
    notes = list(analysis.notes)
    if analysis.boots:
        notes.append(analysis.placements().timing_note())
    rows = list(costs.findings(analysis.costs, analysis.steps[0].name))
    rows += codegen.findings(analysis.steps, analysis.compiled, analysis.alignments)
    rows += skew.findings(analysis.placements())
    table = Table("Findings", ["what", "result", "how"], rows, notes, text_columns=3)
    intro = f"Under {analysis.rules}. {published.SOURCE}"
    return Section("Summary", [intro, table] if rows else [intro])


def _provenance(analysis: Analysis) -> Section:
    fields = ["step", "profile", "version", "compiler", "build"]
    rows = [[booted[name] for name in fields] for booted in analysis.kernels]
    host = analysis.host
    machine = "a virtual machine" if host["virtual"] else "a machine"
    text = f"On {machine} with {host['cpu']} and {host['system']}."
    table = Table("Kernels booted", fields, rows, text_columns=len(fields))
    command = Listing("Commands", "\n".join(analysis.commands))
    return Section("How it was made", [text, command, *([table] if rows else [])])


def view(analysis: Analysis) -> Document:
    title = f"Why an audited syscall costs what it does on Linux {analysis.base}"
    placed = analysis.placements()
    sections = [
        _summary(analysis),
        layout.section(analysis.layouts, analysis.caches),
        codegen.section(analysis.steps, analysis.compiled, analysis.alignments),
        Section("Counters", [*costs.counter_tables(analysis.costs, analysis.caches, placed.cpu)]),
        skew.section(placed),
        Section("Where the time goes", [*costs.function_blocks(analysis.costs)]),
        _provenance(analysis),
    ]
    parts = [section for section in sections if section.blocks]
    correlations = [
        {"step": step, "of": [a, b], **(asdict(found) if found else {})}
        for step, a, b, found in placed.correlations()
    ]
    figures = {"title": title, "correlations": correlations, "sections": document.plain(parts)}
    return Document("report", parts, figures, title)
