"""Check that a patched kernel emits the same audit records as its base.

By default this runs the scenarios, 500 random rule sets, the races and delivery. It exits with 1
on any difference, after printing the smallest rules and calls that show it. With --rules A
--against B it compares two rule files on the stock kernel instead.
"""

import argparse
import os
import re
from collections.abc import Iterator
from pathlib import Path

from auditperf.bench import store
from auditperf.commands.options import GuestRequest, existing_file, option, positive
from auditperf.core.errors import Error
from auditperf.series import catalog
from auditperf.series.catalog import Step
from auditperf.verify import cases, rule_pair
from auditperf.verify.parts import PARTS, USUAL_PARTS, PartResult, Summary, Verification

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


class Request(GuestRequest):
    series: str = option("index", help="SERIES, SERIES/N or a directory (default: %(default)s)")
    each: bool = option(False, help="check after every patch, not only the last")
    rules: Path | None = option(type=Path, metavar="FILE", help="also compare under these rules")
    against: Path | None = option(
        type=Path, metavar="FILE", help="compare --rules with these, on one kernel"
    )
    parts: list[str] | None = option(type=_parts, metavar="LIST", help=f"some of {','.join(PARTS)}")
    long: bool = option(False, help="every scenario and race, 10,000 rule sets, and stress")
    seeds: range | None = option(
        type=_seeds, metavar="FIRST:END", help="each is five rule sets (default: 0:100)"
    )
    stress_seconds: int = option(
        20, type=positive, metavar="N", help="the least time of the stress load (default: 20)"
    )
    replay: Path | None = option(
        type=existing_file, metavar="FILE", help="compare on this script only"
    )
    out: Path | None = option(type=Path, metavar="FILE", help="write a summary as JSON")


def _steps(request: Request) -> list[Step]:
    last = catalog.step(request.base, request.series)
    if not (request.each and last.patches):
        return [last]
    name = catalog.StepName.parse(last.name).series
    return [Step(f"{name}/{n}", last.patches[:n]) for n in range(1, len(last.patches) + 1)]


def _verification(request: Request) -> Verification:
    replay = cases.parse(request.replay.read_text(errors="replace")) if request.replay else []
    if request.replay and not replay:
        raise Error(f"{request.replay} is not a script: no line begins with 'case '")
    usual = PARTS if request.long else () if replay else USUAL_PARTS
    rules = request.read_rules(request.rules) if request.rules else None
    return Verification(
        request.builder(),
        rules=rules,
        parts=request.parts or usual,
        seeds=request.seeds or (LONG_SEEDS if request.long else QUICK_SEEDS),
        stress_seconds=request.stress_seconds,
        slow=request.long,
        replay=replay,
    )


def _check_writable(path: Path) -> None:
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise Error(f"cannot write a summary to {path}")


def _results(request: Request) -> Iterator[tuple[Step, PartResult]]:
    if not request.against:
        steps, plan = _steps(request), _verification(request)
        return ((each, found) for each in steps for found in plan.run(each))
    if not request.rules:
        raise Error("--against needs --rules, the file to compare it with")
    if other := [
        name for name in ("each", "parts", "long", "seeds", "replay") if vars(request)[name]
    ]:
        raise Error(f"--against compares two rule files on one kernel, with no --{other[0]}")
    pair = [request.read_rules(path) for path in (request.rules, request.against)]
    return ((catalog.BASELINE, found) for found in rule_pair.compare(request.builder(), *pair))


def run(request: Request) -> int:
    if request.out:
        _check_writable(request.out)
    results = []
    for step, result in _results(request):
        verdict = f"FAILED\n{result.failure}" if result.failure else f"ok: {result.text}"
        print(f"{request.base} {step.name} {result.part}: {verdict}", flush=True)
        results.append({"part": result.part, "passed": not result.failure, **result.data})
        if result.failure and not request.against:
            break
    passed = all(result["passed"] for result in results)
    if request.out:
        store.write(Summary(passed, "QEMU, emulated", results), request.out)
    return 0 if passed else 1
