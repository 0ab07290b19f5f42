"""apply on real kernel files, and so with the real cache."""

import difflib
import re

import pytest

from auditperf import sources
from auditperf.series import load
from auditperf.trees import editing, plan
from auditperf.trees.git import copy_files
from tiny_kernel import auditperf, substitute


def unlike(one, other):
    lines = difflib.unified_diff(one.decode().split("\n"), other.decode().split("\n"), n=0)
    return sorted(line for line in lines if line[0] in "+-" and line[1:].strip())


@pytest.mark.guest
@pytest.mark.parametrize("base", ["7.3", pytest.param("6.12", marks=pytest.mark.long)])
def test_both_series_go_onto_a_uek_style_tree(base, tmp_path):
    pristine, index = sources.get(base).path, load(base, "index").patches
    copy_files(pristine, ["Makefile", *editing.sparse_files(pristine, index)], tmp_path / "uek")
    tree, name = tmp_path / "uek", "kernel/auditsc.c"
    assert auditperf("apply", tree, "--series", "peer-uek") == 0
    # UEK itself has the pragmas right up against the function.
    (pragma,) = re.findall(r"#pragma GCC optimize.*\n", (tree / name).read_text())
    function = "static void audit_filter_syscall("
    for old, new in ((pragma, ""), (function, pragma + function), ("\n\n#pragma", "\n#pragma")):
        substitute(tree / name, old, new)

    tuning = plan.best(tree, "tuning").changes
    assert [change.status for change in tuning] == ["already present", "applies"]
    planned = plan.best(tree, "index")
    assert (planned.base, {change.status for change in planned.changes}) == (base, {"applies"})
    # Fuzz has put no hunk elsewhere: what sets the tree apart is still only UEK's changes.
    assert unlike(plan.patched_files(pristine, index)[name], planned.files[name]) == unlike(
        (pristine / name).read_bytes(), (tree / name).read_bytes()
    )
