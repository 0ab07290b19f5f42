"""Make the tables, Markdown, JSON and plots of any stored result again."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from auditperf.bench import store, suites
from auditperf.bench.result import CALLS_SUFFIX, WORK_SUFFIX, Result
from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import cache, decoding, document, ui
from auditperf.core.document import Document, Section, Table
from auditperf.core.errors import Error
from auditperf.series import catalog
from auditperf.study import analysis, campaign, perf
from auditperf.study.analysis import Analysis
from auditperf.verify import support
from auditperf.verify.parts import Summary
from auditperf.verify.support import Placements

Stored = Result | Analysis | Summary | Placements | campaign.Campaign | perf.StatRun | perf.Sampled
# Shell on a bench host writes some results, as directories. Each is known by one file.
_DIRECTORIES: dict[str, Callable[[Path], Stored]] = {
    "plan": campaign.load,
    "addresses": perf.load_sampled,
    "perf.csv": perf.load,
}
_PLACEMENTS_KEYS = {"format", "placements"}


class Request(options.Request):
    paths: list[Path] = option(
        positional=True,
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a result, or a directory to search for them",
    )
    out: Path | None = options.out_option("beside each result")
    check: bool = option(
        False, help="write nothing, and fail unless every result is of the patches as they are now"
    )
    page: Path | None = option(
        type=options.existing_file,
        metavar="FILE",
        help="only renew the support table in this Markdown page; "
        "with --check, also fail if that table differs or has a gap",
    )


def _holds_verdicts(path: Path) -> bool:
    """Of `verify` or of `apply`."""
    keys = store.keys(path) if path.is_file() else set()
    return keys >= Summary.KEYS or keys >= _PLACEMENTS_KEYS


def load(path: Path) -> Stored:
    """Any kind of stored result. A file of no known kind is taken for a suite's."""
    if path.is_dir():
        return next(read for name, read in _DIRECTORIES.items() if (path / name).exists())(path)
    keys = store.keys(path)
    if path.name == Analysis.file_name or "inputs" in keys:
        return store.read(path, Analysis)
    if keys >= _PLACEMENTS_KEYS:
        return store.read(path, Placements)
    return store.read(path, Summary) if keys >= Summary.KEYS else store.load(path)


def find(path: Path) -> tuple[list[Path], list[Path]]:
    """The results at or under `path`, and the other JSON files that are not in their company."""
    if not path.exists():
        raise Error(f"{path}: no such file or directory")
    if not path.is_dir() or any((path / name).is_file() for name in _DIRECTORIES):
        return [path], []
    files = sorted(path.glob("*.json"))
    endings = (CALLS_SUFFIX, WORK_SUFFIX, Analysis.file_name)
    results = [f for f in files if f.name.endswith(endings) or _holds_verdicts(f)]
    made = {f"{file.name.split('.')[0]}.json".replace("raw.", "report.") for file in results}
    others = [file for file in files if file not in results and file.name not in made]
    for directory in sorted(p for p in path.iterdir() if p.is_dir() and not p.is_symlink()):
        more = find(directory)
        results, others = results + more[0], others + more[1]
    return results, others


def _doubts(stored: Stored) -> list[str]:
    """Only of kernels that auditperf built. A bench host boots whatever was installed on it."""
    if isinstance(stored, Analysis):
        # Some of its parts only compile a step, and so list no kernel.
        steps = ({"base": stored.base, "step": s.name, "patches": s.patches} for s in stored.steps)
        placed = (kernel for kernel in stored.kernels if catalog.INPUTS_KEY in kernel)
        return catalog.staleness_doubts([*steps, *placed])
    if isinstance(stored, Result | Summary | Placements):
        return catalog.staleness_doubts(stored.kernels)
    return []


def _side_by_side(runs: Sequence[perf.StatRun]) -> Document:
    name = "perf-stat" if len(runs) > 1 else "report"
    return Document(name, [Section("", [perf.counters_table(runs)])])


def _view(stored: Stored, path: Path) -> Document:
    match stored:
        case Result():
            return suites.view(stored)
        case Summary() | Placements():
            return Document(path.name.removesuffix(".json"), [Section("", [stored.table()])])
        case campaign.Campaign():
            return campaign.document(stored)
        case perf.StatRun():
            return _side_by_side([stored])
        case perf.Sampled():
            return Document("report", [Section("", [perf.sampled_table([stored])])])
        case Analysis():
            stored.check()
            return analysis.view(stored)


def open_report(path: Path, *, just_measured: bool = False) -> Document:
    """The report of any stored result, marked unless it is known to be of today's patches."""
    stored = load(path)
    with decoding.using(path):
        report, doubts = _view(stored, path), _doubts(stored)
    if just_measured or not doubts:
        return report
    title = "Not known to be current"
    mark = Section(title if report.title else "", [Table(title, [], [], doubts)])
    figures = report.figures and {**report.figures, "stale": doubts}
    return replace(report, sections=[mark, *report.sections], figures=figures)


def remake(path: Path, out: Path | None = None, *, just_measured: bool = False) -> None:
    """Print the tables of one result, and write its report into `out` or beside it."""
    report = open_report(path, just_measured=just_measured)
    document.write(report, out or (path if path.is_dir() else path.parent))


def support_table(tops: Sequence[Path]) -> Table:
    stored = (load(path) for top in tops for path in find(top)[0] if _holds_verdicts(path))
    return support.table(each for each in stored if isinstance(each, Summary | Placements))


def _renew_page(page: Path, tops: Sequence[Path], *, check: bool) -> None:
    if not (table := support_table(tops)).rows:
        raise Error(f"no result of apply or verify is of {' or '.join(support.SERIES)}")
    content = support.page_with(table, page)
    if not check:
        cache.write(page, content)
        table.show()
    elif gaps := list(support.gaps(table)):
        raise Error("\n  ".join(["the support table has gaps:", *gaps]))
    elif content != page.read_bytes():
        raise Error(f"the support table in {page} is not that of the results; drop --check")


def _check(tops: Sequence[Path]) -> None:
    doubts: dict[Path, list[str]] = {}
    for top in tops:
        results, others = find(top)
        if not (results or others):
            raise Error(f"{top} holds no result")
        doubts |= {path: _doubts(load(path)) for path in results + others}
    for path, found in doubts.items():
        print(f"{path}: {' '.join(found) or 'current'}")
    if count := sum(map(bool, doubts.values())):
        raise Error(f"{count} of {len(doubts)} results are not known to be current")


def run(request: Request) -> int:
    if request.page and request.out:
        raise Error("--page writes only that page, so it does not go with --out")
    if request.check:
        _check(request.paths)
    if request.page:
        _renew_page(request.page, request.paths, check=request.check)
    if request.check or request.page:
        return 0
    reports, runs = {}, []
    for top in request.paths:
        results, others = find(top)
        for other in others:
            ui.say(f"skipping {other}: no report is made of such a file")
        if not results:
            commands = "bench, workloads, verify, apply, analyze, perf-stat or campaign"
            raise Error(f"{top} holds no result of {commands}")
        counted = [path for path in results if (path / "perf.csv").is_file()]
        runs += perf.in_order(counted)
        for path in (path for path in results if path not in counted):
            directory = path if path.is_dir() else path.parent
            if request.out:
                directory = request.out / (directory.relative_to(top) if top.is_dir() else "")
            report = open_report(path)
            if (directory, report.name) in reports:
                raise Error(f"{path} and another result would overwrite each other's report")
            reports[directory, report.name] = report
    if runs:
        shared = Path(os.path.commonpath([each.directory.absolute() for each in runs]))
        reports[request.out or shared, "perf-stat"] = _side_by_side(runs)
    for (directory, _), report in reports.items():
        document.write(report, directory)
    if (table := support_table([top for top in request.paths if top.is_dir()])).rows:
        table.show()
    return 0
