"""Who makes a host's events, when they come, and which were lost."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from heapq import nlargest

import numpy as np
from numpy.typing import NDArray

from auditperf.rulefile import RuleSet, names, reader
from auditperf.rules import audit_log, estimate, events
from auditperf.rules.audit_log import COUNTER, LIMIT, PLUGINS, RATE, RESET, STATUS
from auditperf.rules.events import HostLog

NO_KEY = "(null)"
LISTED = 10
DAY = 86_400
_BURST_FACTOR, BURST_FLOOR = 10, 100
_INCIDENT_MS, _REBOOT_MS = 60_000, 5_000
_COLUMNS = 400


@dataclass(frozen=True)
class Share:
    name: str
    events: int
    bytes: int


def total_by_source(log: HostLog) -> None:
    """Make the table `volume`, which has each source of this host with its totals."""
    log.db.execute("DROP TABLE IF EXISTS volume")
    log.select(
        "CREATE TABLE volume AS SELECT * FROM (SELECT cause, count(*) AS events, sum(bytes) AS "
        "bytes, sum(records) AS records FROM EVENTS GROUP BY cause) JOIN source ON id = cause"
    )


def lines_of(rules: RuleSet, key: str, arch: str = "", syscall: str = "") -> str:
    """The lines that can have made such an event."""
    found = []
    for line in rules.lines:
        actions = [value for option, value in line.options if option in ("-a", "-A")]
        if "never" in "".join(actions) or reader.list_of(line) not in ("exit", "io_uring"):
            continue
        if ",".join(reader.keys(line.options)) == key:
            found.append(line)
    width = "b32" if arch in events.ARCHES_32 else "b64"
    likely = []
    for line in found:
        calls = {c for option, value in line.options if option == "-S" for c in value.split(",")}
        its_width = dict(names.values(line)).get("arch", width)
        if its_width in (width, arch) and (not calls or calls & {syscall, "all"}):
            likely.append(line)
    return reader.places((syscall and likely) or found) or "not in these rules"


def top_sources(log: HostLog, rules: RuleSet | None) -> dict[str, list[Share]]:
    """The largest by bytes, of each kind."""
    ranked = "GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT ?"
    queries = {
        kind: f"SELECT {column}, sum(events), sum(bytes) FROM volume {ranked}"
        for kind, column in (
            ("program", "program"),
            ("key", "key"),
            ("syscall", "syscall"),
            ("login uid", "auid"),
        )
    }
    queries["directory"] = (
        f"SELECT directory, count(*), sum(bytes) FROM EVENTS AND directory != '' {ranked}"
    )
    if rules:
        log.db.create_function("lines", 3, lambda *source: lines_of(rules, *source))
        queries["line"] = (
            "SELECT lines(key, arch, syscall), sum(events), sum(bytes) FROM (SELECT key, arch, "
            "syscall, sum(events) AS events, sum(bytes) AS bytes FROM volume "
            f"WHERE arch != '' OR key != '' GROUP BY 1, 2, 3) {ranked}"
        )
    return {
        kind: [Share(name or "(none)", *totals) for name, *totals in log.select(query, LISTED)]
        for kind, query in queries.items()
    }


def kinds_by_key(log: HostLog) -> Counter[tuple[str, str]]:
    """Events by their key, and by the measured call that stands for them."""
    counts: Counter[tuple[str, str]] = Counter()
    query = "SELECT key, types, failed, sum(events) FROM volume GROUP BY 1, 2, 3"
    for key, types, failed, count in log.select(query):
        counts[key or NO_KEY, estimate.like_event(types.split(), failed)] += count
    return counts


@dataclass(frozen=True)
class Pace:
    """Events over time. The arrays have an entry for each second in which there was one."""

    seconds: NDArray[np.int64]
    counts: NDArray[np.int64]
    duration: float
    """Without silences of more than a day, which are taken to be missing files or a wrong clock."""
    backlog: int
    """The most records that waited for an auditd of the given speed."""

    @property
    def peak(self) -> int:
        return int(self.counts.max(initial=0))

    def elapsed(self) -> NDArray[np.int64]:
        steps = np.diff(self.seconds, prepend=self.seconds[0])
        return np.cumsum(np.where((steps < 0) | (steps > DAY), 1, steps))

    def usual(self) -> float:
        """Events a second in the median minute, or in the median second of a short log."""
        elapsed = self.elapsed()
        length = 60 if elapsed[-1] >= 300 else 1
        starts = np.flatnonzero(np.diff(elapsed // length, prepend=-1))
        active = np.sort(np.add.reduceat(self.counts, starts))
        periods = int(elapsed[-1]) // length + 1
        middle = (periods - 1) // 2 - (periods - len(active))
        return float(active[middle]) / length if middle >= 0 else 0.0

    def busiest_minute(self) -> tuple[int, int]:
        """The entries of the busiest 60 seconds in a row, as for a slice."""
        elapsed = self.elapsed()
        ends = np.searchsorted(elapsed, elapsed + 60)
        before = np.concatenate(([0], np.cumsum(self.counts)))
        start = int(np.argmax(before[ends] - before[:-1]))
        return start, int(ends[start])


def pace(rows: Iterable[tuple[int, int]], records_a_second: float) -> Pace:
    """`rows` has the time and the number of records of each event."""
    seconds, counts = array("q"), array("q")
    second = last = None
    drain, waiting, most, duration = records_a_second / 1000, 0.0, 0.0, 0
    for time, records in rows:
        if time != last:
            step = 0 if last is None else time - last
            if 0 < step <= DAY * 1000:
                duration += step
            waiting = max(0.0, waiting - drain * step) if step > 0 else 0.0
            last = time
            if time // 1000 != second:
                second = time // 1000
                seconds.append(second)
                counts.append(0)
        counts[-1] += 1
        waiting += records
        if waiting > most:
            most = waiting
    return Pace(np.asarray(seconds), np.asarray(counts), duration / 1000, round(most))


@dataclass(frozen=True)
class Period:
    start: int
    """In seconds since 1970."""
    seconds: int
    events: int
    records: int
    peak: int
    """Events in its busiest second."""
    program: str
    """That made the most of them."""
    program_events: int
    syscall: str
    key: str
    """That program's most frequent."""
    rows: tuple[int, int]


def period(log: HostLog, found: Pace, start: int, end: int) -> Period:
    """For a slice of the entries of `found`, which has all the host's events."""
    first, count = log.first + int(found.counts[:start].sum()), int(found.counts[start:end].sum())
    rows = first, first + count - 1
    inside = "FROM event JOIN source ON id = cause WHERE event.rowid BETWEEN ? AND ?"
    most = "ORDER BY count(*) DESC, 1 LIMIT 1"
    (records,) = log.select(f"SELECT sum(records) {inside}", *rows).fetchone()
    program, own = log.select(
        f"SELECT program, count(*) {inside} GROUP BY 1 {most}", *rows
    ).fetchone()
    query = f"SELECT syscall, key {inside} AND program = ? GROUP BY 1, 2 {most}"
    syscall, key = log.select(query, *rows, program).fetchone()
    seconds, peak = found.seconds[start:end], int(found.counts[start:end].max())
    length = int(seconds.max() - seconds.min()) + 1
    return Period(int(seconds[0]), length, count, records, peak, program, own, syscall, key, rows)


def burst_threshold(found: Pace, capacity: float) -> float:
    return max(BURST_FLOOR, min(_BURST_FACTOR * found.usual(), capacity / 2))


def bursts(log: HostLog, found: Pace, threshold: float) -> tuple[int, list[Period]]:
    """How many there are, and those with the highest peaks."""
    high = np.flatnonzero(found.counts >= threshold)
    if not len(high):
        return 0, []
    starts = np.flatnonzero(np.abs(np.diff(found.seconds[high], prepend=-DAY)) > 2)
    ends = np.append(starts[1:], len(high))
    peaks = np.maximum.reduceat(found.counts[high], starts)
    worst = np.argsort(-peaks, kind="stable")[:LISTED]
    return len(starts), [
        period(log, found, int(high[starts[i]]), int(high[ends[i] - 1]) + 1) for i in worst
    ]


@dataclass
class Incident:
    """Messages of loss with less than a minute between them."""

    start: int | None
    end: int | None
    """In milliseconds since 1970, if they have a time."""
    counted: int = 0
    """What it added to the kernel's count."""
    causes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Gap:
    """Gaps in the serials, with the same explanation and less than a minute between them."""

    start: int
    end: int
    missing: int
    gaps: int
    why: str


IN_A_BURST, REPORTED = "in a burst", "beside a message of loss"
STOPPED, BETWEEN_FILES = "auditd was not logging", "between two files: is one left out?"
UNEXPLAINED = "may be no loss"


@dataclass(frozen=True)
class Loss:
    missing: dict[str, int]
    """Serials, by their explanation."""
    gaps: list[Gap]
    incidents: list[Incident]
    """These two have the largest."""
    counted: int
    """By the kernel."""
    count_is_final: bool
    """The kernel prints few of its messages, so only its status gives the whole count."""
    causes: list[str]
    incomplete: int
    """Events of calls that lack their first or last record."""
    backlog_limits: list[tuple[int | None, int]]
    """Each change with its time, and then the limits that have no time."""
    rate_limit: int | None

    def backlog_limit(self, time: int | None = None) -> int | None:
        """In force at `time`, or else the last."""
        if time and (earlier := [n for since, n in self.backlog_limits if since and since <= time]):
            return earlier[-1]
        return self.backlog_limits[-1][1] if self.backlog_limits else None

    @property
    def likely(self) -> int:
        return sum(self.missing.get(why, 0) for why in (IN_A_BURST, REPORTED, STOPPED))

    @property
    def reported(self) -> bool:
        return bool(self.counted or set(self.causes) - {PLUGINS})


def _messages(log: HostLog, near: int) -> Iterator[tuple[int | None, str, int]]:
    """In order of time, and then those with no time."""
    log.db.create_function("syslog_time", 1, lambda text: audit_log.syslog_time(text, near))
    return log.select(
        "SELECT DISTINCT CASE typeof(time) WHEN 'text' THEN syslog_time(time) ELSE time END "
        "AS at, kind, value FROM message WHERE host = ? "
        "ORDER BY at IS NULL, at, kind IN (?, ?), value",
        *(log.number, STATUS, RESET),
    )


def _incidents(log: HostLog, near: int) -> tuple[list[Incident], bool]:
    """Also whether the count is final."""
    found: list[Incident] = []
    counter, counted_at, highest, final = 0, 0, 0, False
    for time, kind, value in _messages(log, near):
        if kind in (LIMIT, RATE, audit_log.ENABLED):
            continue
        # Two logs may give one message times that differ a little, and a reboot takes longer.
        restarted = value < counter and time is not None and time - counted_at > _REBOOT_MS
        rise = 0
        if kind in (COUNTER, STATUS, RESET):
            if kind == COUNTER and time is None and value <= highest:
                continue
            rise = value if restarted else max(0, value - counter)
            final = kind != COUNTER or (final and not rise)
            counter = 0 if kind == RESET else value if restarted else counter + rise
            counted_at, highest = time or counted_at, max(highest, value)
            if not rise:
                continue
        last = found[-1] if found else None
        apart = last and time and last.end and time - last.end > _INCIDENT_MS
        if kind in (STATUS, RESET):
            if not last or restarted:
                found.append(Incident(None, None))
        elif not last or apart or (time and not last.end):
            found.append(Incident(time, time))
            if last and rise and not restarted:  # The messages that the kernel held back.
                last.counted, rise = last.counted + rise - 1, 1
        else:
            last.end = time or last.end
        found[-1].counted += rise
        if kind not in (COUNTER, STATUS, RESET, *found[-1].causes):
            found[-1].causes.append(kind)
    return found, final


def _gaps(log: HostLog, busy: Sequence[int], incidents: Sequence[Incident]) -> Iterator[Gap]:
    """`busy` has the seconds of bursts, sorted."""
    timed = [each for each in incidents if each.start and each.causes != [PLUGINS]]
    starts, ends = [each.start or 0 for each in timed], [each.end or 0 for each in timed]

    def any_between(times: Sequence[int], low: int, high: int) -> bool:
        index = bisect_left(times, low)
        return index < len(times) and times[index] <= high

    # A search leaves gaps everywhere, even when its output does not say that it is one.
    ((count,),) = log.select("SELECT count(*) FROM gap WHERE host = ?", log.number)
    whole = not log.searched and count < max(5, log.events / 5)
    run = None
    query = "SELECT start, end, missing, between_files FROM gap WHERE host = ?"
    for start, end, missing, between_files in log.select(query, log.number):
        index = bisect_left(ends, start - _INCIDENT_MS)
        if whole and any_between(log.daemon_times, start - 1000, end + 1000):
            why = STOPPED
        elif between_files:
            why = BETWEEN_FILES
        elif log.tangled:
            why = UNEXPLAINED
        elif index < len(timed) and starts[index] <= end + _INCIDENT_MS:
            why = REPORTED
        elif whole and any_between(busy, start // 1000 - 1, end // 1000 + 1):
            why = IN_A_BURST
        else:
            why = UNEXPLAINED
        if run and run.why == why and 0 <= start - run.end < _INCIDENT_MS:
            run = replace(run, end=end, missing=run.missing + missing, gaps=run.gaps + 1)
            continue
        if run:
            yield run
        run = Gap(start, end, missing, 1, why)
    if run:
        yield run


def _incomplete(log: HostLog) -> int:
    """A record that no call has was excluded, or is newer than the kernel."""
    totals = log.select("SELECT types, sum(events) FROM volume GROUP BY 1")
    counts = [(set(types.split()), count) for types, count in totals]
    seen = set[str]().union(*(types for types, _ in counts))
    incomplete = 0
    for types, count in counts:
        if "SYSCALL" in types:
            incomplete += count if "PROCTITLE" in seen - types else 0
        elif "SYSCALL" in seen and "URINGOP" not in types and types & audit_log.OF_A_CALL - {"EOE"}:
            incomplete += count
    return incomplete


def loss(log: HostLog, found: Pace, threshold: float) -> Loss:
    near = int(found.seconds.max())
    incidents, final = _incidents(log, near)
    settings: dict[str, list[tuple[int | None, int]]] = {LIMIT: [], RATE: []}
    for time, kind, value in _messages(log, near):
        if kind in settings and value not in (last for _, last in settings[kind][-1:]):
            settings[kind].append((time, value))
    busy = np.sort(found.seconds[found.counts >= min(threshold, max(BURST_FLOOR, found.peak / 2))])
    missing: Counter[str] = Counter()

    def tallied(gaps: Iterable[Gap]) -> Iterator[Gap]:
        for gap in gaps:
            missing[gap.why] += gap.missing
            yield gap

    gaps = tallied(_gaps(log, busy.tolist(), incidents))
    largest = nlargest(10 * LISTED, gaps, lambda gap: (gap.why != UNEXPLAINED, gap.missing))
    return Loss(
        dict(missing),
        largest,
        nlargest(10 * LISTED, incidents, lambda incident: incident.counted),
        sum(incident.counted for incident in incidents),
        final,
        list(dict.fromkeys(cause for incident in incidents for cause in incident.causes)),
        _incomplete(log),
        settings[LIMIT],
        settings[RATE][-1][1] if settings[RATE] else None,
    )


@dataclass(frozen=True)
class Timeline:
    """Equal steps of time. Each has a figure for each of `programs`, and one for the rest."""

    start: int
    step: int
    """In seconds."""
    programs: list[str]
    events: list[list[int]]
    busiest: list[list[int]]
    """The events of the step's busiest second."""


def timeline(log: HostLog, programs: list[str], start: int, end: int) -> Timeline:
    """From the second `start` to the second `end`."""
    step = (end - start) // _COLUMNS + 1
    totals = np.zeros(((end - start) // step + 1, len(programs) + 1), int)
    busiest = totals.copy()
    marks = ",".join("?" * len(programs))
    ids = log.select(f"SELECT id, program FROM volume WHERE program IN ({marks})", *programs)
    column = {i: programs.index(name) for i, name in ids}

    def close(second: int, counts: list[int]) -> None:
        index = (second - start) // step
        totals[index] += counts
        if sum(counts) > busiest[index].sum():
            busiest[index] = counts

    current, counts = start, [0] * (len(programs) + 1)
    query = "SELECT time / 1000, cause FROM EVENTS AND time BETWEEN ? AND ?"
    for second, cause in log.select(query, start * 1000, end * 1000 + 999):
        if second != current:
            close(current, counts)
            current, counts = second, [0] * len(counts)
        counts[column.get(cause, -1)] += 1
    close(current, counts)
    return Timeline(start, step, programs, totals.tolist(), busiest.tolist())
