"""Builds installable kernels with the kernel's own packaging targets."""

import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from auditperf.core import cache, ui
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.kconfig import Profile
from auditperf.series import sources
from auditperf.series.catalog import Step
from auditperf.series.sources import Source

FORMATS = ("deb", "rpm")
_MAX_RELEASE = 64
_BUILD_DIGITS = 6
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


def _text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""


def _variables(makefile: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= *(\S*) *$", _text(makefile), re.M))


def vendor_release(tree: Path, config: str) -> str:
    """What the vendor calls this tree, as VERSION-RELEASE, so that its updates rank above ours.

    Ubuntu, and Debian before 6.12, keep VERSION at X.Y.0 whatever the Makefile says.
    """
    version, extra = sources.tree_version(tree), _variables(tree / "Makefile").get("EXTRAVERSION")
    el = _variables(tree / "Makefile.rhelver")
    if {"RHEL_RELEASE", "RHEL_MAJOR", "RHEL_MINOR"} <= el.keys():
        return f"{version}-{el['RHEL_RELEASE']}.el{el['RHEL_MAJOR']}_{el['RHEL_MINOR']}"
    if (tree / "debian.master").is_dir():
        own = _variables(tree / "debian/debian.env").get("DEBIAN", "debian.master")
        if found := re.match(r"\S+ \(([\d.]+-\d+(?:\.\d+)*)", _text(tree / own / "changelog")):
            return found[1]
    if extra:
        return f"{version}-{extra.lstrip('-.')}"
    # The source packages of Debian and UEK do not say, but the configs of their kernels do.
    series = re.escape(version.rpartition(".")[0])
    said = rf'^(?:CONFIG_BUILD_SALT="|# Linux/\w+ )({series}\.\d+[\w.+]*-[\w.+-]+)'
    found = re.search(said, config, re.M)
    return found[1].removesuffix(".x86_64") if found else f"{version}-0"


def release_of(vendor: str, inputs: str, step: Step, kind: str) -> str:
    """What `uname -r` is to print. rpm ranks a letter below any digit that an update adds."""
    release = f"{vendor}.b{inputs[:_BUILD_DIGITS]}{local_version(step)}"
    if len(release) > _MAX_RELEASE:
        raise Error(f"the version {release} is longer than {_MAX_RELEASE} characters")
    return release.lower().replace("_", ".") if kind == "deb" else release


def rpm_templates(tree: Path, release: str) -> dict[str, bytes]:
    """The tree's spec puts all of `release` in Version, where it would outrank every update."""
    version, _, rest = release.partition("-")
    for name in ("scripts/package/kernel.spec", "scripts/package/mkspec"):
        fields = rf"\1Version: {version}\n\1Release: {rest.replace('-', '.')}"
        text, count = re.subn(r"(?m)^(\t?)Version: .*\n\t?Release: .*", fields, _text(tree / name))
        if count == 1:
            return {name: text.encode()}
    raise Error("the tree's scripts/package has no Version and Release for an .rpm")


def build_package(
    source: Source, step: Step, profile: Profile, kind: str, vendor: str
) -> tuple[str, list[Path]]:
    """The release, as `uname -r` prints it, and the packages. `vendor` is the tree's release."""
    inputs = cache.digest(
        *(source.id, kconfig.merge(profile.start(), profile.wanted())),
        build.compiler_version(profile.compiler),
        *build.changed_files(source, step),
    )
    release = release_of(vendor, inputs, step, kind)
    templates = rpm_templates(source.path, release) if kind == "rpm" else {}
    variables = [f"KERNELRELEASE={release}", f"KDEB_PKGVERSION={release}-1", "INSTALL_MOD_STRIP=1"]

    def fill(kept: Path) -> None:
        with (
            build.workspace(source, step, profile, templates) as space,
            ui.progress(f"making the .{kind} of {space.label}"),
        ):
            for package in (_deb if kind == "deb" else _rpm)(space, variables):
                if package.name.startswith(_UNWANTED):
                    package.unlink()
                else:
                    shutil.move(package, kept)
            if not any(kept.iterdir()):
                raise Error(f"bin{kind}-pkg made no package of {space.label}")

    kept = cache.entry("kernel-packages", cache.digest(inputs, kind, release), fill)
    return release, sorted(kept.glob(f"*.{kind}"))


def _deb(space: build.Workspace, variables: Sequence[str]) -> list[Path]:
    """dpkg-buildpackage writes beside the object directory."""
    for pattern in ("*.deb", "*.buildinfo", "*.changes"):
        for stale in space.path.glob(pattern):
            stale.unlink()
    shutil.rmtree(space.obj / "debian", ignore_errors=True)
    # hostcheck has looked for the tools, on hosts where dpkg knows of none too.
    space.make(*variables, "DPKG_FLAGS=--no-check-builddeps", "bindeb-pkg")
    return list(space.path.glob("*.deb"))


def _rpm(space: build.Workspace, variables: Sequence[str]) -> list[Path]:
    """Older kernels would write to ~/rpmbuild, and rpm to ~/.rpmdb."""
    top = space.obj / "rpmbuild"
    shutil.rmtree(top, ignore_errors=True)
    defines = (f"_topdir {top}", f"_dbpath {top}/db")
    options = " ".join(f"--define {shlex.quote(define)}" for define in defines)
    space.make(*variables, f"RPMOPTS=--nodeps {options}", "binrpm-pkg")
    return list(top.glob("RPMS/*/*.rpm"))
