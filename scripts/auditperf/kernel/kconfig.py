"""Kernel configurations: which fragments make one, and whether Kconfig honoured them."""

import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.core import cache, data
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
    arch: str = "x86_64"
    image: str = "arch/x86/boot/bzImage"
    compiler: str = "gcc"
    user_config: Path | None = None
    """The user's .config. The fragments go on top of it instead of allnoconfig."""
    audit: str | None = None
    """The release of the audit tools in its guests. The build does not depend on it."""
    settings: str = ""
    """A few more, after the fragments."""

    @property
    def directory(self) -> str:
        """Tells this profile's build directory from the others of the same source."""
        compiler = Path(self.compiler).name
        if self.user_config is None:
            return f"{self.name}-{compiler}"
        # A distribution's config has nearly all that these three ask for, so they differ in little.
        kind = self.arch if self.name in ("bench", "verify", "production") else self.name
        return f"{kind}-{compiler}-{cache.digest(self.start())}"

    def wanted(self) -> str:
        # The user's config says what their production is like.
        names = (name for name in self.fragments if name != "production" or not self.user_config)
        text = "\n".join((data.CONFIGS / f"{name}.config").read_text() for name in names)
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
        content = self.user_config.read_bytes()
        if content.startswith(_GZIP):
            try:
                content = gzip.decompress(content)
            except (gzip.BadGzipFile, EOFError, zlib.error) as failure:
                raise Error(f"{self.user_config} is a damaged gzip file: {failure}") from None
        text = content.decode("utf-8-sig", errors="replace")
        made_for = re.search(r"^# Linux/(\w+) ", text, re.M)
        if made_for and made_for[1] not in ("x86", "x86_64"):
            raise Error(f"{self.user_config} is a config for {made_for[1]}, not x86-64")
        if not options(text):
            raise Error(f"{self.user_config} is not a kernel config: it has no CONFIG_ line")
        return text


BENCH = Profile("bench", ("common", "qemu", "bench"))
SMP = Profile("smp", ("common", "qemu", "files", "bench", "smp"))
PRODUCTION = Profile("production", ("common", "qemu", "selinux", "files", "bench", "production"))
PRODUCTION_BPF = Profile("production-bpf", (*PRODUCTION.fragments, "bpf"))
UML = Profile("uml", ("common", "uml", "bench"), arch="um", image="vmlinux")
_ON_LOOP = "CONFIG_BLOCK=y\nCONFIG_BLK_DEV=y\nCONFIG_BLK_DEV_LOOP=y\nCONFIG_EXT4_FS=y"
UML_SMP = replace(UML, name="uml-smp", settings=f"CONFIG_SMP=y\nCONFIG_NR_CPUS=2\n{_ON_LOOP}")
VERIFY = Profile("verify", ("common", "qemu", "selinux", "files", "verify"))
STRESS = Profile("stress", ("common", "qemu", "selinux", "stress"))
PROFILES = {profile.name: profile for profile in (BENCH, SMP, PRODUCTION, UML, VERIFY, STRESS)}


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
