"""Estimate the share of CPU that audit takes now, and would take patched.

Name the load by --rate or --mix, or by the output of `strace -c` or of
`perf stat -e raw_syscalls:sys_enter`. Name its records by --events or --log.
Nothing is built or booted.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path

from auditperf import options
from auditperf.core import data, decoding
from auditperf.core.errors import Error
from auditperf.report import estimate, recorded
from auditperf.samples import from_log, from_text, load, store
from auditperf.samples.bench import Result
from auditperf.samples.load import Load
from auditperf.source import sources

_SUFFIX = store.SUFFIXES[Result]
_DEFAULT_BASE = "7.3"
_STORED = ("workloads/{}/rulesets", "bench/{}/steps")


def _stored(base: str) -> Path | None:
    """The project's result for 37 rules: of every kind of call, or else of getpid."""
    paths = (data.RESULTS / f"{name}{_SUFFIX}".format(base) for name in _STORED)
    return next(filter(Path.exists, paths), None)


def _amount(text: str) -> float:
    try:
        return load.amount(text)
    except Error as failure:
        raise argparse.ArgumentTypeError(str(failure)) from None


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the load, as it runs now").add_argument
    add(
        "file",
        nargs="?",
        metavar="FILE",
        help="from strace -c, perf trace -s or perf stat; - is stdin",
    )
    add("--rate", type=_amount, metavar="N", help="syscalls a second, such as 50k")
    add("--mix", metavar="read=N,...", help="calls a second of each, or with --rate their weights")
    add("--seconds", type=_amount, metavar="S", help="how long the calls in FILE took")
    add("--instructions", type=_amount, metavar="N", help="executed meanwhile, the kernel's too")
    add("--cpus", type=options.positive, metavar="N", help="give the share of this many CPUs")

    group = parser.add_argument_group("its recorded events")
    add = group.add_mutually_exclusive_group().add_argument
    add("--events", metavar="N|execve=N,...", help="events a second, in all or of each syscall")
    add("--log", type=options.existing_file, metavar="FILE", help="an audit log to count them in")
    group.add_argument(
        "--event-result",
        type=Path,
        metavar="FILE",
        help="their cost, from `auditperf bench --suite calls` (default: the project's, for 7.3)",
    )

    group = parser.add_argument_group("the cost of a call")
    which, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    which("--result", type=Path, metavar="FILE", help=f"a *{_SUFFIX} of `auditperf bench`")
    which(
        "--base",
        choices=list(filter(_stored, sources.bases())),
        default=_DEFAULT_BASE,
        help="use the project's result on this kernel, for 37 rules or for the public files "
        "that --rules names (default: %(default)s)",
    )
    add(
        "--rules",
        action="append",
        metavar="FILE|NAME",
        help="rules that the result has measured, by their file or their name (default: all)",
    )
    add("--loginuid", type=options.login_uid, metavar="UID", help="if the result has several")
    study = "to turn counts into time (default: %(default)s, as in the study)"
    add("--ghz", type=_amount, default=estimate.STUDY_GHZ, help=study)
    add("--ipc", type=_amount, default=estimate.STUDY_IPC, help=study)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def _load(args: argparse.Namespace) -> Load:
    given = args.rate or args.mix is not None
    if not (given or args.file) and (args.events is not None or args.log):
        if args.seconds or args.instructions:
            raise Error("--seconds and --instructions are for a FILE of syscalls")
        return Load({}, seconds=1)
    if bool(given) == bool(args.file):
        raise Error("name the load either by a FILE, or by --rate, --mix or both")
    if given:
        if args.seconds:
            raise Error("--seconds is for a FILE; --rate and --mix are for one second")
        calls = {load.UNNAMED: 1.0} if args.mix is None else load.mix(args.mix)
        if not args.rate and "%" in args.mix:
            raise Error("a mix in percent needs --rate")
        scale = args.rate / sum(calls.values()) if args.rate else 1
        found = Load({name: count * scale for name, count in calls.items()}, seconds=1)
    elif args.file == "-":
        found = from_text.read("stdin", sys.stdin.buffer.read())
    else:
        found = from_text.read(args.file, Path(args.file).read_bytes())
    if not found.total:
        raise Error(f"{args.file} counts no syscall")
    if args.seconds:
        found = replace(found, seconds=args.seconds, cpu_seconds=None)
    return replace(found, instructions=args.instructions or found.instructions)


def _rates(args: argparse.Namespace) -> dict[str, float]:
    """Events a second, by the measured call that stands for them."""
    if args.log:
        events = from_log.load(args.log)
        if events.seconds < 1:
            raise Error(f"the events in {args.log} span less than a second; give --events")
        return {kind: count / events.seconds for kind, count in events.kinds().items()}
    if args.events is None:
        if args.event_result:
            raise Error("--event-result needs --events or --log")
        return {}
    if not re.search("[=:]", args.events):
        return {from_log.PLAIN: load.amount(args.events)}
    if "%" in args.events:
        raise Error("--events takes events a second, not percentages")
    rates: dict[str, float] = defaultdict(float)
    for name, rate in load.mix(args.events).items():
        rates[from_log.LIKE_SYSCALL.get(name, from_log.PLAIN)] += rate
    return dict(rates)


def _result(args: argparse.Namespace) -> Path:
    path: Path | None = args.result or _stored(args.base)
    if path is None:
        raise Error(f"no stored result for {args.base}; give --result from `auditperf bench`")
    of_files = data.RESULTS / f"bench/{args.base}/rulesets{_SUFFIX}"
    if args.rules and not args.result and of_files.exists():
        cases = store.load(path, Result).distinct("case")
        if not set(args.rules) <= set(cases):
            return of_files
    if path.is_dir():
        names = ", ".join(sorted(file.name for file in path.glob(f"*{_SUFFIX}")))
        raise Error(f"{path} is a directory; name one result in it ({names or 'it has none'})")
    return path


def run(args: argparse.Namespace) -> int:
    budget = estimate.Budget(_load(args), args.cpus, args.ghz, args.ipc)
    path, quiet = _result(args), bool(budget.load.calls)
    result = store.load(path, Result)
    with decoding.using(path):
        rows = estimate.rows(budget, result, args.rules or (), args.loginuid) if quiet else []
        tables = estimate.tables(budget, result, rows) if quiet else []
    figures = {"load": asdict(budget.load), "rows": [asdict(row) for row in rows]}
    if rates := _rates(args):
        path = args.event_result or recorded.STORED
        priced = store.load(path, Result)
        with decoding.using(path):
            shares = recorded.rows(budget, priced, rates)
        figures["events"] = {"base": priced.base, "rates": rates, "rows": [*map(asdict, shares)]}
        tables.append(recorded.table(budget, priced, rates, shares))
    if args.json:
        print(json.dumps({"format": 1, "base": result.base, **figures}, indent=1))
    else:
        for table in tables:
            table.show()
    return 0
