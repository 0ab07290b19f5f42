"""Finds code, anywhere in a tree, that changes what a series relies on without telling it."""

import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from auditperf.core import cache, proc
from auditperf.core.errors import Error
from auditperf.source import code, hunks
from auditperf.source.code import Code, Item
from auditperf.source.fitting import Note

_NOT_KERNEL = (".git", ".auditperf", ".pc", "Documentation", "samples", "scripts", "tools")
_NUMBER = r"(0x[0-9a-fA-F]+|0|[1-9]\d*)[uUlL]*"


@dataclass(frozen=True)
class Writers:
    """One kind of write, and the hook that must precede it. patches/names.sites.toml says more."""

    what: str
    hook: str
    search: str
    patterns: tuple[str, ...]
    type: str = ""
    also: tuple[str, ...] = ()
    readers: tuple[str, ...] = ()
    """Functions that are given an address, and only read through it."""
    safe: tuple[str, ...] = ()

    def _offsets(self, text: str) -> Iterator[int]:
        if not re.search(self.search, text):
            return
        for pattern in self.patterns:
            for found in re.finditer(pattern, text):
                variable = found.groupdict().get("variable")
                declaration = rf"struct\s+{self.type}\b[^;(){{}}]*\*\s*{variable}\b"
                if variable is None or variable in self.also or re.search(declaration, text):
                    yield found.start()

    def concerns(self, text: str) -> bool:
        return any(True for _ in self._offsets(text))

    def problems(self, texts: Mapping[str, str]) -> Iterator[Note]:
        for name, text in sorted(texts.items()):
            for offset in self._offsets(text):
                source = code.read(text)
                if (at := source.token_at(offset)) is None:
                    continue
                if source.words[at].startswith("#"):
                    where = "a macro"
                elif (item := source.item_around(at)) and self._is_unhooked(name, source, item, at):
                    where = f"{item.name}()"
                else:
                    continue
                why = f"{where} {self.what} without calling {self.hook}() first"
                yield Note(name, source.line_at(offset) + 1, why)

    def _is_unhooked(self, file: str, source: Code, item: Item, at: int) -> bool:
        is_prototype = "{" not in source.words[item.tokens.start : at]
        is_read = source.words[at] == "&" and _callee(source, at) in self.readers
        if is_prototype or is_read or f"{file}:{item.name}" in self.safe:
            return False
        # Go back through the blocks that enclose the write, as far as the lock is held.
        depth = 0
        for token in range(at, item.tokens.start, -1):
            word = source.words[token]
            depth = max(depth + (word == "}") - (word == "{"), 0)
            if not depth and word == self.hook:
                return source.word(token - 1) in (")", "else")
            if not depth and "unlock" in word:
                break
        return True


def _callee(source: Code, at: int) -> str:
    """The function that has token `at` in its arguments."""
    depth = 0
    for token in range(at, 0, -1):
        word = source.words[token]
        depth += (word == ")") - (word == "(")
        if depth < 0:
            return source.words[token - 1]
        if word in (";", "{", "}"):
            break
    return ""


@dataclass(frozen=True)
class Bits:
    """The flags that `file` takes in a word which the rest of the kernel shares."""

    file: str
    member: str
    prefix: str

    @property
    def search(self) -> str:
        return rf"\b{self.member}\b"

    def concerns(self, text: str) -> bool:
        return bool(re.search(self.search, text))

    def problems(self, texts: Mapping[str, str]) -> Iterator[Note]:
        texts = {name: text for name, text in sorted(texts.items()) if self.concerns(text)}
        definition = re.compile(rf"^#\s*define\s+({self.prefix}\w+)[ \t]+([^/\n]*)", re.M)
        ours = {name: _value(text) for name, text in definition.findall(texts.get(self.file, ""))}
        mask = sum({value for value in ours.values() if value})
        taken = f"the bits {mask:#x} of {self.member}, which the series takes"
        known = {name for text in texts.values() for name, _ in definition.findall(text)}
        use = re.compile(rf"\b{self.member}\)?\s*(?:[|&^]=?|=)(?![=&|])([^;{{?,\n]*)")

        def is_clear(expression: str) -> bool:
            """Whether it has only flags that are judged where they are defined, or other bits."""
            if (value := _value(expression)) is not None:
                return not value & mask
            words = re.findall(r"\b[A-Z0-9]\w*", re.split(r"&&|\|\|", expression)[0])
            numbers = [_value(word) for word in words if word not in known | {"READ_ONCE"}]
            return all(number is not None and not number & mask for number in numbers)

        for name, text in texts.items():
            if name == self.file:
                continue
            for found in definition.finditer(text):
                if not is_clear(found[2]):
                    line = text.count("\n", 0, found.start()) + 1
                    yield Note(name, line, f"{found[1]} may share {taken}")
            for found in use.finditer(text):
                if not is_clear(found[1]) and code.read(text).token_at(found.start()) is not None:
                    line = text.count("\n", 0, found.start()) + 1
                    yield Note(name, line, f"`{found[1].strip()}` may share {taken}")


def _value(expression: str) -> int | None:
    """Of a number, BIT(N) or 1 << N."""
    bare = re.sub(r"[\s()]", "", expression)
    if found := re.fullmatch(_NUMBER, bare):
        return int(found[1], 0)
    if found := re.fullmatch(r"(?:BIT|1[uUlL]*<<)(\d\d?)", bare):
        return 1 << int(found[1])
    return None


def concerned(tree: Path, checks: tuple[Writers | Bits, ...]) -> list[str]:
    """The files of `tree` that any of `checks` has to read. A tree in the cache never changes."""
    if tree.parent != cache.area("trees"):
        return _search(tree, checks)
    key = cache.digest(tree.name, repr(checks))
    return cache.lines("sites", key, "files", lambda: _search(tree, checks))


def _search(tree: Path, checks: tuple[Writers | Bits, ...]) -> list[str]:
    tops = [p.name for p in tree.iterdir() if p.is_dir() and not p.is_symlink()]
    command = ["grep", "-rlZE", "--include=*.[ch]", *(f"-e{check.search}" for check in checks)]
    command += ["--", *(top for top in tops if top not in _NOT_KERNEL)]
    with proc.spawn(command, subprocess.PIPE, cwd=tree, env={"LC_ALL": "C"}) as child:
        listing = hunks.decode(child.communicate()[0])
    if child.returncode not in (0, 1):  # 1 means that no file matched
        cause = re.findall(r"grep: .*", listing) or [f"status {child.returncode}"]
        raise Error(f"cannot search {tree}: {cause[0]}")
    texts = ((name, hunks.decode((tree / name).read_bytes())) for name in listing.split("\0")[:-1])
    return sorted(name for name, text in texts if any(check.concerns(text) for check in checks))
