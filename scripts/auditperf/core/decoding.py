"""Decodes stored JSON into typed records, and names the file that is damaged."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from auditperf.core.errors import Error

_LIMIT = msgspec.Meta(ge=-(2**63), le=2**63 - 1)
Number = Annotated[int, _LIMIT] | Annotated[float, _LIMIT]
"""Neither infinite nor NaN. A count stays whole."""
Positive = Annotated[int, msgspec.Meta(gt=0, le=2**63 - 1)]
_Record = TypeVar("_Record")


class Incomplete(Error):
    """A result lacks something that the rest of it calls for."""


@dataclass(frozen=True)
class _Versioned:
    format: int


def decode(
    content: bytes | str, kind: type[_Record], origin: Path | str, what: str, version: int = 1
) -> _Record:
    """A JSON object in a format up to `version`, as a `kind`. `origin` should hold `what`."""
    try:
        # msgspec's own parser refuses the escapes that stand for a file name's stray bytes.
        fields = json.loads(content)
        if not 1 <= (found := msgspec.convert(fields, _Versioned).format) <= version:
            raise Error(f"{origin} is in format {found}; this auditperf reads format {version}")
        return msgspec.convert(fields, kind, str_keys=True)
    except (ValueError, RecursionError, msgspec.ValidationError) as failure:
        raise Error(f"{origin} is damaged, or does not hold {what}: {failure}") from None


def encode(record: msgspec.Struct) -> str:
    return json.dumps({"format": 1, **msgspec.structs.asdict(record)}, indent=1) + "\n"


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Incomplete(otherwise)


def require_keys(fields: Mapping[str, object], what: str, *keys: str) -> None:
    for key in keys:
        require(key in fields, f"{what} has no `{key}`")


def only(found: Sequence[_Record], what: str) -> _Record:
    require(len(found) == 1, f"it should have one {what}, and has {len(found)}")
    return found[0]


@contextmanager
def using(origin: Path | str) -> Iterator[None]:
    """Around sums on a decoded result, whose parts may be well formed and still not fit.

    Whoever finds that raises Incomplete. Any other exception is a fault of ours, and passes.
    """
    try:
        yield
    except Incomplete as failure:
        raise Error(f"{origin} is incomplete or damaged: {failure}") from None
