"""Packs a job, busybox and the job's programs into an initramfs."""

import shutil
import tempfile
from pathlib import Path

from auditperf.core import proc
from auditperf.guest import programs
from auditperf.guest.job import Job

_DIRECTORIES = ("dev", "etc", "out", "proc", "root", "run", "sys", "tmp", "usr/bin", "var/log")


def contents(job: Job) -> dict[str, Path | bytes]:
    """Every file that `job` brings into the guest."""
    busybox = programs.find("busybox")
    files: dict[str, Path | bytes] = {
        "/init": Path(__file__).with_name("init.sh"),
        "/job.sh": job.script.encode(),
        "/bin/busybox": busybox,
        "/etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n",
        "/etc/group": b"root:x:0:\n",
        **programs.libraries(busybox),
    }
    for program in job.programs:
        files[f"/usr/local/bin/{program.name}"] = program
        files.update(programs.libraries(program))
    return files | dict(job.files)


def write(archive: Path, job: Job, machine_script: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for name in _DIRECTORIES:
            (root / name).mkdir(parents=True)
        for name, content in (contents(job) | {"/machine.sh": machine_script.encode()}).items():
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
