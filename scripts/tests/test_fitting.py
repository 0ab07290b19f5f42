"""Each kind of difference that the applier must get past, and each that it must refuse."""

import pytest

from auditperf.core import data
from auditperf.core.errors import Error
from auditperf.series import catalog, plan
from tiny_kernel import make_series, make_tree, private_cache, substitute  # noqa: F401

FILE = "kernel/auditsc.c"
STOCK = """\
static int count(struct audit_entry *e, unsigned int n)
{
	u64 key = hash(e->ino);

	if (e->state == AUDIT_BUILD_CONTEXT)
		n += weigh(e, key,
			OLD_SCALE);
	return n;
}

static void drop(struct audit_entry *e)
{
	struct audit_tree *tree = e->tree;

	mutex_lock(&mutex);
	report(tree, OLD_REASON);
	tree->users = 0;
	list_del_rcu(&e->list);
	mutex_unlock(&mutex);
	forget(tree);
}
"""
UNLINK = "\tlist_del_rcu(&e->list);\n"
HOOK = (UNLINK, f"\tindex_del(e);\n{UNLINK}")
RULE = """\
files = "kernel/audit*.c"
type = "audit_entry"
member = "list"
[[sites]]
file = "kernel/auditsc.c"
function = "drop"
call = "list_del_rcu"
hook = "index_del"
"""


def changed(text, *pairs):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    made = {}

    def make(edit):
        if edit not in made:
            path = tmp_path_factory.mktemp("series") / "s"
            made[edit] = str(make_series(path, {FILE: edit}, start={FILE: STOCK}))
        return made[edit]

    return make


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "PATCHES", tmp_path / "patches")

    def ship(base, stock, *steps):
        path = make_series(data.PATCHES / base / "s", *steps, start={FILE: stock})
        (data.PATCHES / base / "base.toml").touch()
        return path

    return ship


def result(tmp_path, name, theirs, others=None):
    planned = plan.best(make_tree(tmp_path / "linux", {FILE: theirs} | (others or {})), name)
    assert {change.status for change in planned.changes} == {"applies"}, planned.account()
    return planned.files[FILE].decode()


def refusal(tmp_path, name, theirs, others=None):
    planned = plan.best(make_tree(tmp_path / "linux", {FILE: theirs} | (others or {})), name)
    assert planned.having(plan.Status.CONFLICTS)
    return planned.account()


@pytest.mark.parametrize(
    "differences",
    [
        [("report(tree, OLD_REASON)", "report(tree,\n\t       OLD_REASON)")],
        [("\ttree->users = 0;", "\t/* nobody is left */\n\ttree->users  =  0; /* at all */")],
        [("OLD_REASON", "NEW_REASON"), ("\ttree->users = 0;\n", "")],
        [("\ttree->users = 0;\n", "\ttree->users = 0;\n\tif (vendor)\n\t\tnote(tree);\n\n")],
        [("\ttree->users = 0;\n", ""), ("\tforget(", "\ttree->users = 0;\n\tforget(")],
        [(UNLINK, f"{UNLINK}\tsynchronize_rcu();\n")],
    ],
    ids=["wrapping", "comments", "constant", "new code", "moved code", "grace period"],
)
def test_a_hook_stays_with_its_anchor(tmp_path, patches, differences):
    theirs = changed(STOCK, *differences)
    done = result(tmp_path, patches(HOOK), theirs)
    assert done == changed(theirs, HOOK)
    again = plan.best(make_tree(tmp_path / "again", {FILE: done}), patches(HOOK))
    assert [change.status for change in again.changes] == ["already present"]


def test_a_hook_follows_its_anchor_into_a_block(tmp_path, patches):
    theirs = changed(STOCK, (UNLINK, f"\tif (linked) {{\n\t{UNLINK}\t}}\n"))
    assert f"{{\n\t\tindex_del(e);\n\t{UNLINK}" in result(tmp_path, patches(HOOK), theirs)


@pytest.mark.parametrize(
    ("differences", "why"),
    [
        ([("void drop(", "void other(")], "there is no drop in this file"),
        (
            [(UNLINK, "\thlist_del_init(&e->node);\n")],
            ":18: hunk 1: expects `list_del_rcu(&e->list);` in drop, finds `hlist_del_init(",
        ),
        ([(UNLINK, f"\tif (linked)\n\t{UNLINK}")], "puts its anchor under a condition"),
        ([(UNLINK, f"\tone();\n{UNLINK}\ttwo();\n{UNLINK}\tthree();\n")], "is there 2 times"),
        (
            [("\tmutex_lock(&mutex);\n", ""), (UNLINK, f"{UNLINK}\tmutex_lock(&mutex);\n")],
            "it belongs after `mutex_lock(&mutex);`, which has moved",
        ),
    ],
    ids=["function", "anchor", "no braces", "twice", "lock"],
)
def test_a_hook_with_no_sure_place_is_refused(tmp_path, patches, differences, why):
    assert why in refusal(tmp_path, patches(HOOK), changed(STOCK, *differences))


def test_a_copy_of_the_context_in_another_function_is_not_used(tmp_path, patches):
    copy = STOCK[STOCK.index("static void drop") :].replace("drop", "copy")
    theirs = changed(STOCK, ("users = 0", "users = 1"))
    assert result(tmp_path, patches(HOOK), copy + theirs) == copy + changed(theirs, HOOK)


def test_new_lines_that_belong_to_neither_side_do_not_cross_a_way_out(tmp_path, patches):
    edit = ("\ttree->users", "\ttick();\n\ttree->users")
    theirs = changed(STOCK, ("\ttree->users", "\tif (busy)\n\t\treturn;\n\ttree->users"))
    assert "could belong before or after" in refusal(tmp_path, patches(edit), theirs)


def test_new_lines_do_not_come_between_an_if_and_its_else(tmp_path, patches):
    edit = ("OLD_SCALE);\n", "OLD_SCALE);\n\ttick(key);\n\n")
    theirs = changed(STOCK, ("\treturn n;", "\telse\n\t\tn--;\n\treturn total;"))
    assert "would part an `else`" in refusal(tmp_path, patches(edit), theirs)


def test_code_is_replaced_however_it_is_wrapped(tmp_path, patches):
    edit = ("n += weigh(e, key,\n\t\t\tOLD_SCALE);", "n += guess(e);")
    theirs = changed(STOCK, ("key,\n\t\t\tOLD_SCALE", "key, OLD_SCALE"), ("unsigned int", "u32"))
    assert result(tmp_path, patches(edit), theirs) == changed(STOCK, edit, ("unsigned int", "u32"))


def test_the_trees_types_are_kept_and_never_overwritten(tmp_path, patches):
    theirs = changed(STOCK, ("u64 key", "u32 key"))
    beside = ("hash(e->ino)", "quick_hash(e->ino)")
    assert result(tmp_path, patches(beside), theirs) == changed(theirs, beside)
    assert "finds `u32 key" in refusal(tmp_path, patches(("u64 key", "long key")), theirs)


def test_new_code_is_spelled_with_the_trees_names(tmp_path, patches):
    edit = ("\treturn n;", "\te->state = AUDIT_BUILD_CONTEXT;\n\treturn n;")
    rename = ("AUDIT_BUILD_CONTEXT", "AUDIT_STATE_BUILD")
    header = {"kernel/audit.h": "enum audit_state { AUDIT_STATE_BUILD };\n"}
    done = result(tmp_path, patches(edit), changed(STOCK, rename), header)
    assert done == changed(STOCK, edit, rename)


def test_each_function_takes_the_form_that_fits_it(tmp_path, shipped):
    count, drop = ("return n;", "return total;"), ("forget(tree)", "release(tree)")
    edits = (("return n;", "return n + 1;"), ("forget(tree)", "forget_now(tree)"))
    later = (("return total;", "return total + 1;"), ("release(tree)", "release_now(tree)"))
    shipped("5.10", STOCK, {FILE: changed(STOCK, *edits)})
    shipped("6.1", changed(STOCK, count, drop), {FILE: changed(STOCK, count, drop, *later)})
    theirs = changed(STOCK, drop)
    assert result(tmp_path, "s", theirs) == changed(theirs, edits[0], later[1])


def test_a_form_that_does_the_work_in_another_function_is_not_mixed_in(tmp_path, shipped):
    first, second = ("return n;", "return n + 1;"), ("forget(tree)", "forget_now(tree)")
    shipped("5.10", STOCK, {FILE: changed(STOCK, first, second)})
    other = changed(STOCK, ("forget(tree)", "release(tree)")) + "\nvoid third(void)\n{\n\tx();\n}\n"
    shipped("6.1", other, {FILE: changed(other, ("release(", "release_now("), ("x();", "y();"))})
    assert "forget(tree)" in refusal(tmp_path, "s", changed(STOCK, ("forget(", "release(")))


def test_a_build_with_the_default_base_takes_the_form_that_fits(tmp_path, shipped):
    upstream, ours = ("hash(e->ino)", "e->key"), ("forget(tree)", "forget_now(tree)")
    shipped("5.10", STOCK, {FILE: upstream}, {FILE: ours})
    newer = changed(STOCK, upstream, ("forget(", "release("))
    shipped("6.12", newer, {FILE: ("release(", "release_now(")})
    tree = make_tree(tmp_path / "linux", {FILE: newer})
    first, second = catalog.load("5.10", "s").steps
    assert plan.patched_files(tree, first.patches) == {}
    assert b"release_now(" in plan.patched_files(tree, second.patches)[FILE]


def test_a_hook_and_its_check_follow_a_function_that_is_renamed(tmp_path, shipped):
    shipped("5.10", STOCK.replace("drop", "update_lsm_rule"), {FILE: HOOK})
    (data.PATCHES / "s.sites.toml").write_text(RULE.replace("drop", "update_lsm_rule"))
    theirs = STOCK.replace("drop", "update_lsm_rules")
    telling = {"kernel/auditfilter.c": "int update_lsm_rules(void);\n"}
    assert result(tmp_path, "s", theirs, telling) == changed(theirs, HOOK)


@pytest.mark.parametrize(("field", "added"), [("skb_list", "skb_list"), ("skb", "skb")])
def test_a_feature_of_the_tree_picks_the_form_where_both_would_fit(tmp_path, shipped, field, added):
    for base, word in (("5.10", "skb"), ("7.3", "skb_list")):
        shipped(base, STOCK, {FILE: ("\tforget(", f"\tpurge(ab->{word});\n\tforget(")})
    theirs = changed(STOCK, ("users = 0", "users = 1"))
    tree = make_tree(tmp_path / "linux", {FILE: theirs, "kernel/audit.c": f"int {field};\n"})
    for base in ("5.10", "7.3"):
        assert f"purge(ab->{added});" in plan.best(tree, "s", base).files[FILE].decode()


def test_an_edit_follows_its_code_into_another_function(tmp_path, shipped):
    take = "\tif (!e->pwd)\n\t\tget(e);\n"
    shipped("5.10", f"void _audit_getcwd(void)\n{{\n{take}}}\n", {FILE: ("get(e)", "borrow(e)")})
    theirs = f"void audit_alloc_name(void)\n{{\n\tcount++;\n{take}\treturn;\n}}\n"
    assert result(tmp_path, "s", theirs) == theirs.replace("get(e)", "borrow(e)")
    assert "there is no _audit_getcwd" in refusal(tmp_path, "s", theirs.replace("audit_alloc", "x"))


@pytest.mark.parametrize("kind", ["#include <linux/%s.h>\n", "#define SB_I_%s 1\n"])
def test_an_include_or_a_flag_with_no_neighbour_left_joins_its_kind(tmp_path, shipped, kind):
    shipped("5.10", kind % "GONE" * 4, {FILE: kind % "GONE" * 4 + kind % "OURS"})
    rest = f"#ifdef X\n{kind % 'MAYBE'}#endif\n#define SB_OTHER 1\n\n{STOCK}"
    theirs = kind % "ONE" + kind % "TWO"
    assert result(tmp_path, "s", theirs + rest) == theirs + kind % "OURS" + rest


FIRST, SECOND = ("return n;", "return n + 1;"), ("forget(tree)", "forget_now(tree)")


def test_an_optional_patch_is_left_out_whole_with_what_builds_on_it(tmp_path, shipped, monkeypatch):
    both = {FILE: changed(STOCK, HOOK, ("u64 key", "u32 key"))}
    shipped("5.10", STOCK, both, {FILE: FIRST}, {FILE: SECOND})
    (data.PATCHES / "s.sites.toml").write_text(RULE)
    theirs = changed(STOCK, (UNLINK, "\thlist_del_init(&e->node);\n"))
    assert "conflicts" in refusal(tmp_path, "s", theirs)

    pieces = {"audit: change 1": [], "audit: change 2": ["audit: change 1"]}
    monkeypatch.setattr(plan, "pieces", lambda: pieces)
    planned = plan.best(tmp_path / "linux", "s")
    assert [change.status for change in planned.changes] == ["left as stock"] * 2 + ["applies"]
    assert "finds `hlist_del_init(" in planned.account()
    assert planned.files[FILE].decode() == changed(theirs, SECOND)
    assert plan.best(tmp_path / "linux", "s", fuzz=0).having(plan.Status.CONFLICTS)


def test_an_optional_patch_that_fits_is_still_refused_if_a_hook_is_missing(
    tmp_path, shipped, monkeypatch
):
    shipped("5.10", STOCK, {FILE: HOOK})
    (data.PATCHES / "s.sites.toml").write_text(RULE)
    monkeypatch.setattr(plan, "pieces", lambda: {"audit: change 1": []})
    other = {"kernel/audit_x.c": EXTRA % "list_del_rcu"}
    assert "no hook for" in refusal(tmp_path, "s", STOCK, other)


EXTRA = "void purge(struct audit_entry *victim)\n{\n\t%s(&victim->list);\n}\n"


@pytest.mark.parametrize(
    ("others", "why"),
    [
        (
            {"kernel/audit_x.c": EXTRA % "list_del_rcu"},
            "audit_x.c:3: list_del_rcu() on a rule in purge()",
        ),
        (
            {"kernel/audit_x.c": EXTRA % "list_move"},
            "audit_x.c:3: list_move() on a rule in purge()",
        ),
        (
            {FILE: changed(STOCK, ("\tforget(", f"{UNLINK}\tforget("))},
            "auditsc.c:20: list_del_rcu() on a rule in drop()",
        ),
    ],
)
def test_a_tree_that_unlinks_a_rule_elsewhere_is_refused(tmp_path, shipped, others, why):
    shipped("5.10", STOCK, {FILE: HOOK})
    (data.PATCHES / "s.sites.toml").write_text(RULE)
    unrelated = {"kernel/audit_x.c": EXTRA.replace("audit_entry", "audit_tree") % "list_del_rcu"}
    assert result(tmp_path, "s", STOCK, unrelated) == changed(STOCK, HOOK)
    assert why in refusal(tmp_path, "s", STOCK, others)
    with pytest.raises(Error, match="no hook for"):
        plan.patched_files(tmp_path / "linux", catalog.load("5.10", "s").patches)


@pytest.mark.parametrize(
    "edit",
    [
        ("\tforget(", "\tindex_del(e);\n\tforget("),
        (UNLINK, f"\tif (tree)\n\t\tindex_del(e);\n{UNLINK}"),
        (UNLINK, f"\tif (tree) {{\n\t\tindex_del(e);\n\t}}\n{UNLINK}"),
        (UNLINK, f"\tindex_del(tree);\n{UNLINK}"),
    ],
)
def test_a_misplaced_hook_is_found_whoever_placed_it(tmp_path, shipped, edit):
    shipped("5.10", STOCK, {FILE: edit})
    (data.PATCHES / "s.sites.toml").write_text(RULE)
    assert ":18: list_del_rcu() in drop() does not go with" in refusal(tmp_path, "s", STOCK)


def test_a_short_cut_may_not_skip_the_trees_own_code(tmp_path, shipped, monkeypatch):
    edit = ("\tforget(", "\tif (is_quiet(tree))\n\t\treturn;\n\tforget(")
    shipped("5.10", STOCK, {FILE: HOOK}, {FILE: edit})
    cut = f'file = "{FILE}"\nfunctions = ["drop"]\nmarker = "is_quiet"\nmay_skip = ["forget"]\n'
    (data.PATCHES / "s.sites.toml").write_text(f"{RULE}[[short_cuts]]\n{cut}")
    assert result(tmp_path, "s", STOCK) == changed(STOCK, HOOK, edit)
    theirs = changed(STOCK, ("\tforget(tree);\n", "\tforget(tree);\n\tvendor(tree);\n"))
    assert ":21: a short cut in drop() would skip `vendor`" in refusal(tmp_path, "s", theirs)
    monkeypatch.setattr(plan, "pieces", lambda: {"audit: change 2": []})
    planned = plan.best(tmp_path / "linux", "s")
    assert "would skip `vendor`" in planned.left[0].details[0]
    assert planned.files[FILE].decode() == changed(theirs, HOOK)


def test_a_step_past_the_end_is_refused(shipped):
    shipped("5.10", STOCK, {FILE: HOOK})
    with pytest.raises(Error, match=r"no step s/2: s has 1 patches on 5\.10"):
        catalog.step("5.10", "s/2")


@pytest.mark.parametrize(
    ("text", "name", "count"),
    [
        ("baseline", "baseline", None),
        ("index/9", "index", 9),
        ("../my/series", "../my/series", None),
        ("../my/series/2", "../my/series", 2),
        ("/2", "/2", None),
    ],
)
def test_a_steps_name_is_a_series_and_perhaps_a_count(text, name, count):
    assert catalog.StepName.parse(text) == catalog.StepName(name, count)
    assert str(catalog.StepName(name, count)) == text


def test_bytes_that_are_not_utf8_and_a_missing_last_newline_survive(tmp_path):
    patch = tmp_path / "p.patch"
    patch.write_bytes(
        b"--- a/x.c\n+++ b/x.c\n@@ -1,2 +1,2 @@\n /* \xe9 */\n-int a;\n"
        b"\\ No newline at end of file\n+int b;\n\\ No newline at end of file\n"
    )
    (tmp_path / "x.c").write_bytes(b"/* \xe9 */\nint a;")
    assert plan.exact_files(tmp_path, [catalog.Patch(patch)]) == {"x.c": b"/* \xe9 */\nint b;"}
    patch.write_bytes(patch.read_bytes().partition(b"\\")[0])
    with pytest.raises(Error, match="malformed at line"):
        plan.exact_files(tmp_path, [catalog.Patch(patch)])
