"""The syscalls that a workload makes, from weights or from what strace or perf printed.

It reads `strace -c`, `perf trace -s`, and `perf stat` in plain, -x or -j form.
"""

import json
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import webencodings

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


_STRACE_COLUMN = r"% ?time|seconds|usecs/call|calls|errors|syscall|shortest|longest|wall-\w+"


def _strace_header(line: str) -> list[str]:
    columns = re.findall(_STRACE_COLUMN, line)
    alone = not re.sub(_STRACE_COLUMN, "", line).strip()
    return columns if alone and {"calls", "syscall"} <= set(columns) else []


def _strace_row(columns: list[str], cells: list[str]) -> tuple[str, int, int]:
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


def _from_strace(lines: list[str]) -> Load:
    """With any columns, and one table for each ABI."""
    calls: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    columns: list[str] = []
    in_table = 0
    for number, line in enumerate(lines, 1):
        cells = line.split()
        if not columns:  # Between tables stands whatever the traced program printed.
            columns, in_table = _strace_header(line), 0
        elif "total" in cells:
            # Older versions leave usecs/call blank here, so the cells cannot be placed.
            if str(in_table) not in cells:
                raise Error(f"line {number}: the rows add up to {in_table} calls, not this total")
            columns = []
        elif line.strip("- \t"):
            try:
                name, count, errors = _strace_row(columns, cells)
            except ValueError as problem:
                raise Error(f"line {number}: {problem}: {line.strip()!r}") from None
            calls[name] += count
            failed[name] += errors
            in_table += count
    if columns:
        raise Error("the table is cut short: it has no total")
    return Load(dict(+calls), dict(+failed))


# Before perf 5.5 there is no column of errors.
_TRACE_HEADER = re.compile(r"\s*syscall\s+calls\s+(errors\s+)?total\s+min\s+avg\s+max\s+stddev")
# The units, the rule under them, and the lines that --errno-summary adds.
_TRACE_NO_ROW = re.compile(r"\s*(\(msec\).*|[-\s]*|E\w+: \d+)")
_TRACE_ROW = re.compile(r"\s*([a-z_][\w:]*|\(null\))((?:\s+\d+){1,2})(?:\s+\d+[.,]\d+){4}\s+\S+%")
_TRACE_THREAD = re.compile(r".*, \d+ events\b.*")


def _from_perf_trace(lines: list[str]) -> Load:
    """With a table for each thread, or one for all."""
    calls: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    counts = 0
    for number, line in enumerate(lines, 1):
        if lost := re.search(r"\bLOST (\d+) events!", line):
            raise Error(
                f"line {number}: perf lost {int(lost[1]):,} events, so its counts are too low; "
                "give it more room, as with -m 64M, or use `perf stat -e 'syscalls:sys_enter_*'`"
            )
        if header := _TRACE_HEADER.fullmatch(line):
            counts = 2 if header[1] else 1
        elif not counts and _TRACE_ROW.fullmatch(line):
            raise Error(f"line {number}: a row with no header above it: {line.strip()!r}")
        elif not counts or _TRACE_NO_ROW.fullmatch(line):
            continue
        elif (row := _TRACE_ROW.fullmatch(line)) and len(row[2].split()) == counts:
            made, *errors = map(whole, row[2].split())
            calls[row[1]] += made
            failed[row[1]] += sum(errors)
        elif re.match(r"\s*[a-z_][\w:]*\s+\d", line) and not _TRACE_THREAD.fullmatch(line):
            raise Error(f"line {number}: its cells do not match the header: {line.strip()!r}")
        else:  # The next thread, or whatever followed the summary.
            counts = 0
    return Load(dict(+calls), dict(+failed))


_EVENT = (
    r"(?:raw_)?syscalls:sys_(?:enter|exit)\w*(?::\w+)?|duration_time(?::\w+)?"
    r"|(?:task|cpu)-clock(?::\w+)?|instructions(?::\w+)?|cpu\w*/instructions(?::\w+)?/\w*"
)
_STAMP = r"\s*(?:(?P<time>\d+\.\d{9})(?=\W))?"
_PLAIN = re.compile(
    # After the interval's time may come a CPU or thread, or a core and its number of CPUs.
    rf"{_STAMP}\s*(?:(?:S\d+[-\w]*|N\d+)\s+\d+\s+|(?:CPU\d+|\S.*-\d+)\s+)?"
    rf"(?P<value><not \w+>|\d(?:[,.{GROUPING}]?\d)*)\s+(?:(?P<unit>msec|ns)\s+)?"
    rf"(?P<event>{_EVENT})(?:\s.*)?"
)
_SEPARATED = re.compile(
    rf"{_STAMP}(?P<head>.*?)(?P<mark>[,;|\t ])(?P<unit>msec|ns)?(?P=mark)"
    rf"(?P<event>{_EVENT})(?P=mark).*"
)
_TIMES = re.compile(r"\s*(\d+[.,]\d+)(?: +\+- +\S+)?\s+seconds (time elapsed|user|sys)\b.*")


@dataclass(frozen=True)
class _PerfCount:
    event: str
    value: str
    unit: str | None
    time: float | None
    """The end of its interval."""


def _perf_count(line: str) -> _PerfCount | None:
    if line.lstrip().startswith("{") and '"counter-value"' in line:
        # Some versions print the locale's decimal comma, which is not JSON.
        item = json.loads(re.sub(r"(?<=\d),(?=\d)", ".", line).rstrip().rstrip(","))
        event, value = str(item.get("event")), str(item["counter-value"])
        if not re.fullmatch(_EVENT, event):
            return None
        unit = item.get("unit")
        value = value if unit == "msec" else value.partition(".")[0]
        return _PerfCount(event, value, unit, item.get("interval"))
    if found := _PLAIN.fullmatch(line):
        value = found["value"]
    elif found := _SEPARATED.fullmatch(line):
        *before, value = found["head"].split(found["mark"])
        if "clock" in found["event"] and _has_decimal_comma(found):
            value = f"{before[-1]}.{value}"
    else:
        return None
    time = float(found["time"]) if found["time"] else None
    return _PerfCount(found["event"], value.strip(), found["unit"], time)


def _has_decimal_comma(line: re.Match[str]) -> bool:
    """Whether the locale split the value of a line of -x,. A core's count of CPUs is no part."""
    decimals = r"\d+" if line["unit"] == "msec" else r"\d{6}"
    head = re.sub(r"\b(?:S\d+[-\w]*|N\d+),\d+,", "", line["head"])
    return line["mark"] == "," and bool(re.fullmatch(rf"(?:.*,)?\s*\d+,{decimals}", head))


def _decimal(text: str) -> float:
    """perf prints times with decimals, so the last mark is the decimal one in any locale."""
    found = re.fullmatch(r"(.*)[.,](\d+)", text)
    return float(f"{whole(found[1])}.{found[2]}") if found else whole(text)


def _milliseconds(clock: _PerfCount) -> float:
    """With no unit, old versions print milliseconds to six places, and 6.17 and 6.18 whole ns."""
    if clock.unit == "msec" or re.search(r"[.,]\d{6}$", clock.value):
        return _decimal(clock.value)
    return whole(clock.value) / 1e6


def _event_name(event: str) -> str | None:
    """The event without its PMU and modifiers. None if it leaves out the kernel or user space."""
    if "instructions" in event:
        modifiers = set(event.rpartition("instructions")[2]) & set("uk")
        return "instructions" if len(modifiers) != 1 else None
    return ":".join(event.split(":")[: 2 if "syscalls:" in event else 1])


def _perf_totals(lines: list[str]) -> dict[str, float]:
    """The sum of each event and of each time, over all CPUs, intervals and appended runs."""
    whole_run: dict[str, float] = defaultdict(float)
    intervals: dict[str, float] = defaultdict(float)
    last = 0.0
    for number, line in enumerate(lines, 1):
        try:
            if times := _TIMES.fullmatch(line):
                whole_run[times[2]] += _decimal(times[1])
            elif count := _perf_count(line):
                totals = whole_run if count.time is None else intervals
                if count.time is not None:
                    totals["time elapsed"] += count.time - (last if count.time >= last else 0)
                    last = count.time
                if (name := _event_name(count.event)) and not count.value.startswith("<not"):
                    totals[name] += _milliseconds(count) if "clock" in name else whole(count.value)
            elif re.match(r"[^#']*\d\W+\w*syscalls:sys_", line) and "perf " not in line:
                raise ValueError("this is no format of perf stat")
        except (ValueError, TypeError) as problem:
            raise Error(f"line {number}: {problem}: {line.strip()!r}") from None
    # With --summary, the whole run repeats what its intervals said.
    return intervals or whole_run


def _perf_calls(totals: dict[str, float], side: str) -> dict[str, float]:
    prefix = f"syscalls:sys_{side}_"
    calls = {e.removeprefix(prefix): n for e, n in totals.items() if e.startswith(prefix)}
    calls[UNNAMED] = totals.get(f"raw_syscalls:sys_{side}", 0) - sum(calls.values())
    return {name: count for name, count in calls.items() if count > 0}


def _from_perf_stat(lines: list[str]) -> Load:
    """Also with -I, -r or a line for each CPU."""
    totals = _perf_totals(lines)
    calls = _perf_calls(totals, "enter") or _perf_calls(totals, "exit")
    if not calls:
        raise Error(
            "perf counted no syscall; run it as root with -e raw_syscalls:sys_enter"
            " or -e 'syscalls:sys_enter_*'"
        )
    clock_ms = totals.get("task-clock") or totals.get("cpu-clock") or 0
    return Load(
        calls,
        seconds=totals.get("time elapsed") or totals.get("duration_time", 0) / 1e9 or None,
        cpu_seconds=clock_ms / 1e3 or totals.get("user", 0) + totals.get("sys", 0) or None,
        instructions=totals.get("instructions") or None,
    )


def read(name: str, content: bytes) -> Load:
    """The output of `strace -c`, `perf trace -s` or `perf stat`, whichever `content` is."""
    text, _ = webencodings.decode(content, "utf-8")
    # Pasted text brings colours from a terminal, and no-break spaces from a web page. In Latin-1,
    # which groups digits with them, they do not decode.
    text = re.sub(r"[\xa0\ufffd]", " ", re.sub(r"\x1b\[[\d;]*[mK]", "", text))
    lines = [line.rstrip() for line in text.splitlines()]
    try:
        if any(map(_TRACE_HEADER.fullmatch, lines)):
            return _from_perf_trace(lines)
        if any(map(_strace_header, lines)):
            return _from_strace(lines)
        if any(re.search(rf"Performance counter stats|{_EVENT}", line) for line in lines):
            return _from_perf_stat(lines)
    except Error as failure:
        raise Error(f"{name}: {failure}") from None
    raise Error(
        f"{name} holds neither `strace -c` nor `perf stat` output, nor that of `perf trace -s`; "
        "all write to stderr"
    )


def read_file(name: str) -> Load:
    """As read() does. The name - stands for stdin."""
    if name == "-":
        found = read("stdin", sys.stdin.buffer.read())
    else:
        found = read(name, Path(name).read_bytes())
    if not found.total:
        raise Error(f"{name} counts no syscall")
    return found
