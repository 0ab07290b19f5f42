"""Programs for the guest: real tools from the distribution, and our own from source."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache as memoize
from functools import partial
from pathlib import Path

from auditperf.core import cache, debian, hostcheck, proc, ui
from auditperf.core.arch import ARCHES, X86_64, Arch
from auditperf.core.errors import Error
from auditperf.kernel import build

_PACKAGES = {"auditctl": "auditd", "perf": "linux-perf"}
_BIN = ("usr/sbin", "sbin", "usr/bin", "bin")
# Where a guest of another architecture gets what this machine would take from itself.
_FOREIGN_SUITE = "trixie"


@dataclass(frozen=True)
class Program:
    """One that is built or fetched only when the guest's architecture is known."""

    name: str
    make: Callable[[Arch], Path] = field(compare=False)

    def path(self, arch: Arch = X86_64) -> Path:
        return self.make(arch)


def ours(name: str, files: Sequence[Path], flags: Sequence[str] = ()) -> Program:
    return Program(name, partial(compile_c, name, files, flags))


def packaged(name: str, package: str | None = None) -> Program:
    return Program(name, partial(_packaged, name, package or name))


@memoize
def _packaged(name: str, package: str, arch: Arch) -> Path:
    if arch.native:
        return find(name, package)

    def fill(directory: Path) -> None:
        with ui.progress(f"unpacking {package} for {arch}"):
            bundle(package, _FOREIGN_SUITE, f"**/*bin/{name}", directory, arch, f"/opt/{name}")

    return cache.entry("bundles", f"{name}-{arch}", fill) / name


@memoize
def find(name: str, package: str | None = None) -> Path:
    """The machine's own `name`, or else one unpacked from its Debian package."""
    path = os.pathsep.join([*(f"/{directory}" for directory in _BIN), *os.get_exec_path()])
    if found := shutil.which(name, path=path):
        return Path(found)
    package = package or _PACKAGES.get(name, name)
    if not debian.mirror():
        raise Error(f"the guest needs {name}: install it (Debian's package is {package})")
    root = debian.unpacked(package)
    if found := shutil.which(name, path=os.pathsep.join(str(root / part) for part in _BIN)):
        return Path(found)
    raise Error(f"Debian's {package} package has no {name}")


@memoize
def libraries(program: Path) -> dict[str, Path]:
    """The shared libraries of `program`, by their path in the guest."""
    if any(program.with_name(arch.loader).exists() for arch in ARCHES.values()):
        loader = Path(
            re.findall(r"interpreter: (.*)\]", proc.output(["readelf", "-l", program]))[0]
        )
        needed = [program.with_name(loader.name), *debian.linked_to(program, [program.parent])]
        return {str(loader.with_name(library.name)): library for library in needed}
    roots = [root for root in cache.area("packages").iterdir() if program.is_relative_to(root)]
    search = [str(path) for root in roots for path in root.glob("**/lib/*-linux-gnu")]
    try:
        listing = proc.output(["ldd", program], env={"LD_LIBRARY_PATH": os.pathsep.join(search)})
    except Error:  # a static program or a script
        return {}
    if missing := re.findall(r"(\S+) => not found", listing):
        raise Error(f"{program} needs {', '.join(missing)}, which this machine lacks")
    # The guest's CPU is not this machine's, so take the build of each library that runs on any.
    listing = re.sub(r"/glibc-hwcaps/[^/]+", "", listing)
    found = [Path(path) for path in re.findall(r"(/.*) \(0x", listing)]
    return {
        f"/{path.relative_to(roots[0] if roots and path.is_relative_to(roots[0]) else '/')}": path
        for path in found
    }


def bundle(package: str, suite: str, pattern: str, into: Path, arch: Arch, home: str) -> None:
    """As debian.bundle(). A guest has the libraries in `home`, apart from its other ones."""
    options = ["--set-interpreter", f"{home}/{arch.loader}", "--force-rpath", "--set-rpath", home]
    for program in debian.bundle(package, [suite], pattern, into, arch):
        if debian.linked_to(program, [into]):
            proc.output([find("patchelf"), *options, program])


def compile_c(
    name: str, files: Sequence[Path], flags: Sequence[str] = (), arch: Arch = X86_64
) -> Path:
    """Build a program from the .c files among `files`. List its headers too: they key the cache."""
    if not arch.native:
        flags = [*flags, "-static"]
    contents = (file.read_bytes() for file in files)
    key = cache.digest(build.compiler_version(arch.gcc), *flags, *contents)

    def fill(directory: Path) -> None:
        if "-static" in flags:
            hostcheck.require("static")
        units = [file for file in files if file.suffix == ".c"]
        command: proc.Command = [arch.gcc, "-O2", "-Wall", "-o", directory / name, *units, *flags]
        proc.logged(f"compiling {name}", command, cache.area("logs") / f"compile-{name}.log")

    return cache.entry("programs", f"{name}-{key}", fill) / name
