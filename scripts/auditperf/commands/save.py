"""Write the commits of a tree made by `auditperf edit` back as a series.

The text of the cover letter and the comments of the series file are kept.
"""

import argparse
from pathlib import Path

from auditperf.core import hostcheck
from auditperf.trees import editing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, help="the tree")
    parser.add_argument(
        "--to", type=Path, metavar="DIRECTORY", help="save there, now and later, instead"
    )
    parser.add_argument(
        "--force", action="store_true", help="replace patches that have changed since `edit`"
    )


def run(args: argparse.Namespace) -> int:
    hostcheck.require("git")
    target = args.to and args.to.resolve()
    print(f"saved {editing.save(args.directory.resolve(), target, force=args.force)}")
    return 0
