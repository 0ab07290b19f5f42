"""The table of measured calls. Each runs a loop of selftests/audit/calls.c."""

from dataclasses import dataclass
from typing import Literal

Place = Literal["usual", "watched", "tmpfs", "fuse"]
_EXECS = "-S execve -F exe=/bin/true"


@dataclass(frozen=True)
class Call:
    name: str
    what: str
    loop: str
    place: Place = "usual"
    """Of its file. The usual one is ext4 on the production profile, and else the root tmpfs."""
    fires: str = ""
    """The fields of an exit rule that makes it emit a record."""
    xattrs: bool = False
    hooks: bool = False
    """Whether the benchmark module, which makes up its calls, can stand for it."""

    @property
    def spawns(self) -> bool:
        return self.loop in ("fork", "exec", "exec20")

    @property
    def production(self) -> bool:
        return self.place in ("tmpfs", "fuse")


# The kselftest can measure these by name, with and without a context, so every suite takes them.
_PLAIN = (
    Call("getpid", "raw getpid", "getpid", hooks=True),
    Call("read", "read of an empty file", "read", hooks=True),
    Call("stat", "newfstatat of a file three levels deep", "stat"),
    Call("open", "openat and close of that file", "open"),
    Call("enoent", "newfstatat of a missing file", "enoent"),
    Call("openfail", "openat of a missing file", "openfail"),
    Call("futex", "a private wake that finds no waiter", "futex", hooks=True),
)
_OTHERS = (
    Call("chdir", "chdir to the same directory", "chdir"),
    # On ext4 this allocates a block, at a cost that varies by far more than audit adds.
    Call("setxattr", "set and remove capabilities, on tmpfs", "setxattr", "tmpfs", xattrs=True),
    Call("fork", "fork, the child's exit, and wait4", "fork"),
    Call("exec", "vfork, execve of a program that only exits, and wait4", "exec"),
    Call("stat-watched", "stat in a directory that is watched for writes", "stat", "watched"),
    Call("stat-tmpfs", "stat on tmpfs", "stat", "tmpfs"),
    Call("open-tmpfs", "open on tmpfs", "open", "tmpfs"),
    Call("stat-fuse", "stat of a cached file on FUSE, with its daemon's work", "stat", "fuse"),
    Call("recorded-fchmod", "fchmod", "fchmod", fires="-S fchmod"),
    Call(
        "recorded-denied", "an openat that is denied", "denied", fires="-S openat -F exit=-EACCES"
    ),
    Call("recorded-connect", "connect of a UDP socket", "connect", fires="-S connect"),
    Call("recorded-exec", "exec", "exec", fires=_EXECS),
    Call("recorded-exec20", "exec with 20 arguments", "exec20", fires=_EXECS),
)
CALLS = {call.name: call for call in _PLAIN + _OTHERS}
PLAIN = tuple(call.name for call in _PLAIN)
