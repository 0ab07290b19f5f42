"""Command-line options that several commands share."""

import argparse
from dataclasses import replace
from pathlib import Path

from auditperf import cache, sources
from auditperf.kconfig import Profile
from auditperf.sources import Source


class Unchosen(str):
    """A default, as opposed to the same text given by the user."""


DEFAULT_BASE = Unchosen("5.10")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text}: no such file")
    return Path(text).resolve()


def add_base(parser: argparse.ArgumentParser) -> None:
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


def add_build(parser: argparse.ArgumentParser) -> None:
    add_base(parser)
    parser.add_argument(
        "--config", type=existing_file, metavar="FILE", help="your own x86-64 .config to start from"
    )
    parser.add_argument("--cc", default="gcc", help="the compiler (default: %(default)s)")


def source(args: argparse.Namespace, *, refresh: bool = False) -> Source:
    # A command with a compiler will build. Refuse now, and not after unpacking a tree.
    if "cc" in args:
        cache.check_for_kbuild()
    return sources.get(args.base, args.source, refresh=refresh)


def profile(args: argparse.Namespace, kind: Profile) -> Profile:
    """`kind` with the user's compiler and config. An x86 config does not describe UML."""
    return replace(kind, compiler=args.cc, user_config=None if kind.arch == "um" else args.config)
