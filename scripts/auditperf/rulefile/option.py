"""How every command takes a user's rule file."""

import argparse
from pathlib import Path

from auditperf import ui
from auditperf.rulefile import guesses, host, reader
from auditperf.rulefile.reader import RuleSet


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--this-host",
        action="store_true",
        help="the rules are this machine's own: look up their paths and accounts, and do not guess",
    )


def given(path: Path, args: argparse.Namespace) -> RuleSet:
    """Read `path`, and warn of all that had to be guessed."""
    rules = reader.read(path)
    if args.this_host:
        rules = host.looked_up(rules)
    made = list(guesses.made(rules))
    for guess in made:
        ui.warn(f"guessed: {guess.text}")
    if made and not args.this_host:
        ui.say("if these are this machine's own rules, --this-host looks that up")
    return rules
