"""Random changes of directory, root, namespace and capabilities, during and between calls."""

from random import Random

_PEERS = ("thread", "sharer", "other")
# The tasks live in a bind mount of the fixture, so every root looks the same, and a path means
# nothing outside: with any of these lines left out, the rest cannot move the daemon's root.
# Descriptor 3 is the fixture, and 4 the first mount namespace.
_PRELUDE = (
    *("respawn", 'open "." O_PATH', 'open "/proc/self/ns/mnt" O_RDONLY'),
    *(f'mkdir "{name}" 0777' for name in ("jail", "new", "old", "made")),
)
_ENTER = ('mount "." "jail" 0 MS_BIND|MS_REC', 'chroot "jail"')
_BIND = 'mount "/" "/new" 0 MS_BIND'
_DIRECTORIES = ("/", "/", "/d", "/d/sub", "/e", "/made", "/made", "/old", "/old/d", "..")
# In a template, {D} is a directory and {F} a file. ; parts lines.
_MOVES = (
    *['chdir "{D}"'] * 6,
    *('rmdir "/made"', 'chdir "/";rmdir "/made";mkdirat 3 "made" 0777'),
    *("fchdir 3", "unshare CLONE_FS"),
    *("unshare CLONE_NEWNS", 'setns 4 CLONE_NEWNS;chroot "/run/audit_records/jail"'),
    *[f'{_BIND};pivot_root "/new" "/new/old"'] * 3,
    *(f'{_BIND};chroot "/new"', 'umount2 "/old" 0', 'umount2 "/old" MNT_DETACH'),
)
_STALL = 'stall openat 3 "gate" O_RDONLY'
_STALL_IN_RING = (
    "with io_uring_audit -A always,io_uring -S openat;"
    'with io_uring_audit stall async openat 3 "fs/f" O_PATH'
)
_GIVE = 'setxattr "{F}" "security.capability" [0x2000001,0x2000] 20'
_CAPABILITIES = (
    *[_GIVE] * 4,
    *('removexattr "{F}" "security.capability"', 'chown "{F}" 0 0', 'truncate "{F}" 0'),
)
# Names of one file, by the file system that is attached.
_NAMES = {
    "": ("/d/f", "/e/hard"),
    "overlay": ("/fs/f", "/fs/f", "/lower/f", "/upper/f"),
    "fuse": ("/fs/f",),
}
_CALLS = "openat,stat,chdir,chroot,pivot_root,setns,umount2,setxattr,removexattr,chown,truncate"


class _Walk:
    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.attached = rng.choice(("", "", "overlay", "fuse"))
        self.peers = rng.sample(_PEERS, rng.randint(1, 3))
        self.free = ["", *self.peers]
        self.lines = [*_PRELUDE]
        if self.attached:
            self.lines.append(f"attach {self.attached}")
        self.lines += (*_ENTER, rng.choice(('chdir "/"', 'chdir "/made"')))
        self.lines += (f"new {peer}" for peer in self.peers)
        self.lines.append(f"{rng.choice(('-a', '-A'))} always,exit -S {_CALLS} -F key=moves")

    def call(self, template: str, task: str | None = None) -> None:
        rng = self.rng
        task = rng.choice(self.free) if task is None else task
        text = template.format(D=rng.choice(_DIRECTORIES), F=rng.choice(_NAMES[self.attached]))
        self.lines += (f"{task} {line}".lstrip() for line in text.split(";"))

    def move(self) -> None:
        self.call(self.rng.choice(_MOVES))

    def stall(self) -> None:
        """Others move while one or two calls wait."""
        rng = self.rng
        for _ in range(rng.choice((1, 1, 2))):
            if len(self.free) > 1:
                task = self.free.pop(rng.randrange(len(self.free)))
                ring = not task and self.attached == "fuse"
                self.call(_STALL_IN_RING if ring else _STALL, task)
            for _ in range(rng.randint(1, 2)):
                self.move()
        ended = [task for task in self.free if task and rng.random() < 0.2]
        self.lines += (*(f"{task} exit 0" for task in ended), "wake")
        self.lines += (f"new {task}" for task in ended)
        self.free = ["", *self.peers]

    def change_capabilities(self) -> None:
        self.call('stat "{F}" buf')
        if self.attached == "fuse" and self.rng.random() < 0.5:
            self.lines.append(f"serve {self.rng.choice(('0', '0x1000', '0x1000', '-EIO'))}")
        else:
            self.call(self.rng.choice(_CAPABILITIES))
        self.call('stat "{F}" buf')


def lines(rng: Random) -> list[str]:
    """The end of a case: nothing here is undone."""
    walk = _Walk(rng)
    for _ in range(rng.randint(0, 3)):
        walk.change_capabilities()
    for _ in range(rng.randint(2, 4)):
        rng.choice((walk.move, walk.stall, walk.stall))()
    walk.call('stat "." buf')
    return walk.lines
