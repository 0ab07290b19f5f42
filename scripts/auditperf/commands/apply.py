"""Put a series on your own tree of Linux or of audit-userspace, or take it off again.

It decides by content, and changes nothing unless the series fits and compiles. A patch whose code
the tree has rewritten is left out, if the rest is right without it. A git tree gets commits.
"""

from pathlib import Path

from auditperf.bench import store
from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import hostcheck, ui
from auditperf.core.arch import X86_64
from auditperf.core.errors import Error
from auditperf.kernel import compiling
from auditperf.series import additions, applying, catalog, git, plan, sources, vendoring, writing
from auditperf.series.plan import PatchPlan, Status
from auditperf.verify.support import Placement, Placements, Verdict


class Request(options.TrialRequest):
    tree: Path = option(positional=True, type=Path, help="a git tree or an unpacked tarball")
    series: str | None = option(help="SERIES, SERIES/N for its first N patches, or a directory")
    selftests: bool = option(False, help="add both kselftests")
    selftest: str | None = option(
        choices=additions.SELFTESTS, help="add only this kselftest; audit is the getpid benchmark"
    )
    module: bool = option(False, help="add the benchmark module")
    base: str | None = option(
        choices=sources.all_bases(), help="start from this base's patches (default: best fit)"
    )
    fuzz: int = option(
        plan.DEFAULT_FUZZ,
        type=int,
        choices=range(3),
        help="0 takes a hunk only line for line; 1 and 2 place it by its anchor (default: 1)",
    )
    dry_run: bool = option(False, short="-n", help="only say what would happen")
    undo: bool = option(False, help="take back the last apply")
    out: Path | None = option(
        type=Path, metavar="FILE", help="with --dry-run, add the verdict to this JSON file"
    )


def run(request: Request) -> int:
    tree = request.tree.resolve()
    if tree.is_file():
        raise Error(f"{tree} is a file; unpack the tarball and name its directory")
    title = sources.title(tree)
    if request.undo == any((request.series, request.selftests, request.selftest, request.module)):
        raise Error("give either --undo, or any of --series, --selftests and --module")
    if sources.is_audit_tree(tree) and (request.selftests or request.selftest or request.module):
        raise Error(f"{tree} is {title}; the kselftests and the module are for a kernel")
    if request.out:
        if not (request.dry_run and request.series):
            raise Error("--out needs --dry-run and --series")
        if request.selftests or request.selftest or request.module:
            raise Error("--out stores the verdict on a series, with no kselftest or module")
        options.check_writable(request.out)
        Placements.of_file(request.out)  # Refuse another kind of file now, not after compiling.
    if git.is_tree(tree):
        hostcheck.require("git")
    with writing.locked(tree), writing.keeping_owner(applying.records_directory(tree)):
        if request.undo:
            name = applying.undo(tree, dry_run=request.dry_run)
            print(f"{'would undo' if request.dry_run else 'undid'} {name}")
        else:
            _apply(request, tree, title)
    return 0


def _store(request: Request, tree: Path, planned: PatchPlan, verdict: Verdict) -> None:
    if not request.out:
        return
    step = catalog.step(planned.base, planned.name)
    kernel = {"base": planned.base, "version": sources.version(tree), "step": step.name}
    kernel[catalog.DIGEST_KEY] = step.digest
    kernel |= vendoring.describe(tree, step, planned, foreign=True)
    if (arch := compiling.arch_for(tree, request.config)) != X86_64:
        kernel["arch"] = arch.name
    store.write(Placements.of_file(request.out).having(Placement(verdict, kernel)), request.out)


def _apply(request: Request, tree: Path, title: str) -> None:
    applying.require_finished(tree)
    planned = PatchPlan("", "the kselftests or the module", ())
    if request.series:
        planned = plan.best(tree, request.series, request.base, request.fuzz)
        form = "" if Path(request.series).is_dir() else f" for {planned.base}"
        print(f"{request.series}{form}, on {title}:")
    selftests = [
        name for name in additions.SELFTESTS if request.selftests or name == request.selftest
    ]
    if selftests and hostcheck.missing("selftests"):
        ui.warn("kselftest's build needs rsync; `auditperf setup --with selftests` says more")
    planned = additions.extend(tree, planned, selftests=selftests, benchmark=request.module)
    print(planned.account(), flush=True)
    if planned.having(Status.CONFLICTS) or len(planned.left) == len(planned.changes):
        _store(request, tree, planned, "FAILED")
    applying.require_ready(tree, planned)
    if not (count := len(planned.having(Status.APPLIES))):
        _store(request, tree, planned, "placed")
        print("nothing to do")
        return
    before = {name: plan.read(tree, name) for name in planned.files}
    try:
        trial = request.trial(tree, planned.files)
    except compiling.Broken:
        _store(request, tree, planned, "FAILED")
        raise
    print(trial, flush=True)
    if trial.comparison and trial.comparison.listed:
        ui.warn("the vendor's build would stop at its kABI check; `export --vendor` avoids that")
    if edited := [name for name, content in before.items() if plan.read(tree, name) != content]:
        raise Error(f"{edited[0]} was edited meanwhile; nothing was changed")
    share = f"{count} of {len(planned.changes)}"
    if planned.left:
        share += f", with {len(planned.left)} left as stock"
    if request.dry_run:
        _store(request, tree, planned, "compiled" if trial.succeeded else "placed")
        print(f"would apply {share}; nothing was changed")
    else:
        applying.apply(tree, planned)
        print(f"applied {share}; --undo takes that back")
