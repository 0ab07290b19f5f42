"""Writes cheaper rules once they are shown to give the same records, and tells what they gain."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from auditperf.bench import comparison, prices
from auditperf.bench.load import Load
from auditperf.bench.result import BASELINE, Result
from auditperf.bench.suites import rulesets
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.kernel.build import Builder
from auditperf.kernel.guest import audit
from auditperf.rulefile.in_kernel import Rule, bits
from auditperf.rulefile.reader import places
from auditperf.rules import narrowing, ranking
from auditperf.rules.explain import RuleCounter
from auditperf.rules.narrowing import Changes
from auditperf.rules.ranking import CountedRules, Priced
from auditperf.verify import rule_pair

_MOST_SPARED = 4


def rewrite(
    counter: RuleCounter, before: CountedRules, result: Result, mix: Load, out: Path
) -> list[Table]:
    """`result` has the original counted whole. `out` is written only if all checks pass."""
    rules, changes = before.rules, narrowing.choose_changes(before.rules, before.loaded)
    left = _left_table(changes, before, mix)
    if not changes.narrowed:
        notes = [f"No line can be made cheaper with the same records, so {out} was not written."]
        notes += map(str, (*rules.retyped, *rules.misread))
        return [left, _suggestions_table(before, mix), Table("Nothing to change", [], [], notes)]
    origin = (
        f"Rewritten by auditperf from {rules.name}, and compared with it on stock Linux "
        f"{result.linux} with auditctl {audit.version(counter.testbed.builder.audit)}."
    )
    files = narrowing.render(rules, changes, origin)
    after = counter.each_line(narrowing.reread(rules, files, out.resolve().name))
    proofs = _prove_safe(counter.testbed.builder, before, after, mix, out)
    gain = _gain_table(
        [result, counter.whole(after.rules)], [before.priced(mix), after.priced(mix)]
    )
    narrowing.write(rules, files, out)
    title = "Lines narrowed to the syscalls that their perm can match"
    grid = [[line.place, line.text] for line in changes.narrowed]
    changed = Table(title, ["line", "was"], grid, text_columns=2)
    written = Table(f"Wrote {out}", [], [], [*proofs, narrowing.SCOPE])
    return [changed, left, _suggestions_table(after, mix), gain, written]


def _prove_safe(
    builder: Builder, before: CountedRules, after: CountedRules, mix: Load, out: Path
) -> list[str]:
    """Raise unless `after` costs no more, loads as well, and gives the same records."""
    for each in (mix, ranking.DEFAULT_MIX):
        for old, new in zip(before.priced(each), after.priced(each), strict=True):
            # Counts move by a fraction of a percent with where the kernel puts things.
            if new.total > 1.01 * old.total:
                raise Error(f"the rewritten rules would cost more, so {out} was not written")
    refused = {remark.line.text for remark in before.loaded.rejected}
    for remark in after.loaded.rejected:
        if remark.line.text not in refused:
            raise Error(f"a rewritten line does not load, so {out} was not written: {remark}")
    proofs = []
    for found in rule_pair.compare(builder, before.rules, after.rules):
        if found.failure:
            raise Error(f"the rewritten rules differ, so {out} was not written:\n{found.failure}")
        proofs.append(f"Verified, {found.part}: {found.text}.")
    return proofs


def _left_table(changes: Changes, counted: CountedRules, mix: Load) -> Table:
    def narrow(rule: Rule) -> Rule:
        """With only the syscalls that perm= can match, if it has them all."""
        mask = rule.reach("b64", loaded.perms) | rule.reach("b32", loaded.perms)
        return replace(rule, mask=mask) if rule.universal else rule

    loaded, now = counted.loaded, counted.priced(mix)[-1]
    all_narrowed = replace(loaded, rules=[narrow(rule) for rule in loaded.rules])
    narrowed = replace(counted, loaded=all_narrowed).priced(mix)[-1]
    grid = []
    for reason in dict.fromkeys(remark.reason for remark in changes.left):
        lines = [remark.line for remark in changes.left if remark.reason == reason]
        saves = sum(now.lines[line] - narrowed.lines[line] for line in lines)
        grid.append([places(lines), reason, f"{saves:,.0f} ({saves / now.total:.0%})"])
    notes = [f"Modelled, in instructions for the average call with {now.who}."]
    title = "Lines that could be cheaper, but are left alone"
    return Table(title, ["lines", "because", "would save"], grid, notes if grid else ["None."], 2)


def _gain_table(runs: Sequence[Result], priced: Sequence[Sequence[Priced]]) -> Table:
    """Each has the original first, and then the rewritten rules."""
    grid: list[list[str]] = []
    for before, after in zip(*priced, strict=True):
        who = "unset" if before.loginuid is None else str(before.loginuid)
        old, new = (rulesets.by_call(r, r.samples[0].case, BASELINE, before.loginuid) for r in runs)
        pairs = {"the mix": (before.total, after.total)} | {c: (old[c], new[c]) for c in old}
        grid += (
            [c, who, comparison.figure(a), comparison.growth(b, a)] for c, (a, b) in pairs.items()
        )
    notes = [
        "Each call is counted under the whole file. The mix is the sum of its lines' counts, "
        "weighted as in the ranking."
    ]
    title = f"Instructions that audit adds on stock Linux {runs[0].linux}, before and after"
    return Table(title, ["call", "login uid", "before", "after"], grid, notes, text_columns=2)


def _suggestions_table(counted: CountedRules, mix: Load) -> Table:
    loaded, priced = counted.loaded, counted.priced(mix)[-1]
    grid = []
    known, kinds = ranking.numbers(mix, loaded), prices.kinds(mix)
    nameless = {n: c for k in ("read", "getpid") for n, c in kinds.get(k, {}).items() if n in known}
    if hot := sorted(nameless, key=lambda name: -nameless[name])[:_MOST_SPARED]:
        numbers = dict.fromkeys(known[name] for name in hot)
        mask = bits(numbers)
        lost = [
            rule.line
            for rule in loaded.rules
            if rule.exit and not rule.never and rule.reach("b64", loaded.perms) & mask
        ]
        names = ",".join(loaded.syscalls["b64"][number] for number in numbers)
        loses = "the SYSCALL record that explains a denial or another event inside those calls"
        loses += f", and their events from {places(lost)}" if lost else ""
        saves = sum(priced.by_syscall[name] for name in hot)
        grid.append([f"put first: -A never,exit -F arch=b64 -S {names}", loses, f"{saves:,.0f}"])
    if wide := [rule.line for rule in loaded.rules if rule.universal and not rule.has("perm")]:
        loses = (
            "what they decide for other syscalls: events of always lines, silence of never lines"
        )
        saves = sum(priced.lines[line] for line in wide)
        grid.append([f"name syscalls with -S in {places(wide)}", loses, f"{saves:,.0f}"])
    notes = [f"Modelled, in instructions for the average call with {priced.who}."]
    title = "Not done, since records would change"
    return Table(title, ["change", "loses", "saves at most"], grid, notes if grid else ["None."], 2)
