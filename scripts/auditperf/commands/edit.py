"""Make a git tree that has a series as commits, to work in.

The first commit is the base, tagged `base`. `auditperf save` writes the commits back.
"""

from pathlib import Path

from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import hostcheck, ui
from auditperf.series import catalog, editing


class Request(options.SeriesRequest):
    series: str = option(required=True, help="a series of the base, or a directory")
    new: bool = option(False, help="start a series with that name")
    sparse: bool = option(False, help="only the audit files and those the series touches")
    port: bool = option(False, help="on a conflict, leave `git am` for you to continue")
    directory: Path = option(positional=True, type=Path, help="where to make the tree")


def run(request: Request) -> int:
    hostcheck.require("git")
    chosen = (editing.new_series if request.new else catalog.load)(request.base, request.series)
    source, tree = request.kernel_source(), request.directory.resolve()
    if not editing.edit(source, chosen, tree, sparse=request.sparse, port=request.port):
        ui.say(f"in {tree}: merge and delete the .rej files, `git add -A`, `git am --continue`")
        return 1
    print(f"{tree} has the {len(chosen.patches)} patches of {chosen.path} as commits")
    return 0
