"""Builds installable kernels with the kernel's own packaging targets."""

import re
import shlex
import shutil
from pathlib import Path

from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.kconfig import Profile
from auditperf.series.catalog import Step
from auditperf.series.sources import Source

FORMATS = ("deb", "rpm")
_MAX_RELEASE = 64
# These would replace the headers of the host's C library.
_UNWANTED = ("linux-libc-dev_", "kernel-headers-")


def local_version(step: Step) -> str:
    """Debian allows neither capitals nor underscores in a package's name."""
    return "-auditperf-" + re.sub(r"[^a-z0-9.]+", "-", step.name.lower())


def host_profile(config: Path, compiler: str, *, module: bool) -> Profile:
    """The user's config with audit on, and none of what only a guest needs."""
    settings = ["CONFIG_AUDIT=y", "CONFIG_AUDITSYSCALL=y"]
    start = Profile("package", (), user_config=config).start()
    if module:
        kind = "m" if kconfig.options(start).get("CONFIG_MODULES") == "y" else "y"
        settings += ["CONFIG_DEBUG_FS=y", f"CONFIG_AUDIT_BENCHMARK={kind}"]
    text = "\n".join(settings)
    return Profile("package", (), compiler=compiler, user_config=config, settings=text)


def build_package(
    source: Source, step: Step, profile: Profile, kind: str
) -> tuple[str, list[Path]]:
    """The release, as `uname -r` prints it, and the packages."""
    suffix = f"LOCALVERSION={local_version(step)}"
    key = cache.digest(
        *(source.id, kind, suffix, kconfig.merge(profile.start(), profile.wanted())),
        build.compiler_version(profile.compiler),
        *build.changed_files(source, step),
    )

    def fill(kept: Path) -> None:
        with (
            build.workspace(source, step, profile) as space,
            ui.progress(f"making the .{kind} of {space.label}"),
        ):
            # kernelrelease reads the last build's settings unless these are renewed first.
            space.make("syncconfig")
            release = space.make(suffix, "kernelrelease").splitlines()[-1]
            if len(release) > _MAX_RELEASE:
                raise Error(f"the version {release} is longer than {_MAX_RELEASE} characters")
            for package in (_deb if kind == "deb" else _rpm)(space, suffix):
                if package.name.startswith(_UNWANTED):
                    package.unlink()
                else:
                    shutil.move(package, kept)
            if not any(kept.iterdir()):
                raise Error(f"bin{kind}-pkg made no package of {space.label}")
            (kept / "release").write_text(release, "utf-8")

    kept = cache.entry("kernel-packages", key, fill)
    return (kept / "release").read_text("utf-8"), sorted(kept.glob(f"*.{kind}"))


def _deb(space: build.Workspace, suffix: str) -> list[Path]:
    """dpkg-buildpackage writes beside the object directory."""
    for pattern in ("*.deb", "*.buildinfo", "*.changes"):
        for stale in space.path.glob(pattern):
            stale.unlink()
    shutil.rmtree(space.obj / "debian", ignore_errors=True)
    # hostcheck has looked for the tools, on hosts where dpkg knows of none too.
    space.make(suffix, "DPKG_FLAGS=--no-check-builddeps", "bindeb-pkg")
    return list(space.path.glob("*.deb"))


def _rpm(space: build.Workspace, suffix: str) -> list[Path]:
    """Older kernels would write to ~/rpmbuild, and rpm to ~/.rpmdb."""
    top = space.obj / "rpmbuild"
    shutil.rmtree(top, ignore_errors=True)
    defines = (f"_topdir {top}", f"_dbpath {top}/db")
    options = " ".join(f"--define {shlex.quote(define)}" for define in defines)
    space.make(suffix, f"RPMOPTS=--nodeps {options}", "binrpm-pkg")
    return list(top.glob("RPMS/*/*.rpm"))
