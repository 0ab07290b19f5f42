"""Puts the sections together, under a summary."""

from collections.abc import Iterator
from dataclasses import asdict

from auditperf.report import document, study
from auditperf.report.analysis import boots, code, costs, placement, structures
from auditperf.report.document import Document, Listing, Section
from auditperf.report.table import Table
from auditperf.samples import loops
from auditperf.samples.analysis import Analysis


def _findings(analysis: Analysis) -> Iterator[list[str]]:
    first = analysis.steps[0].name
    for syscall, found in costs.by_syscall(analysis).items():
        ends = {cost.step.partition("/")[0]: costs.merged(cost) for cost in found}
        totals = ", ".join(f"{added.total():,} on {name}" for name, added in ends.items())
        top = "".join(f"; {n:,} of {first}'s are in {f}" for f, n in ends[first].most_common(1))
        yield [f"instructions added to {syscall}", f"{totals}{top}", "counted"]
    for compiler, codes in code.by_compiler(analysis).items():
        lengths = [f"{len(c.loop.lines)} on {step}" for step, c in codes.items() if c.loop]
        text = f"instructions for each skipped rule: {', '.join(lengths) or 'no walk'}"
        for step in list(codes)[1:]:
            verdict = loops.verdict(codes[code.before(analysis, step)], codes[step])
            if verdict in (loops.NOTHING, loops.REMOVES):
                text += f"; {step} {verdict}"
        yield ["the walk", text, compiler]
    if analysis.alignments:
        steps = ", ".join(found.step for found in analysis.alignments if found.jumps)
        yield ["a jump of the walk on a 32-byte boundary", steps or "no step", "linked kernels"]
    for step in dict.fromkeys(forced.step for forced in analysis.forced):
        misses = (f"{f.counts.misses[0]} {f.placement}" for f in analysis.forced if f.step == step)
        how = f"modelled, {analysis.caches[0].name}"
        yield [f"L1d misses by placement, {step}", ", ".join(misses), how]
    for step in boots.timed_steps(analysis):
        change = placement.worst_against_best(analysis, step).text()
        yield [f"worst against best placement, {step}", f"ns: {change}", "timed"]
    for (step, *pair), r in placement.correlations(analysis).items():
        if r and pair == ["time", "spread"]:
            text = f"Pearson {r.pearson:+.2f} [{r.interval[0]:+.2f}, {r.interval[1]:+.2f}]"
            yield [f"time against spread, {step}", f"{text} over {r.n} boots", "timed"]


def _summary(analysis: Analysis) -> Section:
    notes = [*analysis.notes, *([placement.timing_note(analysis)] if analysis.boots else [])]
    rows = list(_findings(analysis))
    table = Table("Findings", ["what", "result", "how"], rows, notes, text_columns=3)
    intro = f"Under {analysis.rules}. {study.SOURCE}"
    return Section("Summary", [intro, table] if rows else [intro])


def _provenance(analysis: Analysis) -> Section:
    fields = ["step", "profile", "version", "compiler", "build"]
    rows = [[kernel[name] for name in fields] for kernel in analysis.kernels]
    host = analysis.host
    machine = "a virtual machine" if host["virtual"] else "a machine"
    text = f"On {machine} with {host['cpu']} and {host['system']}."
    table = Table("Kernels booted", fields, rows, text_columns=len(fields))
    command = Listing("Commands", "\n".join(analysis.commands))
    return Section("How it was made", [text, command, *([table] if rows else [])])


def sections(analysis: Analysis) -> list[Section]:
    found = [
        _summary(analysis),
        *([structures.section(analysis)] if analysis.layouts else []),
        code.section(analysis),
        costs.counters(analysis),
        placement.section(analysis),
        costs.functions(analysis),
        _provenance(analysis),
    ]
    return [section for section in found if section.blocks]


def view(analysis: Analysis) -> Document:
    title = f"Why an audited syscall costs what it does on Linux {analysis.base}"
    parts = sections(analysis)
    correlations = [
        {"step": step, "of": [a, b], **(asdict(found) if found else {})}
        for (step, a, b), found in placement.correlations(analysis).items()
    ]
    figures = {"title": title, "correlations": correlations, "sections": document.plain(parts)}
    return Document("report", parts, figures, title)
