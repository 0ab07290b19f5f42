"""The auditperf command."""

import argparse
import importlib
import locale
import pkgutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from auditperf import commands, given, options
from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.guest import audit
from auditperf.source import plan


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="auditperf", description=sys.modules["auditperf"].__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    names = {m.name.replace("_", "-"): m.name for m in pkgutil.iter_modules(commands.__path__)}
    # Some commands import scipy and matplotlib, so load only the one that was asked for.
    for name in [name for name in names if name in arguments[:1]] or names:
        command = importlib.import_module(f"{commands.__name__}.{names[name]}")
        description = command.__doc__ or ""
        subparser = subparsers.add_parser(
            name, help=description.partition("\n")[0], description=description
        )
        subparser.set_defaults(handler=command.run)
        command.configure(subparser)
    return parser


def _ignore_locale() -> None:
    """Files are UTF-8 on every host, and a terminal that lacks a character gets an escape."""
    with suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")


def _settle_base(args: argparse.Namespace) -> None:
    """With --source and no --base, steps and labels are those of the base that fits the tree."""
    if isinstance(getattr(args, "base", None), options.Unchosen) and vars(args).get("source"):
        tree = args.source if args.source.is_dir() else given.source(args).path
        args.base = plan.best(tree, "index").base


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    _ignore_locale()
    # Unwind on these as on Ctrl-C, so that no build or guest outlives us.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        args = _parser(arguments).parse_args(arguments)
        _settle_base(args)
        audit.choose(getattr(args, "audit", None), this_host=getattr(args, "this_host", False))
        status: int = args.handler(args)
    except (Error, OSError) as failure:
        ui.say(f"auditperf: error: {failure}")
        return 1
    except KeyboardInterrupt:
        ui.say("auditperf: interrupted; run the same command to resume")
        return 130
    return status
