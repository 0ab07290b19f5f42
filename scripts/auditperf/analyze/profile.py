"""Counts what one syscall executes in a guest, instruction by instruction."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditperf import proc, selftest, ui
from auditperf.analyze import plugin
from auditperf.analyze.geometry import Geometry
from auditperf.analyze.plugin import Counts, Window
from auditperf.analyze.symbols import Symbols
from auditperf.errors import Error
from auditperf.guest import programs
from auditperf.guest.job import Job, Outcome
from auditperf.kernel import Kernel
from auditperf.rulefile import loader
from auditperf.rulefile.reader import RuleSet

STUDY_RULES = 37
CALLS = 15
_WARM_UP = 3
_PATH = "/tmp/audit_probe/file"

Rules = RuleSet | int
"""A user's rules, or that many of the kselftest's."""


@dataclass(frozen=True)
class Call:
    """The typical call of a run."""

    kernel: Kernel
    window: Window
    agreeing: int
    """How many of CALLS ran as many instructions."""

    @property
    def total(self) -> Counts:
        return plugin.total(self.window.values())

    def functions(self) -> dict[str, Counts]:
        """Each function's own counts, with what was inlined into it, dearest first."""
        symbols = Symbols((self.kernel.path / "System.map").read_text())
        found: dict[str, Counts] = defaultdict(Counts)
        for address, counts in self.window.items():
            found[symbols.name(address)] += counts
        return dict(sorted(found.items(), key=lambda item: (-item[1].instructions, item[0])))

    def annotate(self, function: str) -> list[str]:
        """The function's disassembly, with how often each instruction ran and jumped."""
        names = [name for name in self.functions() if function in (name, name.partition(".")[0])]
        if not names or function.startswith("("):
            raise Error(f"the call ran no kernel function named {function}")
        lines = []
        for name in names:
            options = [f"--disassemble={name}", "--no-show-raw-insn"]
            listing = proc.output(["objdump", *options, self.kernel.path / "vmlinux"])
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
    """The same call in the same boot, by a task with no audit context."""


def probe() -> Path:
    return programs.compile_c("audit_probe", [plugin.C / "probe.c", plugin.C / "marks.h"])


def describe(rules: Rules) -> str:
    if isinstance(rules, int):
        return f"the kselftest's {rules:,} rules"
    return f"{rules.name} ({len(rules.lines):,} rules)"


def under(rules: Rules, job: Job, command: str, set_up: str = "") -> Job:
    """`job`, followed by `command` under `rules`. `set_up` runs once their paths exist."""
    if isinstance(rules, int):
        script = f"{job.script}{set_up}audit_bench --rules {rules} --exec {command} || exit\n"
        return replace(job, script=script, programs=[*job.programs, selftest.program()])
    script = f"{job.script}{loader.LOAD}{set_up}{loader.ENABLE}{command} || exit\n"
    return loader.equip(replace(job, script=script), rules)


def prepare(path: str = _PATH) -> str:
    """Shell that makes the file for command()."""
    directory, file = shlex.quote(str(Path(path).parent)), shlex.quote(path)
    return f"mkdir -p {directory} && touch {file} || exit\n"


def command(syscalls: Sequence[str], path: str = _PATH) -> str:
    """Shell that makes one run of marked calls for each of `syscalls`."""
    missing = str(Path(path).parent / "none")
    return shlex.join(["audit_probe", str(_WARM_UP + CALLS), path, missing, *syscalls])


def calls(kernel: Kernel, outcome: Outcome, runs: int) -> list[Call]:
    """The typical call of each run of command() in a boot."""
    traces, size = plugin.traces(outcome), _WARM_UP + CALLS
    if len(traces) != runs * size:
        raise Error(f"the plugin saw {len(traces)} of {runs * size} calls", outcome.out)
    starts = range(0, len(traces), size)
    return [Call(kernel, *plugin.typical(traces[at + _WARM_UP : at + size])) for at in starts]


def measure(
    kernel: Kernel,
    rules: Rules,
    syscalls: Sequence[str],
    geometries: Sequence[Geometry],
    path: str | None = None,
) -> dict[str, Profile]:
    """Profile each of `syscalls` in one boot. `path` is the file to stat or open."""
    path = path or _PATH
    run = command(syscalls, path)
    # This second probe is forked before audit is enabled, so it has no context.
    before = f"mkfifo /run/go; (read -r _ </run/go; exec {run}) &\n"
    job = Job(before, programs=[probe()], cmdline=["nokaslr"], timeout=1800)
    job = under(rules, job, run, prepare(path))
    job = replace(job, script=f"{job.script}echo >/run/go; wait $!\n")
    with ui.progress(f"counting in {kernel.label}"):
        outcome = plugin.machine(geometries).cached(kernel, job)
    if isinstance(rules, RuleSet):
        loader.loaded(rules, outcome).warn()
    found = calls(kernel, outcome, 2 * len(syscalls))
    return {name: Profile(found[i], found[i + len(syscalls)]) for i, name in enumerate(syscalls)}
