"""The tables of what perf counted or sampled on a host."""

from collections.abc import Sequence

from auditperf.report.table import Table
from auditperf.samples.perfstat import FIGURES, TIME, Result
from auditperf.samples.sampled import Sampled

_SMALLEST_SHARE = 0.005


def counted(result: Result) -> Table:
    rows = []
    for name in FIGURES:
        value, counter = result.figure(name), result.counters.get(name)
        error = counter.error_percent if counter and value is not None else None
        rows.append(
            [
                "emulated ns (not a latency)" if name == TIME and result.emulated else name,
                "missing" if value is None else f"{value:,.2f}",
                "" if error is None else f"{error:.2f}%",
                "; ".join(counter.caveats) if counter else "",
            ]
        )
    notes = [
        result.subject,
        f"{result.host['repeats']} repeats of {result.calls:,} calls; ns is the median run",
        result.settings(),
        *(f"warning: {warning}" for warning in result.warnings),
    ]
    title = f"perf stat for one call on {result.host['release']}"
    return Table(title, ["figure", "for one call", "standard error", ""], rows, notes)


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
