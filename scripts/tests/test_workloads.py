"""The workload benchmarks, and the arithmetic of their reports on made-up samples."""

import json
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from auditperf import cli, rulefile
from auditperf.bench import engine, store, workload
from auditperf.bench.engine import ICOUNT, Choices, KernelJob
from auditperf.bench.result import CONTROL, NO_CONTEXT, Result
from auditperf.bench.suites import cold, contention, overload, programs
from auditperf.bench.suites.rate import from_host
from auditperf.bench.workload import blank, helper, parse
from auditperf.commands import report
from auditperf.core.errors import Error
from auditperf.kernel.build import Builder
from auditperf.kernel.guest import turns
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.series import sources
from test_bench import unbuilt

STATE = {"cpu": "$a$ CPU", "pti": True, "pcid": False, "thp": "never", "huge_kb": 0}


def work(step, runs, program="", **point):
    return replace(blank(step), runs=runs, environment=STATE, program=program, **point)


def result(suite, method, samples, **more):
    samples = [replace(sample, method=method, case="37 rules") for sample in samples]
    return Result(suite, "", "", {}, [], [], [], [], samples, **more)


def line(ns, steps=100, **changes):
    point = {"format": 1, "working_set_kb": 0, "steps": steps, "calls": 10, "ns": [10 * ns]}
    return json.dumps(point | STATE | changes) + "\n"


def test_audit_rate_runs_alone():
    options = ["--working-set", "0,64", "--steps", "0,900", "--budget", "5000", "--runs", "2"]
    text = subprocess.check_output([helper("audit_rate"), *options], text=True)
    points = [json.loads(each) for each in text.splitlines()]
    assert [(p["working_set_kb"], p["steps"], p["calls"], len(p["ns"])) for p in points] == [
        (0, 0, 50, 2),
        (0, 900, 5, 2),
        (64, 0, 50, 2),
        (64, 900, 5, 2),
    ]
    flags = subprocess.check_output(["grep", "-m1", "^flags", "/proc/cpuinfo"], text=True).split()
    state = parse(blank("host"), text)[0].environment
    assert (state["pti"], state["pcid"]) == ("pti" in flags, "pcid" in flags)


@pytest.mark.parametrize("option", ["--steps=1,,2", "--runs=0", "--huge-pages=yes", "--budget=1x"])
def test_audit_rate_names_a_bad_option(option):
    done = subprocess.run([helper("audit_rate"), option], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert option.partition("=")[0] in done.stderr


def test_audit_contend_runs_alone_and_leaves_nothing(tmp_path):
    text = subprocess.check_output([helper("audit_contend"), "-n9", "-r3", tmp_path], text=True)
    found = dict(each.split(":") for each in text.splitlines())
    assert list(found) == ["one directory", "separate directories"]
    assert [len(runs.split()) for runs in found.values()] == [3, 3]
    assert not list(tmp_path.iterdir())
    done = subprocess.run([helper("audit_contend"), "-p99999", tmp_path], capture_output=True)
    assert (done.returncode, b"'99999' is not a number from 1 to" in done.stderr) == (2, True)


def test_contention_is_each_boots_own_ratio():
    taken = [
        work("baseline", [1000 * boot + extra], kind)
        for boot in range(1, 8)
        for kind, extra in (("one directory", 50 + boot), ("separate directories", 0))
    ]
    (table,) = contention.tables(result("contention", "uml", taken))
    assert table.rows == [["baseline", "4,000", "4,054", "7", "+1.4% [+0.8%, +5.1%]"]]


def test_report_from_a_bench_host(tmp_path):
    (tmp_path / "none").write_text(line(900) + line(9900, 1000))
    (tmp_path / "stock").write_text("".join(map(line, (1000, 990, 5000))) + line(10_000, 1000))
    files = [f"none={tmp_path}/none", f"baseline={tmp_path}/stock"]
    assert cli.main(["workloads", "--from-host", *files, "--out", str(tmp_path)]) == 0
    text = (tmp_path / "rate.md").read_text()
    assert "| 0 | 101,010 | 1.0% |\n| 0 | 1,111,111 | 10.0% |" in text
    assert "PTI on, PCID off, transparent huge pages never" in text
    assert (tmp_path / "rate.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (line(1, steps=7), "different --working-set or --steps"),
        (line(1, cpu="another"), "different CPUs"),
        (line(1, format=2), "format 2"),
        (line(1)[:40], "line 1"),
        (line(0), "line 1"),
        (line(1, calls="10"), "line 1"),
        (line(1, working_set_kb=[0]), "line 1"),
        ("hello\n", "no line"),
    ],
)
def test_host_files_must_compare(tmp_path, text, message):
    (tmp_path / "none").write_text(line(900))
    (tmp_path / "other").write_text(text)
    with pytest.raises(Error, match=message):
        from_host([(name, tmp_path / name) for name in ("none", "other")])


def test_a_walk_cools_the_caches_only_as_far_as_it_gets():
    costs = {NO_CONTEXT: (0, 0, 50), "baseline": (100, 300, 1050)}
    samples = [
        work(step, [ns], working_set_kb=kb)
        for step, each in costs.items()
        for kb, ns in zip((0, 64, 1024), each, strict=True)
    ]
    walk = work("host", [10_000], working_set_kb=1024, steps=1000)
    run = result("cold", "uml", samples, walks=[walk])
    # At 10 ns a line, 10,240 ns touch 64 KB, and a millisecond all that there is.
    part, whole = cold.modelled(run, "baseline", 1024, [1e9 / 10_240, 1000])
    assert part.lost == pytest.approx(100 * 300 / 10_540)
    assert whole.lost == pytest.approx(100 * 1000 / 1_001_000)
    assert cold.modelled(run, "baseline", 0, [1e6])[0].lost == pytest.approx(100 * 100 / 1100)


def test_the_prediction_is_checked_against_the_count():
    counts = {NO_CONTEXT: [1500, 1500, 9000], "baseline": [2000]}
    samples = [work(step, runs, "dd") for step, runs in counts.items()]
    run = result("programs", "icount", samples, prices={"baseline": {"getpid": 55}})
    run = replace(run, strace={"dd": "calls syscall\n10 write\n10 total\n"})
    counted, checked = programs.tables(run)
    assert counted.rows[1] == ["dd", "baseline", "2,000", "0.00%", "+33.3%", ""]
    assert checked.rows == [["dd", "baseline", "10", "25.0%", "27.5%", "+10.0%"]]


def test_damaged_results_are_refused(tmp_path):
    path = store.save(result("rate", "icount", []), tmp_path)
    with pytest.raises(Error, match="incomplete"):
        report.remake(path, tmp_path)
    path.write_text(path.read_text().replace('"format": 2', '"format": 9'))
    with pytest.raises(Error, match="format 9"):
        report.remake(path, tmp_path)
    assert list(tmp_path.iterdir()) == [path]


def test_cold_times_are_paired_and_leave_out_the_clock(tmp_path, monkeypatch):
    def together(machine, boots, seed):
        paired.append([(kernel.id, "--no-context" in job.script) for kernel, job in boots])
        for index in range(len(boots)):
            outcome = Outcome(tmp_path / str(index))
            outcome.out.mkdir(parents=True)
            raw = {
                "working_set_kb": 64,
                "iterations": 10,
                "ns": [1300, 2400],
                "clock_ns": [300, 400],
            }
            (outcome.out / "cold").write_text(json.dumps(raw))
            (outcome.path / "console.log").touch()
            yield outcome

    paired = []
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(turns, "together", together)
    monkeypatch.setattr(
        cold, "UML", replace(cold.UML, machine=SimpleNamespace(key=lambda *_: "", version=str))
    )
    monkeypatch.setattr(workload, "proc", SimpleNamespace(output=lambda _: line(900)))
    run = cold.measure(unbuilt(["tuning/1"], boots=6), Choices())
    assert (
        paired
        == [[("baseline", True), ("baseline", False), ("tuning/1", False), ("baseline", False)]] * 6
    )
    assert [sample.runs for sample in run.select(step=CONTROL)] == [[100, 200]] * 6
    assert run.distinct("working_set_kb") == [64]


def test_only_the_audited_steps_run_inside_the_kselftest():
    jobs = [workload.for_step(Job("work"), Choices(), step) for step in (NO_CONTEXT, "baseline")]
    assert ["audit_bench" in job.script for job in jobs] == [False, True]


def baseline():
    return engine.Testbed(Builder(sources.get("7.3")), engine.choose_lineup("7.3", []))


@pytest.mark.guest
def test_workloads_from_end_to_end(tmp_path):
    options = "--base 5.10 --profile bench --series baseline --suite programs --program tar build"
    assert cli.main(["workloads", *options.split(), "--out", str(tmp_path)]) == 0
    run = store.load(tmp_path / "programs.raw.json")
    assert [(s.step, s.program) for s in run.select(recorded=True)] == [("baseline", "build")]
    assert programs.predicted(run, "tar", "baseline") == pytest.approx(
        programs.added(run, "tar", "baseline"), rel=0.2
    )
    execs = programs.syscalls(run, "build").calls["execve"]
    assert execs > 80
    assert programs.added(run, "build", "baseline") > 50_000 * execs
    assert "| build | baseline (emits records) |" in (tmp_path / "programs.md").read_text()


@pytest.mark.guest
def test_counts_are_instructions_and_not_idle_time():
    loop = "audit_rate --working-set 0 --steps 0 --runs 1 --budget"
    script = (
        f"meter {loop} 100 >/out/short; meter {loop} 1000100 >/out/long\n"
        f"{loop} 20000 >/out/rate\n"
        "meter sleep 1 >/out/idle\n"
    )
    job = Job(script, programs=[helper("meter"), helper("audit_rate")])
    kernel, calls = baseline().kernels(ICOUNT)["baseline"], {}
    for step in (NO_CONTEXT, "baseline"):
        outcome = engine.count(
            "a loop", ICOUNT, KernelJob(step, kernel, workload.for_step(job, Choices(), step))
        )
        calls[step] = min(parse(blank(step), outcome.read("rate"))[0].runs)
        # The long loop makes 10,000 more calls in its warm-up, and again in its run.
        long, short = (int(outcome.read(name).split()[0]) for name in ("long", "short"))
        assert (long - short) / 20_000 == pytest.approx(calls[step], rel=0.1)
        busy, elapsed = map(int, outcome.read("idle").split())
        assert 1e5 < busy < 1e7 < 1e9 < elapsed
    assert calls[NO_CONTEXT] < 260 < 1000 < calls["baseline"]


@pytest.mark.guest
@pytest.mark.long
def test_a_program_that_emits_records_is_marked(monkeypatch):
    choices = Choices([rulefile.from_text("archive", "-w /tree.tar -p w\n")])
    chosen = [programs.Program("quiet", "tar -cf /other.tar -C /tree directory0")]
    chosen.append(programs.Program("watched", "tar -cf /tree.tar -C /tree directory0"))
    monkeypatch.setattr(programs, "known", lambda: {each.name: each for each in chosen})
    run = programs.measure(baseline(), choices)
    assert [(s.step, s.program) for s in run.select(recorded=True)] == [("baseline", "watched")]
    assert programs.predicted(run, "quiet", "baseline") == pytest.approx(
        programs.added(run, "quiet", "baseline"), rel=0.3
    )


def test_the_highest_rate_is_the_best_that_lost_nothing():
    def boot(step, number, ladder):
        blank = replace(workload.blank(step, "uml", "37 rules"), boot=number)
        yield replace(blank, runs=[ladder[0][1]], program=overload.FLAT_OUT)
        for asked, logged, lost in ladder:
            for name, figure in zip(("made", "logged", "lost"), (asked, logged, lost), strict=True):
                yield replace(blank, runs=[figure], program=name, steps=asked)

    ladders = {
        NO_CONTEXT: [(1, 50_000, 0)],
        "baseline": [(3000, 2990, 0), (6000, 4000, 0), (9000, 7000, 12)],
        "baseline + daemon/7": [(3000, 2990, 5), (9000, 8000, 0), (12000, 9900, 7)],
    }
    samples = [s for n in range(6) for step, each in ladders.items() for s in boot(step, n, each)]
    (table,) = overload.tables(Result("overload", "7.3", "", {"cpu": "x"}, [], [], [], [], samples))
    assert [row[:3] for row in table.rows] == [
        ["baseline", "4,000", ""],
        ["baseline + daemon/7", "8,000", "+100.0% [+100.0%, +100.0%]"],
    ]
    assert "20,000 ns" in table.notes[-1]
