"""The section on generated code."""

from collections.abc import Iterator, Mapping

from auditperf.report.document import Block, Listing, Section
from auditperf.report.table import Table
from auditperf.samples import loops
from auditperf.samples.analysis import Analysis
from auditperf.samples.loops import Code, Loop

_NAMED = 4
_NOTES = (
    "One iteration is the path of a rule whose mask does not cover the syscall.",
    "The objects are kernel/auditsc.o and, where it exists, kernel/audit_index.o.",
)


def by_compiler(analysis: Analysis) -> dict[str, dict[str, Code]]:
    found: dict[str, dict[str, Code]] = {}
    for compiled in analysis.compiled:
        found.setdefault(compiled.compiler, {})[compiled.step] = compiled.code
    return found


def before(analysis: Analysis, step: str) -> str:
    """The step with one patch less, or the baseline if that was not analysed."""
    previous = {info.name: info.previous for info in analysis.steps}
    return previous[step] if previous[step] in previous else analysis.steps[0].name


def _facts(code: Code) -> list[str]:
    clones = ", ".join(code.clones) or "none"
    if not (loop := code.loop):
        return ["not recognised" if code.walks else "no walk of the list", clones, *["-"] * 6]
    return [
        loop.function,
        clones,
        loop.ends_on,
        "taken" if loop.mask_taken else "not taken",
        *map(str, (len(loop.lines), loop.loads, loop.branches, loop.taken)),
    ]


def _changes(old: Code, new: Code) -> str:
    def size(code: Code, name: str) -> int:
        return code.functions[name].instructions if name in code.functions else 0

    names = sorted(loops.changed(old, new), key=lambda n: -abs(size(new, n) - size(old, n)))
    named = [f"{name} {size(old, name)} → {size(new, name)}" for name in names[:_NAMED]]
    return "; ".join(named + [f"{len(names) - _NAMED} more"] * (len(names) > _NAMED))


def _listing(loop: Loop) -> str:
    width = max(len(line.text) for line in loop.lines)
    lines = (f"{x.text:{width}}  ; {x.note}" if x.note else x.text for x in loop.lines)
    return "\n".join(lines)


def _blocks(analysis: Analysis, compiler: str, codes: Mapping[str, Code]) -> Iterator[Block]:
    columns = ["step", "loop is in", ".constprop clone", "ends on", "branch to skip a rule"]
    columns += ["instructions", "loads", "branches", "taken"]
    rows = [[step, *_facts(code)] for step, code in codes.items()]
    yield Table(f"One iteration: {compiler}", columns, rows, _NOTES, text_columns=5)

    rows = []
    for info in analysis.steps[1:]:
        against = before(analysis, info.name)
        old, new = codes[against], codes[info.name]
        title = info.title if against == info.previous else "all patches up to this one"
        rows.append([info.name, title, loops.verdict(old, new), _changes(old, new)])
    if rows:
        columns = ["step", "patch", "effect", "functions changed (instructions)"]
        yield Table(f"What each patch does: {compiler}", columns, rows, text_columns=4)

    for step, code in codes.items():
        if code.loop and (
            step == analysis.steps[0].name or code.loop != codes[before(analysis, step)].loop
        ):
            yield Listing(f"The loop at {step}: {compiler}", _listing(code.loop))


def _boundaries(analysis: Analysis) -> Table:
    rows = [
        [found.step, "no loop found" if found.jumps is None else ", ".join(found.jumps) or "none"]
        for found in analysis.alignments
    ]
    notes = [
        "With the microcode for Intel's JCC erratum, cores from Skylake to Cascade Lake keep such "
        "a jump out of their cache of decoded instructions. That can outweigh a patch.",
        "A compare counts as part of the jump that it fuses with. The addresses are those of "
        "these linked kernels, and any other change to the config or the code can move them.",
    ]
    title = "Jumps in one iteration that cross or end on a 32-byte boundary"
    return Table(title, ["step", "jumps"], rows, notes, text_columns=2)


def section(analysis: Analysis) -> Section:
    compilers = by_compiler(analysis).items()
    blocks = [block for each in compilers for block in _blocks(analysis, *each)]
    if analysis.alignments:
        blocks.append(_boundaries(analysis))
    return Section("Generated code", blocks)
