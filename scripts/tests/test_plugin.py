"""The QEMU plugin against arithmetic and -icount, and the guest parts of `analyze`."""

import json
import shlex
import statistics
from pathlib import Path

import pytest

from auditperf import cli
from auditperf.bench import plugin, profile
from auditperf.bench.engine import UML
from auditperf.bench.plugin import DEFAULT_CACHES, Counts, Symbols, parse_cache, total
from auditperf.commands import report
from auditperf.core import data, proc
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import programs, selftest
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.qemu import Qemu
from auditperf.rulefile import reader
from auditperf.series import catalog, sources
from auditperf.study import codegen, costs, objects, perf, placement
from auditperf.verify import builds

pytestmark = pytest.mark.guest

# 64 sets of 8 and of 12, and 128 sets of 4, in which pages alternate between two sets.
CACHES = (*DEFAULT_CACHES, parse_cache("32:4"))


def walk(lines, misses, stores=0):
    return Counts(4 * lines, 0, lines, lines - 1, lines, stores, misses)


KNOWN = {
    "odd": Counts(450, 0, 200, 50 + 99, 0, 0, (0, 0, 0)),
    "calls": Counts(4, 0, 3, 3, 1, 1, (0, 0, 0)),
    "8 in a set": walk(8, (0, 0, 0)),
    "9 in a set": walk(9, (9, 0, 5)),
    "13 in a set": walk(13, (13, 13, 13)),
    "13 in 13 sets": walk(13, (0, 0, 0)),
    "9 across two sets": walk(9, (18, 0, 10)),
    "9 updated": walk(9, (9, 0, 5), stores=9),
    # LRU keeps the line that is read every time, and the other eight share seven ways.
    "hot line": Counts(46, 0, 9, 8, 18, 0, (8, 0, 4)),
}


def built_kernel(step="baseline", kind=kconfig.BENCH):
    return build.build(sources.get("5.10"), catalog.step("5.10", step), kind)


@pytest.fixture(scope="module")
def baseline():
    return built_kernel()


@pytest.fixture(scope="module")
def known(baseline):
    """For each window of known_counts.c: the plugin's counts, and the ticks of -icount."""
    files = [Path(__file__).with_name("known_counts.c"), plugin.C / "marks.h"]
    program = programs.compile_c("known", files, ["-iquote", str(plugin.C), "-mno-red-zone"])
    outcome = plugin.machine(CACHES).cached(baseline, Job("known", programs=[program]))
    runs = {}
    for line, trace in zip(outcome.read().splitlines(), plugin.traces(outcome), strict=True):
        name, ticks = line.split("\t")
        runs.setdefault(name, []).append((trace, int(ticks)))
    return {
        name: (
            total(plugin.typical([trace for trace, _ in found[1:]])[0].values()),
            min(ticks for _, ticks in found),
        )
        for name, found in runs.items()
    }


@pytest.fixture(scope="module")
def study(baseline):
    return profile.measure(baseline, 37, ["getpid", "stat"], DEFAULT_CACHES)[0]


@pytest.mark.parametrize("name", KNOWN)
def test_counts_and_misses_follow_from_arithmetic(known, name):
    assert known[name][0] == KNOWN[name]


def test_a_rep_instruction_retires_once(known):
    counts = known["rep"][0]
    assert (counts.instructions - counts.repeats, counts.stores) == (1, 10)


def test_every_window_is_as_long_as_icount_says(known):
    empty = known["empty"][1]
    assert known["getpid"][0].instructions > 100
    for name, (counts, ticks) in known.items():
        assert counts.instructions == ticks - empty, name


def test_added_instructions_are_the_kselftests_under_icount(baseline, study):
    run = "audit_bench --iterations 1 --runs 9 --json /out/runs"
    job = Job(f"{run} --no-context && {run}", programs=[selftest.program()])
    lines = Qemu("icount").cached(baseline, job).read("runs").splitlines()
    bare, audited = (statistics.median(json.loads(line)["ns"]) for line in lines)
    found = study["getpid"]
    assert found.audited.total.instructions - found.unaudited.total.instructions == audited - bare


def test_only_the_audited_task_runs_audit_code(study):
    for found in study.values():
        assert "__audit_syscall_exit" in found.audited.functions()
        assert not [name for name in found.unaudited.functions() if name.startswith("__audit")]
        assert total(found.audited.functions().values()) == found.audited.total


def test_the_disassembled_loop_is_the_one_that_runs(baseline, study):
    compiled = objects.compile_step(baseline.source, baseline.step, kconfig.BENCH, debug=True)
    loop = codegen.examine([objects.disassemble(path) for path in compiled]).loop
    few = study["getpid"].audited.total
    more = profile.measure(baseline, 47, ["getpid"], DEFAULT_CACHES)[0]["getpid"].audited.total
    assert more.instructions - few.instructions == 10 * len(loop.lines)
    assert more.loads - few.loads == 10 * loop.loads
    assert (more.branches - few.branches, more.taken - few.taken) == (
        10 * loop.branches,
        10 * loop.taken,
    )


def test_annotation_shows_the_mask_test_once_for_each_rule(study):
    call = study["getpid"].audited
    assert ["37", "32"] in [line.split()[:2] for line in call.annotate("audit_filter_syscall")]
    with pytest.raises(Error, match="no kernel function named vfs_read"):
        call.annotate("vfs_read")


def test_the_worst_placement_misses_on_every_rule(baseline):
    best, worst = (placement.forced(baseline, 37, how, DEFAULT_CACHES) for how in placement.FORCED)
    assert sorted(best.landing.rules.values()) == [4] * 3 + [5] * 5
    assert list(worst.landing.rules.values()) == [37]
    assert best.counts.instructions == worst.counts.instructions
    assert best.counts.misses[0] < 37 <= worst.counts.misses[0]
    # The model also counts the context if it lands in that set, though stock's walk keeps it hot.
    assert worst.landing.conflicts(8) == 37 + (worst.landing.context in worst.landing.rules)


def test_a_lookup_locks_and_writes_the_working_directory_that_processes_share():
    built = builds.build_with_hold(sources.get("5.10"), catalog.BASELINE, kconfig.VERIFY)
    found, _ = profile.measure(built, 37, ["getpid", "stat"], (), sharing=True)
    getpid, stat = ((p.audited.total, p.unaudited.total) for p in found.values())
    assert getpid[0].shared == getpid[1].shared == 0
    assert stat[0].shared > stat[1].shared
    assert found["stat"].audited.functions()["lockref_get"].shared > 0


def test_with_names_a_lookup_takes_no_reference_and_reads_no_xattr():
    def added(step):
        built = build.build(sources.get("7.3"), catalog.step("7.3", step), kconfig.BENCH)
        found = profile.measure(built, 37, ["stat-watched"], ())[0]["stat-watched"]
        return found.audited.functions().keys() - found.unaudited.functions().keys()

    spared = {"path_get", "get_vfs_caps_from_disk", "audit_put_chunk"}
    assert spared <= added("index")
    assert not spared & added("all")


def test_analyze_from_end_to_end(tmp_path):
    parts = "layout code jumps counts placement"
    options = f"--series tuning/1 --part {parts} --syscall getpid --compiler gcc"
    assert cli.main(["analyze", *options.split(), "--out", str(tmp_path)]) == 0
    analysis = report.load(tmp_path / "raw.json")
    stock, tuned = (sum(cost.added.values()) for cost in analysis.costs)
    assert stock - tuned > 297
    assert len(analysis.forced) == 4
    page = (tmp_path / "report.md").read_text()
    assert f"{stock:,} on baseline, {tuned:,} on tuning" in page
    assert "changes the loop" in page
    assert "kmalloc-512" in page
    assert "cross or end on a 32-byte boundary" in page
    assert [found.jumps is None for found in analysis.alignments] == [False, False]


def test_the_jumps_on_boundaries_are_where_the_linked_kernel_has_them(baseline):
    compiled = objects.compile_step(baseline.source, baseline.step, kconfig.BENCH, debug=True)
    functions = objects.disassemble(compiled[0])
    name = codegen.examine([functions]).loop.function
    start = Symbols((baseline.path / "System.map").read_text()).addresses[name]
    dump = ["objdump", f"--disassemble={name}", "--insn-width=15", baseline.path / "vmlinux"]
    linked = {i.address: i.mnemonic for i in objects.parse_listing(proc.output(dump))[name]}
    moved = start - functions[name][0].address
    jumps = [i for i in functions[name] if i.conditional]
    assert [linked[moved + i.address] for i in jumps] == [i.mnemonic for i in jumps] != []


@pytest.mark.long
def test_the_index_is_immune_to_the_worst_placement():
    worst = placement.forced(built_kernel("index"), 37, "worst", DEFAULT_CACHES)
    assert list(worst.landing.rules.values()) == [37]
    assert worst.counts.misses == (0, 0)


@pytest.mark.long
def test_boots_differ_and_keep_a_users_rules():
    lines = [f"-a always,exit -F arch=b64 -S mount -F uid={uid}" for uid in range(30)]
    rules = reader.from_text("mine", "\n".join([*lines, "-w /etc/passwd -p wa", "-w /srv/ -p w"]))
    built = built_kernel(kind=kconfig.UML)
    boots = placement.timed(
        UML, [built], rules, [(placement.CHURN, seed) for seed in range(1, 5)], 1
    )
    assert {sum(boot.landing.rules.values()) for boot in boots} == {31}
    assert len({str(boot.landing.rules) for boot in boots}) > 1
    assert placement.reachable([boot.landing for boot in boots]) == list(range(0, 64, 8))


@pytest.mark.long
def test_a_guest_with_no_pmu_gives_no_hardware_figures(baseline):
    assert costs.hardware(Qemu(), baseline, 37, "getpid", "--iterations", "100") == {}


@pytest.mark.long
def test_real_perf_record_finds_the_walk(baseline):
    arguments = ["/out/result", "--rules", "500", "--iterations", "3000", "--runs", "3"]
    job = Job(
        f"SYMBOLS=/System.map sh /perf-record.sh {shlex.join(arguments)}",
        files={
            "/perf-record.sh": data.PERF_STAT / "perf-record.sh",
            "/System.map": baseline.path / "System.map",
        },
        programs=[selftest.program(), programs.find("perf")],
        memory_mb=512,
    )
    result = perf.load_sampled(Qemu().cached(baseline, job).out / "result")
    assert next(iter(result.shares)) == "audit_filter_syscall"
    assert result.emulated
