"""Say what floods an audit log and what to do, or what share of the CPU audit takes.

--log reports who makes the events, when, what was lost and whether auditd can keep up. For the
CPU, name the load by --rate or --mix, or by the output of `strace -c` or of
`perf stat -e raw_syscalls:sys_enter`. Nothing is built, booted or changed.
"""

import argparse
import json
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from auditperf.bench import load, published, store
from auditperf.bench.load import Load
from auditperf.bench.result import BASELINE
from auditperf.commands import options
from auditperf.core import cache, decoding, document, ui
from auditperf.core.errors import Error
from auditperf.rulefile import host
from auditperf.rules import audit_log, diagnosis, estimate, log_report, narrowing
from auditperf.rules.diagnosis import Diagnosis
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
    log: list[str] | None = _event_option(
        exclusive="events",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="audit logs or their directory, and the kernel's log if you have it; - is stdin",
    )
    node: str | None = _event_option(metavar="NAME", help="report on this host of the log alone")
    dates: str | None = _event_option(
        choices=audit_log.DATE_ORDERS, help="the order of month, day and year in `ausearch -i`"
    )
    html: Path | None = _event_option(
        type=Path, metavar="FILE", help="also save the log's report as a page, with charts"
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
        help="rules that the result has measured, by their file or their name (default: all); "
        "with --log, the rules whose lines made the events",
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


def _diagnoses(request: Request, budget: estimate.Budget) -> list[Diagnosis]:
    if not request.log:
        if request.node or request.dates or request.html:
            raise Error("--node, --dates and --html need --log")
        return []
    if request.file == audit_log.STDIN and audit_log.STDIN in request.log:
        raise Error("only one of FILE and --log can be stdin")
    # With a load, --rules may be the name of stored rules.
    paths = [Path(n) for n in request.rules or () if not budget.load.calls or Path(n).exists()]
    if len(paths) > 1 and not budget.load.calls:
        raise Error("--log takes one --rules: a file, or a rules.d directory")
    rules = host.read(paths[0], None, this_host=False) if len(paths) == 1 else None
    if request.html:
        for source in [*request.log, *map(str, paths), request.file or audit_log.STDIN]:
            narrowing.check_output(Path(source), request.html, "--html")
        if request.html.exists() and not request.html.is_file():
            raise Error(f"--html {request.html} is not a regular file")
    charted = bool(request.html or request.json)
    return diagnosis.of_logs(
        request.log, rules, budget.speed, node=request.node, dates=request.dates, charted=charted
    )


def _rates(request: Request, budget: estimate.Budget, hosts: list[Diagnosis]) -> dict[str, float]:
    """Events a second to price. The report on a log has its own figures for the CPU."""
    if request.events is not None:
        return estimate.parse_rates(request.events)
    if not hosts:
        if request.event_result:
            raise Error("--event-result needs --events or --log")
        return {}
    if budget.load.calls or request.event_result:
        if len(hosts) > 1:
            raise Error(f"the log has {len(hosts)} hosts; name the load's with --node")
        if not hosts[0].rates():
            raise Error("the log's events span less than a second; give --events")
        return hosts[0].rates()
    rates = hosts[0].rates()
    if len(hosts) > 1 or not request.json:
        return {}
    # Beyond this, their share of the CPU is refused.
    cost = estimate.events_cost(store.load(estimate.EVENT_COSTS), BASELINE, rates)
    return rates if cost <= budget.speed * (budget.cpus or 1) else {}


def run(request: Request) -> int:
    budget = estimate.Budget(_load(request), request.cpus, request.ghz, request.ipc)
    measured = (request.rules or ()) if budget.load.calls or not request.log else ()
    path = estimate.choose_result(request.result, request.base, measured)
    result = store.load(path)
    rows, tables = [], []
    if budget.load.calls:
        with decoding.using(path):
            rows = estimate.rows(budget, result, measured, request.loginuid)
            tables = estimate.tables(budget, result, rows)
    figures = {"load": asdict(budget.load), "rows": [asdict(row) for row in rows]}
    hosts = _diagnoses(request, budget)
    if rates := _rates(request, budget, hosts):
        path = request.event_result or estimate.EVENT_COSTS
        priced = store.load(path)
        with decoding.using(path):
            shares = estimate.event_rows(budget, priced, rates)
            daemon = estimate.intake(budget, priced, rates)
        figures["events"] = {
            "base": priced.base,
            "rates": rates,
            "rows": [*map(asdict, shares)],
            "auditd": asdict(daemon),
        }
        tables.append(estimate.events_table(budget, priced, rates, shares))
    if hosts:
        figures["hosts"] = [log_report.figures(each) for each in hosts]
        tables = [*log_report.screen(hosts), *tables]
    if request.html:
        cache.write(request.html, document.html(log_report.TITLE, log_report.page(hosts)))
    if request.json:
        print(json.dumps({"format": 1, "base": result.base, **figures}, indent=1))
    else:
        for table in tables:
            table.show()
    if request.html:
        ui.say(f"wrote {request.html}")
    return 0
