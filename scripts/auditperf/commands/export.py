"""Write a series, with its figures and selftests, ready for b4 or git send-email.

It sends nothing and signs nothing. With --vendor it writes any series as one patch for a vendor's
own build of your tree, and checks that no exported symbol changes its CRC.
"""

from dataclasses import replace
from pathlib import Path

from auditperf.bench import figures
from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import data, hostcheck, ui
from auditperf.core.errors import Error
from auditperf.kernel import checking
from auditperf.series import additions, catalog, exporting, git, plan, sources, vendoring, writing
from auditperf.series.catalog import Patch

_FOR_MAILS = ("author", "reroll", "selftest", "module", "results")
_FOR_VENDORS = ("config", "cc", "kabi", "no_compile")


class Request(options.TrialRequest):
    target: Path = option(
        positional=True, type=Path, help="a new or empty directory; with --vendor, the patch"
    )
    series: str = option(required=True, help="a series of the base, or a directory")
    vendor: bool = option(False, help="write one patch that keeps symbol CRCs, instead of mails")
    base: str | None = option(
        choices=sources.all_bases(), help="default: the best fit for --source, or the newest"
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
    defaults = vars(Request(target=request.target, series=request.series))
    for name in _FOR_MAILS if request.vendor else _FOR_VENDORS:
        if vars(request)[name] != defaults[name]:
            how = "does not go with" if request.vendor else "needs"
            raise Error(f"--{name.replace('_', '-')} {how} --vendor")
    if catalog.is_for_audit(request.series):
        if request.vendor or request.selftest or request.module:
            raise Error("--vendor, --selftest and --module are for the kernel's series")
        if request.base:
            catalog.step(request.base, request.series)  # before any download
        request = replace(request, no_selftests=True)
    (_write_for_vendor if request.vendor else _write_mails)(request)
    return 0


def _tree_and_base(request: Request) -> tuple[Path, str | None]:
    newest = sources.bases(audit=catalog.is_for_audit(request.series))[-1]
    base = request.base or (None if request.source else newest)
    if request.source and request.source.is_dir():
        tree = request.source.resolve()
    else:
        tree = sources.get(base or newest, request.source).path
    if git.is_tree(tree):
        git.require_clean(tree)
    return tree, base


def _write_for_vendor(request: Request) -> None:
    vendoring.require_replaceable(request.target)
    tree, base = _tree_and_base(request)
    planned = vendoring.plan_for(tree, request.series, base)
    changes = exporting.applicable(tree, planned)
    print(planned.account(), flush=True)
    files = vendoring.guarded(tree, planned.files)
    trial = request.trial(tree, files)
    print(trial, flush=True)
    if trial.comparison and trial.comparison.changed:
        raise Error("the patch would change those CRCs, so it was not written")
    if not (trial.comparison or request.no_compile):
        raise Error("the CRCs could not be compared; --no-compile writes the patch unchecked")
    vendoring.write(tree, planned, files, request.target)
    print(f"wrote {request.target}, which joins {len(changes)} of {len(planned.changes)} patches")


def _write_mails(request: Request) -> None:
    writing.require_new(request.target)
    author = request.author and exporting.check_author(request.author)
    if request.results and not request.results.is_dir():
        raise Error(f"{request.results}: no such directory")
    tree, base = _tree_and_base(request)
    selftests = [request.selftest] if request.selftest else list(additions.SELFTESTS)
    planned = additions.extend(
        tree,
        plan.best(tree, request.series, base, optional=request.optional),
        selftests=[] if request.no_selftests else selftests,
        benchmark=request.module,
    )
    step = catalog.step(planned.base, request.series, optional=request.optional)
    measured = figures.paragraphs(request.results or data.RESULTS, planned.base, step)
    into = request.target.resolve()
    cover, *patches = exporting.export(
        tree, planned, step, into, figures=measured, author=author, version=request.reroll
    )
    if sources.is_audit_tree(tree):
        print(f"wrote {cover} and {len(patches)} patches; nothing was sent")
        ui.say("Review each patch, and disclose what a model wrote, before you send")
        return
    if not measured:
        ui.warn("no stored result is current; `auditperf bench --out DIR`, then --results DIR")
    findings = [checking.checkpatch(tree, Patch(path), path.name) for path in patches]
    print(*findings, f"wrote {cover} and {len(patches)} patches; nothing was sent", sep="\n")
    if any(finding.problems for finding in findings):
        raise Error("checkpatch has complaints; mend them before you send")
    ui.say("Review and sign each patch, and disclose what a model wrote, before you send:")
    ui.say("see Documentation/process/coding-assistants.rst in the kernel")
