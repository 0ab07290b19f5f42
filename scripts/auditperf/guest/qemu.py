"""Guests under QEMU: emulated, emulated with counted instructions, or on KVM."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache as memoize
from pathlib import Path
from typing import Literal

from auditperf import ui
from auditperf.errors import Error
from auditperf.guest.job import Job
from auditperf.guest.machine import CMDLINE, Machine
from auditperf.kernel import Kernel

_ACCELERATORS = {
    "tcg": ["-accel", "tcg"],
    # One guest nanosecond is one instruction.
    "icount": ["-accel", "tcg", "-icount", "shift=0,sleep=off", "-rtc", "clock=vm"],
    "kvm": ["-accel", "kvm", "-cpu", "host"],
}
_CMDLINES = {
    # A busy host must not make the guest distrust its clock or timer.
    "tcg": ["tsc=reliable", "tsc_early_khz=2000000", "no_timer_check"],
    # The TSC ticks once an instruction. Calibrating it would add an error, and
    # calibrating the APIC timer takes QEMU half a minute.
    "icount": ["tsc=reliable", "tsc_early_khz=1000000", "no_timer_check", "noapic", "nolapic"],
    "kvm": [],
}
_KVM_TRIAL_SECONDS = 15


@dataclass(frozen=True)
class Qemu(Machine):
    mode: Literal["tcg", "icount", "kvm"] = "tcg"
    arguments: Sequence[str] = ()
    """More for QEMU's command line, such as a plugin or another share."""

    def command(self, kernel: Kernel, job: Job) -> list[str]:
        cmdline = ["console=ttyS0", "reboot=t", *CMDLINE, *_CMDLINES[self.mode], *job.cmdline]
        return [
            *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot"),
            *_ACCELERATORS[self.mode],
            # Without ACPI the guest finds its CPUs in the MP table, which lists sockets.
            *("-smp", f"{job.cpus},sockets={job.cpus}", "-m", str(job.memory_mb)),
            *("-display", "none", "-serial", "stdio"),
            *("-kernel", str(kernel.image), "-initrd", "initrd", "-append", " ".join(cmdline)),
            *("-virtfs", "local,path=out,mount_tag=out,security_model=none"),
            *self.arguments,
        ]

    def script(self, directory: Path) -> str:
        return (
            "mount_out() { mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144 out /out; }\n"
            "stop() { reboot -f; }\n"
        )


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
