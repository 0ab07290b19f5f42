"""Holds each patch of a series, and the benchmark module, to the kernel's own standards."""

import shutil
from collections.abc import Iterator
from dataclasses import replace

from auditperf.build import kconfig
from auditperf.core import data, proc
from auditperf.core.errors import Error
from auditperf.source import series
from auditperf.source.series import Series
from auditperf.source.sources import Source
from auditperf.trees import compiling, patchcheck
from auditperf.trees.compiling import MODULE_OBJECT, Compilation
from auditperf.trees.findings import Finding

# The config that leaves the least audit code out.
PROFILE = replace(kconfig.VERIFY, name="check")


def style(source: Source, chosen: Series) -> Iterator[Finding]:
    for step in chosen.steps:
        yield patchcheck.checkpatch(source.path, step.patches[-1], step.name)
    for path in sorted((data.SELFTESTS / "benchmark").glob("*.c")):
        yield Finding("checkpatch", path.name, patchcheck.complaints(source.path, path, "--file"))


def warnings(source: Source, chosen: Series, sparse: str | None) -> Iterator[Finding]:
    label, compilation = "W=1", Compilation(source, PROFILE, ["W=1"])
    if sparse:
        if not (path := shutil.which(sparse)):
            raise Error(f"there is no program {sparse}; install sparse, or give --no-sparse")
        version = proc.output([path, "--version"]).strip()
        both = replace(compilation, flags=["W=1", "C=1", f"CHECK={path}"], tools=[version])
        # After an error sparse prints no more warnings, and kbuild may not run it at all.
        output = both.warnings(series.BASELINE, [MODULE_OBJECT])
        if causes := [line for line in output if "error:" in line or "up to date" in line]:
            advice = "--sparse PATH names a newer one; --no-sparse goes without"
            too_old = f"sparse {version} is too old for Linux {source.version}, so it saw nothing"
            yield Finding("sparse", chosen.name, [too_old, causes[0], advice])
        else:
            label, compilation = "W=1, sparse", both

    yield Finding(label, "benchmark module", compilation.added(series.BASELINE, [MODULE_OBJECT]))
    for step in chosen.steps:
        if objects := compiling.affected(step, source.path):
            yield Finding(label, step.name, compilation.added(step, objects))
        else:
            yield Finding(label, step.name, remark="it changes no C file")
