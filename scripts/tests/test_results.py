"""Stored results: tables follow from their samples, old ones open, damaged ones are named.

format1/ holds samples as the first release stored them. They are never made again.
"""

import json
import math
import re
import subprocess
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pytest

from auditperf import cli
from auditperf.bench import plots, store
from auditperf.bench.engine import Lineup
from auditperf.bench.result import NO_CONTEXT, Result
from auditperf.bench.suites import calls
from auditperf.commands import report, verify
from auditperf.commands.report import remake
from auditperf.core import data
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.kernel.build import Kernel
from auditperf.series import catalog
from auditperf.series.sources import Source
from auditperf.study.analysis import Analysis
from auditperf.verify.parts import PartResult, Summary
from tiny_kernel import make_series, make_tree, substitute, write

OLD = Path(__file__).with_name("format1")
GONE = object()


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing and printing take most of a report's time, and have tests of their own."""
    monkeypatch.setattr(plots, "png", lambda _: b"plot")
    monkeypatch.setattr(Table, "show", lambda _: None)


def test_the_stored_reports_follow_from_their_samples(undrawn, tmp_path, monkeypatch):
    # Whether they are of today's patches is for `make release-check` to say.
    monkeypatch.setattr(catalog, "staleness_doubts", lambda _: [])

    def files(top):
        return {path.relative_to(top): path for path in top.rglob("*") if path.is_file()}

    assert cli.main(["report", str(data.RESULTS), "--out", str(tmp_path)]) == 0
    made, kept = files(tmp_path), files(data.RESULTS)
    raw = {path.relative_to(data.RESULTS) for path in report.find(data.RESULTS)[0]}
    figures = {name for name in made if name.suffix == ".json"}
    assert kept.keys() | figures == {*made, *raw}
    for name in (name for name in made if name.suffix == ".md"):
        assert kept[name].read_text("utf-8") == made[name].read_text("utf-8"), name

    # The JSON form is not kept, so it is held against the pages and the samples that are.
    assert len(figures) == 1 + sum(name.name.endswith(".samples.json") for name in raw)
    for name in figures:
        fields = json.loads(made[name].read_bytes())
        page = kept[name.with_suffix(".md")].read_text("utf-8")
        if name.stem == "report":
            blocks = (block for section in fields["sections"] for block in section["blocks"])
            tables = [Table(**block["table"]) for block in blocks if "table" in block]
            assert tables and all(table.markdown(3) in page for table in tables)
            assert all(f"{each['pearson']:.2f}" in page for each in fields["correlations"])
        elif name.stem == "steps":
            for row in fields["rows"]:
                digits = 0 if row["method"] == "icount" else 1
                *spread, n = row["summary"].values()
                cells = [*(f"{x:,.{digits}f}" for x in spread), n, f"{row['added']:,.{digits}f}"]
                assert " | ".join(map(str, [row["name"], *cells])) in page
        else:
            result = store.load(kept[name.with_suffix(".samples.json")])
            for row, sample in zip(fields["rows"], result.samples, strict=True):
                assert row.pop("value") == (sample.value if sample.runs else None)
                if sample.context and (sample.quantity == "call" or "added" in row):
                    call = (sample.step, sample.case, sample.syscall, sample.loginuid)
                    assert row.pop("added") == result.added(*call, sample.quantity)
                assert row.items() <= asdict(sample).items()


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """The patch of a series `s` for 5.10, and a directory with every kind of result of it."""
    monkeypatch.setattr(data, "PATCHES", tmp_path / "patches")
    path = make_series(data.PATCHES / "5.10/s", {"kernel/fork.c": "int spoon;\n"})
    (data.PATCHES / "5.10/base.toml").touch()
    source = Source("5.10", "a test", str(make_tree(tmp_path / "linux")))
    write(tmp_path / "kernel", {"config": ""})
    steps = (catalog.BASELINE, catalog.step("5.10", "s"))
    kernels = [
        Kernel(source, step, kconfig.BENCH, tmp_path / "kernel").describe() for step in steps
    ]
    part = {"part": "races", "passed": True, "patched": kernels[1]}
    results = {"verify.json": {"format": 1, **asdict(Summary(True, "a guest", [part]))}}
    for name in ("steps.samples.json", "rate.raw.json"):
        results[name] = json.loads((OLD / name).read_bytes()) | {"kernels": kernels}
    # An analysis that has booted nothing still depends on its steps.
    host, described = {"cpu": "any", "virtual": True, "system": "any"}, Lineup(steps).describe()
    analysis = Analysis("5.10", "", [], "37 rules", host, [], described, [])
    results["raw.json"] = {"format": 1, **asdict(analysis)}
    write(tmp_path / "results", {name: json.dumps(fields) for name, fields in results.items()})
    return next(path.glob("0001*")), tmp_path / "results"


def test_a_result_is_stale_once_its_code_changes_and_not_its_message(undrawn, shipped, capsys):
    patch, results = shipped

    def marked():
        assert cli.main(["report", str(results)]) == 0
        capsys.readouterr()
        return {path.name for path in results.iterdir() if b"is stale" in path.read_bytes()}

    substitute(patch, "audit: change 1", "audit: say it better")
    substitute(patch, "Because of reason 1.", "Because.")
    assert marked() == set()
    assert cli.main(["report", "--check", str(results)]) == 0
    assert capsys.readouterr().out.count(": current\n") == 4

    substitute(patch, "+int spoon;", "+int knife;")
    pages = {"steps.md", "rate.md", "verify.md", "report.md", "report.html"}
    assert marked() == pages | {"steps.json", "report.json"}
    assert cli.main(["report", "--check", str(results)]) == 1
    assert capsys.readouterr().out.count("stale: the patches of s/1 now change other code") == 4
    assert cli.main(["report", "--check", str(results / "verify.json")]) == 1
    for page, words in (
        ("rate.md", ["workloads", "--report", str(results / "rate.raw.json")]),
        ("report.md", ["analyze", "--from", str(results)]),
    ):
        (results / page).unlink()
        assert cli.main(words) == 0
        assert "is stale" in (results / page).read_text("utf-8")


def test_a_summary_of_verify_keeps_its_keys_and_has_a_report(tmp_path, monkeypatch):
    found = [PartResult("races", "", None, {"events": 1200}), PartResult("stress", "", "lost", {})]
    monkeypatch.setattr(verify, "_results", lambda _: ((catalog.BASELINE, each) for each in found))
    path = tmp_path / "evidence.md"
    assert cli.main(["verify", "--out", str(path)]) == 1
    assert cli.main(["report", str(path)]) == 0
    # A summary may be replaced, and its report may not.
    assert cli.main(["verify", "--out", str(path)]) == 1
    assert cli.main(["verify", "--out", f"{path}.md"]) == 1
    parts = [{"part": "races", "passed": True, "events": 1200}, {"part": "stress", "passed": False}]
    wanted = {"format": 1, "passed": False, "guest": "QEMU, emulated", "results": parts}
    assert json.loads(path.read_bytes()) == wanted | {"long": False}
    page = (tmp_path / "evidence.md.md").read_text("utf-8")
    assert "Verification FAILED" in page
    assert "| races |  | ok | events 1,200 |\n| stress |  | FAILED |  |" in page


@pytest.mark.parametrize("name", ["programs.raw.json", "rate.raw.json", "cold.raw.json"])
def test_a_workload_of_format_1_is_upgraded_whole(tmp_path, capsys, name):
    old, result = json.loads((OLD / name).read_bytes()), store.load(OLD / name)
    path = store.save(result, tmp_path)
    new = json.loads(path.read_bytes())
    assert (path.name, old.pop("format"), new["format"], store.load(path)) == (name, 1, 2, result)
    assert (result.distinct("method"), result.distinct("case")) == (
        [old.pop("method")],
        [old.pop("rules")],
    )
    for key in ("samples", "walks"):
        assert all(a.items() <= b.items() for a, b in zip(old.pop(key), new[key], strict=True))
    assert old.items() <= new.items()
    assert cli.main(["estimate", "--rate=1", f"--result={path}"]) == 1
    assert "measures a workload" in capsys.readouterr().err


def test_a_result_with_no_digest_fails_the_release_check():
    """Run the Makefile's own recipe, on results that will never have one."""
    make = ["make", "-s", "-n", "-C", data.ROOT, "release-check"]
    *command, results = subprocess.run(make, capture_output=True, text=True).stdout.split()
    assert data.ROOT / results == data.RESULTS
    done = subprocess.run([*command, OLD], cwd=data.ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "steps.samples.json: The result has no digest of the patches of index/1" in done.stdout


@pytest.mark.parametrize("fault", [TypeError, KeyError, ValueError, ZeroDivisionError])
def test_a_fault_of_ours_is_not_blamed_on_the_file(tmp_path, monkeypatch, fault):
    def broken(*_, **__):
        raise fault("ours")

    monkeypatch.setattr(Result, "select", broken)
    with pytest.raises(fault, match="ours"):
        remake(OLD / "steps.samples.json", tmp_path)


@pytest.mark.parametrize(
    ("name", "row"),
    [
        (
            "steps.samples.json",
            "| index/8 | 343 | 343 | 343 | 343 | 1 | 143 | -851 (-71.3%) | no change |",
        ),
        ("scaling.samples.json", "| 10,000 | 190,581 | 160 |"),
        ("matching.samples.json", "| after 1,000 others | 38,872 | 19,617 (-49.5%) |"),
        ("programs.raw.json", "| dd | index/9 | 12,294,527 | 0.24% | +30.4% | -58.1% |"),
        ("rate.raw.json", "| 0 | 454,415 | 31.1% | 31.3% | 6.1% |"),
        ("cold.raw.json", "| 0 | index/7 | 26 | 53 | 51 | 73 | 6 | -84.8% [-92.4%, -78.3%] |"),
        ("raw.json", "| ns: +201.2 (+61.3%) [+149.9, +292.6] | timed |"),
    ],
)
def test_results_of_the_first_release_still_open(undrawn, tmp_path, name, row):
    remake(OLD / name, tmp_path)
    (page,) = tmp_path.glob("*.md")
    assert row in page.read_text("utf-8")


def test_estimate_prices_the_steps_of_the_first_release(capsys):
    words = ["estimate", "--rate=1", "--json", f"--result={OLD}/rulesets.samples.json"]
    assert cli.main(words) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    costs = {row["step"]: row["added_per_call"] for row in rows}
    assert costs == {"baseline": 994, "tuning/2": 1003, "index/9": 143}


def damaged(value, others):
    """Copies of `value` with one part replaced or gone. Of a list, only the first item is tried."""
    yield from (other for other in others if other != value)
    if isinstance(value, dict):
        for key, part in value.items():
            for new in damaged(part, others):
                yield {k: v for k, v in {**value, key: new}.items() if v is not GONE}
    elif isinstance(value, list) and value:
        for new in damaged(value[0], others):
            yield [new, *value[1:]] if new is not GONE else value[1:]


def priced(path, directory):
    with pytest.MonkeyPatch.context() as patch:
        said = []
        patch.setattr("auditperf.core.ui.say", said.append)
        if cli.main(["estimate", "--rate=1", f"--result={path}"]):
            raise Error(said[0])


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("scaling.samples.json", remake),
        ("steps.samples.json", remake),
        ("programs.raw.json", remake),
        pytest.param("matching.samples.json", remake, marks=pytest.mark.long),
        pytest.param("rate.raw.json", remake, marks=pytest.mark.long),
        pytest.param("cold.raw.json", remake, marks=pytest.mark.long),
        pytest.param("raw.json", remake, marks=pytest.mark.long),
        ("rulesets.samples.json", priced),
    ],
)
def test_any_damage_is_harmless_or_named(undrawn, tmp_path, name, use):
    path, refused = tmp_path / name, 0
    for fields in damaged(json.loads((OLD / name).read_bytes()), [GONE, [1], [], "x", 0]):
        path.write_text("" if fields is GONE else json.dumps(fields))
        try:
            use(path, tmp_path / "out")
        except Error as failure:
            assert str(path) in str(failure)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("command", [["report"], ["estimate", "--rate=1", "--result"]])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda fields: fields.update(notes=[1]), "$.notes[0]"),
        (lambda fields: fields["host"].pop("cpu"), "no host CPU"),
        (lambda fields: fields["samples"][3].update(runs=[math.nan]), "$.samples[3].runs[0]"),
        (lambda fields: fields["samples"][3].update(context="no"), "$.samples[3].context"),
        (lambda fields: fields["steps"].clear(), "lacks the baseline"),
    ],
)
def test_the_damaged_part_is_named(tmp_path, capsys, command, damage, cause):
    fields, path = json.loads((OLD / "steps.samples.json").read_bytes()), tmp_path / "x.json"
    damage(fields)
    path.write_text(json.dumps(fields))
    assert cli.main([*command, str(path)]) == 1
    message = capsys.readouterr().err
    assert str(path) in message
    assert cause in message
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("load", [store.load, partial(store.read, kind=Analysis), report.load])
@pytest.mark.parametrize("content", [b"", b'{"format": 1, "su', b"\xff\0\xfe", b"[" * 9999])
def test_a_file_that_is_not_json_is_named(tmp_path, load, content):
    (tmp_path / "result").write_bytes(content)
    with pytest.raises(Error, match="result is damaged"):
        load(tmp_path / "result")


def test_the_figures_in_the_readme_are_the_stored_ones():
    readme = (data.ROOT / "README.md").read_text("utf-8")
    stored = (data.RESULTS / "bench/5.10/steps.md").read_text("utf-8")
    rows = re.findall(r"^\| ([\w/]+): .*? \| ([\d,]+) \|.*?\| ([\d.]+) \|", readme, re.M)
    assert len(rows) == 5
    for step, *quoted in rows:
        assert quoted == re.findall(rf"^\| {step} \| \S+ \| \S+ \| (\S+) \|", stored, re.M)


def test_the_figures_for_each_call_are_the_stored_ones():
    page = (data.ROOT / "docs/results.md").read_text("utf-8")
    table = page.partition("## Every kind of call")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| ([a-z][\w-]*)(, with delivery)? \| (.*) \|$", table, re.M)
    kernels = ("el-9.6", "7.3", "7.3-arm64")
    stored = [store.load(data.RESULTS / f"bench/{name}/calls.samples.json") for name in kernels]
    assert len(rows) > 20
    for call, delivery, cells in rows:
        parts = ["call", "delivery"] if delivery else ["call"]
        for cell, each in zip(cells.split(" | "), stored, strict=True):
            steps = each.step_names if each.select(syscall=call) else []
            assert cell == " / ".join(f"{calls.added(each, s, call, *parts):,.0f}" for s in steps)


def test_the_headline_is_the_stored_one():
    readme = (data.ROOT / "README.md").read_text("utf-8")
    run = store.load(data.RESULTS / "workloads/el-9.6/programs.raw.json")
    rows = re.findall(r"^\| `(\w+)`: .*? \| (.*) \|$", readme, re.M)
    assert len(rows) == 3
    for program, cells in rows:
        steps = (NO_CONTEXT, "baseline", run.audited[-1])
        bare, stock, ours = (run.median(program=program, step=step) / 1e6 for step in steps)
        change = (ours - bare) / (stock - bare) - 1
        assert cells == f"{bare:.1f} | {stock:.1f} | {ours:.1f} | {change:.0%}"
