"""Reads a patch series, and works out the files that each of its steps changes."""

import email
import email.policy
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from auditperf import cache, data, proc, sources
from auditperf.errors import Error

COVER = "0000-cover-letter.patch"


@dataclass(frozen=True)
class Patch:
    path: Path

    @property
    def subject(self) -> str:
        mail = email.message_from_bytes(self.path.read_bytes(), policy=email.policy.default)
        return re.sub(r"^\[[^]]*\] *", "", str(mail["Subject"] or self.path.stem))

    @property
    def files(self) -> list[str]:
        text = self.path.read_text(errors="replace")
        headers = re.findall(r"^--- (\S+).*\n\+\+\+ (\S+)", text, re.M)
        names = {name.partition("/")[2] for pair in headers for name in pair if name != "/dev/null"}
        if outside := [name for name in names if {"", ".."} & set(name.split("/"))]:
            raise Error(f"{self.path} names a file outside the tree: {outside[0]!r}")
        return sorted(names)


@dataclass(frozen=True)
class Step:
    """A kernel to build: the base with the first few patches of a series."""

    name: str
    patches: tuple[Patch, ...] = ()

    @property
    def title(self) -> str:
        return self.patches[-1].subject.removeprefix("audit: ") if self.patches else self.name


BASELINE = Step("baseline")


@dataclass(frozen=True)
class Series:
    name: str
    path: Path
    patches: tuple[Patch, ...]
    notes: tuple[str, ...]
    """The `# note:` lines of the series file, which reports repeat."""

    @property
    def steps(self) -> list[Step]:
        counts = range(1, len(self.patches) + 1)
        return [Step(f"{self.name}/{count}", self.patches[:count]) for count in counts]


def names(base: str) -> list[str]:
    sources.check_base(base)
    return sorted(path.parent.name for path in (data.PATCHES / base).glob("*/series"))


def load(base: str, name: str) -> Series:
    """One of the base's own series, or any directory that has a quilt series file."""
    path = data.PATCHES / base / name if name in names(base) else Path(name).resolve()
    if not (path / "series").is_file():
        known = ", ".join(names(base))
        raise Error(
            f"no series {name!r} for {base}; use {known}, or a directory with a series file"
        )
    listing = (path / "series").read_text("utf-8-sig", errors="replace")
    if "\0" in listing:
        raise Error(f"{path / 'series'} has NUL bytes; save it as UTF-8")
    lines = [line.strip() for line in listing.splitlines()]
    patches = tuple(Patch(path / line.split()[0]) for line in lines if line and line[0] != "#")
    if not patches:
        raise Error(f"{path / 'series'} lists no patch")
    for patch in patches:
        if not patch.path.is_file():
            raise Error(f"{path / 'series'} lists {patch.path.name}, which does not exist")
    notes = tuple(line[7:].strip() for line in lines if line.startswith("# note:"))
    return Series(path.name, path, patches, notes)


def step(base: str, name: str) -> Step:
    """Parse `baseline`, `SERIES` (all of it) or `SERIES/N` (its first N patches)."""
    if name == BASELINE.name:
        return BASELINE
    head, _, count = name.rpartition("/")
    if not (head and count.isdecimal()):
        return load(base, name).steps[-1]
    steps = load(base, head).steps
    if not 1 <= int(count) <= len(steps):
        raise Error(f"no step {name}: {head} has {len(steps)} patches on {base}")
    return steps[int(count) - 1]


def patched_files(tree: Path, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    """What `patches` make of the files they touch (None: deleted). `tree` is only read."""
    touched = sorted({name for patch in patches for name in patch.files})
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        for name in touched:
            if (tree / name).is_file():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(tree / name, scratch / name)
        for patch in patches:
            log = cache.area("logs") / f"patch-{cache.digest(str(tree), str(patch.path))}.log"
            command: proc.Command = ["patch", "-p1", "-F0", "--force", "-i", patch.path]
            proc.logged(f"applying {patch.path.name}", command, log, cwd=scratch)
        return {n: (scratch / n).read_bytes() if (scratch / n).exists() else None for n in touched}
