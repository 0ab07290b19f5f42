"""The two kernels that verify compares. Both can hold a task inside a rule."""

from pathlib import Path

from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.kernel import build
from auditperf.kernel.build import Kernel
from auditperf.kernel.kconfig import Profile
from auditperf.series import catalog, plan
from auditperf.series.catalog import Step
from auditperf.series.plan import PatchPlan, Status
from auditperf.series.sources import Source
from auditperf.verify.compare import Pair

# kbuild prefers this file to the Makefile, so the hold changes no line of any tree.
_KBUILD = """\
include $(srctree)/kernel/Makefile
obj-y += audit_hold.o
CFLAGS_audit_hold.o += -Wno-missing-prototypes -Wno-missing-declarations
CFLAGS_auditsc.o += -Daudit_comparator=audit_hold_comparator
"""


def build_with_hold(
    source: Source, step: Step, profile: Profile, planned: PatchPlan | None = None
) -> Kernel:
    code = Path(__file__).with_name("audit_hold.c").read_bytes()
    hold = {
        "kernel/Kbuild": _KBUILD.encode(),
        "kernel/audit_hold.c": profile.arch.halt.encode() + code,
    }
    for name in hold:
        if (source.path / name).exists() or (planned and name in planned.files):
            raise Error(f"verify adds the file {name}, but the tree or {step.name} has one")
    return build.build(source, step, profile, hold, planned)


def pair(source: Source, step: Step, profile: Profile) -> Pair:
    """The unpatched and the patched kernel, which must differ."""
    refusal = "so verify would compare a kernel with itself"
    if not step.patches:
        raise Error(f"{step.name} has no patch, {refusal}")
    planned = plan.of_patches(source.path, step.patches)
    if not plan.fitted(planned, step.patches):
        raise Error(f"the tree already has {step.name}, {refusal}; give a tree without it")
    numbered = enumerate(planned.changes, 1)
    if present := [n for n, change in numbered if change.status is Status.PRESENT]:
        ui.warn(
            f"the tree already has patch {', '.join(map(str, present))} of {step.name}. "
            "Both kernels will have that, so only the rest is verified"
        )
    base = build_with_hold(source, catalog.BASELINE, profile)
    patched = build_with_hold(source, step, profile, planned)
    if cache.sha256(base.image) == cache.sha256(patched.image):
        raise Error(f"{step.name} changes nothing that is compiled, {refusal}")
    return Pair(base, patched)
