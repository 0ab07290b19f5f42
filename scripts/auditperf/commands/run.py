"""Run a command, a directory of tests or a shell in a guest, and return its exit status.

The guest has this machine's /usr, read-only, and a running auditd. Put -- before a command
that has options.
"""

import math
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from auditperf.commands import options
from auditperf.commands.options import option, positive
from auditperf.core.errors import Error
from auditperf.kernel import auditd, kconfig
from auditperf.kernel.guest import loader, session
from auditperf.kernel.guest.qemu import Qemu
from auditperf.series import catalog, sources, writing


class Request(options.GuestRequest):
    NATIVE_ONLY = "run gives the guest this machine's own programs"

    command: list[str] = option(
        positional=True, nargs="*", help="a command, or a directory whose executables are the tests"
    )
    step: str = options.step_option()
    auditd: str | None = option(
        metavar="STEP", help="build auditd at this step, such as daemon (default: Debian's own)"
    )
    profile: str = options.profile_option("verify", ("verify", "stress", "bench", "production"))
    dir: Path | None = option(type=Path, help="copy this directory into the guest and start there")
    rules: Path | None = option(type=Path, metavar="FILE", help="first load this file or rules.d")
    selinux: bool = option(False, help="first load the scenarios' SELinux policy")
    login: int | None = option(
        type=int, metavar="UID", help="give the command this login uid and a terminal"
    )
    bash: bool = option(False, help="make /bin/sh bash, as on Fedora")
    out: Path | None = option(
        type=Path, metavar="DIR", help="keep audit.log and the guest's /out here"
    )
    cpus: int = option(1, type=positive, metavar="N")
    memory: int = option(1024, type=positive, metavar="MB")
    timeout: int | None = option(type=positive, metavar="SECONDS", help="(default: none)")
    kvm: bool = option(False, help="use KVM instead of emulating")


def run(request: Request) -> int:
    if request.profile == "bench" and (request.selinux or request.cpus > 1):
        raise Error("the bench profile has one CPU and no SELinux; use --profile verify")
    if request.login is not None and not 0 <= request.login < options.UNSET_UID:
        raise Error(f"--login needs a uid from 0 to {options.UNSET_UID - 1}")
    if request.out:
        writing.require_new(request.out)
    step = catalog.step(request.base, request.step)
    rules = request.read_rules(request.rules) if request.rules else None
    wanted = session.command_for(request.command, request.dir)
    if wanted.interactive and not sys.stdin.isatty():
        wanted = replace(wanted, script=sys.stdin.buffer.read().decode(errors="surrogateescape"))
    if request.out:
        request.out.mkdir(parents=True, exist_ok=True)

    daemon = []
    if request.auditd:
        base = auditd.base_for(request.audit)
        chosen = catalog.step(base, request.auditd)
        daemon.append(auditd.daemon(sources.get(base), chosen))
    built = replace(request.builder(), shares=True).build(step, kconfig.PROFILES[request.profile])
    job = session.job(
        built, wanted, rules, enforcing=request.selinux, login=request.login, bash=request.bash
    )
    timeout = request.timeout or math.inf
    job = replace(job, cpus=request.cpus, memory_mb=request.memory, timeout=timeout)
    job = replace(job, programs=[*job.programs, *daemon])
    machine = Qemu("kvm" if request.kvm else "tcg")
    outcome = session.run_attached(machine, built, job, interactive=wanted.interactive)

    if rules:
        loader.loaded(rules, outcome).warn()
    status = outcome.status
    if request.out:
        shutil.copytree(outcome.out, request.out, symlinks=True, dirs_exist_ok=True)
    shutil.rmtree(outcome.path)
    return status
