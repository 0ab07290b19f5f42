"""Make the tables, Markdown, JSON and plots of `bench` again from its raw samples."""

import argparse
from pathlib import Path

from auditperf.bench import report, samples
from auditperf.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help=f"a *{samples.SUFFIX} file, or a directory of them",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where to write (default: beside the samples)"
    )


def run(args: argparse.Namespace) -> int:
    files = []
    for path in args.paths:
        if not path.exists():
            raise Error(f"{path}: no such file or directory")
        found = sorted(path.glob(f"*{samples.SUFFIX}")) if path.is_dir() else [path]
        if not found:
            raise Error(f"{path} has no *{samples.SUFFIX} file; `auditperf bench` writes them")
        files += found
    reports = [(args.out or file.parent, samples.load(file).suite) for file in files]
    if len(set(reports)) < len(reports):
        raise Error("two of these are from one suite and would overwrite each other's report")
    for file, (directory, _) in zip(files, reports, strict=True):
        report.make(file, directory)
    return 0
