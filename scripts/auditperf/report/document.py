"""A document of paragraphs, tables, listings and plots, and the one writer of its files."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path
from textwrap import indent

from auditperf.core import cache, ui
from auditperf.report import table
from auditperf.report.table import Table, printable
from auditperf.samples.records import FORMAT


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
    return escape(printable(text))


def _html_table(grid: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = ("" if i < grid.text_columns else ' class="n"' for i in range(len(cells)))
        pairs = zip(kinds, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{kind}>{_text(cell)}</{tag}>' for kind, cell in pairs)}</tr>"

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
                f"<pre>{escape(text)}</pre></details>"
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
            return f"#### {table.escape(title)}\n\n{indent(text.expandtabs(), '    ')}\n"
        case Plot(file, description):
            return f"![{table.escape(description)}]({file})\n"
    return f"{table.escape(block)}\n"


def markdown(title: str, sections: Sequence[Section]) -> str:
    parts = [f"# {table.escape(title)}\n"] * bool(title)
    for section in sections:
        parts += [f"## {table.escape(section.title)}\n"] * bool(section.title)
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
    files: dict[str, str | bytes] = {f"{name}.md": markdown(title, sections)}
    if document.figures is not None:
        figures = {"format": FORMAT, **document.figures}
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
