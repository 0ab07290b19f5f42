"""Checks that a patched tree has each hook, and no code of its own that the series overlooks.

That is code which a short cut skips, or which changes what the series relies on without telling
it. Only the result is read, so nothing rests on where the applier thinks that it put the hooks.
"""

import re
import subprocess
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from auditperf.core import cache, proc
from auditperf.core.errors import Error
from auditperf.series import code, fitting
from auditperf.series.code import Code, Item
from auditperf.series.fitting import Files, Note

_NOT_KERNEL = (".git", ".auditperf", ".pc", "Documentation", "samples", "scripts", "tools")
_NUMBER = r"(0x[0-9a-fA-F]+|0|[1-9]\d*)[uUlL]*"
_OPERATION = re.compile(r"_*list_(?:add|del|replace|move|splice|swap|cut|bulk)\w*")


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
    """The flags that the series takes in a word which the rest of the kernel shares."""

    flags: tuple[str, ...]
    member: str
    prefix: str
    keeper: str = ""
    """The series' own file that changes them."""

    @property
    def search(self) -> str:
        return rf"\b{self.member}\b"

    def concerns(self, text: str) -> bool:
        return bool(re.search(self.search, text))

    def problems(self, texts: Mapping[str, str]) -> Iterator[Note]:
        texts = {name: text for name, text in sorted(texts.items()) if self.concerns(text)}
        definition = re.compile(rf"^#\s*define\s+({self.prefix}\w+)[ \t]+([^/\n]*)", re.M)
        defined = [pair for text in texts.values() for pair in definition.findall(text)]
        mask = sum({_value(value) or 0 for name, value in defined if name in self.flags})
        taken = f"the bits {mask:#x} of {self.member}, which the series takes"
        known = {name for name, _ in defined}
        use = re.compile(rf"\b{self.member}\)?\s*(?:[|&^]=?|=)(?![=&|])([^;{{?,\n]*)")

        def is_clear(expression: str) -> bool:
            """Whether it has only flags that are judged where they are defined, or other bits."""
            if (value := _value(expression)) is not None:
                return not value & mask
            words = re.findall(r"\b[A-Z0-9]\w*", re.split(r"&&|\|\|", expression)[0])
            numbers = [_value(word) for word in words if word not in known | {"READ_ONCE"}]
            return all(number is not None and not number & mask for number in numbers)

        for name, text in texts.items():
            if name == self.keeper:
                continue
            for found in definition.finditer(text):
                if found[1] not in self.flags and not is_clear(found[2]):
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


def grep(tree: Path, patterns: Iterable[str]) -> list[str]:
    """The kernel's C files and headers that match any of `patterns`."""
    tops = [p.name for p in tree.iterdir() if p.is_dir() and not p.is_symlink()]
    command = ["grep", "-rlZE", "--include=*.[ch]", *(f"-e{pattern}" for pattern in patterns)]
    command += ["--", *(top for top in tops if top not in _NOT_KERNEL)]
    with proc.spawn(command, subprocess.PIPE, cwd=tree, env={"LC_ALL": "C"}) as child:
        listing = code.decode(child.communicate()[0])
    if child.returncode not in (0, 1):  # 1 means that no file matched
        cause = re.findall(r"grep: .*", listing) or [f"status {child.returncode}"]
        raise Error(f"cannot search {tree}: {cause[0]}")
    return listing.split("\0")[:-1]


def _search(tree: Path, checks: tuple[Writers | Bits, ...]) -> list[str]:
    names = grep(tree, (check.search for check in checks))
    texts = ((name, code.decode((tree / name).read_bytes())) for name in names)
    return sorted(name for name, text in texts if any(check.concerns(text) for check in checks))


@dataclass(frozen=True)
class Site:
    file: str
    function: str
    call: str
    hook: str = ""
    """Empty where only watches pass, which the series does not keep."""
    shared: bool = False
    """The hook is outside the `if` that picks this call or another."""


@dataclass(frozen=True)
class ShortCut:
    """The first `return` or `goto` after a call of `marker`, in one of `functions`."""

    file: str
    functions: list[str]
    marker: str
    may_skip: list[str]
    """The calls and members that are known to be safe to skip."""

    def problems(self, source: Code) -> Iterator[Note]:
        for run in source.find([self.marker, "("]):
            item = source.item_around(run.start)
            if not item or item.name not in self.functions:
                continue
            rest = range(run.stop, item.tokens.stop)
            jump = next((at for at in rest if source.words[at] in ("return", "goto")), rest.stop)
            for at in range(jump, rest.stop):
                word, follower = source.words[at], source.word(at + 1)
                if (word, follower) == (source.word(jump + 1), ":"):
                    break
                is_call = follower == "(" and word.isidentifier() and word != "if"
                if (is_call or source.word(at - 1) == "->") and word not in self.may_skip:
                    why = f"a short cut in {item.name}() would skip `{word}`, which may matter"
                    yield Note(self.file, source.line_of(at) + 1, why)


@dataclass(frozen=True)
class Rule:
    """What one `*.sites.toml` asks of a patched tree."""

    files: str = ""
    type: str = ""
    member: str = ""
    sites: tuple[Site, ...] = ()
    short_cuts: tuple[ShortCut, ...] = ()
    writers: tuple[Writers, ...] = ()
    bits: tuple[Bits, ...] = ()

    @classmethod
    def load(cls, path: Path) -> "Rule":
        return msgspec.toml.decode(path.read_bytes(), type=cls)

    def due(self, added: str, touched: Collection[str]) -> "Rule":
        """The parts that concern patches which add this code, and touch these files.

        Going by content, and not by name, lets the checks follow a copy or a port.
        """
        words = set(re.findall(r"\w+", added))
        marks = {site.hook for site in self.sites} | {cut.marker for cut in self.short_cuts}
        return replace(
            self if marks & words else Rule(),
            writers=tuple(each for each in self.writers if each.hook in words),
            bits=tuple(each for each in self.bits if words & set(each.flags)),
        )

    def respelled(self, files: Files) -> "Rule":
        """With the functions of its sites named as the tree that has `files` does."""
        names = fitting.spelling(files, "") if self.sites else {}
        sites = (
            replace(site, function=fitting.respelled(site.function, names)) for site in self.sites
        )
        return replace(self, sites=tuple(sites))

    def files_to_read(self, tree: Path, touched: Collection[str]) -> set[str]:
        names = set()
        if self.files:
            names |= {str(found.relative_to(tree)) for found in tree.glob(self.files)}
            names |= {name for name in touched if fnmatchcase(name, self.files)}
        checks: tuple[Writers | Bits, ...] = (*self.writers, *self.bits)
        if checks:
            names |= {*concerned(tree, checks), *filter(code.is_c, touched)}
        return names

    def problems(self, texts: Mapping[str, str], *, whole: bool = True) -> Iterator[Note]:
        """Short of the `whole` series, only the hooks that the files call by now are due."""
        for writers in self.writers:
            yield from writers.problems(texts)
        for bits in self.bits:
            yield from bits.problems(texts)
        texts = {name: text for name, text in texts.items() if fnmatchcase(name, self.files)}
        for short_cut in self.short_cuts:
            yield from short_cut.problems(code.read(texts.get(short_cut.file, "")))
        everything = "".join(texts.values())
        due = {s.hook for s in self.sites if s.hook and (whole or f"{s.hook}(" in everything)}
        if not due:
            return
        known = {(site.file, site.function, site.call): site for site in self.sites}
        seen: Counter[Site] = Counter()
        for name, text in sorted(texts.items()):
            source = code.read(text)
            for item, at, entry in self._operations(source):
                call, line = source.words[at], source.line_of(at) + 1
                site = known.get((name, item.name, call))
                if site is None or seen[site]:
                    why = f"{call}() on a rule in {item.name}(), which the series has no hook for"
                    yield Note(name, line, why)
                    continue
                seen[site] += 1
                if site.hook in due and not _is_hooked(source, item, at, entry, site):
                    why = f"{call}() in {item.name}() does not go with {site.hook}({entry})"
                    yield Note(name, line, why)
        for site in self.sites:
            if site.hook in due and not seen[site]:
                yield Note(site.file, None, f"{site.call}() is no longer in {site.function}()")

    def _operations(self, source: Code) -> Iterator[tuple[Item, int, str]]:
        """Each list operation that is, or may be, on a rule."""
        for at, word in enumerate(source.words):
            if word[0] == "#" and re.search(rf"{_OPERATION.pattern}_rcu\(", word):
                yield Item("a macro", range(0)), at, ""
            if "list_" not in word or not _OPERATION.fullmatch(word) or source.word(at + 1) != "(":
                continue
            item = source.item_around(at) or Item("the top level", range(0))
            body = " ".join(source.words[item.tokens.start : item.tokens.stop])
            plain = re.match(r"& (\w+) -> (\w+) [,)]", " ".join(source.words[at + 2 : at + 7]))
            entry = plain[1] if plain else ""
            declared = re.findall(rf"struct (\w+) (?:\* \w+ (?:= [^,;]*)?, )*\* {entry} ", body)
            if plain and declared:
                if self.type in declared and plain[2] == self.member:
                    yield item, at, entry
            elif word.endswith("_rcu") and (not plain or plain[2] == self.member):
                yield item, at, entry


def _is_hooked(source: Code, item: Item, at: int, entry: str, site: Site) -> bool:
    """Whether each path through the call passes the hook, with the lock held between."""
    blocks: dict[int, tuple[int, ...]] = {}
    path: tuple[int, ...] = ()
    for token in item.tokens:
        word = source.words[token]
        path = (*path, token) if word == "{" else path[:-1] if word == "}" else path
        blocks[token] = path
    for run in source.find([site.hook, "("]):
        hook = run.start
        if hook not in blocks or blocks[hook] != (blocks[at][:-1] if site.shared else blocks[at]):
            continue
        arguments = source.words[hook : source.words.index(";", hook)]
        first, last = sorted((hook, at))
        # A way out matters between the two, unless it is the hook's own failure.
        between = [
            source.words[token]
            for token in range(first, last)
            if not site.shared or blocks[token] == blocks[hook]
        ]
        parted = any(
            re.fullmatch(r"return|goto|break|continue|:|#.*|\w*unlock", w) for w in between
        )
        bare = not site.shared and {source.word(hook - 1), source.word(at - 1)} & {")", "else"}
        if entry in arguments and not parted and not bare:
            return True
    return False
