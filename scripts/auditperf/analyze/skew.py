"""Boots with the rules placed by chance or by force, and reads where they landed."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf import selftest
from auditperf.analyze import plugin, profile
from auditperf.analyze.geometry import Geometry
from auditperf.analyze.plugin import Counts
from auditperf.errors import Error
from auditperf.guest import programs
from auditperf.guest.job import Job, Outcome
from auditperf.guest.machine import Machine
from auditperf.kernel import Kernel

CHURN = "churn"
FORCED = ("best", "worst")
SETS = 64
LOOPS = 2000
RUNS = 15
_PARAMETERS = "/sys/module/audit_benchmark/parameters"


@dataclass(frozen=True)
class Landing:
    rules: dict[int, int]
    """How many exit rules start in each set that has any."""
    context: int
    """The set in which the task's audit context starts."""

    def spread(self, sets: Sequence[int]) -> float:
        """The study's cacheline spread: the standard deviation of the populations of `sets`."""
        return statistics.pstdev(self.rules.get(number, 0) for number in sets)

    def conflicts(self, ways: int) -> int:
        """Misses in one walk. Under LRU, every line of an overfull set is gone by its turn."""
        lines = (count + (number == self.context) for number, count in self.rules.items())
        return sum(count for count in lines if count > ways)


@dataclass(frozen=True)
class Boot:
    step: str
    placement: str
    landing: Landing
    ns: list[int]
    """For each run of `calls` calls."""
    calls: int
    misses: float | None
    """A call's, from a hardware counter, if the guest had one."""

    @property
    def time(self) -> float:
        """Of one call in the run that was disturbed least."""
        return min(self.ns) / self.calls


@dataclass(frozen=True)
class Forced:
    """One whole getpid under the plugin, with the rules placed by force."""

    step: str
    placement: str
    landing: Landing
    counts: Counts


def reachable(landings: Sequence[Landing]) -> list[int]:
    """The sets that entries can start in, judged by the alignment of all that were seen."""
    stride = math.gcd(SETS, *(number for landing in landings for number in landing.rules))
    return list(range(0, SETS, stride))


def _program() -> Path:
    netlink = sorted(selftest.DIRECTORY.glob("audit_netlink.[ch]"))
    flags = ["-iquote", str(selftest.DIRECTORY)]
    return programs.compile_c("audit_place", [plugin.C / "place.c", *netlink], flags)


def landings(outcome: Outcome) -> list[Landing]:
    found = []
    for rules, context in re.findall(r"^rules (.*)\ncontext (.*)$", outcome.read(), re.M):
        counts = {number: int(n) for number, n in enumerate(rules.split()) if n != "0"}
        if "1" not in context:
            raise Error("the task has no audit context; is there a never,task rule?", outcome.out)
        if not counts:
            raise Error("no rule is on the exit list, so there is no placement", outcome.out)
        found.append(Landing(counts, context.split().index("1")))
    return found


def boot(
    machine: Machine, kernel: Kernel, rules: profile.Rules, placement: str, seed: int, trial: int
) -> Boot:
    before = f"echo {LOOPS} >{_PARAMETERS}/loops && echo {RUNS} >{_PARAMETERS}/runs || exit\n"
    # Nothing here uses a delay loop, and calibrating it takes much of a UML boot.
    job = Job(before, programs=[_program()], cmdline=["lpj=4000000"], memory_mb=64)
    job = profile.under(rules, job, f"audit_place {placement} {seed}")
    outcome = machine.cached(kernel, job, trial)
    ns = [int(n) for n in re.findall(rf"^calls={LOOPS} ns=(\d+)", outcome.read(), re.M)]
    if len(ns) != RUNS or not all(ns):
        raise Error(f"the benchmark module did not time {RUNS} runs", outcome.out / "stdout")
    counted = re.search(r"^misses (\d+)$", outcome.read(), re.M)
    # The counter also saw the module's run to warm up.
    misses = int(counted[1]) / LOOPS / (RUNS + 1) if counted else None
    return Boot(kernel.step.name, placement, landings(outcome)[0], ns, LOOPS, misses)


def forced(
    kernel: Kernel, rules: profile.Rules, placement: str, geometries: Sequence[Geometry]
) -> Forced:
    job = Job(profile.prepare(), programs=[_program(), profile.probe()], cmdline=["nokaslr"])
    command = f"audit_place {placement} 0 {profile.command(['getpid'])}"
    outcome = plugin.machine(geometries).cached(kernel, profile.under(rules, job, command))
    counts = profile.calls(kernel, outcome, 1)[0].total
    return Forced(kernel.step.name, placement, landings(outcome)[0], counts)
