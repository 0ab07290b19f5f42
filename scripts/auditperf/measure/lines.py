"""Counts each line of a rule file by itself, all in one boot."""

from auditperf.build.kernel import Kernel
from auditperf.guest import loader, places, selftest
from auditperf.guest.job import Job
from auditperf.measure import plugin, probes, rounds
from auditperf.measure.methods import ICOUNT
from auditperf.measure.rounds import Entrant
from auditperf.rulefile import RuleSet
from auditperf.samples.lines import KINDS, LineCost, LineCosts

_DIRECTORY = f"{places.OUTSIDE}/line_costs"


def _costs(loginuid: int | None, rows: list[dict[str, int]]) -> LineCosts:
    with_one, step, *rest = rows
    fixed = {kind: with_one[kind] - step[kind] for kind in KINDS}
    fixed["open"] -= fixed["getpid"]
    lines = []
    for stepped, tested in zip(rest[::2], rest[1::2], strict=True):
        close = stepped["getpid"]
        lines.append(LineCost(*(row | {"open": row["open"] - close} for row in (stepped, tested))))
    return LineCosts(loginuid, fixed, lines)


def measure(kernel: Kernel, rules: RuleSet, loginuid: int) -> list[LineCosts]:
    """With no login uid, and with `loginuid`."""
    program = selftest.linked(plugin.C / "line_costs.c", "audit_netlink.c", "calls.c")
    count = f"line_costs {_DIRECTORY} {loginuid} {' '.join(KINDS)} >/out/costs\n"
    script = f"{loader.LOAD}mkdir -p {_DIRECTORY} && {count}"
    job = loader.equip(Job(script, programs=[program], timeout=probes.TIMEOUT), rules)
    entrant = Entrant(kernel.label, kernel, job)
    outcome = rounds.count(f"each line of {rules.name}", ICOUNT, entrant)
    rows = [
        dict(zip(KINDS, map(int, line.split()[1:]), strict=True))
        for line in outcome.read("costs").splitlines()
    ]
    half = len(rows) // 2
    return [_costs(None, rows[:half]), _costs(loginuid, rows[half:])]
