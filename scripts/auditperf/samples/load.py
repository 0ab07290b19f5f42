"""The syscalls that a workload makes, and how much else it does meanwhile."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from auditperf.core.errors import Error

UNNAMED = "other"
"""Stands for calls that were counted without their names."""

# What locales put between groups of digits, besides a comma or a full stop.
GROUPING = "'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}_"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


@dataclass(frozen=True)
class Load:
    calls: Mapping[str, float]
    failed: Mapping[str, float] = field(default_factory=dict)
    """How many of `calls` returned an error."""
    seconds: float | None = None
    cpu_seconds: float | None = None
    instructions: float | None = None
    """In user space and in the kernel."""

    @property
    def total(self) -> float:
        return sum(self.calls.values())


def whole(text: str) -> int:
    """A count as any locale prints it."""
    mark = re.escape(GROUPING + ",.")
    if not re.fullmatch(rf"\d+|\d{{1,3}}(?:[{mark}]\d{{2,3}})*[{mark}]\d{{3}}", text):
        raise ValueError(f"{text!r} is not a count")
    return int(re.sub(r"\D", "", text))


def amount(text: str) -> float:
    """A positive number as people type it: 50000, 50,000, 50k, 1.5M or 5e4."""
    digits = re.sub(rf"(?<=\d)[,{GROUPING}](?=\d{{3}}(?!\d))", "", text.strip().lower())
    found = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?([kmg]?)", digits)
    value = float(found[1]) * _MULTIPLES[found[2]] if found else 0
    if not 0 < value < math.inf:
        raise Error(f"{text!r} is not a number above 0, such as 50000, 50k or 1.5M")
    return value


def mix(text: str) -> dict[str, float]:
    """Parse `read=60,openat=10`. A percent sign after a number changes nothing."""
    weights: dict[str, float] = {}
    for item in re.split(r"[,;\s]+(?=[A-Za-z_]\w*\s*(?:[=:,;]|$))", text.strip().rstrip(",;")):
        found = re.fullmatch(r"(\w+)\s*[=:]\s*(.+?)\s*%?", item)
        if not found:
            raise Error(f"{item!r} in the mix is not SYSCALL=NUMBER")
        name = found[1].lower()
        weights[name] = weights.get(name, 0) + amount(found[2])
    return weights
