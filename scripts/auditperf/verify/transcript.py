"""What a kernel did in one case, and where two kernels disagree."""

import re
from dataclasses import dataclass

# Pipes, sockets and /proc share one inode counter, which anything in the boot can move.
_FOREIGN_INODE = re.compile(rb"\binode=\d+(?= dev=(\S+))")
# The pids of the daemon, the worker and its child are fixed. That of the daemon's parent is not.
_DAEMONS_PARENT = re.compile(rb" ppid=\d+(?= pid=29999 )")
_FIXTURE_DEVICE = re.compile(rb"^fixture (\d+) (\d+)$", re.M)


@dataclass(frozen=True)
class Transcript:
    """Records as `SERIAL TYPE TEXT`, and lines that begin with a word for everything else."""

    text: bytes

    @property
    def events(self) -> int:
        """Events with a syscall or io_uring operation: the ones that filtering decides."""
        return self.text.count(b" SYSCALL arch=") + self.text.count(b" URINGOP uring_op=")

    @property
    def records(self) -> int:
        notes = (b"\nresult ", b"\nlisted ", b"\nfixture ", b"\nskipped ", b"\nfailed ")
        return self.text.count(b"\n") - 1 - sum(map(self.text.count, notes))

    @property
    def failed(self) -> bool:
        return b"\nfailed " in self.text

    @property
    def lacks(self) -> str | None:
        """The feature for want of which the case was skipped."""
        found = re.search(rb"^skipped (\S+)", self.text, re.M)
        return found[1].decode() if found else None

    def lines(self) -> list[str]:
        """The normalised text, without the title."""
        found = _FIXTURE_DEVICE.search(self.text)
        fixture = b"%02x:%02x" % (int(found[1]), int(found[2])) if found else None
        text = _FOREIGN_INODE.sub(lambda m: m[0] if m[1] == fixture else b"inode=*", self.text)
        text = _DAEMONS_PARENT.sub(b" ppid=*", text)
        return text.decode(errors="backslashreplace").split("\n")[1:-1]

    def agrees(self, other: "Transcript") -> bool:
        return self.text == other.text or self.lines() == other.lines()


def split(text: bytes) -> list[Transcript]:
    return [Transcript(part + b"\n") for part in (b"\n" + text[:-1]).split(b"\ncase ")[1:]]
