"""Checks on patch files that need no compiler: they apply, and checkpatch accepts them."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from auditperf.core import cache, proc
from auditperf.core.errors import Error
from auditperf.source import plan
from auditperf.source.series import Patch, Series
from auditperf.trees import git
from auditperf.trees.findings import Finding

_SCRIPT = "scripts/checkpatch.pl"
_HEADERS = ("include/uapi/linux/audit.h", "kernel/audit.h")


def applies(tree: Path, chosen: Series) -> Finding:
    """Our applier, patch(1) without fuzz and git am all take the series, with one result."""
    try:
        ours = plan.exact_files(tree, chosen.patches)
        with tempfile.TemporaryDirectory() as directory:
            by_patch, by_git = Path(directory, "patch -F0"), Path(directory, "git am")
            for scratch in (by_patch, by_git):
                scratch.mkdir()
                git.copy_files(tree, ours, scratch)
            for patch in chosen.patches:
                proc.output(["patch", "-p1", "-F0", "--force", "-i", patch.path], cwd=by_patch)
            git.Repository.create(by_git, "base").am(chosen.patches)
            problems = [
                f"{scratch.name} and auditperf disagree about {name}"
                for scratch in (by_patch, by_git)
                for name in ours
                if plan.read(scratch, name) != ours[name]
            ]
    except Error as failure:
        problems = str(failure).splitlines()
    return Finding("patch, git am", chosen.name, problems)


def checkpatch(tree: Path, patch: Patch, subject: str) -> Finding:
    """Two of its questions are not about the patch alone. Where the tree answers them, say so."""
    problems, answers = [], []
    for line in complaints(tree, patch.path):
        name = re.search(r":CAMELCASE:.*<(\w+)>", line)
        if name and re.search(
            rb"\b%b\b" % name[1].encode(), b"".join(plan.read(tree, h) or b"" for h in _HEADERS)
        ):
            answers.append(f"{name[1]} is the kernel's own name")
        elif ":FILE_PATH_CHANGES:" in line and _maintained(tree, patch.files):
            answers.append("MAINTAINERS already covers its new files")
        else:
            problems.append(line)
    return Finding("checkpatch", subject, problems, "; ".join(answers))


def _maintained(tree: Path, names: Sequence[str]) -> bool:
    maintainers = (plan.read(tree, "MAINTAINERS") or b"").decode(errors="replace")
    listed = set(re.findall(r"^F:\s*(\S+)", maintainers, re.M)) - {"*", "*/"}
    patterns = [f"{name}*" if name.endswith("/") else name for name in listed]
    new = [name for name in names if not (tree / name).exists()]
    return bool(new) and all(any(fnmatchcase(name, each) for each in patterns) for name in new)


def complaints(tree: Path, path: Path, *options: str) -> list[str]:
    script = tree / _SCRIPT
    if not script.is_file():
        raise Error(f"{tree} has no {_SCRIPT}")

    def run() -> list[str]:
        command: proc.Command = [
            *("perl", str(script), "--strict", "--no-signoff", "--terse", "--show-types"),
            *("--no-summary", "--color=never", f"--root={tree}", *options, str(path)),
        ]
        # There it keeps its index of the headers, and finds no settings that switch checks off.
        home = cache.area(f"checkpatch/home-{cache.digest(str(tree))}")
        with proc.spawn(command, subprocess.PIPE, cwd=home, env={"HOME": str(home)}) as child:
            text = child.communicate()[0].decode(errors="replace")
        lines = re.findall(r"^.*(?:ERROR|WARNING|CHECK):\w+:.*", text, re.M)
        if child.returncode and not lines:
            raise Error(f"checkpatch failed on {path}: {proc.cause(text)}")
        return [line.replace(f"{path.parent}/", "") for line in lines]

    key = cache.digest(script.read_bytes(), path.name, path.read_bytes(), *options)
    return cache.lines("checkpatch", key, "complaints", run)
