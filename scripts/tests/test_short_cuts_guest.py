"""Each short cut of `all` has a scenario that fails if the short cut is taken too far.

One kernel holds every fault, and its command line picks one.
"""

import difflib
from dataclasses import replace

import pytest

from auditperf.kernel import build, kconfig
from auditperf.series import catalog, sources
from auditperf.verify import builds, cases

pytestmark = [pytest.mark.guest, pytest.mark.long]

LOOKUP, AUDITSC = "kernel/audit_lookup.h", "kernel/auditsc.c"
ENTRY = "ktime_get_coarse_real_ts64(&context->stamp.ctime);"
# Nothing reads the context's copies of the credentials, so a fault can keep its state there.
KEPT = "audit_context()->"
PARENT = "current->real_parent"
EXE = "!audit_exe_compare(current, rule->exe)"
LSM = "security_inode_getxattr(dentry, XATTR_NAME_CAPS);"
STACKS = "sb->s_iflags |= SB_I_STACKS_FCAPS;"
REAL = "ovl_i_path_real(d_inode(dentry), &realpath);"
CHILD = "found_child->name = found_parent->name;"

# By name: the scenario, and each change. FAULT is true when it is picked, and @ is the old text.
FAULTS = {
    "uid at the start of the call": (
        "42a",
        (AUDITSC, ENTRY, "context->fsuid = current_uid(); @"),
        (LOOKUP, "current_uid()", f"(FAULT ? {KEPT}fsuid : current_uid())"),
    ),
    "euid at birth": (
        "42a",
        (LOOKUP, "current_euid()", f"(FAULT ? task_uid({PARENT}) : @)"),
    ),
    "login uid at the start of the call": (
        "42a",
        (AUDITSC, ENTRY, "context->suid = audit_get_loginuid(current); @"),
        (LOOKUP, "!audit_loginuid_set(current)", f"(FAULT ? !uid_valid({KEPT}suid) : @)"),
    ),
    "login uid at birth": (
        "42a",
        (LOOKUP, "audit_get_loginuid(current)", f"(FAULT ? audit_get_loginuid({PARENT}) : @)"),
    ),
    "program at the start of execve": (
        "42c",
        (LOOKUP, EXE, f"((FAULT && {KEPT}major == __NR_execve) || @)"),
    ),
    "program at birth": (
        "42c",
        (LOOKUP, EXE, f"(FAULT ? f->op == Audit_equal && {KEPT}major != __NR_execve : @)"),
    ),
    "program that was replaced": (
        "42d",
        ("kernel/audit_fsnotify.c", "audit_update_mark(audit_mark, inode);", "if (!FAULT) @"),
    ),
    "rules at the start of the call": (
        "42e",
        (AUDITSC, ENTRY, "context->sgid.val = FAULT && !audit_exit_wanted(context); @"),
        (LOOKUP, "bool wanted;", "@ if (FAULT && ctx->sgid.val) return true;"),
    ),
    "handle ioctl unseen": (
        "39i",
        ("fs/xfs/xfs_xattr.c", "args->namelen == strlen(", "!FAULT && @"),
    ),
    "note on the overlay's own inode": (
        "39a",
        ("fs/overlayfs/super.c", STACKS, "if (FAULT) sb->s_iflags |= SB_I_TRACKS_FCAPS; else @"),
    ),
    "copy-up unseen": (
        "39j",
        ("fs/overlayfs/super.c", REAL, "@ if (FAULT && ovl_dentry_lower(dentry)) "
         "realpath.dentry = ovl_dentry_lower(dentry);"),
    ),
    "LSM not asked under an overlay": ("39k", ("fs/xattr.c", LSM, "if (!FAULT) @")),
    "walk ends before a named child": ("43", (AUDITSC, CHILD, "@ if (!FAULT)")),
    "pivot_root recalls nobody": (
        "35f",
        ("fs/fs_struct.c", "path_equal(&fs->pwd, old_root)", "!FAULT && @"),
    ),
}  # fmt: skip
SWITCH = """
int audit_fault;
core_param(audit_fault, audit_fault, int, 0);
static_assert(sizeof(struct audit_context) <= 1024, "the context has outgrown its slab");
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    source, step = sources.get("7.3"), catalog.step("7.3", "all")
    patched = build.overlay(source, step)
    before, after = {}, {}
    for number, (_, *changes) in enumerate(FAULTS.values(), 1):
        for name, old, new in changes:
            before.setdefault(
                name, (patched.get(name) or (source.path / name).read_bytes()).decode()
            )
            text = after.get(name, before[name])
            assert text.count(old) == 1, f"{name} must have `{old}` once"
            picked = f"({{ extern int audit_fault; audit_fault == {number}; }})"
            after[name] = text.replace(old, new.replace("@", old).replace("FAULT", picked))
    after[AUDITSC] = after[AUDITSC].replace("int audit_n_rules;\n", f"int audit_n_rules;{SWITCH}")
    text = "Subject: [PATCH] audit: plant faults\n\n---\n"
    for name, content in after.items():
        old, new = before[name].splitlines(True), content.splitlines(True)
        text += f"diff --git a/{name} b/{name}\n"
        text += "".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}"))
    path = tmp_path_factory.mktemp("faults") / "faults.patch"
    path.write_text(text)
    step = replace(step, patches=(*step.patches, catalog.Patch(path)))
    return builds.build_with_hold(source, step, kconfig.VERIFY)


def failing(kernel, numbers, fault, monkeypatch):
    monkeypatch.setattr(cases, "CMDLINE", (*cases.CMDLINE, f"audit_fault={fault}"))
    batch = [case for case in cases.scenarios() if case.title.split()[0] in numbers]
    seen = cases.run(kernel, batch, keep=True).transcripts
    assert len(seen) == len(numbers)
    assert not any(one.lacks for one in seen)
    return sum(one.failed for one in seen)


def test_the_scenarios_pass_with_no_fault(faulty, monkeypatch):
    assert failing(faulty, {number for number, *_ in FAULTS.values()}, 0, monkeypatch) == 0


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails_its_scenario(faulty, name, monkeypatch):
    assert failing(faulty, {FAULTS[name][0]}, list(FAULTS).index(name) + 1, monkeypatch) == 1
