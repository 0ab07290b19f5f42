"""Counts the syscall events of an audit log, by key and by the measured call most like each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from auditperf.bench.load import amount, mix
from auditperf.core.errors import Error

PLAIN = "recorded-fchmod"
LIKE_SYSCALL = {
    **dict.fromkeys(("execve", "execveat"), "recorded-exec"),
    **dict.fromkeys(("connect", "bind", "accept", "accept4", "sendto"), "recorded-connect"),
}
NO_KEY = "(null)"
# As auditd, the kernel's own log and the journal write a record.
_RECORD = re.compile(rb"(?:node=(\S+) )?type=(\w+) (?:msg=)?audit\((\d+\.\d+):(\d+)\):(.*)")
_KEY = re.compile(rb' key=(?:"([^"]*)"|((?:[0-9A-F]{2})+)\b)')
_CALLS = (b"SYSCALL", b"1300", b"URINGOP", b"1336")
_LIKE = {
    **dict.fromkeys((b"EXECVE", b"1309"), "recorded-exec"),
    **dict.fromkeys((b"SOCKADDR", b"1306"), "recorded-connect"),
}


@dataclass(frozen=True)
class Events:
    counts: Counter[tuple[str, str]]
    """By key and kind. The keys of a rule that has several are joined by commas."""
    seconds: float
    """From the first to the last."""

    def kinds(self, key: str | None = None) -> Counter[str]:
        found: Counter[str] = Counter()
        for (its_key, kind), count in self.counts.items():
            if key in (None, its_key):
                found[kind] += count
        return found


def _key(text: bytes) -> str:
    found = _KEY.search(text)
    if not found:
        return NO_KEY
    key = found[1] if found[2] is None else bytes.fromhex(found[2].decode())
    return key.replace(b"\1", b",").decode(errors="replace")


def read(name: str, lines: Iterable[bytes]) -> Events:
    """Records of one event may come in any order, and among those of others."""
    calls: dict[tuple[bytes, ...], tuple[str, str]] = {}
    kinds: dict[tuple[bytes, ...], str] = {}
    for found in filter(None, map(_RECORD.search, lines)):
        node, kind, time, serial, text = found.groups()
        if kind in _CALLS:
            like = "recorded-denied" if b" success=no " in text else PLAIN
            calls[node, time, serial] = _key(text), like
        elif kind in _LIKE:
            kinds[node, time, serial] = _LIKE[kind]
    if not calls:
        raise Error(
            f"{name} has no SYSCALL record; give the text of audit.log, or of `ausearch --raw`"
        )
    times = [float(time) for _, time, _ in calls]
    counts = Counter((key, kinds.get(event, kind)) for event, (key, kind) in calls.items())
    return Events(counts, max(times) - min(times))


def load(path: Path) -> Events:
    with path.open("rb") as lines:
        return read(str(path), (part for line in lines for part in line.split(b"\r")))


def rates_in(path: Path) -> dict[str, float]:
    """Events a second, by the measured call that stands for them."""
    events = load(path)
    if events.seconds < 1:
        raise Error(f"the events in {path} span less than a second; give --events")
    return {kind: count / events.seconds for kind, count in events.kinds().items()}


def parse_rates(text: str) -> dict[str, float]:
    """The same from one number, or from `execve=N,...`."""
    if not re.search("[=:]", text):
        return {PLAIN: amount(text)}
    if "%" in text:
        raise Error("--events takes events a second, not percentages")
    rates: dict[str, float] = defaultdict(float)
    for name, rate in mix(text).items():
        rates[LIKE_SYSCALL.get(name, PLAIN)] += rate
    return dict(rates)
