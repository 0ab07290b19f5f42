"""Whether a host can keep up with its events, and what would help."""

import re
import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.rulefile import RuleSet, reader
from auditperf.rules import audit_log, estimate, events, traffic
from auditperf.rules.audit_log import Form
from auditperf.rules.events import HostLog
from auditperf.rules.traffic import Loss, Pace, Period, Share, Timeline

RECORD_MEMORY = 2048 + 256
"""A queued record has an skb and 1 KiB, which with its overhead comes from the 2 KiB slab."""
USUAL_BACKLOG = 8192
"""As in the rules that come with auditd."""
MAX_BACKLOG = 1 << 18
CHARTED_PROGRAMS = 6
_MARGIN = 1.25
_WORTH_A_RULE = 0.2
_WORTH_NAMING = 0.1
_MOSTLY = 0.9
# Anything else could mean something to auditctl or to a shell.
_PLAIN_PATH = re.compile(r"/[\w./+@:-]+", re.ASCII)
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# auditctl spells some calls otherwise, and an older one lacks those from here on.
_FIRST_NEW_CALL = 424


@dataclass(frozen=True)
class Capacity:
    """Modelled, for events like those of the busiest second."""

    series: str
    limit: float
    """Events a second, if auditd has a CPU to itself."""
    cpu_percent: float
    """Of one CPU in that second: in the callers, kauditd and auditd."""


@dataclass(frozen=True)
class Backlog:
    """In records."""

    limit: int
    limit_is_known: bool
    needed: int
    lost: int
    """The part of that which was lost."""

    @property
    def suggested(self) -> int | None:
        """A limit of 0 is none."""
        if not self.limit or self.needed <= self.limit or self.limit >= MAX_BACKLOG:
            return None
        return min(MAX_BACKLOG, 1 << (round(self.needed * _MARGIN) - 1).bit_length())


@dataclass(frozen=True)
class Drop:
    """A rule that drops one source, with what it would have done to this log."""

    rule: str
    what: str
    events: int
    bytes: int
    keys: dict[str, int]
    """The dropped events by their key."""
    shortened: int
    """Other events, which would stay but lose records."""
    peak: int
    backlog: int
    """These two are what would be left."""


@dataclass(frozen=True)
class Diagnosis:
    host: str
    events: int
    bytes: int
    start: int
    end: int
    duration: float
    usual_rate: float
    second: Period
    minute: Period
    """The busiest of each."""
    burst_count: int
    bursts: list[Period]
    sources: dict[str, list[Share]]
    kinds: Counter[tuple[str, str]]
    """Events by key, and by the measured call that stands for them."""
    loss: Loss
    capacity: list[Capacity]
    backlog: Backlog
    rate_limited: bool
    loss_is_undated: bool
    """The kernel's count since boot is the only sign of loss, so it may be older than the log."""
    drops: list[Drop]
    restarts: int
    notes: list[str]
    timelines: list[Timeline]
    """Of the whole log, and then of the time around its busiest second."""

    def rates(self) -> dict[str, float]:
        """Average events a second of each kind, or nothing if the log is too short to tell."""
        found: Counter[str] = Counter()
        for (_, kind), count in self.kinds.items():
            found[kind] += count
        return {kind: n / self.duration for kind, n in found.items()} if self.duration >= 1 else {}

    @property
    def overloaded(self) -> bool:
        return self.second.events > self.capacity[0].limit


def _setting(rules: RuleSet | None, option: str) -> int | None:
    controls = " ".join(line.text for line in (rules.controls if rules else ()))
    stated = re.findall(rf"(?<!\S){option} ?(\d+)", controls)
    return int(stated[-1]) if stated else None


def _rate_limited(second: Period, loss: Loss, rules: RuleSet | None) -> bool:
    """Whether `auditctl -r` threw records away."""
    rate = _setting(rules, "-r") if loss.rate_limit is None else loss.rate_limit
    reached = bool(rate and loss.missing and second.records >= rate / 2)
    return reached or audit_log.RATE_LIMIT in loss.causes


def _backlog(
    pace: Pace, second: Period, loss: Loss, rules: RuleSet | None, *, undated: bool
) -> Backlog:
    stated = _setting(rules, "-b") if loss.backlog_limit() is None else loss.backlog_limit()
    limit = USUAL_BACKLOG if stated is None else stated
    each = second.records / second.events
    limited = _rate_limited(second, loss, rules)
    overflows: list[tuple[int | None, float]] = []
    for incident in () if undated else loss.incidents:
        # A call whose first record finds the backlog full tries no other, and is counted once.
        if audit_log.BACKLOG in incident.causes or not (incident.causes or limited):
            overflows.append((incident.end, incident.counted * each))
        elif any("queue overflow" in cause for cause in incident.causes):
            overflows.append((incident.end, incident.counted))
    of_queues = [] if limited else [traffic.IN_A_BURST]
    if any("queue overflow" in cause for cause in loss.causes):
        of_queues.append(traffic.REPORTED)
    overflows += ((gap.end, gap.missing * each) for gap in loss.gaps if gap.why in of_queues)
    needed, lost = pace.backlog, 0
    untimed = [value for time, value in loss.backlog_limits if time is None]
    for time, records in overflows:
        # A queue that overflowed would not have, were it longer by what it lost.
        then = loss.backlog_limit(time) if time else min(untimed, default=None)
        enough = round(max(pace.backlog, then or limit) + records)
        if records and enough > needed:
            needed, lost = enough, round(records)
    return Backlog(limit, stated is not None, needed, lost)


def _spelled(syscall: str, number: str) -> str:
    if number and (int(number) >= _FIRST_NEW_CALL or syscall.endswith("64")):
        return number
    return syscall


@dataclass(frozen=True)
class _Rule:
    text: str
    what: str
    matches: str
    values: Sequence[str]
    """These two are a condition on `source`."""
    prevents: frozenset[str]
    """Types of record."""


def _never_rule(log: HostLog, program: str, arch: str, size: int) -> _Rule | None:
    """For the calls that make most of this program's `size` in the table `part`."""
    matches, values = "program = ? AND arch = ?", [program, arch]

    def above(columns: str, share: float) -> list[tuple[str, str]]:
        query = f"SELECT {columns} FROM part WHERE {matches} GROUP BY 1 HAVING sum(bytes) >= ?"
        return log.select(query, *values, share * size).fetchall()

    calls, logins = dict(above("syscall, max(number)", _WORTH_NAMING)), above("auid, 0", _MOSTLY)
    if not calls or arch not in events.ARCHES.values():
        return None
    if not all(map(_PLAIN_NAME.fullmatch, calls)):
        return None
    width = "b32" if arch in events.ARCHES_32 else "b64"
    spelled = ",".join(_spelled(*call) for call in calls.items())
    text = f"-A never,exit -F arch={width} -S {spelled} -F exe={program}"
    what = f"every {' and '.join(calls)} of {program}"
    matches += f" AND syscall IN ({','.join('?' * len(calls))})"
    values += calls
    if logins and _PLAIN_NAME.fullmatch(auid := logins[0][0]):
        text += f" -F auid={auid}"
        what += f" with login uid {auid}"
        matches += " AND auid = ?"
        values.append(auid)
    return _Rule(text, what, matches, values, audit_log.OF_A_CALL)


def _rule_against(log: HostLog, rows: tuple[int, int], notes: list[str]) -> _Rule | None:
    """For the largest source among these rows of `event`."""
    log.db.execute("DROP TABLE IF EXISTS part")
    log.select(
        "CREATE TABLE part AS SELECT * FROM (SELECT cause, sum(bytes) AS bytes FROM event WHERE "
        "rowid BETWEEN ? AND ? GROUP BY cause) JOIN source ON id = cause",
        *rows,
    )
    name, arch, size = log.select(
        "SELECT CASE arch WHEN '' THEN syscall ELSE program END, arch, sum(bytes) FROM part "
        "GROUP BY 1, 2 ORDER BY 3 DESC, 1 LIMIT 1"
    ).fetchone()
    if size < _WORTH_A_RULE * log.select("SELECT sum(bytes) FROM part").fetchone()[0]:
        return None
    if arch and _PLAIN_PATH.fullmatch(name):
        return _never_rule(log, name, arch, size)
    if arch and name:
        notes.append(f"No rule is offered for {name[:200]}: a rule cannot safely hold its name.")
    elif re.fullmatch(r"(?!DAEMON_|URINGOP|SYSCALL)[A-Z0-9_]+", name):
        text, matches = f"-A always,exclude -F msgtype={name}", "instr(' ' || types || ' ', ?)"
        return _Rule(text, f"every {name} record", matches, [f" {name} "], frozenset([name]))
    return None


def _drop(log: HostLog, rule: _Rule, drain: float) -> Drop | None:
    """A second pass over all the events, without those that `rule` prevents."""

    def select(query: str) -> sqlite3.Cursor:
        return log.select(query, *rule.values)

    log.db.create_function("whole", 1, lambda types: rule.prevents.issuperset(types.split()))
    dropped = f"FROM volume WHERE {rule.matches} AND whole(types)"
    ((count, size),) = select(f"SELECT sum(events), sum(bytes) {dropped}")
    if not count:
        return None
    ((touched,),) = select(f"SELECT sum(events) FROM volume WHERE {rule.matches}")
    by_key = select(f"SELECT key, sum(events) {dropped} GROUP BY 1 ORDER BY 2 DESC")
    keys = {key or traffic.NO_KEY: n for key, n in by_key}
    kept = select(f"SELECT time, records FROM EVENTS AND cause NOT IN (SELECT id {dropped})")
    left = traffic.pace(kept, drain)
    return Drop(rule.text, rule.what, count, size, keys, touched - count, left.peak, left.backlog)


def _notes(log: HostLog, pace: Pace, loss: Loss, rules: RuleSet | None) -> list[str]:
    notes = []
    if log.tangled:
        notes.append(
            "The serials are not one sequence, so rates and gaps may be wrong. If these are "
            "several hosts with no node=, give each by itself. A clock set back does the same."
        )
    elif log.restarts:
        notes.append(
            f"Restarts of the serials, as at a reboot: {log.restarts:,}. They are no gaps."
        )
    status = "SELECT 1 FROM message WHERE host = ? AND kind = ? AND value = 2"
    if _setting(rules, "-e") == 2 or log.select(status, log.number, audit_log.ENABLED).fetchone():
        notes.append("The rules are locked (-e 2): put any -b or rule in rules.d, and reboot.")
    if log.repeats:
        notes.append(f"Records that were given again, and are counted once: {log.repeats:,}.")
    if Form.UNSTAMPED in log.forms:
        notes.append("This text has no serials to find gaps in; `journalctl -o json` keeps them.")
    if log.forms != {Form.AUDITD}:
        notes.append("Bytes are those of the text that was given, which differs from audit.log.")
    if int(pace.seconds.max() - pace.seconds.min()) > pace.duration + traffic.DAY:
        notes.append("Silences of more than a day are left out of the rates.")
    if loss.missing.get(traffic.UNEXPLAINED) and not log.tangled:
        excluding = [n for n in (rules.lines if rules else ()) if reader.list_of(n) == "exclude"]
        where = f" ({reader.places(excluding)})" if excluding else ""
        notes.append(f"An exclude rule{where} or a search with ausearch leaves gaps with no loss.")
    return notes


def _diagnose(
    log: HostLog,
    rules: RuleSet | None,
    speed: float,
    costs: Sequence[estimate.RecordCost],
    charted: bool,
) -> Diagnosis:
    traffic.total_by_source(log)
    (size,) = log.select("SELECT sum(bytes) FROM volume").fetchone()
    drain = speed / costs[0].auditd
    pace = traffic.pace(log.select("SELECT time, records FROM EVENTS"), drain)
    busiest = int(pace.counts.argmax())
    second = traffic.period(log, pace, busiest, busiest + 1)
    capacity = [
        Capacity(
            cost.series,
            speed / cost.auditd * second.events / second.records,
            100 * second.records * (cost.kernel + cost.auditd) / speed,
        )
        for cost in costs
    ]
    threshold = traffic.burst_threshold(pace, capacity[0].limit)
    burst_count, bursts = traffic.bursts(log, pace, threshold)
    loss = traffic.loss(log, pace, threshold)
    notes = _notes(log, pace, loss, rules)
    dated = loss.likely or loss.causes or any(each.end for each in loss.incidents)
    undated = bool(loss.counted and not dated and second.events < traffic.BURST_FLOOR)
    parts = dict.fromkeys([*(burst.rows for burst in bursts[:1]), (log.first, log.last)])
    against = {rule.text: rule for rows in parts if (rule := _rule_against(log, rows, notes))}
    drops = [drop for rule in against.values() if (drop := _drop(log, rule, drain))]
    sources = traffic.top_sources(log, rules)
    start, end = int(pace.seconds.min()), int(pace.seconds.max())
    timelines = []
    if charted:
        leading = [second.program, *(share.name for share in sources["program"])]
        programs = [name for name in dict.fromkeys(leading) if name][:CHARTED_PROGRAMS]
        near = max(start, second.start - 30), min(end, second.start + 30)
        spans = [(start, end), near] if end - start > 120 else [(start, end)]
        timelines = [traffic.timeline(log, programs, *span) for span in spans]
    return Diagnosis(
        host=log.name,
        events=log.events,
        bytes=size,
        start=start,
        end=end,
        duration=pace.duration,
        usual_rate=pace.usual(),
        second=second,
        minute=traffic.period(log, pace, *pace.busiest_minute()),
        burst_count=burst_count,
        bursts=bursts,
        sources=sources,
        kinds=traffic.kinds_by_key(log),
        loss=loss,
        capacity=capacity,
        backlog=_backlog(pace, second, loss, rules, undated=undated),
        rate_limited=_rate_limited(second, loss, rules),
        loss_is_undated=undated,
        drops=drops,
        restarts=log.restarts,
        notes=list(dict.fromkeys(notes)),
        timelines=timelines,
    )


def of_logs(
    names: Sequence[str],
    rules: RuleSet | None,
    speed: float,
    *,
    node: str | None = None,
    dates: str | None = None,
    charted: bool = False,
) -> list[Diagnosis]:
    """For each host, the worst first. `speed` is its instructions a second on one CPU."""
    costs = estimate.record_costs()
    with events.load(names, dates) as logs:
        chosen = [log for log in logs if node in (None, log.name or "-")]
        if not chosen:
            known = ", ".join(log.name or "-" for log in logs[:20])
            raise Error(f"the log has no host {node}, only: {known}")
        with ui.bar("counting"):
            found = [_diagnose(log, rules, speed, costs, charted) for log in chosen]
    return sorted(
        found, key=lambda each: (-each.loss.counted - each.loss.likely, -each.second.events)
    )
