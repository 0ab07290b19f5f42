"""The filter's structures as pahole sees them, and where the slab allocator can put them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf.bench import published
from auditperf.bench.plugin import LINE, Geometry
from auditperf.core import proc
from auditperf.core.document import Block, Listing, Section, Table
from auditperf.core.errors import Error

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
class Allocation:
    """The allocation that holds a structure."""

    owner: str
    offset: int
    allocation: str
    alignment: int


@dataclass(frozen=True)
class Layout:
    step: str
    structs: list[Struct]


def structs_in(objects: Sequence[Path]) -> list[Struct]:
    found, listing = {}, "".join(proc.output(["pahole", path]) for path in objects)
    for block in re.finditer(r"^struct (\w+) \{\n.*?^\}.*?;$", listing, re.M | re.S):
        if size := re.search(r"^\t/\* size: (\d+),", block[0], re.M):
            found[block[1]] = Struct(block[1], int(size[1]), block[0])
    if "audit_entry" not in found:
        raise Error(f"pahole found no struct audit_entry in {objects[0]}")
    index = sorted(name for name in found if name.startswith("audit_index"))
    return [found[name] for name in dict.fromkeys([*HOT, *index]) if name in found]


def allocation(struct: Struct, structs: Sequence[Struct]) -> Allocation:
    """Where kmalloc puts `struct`, or the one of `structs` that embeds it."""
    for owner in structs:
        for member in owner.members:
            if member.type == f"struct {struct.name}":
                outer = allocation(owner, structs)
                return replace(outer, offset=outer.offset + member.offset)
    # A flexible array has at least one element.
    last = struct.members[-1]
    extra = sum(s.size for s in structs if not last.size and last.type == f"struct {s.name}")
    for size in _KMALLOC:
        if struct.size + extra <= size:
            return Allocation(struct.name, 0, f"kmalloc-{size}", size & -size)
    return Allocation(struct.name, 0, "whole pages", PAGE)


def _sets(cache: Geometry, place: Allocation) -> str:
    sets = cache.reachable(place.alignment, place.offset)
    shown = sets if len(sets) <= 4 else [*sets[:2], "...", sets[-1]]
    return f"{len(sets)} of {cache.sets}: {', '.join(map(str, shown))}"


def _span(member: Member, start: int) -> str:
    lines = member.lines(start)
    return str(lines[0]) if len(lines) == 1 else f"{lines[0]}-{lines[-1]}"


def section(layouts: Sequence[Layout], caches: Sequence[Geometry]) -> Section:
    sizes: list[list[str]] = []
    hot: dict[tuple[str, ...], list[str]] = {}
    listings: list[Block] = []
    seen: list[Struct] = []
    for found in layouts:
        for struct in (s for s in found.structs if s not in seen):
            seen.append(struct)
            place = allocation(struct, found.structs)
            where = place.allocation
            if place.owner != struct.name:
                where = f"in {place.owner} at {place.offset}"
            sets = (_sets(cache, place) for cache in caches)
            figures = (f"{n:,}" for n in (struct.size, struct.lines, place.alignment))
            sizes.append([found.step, struct.name, where, *sets, *figures])
            listings.append(Listing(f"pahole: {struct.name}, {found.step}", struct.pahole, True))
            for member in struct.hot:
                key = found.step, struct.name, _span(member, place.offset)
                hot.setdefault(key, []).append(f"{member.name} ({member.offset}+{member.size})")

    words = ["step", "struct", "allocated", *(f"starts in sets, {cache.name}" for cache in caches)]
    quoted = " and ".join(f"{size} bytes for {name}" for name, size in published.SIZES.items())
    notes = [
        "From pahole. A structure is listed again only where a series changes it.",
        "The slab is the kmalloc class of that size. A series that gives a structure "
        "a slab cache of its own shows under Allocation skew, which observes the sets.",
        f"The study has {quoted}, in 8 and 4 sets.",
    ]
    columns = [*words, "bytes", "lines", "alignment"]
    sizes_table = Table("Sizes, slabs and L1d sets", columns, sizes, notes, text_columns=len(words))

    notes = [
        "Fields that a call uses when no rule fires, named from the source. "
        "Lines are 64 bytes, counted from the start of the allocation.",
        "Of a rule that it skips, the walk reads only list and one word of mask.",
    ]
    columns = ["step", "struct", "line", "fields (offset+size)"]
    rows = [[*key, ", ".join(fields)] for key, fields in hot.items()]
    hot_table = Table("Hot fields", columns, rows, notes, text_columns=4)
    return Section("Layout", [sizes_table, hot_table, *listings] if layouts else [])
