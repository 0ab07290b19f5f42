"""What kbuild must be told so that an old kernel builds with today's compiler and libraries."""

import re
import shutil
from functools import cache as memoize
from pathlib import Path

from auditperf.core import proc
from auditperf.core.errors import Error

_C17 = 201710


@memoize
def _defaults_to_c23(compiler: str) -> bool:
    macros = proc.output([compiler, "-dM", "-E", "-xc", "/dev/null"])
    found = re.search(r"__STDC_VERSION__ (\d+)", macros)
    return found is not None and int(found[1]) > _C17


@memoize
def _has_openssl_engines() -> bool:
    """Fedora has the header in a package of its own, and EL 10 has one that declares nothing."""
    try:
        text = proc.output(["gcc", "-E", "-include", "openssl/engine.h", "-xc", "/dev/null"])
    except Error:
        return False
    return "ENGINE_by_id" in text


def variables(compiler: str, obj: Path, *, signs: bool) -> list[str]:
    """Variables for make's command line. gcc 14 and older need none."""
    # Boot code names no standard, and in C23 the kernel's `bool` and `false` are keywords.
    # Wherever kbuild does name one, its option comes later and wins.
    cc = f"{compiler} -std=gnu11" if _defaults_to_c23(compiler) else compiler
    # objtool and libbpf make errors of warnings that did not exist when they were written.
    host = ["-Wno-error"] if _defaults_to_c23("gcc") else []
    if signs and not _has_openssl_engines():
        # A copy, because our own path may have a space in it.
        header = obj / "no-engine/openssl/engine.h"
        if not header.exists():
            header.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(__file__).with_name("no_engine.h"), header)
        host.append(f"-I{header.parents[1]}")
    return [*[f"CC={cc}"] * (cc != "gcc"), *[f"HOSTCFLAGS={' '.join(host)}"] * bool(host)]
