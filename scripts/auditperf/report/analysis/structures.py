"""The section on layout."""

from collections.abc import Sequence

from auditperf.report import study
from auditperf.report.document import Block, Listing, Section
from auditperf.report.table import Table
from auditperf.samples import layout
from auditperf.samples.analysis import Analysis
from auditperf.samples.geometry import Geometry
from auditperf.samples.layout import Member, Struct


def _sets(cache: Geometry, place: layout.Placement) -> str:
    sets = cache.reachable(place.alignment, place.offset)
    shown = sets if len(sets) <= 4 else [*sets[:2], "...", sets[-1]]
    return f"{len(sets)} of {cache.sets}: {', '.join(map(str, shown))}"


def _span(member: Member, start: int) -> str:
    lines = member.lines(start)
    return str(lines[0]) if len(lines) == 1 else f"{lines[0]}-{lines[-1]}"


def _row(struct: Struct, structs: Sequence[Struct], caches: Sequence[Geometry]) -> list[str]:
    place = layout.placement(struct, structs)
    inside = f"in {place.owner} at {place.offset}" if place.owner != struct.name else ""
    return [
        inside or place.allocation,
        *(_sets(cache, place) for cache in caches),
        *(f"{n:,}" for n in (struct.size, struct.lines, place.alignment)),
    ]


def section(analysis: Analysis) -> Section:
    sizes: list[list[str]] = []
    hot: dict[tuple[str, ...], list[str]] = {}
    listings: list[Block] = []
    seen: list[Struct] = []
    for found in analysis.layouts:
        for struct in (s for s in found.structs if s not in seen):
            seen.append(struct)
            sizes.append([found.step, struct.name, *_row(struct, found.structs, analysis.caches)])
            listings.append(Listing(f"pahole: {struct.name}, {found.step}", struct.pahole, True))
            start = layout.placement(struct, found.structs).offset
            for m in struct.hot:
                hot.setdefault((found.step, struct.name, _span(m, start)), []).append(
                    f"{m.name} ({m.offset}+{m.size})"
                )
    caches = (f"starts in sets, {cache.name}" for cache in analysis.caches)
    published = " and ".join(f"{size} bytes for {name}" for name, size in study.SIZES.items())
    return Section(
        "Layout",
        [
            Table(
                "Sizes, slabs and L1d sets",
                ["step", "struct", "allocated", *caches, "bytes", "lines", "alignment"],
                sizes,
                [
                    "From pahole. A structure is listed again only where a series changes it.",
                    "The slab is the kmalloc class of that size. A series that gives a structure "
                    "a slab cache of its own shows under Allocation skew, which observes the sets.",
                    f"The study has {published}, in 8 and 4 sets.",
                ],
                text_columns=3 + len(analysis.caches),
            ),
            Table(
                "Hot fields",
                ["step", "struct", "line", "fields (offset+size)"],
                [[*key, ", ".join(fields)] for key, fields in hot.items()],
                [
                    "Fields that a call uses when no rule fires, named from the source. "
                    "Lines are 64 bytes, counted from the start of the allocation.",
                    "Of a rule that it skips, the walk reads only list and one word of mask.",
                ],
                text_columns=4,
            ),
            *listings,
        ],
    )
