"""Names the function that holds an address."""

from bisect import bisect_right

from auditperf.core.errors import Error

USER = "(user space)"
_KERNEL_HALF = 1 << 63


class Symbols:
    def __init__(self, listing: str) -> None:
        """`listing` is a System.map or /proc/kallsyms."""
        rows = (line.split() for line in listing.splitlines())
        # Of several names for one address the last wins, and markers such as _stext sort early.
        named = sorted(
            (int(row[0], 16), row[2]) for row in rows if len(row) >= 3 and row[1] in "tTwW"
        )
        self._names = dict(named)
        self.addresses = {name: address for address, name in named}
        self._starts = sorted(self._names)
        if not any(self._starts):
            raise Error("the kernel's symbols have no addresses; kernel.kptr_restrict hides them")

    def name(self, address: int) -> str:
        if address < _KERNEL_HALF:
            return USER
        position = bisect_right(self._starts, address)
        return self._names[self._starts[position - 1]] if position else "(unknown)"
