"""Compiles the filter's own source files at one step, as kbuild would, without a kernel build."""

import re
import shlex
from collections.abc import Sequence
from functools import cache as memoize
from pathlib import Path

from auditperf.build import kconfig, kernel
from auditperf.build.kconfig import Profile
from auditperf.build.kernel import Workspace
from auditperf.core import cache, proc, ui
from auditperf.core.errors import Error
from auditperf.samples import layout
from auditperf.source.series import Step
from auditperf.source.sources import Source

_MAIN = "kernel/auditsc.c"
_OPTIONAL = ("kernel/audit_index.c",)

_overlay = memoize(kernel.overlay)


def _flags(space: Workspace, key: str) -> list[str]:
    """The compiler and its options, from kbuild's record of one real run."""

    def fill(kept: Path) -> None:
        space.make("kernel/auditsc.o")
        record = space.obj / "kernel/.auditsc.o.cmd"
        if not (found := re.match(r"\S+ := (.*) -c -o ", record.read_text())):
            raise Error("kbuild's record of auditsc.o has no compiler command", record)
        (kept / "command").write_text(found[1])

    # A restored cache may have the command but no generated headers.
    if not (space.obj / "kernel/auditsc.o").exists():
        space.make("kernel/auditsc.o")
    words = shlex.split((cache.entry("commands", key, fill) / "command").read_text())
    return [word for word in words if not word.startswith("-Wp,-MMD")]


def compile_step(source: Source, step: Step, profile: Profile, *, debug: bool) -> list[Path]:
    """auditsc.o, and audit_index.o where the step has it. `debug` adds what pahole reads."""
    files = {name: content or b"" for name, content in sorted(_overlay(source, step).items())}
    makefiles = b"\n".join(content for name, content in files.items() if name.endswith("Makefile"))
    setting = cache.digest(
        str(cache.root()),
        source.id,
        kconfig.merge(profile.start(), profile.wanted()),
        profile.compiler,
        kernel.compiler_version(profile.compiler),
        *re.findall(rb"(?im)^.*flags.*$", makefiles),
    )

    def one(unit: str) -> Path:
        name = Path(unit).with_suffix(".o").name

        def fill(kept: Path) -> None:
            what = f"compiling {name} of {source.base} {step.name} with {profile.compiler}"
            with kernel.workspace(source, step, profile) as space, ui.progress(what):
                command: proc.Command = [
                    *_flags(space, setting),
                    "-g" if debug else "-g0",
                    *("-c", "-o", kept / name, space.src / unit),
                ]
                proc.logged(what, command, cache.area("logs") / f"{key}.log", cwd=space.obj)

        inputs = (n.encode() + c for n, c in files.items() if n == unit or not n.endswith(".c"))
        key = f"{name}-{cache.digest(setting, str(debug), *inputs)}"
        return cache.entry("objects", key, fill) / name

    present = [unit for unit in _OPTIONAL if files.get(unit) or (source.path / unit).exists()]
    return [one(unit) for unit in (_MAIN, *present)]


def structs(objects: Sequence[Path]) -> list[layout.Struct]:
    found = {s.name: s for path in objects for s in layout.parse(proc.output(["pahole", path]))}
    if "audit_entry" not in found:
        raise Error(f"pahole found no struct audit_entry in {objects[0]}")
    index = sorted(name for name in found if name.startswith("audit_index"))
    return [found[name] for name in dict.fromkeys([*layout.HOT, *index]) if name in found]
