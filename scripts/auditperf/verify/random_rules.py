"""Random rules over every list, field and operator, biased to match the random calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

# What fixture.c creates, and a few names that calls create later.
FILES = (
    *("d/f", "d/f", "d/g", "d/sub/f", "d/private", "d/secret", "d/new", "d/sub/new"),
    *("e/f", "e/hard", "e/soft", "e/null", "e/new", "bin/b64", "bin/b32", "d/sub"),
)
DIRECTORIES = ("d", "d", "d/sub", "e", ".", "bin", "empty", "opt")
IDS = (0, 0, 1000, 1001)

EQUALITY = ("=", "=", "!=")
ORDER = ("=", "=", "!=", "!=", "<", "<=", ">", ">=")
BITS = (*ORDER, "&", "&", "&=")

_Choices = tuple[Sequence[str], Sequence[object]]
_TASK: dict[str, _Choices] = {
    **dict.fromkeys(("uid", "euid", "suid", "fsuid", "gid", "egid", "sgid", "fsgid"), (ORDER, IDS)),
    "auid": (ORDER, (0, 1000, 1000, "unset")),
    "loginuid_set": (EQUALITY, (0, 1)),
    "sessionid": (ORDER, (0, "unset")),
    "pid": (ORDER, (30000, 30001)),
    "ppid": (ORDER, (29999, 30000)),
    "pers": (BITS, (0, 0, 8)),
    "exe": (EQUALITY, ("self", "self", "bin/b64", "bin/b32", "bin/missing")),
    "compare": (EQUALITY, range(1, 26)),
    "subj_user": (EQUALITY, ("system_u", "user_u")),
    "subj_role": (EQUALITY, ("system_r", "user_r")),
    "subj_type": (EQUALITY, ("kernel_t", "user_t")),
    "subj_sen": (ORDER, ("s0", "s1")),
    "subj_clr": (ORDER, ("s0", "s1:c0")),
}
_NAME: dict[str, _Choices] = {
    "filetype": (("=", "!="), ("file", "file", "dir", "link", "character", 0)),
    "devmajor": (ORDER, (0, 1)),
    "devminor": (BITS, (0, 3, 255)),
    "obj_uid": (ORDER, IDS),
    "obj_gid": (ORDER, IDS),
    "compare": (EQUALITY, range(1, 10)),
    "obj_user": (EQUALITY, ("system_u", "user_u")),
    "obj_role": (EQUALITY, ("object_r", "system_r")),
    "obj_type": (EQUALITY, ("file_t", "data_t", "secret_t", "kernel_t")),
    "obj_lev_low": (ORDER, ("s0", "s1")),
    "obj_lev_high": (ORDER, ("s0", "s1")),
}
_RESULT: dict[str, _Choices] = {
    "exit": (("=", "=", *ORDER), (0, 0, 3, 30000, "-ENOENT", "-ENOENT", "-EACCES", "-EPERM", -9)),
    "success": (("=", "=", *ORDER), (0, 0, 1, 1, 2)),
}
_ARGUMENT: dict[str, _Choices] = {
    "a0": (BITS, (0, 2, 3, "cwd")),
    "a1": (BITS, (0, 1, 3, "O_CREAT")),
    "a2": (BITS, (0, 1, 3, "O_CREAT", "O_TRUNC")),
    "a3": (BITS, (0, 24, "0644")),
    "saddr_fam": (ORDER, ("AF_UNIX", "AF_UNIX", "AF_INET")),
}
_MESSAGE: dict[str, _Choices] = {
    "msgtype": (ORDER, ("CWD", "PATH", "SYSCALL", "PROCTITLE", "AVC", "CONFIG_CHANGE", 1100)),
}
_SENDER = {name: _TASK[name] for name in ("pid", "uid", "gid", "auid", "subj_type", "exe")}
_ARCHES = (
    *[()] * 8,
    *[("arch=b64",)] * 7,
    *[("arch=b32",)] * 2,
    ("arch!=b64",),
    ("arch!=b32",),
)
_ODD_ARCHES = (
    ("arch=b64", "arch=b32"),
    ("arch=b32", "arch=b64"),
    ("arch!=b32", "arch=b64"),
    ("arch=b64", "arch!=b32"),
    ("arch!=b32", "arch!=b64"),
    ("arch=b32", "arch=b32"),
    # arm64, and what a reset context holds.
    *((f"arch{op}{value}",) for op in ("=", "!=") for value in ("0xc00000b7", 0)),
)
_PERMS = ("r", "w", "x", "a", "wa", "wa", "rw", "rwxa", "rwxa", "rx", "wxa", "0")
# Unused numbers, the end of the mask, and the bits there that stand for whole classes.
_ODD_SYSCALLS = ("none", "0", "1000", "2031", "0-63", "64-2031", *map(str, range(2038, 2048)))
_URING_OPS = ("openat", "openat", "openat2", "close", "connect", "unlinkat", "mkdirat", "renameat")


@dataclass
class Rules:
    """Makes rules about the given syscalls and files."""

    rng: Random
    syscalls: Sequence[str]
    files: Sequence[str]
    removals: bool
    """Whether a rule may depend on a directory that calls remove."""
    count: int = 0

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def field(self, table: dict[str, _Choices]) -> str:
        name = self.rng.choice(list(table))
        operators, values = table[name]
        return f"{name}{self.rng.choice(operators)}{self.rng.choice(values)}"

    def place(self) -> str:
        """One of the fields that decide where the kernel keeps a rule."""
        rng, kind = self.rng, self.rng.random()
        if kind < 0.42:
            return f"path={rng.choice(self.files)}"
        if kind < 0.8:
            parent = rng.choice(self.files).rpartition("/")[0] or "."
            return f"dir={rng.choice((parent, rng.choice(DIRECTORIES)))}"
        if kind < 0.99:
            # A number shares a bucket with a file, or is that of a failed lookup.
            number = rng.choice((rng.randrange(1, 24) + 32 * rng.randrange(3), "unset"))
            return f"inode{rng.choice(EQUALITY)}" + rng.choice(
                (f"@{rng.choice(self.files)}", f"@{rng.choice(self.files)}", str(number))
            )
        return rng.choice(("path!=d/f", "dir!=d", "inode>3", "path=missing/f", "dir=d/f"))

    def mask(self) -> list[str]:
        rng = self.rng
        if self.chance(0.04):
            return rng.sample(_ODD_SYSCALLS, 2)
        names = rng.choices(self.syscalls, k=rng.choice((1, 2, 3, 5)))
        return [f"b32:{name}" if self.chance(0.05) else name for name in names]

    def exit_rule(self, *, ring: bool = False) -> tuple[list[str], list[str]]:
        rng = self.rng
        fields = []
        if placed := self.chance(0.45):
            fields.append(self.place())
        if self.chance(0.02 if ring else 0.45 if placed else 0.12):
            for _ in range(1 + self.chance(0.1)):
                fields.append(f"perm{'!=' if self.chance(0.2) else '='}{rng.choice(_PERMS)}")
        for table, probability in ((_RESULT, 0.25), (_NAME, 0.17), (_TASK, 0.22), (_ARGUMENT, 0.1)):
            while self.chance(probability):
                fields.append(self.field(table))
        # The kernel's own removal of an exe rule is unsafe if the rule also has a place.
        if self.removals and not placed and self.chance(0.05):
            fields.append("exe!=opt/missing")
        rng.shuffle(fields)
        everything = self.chance(0.65 if placed else 0.25 if fields else 0.06)
        if not ring or self.chance(0.2):
            for arch in rng.choice(_ODD_ARCHES if self.chance(0.06) else _ARCHES):
                fields.insert(rng.randint(0, len(fields)) if self.chance(0.2) else 0, arch)
        if everything:
            return fields, []
        return fields, rng.choices(_URING_OPS, k=3) if ring else self.mask()

    def body(self, *, ring: bool = False) -> str:
        """A rule without its -a or -A. With `ring`, io_uring rules are common."""
        rng, kind = self.rng, self.rng.random()
        action = "never" if self.chance(0.27) else "always"
        mask: list[str] = []
        if self.chance(0.3 if ring else 0.01):
            name, (fields, mask) = "io_uring", self.exit_rule(ring=True)
        elif kind < 0.94:
            name, (fields, mask) = "exit", self.exit_rule()
        elif kind < 0.97:
            name, fields = "task", [self.field(_TASK) for _ in range(rng.randrange(3))]
        elif kind < 0.985:
            name, fields = "exclude", [self.field(_MESSAGE), self.field(_SENDER | _MESSAGE)]
        elif kind < 0.995:
            name, fields = "user", [self.field(_SENDER | _MESSAGE)]
        else:
            name, fields = "filesystem", [f"fstype{rng.choice(EQUALITY)}0x01021994"]
        self.count += 1
        if name != "exclude" and (self.chance(0.8) or "exe!=opt/missing" in fields):
            fields.append(f"key=k{self.count}")
        words = [f"{action},{name}", *(f"-F {field}" for field in fields)]
        return " ".join([*words, *([f"-S {','.join(mask)}"] if mask else [])])

    def filler(self) -> str:
        """A rule that takes up a slot and seldom matches, so that later ones get their turn."""
        self.count += 1
        rng = self.rng
        condition = rng.choice(
            (
                f"-S {rng.randrange(500, 2032)}",
                f"-F a3={self.count + 7000} -S {rng.choice(self.syscalls)}",
                f"-F exit=-{self.count + 200}",
                f"-F inode={rng.randrange(24, 4096)}",
                f"-F path=d/missing{self.count}",
                f"-F dir={rng.choice(DIRECTORIES)} -F uid=7",
            )
        )
        return f"{rng.choice(('always', 'never'))},exit {condition} -F key=k{self.count}"
