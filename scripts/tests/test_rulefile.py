import os
import subprocess
from pathlib import Path

import pytest

from auditperf import rulefile
from auditperf.core.errors import Error
from auditperf.kernel.guest import loader
from auditperf.kernel.guest.job import Outcome
from auditperf.rulefile import names, reader

WATCH = "-w /etc/passwd -p wa -k identity"
CHMOD = "-a exit,always -F arch=b64 -S chmod -F auid!=unset"
TEXT = f"# comment\n-D\n-b 8192\n\n{WATCH}\n{CHMOD}\n-f 2\n-e 2\n"


def read(tmp_path, content):
    path = tmp_path / "a.rules"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return rulefile.read(path)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", " \t\n  "),
        TEXT.replace(" ", "\t"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"\ufeff{TEXT}".encode("utf-16-be"),
        TEXT.replace(" ", "\xa0"),
        TEXT.replace(" ", "  "),
        TEXT.replace("comment", "café").encode("latin-1"),
    ],
)
def test_every_spelling_gives_the_same_rules_and_line_numbers(tmp_path, content):
    rules = read(tmp_path, content)
    assert [(line.number, line.text) for line in rules.lines] == [(5, WATCH), (6, CHMOD)]
    assert [line.number for line in rules.controls] == [2, 3, 7, 8]


def test_bytes_of_a_path_reach_auditctl_unchanged(tmp_path):
    assert read(tmp_path, b"-w /caf\xe9\n").content == b"-w /caf\xe9\n"


@pytest.mark.parametrize(
    "path", ["/é", "/日\u3000本/", "/a\xa0b", "/a\u3000-b", "/a\u3000", "/a\tb"]
)
@pytest.mark.parametrize("form", ["-w {}", "-w {} -p wa", "-a exit,always -F dir={} -k 日\u3000本"])
def test_a_path_keeps_its_characters(tmp_path, form, path):
    rules = read(tmp_path, form.format(path))
    assert rules.content == f"{form.format(path)}\n".encode()
    named = names.to_create(rules)
    assert path.rstrip("/") in named.files + named.directories


@pytest.mark.parametrize(
    ("listed", "loadable"),
    [
        ("-w /my  dir -p wa -k a b -k c", r"-w /my\ \ dir -p wa -k a\ b -k c"),
        ("-w /from dir/ -p w", r"-w /from\ dir/ -p w"),
        ("-a never,exit -F dir=/a b -F perm=w", r"-a never,exit -F dir=/a\ b -F perm=w"),
        ("-w /a -old -p r", r"-w /a\ -old -p r"),
        (
            "-a never,exit -S all -F exe=/a b -F uid=0 -F key=c d",
            r"-a never,exit -S all -F exe=/a\ b -F uid=0 -F key=c\ d",
        ),
        (" -p wa-w /a b -k c", r"-w /a\ b -p wa -k c"),
        (" -p x -k c", "-a always,exit -S all -F perm=x -k c"),
    ],
)
def test_a_listing_is_made_loadable(tmp_path, listed, loadable):
    assert read(tmp_path, f"{listed}\n{WATCH}\n").content.decode() == f"{loadable}\n{WATCH}\n"


@pytest.mark.parametrize("written", ["-D", CHMOD, "-w /etc -p aw", "-w /a"])
def test_a_written_file_is_not_read_as_a_listing(tmp_path, written):
    rules = read(tmp_path, f"{written}\n{WATCH}\n-w /my dir -p wa\n")
    assert (rules.dropped[-1].line.text, rules.maybe_never) == ("-w /my dir -p wa", ())


def test_a_dangling_link_is_reported(tmp_path):
    (tmp_path / "a.rules").symlink_to("gone")
    with pytest.raises(Error, match=r"a\.rules: no such file: a link to gone"):
        rulefile.read(tmp_path)
    (tmp_path / "b.rules").write_text(WATCH)
    assert [remark.line.place for remark in rulefile.read(tmp_path).dropped] == ["a.rules"]


def test_an_unreadable_directory_is_called_that(tmp_path, monkeypatch):
    (tmp_path / "rules.d").mkdir(0)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with pytest.raises(Error, match=r"cannot read rules\.d: permission denied"):
            rulefile.read(Path("rules.d"))
    finally:
        os.seteuid(user)
        (tmp_path / "rules.d").chmod(0o700)


def test_deleting_looks_at_no_other_line(tmp_path, monkeypatch):
    parsed, options = [], reader.Line.options.func
    counting = property(lambda line: parsed.append(line) or options(line))
    monkeypatch.setattr(reader.Line, "options", counting)
    text = "".join(f"{option} /{n}\n" for option in ("-w", "-W") for n in range(100))
    assert len(read(tmp_path, text + WATCH).dropped) == 100
    assert len(parsed) < 400


def test_a_directory_merges_as_augenrules_does(tmp_path):
    stems = [
        "10-b",
        "9-z",
        "audit",
        "30-ospp-v42",
        "30-ospp-v42-1-create",
        "30-Stig",
        "30_x",
        "a.b",
        "x",
        "x0",
    ]
    for stem in stems:
        (tmp_path / f"{stem}.rules").write_text(f"-D\n-w /{stem}\n")
    for ignored in (".hidden.rules", "10-b.rules.bak"):
        (tmp_path / ignored).write_text("-w /ignored")
    listing = subprocess.check_output(["ls", "-1v", tmp_path], text=True).split()
    rules = rulefile.read(tmp_path)
    assert [line.file for line in rules.lines] == [n for n in listing if n.endswith(".rules")]


@pytest.mark.parametrize(
    ("deletion", "kept"),
    [("-D", []), ("-D -k dent", [2]), (f"-W{WATCH[2:]}", [2]), (f"-d{CHMOD[2:]}", [1])],
)
def test_deleted_rules_are_named(tmp_path, deletion, kept):
    rules = read(tmp_path, f"{WATCH}\n{CHMOD}\n{deletion}\n-w /last\n")
    assert [line.number for line in rules.lines] == [*kept, 4]
    assert {remark.line.number for remark in rules.dropped} == {1, 2} - set(kept)
    assert rules.dropped[0].reason == "deleted by a.rules:3"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no audit rule"),
        ("\n" * (reader.MAX_LINES + 1), "limit of 200,000 lines"),
        ("No rules\n", "has no audit rule"),
        (b"\x7fELF\0", "NUL bytes"),
        (TEXT.encode("utf-16") + b"\n", "damaged text"),
        ("-D # start clean\n-w /a\n", "in force .a.rules:1: a comment must .* stops at this"),
        ("-w /a\n-W /b\n", "a.rules:2 deletes a rule"),
        (f"-w /{'x' * 7000}", "too long for auditctl"),
        ("-w /a\n" * (reader.MAX_RULES + 1), "limit of 20,000 rules"),
    ],
    ids=range(9),
)
def test_bad_files_are_refused(tmp_path, content, cause):
    with pytest.raises(Error, match=cause):
        read(tmp_path, content)


def directory(tmp_path, files, *tools):
    for name, text in files.items():
        (tmp_path / f"{name}.rules").write_text(text)
    return rulefile.read(tmp_path, reader.Tools(*tools))


@pytest.mark.parametrize(
    ("files", "tools", "in_force", "message"),
    [
        ({"1": "-w /a\n# end", "2": "-w /b\n-w /c"}, (), "ac", "1.rules:2: the file has no last"),
        ({"1": "-w /a\n-w /b -k b", "2": "-w /c\n-w /d"}, (), "a", "and 2.rules:1 as one line"),
        ({"1": "-w /a", "2": "\n-w /b\n# end", "3": "# start\n"}, (), "ab", None),
        ({"1": "-w /a\n-r 5 # rate\n-w /b\n"}, (), "a", "1.rules:2: a comment must have a line"),
        ({"1": "-i\n-w /a\n-r 5 # rate\n-w /b\n"}, (), "ab", "so auditctl skips this line"),
        ({"1": "-w /a\n", "2": "-D \n-w /b\n"}, (None, True), "b", "2.rules:1: awk is mawk here"),
        ({"1": "-w /a\n", "2": "-D \n-w /b\n"}, (), "ab", "2.rules:1: if awk is mawk"),
        ({"1": "-w /a\n", "2": "-D \n-w /b\n"}, (None, False), "ab", None),
        ({"1": "-w /a\n -e 2\n-w /b\n"}, (None, True), "a", "locks out later rules"),
        ({"1": "-e 2\n-b x\n-w /a\n-b 64\n"}, (), "a", None),
        ({"1": "-w /a\n", "2 x": "-w /b\n"}, ("4.0.2",), "a", "2 x.rules: augenrules before 4.2"),
        ({"x": "-w /a\n", "2 x": "-w /b\n"}, ("4.0.2",), "aa", "2 x.rules: augenrules before"),
        ({"1": "-w /a\n", "2 x": "-w /b\n"}, ("4.2.1",), "ab", None),
        ({"1": "# x\r\n-w /a\r\n"}, ("3.0.9",), "a", "1.rules:2: auditctl takes a carriage"),
        ({"1": "# x\r\n-w /a\r\n"}, ("3.1.1",), "a", None),
        ({"1": "# x\r-w /a\r"}, ("3.1.1",), "a", "1.rules:2: auditctl takes a carriage"),
        ({"1": "\ufeff# x\n-w /a\n"}, (), "a", "1.rules:1: auditctl refuses a line that begins"),
        ({"1": "-w\t/a\n-w\t/b\n"}, (), "ab", "with a tab; this line and 1 more are read"),
    ],
)
def test_what_a_host_misloads_is_named(tmp_path, files, tools, in_force, message):
    rules = directory(tmp_path, files, *tools)
    assert [line.text for line in rules.lines] == [f"-w /{name}" for name in in_force]
    told = " ".join(map(str, rules.misread + rules.retyped))
    assert message in told if message else not told


def test_a_lock_ends_a_single_file(tmp_path):
    rules = read(tmp_path, "-i\n-w /a\n-e 2\n-D\n-w /b\n")
    assert [line.text for line in rules.lines] == ["-w /a"]
    assert [*map(str, rules.dropped)] == ["a.rules:5: a.rules:3 has locked the rules: -w /b"]


def test_what_the_rules_name():
    text = r"""
        -w /srv/a\ b -p wa
        -w /etc/sudoers.d
        -w /data
        -w /data/file
        -w /proc/version
        -a always,exit -F dir=/opt/x/ -F uid!=ntp -F auid!=unset -F auid!=-1 -F egid=adm
        -a always,exit -Fexe=/bin/vi -F euid=root -F path=relative
    """
    rules = rulefile.from_text("t", text)
    assert names.to_create(rules) == names.Paths(
        ["/bin", "/data", "/etc", "/etc/sudoers.d", "/opt", "/opt/x", "/srv"],
        ["/bin/vi", "/data/file", "/srv/a b"],
    )
    assert list(names.ids(rules)) == [("group", "adm"), ("user", "ntp")]


def outcome(tmp_path, log, held):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/rules.log").write_text(log)
    (tmp_path / "out/rules.listed").write_text("-a rule\n" * held)
    return Outcome(tmp_path)


def test_rejected_lines_keep_their_own_numbers(tmp_path):
    rules = rulefile.from_text("t", "# x\n-w /a\n\n-Z\n-A always,exit\n-a task,never\n")
    log = "Option -Z on line 3 is invalid\nThere was an error in line 3 of /r\n"
    loaded = loader.loaded(rules, outcome(tmp_path, log, 3))
    assert [str(remark) for remark in loaded.rejected] == ["t:4: Option -Z is invalid: -Z"]
    assert [line.number for line in loaded.lines] == [6, 5, 2]


def test_the_lines_after_a_stop_are_not_in_force(tmp_path):
    rules = read(tmp_path, "-D\n-w /a\n-w /a/\n-i\n-w /b\n")
    log = "Rule exists\nThere was an error in line 3 of /r\nStopped at line 3\n"
    loaded = loader.loaded(rules, outcome(tmp_path, log, 1))
    assert [line.number for line in loaded.lines] == [2]
    assert str(loaded.rejected[1]).startswith("a.rules:5: auditctl stops at a.rules:3")


def test_a_rule_that_vanishes_silently_is_an_error(tmp_path):
    with pytest.raises(Error, match="accepted 2 lines of t, but the kernel holds 1"):
        loader.loaded(rulefile.from_text("t", "-w /a\n-w /b"), outcome(tmp_path, "", 1))


def test_nothing_loaded_is_an_error(tmp_path):
    log = "Bad\nThere was an error in line 2 of /r\n"
    with pytest.raises(Error, match="no rule of t could be loaded: t:1: Bad: -w a"):
        loader.loaded(rulefile.from_text("t", "-w a"), outcome(tmp_path, log, 0))
