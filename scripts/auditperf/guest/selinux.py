"""The SELinux policy of guests, which is that of the scenarios."""

from functools import cache as memoize
from pathlib import Path

from auditperf.core import cache, data, proc
from auditperf.guest import programs

LOAD_POLICY = """\
mount -t selinuxfs selinuxfs /sys/fs/selinux || exit
dd if=/policy of=/sys/fs/selinux/load bs=1M 2>/dev/null || exit
echo 1 >/sys/fs/selinux/enforce
"""
"""Shell that loads the file /policy, and enforces it."""


@memoize
def policy(more: str = "") -> Path:
    source = (data.SELFTESTS / "audit_records/policy.conf").read_text() + more

    def fill(directory: Path) -> None:
        (directory / "source").write_text(source)
        options = ["-M", "-U", "allow", "-c", "30", "-o", "policy", "source"]
        proc.output([programs.find("checkpolicy"), *options], cwd=directory)

    return cache.entry("programs", f"policy-{cache.digest(source)}", fill) / "policy"
