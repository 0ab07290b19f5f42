"""Compiles the audit objects alone, and finds the warnings that a step adds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf.build import kconfig, kernel
from auditperf.build.kconfig import Profile
from auditperf.core import cache, proc, ui
from auditperf.core.errors import Error
from auditperf.source import hunks, plan, series
from auditperf.source.fitting import Files
from auditperf.source.series import Step
from auditperf.source.sources import Source

MODULE_OBJECT = "kernel/audit_benchmark.o"
_DIAGNOSTIC = re.compile(r"\b(?:warning|error):|not available or not up to date", re.I)
_PLACE = re.compile(r":\d+")
_INCLUDED_C = re.compile(r'^#\s*include\s+"([^"]+\.c)"', re.M)
_LIBGCC = re.compile(r"__u?(?:div|mod|divmod)di[34]")


@dataclass(frozen=True)
class Compilation:
    """One way to compile. Its profile has a build directory that no kernel shares.

    Other flags in a kernel's directory would make kbuild start that kernel again.
    """

    source: Source
    profile: Profile
    flags: Sequence[str] = ()
    tools: Sequence[str] = ()
    """The versions of whatever `flags` bring in, for the cache."""
    baseline: Step = series.BASELINE

    def warnings(self, step: Step, only: Sequence[str] = ()) -> list[str]:
        """Those of the enabled audit objects, or of those among `only` that `step` has."""
        key = cache.digest(
            *(self.source.id, self.profile.arch, self.profile.wanted(), *self.flags, *self.tools),
            *(kernel.compiler_version(self.profile.compiler), *only),
            *kernel.changed_files(self.source, step),
        )
        return cache.lines("warnings", key, "warnings", lambda: self._compile(step, only))

    def _compile(self, step: Step, only: Sequence[str]) -> list[str]:
        with (
            kernel.workspace(self.source, step, self.profile) as space,
            ui.progress(f"compiling the audit files of {space.label}"),
        ):
            wanted = only or _audit_objects(space)
            objects = [name for name in wanted if _source(space, name).exists()]
            if not objects:
                return []
            for name in objects:  # an object that is up to date prints no warning
                (space.obj / name).unlink(missing_ok=True)
            output = space.make("--output-sync", *self.flags, *objects)
            output = re.sub(rf"{re.escape(str(space.src))}/|\.\./src/", "", output)
            lines = [line for line in output.splitlines() if _DIAGNOSTIC.search(line)]
            # A header's warning comes once for each file that includes it.
            return sorted(set(lines)) + ([] if only else _unresolved(space, objects))

    def added(self, step: Step, only: Sequence[str] = ()) -> list[str]:
        """The warnings of `step` that the baseline does not have, or why it does not compile."""
        try:
            found = self.warnings(step, only)
        except Error as failure:
            return str(failure).splitlines()
        return new_warnings(self.warnings(self.baseline, only), found) if found else []


def new_warnings(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """Lines move, so compare without their numbers. The module is ours in the baseline too."""
    new, module = list(new), Path(MODULE_OBJECT).stem
    excused = Counter(_PLACE.sub("", line) for line in old if module not in line)
    more = Counter(_PLACE.sub("", line) for line in new) - excused
    return [line for line in new if _PLACE.sub("", line) in more]


def objects(tree: Path, files: Files, touched: Iterable[str]) -> list[str]:
    """The objects that a change to `touched` affects, in `tree` with `files` laid over it.

    A header stands for every audit object, and a C file that a neighbour includes for that one.
    """
    touched = [name for name in touched if not name.startswith("tools/")]

    def matching(pattern: str) -> set[str]:
        names = {str(path.relative_to(tree)) for path in tree.glob(pattern)}
        names |= {name for name in files if Path("/", name).match(f"/{pattern}")}
        return {name for name in names if files.get(name, b"") is not None}

    units = {name for name in touched if name.endswith(".c") and files.get(name, b"") is not None}
    if any(name.endswith(".h") for name in touched):
        units |= matching("kernel/audit*.c")
    for directory in {Path(name).parent for name in units}:
        for name in matching(str(directory / "*.c")):
            content = files[name] if name in files else (tree / name).read_bytes()
            text = hunks.decode(content or b"")
            included = {str(directory / other) for other in _INCLUDED_C.findall(text)}
            if included & units:
                units = (units - included) | {name}
    return sorted(name.removesuffix(".c") + ".o" for name in units)


def affected(step: Step, tree: Path) -> list[str]:
    """The objects that the last patch of `step` can change."""
    return objects(tree, plan.patched_files(tree, step.patches), step.patches[-1].files)


def _source(space: kernel.Workspace, name: str) -> Path:
    return (space.src / name).with_suffix(".c")


def _audit_objects(space: kernel.Workspace) -> list[str]:
    config = kconfig.options((space.obj / ".config").read_text("utf-8"))
    makefile = (space.src / "kernel/Makefile").read_text("utf-8").replace("\\\n", " ")
    lines = re.findall(r"^obj-\$\((CONFIG_AUDIT\w*)\)\s*\+=(.*)", makefile, re.M)
    enabled = (names for option, names in lines if config.get(option, "n") != "n")
    return [f"kernel/{name}" for names in enabled for name in names.split()]


def _unresolved(space: kernel.Workspace, objects: Sequence[str]) -> list[str]:
    """What only a link would show: 64-bit division, and calls to audit files that are off."""
    built = {_source(space, name) for name in objects}
    off = "".join(p.read_text("utf-8") for p in space.src.glob("kernel/audit*.c") if p not in built)
    defined = set(re.findall(r"^(?!static|extern)\w[^(=;\n]*?\b(\w+) *[(\[=;]", off, re.M))
    symbols = [
        line.split() for line in proc.output(["nm", "-PA", *objects], cwd=space.obj).splitlines()
    ]
    have = {name for _, name, kind, *_ in symbols if kind != "U"}
    return [
        f"{file} error: {name} would not link"
        for file, name, *_ in symbols
        if name not in have and (name in defined or _LIBGCC.fullmatch(name))
    ]
