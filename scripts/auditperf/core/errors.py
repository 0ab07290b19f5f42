"""The one exception that reaches the user."""

from pathlib import Path


class Error(Exception):
    """A failure with a cause that the user can act on, and the log that shows it."""

    def __init__(self, cause: str, log: Path | None = None) -> None:
        super().__init__(f"{cause}\nlog: {log}" if log else cause)
        self.cause = cause
        self.log = log
