"""Adds the kselftests and the benchmark module to a tree, in the same way on every base."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from auditperf.core import data
from auditperf.core.errors import Error
from auditperf.series import plan
from auditperf.series.plan import Change, PatchPlan, Status

_MODULE_KCONFIG = "kernel/Kconfig.audit_benchmark"
_MODULE_COPIED = {
    "kernel/audit_benchmark.c": "audit_benchmark.c",
    _MODULE_KCONFIG: "Kconfig",
}
_KSELFTESTS = "tools/testing/selftests"
_MAKEFILE = f"{_KSELFTESTS}/Makefile"
_AUDIT_SOURCES = b"F:\tkernel/audit*\n"
SELFTESTS = {
    "audit": """\
selftests/audit: add a benchmark of syscall auditing

Time a raw syscall under audit rules, and prove that the task is audited,
that the rules are loaded and that none fires. The test removes only the
rules that it has added.""",
    "audit_records": """\
selftests/audit_records: check the records that rules produce

Load rules, make syscalls, and compare the records with those that each
scenario expects. The test needs root, and is meant for a test machine.""",
}
_MODULE = """\
audit: add a benchmark module

Time the real audit entry and exit functions under the loaded rules,
without the cost of a syscall around them. The option is off by default
and is not for production."""

Reader = Callable[[str], bytes | None]


def _exports(*symbols: str) -> str:
    lines = "".join(f"EXPORT_SYMBOL_GPL({symbol});\n" for symbol in symbols)
    return f"\n#if IS_MODULE(CONFIG_AUDIT_BENCHMARK)\n{lines}#endif\n"


# The end of a file is the one place that is the same in every tree.
_MODULE_APPENDED = {
    "kernel/Makefile": "\nobj-$(CONFIG_AUDIT_BENCHMARK) += audit_benchmark.o\n",
    "lib/Kconfig.debug": '\nsource "kernel/Kconfig.audit_benchmark"\n',
    "kernel/auditsc.c": _exports("__audit_syscall_entry", "__audit_syscall_exit"),
    "kernel/auditfilter.c": _exports("audit_filter_list"),
}


def module_files(read: Callable[[str], bytes]) -> dict[str, bytes]:
    """The new content of each file that the module touches, given a reader of the old."""
    directory = data.SELFTESTS / "benchmark"
    result = {path: (directory / name).read_bytes() for path, name in _MODULE_COPIED.items()}
    for path, text in _MODULE_APPENDED.items():
        old = read(path)
        result[path] = old if text.encode() in old else old + text.encode()
    return result


def extend(
    tree: Path, planned: PatchPlan, *, selftests: Sequence[str], benchmark: bool
) -> PatchPlan:
    files = dict(planned.files)

    def read(name: str) -> bytes | None:
        return files[name] if name in files else plan.read(tree, name)

    def existing(name: str) -> bytes:
        if (content := read(name)) is None:
            raise Error(f"{tree} has no {name}")
        return content

    changes = list(planned.changes)

    def add(message: str, wanted: Mapping[str, bytes], copied: Collection[str]) -> None:
        changes.append(_change(message, wanted, copied, read))
        files.update(changes[-1].files)

    if benchmark:
        wanted = module_files(existing)
        if maintainers := read("MAINTAINERS"):
            wanted["MAINTAINERS"] = _with_maintainer(maintainers, _MODULE_KCONFIG)
        add(_MODULE, wanted, _MODULE_COPIED)
    for target in selftests:
        copied = _selftest_files(target)
        wanted = copied | {_MAKEFILE: _with_target(existing(_MAKEFILE), target.encode())}
        if maintainers := read("MAINTAINERS"):
            wanted["MAINTAINERS"] = _with_maintainer(maintainers, f"{_KSELFTESTS}/{target}/")
        add(SELFTESTS[target], wanted, copied)
    return replace(planned, changes=changes)


def _change(
    message: str, wanted: Mapping[str, bytes], copied: Collection[str], read: Reader
) -> Change:
    subject, _, body = message.partition("\n\n")
    different = {name: content for name, content in wanted.items() if read(name) != content}
    if taken := [name for name in different if name in copied and read(name) is not None]:
        details = [f"{name}: exists already, with other content" for name in taken]
        return Change(subject, Status.CONFLICTS, details)
    return Change(subject, Status.APPLIES if different else Status.PRESENT, (), different, body)


def _selftest_files(target: str) -> dict[str, bytes]:
    paths = sorted((data.SELFTESTS / target).rglob("*"))
    contents = {path: path.read_bytes() for path in paths if path.is_file()}
    return {
        f"{_KSELFTESTS}/{path.relative_to(data.SELFTESTS)}": content
        for path, content in contents.items()
        if b"\0" not in content  # someone has run make there
    }


def _with_target(makefile: bytes, target: bytes) -> bytes:
    """Add a directory to TARGETS, in order but after the first line, which may reset it."""
    lines = list(re.finditer(rb"^TARGETS *\+?= *(\S+).*\n", makefile, re.M))
    if not lines:
        raise Error(f"{_MAKEFILE} has no TARGETS line")
    if any(line[1] == target for line in lines):
        return makefile
    at = next((line.start() for line in lines[1:] if line[1] > target), lines[-1].end())
    return makefile[:at] + b"TARGETS += " + target + b"\n" + makefile[at:]


def _with_maintainer(maintainers: bytes, path: str) -> bytes:
    """List `path` among the files of audit's entry, where it sorts."""
    line = f"F:\t{path}\n".encode()
    files = re.search(rb"^(?:F:.*\n)*%b(?:F:.*\n)*" % re.escape(_AUDIT_SOURCES), maintainers, re.M)
    if not files or line in files[0]:
        return maintainers
    earlier = takewhile(lambda other: other < line, files[0].splitlines(keepends=True))
    at = files.start() + sum(map(len, earlier))
    return maintainers[:at] + line + maintainers[at:]
