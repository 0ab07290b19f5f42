"""Reads the summary of `strace -c`, with any columns and one table for each ABI."""

import re
from collections import Counter

from auditperf.core.errors import Error
from auditperf.samples.load import Load, whole

_COLUMN = r"% ?time|seconds|usecs/call|calls|errors|syscall|shortest|longest"


def _header(line: str) -> list[str]:
    columns = re.findall(_COLUMN, line)
    alone = not re.sub(_COLUMN, "", line).strip()
    return columns if alone and {"calls", "syscall"} <= set(columns) else []


def recognises(lines: list[str]) -> bool:
    return any(map(_header, lines))


def _row(columns: list[str], cells: list[str]) -> tuple[str, int, int]:
    """Name, calls and errors. strace leaves the cell blank where nothing failed."""
    if len(cells) < len(columns):
        columns = [column for column in columns if column != "errors"]
    if len(cells) != len(columns):
        raise ValueError("its cells do not match the header")
    row = dict(zip(columns, cells, strict=True))
    calls, errors = whole(row["calls"]), whole(row.get("errors", "0"))
    if errors > calls or not re.fullmatch(r"[a-z_]\w*", row["syscall"]):
        raise ValueError("its cells do not match the header")
    return row["syscall"], calls, errors


def parse(lines: list[str]) -> Load:
    calls: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    columns: list[str] = []
    in_table = 0
    for number, line in enumerate(lines, 1):
        cells = line.split()
        if not columns:  # Between tables stands whatever the traced program printed.
            columns, in_table = _header(line), 0
        elif "total" in cells:
            # Older versions leave usecs/call blank here, so the cells cannot be placed.
            if str(in_table) not in cells:
                raise Error(f"line {number}: the rows add up to {in_table} calls, not this total")
            columns = []
        elif line.strip("- \t"):
            try:
                name, count, errors = _row(columns, cells)
            except ValueError as problem:
                raise Error(f"line {number}: {problem}: {line.strip()!r}") from None
            calls[name] += count
            failed[name] += errors
            in_table += count
    if columns:
        raise Error("the table is cut short: it has no total")
    return Load(dict(+calls), dict(+failed))
