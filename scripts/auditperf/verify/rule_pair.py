"""Checks that two rule sets give the same records and keys on one stock kernel."""

from collections.abc import Iterator
from dataclasses import replace

from auditperf.build import kconfig
from auditperf.build.kernel import Builder, Kernel
from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.measure import inspection
from auditperf.rulefile import RuleSet
from auditperf.rulefile.held import ARCHES, NUMBERS, Layout, Masks
from auditperf.source import series
from auditperf.verify import builds, rule_calls, rule_tables, runner, user_rules
from auditperf.verify.plan import Result

_SHOWN = 10


def _on_one_host(rules: RuleSet, other: RuleSet) -> RuleSet:
    return replace(
        rules,
        beside=other.lines,
        missing=rules.missing | other.missing,
        is_directory={**other.is_directory, **rules.is_directory},
        ids={**other.ids, **rules.ids},
    )


def _load(kernel: Kernel, rules: RuleSet) -> tuple[Layout, list[str]]:
    with ui.progress(f"{kernel.label}: loading {rules.name}"):
        outcome = runner.MACHINE.cached(kernel, inspection.job(rules, user_rules.listing_job()))
    return inspection.read(rules, outcome), outcome.read().splitlines()


def _settings(rules: RuleSet) -> set[str]:
    """The control lines whose effect no comparison of rules shows."""
    texts = (line.text for line in rules.controls)
    return {
        text for text in texts if text == "-D" or text[:2] not in ("-i", "-c", "-d", "-D", "-W")
    }


def _tables(pair: list[RuleSet], layouts: list[Layout], perms: Masks) -> list[str]:
    found = list(rule_tables.differences(layouts[0], layouts[1], perms))
    if settings := _settings(pair[0]) ^ _settings(pair[1]):
        ui.warn(f"control lines are not compared, and only one has: {', '.join(sorted(settings))}")
    if slashed := rule_tables.slashed(layouts[0], layouts[1]):
        ui.warn(
            f"the files differ if one of these is a symbolic link: {', '.join(slashed)}; "
            "dir= with a final / follows it, but -w and dir= without one do not"
        )
    return found


def compare(builder: Builder, rules: RuleSet, against: RuleSet) -> Iterator[Result]:
    if retyped := [*rules.retyped, *against.retyped]:
        raise Error(f"a host does not load the text that would be compared; mend {retyped[0]}")
    kernel = builds.build(builder.source, series.BASELINE, builder.profile(kconfig.VERIFY))
    pair = [_on_one_host(rules, against), _on_one_host(against, rules)]
    loaded = [_load(kernel, each) for each in pair]
    layouts = [layout for layout, _ in loaded]
    for remark in {
        each.line.text: each for side in layouts[::-1] for each in side.rejected
    }.values():
        ui.warn(f"not loaded, so not compared: {remark}")
    with ui.progress(f"{kernel.label}: finding what perm= matches"):
        seen = rule_calls.perms(kernel)
    perms = {key: mask | layouts[0].classes.get(key, 0) for key, mask in seen.items()}
    data = {"kernel": kernel.describe(), "digests": [each.digest for each in pair]}

    found = _tables(pair, layouts, perms)
    more = [f"... and {len(found) - _SHOWN:,} more"] if len(found) > _SHOWN else []
    sizes = " and ".join(f"{len(layout.rules):,}" for layout in layouts)
    text = f"{sizes} rules decide alike for {NUMBERS:,} syscall numbers on {' and '.join(ARCHES)}"
    yield Result("rules", text, "\n".join([*found[:_SHOWN], *more]) or None, data)

    with ui.progress(f"{kernel.label}: the same calls under both"):
        names = [each.name for each in pair]
        tally = rule_calls.compare(kernel, names, [listing for _, listing in loaded])
    if not (tally.events or tally.failure):
        ui.warn("calls: neither file recorded a call, so only the comparison of rules counts")
    text = f"{tally.events:,} events, {tally.records:,} records, all the same"
    yield Result(
        "calls", text, tally.failure, data | {"events": tally.events, "records": tally.records}
    )
