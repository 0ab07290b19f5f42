"""Compiles the objects that a plan touches, before any of it is written to the user's tree."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf.build import kconfig, kernel
from auditperf.core import cache, hostcheck, proc, ui
from auditperf.core.errors import Error
from auditperf.source.fitting import Files
from auditperf.trees import writing
from auditperf.trees.compiling import MODULE_OBJECT, objects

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
class _Shadow:
    """The user's tree as links, without its own build, and an object directory."""

    path: Path
    log: Path

    def make(self, *targets: str) -> None:
        obj, what = self.path / "obj", f"make {' '.join(targets)}"
        command = ["make", "-s", f"-j{kernel.JOBS}", f"O={obj}"]
        command += [*kernel.toolchain_variables("gcc", obj, signs=False), *targets]
        proc.logged(what, command, self.log, cwd=self.path / "src", env=kernel.REPRODUCIBLE)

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
