"""Compiles the audit objects alone: for a step's new warnings, and to try the user's tree."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from auditperf.core import cache, hostcheck, proc, ui
from auditperf.core.arch import X86_64, Arch
from auditperf.core.errors import Error
from auditperf.kernel import build, crcs, kconfig
from auditperf.kernel.kconfig import Profile
from auditperf.series import catalog, code, plan, sources, writing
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
_OPENED = re.compile(
    r"scripts|include|arch(/[^/]+(/include)?)?|tools(/build|/objtool|/lib(/subcmd)?)?"
)
# Those that are unset need other programs, or make errors of a newer compiler's warnings.
_SETTINGS = """
CONFIG_NET=y
CONFIG_AUDIT=y
CONFIG_MODULES=y
CONFIG_MODVERSIONS=y
# CONFIG_WERROR is not set
# CONFIG_DEBUG_INFO_BTF is not set
# CONFIG_GCC_PLUGINS is not set
# CONFIG_RUST is not set
"""
# What `names` touches and defconfig leaves out.
_FILE_SYSTEMS = """
CONFIG_OVERLAY_FS=m
CONFIG_XFS_FS=m
CONFIG_XFS_ONLINE_SCRUB=y
CONFIG_XFS_ONLINE_REPAIR=y
"""
# The same for an old tree's tools and EL 8's Makefile. An old objtool crashes on a new gcc's code.
_LENIENT = ("WERROR=0", "DISABLE_WERROR=1", "HOSTCFLAGS=-Wno-error", "OBJECT_FILES_NON_STANDARD=y")
# Before Linux 5.4, kbuild looks for an object's Makefile only beside it. XFS has one for all.
_OLD_BUILD_DIR = "$(patsubst %/,%,$(dir $@))"
_BUILD_DIR = "build-dir=$(if $(filter fs/xfs/%,$@),fs/xfs,$(@D))"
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
            *(self.source.id, self.profile.kbuild, self.profile.wanted(), *self.flags, *self.tools),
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
    compiler: str
    arch: Arch

    def make(self, *targets: str) -> None:
        obj, what = self.path / "obj", f"make {' '.join(targets)}"
        command = ["make", "-s", f"-j{build.JOBS}", f"O={obj}", *_LENIENT]
        if not self.arch.native:
            command += [f"ARCH={self.arch.kbuild}", f"CROSS_COMPILE={self.arch.cross}"]
        command += [*build.toolchain_variables(self.compiler, obj, signs=False), *targets]
        proc.logged(what, command, self.log, cwd=self.path / "src", env=build.REPRODUCIBLE)

    def unmade(self, targets: Sequence[str], *variables: str) -> list[str]:
        """Make all of `targets` that can be made, and return the others."""
        paths = {name: self.path / "obj" / name for name in targets}
        for path in paths.values():
            path.unlink(missing_ok=True)
        if _OLD_BUILD_DIR in (self.path / "src/Makefile").read_text("utf-8", "replace"):
            variables += (_BUILD_DIR,)
        if targets:
            with suppress(Error):
                self.make("-k", *variables, *targets)
        return [name for name, path in paths.items() if not path.is_file()]

    def crcs(self, files: Iterable[str]) -> crcs.Crcs:
        """Of those among the C files `files` that the config builds."""
        targets = {name.removesuffix(".c") + ".i": name for name in sorted(files)}
        found: dict[tuple[str, str], str] = {}
        for target in targets.keys() - self.unmade(list(targets), crcs.MAKE_VARIABLE):
            found |= crcs.parse(targets[target], (self.path / "obj" / target).read_text("utf-8"))
        return found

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
        elif sources.has_lost_its_mode(tree, name):
            shutil.copyfile(path, shadow / name)
            (shadow / name).chmod(0o755)
        else:
            (shadow / name).symlink_to(path)


def _configure(shadow: _Shadow, tree: Path, given: str) -> str:
    """Use the config that was given, or else the tree's own if it audits syscalls."""
    own = tree / ".config"
    (shadow.path / "obj").mkdir()
    start, name = own.read_text("utf-8", "replace") if own.is_file() else "", "the tree's .config"
    if given:
        start, name = given, "your config"
    elif kconfig.options(start).get("CONFIG_AUDITSYSCALL") != "y":
        shadow.make("defconfig")
        start, name = shadow.config + _FILE_SYSTEMS, "defconfig"
    shadow.configure(start, _SETTINGS)
    if kconfig.options(shadow.config).get("CONFIG_AUDITSYSCALL") != "y":
        raise Error("CONFIG_AUDITSYSCALL cannot be turned on")
    return name


def _lines(log: Path, pattern: str) -> list[str]:
    lines = log.read_text("utf-8", "replace").splitlines()
    found = (re.sub(r"\S*/src/(?:\./)?", "", line) for line in lines if re.search(pattern, line))
    return list(dict.fromkeys(found))


def _errors(log: Path) -> Sequence[str]:
    return _lines(log, r"error|\*\*\*")[:_SHOWN]


class Broken(Error):
    """The tree compiles, but not with the patches."""


class _Outcome(NamedTuple):
    failed: list[str]
    """The objects that the unpatched tree does not build either."""
    new_warnings: list[str]


@dataclass(frozen=True)
class Trial:
    """What `compile_touched` found."""

    compiled: str
    """What was compiled, or why nothing could be."""
    comparison: crcs.Comparison | None = None
    why_not_compared: str = ""

    @property
    def succeeded(self) -> bool:
        return self.compiled.startswith("compiled ")

    def __str__(self) -> str:
        if self.why_not_compared:
            return f"{self.compiled}\nCRCS NOT COMPARED: {self.why_not_compared}"
        return f"{self.compiled}\n{self.comparison}" if self.comparison else self.compiled


@dataclass(frozen=True)
class Toolchain:
    """How the user's tree is to be compiled, and what its CRCs are held against."""

    compiler: str = "gcc"
    config: Path | None = None
    kabi: Path | None = None


def _names(objects: Iterable[str]) -> str:
    return ", ".join(name.removeprefix("kernel/") for name in objects)


def _exporters(
    tree: Path, wanted: Iterable[str], headers: Sequence[str], kabi: crcs.KabiList | None
) -> set[str]:
    """The files of `wanted` that export anything, and others whose listed symbols may change."""
    files = {name.removesuffix(".o") + ".c" for name in wanted}
    if kabi:
        others = crcs.includers(tree, headers)
        files.update(name for name in others if crcs.exports(tree, name) & {*kabi.symbols})
    return {name for name in files if crcs.exports(tree, name)}


def _compile(shadow: _Shadow, tree: Path, files: Files, wanted: Sequence[str]) -> _Outcome:
    """Raise the errors of `wanted`, unless those objects fail without `files` too."""
    failed = shadow.unmade(wanted)
    warnings = [line for line in _lines(shadow.log, "warning:") if line.split(":")[0] in files]
    if not (failed or warnings):
        return _Outcome([], [])

    def unpatched(name: str) -> str:
        """A new file or a header stands or falls with the code that it serves."""
        is_stock = not name.endswith(".h") and (tree / name).with_suffix(".c").is_file()
        return str(Path(name).with_suffix(".o")) if is_stock else "kernel/auditsc.o"

    shadow.lay({n: (tree / n).read_bytes() if (tree / n).is_file() else None for n in files})
    control = replace(shadow, log=shadow.log.with_stem(f"{shadow.log.stem}-unpatched"))
    suspects = {unpatched(name) for name in (*failed, *(line.split(":")[0] for line in warnings))}
    if not {unpatched(name) for name in failed} <= set(control.unmade(sorted(suspects))):
        lines = ["the tree compiles, but not with these patches; nothing was changed"]
        raise Broken("\n  ".join([*lines, *_errors(shadow.log)]), shadow.log)
    return _Outcome(failed, new_warnings(_lines(control.log, "warning:"), warnings))


def arch_for(tree: Path, given: Path | None) -> Arch:
    """That of the config that was given, or else of the tree's own if we know it."""
    if given:
        return kconfig.arch_of(given) or X86_64
    with suppress(Error, OSError):
        return kconfig.arch_of(tree / ".config") or X86_64
    return X86_64


def compile_touched(tree: Path, files: Files, toolchain: Toolchain) -> Trial:
    """Compile what `files` affect, and compare its CRCs. It is an error if only `files` fail."""
    if not (wanted := objects(tree, files, files)):
        return Trial("there is no kernel code to compile")
    if not shutil.which(toolchain.compiler) and toolchain.compiler != "gcc":
        raise Error(f"there is no compiler {toolchain.compiler}")
    arch = arch_for(tree, toolchain.config)
    compiler = build.compiler_for(arch, toolchain.compiler)
    given = Profile("apply", (), arch, user_config=toolchain.config).start()
    kabi, headers = (
        crcs.find_list(tree, toolchain.kabi, arch.machine),
        crcs.public_headers(tree, files),
    )
    exporters = _exporters(tree, wanted, headers, kabi)
    log = cache.area("logs") / f"apply-{cache.digest(bytes(tree))}.log"
    with (
        tempfile.TemporaryDirectory(prefix="auditperf-") as directory,
        ui.progress(f"trying to compile {len(wanted)} objects"),
    ):
        shadow = _Shadow(Path(directory), log, compiler, arch)
        try:
            hostcheck.require("build", *(() if shutil.which(compiler) else arch.needs))
            opened = {str(parent) for name in files for parent in Path(name).parents}
            _link(tree, shadow.path / "src", opened)
            config = _configure(shadow, tree, given)
            shadow.make("prepare")
            before = shadow.crcs(exporters)
            shadow.lay(files)
        except (Error, OSError) as failure:
            return Trial(f"NOT COMPILED: the tree could not be prepared here: {failure}")
        after = shadow.crcs({file for file, _ in before})
        settings = kconfig.options(shadow.config)
        if MODULE_OBJECT in wanted:
            shadow.configure(shadow.config, "CONFIG_DEBUG_FS=y", "CONFIG_AUDIT_BENCHMARK=y")
        failed, warnings = _compile(shadow, tree, files, wanted)

    if any(name.startswith("kernel/audit") for name in failed) or failed == wanted:
        cause = next(iter(_errors(log)), f"{config} leaves out {_names(failed)}")
        return Trial(f"NOT COMPILED: the unpatched tree does not compile here either: {cause}")
    compiled = f"compiled {_names(name for name in wanted if name not in failed)} with {config}"
    if failed:
        compiled += f"\nthat config builds no {_names(failed)}, with or without the patches"
    if warnings:
        compiled += "\n  ".join(
            ["\nNEW WARNINGS, which would stop a build with -Werror:", *warnings]
        )
    if settings.get("CONFIG_GENDWARFKSYMS") == "y":
        return Trial(compiled, None, f"{config} takes them from DWARF, and not from genksyms")
    if exporters and not before:
        return Trial(compiled, None, f"the tree's genksyms gave none with {config}")
    return Trial(compiled, crcs.Comparison(before, after, kabi, bool(headers)))
