"""Compiles the audit objects alone: for a step's new warnings, and as a trial before `apply`."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf.core import cache, hostcheck, proc, ui
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.kconfig import Profile
from auditperf.series import catalog, code, plan, writing
from auditperf.series.catalog import Step
from auditperf.series.fitting import Files
from auditperf.series.sources import Source

MODULE_OBJECT = "kernel/audit_benchmark.o"
_DIAGNOSTIC = re.compile(r"\b(?:warning|error):|not available or not up to date", re.I)
_PLACE = re.compile(r":\d+")
_INCLUDED_C = re.compile(r'^#\s*include\s+"([^"]+\.c)"', re.M)
_LIBGCC = re.compile(r"__u?(?:div|mod|divmod)di[34]")
# What a build in the tree leaves there. kbuild refuses an output directory while it sees them.
_GENERATED = re.compile(r"\.config|\.git|include/config|(arch/[^/]+/)?include/generated")
# kbuild changes into some of these and then uses `..`, which would lead out of a link.
_OPENED = re.compile(r"include|arch(/[^/]+(/include)?)?|tools(/build|/objtool|/lib(/subcmd)?)?")
# These need other programs, or turn a newer compiler's warnings about stock code into errors.
_SETTINGS = """
CONFIG_NET=y
CONFIG_AUDIT=y
# CONFIG_WERROR is not set
# CONFIG_DEBUG_INFO_BTF is not set
# CONFIG_GCC_PLUGINS is not set
# CONFIG_RUST is not set
"""
_SHOWN = 8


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
    baseline: Step = catalog.BASELINE

    def warnings(self, step: Step, only: Sequence[str] = ()) -> list[str]:
        """Those of the enabled audit objects, or of those among `only` that `step` has."""
        key = cache.digest(
            *(self.source.id, self.profile.arch, self.profile.wanted(), *self.flags, *self.tools),
            *(build.compiler_version(self.profile.compiler), *only),
            *build.changed_files(self.source, step),
        )
        return cache.lines("warnings", key, "warnings", lambda: self._compile(step, only))

    def _compile(self, step: Step, only: Sequence[str]) -> list[str]:
        with (
            build.workspace(self.source, step, self.profile) as space,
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
            text = code.decode(content or b"")
            included = {str(directory / other) for other in _INCLUDED_C.findall(text)}
            if included & units:
                units = (units - included) | {name}
    return sorted(name.removesuffix(".c") + ".o" for name in units)


def affected(step: Step, tree: Path) -> list[str]:
    """The objects that the last patch of `step` can change."""
    return objects(tree, plan.patched_files(tree, step.patches), step.patches[-1].files)


def _source(space: build.Workspace, name: str) -> Path:
    return (space.src / name).with_suffix(".c")


def _audit_objects(space: build.Workspace) -> list[str]:
    config = kconfig.options((space.obj / ".config").read_text("utf-8"))
    makefile = (space.src / "kernel/Makefile").read_text("utf-8").replace("\\\n", " ")
    lines = re.findall(r"^obj-\$\((CONFIG_AUDIT\w*)\)\s*\+=(.*)", makefile, re.M)
    enabled = (names for option, names in lines if config.get(option, "n") != "n")
    return [f"kernel/{name}" for names in enabled for name in names.split()]


def _unresolved(space: build.Workspace, objects: Sequence[str]) -> list[str]:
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


@dataclass(frozen=True)
class _Shadow:
    """The user's tree as links, without its own build, and an object directory."""

    path: Path
    log: Path

    def make(self, *targets: str) -> None:
        obj, what = self.path / "obj", f"make {' '.join(targets)}"
        command = ["make", "-s", f"-j{build.JOBS}", f"O={obj}"]
        command += [*build.toolchain_variables("gcc", obj, signs=False), *targets]
        proc.logged(what, command, self.log, cwd=self.path / "src", env=build.REPRODUCIBLE)

    def configure(self, *settings: str) -> None:
        config = self.path / "obj/.config"
        config.write_text(kconfig.merge(*settings), "utf-8")
        self.make("olddefconfig")

    @property
    def config(self) -> str:
        return (self.path / "obj/.config").read_text("utf-8")

    def lay(self, files: Files) -> None:
        for name in files:
            (self.path / "src" / name).unlink(missing_ok=True)
        writing.write(self.path / "src", files)


def _link(tree: Path, shadow: Path, opened: set[str], inside: Path = Path()) -> None:
    (shadow / inside).mkdir()
    for path in (tree / inside).iterdir():
        name = inside / path.name
        if _GENERATED.fullmatch(str(name)) or path.suffix in (".o", ".a"):
            continue
        if path.is_dir() and (str(name) in opened or _OPENED.fullmatch(str(name))):
            _link(tree, shadow, opened, name)
        else:
            (shadow / name).symlink_to(path)


def _configure(shadow: _Shadow, tree: Path) -> str:
    """Use the tree's own config if it audits syscalls."""
    own = tree / ".config"
    (shadow.path / "obj").mkdir()
    start, name = own.read_text("utf-8", "replace") if own.is_file() else "", "the tree's .config"
    if kconfig.options(start).get("CONFIG_AUDITSYSCALL") != "y":
        shadow.make("defconfig")
        start, name = shadow.config, "defconfig"
    shadow.configure(start, _SETTINGS)
    if kconfig.options(shadow.config).get("CONFIG_AUDITSYSCALL") != "y":
        raise Error("CONFIG_AUDITSYSCALL cannot be turned on")
    return name


def _errors(log: Path) -> Sequence[str]:
    lines = log.read_text("utf-8", "replace").splitlines()
    found = [
        re.sub(r"\S*/src/(?:\./)?", "", line) for line in lines if re.search(r"error|\*\*\*", line)
    ]
    return list(dict.fromkeys(found))[:_SHOWN]


def compile_touched(tree: Path, files: Files) -> str:
    """Say what was compiled, or why nothing could be. It is an error if only `files` fail."""
    if not (wanted := objects(tree, files, files)):
        return "there is no kernel code to compile"
    stock = [name for name in wanted if (tree / name).with_suffix(".c").is_file()]
    key = cache.digest(bytes(tree))
    with (
        tempfile.TemporaryDirectory(prefix="auditperf-") as directory,
        ui.progress(f"trying to compile {len(wanted)} objects"),
    ):
        shadow = _Shadow(Path(directory), cache.area("logs") / f"apply-{key}.log")
        try:
            hostcheck.require("build")
            opened = {str(parent) for name in files for parent in Path(name).parents}
            _link(tree, shadow.path / "src", opened)
            config = _configure(shadow, tree)
            shadow.make("prepare")
            shadow.lay(files)
        except (Error, OSError) as failure:
            return f"NOT COMPILED: the tree could not be prepared here: {failure}"
        try:
            if MODULE_OBJECT in wanted:
                shadow.configure(shadow.config, "CONFIG_DEBUG_FS=y", "CONFIG_AUDIT_BENCHMARK=y")
            shadow.make(*wanted)
        except Error:
            errors = _errors(shadow.log)
        else:
            if skipped := [name for name in wanted if not (shadow.path / "obj" / name).is_file()]:
                return f"NOT COMPILED: {config} leaves out {', '.join(skipped)}"
            return f"compiled {', '.join(Path(name).name for name in wanted)} with {config}"

        shadow.lay({n: (tree / n).read_bytes() if (tree / n).is_file() else None for n in files})
        control = _Shadow(shadow.path, shadow.log.with_name(f"apply-{key}-unpatched.log"))
        try:
            control.make(*stock or ["kernel/auditsc.o"])
        except Error as failure:
            return f"NOT COMPILED: the unpatched tree does not compile here either: {failure}"
        lines = ["the tree compiles, but not with these patches; nothing was changed", *errors]
        raise Error("\n  ".join(lines), shadow.log)
