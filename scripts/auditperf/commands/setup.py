"""Name the packages that this machine lacks, or install them on Debian.

It never installs auditd: the guest's copy is unpacked into the cache.
"""

import argparse

from auditperf.core import hostcheck

_ALWAYS = ("build", "guest", "patch", "git")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--install", action="store_true", help="with apt, and sudo unless root")
    parser.add_argument("--dev", action="store_true", help="also what tests and linters need")
    optional = {name: use for name, use in hostcheck.GROUPS.items() if name not in _ALWAYS}
    parser.add_argument(
        "--with",
        dest="groups",
        action="append",
        default=[],
        choices=[*optional, "all"],
        metavar="GROUP",
        help="also: " + ", ".join(f"{name} ({use})" for name, use in optional.items()) + ", all",
    )


def run(args: argparse.Namespace) -> int:
    groups = [*_ALWAYS, *args.groups, *["dev", "check", "analyze"] * args.dev]
    if "all" in groups:
        groups = list(hostcheck.GROUPS)
    if args.install:
        hostcheck.install(*groups)
    hostcheck.require(*groups)
    return 0
