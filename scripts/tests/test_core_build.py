"""Building, with a Makefile that stands in for kbuild."""

import gzip
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from auditperf.core import cache, hostcheck
from auditperf.kernel import build, headers, kconfig
from auditperf.series import sources
from tiny_kernel import (
    FILES,
    auditperf,
    failure,
    make_series,
    make_tree,
    private_cache,  # noqa: F401
    snapshot,
    substitute,
)

KBUILD = """
allnoconfig:
\tgrep -vwf dropped $(KCONFIG_ALLCONFIG) > $(O)/.config
olddefconfig:
\ttrue
bzImage:
\t$(SHELL) hook
\tmkdir -p $(O)/arch/x86/boot
\tgcc '-DIS_MODULE(x)=0' -c kernel/auditsc.c -o $(O)/arch/x86/boot/bzImage
\ttouch $(O)/vmlinux $(O)/System.map
"""


@pytest.fixture
def tree(tmp_path):
    files = {"Makefile": FILES["Makefile"] + KBUILD, "dropped": "", "hook": ""}
    return make_tree(tmp_path / "linux", files)


def kernels():
    return [path for path in cache.area("kernels").iterdir() if path.is_dir()]


def test_patch_conflict(tree, tmp_path, capsys):
    patches = make_series(tmp_path / "s", {"kernel/auditsc.c": ("line5;", "five;")})
    substitute(tree / "kernel/auditsc.c", "line5;", "mine;")
    message, log = failure(capsys, "build", "--source", tree, "--step", patches)
    assert "change 1" in message.replace("-", " ")
    assert "kernel/auditsc.c" in message + log
    assert not kernels()


def test_build_error_harms_neither_the_source_nor_the_next_build(tree, tmp_path, capsys):
    patches = make_series(tmp_path / "s", {"kernel/auditsc.c": ("line5;", "five = nothing;")})
    message, log = failure(capsys, "build", "--source", tree, "--step", patches)
    assert "5.10 s/1 (bench) failed: kernel/auditsc.c:5:12: error: 'nothing' undeclared" in message
    assert "Error 1" in log
    assert not kernels()
    assert snapshot(sources.get("5.10", tree).path) == snapshot(tree)
    assert auditperf("build", "--source", tree) == 0
    assert len(kernels()) == 1


def test_dropped_option_fails_every_time(tree, capsys):
    (tree / "dropped").write_text("CONFIG_AUDITSYSCALL\n")
    for _ in range(2):
        message, config = failure(capsys, "build", "--source", tree)
        assert "did not accept CONFIG_AUDITSYSCALL=y for" in message
        assert "CONFIG_AUDIT=y" in config
    assert not kernels()


def test_fragments_go_on_top_of_the_users_config(tree, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(hostcheck, "require", lambda *_: None)
    text = 'CONFIG_MINE="a b"\r\n# CONFIG_AUDIT is not set\r\n# CONFIG_OFF is not set\r\n'
    theirs = text.encode("utf-8-sig")
    (tmp_path / "config").write_bytes(theirs)
    assert auditperf("build", "--source", tree, "--config", tmp_path / "config") == 0
    got = kconfig.options(Path(capsys.readouterr().out.strip(), "config").read_text())
    assert (got["CONFIG_MINE"], got["CONFIG_OFF"], got["CONFIG_AUDIT"]) == ('"a b"', "n", "y")
    assert (tmp_path / "config").read_bytes() == theirs
    message, _ = failure(capsys, "build", "--source", tree, "--config", tree / "kernel/fork.c")
    assert "not a kernel config" in message


def test_a_compressed_config_is_the_same_config(tmp_path):
    plain, packed = tmp_path / "config", tmp_path / "config.gz"
    plain.write_text("# Linux/x86 6.12.0 Kernel Configuration\nCONFIG_AUDIT=y\n")
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    one, other = (kconfig.Profile("bench", (), user_config=path) for path in (plain, packed))
    assert (other.start(), other.directory) == (plain.read_text(), one.directory)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"CONFIG_AUDIT=y\n")[:-9], "is a damaged gzip file"),
        (b"# Linux/s390 6.12.0 Kernel Configuration\nCONFIG_AUDIT=y\n", "for s390, not x86-64 or"),
    ],
    ids=["gzip", "s390"],
)
def test_a_config_that_cannot_be_used(tree, tmp_path, capsys, monkeypatch, content, cause):
    monkeypatch.setattr(hostcheck, "require", lambda *_: None)
    (tmp_path / "config").write_bytes(content)
    message, _ = failure(capsys, "build", "--source", tree, "--config", tmp_path / "config")
    assert cause in message


def test_a_series_file_in_another_encoding(tree, tmp_path, capsys):
    patches = make_series(tmp_path / "s", {"kernel/auditsc.c": ("line5;", "five;")})
    listing = Path(patches, "series")
    text = "# caf\xe9\n" + listing.read_text()
    listing.write_text(text, "utf-16")
    assert "save it as UTF-8" in failure(capsys, "build", "--source", tree, "--step", patches)[0]
    listing.write_text(text, "latin-1")
    assert auditperf("build", "--source", tree, "--step", patches) == 0


def test_only_keys_that_the_tree_lacks_are_dropped(tree):
    config = 'CONFIG_SYSTEM_TRUSTED_KEYS="debian/uefi.pem"\nCONFIG_MODULE_SIG_KEY="hook"\n'
    assert list(kconfig.absent_keys(tree, config)) == ['CONFIG_SYSTEM_TRUSTED_KEYS=""']


def test_a_terminated_build_says_so_and_resumes(tree, tmp_path):
    pipe = tmp_path / "pipe"
    subprocess.run(["mkfifo", pipe], check=True)
    (tree / "hook").write_text(f"if [ -p {pipe} ]; then exec sleep 600 > {pipe}; fi\n")
    command = [sys.executable, "-m", "auditperf", "build", "--source", tree]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run, pipe.open() as child:
        run.send_signal(signal.SIGTERM)
        assert "interrupted" in run.communicate()[1]
        assert child.read() == ""  # the end of the pipe: nothing of the build lives on
    assert run.returncode == 130
    assert not kernels()
    pipe.unlink()
    assert auditperf("build", "--source", tree) == 0


def test_a_killed_build_leaves_nothing_running(tree, tmp_path):
    pipe = tmp_path / "pipe"
    subprocess.run(["mkfifo", pipe], check=True)
    (tree / "hook").write_text(f"(sleep 100; echo survived) > {pipe}\n")
    command = [sys.executable, "-m", "auditperf", "build", "--source", tree]
    with subprocess.Popen(command) as run, pipe.open() as child:
        run.kill()
        assert child.read() == ""


def test_bench_and_verify_share_one_build_of_the_users_config(tree, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(hostcheck, "require", lambda *_: None)
    (tmp_path / "config").write_text("CONFIG_CC_OPTIMIZE_FOR_PERFORMANCE_O3=y\n")
    with (tree / "Makefile").open("a") as makefile:
        makefile.write("kernel/audit_benchmark.ko:\n\tmkdir -p $(O)/kernel; touch $(O)/$@\n")
    for profile in ("bench", "verify"):
        options = ["--config", tmp_path / "config", "--profile", profile]
        assert auditperf("build", "--source", tree, *options) == 0
        config = kconfig.options(Path(capsys.readouterr().out.strip(), "config").read_text())
        assert [name for name in config if "OPTIMIZE" in name] == [
            "CONFIG_CC_OPTIMIZE_FOR_PERFORMANCE_O3"
        ]
    assert len(kernels()) == 2
    assert sum(path.is_dir() for path in cache.area("build").iterdir()) == 1


@pytest.mark.parametrize(("from_user", "shares", "wanted"), [(1, 0, "n"), (1, 1, "y"), (0, 0, "y")])
def test_a_users_tree_gets_9p_only_where_a_guest_needs_it(from_user, shares, wanted):
    builder = build.Builder(sources.Source("5.10", "", "", from_user), shares=shares)
    assert kconfig.options(builder.profile(kconfig.BENCH).wanted())["CONFIG_9P_FS"] == wanted


HEADER = b"#ifdef A\n#define OLD 0x1\n#endif\n#define TWO \\\n\t2\nint x = OLD;\n"


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        (b"#endif\n", b"/* why */\n#define NEW\t0x80 /* what */\n#endif\n", {"NEW"}),
        (b"OLD 0x1\n", b"OLD 0x2\n", {"OLD"}),
        (b"#define OLD 0x1\n#endif\n", b"#endif\n#define OLD 0x1\n", None),
        (b"#endif\n", b"#define int long\n#endif\n", None),
        (b"#endif\n", b"int y;\n#endif\n", None),
        (b"\t2\n", b"#define NEW 1\n\t2\n", None),
    ],
)
def test_which_constants_a_header_has_changed(old, new, names):
    assert headers.changed_constants(HEADER, HEADER.replace(old, new)) == names


@pytest.mark.parametrize(
    ("old", "new", "remade"),
    [
        (b"#endif\n", b"#define NEW 2\n#endif\n", {"tests_new.c"}),
        (b"OLD 0x1", b"OLD 0x2", {"fs.h"}),
        (b"int x", b"long x", {"fs.h"}),
    ],
    ids=["a new constant", "one that the header uses", "code"],
)
def test_make_sees_as_changed_all_that_a_header_can_change(tmp_path, old, new, remade):
    header = tmp_path / "include/linux/fs.h"
    header.parent.mkdir(parents=True)
    header.write_bytes(HEADER)
    (tmp_path / "tests_new.c").write_text("#ifdef NEW\n#endif\n")
    (tmp_path / "other.c").write_text("int NEWS;\n#define OTHER 1 /* see NEW */\n")
    files = [header, *tmp_path.glob("*.c")]
    for file in files:
        os.utime(file, (1, 1))
    headers.write(tmp_path, header, HEADER.replace(old, new))
    assert header.read_bytes() == HEADER.replace(old, new)
    assert {file.name for file in files if file.stat().st_mtime > 1} == remade
