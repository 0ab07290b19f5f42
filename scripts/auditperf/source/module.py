"""Adds the benchmark module to a kernel tree, in the same way on every base and step."""

from collections.abc import Callable

from auditperf.core import data

KCONFIG = "kernel/Kconfig.audit_benchmark"
COPIED = {
    "kernel/audit_benchmark.c": "audit_benchmark.c",
    KCONFIG: "Kconfig",
}


def _exports(*symbols: str) -> str:
    lines = "".join(f"EXPORT_SYMBOL_GPL({symbol});\n" for symbol in symbols)
    return f"\n#if IS_MODULE(CONFIG_AUDIT_BENCHMARK)\n{lines}#endif\n"


# The end of a file is the one place that is the same in every tree.
APPENDED = {
    "kernel/Makefile": "\nobj-$(CONFIG_AUDIT_BENCHMARK) += audit_benchmark.o\n",
    "lib/Kconfig.debug": '\nsource "kernel/Kconfig.audit_benchmark"\n',
    "kernel/auditsc.c": _exports("__audit_syscall_entry", "__audit_syscall_exit"),
    "kernel/auditfilter.c": _exports("audit_filter_list"),
}


def files(read: Callable[[str], bytes]) -> dict[str, bytes]:
    """The new content of each file that the module touches, given a reader of the old."""
    directory = data.SELFTESTS / "benchmark"
    result = {path: (directory / name).read_bytes() for path, name in COPIED.items()}
    for path, text in APPENDED.items():
        old = read(path)
        result[path] = old if text.encode() in old else old + text.encode()
    return result
