"""Estimate the share of CPU that audit takes now, and would take patched.

Name the load by --rate or --mix, or by the output of `strace -c` or of
`perf stat -e raw_syscalls:sys_enter`. Name its records by --events or --log.
Nothing is built or booted.
"""

import argparse
import json
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from auditperf.bench import load, published, store
from auditperf.bench.load import Load
from auditperf.commands import options
from auditperf.core import decoding
from auditperf.core.errors import Error
from auditperf.rules import audit_log, estimate
from auditperf.series import sources


def _amount(text: str) -> float:
    try:
        return load.amount(text)
    except Error as failure:
        raise argparse.ArgumentTypeError(str(failure)) from None


_load_option = partial(options.option, heading="the load, as it runs now")
_load_amount = partial(_load_option, type=_amount, metavar="N")
_event_option = partial(options.option, heading="its recorded events")
_cost_option = partial(options.option, heading="the cost of a call")
_AS_IN_THE_STUDY = "to turn counts into time (default: %(default)s, as in the study)"


class Request(options.Request):
    file: str | None = _load_option(
        positional=True,
        nargs="?",
        metavar="FILE",
        help="from strace -c, perf trace -s or perf stat; - is stdin",
    )
    rate: float | None = _load_amount(help="syscalls a second, such as 50k")
    mix: str | None = _load_option(
        metavar="read=N,...", help="calls a second of each, or with --rate their weights"
    )
    seconds: float | None = _load_amount(metavar="S", help="how long the calls in FILE took")
    instructions: float | None = _load_amount(help="executed meanwhile, the kernel's too")
    cpus: int | None = _load_amount(type=options.positive, help="give the share of this many CPUs")
    events: str | None = _event_option(
        exclusive="events",
        metavar="N|execve=N,...",
        help="events a second, in all or of each syscall",
    )
    log: Path | None = _event_option(
        exclusive="events",
        type=options.existing_file,
        metavar="FILE",
        help="an audit log to count them in",
    )
    event_result: Path | None = _event_option(
        type=Path,
        metavar="FILE",
        help="their cost, from `auditperf bench --suite calls` (default: the project's, for 7.3)",
    )
    result: Path | None = _cost_option(
        exclusive="result", type=Path, metavar="FILE", help="a *.samples.json of `auditperf bench`"
    )
    base: str = _cost_option(
        "7.3",
        exclusive="result",
        choices=list(filter(estimate.stored, sources.bases())),
        help="use the project's result on this kernel, for 37 rules or for the public files "
        "that --rules names (default: %(default)s)",
    )
    rules: list[str] | None = _cost_option(
        action="append",
        metavar="FILE|NAME",
        help="rules that the result has measured, by their file or their name (default: all)",
    )
    loginuid: int | None = _cost_option(
        type=options.whole(options.UNSET_UID - 1), metavar="UID", help="if the result has several"
    )
    ghz: float = _cost_option(published.GHZ, type=_amount, help=_AS_IN_THE_STUDY)
    ipc: float = _cost_option(published.IPC, type=_amount, help=_AS_IN_THE_STUDY)
    json: bool = options.option(False, help="print the figures as JSON")


def _load(request: Request) -> Load:
    typed = request.rate or request.mix is not None
    if not (typed or request.file) and (request.events is not None or request.log):
        if request.seconds or request.instructions:
            raise Error("--seconds and --instructions are for a FILE of syscalls")
        return Load({}, seconds=1)
    if bool(typed) == bool(request.file):
        raise Error("name the load either by a FILE, or by --rate, --mix or both")
    if typed:
        if request.seconds:
            raise Error("--seconds is for a FILE; --rate and --mix are for one second")
        calls = {load.UNNAMED: 1.0} if request.mix is None else load.mix(request.mix)
        if not request.rate and "%" in str(request.mix):
            raise Error("a mix in percent needs --rate")
        scale = request.rate / sum(calls.values()) if request.rate else 1
        found = Load({name: count * scale for name, count in calls.items()}, seconds=1)
    else:
        found = load.read_file(str(request.file))
    if request.seconds:
        found = replace(found, seconds=request.seconds, cpu_seconds=None)
    return replace(found, instructions=request.instructions or found.instructions)


def _rates(request: Request) -> dict[str, float]:
    if request.log:
        return audit_log.rates_in(request.log)
    if request.events is not None:
        return audit_log.parse_rates(request.events)
    if request.event_result:
        raise Error("--event-result needs --events or --log")
    return {}


def run(request: Request) -> int:
    budget = estimate.Budget(_load(request), request.cpus, request.ghz, request.ipc)
    path = estimate.choose_result(request.result, request.base, request.rules or ())
    result = store.load(path)
    rows, tables = [], []
    if budget.load.calls:
        with decoding.using(path):
            rows = estimate.rows(budget, result, request.rules or (), request.loginuid)
            tables = estimate.tables(budget, result, rows)
    figures = {"load": asdict(budget.load), "rows": [asdict(row) for row in rows]}
    if rates := _rates(request):
        path = request.event_result or estimate.EVENT_COSTS
        priced = store.load(path)
        with decoding.using(path):
            shares = estimate.event_rows(budget, priced, rates)
        figures["events"] = {"base": priced.base, "rates": rates, "rows": [*map(asdict, shares)]}
        tables.append(estimate.events_table(budget, priced, rates, shares))
    if request.json:
        print(json.dumps({"format": 1, "base": result.base, **figures}, indent=1))
    else:
        for table in tables:
            table.show()
    return 0
