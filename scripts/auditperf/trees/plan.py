"""Works out, by content alone, what a series would do to a tree. The tree is only read."""

import email
import email.policy
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from auditperf import cache, proc, series, sources
from auditperf.errors import Error
from auditperf.series import Patch
from auditperf.trees import hunks

Files = Mapping[str, bytes | None]
"""Contents by path in the tree. None is a file that does not exist."""

DEFAULT_FUZZ = 1
_REPORT = re.compile(
    r"^patching file (?P<file>\S+)"
    r"|^Hunk #(?P<hunk>\d+) (?:FAILED|succeeded at (?P<line>\d+) with fuzz)",
    re.M,
)


class Status(StrEnum):
    APPLIES = "applies"
    PRESENT = "already present"
    CONFLICTS = "conflicts"


@dataclass(frozen=True)
class Change:
    """One patch, or one addition such as the kselftests, as it meets a tree."""

    subject: str
    status: Status
    details: Sequence[str] = ()
    """Where it conflicts, or where it matches only loosely."""
    files: Files = field(default_factory=dict)
    body: str = ""
    author: str = ""

    @property
    def message(self) -> str:
        return f"{self.subject}\n\n{self.body}".strip() + "\n"


@dataclass(frozen=True)
class Plan:
    base: str
    name: str
    changes: Sequence[Change]

    def having(self, status: Status) -> list[Change]:
        return [change for change in self.changes if change.status is status]

    @property
    def files(self) -> Files:
        changes = self.having(Status.APPLIES)
        return {name: content for change in changes for name, content in change.files.items()}

    def account(self) -> str:
        lines = []
        for number, change in enumerate(self.changes, 1):
            lines.append(f"{number:2}  {change.status:15}  {change.subject}")
            lines += [f"      {detail}" for detail in change.details]
        return "\n".join(lines)


def read(tree: Path, name: str) -> bytes | None:
    path = tree / name
    if path.resolve() != tree.resolve() / name:
        raise Error(f"{path} is reached through a symbolic link, which auditperf does not follow")
    return path.read_bytes() if path.exists() else None


def write(tree: Path, files: Files) -> None:
    for name, content in files.items():
        if content is None:
            (tree / name).unlink(missing_ok=True)
            continue
        is_new = not (tree / name).exists()
        cache.write(tree / name, content)
        if is_new and content.startswith(b"#!"):
            (tree / name).chmod(0o755)


@dataclass(frozen=True)
class _Attempt:
    files: Files
    """What patch(1) made of them, with the hunks that did apply."""
    succeeded: bool
    output: str


def _attempt(files: Files, patch: Patch, fuzz: int, *options: str) -> _Attempt:
    command: proc.Command = [
        *("patch", "-p1", f"-F{fuzz}", "--force", "--no-backup-if-mismatch", "--reject-file=-"),
        *(*options, "-i", str(patch.path)),
    ]
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        write(scratch, {name: files[name] for name in patch.files})
        with proc.spawn(command, subprocess.PIPE, cwd=scratch) as child:
            output = child.communicate()[0].decode(errors="replace")
        if child.returncode > 1:
            raise Error(f"{patch.path} is not a usable patch: {proc.cause(output)}")
        result = {name: read(scratch, name) for name in patch.files}
    return _Attempt(result, child.returncode == 0, output)


def _text(files: Files, name: str) -> str:
    return (files[name] or b"").decode(errors="replace")


def _details(patch: Patch, before: Files, original: Files, attempt: _Attempt) -> list[str]:
    parsed = {(hunk.file, hunk.number): hunk for hunk in hunks.parse(patch)}
    created = {hunk.file for hunk in parsed.values() if not hunk.side(" -")}
    absent = {name for name in patch.files if before[name] is None} - created
    details, file = [f"{name}: no such file" for name in sorted(absent)], ""
    for found in _REPORT.finditer(attempt.output):
        file = found["file"] or file
        if not (hunk := parsed.get((file, int(found["hunk"] or 0)))):
            continue
        if found["line"]:
            if attempt.succeeded:
                details.append(f"{file}:{found['line']}: hunk {hunk.number} has other context")
        elif file in created:
            details.append(f"{file}: exists already, with other content")
        else:
            line, how = hunk.disagreement(_text(before, file))
            # The user has the file as it is, without the earlier patches.
            place = hunks.line_in(_text(original, file), _text(before, file), line)
            details.append(f"{file}{f':{place}' if place else ''}: hunk {hunk.number}: {how}")
    return details if details or attempt.succeeded else [proc.cause(attempt.output)]


def _describe(patch: Patch) -> tuple[str, str]:
    mail = email.message_from_bytes(patch.path.read_bytes(), policy=email.policy.default)
    payload = mail.get_payload(decode=True)
    text = payload.decode(errors="replace") if isinstance(payload, bytes) else ""
    body = re.split(r"^(?:---(?:$| )|diff -|Index: )", text, maxsplit=1, flags=re.M)[0]
    return body.strip(), str(mail["From"] or "")


def of_patches(tree: Path, patches: Sequence[Patch], fuzz: int) -> list[Change]:
    if empty := [patch for patch in patches if not hunks.parse(patch)]:
        raise Error(f"{empty[0].path} is not a usable patch: it has no hunk")
    original = {name: read(tree, name) for patch in patches for name in patch.files}
    # Later patches rewrite the lines of earlier ones, so peel those present off from the top.
    peeled, present = dict(original), set()
    for patch in reversed(patches):
        if (attempt := _attempt(peeled, patch, fuzz, "--reverse")).succeeded:
            peeled |= attempt.files
            present.add(patch)

    files, changes = dict(original), []
    for patch in patches:
        if patch in present:
            changes.append(Change(patch.subject, Status.PRESENT))
            continue
        attempt, (hunk, *others) = _attempt(files, patch, fuzz), hunks.parse(patch)
        if not (attempt.succeeded or others) and hunks.has_reshaped(_text(files, hunk.file), hunk):
            changes.append(Change(patch.subject, Status.PRESENT, [f"{hunk.file}: in another form"]))
            continue
        status = Status.APPLIES if attempt.succeeded else Status.CONFLICTS
        details = _details(patch, files, original, attempt)
        changes.append(Change(patch.subject, status, details, attempt.files, *_describe(patch)))
        # Go on with the hunks that did apply, so that later patches are judged fairly.
        files |= attempt.files
    return changes


def patched_files(tree: Path, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    """Like series.patched_files(), for a user's tree, which may have some of the patches."""
    planned = Plan("", "", of_patches(tree, patches, DEFAULT_FUZZ))
    if planned.having(Status.CONFLICTS):
        raise Error(
            f"{patches[0].path.parent} does not fit the tree:\n{planned.account()}\n"
            "`auditperf apply TREE --series SERIES --dry-run` names the --base that fits best"
        )
    return dict(planned.files)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)] + [0, 0]


def best(tree: Path, name: str, base: str | None = None, fuzz: int = DEFAULT_FUZZ) -> Plan:
    """Try each base's form of the series or step `name`. Version numbers only break ties."""
    major, minor, *_ = _numbers(sources.tree_version(tree))
    plans, failures = [], []
    for candidate in [base] if base else sources.bases():
        try:
            patches = series.step(candidate, name).patches
        except Error as failure:
            failures.append(failure)
            continue
        if not patches:
            raise Error("the baseline has no patch to apply")
        plans.append(Plan(candidate, name, of_patches(tree, patches, fuzz)))
    if not plans:
        raise failures[-1]

    def misfit(plan: Plan) -> tuple[float, int, int]:
        their_major, their_minor, *_ = _numbers(plan.base)
        return (
            len(plan.having(Status.CONFLICTS)) / len(plan.changes),
            sum(len(change.details) for change in plan.having(Status.APPLIES)),
            abs((their_major - major) * 20 + their_minor - minor),
        )

    return min(plans, key=misfit)
