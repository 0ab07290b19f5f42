"""Check that a series applies, passes checkpatch and adds no warning after any patch.

The warnings are those of W=1 and sparse, on the objects that each patch touches. A series for
auditd is compiled with -Wall -Wextra instead, and must not change the results of `make check`.
"""

from collections.abc import Iterator

from auditperf.commands import options
from auditperf.commands.options import option
from auditperf.core import hostcheck
from auditperf.core.errors import Error
from auditperf.kernel import auditd, checking
from auditperf.kernel.checking import Finding
from auditperf.series import catalog, sources


class Request(options.SeriesRequest):
    series: str = option(required=True, help="a series of the base, or a directory")
    quick: bool = option(False, exclusive="depth", help="compile nothing")
    portability: bool = option(
        False,
        exclusive="depth",
        help="also compile with CONFIG_AUDITSYSCALL=n, with clang, and for i386 and arm64",
    )
    sparse: str = option("sparse", metavar="PATH", help="the sparse to use")
    no_sparse: bool = option(False, help="leave sparse out")
    clang: str | None = option(metavar="PATH", help="the clang to use (default: the newest)")


def _findings_for_auditd(request: Request) -> Iterator[Finding]:
    if request.portability:
        raise Error("--portability is for the kernel's series")
    hostcheck.require("git")
    chosen, source = catalog.load(request.base, request.series), request.kernel_source()
    yield (applying := checking.applies(source.path, chosen))
    if not (applying.problems or request.quick):
        yield from auditd.warnings(source, chosen)
        yield auditd.upstream_tests(source, chosen.steps[-1])


def _findings(request: Request) -> Iterator[Finding]:
    chosen = catalog.load(request.base, request.series)
    source = request.kernel_source()
    sparse = None if request.no_sparse else request.sparse
    needs, has_clang = ["git"], False
    if sparse == "sparse" and not request.quick:
        needs.append("check")
    if request.portability:
        needs.append("portability")
        has_clang = bool(request.clang) or checking.has_clang_for(source.path)
    hostcheck.require(*needs, have=["clang"] if has_clang else [])
    yield (applying := checking.applies(source.path, chosen))
    if applying.problems:
        return
    yield from checking.style(source, chosen)
    if not request.quick:
        yield from checking.warnings(source, chosen, sparse)
    if request.portability:
        yield from checking.portability(source, chosen.steps[-1], request.clang)


def run(request: Request) -> int:
    failed = []
    findings = _findings_for_auditd if sources.is_audit(request.base) else _findings
    for finding in findings(request):
        print(finding, flush=True)
        failed.append(bool(finding.problems))
    if any(failed):
        raise Error(f"{sum(failed)} of {len(failed)} checks failed")
    return 0
