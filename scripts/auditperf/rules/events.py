"""Puts the pieces of a log together into each host's events, in the order that they were made.

All that grows with the log is kept in a temporary SQLite database, which sorts on disk. A pipe is
therefore read once, and every count is exact.
"""

import marshal
import posixpath
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache as memoize
from functools import lru_cache
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import system_calls  # type: ignore[import-untyped]

from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.rules import audit_log
from auditperf.rules.audit_log import CALLS, OF_A_CALL, Actor, Form, Host, Message, Records

UNSET = "unset"
BY_DESCRIPTOR = "(relative to a descriptor)"
ARCHES = {
    **{"c000003e": "x86_64", "40000003": "i386", "c00000b7": "aarch64", "40000028": "arm"},
    **{"c0000015": "ppc64le", "80000015": "ppc64", "00000014": "ppc", "14": "ppc"},
    **{"80000016": "s390x", "c00000f3": "riscv64"},
}
ARCHES_32 = ("i386", "arm", "ppc", "armeb", "s390")
_TABLES = {"aarch64": "arm64", "ppc64le": "powerpc64", "ppc64": "powerpc64", "ppc": "powerpc"}
# These calls may wait for days, and their records have the time at which they began.
_WAITING = (
    *("accept", "recv", "read", "poll", "ppoll", "select", "pselect", "epoll_", "wait", "futex"),
    *("nanosleep", "clock_nanosleep", "pause", "rt_sigs", "rt_sigt", "msgrcv", "sem", "flock"),
)
_AT_CALL = re.compile(r"(?!l?stat$|creat$)\w+at2?|statx|URINGOP")
_DAEMON_CHANGES = ("DAEMON_START", "DAEMON_END", "DAEMON_ABORT", "DAEMON_RESUME")
_WRAP = 1 << 32
_PAGE_BITS = 10
_NEIGHBOURS = 16
_REMEMBERED = 10_000
# `cause` is a row of `source`. `made` has the events by time, and `event` in the kernel's order.
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -8000;
CREATE TABLE piece (host, time, serial, form, file, content);
CREATE TABLE message (host, time, kind, value);
CREATE TABLE source (
    id INTEGER PRIMARY KEY, program, arch, syscall, number, auid, key, failed, types
);
CREATE TABLE made (serial, time, nature, file, cause, bytes, records, directory);
CREATE TABLE event (time, cause, bytes, records, directory);
CREATE TABLE gap (host, start, end, missing, between_files);
"""
_UNNUMBERED, _INSTANT, _CALL, _MAY_WAIT = range(4)


class Source(NamedTuple):
    """What is alike in many events."""

    program: str
    arch: str
    syscall: str
    """Or for an event with no SYSCALL record, the type of its record."""
    number: str
    auid: str
    key: str
    """The keys of a rule that has several are joined by commas."""
    failed: bool
    types: str
    """Of its records, sorted and with spaces between."""


@dataclass
class HostLog:
    """Its events are the rows from `first` to `last` of the table `event`."""

    db: sqlite3.Connection
    number: int
    name: str
    first: int = 0
    last: int = 0
    restarts: int = 0
    repeats: int = 0
    """Records that were given more than once, and are counted once."""
    jumps: int = 0
    """How often, going by time, the serial fell a long way."""
    forms: set[int] = field(default_factory=set)
    daemon_times: list[int] = field(default_factory=list)
    """When auditd started, stopped or resumed."""
    searched: bool = False

    @property
    def events(self) -> int:
        return self.last - self.first + 1

    @property
    def tangled(self) -> bool:
        """Whether its serials cannot be one kernel's under one clock."""
        return self.jumps >= max(10, self.events / 100)

    def select(self, query: str, *values: object) -> sqlite3.Cursor:
        """In `query`, EVENTS stands for the rows of this host."""
        rows = f"event WHERE rowid BETWEEN {self.first} AND {self.last}"
        return self.db.execute(query.replace("EVENTS", rows), values)


@memoize
def _syscall_names(arch: str) -> dict[str, str]:
    if arch not in ARCHES.values():
        return {}
    table = system_calls.syscalls().load_arch_table(_TABLES.get(arch, arch))
    return {str(number): name for name, number in table.items()}


def _source(actor: Actor | None, types: Iterable[str]) -> Source:
    names = " ".join(sorted(set(types) - {"EOE"})) or "EOE"
    if not actor:
        return Source("", "", "(no SYSCALL record)", "", "", "", False, names)
    kind, arch, call, failed, _, auid, exe, key = actor
    arch, number = ARCHES.get(arch, arch), call if call.isdecimal() else ""
    name = _syscall_names(arch).get(call, call) if kind == "SYSCALL" else kind
    auid = UNSET if auid in ("4294967295", "-1") else auid.removeprefix("unknown(").rstrip(")")
    key = audit_log.decoded(key).replace("\1", ",")
    return Source(audit_log.decoded(exe), arch, name or kind, number, auid, key, failed, names)


@lru_cache(maxsize=1024)
def _directory(cwd: str, path: str, by_descriptor: bool) -> str:
    name = audit_log.decoded(path)
    if not name:
        return ""
    if not name.startswith("/") and by_descriptor:
        return BY_DESCRIPTOR
    return posixpath.dirname(posixpath.normpath(posixpath.join(audit_log.decoded(cwd), name)))


_Content = tuple[Records, Actor | None, str, tuple[str, str] | None]


def _joined(rows: Sequence[Any]) -> tuple[_Content, int]:
    """The fullest copy of an event, from all its pieces, and how many records were repeats."""
    copies: dict[int, _Content] = {}
    given = 0
    for _, _, _, form, _, stored in sorted(rows, key=itemgetter(3)):
        records, actor, cwd, path = marshal.loads(stored)
        given += len(records)
        known, its_actor, its_cwd, its_path = copies.get(form, ({}, None, "", None))
        if its_actor and not (actor and actor[0] in CALLS):
            actor = its_actor
        path = min(filter(None, (path, its_path)), default=None)
        known.update(records)
        copies[form] = known, actor, cwd or its_cwd, path
    fullest = max(copies.values(), key=lambda copy: len(copy[0]) - ("EOE" in copy[0]))
    return fullest, given - len(fullest[0])


@dataclass
class _Boot:
    """The serials of one run of the kernel, and where its rows of `made` begin."""

    row: int
    pages: dict[int, int] = field(default_factory=dict)
    count: int = 0
    lowest: int | None = None
    latest: int | None = None
    """These two leave out calls that may have waited, whose serials are late for their time."""

    def span(self) -> tuple[int, int]:
        low, high = min(self.pages), max(self.pages)
        first = (self.pages[low] & -self.pages[low]).bit_length()
        return (low << _PAGE_BITS) + first, (high << _PAGE_BITS) + self.pages[high].bit_length()

    def absorb(self, earlier: "_Boot") -> bool:
        """Take in `earlier` if the two fit together, as when a slow call looked like a restart."""
        if any(bits & self.pages.get(page, 0) for page, bits in earlier.pages.items()):
            return False
        (low, high), (its_low, its_high) = self.span(), earlier.span()
        count = self.count + earlier.count
        if its_high > high + min(earlier.count, 1000) or 2 * count < high - min(low, its_low):
            return False
        for page, bits in earlier.pages.items():
            self.pages[page] = self.pages.get(page, 0) | bits
        self.row, self.count = earlier.row, count
        return True


class _Boots:
    """Finds where the serials restart, from a host's events in order of time."""

    def __init__(self, log: HostLog, row: int) -> None:
        self.log, self.boot = log, _Boot(row)
        self.earlier: _Boot | None = None
        self.rows: list[int] = []
        self.time = self.serial = 0

    def add(self, row: int, time: int, serial: int, may_wait: bool) -> int:
        """Returns the serial as if it never wrapped."""
        step = (serial - self.serial + _WRAP // 2) % _WRAP - _WRAP // 2
        boot = self.boot
        if boot.count and abs(step) < 1 << 24:
            serial = self.serial + step
        page, bit = serial >> _PAGE_BITS, 1 << (serial & (1 << _PAGE_BITS) - 1)
        fell = False
        if boot.latest is not None and boot.lowest is not None and serial < boot.latest:
            fell = time - self.time >= 1000 and (serial < boot.lowest or 2 * serial < boot.latest)
            self.log.jumps += serial < boot.latest - 1000 and not fell
        if fell or boot.pages.get(page, 0) & bit:
            self.log.jumps += time - self.time < 5000
            self.close()
            boot = self.boot = _Boot(row)
        boot.pages[page] = boot.pages.get(page, 0) | bit
        boot.count += 1
        if not may_wait:
            boot.latest = serial
            if boot.lowest is None or serial < boot.lowest:
                boot.lowest = serial
        self.time, self.serial = time, serial
        return serial

    def close(self) -> None:
        if not (self.earlier and self.boot.absorb(self.earlier)):
            self.rows.append(self.boot.row)
        self.earlier = self.boot


class _Assembler:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db, self.rows = db, 0
        self.sources: dict[object, tuple[int, int, bool]] = {}

    def _describe(self, actor: Actor | None, types: tuple[str, ...]) -> tuple[int, int, bool]:
        """Its row of `source`, its nature, and whether its paths start at a descriptor."""
        if len(self.sources) > _REMEMBERED:
            self.sources.clear()
        source = _source(actor, types)
        row = self.db.execute("INSERT INTO source VALUES (NULL,?,?,?,?,?,?,?,?)", source).lastrowid
        nature = _INSTANT
        if source.syscall.startswith("DAEMON_"):  # auditd numbers its own records.
            nature = _UNNUMBERED
        elif source.syscall.startswith(_WAITING):
            nature = _MAY_WAIT
        elif OF_A_CALL.intersection(types):
            nature = _CALL
        by_descriptor = not actor or bool(_AT_CALL.fullmatch(source.syscall) and not actor[4])
        self.sources[actor, types] = described = row or 0, nature, by_descriptor
        return described

    def made(self, log: HostLog, pieces: Iterable[Any], boots: _Boots) -> Iterator[tuple[Any, ...]]:
        """Rows for `made`, from a host's pieces in order of time."""
        for (time, serial), group in groupby(pieces, itemgetter(1, 2)):
            first, *more = group
            if more:
                (records, actor, cwd, path), repeats = _joined([first, *more])
                log.repeats += repeats
            else:
                records, actor, cwd, path = marshal.loads(first[5])
            types, sizes = zip(*records.values(), strict=True)
            described = self.sources.get((actor, types)) or self._describe(actor, types)
            source, nature, by_descriptor = described
            self.rows += 1
            log.forms.add(first[3])
            if nature == _UNNUMBERED and types[0] in _DAEMON_CHANGES:
                log.daemon_times.append(time)
            if nature == _UNNUMBERED or first[3] == Form.UNSTAMPED:
                serial, nature = boots.boot.latest or 0, _UNNUMBERED
            else:
                serial = boots.add(self.rows, time, serial, nature == _MAY_WAIT)
            # A call's last record, EOE, takes a place in the backlog, but auditd does not log it.
            queued = len(types) + ("EOE" not in records and not CALLS.isdisjoint(records))
            directory = _directory(cwd, path[1], by_descriptor) if path else ""
            yield serial, time, nature, first[4], source, sum(sizes), queued, directory


def _placed(log: HostLog, rows: Iterator[Any]) -> Iterator[tuple[Any, ...]]:
    """Rows for `event`, from those of one boot in order of serial. It also notes the gaps.

    A call gets its time as it begins and its serial as it returns, so its records were made no
    earlier than those of the serial before. Many old times in a row are a clock that was set back.
    """
    head = list(islice(rows, _NEIGHBOURS))
    clock = next((row[1] for row in head if row[2] != _MAY_WAIT), head[:2][-1][1])
    previous, its_file, behind = None, None, 0
    for serial, time, nature, file, source, size, records, directory in chain(head, rows):
        before = clock
        missing = 0 if previous is None or nature == _UNNUMBERED else serial - previous - 1
        if time >= clock:
            clock, behind = time, 0
        elif time < clock - 1000:
            behind += nature != _MAY_WAIT
            if nature == _INSTANT or behind > _NEIGHBOURS:
                clock, behind = time, 0
            elif missing > _NEIGHBOURS and nature != _MAY_WAIT:
                clock = time
        if missing > 0:
            gap = log.number, min(before, clock), max(before, clock), missing, file != its_file
            log.db.execute("INSERT INTO gap VALUES (?,?,?,?,?)", gap)
        if nature != _UNNUMBERED:
            previous, its_file = serial, file
        yield clock, source, size, records, directory


def _read(db: sqlite3.Connection, names: Sequence[str], dates: str | None) -> list[HostLog]:
    """Fill `piece` and `message`. Returns the hosts, each with the number that it has there."""
    hosts: dict[Host, int] = {}

    def on_message(message: Message) -> None:
        host = hosts.setdefault(message.host, len(hosts))
        db.execute("INSERT INTO message VALUES (?,?,?,?)", (host, *message[1:]))

    reader = audit_log.Reader(on_message)
    empty = []
    with ui.bar("reading the log", audit_log.total_size(names)) as advance:
        for file, name in enumerate(names):
            before = db.total_changes
            rows = (
                (
                    *(hosts.setdefault(piece.host, len(hosts)), piece.time, piece.serial),
                    *(piece.form.value, file),
                    marshal.dumps((piece.records, piece.actor, piece.cwd, piece.path)),
                )
                for piece in reader.pieces(audit_log.lines(name, advance))
            )
            db.executemany("INSERT INTO piece VALUES (?,?,?,?,?,?)", rows)
            if db.total_changes == before:
                empty.append(name)
    counts = dict(db.execute("SELECT form, count(*) FROM piece GROUP BY form"))
    if not counts and len(empty) < len(names):
        raise Error(f"{', '.join(names[:3])} has audit's messages but no event; add audit.log")
    if not counts:
        raise Error(
            f"{', '.join(names[:3])} has no audit record; give audit.log, or the output of "
            "ausearch or of `journalctl -o json`"
        )
    for name in empty:
        ui.warn(f"{name} has no audit record, and no message of loss")
    if reader.damaged:
        ui.warn(f"{reader.damaged:,} lines look like records, but are damaged and left out")
    _keep_one_kind(db, counts)
    if resolve := reader.dates.resolver(dates):
        db.create_function("resolve", 1, resolve)
        for table in ("piece", "message"):
            db.execute(f"UPDATE {table} SET time = resolve(time) WHERE time < 0")
    logs = _one_name_each(db, hosts)
    if Form.PRINTED in counts:
        # The kernel's log goes back to the boot. All serials since then would seem to be missing.
        starts = "SELECT host, min(time) - 60000 FROM piece WHERE form < ? GROUP BY host"
        for host, start in db.execute(starts, [Form.PRINTED.value]).fetchall():
            older = "DELETE FROM piece WHERE host = ? AND form = ? AND time < ?"
            db.execute(older, (host, Form.PRINTED.value, start))
    for log in logs:
        log.searched = reader.searched
    return logs


def _keep_one_kind(db: sqlite3.Connection, counts: dict[int, int]) -> None:
    """Records with no serial cannot be matched with their copies, so use them or the others."""
    unstamped = counts.pop(Form.UNSTAMPED, 0)
    if not (unstamped and counts):
        return
    if min(counts) >= Form.FORWARDED and sum(counts.values()) < unstamped:
        db.execute("DELETE FROM piece WHERE form != ?", [Form.UNSTAMPED.value])
        return
    db.execute("DELETE FROM piece WHERE form = ?", [Form.UNSTAMPED.value])
    ui.warn(
        f"{unstamped:,} events in journalctl's text have no serial, and are left out as they may "
        "repeat the others; `journalctl -o json` keeps the serials"
    )


def _one_name_each(db: sqlite3.Connection, hosts: dict[Host, int]) -> list[HostLog]:
    """audit.log may name no host, or name it in full, where syslog has a short name."""
    recorded = {number for (number,) in db.execute("SELECT DISTINCT host FROM piece")}
    nodes = [host for host in hosts if host.is_node]
    same = {host: host for host in hosts}
    for host in hosts:
        if host.name and not host.is_node:
            alike = [node for node in nodes if f"{node.name}.".startswith(f"{host.name}.")]
            same[host] = alike[0] if len(alike) == 1 else host
    named = {each for each in same.values() if each.name}
    # With only node= to go by, unnamed records are those of the host that collects the others'.
    by_syslog = any(host.name and not host.is_node for host in hosts)
    if Host() in hosts and len(named) == 1:
        (only,) = named
        if hosts[Host()] not in recorded or (by_syslog and not only.is_node):
            same[Host()] = only
    for host, other in same.items():
        for table in ("piece", "message") if host != other else ():
            db.execute(f"UPDATE {table} SET host = ? WHERE host = ?", (hosts[other], hosts[host]))
    return [HostLog(db, hosts[host], host.name) for host in dict.fromkeys(same.values())]


def _assemble(db: sqlite3.Connection, logs: Sequence[HostLog]) -> None:
    by_number, assembler = {log.number: log for log in logs}, _Assembler(db)
    pieces = db.execute("SELECT * FROM piece ORDER BY host, time, serial")
    for number, its_pieces in groupby(pieces, itemgetter(0)):
        log = by_number[number]
        log.first = assembler.rows + 1
        boots = _Boots(log, log.first)
        rows = assembler.made(log, its_pieces, boots)
        db.executemany("INSERT INTO made VALUES (?,?,?,?,?,?,?,?)", rows)
        boots.close()
        log.last, log.restarts = assembler.rows, len(boots.rows) - 1
        in_order = "SELECT * FROM made WHERE rowid >= ? AND rowid < ? ORDER BY serial, rowid"
        for span in zip(boots.rows, [*boots.rows[1:], log.last + 1], strict=True):
            events = _placed(log, db.execute(in_order, span))
            db.executemany("INSERT INTO event VALUES (?,?,?,?,?)", events)
    db.execute("CREATE INDEX gap_of_host ON gap (host)")
    db.execute("CREATE INDEX message_of_host ON message (host)")


@contextmanager
def load(names: Sequence[str], dates: str | None = None) -> Iterator[list[HostLog]]:
    """The hosts in these files, directories or pipes. They can be queried until the block ends."""
    try:
        with closing(sqlite3.connect("")) as db:
            db.executescript(_SCHEMA)
            logs = _read(db, audit_log.files(names), dates)
            with ui.bar("putting its events in order"):
                _assemble(db, logs)
            for log in logs:
                if not log.last:
                    ui.warn(f"{log.name or 'an unnamed host'} has messages of loss but no record")
            yield [log for log in logs if log.last]
    except sqlite3.OperationalError as failure:
        if failure.sqlite_errorcode == sqlite3.SQLITE_ERROR:
            raise
        raise Error(f"no room to sort the log: {failure}; set TMPDIR to a larger place") from None
