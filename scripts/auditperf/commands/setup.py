"""Name the packages that this machine lacks, or install them on Debian.

It never installs auditd: the guest's copy is unpacked into the cache.
"""

from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import hostcheck

_ALWAYS = ("build", "guest", "patch", "git")
_OPTIONAL = {name: use for name, use in hostcheck.GROUPS.items() if name not in _ALWAYS}


class Request(options.Request):
    install: bool = option(False, help="with apt, and sudo unless root")
    dev: bool = option(False, help="also what tests and linters need")
    with_: list[str] | None = option(
        dest="with_",
        action="append",
        choices=[*_OPTIONAL, "all"],
        metavar="GROUP",
        help="also: " + ", ".join(f"{name} ({use})" for name, use in _OPTIONAL.items()) + ", all",
    )


def run(request: Request) -> int:
    groups = [*_ALWAYS, *(request.with_ or ())]
    if request.dev:
        groups += ["dev", "check", "analyze"]
    if "all" in groups:
        groups = list(hostcheck.GROUPS)
    if request.install:
        hostcheck.install(*groups)
    hostcheck.require(*groups)
    return 0
