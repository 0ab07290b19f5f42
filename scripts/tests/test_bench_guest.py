"""The counts that the series promise, taken through the commands on real kernels."""

import re
from dataclasses import replace
from itertools import product

import pytest

from auditperf import cli
from auditperf.bench import engine, probes, store
from auditperf.bench.result import CONTROL, CROWDED, ZERO_RULES
from auditperf.bench.suites import calls, steps, worst
from auditperf.kernel import kconfig
from auditperf.kernel.build import Builder
from auditperf.kernel.guest import turns
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.qemu import Qemu
from auditperf.series import catalog, sources

pytestmark = pytest.mark.guest

AWKWARD_RULES = """\
-w / -p x
-w /etc -p wa
-w /out -p wa
-w /tmp
-a always,exit -F arch=b64 -S execve,recvfrom,sendmsg
-a always,exit -F arch=b64 -S nosuchcall
-a always,exit -F arch=b64 -S newfstatat -F exit=-ENOENT -k shared
-A exit,always -F arch=b64 -S newfstatat -F success=0 -F auid=1000 -k shared
-a always,exit -F arch=b64 -S newfstatat -F uid=chrony -k shared
-w /srv/app/config -p wa
-e 2
"""
RECORDS = {
    "recorded-fchmod": 5,
    "recorded-denied": 5,
    "recorded-connect": 4,
    "recorded-exec": 6,
    "recorded-exec20": 6,
}


def bench(directory, options, *more):
    assert cli.main(["bench", "--out", str(directory), *options.split(), *more]) == 0
    (path,) = directory.glob("*.samples.json")
    return store.load(path)


def added(result, case, syscall="getpid", loginuid=None):
    """On the last step."""
    return result.added(result.steps[-1].name, case, syscall, loginuid)


def test_tuning_saves_what_the_study_did_and_counts_repeat(tmp_path):
    options = "--base 5.10 --series tuning/3 --method icount"
    first, second = bench(tmp_path, options), bench(tmp_path, options, "--fresh")
    assert first.added("baseline", "37 rules", "getpid", None) - added(first, "37 rules") >= 297
    assert [s.value for s in first.samples] == [s.value for s in second.samples]
    assert first.select(step="tuning/3", case="37 rules")[0].rules == {"exit": 37, "covering": 5}


def test_the_module_runs_the_real_hooks_of_a_patched_kernel():
    module = replace(engine.ICOUNT, module=True)
    testbed = engine.Testbed(Builder(sources.get("5.10")), engine.choose_lineup("5.10", ["tuning"]))
    plan = steps.plan(engine.Choices())
    hooks, whole = (probes.collect(plan, testbed, [m]) for m in (module, engine.ICOUNT))

    def saving(result):
        return result.added("baseline", "37 rules", "getpid", None) - added(result, "37 rules")

    assert saving(hooks) == saving(whole) > 0
    assert 0 < added(hooks, ZERO_RULES) < added(hooks, "37 rules")


def test_index_is_flat(tmp_path):
    result = bench(tmp_path, "--base 7.3 --suite scaling --series index --rule-count 0 1 37 1000")
    assert added(result, "37 rules") == added(result, "1,000 rules") <= 157
    for case in ("0 rules", "1 rule"):
        assert added(result, case) <= result.added("baseline", case, "getpid", None)
    assert result.added("baseline", "1,000 rules", "getpid", None) > 5000
    stock, index = (sample.value / 1000 for sample in result.select(quantity="memory"))
    assert 0 < stock <= index < stock + 1024


def test_index_pays_for_the_others_around_a_candidate_by_the_block(tmp_path):
    result = bench(tmp_path, "--base 7.3 --suite matching --series index")
    assert added(result, "after 1,000 others") - added(result, "alone") <= 50 * (1000 // 64)
    assert added(result, "alone") <= result.added("baseline", "alone", "getpid", None)
    # A rule that fires is tested twice, and with no other rule the index saves nothing.
    for case, allowance in (("alone", 300), ("after 37 others", 0)):
        stock, index = result.select(quantity="recorded", case=case)
        assert 5000 < index.value <= stock.value + allowance


def test_a_rule_that_fails_sets_off_no_never_rule(tmp_path):
    nevers = "".join(f"-a never,exit -S all -F exe=/opt/{n}/agent\n" for n in range(50))
    for name, field in (("caller", "uid=7"), ("other", "a0=999")):
        (tmp_path / name).write_text(f"{nevers}-a always,exit -F arch=b64 -S read -F {field}\n")
    options = "--base 7.3 --suite rulesets --series index --profile bench --syscall read --rules"
    result = bench(tmp_path, options, str(tmp_path / "caller"), str(tmp_path / "other"))
    for name in ("caller", "other"):
        assert 0 < added(result, name, "read") <= result.added("baseline", name, "read", None) / 10


def test_index_on_the_stig_rules_of_the_auditd_package(tmp_path):
    result = bench(tmp_path, "--base 7.3 --suite rulesets --series index --profile bench")
    stig = result.rule_files[0]
    assert (stig.name, stig.rejected, stig.fires) == ("30-stig.rules", [], [])
    for uid in (None, 1000):
        for syscall, limit in {"getpid": 250, "read": 250, "stat": 750, "open": 1100}.items():
            assert 0 < added(result, stig.name, syscall, uid) <= limit
            assert result.added("baseline", stig.name, syscall, uid) > limit
        for syscall in ("stat", "enoent"):
            crowded = added(result, stig.name + CROWDED, syscall, uid)
            assert crowded <= 1.15 * added(result, stig.name, syscall, uid)
        # The rules for other errors are not tried.
        assert added(result, stig.name, "openfail", uid) <= 600
        # A read of what is watched for writes runs no filter.
        for syscall, kind in product(probes.WATCHED_SYSCALLS, ("watched", "file")):
            watched = result.added(result.steps[-1].name, stig.name, syscall, uid, kind)
            assert 0 < watched - added(result, stig.name, syscall, uid) <= 320


def test_index_is_no_slower_than_stock_at_its_worst(tmp_path):
    result = bench(tmp_path, "--base 7.3 --suite worst --series index")
    for syscall in probes.WATCHED_SYSCALLS:
        stock, index = result.select(quantity="pile", syscall=syscall)
        assert 50 * probes.PILE < index.value <= stock.value
    for change in ("worst add", "worst delete"):
        stock, index = result.select(quantity=change)
        assert 10 * worst.WIDE < index.value <= stock.value + 100_000


def test_every_kind_of_call_and_what_it_records(tmp_path):
    result = bench(tmp_path, "--base 7.3 --suite calls --series index --profile bench")
    assert result.host["audit"].startswith("4.")
    last = result.steps[-1].name
    for call in result.distinct("syscall"):
        stock, index = (calls.added(result, step, call, "call") for step in ("baseline", last))
        # A rule that fires is tested twice.
        assert 0 < index < stock + (100 if call in RECORDS else 0)
        records = {calls.added(result, step, call, "records") for step in ("baseline", last)}
        assert records == {RECORDS.get(call, 0)}
        if call.startswith("recorded"):
            assert calls.added(result, last, call, "delivery") > 1000 * records.pop()


@pytest.mark.parametrize("profile", ["bench", pytest.param("production", marks=pytest.mark.long)])
def test_records_meets_its_targets(profile, tmp_path):
    result = bench(tmp_path, f"--base 7.3 --suite calls --series all --profile {profile}")

    def share(call, *quantities):
        stock, ours = (calls.added(result, step.name, call, *quantities) for step in result.steps)
        return ours / stock

    for call in ("recorded-fchmod", "recorded-denied", "recorded-connect"):
        assert share(call, "call") <= 0.4
        assert share(call, "call", "delivery") <= 0.55
    assert share("recorded-exec20", "call", "delivery") <= 0.6
    for call in result.distinct("syscall"):
        assert share(call, "records") == 1 if call in RECORDS else share(call, "call") < 1


def test_the_version_of_auditctl_decides_what_a_watch_costs(tmp_path):
    (tmp_path / "a.rules").write_text("-a always,exit -F arch=b64 -F dir=/etc/ -F perm=wa\n")
    options = f"--method icount --series baseline --rules {tmp_path}/a.rules --audit"
    old, new = (bench(tmp_path, options, version) for version in ("3.0", "4"))
    assert (old.host["audit"][:3], new.host["audit"][:2]) == ("3.0", "4.")
    assert [result.samples[0].rules["covering"] for result in (old, new)] == [1, 0]


def test_guests_in_a_round_take_turns():
    built = Builder(sources.get("5.10")).build(catalog.BASELINE, kconfig.BENCH)
    # Every turn of one guest has to wait for a turn of the other, which sleeps in it.
    turn = "printf . >&9; head -c1 <&9 >/dev/null; {}; cut -d' ' -f1 /proc/uptime\n"
    jobs = [Job(turn.format(work) * 4) for work in ("true", "sleep 0.5")]
    quick, _ = turns.together(Qemu(), [(built, job) for job in jobs], seed=0)
    first, *_, last = map(float, quick.read().split())
    assert last - first >= 1


def test_every_guest_of_a_round_boots_a_new_copy_of_its_image():
    built = Builder(sources.get("5.10")).build(catalog.BASELINE, kconfig.BENCH)
    images, files = [], {built.image.stat().st_ino}

    class Watched(Qemu):
        def command(self, kernel, job):
            images.append(kernel.image)
            files.add(kernel.image.stat().st_ino)
            return super().command(kernel, job)

    turns.together(Watched(), [(built, Job("printf . >&9; head -c1 <&9"))] * 2, seed=0)
    assert len(files) == 3
    assert not any(image.exists() for image in images)


@pytest.mark.long
def test_production_has_ext4_fuse_selinux_and_locks(tmp_path):
    result = bench(tmp_path, "--base 7.3 --suite calls --series baseline")

    def stock(call, quantity="call"):
        return calls.added(result, "baseline", call, quantity)

    assert stock("stat") > stock("stat-tmpfs")
    assert (stock("stat-fuse", "requests"), stock("stat", "requests")) == (1, 0)
    assert stock("stat", "locked") > stock("getpid", "locked") == 0
    assert stock("stat", "shared") > stock("getpid", "shared") == 0


@pytest.mark.long
def test_names_meets_its_targets(tmp_path):
    result = bench(tmp_path, "--base 7.3 --suite calls --series index all")
    stock, index, both = (step.name for step in result.steps)
    for call, share in (("stat", 0.6), ("stat-tmpfs", 0.6), ("open", 0.75), ("open-tmpfs", 0.75)):
        assert calls.added(result, both, call, "call") <= share * calls.added(
            result, index, call, "call"
        )
    for call in ("stat", "stat-tmpfs", "stat-watched", "open", "enoent"):
        assert (
            calls.added(result, stock, call, "shared")
            > calls.added(result, both, call, "shared")
            == 0
        )
    for call in ("chdir", "fork", "exec", "setxattr"):
        (before,), (after,) = (
            result.select(step=step, syscall=call, context=True, quantity="call")
            for step in (stock, both)
        )
        assert after.runs[0] <= 1.02 * before.runs[0]


@pytest.mark.long
def test_explain_shows_what_sparing_fuse_saves(awkward, tmp_path):
    page = tmp_path / "explained.md"
    assert (
        cli.main(
            ["explain", awkward, "--base", "7.3", "--series", "baseline", "--markdown", str(page)]
        )
        == 0
    )
    rows = re.findall(
        r"(?m)^\| (?:these rules|and -a never,filesystem).* \| (\d) \|$", page.read_text()
    )
    assert rows == ["1", "0"]


@pytest.fixture
def awkward(tmp_path):
    path = tmp_path / "a.rules"
    path.write_text(AWKWARD_RULES)
    return str(path)


def test_explain_accounts_for_every_line_and_not_for_the_harness(awkward, tmp_path):
    page = tmp_path / "explained.md"
    options = f"--base 7.3 --profile bench --series baseline --syscall newfstatat --markdown {page}"
    assert cli.main(["explain", awkward, *options.split()]) == 0
    sections = page.read_text().split("## ")[1:]
    overview, ranked, _, chosen, costs, about = sections
    assert "Lines that watch one file: a.rules:10\n" in overview
    assert "Lines that cover every syscall: a.rules:1-4\n" in overview
    order = re.findall(r"a.rules:(\d+)", ranked)
    assert (sorted(order[:4]), order[-1]) == (["1", "2", "3", "4"], "10")
    assert re.findall(r"a.rules:(\d+)", chosen) == ["8", "7", "9"]
    assert costs.count("| fires |") == 4
    assert "Not loaded: a.rules:6: Syscall name unknown: nosuchcall" in about
    assert re.findall(r"a.rules:(\d+): fires on (.*?):", about) == [
        ("7", "enoent, enoent (auid 1000)"),
        ("8", "enoent (auid 1000)"),
    ]


def test_steps_refuses_to_time_a_call_that_is_recorded(awkward, tmp_path, capsys):
    options = f"--base 7.3 --series baseline --method icount --syscall enoent --out {tmp_path}"
    assert cli.main(["bench", "--rules", awkward, *options.split()]) == 1
    assert "a.rules:7: fires on enoent" in capsys.readouterr().err
    assert not list(tmp_path.glob("steps*"))


@pytest.mark.long
def test_uml_times_every_step_and_the_control(awkward, tmp_path):
    result = bench(tmp_path, "--series tuning/3 --method uml --boots 2 --rules", awkward)
    for step in ("baseline", "tuning/3", CONTROL):
        taken = result.select(step=step, case="a.rules")
        assert [len(sample.runs) for sample in taken] == [engine.UML.kept] * 2
    assert result.distinct("step", case=ZERO_RULES) == ["baseline"]
