"""Gets packages from the machine's Debian mirror without installing them."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from auditperf.core import cache, proc, ui
from auditperf.core.arch import X86_64, Arch
from auditperf.core.errors import Error

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def mirror(suite: str = "") -> str | None:
    """The configured mirror that would carry `suite`, or None where apt knows no Debian."""
    if not shutil.which("apt-get"):
        return None
    label = "Debian-Security" if suite.endswith("-security") else "Debian"
    uris = proc.output(["apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}"])
    return next(iter(uris.split()), None)


def _apt(
    suites: Sequence[str], into: Path, log: Path, kind: str = "deb", arch: Arch = X86_64
) -> list[str]:
    """apt-get with a package list of its own, for `suites` and a machine that has nothing."""
    if absent := [suite for suite in suites if mirror(suite) is None]:
        raise Error(f"apt has no mirror for {absent[0]}; run `apt-get update` if this is Debian")
    (into / "lists/partial").mkdir(parents=True)
    lines = (f"{kind} [signed-by={KEYRING}] {mirror(suite)} {suite} main\n" for suite in suites)
    (into / "sources.list").write_text("".join(lines))
    private = {
        "Dir::Etc::SourceList": into / "sources.list",
        "Dir::Etc::SourceParts": "/dev/null",
        "Dir::State::Lists": into / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": into,
        "APT::Architecture": arch.debian,
        "APT::Architectures": arch.debian,
        "Acquire::Languages": "none",
        "APT::Update::Error-Mode": "any",
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in private.items())]
    proc.logged(f"reading the package list of {suites[0]}", [*apt, "update"], log)
    return apt


def download(package: str, suite: str, into: Path) -> Path:
    """Fetch `package` from any suite. apt checks it against the archive's signature."""
    log = cache.area("logs") / f"download-{package}.log"
    command = [*_apt([suite], into, log), "download", package]
    proc.logged(f"downloading {package}", command, log, cwd=into)
    return next(into.glob("*.deb"))


def download_source(package: str, suite: str, into: Path) -> Path:
    """Like download(), for a source package. Returns its .dsc, which has the rest beside it."""
    log = cache.area("logs") / f"download-{package}.log"
    command = [*_apt([suite], into, log, "deb-src"), "source", "--download-only", package]
    proc.logged(f"downloading the source of {package}", command, log, cwd=into)
    return next(into.glob("*.dsc"))


def linked_to(program: Path, directories: Sequence[Path]) -> list[Path]:
    """The libraries that `program` needs, with the loader. Unlike ldd, this runs nothing."""
    found = [program]
    for file in found:
        for name in re.findall(r"\(NEEDED\).*\[(.*)\]", proc.output(["readelf", "-d", file])):
            path = next(filter(Path.exists, (directory / name for directory in directories)), None)
            if path is None:
                raise Error(f"{file.name} needs {name}, which its packages lack")
            if path not in found:
                found.append(path)
    return found[1:]


def bundle(
    package: str, suites: Sequence[str], programs: str, into: Path, arch: Arch = X86_64
) -> list[Path]:
    """Copy the programs that match a pattern, with their release's libraries and loader."""
    log, work = cache.area("logs") / f"download-{package}.log", into / "work"
    apt = _apt(suites, work, log, arch=arch)
    plan = proc.output([*apt, "-s", "-t", suites[0], "install", "--no-install-recommends", package])
    wanted = re.findall(rf"^Inst (z?lib\S+|{re.escape(package)}) \((\S+)", plan, re.M)
    command = [*apt, "download", *map("=".join, wanted)]
    proc.logged(f"downloading {package}", command, log, cwd=work)
    for deb in work.glob("*.deb"):
        proc.output(["dpkg-deb", "-x", deb, work])
    found = sorted(p for p in work.glob(programs) if p.read_bytes().startswith(b"\x7fELF"))
    directories = list(work.glob(f"**/lib/{arch.triplet}"))
    for file in {*found, *(library for p in found for library in linked_to(p, directories))}:
        shutil.copy(file, into)
    shutil.rmtree(work)
    return [into / program.name for program in found]


def unpacked(package: str) -> Path:
    """A directory with `package` and whichever of its dependencies this machine lacks.

    Installing auditd would start a daemon on the user's machine.
    """

    def fill(root: Path) -> None:
        plan = proc.output(["apt-get", "-s", "install", "--no-install-recommends", package])
        names = sorted({package, *re.findall(r"^Inst (\S+)", plan, re.M)})
        log = cache.area("logs") / f"download-{package}.log"
        with ui.progress(f"unpacking {package} for the guest"):
            proc.logged(f"downloading {package}", ["apt-get", "download", *names], log, cwd=root)
            for deb in list(root.glob("*.deb")):
                proc.output(["dpkg-deb", "-x", deb, root])
                deb.unlink()

    # What the machine lacks depends on its release.
    release = cache.digest(Path("/etc/os-release").read_bytes())
    return cache.entry("packages", f"{package}-{release}", fill)
