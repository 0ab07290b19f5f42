"""Guests under QEMU: emulated, emulated with counted instructions, or on KVM."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache as memoize
from pathlib import Path
from typing import Literal

from auditperf.core import hostcheck, proc, ui
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import watchdog
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import CMDLINE, LINE_FD, Machine, judge

# QEMU's default CPU, plus x86-64-v3. Guests run this machine's C library, which on EL 9 and 10
# needs v2 and v3. A richer model would change which instructions the kernel patches in.
# QEMU 7.2 hangs the kernel if it has xsave without xsaveopt.
_V2 = "+ssse3,+sse4.1,+sse4.2,+popcnt"
_V3 = "+xsave,+xsaveopt,+avx,+avx2,+bmi1,+bmi2,+f16c,+fma,+abm,+movbe"
CPU = f"qemu64,{_V2},{_V3}"
_TCG = ["-accel", "tcg", "-cpu", CPU]
_ACCELERATORS = {
    "tcg": _TCG,
    # One guest nanosecond is one instruction.
    "icount": [*_TCG, "-icount", "shift=0,sleep=off", "-rtc", "clock=vm"],
    # The CPUs take turns in one thread, so that a plugin needs no locks.
    "serial": ["-accel", "tcg,thread=single", "-cpu", CPU],
    "kvm": ["-accel", "kvm", "-cpu", "host"],
}
_CMDLINES = {
    # A busy host must not make the guest distrust its clock or timer.
    **{
        mode: ["tsc=reliable", "tsc_early_khz=2000000", "no_timer_check"]
        for mode in ("tcg", "serial")
    },
    # The TSC ticks once an instruction. Calibrating it would add an error, and
    # calibrating the APIC timer takes QEMU half a minute.
    "icount": ["tsc=reliable", "tsc_early_khz=1000000", "no_timer_check", "noapic", "nolapic"],
    "kvm": [],
}
_KVM_TRIAL_SECONDS = 15
_ARCHIVE = "out.tar"
# A kernel checks its APIC timer against the PIT as it boots. On a busy host that fails, and a guest
# with parallel CPUs has then hung. Without the timer from the start, all tick from the PIT.
_PARALLEL = ["nolapic_timer"]
# /out is in memory, and leaves as an archive through a serial port, which every QEMU has.
_SCRIPT = """\
mount_out() { mount -t tmpfs -o size=90% out /out; }
stop() {
	kill -9 -1
	until [ -c "$(echo /dev/vport*p1)" ]; do sleep 0.01; done
	# The status goes last, so a guest that stops half way has none.
	cd /out && mv status / && { tar -c . && tar -cC / status; } >"$(echo /dev/vport*p1)"
	reboot -f
}
"""


def program() -> str:
    """QEMU, by whichever name and in whichever place this distribution has it."""
    need = next(need for need in hostcheck.needs() if need.name == "qemu-system-x86_64")
    return need.path() or need.name


def version() -> str:
    return _version(program())


@memoize
def _version(path: str) -> str:
    return proc.output([path, "--version"]).partition("\n")[0]


def port(number: int, backend: str) -> list[str]:
    """Options that join the guest's /dev/vport*pNUMBER to a character device of QEMU's."""
    device = f"virtserialport,nr={number},chardev=port{number}"
    return ["-chardev", f"{backend},id=port{number}", "-device", device]


@dataclass(frozen=True)
class Qemu(Machine):
    mode: Literal["tcg", "serial", "icount", "kvm"] = "tcg"
    arguments: Sequence[str] = ()
    """More for QEMU's command line, such as a plugin or another port."""
    script = _SCRIPT

    def command(self, kernel: Kernel, job: Job) -> list[str]:
        cmdline = ["console=ttyS0", "reboot=t", *CMDLINE, *_CMDLINES[self.mode], *job.cmdline]
        cmdline += _PARALLEL * (self.mode == "tcg" and job.cpus > 1)
        return [
            *(program(), "-nodefaults", "-no-user-config", "-no-reboot"),
            *_ACCELERATORS[self.mode],
            # Without ACPI the guest finds its CPUs in the MP table, which lists sockets.
            *("-smp", f"{job.cpus},sockets={job.cpus}", "-m", str(job.memory_mb)),
            *("-display", "none", "-serial", "stdio"),
            *("-kernel", str(kernel.image), "-initrd", "initrd", "-append", " ".join(cmdline)),
            # With no ioeventfd, what the guest has written is on the host before it can stop.
            *("-device", "virtio-serial-pci,max_ports=5,ioeventfd=off"),
            *port(1, f"file,path={_ARCHIVE}"),
            *self.arguments,
        ]

    def run(self, kernel: Kernel, job: Job) -> Outcome:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            monitor = [
                "-chardev",
                f"socket,id=qmp,fd={theirs.fileno()}",
                "-mon",
                "qmp,mode=control",
            ]
            watched = replace(self, arguments=[*self.arguments, *monitor])
            with watched.started(kernel, job, inherited=[theirs.fileno()]) as (guest, outcome):
                theirs.close()
                stall = watchdog.wait(guest, ours, job.timeout)
                hung = guest.poll() is None
        log = outcome.path / "console.log"
        # QEMU can deadlock if a question reaches its monitor just as it quits.
        if log.read_bytes().rstrip().endswith(b"reboot: Restarting system"):
            stall, hung = None, False
        if stall:
            with log.open("a") as console:
                print(stall, file=console)
        return judge(outcome, kernel, job, hung=hung, stalled=bool(stall))

    def line(self, fd: int) -> tuple[list[str], str]:
        wait = 'until [ -c "$(echo /dev/vport*p2)" ]; do sleep 0.01; done'
        return port(2, f"socket,fd={fd}"), f'{wait}; exec {LINE_FD}<>"$(echo /dev/vport*p2)"\n'

    def version(self) -> str:
        return version()

    def collect(self, directory: Path) -> None:
        archive = directory / _ARCHIVE
        options = ["--ignore-zeros", "--no-same-owner", "--no-same-permissions", "--touch"]
        try:
            proc.output(["tar", *options, "-C", directory / "out", "-xf", archive])
        except Error as failure:
            # With no status, judge() says that the guest stopped early.
            (directory / "out/status").unlink(missing_ok=True)
            if archive.exists() and archive.stat().st_size:
                with (directory / "console.log").open("a") as console:
                    print(failure, file=console)
        archive.unlink(missing_ok=True)


@memoize
def kvm_works(kernel: Kernel) -> bool:
    """Decided by a trial boot: some nested VMs offer /dev/kvm and then never run a guest."""
    if os.access("/dev/kvm", os.R_OK | os.W_OK):
        try:
            Qemu("kvm").run(kernel, Job("true", timeout=_KVM_TRIAL_SECONDS))
        except Error:
            pass
        else:
            return True
    ui.say("KVM does not work here, so QEMU emulates")
    return False
