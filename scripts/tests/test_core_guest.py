"""Real guests: on another distribution's QEMU, and when things go wrong."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from auditperf.core import cache, hostcheck
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import programs, qemu, session, watchdog
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import judge
from auditperf.kernel.guest.qemu import Qemu
from auditperf.series import catalog, sources
from tiny_kernel import write

pytestmark = pytest.mark.guest

BASE = "5.10"
NEEDS_V3 = """
int main(void)
{
	asm volatile("popcnt %%eax, %%eax; vpaddd %%ymm0, %%ymm0, %%ymm0" ::: "eax");
	return !__builtin_cpu_supports("x86-64-v3");
}
"""


@pytest.fixture(scope="module")
def built():
    return build.build(sources.get(BASE), catalog.BASELINE, kconfig.BENCH)


@pytest.mark.parametrize(
    ("job", "cause", "logged"),
    [
        (Job("true", cmdline=["rdinit=/bin/busybox"]), "reported: Kernel panic", "kill init"),
        (Job("sleep 1000", timeout=3), "hung: not finished after 3 s", "terminating on signal"),
        (Job("echo half >/out/result; reboot -f"), "stopped early", "Restarting system"),
        (Job("echo 'error: no luck' >&2; exit 3"), "failed: error: no luck", "no luck"),
    ],
    ids=["panic", "hang", "reboot", "status"],
)
def test_failure(job, cause, logged, built, tmp_path, monkeypatch):
    """It gives its cause and its log, and no result."""
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path))
    with pytest.raises(Error, match=cause) as raised:
        Qemu().cached(built, job)
    assert f"{BASE} baseline" in raised.value.cause
    assert logged in raised.value.log.read_text(errors="replace")
    assert not [path for path in cache.area("outcomes").iterdir() if path.is_dir()]


def test_a_damaged_outcome_is_made_again(built, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path))
    job = Job("echo result")
    (Qemu().cached(built, job).out / "status").write_text("")
    again = Qemu().cached(built, job)
    assert (again.status, again.read()) == (0, "result\n")


def test_a_host_like_oracle_linux(built, tmp_path, monkeypatch, capfd):
    """Its QEMU is qemu-kvm and has no 9p, and its programs need x86-64-v3."""
    (tmp_path / "v3.c").write_text(NEEDS_V3)
    program = programs.compile_c("needs-v3", [tmp_path / "v3.c"])
    wrapper = tmp_path / "qemu-kvm"
    wrapper.write_text(
        '#!/bin/sh\ncase "$*" in *-virtfs* | *-fsdev* | *virtio-9p*) exit 1 ;; esac\n'
        f'echo >>"$0.used"; exec {shlex.quote(qemu.program())} "$@"\n'
    )
    wrapper.chmod(0o755)
    path = hostcheck.Need.path
    monkeypatch.setattr(
        hostcheck.Need, "path", lambda n: str(wrapper) if "qemu-kvm" in n.also else path(n)
    )
    script = (
        "./needs-v3 || exit; /usr/bin/readlink /proc/self/exe >/out/which\n"
        "auditctl -a always,exit -F arch=b64 -S read,write -F exe=/bin/busybox -k relays\n"
        "/usr/bin/env echo streamed >/dev/stderr; auditctl -D >/dev/null; sleep 1000 &\n"
    )
    wanted = session.UserCommand(script, {"/test/needs-v3": program})
    job = session.job(built, wanted, None, enforcing=False, login=None, bash=False)
    outcome = session.run_attached(Qemu(), built, job, interactive=False)
    assert (outcome.status, outcome.read("which")) == (0, "/usr/bin/readlink\n")
    assert "streamed" in capfd.readouterr().err
    assert 'key="relays"' in outcome.read("audit.log")
    assert 'comm="dd"' not in outcome.read("audit.log")
    assert wrapper.with_suffix(".used").exists()


@pytest.mark.parametrize(
    ("machine", "profile"),
    [("qemu.Qemu", "BENCH"), pytest.param("machine.Uml", "UML", marks=pytest.mark.long)],
)
def test_no_guest_outlives_sigkill(machine, profile, tmp_path):
    """The guest inherits one end of a pipe, which therefore ends when the guest does."""
    os.mkfifo(tmp_path / "pipe")
    script = f"""if True:
        import sys
        from auditperf.kernel import build, kconfig
        from auditperf.series import catalog, sources
        from auditperf.kernel.guest import job, machine, qemu

        class Piped({machine}):
            def command(self, *arguments):
                shell = 'sleep 1; exec 3>"$0"; "$@"; echo survived >&3'
                return ["sh", "-c", shell, sys.argv[1], *super().command(*arguments)]

        built = build.build(sources.get("{BASE}"), catalog.BASELINE, kconfig.{profile})
        Piped().run(built, job.Job("sleep 100"))
    """
    command = [sys.executable, "-c", script, tmp_path / "pipe"]
    with subprocess.Popen(command) as run, (tmp_path / "pipe").open() as guest:
        run.kill()
        assert guest.read() == ""


@pytest.mark.parametrize(
    ("script", "stalls"),
    [("sleep 1000", True), ("timeout 12 sh -c 'while :; do i=$((i + 1)); done'; true", False)],
)
def test_a_guest_is_stopped_once_it_does_no_work(script, stalls, built, monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 5)
    if stalls:
        with pytest.raises(Error, match="only wait or spin") as raised:
            Qemu().run(built, Job(script))
        assert "HLT=" in raised.value.log.read_text(errors="replace")
    else:
        assert Qemu().run(built, Job(script)).status == 0


def test_a_monitor_that_falls_silent_as_qemu_quits_is_no_stall(built, monkeypatch):
    def silent(guest, *_):
        guest.wait()
        return "QEMU's monitor does not answer"

    monkeypatch.setattr(watchdog, "wait", silent)
    assert Qemu().run(built, Job("echo done")).read() == "done\n"


@pytest.mark.parametrize(("death", "boots"), [(" int3: 0000 [#1] SMP", 4), ("Oops: 0000", 1)])
def test_only_a_stale_breakpoint_gets_a_guest_booted_again(
    death, boots, built, tmp_path, monkeypatch
):
    (log := tmp_path / "console.log").write_text(f"[    2.5]{death}\n")
    tries = []

    def die(*_):
        tries.append(None)
        raise Error("it died", log)

    monkeypatch.setattr(Qemu, "_run_once", die)
    with pytest.raises(Error, match="it died"):
        Qemu().run(built, Job("true", cpus=2))
    assert len(tries) == boots


def test_a_config_with_no_loop_devices_gets_some(built, tmp_path):
    own = replace(built, profile=replace(built.profile, user_config=tmp_path / "config"))
    for kernel in (built, own):
        assert ("max_loop=8" in " ".join(Qemu().command(kernel, Job("true")))) == (kernel is own)


def test_a_warning_is_fatal_unless_it_is_that_of_el_about_its_apic(built, tmp_path):
    apic = "[ 0.01] WARNING: CPU: 0 PID: 0 at apic.c:2084 register_lapic_address+0xf/0x2b\n"
    write(tmp_path, {"out/status": "0\n", "console.log": apic})
    assert judge(Outcome(tmp_path), built, Job("true")).status == 0
    write(tmp_path, {"console.log": apic + apic.replace("register_lapic_address", "audit_init")})
    with pytest.raises(Error, match="audit_init"):
        judge(Outcome(tmp_path), built, Job("true"))
