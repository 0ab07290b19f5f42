"""Makes a series into one patch for a vendor's own build, under which modules keep their CRCs.

genksyms, which computes those, is not shown the new members of private structures, or new
includes. That is safe, since no module can see either. A patch that changes a structure which
modules can see is left out instead: one that was built for the stock kernel would be wrong.
"""

import re
import tempfile
import textwrap
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from auditperf.core import cache
from auditperf.core.errors import Error
from auditperf.series import catalog, code, exporting, fitting, git, plan, sources, writing
from auditperf.series.catalog import Cover, Step
from auditperf.series.code import Code
from auditperf.series.fitting import Files
from auditperf.series.git import Repository
from auditperf.series.plan import PatchPlan, Status

_SUBJECT = "audit: auditperf's series"
_MADE_FROM = re.compile(
    r"^Made from (?P<step>\S+) for \S+, whose patches have the digest \w+\.\s+"
    r"Placed from: (?P<inputs>\w+)\s+Diff: (?P<diff>\w+)",
    re.M,
)


def _structures(source: Code) -> dict[str, range]:
    """The lines of each structure that the file defines."""
    found = {}
    for item in source.items:
        kind, name, brace = (source.word(item.tokens.start + offset) for offset in range(3))
        if kind in ("struct", "union") and brace == "{":
            lines = range(source.line_of(item.tokens.start), source.line_of(item.tokens.stop - 1))
            found[f"{kind} {name}"] = lines
    return found


def _changed_structures(old: Code, new: Code) -> Iterator[tuple[str, range, range]]:
    theirs = _structures(old)
    for name, lines in _structures(new).items():
        was = theirs.get(name)
        if was and old.lines[was.start : was.stop] != new.lines[lines.start : lines.stop]:
            yield name, was, lines


def _objections(tree: Path, planned: PatchPlan) -> Iterator[tuple[str, str]]:
    """The subject of each patch that a vendor's build cannot take, and the reason."""
    files = {name: plan.read(tree, name) for name in planned.files}
    for change in planned.having(Status.APPLIES):
        for name in change.files:
            if "Kconfig" in name:
                yield change.subject, f"{name}: the vendor's configs would lack its option"
            if not code.is_public_header(name):
                continue
            old, new = (code.read(fitting.text(each, name)) for each in (files, change.files))
            for structure, _, _ in _changed_structures(old, new):
                yield change.subject, f"{name}: it changes {structure}, which modules can see"
        files |= change.files


def plan_for(tree: Path, name: str, base: str | None) -> PatchPlan:
    planned = plan.best(tree, name, base)
    if planned.having(Status.CONFLICTS) or not (unwanted := dict(_objections(tree, planned))):
        return planned
    for subject, reason in unwanted.items():
        if subject not in plan.pieces():
            raise Error(f'"{subject}" is not fit for a vendor\'s build: {reason}')
    return plan.best(tree, name, planned.base, unwanted=unwanted)


def _guarded(old: Code, new: Code) -> str:
    had = set(old.lines)
    hidden = {n for n, text in enumerate(new.lines) if text.startswith("#include")}
    hidden -= {n for n in hidden if new.lines[n] in had}
    for _, was, now in _changed_structures(old, new):
        sides = old.lines[was.start : was.stop], new.lines[now.start : now.stop]
        for tag, _, _, first, last in SequenceMatcher(None, *sides, False).get_opcodes():
            if tag == "insert":
                hidden.update(now[first:last])
    lines = list(new.lines)
    for number in hidden:
        if number - 1 not in hidden:
            lines[number] = f"#ifndef __GENKSYMS__\n{lines[number]}"
        if number + 1 not in hidden:
            lines[number] += "#endif\n"
    return "".join(lines)


def guarded(tree: Path, files: Files) -> Files:
    """`files`, with what is new in them hidden from genksyms."""
    result = dict(files)
    for name, content in files.items():
        if code.is_c(name) and content and (stock := plan.read(tree, name)):
            old, new = (code.read(code.decode(each)) for each in (stock, content))
            result[name] = code.encode(_guarded(old, new))
    return result


def require_replaceable(path: Path) -> None:
    """A source RPM has an empty file in that place, and each update needs the patch anew."""
    if path.is_dir():
        raise Error(f"{path} is a directory; with --vendor, name the file to write")
    if path.exists() and path.stat().st_size and _SUBJECT.encode() not in path.read_bytes():
        raise Error(f"{path} exists, and auditperf did not write it; remove it or name another")


def _message(tree: Path, planned: PatchPlan, diff: str) -> Iterator[str]:
    yield f"{_SUBJECT} {Path(planned.name).name}"
    yield textwrap.fill(
        f"These patches are joined for {sources.title(tree)}. New includes, and new"
        " members of structures that no module can see, are hidden from genksyms.",
        Cover.WIDTH,
    )
    yield "\n".join(f"  {change.subject}" for change in planned.having(Status.APPLIES))
    if planned.left:
        yield "Left out:"
        yield "\n".join(f"  {each.subject}\n    {each.details[0]}" for each in planned.left)
    if catalog.StepName.parse(planned.name).series in catalog.names(planned.base):
        step = catalog.step(planned.base, planned.name)
        yield (
            f"Made from {step.name} for {planned.base}, whose patches have the digest"
            f" {step.digest}.\nPlaced from: {catalog.placing_inputs(step.name)}\nDiff: {diff}"
        )
        yield exporting.ASSISTED_BY


def _origin(step: Step) -> dict[str, str]:
    """What the message says, if `step` is a patch that `write` made of a shipped series."""
    if len(step.patches) != 1 or not (made := _MADE_FROM.search(body := step.patches[0].body)):
        return {}
    left = re.findall(r"^  (\S.*?)\r?$", body.partition("\nLeft out:")[2], re.M)
    return {
        catalog.EXPORTED_KEY: made["step"],
        catalog.INPUTS_KEY: made["inputs"] if made["diff"] == step.digest else catalog.EDITED,
        **({"left_out": "; ".join(left)} if left else {}),
    }


def describe(tree: Path, step: Step, planned: PatchPlan, *, foreign: bool) -> dict[str, str]:
    """What a result records of how `step` lies on `tree`. It has no line of the tree's code.

    A tree is `foreign` unless it is the base that the patches are made against.
    """
    sides = (
        part
        for name, content in sorted(planned.files.items())
        for part in (name, plan.read(tree, name) or b"", content or b"")
    )
    found = {"tree": sources.title(tree), "placed": cache.digest(*sides)}
    if foreign and step.patches and step.patches[0].base:
        found[catalog.INPUTS_KEY] = catalog.placing_inputs(step.name)
    if planned.left:
        found["left_out"] = "; ".join(each.subject for each in planned.left)
    return found | _origin(step)


def write(tree: Path, planned: PatchPlan, files: Files, path: Path) -> None:
    """The patch applies to `tree` with no fuzz, by git apply, patch -p1 or quilt."""
    with tempfile.TemporaryDirectory() as scratch:
        git.copy_files(tree, files, Path(scratch, "tree"))
        Path(scratch, "tree").mkdir(exist_ok=True)
        repository = Repository.create(Path(scratch, "tree"), "base")
        writing.write(repository.path, files)
        # The digest of the diff is known only once git has written it.
        unknown = "?" * cache.DIGEST_LENGTH
        repository.commit("\n\n".join(_message(tree, planned, unknown)))
        _, patch = repository.format(Path(scratch, "out"))
        text, known = code.decode(patch.read_bytes()), code.digest_of_patches([patch])
        cache.write(path, code.encode(text.replace(f"Diff: {unknown}", f"Diff: {known}", 1)))
