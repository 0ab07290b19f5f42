"""Make the tables, Markdown, JSON and plots of any stored result again."""

import argparse
import os
from pathlib import Path

from auditperf import options
from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.report import document, views
from auditperf.samples import perfstat, store


def configure(parser: argparse.ArgumentParser) -> None:
    text = "a result, or a directory to search for them"
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help=text)
    options.add_out(parser, "beside each result")


def run(args: argparse.Namespace) -> int:
    reports, runs = {}, []
    for top in args.paths:
        results, others = store.find(top)
        for other in others:
            ui.say(f"skipping {other}: no report is made of such a file")
        if not results:
            raise Error(
                f"{top} holds no result of bench, workloads, analyze, perf-stat or campaign"
            )
        counted = [path for path in results if (path / "perf.csv").is_file()]
        runs += perfstat.in_order(counted)
        for path in (path for path in results if path not in counted):
            directory = path if path.is_dir() else path.parent
            if args.out:
                directory = args.out / (directory.relative_to(top) if top.is_dir() else "")
            report = views.load(path)
            if (directory, report.name) in reports:
                raise Error(f"{path} and another result would overwrite each other's report")
            reports[directory, report.name] = report
    if runs:
        shared = Path(os.path.commonpath([run.directory.absolute() for run in runs]))
        reports[args.out or shared, "perf-stat"] = views.side_by_side(runs)
    for (directory, _), report in reports.items():
        document.write(report, directory)
    return 0
