"""Guests under User-Mode Linux, whose kernel code runs natively with no KVM."""

import shlex
from pathlib import Path

from auditperf.build.kernel import Kernel
from auditperf.guest.job import Job
from auditperf.guest.machine import CMDLINE, LINE_FD, Machine


class Uml(Machine):
    def command(self, kernel: Kernel, job: Job) -> list[str]:
        return [
            *(str(kernel.image), f"mem={job.memory_mb}M", "initrd=initrd", "uml_dir=."),
            *("con=null", "con0=null,fd:1", *CMDLINE, *job.cmdline),
        ]

    def line(self, fd: int) -> tuple[list[str], str]:
        return [f"con1=fd:{fd}"], f"exec {LINE_FD}<>/dev/tty1; stty raw -echo <&{LINE_FD}\n"

    def script(self, directory: Path) -> str:
        # hostfs resolves this on the host, where the working directory is the guest's own.
        # Unlike the real path, it cannot hold a comma.
        out = shlex.quote("/proc/self/cwd/out")
        return f"mount_out() {{ mount -t hostfs -o {out} none /out; }}\nstop() {{ halt -f; }}\n"
