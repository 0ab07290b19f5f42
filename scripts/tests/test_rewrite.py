"""What explain --rewrite changes, what it leaves alone, and how two rule sets are compared."""

import os
from dataclasses import replace

import pytest

import held_rules
from auditperf import cli
from auditperf.commands import explain
from auditperf.core.errors import Error
from auditperf.rulefile import host, reader
from auditperf.rules import narrowing
from auditperf.verify import rule_pair, rule_tables

EXIT = "-a always,exit"
FUTURE = ",".join(map(str, range(473, 512)))
WA = f"-S 2,5,102,200,257,295,437,{FUTURE},2040,2041,2044,2045"
WATCH, NARROW = "-w /d/ -p wa", f"{EXIT} {WA} -F dir=/d -F perm=wa"
HOST = {
    "machine": "x86_64",
    "tools": reader.Tools("3.0.9"),
    "is_directory": dict.fromkeys(("/d/", "/my d/", "/run/service/", "/a!=b/"), True),
}


def differences(first, second):
    return list(rule_tables.differences(first, second, first.perms))


@pytest.fixture
def planned(tmp_path):
    def run(*lines, **facts):
        path = tmp_path / "a.rules"
        path.write_text("".join(f"{line}\n" for line in lines))
        rules = replace(reader.read(path), **HOST | facts)
        return rules, narrowing.choose_changes(rules, held_rules.layout(rules))

    return run


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-w /d/ -p aw -k a -k b", f"{NARROW} -k a -k b"),
        ("-w /my\\ d/ -p x", f"{EXIT} -S 11,59,200,322,358,{FUTURE} -F dir=/my\\ d -F perm=x"),
        ("-A exit,never -F dir=/d -F perm=wa", f"-A exit,never {WA} -F dir=/d -F perm=wa"),
        (
            f"{EXIT} -S all -F dir=/d -F arch=b32 -p r",
            f"{EXIT} -F arch=b32 -S 5,238,295,437,{FUTURE},2042 -F dir=/d -p r",
        ),
    ],
)
def test_a_line_is_narrowed(line, expected, planned):
    rules, plan = planned("# mine", "-i", line, "-b  8192")
    files = narrowing.render(rules, plan, "origin")
    found = files["a.rules"].decode().splitlines()
    assert found[:2] == ["# mine", "-i"]
    assert found[-3:] == [f"# auditperf: narrowed from {line}", expected, "-b  8192"]
    after = narrowing.reread(rules, files, "b.rules")
    assert not differences(held_rules.layout(rules), held_rules.layout(after))


@pytest.mark.parametrize(
    ("lines", "facts", "reason"),
    [
        (["-i", WATCH], {"machine": None}, "give --this-host"),
        (["-i", WATCH], {"machine": "aarch64"}, "this machine is aarch64"),
        (["-i", WATCH, f"{EXIT} -F arch=aarch64 -S kill"], {}, "a.rules:3 is for aarch64"),
        (["-i", WATCH], {"is_directory": {}}, "no such directory"),
        ([f"{EXIT} -F arch=b64 -F dir=/d -F perm=w"], {"tools": reader.UNKNOWN}, "give --audit"),
        (["-D", WATCH], {}, "needs an -i"),
        (["-D", WATCH, "-i"], {}, "needs an -i"),
        (["-i", "-c", WATCH], {}, "and no -c"),
        (["-i", "-a never,exit\t-S open", WATCH], {}, "does not load a.rules:2 as it was meant"),
        (["-i", "-b 64 # small", WATCH], {}, "does not load a.rules:2 as it was meant"),
        ([f"{EXIT} -F dir=/my d -F perm=w"], {}, "rewrite the host's own files"),
        (["-i", "-w /run/service/ -p wa"], {}, "may not exist yet"),
        (["-i", "-w /a!=b/ -p wa"], {}, "unusual"),
        (["-i", "-w /d/ -pwa"], {}, "unusual"),
        (["-i", f"{EXIT} -F arch!=b32 -F dir=/d -F perm=w"], {}, "unusual"),
        # The second would load once the first had changed.
        (["-i", WATCH, f"{EXIT} -F dir=/d -F perm=wa"], {}, "loads only once"),
        (["-i", "-w /d -p wa", WATCH, "-W /d -p wa"], {}, "loads only once"),
        # The first would become the second.
        (["-i", WATCH, NARROW], {}, "loads only once"),
    ],
)
def test_a_line_is_left_alone_with_the_reason(lines, facts, reason, planned):
    _, plan = planned(*lines, **facts)
    assert not plan.narrowed
    assert [reason in remark.reason for remark in plan.left] == [True]


def test_no_line_is_merged_dropped_or_reordered(planned):
    lines = [f"{EXIT} -S {call} -F auid>=1000 -F exit=-13" for call in ("open", "chmod", "open")]
    assert planned("-i", *lines)[1] == narrowing.Changes()


def test_this_host_decides_what_is_a_directory(tmp_path):
    lines = ["-i", "-w /etc/not-here/ -p wa", "-w /etc/not-here/in/ -p wa", "-w /usr/share -p wa"]
    (path := tmp_path / "a.rules").write_text("\n".join(lines))
    rules = host.looked_up(reader.read(path))
    plan = narrowing.choose_changes(rules, held_rules.layout(rules))
    assert [line.number for line in plan.narrowed] == [4]
    assert len(narrowing.reread(rules, narrowing.render(rules, plan, ""), "b.rules").lines) == 2


def test_a_directory_stays_one_and_other_lines_keep_their_bytes(tmp_path):
    source, out = tmp_path / "rules.d", tmp_path / "new.d"
    source.mkdir()
    texts = {"9.rules": b"-e 2\r\n-i\r\n# caf\xe9", "10.rules": b"# x\n-w /d/ -p wa\n-D"}
    for name, text in texts.items():
        (source / name).write_bytes(text)
    rules = replace(reader.read(source, reader.Tools("4.0.2")), **HOST)
    plan = narrowing.choose_changes(rules, held_rules.layout(rules))
    narrowing.write(rules, narrowing.render(rules, plan, ""), out)
    assert (out / "9.rules").read_bytes() == texts["9.rules"]
    assert (out / "10.rules").read_text().endswith(f"\n{NARROW}\n-D")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.d", "rules.d"]


def test_a_failed_write_leaves_nothing(tmp_path):
    rules = replace(reader.from_text("a", "-w /d/"), merged=True)
    with pytest.raises(OSError, match="too long"):
        narrowing.write(rules, {"a.rules": b"-w /d/\n", "b" * 300: b""}, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("d/a.rules --rewrite d/a.rules", "never overwritten"),
        ("d/a.rules --rewrite soft", "never overwritten"),
        ("soft --rewrite hard", "never overwritten"),
        ("d/a.rules --markdown hard", "never overwritten"),
        ("d --rewrite hard", "never overwritten"),
        ("d --rewrite target", "never overwritten"),
        ("d --rewrite d/new", "inside the input"),
        ("d --rewrite alias/deep/new", "inside the input"),
        ("d --rewrite .", "no empty one"),
        ("hard --rewrite d", "not a regular file"),
        ("hard --rewrite new --markdown d", "not a regular file"),
        ("hard --markdown pipe", "not a regular file"),
        ("hard --rewrite hard/new", "cannot write in"),
        ("hard --rewrite new --markdown ./new", "both name"),
        ("hard --mix mix --rewrite ./mix", "never overwritten"),
        ("hard --log log --markdown log", "never overwritten"),
    ],
)
def test_a_bad_output_is_refused_before_any_build(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.rules").write_text("-w /d/ -p wa\n")
    for link, target in (("soft", "d/a.rules"), ("alias", "d"), ("d/b.rules", "../target")):
        (tmp_path / link).symlink_to(target)
    os.link("d/a.rules", "hard")
    os.mkfifo("pipe")
    monkeypatch.setattr(explain.Request, "testbed", lambda *_: pytest.fail("a build would start"))
    for name in ("mix", "log"):
        (tmp_path / name).touch()
    assert cli.main(["explain", *words.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [("--against a", "needs --rules"), ("--rules a --against a --long", "no --long")],
)
def test_against_refuses_other_parts(words, message, capsys):
    assert cli.main(["verify", *words.split()]) == 1
    assert message in capsys.readouterr().err


def test_against_refuses_text_that_a_host_reads_otherwise(tmp_path):
    (path := tmp_path / "a.rules").write_text("-i\n-a never,exit\t-F dir=/etc/\n")
    with pytest.raises(Error, match=r"mend a\.rules:2: auditctl splits only at plain spaces"):
        next(rule_pair.compare(None, reader.read(path), reader.from_text("b", WATCH)))


KILL = f"{EXIT} -S kill"


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            [f"{EXIT} -F arch=b64 -S open,chmod -F subj_type=x_t"],
            [f"{EXIT} -F arch=b64 -S open -F subj_type=x_t"],
            "for b64 chmod, only the first file has a:1",
        ),
        (
            ["-w /d/ -p wa"],
            [f"{EXIT} {WA.replace(',102', '')} -F dir=/d -F perm=wa"],
            "for b32 102, only the first",
        ),
        (["-w /d/ -k a", "-w /e/ -k b"], ["-w /e/ -k b", "-w /d/ -k a"], "a:1 comes before a:2"),
        (["-w /d/ -k a", f"{EXIT} -S open"], ["-w /d/ -k a", "-A always,exit -S open"], "has a:1"),
        ([KILL], ["-a never,exit -S read", KILL], "for b64 read, b32 0, only the second"),
        ([f"{KILL} -k a"], [f"{KILL} -k b"], "only the first"),
        (["-w /d/ -p wa"], [f"{EXIT} {WA.replace(',200', '')} -F dir=/d -F perm=wa"], "OBJ_PID"),
        ([KILL], [KILL, "-a never,user -F uid=1"], "their user rules differ"),
    ],
)
def test_a_difference_is_named(first, second, message):
    assert message in differences(held_rules.of(*first), held_rules.of(*second))[0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            ["-w /d/ -p a", KILL],
            [*(f"{EXIT} -F arch={a} -S chmod -F dir=/d/" for a in ("b32", "b64")), KILL],
        ),
        (["-w /d/ -k a", "-w /e/ -k a"], ["-w /e/ -k a", "-w /d/ -k a"]),
        (
            [f"{KILL} -F uid=1 -k a", f"{KILL} -F uid=2 -k b"],
            [f"{KILL} -F uid=2 -k b", f"{KILL} -F uid=1 -k a"],
        ),
    ],
)
def test_other_spellings_are_the_same(first, second):
    assert not differences(held_rules.of(*first), held_rules.of(*second))


def test_a_directory_that_only_one_file_ends_with_a_slash_is_named():
    watches = held_rules.of("-w /lib/", "-w /d/", f"{EXIT} -F dir=/e/")
    rules = held_rules.of(*(f"{EXIT} -F dir={path}" for path in ("/lib/", "/d", "/e/")))
    assert rule_tables.slashed(watches, rules) == rule_tables.slashed(rules, watches) == ["/lib"]
