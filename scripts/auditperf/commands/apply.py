"""Put a series on your own kernel tree, or take it off again.

It decides by content, and changes nothing unless all of it fits and compiles. A git tree gets
commits.
"""

import argparse
from pathlib import Path

from auditperf.core import hostcheck, ui
from auditperf.core.errors import Error
from auditperf.source import plan, sources
from auditperf.source.plan import Plan, Status
from auditperf.source.series import StepName
from auditperf.trees import additions, applying, git, trial, writing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tree", type=Path, help="a git tree or an unpacked tarball")
    parser.add_argument("--series", help="SERIES, SERIES/N for its first N patches, or a directory")
    parser.add_argument("--selftests", action="store_true", help="add both kselftests")
    parser.add_argument(
        "--selftest",
        choices=additions.SELFTESTS,
        help="add only this kselftest; audit is the getpid benchmark",
    )
    parser.add_argument("--module", action="store_true", help="add the benchmark module")
    parser.add_argument(
        "--base", choices=sources.bases(), help="start from this base's patches (default: best fit)"
    )
    parser.add_argument(
        "--fuzz",
        type=int,
        choices=range(3),
        default=plan.DEFAULT_FUZZ,
        help="0 takes a hunk only line for line; 1 and 2 place it by its anchor (default: 1)",
    )
    parser.add_argument("--no-compile", action="store_true", help="do not compile what it touches")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only say what would happen")
    parser.add_argument("--undo", action="store_true", help="take back the last apply")


def run(args: argparse.Namespace) -> int:
    tree = args.tree.resolve()
    if tree.is_file():
        raise Error(f"{tree} is a file; unpack the tarball and name its directory")
    version = sources.tree_version(tree)
    if args.undo == bool(args.series or args.selftests or args.selftest or args.module):
        raise Error("give either --undo, or any of --series, --selftests and --module")
    if git.is_tree(tree):
        hostcheck.require("git")
    with writing.locked(tree), writing.keeping_owner(applying.records_directory(tree)):
        if args.undo:
            name = applying.undo(tree, dry_run=args.dry_run)
            print(f"{'would undo' if args.dry_run else 'undid'} {name}")
        else:
            _apply(args, tree, version)
    return 0


def _apply(args: argparse.Namespace, tree: Path, version: str) -> None:
    applying.require_finished(tree)
    planned = Plan("", "the kselftests or the module", ())
    if args.series:
        planned = plan.best(tree, args.series, args.base, args.fuzz)
        form = "" if Path(args.series).is_dir() else f" for {planned.base}"
        print(f"{args.series}{form}, on Linux {version}:")
    selftests = [name for name in additions.SELFTESTS if args.selftests or name == args.selftest]
    if selftests and hostcheck.missing("selftests"):
        ui.warn("kselftest's build needs rsync; `auditperf setup --with selftests` says more")
    planned = additions.extend(tree, planned, selftests=selftests, benchmark=args.module)
    print(planned.account(), flush=True)
    if planned.having(Status.CONFLICTS):
        raise Error(_refusal(tree, planned))
    applying.require_ready(tree, planned)
    if not (count := len(planned.having(Status.APPLIES))):
        print("nothing to do")
        return
    before = {name: plan.read(tree, name) for name in planned.files}
    if args.no_compile:
        print("NOT COMPILED: --no-compile was given")
    else:
        print(trial.compile_touched(tree, planned.files))
    if edited := [name for name, content in before.items() if plan.read(tree, name) != content]:
        raise Error(f"{edited[0]} was edited meanwhile; nothing was changed")
    if args.dry_run:
        print(f"would apply {count} of {len(planned.changes)}; nothing was changed")
    else:
        applying.apply(tree, planned)
        print(f"applied {count} of {len(planned.changes)}; --undo takes that back")


def _refusal(tree: Path, planned: Plan) -> str:
    statuses = [change.status for change in planned.changes]
    fitting = statuses.index(Status.CONFLICTS)
    lines = [f"{statuses.count(Status.CONFLICTS)} of {len(statuses)} conflict; nothing was changed"]
    if earlier := applying.applied(tree):
        lines.append(f"The tree already has {', '.join(earlier)}; --undo takes back the last.")
    # Only patches keep their files when they conflict, and only patches make a step.
    if planned.changes[fitting].files and Status.APPLIES in statuses[:fitting]:
        step = StepName(StepName.parse(planned.name).series, fitting)
        lines.append(f"--base {planned.base} --series {step} takes those before.")
    return "\n".join(lines)
