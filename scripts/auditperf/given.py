"""Turns the shared options, as the user gave them, into what the stages take."""

import argparse
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from auditperf.build import kconfig
from auditperf.build.kernel import Builder
from auditperf.core import cache, hostcheck, ui
from auditperf.guest import audit
from auditperf.measure.lineup import Lineup
from auditperf.measure.setting import Setting
from auditperf.options import Unchosen
from auditperf.rulefile import RuleSet, host, names, silence
from auditperf.source import sources
from auditperf.source.sources import Source

Arguments = argparse.Namespace


def source(args: Arguments, *, refresh: bool = False) -> Source:
    # A command with a compiler will build. Refuse now, and not after unpacking a tree.
    if "cc" in args:
        cache.check_for_kbuild()
    return sources.get(args.base, args.source, refresh=refresh)


def builder(args: Arguments, *, refresh: bool = False) -> Builder:
    hostcheck.require("build", *["guest"] * ("audit" in args), *["config"] * bool(args.config))
    return Builder(source(args, refresh=refresh), args.cc, args.config, vars(args).get("audit"))


def setting(args: Arguments, lineup: Lineup, kind: str, command: str) -> Setting:
    boots = (args.boots or args.usual_boots) if "boots" in args else 1
    fresh = getattr(args, "fresh", False)
    return Setting(builder(args), lineup, kconfig.PROFILES[kind], boots, fresh, command)


def out(args: Arguments, name: str) -> Path:
    directory: Path = args.out or cache.area("reports") / name
    directory.mkdir(parents=True, exist_ok=True)
    # Find out now, and not after the builds, if it is not writable.
    tempfile.TemporaryFile(dir=directory).close()
    return directory


def rules(path: Path, args: Arguments) -> RuleSet:
    """Read `path`, and warn of all that a host would misread and all that had to be guessed."""
    found = host.read(path, audit.stated(args.audit), this_host=args.this_host)
    made = list(names.guesses(found))
    for guess in made:
        ui.warn(f"guessed: {guess.text}")
    if made and not args.this_host:
        ui.say("if these are this machine's own rules, --this-host looks that up")
    return found


def measurable(
    path: Path, args: Arguments, loginuids: Sequence[int | None], *, forks: bool = False
) -> RuleSet:
    """Rules to measure under. `forks` if what is measured starts more processes."""
    found = rules(path, args)
    silence.check_tasks(found, loginuids, forks=forks)
    silence.check_records(found, loginuids)
    return found


def command(start: list[str], args: Arguments, recorded: Sequence[str]) -> str:
    """The command for a stored result. Of a path it keeps only the last part."""
    words = ["auditperf", *start]
    for option in ["base", "source", "config", "cc", "profile", "audit", *recorded, "this_host"]:
        value = getattr(args, option)
        default = isinstance(value, Unchosen) and option != "base"
        if default or value is None or value is False or (option, value) == ("cc", "gcc"):
            continue
        words.append(f"--{option.replace('_', '-')}")
        if value is not True:
            words += map(_short, value if isinstance(value, list) else [value])
    return shlex.join(words)


def _short(value: object) -> str:
    path = Path(str(value))
    is_step = isinstance(value, str) and path.name.isdecimal() and "/" in value
    return "/".join(path.absolute().parts[-2 if is_step else -1 :])
