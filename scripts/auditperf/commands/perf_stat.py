"""Show perf stat's counters for one syscall, on this host, in a guest, or from a stored result.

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
    where.add_argument("--read", type=Path, metavar="DIR", help="only show this stored result")
    parser.add_argument("--output", type=Path, metavar="DIR", help="keep the raw result here")
    parser.add_argument("--markdown", action="store_true", help="print Markdown")
    parser.add_argument("--repeats", type=options.positive, default=5, metavar="N")
    parser.add_argument("--events", help="perf's events to count, instead of the usual ten")
    options.add_selftest(parser)
    options.add_build(parser)


def _in_guest(args: argparse.Namespace, arguments: list[str], result: Path) -> None:
    built = given.kernel(args, args.guest, "bench")
    outcome = Qemu("kvm" if kvm_works(built) else "tcg").run(built, selftest.under_perf(arguments))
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


def run(args: argparse.Namespace) -> int:
    table = perf.counted(perfstat.load(args.read) if args.read else _measure(args))
    if args.markdown:
        sys.stdout.buffer.write(table.markdown().encode())
    else:
        table.show()
    return 0
