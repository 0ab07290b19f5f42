import pytest

from auditperf.series import catalog, sources
from auditperf.series.git import Repository
from tiny_kernel import (
    auditperf,
    make_series,
    make_tree,
    private_cache,  # noqa: F401
    snapshot,
    substitute,
)


@pytest.fixture
def source(tmp_path):
    return make_tree(tmp_path / "linux")


@pytest.fixture
def patches(tmp_path):
    first = {"kernel/auditsc.c": ("line5;", "five;")}
    path = make_series(tmp_path / "my series", first, {"kernel/audit_new.c": "int new;\n"})
    (path / "series").write_text("# note: keep me\n" + (path / "series").read_text())
    (path / "README").write_text("mine\n")
    return path


@pytest.fixture
def work(tmp_path, source, patches):
    assert auditperf("edit", "--source", source, "--series", patches, tmp_path / "work") == 0
    return Repository(tmp_path / "work")


def test_round_trip_changes_nothing_whatever_the_git_settings(work, patches, tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[format]\nsignOff=true\n[diff]\nnoprefix=true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    before = snapshot(patches)
    assert auditperf("save", work.path) == 0
    assert snapshot(patches) == before


def test_the_tree_shares_no_file_with_the_cache(work, source):
    pristine = sources.get("5.10", source).path
    (work.path / "kernel/fork.c").write_text("overwritten in place")
    assert snapshot(pristine) == snapshot(source)


def test_save_renews_patches_and_summary_but_keeps_prose(work, patches):
    work.git("commit", "--amend", "-m", "audit: renamed")
    (work.path / "kernel/fork.c").write_text("int spoon;\n")
    work.commit("fork: third")
    substitute(patches / catalog.COVER, "What they are for.", "Édited (2):\n  meanwhile")
    assert auditperf("save", work.path) == 0
    saved = catalog.load("5.10", str(patches))
    assert [patch.subject for patch in saved.patches][1:] == ["audit: renamed", "fork: third"]
    assert saved.notes == ("keep me",)
    assert len(list(patches.iterdir())) == 6
    cover = (patches / catalog.COVER).read_text()
    assert "[PATCH 0/3] audit: some changes\n\nÉdited (2):\n  meanwhile\n\nauditperf (3):" in cover
    assert "3 files changed" in cover
    assert "2 files changed" not in cover


def test_new_sparse_series(tmp_path, source, capsys):
    work, new = tmp_path / "work", tmp_path / "new"
    assert auditperf("edit", "--source", source, "--series", new, "--new", "--sparse", work) == 0
    assert (work / "kernel/auditfilter.c").exists()
    assert not (work / "kernel/fork.c").exists()
    assert auditperf("save", work) == 1
    assert "no commit" in capsys.readouterr().err
    substitute(work / "kernel/auditsc.c", "line9;", "nine;")
    Repository(work).commit("audit: nine")
    assert auditperf("save", work) == 0
    assert len(catalog.load("5.10", str(new)).patches) == 1
    (work / "kernel/fork.c").write_text("the kernel has one already\n")
    Repository(work).commit("fork: add")
    before = snapshot(new)
    assert auditperf("save", work) == 1
    assert snapshot(new) == before


@pytest.mark.parametrize(
    ("content", "message", "cause"),
    [
        ("int a;\n", None, "not committed: kernel/fork.c"),
        (None, "nothing", "empty or binary"),
        ("\0", "blob", "empty or binary"),
        ("int a;\n", "cut\n\nabove\n---\nbelow", "cut a commit message"),
    ],
)
def test_save_refuses_what_would_be_lost(work, patches, capsys, content, message, cause):
    before = snapshot(patches)
    if content:
        (work.path / "kernel/fork.c").write_text(content)
    if message:
        work.commit(message)
    assert auditperf("save", work.path) == 1
    assert cause in capsys.readouterr().err
    assert snapshot(patches) == before


def test_save_does_not_drop_newer_patches(work, patches, capsys):
    substitute(next(patches.glob("0001*")), "reason 1", "a better reason")
    assert auditperf("save", work.path) == 1
    assert "--force" in capsys.readouterr().err
    assert auditperf("save", work.path, "--force") == 0


def test_edit_keeps_out_of_an_existing_directory(source, patches, capsys):
    before = snapshot(source)
    assert auditperf("edit", "--source", source, "--series", patches, source) == 1
    assert "already exists" in capsys.readouterr().err
    assert snapshot(source) == before


def test_conflict_leaves_nothing_unless_porting(tmp_path, source, patches):
    substitute(source / "kernel/auditsc.c", "line5;", "other;")
    work = tmp_path / "work"
    assert auditperf("edit", "--source", source, "--series", patches, work) == 1
    assert not work.exists()
    assert auditperf("edit", "--source", source, "--series", patches, "--port", work) == 1
    assert auditperf("save", work) == 1
    (work / "kernel/auditsc.c.rej").unlink()
    substitute(work / "kernel/auditsc.c", "other;", "five;")
    Repository(work).git("add", "-A")
    Repository(work).git("am", "--continue")
    assert auditperf("save", work, "--to", tmp_path / "ported") == 0
    assert "-int other;" in next((tmp_path / "ported").glob("0001*")).read_text()
    assert "What they are for." in (tmp_path / "ported" / catalog.COVER).read_text()


def test_save_keeps_the_directives_and_follows_the_optional_patch(tmp_path, source, capsys):
    steps = ({"kernel/auditsc.c": ("line5;", "five;")}, {"kernel/fork.c": "int spoon;\n"})
    path, tree = make_series(tmp_path / "marked", *steps), tmp_path / "marked-tree"
    marks = "# note: mine\n# optional: 0002-audit-change-2.patch\n"
    substitute(path / "series", "0001", f"{marks}0001")
    assert auditperf("edit", "--source", source, "--series", path, tree) == 0
    Repository(tree).git("commit", "--amend", "-m", "audit: renamed")
    assert auditperf("save", tree) == 0
    saved = catalog.load("5.10", str(path))
    assert (saved.notes, saved.optional) == (("mine",), 1)
    (tree / "kernel/fork.c").write_text("int knife;\n")
    Repository(tree).commit("audit: third")
    assert auditperf("save", tree) == 1
    assert "0002-audit-renamed.patch is no longer last" in capsys.readouterr().err
