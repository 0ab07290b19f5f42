"""The measured figures of a series, as plain text for its cover letter."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from auditperf.bench import comparison, store, workload
from auditperf.bench.profile import CALLS
from auditperf.bench.result import BASELINE, CALLS_SUFFIX, CONTROL, KINDS, WORK_SUFFIX, Result
from auditperf.bench.suites import calls, daemon, steps
from auditperf.core import ui
from auditperf.series import catalog, sources
from auditperf.series.catalog import Cover, Step, StepName


def paragraphs(directory: Path, base: str, step: Step) -> list[str]:
    """From the newest run of each suite under `directory` that measured `step` as it is now."""
    if sources.is_audit(base):
        return _daemon(directory, base, step)
    text: list[str] = []
    for suite, tables in (("steps", _steps), ("scaling", _scaling), ("calls", _calls)):
        paths = sorted(directory.rglob(suite + CALLS_SUFFIX))
        results = (store.load(path) for path in paths)
        if usable := [r for r in results if r.base == base and _measures(r, step)]:
            newest = max(usable, key=lambda result: max(result.distinct("taken")))
            text += tables(newest, step)
    return text


def _daemon(directory: Path, base: str, step: Step) -> list[str]:
    wanted = {"base": base, "step": step.name, catalog.DIGEST_KEY: step.digest}.items()
    results = (store.load(path) for path in sorted(directory.rglob(f"daemon{WORK_SUFFIX}")))
    usable = [r for r in results if any(wanted <= built.items() for built in r.kernels)]
    if not usable:
        return []
    result = max(usable, key=lambda result: max(result.distinct("taken")))
    patched = daemon.costs(result, workload.with_daemon(BASELINE, step.name))
    rows = [["", "unpatched", "patched"]]
    for case, (count, _) in daemon.costs(result, BASELINE).items():
        rows.append([case, f"{count:,.0f}", f"{patched[case][0]:,.0f}"])
    caption = f"Instructions of {base} for an event, with its syscalls, counted under QEMU"
    return list(_table(f"{caption} ({_provenance(result)}):", rows))


def _ours(result: Result, step: Step) -> dict[str, str]:
    """Labels for the baseline and for those steps up to `step` that were measured."""
    name = StepName.parse(step.name).series
    labels = {f"{name}/{n}": f"patches 1-{n}" for n in range(2, len(step.patches) + 1)}
    labels = {BASELINE: "unpatched", f"{name}/1": "patch 1", **labels}
    return {name: label for name, label in labels.items() if result.select(step=name)}


def _measures(result: Result, step: Step) -> bool:
    # A letter's figures are of x86-64, which a result does not name.
    if not result.select(step=step.name) or any("arch" in each for each in result.kernels):
        return False
    digests = {k.get(catalog.DIGEST_KEY) for k in result.kernels if k.get("step") == step.name}
    if digests != {step.digest}:
        ui.warn(f"leaving out a {result.suite} result: it does not name the code of {step.name}")
    return digests == {step.digest}


def _provenance(result: Result) -> str:
    kernel, day = result.kernels[0], max(result.distinct("taken"))[:10]
    built = f"Linux {kernel['version']}, {kernel['profile']} profile, {kernel['compiler']}"
    return f'{built}, "{result.command}", {day}'


def _table(caption: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield textwrap.fill(caption, Cover.WIDTH, break_on_hyphens=False)
    yield "\n".join(
        "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def _steps(result: Result, step: Step) -> Iterator[str]:
    first = steps.subject(result)
    for method in result.distinct("method", step=step.name):
        kind, measured = KINDS[method], steps.rows(result, method)
        if not (kind.exact or comparison.steady(measured[CONTROL])):
            ui.warn(f"leaving out the {method} timings: their control is not steady")
            continue
        labels = _ours(result, step) | ({} if kind.exact else {CONTROL: "unpatched again"})
        digits, rows = 0 if kind.exact else 1, [["", kind.heading, "change"]]
        for name, label in labels.items():
            row = measured[name]
            rows.append([label, f"{row.median:,.{digits}f}", row.changes(digits)[0]])
        where = f"; median of {len(measured[BASELINE].values)} boots on {result.host['cpu']}"
        caption = f"One {first.syscall} under {first.case}: {kind.description}"
        yield from _table(f"{caption}{where * (not kind.exact)} ({_provenance(result)}):", rows)


def _calls(result: Result, step: Step) -> Iterator[str]:
    rows = [["", "unpatched", "patched"]]
    for call in result.distinct("syscall"):
        added = (calls.added(result, name, call, "call") for name in (BASELINE, step.name))
        rows.append([call, *(f"{count:,.0f}" for count in added)])
    caption = f"Instructions that audit adds under {result.samples[0].case}, counted under QEMU"
    yield from _table(f"{caption} ({_provenance(result)}):", rows)
    if any(CALLS[call].spawns for call in result.distinct("syscall")):
        yield "The counts of fork and exec vary a little with what ran before them."


def _scaling(result: Result, step: Step) -> Iterator[str]:
    taken = result.select(step=step.name, context=True, quantity="call")
    rows = [["", "unpatched", "patched"]]
    for sample in sorted(taken, key=lambda sample: sample.rules.get("exit", 0)):
        call = (sample.case, sample.syscall, sample.loginuid)
        added = (result.added(name, *call) for name in (BASELINE, step.name))
        rows.append([sample.case, *("recorded" if n is None else f"{n:,.0f}" for n in added)])
    caption = f"Instructions that audit adds to {taken[0].syscall}, counted under QEMU -icount"
    yield from _table(f"{caption} ({_provenance(result)}):", rows)
