"""What an event costs auditd, with and without its series, and the rates that follow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from auditperf.bench import published, workload
from auditperf.bench.engine import ICOUNT, Choices, Testbed
from auditperf.bench.probes import TIMEOUT
from auditperf.bench.result import BASELINE, NO_CONTEXT, Result, Sample
from auditperf.bench.suites import Suite
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.kernel.guest import places, programs
from auditperf.kernel.guest.job import Job, Outcome

_CALLS, _RUNS = 300, 3
_USER, _NAMELESS = 1000, 100000
_TASKS = ("caller", "kauditd", "auditd")
SYSCALLS = "syscalls"
"""A sample's program is "CASE: TASK", or "CASE: syscalls" for those that auditd makes."""
_PLUGIN = """\
printf '#!/bin/sh\\nexec /bin/cat >/received\\n' >/root/plugin; chmod 750 /root/plugin
printf '%s\\n' 'active = yes' 'path = /root/plugin' 'type = always' >/etc/audit/plugins.d/a.conf
"""
# Otherwise auditd would preempt it, and so wake for each record.
_WHOLE_EVENTS = "chrt -f -p 1 $(pidof kauditd)\n"
_UNDO = "rm -f /etc/audit/plugins.d/*; chrt -o -p 0 $(pidof kauditd)\n"


@dataclass(frozen=True)
class _Case:
    name: str
    call: str = "fchmod"
    syscall: str = "fchmod"
    burst: int = 100
    uid: int = _USER
    prepare: str = ""
    log: str = f"{workload.AUDIT_LOG}*"
    """Where every event must arrive."""

    def command(self, *pids: str) -> str:
        options = f"-r -c {self.call} -b {self.burst} -u {self.uid}"
        return " ".join((f"intake {options} {_CALLS} {places.OUTSIDE}/file", *pids))

    def script(self, number: int) -> str:
        counts = f"{self.command('$(pidof kauditd)', '$(pidof auditd)')} >>/out/{number}\n" * _RUNS
        counts += f"strace -qfc -U calls,name -o /out/{number}.calls -p $(pidof auditd) & sleep 1\n"
        counts += f"{self.command()} >/dev/null; sleep 1; kill $!; wait $! || true\n"
        rule = f"-F arch=b64 -S {self.syscall} -F uid={self.uid} -k intake"
        logged = f"cat {self.log} | grep -F 'key=\"intake' | grep -cF =SYSCALL >/out/{number}.n"
        return f"{self.prepare}{workload.with_auditd(rule, counts)}{logged}\n{_UNDO}"


FCHMOD = _Case("fchmod")
_CASES = (
    FCHMOD,
    _Case("a denied open", "open", "openat"),
    _Case("connect", "connect", "connect"),
    _Case("exec with 20 arguments", "exec", "execve"),
    _Case("one event a wake-up", burst=1, prepare=_WHOLE_EVENTS),
    _Case("one plugin", prepare=_PLUGIN, log="/received"),
    _Case("a uid with no name", uid=_NAMELESS),
)


def _cases(step: str) -> tuple[_Case, ...]:
    """What auditd does is the same on any kernel."""
    return _CASES if workload.kernel_of(step) == BASELINE else (FCHMOD,)


def measure(testbed: Testbed, choices: Choices) -> Result:
    def job(step: str) -> Job:
        tools = [workload.helper("intake"), workload.helper("audit_rate")]
        plain = Job(workload.SAVE_ENVIRONMENT, programs=tools, memory_mb=1024, timeout=TIMEOUT)
        if step == NO_CONTEXT:
            plain = replace(
                plain, script=plain.script + f"{FCHMOD.command()} >>/out/bare\n" * _RUNS
            )
        else:
            script = plain.script + "".join(c.script(n) for n, c in enumerate(_cases(step)))
            tools += [programs.find("strace"), programs.find("chrt", "util-linux")]
            plain = workload.as_shipped(replace(plain, script=script, programs=tools), testbed)
        return workload.for_step(plain, choices, step)

    def read(sample: Sample, outcome: Outcome) -> Iterator[Sample]:
        if not sample.context:
            bare = list(map(float, outcome.read("bare").split()))
            yield replace(sample, runs=bare, program=f"{FCHMOD.name}: caller")
            return
        for number, case in enumerate(_cases(sample.step)):
            due = _CALLS * (_RUNS + 1)
            if (logged := int(outcome.read(f"{number}.n"))) != due:
                raise Error(f"auditd logged {logged} of {due} calls: {case.name}", outcome.out)
            columns = zip(*map(str.split, outcome.read(str(number)).splitlines()), strict=True)
            for task, runs in zip(_TASKS, columns, strict=True):
                yield replace(sample, runs=list(map(int, runs)), program=f"{case.name}: {task}")
            total = int(outcome.read(f"{number}.calls").split()[-2])
            yield replace(sample, runs=[total / _CALLS], program=f"{case.name}: {SYSCALLS}")

    return workload.collect("daemon", testbed, choices, ICOUNT, job, read)


def costs(result: Result, step: str) -> dict[str, tuple[float, float]]:
    """By case, the instructions and the syscalls of auditd for an event."""
    cases = dict.fromkeys(name.partition(": ")[0] for name in result.distinct("program", step=step))
    return {
        case: (
            result.median(step=step, program=f"{case}: auditd"),
            result.median(step=step, program=f"{case}: {SYSCALLS}"),
        )
        for case in cases
    }


def fchmod_counts(result: Result, step: str) -> list[float]:
    """Instructions for one logged fchmod: in the caller, in kauditd and in auditd."""
    return [result.median(step=step, program=f"{FCHMOD.name}: {task}") for task in _TASKS]


def _costs_table(result: Result) -> Table:
    steps = [step for step in result.audited if workload.kernel_of(step) == BASELINE]
    by_step = {step: costs(result, step) for step in steps}
    grid = []
    for case, (stock, _) in costs(result, BASELINE).items():
        for step, its_costs in by_step.items():
            count, calls = its_costs[case]
            grid.append([case, step, f"{count:,.0f}", f"{count / stock:.1%}", f"{calls:.1f}"])
    notes = [
        "Counted under QEMU -icount, on one CPU: all of auditd's threads, in user space and in the "
        "kernel. It has the auditd.conf of its source, and a log on ext4.",
        f"Events come {FCHMOD.burst} at a time, unless the case says otherwise. Each was "
        "logged. Syscalls are from one more run, under strace.",
    ]
    columns = ["event", "auditd", "instructions", "of baseline", "syscalls"]
    return Table("What an event costs auditd", columns, grid, notes, text_columns=2)


def _rates_table(result: Result) -> Table:
    speed, grid = published.GHZ * 1e9 * published.IPC, []
    counts = {step: fchmod_counts(result, step) for step in result.audited}
    for step, tasks in counts.items():
        row = [step, *(f"{count:,.0f}" for count in tasks)]
        for limit in (sum, max):
            row += [
                f"{speed / limit(tasks):,.0f}",
                f"{limit(counts[BASELINE]) / limit(tasks):.2f}x",
            ]
        grid.append(row)
    note = (
        f"Instructions are counted, and the caller's include the call itself. Events a second are "
        f"modelled, at {published.IPC} instructions a cycle and {published.GHZ} GHz, and leave out "
        "the disk. With a CPU each, the busiest task sets the limit."
    )
    columns = ["", *_TASKS, "a second, one CPU", "gain", "a CPU each", "gain"]
    return Table(f"Events a second for fchmod, {workload.subject(result)}", columns, grid, [note])


def tables(result: Result) -> list[Table]:
    return [_costs_table(result), _rates_table(result)]


SUITE = Suite("workloads", measure, tables, check_testbed=workload.require_daemon)
