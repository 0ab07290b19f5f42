"""Which document each stored result gets."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from auditperf.core import decoding
from auditperf.core.decoding import Incomplete
from auditperf.report import (
    calls,
    counts,
    curves,
    document,
    events,
    labels,
    plots,
    steps,
    style,
    workloads,
)
from auditperf.report.document import Block, Document, Plot, Section
from auditperf.report.table import Table
from auditperf.samples import store
from auditperf.samples.bench import Result, RuleFile
from auditperf.samples.workloads import Run
from auditperf.study import analysis, campaign, perf
from auditperf.study.analysis import Analysis
from auditperf.study.campaign import Campaign
from auditperf.study.perf import Sampled

# For each suite: its tables, and what draws its plot.
_SUITES: dict[str, tuple[Callable[[Any], list[Table]], Callable[[Any, Any], None] | None]] = {
    "steps": (steps.tables, plots.steps),
    "scaling": (counts.scaling, plots.scaling),
    "matching": (counts.matching, None),
    "worst": (counts.worst, None),
    "rulesets": (counts.rulesets, plots.rulesets),
    "calls": (calls.tables, None),
    "programs": (workloads.programs, curves.programs),
    "rate": (workloads.rate, curves.rate),
    "contention": (workloads.contention, None),
    "events": (events.timed, None),
    "intake": (events.intake, None),
    "cold": (workloads.cold, curves.cold),
}


def _rule_notes(files: Sequence[RuleFile]) -> list[str]:
    notes = []
    for file in files:
        skipped = f", {len(file.controls)} control lines not applied" if file.controls else ""
        notes.append(
            f"{file.name}: {file.loaded:,} rules loaded, {len(file.rejected)} not{skipped}."
        )
        notes += [f"Not loaded: {message}" for message in file.rejected] + file.fires
    return notes


def provenance(result: Result | Run) -> Table:
    notes, host = list(result.notes), result.host
    for kernel in result.kernels:
        decoding.require_keys(kernel, "a kernel", "version", "origin", "profile", "compiler")
    if isinstance(result, Result):
        decoding.require_keys(host, "the host", "cpu", "cpus", "virtual")
        dates = "; ".join(
            f"{method} {' to '.join(dict.fromkeys((min(taken), max(taken))))}"
            for method in result.distinct("method")
            for taken in [result.distinct("taken", method=method)]
        )
        machine = f"{host['cpu']}, {host['cpus']} CPUs{', virtual' if host['virtual'] else ''}"
        notes += [*_rule_notes(result.rule_files), f"Taken on {machine}: {dates}."]
    else:
        notes += (labels.state(sample.environment) for sample in result.samples)
    profiles = " and ".join(dict.fromkeys(kernel["profile"] for kernel in result.kernels))
    for kernel in result.kernels[:1]:
        tools = kernel["compiler"] + (f"; audit {host['audit']}" if "audit" in host else "")
        notes.append(
            f"Linux {kernel['version']} from {kernel['origin']}; profile {profiles}; {tools}."
        )
    notes += [f"Command: {result.command}"] * bool(result.command)
    return Table("About this run", [], [], list(dict.fromkeys(notes)))


def _figures(result: Result) -> dict[str, object]:
    """The figures of the tables, as numbers."""
    rows = steps.figures(result) if result.suite == "steps" else []
    for sample in result.samples if result.suite != "steps" else ():
        key = {name: getattr(sample, name) for name in ("step", "case", "syscall", "loginuid")}
        row = {**key, "context": sample.context, "quantity": sample.quantity}
        row["value"] = sample.value if sample.runs else None
        if sample.context and (sample.quantity in ("call", "watched") or result.suite == "calls"):
            row["added"] = result.added(**key, quantity=sample.quantity)
        rows.append(row)
    return {"suite": result.suite, "base": result.base, "rows": rows}


def _suite(result: Result | Run) -> Document:
    if result.suite not in _SUITES:
        raise Incomplete(f"it is from the suite {result.suite!r}, which this auditperf lacks")
    tables, draw = _SUITES[result.suite]
    result.check()
    about = provenance(result)
    blocks: list[Block] = [*tables(result), about]
    if draw:
        blocks.append(Plot(f"{result.suite}.png", "Plot", style.png(partial(draw, result))))
    figures = _figures(result) if isinstance(result, Result) else None
    return Document(result.suite, [Section("", blocks)], figures)


def side_by_side(runs: Sequence[perf.StatRun]) -> Document:
    name = "perf-stat" if len(runs) > 1 else "report"
    return Document(name, [Section("", [perf.counters_table(runs)])])


def view(stored: store.Stored) -> Document:
    match stored:
        case Result() | Run():
            return _suite(stored)
        case Campaign():
            return campaign.document(stored)
        case perf.StatRun():
            return side_by_side([stored])
        case Sampled():
            return Document("report", [Section("", [perf.sampled_table([stored])])])
        case Analysis():
            stored.check()
            return analysis.view(stored)


def load(path: Path, kind: type[Run | Analysis] | None = None) -> Document:
    """`kind` says what a file holds, whatever its name."""
    stored = store.load(path, kind) if kind else store.load_any(path)
    with decoding.using(path):
        return view(stored)


def make(path: Path, directory: Path, kind: type[Run | Analysis] | None = None) -> None:
    """Print the tables of the result at `path`, and write its report into `directory`."""
    document.write(load(path, kind), directory)
