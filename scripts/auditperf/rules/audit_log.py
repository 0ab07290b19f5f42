"""Reads audit logs, as auditd, ausearch, the kernel, syslog and the journal write them.

The records of one event may be scattered or repeated, so this yields pieces of events, which
`events.py` puts together.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import webencodings
from xopen import xopen

from auditperf.core import ui
from auditperf.core.errors import Error

STDIN = "-"
CALLS = frozenset(("SYSCALL", "URINGOP"))
DATE_ORDERS = ("mdy", "dmy", "ymd")
_TYPES = {
    **{"1300": "SYSCALL", "1302": "PATH", "1303": "IPC", "1304": "SOCKETCALL", "1306": "SOCKADDR"},
    **{"1307": "CWD", "1309": "EXECVE", "1311": "IPC_SET_PERM", "1312": "MQ_OPEN"},
    **{"1313": "MQ_SENDRECV", "1314": "MQ_NOTIFY", "1315": "MQ_GETSETATTR", "1317": "FD_PAIR"},
    **{"1318": "OBJ_PID", "1320": "EOE", "1321": "BPRM_FCAPS", "1322": "CAPSET", "1323": "MMAP"},
    **{"1327": "PROCTITLE", "1330": "KERN_MODULE", "1336": "URINGOP", "1337": "OPENAT2"},
}
OF_A_CALL = frozenset(_TYPES.values())
"""The records that the kernel writes as a call returns, and that a never rule prevents."""
_TYPES |= {"1305": "CONFIG_CHANGE", "1326": "SECCOMP", "1334": "BPF", "1400": "AVC"}
_ONCE_AN_EVENT = CALLS | {"CWD", "PROCTITLE", "SOCKADDR", "EOE"}

_CHUNK = 1 << 18
_COMPRESSED = re.compile(rb"\n(?:\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd)")
_RECORD = re.compile(
    r"(?:node=(\S+) )?type=([\w\[\]]+) (?:msg=)?audit\(([^)]{1,50}:\d{1,10})\) ?:? *", re.ASCII
)
_EPOCH = re.compile(r"(\d{1,11})\.(\d{1,3})", re.ASCII)
_LOCAL = re.compile(r"(\S.*) (\d\d):(\d\d):(\d\d)\.(\d{3})", re.ASCII)
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?"
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLASSIC = r"\w{3} +\d\d? \d\d:\d\d:\d\d"
_SYSLOG = re.compile(
    rf"\s*(?:<\d+>(?:1 )?)?({_ISO}|{_CLASSIC})(?:\.\d+)? (?:([\w.-]+) )?", re.ASCII
)
_DMESG = re.compile(
    rf"\[(?:\w{{3}} ({_CLASSIC} 2\d{{3}})|({_ISO})| *(\d{{1,10}}\.\d+))\]", re.ASCII
)
# journalctl's usual output has the name and fields of a record, but neither its time nor serial.
_UNSTAMPED = re.compile(r"audit(?:\[\d+\])?: ([A-Z][A-Z0-9_]+)(?: |$)")
_COUNTER = re.compile(
    r"audit: audit_lost=(\d{1,10}) audit_rate_limit=\d+ audit_backlog_limit=(\d{1,10})$"
)
_STATUS = re.compile(r"\s*(lost|backlog_limit|rate_limit|enabled) (\d{1,10})")
_SETTING = re.compile(r"(?:op=set )?(?:audit_(backlog_limit|rate_limit)|lost=0 old)=(\d{1,10}) ")

BACKLOG, RATE_LIMIT = "backlog limit exceeded", "rate limit exceeded"
PLUGINS = "a plugin's queue was full"
COUNTER, STATUS, RESET = "audit_lost", "lost", "reset"
LIMIT, RATE, ENABLED = "backlog_limit", "rate_limit", "enabled"
_KERNEL_SAYS = re.compile(
    rf"audit: ({BACKLOG}|{RATE_LIMIT}|kauditd (?:hold|retry) queue overflow"
    r"|out of memory in \w+)$"
)
_DAEMON_SAYS = re.compile(
    r"\b(?:auditd|audispd)\b.*?(?:(suspending logging|no space left on logging partition"
    r"|Error receiving audit netlink packet)"
    r"|queue (?:to plugins )?is full|dispatch err|suspending event (?:passing|processing))"
)


class Form(IntEnum):
    """How a record was written. Of two equal copies of an event, the lower is used."""

    AUDITD = 0
    INTERPRETED = 1
    FORWARDED = 2
    """In syslog or the journal's JSON."""
    PRINTED = 3
    """By the kernel, which prints a few of the records that no auditd takes."""
    UNSTAMPED = 4


class Host(NamedTuple):
    name: str = ""
    is_node: bool = False
    """Named by node=, and not by syslog."""


# As written: the record's type, arch, syscall, whether it failed, whether a0 is AT_FDCWD, auid, exe
# and key. These tuples are plain, and not named, because they are stored with marshal.
Actor = tuple[str, str, str, bool, bool, str, str, str]
Records = dict[str, tuple[str, int]]
"""The type and size of each record, by what tells it from the others of its event."""


@dataclass(slots=True)
class Piece:
    """Adjacent records of one event."""

    host: Host
    time: int
    """Milliseconds since 1970, or if negative what `Dates.resolver` turns into them."""
    serial: int
    form: Form
    records: Records = field(default_factory=dict)
    actor: Actor | None = None
    cwd: str = ""
    path: tuple[str, str] | None = None
    """The item number and name of its first file."""


class Message(NamedTuple):
    """What the kernel or auditd said of loss, or of a limit."""

    host: Host
    when: int | str | None
    """As in a piece, or as syslog wrote it."""
    kind: str
    value: int = 0


def files(names: Sequence[str]) -> list[str]:
    """With the files of each directory in its place."""
    found = []
    for name in names:
        try:
            if name == STDIN or not Path(name).is_dir():
                found.append(name)
            elif inside := sorted(str(p) for p in Path(name).iterdir() if p.is_file()):
                found += inside
            else:
                raise Error(f"{name} is a directory with no file in it")
        except PermissionError:
            raise _denied(name) from None
    if missing := [name for name in found if name != STDIN and not Path(name).exists()]:
        raise Error(f"{missing[0]}: no such file")
    return list(dict.fromkeys(found))


def _denied(name: str) -> Error:
    return Error(
        f"cannot read {name}: permission denied; run `sudo sh -c 'zcat -f /var/log/audit/*' "
        "| auditperf estimate --log -`"
    )


def _chunks(name: str, advance: Callable[[int], None]) -> Iterator[bytes]:
    try:
        with (
            nullcontext(sys.stdin.buffer) if name == STDIN else Path(name).open("rb") as stored,
            xopen(stored, "rb", threads=0) as stream,
        ):
            done = 0
            while chunk := stream.read(_CHUNK):
                if not done and chunk.startswith(b"LPKSHHRH"):
                    raise Error("it is a binary journal; give `journalctl -o json --file` of it")
                if _COMPRESSED.search(chunk):
                    ui.warn(f"a compressed file within {name} is NOT COUNTED; give it by itself")
                position = stored.tell() if stored.seekable() else done + len(chunk)
                advance(position - done)
                done = position
                yield chunk
    except PermissionError:
        raise _denied(name) from None
    except Exception as failure:  # Each decompressor has its own kinds.
        raise Error(f"cannot read {name}: {failure}") from None


def lines(name: str, advance: Callable[[int], None]) -> Iterator[list[str]]:
    """In batches. `advance` is told how many more bytes of the file have been read."""
    texts, _ = webencodings.iter_decode(_chunks(name, advance), "utf-8", "backslashreplace")
    rest = ""
    for text in texts:
        # splitlines() would also split at the separator of enriched fields.
        *whole, rest = (rest[-_CHUNK:] + text).split("\n" if "\n" in text else "\r")
        yield whole
    yield [rest]


@lru_cache(maxsize=1024)
def syslog_time(text: str, near: float) -> int | None:
    """In milliseconds. With no year, it is the last such time before a month after `near`."""
    with suppress(ValueError, OverflowError):
        if text[0].isdigit():
            made = datetime.fromisoformat(text)
            return round(made.timestamp() * 1000) if 1970 < made.year < 9999 else None
        month, day, clock, *stated = text.split()
        latest = datetime.fromtimestamp(near).year + 1
        for year in map(int, stated or range(latest, latest - 5, -1)):
            with suppress(ValueError):
                date = f"{year}-{_MONTHS.index(month.title()) + 1:02}-{day:0>2}"
                found = datetime.fromisoformat(f"{date} {clock}").timestamp()
                if stated or found < near + 31 * 86400:
                    return round(found * 1000)
    return None


class Dates:
    """The dates of `ausearch -i`, which are in its user's locale. All are needed to tell which."""

    _DAY = 10**8

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def placeholder(self, date: str, milliseconds: int) -> int:
        return -1 - self._numbers.setdefault(date, len(self._numbers)) * self._DAY - milliseconds

    def _read(self, order: str) -> list[datetime]:
        """Nothing, unless all are dates in this order."""
        days = []
        for text in self._numbers:
            try:
                parts = dict(zip(order, map(int, re.findall(r"\d+", text)), strict=True))
                days.append(datetime(2000 + parts["y"] % 100, parts["m"], parts["d"]))
            except (ValueError, OverflowError):
                return []
        return days

    def _guess(self) -> list[datetime]:
        first = next(iter(self._numbers))
        likely = ["dmy"] if "." in first else ["mdy", "dmy"]
        readings = {order: days for order in likely if (days := self._read(order))}
        if not readings:
            return self._read("ymd")
        best = min(readings.values(), key=lambda days: max(days) - min(days))
        if other := next((order for order, days in readings.items() if days != best), None):
            ui.warn(
                f"the date {first} is ambiguous, and is read as {best[0]:%Y-%m-%d}; "
                f"if that is wrong, give --dates {other}"
            )
        return best

    def resolver(self, order: str | None) -> Callable[[int], int] | None:
        """What turns a placeholder into a time, in this machine's zone. None if there is none."""
        if not self._numbers:
            return None
        if not (days := self._read(order) if order else self._guess()):
            raise Error(
                f"cannot read dates such as {next(iter(self._numbers))} as "
                f"{order or 'those of one locale'}; give the output of `ausearch --raw`"
            )

        @lru_cache(maxsize=64)
        def start(day: int, hour: int) -> int:
            return round(days[day].replace(hour=hour).timestamp() * 1000)

        def resolve(placeholder: int) -> int:
            day, milliseconds = divmod(-1 - placeholder, self._DAY)
            hour, rest = divmod(milliseconds, 3_600_000)
            return start(day, hour) + rest

        return resolve


class _JournalEntry(msgspec.Struct):
    text: str | list[int] | None = msgspec.field(name="MESSAGE", default=None)
    host: str = msgspec.field(name="_HOSTNAME", default="")
    program: str = msgspec.field(name="SYSLOG_IDENTIFIER", default="")
    type: int = msgspec.field(name="_AUDIT_TYPE", default=0)
    serial: int | None = msgspec.field(name="_AUDIT_ID", default=None)
    made: int = msgspec.field(name="_SOURCE_REALTIME_TIMESTAMP", default=0)
    received: int = msgspec.field(name="__REALTIME_TIMESTAMP", default=0)


def _from_journal(line: str) -> str:
    """A line of `journalctl -o json`, as syslog would have it."""
    try:
        entry = msgspec.json.decode(line, type=_JournalEntry, strict=False)
        text = entry.text or ""
        text = text if isinstance(text, str) else bytes(text).decode(errors="backslashreplace")
        when = datetime.fromtimestamp(entry.received / 1e6).astimezone().isoformat()
    except (ValueError, OverflowError, OSError):
        return ""
    if entry.serial is not None:
        kind, _, fields = text.partition(" ")
        seconds, milliseconds = divmod(entry.made // 1000, 1000)
        text = f"type={kind} msg=audit({seconds}.{milliseconds:03}:{entry.serial}): {fields}"
    return f"{when} {entry.host} {entry.program}: {text}"


@lru_cache(maxsize=1024)
def _type_name(written: str) -> str:
    number = re.fullmatch(r"(?:UNKNOWN\[|AUDIT)?(\d+)\]?", written)
    return _TYPES.get(number[1], number[1]) if number else written


def _word(text: str, name: str) -> str:
    return text.partition(name)[2].partition(" ")[0]


def _phrase(text: str, name: str) -> str:
    """A name as `ausearch -i` prints it, with spaces and no quotes. It is put back in quotes."""
    found = re.search(rf".*{name}(.*?)(?= \w+=|'?$)", text) if name in text else None
    return f'"{found[1]}"' if found and found[1] != "(null)" else ""


def _actor(kind: str, text: str, interpreted: bool) -> Actor:
    text = " " + text.partition("\x1d")[0]
    value = _phrase if interpreted else _word
    auid, exe = _word(text, " auid="), value(text, " exe=")
    if kind not in CALLS:
        return kind, "", "", False, False, auid, exe or value(text, " comm="), ""
    key = _word(text, " key=")
    if interpreted and " exe=" in text:
        # A name may imitate a field. It then comes out too long, and never as another program's.
        name, *keys = text.partition(" exe=")[2].split(" key=")
        exe = f'"{name.rsplit(" subj=", 1)[0]}"'
        key = "" if keys == ["(null)"] else '"' + "\1".join(keys) + '"'
    in_cwd = _word(text, " a0=").endswith(("ffffff9c", "AT_FDCWD"))
    arch, syscall = _word(text, " arch="), _word(text, " syscall=")
    return kind, arch, syscall, " success=no " in text, in_cwd, auid, exe, key


def decoded(written: str) -> str:
    """The kernel puts a name in quotes, or in hex if it has a space or a stranger character."""
    if written.startswith('"'):
        return written[1:].rpartition('"')[0]
    try:
        return bytes.fromhex(written).decode(errors="backslashreplace")
    except ValueError:
        return "" if written in ("(null)", "?") else written


class Reader:
    """Of one file after another. Messages go to `on_message`."""

    def __init__(self, on_message: Callable[[Message], None]) -> None:
        self.on_message = on_message
        self.dates = Dates()
        self.damaged = 0
        """Lines that look like a record, and are none."""
        self.searched = False
        """Whether any of it is the output of ausearch."""
        self._now = time.time()
        self._unstamped, self._stamp = 0, ""
        self._in_call = False
        self._booted: float | None = None

    def pieces(self, batches: Iterator[list[str]]) -> Iterator[Piece]:
        piece, current = None, None
        self._booted = None
        for batch in batches:
            for line in batch:
                line = line.rstrip(" \t\r")
                if found := _RECORD.match(line):
                    node, kind, stamp = found.groups()
                    logger, form, text = "", Form.AUDITD, line[found.end() :]
                elif other := self._other_line(line):
                    node, kind, stamp, logger, form, text = other
                else:
                    continue
                if (stamp, node, logger, form) != current:
                    if piece:
                        yield piece
                    current = stamp, node, logger, form
                    piece = self._start(Host(node or logger, bool(node)), stamp, form)
                if piece:
                    self._add(piece, _type_name(kind), text, len(line) + 1)
                else:
                    self.damaged += 1
        if piece:
            yield piece

    def _start(self, host: Host, stamp: str, form: Form) -> Piece | None:
        when, _, serial = stamp.rpartition(":")
        if found := _EPOCH.fullmatch(when):
            return Piece(host, int(found[1] + found[2].ljust(3, "0")), int(serial), form)
        if (found := _LOCAL.fullmatch(when)) and int(found[2]) < 24:
            seconds = int(found[2]) * 3600 + int(found[3]) * 60 + int(found[4])
            placeholder = self.dates.placeholder(found[1], seconds * 1000 + int(found[5]))
            return Piece(host, placeholder, int(serial), Form.INTERPRETED)
        return None

    def _add(self, piece: Piece, kind: str, text: str, size: int) -> None:
        interpreted = piece.form is Form.INTERPRETED
        if kind == "PATH":
            item = text.partition(" ")[0]
            piece.records[item] = kind, size
            if "type=PARENT" not in text and (not piece.path or item < piece.path[0]):
                piece.path = item, (_phrase if interpreted else _word)(text, " name=")
            return
        if kind in _ONCE_AN_EVENT:
            piece.records[kind] = kind, size
        else:
            fields = text.partition("\x1d")[0]
            piece.records[f"{kind} {hash(fields)}"] = kind, size
        if kind == "CWD":
            piece.cwd = f'"{text[4:]}"' if interpreted else text[4:].partition("\x1d")[0]
        elif kind in CALLS or not (piece.actor or kind in OF_A_CALL):
            piece.actor = _actor(kind, text, interpreted)
        setting = kind == "CONFIG_CHANGE" and _SETTING.match(text)
        if setting and not re.search(r" res=(0|no)\b", text):
            name, value = setting[1] or RESET, int(setting[2])
            self.on_message(Message(piece.host, piece.time, name, value))

    def _other_line(self, line: str) -> tuple[str | None, str, str, str, Form, str] | None:
        """A line that does not begin with a record. Any record in it comes back in parts."""
        if line.startswith("{"):
            line = _from_journal(line)
        if "\x1b" in line:  # The colours of grep, dmesg and journalctl.
            line = re.sub(r"\x1b\[[\d;]*[mK]", "", line)
        if "audi" not in line:
            self.searched |= line == "----"
            if status := _STATUS.fullmatch(line):
                self.on_message(Message(Host(), None, status[1], int(status[2])))
            return None
        header, dmesg = _SYSLOG.match(line), _DMESG.search(line)
        logger = (header[2] or "") if header else ""
        if found := _RECORD.search(line):
            if dmesg and dmesg[3] and (made := _EPOCH.match(found[3])):
                self._booted = max(self._booted or 0, float(made[0]) - float(dmesg[3]))
            # rsyslog spells out the separator of enriched fields.
            text = line[found.end() :].replace("#035", "\x1d")
            form = Form.FORWARDED if "msg=" in found[0] else Form.PRINTED
            return found[1], found[2], found[3], logger, form, text
        if header and (found := _UNSTAMPED.match(line, header.end())):
            return self._without_stamp(found[1], header[1], logger, line[found.end() :])
        when: int | str | None = None
        if header:
            when = header[1]
        elif dmesg and not dmesg[3]:
            when = dmesg[1] or dmesg[2]
        elif dmesg and self._booted:
            when = round((self._booted + float(dmesg[3])) * 1000)
        self._message(Host(logger), when, line)
        return None

    def _without_stamp(
        self, kind: str, when: str, logger: str, text: str
    ) -> tuple[None, str, str, str, Form, str] | None:
        if (made := syslog_time(when, self._now)) is None:
            self.damaged += 1
            return None
        kind = _type_name(kind)
        if kind in CALLS or kind not in OF_A_CALL or not self._in_call:
            self._unstamped += 1
            self._stamp = f"{made // 1000}.{made % 1000:03}:{self._unstamped}"
        self._in_call = kind in OF_A_CALL
        return None, kind, self._stamp, logger, Form.UNSTAMPED, text

    def _message(self, host: Host, when: int | str | None, line: str) -> None:
        if found := _COUNTER.search(line):
            self.on_message(Message(host, when, COUNTER, int(found[1])))
            self.on_message(Message(host, when, LIMIT, int(found[2])))
        elif found := _KERNEL_SAYS.search(line):
            self.on_message(Message(host, when, found[1]))
        elif found := _DAEMON_SAYS.search(line):
            self.on_message(Message(host, when, f"auditd: {found[1]}" if found[1] else PLUGINS))
        elif "msg=audit(" in line:
            self.damaged += 1


def total_size(names: Sequence[str]) -> int | None:
    """None if there is a pipe among them."""
    if all(name != STDIN and os.path.isfile(name) for name in names):  # noqa: PTH113
        return sum(Path(name).stat().st_size for name in names)
    return None
