"""Write the commits of a tree made by `auditperf edit` back as a series.

The text of the cover letter and the comments of the series file are kept.
"""

from pathlib import Path

from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import hostcheck
from auditperf.trees import editing


class Request(options.Request):
    directory: Path = option(positional=True, type=Path, help="the tree")
    to: Path | None = option(
        type=Path, metavar="DIRECTORY", help="save there, now and later, instead"
    )
    force: bool = option(False, help="replace patches that have changed since `edit`")


def run(request: Request) -> int:
    hostcheck.require("git")
    target = request.to.resolve() if request.to else None
    print(f"saved {editing.save(request.directory.resolve(), target, force=request.force)}")
    return 0
