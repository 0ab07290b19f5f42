"""A log's diagnosis in words: for one screen, for a page with charts, and for scripts."""

import io
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime

import numpy as np
from rich.filesize import decimal as size

from auditperf.bench import store
from auditperf.bench.result import BASELINE
from auditperf.core.document import Block, Command, Plot, Section, Table, percent, printable
from auditperf.rulefile import RuleSet
from auditperf.rules import audit_log, estimate, traffic
from auditperf.rules.diagnosis import RECORD_MEMORY, Diagnosis, Drop
from auditperf.rules.traffic import Period, Timeline

TITLE = "What fills the audit log"
_ON_SCREEN = 3
_NAME_WIDTH = 56
_HOSTS_CHARTED = 10
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31")


def _local(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()


def _when(seconds: float) -> str:
    return f"{_local(seconds):%Y-%m-%d %H:%M:%S}"


def _short(name: str) -> str:
    name = printable(name or "(none)")
    return name if len(name) <= _NAME_WIDTH else f"{name[:20]}...{name[23 - _NAME_WIDTH :]}"


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _events(count: int) -> str:
    return f"{count:,} event{'' if count == 1 else 's'}"


def _memory(records: int) -> str:
    return size(records * RECORD_MEMORY)


def _a_day(found: Diagnosis, amount: int) -> int | None:
    return round(amount * traffic.DAY / found.duration) if found.duration >= 1 else None


def _lost(found: Diagnosis) -> str:
    loss, parts = found.loss, []
    if loss.counted:
        bound = "" if loss.count_is_final else "at least "
        parts.append(f"the kernel counted {bound}{loss.counted:,} events or records")
    if loss.likely:
        parts.append(f"the serials lack {_events(loss.likely)}")
    if loss.reported and not parts:
        parts.append(loss.causes[0])
    if parts:
        return f"Records were {'' if loss.reported else 'probably '}LOST: {', and '.join(parts)}."
    if loss.missing:
        parts.append(f"the serials lack {_events(sum(loss.missing.values()))}")
    if loss.incomplete:
        parts.append(f"a record is missing from {_events(loss.incomplete)}")
    if loss.causes:
        parts.append("a plugin missed events")
    return f"Records may have been lost: {', and '.join(parts)}." if parts else "No loss shows."


def _keeps_up(found: Diagnosis) -> str:
    limit, backlog = found.capacity[0].limit, found.backlog
    share = percent(100 * found.second.events / limit)
    modelled = f"{share} of auditd's modelled limit of {limit:,.0f}"
    if found.overloaded:
        return f"The host cannot keep up with that: it is {modelled}."
    if backlog.lost:
        return f"The host did not keep up, though that is {modelled}."
    return f"That is {modelled}."


def _summary(found: Diagnosis) -> Table:
    second = found.second
    title = (
        f"{_short(found.host) + ': ' if found.host else ''}{_events(found.events)}, "
        f"{size(found.bytes)}, from {_when(found.start)} to {_when(found.end)} "
        f"{_local(found.end):%Z}"
    )
    share = second.program_events / second.events
    peak = (
        f"The peak is {_events(second.events)} a second, {share:.0%} from "
        f"{_short(second.program)}; the usual rate is {_rate(found.usual_rate)}."
    )
    return Table(title, [], [], [_lost(found), peak, _keeps_up(found), *found.notes])


@dataclass(frozen=True)
class Remedy:
    action: str
    effect: str
    loses_records: bool = False


def _backlog_remedy(found: Diagnosis, limit: int) -> Remedy:
    backlog = found.backlog
    now = f"{backlog.limit:,}" if backlog.limit_is_known else f"an assumed {backlog.limit:,}"
    holds = f"Holds the {backlog.needed:,} records that the worst burst needed"
    if limit < backlog.needed:
        holds = f"Holds only {limit / backlog.needed:.0%} of the worst burst"
    effect = f"{holds} (the limit is {now}), in up to {_memory(limit)}. Drops nothing."
    if found.loss.counted and not found.loss.count_is_final:
        effect += " It may need more, as the kernel's count is a lower bound."
    return Remedy(f"auditctl -b {limit}", effect)


def _drop_remedy(found: Diagnosis, drop: Drop) -> Remedy:
    keys = ", ".join(_short(key) for key in drop.keys)
    effect = (
        f"LOSES {drop.what}: {_events(drop.events)} here (key {keys}), "
        f"{drop.bytes / found.bytes:.0%} of the bytes."
    )
    if drop.shortened:
        effect += f" {drop.shortened:,} more lose some records."
    effect += f" Leaves a peak of {drop.peak:,} a second and a backlog of {drop.backlog:,}."
    return Remedy(f"auditctl {drop.rule}", effect, loses_records=True)


def remedies(found: Diagnosis) -> list[Remedy]:
    """First what ends the loss and drops nothing, then what ends it, then what only helps."""
    if found.loss_is_undated:
        effect = (
            "The count runs from boot, and nothing in this log shows when they were lost. Add the "
            "output of `journalctl -k`, or reset the count and look again once it has risen."
        )
        return [Remedy("auditctl --reset-lost", effect)]
    cures: list[Remedy] = []
    helps: list[Remedy] = []
    loss, stock = found.loss, found.capacity[0]
    if any("logging" in cause for cause in loss.causes):
        effect = "auditd stopped writing: see the disk, and the *_action settings in auditd.conf."
        cures.append(Remedy("make room, then auditctl --signal resume", effect))
    if found.rate_limited:
        cures.append(Remedy("auditctl -r 0", "Lifts the rate limit, which threw records away."))
    if limit := found.backlog.suggested:
        (cures if limit >= found.backlog.needed else helps).append(_backlog_remedy(found, limit))
    if audit_log.PLUGINS in loss.causes:
        effect = "A plugin missed events that audit.log has. A longer queue rides out a burst."
        cures.append(Remedy("raise q_depth in auditd.conf", effect))
    best = min(found.capacity, key=lambda each: each.cpu_percent)
    if stock.cpu_percent >= 10:
        faster = best.limit > 1.1 * stock.limit
        effect = (
            f"Modelled: audit's CPU at the peak falls from {stock.cpu_percent:.0f}% "
            f"to {best.cpu_percent:.0f}%"
            + (f", and auditd takes {best.limit:,.0f} a second" if faster else "")
            + (". Drops nothing." if faster else ". Drops nothing, but auditd is no faster.")
        )
        if faster:
            effect += " The series `daemon` gives that rate by itself, with no reboot."
        cured = found.overloaded and best.limit > found.second.events
        (cures if cured else helps).append(Remedy(f"install the series `{best.series}`", effect))
    drops = [_drop_remedy(found, drop) for drop in found.drops]
    if found.overloaded or found.backlog.needed > found.backlog.limit:
        return [*cures, *drops, *helps]
    return [*cures, *helps, *drops]


def _remedies_table(found: Diagnosis) -> Table:
    """As notes, so that no cell's edge breaks a command."""
    notes = []
    advice = remedies(found)
    if all(remedy.loses_records for remedy in advice) and not found.loss.reported:
        notes.append("Nothing is needed to keep up." + (" For a smaller log:" if advice else ""))
    for remedy in advice:
        notes += [Command(remedy.action), remedy.effect]
    title = "What to do, best first (nothing was changed; rules.d makes a setting last)"
    return Table(title, [], [], notes)


def _loss_table(found: Diagnosis, most: int) -> Table:
    loss, grid, notes = found.loss, [], []
    for incident in loss.incidents[:most]:
        when = _when(incident.start / 1000) if incident.start else "(no time)"
        said = "; ".join(incident.causes) or "the kernel's count of losses, since boot"
        grid.append([when, said, f"{incident.counted:,}" if incident.counted else ""])
    for gap in loss.gaps[:most]:
        what = "a gap" if gap.gaps == 1 else f"{gap.gaps:,} gaps"
        grid.append(
            [_when(gap.start / 1000), f"{what} in the serials, {gap.why}", f"{gap.missing:,}"]
        )
    if len(loss.gaps) > most or len(loss.incidents) > most:
        notes.append(
            f"These are the largest. Missing serials in all: {sum(loss.missing.values()):,}."
        )
    if loss.incomplete:
        notes.append(f"Events that lack their first or last record: {loss.incomplete:,}.")
    if not loss.count_is_final:
        notes.append(
            "A full backlog leaves no gap. For the kernel's whole count, add the output of "
            + ("`auditctl -s`." if loss.counted else "`auditctl -s` and `journalctl -k`.")
        )
    elif not grid:
        notes.append("No gap in the serials, and the kernel's count is 0.")
    return Table(
        "What was lost", ["when", "sign", "count"] if grid else [], grid, notes, text_columns=2
    )


def _when_table(found: Diagnosis, most: int) -> Table:
    def row(label: str, period: Period) -> list[str]:
        who = f"{period.program_events / period.events:.0%} {_short(period.program)}"
        what = _short(period.syscall + (f", key {period.key}" if period.key else ""))
        return [label, _when(period.start), f"{period.events:,}", f"{who} ({what})"]

    grid = [row("busiest second", found.second), row("busiest minute", found.minute)]
    grid += (row(f"burst of {burst.seconds:,} s", burst) for burst in found.bursts[:most])
    title = "When"
    if found.burst_count > most:
        title += f", with the {most} highest of {found.burst_count:,} bursts"
    return Table(title, ["", "from", "events", "mostly"], grid, [], 2, 1)


def _who_table(found: Diagnosis, most: int, least_share: float = 0) -> Table:
    grid = []
    for kind, shares in found.sources.items():
        for index, share in enumerate(shares[:most]):
            if index and share.bytes < least_share * found.bytes:
                break
            count, daily = _a_day(found, share.events), _a_day(found, share.bytes)
            grid.append(
                [
                    "" if index else kind,
                    _short(share.name) if least_share else share.name,
                    f"{share.events:,}",
                    f"{share.bytes / found.bytes:.0%}",
                    "" if count is None else f"{count:,}",
                    "" if daily is None else size(daily),
                ]
            )
    title = "Who makes the volume"
    if daily := _a_day(found, found.bytes):
        title += f": {size(daily)} a day"
        if found.duration < 3600:
            title += f", if these {found.duration:,.0f} s are typical"
    columns = ["", "", "events", "of bytes", "events a day", "bytes a day"]
    return Table(title, columns, grid, text_columns=2)


def _capacity_table(found: Diagnosis, *, brief: bool) -> Table:
    shown = found.capacity
    if brief:
        shown = [shown[0], min(shown, key=lambda each: each.cpu_percent)]
    grid = [
        [
            "stock" if each.series == BASELINE else each.series,
            f"{each.limit:,.0f}",
            percent(each.cpu_percent),
        ]
        for each in shown
    ]
    backlog = found.backlog
    needed = f"The worst burst needed a backlog of {backlog.needed:,} records"
    needed += f", or {_memory(backlog.needed)}"
    notes = [needed + (f", with {backlog.lost:,} for what was lost." if backlog.lost else ".")]
    if not brief:
        notes.append(
            "Modelled from the counted instructions of a logged fchmod, scaled by the number of "
            "records, at the speed of --ghz and --ipc. auditd enriches its log and has a CPU to "
            "itself. A slow disk, plugins and slow lookups of accounts all lower the limit."
        )
    columns = ["series", "events a second that auditd takes", "of one CPU at the peak, with auditd"]
    return Table("Whether it can keep up (modelled)", columns, grid, notes)


def _hosts_table(hosts: Sequence[Diagnosis], notes: Sequence[str] = ()) -> Table:
    grid = [
        [
            _short(each.host or "-"),
            f"{each.events:,}",
            size(each.bytes),
            f"{each.second.events:,}",
            f"{sum(each.loss.missing.values()):,}",
            f"{each.loss.counted:,}",
            _short(each.sources["program"][0].name),
        ]
        for each in hosts
    ]
    columns = ["host", "events", "bytes", "peak", "missing", "counted lost", "top program"]
    return Table("Hosts, worst first", columns, grid, notes, last_text_columns=1)


def screen(hosts: Sequence[Diagnosis]) -> list[Table]:
    found = hosts[0]
    tables = [
        _summary(found),
        _remedies_table(found),
        _loss_table(found, 2),
        _when_table(found, 2),
        _who_table(found, _ON_SCREEN, 0.15),
        _capacity_table(found, brief=True),
    ]
    if len(hosts) > 1:
        note = f"The first of {len(hosts):,} follows. --node NAME chooses another; --html has all."
        tables.insert(0, _hosts_table(hosts[: traffic.LISTED], [note]))
    return tables


def keys_table(found: Diagnosis, rules: RuleSet) -> Table:
    result = store.load(estimate.EVENT_COSTS)
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for (key, kind), count in found.kinds.items():
        kinds[key][kind] += count
    costs = {key: estimate.events_cost(result, BASELINE, counts) for key, counts in kinds.items()}
    timed = found.duration >= 1
    grid = []
    for key, cost in sorted(costs.items(), key=lambda item: -item[1]):
        where = traffic.lines_of(rules, "" if key == traffic.NO_KEY else key)
        rate = [f"{cost / found.duration:,.0f}"] if timed else []
        share = f"{cost / sum(costs.values()):.1%}"
        grid.append([key, where, f"{kinds[key].total():,}", f"{cost:,.0f}", *rate, share])
    notes = [
        f"Modelled: each event at the count of the most similar one on stock Linux {result.linux}, "
        "in the caller, in kauditd and in a daemon that only receives.",
        f"The log's events span {found.duration:,.1f} s.",
    ]
    columns = ["key", "lines", "events", "instructions", *(["a second"] if timed else []), "share"]
    return Table("What the events of each key cost, dearest first", columns, grid, notes, 2)


def _chart(
    found: Diagnosis,
    line: Timeline,
    title: str,
    rates: Sequence[Sequence[float]],
    most: float = math.inf,
) -> Plot:
    # Importing matplotlib takes longer than reading a small log.
    from matplotlib import dates
    from matplotlib.figure import Figure

    def at(seconds: float) -> float:
        return seconds / traffic.DAY

    figure = Figure(figsize=(11, 3.4), dpi=100, layout="constrained")
    axes = figure.subplots()
    end = line.start + line.step * len(rates)
    edges = np.linspace(at(line.start), at(end), len(rates) + 1)
    below = np.zeros(len(rates))
    colours = [*_COLOURS[: len(line.programs)], "#b0b0b0"]
    for name, colour, own in zip(
        [*line.programs, "others"], colours, np.transpose(rates), strict=True
    ):
        if own.any():
            label = " " + _short(name)[-40:].replace("$", r"\$")
            axes.stairs(below + own, edges, baseline=below, fill=True, color=colour, label=label)
        below = below + own
    top = min(most, max(below.max(), 1e-9) * 1.2)
    if (limit := found.capacity[0].limit) < top:
        axes.axhline(
            limit, color="black", linestyle="--", linewidth=1, label="auditd's limit (modelled)"
        )
    loss = found.loss
    for label, marker, colour, height, times in (
        ("burst", "v", "black", 0.89, [burst.start + 0.5 for burst in found.bursts]),
        ("gap in the serials", "X", "#d00000", 0.96, [gap.start / 1000 for gap in loss.gaps]),
        ("message of loss", "d", "#d55e00", 0.925, [(i.start or 0) / 1000 for i in loss.incidents]),
    ):
        if inside := [at(time) for time in times if line.start <= time <= end]:
            axes.plot(inside, [top * height] * len(inside), marker, color=colour, label=label)
    zone = _local(line.start).tzinfo
    locator = dates.AutoDateLocator(tz=zone)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))  # type: ignore[no-untyped-call]
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, top), ylabel="events a second")
    axes.set_title(title, loc="left")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The font may lack a letter of a name.
        figure.savefig(image, format="png")
    return Plot("", title, image.getvalue())


def _charts(found: Diagnosis) -> list[Plot]:
    whole, *near = found.timelines
    each = "each second" if whole.step == 1 else f"every {whole.step:,} s"
    title = "Each second" if whole.step == 1 else f"The busiest second of {each}"
    charts = [_chart(found, whole, f"{title}, by program", whole.busiest)]
    average = np.array(whole.events) / whole.step
    totals = average.sum(axis=1)
    # Beside a burst, the usual load would be too thin to see.
    most = 2 * float(np.quantile(totals[totals > 0], 0.9))
    if whole.step > 1 or most < totals.max():
        title = f"The average of {each}" + (", with peaks cut off" if most < totals.max() else "")
        charts.append(_chart(found, whole, title, average.tolist(), most))
    return charts + [_chart(found, line, "Around the peak", line.busiest) for line in near]


def page(hosts: Sequence[Diagnosis]) -> list[Section]:
    sections = [Section("Hosts", [_hosts_table(hosts)])] if len(hosts) > 1 else []
    for index, found in enumerate(hosts):
        blocks: list[Block] = [_summary(found), _remedies_table(found)]
        if index < _HOSTS_CHARTED:
            blocks += _charts(found)
        blocks += [
            _loss_table(found, traffic.LISTED),
            _when_table(found, traffic.LISTED),
            _who_table(found, traffic.LISTED),
            _capacity_table(found, brief=False),
        ]
        sections.append(Section(found.host or "This host", blocks))
    return sections


def figures(found: Diagnosis) -> dict[str, object]:
    """For JSON."""
    plain = asdict(replace(found, kinds=Counter()))
    del plain["kinds"]
    for period in (plain["second"], plain["minute"], *plain["bursts"]):
        del period["rows"]
    for share in (plain, *(share for shares in plain["sources"].values() for share in shares)):
        share["events_a_day"] = _a_day(found, share["events"])
        share["bytes_a_day"] = _a_day(found, share["bytes"])
    backlog = found.backlog
    plain["backlog"] |= {
        "needed_bytes": backlog.needed * RECORD_MEMORY,
        "suggested": backlog.suggested,
    }
    plain["loss"]["likely"] = found.loss.likely
    return plain | {"remedies": [asdict(remedy) for remedy in remedies(found)]}
