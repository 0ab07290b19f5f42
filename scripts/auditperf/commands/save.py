"""Write the commits of a tree made by `auditperf edit` back as a series.

The text of the cover letter and the comments of the series file are kept. A change to one of
the project's series is also made in that series for every other base, or else nothing is saved.
"""

from pathlib import Path

from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import hostcheck
from auditperf.series import editing, sources


class Request(options.Request):
    directory: Path = option(positional=True, type=Path, help="the tree")
    to: Path | None = option(
        type=Path, metavar="DIRECTORY", help="save there, now and later, instead"
    )
    force: bool = option(False, help="replace patches that have changed since `edit`")
    no_carry: bool = option(False, help="leave the other bases as they are")
    skip_base: list[str] | None = option(
        action="append", choices=sources.all_bases(), help="leave this base as it is; repeatable"
    )


def run(request: Request) -> int:
    hostcheck.require("git")
    target = request.to.resolve() if request.to else None
    skip = sources.all_bases() if request.no_carry else request.skip_base or ()
    account = editing.save(request.directory.resolve(), target, force=request.force, skip=skip)
    print(*account, sep="\n")
    return 0
