"""Getting a source: each failure is one message, and leaves nothing that looks whole."""

import hashlib
import shutil
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from auditperf.core import cache, debian
from auditperf.core.errors import Error
from auditperf.series import sources
from auditperf.series.git import Repository
from tiny_kernel import (
    failure,
    make_tree,
    private_cache,  # noqa: F401
    snapshot,
    write,
)


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def tarball(tmp_path, monkeypatch):
    """The release on a stand-in for kernel.org, with a matching checksum."""
    site = tmp_path / "site"
    name = site / "v5.x/linux-5.10.223"
    make_tree(tmp_path / "release/linux")
    path = Path(shutil.make_archive(str(name), "xztar", tmp_path / "release", "linux"))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    path.with_name("sha256sums.asc").write_text(f"{digest}  {path.name}\n")
    with HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AUDITPERF_KERNEL_ORG", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(debian, "mirror", lambda suite="": None)
        yield path
        server.shutdown()


def trees():
    return [path for path in cache.area("trees").iterdir() if path.is_dir()]


def test_a_release_is_downloaded_once(tarball):
    source = sources.get("5.10")
    assert (source.origin, source.version) == (f"kernel.org {tarball.name}", "5.10.0")
    tarball.unlink()
    assert sources.get("5.10") == source


def test_a_base_that_debian_has_dropped_comes_from_kernel_org(tarball, monkeypatch, capsys):
    def dropped(package, suite, into):
        raise Error(f"{suite} has no Release file")

    monkeypatch.setattr(debian, "mirror", lambda suite="": "a mirror")
    monkeypatch.setattr(debian, "download", dropped)
    assert sources.get("5.10").origin == f"kernel.org {tarball.name}"
    tarball.unlink()
    message, _ = failure(capsys, "build", "--refresh")
    assert "bullseye has no Release file" in message
    assert "404" in message


def test_failed_download(tarball, capsys):
    tarball.unlink()
    message, _ = failure(capsys, "build")
    assert tarball.name in message
    assert "404" in message
    assert not trees()


@pytest.mark.parametrize("reply", [b"<html>Acc\xe8s refus\xe9</html>", b"\x1f\x8b\x08\xff", b""])
def test_a_reply_that_is_no_list_of_checksums(tarball, capsys, reply):
    tarball.with_name("sha256sums.asc").write_bytes(reply)
    assert f"sha256sums.asc has no checksum for {tarball.name}" in failure(capsys, "build")[0]
    assert not trees()


def test_bad_checksum_and_then_a_good_one(tarball, capsys):
    good = tarball.read_bytes()
    tarball.write_bytes(good[:-10])
    assert "does not match its checksum" in failure(capsys, "build")[0]
    assert not trees()
    assert not any(cache.area("downloads").iterdir())
    tarball.write_bytes(good)
    assert sources.get("5.10").version == "5.10.0"


def test_truncated_tarball(tarball, capsys):
    tarball.write_bytes(tarball.read_bytes()[:200])
    message, log = failure(capsys, "build", "--source", tarball)
    assert f"unpacking {tarball} failed" in message
    assert "Unexpected end" in log
    assert not trees()


def test_a_directory_that_is_no_kernel(tmp_path, capsys):
    assert "not a Linux source tree" in failure(capsys, "build", "--source", tmp_path)[0]


def test_the_users_tree_is_copied_and_named_by_content(tmp_path):
    tree = make_tree(tmp_path / "my linux")
    (tree / "link").symlink_to("kernel")
    first, before = sources.get("5.10", tree), snapshot(tree)
    assert snapshot(first.path) == before
    assert (first.path / "link").is_symlink()
    assert sources.get("5.10", shutil.copytree(tree, tmp_path / "b", symlinks=True)).id == first.id
    (tree / "kernel/fork.c").write_text("int spoon;\n")
    assert sources.get("5.10", tree).id != first.id
    assert snapshot(first.path) == before


def test_a_git_tree_brings_its_unsaved_work_but_no_build_products(tmp_path):
    tree = make_tree(tmp_path / "linux", {".gitignore": "*.o\n"})
    Repository.create(tree, "base")
    write(tree, {"kernel/auditsc.c": "edited", "kernel/new.c": "", "kernel/new.o": ""})
    (tree / "kernel/fork.c").unlink()
    copy = sources.get("5.10", tree).path
    assert snapshot(copy).keys() == snapshot(tree).keys() - {"kernel/new.o"}
    assert (copy / "kernel/auditsc.c").read_text() == "edited"
    assert not (copy / ".git").exists()


def test_a_built_tree_is_cleaned_in_the_copy_only(tmp_path):
    tree = make_tree(tmp_path / "linux", {".config": "", "Makefile": "mrproper:\n\trm .config\n"})
    assert not (sources.get("5.10", tree).path / ".config").exists()
    assert (tree / ".config").exists()


def test_an_interrupted_entry_is_absent():
    def fill(path):
        (path / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("trees", "key", fill)
    assert not trees()


def test_a_killed_entry_is_made_again_from_nothing():
    script = (
        "import os; from auditperf.core import cache\n"
        "cache.entry('trees', 'key', lambda p: ((p / 'half').touch(), os.kill(os.getpid(), 9)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    entry = cache.entry("trees", "key", lambda path: (path / "whole").touch())
    assert [path.name for path in entry.iterdir()] == ["whole"]
    assert trees() == [entry]
