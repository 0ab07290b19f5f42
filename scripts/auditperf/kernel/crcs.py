"""The CRCs of exported symbols, which a module must match to load, and a vendor's list of them."""

import re
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from auditperf.core.errors import Error
from auditperf.series import code, fitting, plan, sites
from auditperf.series.fitting import Files

MAKE_VARIABLE = "cmd_cpp_i_c=$(CPP) -D__GENKSYMS__ $(c_flags) $< | scripts/genksyms/genksyms >$@"
"""With this, `make FILE.i` writes the CRCs of FILE.c there, by kbuild's own command for them."""

Crcs = Mapping[tuple[str, str], str]
"""By file and symbol, because files that are never built together may export the same one."""

_CRC = re.compile(r"(?:__crc_|#SYMVER )(\w+)\b.*?(0x[0-9a-f]{8})")
_EXPORT = re.compile(r"\bEXPORT_\w*SYMBOL\w*\((\w+)")


@dataclass(frozen=True)
class KabiList:
    """The symbols whose CRCs a vendor promises to keep."""

    name: str
    symbols: Collection[str]


def read_list(path: Path, name: str) -> KabiList:
    """From a file like Module.symvers, a list of names, or a directory with a file for each."""
    if path.is_dir():
        symbols = {each.name for each in path.iterdir() if each.name.isidentifier()}
    else:
        text = path.read_text("utf-8-sig", errors="replace")
        symbols = set(re.findall(r"^[ \t]*(?:0x[0-9a-f]+[ \t]+(?=\w)|(?=\w+$))(\w+)", text, re.M))
    if not symbols:
        raise Error(f"{path} is not a kABI list: it names no symbol")
    return KabiList(name, symbols)


def find_list(tree: Path, given: Path | None, machine: str) -> KabiList | None:
    """The trees of EL and UEK hold their own."""
    if given:
        return read_list(given, str(given))
    places = [f"{directory}Module.kabi_{machine}" for directory in ("", "*/", "*/*/")]
    places += [f"redhat/kabi/kabi-module/kabi_{machine}"]
    for place in places:
        for path in sorted(tree.glob(place), reverse=True):
            if any(path.glob("[!.]*")) if path.is_dir() else path.stat().st_size:
                return read_list(path, str(path.relative_to(tree)))
    return None


def public_headers(tree: Path, files: Files) -> list[str]:
    """Those that any file may include, and that `files` change other than by new macros."""
    changed = []
    for name in filter(code.is_public_header, files):
        old = code.read(code.decode(plan.read(tree, name) or b"")).words
        new, known = code.read(fitting.text(files, name)).words, set(old)
        if old and old != [word for word in new if word in known or not word.startswith("#define")]:
            changed.append(name)
    return changed


def exports(tree: Path, name: str) -> set[str]:
    """Of a C file. Those that a macro exports are not found."""
    return set(_EXPORT.findall(code.decode(plan.read(tree, name) or b"")))


def includers(tree: Path, headers: Collection[str]) -> list[str]:
    """The C files that may include any of `headers`, also through others."""
    found, fresh = set(headers), set(headers)
    while names := {re.escape(Path(name).name) for name in fresh if name.endswith(".h")}:
        fresh = {*sites.grep(tree, [f'include *[<"](.*/)?({"|".join(names)})[>"]'])} - found
        found |= fresh
    return sorted(name for name in found if name.endswith(".c"))


def parse(file: str, output: str) -> Crcs:
    """Of each format that genksyms has had."""
    return {(file, symbol): crc for symbol, crc in _CRC.findall(output)}


@dataclass(frozen=True)
class Comparison:
    before: Crcs
    after: Crcs
    kabi: KabiList | None
    is_partial: bool
    """Whether files that were not compared may have changed too."""

    @property
    def changed(self) -> list[str]:
        return sorted({key[1] for key, crc in self.before.items() if self.after.get(key) != crc})

    @property
    def listed(self) -> list[str]:
        return [symbol for symbol in self.changed if self.kabi and symbol in self.kabi.symbols]

    def __str__(self) -> str:
        symbols = {symbol for _, symbol in self.before}
        text = f"CRCs: {len(self.changed):,} of {len(symbols):,} exported symbols change"
        if self.is_partial:
            text += ", and others may in files that were not compared"
        if not self.kabi:
            text += "; the tree has no kABI list" if self.changed else ""
            return text + _indented(self.changed)
        text += f"; {len(self.listed):,} of those are on the kABI list {self.kabi.name}"
        return text + _indented(self.listed or self.changed)


def _indented(symbols: Collection[str]) -> str:
    return "".join(f"\n      {line}" for line in textwrap.wrap(" ".join(symbols), 90))
