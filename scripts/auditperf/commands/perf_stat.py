"""Show perf stat's counters for one syscall, on this host, in a guest, or from stored results.

Several stored results give one table, with the study's figures beside them. A guest with no KVM
counts instructions, and shows no time.

On this host it needs root, and loads and removes audit rules unless --live is given.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from auditperf.commands import options
from auditperf.commands.options import many, option
from auditperf.core import data
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.kernel.guest import selftest
from auditperf.kernel.guest.qemu import Qemu, kvm_works
from auditperf.series import catalog
from auditperf.study import perf


class Request(options.SelftestRequest, options.BuildRequest):
    NATIVE_ONLY = "perf-stat runs this machine's own perf"

    guest: str | None = option(
        exclusive="where", metavar="STEP", help="boot baseline, SERIES or SERIES/N instead"
    )
    read: list[Path] | None = many(
        exclusive="where",
        type=Path,
        metavar="DIR",
        help="only show these results, or those in this directory, each against the first",
    )
    output: Path | None = option(type=Path, metavar="DIR", help="keep the raw result here")
    markdown: bool = option(False, help="print Markdown")
    repeats: int = option(5, type=options.positive, metavar="N")
    events: str | None = option(help="perf's events to count, instead of the usual ten")


def _in_guest(request: Request, arguments: list[str], result: Path) -> None:
    step = catalog.step(request.base, str(request.guest))
    built = request.builder().build(step, kconfig.BENCH)
    machine = Qemu("kvm" if kvm_works(built) else "icount")
    if machine.mode == "icount" and not request.iterations:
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
        env={"AUDIT_BENCH": str(selftest.program().path()), **os.environ},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise Error(done.stderr.strip() or f"perf-stat.sh ended with status {done.returncode}")


def _measure(request: Request) -> perf.StatRun:
    if request.output and request.output.exists():
        raise Error(f"{request.output} exists already")
    if request.output:
        request.output.parent.mkdir(parents=True, exist_ok=True)
    events = ["-e", request.events] if request.events else []
    arguments = ["-r", str(request.repeats), *events, "--", *request.selftest_arguments()]
    with tempfile.TemporaryDirectory() as scratch:
        result = request.output or Path(scratch, "result")
        if request.guest:
            _in_guest(request, arguments, result)
        else:
            _on_host(arguments, result)
        return perf.load(result)


def run(request: Request) -> int:
    runs = perf.load_all(request.read) if request.read else [_measure(request)]
    table = perf.counters_table(runs)
    if request.markdown:
        sys.stdout.buffer.write(table.markdown().encode())
    else:
        table.show()
    return 0
