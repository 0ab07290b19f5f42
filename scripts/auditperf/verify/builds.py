"""The two kernels that verify compares. Both can hold a task inside a rule."""

import difflib
from dataclasses import replace
from pathlib import Path

from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.kernel import build
from auditperf.kernel.build import Kernel
from auditperf.kernel.kconfig import Profile
from auditperf.series import catalog, plan
from auditperf.series.catalog import Patch, Step
from auditperf.series.sources import Source
from auditperf.verify.compare import Pair

# kbuild prefers this file to the Makefile, so the hold changes no line of any tree.
_KBUILD = """\
include $(srctree)/kernel/Makefile
obj-y += audit_hold.o
CFLAGS_audit_hold.o += -Wno-missing-prototypes -Wno-missing-declarations
CFLAGS_auditsc.o += -Daudit_comparator=audit_hold_comparator
"""


def _hold() -> Patch:
    files = {
        "kernel/Kbuild": _KBUILD,
        "kernel/audit_hold.c": Path(__file__).with_name("audit_hold.c").read_text(),
    }
    text = "Subject: [PATCH] audit: let a test hold a task inside a rule\n\n---\n"
    for name, content in files.items():
        text += f"diff --git a/{name} b/{name}\nnew file mode 100644\n"
        lines = content.splitlines(keepends=True)
        text += "".join(difflib.unified_diff([], lines, "/dev/null", f"b/{name}"))
    path = cache.area("programs") / f"hold-{cache.digest(text)}.patch"
    cache.write(path, text)
    return Patch(path)


def build_with_hold(source: Source, step: Step, profile: Profile) -> Kernel:
    built = build.build(source, replace(step, patches=(*step.patches, _hold())), profile)
    return replace(built, step=step)


def already_there(source: Source, step: Step) -> list[int]:
    """The numbers of the patches that change nothing in `source`."""

    def changes(count: int) -> dict[str, bytes | None] | None:
        try:
            files = build.overlay(source, replace(step, patches=step.patches[:count]))
        except Error:
            if count == len(step.patches):
                raise
            # A later patch, which the tree has, may have rewritten these.
            return None
        old = {name: build.content_of(source.path / name) for name in files}
        return {name: new for name, new in files.items() if new != old[name]}

    trees = [changes(count) for count in range(len(step.patches) + 1)]
    whole = max(n for n, tree in enumerate(trees) if tree == trees[0])
    return [
        n for n in range(1, len(trees)) if n <= whole or (trees[n] and trees[n] == trees[n - 1])
    ]


def pair(source: Source, step: Step, profile: Profile) -> Pair:
    """The unpatched and the patched kernel, which must differ."""
    refusal = "so verify would compare a kernel with itself"
    if not step.patches:
        raise Error(f"{step.name} has no patch, {refusal}")
    present = already_there(source, step)
    if len(present) == len(step.patches):
        raise Error(f"the tree already has {step.name}, {refusal}; give a tree without it")
    left = {each.subject for each in plan.of_patches(source.path, step.patches).left}
    if present := [n for n in present if step.patches[n - 1].subject not in left]:
        ui.warn(
            f"the tree already has patch {', '.join(map(str, present))} of {step.name}. "
            "Both kernels will have that, so only the rest is verified"
        )
    base, patched = (build_with_hold(source, each, profile) for each in (catalog.BASELINE, step))
    if cache.sha256(base.image) == cache.sha256(patched.image):
        raise Error(f"{step.name} changes nothing that is compiled, {refusal}")
    return Pair(base, patched)
