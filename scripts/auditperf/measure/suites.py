"""What each suite boots and measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from auditperf import rulefile
from auditperf.core import debian
from auditperf.core.errors import Error
from auditperf.measure.probes import PILE, Boot, Probe
from auditperf.rulefile import RuleSet
from auditperf.samples.bench import CROWDED, WATCHES
from auditperf.samples.calls import PLAIN
from auditperf.samples.records import NO_CONTEXT, STUDY_RULES, ZERO_RULES, count_case

COUNTS = (0, 1, STUDY_RULES, 100, 1000, 10_000)
LOGINUID = 1000
OTHERS = 1000
WIDE = 3700
CROWDED_SYSCALLS = ("stat", "enoent")
WATCHED_SYSCALLS = ("stat", "open")

_ON_GETPID = "always,exit -F arch=b64 -S getpid"
_FAILS = f"{_ON_GETPID} -F euid=4199999999 -k candidate"
_FIRES = f"{_ON_GETPID} -F euid=0 -k candidate"


@dataclass(frozen=True)
class Choices:
    """What the user may vary. An empty field means the suite's own default."""

    rule_sets: Sequence[RuleSet] = ()
    counts: Sequence[int] = ()
    syscalls: Sequence[str] = ()
    loginuid: int | None = None

    @property
    def syscall(self) -> str:
        return self.syscalls[0] if self.syscalls else "getpid"


@dataclass(frozen=True)
class Plan:
    suite: str
    boots: Sequence[Boot]
    references: Sequence[Probe] = ()
    """Probes that end each boot. A timed method takes them on the baseline only."""
    must_be_quiet: bool = True
    """Whether a call that emits a record is an error, or only marked."""


def _own(count: int, choices: Choices) -> Probe:
    return Probe(count_case(count), count, choices.syscall, choices.loginuid)


def steps(choices: Choices) -> Plan:
    if choices.rule_sets:
        rules = choices.rule_sets[0]
        boot = Boot([Probe(rules.name, None, choices.syscall, choices.loginuid)], rules)
    else:
        boot = Boot([_own(choices.counts[0] if choices.counts else STUDY_RULES, choices)])
    zero = replace(_own(0, choices), case=ZERO_RULES)
    return Plan("steps", [boot], [replace(zero, case=NO_CONTEXT, context=False), zero])


def scaling(choices: Choices) -> Plan:
    *smaller, largest = (_own(count, choices) for count in sorted({*(choices.counts or COUNTS)}))
    # The largest goes first, so that its memory is not taken from what others have freed.
    probes = [replace(largest, kind="load") if largest.rules else largest, *smaller]
    return Plan("scaling", [Boot(probes)], [replace(_own(0, choices), context=False)])


def matching(choices: Choices) -> Plan:
    def case(others: int) -> str:
        return f"after {others:,} others" if others else "alone"

    probes = [Probe(case(n), n, extra=_FAILS) for n in (0, OTHERS)]
    probes += (Probe(case(n), n, extra=_FIRES, kind="recorded") for n in (0, STUDY_RULES, OTHERS))
    return Plan("matching", [Boot(probes)], [Probe(count_case(0), 0, context=False)])


def worst(choices: Choices) -> Plan:
    probes = [Probe(count_case(PILE), None, call, kind="pile") for call in WATCHED_SYSCALLS]
    probes += (Probe(count_case(0), 0, call, context=False) for call in WATCHED_SYSCALLS)
    return Plan("worst", [Boot([*probes, Probe(count_case(WIDE), WIDE, kind="wide")])])


def rulesets(choices: Choices) -> Plan:
    syscalls = choices.syscalls or PLAIN
    boots = []
    for rules in choices.rule_sets:
        boots.append(every_call(rules, syscalls, choices.loginuid))
        if lookups := [name for name in syscalls if name in CROWDED_SYSCALLS]:
            boots.append(every_call(crowded(rules), lookups, choices.loginuid))
    return Plan("rulesets", boots, must_be_quiet=False)


def every_call(rules: RuleSet, syscalls: Sequence[str], loginuid: int | None = None) -> Boot:
    """Each of `syscalls` with no context, with no login uid, and with one."""
    uid = LOGINUID if loginuid is None else loginuid
    probes = [
        Probe(rules.name, None, syscall, auid, context)
        for context, auid in ((False, None), (True, None), (True, uid))
        for syscall in syscalls
    ]
    kinds: tuple[Literal["watched", "file"], ...] = ("watched", "file")
    probes += (
        Probe(rules.name, None, syscall, auid, kind=kind)
        for kind in kinds
        for auid in (None, uid)
        for syscall in syscalls
        if syscall in WATCHED_SYSCALLS
    )
    return Boot(probes, rules)


def packaged_stig() -> RuleSet:
    """The STIG rules that Debian's auditd package ships as an example."""
    if not debian.mirror():
        raise Error("name rule files with --rules: the default comes from Debian's auditd package")
    # Later packages have moved them out of usr/share/doc/auditd/examples/rules.
    for path in sorted(debian.unpacked("auditd").glob("usr/share/**/30-stig.rules")):
        return rulefile.read(path)
    raise Error("name rule files with --rules: this auditd package has no 30-stig.rules")


def crowded(rules: RuleSet) -> RuleSet:
    """`rules` and many watches that no measured call touches. Half of the files are missing."""
    files = [f"/crowd/files/{number}" for number in range(WATCHES)]
    directories = [f"/crowd/directories/{number}/" for number in range(WATCHES)]
    text = "".join(f"-w {path} -p wa -k crowd\n" for path in files + directories)
    lines = rules.lines + rulefile.from_text("added watches", text).lines
    missing = rules.missing | frozenset(files[::2])
    return replace(rules, name=rules.name + CROWDED, lines=lines, missing=missing)


SUITES: dict[str, Callable[[Choices], Plan]] = {
    suite.__name__: suite for suite in (steps, scaling, matching, rulesets, worst)
}
