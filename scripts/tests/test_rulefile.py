import subprocess

import pytest

from auditperf import rulefile
from auditperf.errors import Error
from auditperf.guest.job import Outcome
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
        TEXT.replace("-e 2", "-e 2 # lock"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("comment", "café").encode("latin-1"),
    ],
)
def test_every_spelling_gives_the_same_rules_and_line_numbers(tmp_path, content):
    rules = read(tmp_path, content)
    assert [(line.number, line.text) for line in rules.lines] == [(5, WATCH), (6, CHMOD)]
    assert [line.number for line in rules.controls] == [2, 3, 7, 8]


def test_bytes_of_a_path_reach_auditctl_unchanged(tmp_path):
    assert read(tmp_path, b"-w /caf\xe9\n").content == b"-w /caf\xe9\n"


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
    ]
    for stem in stems:
        (tmp_path / f"{stem}.rules").write_text(f"-D\n-w /{stem}")
    for ignored in (".hidden.rules", "10-b.rules.bak"):
        (tmp_path / ignored).write_text("-w /ignored")
    listing = subprocess.check_output(["ls", "-1v", tmp_path], text=True).split()
    rules = rulefile.read(tmp_path)
    assert [line.file for line in rules.lines] == [n for n in listing if n.endswith(".rules")]


@pytest.mark.parametrize(
    ("deletion", "kept"),
    [("-D", []), ("-D -k identity", [2]), (f"-W{WATCH[2:]}", [2]), (f"-d{CHMOD[2:]}", [1])],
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
        ("No rules\n", "has no audit rule"),
        (b"\x7fELF\0", "NUL bytes"),
        ("-w /a\n-W /b\n", "a.rules:2 deletes a rule"),
        (f"-w /{'x' * 7000}", "too long for auditctl"),
        ("-w /a\n" * (reader.MAX_RULES + 1), "limit of 20,000 rules"),
    ],
    ids=range(6),
)
def test_bad_files_are_refused(tmp_path, content, cause):
    with pytest.raises(Error, match=cause):
        read(tmp_path, content)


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
    assert names.named(rulefile.from_text("t", text)) == names.Names(
        ["/bin", "/data", "/etc", "/etc/sudoers.d", "/opt", "/opt/x", "/srv"],
        ["/bin/vi", "/data/file", "/srv/a b"],
        ["ntp"],
        ["adm"],
    )


def outcome(tmp_path, log, held):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/rules.log").write_text(log)
    (tmp_path / "out/rules.listed").write_text("-a rule\n" * held)
    return Outcome(tmp_path)


def test_rejected_lines_keep_their_own_numbers(tmp_path):
    rules = rulefile.from_text("t", "# x\n-w /a\n\n-Z\n-A always,exit\n-a task,never\n")
    log = "Option -Z on line 3 is invalid\nThere was an error in line 3 of /r\n"
    loaded = rulefile.loaded(rules, outcome(tmp_path, log, 3))
    assert [str(remark) for remark in loaded.rejected] == ["t:4: Option -Z is invalid: -Z"]
    assert [line.number for line in loaded.lines] == [6, 5, 2]


def test_a_rule_that_vanishes_silently_is_an_error(tmp_path):
    with pytest.raises(Error, match="accepted 2 lines of t, but the kernel holds 1"):
        rulefile.loaded(rulefile.from_text("t", "-w /a\n-w /b"), outcome(tmp_path, "", 1))
