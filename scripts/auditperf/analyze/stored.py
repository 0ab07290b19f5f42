"""The stored form of an analysis: raw findings and samples. The report needs no more."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec

from auditperf import cache
from auditperf.analyze.codegen import Code
from auditperf.analyze.geometry import Geometry
from auditperf.analyze.layout import Struct
from auditperf.analyze.plugin import Counts
from auditperf.analyze.skew import Boot, Forced
from auditperf.bench.samples import StepInfo
from auditperf.errors import Error

FORMAT = 1
NAME = "raw.json"


@dataclass(frozen=True)
class Layout:
    step: str
    structs: list[Struct]


@dataclass(frozen=True)
class Compiled:
    step: str
    compiler: str
    code: Code


@dataclass(frozen=True)
class Cost:
    """One call on one step."""

    step: str
    syscall: str
    total: Counts
    unaudited: Counts
    agreeing: int
    added: dict[str, int]
    """Instructions over a task with no audit context, by function."""
    hardware: dict[str, float | None]
    """What `perf stat` counted under KVM. Empty with no PMU."""


@dataclass
class Analysis:
    base: str
    inputs: str
    """A digest of the source, patches, config, compiler and rules."""
    commands: list[str]
    rules: str
    host: dict[str, str | int | bool]
    caches: list[Geometry]
    steps: list[StepInfo]
    notes: list[str]
    timed_by: str = ""
    kernels: list[dict[str, str]] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)
    compiled: list[Compiled] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    forced: list[Forced] = field(default_factory=list)
    boots: list[Boot] = field(default_factory=list)


# Where each part keeps what it found.
PARTS = {
    "layout": "layouts",
    "code": "compiled",
    "counts": "costs",
    "placement": "forced",
    "timing": "boots",
}


def extend(old: Analysis, new: Analysis, parts: Sequence[str]) -> Analysis:
    """`old` without `parts`, for the run that `new` describes to measure them."""
    for name in ("base", "inputs", "caches", "host"):
        if getattr(old, name) != getattr(new, name):
            raise Error(f"the stored analysis differs from this run in its {name}; drop --keep")
    kept = replace(old, commands=list(dict.fromkeys(old.commands + new.commands)))
    for part in parts:
        setattr(kept, PARTS[part], [])
    return kept


def save(analysis: Analysis, directory: Path) -> Path:
    """Write one record a line, which keeps the file short and its diffs readable."""

    def dump(value: object) -> str:
        if isinstance(value, list) and value:
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    fields = {"format": FORMAT, **asdict(analysis)}
    body = ",\n".join(f' "{name}": {dump(value)}' for name, value in fields.items())
    cache.write(directory / NAME, f"{{\n{body}\n}}\n")
    return directory / NAME


def load(path: Path) -> Analysis:
    path = path / NAME if path.is_dir() else path
    try:
        fields = json.loads(path.read_text("utf-8-sig"))
        if (version := fields.pop("format")) != FORMAT:
            raise Error(f"{path} is in format {version}; this auditperf reads format {FORMAT}")
        analysis = msgspec.convert(fields, Analysis, str_keys=True)
        if unknown := fields.keys() - vars(analysis).keys():
            raise KeyError(*unknown)
    except (ValueError, KeyError, TypeError, AttributeError, msgspec.ValidationError) as failure:
        raise Error(f"{path} is not the {NAME} of `auditperf analyze`: {failure!r}") from None
    return analysis
