"""What explain --rewrite changes, what it leaves alone, and how two rule sets are compared."""

import os
from dataclasses import replace

import pytest

import held_rules
from auditperf import cli, given
from auditperf.rulefile import host, names, reader, rewrite, stops, writer
from auditperf.verify import rule_tables

EXIT = "-a always,exit"
WA = "-S 2,5,102,200,257,295,437,2040,2041,2044,2045"


def differences(first, second):
    return list(rule_tables.differences(first, second, first.perms))


@pytest.fixture
def rewritten(tmp_path):
    """The lines that are not comments. Each result must also compare equal to its input."""

    def run(*lines, comments=False, this_host=False, **facts):
        path = tmp_path / "a.rules"
        path.write_text("".join(f"{line}\n" for line in lines))
        rules = replace(reader.read(path), **facts)
        rules = host.looked_up(rules) if this_host else rules
        layout = held_rules.layout(rules)
        files = writer.render(rules, rewrite.plan(rules, layout), "origin")
        after = held_rules.layout(writer.reread(rules, files, "b.rules"))
        assert not differences(layout, after)
        assert len(after.rejected) <= len(layout.rejected)
        found = files["a.rules"].decode().splitlines()
        return found if comments else [line for line in found if line and line[0] != "#"]

    return run


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-w /d/ -p aw -k a -k b", f"{EXIT} {WA} -F dir=/d -F perm=wa -k a -k b"),
        ("-w /my\\ d/ -p x", f"{EXIT} -S 11,59,200,322,358 -F dir=/my\\ d -F perm=x"),
        ("-A exit,never -F dir=/d -F perm=wa", f"-A exit,never {WA} -F dir=/d -F perm=wa"),
        (
            f"{EXIT} -S all -F dir=/d -F arch=b32 -p r",
            f"{EXIT} -F arch=b32 -S 5,238,295,437,2042 -F dir=/d -p r",
        ),
        (
            f"{EXIT} -S open -F auid>=1000 -F exit=-13 -k a",
            f"{EXIT} -S open -F exit=-13 -F auid>=1000 -k a",
        ),
        (f"{EXIT} -S open -F exe=/x -F uid=5", f"{EXIT} -S open -F uid=5 -F exe=/x"),
    ],
)
def test_a_line_is_spelled_more_cheaply(line, expected, rewritten):
    assert rewritten("-i", line) == ["-i", expected]


@pytest.mark.parametrize(
    "lines",
    [
        ["-w /etc/passwd -p wa"],
        ["-w /etc/maybe.d -p wa"],
        ["-w /run/service/ -p wa"],
        ["-w /a!=b/ -p wa"],
        ["-w /d/ -pwa"],
        ["-w /d/ -p wa # why"],
        [f"{EXIT} -F dir=/d"],
        [f"{EXIT} -F arch!=b32 -F dir=/d -F perm=w"],
        [f"{EXIT} -S open -F ppid=1 -F exit=-13"],
        [f"{EXIT} -S open -F exe=/x -F auid>=1000"],
        # The second would load once the first had changed.
        ["-w /d/ -p wa -k a", f"{EXIT} -F dir=/d -F perm=wa -k a"],
        # The first would become the second.
        ["-w /d/ -p wa", f"{EXIT} {WA} -F dir=/d -F perm=wa"],
        ["-w /d/ -p wa", "-w /e/ -k e", "-D -k e"],
        # Each leaves a record when its directory goes.
        [f"{EXIT} -S open -F dir=/d -k a", f"{EXIT} -S open -F dir=/d -k b"],
        [f"{EXIT} -S open -F dir=/d", f"{EXIT} -S chmod -F dir=/d"],
        # Without it, no signal would have an OBJ_PID record.
        [f"{EXIT} -S open", f"{EXIT} -S kill -F uid=1 -F uid=2"],
        [f"{EXIT} -S open -F uid=1 -F uid=2"],
        [f"{EXIT} -S open -k a", "-A never,exit -S open"],
        [f"{EXIT} -S open -k a", f"{EXIT} -S chmod -k b"],
        [f"{EXIT} -S open -k a", "-a never,exit -S chmod -F uid=1", f"{EXIT} -S chmod -k a"],
        [f"{EXIT} -S open -k a", "-w /etc/passwd -k a", f"{EXIT} -S chmod -k a"],
        [f"{EXIT} -S open", f"{EXIT} -S newer", f"{EXIT} -S chmod"],
        [f"{EXIT} -S open", "-e 2", f"{EXIT} -S chmod"],
    ],
)
def test_lines_in_doubt_are_left_alone(lines, rewritten):
    assert rewritten("-i", *lines, comments=True) == ["-i", *lines]


def test_the_host_decides_what_is_a_directory(rewritten):
    facts = {"is_directory": {"/is": True, "/not/": False}, "missing": frozenset({"/not"})}
    assert rewritten("-i", "-w /is -p wa", "-w /not/ -p wa", **facts)[1:] == [
        f"{EXIT} {WA} -F dir=/is -F perm=wa",
        "-w /not/ -p wa",
    ]
    missing = replace(reader.from_text("a", f"{EXIT} -F dir=/not"), **facts)
    assert names.named(missing).directories == []


def test_a_directory_that_the_host_lacks_keeps_its_watch(rewritten):
    # The guest makes both, the first because another rule is inside it.
    lacking = ["-w /etc/not-here/ -p wa", "-w /etc/not-here/inside/ -p wa"]
    found = rewritten("-i", *lacking, "-w /usr/share -p wa", this_host=True)
    assert found == ["-i", *lacking, f"{EXIT} {WA} -F dir=/usr/share -F perm=wa"]


def test_neighbours_merge_across_the_other_arch_and_dead_lines_go(rewritten):
    b32, b64 = (f"{EXIT} -F arch={arch} -S" for arch in ("b32", "b64"))
    lines = [f"{arch} {call} -k a" for call in ("open", "chmod") for arch in (b64, b32)]
    dead = [f"{b64} open -F uid=5 -k b", f"{b64} read -F uid=1 -F uid=2", lines[0]]
    assert rewritten("-i", *lines, *dead) == ["-i", *(f"{a} open,chmod -k a" for a in (b64, b32))]


def test_a_missing_directory_cannot_stop_the_other_rules(rewritten):
    narrow = f"{EXIT} {WA} -F dir=/d -F perm=wa"
    assert rewritten("-D", "-w /d/ -p wa", "-e 2") == ["-D", "-c", narrow, "-e 2"]
    # Here -c would bring the last line into force.
    for failing in (f"{EXIT} -S newer", "-w /d/ -p wa"):
        lines = ["-D", "-w /d/ -p wa", failing, "-a never,exit -S open"]
        assert rewritten(*lines) == lines


def test_comments_stay_and_each_change_has_its_reason(rewritten):
    found = rewritten("# mine", "-i", "", "-w /d/  -p wa", "-b 8192", comments=True)
    header = " ".join(line[2:] for line in found[: found.index("# mine")])
    assert all(word in header for word in ("compliance scanner", "later kernel", "alone: /d"))
    assert found[found.index("# mine") :] == [
        *("# mine", "-i", "", "# auditperf: narrowed to the syscalls that its perm can match"),
        *("# was: -w /d/ -p wa", f"{EXIT} {WA} -F dir=/d -F perm=wa", "-b 8192"),
    ]


@pytest.mark.parametrize(
    ("lines", "words"),
    [([f"{EXIT} -S open", f"{EXIT} -S chmod"], "--audit host"), (["-w /d/ -p wa"], "into force")],
)
def test_a_caution_comes_with_the_change_that_needs_it(lines, words, rewritten):
    def header(*texts):
        return " ".join(line[2:] for line in rewritten(*texts, comments=True))

    assert words in header(*lines)
    assert words not in header("-i", "-w /d/ -p wa")


def test_a_listing_is_written_so_that_it_loads(rewritten):
    assert rewritten("-w /my file.conf -p wa", " -p wa-w /etc/passwd") == [
        "-w /my\\ file.conf -p wa",
        "-w /etc/passwd -p wa",
    ]


def test_a_listed_never_watch_is_written_as_the_host_has_it(rewritten, tmp_path, monkeypatch):
    never = "-a never,exit -F path=/etc/passwd -F perm=wa"
    monkeypatch.setattr(host, "CONFIGURED", tmp_path / "audit.rules")
    host.CONFIGURED.write_text(never)
    assert rewritten("-w /etc/passwd -p wa", this_host=True) == [never]


def test_a_line_is_not_dropped_for_one_that_auditctl_cannot_split(rewritten):
    found = rewritten("\t-i", f"{EXIT}\t-S open", f"{EXIT} -S open", f"{EXIT}  -S kill -k a")
    assert found == ["-i", f"{EXIT} -S open", f"{EXIT}  -S kill -k a"]


def test_a_line_that_starts_to_load_is_named(rewritten):
    found = rewritten(
        "-i", "-a never,exit\t-S open", f"{EXIT}  -S open -F uid=5 -F dir=/d", comments=True
    )
    header = " ".join(line[2:] for line in found[: found.index("-i")])
    assert header.rstrip().endswith("may not be in force now: a.rules:2")
    assert found[found.index("-i") + 1 :][:2] == [
        "# auditperf: respelled so that auditctl reads it",
        "-a never,exit -S open",
    ]


def test_a_directory_stays_one_and_no_line_changes_its_file(tmp_path):
    source, out = tmp_path / "rules.d", tmp_path / "new.d"
    source.mkdir()
    texts = {
        "9.rules": f"-e 2\n{EXIT} -S open\n",
        "10.rules": f"{EXIT} -S chmod\n-w /d/ -p wa\n-D\n",
    }
    for name, text in texts.items():
        (source / name).write_text(text)
    rules = reader.read(source)
    assert stops.first(rules, []) is None
    writer.write(
        rules, writer.render(rules, rewrite.plan(rules, held_rules.layout(rules)), ""), out
    )
    assert (out / "9.rules").read_text() == texts["9.rules"]
    assert [line.text for line in reader.read(out).lines][1:] == [
        f"{EXIT} -S chmod",
        f"{EXIT} {WA} -F dir=/d -F perm=wa",
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.d", "rules.d"]


def test_a_failed_write_leaves_nothing(tmp_path):
    rules = replace(reader.from_text("a", "-w /d/"), merged=True)
    with pytest.raises(OSError, match="too long"):
        writer.write(rules, {"a.rules": b"-w /d/\n", "b" * 300: b""}, tmp_path / "out")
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
    monkeypatch.setattr(given, "setting", lambda *_: pytest.fail("a build would start"))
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
