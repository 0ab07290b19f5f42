"""The tables of what perf counted or sampled on a host."""

from collections.abc import Sequence

from auditperf.report import study
from auditperf.report.table import Table
from auditperf.samples.perfstat import CLOCKS, FIGURES, TIME, Result
from auditperf.samples.records import BASELINE
from auditperf.samples.sampled import Sampled

_SMALLEST_SHARE = 0.005
_ONE_BOOT = (
    "A standard error is over the repeats of one boot. Times and misses also differ from boot to "
    "boot, so confirm a change in those with a campaign."
)


def _figures(result: Result) -> dict[str, float]:
    """All that the run has for one call, except the times of an emulated CPU."""
    return {
        name: value
        for name in (*FIGURES, *result.counters)
        if (value := result.figure(name)) is not None and not (result.emulated and name in CLOCKS)
    }


def _labels(results: Sequence[Result]) -> list[str]:
    names = [result.name for result in results]
    return names if len(set(names)) == len(names) else [str(r.directory) for r in results]


def _published() -> dict[str, dict[str, float]]:
    """The study's figures, by the heading of their column."""
    columns = {}
    for step, ns in study.MEDIAN_NS.items():
        counters = study.PERF_STAT.get(study.PERF_STAT_OF.get(step, ""), ())
        heading = "study: UEK6" if step == BASELINE else f"study: +{step.partition('/')[2]}"
        columns[heading] = {TIME: ns, **dict(zip(study.PERF_COLUMNS, counters, strict=False))}
    return columns


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.6f}" if 0 < value < 0.01 else f"{value:,.2f}"


def _changes(values: Sequence[float | None]) -> list[str]:
    first, *others = values
    return ["", *(f"{v / first - 1:+.1%}" if first and v is not None else "" for v in others)]


def _remarks(result: Result) -> list[str]:
    repeats = f"{result.host['repeats']} repeats of {result.calls:,} calls"
    remarks = [f"{result.subject}.", f"Linux {result.host['release']}; {repeats}."]
    if result.icount:
        remarks.append("Instructions are counted by QEMU -icount, in the median run.")
    if result.emulated:
        remarks.append("No time is shown, because the CPU is emulated.")
    else:
        remarks += [f"{TIME} is the median run, and the clocks are in ns.", f"{result.settings()}."]
        remarks += (f"warning: {warning}" for warning in result.warnings)
    if missing := [name for name in result.counters if result.figure(name) is None]:
        remarks.append(f"perf could not count {', '.join(missing)}.")
    for name, counter in result.counters.items():
        remarks += (f"{name}: {caveat}" for caveat in counter.caveats)
    return remarks


def counted(results: Sequence[Result]) -> Table:
    """Runs side by side, each against the first. Several of getpid get the study's beside them."""
    labels, ours = _labels(results), [_figures(result) for result in results]
    beside = len(results) > 1 and all(r.subject.startswith("getpid ") for r in results)
    theirs = _published() if beside else {}
    present = [name for column in (*ours, *theirs.values()) for name in column]
    rows = []
    for name in dict.fromkeys([*(name for name in FIGURES if name in present), *present]):
        values = [column.get(name) for column in ours]
        published = [column.get(name) for column in theirs.values()]
        rows.append([name, *map(_number, values + published)])
        errors = [
            ""
            if value is None or (error := result.error_percent(name)) is None
            else f"{error:.2f}%"
            for result, value in zip(results, values, strict=True)
        ]
        changes = _changes(values) + (_changes(published) if published else [])
        for heading, cells in (
            ("standard error", errors + [""] * len(theirs)),
            ("change", changes),
        ):
            if any(cells):
                rows.append([f"  {heading}", *cells])

    said: dict[str, list[str]] = {}
    for label, result in zip(labels, results, strict=True):
        for remark in _remarks(result):
            said.setdefault(remark, []).append(label)
    notes = [text if who == labels else f"{', '.join(who)}: {text}" for text, who in said.items()]
    if len({(result.subject, result.host.get("cpu")) for result in results}) > 1:
        notes.insert(0, "warning: these runs differ in the call, the rules, the task or the CPU.")
    notes.append(_ONE_BOOT)
    if theirs:
        notes.append(
            f"{study.SOURCE} +N has its first N patches, and changes against UEK6. Its ns are "
            "medians over reboots."
        )
    return Table("perf stat for one call", ["figure", *labels, *theirs], rows, notes)


def sampled(results: Sequence[Sampled]) -> Table:
    def cell(result: Sampled, share: float) -> str:
        return f"{share:.1%}" if result.emulated else f"{share * result.ns:,.1f} ({share:.1%})"

    large = (name for r in results for name, share in r.shares.items() if share >= _SMALLEST_SHARE)
    names = list(dict.fromkeys(large))
    rows = [[name, *(cell(r, r.shares.get(name, 0)) for r in results)] for name in names]
    rest = [cell(r, sum(s for n, s in r.shares.items() if n not in names)) for r in results]
    rows += [["(others)", *rest], ["whole call", *(cell(r, 1) for r in results)]]
    notes = [f"{r.name}: {r.about}" + "; emulated, so not a time" * r.emulated for r in results]
    title = "Sampled ns in one call, and share of the samples"
    return Table(title, ["function", *(result.name for result in results)], rows, notes)
