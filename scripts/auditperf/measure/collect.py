"""Boots the plan of a `bench` suite on every step, by every method, and gathers the samples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from auditperf.build.kernel import Kernel
from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.guest import loader
from auditperf.measure import blame
from auditperf.measure.methods import ICOUNT, Method
from auditperf.measure.probes import Boot
from auditperf.measure.rounds import Entrant
from auditperf.measure.setting import Setting
from auditperf.measure.suites import Plan
from auditperf.rulefile import RuleSet, names
from auditperf.samples.bench import Result, RuleFile, Sample
from auditperf.samples.records import BASELINE


def _boots(plan: Plan, method: Method, steps: Sequence[str]) -> Iterator[tuple[str, Boot]]:
    """A count takes the references at the end of each boot. In a timed round each is a guest."""
    for boot in plan.boots:
        whole = replace(boot, probes=[*boot.probes, *plan.references]) if method.exact else boot
        yield from ((step, whole) for step in steps)
    yield from ((BASELINE, Boot([probe])) for probe in plan.references if not method.exact)


def collect(plan: Plan, setting: Setting, methods: Sequence[Method] = (ICOUNT,)) -> Result:
    setting = replace(setting)
    samples: list[Sample] = []
    files: dict[str, RuleFile] = {}
    for method in methods:
        kernels = setting.kernels(method)
        boots = list(_boots(plan, method, list(kernels)))
        entrants = [
            Entrant(f"{step} under {boot.probes[0].case}", kernels[step], boot.job(method))
            for step, boot in boots
        ]
        for number, index, outcome in setting.run(plan.suite, method, entrants):
            step, boot = boots[index]
            samples += (taken := list(boot.samples(outcome, method, step, number)))
            if boot.rules is None:
                continue
            loaded = setting.loaded(boot.rules, outcome)
            if boot.rules.name not in files:
                fires = _fires(method, kernels[step], boot, loaded, taken)
                files[boot.rules.name] = account(boot.rules, loaded, fires, list(files.values()))
            if plan.must_be_quiet and not all(sample.runs for sample in taken):
                causes = "\n".join(files[boot.rules.name].fires)
                raise Error(
                    f"the measured call emits a record on {step}, so it is not quiet\n{causes}"
                )
    rule_sets = [boot.rules for boot in plan.boots if boot.rules]
    return result(plan.suite, setting, rule_sets, list(files.values()), samples)


def _fires(
    method: Method, kernel: Kernel, boot: Boot, loaded: loader.Loaded, taken: Sequence[Sample]
) -> list[str]:
    assert boot.rules
    fired = [probe for probe, sample in zip(boot.probes, taken, strict=True) if not sample.runs]
    return blame.firing(method.machine, kernel, boot.rules, loaded.lines, fired) if fired else []


def account(
    rules: RuleSet, loaded: loader.Loaded, fires: list[str], told: Sequence[RuleFile] = ()
) -> RuleFile:
    rejected = [str(remark) for remark in loaded.rejected]
    for message in rejected:
        if not any(message in file.rejected for file in told):
            ui.warn(f"not loaded: {message}")
    controls = [f"{line.place}: {line.text}" for line in rules.controls]
    return RuleFile(rules.name, rules.digest, len(loaded.lines), rejected, controls, fires)


def result(
    suite: str,
    setting: Setting,
    rule_sets: Sequence[RuleSet],
    files: list[RuleFile],
    samples: list[Sample],
) -> Result:
    assumed = (f"Assumed: {guess.text}." for rules in rule_sets for guess in names.guesses(rules))
    return Result(
        suite,
        setting.builder.source.base,
        setting.command,
        setting.host,
        list(setting.booted.values()),
        setting.lineup.describe(),
        list(dict.fromkeys([*setting.lineup.notes, *assumed])),
        files,
        samples,
    )
