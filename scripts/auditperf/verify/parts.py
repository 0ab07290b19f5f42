"""Runs the chosen parts of a verification on one step, and reports each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from auditperf.core import ui
from auditperf.core.decoding import require_keys
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.kernel import auditd, kconfig
from auditperf.kernel.build import Builder, Kernel
from auditperf.kernel.guest import audit
from auditperf.rulefile import RuleSet
from auditperf.series import catalog
from auditperf.series.catalog import Step
from auditperf.series.sources import Source
from auditperf.verify import (
    builds,
    cases,
    compare,
    daemon,
    delivery,
    feeding,
    log,
    races,
    random_cases,
    stress,
    user_rules,
)
from auditperf.verify.cases import Case
from auditperf.verify.compare import Pair, Tally

USUAL_PARTS = ("scenarios", "random", "races", "delivery", "log")
PARTS = (*USUAL_PARTS, "faults", "stress")
DAEMON_PART = "daemon"
"""The one part for a series for auditd, and for no other."""
QUICK_SEEDS = range(100)
LONG_SEEDS = range(2000)
_MUTATIONS_PER_SEED = 100


@dataclass(frozen=True)
class PartResult:
    part: str
    text: str
    failure: str | None
    data: dict[str, Any]
    """What a summary stores. It names no path of this machine."""


@dataclass(frozen=True)
class Summary:
    """What `verify --out` stores: for each part its name, whether it passed, and its data."""

    FORMAT: ClassVar = 1
    HOLDS: ClassVar = "a summary of `auditperf verify`"
    KEYS: ClassVar = {"format", "passed", "results"}
    """Those by which a file is known to be one."""

    passed: bool
    guest: str
    results: list[dict[str, Any]]
    long: bool = False

    @property
    def kernels(self) -> list[dict[str, str]]:
        """The patched ones."""
        found = (part.get("patched") for part in self.results)
        return [{k: str(v) for k, v in each.items()} for each in found if isinstance(each, dict)]

    def table(self) -> Table:
        grid = []
        for part in self.results:
            require_keys(part, "a part", "part", "passed")
            patched = part.get("patched")
            step = patched.get("step", "") if isinstance(patched, dict) else ""
            counts = (f"{name} {value:,}" for name, value in part.items() if type(value) is int)
            verdict = "ok" if part["passed"] is True else "FAILED"
            grid.append([str(part["part"]), str(step), verdict, "; ".join(counts)])
        title = f"Verification {'passed' if self.passed else 'FAILED'} ({self.guest})"
        return Table(title, ["part", "step", "verdict", "counts"], grid, text_columns=4)


def _compared(part: str, pair: Pair, tally: Tally, size: str = "", **data: object) -> PartResult:
    size = size or f"{tally.cases:,} cases"
    text = f"{size}, {tally.events:,} events, {tally.records:,} records, all the same"
    data |= {name: getattr(tally, name) for name in ("cases", "events", "records", "skipped")}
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
    return PartResult(part, text, failure, data)


@dataclass(frozen=True)
class Verification:
    builder: Builder
    parts: Sequence[str]
    seeds: range
    stress_seconds: int
    slow: bool = False
    rules: RuleSet | None = None
    replay: Sequence[Case] = ()
    daemon_source: Source | None = None
    """Of audit-userspace, if the steps are of a series for that."""

    def run(self, step: Step) -> Iterator[PartResult]:
        on_pair = {
            "replay": (self.replay, self._replay),
            "scenarios": ("scenarios" in self.parts, self._scenarios),
            "rule file": (self.rules, self._rule_file),
            "random": ("random" in self.parts, self._random),
            "races": ("races" in self.parts, self._races),
            "delivery": ("delivery" in self.parts, self._delivery),
            "log": ("log" in self.parts, self._log),
        }
        if chosen := {part: check for part, (wanted, check) in on_pair.items() if wanted}:
            pair = builds.pair(self.builder.source, step, self.builder.profile(kconfig.VERIFY))
            kernels = {"unpatched": pair.base.describe(), "patched": pair.patched.describe()}
            for part, check in chosen.items():
                with ui.progress(f"{pair.patched.label}: {part}"):
                    result = check(pair)
                yield replace(result, data=kernels | result.data)
        if self.daemon_source:
            yield self._daemon(self.daemon_source, step)
        if "faults" in self.parts:
            yield self._faults(self.builder.build(step, kconfig.STRESS))
        if "stress" in self.parts:
            yield self._stress(step, stress.CHECKED)
            if self.slow:
                yield self._stress(step, stress.LONG)

    def _replay(self, pair: Pair) -> PartResult:
        return _compared("replay", pair, compare.compare(pair, [self.replay]))

    def _scenarios(self, pair: Pair) -> PartResult:
        chosen = [case for case in cases.scenarios() if self.slow or not cases.is_slow(case)]
        # The user's tree or config may depart from the known ones in a few places.
        own = self.builder.source.from_user or pair.base.profile.user_config
        spare = len(chosen) // 8 if own else 0
        tally = compare.compare(pair, cases.boots(pair.base, chosen), spare)
        if lacking := sorted({"ext4", "xfs"} & set(tally.skipped.values())):
            raise Error(f"{pair.base.label} cannot mount {' or '.join(lacking)} on a loop device")
        return _compared("scenarios", pair, tally)

    def _rule_file(self, pair: Pair) -> PartResult:
        assert self.rules
        listing = user_rules.listed(pair.base, self.rules)
        batch = user_rules.cases_for(self.rules.name, listing, pair.base.arch)
        tally, count = compare.compare(pair, [batch]), len(self.rules.lines)
        return _compared("rule file", pair, tally, rules=count, digest=self.rules.digest)

    def _random(self, pair: Pair) -> PartResult:
        tally = compare.compare_random(pair, random_cases.boots(self.seeds))
        sets = tally.cases * random_cases.SETS_PER_SEED
        seeds = f"{self.seeds.start}:{self.seeds.stop}"
        return _compared("random", pair, tally, f"{sets:,} rule sets", seeds=seeds, rule_sets=sets)

    def _races(self, pair: Pair) -> PartResult:
        tally = races.compare(pair, races.sequences(slow=self.slow))
        text = (
            f"{tally.sequences:,} sequences, {tally.changes:,} changes under a held reader; "
            f"all {tally.required:,} calls that had to be recorded were, "
            f"and {tally.windows} made while a rule was added"
        )
        data = {
            "sequences": tally.sequences,
            "rule_changes": tally.changes,
            "required_calls": tally.required,
            "calls_during_adds": tally.windows,
        }
        return PartResult("races", text, tally.failure, data)

    def _delivery(self, pair: Pair) -> PartResult:
        tally = delivery.compare(pair)
        text = (
            f"{tally.cases:,} cases, {tally.records:,} datagrams and log lines, "
            f"{tally.lost:,} records lost to limits, all the same"
        )
        data = {"cases": tally.cases, "records": tally.records, "lost": tally.lost}
        return PartResult("delivery", text, tally.failure, data)

    def _log(self, pair: Pair) -> PartResult:
        written, failure = log.compare(pair)
        version = audit.version(pair.base.profile.audit)
        events, records = len(written.events()), len(written.records)
        text = (
            f"auditd {version} logged {events:,} events, {records:,} records, "
            f"on {' and '.join(log.FILE_SYSTEMS)}, all the same and none lost"
        )
        data = {"auditd": version, "events": events, "records": records}
        return PartResult("log", text, failure, data)

    def _daemon(self, source: Source, step: Step) -> PartResult:
        linux = self.builder.source
        profile = self.builder.profile(kconfig.VERIFY)
        kernel = builds.build_with_hold(linux, catalog.BASELINE, profile)
        with ui.progress(f"{kernel.label}: collecting records"):
            real = daemon.kernel_records(kernel, linux.path, self.seeds)
        mutations = len(self.seeds) * _MUTATIONS_PER_SEED
        feeds = list(feeding.Feeds(real, mutations, self.seeds.start))
        tally = daemon.compare(kernel, source, step, feeds, (auditd.HARDENED, auditd.SANITIZED))
        text = (
            f"audit {source.version}, {tally.feeds} feeds, {tally.records:,} records, "
            "all the same, also under ASan and UBSan; stalled plugins lost no record "
            f"(unpatched: {tally.dropped:,})"
        )
        data = {
            "unpatched": auditd.describe(source, catalog.BASELINE),
            "patched": auditd.describe(source, step),
            "seeds": f"{self.seeds.start}:{self.seeds.stop}",
        }
        counts = {"feeds": tally.feeds, "records": tally.records, "unpatched_drops": tally.dropped}
        return PartResult(DAEMON_PART, text, tally.failure, data | counts)

    def _faults(self, built: Kernel) -> PartResult:
        with ui.progress(f"{built.label}: faults"):
            tally = delivery.under_faults(built)
        text = f"{tally.records:,} records whole and {tally.lost:,} counted as lost"
        if tally.unit_tests:
            text += f"; {tally.unit_tests} KUnit tests pass"
        counts = {"records": tally.records, "lost": tally.lost, "unit_tests": tally.unit_tests}
        return PartResult("faults", text, tally.failure, {"patched": built.describe()} | counts)

    def _stress(self, step: Step, load: stress.Load) -> PartResult:
        def attempt(which: Step) -> tuple[Kernel, stress.Stress]:
            built = self.builder.build(which, kconfig.STRESS)
            with ui.progress(f"{built.label}: {load.part}"):
                return built, stress.run(built, self.stress_seconds, load)

        built, outcome = attempt(step)
        failure, counts = outcome.failure, outcome.counts
        if failure and step.patches:
            stock = attempt(catalog.BASELINE)[1].failure
            failure += f"\nThe unpatched kernel {f'fails too: {stock}' if stock else 'passes.'}"
        activity = ", ".join(
            f"{counts.get(name, 0):,} {name.replace('_', ' ')}" for name in stress.ACTIVITIES
        )
        text = f"all {stress.calls(counts):,} calls recorded through {activity}; no splat"
        text += " or leak" if load.checked else ""
        data = {"patched": built.describe(), "seconds": self.stress_seconds, "cpus": stress.CPUS}
        return PartResult(load.part, text, failure, data | counts)
