"""The filter's structures as pahole sees them, and where the slab allocator can put them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from auditperf.samples.geometry import LINE

PAGE = 4096
# The fields that a call touches when no rule fires, read off the source.
HOT = {
    "audit_entry": ("list", "rule"),
    "audit_krule": ("mask", "field_count", "fields", "prio"),
    "audit_context": (
        *("dummy", "in_syscall", "context", "state", "current_state", "major", "argv"),
        *("return_code", "prio", "return_valid", "name_count", "names_list", "arch"),
        "killed_trees",
    ),
    "audit_block": ("list", "live", "always", "class", "treeless", "result", "syscall"),
    # Those of the first release, for its stored results.
    "audit_index": ("seq", "nwords", "slots", "words", "summary"),
    "audit_index_rows": ("live", "class", "tree", "syscall"),
}
_KMALLOC = (8, 16, 32, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096, 8192)
_MEMBER = re.compile(r"^\t(\S.*?);\s*/\*\s*(\d+)(?::\s*\d+)?\s+(\d+)\s*\*/", re.M)


@dataclass(frozen=True)
class Member:
    name: str
    type: str
    offset: int
    size: int

    def lines(self, start: int) -> range:
        """Its cache lines, if the structure begins at byte `start` of an allocation."""
        first = start + self.offset
        return range(first // LINE, (first + max(self.size, 1) - 1) // LINE + 1)


@dataclass(frozen=True)
class Struct:
    name: str
    size: int
    pahole: str

    @property
    def lines(self) -> int:
        return -(-self.size // LINE)

    @property
    def members(self) -> list[Member]:
        """Those of the top level. An unnamed union has the name ''."""
        found = []
        for declaration, offset, size in _MEMBER.findall(self.pahole):
            bare = re.sub(r"__attribute__\(\(.*\)\)|\[\d*\]|:\d+", "", declaration).strip()
            name = re.split(r"\W", bare)[-1]
            found.append(Member(name, bare.removesuffix(name).strip(), int(offset), int(size)))
        return found

    @property
    def hot(self) -> list[Member]:
        return [member for member in self.members if member.name in HOT.get(self.name, ())]


@dataclass(frozen=True)
class Placement:
    """The allocation that holds a structure."""

    owner: str
    offset: int
    allocation: str
    alignment: int


def parse(text: str) -> list[Struct]:
    structs = []
    for found in re.finditer(r"^struct (\w+) \{\n.*?^\}.*?;$", text, re.M | re.S):
        if size := re.search(r"^\t/\* size: (\d+),", found[0], re.M):
            structs.append(Struct(found[1], int(size[1]), found[0]))
    return structs


def placement(struct: Struct, structs: Sequence[Struct]) -> Placement:
    """Where kmalloc puts `struct`, or the one of `structs` that embeds it."""
    for owner in structs:
        for member in owner.members:
            if member.type == f"struct {struct.name}":
                outer = placement(owner, structs)
                offset = outer.offset + member.offset
                return Placement(outer.owner, offset, outer.allocation, outer.alignment)
    # A flexible array has at least one element.
    last = struct.members[-1]
    extra = sum(s.size for s in structs if not last.size and last.type == f"struct {s.name}")
    for size in _KMALLOC:
        if struct.size + extra <= size:
            return Placement(struct.name, 0, f"kmalloc-{size}", size & -size)
    return Placement(struct.name, 0, "whole pages", PAGE)
