"""Runs part of a measured job under a real auditd."""

from dataclasses import replace

from auditperf.guest.job import Job
from auditperf.measure.workload import DIRECTORY

LOG = "/var/log/audit/audit.log"
# auditd returns once it is ready. It drops what it has not read when told to stop, so it first gets
# a second, which is 10^9 instructions. In these guests it can leave its pid file behind.
_SCRIPT = """\
mkdir -p /var/log/audit; ln -sf /run /var/run; rm -f /var/log/audit/*; auditd -s nochange
auditctl -b 8192 -a always,exit {rule} >/dev/null
{script}auditctl -d always,exit {rule}
sleep 1; while killall -q auditd; do sleep 1; done; rm -f /run/auditd.pid
"""


def around(rule: str, script: str) -> str:
    """`script`, with auditd running and one more exit rule."""
    return _SCRIPT.format(rule=rule, script=script)


def equip(job: Job) -> Job:
    return replace(
        job,
        files={"/etc/audit/auditd.conf": DIRECTORY / "auditd.conf", **job.files},
        audit_tools=[*job.audit_tools, "auditd", "auditctl"],
    )
