"""Real programs (perf bench, dd, tar and make), counted, with the error of `estimate`."""

import shlex
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.bench import engine, load, plots, prices, probes, workload
from auditperf.bench.engine import ICOUNT, Choices, KernelJob, Testbed
from auditperf.bench.probes import TIMEOUT, Boot, Probe, ProbePlan
from auditperf.bench.profile import PLAIN
from auditperf.bench.result import BASELINE, NO_CONTEXT, STUDY_RULES, Result, Sample
from auditperf.bench.suites import SEVERAL, Suite
from auditperf.core.decoding import Incomplete, only, require, require_keys
from auditperf.core.document import Table, percent, printable
from auditperf.core.errors import Error
from auditperf.kernel.guest import places, programs
from auditperf.kernel.guest.job import Job, Outcome

_RUNS = 5
_DIRECTORIES = _FILES_IN_EACH = 20


@dataclass(frozen=True)
class Program:
    name: str
    command: str
    package: str | None = None
    rule: str = ""
    """The fields of one more exit rule. A real auditd then writes the records to its log."""
    prepare: str = ""
    """Shell to run first, which is not counted."""

    @property
    def path(self) -> Path:
        return programs.find(shlex.split(self.command)[0], self.package)


def known() -> dict[str, Program]:
    table = tomllib.loads((workload.DIRECTORY / "programs.toml").read_text("utf-8"))
    return {name: Program(name, **fields) for name, fields in table.items()}


def _job(script: str, chosen: Sequence[Program], *tools: Path) -> Job:
    tree: dict[str, Path | bytes] = {
        f"{places.TREE}/directory{i}/file{j}.txt": b"some text\n" * (10 * j + i)
        for i in range(_DIRECTORIES)
        for j in range(_FILES_IN_EACH)
    }
    tree["/build.mk"] = workload.DIRECTORY / "build.mk"
    needed = [*tools, *(program.path for program in chosen)]
    script = "".join(f"{program.prepare}\n" for program in chosen if program.prepare) + script
    # Naming the tree gets it mounted.
    return Job(f": {places.TREE}\n{script}", tree, needed, memory_mb=512, timeout=TIMEOUT)


def _counting(chosen: Sequence[Program], step: str, *, rule_file: bool) -> Job:
    """Under a rule file every program runs beside auditd, since any of its rules may fire."""
    script = workload.SAVE_ENVIRONMENT
    logged = [program for program in chosen if program.rule or rule_file]
    for program in chosen:
        count, log = f"meter {program.command}", "dmesg"
        counts = f"{count} >/dev/null\ndmesg -c >/dev/null\n"
        counts += f"{count} >>/out/{program.name}\n" * _RUNS
        if program in logged and step != NO_CONTEXT:
            counts = workload.with_auditd(program.rule, counts)
            log = f"""grep -F '/{program.path.name}"' {workload.AUDIT_LOG}"""
        script += (
            f"{counts}{log} | grep -cE 'type=(1300|SYSCALL)' >/out/{program.name}.records || true\n"
        )
    job = _job(script, chosen, workload.helper("meter"), workload.helper("audit_rate"))
    return workload.equip_auditd(job) if logged else job


def _traced(testbed: Testbed, chosen: Sequence[Program]) -> dict[str, str]:
    script = "set -e\n" + "".join(
        f"strace -f -c -U calls,errors,name -S calls -o /out/{p.name} {p.command}\n" for p in chosen
    )
    job = _job(script, chosen, programs.find("strace"))
    traced = KernelJob(BASELINE, testbed.kernels(ICOUNT)[BASELINE], job)
    outcome = engine.count("syscalls, with strace", ICOUNT, traced)
    return {program.name: outcome.read(program.name) for program in chosen}


def single_calls(testbed: Testbed, choices: Choices) -> Result:
    """What `bench` counts for each of its syscalls under the same rules."""
    audited, bare = (None, None) if choices.rules else (STUDY_RULES, 0)
    chosen = [
        Probe(workload.case(choices), rules, syscall, choices.loginuid, context)
        for rules, context in ((bare, False), (audited, True))
        for syscall in PLAIN
    ]
    plan = ProbePlan("rulesets", [Boot(chosen, choices.rules)], must_be_quiet=False)
    return probes.collect(plan, testbed)


def measure(testbed: Testbed, choices: Choices) -> Result:
    chosen = [p for name, p in known().items() if name in (choices.programs or [name])]

    def read(sample: Sample, outcome: Outcome) -> Iterator[Sample]:
        for program in chosen:
            lines = outcome.read(program.name).splitlines()
            runs: list[float] = [int(line.split()[0]) for line in lines]
            recorded = int(outcome.read(f"{program.name}.records")) > 0
            yield replace(sample, runs=runs, program=program.name, recorded=recorded)

    def job(step: str) -> Job:
        counting = _counting(chosen, step, rule_file=choices.rules is not None)
        return workload.for_step(counting, choices, step)

    result = workload.collect("programs", testbed, choices, ICOUNT, job, read)
    calls, case = single_calls(testbed, choices), workload.case(choices)
    each = {
        step: dict(prices.measured(calls, ICOUNT.name, kernel, case, choices.loginuid))
        for step in result.audited
        for kernel in [workload.kernel_of(step)]
    }
    notes = [
        f"{p.name}: {p.command}" + (f", with auditd and a rule {p.rule}" if p.rule else "")
        for p in chosen
    ]
    if choices.rules:
        notes.append("auditd runs beside every program, and its work is counted.")
    if places.has_disks(testbed.profile):
        notes.append(f"{places.TREE} and auditd's log are on XFS.")
    return replace(result, notes=notes + result.notes, strace=_traced(testbed, chosen), prices=each)


def added(result: Result, program: str, step: str) -> float:
    audited, bare = (result.median(program=program, step=name) for name in (step, NO_CONTEXT))
    return audited - bare


def syscalls(result: Result, program: str) -> load.Load:
    try:
        return load.read(f"the strace of {program}", result.strace[program].encode())
    except Error as failure:
        raise Incomplete(failure.cause) from None


def predicted(result: Result, program: str, step: str) -> float | None:
    """None if the program emits records, which `estimate` does not price."""
    if result.select(program=program, step=step, recorded=True):
        return None
    return prices.added(syscalls(result, program), result.prices[step])


def tables(result: Result) -> list[Table]:
    workload.require_same_points(result)
    require(all(min(s.runs) > 0 for s in result.samples), "a run took no time")
    require_keys(result.strace, "`strace`", *result.distinct("program"))
    require_keys(result.prices, "`prices`", *result.audited)
    counted, checked = [], []
    for name in result.distinct("program"):
        now = result.median(program=name, step=BASELINE)
        for step in [NO_CONTEXT, *result.audited]:
            sample = only(result.select(program=name, step=step), f"sample of {name} on {step}")
            total, more = sample.value, added(result, name, step)
            row = [name, step + (" (emits records)" if sample.recorded else ""), f"{total:,.0f}"]
            row.append(f"{(max(sample.runs) - min(sample.runs)) / total:.2%}")
            if step == NO_CONTEXT:
                counted.append([*row, "", ""])
                continue
            change = "" if step == BASELINE else f"{total / now - 1:+.1%}"
            counted.append([*row, f"{more / (total - more):+.1%}", change])
            guess, cells = predicted(result, name, step), ["emits records", ""]
            if guess is not None:
                cells = [percent(100 * guess / now), f"{guess / more - 1:+.1%}" if more else ""]
            calls = f"{syscalls(result, name).total:,.0f}"
            checked.append([name, step, calls, percent(100 * more / now), *cells])
    return [
        Table(
            f"Instructions of real programs, {workload.subject(result)}",
            ["program", "kernel", "instructions", "range", "over no context", "against baseline"],
            counted,
            [
                "Counted under QEMU -icount from fork to exit: user space, the kernel and its "
                "threads, but no idle time. Not a time.",
                "The median of the runs after a warm-up; range is largest less smallest.",
            ],
            text_columns=2,
        ),
        Table(
            "What auditperf estimate predicts from strace -c",
            ["program", "kernel", "syscalls", "counted", "predicted", "error"],
            checked,
            [
                "Instructions that audit adds, as a share of the program's on the baseline. "
                "The error is relative to the counted figure."
            ],
            text_columns=2,
        ),
    ]


def plot(result: Result, figure: plots.Figure) -> None:
    names = result.distinct("program")
    figure.set_size_inches(8, 1.6 + 0.3 * len(names) * len(result.audited))
    more = {
        step: [
            100 * added(result, n, step) / result.median(program=n, step=NO_CONTEXT) for n in names
        ]
        for step in result.audited
    }
    axes = figure.subplots()
    plots.groups(axes, names, more, "{:+.1f}%".format)
    axes.set_title(printable(workload.subject(result)))
    axes.set_xlabel("percent more instructions than with no audit context (counted, not a time)")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)


SUITE = Suite("workloads", measure, tables, plot, takes={"--program": SEVERAL}, also=single_calls)
