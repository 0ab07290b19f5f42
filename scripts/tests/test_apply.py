import json
import os

import pytest

from auditperf import data
from auditperf.errors import Error
from auditperf.series import load
from auditperf.trees import plan
from auditperf.trees.git import Repository
from tiny_kernel import (
    AUDITSC,
    auditperf,
    make_series,
    make_tree,
    private_cache,  # noqa: F401
    snapshot,
    substitute,
)

STEPS = (
    {"kernel/auditsc.c": ("int line5;", "int five;"), "kernel/new/audit.c": "int new;\n"},
    {"kernel/auditsc.c": ("int five;", "long five;")},
    {"kernel/auditsc.c": ("int line30;", "int thirty;")},
)


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    return make_series(tmp_path_factory.mktemp("series") / "three", *STEPS)


@pytest.fixture
def plain(tmp_path):
    return make_tree(tmp_path / "my linux")


@pytest.fixture(params=["tarball", "git"])
def tree(plain, request):
    if request.param == "git":
        Repository.create(plain, "base")
    return plain


def edit(tree, old, new):
    substitute(tree / "kernel/auditsc.c", old, new)
    if (tree / ".git").exists():
        Repository(tree).commit("mine")


def test_dry_run_apply_again_and_undo(tree, patches, capsys):
    before, everything = snapshot(tree), ("--series", patches, "--selftests", "--module")
    assert auditperf("apply", tree, *everything, "--dry-run") == 0
    assert snapshot(tree) == before
    assert auditperf("apply", tree, *everything) == 0
    assert "long five;" in (tree / "kernel/auditsc.c").read_text()
    assert (tree / "kernel/audit_benchmark.c").exists()
    assert (tree / "tools/testing/selftests/audit/audit_bench.c").exists()
    targets = (tree / "tools/testing/selftests/Makefile").read_text().splitlines()
    assert targets[:2] == ["TARGETS = android", "TARGETS += audit"]

    capsys.readouterr()
    after = snapshot(tree)
    assert auditperf("apply", tree, *everything) == 0
    assert capsys.readouterr().out.count("already present") == 6
    assert auditperf("apply", tree, "--undo", "--dry-run") == 0
    assert snapshot(tree) == after
    assert auditperf("apply", tree, "--undo") == 0
    assert snapshot(tree) == before
    assert auditperf("apply", tree, "--undo") == 1


def test_the_rest_goes_on_top_of_a_step_and_undo_goes_back_one(tree, patches, capsys):
    assert auditperf("apply", tree, "--series", f"{patches}/2") == 0
    between = snapshot(tree)
    capsys.readouterr()
    assert auditperf("apply", tree, "--series", patches) == 0
    assert " 2  already present  audit: change 2\n 3  applies " in capsys.readouterr().out
    assert auditperf("apply", tree, "--undo") == 0
    assert snapshot(tree) == between


def test_a_conflict_is_placed_in_the_users_file_and_changes_nothing(tree, patches, capsys):
    edit(tree, "int line1;\n", "int a;\nint b;\nint line1;\n")
    edit(tree, "int line30;", "int mine;")
    before = snapshot(tree)
    assert auditperf("apply", tree, "--series", patches) == 1
    out, err = capsys.readouterr()
    assert "kernel/auditsc.c:32: hunk 1: expects `int line30;`, finds `int mine;`" in out
    assert f"--series {patches}/2 takes those before" in err
    assert snapshot(tree) == before


def test_missing_and_occupied_files_are_named(tmp_path, plain, capsys):
    step = {"kernel/fork.c": "int spoon;\n", "kernel/new.c": "int new;\n"}
    patches = make_series(tmp_path / "series", step)
    (plain / "kernel/fork.c").rename(plain / "kernel/new.c")
    assert auditperf("apply", plain, "--series", patches) == 1
    out = capsys.readouterr().out
    assert "kernel/fork.c: no such file" in out
    assert "kernel/new.c: exists already" in out


def test_fuzz_is_reported_and_can_be_refused(plain, patches, capsys):
    edit(plain, "int line33;", "#pragma mine")
    assert auditperf("apply", plain, "--series", patches, "--fuzz", "0") == 1
    assert auditperf("apply", plain, "--series", patches) == 0
    assert "kernel/auditsc.c:30: hunk 1 has other context" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("theirs", "status"), [("if (unlikely(a)) {", "already present"), ("if (a) {", "conflicts")]
)
def test_a_one_line_edit_is_recognised_in_another_shape(tmp_path, theirs, status):
    function = "int f(void)\n{\n\tone();\n\ttwo();\n\tthree();\n\t%s\n\t\tb)\n\t\tc();\n}\n"
    step = {"kernel/auditsc.c": ("if (a &&", "if (unlikely(a) &&")}
    path = make_series(tmp_path / "s", step, start={"kernel/auditsc.c": function % "if (a &&"})
    tree = make_tree(tmp_path / "linux", {"kernel/auditsc.c": function % theirs})
    assert [change.status for change in plan.best(tree, str(path)).changes] == [status]


def test_content_and_not_the_version_picks_the_base(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "PATCHES", tmp_path / "patches")
    for base, word in (("5.10", "old"), ("7.3", "modern")):
        start = {"kernel/auditsc.c": AUDITSC.replace("line5", word)}
        make_series(data.PATCHES / base / "s", {"kernel/auditsc.c": (word, "x")}, start=start)
        (data.PATCHES / base / "base.toml").touch()
    assert plan.best(make_tree(tmp_path / "says 5.10", start), "s").base == "7.3"


def test_git_gets_the_patches_as_commits_and_a_dirty_tree_gets_none(plain, patches, capsys):
    repository = Repository.create(plain, "base")
    (plain / "kernel/fork.c").write_text("unsaved work\n")
    before = snapshot(plain)
    assert auditperf("apply", plain, "--series", patches) == 1
    assert "not committed: kernel/fork.c" in capsys.readouterr().err
    assert snapshot(plain) == before
    repository.commit("mine")
    assert auditperf("apply", plain, "--series", patches) == 0
    log = repository.git("log", "-1", "--format=%an|%B")
    assert log.strip() == "auditperf|audit: change 3\n\nBecause of reason 3."
    assert repository.git("rev-list", "--count", "HEAD") == "5\n"
    assert repository.git("status", "--porcelain") == ""


def test_undo_never_loses_later_work(tree, patches):
    assert auditperf("apply", tree, "--series", patches) == 0
    edit(tree, "int line20;", "int mine;")
    before = snapshot(tree)
    assert auditperf("apply", tree, "--undo") == 1
    assert snapshot(tree) == before


def test_a_failure_half_way_is_rolled_back(plain, patches, monkeypatch, capsys):
    before, write = snapshot(plain), plan.cache.write

    def fill_the_disk(path, content):
        if path == plain / "kernel/new/audit.c":
            assert snapshot(plain)["kernel/auditsc.c"] != before["kernel/auditsc.c"]
            raise OSError("No space left on device")
        write(path, content)

    monkeypatch.setattr(plan.cache, "write", fill_the_disk)
    assert auditperf("apply", plain, "--series", patches) == 1
    assert "No space left" in capsys.readouterr().err
    assert snapshot(plain) == before


def test_links_are_not_written_through(tmp_path, plain, patches):
    os.link(plain / "kernel/auditsc.c", tmp_path / "twin")
    (plain / "kernel/new").symlink_to(tmp_path)
    assert auditperf("apply", plain, "--series", patches) == 1
    (plain / "kernel/new").unlink()
    assert auditperf("apply", plain, "--series", patches) == 0
    assert (tmp_path / "twin").read_text() == AUDITSC


def test_an_unknown_record_is_refused(plain, patches, capsys):
    assert auditperf("apply", plain, "--series", patches) == 0
    (plain / ".auditperf/1/record.json").write_text(json.dumps({"format": 2}))
    assert auditperf("apply", plain, "--undo") == 1
    assert "has format 2" in capsys.readouterr().err


def test_a_build_of_the_users_tree_skips_what_it_has(plain, patches):
    steps = load("5.10", str(patches)).patches
    edit(plain, "int line30;", "int thirty;")
    assert plan.patched_files(plain, steps)["kernel/auditsc.c"].count(b"thirty") == 1
    edit(plain, "int line5;", "int mine;")
    with pytest.raises(Error, match="finds `int mine;`"):
        plan.patched_files(plain, steps)
