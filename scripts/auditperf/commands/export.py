"""Write a series, with its figures and selftests, ready for b4 or git send-email.

It sends nothing and signs nothing.
"""

from pathlib import Path

from auditperf.bench import figures
from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import data, hostcheck, ui
from auditperf.core.errors import Error
from auditperf.kernel import checking
from auditperf.series import additions, catalog, exporting, git, plan, sources, writing
from auditperf.series.catalog import Patch


class Request(options.Request):
    directory: Path = option(positional=True, type=Path, help="where to write; new or empty")
    series: str = option(required=True, help="a series of the base, or a directory")
    base: str | None = option(
        choices=sources.bases(), help="default: the best fit for --source, or the newest"
    )
    source: Path | None = option(
        type=Path,
        metavar="PATH",
        help="write against this tarball or tree; a git tree gives the letter its base-commit",
    )
    author: str | None = option(metavar="'NAME <ADDRESS>'", help="who the mails are from")
    reroll: int | None = option(short="-v", type=options.positive, metavar="N", help="mark as vN")
    optional: bool = option(False, help="include the patch that the series marks optional")
    no_selftests: bool = option(False, exclusive="selftests", help="leave the kselftests out")
    selftest: str | None = option(
        exclusive="selftests",
        choices=additions.SELFTESTS,
        help="include only this kselftest; audit is the getpid benchmark",
    )
    module: bool = option(False, help="include the benchmark module")
    results: Path | None = option(
        type=Path,
        metavar="DIRECTORY",
        help="take the figures from this output of `auditperf bench` (default: the project's)",
    )


def run(request: Request) -> int:
    hostcheck.require("git")
    writing.require_new(request.directory)
    author = request.author and exporting.check_author(request.author)
    if request.results and not request.results.is_dir():
        raise Error(f"{request.results}: no such directory")
    base = request.base or (None if request.source else sources.bases()[-1])
    if request.source and request.source.is_dir():
        tree = request.source.resolve()
    else:
        tree = sources.get(base or sources.bases()[-1], request.source).path
    if git.is_tree(tree):
        git.require_clean(tree)
    selftests = [request.selftest] if request.selftest else list(additions.SELFTESTS)
    planned = additions.extend(
        tree,
        plan.best(tree, request.series, base, optional=request.optional),
        selftests=[] if request.no_selftests else selftests,
        benchmark=request.module,
    )
    step = catalog.step(planned.base, request.series, optional=request.optional)
    measured = figures.paragraphs(request.results or data.RESULTS, planned.base, step)
    into = request.directory.resolve()
    cover, *patches = exporting.export(
        tree, planned, step, into, figures=measured, author=author, version=request.reroll
    )
    if not measured:
        ui.warn("no stored result is current; `auditperf bench --out DIR`, then --results DIR")
    findings = [checking.checkpatch(tree, Patch(path), path.name) for path in patches]
    print(*findings, f"wrote {cover} and {len(patches)} patches; nothing was sent", sep="\n")
    if any(finding.problems for finding in findings):
        raise Error("checkpatch has complaints; mend them before you send")
    ui.say("Review and sign each patch, and disclose what a model wrote, before you send:")
    ui.say("see Documentation/process/coding-assistants.rst in the kernel")
    return 0
