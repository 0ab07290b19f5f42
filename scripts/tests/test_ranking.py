"""What explain says of each line and key."""

import pytest

import held_rules
from auditperf import cli
from auditperf.bench import load, store
from auditperf.bench.load import Load
from auditperf.core.errors import Error
from auditperf.rulefile import reader
from auditperf.rules import diagnosis, estimate, log_report, ranking
from auditperf.rules.ranking import KINDS, LineCost, LineCosts

TRACE = """\

 Summary of events:

 ls (16150), 288 events, 97.3%

   syscall            calls  errors  total       min       avg       max       stddev
                                     (msec)    (msec)    (msec)    (msec)        (%)
   --------------- --------  ------ -------- --------- --------- ---------     ------
   openat                34     13     0.596     0.016     0.018     0.022      1.34%
\t\t\t\tENOENT: 13
   read                   7      0     0.111     0.015     0.016     0.017      2.12%


 worker 2 (16151), 10 events, 2.7%

   syscall            calls  errors  total       min       avg       max       stddev
                                     (msec)    (msec)    (msec)    (msec)        (%)
   --------------- --------  ------ -------- --------- --------- ---------     ------
   read                   5      1     0,111     0,015     0,016     0,017      2,12%
"""
OLD_TRACE = """\
   syscall            calls    total       min       avg       max      stddev
                               (msec)    (msec)    (msec)    (msec)        (%)
   --------------- -------- --------- --------- --------- ---------     ------
   futex                 12     0.596     0.016     0.018     0.022      1.34%
"""
EXIT = "-a always,exit"


def test_perf_trace_is_summed_over_threads():
    found = load.read("t", TRACE.encode())
    assert (found.calls, found.failed) == ({"openat": 34, "read": 12}, {"openat": 13, "read": 1})
    assert load.read("t", OLD_TRACE.encode()).calls == {"futex": 12}


def test_a_cut_row_of_perf_trace_is_an_error():
    with pytest.raises(Error, match="t: line 19: its cells do not match"):
        load.read("t", TRACE[:-30].encode())


def test_rows_of_perf_trace_that_lost_their_header_are_an_error():
    with pytest.raises(Error, match="t: line 1: a row with no header"):
        load.read("t", TRACE[TRACE.index("openat") :].encode())


def priced(mix, lines, missing=()):
    layout = held_rules.of(*lines)
    tested = {"getpid": 100, "read": 100, "stat": 320, "open": 640, "enoent": 200}
    each = LineCost(dict.fromkeys(KINDS, 10), tested)
    costs = LineCosts(None, dict.fromkeys(KINDS, 50), [each] * len(lines))
    return layout, ranking.price(mix, layout, costs, missing)


def test_a_line_costs_what_the_mix_makes_it_test():
    mix = Load({"read": 6, "pread64": 1, "openat": 2, "other": 1}, failed={"openat": 1})
    lines = [f"{EXIT} -S chmod", f"{EXIT} -S pread", f"{EXIT} -S openat", "-w /d/"]
    layout, found = priced(mix, lines)
    assert list(found.lines.values()) == pytest.approx([10, 19, 92, 164])
    assert found.total == pytest.approx(335)
    table = ranking.lines_table(mix, layout, [found])
    assert [row[0] for row in table.rows] == ["a:4", "a:3", "a:2", "a:1"]
    assert table.notes[-1].endswith(": other.")


def test_only_the_watch_of_a_missing_file_meets_every_failed_lookup():
    mix = Load({"newfstatat": 1}, failed={"newfstatat": 1})
    _, found = priced(mix, ["-w /etc/passwd", "-w /etc/group"], {"/etc/group"})
    assert list(found.lines.values()) == [10, 200]


def test_keys_are_ranked_by_the_cost_of_their_events(tmp_path):
    keys = ['"few"', *["610162"] * 3, '"gone"', '"gone"']
    log = [f"type=SYSCALL msg=audit({n}.0:{n}): success=yes key={k}" for n, k in enumerate(keys)]
    (tmp_path / "log").write_text("\r".join(log))
    rules = reader.from_text("a", f"{EXIT} -S kill -k few\n-w /d/ -k a -k b\n-w /e/ -k a -k b")
    (found,) = diagnosis.of_logs([str(tmp_path / "log")], rules, 1e9)
    result = store.load(estimate.EVENT_COSTS)
    rows = log_report.keys_table(found, rules).rows
    assert [row[:3] for row in rows] == [
        ["a,b", "a:2-3", "3"],
        ["gone", "not in these rules", "2"],
        ["few", "a:1", "1"],
    ]
    assert rows[0][3] == f"{estimate.events_cost(result, 'baseline', {estimate.PLAIN: 3}):,.0f}"


@pytest.mark.parametrize(
    ("lines", "reason", "certain"),
    [
        (["-S kill -F auid>=1000 -F auid<500"], "never matches: no auid", True),
        (["-S kill -F success=0 -F success=1"], "never matches: no success", True),
        (["-S read -F perm=w"], "never matches on this kernel", False),
        (["-S kill,chmod -k a", "-S kill -F uid=5 -k b"], "hidden by a:1", True),
        (["-S kill -F auid>=500", "-S kill -F auid>=1000 -F auid!=-1"], "hidden by a:1", True),
        (["-S kill", "-S chmod", "-S kill,chmod"], "hidden by a:1-2", True),
        (["-F dir=/d -F perm=wa", "-F dir=/d -F perm=w"], "hidden by a:1", True),
        (["-F dir=/lib -F perm=wa", "-F dir=/lib/ -F perm=w"], "unless a link or a mount", False),
        (["-F dir=/d/ -F perm=w", "-F dir=/d/e -F perm=w"], "unless a link or a mount", False),
        (["-F dir=/d -F perm=w", "-F dir=/d/e -F perm=w"], "unless a link or a mount", False),
        (["-F path=/f -F perm=wa", "-F path=/f -F perm=w"], "until the file is replaced", False),
    ],
)
def test_dead_lines_are_named(lines, reason, certain):
    (found,) = ranking.dead_rules(held_rules.of(*(f"{EXIT} {line}" for line in lines)))
    assert (found.rule.line.number, found.certain) == (len(lines), certain)
    assert reason in found.reason


@pytest.mark.parametrize(
    "lines",
    [
        ["-S kill -F gid=1 -F gid=2"],
        ["-S unlink -F obj_uid=1 -F obj_uid=2"],
        ["-S kill -F uid=alice -F uid=1000"],
        ["-S kill -F auid>=1000", "-S kill -F auid>=500"],
        ["-S kill -F exit>=0", "-S kill"],
        ["-S kill", "-S kill,chmod"],
        ["-F arch=b32 -S 62", "-F arch=b64 -S 62"],
        ["-F dir=/d -F perm=w", "-F dir=/d -F perm=wa"],
        ["-F dir=/d", "-F dir=/data"],
    ],
)
def test_live_lines_are_not(lines):
    assert not list(ranking.dead_rules(held_rules.of(*(f"{EXIT} {line}" for line in lines))))


def test_a_prepended_line_hides_one_above_it():
    (found,) = ranking.dead_rules(held_rules.of(f"{EXIT} -S kill", "-A never,exit -S all"))
    assert (found.rule.line.number, found.reason) == (1, "hidden by a:2")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--mix nowhere", "no such file, and not weights"),
        ("--mix read=x", "not a number"),
        ("--mix RULES", "holds neither"),
        ("--log RULES", "has no audit record"),
    ],
)
def test_a_bad_mix_or_log_is_refused_before_any_build(option, message, tmp_path, capsys):
    rules = tmp_path / "a.rules"
    rules.write_text("-w /etc/passwd\n")
    assert cli.main(["explain", str(rules), *option.replace("RULES", str(rules)).split()]) == 1
    assert message in capsys.readouterr().err
