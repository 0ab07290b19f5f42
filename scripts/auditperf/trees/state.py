"""The small versioned records that edit and apply leave in a tree."""

import json
from pathlib import Path
from typing import Any

from auditperf import cache
from auditperf.errors import Error

FORMAT = 1


def write(path: Path, **fields: object) -> None:
    cache.write(path, json.dumps({"format": FORMAT, **fields}, indent=1) + "\n")


def read(path: Path, *fields: str) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as failure:
        raise Error(f"{path} is damaged: {failure}") from None
    found = record.get("format") if isinstance(record, dict) else None
    if found != FORMAT:
        raise Error(f"{path} has format {found}; this auditperf reads format {FORMAT}")
    if missing := [field for field in fields if field not in record]:
        raise Error(f"{path} is damaged: it has no {missing[0]}")
    return dict(record)
