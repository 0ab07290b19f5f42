"""The auditperf command."""

import argparse
import importlib
import pkgutil
import signal
import sys
from collections.abc import Sequence

from auditperf import commands, ui
from auditperf.errors import Error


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


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    # Unwind on these as on Ctrl-C, so that no build or guest outlives us.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        args = _parser(arguments).parse_args(arguments)
        status: int = args.handler(args)
    except (Error, OSError) as failure:
        ui.say(f"auditperf: error: {failure}")
        return 1
    except KeyboardInterrupt:
        ui.say("auditperf: interrupted; run the same command to resume")
        return 130
    return status
