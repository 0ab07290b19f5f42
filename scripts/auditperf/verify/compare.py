"""Runs the same cases on two kernels, and cuts any disagreement down to a short script."""

import difflib
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.verify import cases, random_cases
from auditperf.verify.cases import Case, Transcript, is_rule

Lines = tuple[str, ...]
Judge = Callable[[Sequence[Lines]], list[bool]]
"""Says of each candidate whether the kernels disagree. A call costs two boots, so it takes many."""

_T = TypeVar("_T")
_MOST_CANDIDATES = 32
# Beyond this many lines in a boot, more rounds of fewer candidates are quicker.
_LINES_PER_ROUND = 6000


def minimise(items: Sequence[_T], render: Callable[[list[_T]], Lines], judge: Judge) -> list[_T]:
    """A subsequence of `items` that still shows the difference, and has no item to spare."""
    kept = list(items)

    def without(gone: set[int]) -> list[_T]:
        return [item for index, item in enumerate(kept) if index not in gone]

    def pieces() -> int:
        return max(4, min(_MOST_CANDIDATES, _LINES_PER_ROUND // max(1, len(render(kept)))))

    size = -(-len(kept) // pieces())
    while kept:
        chunks = [set(range(at, at + size)) for at in range(0, len(kept), size)]
        verdicts = judge([render(without(chunk)) for chunk in chunks])
        spare = [chunk for chunk, differs in zip(chunks, verdicts, strict=True) if differs]
        if not spare and size == 1:
            break
        if spare:
            # Chunks that can each go may not be able to go together.
            unions = list(accumulate(spare, lambda a, b: a | b))
            verdicts = [
                True,
                *(judge([render(without(u)) for u in unions[1:]]) if spare[1:] else []),
            ]
            kept = without([u for u, differs in zip(unions, verdicts, strict=True) if differs][-1])
        size = max(1, min(size // 2, -(-len(kept) // pieces())))
    return kept


def _parts(lines: Lines) -> Iterator[tuple[str, str]]:
    """Each field and syscall of each rule, as (rule, part)."""
    for body in dict.fromkeys(line[3:] for line in lines if is_rule(line)):
        for part in dict.fromkeys(re.findall(r"-F \S+", body)):
            yield body, part
        if names := re.search(r"-S (\S+,\S+)", body):
            yield from ((body, name) for name in dict.fromkeys(names[1].split(",")))


def _trim(line: str, gone: set[tuple[str, str]]) -> str:
    if not is_rule(line):
        return line
    body = line[3:]

    def syscalls(found: re.Match[str]) -> str:
        names = [name for name in dict.fromkeys(found[1].split(",")) if (body, name) not in gone]
        return f" -S {','.join(names) or 'none'}"

    line = re.sub(r" (-F \S+)", lambda field: "" if (body, field[1]) in gone else field[0], line)
    return re.sub(r" -S (\S+)", syscalls, line)


def shrink(lines: Lines, judge: Judge) -> Lines:
    """Drop lines, then fields and syscalls of the rules that remain."""
    lines = tuple(minimise(lines, tuple, judge))
    parts = list(_parts(lines))

    def render(kept: list[tuple[str, str]]) -> Lines:
        gone = set(parts) - set(kept)
        return tuple(_trim(line, gone) for line in lines)

    trimmed = render(minimise(parts, render, judge))
    return lines if trimmed == lines else tuple(minimise(trimmed, tuple, judge))


_MOST_LINES_SHOWN = 60
# A kernel that has removed a rule itself goes on counting it, and that outlasts the case.
_EARLIER_REMOVAL = Case("an earlier removal", ("-a never,exit -F dir=empty", 'rmdir "empty"'))


@dataclass(frozen=True)
class Difference:
    origin: str
    script: Sequence[Case]
    """The kernels disagree on the last of these."""
    base: Transcript
    patched: Transcript
    note: str = ""
    kept: Sequence[Path] = ()
    """The cached runs that showed it."""

    def save(self) -> Path:
        text = cases.script(self.script)
        path = cache.area("differences") / f"{cache.digest(text)}.txt"
        cache.write(path, text)
        return path

    def describe(self) -> str:
        diff = difflib.unified_diff(
            self.base.lines(), self.patched.lines(), "unpatched", "patched", lineterm="", n=2
        )
        lines = self.script[-1].lines
        if all(map(cases.is_rule, lines)):
            lines += ("# The only calls are the worker's own: it waits, then exits.",)
        return "\n".join(
            [
                f"The kernels differ in case '{self.origin}'. {self.note}",
                *_excerpt(lines),
                "Its records:",
                *_excerpt(list(diff)),
            ]
        )


def _excerpt(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_LINES_SHOWN
    shown = [*lines[:_MOST_LINES_SHOWN], *([f"... and {more} more lines"] if more > 0 else [])]
    return [f"    {line}" for line in shown]


@dataclass(frozen=True)
class Pair:
    base: Kernel
    patched: Kernel

    def run(self, batch: Sequence[Case]) -> list[tuple[Transcript, Transcript]]:
        sides = (cases.run(kernel, batch).transcripts for kernel in (self.base, self.patched))
        return list(zip(*sides, strict=True))

    def reproduce(self, origin: str, batch: Sequence[Case], note: str) -> Difference | None:
        base, patched = self.run(batch)[-1]
        return None if base.agrees(patched) else Difference(origin, batch, base, patched, note)

    def _shrunk(self, prelude: Sequence[Case], case: Case) -> Case:
        def judge(candidates: Sequence[Lines]) -> list[bool]:
            results = self.run([*prelude, *(Case("candidate", lines) for lines in candidates)])
            return [not base.agrees(patched) for base, patched in results[len(prelude) :]]

        return Case(f"from {case.title}", shrink(case.lines, judge))

    def reduce(self, found: Difference) -> Difference:
        """The smallest script that shows `found` in a boot of its own."""
        case = found.script[-1]
        # Candidates share a boot, so none may lock it. `run` parts calls as `expect` did.
        lines = (
            "run" if "expect " in line else line
            for line in case.lines
            if line != "lock" and not line.startswith(("#", "needs ", "memory", "rules "))
        )
        module = ["needs selinux"] if cases.needs(case, "selinux") else []
        bare = Case(case.title, (*module, *lines))
        for prelude in ([], [_EARLIER_REMOVAL]):
            after = ", once the kernel has removed a rule itself" if prelude else ""
            whole = self.reproduce(found.origin, [*prelude, bare], f"The whole case{after}:")
            if not whole:
                continue
            try:
                with ui.progress(f"shrinking {case.title}"):
                    script = [*prelude, self._shrunk(prelude, bare)]
                    note = f"The smallest rules and calls that show it{after}:"
                    return self.reproduce(found.origin, script, note) or whole
            except Error as failure:
                ui.warn(f"could not shrink it: {failure}")
                return whole
        note = "It needs the cases before it, which the saved script has. The last one:"
        if again := self.reproduce(found.origin, found.script, note):
            return again
        for path in found.kept:
            shutil.rmtree(path, ignore_errors=True)
        return replace(found, note="A second run did not show it, so it depends on timing:")


# A set averages about three. Far fewer would mean that the rules or the calls are not working.
FEWEST_EVENTS_PER_SET = 1
_SETS_FOR_AN_AVERAGE = 100


@dataclass
class Tally:
    cases: int = 0
    events: int = 0
    records: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """The feature that each skipped case needs."""
    unexpected: list[str] = field(default_factory=list)
    """The cases in which the kernels agree with each other, but not with the script."""
    failure: str | None = None
    difference: Difference | None = None


def _unmet(label: str, report: str) -> str:
    lines = [line for line in report.splitlines() if line.startswith(("#", "not ok"))]
    return "\n".join([f"{label} did not emit the expected records:", *lines])


def compare(pair: Pair, batches: Iterable[Sequence[Case]], spare: int = 0) -> Tally:
    """Each batch is one boot of each kernel. This stops at the first difference.

    In `spare` cases, both kernels may fail the script's expectations in the same way.
    """
    tally = Tally()
    for batch in batches:
        base = cases.run(pair.base, batch, keep=True)
        patched = cases.run(pair.patched, batch, keep=True)
        for index, (ours, theirs) in enumerate(
            zip(base.transcripts, patched.transcripts, strict=True)
        ):
            title = batch[index].title
            if not ours.agrees(theirs):
                script, kept = batch[: index + 1], (base.path, patched.path)
                tally.difference = Difference(title, script, ours, theirs, kept=kept)
                tally.failure = f"the records differ in case '{title}'"
                return tally
            if ours.failed:
                tally.unexpected.append(title)
            if len(tally.unexpected) > spare:
                tally.failure = _unmet("Even the unpatched kernel", base.report)
                return tally
            if ours.lacks:
                tally.skipped[title] = ours.lacks
                continue
            tally.cases += 1
            tally.events += ours.events
            tally.records += ours.records
    if not tally.records:
        tally.failure = "neither kernel emitted a record, so nothing was compared"
    return tally


def compare_random(pair: Pair, boots: Iterable[range]) -> Tally:
    tally = compare(pair, ([random_cases.case(seed) for seed in seeds] for seeds in boots))
    sets = tally.cases * random_cases.SETS_PER_SEED
    few = sets >= _SETS_FOR_AN_AVERAGE and tally.events < sets * FEWEST_EVENTS_PER_SET
    if few and not tally.failure:
        tally.failure = f"only {tally.events} events in {sets} rule sets: too few to prove anything"
    return tally
