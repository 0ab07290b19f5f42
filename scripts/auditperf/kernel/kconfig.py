"""Kernel configurations: which fragments make one, and whether Kconfig honoured them."""

import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.core import cache, data
from auditperf.core.arch import ARCHES, X86_64, Arch
from auditperf.core.errors import Error

_GZIP = b"\x1f\x8b"
# A distribution's config names keys and other files that only its own build has.
_KEYS = {
    "CONFIG_SYSTEM_TRUSTED_KEYS": "",
    "CONFIG_SYSTEM_REVOCATION_KEYS": "",
    "CONFIG_MODULE_SIG_KEY": "certs/signing_key.pem",
    "CONFIG_EFI_SBAT_FILE": "",
}


@dataclass(frozen=True)
class Profile:
    """A kind of kernel."""

    name: str
    fragments: tuple[str, ...]
    arch: Arch = X86_64
    variant: str = ""
    """kbuild's ARCH where that is not the architecture's own: um or i386."""
    compiler: str = "gcc"
    user_config: Path | None = None
    """The user's .config. The fragments go on top of it instead of allnoconfig."""
    audit: str | None = None
    """The release of the audit tools in its guests. The build does not depend on it."""
    settings: str = ""
    """A few more, after the fragments."""

    @property
    def kbuild(self) -> str:
        return self.variant or self.arch.kbuild

    @property
    def uml(self) -> bool:
        return self.variant == "um"

    @property
    def image(self) -> str:
        return "vmlinux" if self.uml else self.arch.image

    @property
    def directory(self) -> str:
        """Tells this profile's build directory from the others of the same source."""
        compiler = self.arch.cross + Path(self.compiler).name.removeprefix(self.arch.cross)
        if self.user_config is None:
            return f"{self.name}-{compiler}"
        # A distribution's config has nearly all that these three ask for, so they differ in little.
        kind = self.kbuild if self.name in ("bench", "verify", "production") else self.name
        return f"{kind}-{compiler}-{cache.digest(self.start())}"

    def wanted(self) -> str:
        # The user's config says what their production is like.
        names = [name for name in self.fragments if name != "production" or not self.user_config]
        # The fragments are written for x86-64. What differs elsewhere is in NAME-ARCH.config.
        more = (data.CONFIGS / f"{name}-{self.arch.name}.config" for name in names)
        files = [*(data.CONFIGS / f"{name}.config" for name in names), *filter(Path.exists, more)]
        text = "\n".join(map(Path.read_text, files)).replace(X86_64.compat, self.arch.compat)
        if self.user_config:
            # The user's optimisation level stays: another would recompile every file.
            text = re.sub(r"(?m)^CONFIG_CC_OPTIMIZE_FOR_.*", "", text)
            # So do the user's security modules, if one of them writes labels into records.
            if re.search("selinux|apparmor", options(self.start()).get("CONFIG_LSM", "")):
                text = re.sub(r"(?m)^CONFIG_LSM=.*", "", text)
        return f"{text}\n{self.settings}"

    def start(self) -> str:
        if self.user_config is None:
            return ""
        if (made_for := arch_of(self.user_config)) not in (None, self.arch):
            raise Error(f"{self.user_config} is a config for {made_for}, not {self.arch}")
        return _read(self.user_config)


BENCH = Profile("bench", ("common", "qemu", "bench"))
SMP = Profile("smp", ("common", "qemu", "files", "bench", "smp"))
PRODUCTION = Profile("production", ("common", "qemu", "selinux", "files", "bench", "production"))
PRODUCTION_BPF = Profile("production-bpf", (*PRODUCTION.fragments, "bpf"))
UML = Profile("uml", ("common", "uml", "bench"), variant="um")
_ON_LOOP = "CONFIG_BLOCK=y\nCONFIG_BLK_DEV=y\nCONFIG_BLK_DEV_LOOP=y\nCONFIG_EXT4_FS=y"
UML_SMP = replace(UML, name="uml-smp", settings=f"CONFIG_SMP=y\nCONFIG_NR_CPUS=2\n{_ON_LOOP}")
VERIFY = Profile("verify", ("common", "qemu", "selinux", "files", "verify"))
STRESS = Profile("stress", ("common", "qemu", "selinux", "stress"))
PROFILES = {profile.name: profile for profile in (BENCH, SMP, PRODUCTION, UML, VERIFY, STRESS)}


def _read(config: Path) -> str:
    content = config.read_bytes()
    if content.startswith(_GZIP):
        try:
            content = gzip.decompress(content)
        except (gzip.BadGzipFile, EOFError, zlib.error) as failure:
            raise Error(f"{config} is a damaged gzip file: {failure}") from None
    text = content.decode("utf-8-sig", errors="replace")
    if not options(text):
        raise Error(f"{config} is not a kernel config: it has no CONFIG_ line")
    return text


def arch_of(config: Path) -> Arch | None:
    """The architecture that the user's config is for. A defconfig does not say."""
    text = _read(config)
    # The configs in EL's source package have only the architecture in their first line.
    heading = re.match(r"# (x86_64|arm64|arm|powerpc|s390|riscv)\s*\n", text)
    settings, heading = options(text), heading or re.search(r"^# Linux/(\w+) ", text, re.M)
    for arch in ARCHES.values():
        named = heading and heading[1] in (arch.kbuild, Path(arch.image).parts[1])
        if named or settings.get(f"CONFIG_{arch.kbuild.upper()}") == "y":
            return arch
    if heading:
        raise Error(f"{config} is a config for {heading[1]}, not {' or '.join(ARCHES)}")
    return None


def options(text: str) -> dict[str, str]:
    """The settings of a config. A later line overrides an earlier one."""
    lines = re.findall(r"^(?:(CONFIG_\w+)=(.*?)|# (CONFIG_\w+) is not set)\s*$", text, re.M)
    return {name or unset: value if name else "n" for name, value, unset in lines}


def merge(*texts: str) -> str:
    return "".join(
        f"# {name} is not set\n" if value == "n" else f"{name}={value}\n"
        for name, value in options("\n".join(texts)).items()
    )


def absent_keys(tree: Path, config: str) -> Iterator[str]:
    """Settings that do without the key files which `config` names and `tree` lacks."""
    have = options(config)
    for option, default in _KEYS.items():
        path = have.get(option, "n").strip('"')
        if path not in ("n", "", default) and ":" not in path and not (tree / path).exists():
            yield f'{option}="{default}"'


def unmet(wanted: str, actual: str) -> list[str]:
    """The settings that Kconfig dropped or changed, as it does silently."""
    optional = re.findall(r"^# optional: (CONFIG_\w+)", wanted, re.M)
    got = options(actual)
    return [
        f"{name}={value}"
        for name, value in options(wanted).items()
        if got.get(name, "n") != value and (name in got or name not in optional)
    ]
