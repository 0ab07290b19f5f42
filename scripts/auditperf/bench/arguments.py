"""Options that `bench` and `explain` share."""

import argparse
import shlex
from collections.abc import Callable
from pathlib import Path

from auditperf import hostcheck, options, rulefile
from auditperf.bench import suites
from auditperf.bench.lineup import Builder
from auditperf.rulefile import silence

_UNSET_UID = 2**32 - 1


def whole(limit: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not (text.isascii() and text.isdecimal()) or int(text) > limit:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {limit:,}")
        return int(text)

    return number


login_uid = whole(_UNSET_UID - 1)


def rule_set(path: Path, args: argparse.Namespace, *, forks: bool = False) -> rulefile.RuleSet:
    """The rules to measure under. `forks` if what is measured starts more processes."""
    rules = rulefile.given(path, args)
    loginuid: int | None = getattr(args, "loginuid", None)
    loginuids = [loginuid]
    if "rulesets" in (getattr(args, "suite", None) or ()):
        loginuids = [None, suites.LOGINUID if loginuid is None else loginuid]
    silence.check_tasks(rules, loginuids, forks=forks)
    silence.check_records(rules, loginuids)
    return rules


def builder(args: argparse.Namespace) -> Builder:
    hostcheck.require("build", "guest", *(["config"] if args.config else []))
    return Builder(options.source(args), args.cc, args.config)


def command(start: list[str], args: argparse.Namespace, recorded: list[str]) -> str:
    """The command for a stored result. Of a path it keeps only the last part."""
    words = ["auditperf", *start]
    for option in ["base", "source", "config", "cc", *recorded]:
        value = getattr(args, option)
        if value is None or value is False or value == [] or (option, value) == ("cc", "gcc"):
            continue
        words.append(f"--{option.replace('_', '-')}")
        if value is not True:
            words += map(_short, value if isinstance(value, list) else [value])
    if getattr(args, "this_host", False):
        words.append("--this-host")
    return shlex.join(words)


def _short(value: object) -> str:
    path = Path(str(value))
    is_step = isinstance(value, str) and path.name.isdecimal()
    return "/".join(path.absolute().parts[-2 if is_step else -1 :])
