"""A command's request, whose fields are its options, and the options that commands share."""

import argparse
import dataclasses
import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

from auditperf.bench import plugin
from auditperf.bench.profile import PLAIN
from auditperf.bench.result import STUDY_RULES
from auditperf.core import cache, hostcheck, ui
from auditperf.core.arch import ARCHES, X86_64, Arch
from auditperf.core.errors import Error
from auditperf.kernel import auditd, build, compiling, kconfig
from auditperf.kernel.build import Builder
from auditperf.kernel.guest import audit
from auditperf.rulefile import RuleSet, host, names, reader, silence
from auditperf.series import catalog, plan, sources
from auditperf.series.fitting import Files
from auditperf.series.sources import Source

UNSET_UID = 2**32 - 1
_TRIAL = "compiling what the series touches, and comparing symbol CRCs"
MEASURED_PROFILES = ("bench", "smp", "production")


class Unchosen(str):
    """A default, as opposed to the same text given by the user."""


def option(default: object = None, **keywords: Any) -> Any:
    """A field of a request. A default of False makes a flag.

    The keywords are add_argument()'s, and `positional`, `short` for a second spelling,
    `heading` to stand under in the help, and `exclusive`, which names a group whose options cannot
    be given together. The first of those may be `required` for the whole group.
    """
    if default is False:
        keywords["action"] = "store_true"
    return dataclasses.field(default=default, metadata=keywords)


def many(**keywords: Any) -> Any:
    """An option that takes several values, and may be repeated."""
    return option(nargs="+", action="extend", **keywords)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Request:
    """What the user asked of a command. The field `dry_run` is the option --dry-run."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True)

    @classmethod
    def declare(cls, parser: argparse.ArgumentParser) -> None:
        groups = {}
        headings: dict[str | None, Any] = {None: parser}
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            keywords = dict(field.metadata)
            names = [field.name]
            if not keywords.pop("positional", False):
                names = [f"--{field.name.rstrip('_').replace('_', '-')}"]
                keywords["dest"] = field.name
            if "short" in keywords:
                names.insert(0, keywords.pop("short"))
            heading, group = keywords.pop("heading", None), keywords.pop("exclusive", None)
            if heading not in headings:
                headings[heading] = parser.add_argument_group(heading)
            if group and group not in groups:
                required = keywords.pop("required", False)
                groups[group] = headings[heading].add_mutually_exclusive_group(required=required)
            container = groups.get(group, headings[heading])
            container.add_argument(*names, default=field.default, **keywords)

    def settled(self) -> Self:
        """With any default that depends on another option."""
        return self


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


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text}: no such file")
    return Path(text).resolve()


def profile_option(default: str, choices: Sequence[str] = MEASURED_PROFILES) -> Any:
    """`default` is one of `choices`, or words for a default that the command works out."""
    value = Unchosen(default) if default in choices else None
    return option(value, choices=choices, help=f"the kind of kernel (default: {default})")


def step_option() -> Any:
    return option("baseline", help="baseline, SERIES or SERIES/N (default: %(default)s)")


def series_option(default: str = "tuning index") -> Any:
    return many(help=f"names, directories, or SERIES/N for one step (default: {default})")


def loginuid_option(text: str = "the measured task's login uid") -> Any:
    return option(type=whole(UNSET_UID - 1), metavar="UID", help=text)


def boots_option(default: int) -> Any:
    return option(type=positive, metavar="N", help=f"timed boots of a step (default: {default})")


def out_option(default: str = "in the cache") -> Any:
    return option(type=Path, metavar="DIR", help=f"where to write (default: {default})")


def report_directory(chosen: Path | None, name: str) -> Path:
    directory = chosen or cache.area("reports") / name
    directory.mkdir(parents=True, exist_ok=True)
    # Find out now, and not after the builds, if it is not writable.
    tempfile.TemporaryFile(dir=directory).close()
    return directory


def check_writable(path: Path) -> None:
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise Error(f"cannot write a summary to {path}")


class TrialRequest(Request):
    """Of a command that compiles what a series touches in the user's tree."""

    config: Path | None = option(
        type=existing_file,
        metavar="FILE",
        heading=_TRIAL,
        help="compile with this config (default: the tree's .config, or defconfig)",
    )
    cc: str = option("gcc", heading=_TRIAL, help="the compiler (default: %(default)s)")
    kabi: Path | None = option(
        type=existing_file,
        metavar="FILE",
        heading=_TRIAL,
        help="the vendor's list, such as Module.kabi_x86_64 (default: the tree's)",
    )
    no_compile: bool = option(False, heading=_TRIAL, help="do neither")

    def trial(self, tree: Path, files: Files) -> compiling.Trial:
        if self.no_compile:
            return compiling.Trial("NOT COMPILED: --no-compile was given")
        if sources.is_audit_tree(tree):
            if self.config or self.kabi:
                raise Error("--config and --kabi are for a kernel")
            return compiling.Trial(auditd.try_compiling(tree, files, self.cc))
        toolchain = compiling.Toolchain(self.cc, self.config, self.kabi)
        return compiling.compile_touched(tree, files, toolchain)


class SourceRequest(Request):
    """Of a command that works on a kernel's source."""

    base: str = option(
        Unchosen(sources.DEFAULT_BASE),
        choices=sources.bases(),
        help="the kernel version whose patches to use "
        "(default: %(default)s, or the best fit for --source)",
    )
    source: Path | None = option(
        type=Path, metavar="PATH", help="your own tarball or tree, which is only read"
    )

    def kernel_source(self, *, refresh: bool = False) -> Source:
        return sources.get(self.base, self.source, refresh=refresh)

    def settled(self) -> Self:
        if not (self.source and isinstance(self.base, Unchosen)):
            return self
        tree = self.source if self.source.is_dir() else self.kernel_source().path
        return dataclasses.replace(self, base=plan.best(tree, self._leading_series()).base)

    def _leading_series(self) -> str:
        """The one that picks the base, so that the tree gets the code that `apply` gives it."""
        given = vars(self).get("series") or vars(self).get("step") or []
        names = [given] if isinstance(given, str) else given
        shipped = {catalog.StepName.parse(name).series for name in names}
        shipped &= set(catalog.names(sources.DEFAULT_BASE))
        if len(shipped) == 1:
            return shipped.pop()
        return "all" if "all" in shipped else "index"


class SeriesRequest(SourceRequest):
    """Of a command that works on a series, which may be for the kernel or for auditd."""

    base: str = option(
        Unchosen(sources.DEFAULT_BASE),
        choices=sources.all_bases(),
        help="the version whose patches to use (default: %(default)s, "
        f"{sources.DEFAULT_AUDIT_BASE} for a series for auditd, or the best fit for --source)",
    )

    def series_names(self) -> Sequence[str]:
        return [vars(self)["series"]]

    def settled(self) -> Self:
        if not isinstance(self.base, Unchosen):
            return self
        if not any(map(catalog.is_for_audit, self.series_names())):
            return super().settled()
        base = sources.DEFAULT_AUDIT_BASE
        if self.source:
            base = plan.best(sources.get(base, self.source).path, catalog.DAEMON).base
        return dataclasses.replace(self, base=base)


class BuildRequest(SourceRequest):
    """Of a command that builds a kernel."""

    NATIVE_ONLY: ClassVar = ""
    """Why the command is for no other architecture than this machine's, if it is not."""

    config: Path | None = option(
        type=existing_file, metavar="FILE", help="your own .config to start from"
    )
    arch: str | None = option(
        choices=ARCHES, help=f"the architecture (default: that of --config, or {X86_64})"
    )
    cc: str = option(Unchosen("gcc"), help="the compiler (default: %(default)s)")

    def architecture(self) -> Arch:
        of_config = kconfig.arch_of(self.config) if self.config else None
        arch = ARCHES[self.arch] if self.arch else of_config or X86_64
        if of_config not in (None, arch):
            raise Error(f"{self.config} is a config for {of_config}, but --arch is {arch}")
        if self.NATIVE_ONLY:
            arch.require_native(self.NATIVE_ONLY)
        return arch

    def kernel_source(self, *, refresh: bool = False) -> Source:
        cache.check_for_kbuild()  # Refuse now, and not after unpacking a tree.
        return super().kernel_source(refresh=refresh)

    def builder(self, *needs: str, refresh: bool = False) -> Builder:
        """`needs` are more groups of hostcheck.toml, so that all that is missing is named once."""
        if self.config:
            needs += ("config",)
        arch = self.architecture()
        hostcheck.require("build", *needs, *arch.needs)
        compiler = build.compiler_for(arch, self.cc)
        return Builder(self.kernel_source(refresh=refresh), compiler, self.config, arch=arch)


class GuestRequest(BuildRequest):
    """Of a command that builds a kernel, boots it, and may load the user's rules there."""

    audit: str | None = option(
        choices=audit.CHOICES,
        help="the guest's auditctl and auditd: Debian's of that version, or this machine's own "
        "(default: host with --this-host or with no Debian mirror, and otherwise 4, which is 4.0)",
    )
    this_host: bool = option(
        False,
        help="the rules are this machine's own: use its auditctl, and look up its architecture, "
        "paths and accounts",
    )

    def architecture(self) -> Arch:
        arch = super().architecture()
        if self.this_host:
            arch.require_native("--this-host says that the rules are this machine's own")
        if not arch.native:
            audit.require_debians(arch, self.audit)
        return arch

    def builder(self, *needs: str, refresh: bool = False) -> Builder:
        builder = super().builder("guest", *needs, refresh=refresh)
        return dataclasses.replace(builder, audit=self.audit)

    def settled(self) -> Self:
        request = super().settled()
        if self.this_host and not self.audit and (release := audit.of_this_host()):
            return dataclasses.replace(request, audit=Unchosen(release))
        return request

    def read_rules(self, path: Path) -> RuleSet:
        """Read `path`, and warn of all that a host would misread and all that was guessed."""
        found = host.read(path, audit.stated(self.audit), this_host=self.this_host)
        made = list(names.guesses(found))
        for guess in made:
            ui.warn(f"guessed: {guess.text}")
        if made and not self.this_host:
            ui.say("if these are this machine's own rules, --this-host looks that up")
        return found

    def measurable_rules(
        self, path: Path, loginuids: Sequence[int | None], *, forks: bool = False
    ) -> RuleSet:
        """Rules to measure under. `forks` if what is measured starts more processes."""
        found = self.read_rules(path)
        silence.check_tasks(found, loginuids, forks=forks)
        silence.check_records(found, loginuids)
        return found

    def command_line(self, command: str, recorded: Sequence[str], *operands: str) -> str:
        """The command for a stored result. Of a path it keeps only the last part."""
        words = ["auditperf", command, *operands, "--base", self.base]
        if (arch := self.architecture()) != X86_64:
            words += ["--arch", arch.name]
        for name in ["source", "config", "cc", "profile", "audit", *recorded, "this_host"]:
            value = getattr(self, name)
            if value is None or value is False or isinstance(value, Unchosen):
                continue
            words.append(f"--{name.replace('_', '-')}")
            if value is not True:
                words += map(_last_part, value if isinstance(value, list) else [value])
        return shlex.join(words)


class PluginRequest(GuestRequest):
    """Of a command that runs calls under the QEMU plugin."""

    rules: str = option(
        Unchosen(STUDY_RULES),
        metavar="FILE|N",
        help="an auditctl rule file, or a number of the kselftest's rules (default: %(default)s)",
    )
    cache: list[plugin.Geometry] | None = option(
        type=plugin.parse_cache,
        action="append",
        metavar="L1D",
        help="a cache to model: skylake-x, ice-lake or KIB:WAYS[:LINE]; may be repeated "
        "(default: the first two)",
    )

    def caches(self) -> list[plugin.Geometry]:
        return list(dict.fromkeys(self.cache or plugin.DEFAULT_CACHES))

    def rules_or_count(self, loginuid: int | None = None) -> RuleSet | int:
        if not self.rules.isdecimal():
            found = self.read_rules(Path(self.rules))
            silence.check_tasks(found, [loginuid])
            return found
        if int(self.rules) > reader.MAX_RULES:
            raise Error(f"{self.rules} rules are more than the limit of {reader.MAX_RULES:,}")
        return int(self.rules)


_selftest_option = partial(option, heading="what to measure")
_selftest_number = partial(_selftest_option, type=int, metavar="N")


class SelftestRequest(Request):
    """Of a command that hands options on to audit_bench."""

    syscall: str | None = _selftest_option(choices=PLAIN, help="default: getpid")
    iterations: int | None = _selftest_number(type=positive, help="calls in a run")
    runs: int | None = _selftest_number(type=positive, help="runs in a repeat")
    cpu: int | None = _selftest_number(help="the CPU to pin to")
    loginuid: int | None = _selftest_number(help="the task's login uid")
    no_context: bool = _selftest_option(False, help="a task that is not audited")
    rules: int | None = _selftest_number(exclusive="rules", help="rules to load (default: 37)")
    live: bool = _selftest_option(False, exclusive="rules", help="use the host's rules as they are")

    def selftest_arguments(self) -> list[str]:
        valued = ("syscall", "iterations", "runs", "cpu", "loginuid", "rules")
        words = [
            f"--{name}={value}" for name in valued if (value := getattr(self, name)) is not None
        ]
        flags = {"--live": self.live, "--no-context": self.no_context}
        return words + [flag for flag, chosen in flags.items() if chosen]


def _last_part(value: object) -> str:
    path = Path(str(value))
    is_step = isinstance(value, str) and path.name.isdecimal() and "/" in value
    return "/".join(path.absolute().parts[-2 if is_step else -1 :])
