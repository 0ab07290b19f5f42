"""The parts of verify that need no guest."""

import re
from collections import Counter
from pathlib import Path

import pytest

from auditperf import cli
from auditperf.verify import cases, compare, random_cases, runner, shrink, stress, user_rules
from auditperf.verify import transcript as transcripts
from auditperf.verify.cases import SELFTEST, Case
from auditperf.verify.difference import Pair

EVENT = (
    b"case one\nfixture 0 14\nresult 2 0\n"
    b'1 SYSCALL arch=c000003e syscall=4 ppid=29999 pid=30000 key="k"\n'
    b'1 PATH item=0 name="d/f" inode=3 dev=00:0e mode=0100666\n'
    b'1 PATH item=1 name="/proc/self" inode=812 dev=00:05 mode=0120777\n'
    b"1 EOE \nlisted 1 7\n"
)


def one(text):
    (only,) = transcripts.split(text)
    return only


def test_a_transcript_counts_its_events_and_records():
    first, second = transcripts.split(EVENT + b"case two\nskipped bpf\n")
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
        return runner.Run([one(text)] * len(batch), "# got nothing\nnot ok 1 one\n", Path())

    monkeypatch.setattr(runner, "run", run)
    return compare.compare_random(Pair(None, None), [seeds]).failure


def test_two_silent_kernels_do_not_pass(monkeypatch):
    assert compared(monkeypatch, EVENT, range(1)) is None
    assert "too few" in compared(monkeypatch, EVENT, range(20))
    assert "nothing was compared" in compared(monkeypatch, b"case one\nlisted 0 0\n", range(1))
    assert "got nothing" in compared(monkeypatch, EVENT + b"failed one\n", range(1))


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

    assert shrink.shrink(lines, judge) == ("-A never,exit -F uid=77 -S swapoff", "getuid 5")
    assert calls["boots"] < 20


def test_a_rule_file_is_exercised_among_the_fixtures_files():
    listing = [
        "-a always,exit -F path=/sbin/../sbin/reboot -F perm=1 -S 0-2031",
        "-a always,exit -F arch=b32 -F dir=/ -S 5,29",
    ]
    lines = {line for case in user_rules.cases("x", listing) for line in case.lines}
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
        ({}, "unreferenced object 0xffff", "1 leaked"),
        ({"failed_allocations": 0}, "", "too short"),
    ],
)
def test_stress_is_judged(change, leaks, cause):
    counts = dict.fromkeys((*stress.ACTIVITIES, "made_tree", "recorded_tree"), 9) | {"unwanted": 0}
    verdict = stress.judge(counts | change, leaks)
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
