"""Prices any syscall by the most similar one that `bench` measured."""

import statistics
from collections import defaultdict
from collections.abc import Mapping

from auditperf.bench.load import Load
from auditperf.bench.result import BASELINE, KINDS, Result
from auditperf.core.decoding import Incomplete

Prices = Mapping[str, float | None]
"""What audit adds to each measured syscall. None if that call emits a record."""

_KINDS = {
    "read": "read readv pread64 preadv preadv2",
    "open": "open openat openat2 creat",
    # Audit keeps a name for each of these. Tracepoints say newstat and newlstat.
    "stat": "stat lstat newstat newlstat newfstatat statx stat64 lstat64 fstatat64 statfs statfs64"
    " access faccessat faccessat2 readlink readlinkat chdir chroot execve execveat"
    " mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat"
    " mknod mknodat truncate chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat"
    " utime utimes futimesat mount umount umount2 inotify_add_watch name_to_handle_at"
    " getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr"
    " removexattr lremovexattr fremovexattr",
    "enoent": "enoent",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
# For a result that lacks a kind: the next cheaper one.
_STAND_INS = {
    "getpid": ("read",),
    "read": ("getpid",),
    "stat": ("getpid", "read"),
    "open": ("stat", "getpid", "read"),
    "enoent": ("stat", "getpid", "read"),
}
LOOKUPS = ("stat", "open", "enoent")


def kinds(load: Load) -> dict[str, dict[str, float]]:
    """The calls of `load` by name, under the measured syscall that stands for them."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for name, count in sorted(load.calls.items(), key=lambda item: -item[1]):
        kind = _KIND_OF.get(name, "getpid")
        failed = load.failed.get(name, 0) if kind in LOOKUPS else 0
        if count > failed:
            found[kind][name] = count - failed
        if failed:
            found["enoent"][name] = failed
    return dict(found)


def _price(prices: Prices, kind: str) -> float | None:
    measured = next((name for name in (kind, *_STAND_INS[kind]) if name in prices), None)
    if measured is None:
        raise Incomplete(f"it measures only {', '.join(prices)}, and this load needs {kind}")
    price = prices[measured]
    if measured != "open" or price is None:
        return price
    # The measurement is of open and close, and a load counts its closes itself.
    close = _price(prices, "getpid")
    return None if close is None else price - close


def added(load: Load, prices: Prices) -> float | None:
    """What audit adds to all of `load`. None if a call that stands for part of it is recorded."""
    total = 0.0
    for kind, calls in kinds(load).items():
        if (price := _price(prices, kind)) is None:
            return None
        total += price * sum(calls.values())
    return total


def measured(result: Result, method: str, step: str, case: str, loginuid: int | None) -> Prices:
    """Instructions if `method` counts, else the nanoseconds of the median boot."""
    audited = {"method": method, "step": step, "case": case, "loginuid": loginuid}
    prices: dict[str, float | None] = {}
    for syscall in result.distinct("syscall", quantity="call", context=True, **audited):
        if KINDS[method].exact:
            prices[syscall] = result.added(step, case, syscall, loginuid)
            continue
        boots = result.select(syscall=syscall, quantity="call", context=True, **audited)
        bare = result.select(method=method, step=BASELINE, syscall=syscall, context=False)
        if not bare:
            raise Incomplete(f"it has no time for {syscall} without an audit context")
        with_audit, without = (statistics.median(s.value for s in x) for x in (boots, bare))
        prices[syscall] = with_audit - without
    return prices
