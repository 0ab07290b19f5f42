"""Finds the suites, runs them, and makes their reports.

A suite is a module of this folder that defines `SUITE`. Its name is its file's name, and the
first line of its docstring stands in --help.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from auditperf.bench import plots, store, workload
from auditperf.bench.engine import ICOUNT, Choices, Testbed
from auditperf.bench.profile import PLAIN
from auditperf.bench.result import Result, RuleFile
from auditperf.core import decoding, document
from auditperf.core.decoding import Incomplete, require_keys
from auditperf.core.document import Block, Document, Plot, Section, Table
from auditperf.core.errors import Error

ONE, SEVERAL = "one", "several"


def sample_figures(
    result: Result, added: Sequence[str] = ("call", "watched")
) -> list[dict[str, object]]:
    """Each sample as a number, and for the quantities in `added`, what audit adds."""
    rows = []
    for sample in result.samples:
        key = {name: getattr(sample, name) for name in ("step", "case", "syscall", "loginuid")}
        row = {**key, "context": sample.context, "quantity": sample.quantity}
        row["value"] = sample.value if sample.runs else None
        if sample.context and sample.quantity in added:
            row["added"] = result.added(**key, quantity=sample.quantity)
        rows.append(row)
    return rows


@dataclass(frozen=True)
class Suite:
    command: Literal["bench", "workloads"]
    measure: Callable[[Testbed, Choices], Result]
    tables: Callable[[Result], list[Table]]
    plot: Callable[[Result, plots.Figure], None] | None = None
    takes: Mapping[str, str] = field(default_factory=dict)
    """Of the options that not every suite of its command takes: ONE value, or SEVERAL."""
    figures: Callable[[Result], list[dict[str, object]]] = sample_figures
    """For the JSON form that a suite of `bench` has."""
    syscalls: Sequence[str] = PLAIN
    of_rule_files: bool = False
    """Then it measures with and without a login uid, and by default on the production profile."""
    each_up_to: int = 0
    """A series of up to so many patches is measured patch by patch."""
    with_peers: bool = False
    """Whether the default series include the peers."""
    check_choices: Callable[[Choices, str], None] | None = None
    """Refuses choices, on the profile of that name, before any source is unpacked."""
    check_testbed: Callable[[Testbed, Choices], None] | None = None
    """Refuses a kernel or a host before any suite has measured."""
    also: Callable[[Testbed, Choices], Result] | None = None
    """Gives a second result to store."""


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def find(command: str | None = None) -> dict[str, Suite]:
    """All suites, or those of one command."""
    found = {file.name: _module(file.name).SUITE for file in pkgutil.iter_modules(__path__)}
    return {name: suite for name, suite in found.items() if command in (None, suite.command)}


def describe(command: str) -> str:
    return " ".join(
        f"{name}: {str(_module(name).__doc__).splitlines()[0]}" for name in find(command)
    )


def taking(command: str, option: str) -> dict[str, str]:
    """The suites that take `option`, and how many values each takes."""
    return {name: s.takes[option] for name, s in find(command).items() if option in s.takes}


def check_options(chosen: Sequence[str], values: Mapping[str, Any]) -> None:
    """Every chosen suite of `bench` must take each option that was given."""
    known = find("bench")
    for option, value in values.items():
        takers = taking("bench", option)
        # Every suite counts.
        if value is None or (option, value) == ("--method", [ICOUNT.name]):
            continue
        for name in chosen:
            if name not in takers:
                raise Error(f"{option} is for --suite {' or '.join(takers)}, not {name}")
            if isinstance(value, list) and len(value) > 1 and takers[name] == ONE:
                other = next(other for other, number in takers.items() if number == SEVERAL)
                raise Error(f"--suite {name} takes one {option}; --suite {other} takes several")
    for syscall in values["--syscall"] or ():
        if any(syscall not in known[name].syscalls for name in chosen):
            able = (name for name, suite in known.items() if syscall in suite.syscalls)
            raise Error(f"--syscall {syscall} is for --suite {' or '.join(able)}")


def measure(testbeds: Mapping[str, Testbed], choices: Choices, out: Path) -> None:
    """Run each suite that `testbeds` names, and store its result and its report in `out`."""
    known = find()
    for name, testbed in testbeds.items():
        if check := known[name].check_testbed:
            check(testbed, choices)
    for name, testbed in testbeds.items():
        if also := known[name].also:
            publish(also(testbed, choices), out)
        publish(replace(known[name].measure(testbed, choices), suite=name), out)


def publish(result: Result, out: Path) -> None:
    with decoding.using(store.save(result, out)):
        document.write(view(result), out)


def _rule_notes(files: Sequence[RuleFile]) -> list[str]:
    notes = []
    for file in files:
        skipped = f", {len(file.controls)} control lines not applied" if file.controls else ""
        notes.append(
            f"{file.name}: {file.loaded:,} rules loaded, {len(file.rejected)} not{skipped}."
        )
        notes += [f"Not loaded: {message}" for message in file.rejected] + file.fires
    return notes


def provenance(result: Result) -> Table:
    notes, host = [*result.notes, *_rule_notes(result.rule_files)], result.host
    for built in result.kernels:
        require_keys(built, "a kernel", "version", "origin", "profile", "compiler")
    if any(result.distinct("taken")):
        require_keys(host, "the host", "cpu", "cpus", "virtual")
        dates = "; ".join(
            f"{method} {' to '.join(dict.fromkeys((min(taken), max(taken))))}"
            for method in result.distinct("method")
            for taken in [result.distinct("taken", method=method)]
        )
        machine = f"{host['cpu']}, {host['cpus']} CPUs{', virtual' if host['virtual'] else ''}"
        notes.append(f"Taken on {machine}: {dates}.")
    if result.of_workload:
        notes += (workload.state(sample.environment) for sample in result.samples)
    profiles = " and ".join(dict.fromkeys(built["profile"] for built in result.kernels))
    for built in result.kernels[:1]:
        tools = built["compiler"] + (f"; audit {host['audit']}" if "audit" in host else "")
        notes.append(
            f"Linux {built['version']} from {built['origin']}; profile {profiles}; {tools}."
        )
    if result.command:
        notes.append(f"Command: {result.command}")
    return Table("About this run", [], [], list(dict.fromkeys(notes)))


def view(result: Result) -> Document:
    result.check()
    name, command = result.suite, "workloads" if result.of_workload else "bench"
    if not (suite := find(command).get(name)):
        raise Incomplete(f"it is from the suite {name!r}, which this auditperf lacks")
    about = provenance(result)  # It checks the kernels, which the tables name.
    blocks: list[Block] = [*suite.tables(result), about]
    if suite.plot:
        blocks.append(Plot(f"{name}.png", "Plot", plots.png(partial(suite.plot, result))))
    if command == "workloads":
        return Document(name, [Section("", blocks)])
    figures = {"suite": name, "base": result.base, "rows": suite.figures(result)}
    return Document(name, [Section("", blocks)], figures)
