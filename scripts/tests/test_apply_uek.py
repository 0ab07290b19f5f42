"""apply on real kernel files, and so with the real cache."""

import difflib
import itertools
import re
import shutil

import pytest

from auditperf import cli
from auditperf.core.errors import Error
from auditperf.kernel import checking, compiling
from auditperf.kernel.compiling import Compilation
from auditperf.series import catalog, editing, plan, sources, writing
from auditperf.series.git import copy_files
from tiny_kernel import auditperf, substitute, write

pytestmark = pytest.mark.guest
HEADER = "include/linux/fs.h"
OURS = [(b, n) for b in sources.bases() for n in catalog.names(b) if not n.startswith("peer-")]


def extract(base, tree):
    pristine = sources.get(base).path
    patches = tuple(p for name in catalog.names(base) for p in catalog.load(base, name).patches)
    copy_files(pristine, ["Makefile", HEADER, *editing.sparse_files(pristine, patches)], tree)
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
    found = Compilation(source, checking.PROFILE, ["W=1"]).warnings(catalog.step(base, name))
    assert [line for line in found if "error:" in line] == []


@pytest.mark.long
@pytest.mark.parametrize(("base", "name"), OURS)
def test_the_trial_that_apply_makes_compiles_each_series_on_each_base(base, name):
    tree = sources.get(base).path
    trial = compiling.compile_touched(tree, plan.best(tree, name).files, compiling.Toolchain())
    assert trial.compiled.startswith("compiled ")
    assert trial.comparison.before


@pytest.mark.parametrize("base", sources.bases())
def test_a_base_that_differs_a_little_still_takes_all_of_its_own_patches(base, tmp_path):
    tree, patches = extract(base, tmp_path / "linux"), catalog.load(base, "all").patches
    neighbour = ("audit.o auditfilter.o\n", "audit.o auditfilter.o\nobj-y += vendor.o\n")
    expected = plan.exact_files(tree, patches)
    substitute(tree / "kernel/Makefile", *neighbour)
    planned = plan.best(tree, "all", base)
    assert {change.status for change in planned.changes} == {"applies"}
    assert any(change.details for change in planned.changes)
    assert {name for name in expected if planned.files[name] != expected[name]} == {
        "kernel/Makefile"
    }


def usual(*bases):
    return [b if b in bases else pytest.param(b, marks=pytest.mark.long) for b in sources.bases()]


def contents(tree):
    return {str(p.relative_to(tree)): p.read_bytes() for p in tree.rglob("*") if p.is_file()}


def lines(tree):
    """Two series that each add a declaration in one place may leave those in either order."""
    return {name: sorted(content.splitlines()) for name, content in contents(tree).items()}


@pytest.mark.parametrize("base", usual("5.10", "7.3"))
def test_the_series_stack_in_every_order(base, tmp_path):
    """Each set of series gives one tree, whichever came last. So every order gives that tree."""
    names = [name for each, name in OURS if each == base and name != "all"]
    trees = {frozenset(): extract(base, tmp_path / "stock")}
    for count in range(len(names)):
        for had in map(frozenset, itertools.combinations(names, count)):
            for name in set(names) - had:
                planned = plan.best(trees[had], name, base)
                assert {change.status for change in planned.changes} == {"applies"}, (had, name)
                tree = shutil.copytree(trees[had], tmp_path / "+".join([*sorted(had), name]))
                writing.write(tree, planned.files)
                assert lines(trees.setdefault(had | {name}, tree)) == lines(tree), (had, name)
    for name in names:
        planned = plan.best(trees[frozenset(names)], name, base)
        assert {change.status for change in planned.changes} == {"already present"}, name
    if "all" in catalog.names(base):
        for had in map(frozenset, (["index", "records"], ["names"], ["records", "tuning"])):
            planned = plan.best(trees[had], "all", base)
            assert not planned.having(plan.Status.CONFLICTS), had
            whole = trees[had | {"index", "names", "records"}]
            added = {name: sorted(text.splitlines()) for name, text in planned.files.items()}
            assert lines(trees[had]) | added == lines(whole), had


FUNCTION = "void vendor(%s)\n{\n\t%s;\n}\n"
UNHOOKED = {
    "pwd": FUNCTION % ("struct fs_struct *f, struct path *p", "f->pwd = *p"),
    "mount": FUNCTION % ("struct vfsmount *m", "current->fs->pwd.mnt = m"),
    "address": FUNCTION % ("void", "move_path(&current->fs->pwd)"),
    "late": FUNCTION % ("void", "fs->pwd = p;\n\tfs_recall_borrowers(fs)"),
    "maybe": FUNCTION % ("void", "if (a)\n\t\tfs_recall_borrowers(fs);\n\tfs->pwd = p"),
    "fs": FUNCTION % ("struct fs_struct *f", "current->fs = f"),
    "task": FUNCTION % ("struct task_struct *t", "WRITE_ONCE(t->fs, NULL)"),
    "macro": "#define ENTER(f) (current->fs = (f))\n",
    "handler": FUNCTION % ("const struct xattr_handler *h", "h->set(h, name)"),
    "ext4": FUNCTION % ("void", "ext4_xattr_set(inode, EXT4_XATTR_INDEX_SECURITY, name)"),
    "tmpfs": FUNCTION % ("void", "simple_xattr_set(&SHMEM_I(inode)->xattrs, name)"),
    "number": FUNCTION % ("void", "inode->i_opflags |= 0x8000"),
    "unknown": FUNCTION % ("void", "inode->i_opflags |= VENDOR_FLAG"),
    "bit": "#define IOP_VENDOR BIT(15) /* in i_opflags */\n",
}
HARMLESS = {
    "hooked": FUNCTION % ("void", "fs_recall_borrowers(fs);\n\tfs->pwd = p"),
    "reader": FUNCTION % ("void", "path_get(&current->fs->pwd)"),
    "codec": FUNCTION % ("struct codec *c", "c->fs = 48000;\n\tc->pwd = 1"),
    "comment": "/* current->fs = f; inode->i_opflags |= 0x8000; */\n",
    "user": FUNCTION % ("void", "ext4_xattr_set(inode, EXT4_XATTR_INDEX_USER, name)"),
    "free": "#define IOP_FREE 0x0800\n" + FUNCTION % ("void", "inode->i_opflags |= IOP_FREE"),
}


@pytest.mark.parametrize("name", ["names", "all", "a copy"])
def test_names_refuses_a_tree_that_goes_behind_its_back(tmp_path, name):
    tree = extract("7.3", tmp_path / "linux")
    if name == "a copy":
        name = str(shutil.copytree(catalog.load("7.3", "names").path, tmp_path / "mine"))
    write(tree, {f"drivers/{file}.c": text for file, text in HARMLESS.items()})
    assert not plan.best(tree, name).having(plan.Status.CONFLICTS)

    write(tree, {f"drivers/{file}.c": text for file, text in UNHOOKED.items()})
    substitute(tree / HEADER, "#define IOP_LOOKUP", "#define IOP_VENDOR 0x8000\n#define IOP_LOOKUP")
    (refusal,) = plan.best(tree, name).having(plan.Status.CONFLICTS)
    files = sorted(detail.partition(":")[0] for detail in refusal.details)
    assert files == sorted([HEADER, *(f"drivers/{file}.c" for file in UNHOOKED)])
    with pytest.raises(Error, match=r"pwd.c:3: vendor\(\) changes a working directory without"):
        plan.patched_files(tree, catalog.step("7.3", name).patches)


@pytest.mark.parametrize("hook", ["fs_recall_borrowers", "inode_expect_xattr", "audit_index_del"])
def test_a_port_that_has_lost_a_hook_is_refused(tmp_path, hook):
    tree, port = extract("7.3", tmp_path / "linux"), tmp_path / "port"
    port.mkdir()
    patches = catalog.load("7.3", "all").patches
    text = "".join(patch.path.read_text() for patch in patches)
    (port / "series").write_text("".join(f"{n}.patch\n" for n in range(len(patches))))
    assert f"\t{hook}(" in text
    for number, patch in enumerate(patches):
        lost = patch.path.read_text().replace(f"\t{hook}(", "\tforgotten(")
        (port / f"{number}.patch").write_text(lost)
    (refusal,) = plan.best(tree, str(port)).having(plan.Status.CONFLICTS)
    assert all(hook in detail for detail in refusal.details)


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
    pristine, index = sources.get(base).path, catalog.load(base, "index").patches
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
