"""Looks at this machine: what a result records about it, and the packages that it lacks."""

import os
import platform
import re
import shutil
import subprocess
import tomllib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf.core import proc, ui
from auditperf.core.errors import Error

GROUPS = {
    "build": "building a kernel",
    "guest": "booting it",
    "static": "verify and campaign, which link a program statically",
    "patch": "apply",
    "git": "edit, save and export",
    "config": "a distribution's kernel config",
    "selftests": "building the kselftests in a kernel tree",
    "analyze": "analyze",
    "intake": "workloads --suite intake",
    "check": "check",
    "portability": "check --portability",
    "arm64": "--arch arm64",
    "deb": "package --format deb",
    "rpm": "package --format rpm",
    "dsc": "unpacking Debian's source of auditd",
    "auditd": "building auditd, for the series daemon",
    "dev": "the project's tests and linters",
}
_INSTALLERS = {
    "debian": ("Debian, Ubuntu", "apt-get install"),
    "fedora": ("Fedora, Oracle Linux", "dnf install"),
    "suse": ("SUSE", "zypper install"),
}
_SBIN = ("/usr/sbin", "/sbin", "/usr/libexec")
_INCLUDE = ("/usr/include", "/usr/local/include")
_APT_LISTS = Path("/var/lib/apt/lists")


@dataclass(frozen=True)
class Need:
    name: str
    groups: Sequence[str]
    package: str = ""
    debian: str = ""
    fedora: str = ""
    suse: str = ""
    unpacked: bool = False
    version: int = 0
    also: Sequence[str] = ()
    cross: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version} or later" if self.version else self.name

    def package_on(self, family: str) -> str:
        return str(getattr(self, family) or self.package or self.name)

    def present(self) -> bool:
        if self.version:
            return newest(self.name)[0] >= self.version
        if self.name.endswith(".a"):
            # gcc gives the bare name back if it has no such library.
            ask = [f"{self.cross}gcc", f"-print-file-name={self.name.removeprefix(self.cross)}"]
            return shutil.which(ask[0]) is not None and proc.output(ask).startswith("/")
        if self.name.endswith(".h"):
            extra = ":".join(os.environ.get(name, "") for name in ("CPATH", "C_INCLUDE_PATH"))
            directories = [*_INCLUDE, *filter(None, extra.split(":"))]
            return any(Path(directory, self.name).is_file() for directory in directories)
        return self.path() is not None

    def path(self) -> str | None:
        search = ":".join([*os.get_exec_path(), *_SBIN])
        found = (shutil.which(name, path=search) for name in (self.name, *self.also))
        return next(filter(None, found), None)


def newest(program: str) -> tuple[int, str]:
    """The major version and the name of the newest `program` or `program-N`; 0 if there is none."""
    names = {path.name for place in os.get_exec_path() for path in Path(place).glob(f"{program}-*")}
    suffixes = {name: name.removeprefix(f"{program}-") for name in names if shutil.which(name)}
    found = [(int(suffix), name) for name, suffix in suffixes.items() if suffix.isdecimal()]
    plain = proc.output([program, "--version"]) if shutil.which(program) else ""
    major = re.search(r"version (\d+)", plain)
    return max([*found, (int(major[1]) if major else 0, program)])


def needs() -> list[Need]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return [Need(name, **fields) for name, fields in table.items()]


def _distributions() -> list[str]:
    """This distribution's ID, and then those that it is like."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return ["linux"]
    return [release["ID"], *release.get("ID_LIKE", "").split()]


def missing(*groups: str) -> list[Need]:
    if unknown := set(groups) - set(GROUPS):
        raise ValueError(f"no such group of packages: {sorted(unknown)}")
    unpacks = _distributions()[0] == "debian"
    wanted = (need for need in needs() if set(groups) & set(need.groups))
    return [need for need in wanted if not (need.unpacked and unpacks) and not need.present()]


def _packages(absent: Iterable[Need], family: str) -> list[str]:
    return sorted({need.package_on(family) for need in absent})


def require(*groups: str, have: Collection[str] = ()) -> None:
    """Raise one error that names all that `groups` need and this machine lacks.

    `have` names the needs that the caller has met in another way.
    """
    if not (absent := [need for need in missing(*groups) if need.name not in have]):
        return
    lines = [f"this machine lacks {', '.join(map(str, absent))}"]
    for family, (title, command) in _INSTALLERS.items():
        lines.append(f"  {title}: {command} {' '.join(_packages(absent, family))}")
    if any(need.name == "auditctl" for need in absent):
        lines.append(
            "Only the guest runs auditctl. Its package may start auditd here; to avoid that,"
            " unpack it and add it to PATH."
        )
    raise Error("\n".join(lines))


def install(*groups: str) -> None:
    """Install what is missing with apt, but nothing that is only for the guest."""
    if "debian" not in _distributions():
        return
    packages = _packages((need for need in missing(*groups) if not need.unpacked), "debian")
    # Kernel sources and the guest's tools are found through apt's lists.
    if packages or not any(_APT_LISTS.glob("*Release")):
        _apt("update")
    if packages:
        _apt("install", "-y", "--no-install-recommends", *packages)


def _apt(*arguments: str) -> None:
    command = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", *arguments]
    if os.geteuid():
        if not shutil.which("sudo"):
            raise Error(f"there is no sudo; as root, run: apt-get {' '.join(arguments)}")
        command.insert(0, "sudo")
    ui.say(" ".join(command))
    # Not through proc: sudo needs the terminal to ask for a password.
    if status := subprocess.run(command, check=False).returncode:
        raise Error(f"apt-get {arguments[0]} failed with status {status}; its output is above")


def _cpuinfo(field: str) -> str:
    found = re.search(rf"^{field}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M)
    return " ".join(found[1].split()) if found else ""


def cpu() -> str:
    """The model, with its numbers because hypervisors often blur the name."""
    name = _cpuinfo("model name") or platform.machine()
    family, model = _cpuinfo("cpu family"), _cpuinfo("model")
    return f"{name} (family {family}, model {model})" if family and model else name


def describe() -> dict[str, str | int | bool]:
    """What a stored result records about the machine. It names no host or person."""
    return {
        "cpu": cpu(),
        "cpus": len(os.sched_getaffinity(0)),
        "virtual": "hypervisor" in _cpuinfo("flags").split(),
        "system": platform.freedesktop_os_release().get("PRETTY_NAME", "Linux"),
    }
