"""Builds one step of a series. All steps share a build directory, so only the first is slow."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache as memoize
from functools import partial
from pathlib import Path

from auditperf.core import cache, hostcheck, proc, ui
from auditperf.core.arch import X86_64, Arch
from auditperf.core.errors import Error
from auditperf.kernel import headers, kconfig
from auditperf.kernel.kconfig import Profile
from auditperf.series import additions, catalog, plan, vendoring
from auditperf.series.catalog import Step
from auditperf.series.plan import PatchPlan
from auditperf.series.sources import Source

# The same inputs give the same image, and the image names no person or machine.
REPRODUCIBLE = {
    "KBUILD_BUILD_TIMESTAMP": "1970-01-01",
    # kbuild reads that date as local time, and cpio cannot hold one before 1970 in UTC.
    "TZ": "UTC0",
    "KBUILD_BUILD_USER": "auditperf",
    "KBUILD_BUILD_HOST": "auditperf",
    "KBUILD_BUILD_VERSION": "1",
}
JOBS = len(os.sched_getaffinity(0))
_C17 = 201710
_LABELLING_MODULES = {"selinux": "SELinux", "apparmor": "AppArmor", "smack": "Smack"}


@dataclass(frozen=True)
class Kernel:
    """A built step. `path` holds image, vmlinux, System.map, config and any audit module."""

    source: Source
    step: Step
    profile: Profile
    path: Path
    placement: Mapping[str, str] = field(default_factory=dict, compare=False)
    """How the step lies on this source, as `vendoring.describe` says."""

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def image(self) -> Path:
        return self.path / "image"

    @property
    def arch(self) -> Arch:
        return self.profile.arch

    def has(self, option: str) -> bool:
        return f"CONFIG_{option}=y" in (self.path / "config").read_text().splitlines()

    @property
    def smp(self) -> bool:
        return self.has("SMP")

    @property
    def label(self) -> str:
        return f"{self.source.base} {self.step.name} ({self.profile.name})"

    @property
    def security_module(self) -> str:
        """The one that writes labels into records: the first in the config's order."""
        config = kconfig.options((self.path / "config").read_text())
        order = config.get("CONFIG_LSM") or config.get("CONFIG_DEFAULT_SECURITY", "")
        for name in order.strip('"').split(","):
            if name in _LABELLING_MODULES and config.get(f"CONFIG_SECURITY_{name.upper()}") == "y":
                return _LABELLING_MODULES[name]
        return "none"

    def describe(self) -> dict[str, str]:
        """What a stored result records about this kernel."""
        return {
            "base": self.source.base,
            "version": self.source.version,
            "origin": self.source.origin,
            "step": self.step.name,
            "title": self.step.title,
            catalog.DIGEST_KEY: self.step.digest,
            "build": self.id,
            "profile": self.profile.name,
            "config_sha256": cache.sha256(self.path / "config"),
            "compiler": compiler_version(self.profile.compiler),
            "config": "the user's" if self.profile.user_config else "ours",
            "lsm": self.security_module,
            **self.placement,
            **({} if self.arch == X86_64 else {"arch": self.arch.name}),
        }


@dataclass(frozen=True)
class Workspace:
    """A patched and configured tree, and its object directory."""

    path: Path
    profile: Profile
    label: str

    @property
    def src(self) -> Path:
        return self.path / "src"

    @property
    def obj(self) -> Path:
        return self.path / "obj"

    def make(self, *arguments: str) -> str:
        """Run kbuild quietly. What comes back is its warnings."""
        command = ["make", "-s", f"-j{JOBS}", f"O={self.obj}", f"ARCH={self.profile.kbuild}"]
        signs = self.profile.user_config is not None
        command += toolchain_variables(self.profile.compiler, self.obj, signs=signs)
        log = cache.area("logs") / f"build-{self.path.name}-{cache.digest(self.label)}.log"
        what = f"building {self.label}"
        env = REPRODUCIBLE | {"CROSS_COMPILE": self.profile.arch.cross}
        # The modes of files in a package must not depend on who builds it.
        return proc.logged(what, [*command, *arguments], log, cwd=self.src, env=env, umask=0o022)


@memoize
def compiler_version(compiler: str) -> str:
    return proc.output([compiler, "--version"]).splitlines()[0]


def compiler_for(arch: Arch, chosen: str) -> str:
    """Plain gcc stands for that of `arch`. kbuild tells clang its target."""
    if chosen == "gcc":
        return arch.gcc
    if arch.native or "clang" in compiler_version(chosen):
        return chosen
    if not (target := proc.output([chosen, "-dumpmachine"]).strip()).startswith(arch.machine):
        raise Error(f"{chosen} compiles for {target}, not {arch}; use {arch.gcc} or clang")
    return chosen


def overlay(
    source: Source, step: Step, planned: PatchPlan | None = None
) -> dict[str, bytes | None]:
    """Every file in which the tree of `step` differs from the pristine one."""
    # The user's tree may differ near a hunk, or have a patch already.
    patched = plan.fitted(planned or plan.of_patches(source.path, step.patches), step.patches)
    return patched | additions.module_files(
        lambda n: patched.get(n) or (source.path / n).read_bytes()
    )


@contextmanager
def workspace(
    source: Source,
    step: Step,
    profile: Profile,
    more: Mapping[str, bytes] | None = None,
    planned: PatchPlan | None = None,
) -> Iterator[Workspace]:
    """Hold the build directory of `profile`, with the tree at `step` and any `more` files."""
    cache.check_for_kbuild()
    hostcheck.require("build", *(["config"] if profile.user_config else []))
    name = f"{source.id}-{profile.directory}"
    label = f"{source.base} {step.name} ({profile.name})"
    space = Workspace(cache.area("build") / name, profile, label)
    files = {**overlay(source, step, planned), **(more or {})}
    with cache.lock(space.path):
        space.obj.mkdir(parents=True, exist_ok=True)
        if not space.src.is_dir():
            copy = space.path / "src.partial"
            shutil.rmtree(copy, ignore_errors=True)
            proc.output(["cp", "-al", source.path, copy])
            copy.rename(space.src)
        _lay_over(space, source.path, files)
        _configure(space, files)
        yield space


def content_of(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _files(tree: Path) -> set[str]:
    return set(proc.output(["find", tree, "-type", "f", "-printf", "%P\\0"]).split("\0")) - {""}


def _differing(tree: Path, pristine: Path) -> set[str]:
    ours, theirs = _files(tree), _files(pristine)
    pairs = ((name, tree / name, pristine / name) for name in ours & theirs)
    changed = {name for name, a, b in pairs if not a.samefile(b) and content_of(a) != content_of(b)}
    return changed | (ours ^ theirs)


def _lay_over(space: Workspace, pristine: Path, files: Mapping[str, bytes | None]) -> None:
    """Write only the files that differ from the last step, so that make redoes only those."""
    record, seal = space.path / "touched.json", space.path / "touched.seal"

    def sealed() -> bytes:
        return cache.digest(content_of(record) or b"", str(pristine.stat().st_ctime_ns)).encode()

    # A file that the record leaves out would stay patched in every later step. So unless it is
    # as we wrote it, and the pristine tree has not been made again, the trees are compared.
    trusted = content_of(seal) == sealed()
    touched = {*(json.loads(record.read_bytes()) if trusted else _differing(space.src, pristine))}
    touched.update(files)
    cache.write(record, json.dumps(sorted(touched)))
    cache.write(seal, sealed())
    # A package is built the plain way, so that its line numbers are exact.
    write = cache.write if space.profile.name == "package" else partial(headers.write, space.src)
    for name in sorted(touched):
        wanted = files[name] if name in files else content_of(pristine / name)
        if wanted is None:
            (space.src / name).unlink(missing_ok=True)
        elif wanted != content_of(space.src / name):
            write(space.src / name, wanted)


def _configure(space: Workspace, files: Mapping[str, bytes | None]) -> None:
    profile, config = space.profile, space.obj / ".config"
    start = profile.start()
    merged = kconfig.merge(start, *kconfig.absent_keys(space.src, start), profile.wanted())
    # A patch can bring an option that the profile asks for.
    menus = (files[name] or b"" for name in sorted(files) if "Kconfig" in name)
    stamp, made_from = space.path / "configured", f"{merged}# {cache.digest(*menus)}\n"

    def unmet() -> list[str]:
        return kconfig.unmet(profile.wanted(), (content_of(config) or b"").decode(errors="replace"))

    if not config.exists() or content_of(stamp) != made_from.encode() or unmet():
        stamp.unlink(missing_ok=True)
        if profile.user_config:
            config.write_text(merged)
            space.make("olddefconfig")
        else:
            (space.path / "wanted.config").write_text(merged)
            space.make(f"KCONFIG_ALLCONFIG={space.path / 'wanted.config'}", "allnoconfig")
    if refused := unmet():
        raise Error(f"Kconfig did not accept {', '.join(refused)} for {space.label}", config)
    cache.write(stamp, made_from)


def _fingerprints(files: Mapping[str, bytes | None]) -> list[str]:
    return [f"{name}\0{cache.digest(files[name] or b'')}" for name in sorted(files)]


def changed_files(source: Source, step: Step) -> list[str]:
    """What sets the tree of `step` apart, for a cache key."""
    return _fingerprints(overlay(source, step))


def build(
    source: Source,
    step: Step,
    profile: Profile,
    more: Mapping[str, bytes] | None = None,
    planned: PatchPlan | None = None,
) -> Kernel:
    """`more` are files that are no part of the step. `planned` is its plan, if that is known."""
    planned = planned or plan.of_patches(source.path, step.patches)
    key = cache.digest(
        source.id,
        profile.kbuild,
        kconfig.merge(profile.start(), profile.wanted()),
        compiler_version(profile.compiler),
        *_fingerprints({**overlay(source, step, planned), **(more or {})}),
    )

    def fill(kept: Path) -> None:
        with (
            workspace(source, step, profile, more, planned) as space,
            ui.progress(f"building {space.label}"),
        ):
            config = kconfig.options((space.obj / ".config").read_text())
            targets, products = [Path(profile.image).name], ["vmlinux", "System.map"]
            if config.get("CONFIG_AUDIT_BENCHMARK") == "m":
                # A distribution's config has thousands of modules, and no guest loads them.
                targets.append("kernel/audit_benchmark.ko" if profile.user_config else "modules")
                products.append("kernel/audit_benchmark.ko")
            space.make(*targets)
            shutil.copy(space.obj / profile.image, kept / "image")
            shutil.copy(space.obj / ".config", kept / "config")
            for name in products:
                shutil.copy(space.obj / name, kept)

    placement = vendoring.describe(source.path, step, planned, foreign=source.from_user)
    return Kernel(source, step, profile, cache.entry("kernels", key, fill), placement)


@dataclass(frozen=True)
class Builder:
    """A source, and the user's compiler and config for every kernel that is made of it."""

    source: Source
    compiler: str = "gcc"
    config: Path | None = None
    audit: str | None = None
    """As in Profile."""
    shares: bool = False
    """Whether the guest is to mount this machine's /usr."""
    arch: Arch = X86_64

    def profile(self, kind: Profile) -> Profile:
        if kind.uml:
            self.arch.require_native("User-Mode Linux runs on this machine's own CPU")
        if "stress" in kind.fragments:
            self.arch.require_native("the profile stress is written for x86-64")
        # An x86 config does not describe UML.
        config = None if kind.uml else self.config
        kind = replace(
            kind, arch=self.arch, compiler=self.compiler, user_config=config, audit=self.audit
        )
        if not self.source.from_user:
            return kind
        # A vendor does not maintain what it does not ship. 9p does not compile in EL 9's tree.
        unwanted = [] if self.shares else ["9P_FS"]
        if kconfig.options(kind.start()).get("CONFIG_BTRFS_FS", "n") == "n":
            unwanted.append("BTRFS_FS")
        settings = "".join(f"\n# CONFIG_{name} is not set" for name in unwanted)
        return replace(kind, settings=kind.settings + settings)

    def build(self, step: Step, kind: Profile) -> Kernel:
        return build(self.source, step, self.profile(kind))


@memoize
def _defaults_to_c23(compiler: str) -> bool:
    macros = proc.output([compiler, "-dM", "-E", "-xc", "/dev/null"])
    found = re.search(r"__STDC_VERSION__ (\d+)", macros)
    return found is not None and int(found[1]) > _C17


@memoize
def _has_openssl_engines() -> bool:
    """Fedora has the header in a package of its own, and EL 10 has one that declares nothing."""
    try:
        text = proc.output(["gcc", "-E", "-include", "openssl/engine.h", "-xc", "/dev/null"])
    except Error:
        return False
    return "ENGINE_by_id" in text


def toolchain_variables(compiler: str, obj: Path, *, signs: bool) -> list[str]:
    """What make needs to build an old kernel with today's tools. gcc 14 and older need none."""
    # Boot code names no standard, and in C23 the kernel's `bool` and `false` are keywords.
    # Wherever kbuild does name one, its option comes later and wins.
    cc = f"{compiler} -std=gnu11" if _defaults_to_c23(compiler) else compiler
    # objtool and libbpf make errors of warnings that did not exist when they were written.
    host = ["-Wno-error"] if _defaults_to_c23("gcc") else []
    if signs and not _has_openssl_engines():
        # A copy, because our own path may have a space in it.
        header = obj / "no-engine/openssl/engine.h"
        if not header.exists():
            header.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(__file__).with_name("no_engine.h"), header)
        host.append(f"-I{header.parents[1]}")
    variables = [] if cc == "gcc" else [f"CC={cc}"]
    if host:
        variables.append(f"HOSTCFLAGS={' '.join(host)}")
    return variables
