"""The ways to measure. They differ only in the data here."""

from dataclasses import dataclass

from auditperf import kconfig
from auditperf.guest.machine import Machine
from auditperf.guest.qemu import Qemu
from auditperf.guest.uml import Uml
from auditperf.kconfig import Profile

# Above this many rules, runs get fewer calls so that they stay short.
_FEW_RULES = 100


@dataclass(frozen=True)
class Method:
    name: str
    heading: str
    description: str
    machine: Machine
    profile: Profile
    iterations: int
    runs: int
    exact: bool = False
    module: bool = False
    memory_mb: int = 256
    cmdline: tuple[str, ...] = ()

    def arguments(self, rules: int) -> list[str]:
        iterations = max(1, self.iterations * _FEW_RULES // max(rules, _FEW_RULES))
        module = ["--module"] if self.module else []
        return ["--iterations", str(iterations), "--runs", str(self.runs), *module]


# A run is one call. Few runs then meet a timer tick, and the median is none of those.
ICOUNT = Method(
    "icount",
    "instructions",
    "the whole syscall, counted under QEMU -icount; not a time",
    Qemu("icount"),
    kconfig.BENCH,
    iterations=1,
    runs=25,
    exact=True,
)
# A timed run is far shorter than the host's time slice, so that few are preempted.
KVM = Method(
    "kvm",
    "syscall ns",
    "the whole syscall, timed in a KVM guest",
    Qemu("kvm"),
    kconfig.BENCH,
    iterations=1000,
    runs=51,
)
UML = Method(
    "uml",
    "audit path ns",
    "the entry and exit hooks alone, timed natively in User-Mode Linux (its config and flags)",
    Uml(),
    kconfig.UML,
    iterations=1000,
    runs=51,
    module=True,
    memory_mb=160,
    # Nothing uses the delay loop, and calibrating it takes much of a boot.
    cmdline=("lpj=4000000",),
)
METHODS = {method.name: method for method in (ICOUNT, KVM, UML)}
MODULE_SYSCALLS = ("getpid", "read")
"""The module makes up its calls, so it stands only for those that look up no name."""
