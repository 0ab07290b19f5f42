"""Whole campaigns on a machine with a real disk, boot loader and reboots."""

import json
from pathlib import Path

import pytest

import disk_host
from auditperf import cli
from auditperf.kernel.guest import programs
from auditperf.study import campaign as collected

pytestmark = [pytest.mark.guest, pytest.mark.long]

BROKEN = "0.0.0-broken"
BUNDLE = "/var/lib/my campaign"
# Runs in every boot. It plays the user in the first, and powers off after the last.
USER = f"""\
#!/bin/sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
cd '{BUNDLE}'
uname -r >>/out/boots
if [ ! -e /out/start ]; then
    sh /first-boot.sh >/out/start 2>&1 && exit
elif [ "$(cat state/status)" = running ]; then
    [ -d /run/systemd/system ] || sh campaign.sh resume
    while [ "$(cat state/status)" = running ]; do sleep 1; done
    [ "$(uname -r)" = "$(cat state/home)" ] || exit
    sleep 2
fi
sh campaign.sh status >/out/status
grub-editenv - list >/out/grubenv
ls -R /etc/systemd/system >/out/units
cp -R . /out/bundle
sync
/bin/busybox mount -o remount,ro /
/bin/busybox poweroff -f
"""
INITTAB = "::sysinit:/bin/sh /mounts.sh\n::once:/user.sh\n::shutdown:/bin/umount -a -r\n"
MOUNTS = "mount -t proc p /proc; mount -t sysfs s /sys; mount -t devtmpfs d /dev\n"
MOUNTS += "mount -t tmpfs r /run; mount -t tmpfs t /tmp\n"


def use_busybox_init(root):
    (root / "sbin/init").symlink_to("/bin/busybox")
    disk_host.put(root, "/etc/inittab", INITTAB)
    disk_host.put(root, "/mounts.sh", MOUNTS)


def use_systemd(root):
    systemctl = programs.find("systemctl", "systemd")
    lib = systemctl.parents[1] / "lib/systemd"
    disk_host.put_program(root, "/sbin/init", lib / "systemd")
    disk_host.put_program(root, "/lib/systemd/systemd-shutdown", lib / "systemd-shutdown")
    disk_host.put_program(root, "/bin/systemctl", systemctl)
    (root / "sbin/reboot").symlink_to("/bin/systemctl")
    (root / "sbin/kexec").symlink_to("/usr/sbin/kexec")
    targets = ("multi-user", "basic", "sysinit", "reboot", "kexec", "shutdown", "umount", "final")
    units = [f"{name}.target" for name in targets] + ["systemd-reboot.service"]
    for unit in [*units, "systemd-kexec.service"]:
        disk_host.put(root, f"/lib/systemd/system/{unit}", lib / "system" / unit, 0o644)
    system = root / "lib/systemd/system"
    (system / "default.target").symlink_to("multi-user.target")
    disk_host.put(system, "user.service", "[Service]\nExecStart=/user.sh\n", 0o644)
    (system / "multi-user.target.wants").mkdir()
    (system / "multi-user.target.wants/user.service").symlink_to("../user.service")
    (root / "etc/systemd/system").mkdir(parents=True)
    disk_host.put(root, "/etc/machine-id", "1" * 32 + "\n", 0o644)
    disk_host.put(root, "/etc/os-release", "ID=test\n", 0o644)


def campaign(tmp_path, init, steps, first_boot):
    """`steps` gives --kernel arguments, in which {0} and {1} stand for two good kernels."""
    kernels, root, disk = disk_host.cloud_kernels(), tmp_path / "root", tmp_path / "disk"
    disk_host.make_root(root, kernels, BROKEN)
    init(root)
    disk_host.put(root, "/user.sh", USER)
    disk_host.put(root, "/first-boot.sh", first_boot)
    options = [f"--kernel={step.format(*kernels)}" for step in steps]
    options += ["--boots=1", "--no-control", "--settle=0", "--repeats=2", "--iterations=200"]
    assert (
        cli.main(["campaign", "prepare", str(root / Path(BUNDLE).relative_to("/")), *options]) == 0
    )
    disk_host.make_disk(disk, root)
    console = disk_host.power_on(disk, timeout=1800)
    disk_host.copy_out(disk, ["/out"], tmp_path)
    disk.unlink()
    return list(kernels), console, tmp_path / "out"


def test_grub_with_a_kernel_that_fails_to_boot(tmp_path):
    # Only these kernels have namespaces, so the kselftest meets its containers here.
    first_boot = """
        for kind in -pf -Ur -n; do unshare $kind ./audit_bench >>/out/containers; done
        sh campaign.sh start --reboot --no-service
    """
    steps = ["patched={1}", f"bad={BROKEN}"]
    (home, other), console, out = campaign(tmp_path, use_busybox_init, steps, first_boot)

    assert (out / "containers").read_text().count("# SKIP this is a container") == 3
    assert console.count("Kernel panic - not syncing: VFS") == 2
    boots = (out / "boots").read_text().split()
    assert (boots.count(other), boots[-1]) == (1, home)
    status = (out / "status").read_text()
    assert status.startswith("finished, after 3 of at most 6 boots")
    assert f"bad ({BROKEN}): 0 of 1, dropped" in status
    assert (out / "grubenv").read_text().split() == [f"saved_entry=advanced>id-{home}"]

    failures = collected.load(out / "bundle").failures
    assert failures == [f"bad failed: expected {BROKEN}, but {home} came up"] * 2
    assert cli.main(["campaign", "report", str(out / "bundle")]) == 1
    rows = json.loads((out / "bundle/report.json").read_text())["rows"]
    boots_of = {row["step"]: len(row["values"]) for row in rows if row["figure"] == "ns"}
    assert boots_of == {"bad": 0, "patched": 1}


def test_kexec_under_systemd(tmp_path):
    start = "sh campaign.sh start --reboot --method kexec"
    (home, other), _, out = campaign(tmp_path, use_systemd, ["only={1}"], start)
    assert (out / "boots").read_text().split() == [home, other, home]
    assert "auditperf" not in (out / "units").read_text()
    assert cli.main(["campaign", "report", str(out / "bundle")]) == 0
