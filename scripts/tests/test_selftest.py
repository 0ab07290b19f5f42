"""The kselftest, in guests only: it changes the state of audit."""

import json
import re
import shutil
from pathlib import Path

import pytest

from auditperf.core import proc
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import programs, selftest
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.qemu import Qemu
from auditperf.series import catalog, sources

CALLS = ("getpid", "read", "stat", "open", "enoent", "openfail")
pytestmark = pytest.mark.guest

PASS, FAIL, USAGE, SKIP = 0, 1, 2, 4
AUDITD_CONF = b"""\
log_file = /var/log/audit/audit.log
log_format = RAW
flush = none
space_left = 2
admin_space_left = 1
space_left_action = ignore
admin_space_left_action = ignore
disk_full_action = ignore
"""


def stock(base="5.10"):
    return build.build(sources.get(base), catalog.BASELINE, kconfig.BENCH)


def boot(mode, cases):
    tools = [programs.find(name) for name in ("auditctl", "env")]
    tools += [programs.find("auditd"), programs.find("setpriv", "util-linux")]
    files = {
        "/cases.sh": Path(__file__).with_name("selftest_cases.sh"),
        "/etc/audit/auditd.conf": AUDITD_CONF,
    }
    job = Job(f"sh /cases.sh {cases}", files, [selftest.program(), *tools], timeout=180)
    return Qemu(mode).cached(stock(), job)


@pytest.fixture(scope="module")
def counted():
    return boot("icount", "measuring")


@pytest.fixture(scope="module")
def host():
    return boot("tcg", "protecting")


def check(guest, name, status, *words):
    """The case ended with `status`, said `words`, and left audit as it found it."""
    said = guest.read(f"{name}.out") + guest.read(f"{name}.err")
    assert int(guest.read(f"{name}.status")) == status, said
    for word in words:
        assert word in said
    assert "enabled" in guest.read(f"{name}.before")
    assert guest.read(f"{name}.after") == guest.read(f"{name}.before")


def samples(guest, name):
    return [json.loads(line) for line in guest.read(f"{name}.json").splitlines()]


def instructions(guest, name):
    sample = samples(guest, name)[0]
    return (min(sample["ns"]) - min(sample["clock_ns"])) // sample["iterations"]


def test_default_run_is_ktap_with_37_rules(counted):
    check(counted, "default", PASS, "37 loaded, 37 on the exit list, 5 covering getpid")
    lines = counted.read("default.out").splitlines()
    assert lines[:2] == ["TAP version 13", "1..8"]
    results = [line.split()[:2] for line in lines[2:] if not line.startswith("#")]
    assert results == [["ok", str(number)] for number in range(1, 9)]
    found = samples(counted, "default")
    assert tuple(sample["syscall"] for sample in found) == CALLS
    for sample in found:
        assert sample["rules"] == {"total": 37, "exit": 37, "covering": 5}
        assert (len(sample["ns"]), sample["context"], sample["proven"]) == (3, True, True)


def test_cost_follows_the_context_and_the_rules(counted):
    names = ("no-context", "zero", "one", "default", "many")
    for name in names:
        check(counted, name, PASS)
    counts = [instructions(counted, name) for name in names]
    assert counts == sorted(set(counts))
    assert samples(counted, "no-context")[0]["context"] is False
    assert samples(counted, "many")[0]["rules"] == {"total": 200, "exit": 200, "covering": 5}
    assert samples(counted, "many")[0]["loginuid"] == 1000


def test_module_counts_what_audit_adds_to_the_syscall(counted):
    added = instructions(counted, "default") - instructions(counted, "no-context")
    for name in ("module", "cold"):
        check(counted, name, PASS)
        assert instructions(counted, name) == pytest.approx(added, rel=0.15)


def test_the_module_by_hand_runs_under_rules_and_counts_them(counted):
    check(counted, "by-hand", PASS, "context=1 exit_rules=37\n", "rules: 37 loaded")


@pytest.mark.parametrize("name", ["default", "module", "load"])
def test_an_emulated_time_is_not_shown(counted, name):
    check(counted, name, PASS, "no time is shown, because the CPU is emulated")
    assert not re.search(r"\bns\b", counted.read(f"{name}.out"))
    assert samples(counted, name)[0]["emulated"] is True


def test_printed_rules_are_the_loaded_rules(counted):
    assert len(counted.read("exec.rules").splitlines()) == 37
    assert counted.read("printed.rules") == counted.read("exec.rules")
    assert instructions(counted, "printed") == instructions(counted, "default")
    assert "No rules" not in counted.read("printed.after")


def test_exec_hands_on_output_and_status(counted):
    check(counted, "exec", 3)
    assert counted.read("exec.out") == "7"
    check(counted, "no-command", 127, "cannot run /no/such/command")
    check(counted, "nested", PASS)
    assert samples(counted, "nested")[0]["rules"]["total"] == 37


def test_another_directory_is_used_and_left_empty(counted):
    check(counted, "elsewhere", PASS)
    assert counted.read("elsewhere.left") == ""
    in_tmp = samples(counted, "default")[CALLS.index("stat")]
    assert min(samples(counted, "elsewhere")[0]["ns"]) > min(in_tmp["ns"])  # one level deeper


def test_time_load(counted):
    check(counted, "load", PASS)
    (sample,) = samples(counted, "load")
    assert (sample["method"], sample["rules"]["total"]) == ("load", 500)
    assert sample["load_ns"] > sample["delete_ns"] > 0
    assert sample["slab_kb"] > 500 * 256 / 1024  # each rule has a 256-byte mask


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("bad-number", USAGE, "--iterations takes a number"),
        ("bad-syscall", USAGE, "not 'nosuch'"),
        ("bad-cpu", FAIL, "cannot run on CPU 99"),
        ("bad-json", FAIL, "cannot write /no/such/file"),
    ],
)
def test_bad_options(counted, name, status, cause):
    check(counted, name, status, cause)


@pytest.mark.parametrize(
    ("name", "signal"),
    [("sigINT", 2), ("sigTERM", 15), ("sigHUP", 1), ("sig-loading", 15), ("sig-exec", 15)],
)
def test_a_signal_restores_audit(host, name, signal):
    check(host, name, 128 + signal, "interrupted")


def test_cleanup_after_sigkill(host):
    assert host.read("sigkill.after").count("audit_bench\n") == 37
    assert "enabled 1" in host.read("sigkill.after")
    check(host, "after-kill", SKIP, "--cleanup")
    assert host.read("cleanup.after") == host.read("sigkill.before")
    check(host, "idle-cleanup", PASS, "nothing to clean up")


def test_cleanup_spares_what_arrived_since(host):
    after = host.read("late-cleanup.after")
    assert "enabled 1" in after
    assert re.findall(r"(?:key=|-k )(\S+)", after) == ["arrived"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("second", "wait for it"),
        ("early-cleanup", "still running"),
        ("no-cap-control", "CAP_AUDIT_CONTROL is missing: run as root"),
        ("no-cap-read", "CAP_AUDIT_READ is missing: run as root"),
        ("panic", "auditctl -f 1"),
        ("rate", "auditctl -r 0"),
        ("never-task", "auditctl -d never,task"),
        ("others", "--live"),
        ("locked", "reboot without -e 2"),
    ],
)
def test_refusals_say_what_to_do(host, name, advice):
    check(host, name, SKIP, advice)
    assert name == "early-cleanup" or "1..0 # SKIP" in host.read(f"{name}.out")


def test_audit_off_on_the_command_line():
    job = Job("audit_bench", programs=[selftest.program()], cmdline=["audit=0"], check=False)
    outcome = Qemu().cached(stock(), job)
    assert outcome.status == SKIP
    assert "boot without audit=0" in outcome.read()


def test_a_link_in_tmp_is_not_followed(host):
    check(host, "occupied", FAIL, "cannot create /tmp/audit_bench.d")
    assert host.read("precious") == "precious\n"


def test_a_task_that_is_not_audited_fails(host):
    check(host, "never-root", FAIL, "not ok 1 context", "never,task")
    check(host, "never-task-no-context", PASS, "the task is not audited")


def test_the_daemon_and_its_rules_stay(host):
    assert re.search(r"^pid [1-9]", host.read("daemon.before"), re.M)
    check(host, "daemon", PASS, "37 loaded")
    check(host, "live", PASS)
    assert samples(host, "live")[0]["rules"] == {"total": 3, "exit": 2, "covering": 0}


def test_a_rule_that_fires_is_named(host):
    check(host, "fires-no-daemon", FAIL, 'key="two words,second"')
    assert host.read("fired.json") == ""
    fired = 'not ok 5 enoent # a rule fired: key="failed-stat"'
    check(host, "fires", FAIL, "\nok 3 getpid", "\nok 4 stat", fired)


def test_a_rule_that_fires_does_not_flood_the_log(host):
    check(host, "flood", FAIL, 'key="flood"')
    assert int(host.read("flood.records")) == 1


def test_locked_rules_are_measured_without_the_probe(host):
    check(host, "locked-live", PASS, "context # SKIP")
    assert samples(host, "locked")[0]["proven"] is False
    check(host, "locked-fires", FAIL, 'key="flood"')


@pytest.mark.long
@pytest.mark.parametrize("base", ["5.10", "6.12", "7.3"])
def test_builds_in_a_kernel_tree(base, tmp_path):
    pristine, tree = sources.get(base).path / "tools/testing/selftests", tmp_path / "linux"
    selftests = tree / "tools/testing/selftests"
    shutil.copytree(selftest.DIRECTORY, selftests / "audit")
    for name in ("lib.mk", "kselftest.h", "kselftest_harness.h"):
        shutil.copy(pristine / name, selftests)
    (tmp_path / "out").mkdir()
    make = ["make", "-C", selftests / "audit", f"OUTPUT={tmp_path / 'out'}"]
    log = proc.logged("building", make, tmp_path / "log")
    assert "warning" not in log
    assert (tmp_path / "out/audit_bench").is_file()
