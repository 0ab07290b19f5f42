"""Write a series, with its figures and selftests, ready for b4 or git send-email.

It sends nothing and signs nothing.
"""

import argparse
from pathlib import Path

from auditperf import options
from auditperf.core import data, hostcheck, ui
from auditperf.core.errors import Error
from auditperf.source import plan, series, sources
from auditperf.source.series import Patch
from auditperf.trees import additions, directories, exporting, git, patchcheck


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, help="where to write; new or empty")
    parser.add_argument("--series", required=True, help="a series of the base, or a directory")
    parser.add_argument(
        "--base", choices=sources.bases(), help="default: the best fit for --source, or the newest"
    )
    parser.add_argument(
        "--source",
        type=Path,
        metavar="PATH",
        help="write against this tarball or tree; a git tree gives the letter its base-commit",
    )
    parser.add_argument("--author", metavar="'NAME <ADDRESS>'", help="who the mails are from")
    parser.add_argument("-v", "--reroll", type=options.positive, metavar="N", help="mark as vN")
    parser.add_argument(
        "--optional", action="store_true", help="include the patch that the series marks optional"
    )
    selftests = parser.add_mutually_exclusive_group()
    selftests.add_argument("--no-selftests", action="store_true", help="leave the kselftests out")
    selftests.add_argument(
        "--selftest",
        choices=additions.SELFTESTS,
        help="include only this kselftest; audit is the getpid benchmark",
    )
    parser.add_argument("--module", action="store_true", help="include the benchmark module")
    parser.add_argument(
        "--results",
        type=Path,
        metavar="DIRECTORY",
        help="take the figures from this output of `auditperf bench` (default: the project's)",
    )


def run(args: argparse.Namespace) -> int:
    hostcheck.require("git")
    directories.require_new(args.directory)
    author = args.author and exporting.check_author(args.author)
    if args.results and not args.results.is_dir():
        raise Error(f"{args.results}: no such directory")
    base = args.base or (None if args.source else sources.bases()[-1])
    if args.source and args.source.is_dir():
        tree = args.source.resolve()
    else:
        tree = sources.get(base or sources.bases()[-1], args.source).path
    if git.is_tree(tree):
        git.require_clean(tree)
    selftests = [args.selftest] if args.selftest else list(additions.SELFTESTS)
    planned = additions.extend(
        tree,
        plan.best(tree, args.series, base, optional=args.optional),
        selftests=[] if args.no_selftests else selftests,
        benchmark=args.module,
    )
    cover, *patches = exporting.export(
        tree,
        planned,
        series.step(planned.base, args.series, optional=args.optional),
        args.directory.resolve(),
        results=args.results or data.RESULTS,
        author=author,
        version=args.reroll,
    )
    if exporting.NO_FIGURES in cover.read_text("utf-8"):
        ui.warn("no stored result is current; `auditperf bench --out DIR`, then --results DIR")
    findings = [patchcheck.checkpatch(tree, Patch(path), path.name) for path in patches]
    print(*findings, f"wrote {cover} and {len(patches)} patches; nothing was sent", sep="\n")
    if any(finding.problems for finding in findings):
        raise Error("checkpatch has complaints; mend them before you send")
    ui.say("Review and sign each patch, and disclose what a model wrote, before you send:")
    ui.say("see Documentation/process/coding-assistants.rst in the kernel")
    return 0
