"""Turns a seed into a case: rule sets and calls, among changes of rules, directory and root."""

from random import Random

from auditperf.verify import random_calls
from auditperf.verify.cases import Case
from auditperf.verify.random_rules import FILES, Rules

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


def _moves_among_calls(rng: Random) -> list[str]:
    """The end of a case: nothing here is undone."""
    walk = _Walk(rng)
    for _ in range(rng.randint(0, 3)):
        walk.change_capabilities()
    for _ in range(rng.randint(2, 4)):
        rng.choice((walk.move, walk.stall, walk.stall))()
    walk.call('stat "." buf')
    return walk.lines


SETS_PER_SEED = 5
SEEDS_PER_BOOT = 400
# The kernel never counts down for a rule that it removes itself, so after the first such removal
# it never again behaves as with no rules. Each boot begins with seeds that cause none.
_CALM_SEEDS = 40
_MOVING = 0.3
"""The share of seeds whose last rule set also sees directories and capabilities change."""
_DEEP = 34
"""More nested directory rules than one block of a context's tree references holds."""


class _Set:
    """One rule set as it changes."""

    def __init__(self, rng: Random, *, ring: bool, removals: bool) -> None:
        self.rng, self.ring = rng, ring
        # Renaming d/sub would remove the watches in it.
        files = rng.sample([f for f in FILES if removals or f != "d/sub"], rng.choice((1, 2, 2, 3)))
        self.actions = [
            random_calls.action(rng, files, ring=ring, removals=removals)
            for _ in range(rng.randint(4, 7))
        ]
        syscalls = random_calls.syscalls([line for action in self.actions for line in action])
        self.rules = Rules(rng, syscalls, files, removals)
        self.loaded: list[str] = []
        self.lines: list[str] = []

    def add(self, body: str | None = None, *, by: str = "") -> None:
        self.loaded.append(body or self.rules.body(ring=self.ring))
        self.lines.append(f"{by}{'-A' if self.rules.chance(0.25) else '-a'} {self.loaded[-1]}")

    def delete(self, *, by: str = "") -> None:
        if self.loaded:
            self.lines.append(f"{by}-d {self.loaded.pop(self.rng.randrange(len(self.loaded)))}")

    def act(self) -> None:
        for action in self.actions:
            self.lines += action
            if self.rules.chance(0.15):
                self.change()

    def change(self) -> None:
        kind, by = self.rng.random(), "self " if self.rules.chance(0.15) else ""
        if kind < 0.45:
            self.delete(by=by)
        elif kind < 0.9 or not self.loaded or "exe!=opt/" in self.loaded[0]:
            self.add(by=by)
        else:
            self.add(self.loaded[0])

    def small(self) -> None:
        for _ in range(self.rng.choice((1, 2, 3, 3, 4, 4, 5, 6, 9))):
            self.add()
        if any(",task" in body for body in self.loaded) and self.rules.chance(0.7):
            self.lines.append("respawn")
            self.act()
            self.lines += ["-D", "respawn"]
        else:
            self.act()

    def large(self) -> None:
        """Grow past one, two or four words of a bitmap, then shrink and churn."""
        size = self.rng.choice((70, 100, 140, 200, 400))
        for target in (size, size // self.rng.choice((2, 8, 30)), size // 2):
            while len(self.loaded) != target:
                if (len(self.loaded) < target) == self.rules.chance(0.9):
                    self.add(None if self.rules.chance(8 / size) else self.rules.filler())
                else:
                    self.delete()
            self.act()

    def churn(self) -> None:
        """Few rules at a time, but many in all."""
        for turn in range(self.rng.choice((70, 140))):
            self.add()
            if len(self.loaded) > 6:
                self.delete()
            if turn % 4 == 0:
                self.lines += self.rng.choice(self.actions)

    def deep(self) -> None:
        paths = ["e" + "/n" * depth for depth in range(1, _DEEP + 1)]
        self.lines += (f'mkdir "{path}" 0777' for path in paths)
        for path in self.rng.sample(paths, _DEEP):
            condition = self.rng.choice(("-F uid=7", "-F uid=7", "-F perm=w", "-F success=0"))
            self.add(f"always,exit -F dir={path} {condition} -F key=n{len(path) // 2}")
        for path in (paths[-1], self.rng.choice(paths)):
            self.lines += (f'stat "{path}/f" buf', f'creat "{path}/f" 0666', "close 3", "getpid")
        self.small()


def case(seed: int) -> Case:
    rng = Random(seed)
    ring, removals = rng.random() < 0.15, seed % SEEDS_PER_BOOT >= _CALM_SEEDS
    lines: list[str] = []
    for template, probability in (
        (random_calls.LOGIN, 0.3),
        (random_calls.DOMAIN, 0.15),
        ("setresuid U U U;setresgid U U U", 0.3),
    ):
        if rng.random() < probability:
            lines += random_calls.fill(rng, template, FILES)
    for _ in range(SETS_PER_SEED):
        rules = _Set(rng, ring=ring, removals=removals)
        shapes = (rules.small, rules.large, rules.churn, rules.deep)
        rng.choices(shapes, (990, 5, 3, 2))[0]()
        lines += (*rules.lines, "-D")
    moves = _moves_among_calls(rng) if rng.random() < _MOVING else []
    return Case(f"seed {seed}", (*lines[:-1], *moves))


def boots(seeds: range) -> list[range]:
    """`seeds` cut at multiples of SEEDS_PER_BOOT, so that a longer run reuses whole boots."""
    first = seeds.start - seeds.start % SEEDS_PER_BOOT
    return [
        range(max(start, seeds.start), min(start + SEEDS_PER_BOOT, seeds.stop))
        for start in range(first, seeds.stop, SEEDS_PER_BOOT)
    ]
