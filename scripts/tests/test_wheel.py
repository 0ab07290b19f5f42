"""auditperf outside its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from auditperf.core import data

SHIPPED = ("patches", "kernel-config", "selftests", "scripts/perf-stat")


def tracked(*paths):
    listing = subprocess.check_output(["git", "ls-files", "-z", *paths], cwd=data.ROOT, text=True)
    return [name for name in listing.split("\0") if name and (data.ROOT / name).exists()]


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.long)])
def site(request, tmp_path_factory):
    """A directory where pip has installed the package. Its dependencies are ours."""
    if not (data.ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    scratch = tmp_path_factory.mktemp(request.param)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    what = f"git+{data.ROOT.as_uri()}"
    if request.param == "wheel":
        # By way of the source archive, as an index would serve it.
        subprocess.run([sys.executable, "-m", "build", "-o", scratch, data.ROOT], check=True)
        (what,) = scratch.glob("*.whl")
    install = ["install", "--no-deps", "--no-compile", "--target", scratch / "site", what]
    subprocess.run([*pip, *install], check=True)
    yield scratch / "site"
    shutil.rmtree(scratch)


def run(site, *command):
    env = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.check_output(command, cwd=site.parent, env=env, text=True)


def test_everything_is_shipped_and_found(site):
    found = run(site, sys.executable, "-c", "from auditperf.core import data; print(data.ROOT)")
    root = Path(found.strip())
    assert root.is_relative_to(site)
    assert [name for name in tracked(*SHIPPED) if not (root / name).is_file()] == []
    shipped = {str(path.relative_to(root)) for path in root.glob("results/**/*") if path.is_file()}
    assert shipped == {
        name for name in tracked("results") if name.endswith(("samples.json", "raw.json"))
    }
    code = (name.removeprefix("scripts/") for name in tracked("scripts/auditperf"))
    assert [name for name in code if not (site / name).is_file()] == []
    assert "bench" in run(site, site / "bin/auditperf", "--help")


@pytest.mark.guest
def test_bench_runs(site):
    options = ("--base", "5.10", "--series", "tuning/1", "--method", "icount", "--out", "report")
    assert "tuning/1" in run(site, site / "bin/auditperf", "bench", *options)
    assert (site.parent / "report/steps.samples.json").is_file()
