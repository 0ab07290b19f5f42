"""The perf of several kernels as Debian packages them, each with its own release's libraries."""

import re
import shlex
import shutil

import pytest

from auditperf import cache, debian, proc

# The package, and the suites that carry it and its libraries.
VERSIONS = {
    "5.10": ("linux-perf-5.10", ["bullseye"]),
    "6.1": ("linux-perf/bookworm", ["bookworm"]),
    "6.12": ("linux-perf/trixie", ["trixie"]),
    "7.3": ("linux-perf/trixie-backports", ["trixie-backports", "trixie"]),
}
LIBRARIES = ("lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")


def _fill(directory, package, suites):
    """Keep only perf and what the loader wants for it."""
    work = directory / "work"
    (work / "lists/partial").mkdir(parents=True)
    lines = (f"deb [signed-by={debian.KEYRING}] {debian.mirror(s)} {s} main\n" for s in suites)
    (work / "sources.list").write_text("".join(lines))
    private = {
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": "/dev/null",
        "Dir::State::Lists": work / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": work,
        "Acquire::Languages": "none",
        "APT::Update::Error-Mode": "any",
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in private.items())]
    proc.output([*apt, "update"])
    plan = proc.output([*apt, "-s", "install", "--no-install-recommends", package])
    wanted = re.findall(r"^Inst ((?:z?lib|linux-perf)\S*) \((\S+)", plan, re.M)
    proc.output([*apt, "download", *map("=".join, wanted)], cwd=work)
    for deb in work.glob("*.deb"):
        proc.output(["dpkg-deb", "-x", deb, work])
    (perf,) = work.glob("usr/bin/perf*")
    (loader,) = work.glob("**/x86_64-linux-gnu/ld-linux-x86-64.so.2")
    path = ":".join(str(work / each) for each in LIBRARIES)
    listing = proc.output([loader, "--library-path", path, "--list", perf])
    for file in [perf, loader, *re.findall(r"=> (/.*) \(0x", listing)]:
        shutil.copy(file, directory)
    (directory / perf.name).rename(directory / "perf.bin")
    shutil.rmtree(work)


def program(version, directory):
    """A script in `directory` that runs that perf."""
    if not debian.mirror():
        pytest.skip("needs a Debian mirror")
    root = cache.entry("test-packages", f"perf-{version}", lambda d: _fill(d, *VERSIONS[version]))
    words = [root / "ld-linux-x86-64.so.2", "--library-path", root, root / "perf.bin"]
    script = directory / f"perf-{version}"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    script.chmod(0o755)
    return script
