"""explain --rewrite and verify --against, on a real kernel with the real auditctl."""

import json
import re

import pytest

from auditperf import cli
from auditperf.bench.load import Load
from auditperf.kernel import build, kconfig
from auditperf.rulefile import reader
from auditperf.rules import narrowing, ranking
from auditperf.series import catalog, sources
from auditperf.verify import rule_pair

pytestmark = pytest.mark.guest

RULES = """\
-w /usr/share/ -p wa -k outer
-w /usr/share/doc/ -k inner
-a always,exit -F arch=b64 -S sethostname -k host
-a always,exit -F arch=b64 -S setdomainname -k host
-a always,exit -F arch=b64 -S sethostname -F uid=0 -k hidden
-a always,exit -F arch=b64 -S openat -F auid>=1000 -F exit=-EACCES -k denied
-w /etc/passwd -p wa -k identity
"""
IGNORE = "-i\n"
FIRST, SECOND, *REST = RULES.splitlines(keepends=True)
EXPLAIN = ["--base", "5.10", "--profile", "bench"]
HERE = ["--this-host", "--audit", "4"]


@pytest.fixture
def original(tmp_path):
    path = tmp_path / "a.rules"
    path.write_text(RULES)
    return path


def test_a_rewrite_is_cheaper_and_verified(original, tmp_path, capsys):
    out = tmp_path / "b.rules"
    original.write_text(f"{IGNORE}{RULES}")
    assert cli.main(["explain", str(original), *EXPLAIN, *HERE, "--rewrite", str(out)]) == 0
    told = capsys.readouterr().out
    assert original.read_text() == IGNORE + RULES
    assert len(reader.read(out).lines) == 7
    assert re.search(r"a.rules:6 +hidden by a.rules:4", told)
    assert int(re.search(r"Verified, calls: ([\d,]+) events", told)[1].replace(",", "")) > 50
    before, after = map(int, re.search(r"\n read +unset +(\d+) +(\d+) ", told).groups())
    assert after < before * 0.8

    # The lines, each counted alone, add up to what the whole file is counted to cost.
    stock = build.build(sources.get("5.10"), catalog.BASELINE, kconfig.BENCH)
    rules = reader.read(original)
    layout, costs = ranking.inspect(stock, rules), ranking.count_lines(stock, rules, 1000)
    assert ranking.price(Load({"read": 1}), layout, costs[0]).total == pytest.approx(before, 0.05)


def test_with_no_facts_nothing_changes_and_the_gain_is_told(original, capsys, monkeypatch):
    monkeypatch.setattr(rule_pair, "compare", lambda *_: pytest.fail("a second kernel is built"))
    out = original.with_name("b.rules")
    assert cli.main(["explain", str(original), *EXPLAIN, "--rewrite", str(out)]) == 0
    told = capsys.readouterr().out
    assert "Nothing to change" in told
    assert int(re.search(r"a.rules:1-2 .* give --this-host .* \((\d+)%\)", told)[1]) > 10
    assert not out.exists()


@pytest.mark.parametrize(
    ("text", "by_rules", "by_calls"),
    [
        pytest.param(
            RULES.replace(" -S setdomainname", " -S sethostname -F uid=1"),
            "for b64 setdomainname, only the first file has a.rules:4",
            r"-SYSCALL .* syscall=171 ",
            id="a dropped syscall",
        ),
        pytest.param(
            "".join([SECOND, FIRST, *REST]),
            "only the first file has a.rules:2|a.rules:1 comes before a.rules:2",
            r'\+SYSCALL .* key="inner"',
            id="a changed order",
        ),
        pytest.param(
            f"-a never,exit -F arch=b32 -S unlink\n{RULES}",
            "for b32 unlink, only the first file has a.rules:1",
            r"-SYSCALL arch=40000003 syscall=10 ",
            id="a leading never",
        ),
    ],
)
def test_verify_catches(text, by_rules, by_calls, original, tmp_path, capsys):
    other, summary = tmp_path / "b.rules", tmp_path / "summary.json"
    other.write_text(text)
    words = ["--rules", str(original), "--against", str(other), "--out", str(summary)]
    assert cli.main(["verify", "--base", "5.10", *words]) == 1
    told = capsys.readouterr().out
    assert re.search(by_rules, told)
    assert re.search(by_calls, told)
    assert [part["passed"] for part in json.loads(summary.read_text())["results"]] == [False] * 2


@pytest.mark.long
def test_a_wrong_rewrite_is_not_written(original, tmp_path, capsys, monkeypatch):
    right = narrowing._syscalls
    monkeypatch.setattr(narrowing, "_syscalls", lambda rule: right(rule).replace(",102", ""))
    out = tmp_path / "b.rules"
    original.write_text(f"{IGNORE}{RULES}")
    assert cli.main(["explain", str(original), *EXPLAIN, *HERE, "--rewrite", str(out)]) == 1
    assert "for b32 socketcall, only the first file" in capsys.readouterr().err
    assert not out.exists()
