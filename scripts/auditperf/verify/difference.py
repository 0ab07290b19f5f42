"""Reduces a disagreement between two kernels to a script, and explains it."""

import difflib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.build.kernel import Kernel
from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.verify import cases, runner, shrink
from auditperf.verify.cases import Case
from auditperf.verify.transcript import Transcript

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
        sides = (runner.run(kernel, batch).transcripts for kernel in (self.base, self.patched))
        return list(zip(*sides, strict=True))

    def reproduce(self, origin: str, batch: Sequence[Case], note: str) -> Difference | None:
        base, patched = self.run(batch)[-1]
        return None if base.agrees(patched) else Difference(origin, batch, base, patched, note)

    def _shrunk(self, prelude: Sequence[Case], case: Case) -> Case:
        def judge(candidates: Sequence[shrink.Lines]) -> list[bool]:
            results = self.run([*prelude, *(Case("candidate", lines) for lines in candidates)])
            return [not base.agrees(patched) for base, patched in results[len(prelude) :]]

        return Case(f"from {case.title}", shrink.shrink(case.lines, judge))

    def reduce(self, found: Difference) -> Difference:
        """The smallest script that shows `found` in a boot of its own."""
        case = found.script[-1]
        # Candidates share a boot, so none may lock it. `run` parts calls as `expect` did.
        lines = (
            "run" if "expect " in line else line
            for line in case.lines
            if line != "lock" and not line.startswith(("#", "needs ", "memory", "rules "))
        )
        bare = Case(case.title, tuple(lines))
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
