"""Progress on stderr, so that stdout carries only results."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

# Markup is off because these lines quote paths and rules.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_tasks = Progress(
    SpinnerColumn(),
    TextColumn("{task.description}", markup=False),
    TimeElapsedColumn(),
    console=console,
    transient=True,
    redirect_stdout=False,
    disable=not console.is_terminal,
)


def say(message: str) -> None:
    console.print(message)


def warn(message: str) -> None:
    console.print(f"warning: {message}", style="yellow")


@contextmanager
def progress(what: str) -> Iterator[None]:
    """Show `what` while it runs, and how long it took once it has succeeded."""
    start = time.monotonic()
    if not console.is_terminal:
        say(f"{what} ...")
    elif not _tasks.tasks:
        _tasks.start()
    task = _tasks.add_task(what)
    try:
        yield
    finally:
        _tasks.remove_task(task)
        if console.is_terminal and not _tasks.tasks:
            _tasks.stop()
    say(f"{what}: done in {time.monotonic() - start:.0f} s")
