"""The support table, which is made of the stored verdicts of `apply` and `verify`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from auditperf.bench import store
from auditperf.core.arch import X86_64
from auditperf.core.document import Table
from auditperf.core.errors import Error
from auditperf.series import catalog, sources
from auditperf.verify.parts import LONG_SEEDS, PARTS, QUICK_SEEDS, USUAL_PARTS, Summary
from auditperf.verify.random_cases import SETS_PER_SEED

SERIES = ("tuning", "all")
Verdict = Literal["compiled", "placed", "FAILED"]
_USUAL_ARCH = X86_64.name
_BEGIN, _END = "<!-- support table -->\n", "<!-- end of the support table -->"


@dataclass(frozen=True)
class Placement:
    verdict: Verdict
    kernel: dict[str, str]
    """The tree and the step, under the keys that describe a built kernel."""

    @property
    def subject(self) -> tuple[str, str, str]:
        series = catalog.StepName.parse(self.kernel.get("step", "")).series
        return self.kernel.get("tree", ""), self.kernel.get("arch", _USUAL_ARCH), series


@dataclass(frozen=True)
class Placements:
    """What `apply --out` stores: the latest verdict for each tree, architecture and series."""

    FORMAT: ClassVar = 1
    HOLDS: ClassVar = "verdicts of `auditperf apply`"

    placements: list[Placement]

    @classmethod
    def of_file(cls, path: Path) -> "Placements":
        return store.read(path, cls) if path.exists() and path.stat().st_size else cls([])

    def having(self, new: Placement) -> "Placements":
        latest = {each.subject: each for each in (*self.placements, new)}
        return Placements([latest[key] for key in sorted(latest, key=_natural)])

    @property
    def kernels(self) -> list[dict[str, str]]:
        return [each.kernel for each in self.placements]

    def table(self) -> Table:
        grid = []
        for each in self.placements:
            version, step, left = (each.kernel.get(k, "") for k in ("version", "step", "left_out"))
            grid.append([*each.subject[:2], version, step, each.verdict, left])
        columns = ["tree", "architecture", "version", "step", "verdict", "left as stock"]
        return Table("Verdicts of apply", columns, grid, text_columns=len(columns))


class Cell(StrEnum):
    """Where results meet in a cell, the first of these wins."""

    FAILED = "FAILED"
    LONG = "verified, --long"
    VERIFIED = "verified"
    STALE = "stale"
    COMPILED = "compiled"
    PLACED = "placed"


class _Row(NamedTuple):
    tree: str
    arch: str
    config: str = ""
    lsm: str = ""


@dataclass(frozen=True)
class _Evidence:
    row: _Row
    series: str
    cell: Cell
    booted: bool
    exported: bool
    left: Sequence[str]
    placed: str

    def is_outdated_by(self, other: "_Evidence") -> bool:
        """Whether `apply` now gives the tree another diff than the one that was booted."""
        if not (self.booted and self.placed) or self.exported or other.booted or other.exported:
            return False
        same_subject = (self.row.tree, self.series) == (other.row.tree, other.series)
        return same_subject and self.placed != other.placed and self.cell is not Cell.FAILED

    def cell_in(self, row: _Row) -> Cell | None:
        """A boot speaks for its own row alone, and `apply` for every row of its tree."""
        if self.row.tree != row.tree or (self.booted and self.row != row):
            return None
        if self.cell is Cell.COMPILED and self.row.arch != row.arch:
            return Cell.PLACED
        return self.cell


def _natural(words: Iterable[str]) -> list[str]:
    """A key that sorts EL 8.9 before EL 8.10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(9), word) for word in words]


def _evidence(kernel: Mapping[str, str], cell: Cell, *, booted: bool) -> Iterator[_Evidence]:
    """Nothing, unless `kernel` has the whole of a series that the table shows."""
    name = catalog.StepName.parse(kernel.get(catalog.EXPORTED_KEY) or kernel.get("step", ""))
    if name.series not in SERIES or kernel.get("base") not in sources.bases():
        return
    whole = name.count == len(catalog.load(kernel["base"], name.series).patches)
    if catalog.staleness_doubts([kernel]):
        cell = Cell.STALE
    elif not whole and cell is not Cell.FAILED:
        return
    # Older results name no tree, config or security module.
    tree = kernel.get("tree") or f"Linux {kernel.get('version', kernel['base'])}"
    arch, config = kernel.get("arch", _USUAL_ARCH), kernel.get("config", "")
    row = _Row(tree, arch, config, kernel.get("lsm", ""))
    left = [subject for subject in kernel.get("left_out", "").split("; ") if subject]
    exported, placed = catalog.EXPORTED_KEY in kernel, kernel.get("placed", "")
    yield _Evidence(row, name.series, cell, booted, exported, left, placed)


def _of_summary(summary: Summary) -> Iterator[_Evidence]:
    """Of its last step. A run that is less than the usual one shows only that the step compiles."""
    if not (kernels := summary.kernels):
        return
    kernel = next(each for each in kernels if each.get("step") == kernels[-1].get("step"))
    parts = {
        str(part.get("part")): part
        for part in summary.results
        if isinstance(patched := part.get("patched"), dict)
        and patched.get("step") == kernel.get("step")
    }
    rule_sets = parts.get("random", {}).get("rule_sets")

    def covers(names: Sequence[str], seeds: range) -> bool:
        enough = isinstance(rule_sets, int) and rule_sets >= len(seeds) * SETS_PER_SEED
        return enough and parts.keys() >= set(names)

    cell = Cell.COMPILED
    if not (summary.passed and all(part.get("passed") is True for part in summary.results)):
        cell = Cell.FAILED
    elif summary.long and covers(PARTS, LONG_SEEDS):
        cell = Cell.LONG
    elif covers(USUAL_PARTS, QUICK_SEEDS):
        cell = Cell.VERIFIED
    yield from _evidence(kernel, cell, booted=True)


def table(results: Iterable[Summary | Placements]) -> Table:
    found: list[_Evidence] = []
    for result in results:
        if isinstance(result, Summary):
            found += _of_summary(result)
            continue
        for each in result.placements:
            found += _evidence(each.kernel, Cell(each.verdict), booted=False)
    current = [each for each in found if each.cell is not Cell.STALE]
    found = [
        replace(each, cell=Cell.STALE) if any(map(each.is_outdated_by, current)) else each
        for each in found
    ]
    booted = {(each.row.tree, each.row.arch) for each in found if each.booted}
    rows = {e.row for e in found if e.booted or (e.row.tree, e.row.arch) not in booted}

    grid: list[list[str]] = []
    numbers: dict[str, int] = {}
    for row in sorted(rows, key=lambda row: (_natural([row.tree]), row.arch != _USUAL_ARCH, row)):
        cells: list[str] = []
        left: set[int] = set()
        for series in SERIES:
            offers = [(c, e) for e in found if e.series == series and (c := e.cell_in(row))]
            if not offers:
                cells.append("")
                continue
            cell, best = min(offers, key=lambda offer: list(Cell).index(offer[0]))
            cells.append(f"{cell}, as exported" if best.exported else cell)
            left.update(numbers.setdefault(subject, len(numbers) + 1) for subject in best.left)
        grid.append([*row, *cells, ", ".join(map(str, sorted(left)))])
    columns = ["Tree", "Architecture", "Config", "LSM", *SERIES, "Left as stock"]
    notes = [f'Note {number} is the patch "{subject}".' for subject, number in numbers.items()]
    return Table("Kernels", columns, grid, notes, text_columns=len(columns))


def gaps(support: Table) -> Iterator[str]:
    """What keeps a table from being fit for a release."""
    for row in support.rows:
        for series in SERIES:
            cell = row[support.columns.index(series)]
            if cell.startswith((Cell.STALE, Cell.FAILED)) or (series == "all" and not cell):
                yield f"{series} on {row[0]}, {row[1]}: {cell or 'no result'}"


def page_with(support: Table, page: Path) -> bytes:
    """The content of `page`, with `support` between its two markers."""
    content = page.read_bytes()
    newline = "\r\n" if b"\r\n" in content else "\n"
    begin, end, body = (
        text.replace("\n", newline).encode()
        for text in (_BEGIN, _END, support.markdown().partition("\n")[2] + "\n")
    )
    before, _, rest = content.partition(begin)
    if end not in rest:
        raise Error(f"{page} needs the line {_BEGIN.strip()}, and after it {_END.strip()}")
    return before + begin + body + rest[rest.index(end) :]
