"""Reads a patch series, names its steps, and tells whether a result is of today's patches."""

import email
import email.policy
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache as memoize
from pathlib import Path

from auditperf.core import cache, data
from auditperf.core.errors import Error
from auditperf.series import code, sources

COVER = "0000-cover-letter.patch"
DIGEST_KEY = "patches"
"""Holds the digest of its step, in what a result records about a kernel."""
INPUTS_KEY = "placed_from"
"""Holds `placing_inputs()`, if the patches were placed on a tree that they are not made against."""
EXPORTED_KEY = "exported"
"""Holds the step that `export --vendor` joined, if the result is of the patch that it wrote."""
EDITED = "edited"
"""In place of the inputs, for such a patch whose diff is no longer the one that was written."""
PLACEHOLDER = re.compile(r"\*\*\* (?:SUBJECT|BLURB) HERE \*\*\*")
_SHORTLOG_AUTHOR = re.compile(r"^\S.* \((\d+)\):\n  ", re.M)
_PATCH_COUNT = re.compile(r"^Subject: \[[^]]*/(\d+)\]", re.M)
_SUBJECT_PREFIX = re.compile(r"^Subject: \[[^]]*\]", re.M)


@memoize
def _header(headers: bytes, name: str) -> str:
    return str(email.message_from_bytes(headers, policy=email.policy.default)[name] or "")


@dataclass(frozen=True)
class Patch:
    path: Path

    def header(self, name: str) -> str:
        return _header(self.path.read_bytes().partition(b"\n\n")[0], name)

    @property
    def subject(self) -> str:
        return re.sub(r"^\[[^]]*\] *", "", self.header("Subject")) or self.path.stem

    @property
    def body(self) -> str:
        payload = email.message_from_bytes(self.path.read_bytes()).get_payload(decode=True)
        text = payload.decode(errors="replace") if isinstance(payload, bytes) else ""
        return re.split(r"^(?:---(?:$| )|diff -|Index: )", text, maxsplit=1, flags=re.M)[0].strip()

    @property
    def message(self) -> str:
        return f"{self.subject}\n\n{self.body}\n"

    @property
    def base(self) -> str | None:
        """None unless auditperf ships the patch."""
        directory = self.path.parent.parent
        return directory.name if directory.parent == data.PATCHES else None

    @property
    def files(self) -> list[str]:
        text = self.path.read_text("utf-8", errors="replace")
        headers = re.findall(r"^--- (\S+).*\n\+\+\+ (\S+)", text, re.M)
        names = {name.partition("/")[2] for pair in headers for name in pair if name != "/dev/null"}
        if outside := [name for name in names if {"", ".."} & set(name.split("/"))]:
            raise Error(f"{self.path} names a file outside the tree: {outside[0]!r}")
        return sorted(names)


@dataclass(frozen=True)
class StepName:
    """`baseline`, `SERIES` (all of it) or `SERIES/N` (its first N patches). It reads no file."""

    series: str
    """A name or a directory, or `baseline`."""
    count: int | None = None

    @classmethod
    def parse(cls, name: str) -> "StepName":
        series, _, count = name.rpartition("/")
        return cls(series, int(count)) if series and count.isdecimal() else cls(name)

    def __str__(self) -> str:
        return self.series if self.count is None else f"{self.series}/{self.count}"


@dataclass(frozen=True)
class Step:
    """A kernel or a daemon to build: the base with the first few patches of a series."""

    name: str
    patches: tuple[Patch, ...] = ()

    @property
    def title(self) -> str:
        return self.patches[-1].subject.removeprefix("audit: ") if self.patches else self.name

    @property
    def digest(self) -> str:
        return code.digest_of_patches(patch.path for patch in self.patches)


BASELINE = Step("baseline")
DAEMON = "daemon"
"""The series for audit-userspace."""


@dataclass(frozen=True)
class Series:
    name: str
    path: Path
    patches: tuple[Patch, ...]
    notes: tuple[str, ...]
    """The `# note:` lines of the series file, which reports repeat."""
    optional: int = 0
    """How many of the last patches have an `# optional: FILE` line. `export` leaves them out."""

    @property
    def steps(self) -> list[Step]:
        counts = range(1, len(self.patches) + 1)
        return [Step(str(StepName(self.name, count)), self.patches[:count]) for count in counts]


def names(base: str) -> list[str]:
    sources.check_base(base)
    return sorted(path.parent.name for path in (data.PATCHES / base).glob("*/series"))


def load(base: str, name: str) -> Series:
    """One of the base's own series, any directory that has a quilt series file, or one patch."""
    path = data.PATCHES / base / name if name in names(base) else Path(name).resolve()
    if path.is_file():
        return Series(path.name, path.parent, (Patch(path),), ())
    if not (path / "series").is_file():
        if is_for_audit(name):
            others = ", ".join(sources.bases(audit=True))
            raise Error(f"the series {name} is for auditd, and not for Linux {base}; see {others}")
        known = ", ".join(names(base))
        others = "a patch, or a directory with a series file"
        raise Error(f"no series {name!r} for {base}; use {known}, {others}")
    listing = (path / "series").read_text("utf-8-sig", errors="replace")
    if "\0" in listing:
        raise Error(f"{path / 'series'} has NUL bytes; save it as UTF-8")
    lines = [line.strip() for line in listing.splitlines()]
    files = (line.split()[0] for line in lines if line and line[0] != "#")
    patches = tuple(Patch(Path(os.path.normpath(path / file))) for file in files)
    if not patches:
        raise Error(f"{path / 'series'} lists no patch")
    for patch in patches:
        if not patch.path.is_file():
            raise Error(f"{path / 'series'} lists {patch.path.name}, which does not exist")
    notes = tuple(directive(lines, "note"))
    optional = set(directive(lines, "optional"))
    if optional and optional != {patch.path.name for patch in patches[1:][-len(optional) :]}:
        raise Error(f"{path / 'series'}: `# optional:` must name its last patch, and not its first")
    return Series(path.name, path, patches, notes, len(optional))


def is_for_audit(name: str) -> bool:
    """Whether the series or step `name` changes audit-userspace, and not the kernel."""
    series = StepName.parse(name).series
    if any(series in names(base) for base in sources.bases(audit=True)):
        return True
    if "/" not in series and any(series in names(base) for base in sources.bases()):
        return False
    path = Path(series)
    patches = map(Patch, [path] if path.is_file() else path.glob("*.patch"))
    return any(
        file.startswith(("src/", "audisp/", "auparse/")) for p in patches for file in p.files
    )


def directive(lines: Sequence[str], name: str) -> list[str]:
    """The values of the `# NAME: VALUE` lines of a series file."""
    found = (re.fullmatch(rf"#\s*{name}:\s*(.*)", line.strip()) for line in lines)
    return [match[1] for match in found if match]


def step(base: str, name: str, *, optional: bool = True) -> Step:
    """The step that a StepName names. Without `optional`, `SERIES` omits its optional patches."""
    if name == BASELINE.name:
        return BASELINE
    parsed = StepName.parse(name)
    whole = load(base, parsed.series)
    if parsed.count is None:
        return whole.steps[-1 if optional else -1 - whole.optional]
    if not 1 <= parsed.count <= len(whole.patches):
        raise Error(f"no step {name}: {parsed.series} has {len(whole.patches)} patches on {base}")
    return whole.steps[parsed.count - 1]


def placing_inputs(name: str) -> str:
    """The digest of all the data that decides what the step `name` makes of a foreign tree.

    That is the series in the form of each base, since any may lend a hunk, and the tables that
    rename, leave out or refuse its patches. Their comments play no part.
    """
    series = StepName.parse(name).series
    forms = {base: load(base, series) for base in sources.all_bases() if series in names(base)}
    patches = [patch for form in forms.values() for patch in form.patches]

    def table(file: str) -> dict[str, object]:
        path = data.PATCHES / file
        return tomllib.loads(path.read_text("utf-8")) if path.exists() else {}

    pieces = table("pieces.toml")
    inputs = {
        "forms": {base: form.steps[-1].digest for base, form in forms.items()},
        "pieces": [pieces.get(patch.subject) for patch in patches],
        "renames": table("renames.toml"),
        "sites": {n: table(f"{n}.sites.toml") for n in {p.path.parent.name for p in patches}},
    }
    return cache.digest(json.dumps(inputs, sort_keys=True))


def _staleness(kernel: Mapping[str, str]) -> str | None:
    base = kernel.get("base", "")
    name = StepName.parse(kernel.get(EXPORTED_KEY) or kernel.get("step", ""))
    if not kernel.get(DIGEST_KEY):
        return "The result has no digest of the patches of {}, so it cannot be shown current."
    if kernel.get(INPUTS_KEY) == EDITED:
        return "The diff of {} was edited after its export, so it cannot be shown current."
    if base not in sources.all_bases() or name.series not in names(base) or not name.count:
        return "auditperf does not ship {}, so it cannot show that those figures are current."
    if EXPORTED_KEY in kernel:
        if kernel.get(INPUTS_KEY) != placing_inputs(str(name)):
            return "The result is stale: {} was exported from other patches. Export it again."
        return None
    if kernel[DIGEST_KEY] != Step(str(name), load(base, name.series).patches[: name.count]).digest:
        return "The result is stale: the patches of {} now change other code. Measure again."
    if INPUTS_KEY in kernel and kernel[INPUTS_KEY] != placing_inputs(str(name)):
        return "The result is stale: {} may now be placed otherwise on its tree. Measure again."
    return None


def staleness_doubts(kernels: Iterable[Mapping[str, str]]) -> list[str]:
    """A sentence for each reason why a result of these kernels is not known to be current."""
    steps: dict[str, dict[str, None]] = {}
    for kernel in kernels:
        if kernel.get("step") != BASELINE.name and (fault := _staleness(kernel)):
            steps.setdefault(fault, {})[kernel.get("step", "an unnamed step")] = None
    return [fault.format(", ".join(names)) for fault, names in steps.items()]


@dataclass(frozen=True)
class Cover:
    """A cover letter: the text that its author wrote, and the summary that git writes."""

    WIDTH = 72

    header: str
    text: str
    summary: str
    """The shortlog and the diffstat."""

    @classmethod
    def parse(cls, letter: str) -> "Cover":
        header, _, body = letter.partition("\n\n")
        # The shortlog is the last run of authors whose patches add up to the whole series.
        start, unaccounted = len(body), int(next(iter(_PATCH_COUNT.findall(header)), 1))
        for author in reversed(list(_SHORTLOG_AUTHOR.finditer(body))):
            if unaccounted > 0:
                start, unaccounted = author.start(), unaccounted - int(author[1])
        return cls(header, body[:start].strip("\n"), body[start:])

    def renewed(self, generated: "Cover") -> "Cover":
        """This letter with the patch count and summary of one that git has just made."""
        prefix = _SUBJECT_PREFIX.findall(generated.header)[0]
        header = _SUBJECT_PREFIX.sub(lambda _: prefix, self.header)
        return replace(self, header=header, summary=generated.summary)

    def __str__(self) -> str:
        return f"{self.header}\n\n{self.text}\n\n{self.summary}"
