"""Compares the logs that a real auditd writes of one session, on XFS and overlayfs."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from auditperf.bench import workload
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import places, programs, selftest
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.verify import cases, delivery
from auditperf.verify.compare import Pair

_HERE = Path(__file__).parent
FILE_SYSTEMS = ("XFS", "overlayfs")
KEYS = (
    *("identity", "cron", "privileged", "lookup", "access", "create"),
    *("perm_mod", "xattr", "delete", "setuid", "exec"),
)
"""Those of the rules in log_guest.sh. Each must have an event on each file system."""
# A record has four arguments. Beyond the call's own, they are whatever the registers held.
_ARGUMENTS = {
    name: count
    for count, names in {
        1: "chdir rmdir unlink",
        2: "chmod creat fchmod ftruncate link lstat mkdir removexattr rename stat symlink truncate",
        3: "chown execve fchmodat fchown lchown mkdirat open symlinkat unlinkat write",
    }.items()
    for name in names.split()
}
_INODE = re.compile(r"\binode=\d+(?= dev=(\S+))")


@dataclass(frozen=True)
class Log:
    records: Sequence[str]
    """Normalised, without auditd's own."""
    devices: Sequence[str]
    """Of the FILE_SYSTEMS, as records name them."""
    lost: int

    def events(self) -> list[str]:
        """Those of syscalls, each as the text of its records."""
        found: dict[str, str] = {}
        for record in self.records:
            stamp = record.partition("): ")[0].partition("audit(")[2]
            found[stamp] = f"{found.get(stamp, '')}{record}\n"
        return [event for event in found.values() if "type=SYSCALL " in event]


def job(kernel: Kernel) -> Job:
    files: dict[str, Path | bytes] = {
        "/xfs.image": places.image("xfs"),
        **{f"/{name}": _HERE / name for name in ("log_guest.sh", "log_session.sh")},
    }
    tool = programs.ours("log_tool", [_HERE / "log_tool.c"], ["-static"])
    plain = Job("sh /log_guest.sh\n", files, [tool], cases.CMDLINE, memory_mb=512, timeout=900)
    return selftest.under_own_module(kernel, workload.equip_auditd(plain), places.XATTR_LABELS)


def _without_spare_arguments(record: str) -> str:
    call = re.search(r"\x1dARCH=\S+ SYSCALL=(\w+)", record)
    if not call or call[1] not in _ARGUMENTS:
        return record
    return re.sub(rf" (a[{_ARGUMENTS[call[1]]}-3])=\w+", r" \1=*", record)


def parse(text: str, devices: Sequence[str], lost: int) -> Log:
    text = _INODE.sub(lambda inode: inode[0] if inode[1] in devices else "inode=*", text)
    # Not splitlines(), which also splits where the enriched fields begin.
    lines = (line for line in text.split("\n") if line and not line.startswith("type=DAEMON_"))
    text = "\n".join(_without_spare_arguments(line).replace("\x1d", " ") for line in lines)
    return Log(delivery.parse(f"case log\n{text}")["log"], devices, lost)


def read(outcome: Outcome) -> Log:
    numbers = map(int, outcome.read("devices").split())
    devices = [f"{os.major(number):02x}:{os.minor(number):02x}" for number in numbers]
    status = dict(line.split()[:2] for line in outcome.read("audit_status").splitlines())
    return parse(outcome.read("audit.log"), devices, int(status["lost"]))


def judge(base: Log, patched: Log) -> str | None:
    """Why the part fails, if it does."""
    for name, log in (("unpatched", base), ("patched", patched)):
        if log.lost:
            return f"the {name} kernel lost {log.lost:,} records"
    for number, (ours, theirs) in enumerate(zip_longest(base.records, patched.records), 1):
        if ours != theirs:
            return (
                f"The logs differ, first in record {number:,}:\n"
                f"    unpatched: {ours or 'nothing'}\n    patched:   {theirs or 'nothing'}"
            )
    events = base.events()
    for name, device in zip(FILE_SYSTEMS, base.devices, strict=True):
        there = [event for event in events if f" dev={device} " in event]
        for key in KEYS:
            if not any(f' key="{key}"' in event for event in there):
                return f"neither log has an event on {name} with the key {key}"
    return None


def compare(pair: Pair) -> tuple[Log, str | None]:
    """The unpatched kernel's log, and the failure if there is one."""

    def observe(kernel: Kernel) -> Log:
        return read(cases.MACHINE.cached(kernel, job(kernel)))

    base = observe(pair.base)
    try:
        return base, judge(base, observe(pair.patched))
    except Error as failure:
        return base, f"{failure}\nThe unpatched kernel passes."
