"""Runs the chosen parts of a verification on one step, and reports each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from auditperf import kernel, series, ui
from auditperf.kconfig import Profile
from auditperf.rulefile import RuleSet
from auditperf.series import Step
from auditperf.sources import Source
from auditperf.verify import cases, compare, random_cases, stress, user_rules
from auditperf.verify.cases import Case
from auditperf.verify.compare import Tally
from auditperf.verify.difference import Pair

PARTS = ("scenarios", "random", "stress")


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
        def compared(part: str, how: Callable[[Pair], Tally]) -> Result:
            steps = (series.BASELINE, step)
            pair = Pair(*(kernel.build(self.source, s, self.profile) for s in steps))
            with ui.progress(f"{pair.patched.label}: {part}"):
                tally = how(pair)
            return self._result(part, pair, tally)

        if self.replay:
            yield compared("replay", lambda pair: compare.compare(pair, [self.replay]))
        if "scenarios" in self.parts:
            chosen = [case for case in cases.scenarios() if self.slow or not cases.is_slow(case)]
            yield compared("scenarios", lambda pair: compare.compare(pair, [chosen]))
        if self.rules:
            yield compared("rule file", self._rule_file)
        if "random" in self.parts:
            boots = random_cases.boots(self.seeds)
            yield compared("random", lambda pair: compare.compare_random(pair, boots))
        if "stress" in self.parts:
            yield self._stress(step)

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
        failure = tally.failure
        if tally.difference:
            found = pair.reduce(tally.difference)
            data["difference"] = cases.script(found.script)
            failure = f"{found.describe()}\nTo run it again, add: --replay {found.save()}"
        return Result(part, text, failure, data)

    def _stress(self, step: Step) -> Result:
        def attempt(which: Step) -> tuple[kernel.Kernel, stress.Stress]:
            built = kernel.build(self.source, which, self.stress_profile)
            with ui.progress(f"{built.label}: stress"):
                return built, stress.run(built, self.stress_seconds)

        built, outcome = attempt(step)
        failure, counts = outcome.failure, outcome.counts
        if failure and step.patches:
            stock = attempt(series.BASELINE)[1].failure
            failure += f"\nThe unpatched kernel {f'fails too: {stock}' if stock else 'passes.'}"
        calls = sum(count for name, count in counts.items() if name.startswith("made_"))
        activity = ", ".join(
            f"{counts.get(name, 0):,} {name.replace('_', ' ')}" for name in stress.ACTIVITIES
        )
        text = f"all {calls:,} calls recorded through {activity}; no splat or leak"
        data = {"patched": built.describe(), "seconds": self.stress_seconds, "cpus": stress.CPUS}
        return Result("stress", text, failure, data | counts)
