"""Turns a base, or a tarball or tree that the user names, into a pristine tree.

A base is a version of Linux, such as 6.12, or of audit-userspace, such as audit-4.0.2.
"""

import json
import os
import re
import shutil
import tempfile
import tomllib
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any

import msgspec

from auditperf.core import cache, data, debian, hostcheck, proc, ui
from auditperf.core.errors import Error

DEFAULT_BASE = "5.10"
DEFAULT_AUDIT_BASE = "audit-4.0.2"
KERNEL_ORG = "https://cdn.kernel.org/pub/linux/kernel"
# Reading a whole tree takes too long for every command. These are the parts that patches touch.
_CHECKED = (
    *("Makefile", "kernel/Makefile", "kernel/audit*", "include/linux/audit*", "lib/Kconfig*"),
    *("src/auditd*", "audisp/*"),
)
_UBUNTU_RELEASES = {"focal": "20.04", "jammy": "22.04", "noble": "24.04"}
_UEK_RULE_WALK = re.compile(r'^#pragma GCC optimize *\("unswitch-loops"', re.M)


@dataclass(frozen=True)
class Source:
    """An unpatched tree in the cache. Nothing may write to it."""

    base: str
    origin: str
    id: str
    from_user: bool = False

    @property
    def path(self) -> Path:
        return cache.area("trees") / self.id

    @property
    def version(self) -> str:
        return version(self.path)


def is_audit(base: str) -> bool:
    return base.startswith("audit-")


def all_bases() -> list[str]:
    """The kernels, and then the versions of audit-userspace."""
    names = [path.parent.name for path in data.PATCHES.glob("*/base.toml")]
    names.sort(key=lambda name: [int(part) for part in re.findall(r"\d+", name)])
    return sorted(names, key=is_audit)


def bases(*, audit: bool = False) -> list[str]:
    """The kernels, or else the versions of audit-userspace."""
    return [base for base in all_bases() if is_audit(base) == audit]


def check_base(base: str) -> None:
    if base not in all_bases():
        known = ", ".join(bases(audit=is_audit(base)))
        raise Error(f"unknown base {base!r}; the bases are {known}")


def is_audit_tree(tree: Path) -> bool:
    return (tree / "src/auditd-event.c").is_file() and (tree / "configure.ac").is_file()


def bases_for(tree: Path) -> list[str]:
    return bases(audit=is_audit_tree(tree))


def version(tree: Path) -> str:
    """Of a tree of either kind."""
    if not is_audit_tree(tree):
        return tree_version(tree)
    script = (tree / "configure.ac").read_text(errors="replace")
    if not (found := re.search(r"^AC_INIT\(\[?audit\]?, *\[?([\d.]+)", script, re.M)):
        raise Error(f"{tree / 'configure.ac'} names no version of audit")
    return found[1]


def title(tree: Path) -> str:
    """What people call this tree, such as EL 9.6, Ubuntu 24.04 or Linux 6.6.150."""
    if is_audit_tree(tree):
        return f"audit {version(tree)}"

    def text(name: str) -> str:
        return (tree / name).read_text(errors="replace") if (tree / name).is_file() else ""

    name = f"Linux {version(tree)}"
    if el := re.findall(r"^RHEL_(?:MAJOR|MINOR) *= *(\d+)", text("Makefile.rhelver"), re.M):
        name = f"EL {'.'.join(el)}"
    elif ubuntu := re.match(r"\S+ \(\S+\) (\w+)", text("debian.master/changelog")):
        name = f"Ubuntu {_UBUNTU_RELEASES.get(ubuntu[1], ubuntu[1])}"
    if _UEK_RULE_WALK.search(text("kernel/auditsc.c")):
        name += " with UEK's rule walk"
    return name


def require_kind(base: str, tree: Path) -> None:
    if is_audit(base) != is_audit_tree(tree):
        wanted = "audit-userspace" if is_audit(base) else "Linux"
        raise Error(f"the source is {title(tree)}, but that of {wanted} is needed here")


def tree_version(tree: Path) -> str:
    if not (tree / "Makefile").is_file() or not (tree / "kernel/auditsc.c").is_file():
        raise Error(f"{tree} is not a Linux source tree: no Makefile or no kernel/auditsc.c")
    makefile = (tree / "Makefile").read_text(errors="replace")
    return ".".join(re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) *= *(\d+)", makefile, re.M))


def get(base: str, location: Path | None = None, *, refresh: bool = False) -> Source:
    """The source of `base`. It stays at the point release first fetched until `refresh`."""
    check_base(base)
    if location is not None:
        if location.is_dir():
            require_kind(base, location)
            return Source(base, "the user's tree", _copy_tree(location), from_user=True)
        if not location.is_file():
            raise Error(f"{location}: no such tarball or tree")
        source = Source(base, f"tarball {location.name}", _unpack(location), from_user=True)
        require_kind(base, source.path)
        return source

    record = cache.area("sources") / f"{base}.json"
    with cache.lock(record):
        if not refresh and (known := _recorded(record)):
            return known
        spec = tomllib.loads((data.PATCHES / base / "base.toml").read_text())
        with tempfile.TemporaryDirectory(dir=cache.area("downloads")) as scratch:
            if is_audit(base):
                source = _audit_from_debian(base, spec["debian_suite"], Path(scratch))
            else:
                with ui.progress(f"downloading Linux {base}"):
                    origin, tarball = _download(spec, Path(scratch))
                source = Source(base, origin, _unpack(tarball))
        cache.write(record, json.dumps(vars(source)))
    return source


def _recorded(record: Path) -> Source | None:
    try:
        known = msgspec.json.decode(record.read_bytes(), type=Source)
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return None
    unpacked = (known.path / "Makefile").is_file() or is_audit_tree(known.path)
    return known if unpacked and cache.whole(known.path) else None


def _audit_from_debian(base: str, suite: str, scratch: Path) -> Source:
    """Debian's source package, with Debian's own patches applied."""
    if not debian.mirror():
        raise Error(f"{base} comes from a Debian mirror; --source takes a tarball or tree instead")
    hostcheck.require("dsc")
    with ui.progress(f"downloading {base}"):
        control = debian.download_source("audit", suite, scratch / suite)
    release = control.stem.removeprefix("audit_")
    if not release.startswith(f"{base.removeprefix('audit-')}-"):
        raise Error(f"Debian {suite} now has audit {release}; give --source for {base}")

    def fill(tree: Path) -> None:
        tree.rmdir()
        proc.output(["dpkg-source", "--no-copy", "--no-check", "-x", control, tree])

    key = cache.sha256(control)[: cache.DIGEST_LENGTH]
    cache.entry("trees", key, fill, _CHECKED)
    return Source(base, f"Debian audit {release}", key)


def _download(spec: dict[str, Any], scratch: Path) -> tuple[str, Path]:
    """From Debian while it carries the base, and otherwise from kernel.org."""
    causes, log = [], None
    if debian.mirror():
        for suite in spec["debian_suites"]:
            try:
                return _from_debian(spec["debian_package"], suite, scratch)
            except Error as failure:
                causes.append(failure.cause)
                log = failure.log
        ui.warn(f"Debian did not supply {spec['debian_package']}, so trying kernel.org")
    try:
        return from_kernel_org(spec["kernel_org_version"], scratch)
    except Error as failure:
        cause = "; ".join([*causes, failure.cause])
        raise Error(f"{cause}. --source takes a tarball or tree instead", log) from None


def _from_debian(package: str, suite: str, scratch: Path) -> tuple[str, Path]:
    deb = debian.download(package, suite, scratch / suite)
    proc.output(["dpkg-deb", "-x", deb, scratch])
    version = proc.output(["dpkg-deb", "-f", deb, "Version"]).strip()
    return f"Debian {package} {version}", scratch / f"usr/src/{package}.tar.xz"


def from_kernel_org(version: str, scratch: Path) -> tuple[str, Path]:
    """Download a release, and check it against the checksum published beside it."""
    site = os.environ.get("AUDITPERF_KERNEL_ORG", KERNEL_ORG)
    tarball, sums = scratch / f"linux-{version}.tar.xz", scratch / "sha256sums.asc"
    for path in (sums, tarball):
        url = f"{site}/v{version.split('.')[0]}.x/{path.name}"
        try:
            with urllib.request.urlopen(url, timeout=60) as reply, path.open("wb") as file:
                shutil.copyfileobj(reply, file)
        except (OSError, HTTPException) as failure:
            raise Error(f"downloading {url} failed: {failure}") from None
    listing = sums.read_text("utf-8", errors="replace")
    if tarball.name not in listing:
        raise Error(f"what {site} sent as {sums.name} has no checksum for {tarball.name}")
    if f"{cache.sha256(tarball)}  {tarball.name}" not in listing.splitlines():
        raise Error(f"{tarball.name} does not match its checksum in {sums.name}")
    return f"kernel.org {tarball.name}", tarball


def _unpack(tarball: Path) -> str:
    def fill(tree: Path) -> None:
        with ui.progress(f"unpacking {tarball.name}"):
            tar: proc.Command = ["tar", "--no-same-owner", "--strip-components=1", "-C", tree]
            log = cache.area("logs") / f"unpack-{key}.log"
            proc.logged(f"unpacking {tarball}", [*tar, "-xf", tarball.resolve()], log)
        if not ((tree / "kernel/auditsc.c").is_file() or is_audit_tree(tree)):
            raise Error(f"{tarball} does not hold a Linux source tree in one top directory")

    key = cache.sha256(tarball)[: cache.DIGEST_LENGTH]
    cache.entry("trees", key, fill, _CHECKED)
    return key


def has_lost_its_mode(tree: Path, name: Path) -> bool:
    """Ubuntu's source package is a diff, so the scripts that it adds are not executable."""
    path = tree / name
    if not name.match("scripts/*.sh") or path.is_symlink():
        return False
    return not path.stat().st_mode & 0o100


def _copy_tree(tree: Path) -> str:
    """Snapshot the user's tree, so that no build writes to it or sees it change."""
    version(tree)
    if (tree / ".git").exists():
        listing = proc.output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=tree)
    else:
        listing = proc.output(["find", ".", "!", "-type", "d", "-printf", "%P\\0"], cwd=tree)
    paths = (tree / name for name in sorted(set(listing.split("\0"))) if name)
    files = [path.relative_to(tree) for path in paths if path.is_symlink() or path.is_file()]

    def content(path: Path) -> str:
        return str(path.readlink()) if path.is_symlink() else cache.sha256(path)

    def fill(copy: Path) -> None:
        for file in files:
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(tree / file, copy / file, follow_symlinks=False)
            if has_lost_its_mode(copy, file):
                (copy / file).chmod(0o755)
        if (copy / ".config").exists() or (copy / "include/config").exists():
            log = cache.area("logs") / f"unpack-{key}.log"
            proc.logged("cleaning the copy of the tree", ["make", "mrproper"], log, cwd=copy)

    with ui.progress(f"reading {tree}"):
        key = cache.digest(*(f"{file}\0{content(tree / file)}" for file in files))
        cache.entry("trees", key, fill, _CHECKED)
    return key
