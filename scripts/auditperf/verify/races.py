"""Changes the rules while a reader is held among them, and judges what it then records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from auditperf.build.kernel import Kernel
from auditperf.core.errors import Error
from auditperf.guest import selinux
from auditperf.guest.job import Job
from auditperf.verify import runner
from auditperf.verify.difference import Pair
from auditperf.verify.race_cases import Race, Verdict, Window, windows

_Case = TypeVar("_Case", Race, Window)
# About a second after boot, the kernel changes its clock source with stop_machine(). That would
# spin for ever on the CPU that must release the held reader.
_AWAIT_CLOCK = """\
while grep -q early /sys/devices/system/clocksource/clocksource0/current_clocksource; do
	sleep 0.1
done
"""


@dataclass(frozen=True)
class Seen:
    changes: int
    """How many began under the reader. A writer that waits for it ends the sequence."""
    verdict: Verdict


@dataclass
class Tally:
    sequences: int = 0
    changes: int = 0
    required: int = 0
    """The calls that had to be recorded."""
    windows: int = 0
    failure: str | None = None


def run(kernel: Kernel, races: Sequence[_Case]) -> dict[_Case, Seen]:
    job = Job(
        f"{runner.PREPARE}{_AWAIT_CLOCK}audit_races /script\n",
        {
            "/policy": selinux.policy(),
            "/script": "".join(";".join(race.lines()) + "\n" for race in races).encode(),
        },
        [runner.helper(Path(__file__).with_name("races.c"), "log.c")],
        # Zeroing shows a rule that is freed under the reader.
        (*runner.CMDLINE, "init_on_free=1", "rcupdate.rcu_cpu_stall_suppress=1"),
        cpus=2,
        timeout=300 + len(races) / 4,
    )
    lines = runner.MACHINE.cached(kernel, job).read().replace('"', "").splitlines()
    return {
        race: Seen(int(count), " and ".join(keys) or None)
        for race, (count, *keys) in zip(races, map(str.split, lines), strict=True)
    }


def _said(verdict: Verdict) -> str:
    return f"a record with key {verdict}" if verdict else "no record"


def _describe(race: Race, verdict: Verdict, allowed: set[Verdict]) -> str:
    return "\n".join(
        [
            f"With {race.layout.size} rules, a call that was held in the rule with key holder, "
            f"through [{', '.join(race.changes)}],",
            f"gave {_said(verdict)}, not {' or '.join(sorted(map(_said, allowed)))}:",
            *(f"    {line}" for line in race.lines()),
        ]
    )


def judge(base: Mapping[Race, Seen], patched: Mapping[Race, Seen]) -> Tally:
    tally, wrong = Tally(), []
    for race, seen in patched.items():
        if not race.changes and base[race].verdict not in race.allowed():
            found = _describe(race, base[race].verdict, race.allowed())
            return Tally(failure=f"Even the unpatched kernel is wrong. {found}")
        if seen.changes < len(race.changes):
            continue  # That is the shorter sequence over again.
        # A stock reader can lose its way too, as when it follows a rule that has been replaced.
        allowed = race.allowed() | {base[race].verdict}
        tally.sequences += 1
        tally.changes += seen.changes
        tally.required += None not in allowed
        if seen.verdict not in allowed:
            wrong.append(_describe(race, seen.verdict, allowed))
    if wrong:
        tally.failure = f"{len(wrong)} of {tally.sequences} sequences went wrong. {wrong[0]}"
    elif not (tally.required and tally.changes):
        tally.failure = "no call had to be recorded through a change, so nothing was checked"
    return tally


def judge_windows(base: Mapping[Window, Seen], patched: Mapping[Window, Seen]) -> str | None:
    for name, results in (("Even the unpatched kernel", base), ("The patched kernel", patched)):
        wrong = [window for window, seen in results.items() if seen.verdict != window.expected]
        if wrong:
            return "\n".join(
                [
                    f"{name} lost a record while a rule was added, in {len(wrong)} of "
                    f"{len(results)} cases ({', '.join(sorted({w.call for w in wrong}))}).",
                    f"It gave {results[wrong[0]].verdict}, not {wrong[0].expected}:",
                    *(f"    {line}" for line in wrong[0].lines()),
                ]
            )
    return None


def compare(pair: Pair, races: Sequence[Race]) -> Tally:
    base, base_windows = run(pair.base, races), run(pair.base, windows())
    try:
        patched, patched_windows = run(pair.patched, races), run(pair.patched, windows())
    except Error as failure:
        return Tally(failure=f"{failure}\nThe unpatched kernel passes.")
    tally = judge(base, patched)
    tally.windows = len(patched_windows)
    tally.failure = tally.failure or judge_windows(base_windows, patched_windows)
    return tally
