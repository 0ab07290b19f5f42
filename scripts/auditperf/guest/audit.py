"""The audit tools of a guest. Their version decides what a rule file becomes in the kernel."""

from functools import cache as memoize
from pathlib import Path

from auditperf.core import cache, debian, proc, ui
from auditperf.guest import programs

HOST = "host"
SUITES = {"4": "trixie", "3.0": "bookworm"}
CHOICES = (*SUITES, HOST)
_chosen: str | None = None


def choose(name: str | None) -> None:
    """For every guest of this command. None is the default."""
    global _chosen
    _chosen = name


@memoize
def default() -> str:
    if debian.mirror():
        return CHOICES[0]
    ui.say("there is no Debian mirror to take audit 4 from, so guests get this machine's own")
    return HOST


def tool(name: str) -> Path:
    release = _chosen or default()
    return programs.find(name, "auditd") if release == HOST else _bundle(release) / name


def version() -> str:
    """Unlike auditctl, ausearch says so without asking the kernel anything."""
    return _version(tool("ausearch"))


@memoize
def _version(ausearch: Path) -> str:
    needed = programs.libraries(ausearch).values()
    loader = next(path for path in needed if path.name.startswith("ld-"))
    search = ":".join(str(path.parent) for path in needed)
    return proc.output([loader, "--library-path", search, ausearch, "--version"]).split()[-1]


@memoize
def _bundle(release: str) -> Path:
    def fill(directory: Path) -> None:
        with ui.progress(f"unpacking audit {release} for the guest"):
            for program in debian.bundle("auditd", [SUITES[release]], "**/*bin/au*", directory):
                programs.relocate(program)

    return cache.entry("bundles", f"audit-{release}", fill)
