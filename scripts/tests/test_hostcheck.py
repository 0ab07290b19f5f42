import os

import pytest

from auditperf import cli
from auditperf.core import hostcheck
from auditperf.core.errors import Error
from auditperf.kernel import checking


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with no tool and no header."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(hostcheck, "_SBIN", ())
    monkeypatch.setattr(hostcheck, "_INCLUDE", (str(tmp_path),))
    monkeypatch.setattr(hostcheck, "_APT_LISTS", tmp_path)
    return tmp_path


def pretend(monkeypatch, *distributions):
    calls = []
    monkeypatch.setattr(hostcheck, "_distributions", lambda: distributions)
    monkeypatch.setattr(hostcheck, "_apt", lambda *arguments: calls.append(arguments))
    return calls


def test_all_that_is_missing_is_named_at_once_for_each_distribution(bare, monkeypatch):
    pretend(monkeypatch, "ol", "fedora")
    (bare / "flex").touch(0o755)
    (bare / "stdio.h").touch()
    with pytest.raises(Error) as failure:
        hostcheck.require("build", "guest")
    first, debian, fedora, suse, _ = str(failure.value).splitlines()
    assert {"bison,", "gelf.h,", "auditctl"} <= set(first.split())
    assert {"libelf-dev", "xz-utils"} <= set(debian.split())
    assert {"elfutils-libelf-devel", "audit"} <= set(fedora.split())
    assert {"libelf-devel", "qemu-x86"} <= set(suse.split())
    assert not {"flex", "libc6-dev", "sparse"} & set(debian.split())


@pytest.mark.parametrize("distributions", [("debian",), ("ubuntu", "debian")])
def test_install_never_asks_for_auditd(bare, monkeypatch, distributions):
    calls = pretend(monkeypatch, *distributions)
    hostcheck.install(*hostcheck.GROUPS)
    update, install = calls
    assert update == ("update",)
    assert {"bison", "--no-install-recommends"} <= set(install)
    assert "auditd" not in install


def test_apt_is_not_run_when_all_is_present(bare, monkeypatch):
    calls = pretend(monkeypatch, "debian")
    for name in ("git", "patch", "perl", "mirror_InRelease"):
        (bare / name).touch(0o755)
    hostcheck.install("git")
    hostcheck.require("git")
    assert calls == []


def test_other_distributions_get_the_list_and_no_apt(bare, monkeypatch, capsys):
    calls = pretend(monkeypatch, "fedora")
    assert cli.main(["setup", "--install"]) == 1
    assert "dnf install" in capsys.readouterr().err
    assert calls == []


def test_a_user_without_sudo_is_told_the_command(bare, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(Error, match="as root, run: apt-get update"):
        hostcheck._apt("update")


@pytest.mark.parametrize(
    ("plain", "others", "newest"),
    [
        (14, ["clang-14", "clang-format-19"], None),
        (14, ["clang-9", "clang-19"], "clang-19"),
        (None, ["clang-17"], "clang-17"),
        (20, ["clang-14"], "clang"),
        (None, [], None),
    ],
)
def test_clang_must_be_new_enough_for_every_base(bare, monkeypatch, plain, others, newest):
    calls = pretend(monkeypatch, "debian")
    for name in others:
        (bare / name).touch(0o755)
    if plain:
        (bare / "clang").touch(0o755)
        (bare / "clang").write_text(f"#!/bin/sh\necho Debian clang version {plain}.0.6\n")
    hostcheck.install("portability")
    assert ("clang-19" in calls[-1]) == (newest is None)
    assert newest in (None, hostcheck.newest("clang")[1])
    with pytest.raises(Error) as failure:
        hostcheck.require("portability")
    assert ("clang 17 or later" in str(failure.value)) == (newest is None)


def test_an_older_kernel_takes_an_older_clang(tmp_path, monkeypatch):
    monkeypatch.setattr(hostcheck, "newest", lambda _: (14, "clang-14"))
    assert checking.has_clang_for(tmp_path)
    (tmp_path / "scripts").mkdir()
    for oldest, enough in (("13.0.1", True), ("17.0.1", False)):
        (tmp_path / "scripts/min-tool-version.sh").write_text(f"echo {oldest}\n")
        assert checking.has_clang_for(tmp_path) == enough


def test_every_group_is_known_and_used():
    assert {group for need in hostcheck.needs() for group in need.groups} == set(hostcheck.GROUPS)
