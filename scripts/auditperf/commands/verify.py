"""Check that a patched kernel emits the same audit records as its base.

By default this runs the scenarios, 500 random rule sets, the races and delivery. It exits with 1
on any difference, after printing the smallest rules and calls that show it. With --rules A
--against B it compares two rule files on the stock kernel instead.
"""

import argparse
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from auditperf import given, options
from auditperf.build import kconfig
from auditperf.core import cache
from auditperf.core.errors import Error
from auditperf.source import series
from auditperf.source.series import Step
from auditperf.verify import cases, rule_pair
from auditperf.verify.plan import PARTS, USUAL_PARTS, Plan, Result

QUICK_SEEDS = range(100)
LONG_SEEDS = range(2000)


def _seeds(text: str) -> range:
    found = re.fullmatch(r"([0-9]+)(?::([0-9]+))?", text)
    seeds = range(int(found[1]), int(found[2] or int(found[1]) + 1)) if found else None
    if not seeds:
        raise argparse.ArgumentTypeError(f"{text!r} is not a seed, or FIRST:END with END above it")
    return seeds


def _parts(text: str) -> list[str]:
    if unknown := [part for part in text.split(",") if part not in PARTS]:
        raise argparse.ArgumentTypeError(f"no part {unknown[0]!r}; use {', '.join(PARTS)}")
    return text.split(",")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_guest(parser)
    add = parser.add_argument
    add("--series", default="index", help="SERIES, SERIES/N or a directory (default: %(default)s)")
    add("--each", action="store_true", help="check after every patch, not only the last")
    add("--rules", type=Path, metavar="FILE", help="also compare under this file or rules.d")
    add("--against", type=Path, metavar="FILE", help="compare --rules with these, on one kernel")
    add("--parts", type=_parts, metavar="LIST", help=f"some of {','.join(PARTS)}")
    add("--long", action="store_true", help="every scenario and race, 10,000 rule sets, and stress")
    add("--seeds", type=_seeds, metavar="FIRST:END", help="each is five rule sets (default: 0:100)")
    add(
        "--stress-seconds",
        type=options.positive,
        default=20,
        metavar="N",
        help="the least time that the stress load lasts (default: %(default)s)",
    )
    add("--replay", type=options.existing_file, metavar="FILE", help="compare on this script only")
    add("--out", type=Path, metavar="FILE", help="write a summary as JSON")


def _steps(args: argparse.Namespace) -> list[Step]:
    last = series.step(args.base, args.series)
    if not (args.each and last.patches):
        return [last]
    name = last.name.rpartition("/")[0]
    return [Step(f"{name}/{n}", last.patches[:n]) for n in range(1, len(last.patches) + 1)]


def _plan(args: argparse.Namespace) -> Plan:
    replay = cases.parse(args.replay.read_text(errors="replace")) if args.replay else []
    if args.replay and not replay:
        raise Error(f"{args.replay} is not a script: no line begins with 'case '")
    usual = PARTS if args.long else () if replay else USUAL_PARTS
    rules = given.rules(args.rules, args) if args.rules else None
    builder = given.builder(args)
    return Plan(
        rules=rules,
        source=builder.source,
        profile=builder.profile(kconfig.VERIFY),
        stress_profile=builder.profile(kconfig.STRESS),
        parts=args.parts or usual,
        seeds=args.seeds or (LONG_SEEDS if args.long else QUICK_SEEDS),
        stress_seconds=args.stress_seconds,
        slow=args.long,
        replay=replay,
    )


def _check_writable(path: Path) -> None:
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise Error(f"cannot write a summary to {path}")


def _results(args: argparse.Namespace) -> Iterator[tuple[Step, Result]]:
    if not args.against:
        steps, plan = _steps(args), _plan(args)
        return ((each, found) for each in steps for found in plan.run(each))
    if not args.rules:
        raise Error("--against needs --rules, the file to compare it with")
    if other := [name for name in ("each", "parts", "long", "seeds", "replay") if vars(args)[name]]:
        raise Error(f"--against compares two rule files on the stock kernel, with no --{other[0]}")
    pair = [given.rules(path, args) for path in (args.rules, args.against)]
    return ((series.BASELINE, found) for found in rule_pair.compare(given.builder(args), *pair))


def run(args: argparse.Namespace) -> int:
    if args.out:
        _check_writable(args.out)
    results = []
    for step, result in _results(args):
        verdict = f"FAILED\n{result.failure}" if result.failure else f"ok: {result.text}"
        print(f"{args.base} {step.name} {result.part}: {verdict}", flush=True)
        results.append({"part": result.part, "passed": not result.failure, **result.data})
        if result.failure and not args.against:
            break
    passed = all(result["passed"] for result in results)
    if args.out:
        summary = {"format": 1, "passed": passed, "guest": "QEMU, emulated", "results": results}
        cache.write(args.out, json.dumps(summary, indent=1) + "\n")
    return 0 if passed else 1
