"""Changes rules under load on a kernel that checks itself, and judges the outcome."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from auditperf.errors import Error
from auditperf.guest import programs
from auditperf.guest.job import Job
from auditperf.kernel import Kernel
from auditperf.verify import runner
from auditperf.verify.cases import SELFTEST

CPUS = 2
_SCRIPT = """\
echo N >/sys/kernel/debug/failslab/ignore-gfp-wait || exit
echo 0 >/sys/kernel/debug/failslab/verbose
echo scan=off >/sys/kernel/debug/kmemleak || exit
mkdir /run/audit_records
mount -t tmpfs fixture /run/audit_records
audit_stress {seconds} /policy || exit
umount /run/audit_records
grep -q 'debug_locks: *1' /proc/lockdep_stats || {{ echo lockdep turned itself off >&2; exit 1; }}
# A scan takes a lock for each object, and checking those is slow.
echo 0 >/sys/module/lockdep/parameters/prove_locking
# kmemleak reports only what is five seconds old and unchanged between two scans.
echo scan >/sys/kernel/debug/kmemleak
sleep 5
echo scan >/sys/kernel/debug/kmemleak || exit
cat /sys/kernel/debug/kmemleak >/out/leaks
"""
ACTIVITIES = ("rule_changes", "directories_removed", "policy_reloads", "failed_allocations")


@dataclass(frozen=True)
class Stress:
    counts: dict[str, int]
    failure: str | None


def program() -> Path:
    shared = [SELFTEST / name for name in ("records.h", "netlink.c", "rule.c", "names.c", "util.c")]
    files = [Path(__file__).with_name("stress.c"), *shared]
    return programs.compile_c("audit_stress", files, [f"-I{SELFTEST}"])


def judge(counts: dict[str, int], leaks: str) -> str | None:
    keys = [name.removeprefix("made_") for name in counts if name.startswith("made_")]
    for key in keys:
        made, recorded = counts[f"made_{key}"], counts[f"recorded_{key}"]
        if made != recorded:
            return f"the rule with key {key} recorded {recorded} of {made} calls"
    if counts["unwanted"]:
        return f"{counts['unwanted']} calls were recorded that no rule in force asks for"
    if leaks:
        return f"kmemleak found {leaks.count('unreferenced object')} leaked objects"
    if idle := [name for name in (*ACTIVITIES, *(f"made_{k}" for k in keys)) if not counts[name]]:
        return f"the run was too short to prove anything: {idle[0]} is 0"
    return None


def run(kernel: Kernel, seconds: int) -> Stress:
    job = Job(
        runner.LOAD_POLICY + _SCRIPT.format(seconds=seconds),
        {"/policy": runner.policy()},
        [program()],
        cmdline=(
            "rcupdate.rcu_expedited=1",
            # A busy host looks like a stall. A real one ends in the timeout.
            "rcupdate.rcu_cpu_stall_suppress=1",
            # Marks the slab of struct audit_entry for failslab's cache-filter.
            "slub_debug=A,kmalloc-512",
        ),
        cpus=CPUS,
        memory_mb=384,
        timeout=seconds + 1800,
    )
    try:
        outcome = runner.MACHINE.run(kernel, job)
    except Error as failure:
        return Stress({}, str(failure))
    counts = {name: int(value) for name, value in map(str.split, outcome.read().splitlines())}
    if cause := judge(counts, outcome.read("leaks")):
        return Stress(counts, f"{cause}\nlog: {outcome.out}")
    shutil.rmtree(outcome.path)
    return Stress(counts, None)
