"""The campaign's plan, its script's decisions, and its report."""

import json
import os
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pytest
from matplotlib.figure import Figure

from auditperf import cli
from auditperf.core import data, proc
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.guest import programs
from auditperf.kernel.guest.job import Job
from auditperf.kernel.guest.qemu import Qemu
from auditperf.series import catalog, sources
from auditperf.study import campaign as collected
from auditperf.study import perf
from auditperf.study.campaign import Schedule, write_bundle
from test_perfstat import HYBRID, store

RELEASES = ("6.1-distro", "5.10-auditperf-baseline", "5.10-auditperf-tuning-1")
STEPS = [("baseline", "*-auditperf-baseline"), ("tuning/1", "*-auditperf-tuning-1")]


def entry(title, name, release):
    return (
        f"menuentry '{title}' --class os $menuentry_id_option '{name}' {{\n"
        "\tif [ x$grub_platform = xxen ]; then insmod xzio; fi\n"
        f"\tlinux\t/boot/vmlinuz-{release} root=UUID=1 ro\n}}\n"
    )


GRUB_CFG = "".join(
    [
        'if [ "${next_entry}" ] ; then\n   set default="${next_entry}"\n',
        'else\n   set default="0"\nfi\nfunction load_video {\n  insmod all_video\n}\n',
        entry("Debian", "gnulinux-simple-1", RELEASES[0]),
        "submenu 'Advanced options' $menuentry_id_option 'gnulinux-advanced-1' {\n",
        *(
            entry(f"Linux {release} ({kind})", f"gnulinux-{release}-{kind}-1", release)
            for release in RELEASES
            for kind in ("advanced", "recovery")
        ),
        '}\nmenuentry "By hand" {\n\tlinuxefi /vmlinuz-7.0 ro\n}\n',
    ]
)


def test_grub_menu_gives_each_entry_by_id_title_and_number(tmp_path):
    (tmp_path / "grub.cfg").write_text(GRUB_CFG)
    listing = proc.output(["awk", "-f", data.PERF_STAT / "grub-menu.awk", tmp_path / "grub.cfg"])
    lines = [line.split("\t") for line in listing.splitlines()]
    assert lines[0] == ["6.1-distro", "gnulinux-simple-1", "Debian", "0"]
    assert lines[3] == [
        "5.10-auditperf-baseline",
        "gnulinux-advanced-1>gnulinux-5.10-auditperf-baseline-advanced-1",
        "Advanced options>Linux 5.10-auditperf-baseline (advanced)",
        "1>2",
    ]
    assert lines[7:] == [["7.0", "By hand", "By hand", "2"]]


def test_every_round_has_every_step_in_a_varying_order():
    order = Schedule([(name, name) for name in "abcd"], boots=10).order()
    rounds = [tuple(order[start : start + 4]) for start in range(0, 40, 4)]
    assert all(sorted(each) == list("abcd") for each in rounds)
    assert len({each[0] for each in rounds}) > 1


@pytest.mark.parametrize(
    ("kernels", "cause"),
    [
        (["a b=5.10"], "cannot name a step"),
        (["a=5.10; reboot"], "not a kernel release"),
        (["a=../5.10"], "not a kernel release"),
        (["a=5.10", "a=6.1"], "two steps are named a"),
    ],
)
def test_prepare_refuses_odd_kernels(tmp_path, capsys, kernels, cause):
    options = [f"--kernel={each}" for each in kernels]
    assert cli.main(["campaign", "prepare", str(tmp_path / "new"), *options]) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_prepare_names_the_packaged_kernels_and_overwrites_nothing(tmp_path):
    command = [
        "campaign",
        "prepare",
        str(tmp_path / "new"),
        "--series=tuning",
        "--boots=3",
        "--live",
    ]
    assert cli.main(command) == 0
    plan = perf.read_fields(tmp_path / "new/plan")
    assert plan["step"][:3] == [
        "baseline *-auditperf-baseline",
        "control *-auditperf-baseline",
        "tuning/1 *-auditperf-tuning-1",
    ]
    assert (len(plan["slot"]), plan["max_boots"], plan["argument"]) == (15, ["25"], ["--live"])
    assert cli.main([*command, "--boots=4"]) == 1
    assert perf.read_fields(tmp_path / "new/plan") == plan


@pytest.mark.parametrize("umask", [0, 0o77])
def test_the_bundle_does_not_follow_the_umask(tmp_path, umask):
    write_bundle(Schedule(STEPS, boots=1), tmp_path / "compiled")
    before = os.umask(umask)
    try:
        write_bundle(Schedule(STEPS, boots=1), tmp_path / "new")
    finally:
        os.umask(before)
    modes = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / "new").rglob("*")}
    assert (modes["plan"], modes["selftest"], modes["audit_bench"]) == (0o644, 0o755, 0o755)


@pytest.fixture
def returned(tmp_path):
    """A finished campaign whose boots took 200, 201, ... ns, less what each step saves."""
    saved = {"baseline": 0, "control": 0, "tuning/1": 20, "tuning/2": 21, "index/1": 100}
    plan = Schedule([(step, step.replace("/", "-")) for step in saved], boots=6)
    (tmp_path / "plan").write_text(plan.text())
    (tmp_path / "state").mkdir()
    (tmp_path / "state/status").write_text("finished\n")
    (tmp_path / "state/log").write_text("")
    (tmp_path / "state/kernels").write_text("".join(f"{s} {r}\n" for s, r in plan.kernels))
    for index, step in enumerate(plan.order()):
        store(
            tmp_path / f"results/{index + 1:04}",
            HYBRID,
            ns=200 + index // len(saved) - saved[step],
            release=dict(plan.kernels)[step],
            turbo="off" if index else "on",
        )
    return tmp_path


def test_report_compares_boots(returned):
    assert cli.main(["campaign", "report", str(returned)]) == 0
    text = (returned / "report.md").read_text()
    rows = {
        cells[0]: cells[1:]
        for line in text.partition("## cycles")[0].splitlines()
        for cells in [line.strip("| ").split(" | ")]
    }
    assert rows["baseline"] == ["200.00", "202.50", "202.50", "205.00", "6"]
    assert rows["control"][5].startswith("no measurable change")
    assert rows["tuning/2"][5].startswith("-21.00")
    assert rows["tuning/2"][6].startswith("no measurable change")
    assert rows["index/1"][5] == rows["index/1"][6]
    assert "could not count them: branches" in text
    assert "turbo differs between boots" in text
    assert "INCOMPLETE" not in text
    assert "control differs" not in text
    assert (returned / "report.png").read_bytes().startswith(b"\x89PNG")


def test_one_boot_of_each_kernel_is_shown_beside_the_study(returned):
    lines = (returned / "plan").read_text().splitlines(keepends=True)
    (returned / "plan").write_text("".join(lines[:-25]))
    assert cli.main(["campaign", "report", str(returned)]) == 0
    text = (returned / "report.md").read_text()
    assert "| figure | baseline | control | tuning/1 | tuning/2 | index/1 | study: UEK6 |" in text
    assert "| ns | 200.00 | 200.00 | 180.00 | 179.00 | 100.00 | 207.80 |" in text


def test_a_control_that_moves_is_flagged(returned):
    for path in returned.glob("results/*"):
        if perf.load(path).host["release"] == "control":
            store(path, ns=300, release="control")
    assert cli.main(["campaign", "report", str(returned)]) == 0
    assert "The control differs from the baseline" in (returned / "report.md").read_text()


def test_the_plot_has_each_median_and_each_boot(returned):
    with mock.patch.object(Figure, "savefig", autospec=True) as save:
        assert cli.main(["report", str(returned)]) == 0
    (axes,) = save.call_args.args[0].axes
    assert [bar.get_width() for bar in axes.patches] == [202.5, 202.5, 182.5, 181.5, 102.5]
    assert list(axes.lines[-1].get_xdata()) == [100, 101, 102, 103, 104, 105]


@pytest.mark.parametrize(
    "name",
    [
        "plan",
        "state/status",
        "state/kernels",
        *(f"results/0001/{name}" for name in ("host", "perf.csv", "samples.jsonl")),
    ],
)
@pytest.mark.parametrize("content", [b"", b"\xff\0junk\n", None])
def test_damaged_state_is_named(returned, capsys, name, content):
    if content is None:
        (returned / name).unlink()
    else:
        (returned / name).write_bytes(content)
    assert cli.main(["campaign", "report", str(returned)]) == 1
    message = capsys.readouterr().err
    assert str(returned) in message
    assert Path(name).name in message


def test_a_partial_campaign_is_not_passed_off_as_whole(returned):
    (returned / "results/0030").rename(returned / "results/0030.partial")
    assert cli.main(["campaign", "report", str(returned)]) == 1
    assert (returned / "report.md").read_text().startswith("## INCOMPLETE")
    assert json.loads((returned / "report.json").read_text())["complete"] is False


def test_boots_of_another_kernel_or_other_rules_are_refused(returned):
    first = returned / "results/0001"
    release = perf.load(first).host["release"]
    store(first, release="other")
    with pytest.raises(Error, match="was taken on other"):
        collected.load(returned)
    store(first, release=release, rules=36)
    with pytest.raises(Error, match="did not all measure the same"):
        collected.load(returned)


@pytest.mark.parametrize(
    ("filesystem", "layers", "settings", "place"),
    [
        ("ext2", "", "", None),
        ("fat", "", "saved_entry=on-lvm", None),
        ("btrfs", "", "", "btrfs"),
        ("btrfs", "", "env_block=512+1", None),
        ("btrfs", "lvm", "env_block=512+1", "lvm"),
        ("zfs", "", "", "zfs"),
        (None, "", "", "zfs"),
        ("ext2", "lvm", "", "lvm"),
        ("xfs", "diskfilter mdraid1x", "", "LVM or RAID"),
    ],
)
def test_where_grub_cannot_clear_a_one_shot_entry(tmp_path, filesystem, layers, settings, place):
    """Scripts stand in for GRUB's tools. None is a pool that grub-probe does not know."""
    (tmp_path / "grub.cfg").write_text('load_env -f "${env_block}"\n')
    probe = f"echo {filesystem}" if filesystem else "return 1"
    stand_ins = {
        "mock-probe": f"case $1 in *=fs) {probe} ;; *) printf '%s\\n' {layers} ;; esac",
        "mock-editenv": f"echo {settings}",
        "stat": "echo zfs",
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nmain() {{ {body}; }}; main $1\n")
        (tmp_path / name).chmod(0o755)
    script = '. "$0/common.sh"; . "$0/boot-grub.sh"; grub=mock grub_cfg=grub.cfg; PATH=.:$PATH'
    command = ["sh", "-euc", f"{script}; grub_check_environment", data.PERF_STAT]
    with pytest.raises(Error, match=f"is on {place}: use") if place else nullcontext():
        proc.output(command, cwd=tmp_path)


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    return in_guest(tmp_path_factory.mktemp("bundles"), "usual")


@pytest.fixture(scope="module")
def said_rarely(tmp_path_factory):
    return in_guest(tmp_path_factory.mktemp("bundles"), "rare")


def in_guest(bundles, cases):
    write_bundle(Schedule(STEPS, boots=1, settle=0), bundles / "plain")
    write_bundle(Schedule(STEPS, boots=1, settle=0, max_boots=1), bundles / "limited")
    files = {
        "/bundles": bundles,
        "/grub.cfg": GRUB_CFG.encode(),
        "/cases.sh": Path(__file__).with_name("campaign_cases.sh"),
    }
    built = build.build(sources.get("5.10"), catalog.BASELINE, kconfig.BENCH)
    job = Job(f"dash /cases.sh {cases}", files, [programs.find("dash")], timeout=900)
    return Qemu().cached(built, job).read


def assert_refused(text, cause):
    assert cause in text
    lines = text.splitlines()
    assert "status 1" in lines
    assert "reboot" not in lines
    assert lines[-1] == "armed: "


@pytest.mark.guest
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no-flag", "needs --reboot"),
        ("no-systemd", "give --no-service"),
        ("no-kernel", "there is no /boot/vmlinuz-*-auditperf-tuning-1"),
        ("no-entry", "no entry for 9-auditperf-tuning-1"),
        ("two-kernels", "several kernels match"),
        ("bad-default", "the default entry boots 5.10-auditperf-baseline"),
        ("lvm", "use --method kexec"),
        ("btrfs", "grubenv is on btrfs: use --method kexec"),
        ("wrapper", "by uname -r, and has another or none for 5.10-auditperf-baseline"),
    ],
)
def test_start_refuses_without_arming_or_rebooting(said, name, cause):
    assert_refused(said(name), cause)


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("grubby-btrfs", "grub2/grubenv is on btrfs"),
        ("one-entry", "cannot arm 5.10-auditperf-tuning-1"),
        ("no-perf-events", "tuning-1 was built without CONFIG_PERF_EVENTS"),
        ("no-kexec", "this kernel lacks kexec"),
        ("wrapper-of-two", "by uname -r"),
        ("fleeting-perf", "/tmp/perf_6.1 would not survive a reboot"),
    ],
)
def test_start_refuses_what_would_fail_after_a_reboot(said_rarely, name, cause):
    assert_refused(said_rarely(name), cause)


@pytest.mark.guest
def test_every_boot_uses_the_programs_named_at_the_start(said):
    assert said("programs") == "/var/mock/bin/perf_6.1 /var/mock/./my_bench\n" * 2


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize("file", ["boots", "kernels", "booting"])
def test_damaged_state_stops_the_campaign_on_the_default_kernel(said_rarely, file):
    text = said_rarely(f"damaged-{file}")
    assert text.startswith(f"stopped: /var/lib/campaign/state/{file} is damaged")
    assert text.endswith("reboot\nreboot\narmed: \n")


@pytest.mark.guest
@pytest.mark.long
def test_the_state_does_not_follow_the_umask(said_rarely):
    assert said_rarely("writable") == ""


@pytest.mark.guest
def test_abort_disarms_and_nothing_follows(said):
    assert said("aborted").startswith("aborted")
    assert said("aborted").endswith("armed: \n")
    assert said("after-abort") == said("aborted")


@pytest.mark.guest
def test_a_crash_is_retried_and_a_new_start_keeps_the_results(said):
    assert said("crashed.log").count("went down during the measurement") == 1
    assert said("crashed.log").count(" ok\n") == 2
    assert said("crashed").startswith("finished")
    assert said("crashed").count(": 1 of 1\n") == 2
    assert "recovery" not in said("crashed")


@pytest.mark.guest
def test_the_limit_on_boots_holds(said):
    assert said("limited").startswith("stopped: 1 boots is the limit")
    calls = [line.split()[0] for line in said("limited").splitlines()[-4:]]
    assert calls == ["arm", "reboot", "reboot", "armed:"]


@pytest.mark.guest
def test_grubby_entries_are_armed_by_id(said):
    assert "\narm abc-5.10-auditperf-" in said("grubby")
