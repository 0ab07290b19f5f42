"""Reads the summary of `perf trace -s`, which has a table for each thread or one for all."""

import re
from collections import Counter

from auditperf.core.errors import Error
from auditperf.samples.load import Load, whole

# Before perf 5.5 there is no column of errors.
_HEADER = re.compile(r"\s*syscall\s+calls\s+(errors\s+)?total\s+min\s+avg\s+max\s+stddev")
# The units, the rule under them, and the lines that --errno-summary adds.
_NO_ROW = re.compile(r"\s*(\(msec\).*|[-\s]*|E\w+: \d+)")
_ROW = re.compile(r"\s*([a-z_]\w*|\(null\))((?:\s+\d+){1,2})(?:\s+\d+[.,]\d+){4}\s+\S+%")
_THREAD = re.compile(r".*, \d+ events\b.*")


def recognises(lines: list[str]) -> bool:
    return any(map(_HEADER.fullmatch, lines))


def parse(lines: list[str]) -> Load:
    calls: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    counts = 0
    for number, line in enumerate(lines, 1):
        if header := _HEADER.fullmatch(line):
            counts = 2 if header[1] else 1
        elif not counts and _ROW.fullmatch(line):
            raise Error(f"line {number}: a row with no header above it: {line.strip()!r}")
        elif not counts or _NO_ROW.fullmatch(line):
            continue
        elif (row := _ROW.fullmatch(line)) and len(row[2].split()) == counts:
            made, *errors = map(whole, row[2].split())
            calls[row[1]] += made
            failed[row[1]] += sum(errors)
        elif re.match(r"\s*[a-z_]\w*\s+\d", line) and not _THREAD.fullmatch(line):
            raise Error(f"line {number}: its cells do not match the header: {line.strip()!r}")
        else:  # The next thread, or whatever followed the summary.
            counts = 0
    return Load(dict(+calls), dict(+failed))
