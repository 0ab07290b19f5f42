"""What a rule file does not say, and rules under which nothing can be measured."""

import os
import pwd
import re
import subprocess
import sys

import pytest

from auditperf import cli, rulefile
from auditperf.bench.engine import ICOUNT
from auditperf.commands.options import GuestRequest
from auditperf.core.arch import X86_64
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import audit, loader
from auditperf.kernel.guest.job import Job
from auditperf.rulefile import host, names, reader
from auditperf.series import catalog, sources


@pytest.fixture(autouse=True)
def configured(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "CONFIGURED", tmp_path / "audit.rules")
    return host.CONFIGURED


@pytest.fixture
def write(tmp_path):
    def save(text):
        (tmp_path / "a.rules").write_text(text)
        return tmp_path / "a.rules"

    return save


def own(path):
    return GuestRequest(this_host=True).read_rules(path)


def test_guesses_are_named_with_their_opposite(write, capsys):
    paths = ["/data", "/var/www", "/etc/passwd", "/opt/x/", "/etc/x.d", "/srv/a", "/srv/a/b.conf"]
    path = write("".join(f"-w {path}\n" for path in paths))
    rules = GuestRequest(this_host=False).read_rules(path)
    told = capsys.readouterr().err
    assert "guessed: a.rules:1-2 (/data, /var/www): the path is a file;" in told
    assert "guessed: a.rules:5 (/etc/x.d): the path is a directory;" in told
    assert "--this-host" in told
    as_directories, as_files = (names.to_create(guess.opposite) for guess in names.guesses(rules))
    assert {"/data", "/var/www"} <= set(as_directories.directories) & set(
        names.to_create(rules).files
    )
    assert "/etc/x.d" in as_files.files


def test_this_host_answers_for_paths(write, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to("data")
    (tmp_path / "file.d").touch()
    watched = ["data", "link", "file.d", "absent.d/", "far/away"]
    path = write("".join(f"-w {tmp_path}/{name}\n" for name in watched))
    rules = own(path)
    named = names.to_create(rules)
    assert {f"{tmp_path}/data", f"{tmp_path}/link"} <= set(named.directories)
    assert f"{tmp_path}/absent.d" not in named.directories
    assert named.files == [f"{tmp_path}/file.d"]
    told = capsys.readouterr().err
    assert "guessed" not in told
    assert f"a.rules:5: this machine has no directory {tmp_path}/far, so auditctl stops" in told
    assert f"a.rules:2: {tmp_path}/link is a link on this machine" in told
    assert "absent.d/ is no directory on this machine" in told
    assert rules.digest != rulefile.read(path).digest


def test_this_host_answers_for_accounts(write, capsys):
    rules = own(write("-a exit,always -F uid=nobody\n-a exit,always -F gid=no-such-group\n"))
    real = pwd.getpwnam("nobody").pw_uid
    assert names.ids(rules) == {("user", "nobody"): real}
    assert "a.rules:2: this machine has no group no-such-group" in capsys.readouterr().err


@pytest.mark.parametrize(("first", "in_force"), [("-D", [2]), ("-i", [2, 4])])
def test_this_host_knows_where_the_load_stops(first, in_force, write):
    rules = own(write(f"{first}\n-w /etc/passwd\n-w /no/such/file\n-A never,exit -S openat\n"))
    assert [line.number for line in rules.lines] == in_force


@pytest.mark.parametrize(("words", "version"), [([], "3.1.2"), (["--audit", "4.2"], "4.2.1")])
def test_this_host_finds_its_version(words, version, write, tmp_path, monkeypatch, capsys):
    def stop(rules):
        raise Error(f"read for {rules.tools.version}")

    for name, script in (("ausearch", "exit 1"), ("auditctl", "echo auditctl version 3.1.2")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(host, "looked_up", stop)
    assert cli.main(["explain", str(write("-w /a\n")), "--this-host", *words]) == 1
    assert f"read for {version}" in capsys.readouterr().err


@pytest.mark.parametrize("version", ["4.3", "4.20.1"])
def test_a_newer_audit_in_sid_is_named_and_not_kept(version, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path))
    monkeypatch.setattr(audit.debian, "bundle", lambda *_: [])
    monkeypatch.setattr(audit, "_version", lambda _: version)
    with pytest.raises(Error, match=f"sid now has audit {version}, so --audit 4.2 cannot"):
        audit._bundle.__wrapped__("4.2", X86_64)
    assert not (tmp_path / "bundles/audit-4.2").exists()
    monkeypatch.setattr(audit, "_version", lambda _: "4.2.3")
    assert audit._bundle.__wrapped__("4.2", X86_64) == tmp_path / "bundles/audit-4.2"


def test_an_old_listing_hides_the_sign_of_exe(write, configured):
    path = write("-a never,exit -S all -F exe=/bin/sh\n")
    for version, doubt in (("3.1.4", 1), ("3.1.5", 0), ("4.0.1", 1), ("4.0.2", 0), (None, 1)):
        assert len(list(names.guesses(rulefile.read(path, reader.Tools(version))))) == doubt
    configured.write_text("-D\n-a never,exit -F exe!=/bin/sh\n")
    rules = host.looked_up(rulefile.read(path))
    assert (rules.content, rules.maybe_negated) == (b"-a never,exit -S all -F exe!=/bin/sh\n", ())


def test_this_host_tells_which_listed_watches_are_never_rules(write, configured, capsys):
    path = write("-w /tmp -p wa\n-w /etc -p wa -k k\n-w /usr -p x\n")
    never = "-a never,exit -F dir=/tmp/ -F perm=aw"
    assert [line.number for line in own(path).maybe_never] == [1, 2, 3]
    assert "cannot look up which listed watches are never rules" in capsys.readouterr().err

    configured.write_text(f"-D\n{never} -F uid=0\n{never}\n-w /etc/ -k k -p wa\n")
    texts = [line.text for line in own(path).lines]
    assert texts == [never, "-w /etc/ -k k -p wa", "-w /usr -p x"]
    assert "guessed: a.rules:3: the action is always" in capsys.readouterr().err


def test_a_listed_space_is_a_guess_unless_the_path_is_here(write, tmp_path):
    (tmp_path / "my dir").mkdir()
    path = write(f"-w {tmp_path}/my dir -p wa\n-w /one two -p wa\n")
    assert [line.number for line in rulefile.read(path).joined] == [1, 2]
    assert any(guess.text.startswith("a.rules:2: a space") for guess in names.guesses(own(path)))


@pytest.mark.parametrize(
    "command", ["analyze", "bench", "explain", "profile", "run", "verify", "workloads"]
)
def test_every_command_reads_rules_alike(command, write, tmp_path, capsys, monkeypatch):
    def stop(rules):
        raise Error(f"looked up {rules.name}")

    monkeypatch.setattr(host, "looked_up", stop)
    words = [command, "--this-host", *([] if command == "explain" else ["--rules"])]
    assert cli.main([*words, str(write("-w /a\n"))]) == 1
    assert "looked up a.rules" in capsys.readouterr().err
    assert cli.main([*words, str(write("milk\neggs\n"))]) == 1
    assert "has no audit rule (a.rules:1: not a rule: milk)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("-a task,never", "refused"),
        ("-a never,task -F auid=unset", "refused"),
        ("-A never,task -F auid=-1 -F uid<500", "refused"),
        ("-a never,task -F auid>=1000", "refused"),
        ("-a never,task -F uid!=chrony", "refused"),
        ("-a never,task -F exe!=/bin/vi", "refused"),
        ("-a always,exclude -F msgtype=SYSCALL", "refused"),
        ("-a exclude,never -F msgtype>=1300 -F msgtype<1400", "refused"),
        ("-a always,exclude -F msgtype!=AVC -F auid=1000", "refused"),
        ("-a never,task -F pid>1", "may"),
        ("-a always,exclude -F msgtype>=USER_AUTH", "may"),
        ("-a never,task -F auid=1000", "forked"),
        ("-a never,task -F uid=chrony -F pid>1", ""),
        ("-a never,task -F exe=/bin/vi", ""),
        ("-a never,task\n-A always,task -F uid=root", ""),
        ("-a always,exclude -F msgtype=CWD", ""),
        ("-a always,exclude -F auid=1001", ""),
        ("-a never,exit -S all", ""),
    ],
)
def test_lines_that_stop_the_measurement_are_named(write, capsys, line, verdict):
    path = write(f"-w /etc/\n{line}\n")
    if verdict == "refused":
        with pytest.raises(Error, match=f"a.rules:2: {re.escape(line)} (turns|drops)"):
            GuestRequest().measurable_rules(path, [None, 1000])
    else:
        GuestRequest().measurable_rules(path, [None, 1000])
        told = re.findall(r"warning: a.rules:2: .*?(may|forked)", capsys.readouterr().err)
        assert "".join(told) == verdict


@pytest.mark.parametrize("command", ["analyze", "bench", "profile", "workloads"])
def test_measuring_commands_refuse_them(command, write, capsys):
    path = write("-a never,task -F uid=0\n")
    assert cli.main([command, "--rules", str(path)]) == 1
    assert "a.rules:1: -a never,task -F uid=0 turns" in capsys.readouterr().err


def test_a_workload_forks_under_its_login_uid(write, capsys):
    path = write("-a never,task -F auid=7\n")
    assert cli.main(["workloads", "--rules", str(path), "--loginuid", "7"]) == 1
    assert "a.rules:1: -a never,task -F auid=7 turns" in capsys.readouterr().err


@pytest.mark.parametrize("terminal", [False, True])
def test_escapes_are_spelled_out_on_every_way_to_the_terminal(terminal):
    program = """
import argparse
from auditperf.core import ui
text = "a\\x1b]0;title\\x07\\x9b\\r\\udce9\\u00e9"
ui.say(text)
ui.warn(text)
with ui.progress(text):
    print(text)
argparse.ArgumentParser().error(text)
"""
    env = os.environ | {"PYTHONUTF8": "1", "TERM": "xterm", "NO_COLOR": ""}
    env |= {"FORCE_COLOR": "1"} if terminal else {}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True)
    spelled = "a\\x1b]0;title\\x07\\x9b\\r\\udce9\u00e9".encode()
    assert done.stdout == spelled + b"\n"
    assert done.stderr.count(b"title") == done.stderr.count(spelled) >= 4
    assert (b"\x1b[33mwarning" in done.stderr) == terminal


@pytest.mark.guest
@pytest.mark.parametrize("command", ["explain", "bench --method icount --rules"])
def test_a_file_of_which_auditctl_loads_nothing(command, write, capsys):
    path = write("# none\n-a always,exit -F arch=b64 -S x\x1b[2J\n-w relative\n")
    assert cli.main([*command.split(), str(path), "--base", "7.3", "--series", "baseline"]) == 1
    told = capsys.readouterr().err
    assert "no rule of a.rules could be loaded: a.rules:2: Syscall name unknown: x?[2J" in told


@pytest.mark.guest
def test_explain_counts_what_a_wrong_guess_would_change(write, capsys):
    options = ["--base", "7.3", "--series", "baseline"]
    listed = write("-w /srv/my dir -p wa\n -p wa-w /srv/a\u3000b -k k\n")
    assert cli.main(["explain", str(listed), *options]) == 0
    guessed = capsys.readouterr().out
    assert "Lines that watch one file: a.rules:1-2\n" in guessed
    would, taken = re.search(r"would add (\d+) to getpid, not (\d+)", guessed).groups()
    assert int(would) > int(taken)

    written = write(
        "-w /srv/my\\ dir/ -p wa\n-a always,exit -F perm=wa -F dir=/srv/a\u3000b -k k\n"
    )
    assert cli.main(["explain", str(written), *options]) == 0
    assert re.search(r"baseline +unset +(\d+)", capsys.readouterr().out)[1] == would


@pytest.mark.guest
def test_a_real_listing_loads_as_the_rules_that_it_came_from(write):
    stock = build.build(sources.get("7.3"), catalog.BASELINE, kconfig.BENCH)

    def listed(rules):
        outcome = ICOUNT.machine.cached(stock, loader.equip(Job(loader.LOAD), rules))
        assert loader.loaded(rules, outcome).rejected == ()
        return outcome.read("rules.listed")

    written = r"""
        -a never,exit -F dir=/srv/x/ -F perm=wa
        -a always,exit -F perm=x -F path=/srv/p\ q -k a\ b -k c
        -a always,exit -F perm=w -F dir=/srv/y/
        -a always,exit -F perm=r -k only
        -a always,exit -F arch=b64 -S chmod -F exe=/srv/e\ f -C uid!=euid -F key=g\ h
        -a always,task -F uid=5
    """
    listing = listed(rulefile.from_text("written", written))
    rules = rulefile.read(write(listing))
    assert listed(rules).replace("/ -p", " -p") == listing.replace("/ -p", " -p")
    assert "-w /srv/x/ -p wa" in [line.text for line in rules.maybe_never]
