"""Tables and documents, for the terminal, Markdown and HTML. Cells are plain text in all."""

import base64
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from html import escape as html_escape
from itertools import pairwise
from pathlib import Path
from textwrap import indent

import rich.box
import rich.table
from rich.console import Console
from rich.padding import Padding

from auditperf.core import cache, ui

_UNLIMITED = 10_000


class Command(str):
    """A note that is a command. The note after it says what it does."""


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

    def is_text(self, column: int) -> bool:
        return not self.text_columns <= column < len(self.columns) - self.last_text_columns

    def markdown(self, level: int = 2) -> str:
        rule = ["---" if self.is_text(i) else "---:" for i in range(len(self.columns))]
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
            justify = self.is_text(i)
            grid.add_column(shown(name), justify="left" if justify else "right", overflow="fold")
        for row in self.rows:
            grid.add_row(*map(shown, row))
        console.print(shown(self.title), style="bold")
        if self.rows:
            console.print(grid)
        for before, note in pairwise(["", *self.notes]):
            if isinstance(note, Command):  # Wrapping it here would break a copy.
                console.print(f" - {shown(note)}", soft_wrap=True, style="bold")
            elif isinstance(before, Command):
                console.print(Padding.indent(shown(note), 3))
            else:
                console.print(f" - {shown(note)}")
        console.print()


def printable(text: str) -> str:
    """`text` with control characters and undecodable bytes spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape(text: str) -> str:
    return re.sub(r"[\\`*|<&~$]|(?<!\w)_|_(?!\w)|\](?=[(\[])", r"\\\g<0>", printable(text))


def markdown(tables: Iterable[Table]) -> str:
    return "\n".join(table.markdown() for table in tables)


def percent(value: float) -> str:
    """At least two digits that count."""
    digits = next((n for n in (1, 2, 3) if abs(value) >= 10 ** (1 - n)), 4) if value else 0
    return f"{value:.{digits}f}%"


@dataclass(frozen=True)
class Listing:
    title: str
    text: str
    folded: bool = False


@dataclass(frozen=True)
class Plot:
    file: str
    description: str
    png: bytes


Block = str | Table | Listing | Plot


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    name: str
    """Of its files, less the suffix."""
    sections: Sequence[Section]
    figures: Mapping[str, object] | None = None
    """For its JSON form."""
    title: str = ""
    """With one it is a page to open in a browser. Without, its tables are printed."""


def _text(text: str) -> str:
    return html_escape(printable(text))


def _html_table(grid: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = ("" if grid.is_text(i) else ' class="n"' for i in range(len(cells)))
        pairs = zip(kinds, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{kind}>{_text(cell)}</{tag}>' for kind, cell in pairs)}</tr>"

    if not grid.columns:
        parts = (
            f"<pre>{_text(note)}</pre>" if isinstance(note, Command) else f"<p>{_text(note)}</p>"
            for note in grid.notes
        )
        return f"<h3>{_text(grid.title)}</h3>\n{''.join(parts)}"
    body = "\n".join(row("td", cells) for cells in grid.rows)
    notes = "".join(f"<li>{_text(note)}</li>" for note in grid.notes)
    return (
        f'<h3>{_text(grid.title)}</h3>\n<div class="wide"><table>\n'
        f"<thead>{row('th', grid.columns)}</thead>\n<tbody>{body}</tbody></table></div>"
        + (f'\n<ul class="notes">{notes}</ul>' if notes else "")
    )


def _html_block(block: Block) -> str:
    match block:
        case Table():
            return _html_table(block)
        case Listing(title, text, folded):
            return (
                f"<details{'' if folded else ' open'}><summary>{_text(title)}</summary>"
                f"<pre>{html_escape(text)}</pre></details>"
            )
        case Plot(_, description, png):
            data = base64.b64encode(png).decode()
            return f'<img alt="{_text(description)}" src="data:image/png;base64,{data}">'
    return f"<p>{_text(block)}</p>"


def html(title: str, sections: Sequence[Section]) -> str:
    """One file that needs no other, and no network."""
    links = (f'<a href="#s{i}">{_text(s.title)}</a>' for i, s in enumerate(sections))
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(title)}</title>",
        f"<style>\n{Path(__file__).with_name('style.css').read_text()}</style>\n</head>\n<body>",
        f"<h1>{_text(title)}</h1>\n<nav>{' '.join(links)}</nav>",
    ]
    for i, section in enumerate(sections):
        parts += [f'<h2 id="s{i}">{_text(section.title)}</h2>', *map(_html_block, section.blocks)]
    return "\n".join([*parts, "</body>\n</html>\n"])


def _markdown_block(block: Block, level: int) -> str:
    match block:
        case Table():
            return block.markdown(level)
        case Listing(title, text):
            return f"#### {escape(title)}\n\n{indent(text.expandtabs(), '    ')}\n"
        case Plot(file, description):
            return f"![{escape(description)}]({file})\n"
    return f"{escape(block)}\n"


def _page_markdown(title: str, sections: Sequence[Section]) -> str:
    parts = [f"# {escape(title)}\n"] if title else []
    for section in sections:
        if section.title:
            parts.append(f"## {escape(section.title)}\n")
        parts += (_markdown_block(block, 3 if section.title else 2) for block in section.blocks)
    return "\n".join(parts)


def plain(sections: Sequence[Section]) -> list[dict[str, object]]:
    """For JSON. A plot is the name of its file."""

    def one(block: Block) -> dict[str, object]:
        if isinstance(block, str):
            return {"text": block}
        fields = {name: value for name, value in asdict(block).items() if name != "png"}
        return {type(block).__name__.lower(): fields}

    return [{"title": s.title, "blocks": [one(block) for block in s.blocks]} for s in sections]


def write(document: Document, directory: Path) -> None:
    name, title, sections = document.name, document.title, document.sections
    blocks = [block for section in sections for block in section.blocks]
    files: dict[str, str | bytes] = {f"{name}.md": _page_markdown(title, sections)}
    if document.figures is not None:
        figures = {"format": 1, **document.figures}
        files[f"{name}.json"] = json.dumps(figures, indent=None if title else 1) + "\n"
    if title:
        files[f"{name}.html"] = html(title, sections)
    files |= {block.file: block.png for block in blocks if isinstance(block, Plot)}
    for file, content in files.items():
        cache.write(directory / file, content)
    if title:
        print(directory / f"{name}.html")
    for block in blocks:
        if isinstance(block, Table) and not title:
            block.show()
    ui.say(f"wrote {', '.join(files)} in {directory}")
