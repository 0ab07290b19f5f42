"""Make a git tree that has a series as commits, to work in.

The first commit is the base, tagged `base`. `auditperf save` writes the commits back.
"""

import argparse
from pathlib import Path

from auditperf import given, options
from auditperf.core import hostcheck, ui
from auditperf.source import series
from auditperf.trees import editing


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_base(parser)
    parser.add_argument("--series", required=True, help="a series of the base, or a directory")
    parser.add_argument("--new", action="store_true", help="start a series with that name")
    parser.add_argument(
        "--sparse", action="store_true", help="only the audit files and those the series touches"
    )
    parser.add_argument(
        "--port", action="store_true", help="on a conflict, leave `git am` for you to continue"
    )
    parser.add_argument("directory", type=Path, help="where to make the tree")


def run(args: argparse.Namespace) -> int:
    hostcheck.require("git")
    chosen = (editing.new_series if args.new else series.load)(args.base, args.series)
    tree = args.directory.resolve()
    if not editing.edit(given.source(args), chosen, tree, sparse=args.sparse, port=args.port):
        ui.say(f"in {tree}: merge and delete the .rej files, `git add -A`, `git am --continue`")
        return 1
    print(f"{tree} has the {len(chosen.patches)} patches of {chosen.path} as commits")
    return 0
