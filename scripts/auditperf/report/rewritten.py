"""What a rewrite changed, what that gains, and what more could be had at the price of records."""

from collections.abc import Sequence
from dataclasses import replace

from auditperf.report import counts, ranking
from auditperf.report.ranking import Priced
from auditperf.report.table import Table
from auditperf.rulefile.held import Layout, Rule
from auditperf.rulefile.reader import places
from auditperf.rulefile.rewrite import Plan
from auditperf.samples import prices
from auditperf.samples.bench import Result
from auditperf.samples.load import Load
from auditperf.samples.records import BASELINE

_MOST_SPARED = 4


def changes_table(plan: Plan) -> Table:
    grid = [[line.place, line.text] for line in plan.changes]
    title = "Lines narrowed to the syscalls that their perm can match"
    return Table(title, ["line", "was"], grid, [] if grid else ["None."], text_columns=2)


def as_narrowed(layout: Layout) -> Layout:
    """With only the syscalls that perm= can match in each rule that has them all."""

    def narrowed(rule: Rule) -> Rule:
        mask = rule.reach("b64", layout.perms) | rule.reach("b32", layout.perms)
        return replace(rule, mask=mask) if rule.universal else rule

    return replace(layout, rules=[narrowed(rule) for rule in layout.rules])


def left_table(plan: Plan, now: Priced, narrowed: Priced) -> Table:
    """`narrowed` is the price of as_narrowed()."""
    grid = []
    for reason in dict.fromkeys(remark.reason for remark in plan.left):
        lines = [remark.line for remark in plan.left if remark.reason == reason]
        saves = sum(now.lines[line] - narrowed.lines[line] for line in lines)
        grid.append([places(lines), reason, f"{saves:,.0f} ({saves / now.total:.0%})"])
    notes = [f"Modelled, in instructions for the average call with {now.who}."]
    title = "Lines that could be cheaper, but are left alone"
    return Table(title, ["lines", "because", "would save"], grid, notes if grid else ["None."], 2)


def gain_table(runs: Sequence[Result], priced: Sequence[Sequence[Priced]]) -> Table:
    """Each has the original first, and then the rewritten rules."""
    grid: list[list[str]] = []
    for before, after in zip(*priced, strict=True):
        who = "unset" if before.loginuid is None else str(before.loginuid)
        old, new = (counts.by_call(r, r.samples[0].case, BASELINE, before.loginuid) for r in runs)
        pairs = {"the mix": (before.total, after.total)} | {c: (old[c], new[c]) for c in old}
        grid += ([c, who, counts.figure(a), counts.growth(b, a)] for c, (a, b) in pairs.items())
    notes = [
        "Each call is counted under the whole file. The mix is the sum of its lines' counts, "
        "weighted as in the ranking."
    ]
    title = f"Instructions that audit adds on stock Linux {runs[0].linux}, before and after"
    return Table(title, ["call", "login uid", "before", "after"], grid, notes, text_columns=2)


def suggestions_table(mix: Load, layout: Layout, priced: Priced) -> Table:
    """For the rewritten rules."""
    grid = []
    known, kinds = ranking.numbers(mix, layout), prices.kinds(mix)
    nameless = {n: c for k in ("read", "getpid") for n, c in kinds.get(k, {}).items() if n in known}
    if hot := sorted(nameless, key=lambda name: -nameless[name])[:_MOST_SPARED]:
        numbers = dict.fromkeys(known[name] for name in hot)
        mask = sum(1 << number for number in numbers)
        lost = [
            rule.line
            for rule in layout.rules
            if rule.exit and not rule.never and rule.reach("b64", layout.perms) & mask
        ]
        names = ",".join(layout.syscalls["b64"][number] for number in numbers)
        loses = "the SYSCALL record that explains a denial or another event inside those calls"
        loses += f", and their events from {places(lost)}" if lost else ""
        saves = sum(priced.by_syscall[name] for name in hot)
        grid.append([f"put first: -A never,exit -F arch=b64 -S {names}", loses, f"{saves:,.0f}"])
    if wide := [rule.line for rule in layout.rules if rule.universal and not rule.has("perm")]:
        loses = (
            "what they decide for other syscalls: events of always lines, silence of never lines"
        )
        saves = sum(priced.lines[line] for line in wide)
        grid.append([f"name syscalls with -S in {places(wide)}", loses, f"{saves:,.0f}"])
    notes = [f"Modelled, in instructions for the average call with {priced.who}."]
    title = "Not done, since records would change"
    return Table(title, ["change", "loses", "saves at most"], grid, notes if grid else ["None."], 2)
