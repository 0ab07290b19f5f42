"""Writes a rewritten rule set: the text as it was, with each change and its reason."""

import os
import shutil
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.rulefile import reader, spelling
from auditperf.rulefile.reader import Line, RuleSet
from auditperf.rulefile.rewrite import Plan

_NUMBERS = (
    "In a narrowed rule, the numbers from 2040 are the kernel's classes of syscalls that write, "
    "read or change attributes, for x86-64 and i386. The others are open, openat, openat2, "
    "execve, execveat and socketcall on both, and tkill, which keeps OBJ_PID records."
)
_CONTINUE = "auditperf: report a missing directory below, and load the other rules all the same"
_RESPELLED = "auditperf: respelled so that auditctl reads it"


def _words(text: str) -> list[str]:
    return [word for word in text.split(" ") if word]


def _respelled(rules: RuleSet) -> list[Line]:
    """Lines not compared as typed. auditctl takes no tabs, nor all that `auditctl -l` prints."""
    typed = {name: reader.split(text) for name, text in rules.texts.items()}
    lines = (*rules.lines, *rules.controls)
    return [n for n in lines if _words(typed[n.file][n.number - 1]) != _words(n.text)]


def cautions(rules: RuleSet, plan: Plan) -> list[str]:
    """What whoever loads the result must know."""
    found = ["A compliance scanner may look for the original text of a changed line."]
    if plan.narrowed:
        found.append(
            "A narrowed rule is for x86-64 machines only. It will not cover a syscall that a later "
            "kernel adds to perm= outside its classes, as 5.16 did with openat2, so verify it "
            "again after an upgrade."
        )
    if plan.directories:
        found.append(
            "These must be directories when the rules are loaded. For a missing one, -w would "
            "record its creation, but dir= does not load; --this-host leaves such lines alone: "
            + ", ".join(dict.fromkeys(plan.directories))
        )
    if plan.continue_at:
        found.append(
            "-c is added. If auditctl now stops at a later line that fails on your machine, the "
            "lines after that one will come into force."
        )
    if any(change.options is None for change in plan.changes.values()):
        found.append(
            "Some lines now do the work of others. Such a line does not load if your auditctl or "
            "arch lacks one of its syscalls; --audit host checks with this machine's auditctl."
        )
    if respelled := _respelled(rules):
        found.append(
            "These lines are respelled, because auditctl would refuse or misread their text. If "
            f"you load that text, they may not be in force now: {reader.places(respelled)}"
        )
    return found if plan.changes or respelled else []


def _comment(text: str) -> str:
    return "# " + ui.inert(text).replace("\n", " ")


def _header(notes: Sequence[str]) -> Iterator[str]:
    for note in notes:
        wrapped = textwrap.wrap(note, 98, break_on_hyphens=False, break_long_words=False)
        yield from map(_comment, wrapped)
    yield ""


def render(rules: RuleSet, plan: Plan, origin: str) -> dict[str, bytes]:
    """The content of each file. `origin` says what the plan was made with."""
    files = {name: reader.split(text) for name, text in rules.texts.items()}
    respelled = _respelled(rules)
    for line in respelled:
        files[line.file][line.number - 1] = f"{_comment(_RESPELLED)}\n{line.text}"
    for line, change in plan.changes.items():
        new = [_comment(_CONTINUE), "-c"] if line == plan.continue_at else []
        new += [_comment(f"auditperf: {'; '.join(change.reasons)}"), _comment(f"was: {line.text}")]
        new += [spelling.text(change.options)] if change.options else []
        files[line.file][line.number - 1] = "\n".join(new)
    notes = [origin, *cautions(rules, plan), *[_NUMBERS] * bool(plan.narrowed)]
    for name in {line.file for line in (*plan.changes, *respelled)}:
        files[name][:0] = _header(notes)
    return {
        name: ("\n".join(lines).removesuffix("\n") + "\n").encode(errors="surrogateescape")
        for name, lines in files.items()
    }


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
        found = reader.read(Path(scratch, name))
    facts = replace(found, missing=rules.missing, is_directory=rules.is_directory, ids=rules.ids)
    return replace(facts, beside=rules.lines)
