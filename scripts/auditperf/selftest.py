"""The kselftest in selftests/audit, built for guests."""

import argparse
from functools import cache as memoize
from pathlib import Path

from auditperf import data, options
from auditperf.guest import programs

DIRECTORY = data.SELFTESTS / "audit"
SYSCALLS = ("getpid", "read", "stat", "open", "enoent", "openfail")


def source_files() -> list[Path]:
    return sorted(DIRECTORY.glob("*.[ch]"))


@memoize
def program() -> Path:
    """audit_bench. One binary serves every base."""
    return programs.compile_c("audit_bench", source_files())


def add_options(parser: argparse.ArgumentParser) -> None:
    """The options that a command hands on to audit_bench."""
    group = parser.add_argument_group("what to measure")
    group.add_argument("--syscall", choices=SYSCALLS, help="default: getpid")
    group.add_argument("--iterations", type=options.positive, metavar="N", help="calls in a run")
    group.add_argument("--runs", type=options.positive, metavar="N", help="runs in a repeat")
    group.add_argument("--cpu", type=int, metavar="N", help="the CPU to pin to")
    group.add_argument("--loginuid", type=int, metavar="N", help="the task's login uid")
    group.add_argument("--no-context", action="store_true", help="a task that is not audited")
    rules = group.add_mutually_exclusive_group()
    rules.add_argument("--rules", type=int, metavar="N", help="rules to load (default: 37)")
    rules.add_argument("--live", action="store_true", help="use the host's rules as they are")


def arguments(args: argparse.Namespace) -> list[str]:
    names = ("syscall", "iterations", "runs", "cpu", "loginuid", "rules")
    values = [f"--{name}={value}" for name in names if (value := getattr(args, name)) is not None]
    return values + ["--live"] * args.live + ["--no-context"] * args.no_context
