"""Run a command, a directory of tests or a shell in a guest, and return its exit status.

The guest has this machine's /usr, read-only, and a running auditd. Put -- before a command
that has options.
"""

import argparse
import math
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from auditperf import given, options
from auditperf.build import kconfig
from auditperf.core.errors import Error
from auditperf.guest import loader, session
from auditperf.guest.qemu import Qemu
from auditperf.source import series


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_guest(parser)
    add = parser.add_argument
    add("command", nargs="*", help="a command, or a directory whose executables are the tests")
    options.add_step(parser)
    options.add_profile(parser, "verify", ("verify", "stress", *options.MEASURED))
    add("--dir", type=Path, help="copy this directory into the guest and start there")
    add("--rules", type=Path, metavar="FILE", help="first load this file or rules.d")
    add("--selinux", action="store_true", help="first load the scenarios' SELinux policy")
    add("--login", type=int, metavar="UID", help="give the command this login uid and a terminal")
    add("--bash", action="store_true", help="make /bin/sh bash, as on Fedora")
    add("--out", type=Path, metavar="DIR", help="keep audit.log and the guest's /out here")
    add("--cpus", type=options.positive, default=1, metavar="N")
    add("--memory", type=options.positive, default=1024, metavar="MB")
    add("--timeout", type=options.positive, metavar="SECONDS", help="(default: none)")
    add("--kvm", action="store_true", help="use KVM instead of emulating")


def run(args: argparse.Namespace) -> int:
    if args.profile == "bench" and (args.selinux or args.cpus > 1):
        raise Error("the bench profile has one CPU and no SELinux; use --profile verify")
    if args.login is not None and not 0 <= args.login < options.UNSET_UID:
        raise Error(f"--login needs a uid from 0 to {options.UNSET_UID - 1}")
    if args.out and args.out.exists() and (args.out.is_file() or any(args.out.iterdir())):
        raise Error(f"{args.out} is in the way; --out needs a new or empty directory")
    step = series.step(args.base, args.step)
    rules = given.rules(args.rules, args) if args.rules else None
    wanted = session.command_for(args.command, args.dir)
    if wanted.interactive and not sys.stdin.isatty():
        wanted = replace(wanted, script=sys.stdin.buffer.read().decode(errors="surrogateescape"))
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)

    built = replace(given.builder(args), shares=True).build(step, kconfig.PROFILES[args.profile])
    job = session.job(
        built, wanted, rules, enforcing=args.selinux, login=args.login, bash=args.bash
    )
    job = replace(job, cpus=args.cpus, memory_mb=args.memory, timeout=args.timeout or math.inf)
    machine = Qemu("kvm" if args.kvm else "tcg")
    outcome = session.run_attached(machine, built, job, interactive=wanted.interactive)

    if rules:
        loader.loaded(rules, outcome).warn()
    status = outcome.status
    if args.out:
        shutil.copytree(outcome.out, args.out, symlinks=True, dirs_exist_ok=True)
    shutil.rmtree(outcome.path)
    return status
