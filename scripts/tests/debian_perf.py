"""The perf of several kernels as Debian packages them, each with its own release's libraries."""

import shlex
from functools import partial

import pytest

from auditperf.core import cache, debian
from auditperf.core.arch import X86_64

# The package, and the suites that carry it and its libraries.
VERSIONS = {
    "5.10": ("linux-perf-5.10", ["bullseye"]),
    "6.1": ("linux-perf", ["bookworm"]),
    "6.12": ("linux-perf", ["trixie"]),
    "7.3": ("linux-perf", ["trixie-backports", "trixie"]),
}


def program(version, directory):
    """A script in `directory` that runs that perf."""
    if not debian.mirror():
        pytest.skip("needs a Debian mirror")
    root = cache.entry(
        "bundles", f"perf-{version}", partial(debian.bundle, *VERSIONS[version], "usr/bin/perf*")
    )
    words = [root / X86_64.loader, "--library-path", root, next(root.glob("perf*"))]
    script = directory / f"perf-{version}"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    script.chmod(0o755)
    return script
