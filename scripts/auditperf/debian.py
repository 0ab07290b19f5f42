"""Gets packages from the machine's Debian mirror without installing them."""

import re
import shutil
from pathlib import Path

from auditperf import cache, proc, ui
from auditperf.errors import Error

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def mirror(suite: str = "") -> str | None:
    """The configured mirror that would carry `suite`, or None where apt knows no Debian."""
    if not shutil.which("apt-get"):
        return None
    label = "Debian-Security" if suite.endswith("-security") else "Debian"
    uris = proc.output(["apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}"])
    return next(iter(uris.split()), None)


def download(package: str, suite: str, into: Path) -> Path:
    """Fetch `package` from any suite. apt checks it against the archive's signature."""
    uri = mirror(suite)
    if uri is None:
        raise Error(f"apt has no mirror for {suite}; run `apt-get update` if this is Debian")
    (into / "lists/partial").mkdir(parents=True)
    (into / "sources.list").write_text(f"deb [signed-by={KEYRING}] {uri} {suite} main\n")
    private = {
        "Dir::Etc::SourceList": into / "sources.list",
        "Dir::Etc::SourceParts": "/dev/null",
        "Dir::State::Lists": into / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": into,
        "Acquire::Languages": "none",
        "APT::Update::Error-Mode": "any",
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in private.items())]
    log = cache.area("logs") / f"download-{package}.log"
    proc.logged(f"reading the package list of {suite}", [*apt, "update"], log)
    proc.logged(f"downloading {package}", [*apt, "download", package], log, cwd=into)
    return next(into.glob("*.deb"))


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
