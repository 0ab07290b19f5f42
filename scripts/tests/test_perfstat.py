"""perf stat's output, per call.

No test machine has a PMU, so the hardware counts here are made up, in the layouts that perf
prints. SKYLAKE is the study's UEK6 column, multiplied by a million calls.
"""

import calendar
import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

import debian_perf
from auditperf import cli
from auditperf.core import data, proc
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import programs, selftest
from auditperf.kernel.guest.qemu import Qemu
from auditperf.series import catalog, sources
from auditperf.study import perf

SKYLAKE = """\
# started on Tue Sep 12 10:00:00 2023

217.61;msec;task-clock;0.31%;217610000;100.00;0.998;CPUs utilized
0;;context-switches;0.00%;217610000;100.00;0.000;/sec
761650000;;cycles;0.30%;136006250;62.50;3.500;GHz
1639170000;;instructions;0.02%;163207500;75.00;2.15;insn per cycle
;;;;;;0.10;stalled cycles per insn
328210000;;branches;0.02%;163207500;75.00;1.508;G/sec
1370000;;branch-misses;4.10%;163207500;75.00;0.42;of all branches
404350000;;L1-dcache-loads;0.05%;217610000;100.00;1.858;G/sec
7990000;;L1-dcache-load-misses;9.75%;217610000;100.00;1.98;of all L1-dcache accesses
<not counted>;;LLC-loads;0.00%;0;0.00;;
<not supported>;;LLC-load-misses;0.00%;0;100.00;;
"""
HYBRID = """\
<not counted>;;cpu_atom/cycles/;0.00%;0;0.00;;
600000000;;cpu_core/cycles/;0.20%;150000000;100.00;4.000;GHz
1400000000;;cpu_core/instructions/;0.01%;149900000;99.00;2.33;insn per cycle
900000000;;cpu_atom/instructions/;50.00%;100000;0.10;;
<not supported>;;cpu_core/branches/;0.00%;0;100.00;;
<not supported>;;cpu_atom/L1-dcache-load-misses/;0.00%;0;100.00;;
0;;cpu_core/L1-dcache-load-misses/;0.00%;150000000;100.00;;
"""
ONCE_UNPRIVILEGED = """\
50000000;;cpu-cycles:u;150000000;100.00;;
25000000;;cpu_core/instructions/u;150000000;100.00;0.50;insn per cycle
4000000;;branch-instructions:uk;150000000;100.00;;
<not counted>;;branch-misses:u;0;0.00;;
"""
NO_PMU = """\
217.61;msec;task-clock;0.31%;217610000;100.00
3.00;;page-faults;20.00%;217610000;100.00
<not supported>;;cycles;0;100.00
"""


def store(directory, csv=SKYLAKE, ns=217, release="5.4.17", rules=37, **host):
    """A result as perf-stat.sh leaves it, of a million calls."""
    directory.mkdir(parents=True, exist_ok=True)
    fields = {"format": 1, "repeats": 1, "release": release, **host}
    (directory / "host").write_text("".join(f"{k}={v}\n" for k, v in fields.items()))
    (directory / "perf.csv").write_text(csv)
    sample = {
        **{"format": 1, "syscall": "getpid", "iterations": 500_000, "loginuid": 0},
        **{"ns": [ns * 500_000 + 20] * 2, "clock_ns": [20, 20], "context": True, "proven": True},
        "rules": {"total": rules, "exit": rules, "covering": 5},
    }
    (directory / "samples.jsonl").write_text(json.dumps(sample) + "\n")
    return directory


def figures(directory):
    result = perf.load(directory)
    return [result.figure(name) for name in perf.FIGURES]


def test_hardware_counters_are_divided_by_the_calls(tmp_path):
    expected = [217, 761.65, 1639.17, 1639.17 / 761.65, 328.21, 1.37, 404.35, 7.99]
    assert figures(store(tmp_path)) == pytest.approx(expected)


def test_the_time_is_the_median_run_less_the_clock(tmp_path):
    path = store(tmp_path) / "samples.jsonl"
    runs = {"iterations": 10, "ns": [1500, 9500, 2500], "clock_ns": [500] * 3}
    path.write_text(json.dumps(json.loads(path.read_text()) | runs))
    assert perf.load(tmp_path).figure("ns") == 200


def test_the_error_column_is_not_taken_for_the_run_time():
    counters = perf.parse(SKYLAKE)
    assert counters["cycles"] == perf.EventCount(761650000, 0.30, 62.5, user_only=False)
    assert counters["cycles"].caveats == ["multiplexed: counted 62% of the time"]
    assert counters["L1-dcache-loads"].caveats == []
    assert counters["LLC-loads"].value is counters["LLC-load-misses"].value is None


def test_hybrid_lines_are_not_added_up_and_zero_is_not_missing(tmp_path):
    assert figures(store(tmp_path, HYBRID))[1:] == [600, 1400, 1400 / 600, None, None, None, 0]


def test_user_only_counts_are_flagged():
    counters = perf.parse(ONCE_UNPRIVILEGED)
    flagged = {name for name, counter in counters.items() if counter.caveats}
    assert flagged == {"cycles", "instructions"}
    assert counters["branches"] == perf.EventCount(4000000, None, 100, user_only=False)


@pytest.mark.parametrize("csv", [SKYLAKE, HYBRID, ONCE_UNPRIVILEGED])
def test_awk_on_the_bench_host_agrees(tmp_path, csv):
    result = perf.load(store(tmp_path, csv))
    ours = {row[0]: row[1].replace(",", "") for row in perf.counters_table([result]).rows[1:]}
    awk = ["awk", "-v", "calls=1000000", "-f", data.PERF_STAT / "per-call.awk"]
    *lines, missing = proc.output([*awk, tmp_path / "perf.csv"]).splitlines()
    theirs = {line.split()[0]: line for line in lines}
    assert {name: line.split()[1] for name, line in theirs.items()} == {
        name: value for name, value in ours.items() if name != "  standard error"
    }
    assert missing in perf.counters_table([result]).notes
    for name in set(theirs) - {"IPC"}:
        counter = result.counters[name]
        assert ("(" in theirs[name]) == bool(counter.caveats)
        errors = [] if counter.error_percent is None else [f"{counter.error_percent:.2f}"]
        assert re.findall(r"\+- (.*?)%", theirs[name]) == errors


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("perf.csv", "", "no counter"),
        ("perf.csv", "217,61;msec;task-clock;217610000;100,00\n", "line 1 is not from perf"),
        ("perf.csv", "  1,234  cycles\n", "line 1 is not from perf"),
        ("perf.csv", "nan;;cycles;1;100.00\n", "line 1 is not from perf"),
        ("host", "format=2\n", "has format 2"),
        ("samples.jsonl", '{"format": 2}\n', "format 2"),
        ("samples.jsonl", "", "damaged"),
        ("samples.jsonl", '{"format": 1, "syscall": 7}', "samples.jsonl is damaged"),
        ("host", "format=1\nrelease=5.4\nrepeats=x\n", "damaged"),
        ("samples.jsonl", '{"format": 1, "sys', "damaged"),
    ],
)
def test_damaged_results_are_refused(tmp_path, name, content, cause):
    (store(tmp_path) / name).write_text(content)
    with pytest.raises(Error, match=cause):
        perf.load(tmp_path)


def test_command_shows_a_stored_result(tmp_path, capsys):
    assert cli.main(["perf-stat", "--read", str(store(tmp_path, HYBRID)), "--markdown"]) == 0
    printed = capsys.readouterr().out
    assert "| cycles | 600.00 |\n|   standard error | 0.20% |" in printed
    assert "perf could not count branches." in printed
    assert "getpid with 37 rules" in printed


def test_without_counters_the_software_events_are_shown_with_their_errors(tmp_path):
    samples = store(tmp_path, NO_PMU, ns=200, repeats=2) / "samples.jsonl"
    first = samples.read_text()
    store(tmp_path, NO_PMU, ns=220, repeats=2)
    samples.write_text(first + samples.read_text())
    assert perf.counters_table([perf.load(tmp_path)]).rows == [
        *(["ns", "210.00"], ["  standard error", "4.76%"]),
        *(["task-clock", "217.61"], ["  standard error", "0.31%"]),
        *(["page-faults", "0.000003"], ["  standard error", "20.00%"]),
    ]


@pytest.mark.parametrize(
    ("cpu", "said", "timed"),
    [("Xeon", True, False), ("QEMU Virtual CPU", False, True), ("QEMU Virtual CPU", None, False)],
)
def test_an_emulated_time_is_not_shown(tmp_path, cpu, said, timed):
    path = store(tmp_path, NO_PMU, cpu=cpu) / "samples.jsonl"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"emulated": said}))
    names = {row[0] for row in perf.counters_table([perf.load(tmp_path)]).rows}
    assert names & {"ns", "task-clock"} == ({"ns", "task-clock"} if timed else set())


@pytest.mark.parametrize("each", [False, True])
@pytest.mark.parametrize("command", [["report"], ["perf-stat", "--markdown", "--read"]])
def test_runs_stand_side_by_side_with_the_studys(tmp_path, capsys, command, each):
    faster = SKYLAKE.replace("761650000", "609320000")
    runs = [
        store(tmp_path / "z", step="baseline"),
        store(tmp_path / "b", faster, ns=190, step="tuning/2"),
        store(tmp_path / "a", NO_PMU, ns=180, step="tuning/10"),
    ]
    assert cli.main([*command, *map(str, runs if each else [tmp_path])]) == 0
    printed = capsys.readouterr().out
    assert printed.count("perf stat for one call") == 1
    text = (tmp_path / "perf-stat.md").read_text() if command == ["report"] else printed
    for line in (
        "| figure | baseline | tuning/2 | tuning/10 | study: UEK6 | study: +1 | study: +2 |",
        "| ns | 217.00 | 190.00 | 180.00 | 207.80 | 198.80 | 184.25 | 177.62 |",
        "| cycles | 761.65 | 609.32 | - | 761.65 | - | - | 669.09 |",
        "|   change |  | -20.0% |  |  |  |  | -12.2% |",
        "- tuning/10: perf could not count cycles.",
        "Ankur Arora",
    ):
        assert line in text
    assert "these runs differ" not in text


def test_runs_of_different_things_are_flagged_and_those_of_one_name_told_apart(tmp_path):
    runs = [store(tmp_path / "a/run"), store(tmp_path / "b/run", rules=0)]
    table = perf.counters_table([perf.load(run) for run in runs])
    assert table.columns[1:3] == [str(run) for run in runs]
    assert "these runs differ" in table.notes[0]
    assert any(note.startswith(f"{runs[1]}: getpid with 0 rules") for note in table.notes)


@pytest.mark.parametrize(
    ("governor", "no_turbo", "smt", "warned"),
    [("performance", 1, 0, []), ("powersave", 0, 1, ["the governor", "turbo is", "SMT is"])],
)
def test_host_info_warns_about_noisy_settings(tmp_path, governor, no_turbo, smt, warned):
    cpu = "sys/devices/system/cpu"
    files = {
        "proc/cpuinfo": "model name\t: Xeon 8167M\nmicrocode\t: 0x2007006\nflags\t\t: fpu",
        "proc/loadavg": "0.10 0.10 0.10 1/100 1",
        "proc/version": "Linux version 5.4 (a@b) (gcc (GCC) 8.3) #1 SMP",
        f"{cpu}/cpu0/cpufreq/scaling_governor": "performance",
        f"{cpu}/cpu1/cpufreq/scaling_governor": governor,
        f"{cpu}/intel_pstate/no_turbo": no_turbo,
        f"{cpu}/smt/active": smt,
        f"{cpu}/vulnerabilities/meltdown": "Mitigation: PTI",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    lines = proc.output(["sh", data.PERF_STAT / "host-info.sh", tmp_path]).splitlines()
    recorded = {"microcode=0x2007006", "mitigation.meltdown=Mitigation: PTI"}
    assert recorded | {"compiler=gcc (GCC) 8.3", f"smt={'on' if smt else 'off'}"} <= set(lines)
    warnings = [line.removeprefix("warning=") for line in lines if line.startswith("warning=")]
    assert [" ".join(warning.split()[:2]) for warning in warnings] == warned


def perf_stat(tmp_path, perf, *options, **environment):
    """perf-stat.sh on known_faults.c, whose five repeats take 1, 4, 9, 16 and 25 faults a call."""
    program = programs.compile_c("known_faults", [Path(__file__).with_name("known_faults.c")])
    return subprocess.run(
        ["sh", data.PERF_STAT / "perf-stat.sh", *options],
        env={**os.environ, "PERF": str(perf), "AUDIT_BENCH": str(program), **environment},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("version", debian_perf.VERSIONS)
def test_each_real_perf_gives_the_mean_of_the_repeats(tmp_path, version):
    program = debian_perf.program(version, tmp_path)
    done = perf_stat(tmp_path, program, "-o", "usual")
    if "perf_event_paranoid" in done.stderr:
        pytest.skip("this user may not use perf")
    assert done.returncode == 0, done.stderr
    result = perf.load(tmp_path / "usual")
    assert result.host["perf"].startswith(f"perf version {version}.")
    assert result.figure("page-faults") == pytest.approx(11, abs=0.03)
    assert result.counters["page-faults"].error_percent == pytest.approx(39.31, abs=0.2)
    assert set(perf.FIGURES) - set(result.counters) == {"ns", "IPC"}
    assert not any("perf stat -r" in warning for warning in result.warnings)

    # Under this name, the faults reach the table without a PMU.
    printed = perf_stat(tmp_path, program, "-r", "2", "-e", "page-faults/name=cycles/").stdout
    (row,) = (line.split() for line in printed.splitlines() if line.startswith("cycles"))
    assert float(row[1]) == pytest.approx(2.5, abs=0.03)


def test_a_repeat_that_fails_leaves_no_result(tmp_path):
    perf = tmp_path / "perf"
    real = debian_perf.program("6.1", tmp_path)
    perf.write_text(f'#!/bin/sh\ncase $* in *repeat-3*) exit ;; esac\nexec "{real}" "$@"\n')
    perf.chmod(0o755)
    done = perf_stat(tmp_path, perf, "-o", "result")
    if "perf_event_paranoid" in done.stderr:
        pytest.skip("this user may not use perf")
    assert (done.returncode, "repeat 3 of 5 failed" in done.stderr) == (1, True)
    assert not (tmp_path / "result").exists()


def test_the_mean_follows_the_task_between_core_types(tmp_path):
    repeats = [
        "9000;;cpu_atom/cycles/;1;1.00\n100;;cpu_core/cycles/;99;99.00\n7;;branches;9;100.00\n",
        "300;;cpu_atom/cycles/;99;100.00\n<not counted>;;cpu_core/cycles/;0;0.00\n"
        "<not counted>;;branches;0;0.00\n",
    ]
    for number, text in enumerate(repeats):
        (tmp_path / str(number)).write_text(text)
    mean = proc.output(["awk", "-f", data.PERF_STAT / "mean.awk", "0", "1"], cwd=tmp_path)
    assert perf.parse(mean) == {
        "cycles": perf.EventCount(200, 50, 99.5, user_only=False),
        "branches": perf.EventCount(7, None, 50, user_only=False),
    }


def test_a_result_of_perfs_own_repeats_opens_with_a_warning(tmp_path):
    samples = store(tmp_path, repeats=2) / "samples.jsonl"
    samples.write_text(samples.read_text() * 2)
    result = perf.load(tmp_path)
    assert result.figure("cycles") == 761.65
    assert ["perf stat -r" in warning for warning in result.warnings] == [True]


def test_the_scripts_set_their_own_locale_time_zone_and_umask(tmp_path):
    """Stand-ins tell what they were given, as few machines have a locale with a decimal comma."""
    for name in ("perf", "awk", "sort"):
        real = debian_perf.program("6.1", tmp_path) if name == "perf" else programs.find(name)
        tell = f'echo {name} "$LC_ALL" >>"{tmp_path}/told"'
        (tmp_path / name).write_text(f'#!/bin/sh\n{tell}\nexec "{real}" "$@"\n')
        (tmp_path / name).chmod(0o755)
    foreign = {"LC_ALL": "C.UTF-8", "TZ": "EAST-13", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    proc.output(["sh", data.PERF_STAT / "host-info.sh"], env=foreign)
    before = os.umask(0o77)
    try:
        done = perf_stat(tmp_path, "perf", "-r", "1", "-o", "result", **foreign)
    finally:
        os.umask(before)
    if "perf_event_paranoid" in done.stderr:
        pytest.skip("this user may not use perf")
    assert set((tmp_path / "told").read_text().splitlines()) == {"perf C", "awk C", "sort C"}
    counts = tmp_path / "result/repeat-1.csv"
    assert counts.stat().st_mode & 0o777 == 0o644
    started = time.strptime(counts.read_text().splitlines()[0], "# started on %a %b %d %X %Y")
    assert calendar.timegm(started) <= counts.stat().st_mtime + 1


@pytest.mark.guest
def test_real_perf_in_a_guest_counts_the_timed_runs_only():
    built = build.build(sources.get("5.10"), catalog.BASELINE, kconfig.BENCH)
    job = selftest.under_perf(["-r", "2", "--", "--iterations", "500", "--runs", "2"])
    outcome = Qemu().cached(built, job)
    result = perf.load(outcome.out / "result")
    assert (result.calls, len(result.ns), result.emulated) == (1000, 4, True)
    assert result.subject.startswith("getpid with 37 rules")
    assert result.counters["task-clock"].value > 0
    # Starting the program and loading its rules take about a hundred.
    assert result.counters["page-faults"].value < 10
    assert result.figure("cycles") is None
    printed = outcome.read()
    assert "37 loaded" in printed
    assert "perf could not count cycles, instructions" in printed
    assert re.search(r"^page-faults .* \+- ", printed, re.M)
    assert not re.search(r"\bns\b|task-clock", printed)


@pytest.mark.guest
def test_guests_with_no_kvm_give_each_patchs_instructions(tmp_path, monkeypatch):
    monkeypatch.setattr("auditperf.commands.perf_stat.kvm_works", lambda _: False)
    for name, step in (("b", "baseline"), ("a", "tuning/1")):
        options = f"--base 5.10 --guest {step} --repeats 2 --runs 3"
        assert cli.main(["perf-stat", *options.split(), "--output", str(tmp_path / name)]) == 0
    stock, tuned = runs = perf.in_order(list(tmp_path.iterdir()))
    assert stock.figure("instructions") - tuned.figure("instructions") > 297
    table = perf.counters_table(runs)
    assert table.columns[1:3] == ["baseline", "tuning/1"]
    assert table.rows[0][:3] == ["ns", "-", "-"]
