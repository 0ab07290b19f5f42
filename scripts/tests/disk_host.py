"""A stand-in for a bench host: a QEMU machine with a disk, GRUB and Debian's own kernels."""

import re
import shutil
import struct

from auditperf.core import cache, proc
from auditperf.core.arch import X86_64
from auditperf.kernel.guest import programs, qemu

SECTOR, PARTITION_START, PARTITION_SECTORS = 512, 2048, 600_000
CMDLINE = (
    "console=ttyS0 quiet rw panic=-1 reboot=t cryptomgr.notests"
    # On a busy host the guest would calibrate its clock wrongly.
    " tsc=reliable tsc_early_khz=2000000 no_timer_check"
)
ROOT = "root=/dev/nvme0n1p1 rootwait"
# As grub-mkconfig writes it, with GRUB_DEFAULT=saved.
GRUB_HEADER = """\
load_env
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
   set next_entry=
   save_env next_entry
else
   set default="${saved_entry}"
fi
menuentry_id_option="--id"
export menuentry_id_option
set timeout=0
"""


def unpack(package):
    """Only `package` itself. A kernel's dependencies are of no use here."""

    def fill(root):
        proc.output(["apt-get", "download", package], cwd=root)
        (deb,) = root.glob("*.deb")
        only = "dpkg-deb --fsys-tarfile $1 | tar -x --exclude='*/lib/modules'"
        proc.output(["sh", "-c", only, "sh", deb.name], cwd=root)
        deb.unlink()

    return cache.entry("test-packages", package, fill)


def cloud_kernels():
    """Two kernels with different releases, and NVMe and ext4 built in."""
    pattern = r"^linux-image-[0-9.]+-[0-9]+-cloud-amd64-unsigned$"
    listing = proc.output(["apt-cache", "search", "--names-only", pattern])
    packages = sorted(re.findall(r"^\S+", listing, re.M))[-2:]
    assert len(packages) == 2, "the mirror has fewer than two cloud kernels"
    images = [next(unpack(package).glob("boot/vmlinuz-*")) for package in packages]
    return {image.name.removeprefix("vmlinuz-"): image for image in images}


def put(root, name, content, mode=0o755):
    target = root / name.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    target.write_bytes(content.encode() if isinstance(content, str) else content.read_bytes())
    target.chmod(mode)


def put_program(root, name, program):
    put(root, name, program)
    for path, library in programs.libraries(program).items():
        put(root, path, library)


def make_root(root, kernels, broken):
    """The first of `kernels` is the default. The release `broken` finds no root and panics."""
    for name in ("dev", "proc", "sys", "run", "tmp", "bin", "sbin", "out", "var/lib"):
        (root / name).mkdir(parents=True)
    put_program(root, "/bin/busybox", programs.find("busybox"))
    for applet in set(proc.output([programs.find("busybox"), "--list"]).split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    put_program(root, "/bin/sh", programs.find("dash"))
    put_program(root, "/usr/bin/perf", programs.find("perf"))
    put_program(root, "/usr/sbin/kexec", programs.find("kexec", "kexec-tools"))
    put_program(root, "/usr/bin/grub-editenv", programs.find("grub-editenv", "grub-common"))
    put_program(root, "/usr/sbin/grub-probe", programs.find("grub-probe", "grub-common"))
    put(root, "/usr/sbin/grub-reboot", unpack("grub2-common") / "usr/sbin/grub-reboot")
    library = "usr/share/grub/grub-mkconfig_lib"
    put(root, library, unpack("grub-common") / library)
    put(root, "/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n", 0o644)

    entries = ""
    for release, image in {**kernels, broken: next(iter(kernels.values()))}.items():
        put(root, f"/boot/vmlinuz-{release}", image)
        where = "root=/dev/none" if release == broken else ROOT
        entries += f"\tmenuentry 'Linux {release}' $menuentry_id_option 'id-{release}' {{\n"
        entries += f"\t\tlinux\t/boot/vmlinuz-{release} {where} {CMDLINE}\n\t}}\n"
    menu = f"submenu 'Advanced options' $menuentry_id_option 'advanced' {{\n{entries}}}\n"
    put(root, "/boot/grub/grub.cfg", GRUB_HEADER + menu)
    settings = f"# GRUB Environment Block\nsaved_entry=advanced>id-{next(iter(kernels))}\n"
    put(root, "/boot/grub/grubenv", settings.ljust(1024, "#"))


def make_disk(disk, root):
    modules = unpack("grub-pc-bin") / "usr/lib/grub/i386-pc"
    core, mkimage = disk.with_name("core.img"), programs.find("grub-mkimage", "grub-common")
    wanted = ("biosdisk", "part_msdos", "ext2", "normal", "linux", "loadenv", "test")
    prefix = "(hd0,msdos1)/boot/grub"
    proc.output([mkimage, "-d", modules, "-O", "i386-pc", "-p", prefix, "-o", core, *wanted])
    partition = struct.pack("<B3xB3xII", 0x80, 0x83, PARTITION_START, PARTITION_SECTORS)
    boot = (modules / "boot.img").read_bytes()[:446] + partition.ljust(64, b"\0") + b"\x55\xaa"
    with disk.open("wb") as file:
        file.write(boot + core.read_bytes())
        file.truncate((PARTITION_START + PARTITION_SECTORS) * SECTOR)
    options = ["-q", "-F", "-t", "ext4", "-b", "4096", "-E", f"offset={PARTITION_START * SECTOR}"]
    size = f"{PARTITION_SECTORS // 2}k"
    proc.output([programs.find("mke2fs", "e2fsprogs"), *options, "-d", root, disk, size])
    shutil.rmtree(root)


def power_on(disk, timeout):
    """Run the machine, through all its reboots, until it powers itself off."""
    command = [
        *(qemu.program(), "-nodefaults", "-accel", "tcg", "-cpu", X86_64.cpu),
        *("-m", "384", "-display", "none"),
        *("-serial", "stdio", "-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe"),
        *("-device", "nvme,drive=disk,serial=1,bootindex=0"),
    ]
    console = disk.with_name("console.log")
    with console.open("wb") as log, proc.spawn(command, log) as machine:
        machine.wait(timeout)
    return console.read_text(errors="replace")


def copy_out(disk, paths, into):
    for path in paths:
        image = f"{disk}?offset={PARTITION_START * SECTOR}"
        proc.output([programs.find("debugfs", "e2fsprogs"), "-R", f"rdump {path} {into}", image])
