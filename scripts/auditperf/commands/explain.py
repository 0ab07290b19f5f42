"""Rank the lines of a rule file by their cost, and count the whole stock and patched.

--rewrite writes a cheaper file for a stock kernel, once it is shown to give the same records.
"""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf import given, options
from auditperf.build import kconfig
from auditperf.core import cache
from auditperf.core.errors import Error
from auditperf.guest import audit
from auditperf.measure import calls, collect, inspection, lines, lineup, suites
from auditperf.measure.setting import Setting
from auditperf.report import explain, ranking, recorded, rewritten, table, views
from auditperf.report.table import Table
from auditperf.rulefile import RuleSet, dead, guesses, held, reader, rewrite, writer
from auditperf.rulefile.held import Layout
from auditperf.samples import from_log, from_text, load, store
from auditperf.samples.bench import Result
from auditperf.samples.calls import PLAIN
from auditperf.samples.lines import LineCosts
from auditperf.samples.load import Load
from auditperf.source import series
from auditperf.verify import rule_pair


def _syscall(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a syscall")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="a rule file, a rules.d directory, or saved `auditctl -l` output"
    )
    options.add_guest(parser)
    options.add_profile(parser, "production")
    parser.add_argument(
        "--syscall",
        action="append",
        type=_syscall,
        metavar="NAME",
        help="also list the lines that this syscall pays for; may be repeated (default: openat)",
    )
    parser.add_argument(
        "--series",
        action="append",
        help="the patches to compare with, or baseline for none; may be repeated (default: index)",
    )
    options.add_loginuid(parser, f"to count with, besides none (default: {suites.LOGINUID})")
    parser.add_argument(
        "--mix",
        metavar="FILE|read=N,...",
        help="your syscalls, from `strace -c` or `perf trace -s` (- is stdin), or as weights "
        "(default: an assumed server, which the report states)",
    )
    parser.add_argument(
        "--log",
        type=options.existing_file,
        metavar="FILE",
        help="an audit log, to add the cost of each key's events",
    )
    parser.add_argument(
        "--rewrite",
        type=Path,
        metavar="OUT",
        help="with --this-host, write cheaper rules here, as a directory if the input is one; "
        "--series and --syscall then have no default",
    )
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the tables here")


def _mix(text: str | None) -> Load:
    if text is None:
        return ranking.DEFAULT_MIX
    if text == "-":
        found = from_text.read("stdin", sys.stdin.buffer.read())
    elif os.path.exists(text):  # noqa: PTH110 - Path raises if the weights are too long for a name
        found = from_text.read(text, Path(text).read_bytes())
    elif re.search("[=:]", text):
        found = Load(load.mix(text))
    else:
        raise Error(f"--mix {text}: no such file, and not weights such as read=60,openat=10")
    if not found.total:
        raise Error(f"{text} counts no syscall")
    return found


def _fuse(rules: RuleSet, setting: Setting, loginuid: int) -> list[Table]:
    if setting.profile != kconfig.PRODUCTION:
        return []
    spared = replace(
        rules, lines=rules.lines + reader.from_text("the line", explain.SPARE_FUSE).lines
    )
    asked = (suites.Choices([each], (), ["stat-fuse"], loginuid) for each in (rules, spared))
    return [explain.fuse_table(*(calls.measure(each, setting, sharing=False) for each in asked))]


@dataclass(frozen=True)
class _Ranked:
    rules: RuleSet
    layout: Layout
    costs: list[LineCosts]

    def priced(self, mix: Load) -> list[ranking.Priced]:
        return [ranking.price(mix, self.layout, each, self.rules.missing) for each in self.costs]

    def dearer(self, other: "_Ranked", mix: Load) -> bool:
        pairs = (
            pair
            for each in (mix, ranking.DEFAULT_MIX)
            for pair in zip(self.priced(each), other.priced(each), strict=True)
        )
        # Counts move by a fraction of a percent with where the kernel puts things.
        return any(ours.total > 1.01 * theirs.total for ours, theirs in pairs)


@dataclass(frozen=True)
class _Counter:
    setting: Setting
    loginuid: int

    @property
    def stock(self) -> Setting:
        return replace(self.setting, lineup=lineup.Lineup([series.BASELINE]))

    def rank(self, rules: RuleSet, syscalls: Sequence[str] = ()) -> _Ranked:
        kernel = self.setting.builder.build(series.BASELINE, self.setting.profile)
        layout = inspection.inspect(kernel, rules, syscalls)
        return _Ranked(rules, layout, lines.measure(kernel, rules, self.loginuid))

    def calls(self, rules: RuleSet, names: Sequence[str] = PLAIN, patched: bool = False) -> Result:
        boot = suites.every_call(rules, names, self.loginuid)
        plan = suites.Plan("rulesets", [boot], must_be_quiet=False)
        return collect.collect(plan, self.setting if patched else self.stock)


def _costs(counter: _Counter, ranked: _Ranked, result: Result) -> list[Table]:
    rules, fewer = ranked.rules, held.trimmed(ranked.rules, ranked.layout)
    notes = [
        explain.otherwise(guess.text, result, counter.calls(guess.opposite, ["getpid"]))
        if guess.opposite
        else f"Guessed: {guess.text}."
        for guess in guesses.made(rules)
    ]
    costs = explain.cost_table(result, counter.calls(fewer) if fewer else None, notes)
    return [costs, *_fuse(rules, counter.stock, counter.loginuid)]


def _rewrite(
    counter: _Counter, before: _Ranked, result: Result, mix: Load, out: Path
) -> list[Table]:
    rules, plan = before.rules, rewrite.plan(before.rules, before.layout)
    now = before.priced(mix)[-1]
    narrowed = replace(before, layout=rewritten.as_narrowed(before.layout)).priced(mix)[-1]
    left = rewritten.left_table(plan, now, narrowed)
    if not plan.changes:
        notes = [f"No line can be made cheaper with the same records, so {out} was not written."]
        notes += map(str, (*rules.retyped, *rules.misread))
        suggestions = rewritten.suggestions_table(mix, before.layout, now)
        return [left, suggestions, Table("Nothing to change", [], [], notes)]
    origin = (
        f"Rewritten by auditperf from {rules.name}, and compared with it on stock Linux "
        f"{result.linux} with auditctl {audit.version()}."
    )
    files = writer.render(rules, plan, origin)
    after = counter.rank(writer.reread(rules, files, out.resolve().name))
    if after.dearer(before, mix):
        raise Error(f"the rewritten rules would cost more, so {out} was not written")
    refused = {remark.line.text for remark in before.layout.rejected}
    if new := [remark for remark in after.layout.rejected if remark.line.text not in refused]:
        raise Error(f"a rewritten line does not load, so {out} was not written: {new[0]}")
    proofs = []
    for found in rule_pair.compare(counter.setting.builder, rules, after.rules):
        if found.failure:
            raise Error(f"the rewritten rules differ, so {out} was not written:\n{found.failure}")
        proofs.append(f"Verified, {found.part}: {found.text}.")
    priced = [before.priced(mix), after.priced(mix)]
    gain = rewritten.gain_table([result, counter.calls(after.rules)], priced)
    writer.write(rules, files, out)
    return [
        rewritten.changes_table(plan),
        left,
        rewritten.suggestions_table(mix, after.layout, priced[1][-1]),
        gain,
        Table(f"Wrote {out}", [], [], [*proofs, writer.SCOPE]),
    ]


def _check_outputs(args: argparse.Namespace, rules: RuleSet) -> None:
    others = (Path(name) for name in (args.mix, args.log) if name and os.path.isfile(name))  # noqa: PTH113
    for source in (args.file, *others):
        for option, out in (("--markdown", args.markdown), ("--rewrite", args.rewrite)):
            if out:
                writer.check(source, out, option)
    if args.markdown and args.markdown.exists() and not args.markdown.is_file():
        raise Error(f"--markdown {args.markdown} is not a regular file")
    if args.rewrite:
        writer.check_kind(rules, args.rewrite)
        if args.markdown and args.markdown.resolve() == args.rewrite.resolve():
            raise Error(f"--rewrite and --markdown both name {args.rewrite}")


def run(args: argparse.Namespace) -> int:
    loginuid = suites.LOGINUID if args.loginuid is None else args.loginuid
    rules = given.measurable(args.file, args, [None, loginuid])
    _check_outputs(args, rules)
    mix, events = _mix(args.mix), from_log.load(args.log) if args.log else None
    steps = lineup.choose(args.base, args.series or ([] if args.rewrite else ["index"]))
    command = given.command(["explain", rules.name], args, ["series", "loginuid"])
    counter = _Counter(given.setting(args, steps, args.profile, command), loginuid)
    ranked = counter.rank(rules, args.syscall or ([] if args.rewrite else ["openat"]))
    layout, result = ranked.layout, counter.calls(rules, patched=True)

    overview, *chosen = explain.layout_tables(rules.name, layout)
    tables = [overview, ranking.lines_table(mix, layout, ranked.priced(mix))]
    if events:
        tables.append(ranking.keys_table(events, layout, store.load(recorded.STORED, Result)))
    tables += [ranking.dead_table(dead.find(layout)), *chosen]
    if len(steps.steps) > 1 or not args.rewrite:
        tables += _costs(counter, ranked, result)
    tables.append(views.provenance(result))
    if args.rewrite:
        tables += _rewrite(counter, ranked, result, mix, args.rewrite)
    for each in tables:
        each.show()
    if args.markdown:
        cache.write(args.markdown, table.markdown(tables))
    return 0
