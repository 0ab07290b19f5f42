"""Programs for the guest: real tools from the distribution, and our own from source."""

import os
import re
import shutil
from collections.abc import Sequence
from functools import cache as memoize
from pathlib import Path

from auditperf.core import cache, debian, hostcheck, proc
from auditperf.core.errors import Error
from auditperf.kernel import build

_PACKAGES = {"auditctl": "auditd", "perf": "linux-perf"}
_BIN = ("usr/sbin", "sbin", "usr/bin", "bin")
_BUNDLED = "/opt/bundle"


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
    if (loader := program.with_name(debian.LOADER)).exists():
        listing = proc.output([loader, "--library-path", program.parent, "--list", program])
        names = [loader.name, *re.findall(r"^\t([^/\s]+) =>", listing, re.M)]
        return {f"{_BUNDLED}/{name}": program.with_name(name) for name in names}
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


def relocate(program: Path) -> None:
    """Make a program of debian.bundle() use its own C library, beside the guest's other one."""
    options = ["--set-interpreter", f"{_BUNDLED}/{debian.LOADER}", "--force-rpath", "--set-rpath"]
    proc.output([find("patchelf"), *options, _BUNDLED, program])


def compile_c(name: str, files: Sequence[Path], flags: Sequence[str] = ()) -> Path:
    """Build a program from the .c files among `files`. List its headers too: they key the cache."""
    contents = (file.read_bytes() for file in files)
    key = cache.digest(build.compiler_version("gcc"), *flags, *contents)

    def fill(directory: Path) -> None:
        if "-static" in flags:
            hostcheck.require("static")
        units = [file for file in files if file.suffix == ".c"]
        command: proc.Command = ["gcc", "-O2", "-Wall", "-o", directory / name, *units, *flags]
        proc.logged(f"compiling {name}", command, cache.area("logs") / f"compile-{name}.log")

    return cache.entry("programs", f"{name}-{key}", fill) / name
