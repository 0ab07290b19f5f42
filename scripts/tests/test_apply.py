import json
import os
import subprocess
import sys

import pytest

from auditperf.core import data
from auditperf.core.errors import Error
from auditperf.series import plan, writing
from auditperf.series.catalog import load
from auditperf.series.git import Repository
from tiny_kernel import (
    AUDITSC,
    FILES,
    auditperf,
    failure,
    make_series,
    make_tree,
    private_cache,  # noqa: F401
    snapshot,
    substitute,
    write,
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


def test_undo_takes_back_only_what_the_branch_has(plain, patches, capsys):
    git, stock = Repository.create(plain, "base").git, snapshot(plain)
    assert auditperf("apply", plain, "--series", patches, "--no-compile") == 0
    git("checkout", "-qb", "other", "base")
    assert "they are on series" in failure(capsys, "apply", plain, "--undo")[0]
    assert auditperf("apply", plain, "--module", "--no-compile") == 0
    for branch, name in (("series", patches), ("other", "the kselftests or the module")):
        git("checkout", "-q", branch)
        assert auditperf("apply", plain, "--undo") == 0
        assert capsys.readouterr().out.endswith(f"undid {name}\n")
        assert snapshot(plain) == stock


def test_undo_does_not_claim_what_a_reset_has_done(plain, patches, capsys):
    git = Repository.create(plain, "base").git
    assert auditperf("apply", plain, "--series", patches, "--no-compile") == 0
    git("reset", "-q", "--hard", "base")
    assert "have been reset" in failure(capsys, "apply", plain, "--undo")[0]
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "-q", "--prune=now")
    assert "have been reset" in failure(capsys, "apply", plain, "--undo")[0]


@pytest.mark.skipif(os.geteuid(), reason="only root can make another user's tree")
def test_root_leaves_no_file_of_its_own_in_a_users_tree(tree, patches, monkeypatch):
    def owners():
        return {(path.lstat().st_uid, path.lstat().st_gid) for path in tree.rglob("*")}

    subprocess.run(["chown", "-R", "1234:5678", tree], check=True)
    monkeypatch.setenv("SUDO_UID", "1234")
    for arguments in (("--series", patches, "--selftests"), ("--module",), ("--undo",)):
        assert auditperf("apply", tree, *arguments, "--no-compile") == 0
        assert owners() == {(1234, 5678)}


def test_the_benchmark_comes_alone_and_maintainers_lists_what_is_new(plain):
    entry = "AUDIT\nF:\tinclude/linux/audit.h\n%sF:\tkernel/audit*\nF:\tlib/*audit.c\n%sK:\tx\n"
    write(plain, {"MAINTAINERS": entry % ("", "")})
    assert auditperf("apply", plain, "--selftest", "audit", "--module", "--no-compile") == 0
    assert [path.name for path in plain.glob("tools/testing/selftests/audit*")] == ["audit"]
    new = ("F:\tkernel/Kconfig.audit_benchmark\n", "F:\ttools/testing/selftests/audit/\n")
    assert (plain / "MAINTAINERS").read_text() == entry % new


def start(*arguments, code="", **options):
    program = f"import sys\nfrom auditperf import cli\n{code}\nsys.exit(cli.main(sys.argv[1:]))"
    command = [sys.executable, "-B", "-c", program, "apply", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)


def standing(tree):
    git = Repository(tree).git
    return snapshot(tree), (tree / ".git").exists() and git("status", "--porcelain=2", "--branch")


def test_a_full_disk_leaves_apply_and_undo_undone(tree, tmp_path):
    # It packs well, so git can store it and only the working file is too large.
    big = {"kernel/fork.c": "int fork;\n" + "\n" * 200_000}
    step = {"kernel/auditsc.c": ("line5;", "five;"), "kernel/new/audit.c": "int new;\n"}
    grow, shrink = step | big, step | {"kernel/fork.c": FILES["kernel/fork.c"]}
    # Only the tree's disk is full: the limit starts where the tree is about to be written.
    limit = (
        "import resource\nfrom auditperf.series import writing\nprepare = writing._prepare\n"
        "def limited(*a):\n resource.setrlimit(resource.RLIMIT_FSIZE, (100_000,) * 2)\n"
        " prepare(*a)\nwriting._prepare = limited"
    )
    for arguments in (("--series", make_series(tmp_path / "grow", grow)), ("--undo",)):
        if arguments == ("--undo",):
            write(tree, big)
            edit(tree, "line1;", "one;")
            patches = make_series(tmp_path / "shrink", shrink, start=big)
            assert auditperf("apply", tree, "--series", patches, "--no-compile") == 0
        before = standing(tree)
        child = start(tree, *arguments, "--no-compile", code=limit)
        assert b"fork.c: File too large" in child.communicate()[0]
        assert (child.returncode, standing(tree)) == (1, before)
    assert auditperf("apply", tree, "--undo") == 0
    assert (tree / "kernel/fork.c").read_text() == big["kernel/fork.c"]


def test_an_apply_that_is_killed_half_way_is_named_and_undone(tree, patches, capsys):
    before = standing(tree)
    kill = (
        "import os, pathlib\nreplace = pathlib.Path.replace\n"
        "pathlib.Path.replace = lambda a, b: os._exit(9) if b.name == 'audit.c' else replace(a, b)"
    )
    child = start(tree, "--series", patches, "--no-compile", code=kill)
    child.communicate()
    assert (child.returncode, "five" in (tree / "kernel/auditsc.c").read_text()) == (9, True)
    assert auditperf("apply", tree, "--series", patches) == 1
    assert "cut short" in capsys.readouterr().err
    (tree / ".git/index.lock").unlink(missing_ok=True)
    assert auditperf("apply", tree, "--undo") == 0
    assert standing(tree) == before


def test_a_second_apply_waits_for_the_first(plain, patches):
    with writing.locked(plain):
        child = start(plain, "--series", patches)
        assert b"waiting for another run" in child.stdout.readline()
        writing.write(plain, plan.best(plain, str(patches)).files)
    assert b"nothing to do" in child.communicate()[0]


def test_the_umask_and_the_locale_change_nothing(tmp_path, plain):
    patches = make_series(tmp_path / "s", {"kernel/new/audit.c": "/* é */\n"})
    substitute(next(patches.glob("0001*")), "Because", "Zoë says")
    repository, ascii_only = Repository.create(plain, "base"), {"PYTHONCOERCECLOCALE": "0"}
    env = os.environ | ascii_only | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    (plain / "kernel").chmod(0o755)
    child = start(plain, "--series", patches, "--no-compile", env=env, umask=0o077)
    assert b"applied 1 of 1" in child.communicate()[0]
    modes = [(plain / name).stat().st_mode & 0o777 for name in ("kernel/new", "kernel/new/audit.c")]
    assert modes == [0o755, 0o644]
    assert "Zoë says" in repository.git("log", "-1")


@pytest.mark.parametrize(
    "damage",
    [b"", b"[]", b"\xff", {"before": 1}, {"after": {}}, {"before": "-x"}, {"name": None}],
)
def test_a_damaged_record_is_named(tree, patches, capsys, damage):
    assert auditperf("apply", tree, "--series", patches, "--no-compile") == 0
    (record,) = tree.glob("**/1/record.json")
    if isinstance(damage, dict):
        damage = json.dumps(json.loads(record.read_bytes()) | damage).encode()
    record.write_bytes(damage)
    before = snapshot(tree)
    assert f"{record} is damaged" in failure(capsys, "apply", tree, "--undo")[0]
    assert snapshot(tree) == before


# Like kbuild, it builds in O= and refuses to if the source has been configured.
KBUILD = """
defconfig olddefconfig prepare:
	test ! -e .config && test ! -e include/config
	test -e $(O)/.config || echo CONFIG_AUDITSYSCALL=y >$(O)/.config
%.o: %.c
	mkdir -p $(O)/$(@D) && gcc -c -o $(O)/$@ $<
"""


@pytest.mark.parametrize(
    ("stock", "new", "status", "said"),
    [
        ("", "int five;", 0, "compiled auditsc.o with the tree's .config"),
        ("", "int five = missing;", 1, "kernel/auditsc.c:5:12: error: 'missing' undeclared"),
        ("", "#warning five", 0, "-Werror:\n  kernel/auditsc.c:5:2: warning: #warning five"),
        ("#warning old\n", "int five;", 0, "with the tree's .config\nCRCs: 0 of 0"),
        ("broken", "int five;", 0, "NOT COMPILED: the unpatched tree does not compile here"),
    ],
)
def test_it_compiles_first_and_leaves_no_trace(tmp_path, plain, capsys, stock, new, status, said):
    built = {".config": "CONFIG_AUDITSYSCALL=y\n", "include/config/auto.conf": ""}
    write(plain, {"Makefile": FILES["Makefile"] + KBUILD, "kernel/auditsc.c": AUDITSC + stock})
    before = snapshot(write(plain, built))
    patches = make_series(tmp_path / "s", {"kernel/auditsc.c": ("int line5;", new)})
    assert auditperf("apply", plain, "--series", patches) == status
    assert said in "".join(capsys.readouterr())
    if not status:
        assert auditperf("apply", plain, "--undo") == 0
    assert snapshot(plain) == before


def test_a_c_file_that_another_includes_is_compiled_as_part_of_that(tmp_path, plain, capsys):
    write(plain, {"Makefile": FILES["Makefile"] + KBUILD})
    part = {"kernel/audit_test.c": "int size = sizeof(line1);\n"}
    whole = {"kernel/auditsc.c": AUDITSC + '#include "audit_test.c"\n'}
    steps = (part | whole, {"kernel/audit.h": "\n"}, {"kernel/audit_test.c": ("size ", "bytes ")})
    patches = make_series(tmp_path / "s", *steps)
    for count, compiled in enumerate(("auditsc.o", "auditfilter.o, auditsc.o", "auditsc.o"), 1):
        assert auditperf("apply", plain, "--series", f"{patches}/{count}") == 0
        assert f"\ncompiled {compiled} with defconfig" in capsys.readouterr().out


def test_a_script_that_a_source_package_left_unexecutable_still_runs(plain, patches, capsys):
    makefile = FILES["Makefile"] + KBUILD.replace("\ttest !", "\tscripts/new.sh && test !", 1)
    before = snapshot(write(plain, {"Makefile": makefile, "scripts/new.sh": "#!/bin/sh\n"}))
    assert auditperf("apply", plain, "--series", patches, "--dry-run") == 0
    assert "\ncompiled auditsc.o" in capsys.readouterr().out
    assert snapshot(plain) == before


def test_a_tree_that_cannot_be_configured_is_said_not_to_be_compiled(plain, patches, capsys):
    assert auditperf("apply", plain, "--series", patches, "--dry-run") == 0
    assert "NOT COMPILED: the tree could not be prepared here" in capsys.readouterr().out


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
    assert "is in format 2" in capsys.readouterr().err


def test_a_build_of_the_users_tree_lists_a_loose_hunk_once(plain, patches, capsys):
    steps = load("5.10", str(patches)).patches
    plan.patched_files(plain, steps)
    assert capsys.readouterr().err == ""
    edit(plain, "int line1;", "int line0;\nint line1;")
    edit(plain, "int line33;", "#pragma mine")
    plan.patched_files(plain, steps)
    plan.patched_files(plain, steps)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith('change 3" fits the tree: kernel/auditsc.c:31: hunk 1 has other context')


def test_a_build_of_the_users_tree_skips_what_it_has(plain, patches):
    steps = load("5.10", str(patches)).patches
    edit(plain, "int line30;", "int thirty;")
    assert plan.patched_files(plain, steps)["kernel/auditsc.c"].count(b"thirty") == 1
    edit(plain, "int line5;", "int mine;")
    with pytest.raises(Error, match="finds `int mine;`"):
        plan.patched_files(plain, steps)
