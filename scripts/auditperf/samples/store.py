"""The one store: how each kind of result is named, written and read."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from auditperf.core import cache, decoding
from auditperf.core.errors import Error
from auditperf.samples.bench import Result
from auditperf.samples.records import FORMAT
from auditperf.samples.workloads import Run
from auditperf.study import campaign, perf
from auditperf.study.analysis import Analysis

Stored = Result | Run | Analysis | campaign.Campaign | perf.StatRun | perf.Sampled
_Record = TypeVar("_Record", bound=Result | Run | Analysis)

# How a file's name ends, and what it holds. The suite's name comes before that.
SUFFIXES = {Result: ".samples.json", Run: ".raw.json", Analysis: "raw.json"}
_WHAT = {
    Result: "the samples of `auditperf bench`",
    Run: "a result of `auditperf workloads`",
    Analysis: "a result of `auditperf analyze`",
}
# Shell on a bench host writes the other results, as directories. Each is known by one file.
_DIRECTORIES: dict[str, Callable[[Path], Stored]] = {
    "plan": campaign.load,
    "addresses": perf.load_sampled,
    "perf.csv": perf.load,
}


def save(record: Result | Run | Analysis, directory: Path) -> Path:
    """Write one item of a list a line, which keeps the file short and its diffs readable."""

    def dump(value: object) -> str:
        if isinstance(value, list) and value:
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    fields = {"format": FORMAT, **asdict(record)}
    body = ",\n".join(f' "{name}": {dump(value)}' for name, value in fields.items())
    path = directory / f"{fields.get('suite', '')}{SUFFIXES[type(record)]}"
    cache.write(path, f"{{\n{body}\n}}\n")
    return path


def load(path: Path, kind: type[_Record]) -> _Record:
    path = path / SUFFIXES[kind] if kind is Analysis and path.is_dir() else path
    record = decoding.decode(path.read_bytes(), kind, path, _WHAT[kind], FORMAT)
    if isinstance(record, Result):
        with decoding.using(path):
            record.check()
    return record


def load_any(path: Path) -> Stored:
    """A path from find(). A file with another name is taken for the samples of `bench`."""
    if path.is_dir():
        return next(read for name, read in _DIRECTORIES.items() if (path / name).exists())(path)
    if path.name == SUFFIXES[Analysis]:
        return load(path, Analysis)
    return load(path, Run) if path.name.endswith(SUFFIXES[Run]) else load(path, Result)


@dataclass(frozen=True)
class _VerifiedPart:
    patched: dict[str, str] | None = None


@dataclass(frozen=True)
class _Verified:
    results: list[_VerifiedPart]


def verified_kernels(path: Path) -> list[dict[str, str]]:
    """The patched kernels in a summary that `verify --out` wrote."""
    summary = decoding.decode(path.read_bytes(), _Verified, path, "a summary of `auditperf verify`")
    return [part.patched for part in summary.results if part.patched]


def kernels(stored: Stored) -> list[dict[str, str]]:
    """Those that auditperf built. A bench host boots whatever was installed on it."""
    if isinstance(stored, Analysis):
        # Some of its parts only compile a step, and so list no kernel.
        return [{"base": stored.base, "step": s.name, "patches": s.patches} for s in stored.steps]
    return stored.kernels if isinstance(stored, Result | Run) else []


def find(path: Path) -> tuple[list[Path], list[Path]]:
    """The results at or under `path`, and the other JSON files that are not in their company."""
    if not path.exists():
        raise Error(f"{path}: no such file or directory")
    if not path.is_dir() or any((path / name).is_file() for name in _DIRECTORIES):
        return [path], []
    files = sorted(path.glob("*.json"))
    results = [file for file in files if file.name.endswith(tuple(SUFFIXES.values()))]
    made = {f"{file.name.split('.')[0]}.json".replace("raw.", "report.") for file in results}
    others = [file for file in files if file not in results and file.name not in made]
    for directory in sorted(p for p in path.iterdir() if p.is_dir() and not p.is_symlink()):
        more = find(directory)
        results, others = results + more[0], others + more[1]
    return results, others
