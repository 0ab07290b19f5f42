"""Changes rules under load on a kernel that checks itself, and judges the outcome."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import selftest
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.programs import Program
from auditperf.verify import cases

CPUS = 2
_SCRIPT = """\
echo N >/sys/kernel/debug/failslab/ignore-gfp-wait || exit
echo 0 >/sys/kernel/debug/failslab/verbose
mkdir /run/audit_records
mount -t tmpfs fixture /run/audit_records
audit_stress {arguments} /policy "$(pidof kauditd)" || exit
umount /run/audit_records
"""
_BEFORE_CHECKS = "echo scan=off >/sys/kernel/debug/kmemleak || exit\n"
_CHECKS = """\
grep -q 'debug_locks: *1' /proc/lockdep_stats || { echo lockdep turned itself off >&2; exit 1; }
# A scan takes a lock for each object, and checking those is slow.
echo 0 >/sys/module/lockdep/parameters/prove_locking
# kmemleak reports only what is five seconds old and unchanged between two scans.
echo scan >/sys/kernel/debug/kmemleak
sleep 5
echo scan >/sys/kernel/debug/kmemleak || exit
cat /sys/kernel/debug/kmemleak >/out/leaks
"""
ACTIVITIES = (
    *("rule_changes", "directories_removed", "policy_reloads", "failed_allocations"),
    *("directory_changes", "root_changes"),
)
# The keys of the calls that have a name, and so a CWD record.
_NAMED = ("tree", "watch", "failed")


@dataclass(frozen=True)
class Load:
    """The least that a run does. It goes on until it has."""

    part: str
    calls: int
    changes: int
    checked: bool
    """With lockdep's proofs, kmemleak and whole events. Otherwise only KASAN watches."""


CHECKED = Load("stress", 2_000, 500, checked=True)
LONG = Load("long stress", 200_000, 5_000, checked=False)


@dataclass(frozen=True)
class Stress:
    counts: dict[str, int]
    failure: str | None


def program() -> Program:
    here = Path(__file__).parent
    return cases.helper(here / "stress.c", own=sorted(here.glob("stress_moves.[ch]")))


def calls(counts: dict[str, int]) -> int:
    return sum(count for name, count in counts.items() if name.startswith("made_"))


def judge(counts: dict[str, int], leaks: str, load: Load = CHECKED) -> str | None:
    keys = [name.removeprefix("made_") for name in counts if name.startswith("made_")]
    for key in keys:
        made, recorded = counts[f"made_{key}"], counts[f"recorded_{key}"]
        if made != recorded:
            return f"the rule with key {key} recorded {recorded} of {made} calls"
    if counts["unwanted"]:
        return f"{counts['unwanted']} calls were recorded that no rule in force asks for"
    if counts["cwd_wrong"]:
        return f"{counts['cwd_wrong']} calls were recorded in a directory that they were not in"
    named = sum(counts[f"made_{key}"] for key in keys if key in _NAMED)
    if counts["cwd_right"] != named:
        return f"{named} calls with a name had {counts['cwd_right']} CWD records"
    if leaks:
        return f"kmemleak found {leaks.count('unreferenced object')} leaked objects"
    if idle := [name for name in (*ACTIVITIES, *(f"made_{k}" for k in keys)) if not counts[name]]:
        return f"the run was too short to prove anything: {idle[0]} is 0"
    if calls(counts) < load.calls or counts["rule_changes"] < load.changes:
        return f"the run was too short: not {load.calls:,} calls under {load.changes:,} changes"
    return None


def run(kernel: Kernel, seconds: int, load: Load = CHECKED) -> Stress:
    records = "full" if load.checked else "brief"
    script = _SCRIPT.format(arguments=f"{seconds} {load.calls} {load.changes} {records}")
    job = Job(
        _BEFORE_CHECKS + script + _CHECKS if load.checked else script,
        {},
        [program()],
        cmdline=(
            "rcupdate.rcu_expedited=1",
            # A busy host looks like a stall. A real one ends in the timeout.
            "rcupdate.rcu_cpu_stall_suppress=1",
            # Marks the slab of struct audit_entry for failslab's cache-filter.
            "slub_debug=A,kmalloc-512",
            *(() if load.checked else ("kmemleak=off", "lockdep.prove_locking=0")),
        ),
        cpus=CPUS,
        memory_mb=384,
        timeout=seconds + 1800 + load.calls / 50,
    )
    try:
        outcome = cases.MACHINE.run(kernel, selftest.under_selinux(kernel, job))
    except Error as failure:
        return Stress({}, str(failure))
    counts = {name: int(value) for name, value in map(str.split, outcome.read().splitlines())}
    if cause := judge(counts, outcome.read("leaks") if load.checked else "", load):
        return Stress(counts, f"{cause}\nlog: {outcome.out}")
    shutil.rmtree(outcome.path)
    return Stress(counts, None)
