"""apply on real kernel files, and so with the real cache."""

import difflib
import re

import pytest

from auditperf import cli
from auditperf.source import plan, series, sources
from auditperf.trees import checking, editing, writing
from auditperf.trees.compiling import Compilation
from auditperf.trees.git import copy_files
from tiny_kernel import auditperf, substitute

pytestmark = pytest.mark.guest
OURS = [(b, n) for b in sources.bases() for n in series.names(b) if not n.startswith("peer-")]


def extract(base, tree):
    pristine, index = sources.get(base).path, series.load(base, "index").patches
    copy_files(pristine, ["Makefile", *editing.sparse_files(pristine, index)], tree)
    return tree


def unlike(one, other):
    lines = difflib.unified_diff(one.decode().split("\n"), other.decode().split("\n"), n=0)
    return sorted(line for line in lines if line[0] in "+-" and line[1:].strip())


@pytest.mark.parametrize(("base", "name"), OURS)
def test_each_series_applies_and_compiles_on_each_base(base, name):
    source = sources.get(base)
    planned = plan.best(source.path, name, fuzz=0)
    assert (planned.base, {change.status for change in planned.changes}) == (base, {"applies"})
    # It raises if an object does not compile, and is cached by content.
    found = Compilation(source, checking.PROFILE, ["W=1"]).warnings(series.step(base, name))
    assert [line for line in found if "error:" in line] == []


@pytest.mark.parametrize("base", ["6.12", pytest.param("5.10", marks=pytest.mark.long)])
def test_the_series_stack_in_either_order(base, tmp_path):
    results = []
    for order in (("tuning", "index"), ("index", "tuning")):
        tree = extract(base, tmp_path / order[0])
        for name in order:
            planned = plan.best(tree, name)
            assert {change.status for change in planned.changes} == {"applies"}
            writing.write(tree, planned.files)
        results.append(sorted((tree / "kernel/auditsc.c").read_text().splitlines()))
    assert results[0] == results[1]


def test_the_shipped_rule_refuses_another_way_to_remove_a_rule(tmp_path):
    tree = extract("7.3", tmp_path / "linux")
    path = tree / "kernel/audit_fsnotify.c"
    lines = path.read_text().count("\n")
    with path.open("a") as file:
        file.write("void purge(struct audit_entry *e)\n{\n\tlist_del_rcu(&e->list);\n}\n")
    (refusal,) = plan.best(tree, "index").having(plan.Status.CONFLICTS)
    (detail,) = refusal.details
    assert detail.startswith(f"kernel/{path.name}:{lines + 3}: list_del_rcu() on a rule in purge()")


@pytest.mark.parametrize("base", ["7.3", pytest.param("6.12", marks=pytest.mark.long)])
def test_both_series_go_onto_a_uek_style_tree(base, tmp_path):
    pristine, index = sources.get(base).path, series.load(base, "index").patches
    tree, name = extract(base, tmp_path / "uek"), "kernel/auditsc.c"
    assert auditperf("apply", tree, "--series", "peer-uek", "--no-compile") == 0
    # UEK itself has the pragmas right up against the function.
    (pragma,) = re.findall(r"#pragma GCC optimize.*\n", (tree / name).read_text())
    function = "static void audit_filter_syscall("
    for old, new in ((pragma, ""), (function, pragma + function), ("\n\n#pragma", "\n#pragma")):
        substitute(tree / name, old, new)

    tuning = plan.best(tree, "tuning").changes
    assert [change.status for change in tuning] == ["already present", "applies"]
    planned = plan.best(tree, "index")
    assert (planned.base, {change.status for change in planned.changes}) == (base, {"applies"})
    # No hunk went elsewhere: what sets the tree apart is still only UEK's changes.
    assert unlike(plan.patched_files(pristine, index)[name], planned.files[name]) == unlike(
        (pristine / name).read_bytes(), (tree / name).read_bytes()
    )
    writing.write(tree, planned.files)
    tuning = plan.best(tree, "tuning")
    assert [change.status for change in tuning.changes] == ["already present", "applies"]


def test_a_source_with_no_base_takes_the_base_that_fits(tmp_path, capsys):
    tree = extract("7.3", tmp_path / "linux")
    assert cli.main(["build", "--source", str(tree), "--step", "tuning/3"]) == 1
    assert "tuning has 2 patches on 7.3" in capsys.readouterr().err
