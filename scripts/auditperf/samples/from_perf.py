"""Reads syscall counts from `perf stat`: plain, -x or -j, with -I, -r or a line for each CPU."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass

from auditperf.core.errors import Error
from auditperf.samples.load import GROUPING, UNNAMED, Load, whole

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
class _Count:
    event: str
    value: str
    unit: str | None
    time: float | None
    """The end of its interval."""


def _count(line: str) -> _Count | None:
    if line.lstrip().startswith("{") and '"counter-value"' in line:
        # Some versions print the locale's decimal comma, which is not JSON.
        item = json.loads(re.sub(r"(?<=\d),(?=\d)", ".", line).rstrip().rstrip(","))
        event, value = str(item.get("event")), str(item["counter-value"])
        if not re.fullmatch(_EVENT, event):
            return None
        unit = item.get("unit")
        value = value if unit == "msec" else value.partition(".")[0]
        return _Count(event, value, unit, item.get("interval"))
    if found := _PLAIN.fullmatch(line):
        value = found["value"]
    elif found := _SEPARATED.fullmatch(line):
        *before, value = found["head"].split(found["mark"])
        if "clock" in found["event"] and _has_decimal_comma(found):
            value = f"{before[-1]}.{value}"
    else:
        return None
    time = float(found["time"]) if found["time"] else None
    return _Count(found["event"], value.strip(), found["unit"], time)


def _has_decimal_comma(line: re.Match[str]) -> bool:
    """Whether the locale split the value of a line of -x,. A core's count of CPUs is no part."""
    decimals = r"\d+" if line["unit"] == "msec" else r"\d{6}"
    head = re.sub(r"\b(?:S\d+[-\w]*|N\d+),\d+,", "", line["head"])
    return line["mark"] == "," and bool(re.fullmatch(rf"(?:.*,)?\s*\d+,{decimals}", head))


def _decimal(text: str) -> float:
    """perf prints times with decimals, so the last mark is the decimal one in any locale."""
    found = re.fullmatch(r"(.*)[.,](\d+)", text)
    return float(f"{whole(found[1])}.{found[2]}") if found else whole(text)


def _milliseconds(clock: _Count) -> float:
    """With no unit, old versions print milliseconds to six places, and 6.17 and 6.18 whole ns."""
    if clock.unit == "msec" or re.search(r"[.,]\d{6}$", clock.value):
        return _decimal(clock.value)
    return whole(clock.value) / 1e6


def _name(event: str) -> str | None:
    """The event without its PMU and modifiers. None if it leaves out the kernel or user space."""
    if "instructions" in event:
        modifiers = set(event.rpartition("instructions")[2]) & set("uk")
        return "instructions" if len(modifiers) != 1 else None
    return ":".join(event.split(":")[: 2 if "syscalls:" in event else 1])


def recognises(lines: list[str]) -> bool:
    return any(re.search(rf"Performance counter stats|{_EVENT}", line) for line in lines)


def _totals(lines: list[str]) -> dict[str, float]:
    """The sum of each event and of each time, over all CPUs, intervals and appended runs."""
    whole_run: dict[str, float] = defaultdict(float)
    intervals: dict[str, float] = defaultdict(float)
    last = 0.0
    for number, line in enumerate(lines, 1):
        try:
            if times := _TIMES.fullmatch(line):
                whole_run[times[2]] += _decimal(times[1])
            elif count := _count(line):
                totals = whole_run if count.time is None else intervals
                if count.time is not None:
                    totals["time elapsed"] += count.time - (last if count.time >= last else 0)
                    last = count.time
                if (name := _name(count.event)) and not count.value.startswith("<not"):
                    totals[name] += _milliseconds(count) if "clock" in name else whole(count.value)
            elif re.match(r"[^#']*\d\W+\w*syscalls:sys_", line) and "perf " not in line:
                raise ValueError("this is no format of perf stat")
        except (ValueError, TypeError) as problem:
            raise Error(f"line {number}: {problem}: {line.strip()!r}") from None
    # With --summary, the whole run repeats what its intervals said.
    return intervals or whole_run


def _calls(totals: dict[str, float], side: str) -> dict[str, float]:
    prefix = f"syscalls:sys_{side}_"
    calls = {e.removeprefix(prefix): n for e, n in totals.items() if e.startswith(prefix)}
    calls[UNNAMED] = totals.get(f"raw_syscalls:sys_{side}", 0) - sum(calls.values())
    return {name: count for name, count in calls.items() if count > 0}


def parse(lines: list[str]) -> Load:
    totals = _totals(lines)
    calls = _calls(totals, "enter") or _calls(totals, "exit")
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
