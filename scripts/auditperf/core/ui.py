"""Progress on stderr, so that stdout carries only results.

Messages and results quote users' rules, paths and patches, so importing this module also makes
`print` and argparse spell out control characters.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)

# Controls other than tab and newline, those that reorder text, and undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with all that a terminal would obey spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


class _InertStream:
    def __init__(self, stream: TextIO) -> None:
        # rich looks for this name, and writes its own styles straight to it.
        self.rich_proxied_file = stream

    def write(self, text: str) -> int:
        self.rich_proxied_file.write(inert(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)


sys.stdout, sys.stderr = (stream and _InertStream(stream) for stream in (sys.stdout, sys.stderr))
# From Python 3.14 argparse colours its help, and those colours would be spelled out too.
os.environ["PYTHON_COLORS"] = "0"

# Markup is off because these lines quote paths and rules.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_tasks = Progress(
    SpinnerColumn(),
    TextColumn("{task.description}", markup=False),
    TimeElapsedColumn(),
    console=console,
    transient=True,
    redirect_stdout=False,
    redirect_stderr=False,
    disable=not console.is_terminal,
)


def say(message: str) -> None:
    console.print(inert(message))


def warn(message: str) -> None:
    console.print(f"warning: {inert(message)}", style="yellow")


@contextmanager
def progress(what: str) -> Iterator[None]:
    """Show `what` while it runs, and how long it took once it has succeeded."""
    start = time.monotonic()
    if not console.is_terminal:
        say(f"{what} ...")
    elif not _tasks.tasks:
        _tasks.start()
    task = _tasks.add_task(inert(what))
    try:
        yield
    finally:
        _tasks.remove_task(task)
        if console.is_terminal and not _tasks.tasks:
            _tasks.stop()
    say(f"{what}: done in {time.monotonic() - start:.0f} s")


@contextmanager
def bar(what: str, size: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar that only a terminal shows, and only meanwhile. Gives what advances it by bytes."""
    columns = [TextColumn(what, markup=False), BarColumn(), TimeElapsedColumn()]
    if size:
        columns.append(DownloadColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    ) as shown:
        task = shown.add_task(what, total=size)
        yield lambda count: shown.advance(task, count)
