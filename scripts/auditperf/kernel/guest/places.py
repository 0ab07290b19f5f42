"""Where the measured files are, and the rest of what makes a guest like production."""

import os
from dataclasses import replace
from pathlib import Path

from auditperf.core import cache, proc
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import programs, selftest
from auditperf.kernel.guest.job import Job
from auditperf.kernel.kconfig import Profile

# Rule files often watch /tmp. The names are as long as each other, so lookups cost the same.
OUTSIDE, WATCHED, GUARDED = "/outside", "/watched", "/guarded"
TMPFS, FUSE, XFS, BTRFS, OVERLAY = "/inmemfs", "/viafuse", "/xfsdisk", "/btrdisk", "/overlay"
LAYERED = "/layered"
"""An overlay on tmpfs, with its layers beside it."""
TREE = "/tree"
"""The files of whole programs. They and auditd's log are on XFS, as on most audited hosts."""
_USUAL = (OUTSIDE, WATCHED, GUARDED)
_LABELS = "genfscon fuse / system_u:object_r:file_t:s0\n"
XATTR_LABELS = "".join(
    f"fs_use_xattr {name} system_u:object_r:file_t:s0;\n"
    for name in ("ext4", "xfs", "btrfs", "overlay")
)
# With relatime, the cost of a read would depend on how soon after its making the file was read.
_DISKS = f"""\
attach() {{
	device=$(losetup -f) && losetup $device /$1.image && mkdir $2 &&
		mount -t $1 -o noatime $device $2 || exit
}}
overlay() {{
	mkdir -p $1/lower $1/upper $1/work $2 &&
		mount -t overlay -o noatime,lowerdir=$1/lower,upperdir=$1/upper,workdir=$1/work o $2 || exit
}}
attach ext4 /ext4
mkdir {TMPFS} && mount -t tmpfs tmpfs {TMPFS} || exit
for place in {" ".join(_USUAL)}; do
	cp -a $place /ext4 && mount --bind /ext4$place $place || exit
done
"""
# Attributes and names are cached, so that a stat needs no request unless audit makes one.
_CACHED = "attr_timeout=9999,entry_timeout=9999"
_ON_DEMAND = {
    FUSE: f"mkdir {FUSE} /served && bindfs -s -o {_CACHED} /served {FUSE} || exit\n",
    XFS: f"attach xfs {XFS}\n",
    BTRFS: f"attach btrfs {BTRFS}\n",
    # A container's files are mostly those of its image.
    OVERLAY: f"mkdir -p {XFS}/lower/audit_probe; : >{XFS}/lower/audit_probe/file\n"
    f"overlay {XFS} {OVERLAY}\n",
    TREE: f"for place in {TREE} /var/log/audit; do\n"
    f"\tmkdir -p $place && cp -a $place {XFS} && mount --bind {XFS}/${{place##*/}} $place || exit\n"
    "done\n",
    LAYERED: f"mkdir {LAYERED} && mount -t tmpfs tmpfs {LAYERED} || exit\n"
    f"overlay {LAYERED} {LAYERED}/merged\n",
}
# The program, its package, and its options for a small file system that Linux 5.4 can mount.
_MKFS = {
    "ext4": (
        "mke2fs",
        "e2fsprogs",
        "-t ext4 -b 4096 -I 256 -N 4096 -E lazy_itable_init=0,lazy_journal_init=0 "
        "-O ^metadata_csum_seed",
    ),
    "xfs": ("mkfs.xfs", "xfsprogs", ""),
    "btrfs": ("mkfs.btrfs", "btrfs-progs", "--mixed"),
}
DISKS = tuple(_MKFS)
# Without these, mkfs.xfs refuses to make less than 300 MB.
_SMALL_XFS = {"TEST_DIR": "1", "TEST_DEV": "1", "QA_CHECK_FS": "1"}
_NEW_IN_XFS = ("-m bigtime", "-m inobtcount", "-i nrext64", "-i exchange", "-n parent")


def image(kind: str, megabytes: int = 16) -> Path:
    """An empty file system of one of the DISKS."""

    def fill(directory: Path) -> None:
        name, package, options = _MKFS[kind]
        mkfs = programs.find(name, package)
        search = {str(library.parent) for library in programs.libraries(mkfs).values()}
        env = _SMALL_XFS | {"LD_LIBRARY_PATH": os.pathsep.join(sorted(search))}
        with (directory / "image").open("wb") as file:
            file.truncate(megabytes << 20)
        if kind == "xfs":
            defaults = proc.output([mkfs, "-N", directory / "image"], env=env)
            options = " ".join(f"{new}=0" for new in _NEW_IN_XFS if f"{new[3:]}=1" in defaults)
        proc.output([mkfs, "-q", *options.split(), directory / "image"], env=env)

    return cache.entry("programs", f"{kind}-{megabytes}", fill) / "image"


def has_disks(profile: Profile) -> bool:
    """Whether it is a measured profile whose files are on real file systems."""
    return {"files", "bench"} <= set(profile.fragments)


def staged(kernel: Kernel, job: Job) -> Job:
    """`job`, once the directories are there. Some are mounted only if its script names them."""
    script = f"ip link set lo up\nmkdir -p {' '.join(_USUAL)}\n"
    if not has_disks(kernel.profile):
        return replace(job, script=script + job.script)
    named = job.script + XFS * (OVERLAY in job.script or TREE in job.script)
    mounts = _DISKS + "".join(shell for place, shell in _ON_DEMAND.items() if place in named)
    files = {f"/{kind}.image": image(kind) for kind in DISKS if f"attach {kind} " in mounts}
    if TREE in named:
        files["/xfs.image"] = image("xfs", 64)
    if "selinux" in kernel.profile.fragments and kernel.security_module == "SELinux":
        files["/policy"] = selftest.selinux_policy(XATTR_LABELS + _LABELS)
        script += selftest.LOAD_POLICY
    return replace(
        job,
        script=script + mounts + job.script,
        files={**files, **job.files},
        programs=[*job.programs, *([programs.packaged("bindfs")] if FUSE in named else [])],
        # With one CPU the kernel would take the lock prefixes out of its code.
        cmdline=["noreplace-smp", *job.cmdline],
    )
