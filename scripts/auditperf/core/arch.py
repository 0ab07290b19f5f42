"""All that differs between the architectures that kernels are built for and booted on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from auditperf.core.errors import Error


@dataclass(frozen=True)
class Arch:
    name: str
    """For --arch, and in stored results."""
    machine: str
    """What uname, QEMU and auditctl call it."""
    machine32: str
    """What auditctl calls its 32-bit calls."""
    audit_arches: Mapping[str, int] = field(compare=False)
    """The values of arch=b64 and arch=b32."""
    syscalls: Mapping[str, Mapping[str, int]] = field(compare=False)
    """For each of the two, the few that we must know without asking auditctl."""

    kbuild: str
    cross: str
    """The prefix of its toolchain, which is empty for this machine's own."""
    image: str
    compat: str
    """The kernel's option for 32-bit calls."""
    halt: str
    """C that gives the kernel a safe_halt(), if it has none."""

    needs: tuple[str, ...]
    """More groups of hostcheck.toml."""
    debian: str
    loader: str
    """The dynamic linker of its C library."""

    board: tuple[str, ...]
    """QEMU's options for the machine."""
    cpu: str
    console: str
    cmdlines: Mapping[str, tuple[str, ...]] = field(compare=False)
    """The kernel's arguments for "any" guest, for each of QEMU's modes, and for "parallel" CPUs."""
    running: str
    """Matches QEMU's listing of the registers of a CPU that neither halts nor masks interrupts."""

    def __str__(self) -> str:
        return self.name

    @property
    def native(self) -> bool:
        """Whether this machine runs its programs, and so User-Mode Linux and KVM."""
        return not self.cross

    @property
    def triplet(self) -> str:
        return f"{self.machine}-linux-gnu"

    @property
    def gcc(self) -> str:
        return f"{self.cross}gcc"

    @property
    def qemu(self) -> str:
        return f"qemu-system-{self.machine}"

    def require_native(self, what: str) -> None:
        """`what` names something that works only for this machine's architecture, and why."""
        if not self.native:
            raise Error(f"{what}, so it is not for {self}")


# i386 and 32-bit Arm agree on their oldest numbers.
_OLD = {
    **{"fork": 2, "open": 5, "execve": 11, "pause": 29, "sigsuspend": 72, "vhangup": 111},
    **{"sigreturn": 119, "clone": 120, "rt_sigreturn": 173, "vfork": 190, "openat2": 437},
}
# A busy host must not make the guest distrust its clock or timer.
_TRUSTING = ("tsc=reliable", "tsc_early_khz=2000000", "no_timer_check")
X86_64 = Arch(
    name="x86-64",
    machine="x86_64",
    machine32="i386",
    audit_arches={"b64": 0xC000003E, "b32": 0x40000003},
    syscalls={
        "b64": {
            **{"open": 2, "rt_sigreturn": 15, "pause": 34, "clone": 56, "fork": 57, "vfork": 58},
            **{"execve": 59, "vhangup": 153, "openat": 257, "execveat": 322, "openat2": 437},
        },
        "b32": _OLD | {"socketcall": 102, "openat": 295, "execveat": 358},
    },
    kbuild="x86_64",
    cross="",
    image="arch/x86/boot/bzImage",
    compat="CONFIG_IA32_EMULATION",
    halt="",
    needs=(),
    debian="amd64",
    loader="ld-linux-x86-64.so.2",
    board=(),
    # QEMU's default CPU, plus x86-64-v3. Guests run this machine's C library, which on EL 9 and 10
    # needs v2 and v3. A richer model would change which instructions the kernel patches in.
    # QEMU 7.2 hangs the kernel if it has xsave without xsaveopt.
    cpu="qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,"
    "+xsave,+xsaveopt,+avx,+avx2,+bmi1,+bmi2,+f16c,+fma,+abm,+movbe",
    console="ttyS0",
    cmdlines={
        "any": ("reboot=t",),
        "tcg": _TRUSTING,
        "serial": _TRUSTING,
        # The TSC ticks once an instruction. Calibrating it would add an error, and
        # calibrating the APIC timer takes QEMU half a minute.
        "icount": ("tsc=reliable", "tsc_early_khz=1000000", "no_timer_check", "noapic", "nolapic"),
        # A kernel checks its APIC timer against the PIT as it boots. On a busy host that fails, and
        # the guest has then hung. Without the timer from the start, all CPUs tick from the PIT.
        "parallel": ("nolapic_timer",),
    },
    running=r"^[RE]AX=(?:(?!FL=).)*FL=\w*[2367abef]\w\w\b(?=[^\n]*HLT=0)",
)
ARM64 = Arch(
    name="arm64",
    machine="aarch64",
    machine32="arm",
    audit_arches={"b64": 0xC00000B7, "b32": 0x40000028},
    syscalls={
        "b64": {
            **{"openat": 56, "vhangup": 58, "rt_sigreturn": 139, "clone": 220, "execve": 221},
            **{"execveat": 281, "openat2": 437},
        },
        "b32": _OLD | {"openat": 322, "execveat": 387},
    },
    kbuild="arm64",
    cross="aarch64-linux-gnu-",
    image="arch/arm64/boot/Image",
    compat="CONFIG_COMPAT",
    halt="#define arch_safe_halt() ({ wfi(); local_irq_enable(); })\n",
    needs=("arm64",),
    debian="arm64",
    loader="ld-linux-aarch64.so.1",
    board=("-machine", "virt,gic-version=3"),
    # The core of Ampere's Altra and of Graviton2. It has LSE atomics and runs 32-bit programs.
    # At 1 GHz its timer ticks once an instruction under -icount.
    cpu="neoverse-n1,cntfrq=1000000000",
    console="ttyAMA0",
    cmdlines={},
    running=r"^ PC=(?:(?!PSTATE=).)*PSTATE=\w*[0-7]\w\b",
)
ARCHES = {arch.name: arch for arch in (X86_64, ARM64)}
