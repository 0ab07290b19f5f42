"""Check that a patched kernel emits the same audit records as its base.

By default this runs the scenarios, 500 random rule sets, the races, delivery, and a session that a
real auditd logs. It exits with 1 on any difference, after printing the smallest rules and calls
that show it. With --rules A --against B it compares two rule files on the stock kernel instead.
With --series daemon it compares the patched with the unpatched auditd, of the version that --audit
names or from --source.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from auditperf.bench import store
from auditperf.commands.options import (
    GuestRequest,
    Unchosen,
    check_writable,
    existing_file,
    option,
    positive,
)
from auditperf.core.errors import Error
from auditperf.kernel import auditd
from auditperf.series import catalog, plan, sources
from auditperf.series.catalog import Step
from auditperf.verify import cases, rule_pair
from auditperf.verify.parts import (
    DAEMON_PART,
    LONG_SEEDS,
    PARTS,
    QUICK_SEEDS,
    USUAL_PARTS,
    PartResult,
    Summary,
    Verification,
)

LONG_DAEMON_SEEDS = range(1000)
_KNOWN_PARTS = (*PARTS, DAEMON_PART)


def _seeds(text: str) -> range:
    found = re.fullmatch(r"([0-9]+)(?::([0-9]+))?", text)
    seeds = range(int(found[1]), int(found[2] or int(found[1]) + 1)) if found else None
    if not seeds:
        raise argparse.ArgumentTypeError(f"{text!r} is not a seed, or FIRST:END with END above it")
    return seeds


def _parts(text: str) -> list[str]:
    if unknown := [part for part in text.split(",") if part not in _KNOWN_PARTS]:
        raise argparse.ArgumentTypeError(f"no part {unknown[0]!r}; use {', '.join(_KNOWN_PARTS)}")
    return text.split(",")


class Request(GuestRequest):
    series: str = option(
        Unchosen("index"), help="SERIES, SERIES/N or a directory (default: %(default)s)"
    )
    each: bool = option(False, help="check after every patch, not only the last")
    rules: Path | None = option(type=Path, metavar="FILE", help="also compare under these rules")
    against: Path | None = option(
        type=Path, metavar="FILE", help="compare --rules with these, on one kernel"
    )
    parts: list[str] | None = option(
        type=_parts, metavar="LIST", help=f"some of {','.join(_KNOWN_PARTS)}"
    )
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

    def settled(self) -> Self:
        if self.parts == [DAEMON_PART] and isinstance(self.series, Unchosen):
            return replace(self, series=catalog.DAEMON)
        # There --source is that of auditd, and says nothing about the kernel.
        return self if catalog.is_for_audit(self.series) else super().settled()


def _steps(request: Request, base: str) -> list[Step]:
    last = catalog.step(base, request.series)
    if not (request.each and last.patches):
        return [last]
    name = catalog.StepName.parse(last.name).series
    return [Step(f"{name}/{n}", last.patches[:n]) for n in range(1, len(last.patches) + 1)]


def _daemon_verification(request: Request) -> Verification:
    if request.rules or request.replay or request.parts not in (None, [DAEMON_PART]):
        raise Error(f"{request.series} is for auditd, so only the part {DAEMON_PART} applies")
    request.architecture().require_native("auditd is built with this machine's own libraries")
    source = sources.get(auditd.base_for(request.audit), request.source)
    if request.source:
        source = replace(source, base=plan.best(source.path, catalog.DAEMON).base)
    step = catalog.step(source.base, request.series)
    if not plan.patched_files(source.path, step.patches):
        raise Error(f"the tree already has {step.name}; give a tree without it")
    seeds = request.seeds or (LONG_DAEMON_SEEDS if request.long else QUICK_SEEDS)
    builder = replace(request, source=None).builder("auditd")
    return Verification(builder, [DAEMON_PART], seeds, 0, daemon_source=source)


def _verification(request: Request) -> Verification:
    if DAEMON_PART in (request.parts or ()):
        raise Error(f"the part {DAEMON_PART} is for a series for auditd, and runs by itself")
    replay = cases.parse(request.replay.read_text(errors="replace")) if request.replay else []
    if request.replay and not replay:
        raise Error(f"{request.replay} is not a script: no line begins with 'case '")
    arch = request.architecture()
    if checked := [part for part in request.parts or () if part not in USUAL_PARTS]:
        arch.require_native(f"the part {checked[0]} is written for x86-64")
    usual: Sequence[str] = () if replay else USUAL_PARTS
    if request.long:
        usual = PARTS if arch.native else USUAL_PARTS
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


def _results(request: Request) -> Iterator[tuple[Step, PartResult]]:
    if not request.against:
        if catalog.is_for_audit(request.series):
            chosen = _daemon_verification(request)
            steps = _steps(request, (chosen.daemon_source or chosen.builder.source).base)
        else:
            steps, chosen = _steps(request, request.base), _verification(request)
        return ((each, found) for each in steps for found in chosen.run(each))
    if not request.rules:
        raise Error("--against needs --rules, the file to compare it with")
    if other := [
        name for name in ("each", "parts", "long", "seeds", "replay") if vars(request)[name]
    ]:
        raise Error(f"--against compares two rule files on one kernel, with no --{other[0]}")
    request.architecture().require_native("--against knows only the syscalls of x86-64")
    pair = [request.read_rules(path) for path in (request.rules, request.against)]
    return ((catalog.BASELINE, found) for found in rule_pair.compare(request.builder(), *pair))


def run(request: Request) -> int:
    if request.out:
        check_writable(request.out)
        has_content = request.out.exists() and request.out.stat().st_size
        if has_content and not store.keys(request.out) >= Summary.KEYS:
            raise Error(f"{request.out} is not {Summary.HOLDS}; remove it or name another file")
    results = []
    for step, result in _results(request):
        verdict = f"FAILED\n{result.failure}" if result.failure else f"ok: {result.text}"
        print(f"{request.base} {step.name} {result.part}: {verdict}", flush=True)
        results.append({"part": result.part, "passed": not result.failure, **result.data})
        if result.failure and not request.against:
            break
    passed = all(result["passed"] for result in results)
    if request.out:
        store.write(Summary(passed, "QEMU, emulated", results, request.long), request.out)
    return 0 if passed else 1
