"""The one runner of measurements: it counts each entrant alone, and times a round together."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from auditperf.build.kernel import Kernel
from auditperf.core import cache, ui
from auditperf.guest import places, turns
from auditperf.guest.job import Job, Outcome
from auditperf.measure.methods import Method


@dataclass(frozen=True)
class Entrant:
    name: str
    kernel: Kernel
    job: Job

    @property
    def boot(self) -> tuple[Kernel, Job]:
        return self.kernel, places.staged(self.kernel, self.job)


def count(what: str, method: Method, entrant: Entrant, *, fresh: bool = False) -> Outcome:
    """Counts repeat, so one from any earlier run will do unless `fresh`."""
    kept = cache.area("outcomes") / method.machine.key(*entrant.boot)
    if fresh:
        shutil.rmtree(kept, ignore_errors=True)
    if cache.whole(kept):
        ui.say(f"{what}: reusing the counts of an earlier boot of {entrant.name}")
        return Outcome(kept)
    with ui.progress(f"{what}: counting on {entrant.name}"):
        return method.machine.cached(*entrant.boot)


def _fill(method: Method, entrants: Sequence[Entrant], number: int, kept: Path) -> None:
    outcomes = turns.together(method.machine, [entrant.boot for entrant in entrants], number)
    for index, outcome in enumerate(outcomes):
        outcome.path.replace(kept / str(index))


def timed(
    what: str,
    method: Method,
    rounds: Sequence[Sequence[Entrant]],
    *,
    fresh: bool = False,
    trial: int | None = None,
) -> Iterator[list[Outcome]]:
    """The outcomes of each round, which last until the caller has had them all.

    Unless `fresh`, an interrupted run of the same rounds goes on. Timings compare only if they
    were taken together, so none is ever reused from another run, except under the same `trial`.
    """
    key = cache.digest(*(method.machine.key(*e.boot) for entrants in rounds for e in entrants))
    marker, kept = cache.area("unfinished") / key, []
    with cache.lock(marker):
        if fresh or not marker.exists():
            cache.write(marker, uuid.uuid4().hex)
        session = f"{key}-{trial}" if trial else marker.read_text()
        if old := len(list(cache.area("outcomes").glob(f"{session}-*/0"))):
            source = f"trial {trial}" if trial else "an interrupted run; --fresh starts anew"
            ui.say(f"{old} timed rounds are from {source}")
        for number, entrants in enumerate(rounds):
            with ui.progress(
                f"{what}: timing with {method.name}, round {number + 1}/{len(rounds)}"
            ):
                fill = partial(_fill, method, entrants, number)
                kept.append(cache.entry("outcomes", f"{session}-{number}", fill))
            yield [Outcome(kept[-1] / str(index)) for index in range(len(entrants))]
        marker.unlink()
    for path in () if trial else kept:
        shutil.rmtree(path)
