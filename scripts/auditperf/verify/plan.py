"""Runs the chosen parts of a verification on one step, and reports each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache as memoize
from typing import Any

from auditperf.build import kernel
from auditperf.build.kconfig import Profile
from auditperf.core import ui
from auditperf.rulefile import RuleSet
from auditperf.source import series
from auditperf.source.series import Step
from auditperf.source.sources import Source
from auditperf.verify import (
    builds,
    cases,
    compare,
    delivery,
    race_cases,
    races,
    random_cases,
    stress,
    user_rules,
)
from auditperf.verify.cases import Case
from auditperf.verify.compare import Tally
from auditperf.verify.difference import Pair

USUAL_PARTS = ("scenarios", "random", "races", "delivery")
PARTS = (*USUAL_PARTS, "faults", "stress")


@dataclass(frozen=True)
class Result:
    part: str
    text: str
    failure: str | None
    data: dict[str, Any]
    """What a summary stores. It names no path of this machine."""


@dataclass(frozen=True)
class Plan:
    source: Source
    profile: Profile
    stress_profile: Profile
    parts: Sequence[str]
    seeds: range
    stress_seconds: int
    slow: bool = False
    rules: RuleSet | None = None
    replay: Sequence[Case] = ()

    def run(self, step: Step) -> Iterator[Result]:
        @memoize
        def kernels() -> Pair:
            return builds.pair(self.source, step, self.profile)

        def compared(part: str, how: Callable[[Pair], Tally]) -> Result:
            pair = kernels()
            with ui.progress(f"{pair.patched.label}: {part}"):
                tally = how(pair)
            return self._result(part, pair, tally)

        if self.replay:
            yield compared("replay", lambda pair: compare.compare(pair, [self.replay]))
        if "scenarios" in self.parts:
            chosen = [case for case in cases.scenarios() if self.slow or not cases.is_slow(case)]
            # The user's tree may depart from the known ones in a few places.
            spare = len(chosen) // 8 if self.source.from_user else 0
            yield compared("scenarios", lambda pair: compare.compare(pair, [chosen], spare))
        if self.rules:
            yield compared("rule file", self._rule_file)
        if "random" in self.parts:
            boots = random_cases.boots(self.seeds)
            yield compared("random", lambda pair: compare.compare_random(pair, boots))
        if "races" in self.parts:
            yield self._races(kernels())
        if "delivery" in self.parts:
            yield self._delivery(kernels())
        if "faults" in self.parts:
            yield self._faults(kernel.build(self.source, step, self.stress_profile))
        if "stress" in self.parts:
            yield self._stress(step, stress.CHECKED)
            if self.slow:
                yield self._stress(step, stress.LONG)

    def _rule_file(self, pair: Pair) -> Tally:
        assert self.rules
        listing = user_rules.listed(pair.base, self.rules)
        return compare.compare(pair, [user_rules.cases(self.rules.name, listing)])

    def _result(self, part: str, pair: Pair, tally: Tally) -> Result:
        data: dict[str, Any] = {
            "unpatched": pair.base.describe(),
            "patched": pair.patched.describe(),
            "cases": tally.cases,
            "events": tally.events,
            "records": tally.records,
            "skipped": tally.skipped,
        }
        size = f"{tally.cases:,} cases"
        if part == "random":
            sets = tally.cases * random_cases.SETS_PER_SEED
            data |= {"seeds": f"{self.seeds.start}:{self.seeds.stop}", "rule_sets": sets}
            size = f"{sets:,} rule sets"
        if part == "rule file" and self.rules:
            data |= {"rules": len(self.rules.lines), "digest": self.rules.digest}
        text = f"{size}, {tally.events:,} events, {tally.records:,} records, all the same"
        if tally.skipped:
            lacking = ", ".join(sorted(set(tally.skipped.values())))
            text += f"; {len(tally.skipped)} skipped for want of {lacking}"
        if tally.unexpected:
            data["unexpected"] = tally.unexpected
            text += f"; on both kernels, not as expected: {'; '.join(tally.unexpected)}"
        if not (tally.events or tally.failure):
            ui.warn(f"{part}: neither kernel recorded a call, so little was compared")
        failure = tally.failure
        if tally.difference:
            found = pair.reduce(tally.difference)
            data["difference"] = cases.script(found.script)
            failure = f"{found.describe()}\nTo run it again, add: --replay {found.save()}"
        return Result(part, text, failure, data)

    def _races(self, pair: Pair) -> Result:
        with ui.progress(f"{pair.patched.label}: races"):
            tally = races.compare(pair, race_cases.races(slow=self.slow))
        text = (
            f"{tally.sequences:,} sequences, {tally.changes:,} changes under a held reader; "
            f"all {tally.required:,} calls that had to be recorded were, "
            f"and {tally.windows} made while a rule was added"
        )
        data = {
            "unpatched": pair.base.describe(),
            "patched": pair.patched.describe(),
            "sequences": tally.sequences,
            "rule_changes": tally.changes,
            "required_calls": tally.required,
            "calls_during_adds": tally.windows,
        }
        return Result("races", text, tally.failure, data)

    def _delivery(self, pair: Pair) -> Result:
        with ui.progress(f"{pair.patched.label}: delivery"):
            tally = delivery.compare(pair)
        text = (
            f"{tally.cases:,} cases, {tally.records:,} datagrams and log lines, "
            f"{tally.lost:,} records lost to limits, all the same"
        )
        data = {"unpatched": pair.base.describe(), "patched": pair.patched.describe()}
        counts = {"cases": tally.cases, "records": tally.records, "lost": tally.lost}
        return Result("delivery", text, tally.failure, data | counts)

    def _faults(self, built: kernel.Kernel) -> Result:
        with ui.progress(f"{built.label}: faults"):
            tally = delivery.under_faults(built)
        text = f"{tally.records:,} records whole and {tally.lost:,} counted as lost"
        text += f"; {tally.unit_tests} KUnit tests pass" * bool(tally.unit_tests)
        counts = {"records": tally.records, "lost": tally.lost, "unit_tests": tally.unit_tests}
        return Result("faults", text, tally.failure, {"patched": built.describe()} | counts)

    def _stress(self, step: Step, load: stress.Load) -> Result:
        def attempt(which: Step) -> tuple[kernel.Kernel, stress.Stress]:
            built = kernel.build(self.source, which, self.stress_profile)
            with ui.progress(f"{built.label}: {load.part}"):
                return built, stress.run(built, self.stress_seconds, load)

        built, outcome = attempt(step)
        failure, counts = outcome.failure, outcome.counts
        if failure and step.patches:
            stock = attempt(series.BASELINE)[1].failure
            failure += f"\nThe unpatched kernel {f'fails too: {stock}' if stock else 'passes.'}"
        activity = ", ".join(
            f"{counts.get(name, 0):,} {name.replace('_', ' ')}" for name in stress.ACTIVITIES
        )
        text = f"all {stress.calls(counts):,} calls recorded through {activity}; no splat"
        text += " or leak" if load.checked else ""
        data = {"patched": built.describe(), "seconds": self.stress_seconds, "cpus": stress.CPUS}
        return Result(load.part, text, failure, data | counts)
