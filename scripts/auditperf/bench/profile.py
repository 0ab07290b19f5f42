"""The kinds of call, and what each executes in a guest, instruction by instruction."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from auditperf.bench import engine, plugin
from auditperf.bench.engine import ICOUNT, KernelJob
from auditperf.bench.plugin import MARKED_CALLS, Counts, Geometry, Symbols, Window, total
from auditperf.bench.probes import TIMEOUT
from auditperf.core import proc
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import loader, places, programs, selftest
from auditperf.kernel.guest.job import Job, Outcome
from auditperf.kernel.guest.machine import Machine
from auditperf.rulefile.reader import RuleSet

Place = Literal["usual", "watched", "tmpfs", "fuse", "xfs", "btrfs", "overlay", "layered"]
_WARM_UP = 3
_EXECS = "-S execve -F exe=/bin/true"


@dataclass(frozen=True)
class CallKind:
    """It runs a loop of selftests/audit/calls.c, or one that c/probe.c has to set up."""

    name: str
    what: str
    loop: str
    place: Place = "usual"
    """Of its file. The usual one is ext4 if the profile has disks, and else the root tmpfs."""
    fires: str = ""
    """The fields of an exit rule that makes it emit a record."""
    xattrs: bool = False
    hooks: bool = False
    """Whether the benchmark module, which makes up its calls, can stand for it."""
    service: bool = False
    """Whether its task never has a login uid, since common rules would then record it."""

    @property
    def runs(self) -> tuple[int, int]:
        """How often it is made to warm up, and in all. Some calls are too long to repeat."""
        return (0, 1) if self.place == "layered" else (_WARM_UP, _WARM_UP + MARKED_CALLS)

    @property
    def spawns(self) -> bool:
        return self.loop in ("fork", "exec", "exec20")

    @property
    def comparable(self) -> bool:
        """Not if it gets memory or files that the other CPU has had, which looks like sharing."""
        return not (self.spawns or self.loop == "first" or self.place == "layered")

    def runs_on(self, profile: kconfig.Profile) -> bool:
        if self.place == "btrfs":
            has_btrfs = kconfig.options(profile.wanted()).get("CONFIG_BTRFS_FS") == "y"
            return profile.name == kconfig.PRODUCTION.name and has_btrfs
        anywhere = self.place in ("usual", "watched") and self.loop != "first"
        return anywhere or places.has_disks(profile)


# The kselftest can measure these by name, with and without a context, so every suite takes them.
_PLAIN = (
    CallKind("getpid", "raw getpid", "getpid", hooks=True),
    CallKind("read", "read of an empty file", "read", hooks=True),
    CallKind("stat", "newfstatat of a file three levels deep", "stat"),
    CallKind("open", "openat and close of that file", "open"),
    CallKind("enoent", "newfstatat of a missing file", "enoent"),
    CallKind("openfail", "openat of a missing file", "openfail"),
    CallKind("futex", "a private wake that finds no waiter", "futex", hooks=True),
)
_OTHERS = (
    CallKind("chdir", "chdir to the same directory", "chdir"),
    # On ext4 this allocates a block, at a cost that varies by far more than audit adds.
    CallKind("setxattr", "set and remove capabilities, on tmpfs", "setxattr", "tmpfs", xattrs=True),
    CallKind("fork", "fork, the child's exit, and wait4", "fork"),
    CallKind("exec", "vfork, execve of a program that only exits, and wait4", "exec"),
    CallKind("stat-watched", "stat in a directory that is watched for writes", "stat", "watched"),
    CallKind("stat-tmpfs", "stat on tmpfs", "stat", "tmpfs"),
    CallKind("open-tmpfs", "open on tmpfs", "open", "tmpfs"),
    CallKind("stat-fuse", "stat of a cached file on FUSE, with its daemon's work", "stat", "fuse"),
    CallKind("stat-xfs", "stat on XFS", "stat", "xfs"),
    CallKind("stat-btrfs", "stat on btrfs", "stat", "btrfs"),
    CallKind("stat-overlay", "stat on an overlay whose layers are on XFS", "stat", "overlay"),
    CallKind("stat-first", "the first stat of a file that has a label", "first"),
    CallKind("read-service", "read, by a service", "read", service=True),
    CallKind("open-service", "open, by a service", "open", service=True),
    CallKind("fchmod", "fchmod, by a service", "fchmod", service=True),
    CallKind("rename", "a rename there and one back, by a service", "rename", service=True),
    *(
        CallKind(
            f"rmdir-{count}",
            f"rmdir on an overlay that clears {count:,} whiteouts, by a service",
            f"rmdir{count}",
            "layered",
            service=True,
        )
        for count in (500, 5000)
    ),
    CallKind("recorded-fchmod", "fchmod", "fchmod", fires="-S fchmod"),
    CallKind(
        "recorded-denied", "an openat that is denied", "denied", fires="-S openat -F exit=-EACCES"
    ),
    CallKind("recorded-connect", "connect of a UDP socket", "connect", fires="-S connect"),
    CallKind("recorded-exec", "exec", "exec", fires=_EXECS),
    CallKind("recorded-exec20", "exec with 20 arguments", "exec20", fires=_EXECS),
)
CALLS = {call.name: call for call in _PLAIN + _OTHERS}
PLAIN = tuple(call.name for call in _PLAIN)


RECORD, REQUEST = "audit_log_end", "fuse_request_end"
_DIRECTORIES = {
    "usual": places.OUTSIDE,
    "watched": places.WATCHED,
    "tmpfs": places.TMPFS,
    "fuse": places.FUSE,
    "xfs": places.XFS,
    "btrfs": places.BTRFS,
    "overlay": places.OVERLAY,
    "layered": places.LAYERED,
}
_WATCH = f"-F dir={places.WATCHED} -F perm=wa"

Rules = RuleSet | int
"""A user's rules, or that many of the kselftest's."""


@dataclass(frozen=True)
class Call:
    """The typical call of a run."""

    kernel: Kernel
    window: Window
    agreeing: int
    """How many of CALLS ran as many instructions."""

    @cached_property
    def total(self) -> Counts:
        return total(self.window.values())

    def functions(self) -> dict[str, Counts]:
        """Each function's own counts, with what was inlined into it, dearest first."""
        symbols = Symbols((self.kernel.path / "System.map").read_text())
        parts = defaultdict(list)
        for address, counts in self.window.items():
            parts[symbols.name(address)].append(counts)
        found = {name: total(each) for name, each in parts.items()}
        return dict(sorted(found.items(), key=lambda item: (-item[1].instructions, item[0])))

    def entries(self, function: str) -> int:
        """How often `function` was called."""
        pattern = rf"^(\w+) [tT] {function}$"
        found = re.search(pattern, (self.kernel.path / "System.map").read_text(), re.M)
        return self.window.get(int(found[1], 16), Counts()).instructions if found else 0

    def annotate(self, function: str) -> list[str]:
        """The function's disassembly, with how often each instruction ran and jumped."""
        names = [name for name in self.functions() if function in (name, name.partition(".")[0])]
        if not names or function.startswith("("):
            raise Error(f"the call ran no kernel function named {function}")
        lines, objdump = [], f"{self.kernel.arch.cross}objdump"
        for name in names:
            options = [f"--disassemble={name}", "--no-show-raw-insn"]
            listing = proc.output([objdump, *options, self.kernel.path / "vmlinux"])
            lines.append(f"{'ran':>6} {'taken':>6}  {name}")
            for address, text in re.findall(r"^([0-9a-f]+):\t(.*)$", listing, re.M):
                counts = self.window.get(int(address, 16), Counts())
                ran, taken = counts.instructions or "", counts.taken or ""
                lines.append(f"{ran:>6} {taken:>6}  {address}: {text}")
        return lines


@dataclass(frozen=True)
class Profile:
    audited: Call
    unaudited: Call
    """The same call in the same boot, before audit was enabled."""
    delivery: "Profile | None" = None
    """Of a recorded call: letting kauditd and a daemon run, with its records and with none."""


def describe(rules: Rules) -> str:
    if isinstance(rules, int):
        return f"the kselftest's {rules:,} rules"
    return f"{rules.name} ({len(rules.lines):,} rules)"


def under(rules: Rules, job: Job, script: str) -> Job:
    """`job` while audit is still disabled, and then `script` under `rules`."""
    inner = shlex.join(["sh", "-ec", script])
    if isinstance(rules, int):
        whole = f"set -e\n{job.script}audit_bench --rules {rules} --exec {inner}\n"
        return replace(job, script=whole, programs=[*job.programs, selftest.program()])
    whole = f"set -e\n{loader.LOAD}{job.script}{loader.ENABLE}{inner}\n"
    return loader.equip(replace(job, script=whole), rules)


def require_runs_on(kind: kconfig.Profile, names: Sequence[str]) -> None:
    for name in names:
        if not CALLS[name].runs_on(kind):
            if kind.name == kconfig.PRODUCTION.name:
                raise Error(f"--syscall {name} needs btrfs, which this kernel is built without")
            raise Error(f"--syscall {name} needs --profile production")


def _file(call: CallKind, path: str | None) -> Path:
    name = "caps" if call.xattrs else "file"
    return Path(path or f"{_DIRECTORIES[call.place]}/audit_probe/{name}")


def prepared(chosen: Sequence[CallKind], path: str | None = None) -> Job:
    """A job that makes what command() needs."""
    files = dict.fromkeys(_file(call, path) for call in chosen)
    script = "".join(
        f"mkdir -p {shlex.quote(str(file.parent))}; [ -e {name} ] || (umask 077; : >{name})\n"
        for file in files
        for name in [shlex.quote(str(file))]
    )
    if path and any(call.loop == "denied" for call in chosen):
        script += f"chmod 600 {shlex.quote(path)}\n"
    true = programs.ours("true", [plugin.C / "true.c"], ["-nostdlib", "-no-pie"])
    probe = selftest.linked(plugin.C / "probe.c", "calls.c")
    script += "mv /true /bin/true\n"
    return Job(script, {"/true": true}, [probe], cmdline=["nokaslr", "norandmaps"], timeout=TIMEOUT)


def command(call: CallKind, path: str | None = None) -> str:
    """The probe's arguments for one run of marked calls."""
    file = _file(call, path)
    return shlex.join([str(call.runs[1]), call.loop, str(file), str(file.with_name("none"))])


def job(
    rules: Rules,
    chosen: Sequence[CallKind],
    path: str | None = None,
    loginuid: int | None = None,
    cpus: int = 1,
) -> Job:
    """A run of each call with no audit context, and then an audited run of each."""
    probe = "probe -2" if cpus > 1 else "probe"
    made, script = prepared(chosen, path), ""

    def login(call: CallKind) -> str:
        return "" if loginuid is None or call.service else f"echo {loginuid} >/proc/self/loginuid; "

    for call in chosen:
        daemon = " -d $(pidof kauditd)" if call.fires else ""
        run = f"({login(call)}exec {probe}{daemon} {command(call, path)})\n"
        if call.fires or call.place == "watched":
            fields = f"-F arch=b64 {call.fires}" if call.fires else _WATCH
            run = (
                f"auditctl -b 8192 -a always,exit {fields}\n{run}auditctl -d always,exit {fields}\n"
            )
            made = replace(made, audit_tools=["auditctl"])
        script += run
    bare = "".join(f"({login(call)}exec {probe} {command(call, path)})\n" for call in chosen)
    return under(rules, replace(made, script=made.script + bare, cpus=cpus), script)


def _runs(
    traces: list[plugin.Trace], chosen: Sequence[CallKind], cpus: int, where: Path
) -> Iterator[list[list[plugin.Trace]]]:
    """For each probe of job() and each of its processes: the calls, and what follows each."""
    shapes = [(1, *call.runs) for call in chosen]
    shapes += [(3 if call.fires else 1, *call.runs) for call in chosen]
    if len(traces) != (wanted := cpus * sum(width * size for width, _, size in shapes)):
        raise Error(f"the plugin saw {len(traces)} of {wanted} marked calls", where)
    for width, warm_up, size in (shape for shape in shapes for _ in range(cpus)):
        run, traces = traces[width * warm_up : width * size], traces[width * size :]
        yield [run[offset::width] for offset in range(width)]


def _comparable(chosen: Sequence[CallKind]) -> list[CallKind]:
    return [call for call in chosen if call.comparable]


def read(
    kernel: Kernel,
    chosen: Sequence[CallKind],
    outcome: Outcome,
    stores: Outcome | None = None,
) -> dict[str, Profile]:
    """From job() on one CPU under plugin.machine(), and on two under plugin.watching_stores()."""
    runs = _runs(plugin.traces(outcome), chosen, 1, outcome.out)
    found = [[Call(kernel, *plugin.typical(windows)) for windows in run] for run in runs]
    if stores:
        both = list(_runs(plugin.traces(stores), _comparable(chosen), 2, stores.out))
        compared = (run for run, call in zip(found, [*chosen] * 2, strict=True) if call.comparable)
        for (first, *_), ours, theirs in zip(compared, both[::2], both[1::2], strict=True):
            for address, count in plugin.shared(ours[0], theirs[0]).items():
                first.window[address] = replace(first.window.get(address, Counts()), shared=count)
    profiles = {}
    for call, (bare,), (audited, *after) in zip(chosen, found, found[len(chosen) :], strict=False):
        if call.fires and not audited.entries(RECORD):
            raise Error(f"{call.name} emitted no record; is there a `never` rule?", outcome.out)
        profiles[call.name] = Profile(audited, bare, Profile(after[0], after[1]) if after else None)
    return profiles


def measure(
    kernel: Kernel,
    rules: Rules,
    names: Sequence[str],
    geometries: Sequence[Geometry],
    path: str | None = None,
    loginuid: int | None = None,
    *,
    sharing: bool = False,
    fresh: bool = False,
) -> tuple[dict[str, Profile], Outcome]:
    """Profile each call. `sharing` takes a second boot, if the kernel can use two CPUs."""
    chosen = [CALLS[name] for name in names]

    def boot(what: str, machine: Machine, calls: Sequence[CallKind], cpus: int) -> Outcome:
        kernel_job = KernelJob(kernel.label, kernel, job(rules, calls, path, loginuid, cpus))
        return engine.count(what, replace(ICOUNT, machine=machine), kernel_job, fresh=fresh)

    outcome, stores = boot("instructions", plugin.machine(geometries), chosen, 1), None
    if sharing and kernel.smp and _comparable(chosen):
        stores = boot("shared cache lines", plugin.watching_stores(), _comparable(chosen), 2)
    return read(kernel, chosen, outcome, stores), outcome
