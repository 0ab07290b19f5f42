"""The part `races`: changes the rules while a reader is held among them, and judges its record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TypeVar

from auditperf.core.errors import Error
from auditperf.kernel.build import Kernel
from auditperf.kernel.guest import selftest
from auditperf.kernel.guest.job import Job
from auditperf.verify import cases
from auditperf.verify.compare import Pair

Verdict = str | None
"""The key with which the reader's call is recorded, or None if it is not."""

ADDITIONS = ("append", "prepend", "watch")
REMOVALS = tuple(f"{how} {what}" for how in ("delete", "kill") for what in ("cover", "holder"))
CHANGES = (*ADDITIONS, *REMOVALS, "kill fill", "replace")
SIZES = (63, 64, 65, 127, 128, 129)
ORDERS = ("holder cover fill", "holder fill cover", "fill holder cover")

# A policy reload replaces the rules that have a label.
_LABEL = "-F subj_type=kernel_t"
# audit_hold.c stops at the first of these, which is true. The second is false. If the rule is
# freed and zeroed between the two, it has no more fields, and matches as "never".
_HOLD = "-F a3!=0x401d401d -F a2=1"
# Each kind of rule: its action, its fields, and what makes the kernel remove it. The index walks
# the "always" rules first, so one of those holds that walk, and a "never" rule holds the filter's.
_HOLDERS = {
    "dir": ("never", f"-F dir=holder {_LABEL} {_HOLD}", "rmdir holder"),
    "always": ("always", f"-F dir=holder {_LABEL} {_HOLD}", "rmdir holder"),
    "watch": ("always", f"-F path=watch0/file {_LABEL} {_HOLD}", "move watch0 gone0"),
}
_COVERS = {
    "dir": ("always", f"-F dir=holder/cover {_LABEL}", "rmdir cover"),
    "never": ("never", f"-F dir=holder/cover {_LABEL}", "rmdir cover"),
    "watch": ("always", f"-F path=watch1/file {_LABEL}", "move watch1 gone1"),
    # With a label, a stock kernel's reload would free its mark under the reader.
    "exe": ("always", "-F exe!=exe/other", "rmdir exe"),
}


def _rule(action: str, fields: str, key: str) -> str:
    return " ".join(f"{action},exit -S faccessat {fields} -F key={key}".split())


@dataclass(frozen=True)
class Layout:
    """The reader stops in the holder, which fails. The cover, further on, matches its call."""

    size: int = 2
    """The number of rules. The others are the fill, which is for another syscall."""
    order: str = ORDERS[0]
    verb: str = "-a"
    holder: str = "dir"
    cover: str = "dir"

    def kind(self, name: str) -> tuple[str, str, str]:
        return _HOLDERS[self.holder] if name == "holder" else _COVERS[self.cover]

    def rule(self, name: str) -> str:
        return _rule(*self.kind(name)[:2], name)

    def lines(self) -> Iterator[str]:
        for name in self.order.split()[:: 1 if self.verb == "-a" else -1]:
            if name != "fill":
                yield f"{self.verb} {self.rule(name)}"
            elif self.size > 2:
                yield f"fill {self.size - 2} {self.verb} always,exit -S swapoff -F dir=fill -F a0=1"
        if self.cover == "never":
            yield f"-a {_rule('always', '', 'hidden')}"


@dataclass(frozen=True)
class Race:
    layout: Layout
    changes: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        return [*self.layout.lines(), "hold", *map(self._line, range(len(self.changes)))]

    def _line(self, at: int) -> str:
        verb, _, name = self.changes[at].partition(" ")
        if verb in ADDITIONS:
            fields = "-F path=watch2/file" if verb == "watch" else ""
            return f"-{'A' if verb == 'prepend' else 'a'} {_rule('always', fields, f'{verb}{at}')}"
        if verb == "delete":
            return f"-d {self.layout.rule(name)}"
        if verb == "kill":
            return "rmdir fill" if name == "fill" else self.layout.kind(name)[2]
        return verb

    def _states(self) -> list[list[str]]:
        """The keys of the rules that match the call, by priority, at each instant."""
        states = [["cover", "hidden"] if self.layout.cover == "never" else ["cover"]]
        for at, change in enumerate(self.changes):
            keys = [key for key in states[-1] if key != change.partition(" ")[2]]
            if change in ADDITIONS:
                keys.insert(0 if change == "prepend" else len(keys), f"{change}{at}")
            states.append(keys)
        return states

    def allowed(self) -> set[Verdict]:
        """What a walk of an RCU list can give.

        That is any rule that no lasting one outranks. It is no rule only if, at some instant,
        there was none ahead of the reader.
        """
        states = self._states()
        lasting = set(states[0]).intersection(*states)
        found: set[Verdict] = {
            key for keys in states for at, key in enumerate(keys) if not lasting & set(keys[:at])
        }
        # Watches are tried after the exit list.
        behind = ("prepend", "append") if self.layout.holder == "watch" else ("prepend",)
        if any(all(key.startswith(behind) for key in keys) for keys in states):
            found.add(None)
        return {None if key == "cover" and self.layout.cover == "never" else key for key in found}


@dataclass(frozen=True)
class Window:
    """A call by another task just after a rule is added, which must be recorded whole.

    The reader holds up every grace period. So if the writer waits for one, the call is made
    during that wait, when fsnotify cannot move a watch and the rule is not yet counted.
    """

    layout: Layout
    verb: str
    call: str
    """An open of a file that was just renamed onto a watched name, or the first watched kill."""

    def lines(self) -> list[str]:
        if self.call == "kill":
            added = f"{self.verb} always,exit -S kill -F key=signal"
            return [*self.layout.lines(), "hold", added, "then signal"]
        return [
            *self.layout.lines(),
            "-a always,exit -S open,openat -F path=watch2/file -F key=watched",
            "hold",
            f"{self.verb} always,exit -S swapoff",
            "then move new watch2/file",
            "then write watch2/file",
        ]

    @property
    def expected(self) -> Verdict:
        return "signal and OBJ_PID and cover" if self.call == "kill" else "watched and cover"


def windows() -> list[Window]:
    """Adds at either end, into a block of the index that has room and one that has none."""
    layouts = (Layout(size, verb=verb) for size in (2, 64, 128) for verb in ("-a", "-A"))
    return [Window(*choice) for choice in product(layouts, ("-a", "-A"), ("open", "kill"))]


def _races(layout: Layout, length: int) -> Iterator[Race]:
    """Each sequence of up to `length` changes that removes nothing twice."""
    changes = [change for change in CHANGES if layout.size > 2 or change != "kill fill"]
    for count in range(length + 1):
        for sequence in product(changes, repeat=count):
            removed = [change.split()[1] for change in sequence if " " in change]
            if len(removed) == len(set(removed)):
                yield Race(layout, sequence)


def sequences(*, slow: bool) -> list[Race]:
    others = [Layout(cover=kind) for kind in _COVERS if kind != "dir"]
    others += [Layout(holder="watch", cover="watch"), Layout(holder="always")]
    if slow:
        large = [Layout(*choice) for choice in product(SIZES, ORDERS, ("-a", "-A"))]
    else:
        large = [
            *(Layout(size) for size in (63, 64, 128)),
            *(Layout(size, ORDERS[1], verb) for size in (64, 65) for verb in ("-a", "-A")),
            Layout(65, ORDERS[2]),
            Layout(129, ORDERS[1]),
        ]
    large += (Layout(64, ORDERS[1], verb, "always") for verb in ("-a", "-A"))
    return [
        *_races(Layout(), 3),
        *(race for layout in others for race in _races(layout, 3 if slow else 2)),
        *(race for layout in large for race in _races(layout, 2)),
    ]


_Case = TypeVar("_Case", Race, Window)
# About a second after boot, the kernel changes its clock source with stop_machine(). That would
# spin for ever on the CPU that must release the held reader.
_AWAIT_CLOCK = """\
while grep -q early /sys/devices/system/clocksource/clocksource0/current_clocksource; do
	sleep 0.1
done
"""


@dataclass(frozen=True)
class Seen:
    changes: int
    """How many began under the reader. A writer that waits for it ends the sequence."""
    verdict: Verdict


@dataclass
class Tally:
    sequences: int = 0
    changes: int = 0
    required: int = 0
    """The calls that had to be recorded."""
    windows: int = 0
    failure: str | None = None


def run_sequences(kernel: Kernel, sequences: Sequence[_Case]) -> dict[_Case, Seen]:
    script = "".join(";".join(race.lines()) + "\n" for race in sequences)
    if kernel.source.from_user and not cases.labels_match(kernel):
        # A holder fails anyway, so with its label last it is still reached, and still replaced.
        script = script.replace(f" {_LABEL}", "").replace(_HOLD, f"{_HOLD} {_LABEL}")
    job = Job(
        f"{cases.PREPARE}{_AWAIT_CLOCK}audit_races /script\n",
        {"/script": script.encode()},
        [cases.helper(Path(__file__).with_name("races.c"), "log.c")],
        # Zeroing shows a rule that is freed under the reader.
        (*cases.CMDLINE, "init_on_free=1", "rcupdate.rcu_cpu_stall_suppress=1"),
        cpus=2,
        timeout=300 + len(sequences) / 4,
    )
    outcome = cases.MACHINE.cached(kernel, selftest.under_selinux(kernel, job))
    lines = outcome.read().replace('"', "").splitlines()
    return {
        race: Seen(int(count), " and ".join(keys) or None)
        for race, (count, *keys) in zip(sequences, map(str.split, lines), strict=True)
    }


def _said(verdict: Verdict) -> str:
    return f"a record with key {verdict}" if verdict else "no record"


def _describe(race: Race, verdict: Verdict, allowed: set[Verdict]) -> str:
    return "\n".join(
        [
            f"With {race.layout.size} rules, a call that was held in the rule with key holder, "
            f"through [{', '.join(race.changes)}],",
            f"gave {_said(verdict)}, not {' or '.join(sorted(map(_said, allowed)))}:",
            *(f"    {line}" for line in race.lines()),
        ]
    )


def judge(base: Mapping[Race, Seen], patched: Mapping[Race, Seen]) -> Tally:
    tally, wrong = Tally(), []
    for race, seen in patched.items():
        if not race.changes and base[race].verdict not in race.allowed():
            found = _describe(race, base[race].verdict, race.allowed())
            return Tally(failure=f"Even the unpatched kernel is wrong. {found}")
        if seen.changes < len(race.changes):
            continue  # That is the shorter sequence over again.
        # A stock reader can lose its way too, as when it follows a rule that has been replaced.
        allowed = race.allowed() | {base[race].verdict}
        tally.sequences += 1
        tally.changes += seen.changes
        tally.required += None not in allowed
        if seen.verdict not in allowed:
            wrong.append(_describe(race, seen.verdict, allowed))
    if wrong:
        tally.failure = f"{len(wrong)} of {tally.sequences} sequences went wrong. {wrong[0]}"
    elif not (tally.required and tally.changes):
        tally.failure = "no call had to be recorded through a change, so nothing was checked"
    return tally


def judge_windows(base: Mapping[Window, Seen], patched: Mapping[Window, Seen]) -> str | None:
    for name, results in (("Even the unpatched kernel", base), ("The patched kernel", patched)):
        wrong = [window for window, seen in results.items() if seen.verdict != window.expected]
        if wrong:
            return "\n".join(
                [
                    f"{name} lost a record while a rule was added, in {len(wrong)} of "
                    f"{len(results)} cases ({', '.join(sorted({w.call for w in wrong}))}).",
                    f"It gave {results[wrong[0]].verdict}, not {wrong[0].expected}:",
                    *(f"    {line}" for line in wrong[0].lines()),
                ]
            )
    return None


def compare(pair: Pair, sequences: Sequence[Race]) -> Tally:
    base, base_windows = run_sequences(pair.base, sequences), run_sequences(pair.base, windows())
    try:
        patched, patched_windows = (
            run_sequences(pair.patched, sequences),
            run_sequences(pair.patched, windows()),
        )
    except Error as failure:
        return Tally(failure=f"{failure}\nThe unpatched kernel passes.")
    tally = judge(base, patched)
    tally.windows = len(patched_windows)
    tally.failure = tally.failure or judge_windows(base_windows, patched_windows)
    return tally
