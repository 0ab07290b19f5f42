"""One table, for the terminal and for Markdown. Its cells are plain text in both."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import rich.box
import rich.table
from rich.console import Console

_UNLIMITED = 10_000


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """How many columns, from the left, hold words. The others hold figures."""
    last_text_columns: int = 0
    """The same from the right."""

    def _is_text(self, column: int) -> bool:
        return not self.text_columns <= column < len(self.columns) - self.last_text_columns

    def markdown(self, level: int = 2) -> str:
        rule = ["---" if self._is_text(i) else "---:" for i in range(len(self.columns))]
        grid = [map(escape, self.columns), rule, *(map(escape, row) for row in self.rows)]
        parts = [
            f"{'#' * level} {escape(self.title)}",
            "\n".join(f"| {' | '.join(cells)} |" for cells in grid) if self.rows else "",
            "\n".join(f"- {escape(note)}" for note in self.notes),
        ]
        return "\n\n".join(part for part in parts if part) + "\n"

    def show(self) -> None:
        """Print to stdout. Only a terminal's width makes cells wrap."""
        width = None if sys.stdout.isatty() else _UNLIMITED
        console = Console(markup=False, highlight=False, emoji=False, width=width)

        def shown(text: str) -> str:
            """The locale may lack some characters."""
            encoded = printable(text).encode(console.encoding, "backslashreplace")
            return encoded.decode(console.encoding)

        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for i, name in enumerate(self.columns):
            justify = self._is_text(i)
            grid.add_column(shown(name), justify="left" if justify else "right", overflow="fold")
        for row in self.rows:
            grid.add_row(*map(shown, row))
        console.print(shown(self.title), style="bold")
        if self.rows:
            console.print(grid)
        for note in self.notes:
            console.print(f" - {shown(note)}")
        console.print()


def printable(text: str) -> str:
    """`text` with control characters and undecodable bytes spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape(text: str) -> str:
    return re.sub(r"[\\`*|<&~$]|(?<!\w)_|_(?!\w)|\](?=[(\[])", r"\\\g<0>", printable(text))


def markdown(tables: Iterable[Table], level: int = 2) -> str:
    return "\n".join(table.markdown(level) for table in tables)


def percent(value: float) -> str:
    """At least two digits that count."""
    digits = next((n for n in (1, 2, 3) if abs(value) >= 10 ** (1 - n)), 4) if value else 0
    return f"{value:.{digits}f}%"
