"""The suite `calls`: all that the plugin can say of each call in the table."""

from collections.abc import Iterator
from dataclasses import replace

from auditperf.build import kconfig
from auditperf.guest import audit, qemu
from auditperf.measure import collect, probes, profile, suites
from auditperf.measure.methods import ICOUNT
from auditperf.measure.profile import Call, Profile
from auditperf.measure.setting import Setting
from auditperf.samples.bench import Result, RuleFile, Sample
from auditperf.samples.calls import CALLS


def _quantities(call: Call) -> Iterator[tuple[str, int]]:
    yield "call", call.total.instructions
    yield "records", call.entries(profile.RECORD)
    yield "requests", call.entries(profile.REQUEST)
    if call.kernel.smp:
        yield "locked", call.total.locked
        yield "shared", call.total.shared


def _figures(found: Profile) -> Iterator[tuple[bool, str, int]]:
    for context, call in ((False, found.unaudited), (True, found.audited)):
        yield from ((context, *pair) for pair in _quantities(call))
    if after := found.delivery:
        yield False, "delivery", after.unaudited.total.instructions
        yield True, "delivery", after.audited.total.instructions


def measure(choices: suites.Choices, setting: Setting, *, sharing: bool = True) -> Result:
    setting = replace(setting)
    setting.host |= {"qemu": qemu.version(), "audit": audit.version(setting.builder.audit)}
    production = setting.profile == kconfig.PRODUCTION
    names = choices.syscalls or [
        n for n, call in CALLS.items() if production or not call.production
    ]
    (rules,), uid = (
        choices.rule_sets,
        suites.LOGINUID if choices.loginuid is None else choices.loginuid,
    )
    samples: list[Sample] = []
    files: list[RuleFile] = []
    for step, kernel in setting.kernels(ICOUNT).items():
        found, outcome = profile.measure(
            kernel, rules, names, (), None, uid, sharing=sharing, fresh=setting.fresh
        )
        files = [collect.account(rules, setting.loaded(rules, outcome), [], files)]
        boot = (ICOUNT.name, step, 0, probes.taken(outcome), rules.name)
        samples += (
            Sample(*boot, name, uid, context, quantity, [value])
            for name in names
            for context, quantity, value in _figures(found[name])
            if sharing or quantity != "shared"
        )
    return collect.result("calls", setting, [rules], files, samples)
