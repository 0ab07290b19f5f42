"""Writes a series as mails for b4 or git send-email. It sends nothing."""

import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from email.utils import parseaddr
from pathlib import Path

from auditperf.core import data
from auditperf.core.errors import Error
from auditperf.series import catalog, git, sources, writing
from auditperf.series.catalog import COVER, PLACEHOLDER, Cover, Patch, Step
from auditperf.series.git import Repository
from auditperf.series.plan import Change, PatchPlan, Status

DISCLOSURE = "These patches and this letter were written by a language model."
# The kernel's submitting-patches.rst requires this of a model's patches. It is no signature.
ASSISTED_BY = "Assisted-by: LLM"
NO_FIGURES = "No measurement of this series was available when this letter was made."


def check_author(author: str) -> str:
    name, address = parseaddr(author)
    if not name or "@" not in address:
        raise Error(f"{author!r} is not of the form 'Name <address>'")
    return author


def applicable(tree: Path, planned: PatchPlan) -> list[Change]:
    if planned.having(Status.CONFLICTS) or len(planned.left) == len(planned.changes):
        raise Error(f"{planned.name} does not fit {tree}:\n{planned.account()}")
    if not (changes := planned.having(Status.APPLIES)):
        raise Error(f"{tree} has all of {planned.name} already; `apply --undo` takes it out")
    return changes


def export(
    tree: Path,
    planned: PatchPlan,
    step: Step,
    into: Path,
    *,
    figures: Sequence[str],
    author: str | None,
    version: int | None,
) -> list[Path]:
    """Make the patches anew against `tree`, so that they apply to it with no fuzz."""
    changes = applicable(tree, planned)
    if len(parts := dict.fromkeys(patch.path.parent.name for patch in step.patches)) > 1:
        advice = f"export {' and '.join(parts)} one by one, or give --vendor for a single patch"
        raise Error(f"{planned.name} is several series; {advice}")
    written = step.patches[0].path.with_name(COVER)
    if not written.is_file() or PLACEHOLDER.search(written.read_text("utf-8-sig")):
        raise Error(f"write the subject and text of {written} first")
    text = "\n\n".join(_letter(tree, planned, step, written, figures))

    with tempfile.TemporaryDirectory() as scratch, writing.new_directory(into) as new:
        git.copy_files(tree, planned.files, Path(scratch))
        repository = Repository.create(Path(scratch), "base")
        for change in changes:
            writing.write(repository.path, change.files)
            writer = author or change.author
            options = [f"--author={writer}"] if writer else []
            # A user's own series may be a person's work, but what we add to it is ours.
            if written.is_relative_to(data.PATCHES) or not change.author:
                options.append(f"--trailer={ASSISTED_BY}")
            repository.commit(change.message, *options)
        options = [f"-v{version}"] if version else []
        cover, *patches = repository.format(new, *options, sender=author)
        generated = Cover.parse(cover.read_text("utf-8"))
        header = generated.header.replace("*** SUBJECT HERE ***", Patch(written).subject)
        if not (header + text + generated.summary).isascii() and "charset" not in header:
            header += "\nMIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8"
            header += "\nContent-Transfer-Encoding: 8bit"
        base = f"base-commit: {git.head(tree)}\n" if git.is_tree(tree) else ""
        letter = replace(generated, header=header, text=text, summary=generated.summary + base)
        cover.write_text(str(letter), "utf-8")
        (new / "series").write_text("".join(f"{patch.name}\n" for patch in patches), "utf-8")
    return [into / path.name for path in (cover, *patches)]


def _letter(
    tree: Path, planned: PatchPlan, step: Step, written: Path, figures: Sequence[str]
) -> Iterator[str]:
    prose = Cover.parse(written.read_text("utf-8-sig")).text.split("\n\n")
    links = [prose.pop()] if prose[-1].startswith("Link: ") else []
    yield from prose
    yield from figures or [NO_FIGURES]
    facts = [f"The series is against {sources.title(tree)}."]
    if present := [change.subject for change in planned.having(Status.PRESENT)]:
        facts.append(f"Left out, because that tree has it already: {_quoted(present)}.")
    if rewritten := [change.subject for change in planned.left]:
        facts.append(f"Left out, because that tree has other code there: {_quoted(rewritten)}.")
    whole = catalog.load(planned.base, str(written.parent))
    if (left := whole.patches[len(step.patches) :]) and len(left) <= whole.optional:
        facts.append(f"Left out as optional: {_quoted([patch.subject for patch in left])}.")
    if written.is_relative_to(data.PATCHES) and "language model" not in " ".join(prose):
        facts.append(DISCLOSURE)
    yield textwrap.fill(" ".join(facts), Cover.WIDTH)
    yield from links


def _quoted(subjects: Sequence[str]) -> str:
    return ", ".join(f'"{subject}"' for subject in subjects)
