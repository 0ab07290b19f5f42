"""Reports, stored samples, options and resuming. No kernel is built or booted."""

import io
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from auditperf import cli, rulefile
from auditperf.bench import engine, figures, probes, store, suites
from auditperf.bench.probes import Boot
from auditperf.bench.result import (
    CONTROL,
    CROWDED,
    NO_CONTEXT,
    ZERO_RULES,
    Result,
    RuleFile,
    Sample,
    StepInfo,
)
from auditperf.bench.suites import steps as steps_suite
from auditperf.commands.options import GuestRequest
from auditperf.core import cache
from auditperf.core.arch import X86_64
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.kernel.guest import loader, turns
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import Machine

HOSTILE = "[red]$\\frac$|<b>*.rules"
QUIET = Sample("icount", "baseline", 0, "2001-01-01", "37 rules", "getpid", None, True, "call", [])


def sample(step, value, **changes):
    runs = [] if value is None else [value, value, 9 * value]
    return replace(QUIET, step=step, runs=runs, **{"rules": {"exit": 37, "covering": 5}} | changes)


def result(suite, steps, taken, rule_files=()):
    kernel = {"version": "5.10.1", "origin": "a test", "compiler": "cc 1", "profile": "bench"}
    host = {"cpu": "Test CPU", "cpus": 2, "virtual": False}
    infos = [StepInfo("baseline", "", ""), *(StepInfo(n, "a title", p) for n, p in steps.items())]
    return Result(suite, "5.10", "", host, [kernel], infos, ["A note."], list(rule_files), taken)


def steps_result(control=0, noise=1):
    values = {"baseline": 1500, "tuning/1": 1100, "tuning/2": 1100, "index/7": 400}
    references = [
        sample("baseline", 200, case=NO_CONTEXT, context=False),
        sample("baseline", 300, case=ZERO_RULES),
    ]
    counted = [*(sample(*pair) for pair in values.items()), *references]
    timed = [
        replace(each, method="uml", boot=boot, runs=[each.value / 10 + noise * boot])
        for boot in range(6)
        for each in [*counted, sample(CONTROL, 1500 + control + noise * (50 - 20 * boot))]
    ]
    steps = {"tuning/1": "baseline", "tuning/2": "tuning/1", "index/7": "index/6"}
    return result("steps", steps, counted + timed)


def report(tmp_path, run):
    assert cli.main(["report", str(store.save(run, tmp_path).parent)]) == 0
    return (tmp_path / f"{run.suite}.md").read_text()


def test_steps_report(tmp_path):
    text = report(tmp_path, steps_result())
    for row in (
        "| baseline | 1,500 | 1,500 | 1,500 | 1,500 | 1 | 1,300 |  |  | 1,639 |",
        "| 1 | 900 | -400 (-26.7%) | no change |  |",
        "| index/7 | 400 | 400 | 400 | 400 | 1 | 200 | -1,100 (-73.3%) |  |  |",
        "| tuning/2 | 111.8 | 112.5 | 112.5 | 113.1 | 6 | 90.0 | -26.2% [-26.7%, -25.8%] "
        "| no measurable change [+0.0%, +0.0%] |",
        "the baseline's boots took 150.0 to 155.0 ns",
        "tuning/1, adds 4.5 times as much as index/7",
        "- A note.",
    ):
        assert row in text
    assert "control differs" not in text
    rows = json.loads((tmp_path / "steps.json").read_text())["rows"]
    assert [row["added"] for row in rows[:6]] == [0, 100, 1300, 900, 900, 200]
    assert (tmp_path / "steps.png").read_bytes().startswith(b"\x89PNG")


def test_a_control_that_moves_is_flagged(tmp_path):
    assert "control differs" in report(tmp_path, steps_result(control=100))


@pytest.mark.parametrize(
    ("control", "noise", "quoted"), [(0, 0.1, True), (0, 1, False), (30, 0.1, False)]
)
def test_timings_are_quoted_only_beside_a_steady_control(tmp_path, control, noise, quoted):
    measured = steps_result(control, noise)
    measured.kernels[0].update(step="tuning/2", patches="its code")
    text = report(tmp_path, measured)
    assert "instructions: the best tuning step" in text
    assert ("audit path ns: the best tuning step" in text) == quoted
    assert ("audit path ns: The control" in text) != quoted
    step = SimpleNamespace(name="tuning/2", digest="its code", patches=[1, 2])
    letter = "\n".join(figures.paragraphs(tmp_path, "5.10", step))
    assert "1,100" in letter
    assert ("110.2" in letter) == quoted


def test_a_result_for_arm64_says_so_and_stays_out_of_a_letter(tmp_path):
    measured = steps_result(0, 0)
    measured.kernels[0].update(step="tuning/2", patches="its code", arch="arm64")
    assert " (arm64) under " in report(tmp_path, measured)
    step = SimpleNamespace(name="tuning/2", digest="its code", patches=[1, 2])
    assert not figures.paragraphs(tmp_path, "5.10", step)


def test_report_searches_directories_and_names_what_it_skips(tmp_path, capsys):
    for name in "ab":
        store.save(steps_result(), tmp_path / "results" / name)
    (tmp_path / "results/b/other.json").write_text("{}")
    assert cli.main(["report", str(tmp_path / "results"), "--out", str(tmp_path / "out")]) == 0
    assert [p.parent.name for p in sorted(tmp_path.glob("out/*/steps.md"))] == ["a", "b"]
    assert "skipping " + str(tmp_path / "results/b/other.json") in capsys.readouterr().err


def test_scaling_report(tmp_path):
    taken = []
    for step, slope, load in (("baseline", 8, 5000), ("index/7", 0, 6000)):
        taken.append(sample(step, 200, case="0 rules", context=False))
        for count in (100, 0):
            own = {"case": f"{count} rules", "rules": {"exit": count}}
            taken.append(sample(step, 300 + slope * count, **own))
            for quantity in ("load", "delete", "memory") if count else ():
                taken.append(sample(step, load, quantity=quantity, **own))
    text = report(tmp_path, result("scaling", {"index/7": "index/6"}, taken))
    assert "| 0 | 100 | 100 |\n| 100 | 900 | 100 |" in text
    assert "| instructions for both | 100 | 120 (+20.0%) |" in text


def test_rulesets_report_marks_calls_that_fire_and_keeps_names_as_text(tmp_path, capsys):
    taken = [
        sample("baseline", value, case=case, syscall=syscall, context=context)
        for case, syscall, context, value in [
            (HOSTILE, "stat", False, 1000),
            (HOSTILE, "stat", True, 1500),
            (HOSTILE, "open", False, 2000),
            (HOSTILE, "open", True, None),
            (HOSTILE + CROWDED, "stat", False, 1010),
            (HOSTILE + CROWDED, "stat", True, 1560),
        ]
    ]
    file = RuleFile(HOSTILE, "", 2, ["x:3: bad: \x1b[31m"], [], ["x:1: fires on open: -w /"])
    text = report(tmp_path, result("rulesets", {}, taken, [file]))
    assert r"| [red]\$\\frac\$\|\<b>\*.rules | unset | baseline | 500 | fires |" in text
    assert "| 550 (+10.0%) |" in text
    assert "x:1: fires on open" in text
    shown = capsys.readouterr().out
    assert HOSTILE in shown
    assert r"Not loaded: x:3: bad: \x1b[31m" in shown


def test_rulesets_report_of_a_workload_that_has_only_its_own_login_uid(tmp_path):
    taken = [
        sample("baseline", 200, loginuid=1000, context=False),
        sample("baseline", 1500, loginuid=1000),
    ]
    text = report(tmp_path, result("rulesets", {}, taken))
    assert "| 37 rules | 1000 | baseline | 1,300 |" in text


def test_no_report_overwrites_another(tmp_path, capsys):
    paths = [str(store.save(steps_result(), tmp_path / name)) for name in "ab"]
    assert cli.main(["report", *paths, "--out", str(tmp_path / "out")]) == 1
    assert "overwrite each other" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_markdown_table():
    text = Table("T", ["name", "n"], [["audit_x _y_", "1"]], ["[a](b)"]).markdown()
    assert text == "## T\n\n| name | n |\n| --- | ---: |\n| audit_x \\_y\\_ | 1 |\n\n- [a\\](b)\n"


def test_a_table_shows_in_a_locale_that_lacks_its_characters(monkeypatch):
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    Table("é", ["name"], [["规.rules"]]).show()
    assert b"\xe9\n" in out.buffer.getvalue()
    assert rb"\u89c4.rules" in out.buffer.getvalue()


def test_samples_survive_storage(tmp_path):
    assert store.load(store.save(steps_result(), tmp_path)) == steps_result()
    stray = replace(steps_result(), notes=[b"caf\xe9.rules".decode(errors="surrogateescape")])
    assert store.load(store.save(stray, tmp_path)) == stray


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace('"format": 2', '"format": 3'), "is in format 3"),
        (lambda text: text[: len(text) // 2], "does not hold the samples"),
        (lambda text: "[]", "does not hold the samples"),
        (lambda text: text.replace('"step": "index/7"', '"step": "x"'), "incomplete"),
    ],
)
def test_damaged_samples_give_no_report(tmp_path, capsys, damage, cause):
    path = store.save(steps_result(), tmp_path)
    path.write_text(damage(path.read_text()))
    assert cli.main(["report", str(path)]) == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--rules /no/such", "no such rule file"),
        ("--rules a b", "--suite rulesets takes several"),
        ("--rules a --rule-count 5", "not both"),
        ("--suite scaling --boots 3", "--boots is for --suite steps"),
        ("--method uml --syscall stat", "only getpid, read"),
        ("--suite matching --loginuid 0", "--loginuid is for --suite calls or rulesets or"),
        ("--suite calls steps --syscall fork", "is for --suite calls"),
        ("--syscall fork", "is for --suite calls"),
        ("--suite calls --profile bench --syscall stat-fuse", "needs --profile production"),
        ("--series nope", "no series 'nope'"),
        ("--series tuning/9", "no step tuning/9"),
    ],
)
def test_bad_options_stop_before_any_build(capsys, options, cause):
    assert cli.main(["bench", *options.split()]) == 1
    assert cause in capsys.readouterr().err


def test_profile_refuses_a_call_that_its_kernel_cannot_make(capsys):
    assert cli.main(["profile", "--profile", "smp", "--syscall", "stat-btrfs"]) == 1
    assert "stat-btrfs needs --profile production" in capsys.readouterr().err


def test_rules_that_turn_audit_off_are_refused_by_line(tmp_path, capsys):
    (tmp_path / "a.rules").write_text("-D\n-a task,never\n-w /etc\n")
    assert cli.main(["explain", str(tmp_path)]) == 1
    assert "a.rules:2: -a task,never turns syscall audit off" in capsys.readouterr().err


def test_only_short_series_are_measured_patch_by_patch():
    def names(*arguments):
        return [step.name for step in engine.choose_lineup("5.10", *arguments).steps]

    assert names(["tuning"], 3) == ["baseline", "tuning/1", "tuning/2", "tuning/3"]
    assert names(["tuning"], 2) == ["baseline", "tuning/3"]
    assert names(["tuning/2", "baseline", "tuning/2"], 3) == ["baseline", "tuning/2"]


class CountingMachine(Machine):
    """Boots nothing, but caches as the real ones do."""

    def __init__(self):
        self.rounds, self.interrupt_at = [], None

    def command(self, kernel, job):
        return []

    def line(self, fd):
        return [], ""

    def run(self, kernel, job):
        return self.together([(kernel, job)])[0]

    def together(self, boots):
        if len(self.rounds) == self.interrupt_at:
            self.interrupt_at = None
            raise KeyboardInterrupt
        self.rounds.append([kernel.id for kernel, _ in boots])
        outcomes = [Outcome(cache.area("runs") / str(index)) for index in range(len(boots))]
        for outcome in outcomes:
            outcome.out.mkdir(parents=True)
            (outcome.path / "console.log").touch()
        return outcomes


def unbuilt(series, **options):
    """A testbed whose kernels are only names."""

    def build(step, _):
        name = step.name
        return SimpleNamespace(
            id=name, label=name, describe=dict, profile=kconfig.BENCH, arch=X86_64
        )

    builder = SimpleNamespace(source=SimpleNamespace(base="5.10"), build=build, arch=X86_64)
    return engine.Testbed(builder, engine.choose_lineup("5.10", series), **options)


@pytest.fixture
def fake(tmp_path, monkeypatch):
    machine = CountingMachine()
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path))
    monkeypatch.setattr(Boot, "job", lambda *_: Job(""))
    monkeypatch.setattr(Boot, "samples", lambda *_: [])
    monkeypatch.setattr(turns, "together", lambda _, boots, seed: machine.together(boots))

    def run(method, **options):
        before, testbed = len(machine.rounds), unbuilt(["tuning"], boots=4, **options)
        plan = steps_suite.plan(engine.Choices())
        probes.collect(plan, testbed, [replace(method, machine=machine)])
        return machine.rounds[before:]

    return machine, run


def test_timings_are_paired_and_resume_but_are_never_reused(fake, capsys):
    machine, run = fake
    # The control, no context and zero rules are the baseline's kernel too.
    assert [sorted(each) for each in run(engine.UML)] == [[*["baseline"] * 4, "tuning/3"]] * 4

    for fresh, left in ((True, 4), (False, 1)):
        machine.interrupt_at = len(machine.rounds) + 3
        with pytest.raises(KeyboardInterrupt):
            run(engine.UML)
        assert len(run(engine.UML, fresh=fresh)) == left
    assert "3 timed rounds are from an interrupted run" in capsys.readouterr().err


def test_counts_are_reused_unless_fresh(fake):
    _, run = fake
    assert [len(run(engine.ICOUNT, fresh=fresh)) for fresh in (False, False, True)] == [2, 0, 2]


def test_rules_that_load_on_some_kernels_only_are_refused(monkeypatch, tmp_path):
    rules, testbed = rulefile.from_text("mine", "-w /etc/\n-w /srv/\n"), unbuilt([])
    monkeypatch.setattr(loader, "loaded", lambda _, outcome: outcome)
    testbed.loaded(rules, SimpleNamespace(rejected=[], lines=rules.lines))
    with pytest.raises(Error, match="mine:2 loads on some kernels only"):
        testbed.loaded(
            rules, SimpleNamespace(rejected=[rulefile.Remark(rules.lines[1], "no")], out=tmp_path)
        )


NEW_SUITE = """
'Says it back.'
from auditperf.bench.result import Sample
from auditperf.bench.suites import ONE, Suite
from auditperf.core.document import Table


def measure(testbed, choices):
    samples = [
        Sample("icount", step.name, 0, "today", "", "getpid", None, False, "call", choices.counts)
        for step in testbed.lineup.steps
    ]
    return testbed.result("the suite that it was copied from", samples)


def tables(result):
    return [Table("Echo", ["step", "n"], [[s.step, str(s.value)] for s in result.samples])]


SUITE = Suite("bench", measure, tables, takes={"--rule-count": ONE})
"""


def test_one_new_file_is_a_new_suite(tmp_path, monkeypatch, capsys):
    (tmp_path / "echo.py").write_text(NEW_SUITE)
    monkeypatch.setattr(suites, "__path__", [*suites.__path__, str(tmp_path)])
    monkeypatch.setattr(GuestRequest, "builder", lambda _: unbuilt([]).builder)
    # The command reads the folder when it is imported. Later tests get the old import back.
    monkeypatch.setitem(sys.modules, "auditperf.commands.bench", cli._module("bench"))
    del sys.modules["auditperf.commands.bench"]

    with pytest.raises(SystemExit):
        cli.main(["bench", "--help"])
    assert "echo: Says it back." in " ".join(capsys.readouterr().out.split())
    words = ["bench", "--suite", "echo", "--series", "tuning", "--out", str(tmp_path / "out")]
    assert cli.main([*words, "--boots", "2"]) == 1
    assert "--boots is for --suite steps, not echo" in capsys.readouterr().err
    assert cli.main([*words, "--rule-count", "7"]) == 0
    (tmp_path / "out/echo.md").unlink()
    assert cli.main(["report", str(tmp_path / "out/echo.samples.json")]) == 0
    assert "| baseline | 7 |\n| tuning/3 | 7 |" in (tmp_path / "out/echo.md").read_text()
