"""Show perf stat's counters for one syscall, on this host, in a guest, or from stored results.

Several stored results give one table, with the study's figures beside them. A guest with no KVM
counts instructions, and shows no time.

On this host it needs root, and loads and removes audit rules unless --live is given.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from auditperf import given, options
from auditperf.core import data
from auditperf.core.errors import Error
from auditperf.guest import selftest
from auditperf.guest.qemu import Qemu, kvm_works
from auditperf.report import perf
from auditperf.samples import perfstat


def configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--guest", metavar="STEP", help="boot baseline, SERIES or SERIES/N instead")
    where.add_argument(
        "--read",
        type=Path,
        nargs="+",
        action="extend",
        metavar="DIR",
        help="only show these results, or those in this directory, each against the first",
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="keep the raw result here")
    parser.add_argument("--markdown", action="store_true", help="print Markdown")
    parser.add_argument("--repeats", type=options.positive, default=5, metavar="N")
    parser.add_argument("--events", help="perf's events to count, instead of the usual ten")
    options.add_selftest(parser)
    options.add_build(parser)


def _in_guest(args: argparse.Namespace, arguments: list[str], result: Path) -> None:
    built = given.kernel(args, args.guest, "bench")
    machine = Qemu("kvm" if kvm_works(built) else "icount")
    if machine.mode == "icount" and not args.iterations:
        # A count needs few calls, and most runs are then too short to meet a timer interrupt.
        arguments = [*arguments, "--iterations=500"]
    outcome = machine.run(built, selftest.under_perf(arguments))
    with (outcome.out / "result/host").open("a", encoding="utf-8") as host:
        print(f"step={built.step.name}", file=host)
        if machine.mode == "icount":
            print("clock=instructions", file=host)
    shutil.copytree(outcome.out / "result", result)
    shutil.rmtree(outcome.path)


def _on_host(arguments: list[str], result: Path) -> None:
    # Not through proc, whose SIGKILL could come before audit_bench has removed its rules.
    done = subprocess.run(
        ["sh", data.PERF_STAT / "perf-stat.sh", "-o", result, *arguments],
        env={"AUDIT_BENCH": str(selftest.program()), **os.environ},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise Error(done.stderr.strip() or f"perf-stat.sh ended with status {done.returncode}")


def _measure(args: argparse.Namespace) -> perfstat.Result:
    if args.output and args.output.exists():
        raise Error(f"{args.output} exists already")
    if args.output:
        args.output.parent.mkdir(parents=True, exist_ok=True)
    events = ["-e", args.events] if args.events else []
    arguments = ["-r", str(args.repeats), *events, "--", *given.selftest(args)]
    with tempfile.TemporaryDirectory() as scratch:
        result = args.output or Path(scratch, "result")
        if args.guest:
            _in_guest(args, arguments, result)
        else:
            _on_host(arguments, result)
        return perfstat.load(result)


def _read(paths: list[Path]) -> list[perfstat.Result]:
    results = []
    for path in paths:
        results += perfstat.in_order([csv.parent for csv in path.glob("*/perf.csv")] or [path])
    return results


def run(args: argparse.Namespace) -> int:
    table = perf.counted(_read(args.read) if args.read else [_measure(args)])
    if args.markdown:
        sys.stdout.buffer.write(table.markdown().encode())
    else:
        table.show()
    return 0
