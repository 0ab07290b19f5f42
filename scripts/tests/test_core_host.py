"""Hosts that are not like ours: their zone, locale, umask, compiler, libraries and QEMU."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from auditperf.bench import plugin
from auditperf.core import cache, hostcheck, proc
from auditperf.core.arch import X86_64
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import programs, qemu
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.qemu import Qemu
from test_core_build import tree  # noqa: F401
from tiny_kernel import auditperf, failure, private_cache, write  # noqa: F401

GCC = shlex.quote(shutil.which("gcc"))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a shell script first on PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def script(name, text):
        write(tmp_path / "bin", {name: f"#!/bin/sh\n{text}\n"})
        (tmp_path / "bin" / name).chmod(0o755)

    probes = (build._defaults_to_c23, build._has_openssl_engines, build.compiler_version)
    for probe in probes:
        probe.cache_clear()
    yield script
    for probe in probes:
        probe.cache_clear()


@pytest.fixture
def seen(tree, tmp_path, monkeypatch):  # noqa: F811
    """Builds, and returns what a shell command printed inside kbuild."""
    monkeypatch.setattr(hostcheck, "require", lambda *_: None)

    def build(command, *options):
        (tree / "hook").write_text(f"set -e; exec >{shlex.quote(str(tmp_path))}/seen\n{command}\n")
        assert auditperf("build", "--source", tree, *options) == 0
        return (tmp_path / "seen").read_text().strip()

    return build


@pytest.mark.parametrize("zone", ["JST-9", "PST8"])
def test_the_build_date_is_the_same_in_every_zone(seen, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    assert seen('date -d"$KBUILD_BUILD_TIMESTAMP" +%s') == "0"


def test_kbuild_does_not_get_the_users_umask(seen):
    before = os.umask(0o077)
    try:
        assert seen("umask") == "0022"
    finally:
        os.umask(before)


def test_files_are_utf8_and_output_survives_in_an_ascii_locale(tmp_path):
    script = (
        "import pathlib, sys; from auditperf import cli; from auditperf.commands import setup\n"
        "setup.run = lambda _: print(pathlib.Path(sys.argv[1]).read_text()); cli.main(['setup'])"
    )
    (tmp_path / "text").write_bytes("5 µs".encode())
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert proc.output([sys.executable, "-c", script, tmp_path / "text"], env=env) == "5 \\xb5s\n"


def test_a_compiler_that_defaults_to_c23_is_told_an_older_standard(seen, install):
    install("gcc", f'exec {GCC} -std=gnu2x "$@"')
    said = seen('echo __STDC_VERSION__ | ${CC:-gcc} -E -P -; echo "$HOSTCFLAGS"')
    assert said.split() == ["201112L", "-Wno-error"]


def test_an_older_compiler_gets_no_option(install, tmp_path):
    install("gcc", f'exec {GCC} -std=gnu17 "$@"')
    assert build.toolchain_variables("gcc", tmp_path, signs=False) == []


@pytest.mark.parametrize("header", ["", "#error absent\n"], ids=["empty", "absent"])
def test_signing_tools_compile_without_openssl_engines(
    seen, install, tmp_path, monkeypatch, header
):
    files = {
        "openssl/engine.h": header,
        "openssl/evp.h": "typedef struct engine ENGINE; typedef struct key EVP_PKEY;\n",
        "sign.c": '#include <openssl/engine.h>\nint main(void) { return !ENGINE_by_id("x"); }\n',
        "config": "CONFIG_MODULE_SIG=y\n",
    }
    monkeypatch.setenv("CPATH", str(write(tmp_path, files)))
    command = 'cd "$CPATH"; gcc $HOSTCFLAGS sign.c; ./a.out || echo no engine'
    assert seen(command, "--config", tmp_path / "config") == "no engine"


def test_red_hats_sbat_file_is_dropped(tree):  # noqa: F811
    found = kconfig.absent_keys(tree, 'CONFIG_EFI_SBAT_FILE="kernel.sbat"\n')
    assert list(found) == ['CONFIG_EFI_SBAT_FILE=""']


@pytest.mark.parametrize("home", ["a b", "a:b", "o'brien", "a#b"])
@pytest.mark.parametrize("command", ["build", "profile"])
def test_a_cache_that_kbuild_cannot_use_is_refused_before_it_is_written(
    tree,  # noqa: F811
    tmp_path,
    monkeypatch,
    capsys,
    home,
    command,
):
    monkeypatch.delenv("AUDITPERF_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / home))
    assert "set AUDITPERF_CACHE" in failure(capsys, command, "--source", tree)[0]
    assert not cache.root().exists()


def test_qemu_is_found_where_red_hat_puts_it(tmp_path, monkeypatch):
    assert "/usr/libexec" in hostcheck._SBIN
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(hostcheck, "_SBIN", (str(tmp_path),))
    (tmp_path / "qemu-kvm").touch(0o755)
    assert qemu.program() == str(tmp_path / "qemu-kvm")
    assert not [need for need in hostcheck.missing("guest") if "qemu" in need.name]


def test_a_missing_static_c_library_is_named_with_its_package(install, tmp_path):
    assert not hostcheck.missing("static")
    install("gcc", "echo libc.a")
    (tmp_path / "main.c").touch()
    with pytest.raises(Error, match="dnf install glibc-static"):
        programs.compile_c("main", [tmp_path / "main.c"], ["-static"])


def test_guests_get_no_library_that_is_built_for_the_hosts_cpu(install, tmp_path):
    install("ldd", "echo '\tlibz.so.1 => /lib64/glibc-hwcaps/x86-64-v4/libz.so.1 (0x7f00)'")
    assert programs.libraries(tmp_path / "tool") == {"/lib64/libz.so.1": Path("/lib64/libz.so.1")}


def test_the_plugin_speaks_the_interface_of_qemu_11(install, tmp_path):
    install("qemu-system-x86_64", "echo QEMU emulator version 11.1.3")
    files = [Path(__file__).with_name("qemu_11.c"), plugin.C / "marks.h"]
    host = programs.compile_c("qemu_11", files, ["-iquote", str(plugin.C), "-rdynamic", "-ldl"])
    subprocess.run([host, plugin._library(), f"out={tmp_path / 'windows'}"], check=True)
    assert (tmp_path / "windows").read_text() == "[[14,1,0,0,0,0,0,0]]\n"


def test_only_parallel_emulated_cpus_go_without_their_timers():
    def has_timer(mode, cpus):
        words = Qemu(mode).command(
            SimpleNamespace(image="image", arch=X86_64, profile=kconfig.BENCH), Job("", cpus=cpus)
        )
        return "nolapic_timer" not in words[words.index("-append") + 1]

    assert [has_timer("tcg", 2), has_timer("tcg", 1), has_timer("kvm", 2)] == [False, True, True]
