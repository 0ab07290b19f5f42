"""Counting the events of an audit log, and pricing them. The logs are made up."""

import json

import pytest

from auditperf import cli
from auditperf.bench import store
from auditperf.bench.suites import calls
from auditperf.core import data

# Two events are interleaved, and one has two keys, which the kernel writes in hex.
LOG = """\
type=SYSCALL msg=audit(100.000:7): arch=c000003e syscall=59 success=yes key="exec"\x1dARCH=x86_64
type=SYSCALL msg=audit(100.000:8): arch=c000003e syscall=257 success=no exit=-13 key=610162
type=EXECVE msg=audit(100.000:7): argc=1 a0="true"
type=CONFIG_CHANGE msg=audit(101.000:9): op=add_rule key="exec" list=4 res=1
[ 3.1] audit: type=1306 audit(102.000:10): saddr=0100
[ 3.2] audit: type=1300 audit(102.000:10): arch=c000003e syscall=42 success=no key="net"
"""
RATES = dict.fromkeys(("recorded-exec", "recorded-denied", "recorded-fchmod", "recorded-connect"))


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log").write_text(LOG)
    (tmp_path / "short").write_text(LOG.replace("102.0", "100.5").replace("101.0", "100.2"))
    (tmp_path / "two").write_text(f"{LOG}node=b {LOG}")

    def call(words):
        status = cli.main(["estimate", "--json", *words.split()])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return call


def test_rates_come_from_a_log_or_are_given(run):
    assert run("--log log")["events"]["rates"] == dict.fromkeys(RATES, 0.5)
    assert run("--events 2k")["events"]["rates"] == {"recorded-fchmod": 2000}
    given = run("--events execve=5,execveat=1,unlink=2")["events"]["rates"]
    assert given == {"recorded-exec": 6, "recorded-fchmod": 2}


def test_an_event_costs_its_call_and_its_delivery_besides_the_quiet_calls(run):
    stored = store.load(data.RESULTS / "bench/7.3/calls.samples.json")
    cost = calls.added(stored, "baseline", "recorded-exec", "call", "delivery")
    figures = run("--rate 1k --events execve=100 --ghz 1 --ipc 1 --cpus 2")
    stock = figures["events"]["rows"][0]
    assert stock["added_per_event"] == cost > 10_000
    assert stock["percent"] == pytest.approx(100 * 100 * cost / 2e9)
    assert figures["rows"] == run("--rate 1k --ghz 1 --ipc 1 --cpus 2")["rows"]


def test_events_that_auditd_cannot_take_are_said_to_be(run, capsys):
    daemon = run("--events 1k")["events"]["auditd"]
    stored = store.load(data.RESULTS / "workloads/7.3/daemon.raw.json")
    counted = stored.median(step="baseline", program="fchmod: auditd")
    assert daemon["instructions_an_event"] == pytest.approx(counted)
    for share, warned in ((0.9, False), (1.1, True)):
        assert cli.main(["estimate", "--events", str(share * daemon["limit"])]) == 0
        assert ("auditd cannot take that many" in capsys.readouterr().out) == warned


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--rate 5 --log short", "less than a second"),
        ("--rate 5 --log two", "--node"),
        ("--events 5 --html page", "need --log"),
        ("--events execve=50%", "not percentages"),
        ("--events 0", "not a number"),
        ("--events 5M", "give --cpus"),
        ("--events 5 --seconds 3", "for a FILE"),
        ("--rate 5 --event-result log", "needs --events or --log"),
        (f"--events 5 --event-result {data.RESULTS}/bench/7.3/steps.samples.json", "has no rec"),
    ],
)
def test_refusals(run, words, message):
    assert message in run(words)
