"""Compares the datagrams of two kernels byte for byte, and judges one that is short of memory."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from auditperf.bench import workload
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import selftest
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.qemu import Qemu
from auditperf.verify import cases
from auditperf.verify.compare import Pair

Cases = Mapping[str, Sequence[str]]
# Time is counted in instructions, so a busy host cannot make a limit or a timeout fire.
_MACHINE = Qemu("icount")
_RUN = 'echo 0 >/proc/sys/kernel/printk_ratelimit; audit_delivery "$(pidof kauditd)"'
_LOGGED = "-F arch=b64 -S faccessat,connect,execve,lseek -F auid!=unset -k calls"
_READERS = (
    *(f"ausearch --format {form}" for form in ("raw", "interpret", "text", "csv")),
    *(f"aureport -i --summary --{kind}" for kind in ("syscall", "file", "executable", "key")),
)
_FAULTS = """\
echo N >/sys/kernel/debug/failslab/ignore-gfp-wait || exit
echo 0 >/sys/kernel/debug/failslab/verbose
dmesg | grep -E '(ok [0-9]+|ASSERTION|EXPECTATION).*(audit|FAILED)' >/out/kunit
"""
_LINEUPS = ("eesssseeeee", "sssssssssssseeee")
_ROUNDS = 5
_STAMP = re.compile(r"audit\((\d+\.\d{3}):(\d+)\): ")
# The records of faccessat, the one call here that takes AT_FDCWD.
_LOOKUP = re.compile(r"arch=.* a0=f+9c |cwd=")
# The date, time and serial of an event, as ausearch writes them for people.
_WHEN = re.compile(r"\d\d/\d\d/\d+|\d\d:\d\d:\d\d(\.\d+)?([:,]\d+)?")
_PID = re.compile(r"(?<=pid=)[1-9]\d*")
_RECORDS = ("unicast ", "multicast ", "printk ")
# What the kernel leaves out, or writes in its place, when only that could not be allocated.
_SPARED = re.compile(r" (subj|obj)=\S+|(?<=exe=)\S+|(?<=cwd=)\S+| key=\S+")


@dataclass
class Tally:
    cases: int = 0
    records: int = 0
    lost: int = 0
    unit_tests: int = 0
    failure: str | None = None


def _job(kernel: Kernel, script: str, *cmdline: str) -> Job:
    here = Path(__file__).parent
    own = sorted([here / "delivery.h", here / "delivery_calls.c"])
    job = Job(
        cases.PREPARE + script,
        {},
        [cases.helper(here / "delivery.c", "fixture.c", own=own, flags=["-static"])],
        (*cases.CMDLINE, "audit=1", "kmemleak=off", *cmdline),
        memory_mb=512,
        timeout=1800,
    )
    return selftest.under_own_module(kernel, job)


def parse(text: str) -> dict[str, list[str]]:
    """The lines of each case. Serials count from its first, and pids in order of appearance."""

    def normal(title: str, body: str) -> list[str]:
        first = int(found[2]) if (found := _STAMP.search(body)) else 0
        pids: dict[str, str] = {}

        def stamp(found: re.Match[str]) -> str:
            # Only a call that has just set the clock has a time that is known.
            known = title == "clock" and _LOOKUP.match(body, found.end())
            return f"audit({found[1] if known else 'T'}:{int(found[2]) - first}): "

        body = _STAMP.sub(stamp, body)
        return _PID.sub(lambda pid: pids.setdefault(pid[0], f"P{len(pids)}"), body).splitlines()

    blocks = (block.partition("\n") for block in f"\n{text}".split("\ncase ")[1:])
    return {title: normal(title, body) for title, _, body in blocks}


def _count(cases: Cases) -> Tally:
    lines = [line for case in cases.values() for line in case]
    lost = sum(int(line.split()[1]) for line in lines if line.startswith("lost "))
    return Tally(len(cases), sum(line.startswith(_RECORDS) for line in lines), lost)


def judge(base: Cases, patched: Cases) -> Tally:
    tally = _count(base)
    for title in {**base, **patched}:
        for ours, theirs in zip_longest(base.get(title, ()), patched.get(title, ())):
            if ours != theirs:
                tally.failure = (
                    f"The kernels differ in case '{title}', first here:\n"
                    f"    unpatched: {ours or 'nothing'}\n    patched:   {theirs or 'nothing'}"
                )
                return tally
    if not (tally.records and tally.lost):
        tally.failure = "no record came, or no limit lost one, so too little was compared"
    return tally


def _through_auditd(kernel: Kernel) -> dict[str, list[str]]:
    """What ausearch and aureport make of a real auditd's log."""
    script = workload.with_auditd(_LOGGED, f"{_RUN} calls || exit\n")
    script += f"ausearch --input {workload.AUDIT_LOG} --key calls --raw >/log || exit\n"
    script += "".join(f"echo case {tool}; {tool} --input /log || exit\n" for tool in _READERS)
    job = workload.equip_auditd(_job(kernel, script))
    job = replace(job, audit_tools=[*job.audit_tools, "ausearch", "aureport"])
    return parse(_WHEN.sub("T", _MACHINE.cached(kernel, job).read()))


def _observe(kernel: Kernel) -> Cases:
    return parse(_MACHINE.cached(kernel, _job(kernel, f"{_RUN}\n")).read()) | _through_auditd(
        kernel
    )


def stalls(kernel: Kernel, cpus: int) -> dict[str, int]:
    """For each line-up of waiters.c, the rounds that left a task asleep on an empty backlog."""
    script = f'{cases.PREPARE}audit_waiters "$(pidof kauditd)" {_ROUNDS} {" ".join(_LINEUPS)}\n'
    program = cases.helper(Path(__file__).with_name("waiters.c"))
    job = Job(script, {}, [program], (*cases.CMDLINE, "audit=1"), cpus)
    job = selftest.under_own_module(kernel, job)
    lines = (_MACHINE if cpus == 1 else cases.MACHINE).cached(kernel, job).read().splitlines()
    return {lineup: int(count) for lineup, count in map(str.split, lines)}


def _new_stall(pair: Pair) -> str | None:
    """Stock leaves some tasks asleep. A series may keep that fault, but not bring it on."""
    base, patched = stalls(pair.base, 1), stalls(pair.patched, 1)
    worse = [lineup for lineup in base if patched[lineup] > base[lineup]]
    # Two CPUs do not repeat themselves, so they can judge only a kernel that has mended it.
    if not any(patched.values()):
        worse = [f"{lineup} on two CPUs" for lineup, n in stalls(pair.patched, 2).items() if n]
    if worse:
        return f"A task sleeps on though the backlog has room, in line-up {worse[0]} of waiters.c"
    return None


def compare(pair: Pair) -> Tally:
    base = _observe(pair.base)
    try:
        patched, stall = _observe(pair.patched), _new_stall(pair)
    except Error as failure:
        return Tally(failure=f"{failure}\nThe unpatched kernel passes.")
    tally = judge(base, patched)
    return replace(tally, failure=tally.failure or stall)


def judge_faults(lines: Sequence[str], kunit: str, *, has_kunit: bool = False) -> Tally:
    """Kernels allocate differently, so this needs no second one. The first event is the model."""
    tally = _count({"": lines})
    tally.unit_tests = len(re.findall(r"\bok \d+ (?:- )?audit_test_", kunit))
    events: dict[str, list[str]] = {}
    for line in lines:
        if line.startswith("unicast 13") and not line.startswith("unicast 1305"):
            head, serial, text = re.split(r"audit\(T:(\d+)\): ", line, maxsplit=1)
            events.setdefault(serial, []).append(head + _SPARED.sub("", text))
    whole, *others = [*events.values()] or [[]]
    odd = [line for event in others for line in event if line not in whole]
    missing = sum((Counter(whole) - Counter(event)).total() for event in others)
    if broken := re.search(r"^.*(not ok|FAILED).*", kunit, re.M):
        tally.failure = f"a KUnit test failed: {broken[0]}"
    elif odd:
        tally.failure = f"a failed allocation damaged a record: {odd[0]}"
    elif missing > tally.lost:
        tally.failure = f"{missing} records are missing, but the kernel counted {tally.lost} lost"
    elif not (missing and whole in others):
        tally.failure = "failed allocations cut no event short, or all, so too little was checked"
    elif has_kunit and not tally.unit_tests:
        tally.failure = "the kernel has audit's KUnit test, but it did not run"
    return tally


def under_faults(kernel: Kernel) -> Tally:
    job = _job(kernel, f"{_FAULTS}{_RUN} faults\n", "kunit.enable=1", "kunit.autorun=1")
    try:
        outcome = _MACHINE.cached(kernel, job)
    except Error as failure:
        return Tally(failure=str(failure))
    (lines,) = parse(outcome.read()).values()
    return judge_faults(lines, outcome.read("kunit"), has_kunit=kernel.has("AUDIT_KUNIT_TEST"))
