"""auditperf run."""

import os
import pty
import select
import subprocess
import sys

import pytest

from auditperf import cli

RUN = [sys.executable, "-m", "auditperf", "run", "--base", "5.10", "--timeout", "900"]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.guest
def test_a_directory_of_tests_runs_with_auditd_and_returns_its_status(tmp_path):
    tests, rules, out = tmp_path / "my tests", tmp_path / "site.rules", tmp_path / "out"
    tests.mkdir()
    rules.write_text("-w /etc/precious -p w -k mine\n")
    script(
        tests / "1 it's recorded",
        "echo x >/etc/precious; service auditd restart; ausearch --input-logs -k mine -m SYSCALL",
    )
    script(tests / "2-fails", "touch /usr/written-by-a-guest || exit 7")
    script(tests / "3-passes", "echo kept >/out/note")
    command = [*RUN, "--step", "index", "--rules", rules, "--out", out, tests]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 7, done.stderr
    assert 'name="/etc/precious"' in done.stdout
    assert "Read-only file system" in done.stderr
    assert (out / "note").read_text() == "kept\n"
    assert 'key="mine"' in (out / "audit.log").read_text()


@pytest.mark.guest
def test_a_suite_finds_the_session_that_it_expects():
    suite = """
        echo "$(cat /proc/self/loginuid) $(tty) ${BASH_VERSION:+bash} ${LC_ALL-unset}"
        id -Z
        auditctl -a always,exit -F arch=b64 -S openat -k opens
        # It ends only if printing a record opens no file.
        timeout 120 ausearch -i -k opens >/dev/null && exit 3
    """
    command = [*RUN, "--selinux", "--login", "1000", "--bash"]
    done = subprocess.run(command, input=suite, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert done.stdout == "1000 /dev/ttyS1 bash unset\nsystem_u:system_r:kernel_t:s0\n"


@pytest.mark.guest
@pytest.mark.long
def test_arguments_stay_text():
    words = ["$(id)", "a  b", "'", "*"]
    done = subprocess.run([*RUN, "--", "printf", "%s\n", *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()) == (0, words)


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize("options", [[], ["--login", "0"]])
def test_no_command_opens_a_shell(options):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*RUN, *options], stdin=theirs, stdout=theirs) as guest:
        screen = b""

        def wait_for(text):
            nonlocal screen
            while text not in screen:
                assert guest.poll() is None, screen
                if select.select([ours], [], [], 1)[0]:
                    screen += os.read(ours, 4096)

        wait_for(b"# ")
        os.write(ours, b"sh -c 'echo $((6 * 7))!; exec sleep 1000'\n")
        wait_for(b"42!")
        screen = b""
        os.write(ours, b"\x03")
        wait_for(b"# ")
        os.write(ours, b"exit 5\n")
        assert guest.wait() == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["./missing"], "no such program"),
        (["--dir", "missing", "true"], "no such directory"),
        (["."], "no executable file"),
        (["--out", ".", "true"], "name a new or empty directory"),
        (["--profile", "bench", "--selinux", "true"], "no SELinux"),
        (["--login", "-1", "true"], "needs a uid"),
        (["--login", "4294967295", "true"], "needs a uid"),
    ],
)
def test_bad_input_is_refused_before_any_build(arguments, cause, tmp_path, monkeypatch, capsys):
    (tmp_path / "data").touch()
    monkeypatch.chdir(tmp_path)
    assert cli.main(["run", *arguments]) == 1
    assert cause in capsys.readouterr().err
