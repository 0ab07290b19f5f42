"""Guests under QEMU: emulated, emulated with counted instructions, or on KVM."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache as memoize
from pathlib import Path
from typing import Literal

from auditperf.core import hostcheck, proc, ui
from auditperf.core.arch import X86_64, Arch
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import watchdog
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import CMDLINE, LINE_FD, Machine, judge

_ACCELERATORS = {
    "tcg": "-accel tcg -cpu {cpu}",
    # One guest nanosecond is one instruction.
    "icount": "-accel tcg -cpu {cpu} -icount shift=0,sleep=off -rtc clock=vm",
    # The CPUs take turns in one thread, so that a plugin needs no locks.
    "serial": "-accel tcg,thread=single -cpu {cpu}",
    "kvm": "-accel kvm -cpu host",
}
_KVM_TRIAL_SECONDS = 15
_ARCHIVE = "out.tar"
# A kernel with jump labels puts a breakpoint where it rewrites its code. With parallel CPUs, QEMU
# 7.2 sometimes runs that breakpoint after it is gone, and the kernel dies with this line.
_STALE_BREAKPOINT = b" int3: 0000 [#1] "
_REBOOTS = 3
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


def program(arch: Arch = X86_64) -> str:
    """QEMU, by whichever name and in whichever place this distribution has it."""
    need = next(need for need in hostcheck.needs() if need.name == arch.qemu)
    return need.path() or need.name


def version(arch: Arch = X86_64) -> str:
    return _version(program(arch))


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
        arch = kernel.arch
        cmdline = [f"console={arch.console}", *arch.cmdlines.get("any", ()), *CMDLINE]
        cmdline += [*arch.cmdlines.get(self.mode, ()), *job.cmdline]
        if self.mode == "tcg" and job.cpus > 1:
            cmdline += arch.cmdlines.get("parallel", ())
        if kernel.profile.user_config:
            # EL's config makes no loop device until one is asked for, and busybox does not ask.
            cmdline.append("max_loop=8")
        return [
            *(program(arch), *arch.board, "-nodefaults", "-no-user-config", "-no-reboot"),
            *_ACCELERATORS[self.mode].format(cpu=arch.cpu).split(),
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
        for _ in range(_REBOOTS if self.mode == "tcg" and job.cpus > 1 else 0):
            try:
                return self._run_once(kernel, job)
            except Error as failure:
                if not (failure.log and _STALE_BREAKPOINT in failure.log.read_bytes()):
                    raise
                ui.warn(f"QEMU ran code that {kernel.label} had replaced, so it is booted again")
        return self._run_once(kernel, job)

    def _run_once(self, kernel: Kernel, job: Job) -> Outcome:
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
                stall = watchdog.wait(guest, ours, job.timeout, kernel.arch)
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

    def version(self, arch: Arch) -> str:
        return version(arch)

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
    if kernel.arch.native and os.access("/dev/kvm", os.R_OK | os.W_OK):
        try:
            Qemu("kvm").run(kernel, Job("true", timeout=_KVM_TRIAL_SECONDS))
        except Error:
            pass
        else:
            return True
    ui.say("KVM does not work here, so QEMU emulates")
    return False
