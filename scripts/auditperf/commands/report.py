"""Make the tables, Markdown, JSON and plots of any stored result again."""

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from auditperf import options
from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.report import document, views
from auditperf.report.document import Document, Section
from auditperf.report.table import Table
from auditperf.samples import store
from auditperf.source import series
from auditperf.study import perf


def configure(parser: argparse.ArgumentParser) -> None:
    text = "a result, or a directory to search for them"
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help=text)
    options.add_out(parser, "beside each result")
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing, and fail unless every result is of the patches as they are now",
    )


def _find(top: Path) -> tuple[list[Path], list[Path]]:
    """The results, and the other JSON files. A summary of verify is among those."""
    if top.is_file():
        with suppress(Error):
            store.verified_kernels(top)
            return [], [top]
    return store.find(top)


def _check(tops: Sequence[Path]) -> None:
    kernels: dict[Path, list[dict[str, str]]] = {}
    for top in tops:
        results, others = _find(top)
        if not (results or others):
            raise Error(f"{top} holds no result")
        kernels |= {path: store.kernels(store.load_any(path)) for path in results}
        kernels |= {path: store.verified_kernels(path) for path in others}
    doubts = {path: series.staleness_doubts(each) for path, each in kernels.items()}
    for path, found in doubts.items():
        print(f"{path}: {' '.join(found) or 'current'}")
    if count := sum(map(bool, doubts.values())):
        raise Error(f"{count} of {len(doubts)} results are not known to be current")


def _report(path: Path) -> Document:
    report = views.load(path)
    if not (doubts := series.staleness_doubts(store.kernels(store.load_any(path)))):
        return report
    title = "Not known to be current"
    mark = Section(title if report.title else "", [Table(title, [], [], doubts)])
    figures = report.figures and {**report.figures, "stale": doubts}
    return replace(report, sections=[mark, *report.sections], figures=figures)


def run(args: argparse.Namespace) -> int:
    if args.check:
        _check(args.paths)
        return 0
    reports, runs = {}, []
    for top in args.paths:
        results, others = _find(top)
        for other in others:
            ui.say(f"skipping {other}: no report is made of such a file")
            with suppress(Error):  # it may be any JSON file of the user's
                for doubt in series.staleness_doubts(store.verified_kernels(other)):
                    ui.warn(f"{other}: {doubt}")
        if not results:
            raise Error(
                f"{top} holds no result of bench, workloads, analyze, perf-stat or campaign"
            )
        counted = [path for path in results if (path / "perf.csv").is_file()]
        runs += perf.in_order(counted)
        for path in (path for path in results if path not in counted):
            directory = path if path.is_dir() else path.parent
            if args.out:
                directory = args.out / (directory.relative_to(top) if top.is_dir() else "")
            report = _report(path)
            if (directory, report.name) in reports:
                raise Error(f"{path} and another result would overwrite each other's report")
            reports[directory, report.name] = report
    if runs:
        shared = Path(os.path.commonpath([run.directory.absolute() for run in runs]))
        reports[args.out or shared, "perf-stat"] = views.side_by_side(runs)
    for (directory, _), report in reports.items():
        document.write(report, directory)
    return 0
