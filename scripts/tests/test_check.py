import pytest

from auditperf.bench import store
from auditperf.core import data, hostcheck
from auditperf.core.errors import Error
from auditperf.kernel import checking, compiling
from auditperf.series import catalog, editing, sources
from auditperf.series.git import Repository
from tiny_kernel import auditperf, make_series, make_tree, substitute

WRONG = """
int audit_undeclared(int __user *from)
{
    return *from;
}
"""


def test_only_warnings_that_the_baseline_lacks_are_new():
    old = ["a.c:10:2: warning: x", "a.c:20:2: warning: y", "kernel/audit_benchmark.c:1: warning: z"]
    assert compiling.new_warnings(old, ["a.c:15:2: warning: x"]) == []
    twice = ["a.c:15:2: warning: x", "a.c:99:2: warning: x"]
    assert compiling.new_warnings(old, twice) == twice
    assert compiling.new_warnings(old, ["b.c:20:2: warning: y"]) == ["b.c:20:2: warning: y"]
    assert compiling.new_warnings(old, old) == old[2:]


def test_a_header_affects_every_audit_object(tmp_path):
    steps = ({"kernel/audit_new.c": "int a;\n"}, {"kernel/audit.h": "int b;\n"})
    first, second = catalog.load("5.10", str(make_series(tmp_path / "s", *steps))).steps
    tree = make_tree(tmp_path / "linux")
    assert compiling.affected(first, tree) == ["kernel/audit_new.o"]
    assert compiling.affected(second, tree) == [
        f"kernel/{name}.o" for name in ("audit_new", "auditfilter", "auditsc")
    ]


def test_a_patch_that_git_am_refuses_fails(tmp_path):
    path = make_series(tmp_path / "s", {"kernel/fork.c": "int spoon;\n"})
    tree, chosen = make_tree(tmp_path / "linux"), catalog.load("5.10", str(path))
    assert not checking.applies(tree, chosen).problems
    text = chosen.patches[0].path.read_text()
    chosen.patches[0].path.write_text(text[text.index("--- a/") :])
    assert "git am refused" in checking.applies(tree, chosen).problems[0]


def test_a_sparse_that_cannot_read_the_tree_is_a_failure(tmp_path, monkeypatch):
    def warnings(self, step, only):
        return ["compiler.h:1:1: error: Expected ; at end"] if "C=1" in self.flags else []

    monkeypatch.setattr(compiling.Compilation, "warnings", warnings)
    source = sources.Source("5.10", "", str(make_tree(tmp_path / "linux")))
    patches = make_series(tmp_path / "s", {"kernel/fork.c": "int spoon;\n"})
    stale, *others = checking.warnings(source, catalog.load("5.10", str(patches)), "true")
    assert "too old" in stale.problems[0]
    assert {finding.check for finding in others} == {"W=1"}


@pytest.mark.guest
@pytest.mark.parametrize("base", sources.bases())
def test_every_series_round_trips(base, tmp_path):
    for name in catalog.names(base):
        chosen, tree = catalog.load(base, name), tmp_path / name
        assert not checking.applies(sources.get(base).path, chosen).problems
        editing.edit(sources.get(base), chosen, tree, sparse=True)
        if name == "all":
            with pytest.raises(Error, match="only lists other series"):
                editing.save(tree)
            continue
        editing.save(tree, saved := tmp_path / f"saved-{name}")
        for path in saved.iterdir():
            assert path.read_text() == (chosen.path / path.name).read_text()


@pytest.mark.guest
def test_an_export_with_the_selftests_is_clean(tmp_path):
    assert auditperf("export", "--series", "tuning", tmp_path / "out") == 0


@pytest.mark.guest
def test_the_studys_export_is_clean_and_has_only_the_benchmark(tmp_path):
    options = ("--base", "5.10", "--series", "tuning", "--module", "--selftest", "audit")
    assert auditperf("export", *options, tmp_path / "out") == 0
    files = {name for p in catalog.load("5.10", str(tmp_path / "out")).patches for name in p.files}
    assert {"kernel/audit_benchmark.c", "tools/testing/selftests/audit/audit_bench.c"} < files
    assert not [name for name in files if "audit_records" in name]
    for patch in catalog.load("5.10", str(tmp_path / "out")).patches:
        assert "\nAssisted-by: LLM\n---\n" in patch.path.read_text()


@pytest.mark.guest
def test_names_is_exported_with_its_figures_and_all_is_not(tmp_path, capsys):
    # Any counts will do here, so those of `all` stand in for a run of `names`.
    step, stored = catalog.step("7.3", "names"), data.RESULTS / "bench/7.3/calls.samples.json"
    measured = store.load(stored).step_names[-1]
    (tmp_path / stored.name).write_text(stored.read_text().replace(measured, step.name))
    counts = store.load(tmp_path / stored.name)
    (names,) = (kernel for kernel in counts.kernels if kernel["step"] == step.name)
    names["patches"] = step.digest
    store.save(counts, tmp_path / "results")
    options = ("--series", "names", "--no-selftests", "--results", tmp_path / "results")
    assert auditperf("export", *options, tmp_path / "out") == 0
    assert "stat-watched" in (tmp_path / "out" / catalog.COVER).read_text()
    assert auditperf("export", "--series", "all", tmp_path / "all") == 1
    assert "export index and names and records one by one" in capsys.readouterr().err


@pytest.mark.guest
def test_tuning_is_clean():
    assert auditperf("check", "--base", "5.10", "--series", "tuning") == 0


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize("base", sources.bases())
def test_index_is_clean_and_portable(base):
    if base == "7.3" and hostcheck.newest("clang")[1] < "clang-17":
        pytest.skip("7.3 needs clang-17 or later")
    sparse = ["--no-sparse"] * (base == "7.3")  # few distributions have one that reads 7.3
    assert auditperf("check", "--base", base, "--series", "index", "--portability", *sparse) == 0


@pytest.mark.guest
def test_each_tool_catches_a_wrong_patch(tmp_path, capsys):
    tree, path = tmp_path / "tree", tmp_path / "wrong"
    assert auditperf("edit", "--base", "5.10", "--series", path, "--new", "--sparse", tree) == 0
    last = "device_initcall(audit_fsnotify_init);\n"
    substitute(tree / "kernel/audit_fsnotify.c", last, last + WRONG)
    Repository(tree).commit("audit: be wrong\n\nIn three ways.", "--date=2026-01-01T00:00:00Z")
    assert auditperf("save", tree) == 0
    assert auditperf("check", "--base", "5.10", "--series", path) == 1
    out = capsys.readouterr().out
    for complaint in ("LEADING_SPACE", "no previous prototype", "dereference of noderef"):
        assert complaint in out
