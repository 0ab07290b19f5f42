"""The series for auditd: its way through the commands, and that verify can tell a wrong one."""

import re
import shutil

import pytest

from auditperf import cli
from auditperf.kernel import auditd, build, kconfig
from auditperf.series import catalog, plan, sources
from auditperf.verify import cases, daemon, feeding
from tiny_kernel import auditperf, failure, make_tree, snapshot, write

BASES = sources.bases(audit=True)
IDS = "auid=1000 uid=1000 gid=1000 euid=1000 suid=1000 fsuid=1000 egid=1000 sgid=1000 fsgid=1000"
TRANSCRIPT = f"""\
a case
1 SYSCALL arch=c000003e syscall=42 success=yes exit=0 a0=3 a1=1 items=1 pid=9 {IDS} key=(null)
1 SOCKADDR saddr=020000357F0000010000000000000000
1 EXECVE argc=2 a0="true" a1=612062
1 CWD cwd="/"
1 PATH item=0 name="/f" inode=2 mode=0100644 ouid=0 ogid=0 nametype=NORMAL
1 PROCTITLE proctitle="true"
1 EOE\x20
result 0
2+1 1305 auid=0 ses=1 op=add_rule key="k" list=4 res=1
"""
TYPES = {"SYSCALL": 1300, "PATH": 1302, "SOCKADDR": 1306, "CWD": 1307, "EXECVE": 1309}
TYPES |= {"EOE": 1320, "PROCTITLE": 1327}
RECORDS = feeding.records([cases.Transcript(TRANSCRIPT.encode())], TYPES)


def feeds(pattern, seed=0):
    return [feed for feed in feeding.Feeds(RECORDS, 3000, seed) if re.search(pattern, feed.title)]


def test_records_get_back_their_type_and_a_stamp():
    assert [record.kind for record in RECORDS] == [1300, 1306, 1309, 1307, 1302, 1327, 1320, 1305]
    assert RECORDS[6].text == b"audit(1700000000.000:1): "


def test_a_seed_fixes_the_mutations():
    first, again, other = (feeds("mutations", seed)[0].packed() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("command", ["build", "bench", "run", "verify", "workloads", "estimate"])
def test_a_version_of_audit_is_not_offered_as_a_kernel(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--base", "audit-4.0.2"])
    offered = capsys.readouterr().err.partition("choose from")[2]
    assert "5.10" in offered
    assert "audit" not in offered


@pytest.fixture
def trees(tmp_path):
    files = {"src/auditd-event.c": "", "configure.ac": "AC_INIT([audit],[4.0.9])\n"}
    return make_tree(tmp_path / "linux"), write(tmp_path / "audit", files)


def test_a_series_is_refused_for_the_other_kind_of_source(trees, capsys):
    linux, audit = trees
    for arguments, cause in (
        (("apply", linux, "--series", "daemon"), "is for auditd, and not for Linux"),
        (("apply", audit, "--series", "index"), "no series 'index' for audit-"),
        (("apply", audit, "--series", "daemon", "--base", "7.3"), "the source is audit 4.0.9"),
        (("apply", audit, "--selftests"), "are for a kernel"),
        (("build", "--step", "daemon"), "is for auditd, and not for Linux"),
        (("build", "--base", "7.3", "--source", audit), "that of Linux is needed"),
        (("check", "--series", "daemon", "--source", linux), "of audit-userspace is needed"),
        (("verify", "--series", "daemon", "--parts", "races"), "only the part daemon"),
        (("verify", "--series", "index", "--parts", "daemon"), "for a series for auditd"),
        (("package", "--series", "daemon", "--format", "rpm"), "as .deb only"),
    ):
        assert cause in failure(capsys, *arguments)[0]


@pytest.mark.guest
@pytest.mark.parametrize("base", BASES)
def test_edit_and_save_give_back_the_series(base, tmp_path):
    assert auditperf("check", "--base", base, "--series", "daemon", "--quick") == 0
    assert auditperf("edit", "--base", base, "--series", "daemon", tmp_path / "tree") == 0
    assert auditperf("save", tmp_path / "tree", "--to", tmp_path / "saved") == 0
    shipped = catalog.load(base, "daemon").path
    assert {name: text for name, (_, text) in snapshot(tmp_path / "saved").items()} == {
        name: text for name, (_, text) in snapshot(shipped).items()
    }


@pytest.mark.guest
@pytest.mark.parametrize("base", BASES)
def test_apply_finds_the_form_for_a_tree_and_undoes_it(base, tmp_path):
    pristine, tree = sources.get(base).path, tmp_path / "audit"
    shutil.copytree(pristine, tree, symlinks=True)
    patched = plan.exact_files(pristine, catalog.load(base, "daemon").patches)
    assert auditperf("apply", tree, "--series", "daemon", "--no-compile") == 0
    assert {name: plan.read(tree, name) for name in patched} == patched
    assert auditperf("apply", tree, "--undo") == 0
    assert snapshot(tree) == snapshot(pristine)


@pytest.mark.guest
def test_export_writes_the_patches_without_the_kernels_selftests(tmp_path):
    assert auditperf("export", "--series", "daemon", tmp_path / "out") == 0
    cover, *patches = sorted((tmp_path / "out").glob("*.patch"))
    assert len(patches) == len(catalog.load(BASES[-1], "daemon").patches)
    assert "against audit 4.2.1" in " ".join(cover.read_text().split())


def compared(series, pattern, base=sources.DEFAULT_AUDIT_BASE):
    kernel = build.build(sources.get("5.10"), catalog.BASELINE, kconfig.BENCH)
    step = catalog.step(base, str(series))
    return daemon.compare(kernel, sources.get(base), step, feeds(pattern), [auditd.HARDENED])


@pytest.mark.guest
def test_the_patched_daemon_does_the_same():
    tally = compared("daemon", "mutations|accounts|signals|freq = 5$|= ROTATE|= suspend")
    assert (tally.failure, tally.feeds) == (None, 8)


def fault(old, new, pattern, finding, *marks):
    return pytest.param(old, new, pattern, finding, marks=marks, id=pattern)


LONG = pytest.mark.long


@pytest.mark.guest
@pytest.mark.parametrize(
    ("old", "new", "pattern", "finding"),
    [
        fault('strcmp(f->name, "msg") == 0', "0", "mutations", "audit.log differs"),
        fault("\tlast_uid.len = last_gid.len = 0;", "\t;", "changing accounts", "differs", LONG),
        fault("if (last_uid.unknown)\n", "if (0)\n", "accounts", "differs", LONG),
        fault("*ptr++ = '\\n';", ";", "node", "differs", LONG),
        fault("- 1 - count % config->freq", "- 1", "freq = 5$", "fsync", LONG),
        fault("!is_below_max_size(size + len + 1)", "0", "= ROTATE", "differs", LONG),
        fault(
            "return buf->f_bavail > SPACE_MARGIN &&",
            "return 1 ||",
            "disk_full.* suspend",
            "differs",
            LONG,
        ),
        fault("part_written = rc - size;", ";", "short writes", "differs", LONG),
        fault("write_errno = errno;", ";", "disk_error.* suspend", "differs", LONG),
        fault("QUEUE_RESERVE 512", "QUEUE_RESERVE 1", "2000 ms", "the plugin lost", LONG),
        fault("room < limit ? room : limit", "room + 1 ? limit : 0", "stalls", "waited", LONG),
        fault("used + 8 <= q_depth", "0", "reserve twice", "the plugin lost", LONG),
        fault(" && !put_off", "", "name service", "lookups failed", LONG),
        fault("batch_len == 1 || ", "", "service fails", "audit.log differs", LONG),
        fault(" && errno != EDQUOT", "", "quota", "differs", LONG),
    ],
)
def test_a_planted_fault_is_caught(old, new, pattern, finding, tmp_path):
    wrong = tmp_path / "wrong"
    shutil.copytree(catalog.load(sources.DEFAULT_AUDIT_BASE, "daemon").path, wrong)
    for path in wrong.glob("*.patch"):
        path.write_text(path.read_text().replace(old, new))
    assert finding in (compared(wrong, pattern).failure or "nothing was found")


@pytest.mark.long
@pytest.mark.guest
@pytest.mark.parametrize("release", ["3.0", "4", "4.2"])
def test_verify_and_check_pass(release):
    assert auditperf("verify", "--series", "daemon", "--audit", release) == 0
    assert auditperf("check", "--series", "daemon", "--base", auditd.base_for(release)) == 0
