"""The auditperf command."""

import argparse
import importlib
import locale
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType

import auditperf
from auditperf.core import ui
from auditperf.core.errors import Error

# Each is a module of commands/, with a class `Request` and a function `run`.
_COMMANDS = {
    "Reproduce the study": ("bench", "perf-stat", "campaign", "analyze", "report"),
    "Speed up your hosts": ("apply", "verify", "package", "workloads", "setup"),
    "Understand your rules and logs": ("explain", "estimate"),
    "Work on the patches": ("edit", "save", "check", "export", "build", "run", "profile"),
}
_START = """\
Start with `auditperf bench`, which measures the study's three patches in guests, or with
`auditperf explain FILE` for your own rules. `auditperf COMMAND --help` has the options."""


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"auditperf.commands.{command.replace('-', '_')}")


def _overview() -> str:
    lines = []
    for aim, commands in _COMMANDS.items():
        lines.append(f"{aim}:")
        lines += (f"  {name:10} {str(_module(name).__doc__).splitlines()[0]}" for name in commands)
        lines.append("")
    return "\n".join([*lines, _START])


def _parse(arguments: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    commands = [name for group in _COMMANDS.values() for name in group]
    parser = argparse.ArgumentParser(
        prog="auditperf",
        description=auditperf.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {auditperf.__version__}")
    parser.add_argument("command", choices=commands, metavar="COMMAND", help="one of those below")
    # Some commands import scipy and matplotlib, so the rest are loaded only for the overview.
    if {"-h", "--help"} & set(arguments[:1]):
        parser.epilog = _overview()
    name = parser.parse_args(arguments[:1]).command
    command = _module(name)
    parser = argparse.ArgumentParser(prog=f"auditperf {name}", description=command.__doc__)
    command.Request.declare(parser)
    return command, parser.parse_args(arguments[1:])


def _ignore_locale() -> None:
    """Files are UTF-8 on every host, and a terminal that lacks a character gets an escape."""
    with suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    _ignore_locale()
    # Unwind on these as on Ctrl-C, so that no build or guest outlives us.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        command, args = _parse(arguments)
        status: int = command.run(command.Request(**vars(args)).settled())
    except (Error, OSError) as failure:
        ui.say(f"auditperf: error: {failure}")
        return 1
    except KeyboardInterrupt:
        ui.say("auditperf: interrupted; run the same command to resume")
        return 130
    return status
