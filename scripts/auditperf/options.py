"""Every command-line option that several commands share. given.py acts on them."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from auditperf.guest import audit
from auditperf.measure.setting import DEFAULT_BOOTS
from auditperf.source import sources

UNSET_UID = 2**32 - 1
MEASURED = ("bench", "production")
Parser = argparse.ArgumentParser


class Unchosen(str):
    """A default, as opposed to the same text given by the user."""


DEFAULT_BASE = Unchosen(sources.DEFAULT_BASE)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def whole(limit: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not (text.isascii() and text.isdecimal()) or int(text) > limit:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {limit:,}")
        return int(text)

    return number


login_uid = whole(UNSET_UID - 1)


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text}: no such file")
    return Path(text).resolve()


def add_base(parser: Parser) -> None:
    parser.add_argument(
        "--base",
        choices=sources.bases(),
        default=DEFAULT_BASE,
        help="the kernel version whose patches to use "
        "(default: %(default)s, or the best fit for --source)",
    )
    parser.add_argument(
        "--source", type=Path, metavar="PATH", help="your own tarball or tree, which is only read"
    )


def add_build(parser: Parser) -> None:
    add_base(parser)
    parser.add_argument(
        "--config", type=existing_file, metavar="FILE", help="your own x86-64 .config to start from"
    )
    parser.add_argument("--cc", default="gcc", help="the compiler (default: %(default)s)")


def add_guest(parser: Parser) -> None:
    """For a command that builds a kernel, boots it, and may load the user's rules there."""
    add_build(parser)
    parser.add_argument(
        "--audit",
        choices=audit.CHOICES,
        help="the guest's auditctl and auditd: Debian's of that version, or this machine's own "
        "(default: host with --this-host or with no Debian mirror, and otherwise 4, which is 4.0)",
    )
    parser.add_argument(
        "--this-host",
        action="store_true",
        help="the rules are this machine's own: use its auditctl, and look up its architecture, "
        "paths and accounts",
    )


def add_profile(parser: Parser, default: str, choices: Sequence[str] = MEASURED) -> None:
    """`default` is one of `choices`, or words for a default that the command works out."""
    parser.add_argument(
        "--profile",
        choices=choices,
        default=Unchosen(default) if default in choices else None,
        help=f"the kind of kernel (default: {default})",
    )


def add_step(parser: Parser) -> None:
    parser.add_argument(
        "--step", default="baseline", help="baseline, SERIES or SERIES/N (default: %(default)s)"
    )


def add_series(parser: Parser, default: str = "tuning index") -> None:
    text = f"names, directories, or SERIES/N for one step (default: {default})"
    parser.add_argument("--series", nargs="+", action="extend", help=text)


def add_loginuid(parser: Parser, text: str = "the measured task's login uid") -> None:
    parser.add_argument("--loginuid", type=login_uid, metavar="UID", help=text)


def add_boots(parser: Parser, default: int = DEFAULT_BOOTS) -> None:
    text = f"timed boots for each step (default: {default})"
    parser.add_argument("--boots", type=positive, metavar="N", help=text)
    parser.set_defaults(usual_boots=default)


def add_out(parser: Parser, default: str = "in the cache") -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"where to write (default: {default})"
    )
