"""Where the measured files are, and the rest of what makes a guest like production."""

from dataclasses import replace
from pathlib import Path

from auditperf.core import cache, proc
from auditperf.kernel import kconfig
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import programs, selftest
from auditperf.kernel.guest.job import Job

# Rule files often watch /tmp. The names are as long as each other, so lookups cost the same.
OUTSIDE, WATCHED, GUARDED = "/outside", "/watched", "/guarded"
TMPFS, FUSE = "/inmemfs", "/viafuse"
TREE = "/tree"
_USUAL = (OUTSIDE, WATCHED, GUARDED, TREE)
_LABELS = """\
fs_use_xattr ext4 system_u:object_r:file_t:s0;
genfscon fuse / system_u:object_r:file_t:s0
"""
# With relatime, the cost of a read would depend on how soon after its making the file was read.
_PRODUCTION = f"""\
{selftest.LOAD_POLICY}mkdir /ext4 {TMPFS} && losetup /dev/loop0 /ext4.image || exit
mount -t ext4 -o noatime /dev/loop0 /ext4 || exit
mount -t tmpfs tmpfs {TMPFS} || exit
for place in {" ".join(_USUAL)}; do
	cp -a $place /ext4 && mount --bind /ext4$place $place || exit
done
"""
# Attributes and names are cached, so that a stat needs no request unless audit makes one.
_CACHED = "attr_timeout=9999,entry_timeout=9999"
_MOUNT_FUSE = f"mkdir {FUSE} /served && bindfs -s -o {_CACHED} /served {FUSE} || exit\n"


def ext4_image() -> Path:
    """An empty file system."""

    def fill(directory: Path) -> None:
        options = ["-q", "-t", "ext4", "-b", "4096", "-I", "256", "-N", "4096"]
        options += ["-E", "lazy_itable_init=0,lazy_journal_init=0", "-O", "^metadata_csum_seed"]
        proc.output([programs.find("mke2fs", "e2fsprogs"), *options, directory / "image", "16M"])

    return cache.entry("programs", "ext4", fill) / "image"


def staged(kernel: Kernel, job: Job) -> Job:
    """`job`, once the directories are there. It gets FUSE if its script names that place."""
    script = f"ip link set lo up\nmkdir -p {' '.join(_USUAL)}\n"
    if kconfig.PRODUCTION.name not in kernel.profile.fragments:
        return replace(job, script=script + job.script)
    fuse = FUSE in job.script
    return replace(
        job,
        script=script + _PRODUCTION + _MOUNT_FUSE * fuse + job.script,
        files={
            "/policy": selftest.selinux_policy(_LABELS),
            "/ext4.image": ext4_image(),
            **job.files,
        },
        programs=[*job.programs, *([programs.find("bindfs")] if fuse else [])],
        # With one CPU the kernel would take the lock prefixes out of its code.
        cmdline=["noreplace-smp", *job.cmdline],
    )
