"""The table of measured calls. Each runs a loop of selftests/audit/calls.c."""

from dataclasses import dataclass
from typing import Literal

Place = Literal["usual", "watched", "tmpfs", "fuse"]


@dataclass(frozen=True)
class Call:
    name: str
    what: str
    loop: str
    place: Place = "usual"
    """Of its file. The usual one is ext4 on the production profile, and else the root tmpfs."""
    fires: str = ""
    """The fields of an exit rule that makes it emit a record."""
    spawns: bool = False
    hooks: bool = False
    """Whether the benchmark module, which makes up its calls, can stand for it."""

    @property
    def plain(self) -> bool:
        """Whether the kselftest can measure it by its name, with and without a context."""
        return self.name == self.loop and not self.spawns

    @property
    def production(self) -> bool:
        return self.place in ("tmpfs", "fuse")


_TABLE = (
    Call("getpid", "raw getpid", "getpid", hooks=True),
    Call("read", "read of an empty file", "read", hooks=True),
    Call("stat", "newfstatat of a file three levels deep", "stat"),
    Call("open", "openat and close of that file", "open"),
    Call("enoent", "newfstatat of a missing file", "enoent"),
    Call("openfail", "openat of a missing file", "openfail"),
    Call("futex", "a private wake that finds no waiter", "futex", hooks=True),
    Call("fork", "fork, the child's exit, and wait4", "fork", spawns=True),
    Call("exec", "vfork, execve of a program that only exits, and wait4", "exec", spawns=True),
    Call("stat-watched", "stat in a directory that is watched for writes", "stat", "watched"),
    Call("stat-tmpfs", "stat on tmpfs", "stat", "tmpfs"),
    Call("open-tmpfs", "open on tmpfs", "open", "tmpfs"),
    Call("stat-fuse", "stat of a cached file on FUSE, with its daemon's work", "stat", "fuse"),
    Call("recorded-fchmod", "fchmod", "fchmod", fires="-S fchmod"),
    Call(
        "recorded-denied", "an openat that is denied", "denied", fires="-S openat -F exit=-EACCES"
    ),
    Call("recorded-connect", "connect of a UDP socket", "connect", fires="-S connect"),
    Call("recorded-exec", "exec", "exec", fires="-S execve -F exe=/bin/true", spawns=True),
)
CALLS = {call.name: call for call in _TABLE}
PLAIN = tuple(call.name for call in _TABLE if call.plain)
