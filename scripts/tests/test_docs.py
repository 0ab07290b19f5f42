"""The commands of the first pages that a user reads, taken from those pages and run."""

import gzip
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from auditperf import cli
from auditperf.core import cache, data, hostcheck
from auditperf.kernel import build
from auditperf.series import catalog, editing, git, plan, sources
from tiny_kernel import write

pytestmark = pytest.mark.guest
PAGES = ("README.md", "docs/rollout.md", "docs/your-tree.md")
RULES = "-a always,exit -F arch=b64 -S fchmod -k mode\n"


def commands(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", (data.ROOT / page).read_text("utf-8"), re.M | re.S)
    return "".join(blocks).replace("\\\n", "").splitlines()


def ours(page):
    """The arguments of each auditperf command, for a user who takes `all`."""
    for line in commands(page):
        line = line.replace("/boot/config-$(uname -r)", "host.config").replace("~/", "")
        line = line.replace("/etc/audit/", "").replace("--series index", "--series all")
        program, *arguments = shlex.split(line, comments=True)
        if program in ("auditperf", "./auditperf"):
            yield tuple(arguments)


COMMANDS = list(dict.fromkeys(arguments for page in PAGES for arguments in ours(page)))


def test_help_lists_every_command_under_an_aim(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--help"])
    text = capsys.readouterr().out.partition("Reproduce the study:")[2]
    modules = {path.stem for path in (data.PACKAGE / "commands").glob("*.py")}
    listed = {name.replace("-", "_") for name in re.findall(r"^  (\S+) ", text, re.M)}
    assert listed == modules - {"__init__", "options"}


def test_the_changelog_begins_with_this_version(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--version"])
    newest = re.search(r"^## (.*)", (data.ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[1]
    assert capsys.readouterr().out == f"auditperf {newest}\n"


def some_files(base, tree):
    pristine = sources.get(base).path
    patches = tuple(p for name in catalog.names(base) for p in catalog.load(base, name).patches)
    others = ["Makefile", "lib/Kconfig.debug", "include/linux/fs.h"]
    git.copy_files(pristine, [*others, *editing.sparse_files(pristine, patches)], tree)
    return tree


@pytest.fixture
def stock(tmp_path):
    """All of Linux 7.3. apply never writes through a link, so the cache is safe."""
    pristine, tree = sources.get("7.3").path, tmp_path / "linux"
    how = "-al" if pristine.stat().st_dev == tmp_path.stat().st_dev else "-a"
    subprocess.run(["cp", how, pristine, tree], check=True)
    yield tree
    shutil.rmtree(tree)


def test_every_apply_works_on_a_stock_tree(stock, monkeypatch, capsys):
    monkeypatch.chdir(stock.parent)
    pristine = sources.get("7.3").path
    patched = plan.exact_files(pristine, catalog.load("7.3", "all").patches)
    unpatched = {name: plan.read(pristine, name) for name in patched}
    applies = [arguments for arguments in COMMANDS if arguments[0] == "apply"]
    assert [arguments[-1] for arguments in applies] == ["--dry-run", "all", "--undo"]
    for arguments, expected in zip(applies, (unpatched, patched, unpatched), strict=True):
        assert cli.main(arguments) == 0
        assert {name: plan.read(stock, name) for name in patched} == expected
        assert ("\ncompiled " in capsys.readouterr().out) == ("--undo" not in arguments)
    assert {path.name for path in stock.iterdir()} == {path.name for path in pristine.iterdir()}


class BuildStartsError(Exception):
    pass


@pytest.mark.parametrize(
    "arguments", [each for each in COMMANDS if each[0] not in ("apply", "setup")], ids=" ".join
)
def test_every_slow_command_gets_as_far_as_its_build(arguments, tmp_path, monkeypatch):
    def entry(area, *others, original=cache.entry):
        if area in ("kernels", "kernel-packages"):
            raise BuildStartsError
        return original(area, *others)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cache, "entry", entry)
    monkeypatch.setattr(build, "workspace", lambda *_: pytest.fail("it went on to build"))
    monkeypatch.setattr(hostcheck, "require", lambda *_, **__: None)
    some_files("7.3", tmp_path / "linux")
    write(tmp_path, {"rules.d/site.rules": RULES, "audit.rules": RULES})
    Path("host.config").write_bytes(gzip.compress(b"CONFIG_64BIT=y\n"))
    with pytest.raises(BuildStartsError):
        cli.main(arguments)


@pytest.mark.parametrize("arguments", [c for c in COMMANDS if c[0] == "setup"], ids=" ".join)
def test_every_setup_asks_for_packages_that_are_known(arguments, monkeypatch):
    asked = []
    monkeypatch.setattr(hostcheck, "install", lambda *groups: asked.extend(groups))
    monkeypatch.setattr(hostcheck, "require", hostcheck.missing)
    assert cli.main(arguments) == 0
    assert {"build", "config"} <= set(asked)


@pytest.mark.parametrize("base", sources.bases())
def test_git_alone_puts_every_series_on_its_base(base, tmp_path):
    (command,) = (line for line in commands("docs/patches.md") if line.endswith(" am"))
    assert "patches/7.3/all" in command
    repository = git.Repository.create(some_files(base, tmp_path / "linux"), "base")
    env = os.environ | git.identity("COMMITTER") | {"HOME": str(tmp_path)}
    for name in catalog.names(base):
        repository.git("reset", "-q", "--hard", "base")
        patches = catalog.load(base, name).patches
        expected = plan.exact_files(repository.path, patches)
        line = command.replace("7.3/all", f"{base}/{name}")
        subprocess.run(["sh", "-c", line], cwd=data.ROOT, env=env, check=True)
        assert {file: plan.read(repository.path, file) for file in expected} == expected
        subjects = repository.git("log", "--reverse", "--format=%s", "base..").splitlines()
        assert subjects == [patch.subject for patch in patches]
