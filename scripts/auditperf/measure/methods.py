"""The ways to measure. They differ only in the data here."""

from dataclasses import dataclass

from auditperf.build import kconfig
from auditperf.build.kconfig import Profile
from auditperf.guest.machine import LINE_FD, Machine, Uml
from auditperf.guest.qemu import Qemu
from auditperf.samples.records import KINDS

# Above this many rules, runs get fewer calls so that they stay short.
_FEW_RULES = 100


@dataclass(frozen=True)
class Method:
    name: str
    machine: Machine
    iterations: int
    runs: int
    kept: int
    """How many runs are stored: the fastest. Their median is the boot's figure."""
    profile: Profile | None = None
    """None if it boots whichever kernel is being measured."""
    module: bool = False
    memory_mb: int = 256
    cmdline: tuple[str, ...] = ()

    @property
    def exact(self) -> bool:
        return KINDS[self.name].exact

    @property
    def turns(self) -> list[str]:
        """Makes a guest program wait for its turns."""
        return [] if self.exact else ["--turns", str(LINE_FD)]

    def arguments(self, rules: int) -> list[str]:
        iterations = max(1, self.iterations * _FEW_RULES // max(rules, _FEW_RULES))
        module = ["--module"] * self.module
        return ["--iterations", str(iterations), "--runs", str(self.runs), *module, *self.turns]


# A run is one call. Few runs then meet a timer tick, and the median is none of those.
ICOUNT = Method("icount", Qemu("icount"), iterations=1, runs=25, kept=25)
# A timed run is far shorter than the host's time slice, so that few are preempted.
KVM = Method("kvm", Qemu("kvm"), iterations=1000, runs=900, kept=45)
# Nothing uses the delay loop, and calibrating it takes much of a boot.
UML = Method("uml", Uml(), 1000, 900, 45, kconfig.UML, True, 160, ("lpj=4000000",))
METHODS = {method.name: method for method in (ICOUNT, KVM, UML)}
