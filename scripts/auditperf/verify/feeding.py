"""What the part `daemon` feeds to auditd: records, mutations of them, and things that happen."""

import random
import re
import signal
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import NamedTuple

from auditperf.verify.cases import Transcript

SYSCALL, EOE, ADD_USER, USER_MGMT, USER = 1300, 1320, 1114, 1102, 1005
LAST = b"the-last-record"
RACING = b"racing"
"""Marks a record that is read just before an account is added. Either name is right for it."""
FREQ = 50
_LONGEST = 8970
_RESERVE = 512
_STALLS_MS = (10, 50, 120, 500, 2000)
_ACTIONS = ("ignore", "syslog", "rotate", "exec /sbin/action", "suspend", "single", "halt")
# As upstream ships it, but with a queue that never fills and limits that suit a small disk.
_SETTINGS = {
    **{"log_file": "/log/audit.log", "log_format": "ENRICHED", "flush": "INCREMENTAL_ASYNC"},
    **{"freq": str(FREQ), "max_log_file": "64", "num_logs": "5", "max_log_file_action": "ROTATE"},
    **{"space_left": "2", "space_left_action": "SYSLOG", "admin_space_left": "1"},
    **{"admin_space_left_action": "SUSPEND", "disk_full_action": "SUSPEND"},
    **{"disk_error_action": "SUSPEND", "q_depth": "50000", "overflow_action": "SYSLOG"},
    **{"priority_boost": "4", "plugin_dir": "/etc/audit/plugins.d"},
}
_NODE = {"name_format": "USER", "name": "a.node"}
# auparse caches an id in slot id % 19. Some names must be encoded or cut, and 3000 up have none.
_NAMES = {1000: "ann", 1019: "bob", 1038: "a b", 33: 'q"', 34: "é", 35: "x" * 90, 36: "unknown(1)"}
_IDS = (*_NAMES, 0, 0, 2**32 - 1, 2**32 - 2, 3000, 3000, 3019, 3005)
_ID_FIELD = re.compile(rb"(?<= )([a-z]*[ug]id)=\d+")
_PIECES = (
    *(b" ", b"  ", b"=", b"\n", b"\0", b"\x1d", b"\x1dUID=x AUID=y", b"\t", b"\xff", b'"', b"'"),
    *(b"(", b")", b":", b",", b".", b"-", b"0", b"9", b"a", b"F", b"99999999999", b" x", b" =1"),
    *(b" uid=1000", b" uid=", b" uid=1000,", b" (uid=1019)", b" gid=-1", b" gid=01000", b" id=33"),
    *(b" UID=1000", b" msg='uid=1000'", b" msg=a", b" key=6101", b" acct=41", b" auid=4294967296"),
    *(b" arch=40000003", b" syscall=102", b" uring_op=1", b" a0=1", b" a1_len=2", b" node=n"),
    *(b" type=PATH", b" saddr=0200001601020304" + b"0" * 16, b" saddr=01002F610A6200"),
    *(b" old-auid=1038", b" a_name_of_many_letters=1", b" uid=1000" * 20),
)
_CALLS = (
    *(b"arch=40000003 syscall=102", b"arch=40000003 syscall=117", b"arch=c00000b7 syscall=221"),
    *(b"arch=c000003e syscall=9999", b"arch=12345678 syscall=1", b"arch=C000003E syscall=1"),
    *(b"arch=c000003e syscall=4294967297", b"syscall=1 arch=c000003e", b"syscall=2"),
)


class Item(NamedTuple):
    """A record of that type, or if `kind` is negative, something for feed.c to do."""

    kind: int
    text: bytes = b""


IDLE = Item(-1)
"""The socket is empty once."""
_REPLY, _CONFIGURED = Item(-4), Item(-5)
"""The kernel says who sent a signal; nothing comes until auditd has reread its settings."""
PEEK = Item(-7)
"""The length of the log is noted, in the middle of a wake-up."""
_FAIL_ONCE = Item(-9)
"""The next write fails, and no other."""


def _shell(command: str) -> Item:
    return Item(-2, command.encode())


def _signal(number: int, meanwhile: Iterable[Item] = ()) -> list[Item]:
    """auditd asks who sent it, and acts on the reply."""
    return [IDLE, Item(-3, b"%d" % number), *meanwhile, _REPLY]


def _limit(more: int | None) -> Item:
    """Writes fail once the log has grown by so many bytes."""
    return Item(-6, b"" if more is None else b"%d" % more)


def _short(size: int) -> Item:
    """The next direct write of more stops there. stdio would go on, so nothing may come of it."""
    return Item(-8, b"%d" % size)


def _over_quota(size: int) -> Item:
    """The next direct write of more is refused whole. stdio's, of one record, has room."""
    return Item(-10, b"%d" % size)


def _pace(records: int | None) -> Item:
    """The plugin takes so many records each time that auditd waits for it, and no others."""
    return Item(-11, b"%d" % (-1 if records is None else records))


def _outage(lookups: int) -> Item:
    """So many lookups of a user meet an error."""
    return Item(-12, b"%d" % lookups)


def _call(uid: int, comm: bytes) -> Item:
    ids = b"uid=%d gid=%d euid=%d" % (uid, uid, uid)
    return Item(SYSCALL, b"audit(1.000:1): arch=c000003e syscall=1 %b comm=%b" % (ids, comm))


def _outages() -> Iterator[Item]:
    """The name service fails just after it has said that an id has no name, or much later."""
    for uid in (6000, 6001, 6002):
        run = [_call(uid, b"nameless")] * 20
        yield from (IDLE, *run[:2], _outage(1000), *run, IDLE, _outage(0))
        yield from (*run[:2], IDLE, _shell(accounts({uid: "newcomer"})), _outage(1), *run)


def _config(settings: Mapping[str, str]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in (_SETTINGS | dict(settings)).items())


def accounts(names: Mapping[int, str] = _NAMES) -> str:
    """Shell that writes them as users and as groups."""
    users = "".join(f"{name}:x:{id_}:{id_}::/:/bin/sh\n" for id_, name in names.items())
    groups = "".join(f"{name.upper()}:x:{id_}:\n" for id_, name in names.items())
    return f"echo 'root:x:0:0::/:\n{users}' >/etc/passwd; echo 'root:x:0:\n{groups}' >/etc/group"


@dataclass(frozen=True)
class Feed:
    """One life of auditd."""

    title: str
    items: Sequence[Item]
    settings: Mapping[str, str] = field(default_factory=dict)
    plugin: str = "string"
    """The format in which its plugin takes records."""
    stalls: bool = False
    expected: str = ""
    """Part of what the unpatched daemon must tell syslog, or the feed has missed its aim."""

    @property
    def config(self) -> bytes:
        return _config(self.settings).encode()

    @property
    def records(self) -> int:
        return sum(item.kind > 0 for item in self.items)

    def packed(self) -> bytes:
        # 4.2.1 gives its plugins a raw record without the last 16 bytes.
        last = Item(USER, b"audit(1700000000.000:1): " + LAST + b"." * 16)
        caught_up = f"tail -c 9000 /plugin.out | grep -q {LAST.decode()}"
        wait = _shell(f"for i in $(seq 200); do {caught_up} && exit; sleep 0.1; done; exit 1")
        # auditd throws away what it first reads.
        items = (IDLE, *self.items, last, IDLE, wait, *_signal(signal.SIGTERM))
        return b"".join(struct.pack(f"=iI{len(t) // 4 * 4 + 4}s", k, len(t), t) for k, t in items)


def records(transcripts: Iterable[Transcript], types: Mapping[str, int]) -> list[Item]:
    """As the kernel sent them, but for the time."""
    found = []
    for number, transcript in enumerate(transcripts):
        for serial, name, text in re.findall(
            rb"(?m)^(\d+)(?:[+-]\d+)? ([A-Z_\d]+) (.*)$", transcript.text
        ):
            kind = int(name) if name.isdigit() else types[name.decode()]
            stamp = b"audit(%d.%03d:%b): " % (1700000000 + number, number % 1000, serial)
            found.append(Item(kind, stamp + text))
    return found


def _with_other_ids(items: Iterable[Item], dice: random.Random) -> Iterator[Item]:
    """Runs of records keep a uid and a gid, as those of one task do."""
    chosen = {b"u": 0, b"g": 0}

    def other(field: re.Match[bytes]) -> bytes:
        if dice.random() < 0.03:
            chosen[field[1][-3:-2]] = dice.choice(_IDS)
        return b"%b=%d" % (field[1], chosen[field[1][-3:-2]])

    return (Item(kind, _ID_FIELD.sub(other, text)) for kind, text in items)


def _mutated(item: Item, kinds: Sequence[int], dice: random.Random) -> Item:
    kind, text = item
    for _ in range(dice.choice((1, 1, 1, 2, 3))):
        # The ends of fields and the time stamp are where parsers differ.
        edges = [found.start() for found in re.finditer(rb"[ =]|$", text)]
        at = dice.choice((dice.choice(edges), dice.randrange(len(text) + 1), dice.randrange(30)))
        match dice.randrange(12):
            case 0:
                kind = dice.choice(kinds)
            case 1:
                text = text[:at]
            case 2:
                text = text[:at] + text[at + dice.randrange(1, 12) :]
            case 3:
                text = text[:at] + bytes([dice.randrange(256)]) + text[at + 1 :]
            case 4:
                text = re.sub(rb"arch=\S+ syscall=\S+", dice.choice(_CALLS), text)
            case 5 if dice.random() < 0.3:
                size = dice.choice((6400, 8440, 8900, _LONGEST)) - dice.randrange(150)
                text += b" x=".ljust(size - len(text), b"A")
            case 6:
                text = re.sub(
                    rb"\(\d+", dice.choice((b"(0", b"(1", b"(" + b"9" * 19)), text, count=1
                )
            case _:
                text = text[:at] + dice.choice(_PIECES) + text[at:]
    # Anything shorter is no netlink message.
    return Item(kind, text[:_LONGEST].ljust(16))


def _in_wakeups(items: Iterable[Item], dice: random.Random) -> Iterator[Item]:
    left = 0
    for item in items:
        if not left:
            left = dice.choice((1, 2, 3, 5, 5, 20, FREQ - 1, FREQ, FREQ + 1, 64, 65, 300))
            yield IDLE
        left -= 1
        yield item


class Feeds:
    """All the feeds that one set of records and one seed give."""

    def __init__(self, real: Sequence[Item], mutations: int, seed: int) -> None:
        self.real, self.mutations, self.dice = real, mutations, random.Random(seed)
        self.kinds = [*sorted({item.kind for item in real}), ADD_USER, USER_MGMT, 1999, 2999, 1499]
        self.stream = _with_other_ids(cycle(real), self.dice)

    def burst(self, count: int) -> list[Item]:
        return list(islice(self.stream, count))

    def plain(self, count: int) -> list[Item]:
        return list(_in_wakeups(self.burst(count), self.dice))

    def mutated(self, count: int) -> list[Item]:
        mixed = (_mutated(item, self.kinds, self.dice) for item in self.burst(count))
        return list(_in_wakeups(mixed, self.dice))

    def __iter__(self) -> Iterator[Feed]:
        yield Feed("enriched", list(_in_wakeups(self.real, self.dice)))
        yield Feed("mutations", self.mutated(self.mutations))
        few, raw = self.mutations // 10, {"log_format": "RAW"}
        for title, settings in (("raw", raw), ("node", _NODE), ("raw with a node", raw | _NODE)):
            yield Feed(title, self.plain(few) + self.mutated(few), settings)
        yield Feed("a binary plugin", self.plain(200), plugin="binary")
        yield Feed("a binary plugin, raw", self.plain(200), raw, plugin="binary")
        yield Feed("changing accounts", list(self._accounts()))
        yield Feed("signals", list(self._signals()), expected="config change requested")
        cuts = ([IDLE, _short(size), *self.burst(12)] for size in range(1, 1200, 23))
        yield Feed("short writes", [item for cut in cuts for item in cut])
        yield from self._flushing()
        yield from self._full_logs()
        yield from self._failing_disks()
        yield from self._stalls()
        yield Feed("a name service fails", list(_outages()))
        refusals = ([IDLE, _over_quota(1000), *self.burst(12)] for _ in range(5))
        yield Feed("a quota refuses a long write", [item for each in refusals for item in each])

    def _accounts(self) -> Iterator[Item]:
        names = dict(_NAMES)
        for number in range(25):
            names[self.dice.choice([*_NAMES, 3000, 3019, 3005])] = f"renamed{number}"
            del names[self.dice.choice(list(names))]
            yield from (IDLE, _shell(accounts(names)), *self.burst(60))
        # auparse keeps a name until such a notice, or until another id takes its slot.
        for kind, uid in ((ADD_USER, 0), (USER_MGMT, 0), (USER, 1019), (USER, 0), (SYSCALL, 1019)):
            names[1000] = f"before{kind}.{uid}"
            yield from (_call(1000, b"before"), IDLE, _shell(accounts(names)))
            notice = Item(kind, b"audit(1.000:1): pid=1 uid=%d gid=%d" % (uid, uid))
            yield from (_call(1000, b"stale"), notice, _call(1000, b"after"))
        # A record that comes after its account must have the name, even within one wake-up.
        for before in (1, 2, 3, 10):
            uid = 5000 + before
            names[uid] = f"latecomer{uid}"  # as long as unknown(5001)
            yield from (IDLE, *[_call(uid, RACING)] * before)
            yield from (_shell(accounts(names)), *[_call(uid, b"later")] * 3)

    def _signals(self) -> Iterator[Item]:
        changes: tuple[dict[str, str], ...] = (
            {"log_format": "RAW"},
            _NODE,
            {"flush": "INCREMENTAL", "freq": "7"},
            {"flush": "SYNC", "freq": "0"},
            {"write_logs": "no"},
            {},
        )
        for settings in changes:
            yield from (
                *self.plain(100),
                _shell(f"echo '{_config(settings)}' >/etc/audit/auditd.conf"),
            )
            yield from (*_signal(signal.SIGHUP, self.burst(7)), _CONFIGURED, *self.burst(70))
        for _ in range(2):
            yield from (*_signal(signal.SIGUSR1, self.burst(9)), *self.burst(70))

    def _flushing(self) -> Iterator[Feed]:
        for flush, freq in (
            *(("INCREMENTAL_ASYNC", FREQ), ("INCREMENTAL", FREQ), ("INCREMENTAL", 5)),
            *(("INCREMENTAL", 1), ("NONE", 0), ("DATA", 0), ("SYNC", 0)),
        ):
            items = [each for item in self.plain(150) + self.burst(150) for each in (item, PEEK)]
            yield Feed(
                f"flush = {flush}, freq = {freq}", items, {"flush": flush, "freq": str(freq)}
            )

    def _full_logs(self) -> Iterator[Feed]:
        nearly_full = _shell("truncate -s 1030000 /log/audit.log")
        for action, expected in (
            *(("ROTATE", "rotating"), ("KEEP_LOGS", "keep option")),
            *(("SUSPEND", "logfile size"), ("SYSLOG", "larger than max")),
        ):
            # auditd reads the length when it opens the file, which another name makes it do.
            settings = {"max_log_file": "1", "max_log_file_action": action}
            reopen = _shell(f"echo '{_config(settings)}' >/etc/audit/auditd.conf")
            items = [_shell("touch /log/audit.log; chmod 600 /log/audit.log"), nearly_full, reopen]
            items += [*_signal(signal.SIGHUP), _CONFIGURED, *self.burst(400)]
            first = settings | {"log_file": "/log/first.log"}
            yield Feed(f"max_log_file_action = {action}", items, first, expected=expected)

    def _failing_disks(self) -> Iterator[Feed]:
        def leaving(kb: int) -> list[Item]:
            size = f"$(($(du -sk /log | cut -f1) + {kb}))k"
            return [IDLE, _shell(f"mount -o remount,size={size} /log"), *self.burst(200)]

        resume = _signal(signal.SIGUSR2)
        for action in _ACTIONS:
            # The daemon refuses to halt at the first warning.
            early = "syslog" if action == "halt" else action
            settings = {"space_left_action": early, "admin_space_left_action": action}
            items = [*self.burst(60), *leaving(2048 + 24), *resume, *leaving(1024 + 24)]
            items += [*leaving(99999), *resume, *self.burst(60)]
            yield Feed(f"space_left_action = {action}", items, settings, expected="resume")

            settings = {"admin_space_left_action": "ignore", "disk_full_action": action}
            items = [*self.burst(60), *leaving(32), *leaving(99999), *resume, *self.burst(60)]
            yield Feed(f"disk_full_action = {action}", items, settings, expected="no space left")

            if action == "rotate":  # It is no answer to an error.
                continue
            items = self.burst(60)
            for more in (self.dice.randrange(1, 9000), 0):
                items += [IDLE, _limit(more), *self.burst(120), IDLE, _limit(None)]
                items += [*self.burst(20), *resume, *self.burst(60)]
            items += [IDLE, _FAIL_ONCE, *self.burst(40), *resume, *self.burst(20)]
            settings, quiet = {"disk_error_action": action}, action[:4] in ("igno", "exec")
            yield Feed(
                f"disk_error_action = {action}", items, settings, expected="" if quiet else "error"
            )

    def _stalls(self) -> Iterator[Feed]:
        started = _shell("until [ -s /plugin.out ]; do sleep 0.01; done")
        for ms in _STALLS_MS:
            stall = f"p=$(cat /plugin.pid); kill -STOP $p; (sleep {ms / 1000}; kill -CONT $p) &"
            items = [IDLE, started, _shell(stall), *self.burst(3000), IDLE]
            items.append(_shell(f"sleep {0.3 + ms / 1000}"))
            yield Feed(f"a plugin stalls for {ms} ms", items, {"q_depth": "2000"}, stalls=True)

        # The first stall fills the queue, its reserve and the hand of the thread that writes.
        # The load never eases, so the reserve must be won back while the queue is full.
        items = [IDLE, started, _pace(0), *self.burst(200 + _RESERVE + 1)]
        items += [_pace(64), *self.burst(2000), _pace(0), *self.burst(100)]
        items += [_pace(None), IDLE, _shell("sleep 1")]
        yield Feed("a plugin needs the reserve twice", items, {"q_depth": "200"}, stalls=True)
