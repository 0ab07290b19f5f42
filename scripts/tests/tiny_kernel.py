"""A kernel tree of a few lines, and series for it, for tests that build nothing."""

import os
from pathlib import Path

import pytest

from auditperf import cli
from auditperf.series import git

AUDITSC = "".join(f"int line{number};\n" for number in range(1, 41))
FILES = {
    "Makefile": "VERSION = 5\nPATCHLEVEL = 10\nSUBLEVEL = 0\n",
    "kernel/Makefile": "obj-y += auditsc.o\n",
    "kernel/auditsc.c": AUDITSC,
    "kernel/auditfilter.c": "int filter;\n",
    "kernel/fork.c": "int fork;\n",
    "lib/Kconfig.debug": "# debug\n",
    "tools/testing/selftests/Makefile": "TARGETS = android\nTARGETS += bpf\n",
}


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITPERF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write(tree, files):
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    return tree


def make_tree(path, changes=None):
    return write(path, FILES | (changes or {}))


def substitute(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def make_series(path, *steps, start=None):
    """Each step maps a file to its new text, or to a pair of old and new text in it."""
    tree = make_tree(path.with_name(f"{path.name}.tree"), start)
    repository = git.Repository.create(tree, "base")
    for number, step in enumerate(steps, 1):
        for name, change in step.items():
            if isinstance(change, str):
                write(tree, {name: change})
            else:
                substitute(tree / name, *change)
        repository.commit(f"audit: change {number}\n\nBecause of reason {number}.")
    cover, *patches = repository.format(path)
    substitute(cover, "*** SUBJECT HERE ***", "audit: some changes")
    substitute(cover, "*** BLURB HERE ***", "What they are for.")
    (path / "series").write_text("".join(f"{patch.name}\n" for patch in patches))
    return path


def snapshot(tree):
    """Every file with its mode and content, and every directory, outside .git."""
    paths = (path for path in Path(tree).rglob("*") if ".git" not in path.relative_to(tree).parts)
    return {
        str(path.relative_to(tree)): path.is_file() and (path.stat().st_mode, path.read_bytes())
        for path in paths
    }


def auditperf(*arguments):
    return cli.main([os.fspath(argument) for argument in arguments])


def failure(capsys, *arguments):
    """Run a command that must fail. Returns its one message, and the text of any log it names."""
    capsys.readouterr()
    assert auditperf(*arguments) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("auditperf: error: ")) == ("", 1)
    message, _, log = err.partition("auditperf: error: ")[2].rstrip().partition("\nlog: ")
    return message, log and Path(log).read_text()
