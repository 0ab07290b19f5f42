"""Makes cases from a user's rule file: its rules, and calls on all that they name."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from random import Random

from auditperf.core import ui
from auditperf.core.arch import X86_64, Arch
from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import loader, selftest
from auditperf.kernel.guest.job import Job
from auditperf.rulefile import RuleSet
from auditperf.verify import cases, random_calls
from auditperf.verify.cases import Case
from auditperf.verify.random_rules import FILES

MOST_PATHS = 1000
_PATHS_PER_CASE = 100
_PATH = re.compile(r"(-F (path|dir|exe)!?=)(/\S*)")
_ON_A_FILE = (
    *('stat "{}" buf', 'openat cwd "{}" O_RDONLY', "close 3", 'b32 open "{}" O_WRONLY', "close 3"),
    *('openat cwd "{}" O_RDWR', "close 3", 'fork execve "{}" 0', 'chown "{}" -1 -1'),
    *('rename "{}" "moved"', 'stat "{}" buf', 'rename "moved" "{}"'),
)
# With any arguments these would wait for ever, fork, hang up or return from no signal.
_UNCALLABLE = {
    *("pause", "sigsuspend", "clone", "fork", "vfork"),
    *("vhangup", "sigreturn", "rt_sigreturn"),
}
_WIDTHS = {"": "b64", "b32 ": "b32"}
LAST_SYSCALL = 500


def listing_job(kernel: Kernel) -> Job:
    """Prints the rules as script lines, once loader.equip() has given it some."""
    job = Job(f"{loader.LOAD}audit_records --list\n", programs=[cases.program()], timeout=900)
    return selftest.under_own_module(kernel, job)


def listed(kernel: Kernel, rules: RuleSet) -> list[str]:
    """The rules as script lines: what the real auditctl made of them."""
    outcome = cases.MACHINE.cached(kernel, loader.equip(listing_job(kernel), rules))
    loader.loaded(rules, outcome).warn()
    if lines := outcome.read().splitlines():
        return lines
    raise Error(f"no rule of {rules.name} could be loaded")


def _relative(path: str) -> str:
    """Calls rename and run these files, so they live among the case's own."""
    return "/".join(part for part in PurePosixPath(path).parts[1:] if part != "..") or "."


def _callable(numbers: Iterable[int], prefix: str, arch: Arch) -> Iterator[str]:
    left_out = {n for name, n in arch.syscalls[_WIDTHS[prefix]].items() if name in _UNCALLABLE}
    return (f"fork {prefix}{n} -1 -1 -1 -1" for n in sorted(set(numbers) - left_out))


def _named_syscalls(rules: Sequence[str], arch: Arch) -> Iterator[str]:
    for prefix, other in (("", "arch=b32"), ("b32 ", "arch=b64")):
        numbers: set[int] = set()
        for rule in rules:
            if ",exit " in rule and other not in rule and "-S none" not in rule:
                for span in rule.rpartition("-S ")[2].split(","):
                    first, _, last = span.partition("-")
                    if int(last or first) < LAST_SYSCALL:
                        numbers.update(range(int(first), int(last or first) + 1))
        yield from _callable(numbers, prefix, arch)


def every_syscall(arch: Arch) -> list[str]:
    """A call of each number that a kernel may have and that returns, for each arch."""
    return [call for prefix in _WIDTHS for call in _callable(range(LAST_SYSCALL), prefix, arch)]


def among_files(listing: Sequence[str]) -> list[str]:
    """The rules, with their paths among the case's own files."""
    return [_PATH.sub(lambda m: m[1] + _relative(m[3]), line) for line in listing]


def files_of(listing: Sequence[str]) -> list[str]:
    """Each file that the rules name, and one inside each directory."""
    named = (found for line in listing for found in _PATH.finditer(line))
    return sorted({_relative(m[3]) + ("/inside" if m[2] == "dir" else "") for m in named})


def making(files: Sequence[str]) -> list[str]:
    # Deepest first, so that a path that holds others becomes a directory.
    return [f"make {file}" for file in reversed(files)]


def on_files(name: str, files: Sequence[str], more: Sequence[str] = ()) -> dict[str, list[str]]:
    """Calls on `files`, in groups that each fit a case. `more` has further templates."""
    if len(files) > MOST_PATHS:
        ui.warn(f"{name} names {len(files)} paths; calls go to a sample of {MOST_PATHS}")
        files = Random(0).sample(files, MOST_PATHS)
    return {
        f"paths from {at + 1}": [
            call.format(file)
            for file in files[at : at + _PATHS_PER_CASE]
            for call in (*_ON_A_FILE, *more)
        ]
        for at in range(0, len(files), _PATHS_PER_CASE)
    }


def as_everyone(calls: Sequence[str]) -> list[str]:
    """`calls` as root, as root with a login uid, and as that user."""
    # The first worker predates the rules, so even never,task leaves something to compare.
    login = ["respawn", *random_calls.LOGIN.split(";")]
    user = ["setresgid 1000 1000 1000", "setresuid 1000 1000 1000"]
    return [*calls, *login, *calls, *user, *calls]


def cases_for(name: str, listing: Sequence[str], arch: Arch = X86_64) -> list[Case]:
    files = files_of(listing)
    setup = [*making(files), *among_files(listing)]
    groups = {"syscalls": [*random_calls.every_action(FILES), *_named_syscalls(listing, arch)]}
    return [
        Case(f"rule file: {title}", (*setup, *as_everyone(calls)))
        for title, calls in (groups | on_files(name, files)).items()
    ]
