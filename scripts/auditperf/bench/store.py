"""The one store: how a result, an analysis or a summary of `verify` is written and read."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from auditperf.bench.result import NO_CONTEXT, WORK, Result
from auditperf.core import cache, decoding


class Record(Protocol):
    """A dataclass that is stored as JSON."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    FORMAT: ClassVar[int]
    HOLDS: ClassVar[str]
    """What its file holds, for a message."""


class NamedRecord(Record, Protocol):
    @property
    def file_name(self) -> str: ...


_Record = TypeVar("_Record", bound=Record)


def write(record: Record, path: Path) -> Path:
    """Write one item of a list a line, which keeps the file short and its diffs readable."""

    def dump(value: object) -> str:
        if isinstance(value, list) and value:
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    fields = {"format": record.FORMAT, **asdict(record)}
    body = ",\n".join(f' "{name}": {dump(value)}' for name, value in fields.items())
    cache.write(path, f"{{\n{body}\n}}\n")
    return path


def save(record: NamedRecord, directory: Path) -> Path:
    return write(record, directory / record.file_name)


def read(path: Path, kind: type[_Record]) -> _Record:
    return decoding.decode(path.read_bytes(), kind, path, kind.HOLDS, kind.FORMAT)


def keys(path: Path) -> set[str]:
    """The fields of a file, by which its kind is known. One that is not JSON has none."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(path.read_bytes()), dict):
            return set(fields)
    return set()


@dataclass(frozen=True)
class _FirstWorkload:
    """In format 1, a workload named its method and its rules once, and not in each sample."""

    method: str
    rules: str
    samples: list[dict[str, Any]]
    walks: list[dict[str, Any]] = field(default_factory=list)


def _upgraded(path: Path) -> str:
    old = decoding.decode(path.read_bytes(), _FirstWorkload, path, Result.HOLDS)
    shared = {"method": old.method, "case": old.rules, "quantity": WORK}
    unstated = {"boot": 0, "taken": "", "syscall": "", "loginuid": None}
    fields: dict[str, object] = {"base": "", "command": "", "host": {}}
    fields |= {"kernels": [], "steps": [], "notes": [], "rule_files": []}
    fields |= json.loads(path.read_bytes())
    for name, samples in (("samples", old.samples), ("walks", old.walks)):
        fields[name] = [
            {**shared, **unstated, "context": sample.get("step") != NO_CONTEXT, **sample}
            for sample in samples
        ]
    return json.dumps(fields)


def load(path: Path) -> Result:
    """A suite's result, in any format."""
    content = _upgraded(path) if "method" in keys(path) else path.read_bytes()
    result = decoding.decode(content, Result, path, Result.HOLDS, Result.FORMAT)
    with decoding.using(path):
        result.check()
    return result
