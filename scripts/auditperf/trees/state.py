"""The small versioned records that edit and apply leave in a tree."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from auditperf.core import cache
from auditperf.core.errors import Error

FORMAT = 1
_Record = TypeVar("_Record", bound=msgspec.Struct)


def write(path: Path, record: msgspec.Struct) -> None:
    fields = msgspec.structs.asdict(record)
    cache.write(path, json.dumps({"format": FORMAT, **fields}, indent=1) + "\n")


def read(path: Path, kind: type[_Record]) -> _Record:
    try:
        fields = json.loads(path.read_bytes())
        found = fields.get("format") if isinstance(fields, dict) else None
        if found is None:
            raise Error(f"{path} is damaged: it has no format")
        if found != FORMAT:
            raise Error(f"{path} has format {found}; this auditperf reads format {FORMAT}")
        return msgspec.convert(fields, kind)
    except (ValueError, RecursionError, msgspec.ValidationError) as failure:
        raise Error(f"{path} is damaged: {failure}") from None
