"""Random syscalls that reach every kind of data that audit collects."""

import re
from collections.abc import Sequence
from random import Random

from auditperf.verify.random_rules import DIRECTORIES, IDS

# In a template, F and G are files, D a directory, O open flags and U an id. ; parts lines.
_OPENS = (
    'openat cwd "F" O 0644;close 3',
    'openat cwd "F" O 0644;close 3',
    'open "F" O 0644;close 3',
    'openat2 cwd "F" {O} 24;close 3',
)
_NAMED = (
    *_OPENS * 3,
    *('stat "F" buf', 'stat "F" buf', 'stat "D" buf', 'lstat "F" buf', 'access "F" 2'),
    *('stat "missing/f" buf', 'stat "" buf', "stat 1 buf", 'readlink "F" buf 64'),
    *('chmod "F" 0666', 'chown "F" U U', 'truncate "F" 0', 'getxattr "F" "user.x" buf 8'),
    *('unlink "F"', 'unlinkat cwd "F" 0', 'creat "F" 0666;close 3', 'mknod "F" file|0666 0'),
    *('unlink "F";creat "F" 0666;close 3;stat "F" buf', 'link "F" "G"', 'symlink "f" "F"'),
    *('rename "F" "G"', 'rename "F" "G";stat "G" buf', 'renameat cwd "F" cwd "G"'),
    *('mkdir "D/made" 0777', 'rmdir "D/made"', 'chdir "D";stat "f" buf;chdir "/run/audit_records"'),
    'open "F" O_RDWR;fchmod 3 0666;ftruncate 3 0;close 3',
    'open "F" O_RDONLY;fchown 3 U U;read 3 buf 1;close 3',
    'open "F" O_RDONLY;mmap 0x60000000 4096 0 0x12 3 0;close 3',
    'open "D" O_TMPFILE|O_RDWR 0600;close 3',
    'openat cwd "d/secret" O_RDONLY',
    'openat cwd "d/private" O_RDONLY',
)
_NAMELESS = (
    *("getpid", "getpid", "getppid", "getuid", "read -1", "write -1", "close 9", "swapoff 0"),
    *("kill self 0", "kill 0 0", "tkill self 0", "pipe buf;close 3;close 4"),
    *("msgctl queue IPC_SET buf", "msgctl queue IPC_STAT buf"),
)
_SOCKETS = (
    "socket AF_UNIX SOCK_STREAM;connect 3 <F> 20;close 3",
    "socket AF_UNIX SOCK_DGRAM;connect 3 <F> 20;close 3",
    "socket AF_UNIX SOCK_STREAM;bind 3 <F> 20;close 3",
    "socket AF_UNIX SOCK_STREAM;connect 3 [AF_INET] 16;getpid;close 3",
    "socket AF_UNIX SOCK_STREAM;b32 socketcall 2 [3,<F>,20];close 3",
    "socket AF_UNIX SOCK_STREAM;b32 socketcall 3 [3,<F>,20];close 3",
)
_RARE = (
    *('fork execve "bin/b64" {"b64","x"}', 'fork execve "bin/b32" {"b32"}', 'fork execve "F" {0}'),
    *('fork execveat cwd "bin/b64" {"b64"} 0 0', 'fork b32 execve "bin/b64" ["b64"]'),
    *("fork getpid", 'fork stat "F" buf', "fork exit 0", "traced getppid", "respawn"),
    *("setresuid U U U", "setresuid U U U", "setresgid U U U", "setfsuid U", "setfsgid U"),
    *("setgroups 1 [U]", "personality 8", "message 1100", "message 2100", "block"),
    *("1000", "2031", "2032", "2047", "2048", "-1", "0x40000027", "b32 1000", "b32 -1"),
    'mq_open "q" O_CREAT|O_RDWR 0600 0;close 3;mq_unlink "q"',
    'bpf 5 {0x200000001,{0xb7,0x95},"GPL"} 48;close 3',
    "adjtimex {ADJ_SETOFFSET,0,0,0,0,0,0,0,0,1000}",
    'setxattr "F" "security.selinux" "user_u:object_r:data_t:s1" 25 0',
)
LOGIN = 'open "/proc/self/loginuid" O_WRONLY;write 3 "1000" 4;close 3'
DOMAIN = (
    'open "/proc/self/attr/current" O_WRONLY;without apparmor write 3 "user_u:user_r:user_t:s1" 23;'
    'with apparmor write 3 "changeprofile%20user_r" 20;close 3'
)
# These can make the kernel remove rules itself.
_REMOVALS = (
    *('rmdir "empty"', 'rmdir "opt"', 'rmdir "empty";mkdir "empty" 0777', 'rmdir "empty";trim'),
    *('rename "d/sub" "e/sub"', 'rename "e" "d/e"', 'unlink "d/sub/f";rmdir "d/sub"'),
    'mount "d" "empty" 0 MS_BIND;stat "empty/f" buf;trim;umount2 "empty" 0',
    'mount "e" "d/sub" 0 MS_BIND;equiv d/sub e;stat "e/f" buf;umount2 "d/sub" 0;trim',
)
_RING = (
    *['openat cwd "F" O 0644;close 3'] * 4,
    *('openat2 cwd "F" {O} 24;close 3', 'unlinkat cwd "F" 0', 'renameat cwd "F" cwd "G"'),
    *('mkdirat cwd "D/made" 0777', "close 9"),
)
_FLAGS = (
    *("O_RDONLY", "O_RDONLY", "O_WRONLY", "O_WRONLY", "O_RDWR", "3", "O_PATH"),
    *("O_RDONLY|O_CREAT", "O_WRONLY|O_CREAT", "O_RDONLY|O_TRUNC", "O_RDWR|O_CREAT|O_EXCL"),
)
_SLOTS = re.compile(r"\b[FGDOU]\b")
_PREFIXES = ("fork", "traced", "b32", "inline", "async", "linked")
_NOT_CALLS = ("respawn", "message", "block", "trim", "equiv", "reload")


def fill(rng: Random, template: str, files: Sequence[str]) -> list[str]:
    choices = {"F": files, "G": files, "D": DIRECTORIES, "O": _FLAGS, "U": IDS}
    file = rng.choice(files)
    text = _SLOTS.sub(lambda m: file if m[0] == "F" else str(rng.choice(choices[m[0]])), template)
    return text.split(";")


def action(rng: Random, files: Sequence[str], *, ring: bool, removals: bool) -> list[str]:
    """A call, with those that prepare for it and clean up after it."""
    kind = rng.random()
    if ring and rng.random() < 0.5:
        route = rng.choice(("inline", "inline", "inline", "async", "async", "linked"))
        return fill(rng, f"{route} {rng.choice(_RING)}", files)
    if removals and rng.random() < 0.04:
        return fill(rng, rng.choice(_REMOVALS), files)
    if kind < 0.1:
        return fill(rng, rng.choice(_RARE if kind < 0.098 else ("reload",)), files)
    if kind < 0.16:
        return fill(rng, rng.choice(_SOCKETS), files)
    template = rng.choice(_NAMELESS if kind < 0.36 else _NAMED)
    return fill(rng, f"b32 {template}" if rng.random() < 0.17 else template, files)


def syscalls(lines: Sequence[str]) -> list[str]:
    """The syscalls that `lines` make, as a rule would name them."""
    names = []
    for words in map(str.split, lines):
        if words[0] in ("inline", "async", "linked"):
            names.append("io_uring_enter")
        if words[0] == "fork":
            names += ("exit_group", "getpid")
        name = next(word for word in words if word not in _PREFIXES)
        if name[0].isalpha() and name not in (*_NOT_CALLS, "close"):
            names.append(name)
    return names or ["getpid"]


def every_action(files: Sequence[str]) -> list[str]:
    """Each kind of call once, for rules that were not made to fit them."""
    rng = Random(0)
    templates = dict.fromkeys((*_NAMELESS, *_SOCKETS, *_NAMED))
    return [line for template in templates for line in fill(rng, template, files)]
