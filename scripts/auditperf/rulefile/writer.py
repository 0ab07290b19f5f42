"""Writes a rewritten rule set: the text as it was, with each change and its reason."""

import os
import shutil
import tempfile
import textwrap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.rulefile import reader, spelling
from auditperf.rulefile.reader import RuleSet
from auditperf.rulefile.rewrite import Plan

_NUMBERS = (
    "In a narrowed rule, the numbers from 2040 are the kernel's classes of syscalls that write, "
    f"read or change attributes, for x86-64 and i386. Those from {spelling.FUTURE[0]} are for "
    "syscalls to come. The others are open, openat, openat2, execve, execveat and socketcall on "
    "both, and tkill, which keeps OBJ_PID records."
)
SCOPE = (
    "The result is for this x86-64 machine and the directories that it has. Keep the original, "
    "which other machines need and a compliance scanner may look for."
)


def _comment(text: str) -> str:
    return "# " + ui.inert(text).replace("\n", " ")


def render(rules: RuleSet, plan: Plan, origin: str) -> dict[str, bytes]:
    """The content of each file. `origin` says what the plan was made with.

    All but the changed lines stay byte for byte, since even a last newline can decide what loads.
    """
    files = {name: reader.split(text) for name, text in rules.texts.items()}
    introduced = set()
    for line in sorted(plan.changes, key=lambda line: line.number):
        notes = []
        if line.file not in introduced:
            notes = textwrap.wrap(f"{origin} {SCOPE} {_NUMBERS}", 98, break_on_hyphens=False)
            introduced.add(line.file)
        notes.append(f"auditperf: narrowed from {line.text}")
        new = [*map(_comment, notes), spelling.text(plan.changes[line])]
        files[line.file][line.number - 1] = "\n".join(new)
    return {name: "\n".join(each).encode(errors="surrogateescape") for name, each in files.items()}


def check(source: Path, out: Path, option: str) -> None:
    """Refuse an `out` whose writing would change what `source` reads as, or would fail."""
    real = Path(os.path.realpath(out))
    members = list(source.iterdir()) if source.is_dir() else []
    for path in (source, *members):
        same = path.exists() and real.exists() and path.samefile(real)
        if same or Path(os.path.realpath(path)) == real:
            raise Error(f"{option} {out} is the input {path}, which is never overwritten")
    above = [path for path in (*real.parents, out.absolute().parent) if path.exists()]
    if source.is_dir() and any(map(source.samefile, above)):
        raise Error(f"{option} {out} is inside the input {source}, and would be loaded with it")
    if not (above[0].is_dir() and os.access(above[0], os.W_OK)):
        raise Error(f"{option} {out}: cannot write in {above[0]}")


def check_kind(rules: RuleSet, out: Path) -> None:
    if rules.merged and os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise Error(f"a directory of rules is rewritten as a directory, and {out} is no empty one")
    if not rules.merged and out.exists() and not out.is_file():
        raise Error(f"{out} is not a regular file")


def write(rules: RuleSet, files: Mapping[str, bytes], out: Path) -> None:
    """All at once. The result is as private as rule files usually are."""
    out = Path(os.path.realpath(out))
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".auditperf-") as scratch:
        staged = Path(scratch, "rules")
        for name, content in files.items():
            path = staged / name if rules.merged else staged
            cache.write(path, content)
            path.chmod(0o640)
        if out.exists():
            shutil.copymode(out, staged)
        staged.replace(out)


def reread(rules: RuleSet, files: Mapping[str, bytes], name: str) -> RuleSet:
    """`files` as they would be read once written, on the host of `rules`."""
    with tempfile.TemporaryDirectory() as scratch:
        write(rules, files, Path(scratch, name))
        found = reader.read(Path(scratch, name), rules.tools)
    refused = {each.line.text for each in rules.dropped} - {line.text for line in rules.lines}
    return replace(
        rules,
        name=name,
        lines=tuple(line for line in found.lines if line.text not in refused),
        controls=found.controls,
        texts=found.texts,
        beside=rules.lines,
    )
