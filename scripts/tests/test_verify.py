"""The parts of verify that need no guest."""

import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from auditperf import cli
from auditperf.core.arch import X86_64
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest.job import Outcome
from auditperf.kernel.guest.machine import Machine
from auditperf.series import catalog, sources
from auditperf.verify import builds, cases, compare, log, races, random_cases, stress, user_rules
from auditperf.verify import cases as transcripts
from auditperf.verify.cases import SELFTEST, Case
from auditperf.verify.compare import Pair
from auditperf.verify.parts import Verification
from auditperf.verify.races import Layout, Race

EVENT = (
    b"case one\nfixture 0 14\nresult 2 0\n"
    b'1 SYSCALL arch=c000003e syscall=4 ppid=29999 pid=30000 key="k"\n'
    b'1 PATH item=0 name="d/f" inode=3 dev=00:0e mode=0100666\n'
    b'1 PATH item=1 name="/proc/self" inode=812 dev=00:05 mode=0120777\n'
    b"1 EOE \nlisted 1 7\n"
)


def one(text):
    (only,) = transcripts.split_transcripts(text)
    return only


def test_a_transcript_counts_its_events_and_records():
    first, second = transcripts.split_transcripts(EVENT + b"case two\nskipped bpf\n")
    assert (first.events, first.records, first.lacks) == (1, 4, None)
    assert (second.events, second.records, second.lacks) == (0, 0, "bpf")


def test_only_inode_numbers_outside_the_fixture_may_differ():
    assert one(EVENT).agrees(one(EVENT.replace(b"inode=812", b"inode=813")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"inode=3", b"inode=4"),
        (b'key="k"', b"key=(null)"),
        (b"pid=30000", b"pid=30001"),
        (b"ppid=29999", b"ppid=1"),
        (b"1 EOE", b"2 EOE"),
        (b"1 SYSCALL", b"1+1 SYSCALL"),
        (b"1 EOE \n", b""),
        (b"result 2 0", b"result 2 -12"),
        (b"listed 1 7", b"listed 1 8"),
    ],
)
def test_anything_else_is_a_difference(old, new):
    assert not one(EVENT).agrees(one(EVENT.replace(old, new)))


def compared(monkeypatch, text, seeds):
    def run(kernel, batch, keep=False):
        return cases.Run([one(text)] * len(batch), "# got nothing\nnot ok 1 one\n", Path())

    monkeypatch.setattr(cases, "run", run)
    return compare.compare_random(Pair(None, None), [seeds]).failure


def test_two_silent_kernels_do_not_pass(monkeypatch):
    assert compared(monkeypatch, EVENT, range(1)) is None
    assert "too few" in compared(monkeypatch, EVENT, range(20))
    assert "nothing was compared" in compared(monkeypatch, b"case one\nlisted 0 0\n", range(1))
    assert "got nothing" in compared(monkeypatch, EVENT + b"failed one\n", range(1))


def two_kernels(monkeypatch, base, patched, spare=0):
    def run(kernel, batch, keep=False):
        return cases.Run(list(map(one, kernel)), "not ok 1 one\n", Path())

    monkeypatch.setattr(cases, "run", run)
    batch = [Case(f"number {n}", ()) for n in range(len(base))]
    return compare.compare(Pair(base, patched), [batch], spare)


def test_a_difference_in_any_case_fails(monkeypatch):
    other = EVENT.replace(b'key="k"', b"key=(null)")
    assert two_kernels(monkeypatch, [EVENT] * 2, [EVENT] * 2).failure is None
    tally = two_kernels(monkeypatch, [EVENT] * 2, [EVENT, other])
    assert tally.failure == "the records differ in case 'number 1'"
    assert tally.difference.patched == one(other)


def test_both_kernels_may_depart_from_only_so_many_expectations(monkeypatch):
    odd = EVENT + b"failed one\n"
    tally = two_kernels(monkeypatch, [EVENT, odd], [EVENT, odd], spare=1)
    assert (tally.failure, tally.unexpected) == (None, ["number 1"])
    assert "Even the unpatched" in two_kernels(monkeypatch, [odd] * 2, [odd] * 2, spare=1).failure
    assert two_kernels(monkeypatch, [EVENT], [odd], spare=1).difference


@pytest.mark.parametrize("damage", [None, b"", EVENT])
def test_a_damaged_boot_is_made_again(damage, tmp_path, monkeypatch):
    class Guest(Machine):
        command = line = lambda *_: ""

        def run(self, kernel, job):
            outcome = Outcome(tmp_path / "boot")
            outcome.out.mkdir(parents=True)
            (outcome.out / "transcript").write_bytes(EVENT * 2)
            (outcome.out / "stdout").touch()
            return outcome

    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path))
    monkeypatch.setattr("auditperf.kernel.guest.machine.guest_files", lambda *_: {})
    monkeypatch.setattr(cases, "MACHINE", Guest())
    monkeypatch.setattr(cases, "batch_job", lambda kernel, batch: None)
    arguments = (
        SimpleNamespace(id="kernel", profile=kconfig.VERIFY, arch=X86_64),
        [Case("one", ())] * 2,
    )
    transcript = cases.run(*arguments, keep=True).path / "out/transcript"
    transcript.unlink()
    if damage is not None:
        transcript.write_bytes(damage)
    assert cases.run(*arguments, keep=True).transcripts == [one(EVENT)] * 2


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """A user's tree, and a step of two patches that each add a line to it."""
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path / "cache"))
    source = sources.Source("5.10", "the user's tree", "tree", from_user=True)
    for name in (
        "kernel/Makefile",
        "kernel/auditsc.c",
        "kernel/auditfilter.c",
        "lib/Kconfig.debug",
    ):
        (source.path / name).parent.mkdir(parents=True, exist_ok=True)
        (source.path / name).touch()
    for name in "ab":
        (source.path / name).write_text("first line\nlast line\n")
        hunk = "@@ -1,2 +1,3 @@\n first line\n+new line\n last line\n"
        (tmp_path / name).write_text(f"Subject: {name}\n\n---\n--- a/{name}\n+++ b/{name}\n{hunk}")
    (tmp_path / "series").write_text("a\nb\n")

    def fake(source, step, profile, *_):
        (tmp_path / step.name.rpartition("/")[2]).mkdir()
        built = build.Kernel(source, step, profile, tmp_path / step.name.rpartition("/")[2])
        built.image.write_text(step.name if profile == kconfig.VERIFY else "the same")
        return built

    monkeypatch.setattr(build, "build", fake)
    return source, catalog.step("5.10", str(tmp_path))


def apply(source, names):
    for name in names:
        (source.path / name).write_text("first line\nnew line\nlast line\n")


def test_a_tree_that_has_the_series_is_refused(tree):
    apply(tree[0], "ab")
    with pytest.raises(Error, match=r"already has .* compare a kernel with itself"):
        builds.pair(*tree, kconfig.VERIFY)


def test_so_is_one_whose_last_patch_rewrites_the_first(tree, tmp_path):
    hunk = "@@ -1,3 +1,3 @@\n first line\n-new line\n+newer line\n last line\n"
    (tmp_path / "b").write_text(f"Subject: b\n\n---\n--- a/a\n+++ b/a\n{hunk}")
    (tree[0].path / "a").write_text("first line\nnewer line\nlast line\n")
    with pytest.raises(Error, match="already has"):
        builds.pair(*tree, kconfig.VERIFY)


@pytest.mark.parametrize("names", ["", "a"])
def test_a_tree_that_has_part_of_the_series_is_named(tree, names, capsys):
    apply(tree[0], names)
    assert builds.pair(*tree, kconfig.VERIFY).patched.step == tree[1]
    assert ("already has patch 1 of" in capsys.readouterr().err) == bool(names)


def test_the_hold_replaces_no_file_of_the_tree(tree):
    (tree[0].path / "kernel/Kbuild").touch()
    with pytest.raises(Error, match="verify adds the file kernel/Kbuild"):
        builds.pair(*tree, kconfig.VERIFY)


def test_identical_kernels_are_refused(tree):
    with pytest.raises(Error, match="changes nothing that is compiled"):
        builds.pair(*tree, kconfig.BENCH)
    with pytest.raises(Error, match="baseline has no patch"):
        builds.pair(tree[0], catalog.BASELINE, kconfig.VERIFY)


@pytest.mark.parametrize(
    ("layout", "changes", "allowed"),
    [
        (Layout(), (), {"cover"}),
        (Layout(), ("append", "replace", "kill holder"), {"cover"}),
        (Layout(), ("append", "kill cover"), {"cover", "append0"}),
        (Layout(), ("watch", "delete cover"), {"cover", "watch0"}),
        (Layout(), ("kill cover", "append"), {"cover", "append1", None}),
        (Layout(), ("prepend",), {"cover", "prepend0"}),
        (Layout(), ("prepend", "kill cover"), {"cover", "prepend0", None}),
        (Layout(cover="never"), ("append",), {None}),
        (Layout(cover="never"), ("append", "kill cover"), {None, "hidden"}),
        (
            Layout(holder="watch", cover="watch"),
            ("append", "kill cover"),
            {"cover", "append0", None},
        ),
    ],
)
def test_a_held_call_may_end_only_as_a_list_walk_could(layout, changes, allowed):
    assert Race(layout, changes).allowed() == allowed


def test_races_fill_and_empty_a_word_at_each_end():
    chosen = races.sequences(slow=False)
    assert set(chosen) < set(races.sequences(slow=True))
    for size in (64, 128):
        assert Race(Layout(size), ("append", "kill cover")) in chosen
    assert Race(Layout(64, "holder fill cover", "-A"), ("prepend", "kill holder")) in chosen
    assert Race(Layout(65, "holder fill cover"), ("kill fill", "kill holder")) in chosen
    assert Race(Layout(), ("watch", "kill cover", "kill holder")) in chosen


@pytest.mark.parametrize(
    ("base", "patched", "cause"),
    [
        (("cover", "append0"), ("cover", "append0"), None),
        (("cover", "append0"), ("cover", "cover"), None),
        (("cover", "append0"), ("cover", None), "gave no record, not a record with key append0 or"),
        (("cover", "append0"), ("cover", "cover and cover"), "1 of 2 sequences went wrong"),
        (("cover", "append0"), ("holder", "append0"), "gave a record with key holder"),
        (("cover", None), ("cover", None), None),
        ((None, None), (None, None), "Even the unpatched kernel"),
    ],
)
def test_races_are_judged(base, patched, cause):
    chosen = [Race(Layout(64)), Race(Layout(64), ("append", "kill cover"))]
    seen = (
        {race: races.Seen(len(race.changes), key) for race, key in zip(chosen, keys, strict=True)}
        for keys in (base, patched)
    )
    failure = races.judge(*seen).failure
    assert cause in failure if cause else failure is None


def test_races_in_which_nothing_changed_do_not_pass():
    seen = {Race(Layout(), ("append", "replace")): races.Seen(1, "cover")}
    assert "nothing was checked" in races.judge(seen, seen).failure


def test_every_scenario_is_there_and_expects_a_record():
    scenarios = cases.scenarios()
    assert {int(re.match(r"\d+", case.title)[0]) for case in scenarios} >= set(range(1, 27))
    for case in scenarios:
        assert any(re.search(r"expect [A-Z]", line) for line in case.lines), case.title
    assert cases.parse(cases.script(scenarios)) == scenarios


def test_a_seed_is_always_the_same_case():
    assert random_cases.case(7) == random_cases.case(7) != random_cases.case(8)
    assert random_cases.case(7).lines.count("-D") >= random_cases.SETS_PER_SEED - 1


def test_boots_cover_the_seeds_once():
    assert random_cases.boots(range(390, 801)) == [
        range(390, 400),
        range(400, 800),
        range(800, 801),
    ]


def test_random_rules_use_everything_that_a_rule_can_hold():
    lines = [line for seed in range(400) for line in random_cases.case(seed).lines]
    rules = "\n".join(filter(cases.is_rule, lines))
    source = (SELFTEST / "rule.c").read_text()

    def table(name):
        return set(re.findall(r'"(.+?)"', re.search(rf"{name}\[\] = {{(.*?)}};", source, re.S)[1]))

    fields = re.findall(r"-F (\w+)([=!<>&]+)", rules)
    assert {name for name, _ in fields} == table("fields")
    assert {operator for _, operator in fields} == table("operators")
    kinds = set(re.findall(r"^(-[aAd]) (\w+),(\w+)", rules, re.M))
    assert {kind[2] for kind in kinds} == table("lists")
    assert {kind[:2] for kind in kinds} == {
        (verb, action) for verb in ("-a", "-A", "-d") for action in table("actions")
    }
    loaded, most = 0, 0
    for line in lines:
        loaded = 0 if line == "-D" else loaded + {"-a": 1, "-A": 1, "-d": -1}.get(line[:2], 0)
        most = max(most, loaded)
    assert most > 128


def test_random_calls_make_each_change_while_another_call_waits():
    during, between = set(), set()
    for seed in range(400):
        waiting = set()
        for words in map(str.split, random_cases.case(seed).lines):
            task = words.pop(0) if words[0] in ("thread", "sharer", "other") else "worker"
            if words == ["wake"]:
                waiting.clear()
            elif not cases.is_rule(" ".join(words)):
                assert task not in waiting, seed
                (during if waiting else between).add(words[0])
            if "stall" in words:
                waiting.add(task)
        assert not waiting, seed
    assert during >= {"chdir", "fchdir", "chroot", "pivot_root", "setns", "unshare", "exit"}
    assert during >= {"rmdir", "umount2"}
    assert between >= {"setxattr", "removexattr", "attach", "serve"}


def test_shrinking_keeps_only_the_lines_fields_and_syscalls_that_matter():
    noise = random_cases.case(3).lines
    rule = "-A never,exit -F uid=77 -F arch!=b32 -F key=x -S open,swapoff,stat"
    lines = (*noise[:20], rule, *noise[20:], "getuid 5", "getuid 5")
    calls = Counter()

    def differs(lines):
        text = "\n".join(lines)
        return bool(re.search(r"(?s:^|\n)-A never,exit.* uid=77.*swapoff(?s:.*)getuid 5", text))

    def judge(candidates):
        calls["boots"] += 1
        return list(map(differs, candidates))

    assert compare.shrink(lines, judge) == ("-A never,exit -F uid=77 -S swapoff", "getuid 5")
    assert calls["boots"] < 20


def test_a_rule_file_is_exercised_among_the_fixtures_files():
    listing = [
        "-a always,exit -F path=/sbin/../sbin/reboot -F perm=1 -S 0-2031",
        "-a always,exit -F arch=b32 -F dir=/ -S 5,29",
    ]
    lines = {line for case in user_rules.cases_for("x", listing) for line in case.lines}
    assert {"make sbin/sbin/reboot", 'fork execve "sbin/sbin/reboot" 0'} <= lines
    assert "-a always,exit -F arch=b32 -F dir=. -S 5,29" in lines
    assert [line for line in lines if line.endswith("-1 -1 -1")] == ["fork b32 5 -1 -1 -1 -1"]


@pytest.mark.parametrize(
    ("change", "leaks", "cause"),
    [
        ({}, "", None),
        ({"recorded_tree": 8}, "", "key tree recorded 8 of 9"),
        ({"recorded_tree": 10}, "", "recorded 10 of 9"),
        ({"unwanted": 1}, "", "no rule in force"),
        ({"cwd_wrong": 1}, "", "a directory that they were not in"),
        ({"cwd_right": 8}, "", "9 calls with a name had 8 CWD records"),
        ({"root_changes": 0}, "", "root_changes is 0"),
        ({}, "unreferenced object 0xffff", "1 leaked"),
        ({"failed_allocations": 0}, "", "too short"),
        ({"rule_changes": 8}, "", "not 9 calls under 9 changes"),
        ({"made_tree": 8, "recorded_tree": 8, "cwd_right": 8}, "", "not 9 calls under 9 changes"),
    ],
)
def test_stress_is_judged(change, leaks, cause):
    counts = dict.fromkeys((*stress.ACTIVITIES, "made_tree", "recorded_tree", "cwd_right"), 9)
    counts |= {"unwanted": 0, "cwd_wrong": 0}
    verdict = stress.judge(counts | change, leaks, stress.Load("stress", 9, 9, checked=True))
    assert cause in verdict if cause else verdict is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--seeds", "5:5"], "END above"),
        (["--parts", "random,nope"], "no part 'nope'"),
        (["--series", "nope"], "no series 'nope'"),
        (["--rules", "/nonexistent"], "/nonexistent"),
        (["--replay", __file__], "is not a script"),
        (["--out", str(Path(__file__).parent)], "cannot write"),
    ],
)
def test_bad_input_is_refused_before_any_build(arguments, cause, capsys):
    try:
        status = cli.main(["verify", *arguments])
    except SystemExit as stop:
        status = stop.code
    assert status
    assert cause in capsys.readouterr().err


def test_a_case_prints_as_a_script():
    assert cases.parse(f"# comment\n{Case('a b', ('getpid',))}") == [Case("a b", ("getpid",))]


DEVICES = ("07:00", "00:1a")


def audit_log(keys=log.KEYS, devices=DEVICES, *, pid=100, lost=0, a1="1a4", a2="0", inode=7):
    text = "type=DAEMON_START msg=audit(1.000:5597): op=start\n"
    pairs = ((key, device) for key in keys for device in devices)
    for serial, (key, device) in enumerate(pairs, pid):
        stamp = f"msg=audit({pid}.000:{serial}):"
        text += f'type=SYSCALL {stamp} a1={a1} a2={a2} pid={pid} key="{key}"'
        text += "\x1dARCH=x86_64 SYSCALL=chmod\n"
        text += f"type=PATH {stamp} item=0 inode={inode} dev={device} mode=0644\n"
        text += f"type=PATH {stamp} item=1 inode={pid} dev=00:02 mode=0644\n"
    return log.parse(text, DEVICES, lost)


def test_logs_may_differ_in_times_pids_spare_registers_and_shared_inode_numbers():
    assert log.judge(audit_log(), audit_log(pid=200, a2="dead")) is None
    assert len(audit_log().events()) == 2 * len(log.KEYS)


@pytest.mark.parametrize(
    ("base", "patched", "cause"),
    [
        ({}, {"a1": "1ed"}, "differ, first in record 1"),
        ({}, {"inode": 8}, "differ, first in record 2"),
        ({}, {"keys": log.KEYS[:-1]}, "patched:   nothing"),
        ({}, {"lost": 3}, "the patched kernel lost 3"),
        ({"keys": log.KEYS[1:]}, {"keys": log.KEYS[1:]}, "on XFS with the key identity"),
        ({"devices": DEVICES[:1]}, {"devices": DEVICES[:1]}, "on overlayfs"),
    ],
)
def test_a_log_that_differs_or_shows_too_little_fails(base, patched, cause):
    assert cause in log.judge(audit_log(**base), audit_log(**patched))


@pytest.mark.parametrize(
    ("module", "expected"),
    [("SELinux", [["any", "selinux"]]), ("AppArmor", [["any", "apparmor"], ["selinux"]])],
)
def test_each_case_runs_under_the_security_module_that_it_needs(module, expected, tmp_path):
    kernel = SimpleNamespace(security_module=module, path=tmp_path)
    chosen = [Case(name, (f"needs {name}",)) for name in ("any", "apparmor", "selinux")]
    boots = cases.boots(kernel, chosen)
    assert [[case.title for case in boot] for boot in boots] == expected
    jobs = [cases.batch_job(kernel, boot) for boot in boots]
    assert ("/profiles" in jobs[0].files) == (module == "AppArmor")
    assert "--policy" in jobs[-1].script
    assert ("security=selinux" in jobs[-1].cmdline) == (module == "AppArmor")


def test_scenarios_that_skip_xfs_verify_nothing(monkeypatch):
    base = SimpleNamespace(label="stock", profile=kconfig.VERIFY, security_module="SELinux")
    builder = SimpleNamespace(source=SimpleNamespace(from_user=False))
    tally = compare.Tally(events=1, skipped={"on a disk": "xfs", "on another": "btrfs"})
    monkeypatch.setattr(compare, "compare", lambda *_: tally)
    with pytest.raises(Error, match="stock cannot mount xfs on"):
        Verification(builder, ["scenarios"], range(1), 0)._scenarios(Pair(base, base))
