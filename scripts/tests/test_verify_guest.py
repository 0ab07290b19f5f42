"""verify and its kselftest, in guests."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from auditperf import cli
from auditperf.core import proc
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import programs
from auditperf.series import catalog, sources
from auditperf.verify import builds, cases, compare, delivery, random_cases, stress
from auditperf.verify.cases import Case
from test_apply_uek import OURS

pytestmark = pytest.mark.guest
WRONG = Path(__file__).with_name("wrong")
NO_GRACE = WRONG.with_name("wrong_in_races") / "no-grace-period"


@pytest.fixture(scope="module")
def baseline():
    return builds.build_with_hold(sources.get("5.10"), catalog.BASELINE, kconfig.VERIFY)


@pytest.mark.parametrize("name", ["tuning", "index", "all"])
def test_a_series_changes_no_record(name, tmp_path):
    out = tmp_path / "summary.json"
    assert cli.main(["verify", "--base", "5.10", "--series", name, "--out", str(out)]) == 0
    scenarios, random, races, datagrams, logged = json.loads(out.read_text())["results"]
    assert scenarios["patched"]["build"] != scenarios["unpatched"]["build"]
    assert set(scenarios["skipped"].values()) == {"io_uring_audit"}
    assert random["rule_sets"] == 500
    assert random["events"] > 1000
    assert races["required_calls"] > 500
    assert races["calls_during_adds"] == 24
    assert datagrams["records"] > 10_000
    assert datagrams["lost"] > 100
    assert logged["events"] > 400


def test_the_log_shows_capabilities_that_are_stale_on_an_overlay(capsys):
    wrong = WRONG / "stale-no-capabilities"
    assert cli.main(["verify", "--base", "5.10", "--series", str(wrong), "--parts", "log"]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"unpatched: type=PATH .*bin/tool.* cap_fp=0*[12]000 ", printed)
    assert re.search(r" patched: +type=PATH .*bin/tool.* cap_fp=0 ", printed)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("missed-wake-up", "-a always,exclude"),
        pytest.param("stale-stamp", "clock", marks=pytest.mark.long),
        pytest.param("lost-padding", "", marks=pytest.mark.long),
    ],
)
def test_delivery_catches_a_wrong_change(name, case, capsys):
    wrong = WRONG.with_name("wrong_in_delivery") / name
    assert cli.main(["verify", "--base", "5.10", "--series", str(wrong), "--parts", "delivery"])
    assert f"The kernels differ in case '{case}" in capsys.readouterr().out


def test_a_wrong_kernel_fails(tmp_path, capsys):
    script = tmp_path / "script"
    script.write_text("case one\n-a never,exit -S getpid\n-a always,exit -S getpid\ngetpid\n")
    command = ["verify", "--base", "5.10", "--series", str(WRONG / "never-dropped")]
    assert cli.main([*command, "--replay", str(script)]) == 1
    assert re.search(r"^ +\+\d+ SYSCALL .* syscall=39 ", capsys.readouterr().out, re.M)


@pytest.mark.parametrize("base", ["5.10", pytest.param("7.3", marks=pytest.mark.long)])
def test_races_catch_a_free_with_no_grace_period(base, capsys):
    assert cli.main(["verify", "--base", base, "--series", str(NO_GRACE), "--parts", "races"]) == 1
    assert re.search("gave no record|reported: .*(BUG|Oops|fault)", capsys.readouterr().out)


def released(commit, base, name, directory):
    """A series as an earlier commit had it."""
    archive, old = directory / "old.tar", f"{commit}:patches/{base}/{name}"
    proc.output(["git", "archive", "-o", archive, old], cwd=Path(__file__).parents[2])
    proc.output(["tar", "-xf", archive], cwd=directory)
    return str(directory)


@pytest.mark.long
@pytest.mark.parametrize(
    ("commit", "name", "part", "cause"),
    [
        # It left a reader in the old index after a rebuild.
        ("13b4638", "index", "races", "[append, kill cover],\ngave no record"),
        # It waited for a grace period under audit_filter_mutex.
        ("cc55e24", "index", "races", "lost a record while a rule was added"),
        ("cc55e24", "records", "delivery", "sleeps on though the backlog has room"),
        ("cc55e24", "names", "scenarios", "39g"),
    ],
)
def test_the_faults_of_earlier_series_are_caught(commit, name, part, cause, tmp_path, capsys):
    old = released(commit, "7.3", name, tmp_path)
    assert cli.main(["verify", "--base", "7.3", "--series", old, "--parts", part]) == 1
    assert cause in capsys.readouterr().out


@pytest.mark.parametrize("cpus", [1, 2])
def test_the_backlog_patch_alone_wakes_those_that_stock_leaves_asleep(baseline, cpus):
    (patch,) = (p for p in catalog.load("5.10", "records").patches if "asleep" in p.subject)
    alone = builds.build_with_hold(
        sources.get("5.10"), catalog.Step("alone", (patch,)), kconfig.VERIFY
    )
    assert any(delivery.stalls(baseline, cpus).values())
    assert set(delivery.stalls(alone, cpus).values()) == {0}


def test_a_rule_file_of_which_nothing_loads_is_an_error(tmp_path, capsys):
    rules = tmp_path / "site.rules"
    rules.write_text("-a always,exit -F arch=b64 -S no_such_call\n")
    assert cli.main(["verify", "--series", "tuning", "--rules", str(rules), "--parts", "races"])
    assert "could be loaded" in capsys.readouterr().err


HOSTS = """\
state() { auditctl -s | grep -v '^backlog \\|^lost'; auditctl -l; ls /run; cat /proc/sysvipc/msg; }
try() {
	name=$1
	shift
	state >/out/$name.before
	"$@" >/out/$name 2>&1
	echo "status $?" >>/out/$name
	state >/out/$name.after
}
# The wait for the worker below needs its fixed pid.
echo 32768 >/proc/sys/kernel/pid_max
auditctl -b 77 -r 9 -f 0 >/dev/null
try free audit_records /scenarios
try wrong audit_records /wrong
try broken audit_records /broken
try killed sh -c 'audit_records /endless & until auditctl -l | grep -q getpid; do :; done
	kill $!; wait $!'
auditctl -a always,exit -F arch=b64 -S swapoff
try rules audit_records /scenarios
auditctl -D >/dev/null
auditctl -r 0 >/dev/null
audit_records /idle >/dev/null &
until [ -e /proc/30000 ]; do :; done
try daemon audit_records /scenarios
kill $!
wait
insmod /audit_benchmark.ko loops=10 runs=2
cat /sys/kernel/debug/audit_benchmark/run >/out/module
"""
RULE = "-a always,exit -S getpid -F key=k"
WRONG_EXPECTATIONS = (
    "nothing",
    "SYSCALL",
    "SYSCALL SYSCALL",
    "SYSCALL ; SYSCALL ; SYSCALL",
    "SYSCALL ; SYSCALL[key=other]",
    "SYSCALL ; SYSCALL[!key=]",
)


@pytest.fixture(scope="module")
def hosts(baseline):
    """The kselftest as it would run on a host, in each state that a host can be in."""
    wrong = [
        Case(text, (RULE, "getpid", "getpid", f"expect {text}")) for text in WRONG_EXPECTATIONS
    ]
    job = cases.batch_job(baseline, [])
    files = {
        "/scenarios": cases.SELFTEST / "scenarios",
        "/wrong": cases.script(wrong).encode(),
        "/broken": f"case x\n{RULE}\nnonsense 1\n".encode(),
        "/endless": f"case x\n{RULE}\n34\n".encode(),
        "/idle": b"case x\n34\n",
    }
    tools = [*job.programs, programs.find("auditctl")]
    job = replace(job, script=HOSTS, files=dict(job.files) | files, programs=tools, timeout=900)
    return cases.MACHINE.cached(baseline, job)


@pytest.mark.parametrize(
    ("name", "status", "text"),
    [
        ("free", 0, "# SKIP needs disposable"),
        ("wrong", 1, "not ok 1"),
        ("broken", 1, "unknown syscall 'nonsense'"),
        ("killed", 1, "TAP version"),
        ("rules", 4, "SKIP audit rules are loaded"),
        ("daemon", 4, "SKIP an audit daemon is running"),
    ],
)
def test_the_kselftest_leaves_a_host_as_it_was(hosts, name, status, text):
    assert text in hosts.read(name)
    assert hosts.read(name).endswith(f"status {status}\n")
    assert hosts.read(f"{name}.before") == hosts.read(f"{name}.after")


def test_most_scenarios_run_on_a_host(hosts):
    assert len(re.findall(r"^ok [^#\n]*$", hosts.read("free"), re.M)) >= 20


def test_each_wrong_expectation_fails(hosts):
    assert hosts.read("wrong").count("\nnot ok") == len(WRONG_EXPECTATIONS)


def test_the_benchmark_works_as_a_module(hosts):
    header, *runs = hosts.read("module").splitlines()
    assert "nr=39" in header
    assert len(runs) == 2


@pytest.mark.long
@pytest.mark.parametrize("part", ["scenarios", "random"])
@pytest.mark.parametrize("name", sorted(path.name for path in WRONG.iterdir()))
def test_a_wrong_change_is_caught(name, part):
    pair = builds.pair(sources.get("5.10"), catalog.step("5.10", str(WRONG / name)), kconfig.VERIFY)
    if part == "scenarios":
        tally = compare.compare(pair, [[c for c in cases.scenarios() if not cases.is_slow(c)]])
    else:
        tally = compare.compare_random(pair, [range(100), *random_cases.boots(range(400))])
    assert tally.difference
    print(f"caught in case {tally.difference.origin}")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "differing"),
    [
        ("cwd-at-exit", "34a 34b 34c 34d 35a 35b 35c 35d 35e 35f 35g 37a 37b 37c 37d 41a 41b"),
        ("borrow-survives-pivot", "34c 35f"),
        ("stale-no-capabilities", "39a 39b 39e"),
    ],
)
def test_a_wrong_name_fails_each_scenario_that_is_about_it(name, differing):
    step = catalog.step("5.10", str(WRONG / name))
    wrong = builds.build_with_hold(sources.get("5.10"), step, kconfig.VERIFY)
    batch = [case for case in cases.scenarios() if not cases.is_slow(case)]
    seen = zip(batch, cases.run(wrong, batch, keep=True).transcripts, strict=True)
    assert {case.title.split()[0] for case, one in seen if one.failed} == set(differing.split())


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("blind-during-changes", r"recorded \d+ of \d+ calls"),
        ("sleeps-under-rcu", "sleeping function|suspicious RCU|Invalid wait context"),
        ("rule-leaked", "kmemleak found"),
    ],
)
def test_stress_catches_a_wrong_change(name, cause):
    step = catalog.step("5.10", str(WRONG.with_name("wrong_under_load") / name))
    failure = stress.run(build.build(sources.get("5.10"), step, kconfig.STRESS), 20).failure
    assert re.search(cause, failure or "")
    print(failure)


@pytest.mark.long
def test_a_difference_is_shrunk_and_can_be_replayed(tmp_path, capsys):
    command = ["verify", "--series", str(WRONG / "arch-operator-ignored")]
    out = tmp_path / "summary.json"
    assert cli.main([*command, "--parts", "random", "--out", str(out)]) == 1
    printed = capsys.readouterr().out
    summary = json.loads(out.read_text())
    (case,) = cases.parse(summary["results"][0]["difference"])
    assert not summary["passed"]
    assert len(case.lines) <= 4
    assert any("arch!=" in line and line in printed for line in case.lines)
    script = Path(printed.rpartition("--replay ")[2].strip())
    assert cli.main(["verify", "--series", "tuning", "--replay", str(script)]) == 0
    print(printed)


@pytest.mark.long
def test_a_rule_file_is_compared(tmp_path, capsys):
    rules = tmp_path / "site.rules"
    rules.write_text(
        "-a never,exit -F arch=b64 -S all -F exe=/usr/sbin/quiet\n"
        "-w /etc/shadow -p wa -k identity\n"
        "-w /etc/ssh/ -p r -k ssh\n"
        "-a always,exit -F arch=b32 -S mount,adjtimex -F auid>=1000 -F auid!=unset\n"
        "-a always,exit -F arch=b64 -S all -F exit=-EBADF\n"
    )
    command = ["verify", "--rules", str(rules), "--parts", "scenarios"]
    assert cli.main([*command, "--series", "index"]) == 0
    events = re.search(r"rule file: ok: 2 cases, (\d+) events", capsys.readouterr().out)
    assert int(events[1]) > 20


@pytest.mark.long
@pytest.mark.parametrize(("base", "name"), OURS)
def test_the_long_run_finds_no_difference(base, name):
    assert cli.main(["verify", "--base", base, "--series", name, "--long"]) == 0
