"""What a guest is asked to do, the initramfs that carries it there, and what comes back."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from auditperf.core import proc
from auditperf.kernel.guest import audit, programs
from auditperf.kernel.guest.programs import Program
from auditperf.kernel.kconfig import Profile

_DIRECTORIES = ("dev", "etc", "out", "proc", "root", "run", "sys", "tmp", "usr/bin", "var/log")


@dataclass(frozen=True)
class Job:
    """A shell script to run as root. Whatever it writes under /out is kept.

    Audit starts disabled unless `cmdline` has audit=1.
    """

    script: str
    files: Mapping[str, Path | Program | bytes] = field(default_factory=dict)
    """Files and directories, by their absolute path in the guest."""
    programs: Sequence[Path | Program] = ()
    """For the guest's PATH. Their shared libraries come along. A Path is this machine's own."""
    cmdline: Sequence[str] = ()
    cpus: int = 1
    memory_mb: int = 256
    timeout: float = 300
    check: bool = True
    """Whether a non-zero exit status is an error. A kernel splat always is."""
    audit_tools: Sequence[str] = ()
    """Such as auditctl, also for the PATH. The kernel's profile says of which release."""


@dataclass(frozen=True)
class Outcome:
    """A finished job. `path` holds console.log and out/."""

    path: Path

    @property
    def out(self) -> Path:
        return self.path / "out"

    @property
    def status(self) -> int:
        return int((self.out / "status").read_text())

    def read(self, name: str = "stdout") -> str:
        return (self.out / name).read_text(errors="replace")


def guest_files(job: Job, profile: Profile) -> dict[str, Path | bytes]:
    """Every file that `job` brings into the guest."""
    arch = profile.arch
    busybox = programs.packaged("busybox", "busybox-static").path(arch)
    files: dict[str, Path | bytes] = {
        "/init": Path(__file__).with_name("init.sh"),
        "/job.sh": job.script.encode(),
        "/bin/busybox": busybox,
        "/etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n",
        "/etc/group": b"root:x:0:\n",
        **programs.libraries(busybox),
    }
    tools = [audit.tool(name, profile.audit, arch) for name in job.audit_tools]
    for each in job.programs:
        if isinstance(each, Path):
            arch.require_native(f"this measurement runs this machine's own {each.name}")
        tools.append(each if isinstance(each, Path) else each.path(arch))
    for program in tools:
        files[f"/usr/local/bin/{program.name}"] = program
        files.update(programs.libraries(program))
    for name, content in job.files.items():
        files[name] = content.path(arch) if isinstance(content, Program) else content
    return files


def write_initramfs(archive: Path, job: Job, profile: Profile, machine_script: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for name in _DIRECTORIES:
            (root / name).mkdir(parents=True)
        files = guest_files(job, profile) | {"/machine.sh": machine_script.encode()}
        for name, content in files.items():
            target = root / name.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                target.write_bytes(content)
            elif content.is_dir():
                shutil.copytree(content, target, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy(content, target)
        (root / "init").chmod(0o755)
        # Modes and order must not depend on the caller's umask or file system.
        pack = 'chmod -R u+w,go=u-w . && find . | sort | cpio -o -H newc -R 0:0 --quiet >"$1"'
        proc.output(["sh", "-c", pack, "sh", archive.resolve()], cwd=root)
