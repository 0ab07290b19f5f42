"""The audit tools of a guest. Their version decides what a rule file becomes in the kernel.

A release is one of CHOICES, or None for the default.
"""

import os
import re
import shutil
from contextlib import suppress
from functools import cache as memoize
from pathlib import Path

from auditperf.core import cache, debian, proc, ui
from auditperf.core.arch import X86_64, Arch
from auditperf.core.errors import Error
from auditperf.kernel.guest import programs

HOST = "host"
_HOME = "/opt/bundle"
SUITES = {"4": "trixie", "3.0": "bookworm", "4.2": "sid"}
CHOICES = (*SUITES, HOST)
# What the names stand for when rules are read, which is before anything is downloaded.
_VERSIONS = {"4": "4.0.2", "3.0": "3.0.9", "4.2": "4.2.1"}


def of_this_host() -> str | None:
    """The release for rules that are this machine's own."""
    if not (found := _installed()):
        ui.warn("this machine has no auditctl that tells its version; name one with --audit")
        return None
    ui.say(f"using this machine's auditctl, version {found}")
    return HOST


def stated(release: str | None) -> str | None:
    """The version that the rules are meant for, if the user has said."""
    return _installed() if release == HOST else _VERSIONS.get(release or "")


def _installed() -> str | None:
    """This machine's version. auditctl tells only root, and some hosts have no ausearch."""
    search = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    for name, option in (("ausearch", "--version"), ("auditctl", "-v")):
        if program := shutil.which(name, path=search):
            with suppress(Error):
                if found := re.search(r"version (\d[\d.]*)", proc.output([program, option])):
                    return found[1]
    return None


@memoize
def default() -> str:
    if debian.mirror():
        return CHOICES[0]
    ui.say("there is no Debian mirror to take audit 4 from, so guests get this machine's own")
    return HOST


def require_debians(arch: Arch, release: str | None) -> None:
    if (release or default()) == HOST:
        arch.require_native("with no Debian mirror, or --audit host, auditctl is this machine's")


def tool(name: str, release: str | None, arch: Arch = X86_64) -> Path:
    release = release or default()
    return programs.find(name, "auditd") if release == HOST else _bundle(release, arch) / name


def version(release: str | None) -> str:
    """Unlike auditctl, ausearch says so without asking the kernel anything."""
    return (release == HOST and _installed()) or _version(tool("ausearch", release))


@memoize
def _version(ausearch: Path) -> str:
    needed = programs.libraries(ausearch).values()
    loader = next(path for path in needed if path.name.startswith("ld-"))
    search = ":".join(str(path.parent) for path in needed)
    return proc.output([loader, "--library-path", search, ausearch, "--version"]).split()[-1]


@memoize
def _bundle(release: str, arch: Arch) -> Path:
    def fill(directory: Path) -> None:
        with ui.progress(f"unpacking audit {release} for the guest"):
            programs.bundle("auditd", SUITES[release], "**/*bin/au*", directory, arch, _HOME)
        # sid moves on by itself. Raising here keeps the wrong version out of the cache.
        found = _version(directory / "ausearch") if arch.native else version(release)
        if not f"{found}.".startswith(f"{release}."):
            raise Error(
                f"Debian {SUITES[release]} now has audit {found}, so --audit {release} cannot be "
                f"fetched; use another version, or --audit host on a machine with audit {release}"
            )

    return cache.entry("bundles", f"audit-{release}{'' if arch.native else f'-{arch}'}", fill)
