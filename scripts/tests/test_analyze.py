"""The parts of `auditperf analyze` that need no guest."""

import argparse
import json
import math
import re
import subprocess
from dataclasses import replace

import pytest

from auditperf import cli
from auditperf.bench import plugin, store
from auditperf.bench.plugin import USER, Counts, Symbols
from auditperf.bench.result import StepInfo
from auditperf.commands import report
from auditperf.core import document
from auditperf.core.errors import Error
from auditperf.study import analysis as stored
from auditperf.study import codegen, costs, layout, objects, perf, placement, skew
from auditperf.study.placement import Boot, Landing

SKYLAKE = plugin.KNOWN_CACHES["skylake-x"]
EIGHT_SETS = list(range(0, 64, 8))


def compiled(directory, name, text):
    (directory / name).write_text(text)
    subprocess.run(["gcc", "-g", "-c", name, "-o", "unit.o"], cwd=directory, check=True)
    return directory / "unit.o"


def test_geometries():
    assert [(g.kib, g.ways) for g in plugin.DEFAULT_CACHES] == [(32, 8), (48, 12)]
    custom = plugin.parse_cache("64:4:128")
    assert (custom.sets, custom.ways, custom.line) == (128, 4, 128)
    for each in (custom, plugin.parse_cache("32:4"), *plugin.DEFAULT_CACHES):
        assert plugin.parse_cache(each.option) == each


@pytest.mark.parametrize("text", ["", "zen", "32", "0:8", "32:0", "32:7", "32:8:0", "99999999:8"])
def test_a_bad_geometry_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError):
        plugin.parse_cache(text)


def test_alignment_decides_the_sets():
    assert SKYLAKE.reachable(512) == EIGHT_SETS
    assert SKYLAKE.reachable(1024, 130) == [2, 18, 34, 50]
    assert SKYLAKE.reachable(8192) == [0]
    assert len(SKYLAKE.reachable(32)) == 64


def test_layout_from_real_pahole(tmp_path):
    source = """
        struct audit_krule { int flags:3; unsigned mask[64]; union { long a; char prio; };
                             void (*hook)(void); long prio2; };
        struct audit_entry { void *list[2]; struct audit_krule rule __attribute__((aligned(32))); };
        struct audit_index_rows { long syscall[2048]; };
        struct audit_index { int nwords; struct audit_index_rows summary[]; };
        struct other { int x; };
        struct audit_entry e; struct audit_index *i; struct other o;
    """
    structs = layout.structs_in([compiled(tmp_path, "unit.c", source)])
    entry, rule, index, rows = structs
    assert [(s.name, s.size, s.lines) for s in (entry, rule)] == [
        ("audit_entry", 320, 5),
        ("audit_krule", 288, 5),
    ]
    assert [(m.name, m.offset, m.size) for m in rule.hot] == [("mask", 4, 256)]
    assert list(rule.hot[0].lines(32)) == [0, 1, 2, 3, 4]
    assert layout.allocation(rule, structs) == layout.Allocation(
        "audit_entry", 32, "kmalloc-512", 512
    )
    assert layout.allocation(index, structs).allocation == "whole pages"
    assert layout.allocation(rows, structs).offset == 8


WALK = """
audit_filter_rules.constprop.0: ret
audit_filter_inodes:
1:      testl $1, (%rdi); jz 2f; call audit_filter_rules.constprop.0
2:      nop; mov (%rdi), %rdi; cmp %rdi, %rsi; jne 1b; ret
{walker}:
        mov (%rdi), %rbx
{loop}
.globl __audit_syscall_exit
__audit_syscall_exit:
        {hook}; call audit_filter_inodes; ret
"""
STOCK = """
1:      mov 20(%rsi), %eax; cmp $2047, %eax; ja 2f; lea 32(%rbx), %rdi; mov %rdi, (%rsp)
        and 48(%rbx), %eax; je 2f
        call audit_filter_rules.constprop.0; test %eax, %eax; jne 3f
2:      mov (%rbx), %rbx; cmp $audit_filter_list+64, %rbx; jne 1b
3:      ret
"""
TUNED = """
1:      test %eax, 48(%rbx); jne 3f
2:      mov (%rbx), %rbx; cmp %rbp, %rbx; jne 1b; ret
3:      call audit_filter_rules.constprop.0; jmp 2b
"""


def examine(directory, loop, walker="audit_filter_syscall", hook=None):
    hook = hook or f"mov $audit_filter_list+64, %rdi; call {walker}"
    text = WALK.format(loop=loop, walker=walker, hook=hook)
    return codegen.examine([objects.disassemble(compiled(directory, "unit.s", text))])


def test_the_loop_of_a_clone_that_ends_on_an_immediate(tmp_path):
    code = examine(tmp_path, STOCK, "audit_filter_syscall.constprop.0")
    loop = code.loop
    assert code.clones == [loop.function] == ["audit_filter_syscall.constprop.0"]
    # Not the shorter way round that a failed bounds check takes.
    assert (len(loop.lines), loop.loads, loop.branches, loop.taken) == (10, 3, 3, 2)
    assert (loop.ends_on, loop.mask_taken) == ("immediate", True)
    assert "cmp $audit_filter_list+0x40,%rbx" in [line.text for line in loop.lines]


def test_the_loop_of_a_global_function_that_ends_on_a_register(tmp_path):
    code = examine(tmp_path, f"{TUNED}.globl audit_filter_syscall")
    assert (code.clones, len(code.loop.lines), code.loop.taken) == ([], 5, 1)
    assert (code.loop.ends_on, code.loop.mask_taken) == ("register", False)


@pytest.mark.parametrize(
    ("compare", "address", "found"),
    [
        # The function has 3 bytes before the loop, and 8 of the loop before this compare.
        ("cmp %rbp, %rbx", 0, []),
        ("cmp %rbp, %rbx", 15, []),
        ("cmp %rbp, %rbx", 16, ["cmp %rbp,%rbx; jne (5 bytes at 0x1b)"]),
        ("cmp %rbp, %rbx", 20, ["cmp %rbp,%rbx; jne (5 bytes at 0x1f)"]),
        ("cmp %rbp, %rbx", 21, []),
        ("cmp %rbp, %rbx", 27, ["test %eax,0x30(%rbx); jne (5 bytes at 0x1e)"]),
        # A compare of memory with an immediate does not fuse, so only the jump counts.
        ("cmpl $0, (%rbx)", 20, []),
        ("cmpl $0, (%rbx)", 16, ["jne (2 bytes at 0x1e)"]),
    ],
)
def test_a_jump_on_a_32_byte_boundary_is_found_where_it_is_linked(
    tmp_path, compare, address, found
):
    walker, loop = "audit_filter_syscall", TUNED.replace("cmp %rbp, %rbx", compare)
    hook = f"mov $audit_filter_list, %rdi; call {walker}"
    text = WALK.format(loop=loop, walker=walker, hook=hook)
    functions = objects.disassemble(compiled(tmp_path, "unit.s", text))
    assert codegen.on_boundaries(functions, {walker: address}) == found


def test_verdicts(tmp_path):
    tuned = examine(tmp_path, TUNED)

    def verdict(*arguments, **options):
        return codegen.verdict(tuned, examine(tmp_path, *arguments, **options))

    assert verdict(TUNED) == "changes nothing with this compiler"
    assert verdict(STOCK) == "changes the loop"
    assert verdict(f"xor %eax, %eax\n{TUNED}") == "changes other code, but not the loop"
    assert verdict(f"{TUNED}nop") == "only moves code or data"
    assert verdict("ret", hook="call audit_index_filter") == "removes the walk"
    assert "not recognised" in verdict("call audit_filter_rules.constprop.0; ret")


def test_the_typical_call_is_not_one_with_a_timer_tick():
    quiet = [[16, 2, 0, 0, 0, 1, 0, 0, 0], [16, 1, 0, 0, 0, 1, 0, 0, 0]]
    cold = [[16, 3, 0, 0, 0, 2, 0, 0, 2]]
    ticked = [*quiet, [32, 900, 0, 0, 0, 0, 0, 0, 7]]
    window, agreeing = plugin.typical([ticked, cold, quiet, quiet])
    assert (window, agreeing) == ({16: Counts(3, 0, 0, 0, 2, 0, (0,))}, 3)


def test_calls_that_all_differ_give_each_instruction_its_least_count():
    calls = [[[16, 5 + n, *[0] * 6], [32 + n, n + 1, *[0] * 6]] for n in range(3)]
    assert plugin.typical(calls) == ({16: Counts(5)}, 1)


def test_a_shared_line_is_one_that_both_write_in_every_call():
    usual, ticked = [[16, 1], [16, 1], [32, 2], [48, 3]], [[64, 9], [64, 1]]
    theirs = [[[16, 1], [32, 7]], [[16, 1], [48, 3]]]
    assert plugin.shared([usual + ticked, usual, usual], theirs) == {16: 2}


def test_symbols():
    symbols = Symbols("ffffffff81000000 T _text\nffffffff81000000 T start\nffffffff81000010 t f\n")
    addresses = (0x401000, 0xFFFFFFFF8100000F, 0xFFFFFFFF81000010)
    assert [symbols.name(address) for address in addresses] == [USER, "start", "f"]
    with pytest.raises(Error, match="kptr_restrict"):
        Symbols("0000000000000000 T start\n")


def test_spread_and_conflicts():
    assert Landing(dict.fromkeys(EIGHT_SETS, 4), 0).spread(EIGHT_SETS) == 0
    assert Landing({8: 37}, 0).spread(EIGHT_SETS) == pytest.approx(37 * math.sqrt(7) / 8)
    # The context is the ninth line of set 0.
    assert Landing({0: 8, 8: 8, 16: 10}, 0).conflicts(8) == 9 + 10
    assert Landing({0: 8, 8: 8, 16: 10}, 0).conflicts(12) == 0
    assert placement.reachable([Landing({16: 1}, 0), Landing({24: 1}, 0)]) == EIGHT_SETS


def test_correlation_has_fishers_interval():
    found = skew.correlate([1, 2, 3, 4, 5], [2, 1, 4, 3, 5])
    half = 1.959964 / math.sqrt(5 - 3)
    assert found.pearson == pytest.approx(0.8)
    expected = [math.tanh(math.atanh(0.8) + sign * half) for sign in (-1, 1)]
    assert list(found.interval) == pytest.approx(expected)
    assert skew.correlate([1, 2, 3, 4], [0, 0, 0, 0]) is None
    assert skew.correlate([1, 2, 3], [1, 2, 4]) is None


HOSTILE = r"<script>$\frac$|x/1"


@pytest.fixture
def analysis():
    """The baseline's time grows with the spread, and the other step's does not."""
    steps = [StepInfo("baseline", "baseline", ""), StepInfo(HOSTILE, "<b>", "baseline")]
    host = {"cpu": "a CPU", "virtual": False, "system": "Linux"}
    found = stored.Analysis("5.10", "digest", ["analyze"], "<i>", host, [SKYLAKE], steps, [], "uml")
    for step, slope in (("baseline", 10), (HOSTILE, 0)):
        total = Counts(300 + slope, misses=(1,))
        found.costs.append(
            costs.Cost(step, "getpid", total, total, 15, {"f.part.0": 5, "f": 2}, {})
        )
        for how, heights in (("churn", range(5, 13)), ("best", [5] * 5), ("worst", [37] * 5)):
            for number, height in enumerate(heights):
                landing = Landing({8: height}, 0)
                ns = 100 + slope * height + (0 if slope else number % 2)
                found.boots.append(Boot(step, how, landing, [ns * 10, 99999], 10, None))
    return found


def test_a_report_from_stored_samples(analysis, tmp_path):
    raw = store.save(analysis, tmp_path)
    assert report.load(raw) == analysis
    assert cli.main(["analyze", "--from", str(tmp_path)]) == 0

    first = json.loads((tmp_path / "report.json").read_text())["correlations"][0]
    assert (first["of"], first["n"], first["pearson"]) == (["time", "spread"], 8, pytest.approx(1))
    markdown = (tmp_path / "report.md").read_text()
    assert "ns: +320.0" in markdown
    assert "ns: no measurable change" in markdown
    assert "| f | 7 | 7 |" in markdown
    plots = re.findall(r"\]\((.*\.png)\)", markdown)
    assert len(plots) == 3
    assert all((tmp_path / name).is_file() for name in plots)
    html = (tmp_path / "report.html").read_text()
    assert not re.search(r"<(script|b|i)>", html)
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', html)
    )


def test_parts_are_kept_only_from_the_same_inputs(analysis):
    kept = stored.extend(analysis, replace(analysis, commands=["again"]), ["timing"])
    assert (kept.costs, kept.boots, kept.commands) == (analysis.costs, [], ["analyze", "again"])
    with pytest.raises(Error, match="differs from this run in its inputs"):
        stored.extend(analysis, replace(analysis, inputs="other"), ["timing"])


def test_hardware_counters_replace_the_model(analysis):
    def text():
        return document.markdown(costs.counter_tables(analysis.costs, analysis.caches, "a CPU"))

    assert "modelled" in text()
    assert "misses" not in analysis.placements().columns(HOSTILE)
    analysis.costs = [replace(cost, hardware={"cycles": 1234.5}) for cost in analysis.costs]
    analysis.boots = [replace(boot, misses=2.5) for boot in analysis.boots]
    assert "modelled" not in text()
    assert "| baseline | 1,234.50 | missing |" in text()
    assert analysis.placements().columns(HOSTILE)["misses"] == [2.5] * 8


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 2', "is in format 2"),
        ('"calls": 10', '"calls": "10"', "Expected `int`, got `str`"),
        ('"steps"', '"stops"', "missing required field `steps`"),
        ("}\n", "", "does not hold a result of"),
    ],
)
def test_damaged_samples_are_refused(analysis, tmp_path, old, new, cause):
    raw = store.save(analysis, tmp_path)
    raw.write_text(raw.read_text().replace(old, new))
    with pytest.raises(Error, match=cause):
        report.load(raw)


@pytest.mark.parametrize("change", [{"host": {}}, {"steps": []}, {"kernels": [{}]}, {"notes": [1]}])
def test_an_analysis_whose_parts_do_not_fit_is_named(analysis, tmp_path, capsys, change):
    raw = store.save(replace(analysis, **change), tmp_path)
    assert cli.main(["analyze", "--from", str(raw)]) == 1
    assert str(raw) in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [raw]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["analyze", "--part", "code", "--compiler", "no-such-cc"], "lacks no-such-cc"),
        (["analyze", "--part", "timing", "--rules", "0"], "take 1 to 500 rules"),
        (["analyze", "--part", "counts", "--series", "nonesuch"], "no series 'nonesuch'"),
        (["profile", "--rules", "absent.rules"], "no such rule file"),
        (["profile", "--path", "relative"], "must be absolute"),
        (["profile", "--samples", "/"], "not a result of perf-record.sh"),
    ],
)
def test_bad_arguments_are_refused_before_any_build(arguments, cause, capsys):
    assert cli.main(arguments) == 1
    assert cause in capsys.readouterr().err


def test_samples_are_weighted_by_their_period(tmp_path):
    run = {"syscall": "getpid", "iterations": 10, "ns": [2000], "rules": {"total": 37}}
    files = {
        "host": "format=1\nrelease=6.12\ncpu=Xeon\n",
        "symbols": "ffffffff81000000 t walk.constprop.0\n",
        "addresses": "  300 cycles:P:  ffffffff81000004\n  100 cycles:P:      401000\n",
        "samples.jsonl": json.dumps(run),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    rows = perf.sampled_table([perf.load_sampled(tmp_path)]).rows
    assert rows[:2] == [["walk", "150.0 (75.0%)"], [USER, "50.0 (25.0%)"]]
