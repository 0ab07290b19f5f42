"""Reading loads and pricing them. The counts are made up, in the layouts that the tools print."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

import debian_perf
from auditperf import cli, rulefile
from auditperf.bench import load, prices, store
from auditperf.bench.load import Load
from auditperf.bench.result import Result, RuleFile, Sample, StepInfo
from auditperf.core.errors import Error
from auditperf.rulefile import host
from auditperf.rules import estimate
from auditperf.series import sources

STRACE = """\
% time     seconds  usecs/call     calls    errors syscall
------ ----------- ----------- --------- --------- ----------------
 60.00    0.006000           1      6000        10 read
 20.00    0.002000           1      2000       500 openat
 15.00    0.001500           1      1500           close
  5.00    0.000500           1       500           newfstatat
------ ----------- ----------- --------- --------- ----------------
100.00    0.010000           1     10000       510 total
"""
CALLS = {"read": 6000, "openat": 2000, "close": 1500, "newfstatat": 500}
PLAIN = """
 Performance counter stats for 'server':

          1,500.00 msec task-clock                #    0.750 CPUs utilized
         1,234,567      raw_syscalls:sys_enter    #  823.045 K/sec
   <not supported>      instructions

       2.000000000 seconds time elapsed

       0.900000000 seconds user
       0.500000000 seconds sys
"""
SEPARATED = """\
# started on Mon Jan  6 10:00:00 2025

1500.00,msec,task-clock,1500000000,100.00,0.750,CPUs utilized
1234567,,raw_syscalls:sys_enter,1500000000,100.00,823.045,K/sec
2000000000,ns,duration_time,2000000000,100.00,1.333,G/sec
"""
JSON = """\
{"counter-value" : "1500.000000", "unit" : "msec", "event" : "task-clock", "pcnt-running" : 100.00}
{"counter-value" : "1234567.000000", "unit" : "", "event" : "raw_syscalls:sys_enter"}
{"counter-value" : "2000000000.000000", "unit" : "ns", "event" : "duration_time"}
"""
INTERVALS = """\
#           time             counts unit events
     1.000000000             700.00 msec task-clock
     1.000000000            234,567      raw_syscalls:sys_enter
     2.000000000             800.00 msec task-clock
     2.000000000          1,000,000      raw_syscalls:sys_enter
"""
EACH_CORE = """\
S0-D0-C0           2             700.00 msec cpu-clock
S0-D0-C0           2                567      raw_syscalls:sys_enter
CPU2                             800.00 msec cpu-clock
CPU2                          1,234,000      raw_syscalls:sys_enter
       2.000000000 seconds time elapsed
"""
CORE_INTERVALS = """\
     1.000000000;S0-D0-C0;2;700.00;msec;cpu-clock;700000000;100.00;;
     1.000000000;S0-D0-C0;2;567;;raw_syscalls:sys_enter;700000000;100.00;;
     2.000000000;S0-D0-C0;2;800.00;msec;cpu-clock;800000000;100.00;;
     2.000000000;S0-D0-C0;2;1234000;;raw_syscalls:sys_enter;800000000;100.00;;
         summary;S0-D0-C0;2;1234567;;raw_syscalls:sys_enter;800000000;100.00;;
"""
GERMAN = str.maketrans(",.", ".,")
ADDED = {
    "baseline": {"getpid": 1000, "read": 1100, "stat": 1500, "open": 2600, "enoent": 1400},
    "index/7": {"getpid": 100, "read": 100, "stat": 500, "open": 700, "enoent": 400},
}


def read(text):
    return load.read("sample", text.encode() if isinstance(text, str) else text)


@pytest.mark.parametrize(
    "text",
    [
        STRACE,
        STRACE.replace("\n", "\r\n").encode("utf-16"),
        STRACE.replace(".", ","),
        STRACE.replace(" ", "\N{NO-BREAK SPACE}").replace("calls", "\x1b[1;31mcalls\x1b[0m"),
        STRACE.replace("           1     10000", " " * 17 + "10000"),
        "strace: Process 7 attached\ntotal 48\n" + STRACE + "$ \n",
        "\n".join(" ".join(line.split()) for line in STRACE.splitlines()),
        "syscall errors calls\nread 10 6000\nopenat 500 2000\nclose 1500\nnewfstatat 500\n"
        "total 510 10000\n",
    ],
)
def test_strace_layouts(text):
    assert read(text) == Load(CALLS, {"read": 10, "openat": 500})


def test_strace_tables_of_two_abis_add_up():
    both = read(f"{STRACE}System call usage summary for 32 bit mode:\n{STRACE}")
    assert both.calls == {name: 2 * count for name, count in CALLS.items()}


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_real_strace():
    command = ["strace", "-c", "dd", "if=/dev/zero", "of=/dev/null", "count=321", "status=none"]
    assert read(subprocess.run(command, capture_output=True).stderr).calls["write"] == 321


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.translate(GERMAN),
        PLAIN.replace(",", "\N{NARROW NO-BREAK SPACE}").replace(".", ","),
        PLAIN.replace(",", "'"),
        PLAIN.replace("1,234,567", "12,34,567"),
        PLAIN.replace("1,500.00 msec task-clock", "1500.000000      task-clock (msec)"),
        PLAIN.replace("2.000000000 seconds", "2.000 +- 0.013 seconds"),
        "$ perf stat -e raw_syscalls:sys_enter,task-clock -p 1 sleep 2\n" + PLAIN,
        SEPARATED,
        SEPARATED.replace(",", ";"),
        SEPARATED.replace(",", "\t"),
        SEPARATED.replace(".", ","),
        SEPARATED.replace("sys_enter,", "sys_enter,0.42%,"),
        SEPARATED.replace("sys_enter", "sys_exit"),
        JSON,
        JSON.replace(".", ","),
        INTERVALS,
        INTERVALS + PLAIN,
        EACH_CORE,
        CORE_INTERVALS,
        SEPARATED.replace("1500.00,msec", "1500.000000,"),
        SEPARATED.replace("1500.00,msec", "1500,000000,"),
        # 6.17 and 6.18 may print the clock in nanoseconds, with no unit.
        PLAIN.replace("1,500.00 msec", "1,500,000,000"),
        PLAIN.replace("1,500.00 msec", "1,500,000,000").translate(GERMAN),
        PLAIN.replace("1,500.00 msec", "1500000000 ns"),
        SEPARATED.replace("1500.00,msec", "1500000000,"),
        JSON.replace('1500.000000", "unit" : "msec', '1500000000.000000", "unit" : "'),
        CORE_INTERVALS.replace(".00;msec", "000000;").replace(";", ","),
    ],
)
def test_perf_layouts(text):
    assert read(text) == Load({"other": 1_234_567}, seconds=2, cpu_seconds=1.5)


@pytest.mark.parametrize("layout", ["", "-x,", "-j"])
@pytest.mark.parametrize("version", ["6.1", "7.3"])
def test_the_clock_of_real_perf(tmp_path, version, layout):
    """With -v it also prints the raw count, which is in ns."""
    perf = [debian_perf.program(version, tmp_path), "stat", "-v", *layout.split()]
    done = subprocess.run([*perf, "-e", "task-clock", "true"], capture_output=True, text=True)
    if "perf_event_paranoid" in done.stderr:
        pytest.skip("this user may not use perf")
    ns = int(re.findall(r"^task-clock\S*: (\d+) \d+ \d+$", done.stderr, re.M)[-1])
    found = read(f"{done.stderr}\n1,,raw_syscalls:sys_enter,1,100.00\n")
    assert found.cpu_seconds == pytest.approx(ns / 1e9, abs=1e-5)


def test_perf_named_calls_leave_a_remainder():
    named = "1000000,,syscalls:sys_enter_read,1,100.00\n0,,syscalls:sys_enter_open,1,100.00\n"
    assert read(SEPARATED + named).calls == {"read": 1_000_000, "other": 234_567}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (["instructions"], 5000),
        (["cpu_core/instructions/", "cpu_atom/instructions/"], 10_000),
        (["instructions:u"], None),
        (["cpu_core/instructions/u"], None),
    ],
)
def test_perf_instructions_must_include_the_kernel(events, expected):
    assert read(SEPARATED + "".join(f"5000,,{e},1,100\n" for e in events)).instructions == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "neither"),
        (b"\x7fELF\xff\x00", "neither"),
        ("\n".join(STRACE.splitlines()[:4]), "cut short"),
        (STRACE.replace(" 1500 ", " 1400 "), "line 8: the rows add up to 9900"),
        (STRACE.replace(" 1500 ", " 1.5k "), "line 5"),
        (PLAIN.replace("1,234,567", "<not counted>"), "counted no syscall"),
        (PLAIN.replace("1,234,567", "1,234.5"), "line 5"),
        (JSON[:-5], "line 3"),
    ],
)
def test_bad_input_is_refused(text, message):
    with pytest.raises(Error, match=message):
        read(text)


def test_typed_numbers():
    assert {load.amount(t) for t in ("50000", "50,000", "50k", "0.05M", "5e4", "50_000")} == {5e4}
    assert load.mix("read=1,000, openat: 2k read=5") == {"read": 1005, "openat": 2000}
    for text in ("0", "-1", "nan", "1e999", "1,5", ""):
        with pytest.raises(Error, match="not a number"):
            load.amount(text)
    for text in ("read", "read=1,write", ""):
        with pytest.raises(Error, match="SYSCALL=NUMBER"):
            load.mix(text)


def test_each_call_has_the_price_of_its_kind():
    # A failed read is still a read; an open is the measured pair less its close.
    expected = 6000 * 1100 + 1500 * 1600 + 500 * 1400 + 1500 * 1000 + 500 * 1500
    assert prices.added(read(STRACE), ADDED["baseline"]) == expected
    assert prices.added(read(STRACE), {"getpid": 10}) == 100_000
    assert prices.added(read(STRACE), {**ADDED["baseline"], "enoent": None}) is None
    with pytest.raises(Error, match="measures only stat"):
        prices.added(read(STRACE), {"stat": 10})


@pytest.fixture
def run(tmp_path, capsys):
    counted = Sample("icount", "", 0, "", "37 rules", "", None, True, "call", [])
    found = [
        replace(counted, step=step, syscall=name, context=context, runs=[200 + cost * context])
        for step, costs in ADDED.items()
        for name, cost in costs.items()
        for context in (False, True)
    ]
    timed = replace(counted, method="uml", syscall="getpid")
    found.append(replace(timed, step="baseline", context=False, runs=[2]))
    for step, boots in (("baseline", (102, 101, 900)), ("index/7", (22, 21, 23))):
        found += (replace(timed, step=step, runs=[ns]) for ns in boots)
    steps = [StepInfo(step, step, "") for step in ADDED]
    result = Result("steps", "7.3", "", {"cpu": "a CPU"}, [], steps, [], [], found)
    path = store.save(result, tmp_path)
    (tmp_path / "strace").write_text(STRACE)
    (tmp_path / "perf").write_text(PLAIN)

    def call(*words):
        words = [str(tmp_path / word) if word in ("strace", "perf") else word for word in words]
        status = cli.main(["estimate", "--result", str(path), *words])
        out, err = capsys.readouterr()
        if status or "--json" not in words:
            return err or out
        return {(r["method"], r["step"]): r["percent"] for r in json.loads(out)["rows"]}

    return call


def test_share_of_a_rate(run):
    assert run("--rate", "400k", "--cpus", "4", "--ghz", "2", "--ipc", "1", "--json") == {
        ("icount", "baseline"): 5,
        ("icount", "index/7"): 0.5,
        ("uml", "baseline"): 1,
        ("uml", "index/7"): 0.2,
    }


def test_share_of_a_mix(run):
    speed = ("--ghz", "1", "--ipc", "1", "--json")
    weights = run("--rate", "1000", "--mix", "getpid=75%,statx=25%", *speed)
    assert weights == run("--mix", "getpid=750,statx=250", *speed)
    assert weights["icount", "baseline"] == pytest.approx(0.1125)


def test_share_of_a_file(run):
    assert run("perf", "--json")["uml", "baseline"] == pytest.approx(123.4567 / 15)
    assert run("strace", "--instructions", "100M", "--json") == {
        ("icount", "baseline"): 11.95,
        ("icount", "index/7"): 2.1,
    }
    assert run("perf", "--seconds", "3", "--json")["uml", "baseline"] == pytest.approx(4.11522333)
    text = run("strace", "--seconds", "1")
    assert "at least 0.10%" in text
    assert "assuming 2.18 instructions a cycle" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the load"),
        (["strace", "--rate", "1"], "name the load"),
        (["strace"], "give --seconds"),
        (["--rate", "50M"], "give --cpus"),
        (["--mix", "read=50%"], "needs --rate"),
        (["--rate", "1", "--rules", "cis"], "only: 37 rules"),
        (["--rate", "1", "--loginuid", "5"], "login uid 5"),
    ],
)
def test_refusals(run, words, message):
    assert message in run(*words)


def test_every_base_on_offer_has_an_estimate(capsys):
    answered = []
    for base in sources.bases():
        try:
            assert cli.main(["estimate", "--base", base, "--mix", "stat=9,read=9", "--json"]) == 0
        except SystemExit:
            assert "invalid choice" in capsys.readouterr().err
        else:
            answered.append(json.loads(capsys.readouterr().out)["base"])
    assert {"5.10", "6.12", "7.3"} <= set(answered)


def test_rules_are_found_by_their_name_or_by_what_their_file_holds(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files, found = [], []
    for name, cost in (("a.rules", 100), ("b.rules", 200)):
        files.append(RuleFile(name, rulefile.from_text("", f"-w /{name}").digest, 1, [], [], []))
        one = Sample("icount", "baseline", 0, "", name, "getpid", None, True, "call", [cost])
        found += [one, replace(one, context=False, runs=[0])]
    steps = [StepInfo("baseline", "", "")]
    path = store.save(
        Result("rulesets", "7.3", "", {"cpu": ""}, [], steps, [], files, found), tmp_path
    )

    def cost(rules):
        status = cli.main(["estimate", f"--result={path}", "--rate=1", "--json", "--rules", rules])
        out, err = capsys.readouterr()
        return None if status else [row["added_per_call"] for row in json.loads(out)["rows"]], err

    assert cost("a") == cost("a.rules") == cost("gone/a.rules") == ([100], "")
    (tmp_path / "rules.d").mkdir()
    (tmp_path / "rules.d/a.rules").write_text("# renamed\n-D\n-w /b.rules\n")
    assert cost("rules.d") == cost("rules.d/a.rules") == ([200], "")
    (tmp_path / "a.rules").write_text("-w /edited\n")
    assert "bench --base 7.3 --suite rulesets --rules ./a.rules" in cost("./a.rules")[1]
    figures, warning = cost("a.rules")
    assert (figures, "has other rules" in warning) == ([100], True)


def test_the_public_files_are_found_among_the_shipped_results(capsys):
    assert cli.main(["estimate", "--rate=1k", "--json", "--rules", "upstream-stig-v4.rules"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert {row["rules"] for row in rows} == {"upstream-stig-v4.rules"}


def test_a_file_is_found_in_a_result_that_looked_it_up_on_this_host(tmp_path):
    (path := tmp_path / "mine.rules").write_text(f"-w {tmp_path} -p wa\n")
    file = RuleFile("was.rules", host.looked_up(rulefile.read(path)).digest, 1, [], [], [])
    one = Sample("icount", "baseline", 0, "", file.name, "getpid", None, True, "call", [9])
    found, steps = [one, replace(one, context=False, runs=[2])], [StepInfo("baseline", "", "")]
    result = Result("rulesets", "7.3", "bench --this-host", {}, [], steps, [], [file], found)
    (row,) = estimate.rows(estimate.Budget(Load({"getpid": 1}, seconds=1)), result, [str(path)])
    assert (row.rules, row.added_per_call) == ("was.rules", 7)
