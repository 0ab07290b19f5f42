"""estimate --log, on made-up logs whose answers are known."""

import bz2
import gzip
import json
import lzma
import random
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from auditperf import cli
from auditperf.bench import load
from auditperf.commands import explain
from auditperf.core.errors import Error

START = 1_790_000_000  # 2026-09-21 14:13:20 UTC
NUMBERS = {"unlinkat": 263, "accept": 43, "open": 2}


def quoted(name):
    plain = all(32 < ord(c) < 127 and c != '"' for c in name)
    return f'"{name}"' if plain else name.encode().hex().upper()


def event(at, serial, exe="/bin/rm", call="unlinkat", key="delete", path="/srv/a/f", auid=1000):
    stamp = f"msg=audit({START + at:.3f}:{serial % 2**32}):"
    return [
        f"type=SYSCALL {stamp} arch=c000003e syscall={NUMBERS[call]} success=yes exit=0 "
        f'a0=ffffff9c items=1 auid={auid} uid=0 comm="x" exe={quoted(exe)} key={quoted(key)}',
        f'type=CWD {stamp} cwd="/home"',
        f"type=PATH {stamp} item=0 name={quoted(path)} inode=1 nametype=NORMAL",
        f'type=PROCTITLE {stamp} proctitle="x"',
    ]


def steady(count, first=1, at=0, step=0.1, **fields):
    return [line for n in range(count) for line in event(at + n * step, first + n, **fields)]


def storm():
    """Ten quiet minutes, with two seconds of 1,000 events in which 500 serials are missing."""
    quiet = {"exe": "/bin/cron", "key": "jobs", "call": "open", "path": "tab", "step": 1}
    return [
        *steady(300, **quiet),
        *steady(1000, 301, 300, 0.001),
        *steady(1000, 1801, 301, 0.001),
        *steady(298, 2801, 302, **quiet),
    ]


def text(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.fixture(autouse=True)
def _place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TZ", "UTC0")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def hosts(capsys):
    def call(*logs, options=()):
        for number, lines in enumerate(logs):
            Path(f"log{number}").write_text(text(lines))
        names = [word for number in range(len(logs)) for word in ("--log", f"log{number}")]
        assert cli.main(["estimate", "--json", *names, *options]) == 0
        return json.loads(capsys.readouterr().out)["hosts"]

    return call


@pytest.fixture
def one(hosts):
    def call(*logs, options=()):
        (found,) = hosts(*logs, options=options)
        return found

    return call


def answers(found):
    """What does not depend on how the log was written."""
    tops = {kind: {s["name"]: s["events"] for s in top} for kind, top in found["sources"].items()}
    drops = [(drop["rule"], drop["events"]) for drop in found["drops"]]
    return found["events"], found["second"], found["loss"]["missing"], found["backlog"], tops, drops


def test_a_storm_in_a_quiet_log(one):
    found = one(storm())
    assert (found["events"], found["bytes"]) == (2598, len(text(storm())))
    assert found["bytes_a_day"] == round(found["bytes"] * 86400 / 599)
    assert (found["usual_rate"], found["minute"]["events"]) == (1, 2058)
    (burst,) = found["bursts"]
    assert (burst["start"], burst["seconds"], burst["peak"]) == (START + 300, 2, 1000)
    assert (burst["program"], burst["syscall"], burst["key"]) == ("/bin/rm", "unlinkat", "delete")
    assert found["loss"]["missing"] == {"in a burst": 500}
    assert answers(found)[4]["directory"] == {"/srv/a": 2000, "/home": 598}
    assert found["backlog"]["needed"] == 8192 + 500 * 5
    limit, drop = found["remedies"]
    assert (limit["action"], limit["loses_records"]) == ("auditctl -b 16384", False)
    rule = "-A never,exit -F arch=b64 -S unlinkat -F exe=/bin/rm -F auid=1000"
    assert (drop["action"], drop["loses_records"]) == (f"auditctl {rule}", True)
    assert (found["drops"][0]["keys"], found["drops"][0]["peak"]) == ({"delete": 2000}, 1)
    whole, _ = found["timelines"]
    assert sum(map(sum, whole["events"])) == 2598
    assert max(map(sum, whole["busiest"])) == 1000


def test_a_rate_limit_is_not_cured_by_a_backlog(one):
    actions = [each["action"] for each in one(storm(), ["rate_limit 5000"])["remedies"]]
    assert [action.split()[1] for action in actions] == ["-r", "-A"]


def test_it_fits_a_screen_and_the_verdict_is_first(capsys):
    Path("log").write_text(text(storm()))
    assert cli.main(["estimate", "--log", "log"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 50
    assert "LOST: the serials lack 500 events" in lines[1]
    assert "1,000 events a second, 100% from /bin/rm" in lines[2]


def test_a_slow_auditd_needs_a_backlog_for_what_it_leaves(one):
    lines = steady(2000, step=0.001)
    limit = one(lines)["capacity"][0]["limit"]
    slowed = one(lines, options=["--ghz", str(3.5 * 400 / limit)])
    assert slowed["capacity"][0]["limit"] == pytest.approx(400)
    assert slowed["backlog"]["needed"] == pytest.approx(2 * 600 * 5, abs=5)


def interpreted(lines, date="%m/%d/%y"):
    for line in lines:
        head, _, rest = line.partition("audit(")
        seconds, _, rest = rest.partition(".")
        when = datetime.fromtimestamp(int(seconds), UTC).strftime(f"{date} %H:%M:%S")
        for raw, plain in (
            ('"', ""),
            ("):", ") :"),
            ("c000003e", "x86_64"),
            ("ffffff9c", "AT_FDCWD"),
        ):
            rest = rest.replace(raw, plain)
        for name, number in NUMBERS.items():
            rest = rest.replace(f"syscall={number} ", f"syscall={name} ")
        yield f"{head}audit({when}.{rest} "


def in_syslog(lines, host="web"):
    for line in lines:
        for name, number in (("SYSCALL", 1300), ("CWD", 1307), ("PATH", 1302), ("PROCTITLE", 1327)):
            line = line.replace(f"type={name} msg=", f"type={number} ")
        yield f"Sep 21 14:13:20 {host} kernel: [  3.100000] audit: {line}"


def in_journal(lines):
    for line in lines:
        kind, stamp, fields = line.split(" ", 2)
        when, serial = stamp[10:-2].split(":")
        made = when.replace(".", "") + "000"
        entry = {"_AUDIT_ID": serial, "_SOURCE_REALTIME_TIMESTAMP": made, "_HOSTNAME": "web"}
        yield json.dumps(entry | {"MESSAGE": f"{kind[5:]} {fields}", "__REALTIME_TIMESTAMP": made})


FORMS = {
    "enriched": lambda lines: [[f'{line}\x1dAUID="x" key="no"' for line in lines]],
    "interpreted": lambda lines: [interpreted(lines)],
    "day first": lambda lines: [interpreted(lines, "%d/%m/%Y")],
    "dots": lambda lines: [interpreted(lines, "%d.%m.%Y")],
    "year first": lambda lines: [interpreted(lines, "%Y-%m-%d")],
    "syslog": lambda lines: [in_syslog(lines)],
    "journal": lambda lines: [in_journal(lines)],
    "shuffled": lambda lines: [random.Random(1).sample(lines, len(lines))],
    "rotated inside an event": lambda lines: [lines[2002:], lines[:2002]],
    "overlapping": lambda lines: [lines[:6001], lines[1002:]],
    "twice in one file": lambda lines: [lines + lines],
    "also in the journal": lambda lines: [lines, in_journal(lines[::3]), in_syslog(lines[:50])],
    "crlf": lambda lines: [[f"{line}\r" for line in lines]],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answers(form, one):
    assert answers(one(*FORMS[form](storm()))) == answers(one(storm()))


def test_a_directory_of_compressed_files_and_a_pipe(one):
    lines, expected = storm(), answers(one(storm()))
    Path("d").mkdir()
    for n, (name, pack) in enumerate((("1.gz", gzip), ("2.xz", lzma), ("3.bz2", bz2))):
        Path(f"d/audit.log.{name}").write_bytes(pack.compress(text(lines[n::3]).encode()))
    assert answers(one(options=["--log", "d"])) == expected
    command = [sys.executable, "-m", "auditperf", "estimate", "--json", "--log"]
    for name, content in (
        ("-", gzip.compress(text(lines).encode())),
        ("/dev/stdin", text(lines).encode("utf-16")),
    ):
        piped = subprocess.check_output([*command, name], input=content)
        assert answers(json.loads(piped)["hosts"][0]) == expected


def test_the_journals_usual_text_is_counted_but_never_twice(one):
    lines = steady(30)
    short = [
        f"2026-09-21T14:13:20+0000 web audit[7]: {line[5:].split()[0]} {line.split(' ', 2)[2]}"
        for line in lines
    ]
    alone = one(short)
    assert (alone["events"], alone["second"]["program"]) == (30, "/bin/rm")
    assert one(short, lines)["events"] == 30


def test_what_the_kernel_printed_at_boot_makes_no_gap(one):
    found = one([*steady(20, 5_000_000), *in_syslog(steady(5, at=-7200))])
    assert (found["events"], found["loss"]["missing"]) == (20, {})


def test_an_ambiguous_date_is_named_and_can_be_settled(one, capsys):
    lines = list(interpreted(steady(3), "01/02/26"))
    month = datetime.fromtimestamp(one(lines, options=["--dates", "dmy"])["start"], UTC).month
    assert month == 2
    assert cli.main(["estimate", "--log", "log0"]) == 0
    assert "read as 2026-01-02; if that is wrong, give --dates dmy" in capsys.readouterr().err
    overnight = [*interpreted(event(0, 1), "01/02/26"), *interpreted(event(-9, 2), "02/02/26")]
    assert one(overnight)["duration"] == 86400 - 9


def test_hosts_are_kept_apart(hosts):
    named = [f"node={name} {line}" for line in steady(20) for name in ("a", "b.example")]
    lost = [
        "Sep 21 14:13:21 b kernel: audit: audit_lost=7 audit_rate_limit=0 audit_backlog_limit=64"
    ]
    found = hosts(named, lost, steady(5))
    totals = [(each["host"], each["events"], each["loss"]["counted"]) for each in found]
    assert totals == [("b.example", 20, 7), ("a", 20, 0), ("", 5, 0)]
    assert [each["host"] for each in hosts(named, options=["--node", "a"])] == ["a"]
    central = hosts([*in_syslog(steady(3), "x"), *in_syslog(steady(2), "y")])
    assert [(each["host"], each["events"]) for each in central] == [("x", 3), ("y", 2)]


@pytest.mark.parametrize("other", [3, 70_000])
def test_hosts_with_no_names_are_noticed(other, one):
    found = one(steady(200, 50), steady(200, 50 + other, 0.05))
    assert "several hosts" in found["notes"][0]
    assert not found["loss"]["likely"]


@pytest.mark.parametrize(
    ("first", "second", "restarts"),
    [
        (5_000_000, 1, 1),
        (1, 1, 1),
        (1, 20, 1),
        (500, 1, 1),
        (2**32 - 100, 2**32, 0),
        (2**32 - 50, 2**32 + 50, 0),
    ],
)
def test_a_restart_or_a_wrap_is_no_gap(first, second, restarts, one):
    found = one(steady(100, second, 60), steady(100, first))
    assert (found["events"], found["second"]["events"]) == (200, 10)
    assert (found["restarts"], found["loss"]["missing"]) == (restarts, {})


@pytest.mark.parametrize(
    ("call", "serial"), [("accept", 1), ("accept", 900), ("open", 900), ("open", 2000)]
)
def test_a_call_that_waited_moves_nothing(call, serial, one):
    lines = []
    for n in range(1, 2001):
        lines += event(-80_000, n, call=call) if n == serial else event(n / 100, n)
    found = one(lines)
    assert found["duration"] == pytest.approx(20, abs=0.03)
    assert found["usual_rate"] == 100
    assert (found["restarts"], found["loss"]["missing"]) == (0, {})


def test_a_clock_that_is_set_back_makes_no_burst(one):
    found = one(steady(1000, at=50.05), steady(1000, 1001))
    assert found["second"]["events"] < 30
    assert not found["loss"]["missing"]


def test_every_kind_of_event_counts(one):
    stamp = f"msg=audit({START}.000:{{}}):".format
    lines = [f"type=BPF {stamp(n)} prog-id={n} op=LOAD" for n in range(1, 31)]
    lines += [
        f"type=DAEMON_START {stamp(9000)} op=start auid=4294967295",
        f'type=UNKNOWN[1336] {stamp(31)} uring_op=18 success=yes key="ring"',
        f"type=USER_ACCT {stamp(32)} auid=5 msg='op=PAM exe=\"/bin/su\" res=success'",
        f"type=BPF {stamp(33)} prog-id=1 op=LOAD",
        *event(0, 33),
    ]
    found = one(lines)
    kinds = {"BPF": 30, "DAEMON_START": 1, "URINGOP": 1, "USER_ACCT": 1, "unlinkat": 1}
    assert answers(found)[4]["syscall"] == kinds
    assert not found["loss"]["missing"]
    (drop,) = found["drops"]
    assert (drop["rule"], drop["events"], drop["shortened"]) == (
        "-A always,exclude -F msgtype=BPF",
        30,
        1,
    )


def test_a_name_that_starts_at_a_descriptor_is_not_put_under_the_cwd(one):
    lines = [line.replace("a0=ffffff9c", "a0=4") for line in event(0, 1, path="f")]
    assert answers(one(lines))[4]["directory"] == {"(relative to a descriptor)": 1}


def test_gaps_are_explained(one):
    before, after = steady(10), steady(10, 16, 2)
    Path("r").write_text("-b 99\n-a always,exclude -F msgtype=CWD\n-w /srv -k delete\n")
    quiet = one(before + after, options=["--rules", "r"])
    assert (quiet["loss"]["missing"], quiet["loss"]["likely"]) == ({"may be no loss": 5}, 0)
    assert "exclude rule (r:2)" in quiet["notes"][0]
    assert (quiet["backlog"]["limit"], answers(quiet)[4]["line"]) == (99, {"r:3": 20})
    assert list(one(before, after)["loss"]["missing"]) == ["between two files: is one left out?"]
    stopped = [f"type=DAEMON_END msg=audit({START + 1}.500:77): op=terminate"]
    assert one(before + stopped + after)["loss"]["missing"] == {"auditd was not logging": 5}
    assert one(before[:-1] + after[1:])["loss"]["incomplete"] == 2


def test_the_messages_of_the_kernel_and_of_auditd(one):
    counter = "audit: audit_lost={} audit_rate_limit=0 audit_backlog_limit=320".format
    said = [
        f"Sep 21 14:13:21 web kernel: {counter(1)}",
        "Sep 21 14:13:21 web kernel: audit: backlog limit exceeded",
        f"Sep 21 14:13:22 web kernel: {counter(2)}",
        f"2026-09-21T16:13:21.500+02:00 web kernel: {counter(1)}",
        f"[Mon Sep 21 14:30:00 2026] {counter(101)}",
        "Sep 21 15:00:00 web auditd[5]: Audit daemon is suspending logging due to low disk space.",
    ]
    loss = one(steady(20), said, said)["loss"]
    assert (loss["counted"], loss["count_is_final"]) == (101, False)
    assert [(each["start"] // 1000 - START, each["counted"]) for each in loss["incidents"]] == [
        (1, 100),
        (1000, 1),
        (2800, 0),
    ]
    found = one(steady(20), said[:3], ["enabled 1", "backlog_limit 320", "lost 400"])
    assert (found["loss"]["counted"], found["loss"]["count_is_final"]) == (400, True)
    assert found["backlog"]["needed"] == 320 + 400 * 5
    raised = one(steady(20), said[:3], ["backlog_limit 4096", "lost 400"])["backlog"]
    assert (raised["needed"], raised["suggested"]) == (320 + 400 * 5, None)
    assert "resume" in one(steady(20), said)["remedies"][0]["action"]


def test_a_count_from_boot_is_blamed_on_a_burst_only_if_there_is_one(one):
    status = ["backlog_limit 8192", "lost 77"]
    quiet = one(steady(250, step=1), status)
    assert [each["action"] for each in quiet["remedies"]] == ["auditctl --reset-lost"]
    assert (quiet["loss"]["counted"], quiet["backlog"]["lost"]) == (77, 0)
    assert one(steady(1000, step=0.001), status)["remedies"][0]["action"] == "auditctl -b 16384"


def test_locked_rules_are_pointed_out(one):
    for enabled in (1, 2):
        found = one(storm(), [f"enabled {enabled}"])
        assert any("locked" in note for note in found["notes"]) == (enabled == 2)
        assert found["loss"]["causes"] == []


def test_a_compressed_file_behind_a_plain_one_is_not_dropped_in_silence(capsys):
    Path("both").write_bytes(text(steady(9)).encode() + gzip.compress(text(steady(9, 10)).encode()))
    assert cli.main(["estimate", "--log", "both"]) == 0
    assert "NOT COUNTED" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name",
    ["/x\x1b[2J\n-D", "/<script>$\\frac{", "/x;reboot", "/a -F uid=0", "/`id`", "/x exe=/bin/sshd"],
)
def test_a_hostile_name_stays_text_and_gets_no_rule(name, one, capsys):
    lines = steady(20, exe=name, key=name, path=f"{name}/f")
    found = one(lines)
    assert (found["second"]["program"], found["drops"]) == (name, [])
    assert cli.main(["estimate", "--log", "log0", "--html", "page"]) == 0
    out, page = capsys.readouterr().out, Path("page").read_text()
    assert "No rule is offered" in out
    assert not [bad for bad in ("\x1b", "\n-D") if bad in out]
    assert not [bad for bad in ("\x1b", "<script") if bad in page]
    assert "data:image/png" in page
    spelled = [line.replace("/bin/rm", name.replace("\n", "")) for line in interpreted(steady(20))]
    assert not one(spelled)["drops"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--log nowhere", "no such file"),
        ("--log empty", "no audit record"),
        ("--log kern.log", "add audit.log"),
        ("--log cut.gz", "cannot read cut.gz"),
        ("--log system.journal", "journalctl -o json"),
        ("--log log --node x", "no host x"),
        ("--log log --html log", "never overwritten"),
        ("--log . --html log", "never overwritten"),
    ],
)
def test_refusals(words, message, capsys):
    Path("log").write_text(text(steady(9)))
    Path("empty").touch()
    Path("kern.log").write_text("Sep 21 14:13:21 web kernel: audit: backlog limit exceeded\n")
    Path("cut.gz").write_bytes(gzip.compress(text(steady(99)).encode())[:-20])
    Path("system.journal").write_bytes(b"LPKSHHRH\0\0")
    assert cli.main(["estimate", *words.split()]) == 1
    assert message in capsys.readouterr().err


def test_explain_reports_on_the_log_before_it_builds(monkeypatch, capsys):
    def refuse(*_):
        raise Error("a build would start")

    monkeypatch.setattr(explain.Request, "testbed", refuse)
    Path("log").write_text(text(storm()))
    Path("r").write_text("-a always,exit -F arch=b64 -S unlinkat -k delete\n")
    assert cli.main(["explain", "--log", "log", "r"]) == 1
    out, err = capsys.readouterr()
    assert "a build would start" in err
    assert "100% from /bin/rm" in out
    assert ["delete", "r:1", "2,000"] in [line.split()[:3] for line in out.splitlines()]


def test_mixes_that_were_misread():
    trace = (
        "syscall calls errors total min avg max stddev\n"
        "syscall:472 5 0 1.0 1.0 1.0 1.0 0.00%\nread 7 0 1.0 1.0 1.0 1.0 0.00%\n"
    )
    assert load.read("mix", trace.encode()).calls == {"syscall:472": 5, "read": 7}
    with pytest.raises(Error, match="lost 900,000 events"):
        load.read("mix", f"LOST 900000 events!\n{trace}".encode())
    table = b"wall-total calls syscall\n---\n0.1 4 read\n---\n0.1 4 total\n"
    assert load.read("mix", table).calls == {"read": 4}
