"""Boots with the rules placed by chance or by force: where they landed, and what a call cost."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from auditperf.bench import engine, plugin, profile
from auditperf.bench.engine import ICOUNT, KernelJob, Method
from auditperf.bench.plugin import Counts, Geometry
from auditperf.bench.profile import CALLS
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import selftest
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.programs import Program

CHURN = "churn"
FORCED = ("best", "worst")
SETS = 64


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


_LOOPS, _RUNS_IN_A_TURN, _KEPT = 1000, 3, 15
_GUESTS_IN_A_ROUND = 24
_PARAMETERS = "/sys/module/audit_benchmark/parameters"
_SET_UP = f"echo {_LOOPS} >{_PARAMETERS}/loops; echo {_RUNS_IN_A_TURN} >{_PARAMETERS}/runs\n"


def _program() -> Program:
    return selftest.linked(plugin.C / "place.c", "audit_netlink.c")


def _landing(outcome: Outcome) -> Landing:
    rules, context = re.findall(r"^rules (.*)\ncontext (.*)$", outcome.read(), re.M)[0]
    sets = {number: int(n) for number, n in enumerate(rules.split()) if n != "0"}
    if "1" not in context:
        raise Error("the task has no audit context; is there a never,task rule?", outcome.out)
    if not sets:
        raise Error("no rule is on the exit list, so there is no placement", outcome.out)
    return Landing(sets, context.split().index("1"))


def _boot(entrant: KernelJob, outcome: Outcome) -> Boot:
    ns = sorted(int(n) for n in re.findall(rf"^calls={_LOOPS} ns=(\d+)", outcome.read(), re.M))
    if not ns or not ns[0]:
        raise Error("the benchmark module timed nothing", outcome.out / "stdout")
    counted = re.search(r"^misses (\d+)$", outcome.read(), re.M)
    # The counter also saw the module's run to warm up.
    misses = int(counted[1]) / _LOOPS / (_RUNS_IN_A_TURN + 1) if counted else None
    step = entrant.kernel.step.name
    return Boot(step, entrant.name, _landing(outcome), ns[:_KEPT], _LOOPS, misses)


def timed(
    method: Method,
    kernels: Sequence[Kernel],
    rules: profile.Rules,
    placements: Sequence[tuple[str, int]],
    trial: int,
) -> list[Boot]:
    """A boot of each kernel for each placement and its seed."""
    job = Job(_SET_UP, programs=[_program()], cmdline=method.cmdline, memory_mb=64)
    entrants = [
        KernelJob(how, kernel, profile.under(rules, job, f"place {how} {seed}"))
        for how, seed in placements
        for kernel in kernels
    ]
    starts = range(0, len(entrants), _GUESTS_IN_A_ROUND)
    groups = [entrants[start : start + _GUESTS_IN_A_ROUND] for start in starts]
    taken = engine.timed("placements", method, groups, trial=trial)
    return list(map(_boot, entrants, [outcome for group in taken for outcome in group]))


def forced(
    kernel: Kernel, rules: profile.Rules, placement: str, geometries: Sequence[Geometry]
) -> Forced:
    call = CALLS["getpid"]
    job = profile.prepared([call])
    job = replace(job, programs=[*job.programs, _program()])
    job = profile.under(rules, job, f"place {placement} 0 probe {profile.command(call)}")
    method = replace(ICOUNT, machine=plugin.machine(geometries))
    outcome = engine.count(
        f"the {placement} placement", method, KernelJob(kernel.label, kernel, job)
    )
    typical = profile.Call(
        kernel, *plugin.typical(plugin.traces(outcome)[-plugin.MARKED_CALLS :])
    ).total
    return Forced(kernel.step.name, placement, _landing(outcome), typical)
