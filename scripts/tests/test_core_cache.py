"""Whatever is damaged in the cache is made again."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from auditperf.core import cache, data, proc
from auditperf.series import sources
from test_core_build import tree  # noqa: F401
from test_core_sources import tarball  # noqa: F401
from tiny_kernel import AUDITSC, auditperf, make_series, private_cache, write  # noqa: F401

DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "other json": lambda path: path.write_text("[]"),
    "gone": Path.unlink,
}
damages = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


@pytest.fixture
def build(tree, capsys):  # noqa: F811
    def run(*options):
        assert auditperf("build", "--source", tree, *options) == 0
        return Path(capsys.readouterr().out.strip())

    return run


def workspace():
    return next(path for path in cache.area("build").iterdir() if path.is_dir())


@damages
def test_an_entry(damage):
    made = []

    def entry():
        return cache.entry("outcomes", "key", lambda p: made.append(write(p, {"out/status": "0"})))

    damage(entry() / "out/status")
    assert (entry() / "out/status").read_text() == "0"
    entry()
    assert len(made) == 2


def test_the_list_of_an_entrys_files():
    entry = cache.entry("outcomes", "key", lambda path: write(path, {"status": "0"}))
    for path in (entry / "status", entry.with_suffix(".manifest")):
        path.write_text("")
    cache.entry("outcomes", "key", lambda path: write(path, {"status": "1"}))
    assert (entry / "status").read_text() == "1"


def test_an_entry_of_an_earlier_version_is_kept():
    old = write(cache.area("kernels") / "key", {"image": "old"})
    assert cache.entry("kernels", "key", pytest.fail) == old


@damages
def test_the_record_of_a_source(tarball, damage):  # noqa: F811
    source = sources.get("5.10")
    damage(cache.area("sources") / "5.10.json")
    assert sources.get("5.10") == source


@damages
def test_a_pristine_tree(tarball, damage):  # noqa: F811
    damage(sources.get("5.10").path / "kernel/auditsc.c")
    assert (sources.get("5.10").path / "kernel/auditsc.c").read_text() == AUDITSC


def test_a_kernel(build):
    image = build() / "image"
    before = image.read_bytes()
    image.write_bytes(b"")
    assert (build() / "image").read_bytes() == before


@damages
def test_the_record_of_patched_files(build, tmp_path, damage):
    step = {"kernel/fork.c": "int patched;\n", "kernel/new.c": "int new;\n"}
    build("--step", make_series(tmp_path / "s", step))
    damage(workspace() / "touched.json")
    build()
    assert (workspace() / "src/kernel/fork.c").read_text() == "int fork;\n"
    assert not (workspace() / "src/kernel/new.c").exists()


def test_a_build_directory_drops_its_links_to_a_damaged_tree(build, tree):  # noqa: F811
    shutil.rmtree(build())
    (workspace() / "src/Makefile").write_text("")
    build()
    assert (workspace() / "src/Makefile").read_text() == (tree / "Makefile").read_text()


def test_a_build_directorys_config(build):
    shutil.rmtree(build())
    (workspace() / "obj/.config").write_text("")
    assert "CONFIG_AUDIT=y" in (build() / "config").read_text()


@pytest.mark.parametrize("damage", [DAMAGE["empty"], DAMAGE["gone"]], ids=["empty", "gone"])
def test_the_virtual_environment(tmp_path, damage):
    python = f"""#!/bin/sh
        [ "$2" = venv ] || exec '{sys.executable}' "$@"
        rm -rf "$4"; mkdir -p "$4/bin"; ln -s /bin/true "$4/bin/python"
        echo code >"$4/module.py"; echo >>'{tmp_path}/made'
    """
    (write(tmp_path, {"python": python}) / "python").chmod(0o755)

    def module():
        env = {"PYTHON": os.fspath(tmp_path / "python")}
        found = proc.output([data.ROOT / "scripts/venv.sh"], env=env)
        return Path(found.strip()).with_name("module.py")

    damage(module())
    assert module().read_text() == "code\n"
    module()
    assert (tmp_path / "made").read_text() == "\n\n"
