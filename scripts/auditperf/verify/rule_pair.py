"""Checks that two rule sets give the same records and keys on one stock kernel."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from auditperf.core import ui
from auditperf.core.arch import X86_64
from auditperf.core.errors import Error
from auditperf.kernel import kconfig
from auditperf.kernel.build import Builder, Kernel
from auditperf.kernel.guest import loader
from auditperf.rulefile import RuleSet
from auditperf.rulefile.in_kernel import ARCHES, NUMBERS, PERMS, LoadedRules, Masks, bits
from auditperf.series import catalog
from auditperf.verify import builds, cases, random_calls, rule_tables, user_rules
from auditperf.verify.cases import Case, Transcript
from auditperf.verify.compare import Tally
from auditperf.verify.parts import PartResult
from auditperf.verify.random_rules import FILES

# Each syscall that perm= judges by its arguments, with arguments for each outcome.
_BY_ARGUMENTS = (
    *(f'{b32}openat2 cwd "missing" {{O_RDWR}} 24' for b32 in ("", "b32 ")),
    "b32 socketcall 2 [-1,0,0]",
)
_MORE_ON_A_FILE = (
    *('openat2 cwd "{}" {{O_WRONLY}} 24', "fchmod 3 0755", "close 3", 'readlink "{}" buf 64'),
    *('b32 chmod "{}" 0755', 'b32 stat "{}" buf', 'fork b32 execve "{}" 0'),
    *('link "{0}" "{0}.new"', 'b32 unlink "{}.new"', 'mkdir "{}.new" 0755', 'rmdir "{}.new"'),
    *('with io_uring inline openat cwd "{}" O_WRONLY', "close 3"),
)
# These tell of the rules, not of calls, and differ whenever the rules do.
_ABOUT_RULES = re.compile(r"listed |\S+ CONFIG_CHANGE .*\bop=(add|remove)_rule ")
# The daemon's own call is recorded when it adds the first rule.
_LOADING = re.compile(r"(\S+) SYSCALL .* pid=29999 ")
# The heap lies where the length of the script puts it.
_BRK = re.compile(r"fork (12|b32 45) ")
_CONTEXT, _WINDOW, _LINES_SHOWN = 2, 60, 16
# Rules are padded to a multiple of this, so that calls have the same line numbers on both sides.
_PADDING = 100


def _observed_perms(kernel: Kernel) -> Masks:
    """The syscalls that each letter of perm= is seen to match, when every number is called."""
    calls = (*user_rules.every_syscall(X86_64), *_BY_ARGUMENTS)
    batch = [
        Case(letter, (f"-a always,exit -F perm={letter} -F key=seen", *calls)) for letter in PERMS
    ]
    found = {}
    for letter, seen in zip(PERMS, cases.run(kernel, batch, keep=True).transcripts, strict=True):
        for arch, value in kernel.arch.audit_arches.items():
            numbers = re.findall(
                rb' SYSCALL arch=%x syscall=(\d+) .* key="seen"' % value, seen.text
            )
            found[arch, letter] = bits(map(int, numbers))
            if not numbers:
                raise Error(f"no {arch} syscall matched perm={letter} on {kernel.label}")
    return found


def _groups(name: str, files: Sequence[str]) -> dict[str, list[str]]:
    known = [call for call in user_rules.every_syscall(X86_64) if not _BRK.match(call)]
    rest = range(user_rules.LAST_SYSCALL, NUMBERS)
    groups = {
        "usual calls": random_calls.every_action(FILES),
        "every syscall": known,
        **user_rules.on_files(name, files, _MORE_ON_A_FILE),
    }
    unused = [f"{b32}{number}" for b32 in ("", "b32 ") for number in rest]
    everyone = {title: user_rules.as_everyone(calls) for title, calls in groups.items()}
    return everyone | {"unused numbers": unused}


def _comparable(transcript: Transcript, setup: int) -> Iterator[str]:
    """Events are numbered anew. The first `setup` lines of the script are not calls."""
    serials: dict[str, int] = {}
    lines = transcript.lines()
    loading = {found[1] for found in map(_LOADING.match, lines) if found}
    for line in lines:
        head, _, rest = line.partition(" ")
        if head in loading:
            continue
        if _ABOUT_RULES.match(line) or (head == "result" and int(rest.split()[0]) <= setup):
            continue
        yield f"{serials.setdefault(head, len(serials))} {rest}" if head[:1].isdigit() else line


def _describe(title: str, names: Sequence[str], ours: list[str], theirs: list[str]) -> str:
    at = next(n for n, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b)
    near = (
        [re.sub(r"^\d+ ", "", line) for line in side[max(0, at - _CONTEXT) : at + _WINDOW]]
        for side in (ours, theirs)
    )
    diff = list(difflib.unified_diff(next(near), next(near), names[0], names[1], lineterm="", n=0))
    shown = [f"    {line}" for line in diff if not line.startswith("@@")][:_LINES_SHOWN]
    return "\n".join([f"The records first differ in the case '{title}':", *shown])


def _compare_calls(
    kernel: Kernel, names: Sequence[str], listings: Sequence[Sequence[str]]
) -> Tally:
    """`listings` has the script lines of both rule sets."""
    files = user_rules.files_of([line for listing in listings for line in listing])
    groups, made = _groups(names[0], files), user_rules.making(files)
    room = -(-max(map(len, listings)) // _PADDING) * _PADDING
    sides = []
    for listing in listings:
        setup = [*made, *user_rules.among_files(listing), *["#"] * (room - len(listing))]
        batch = [Case(title, (*setup, *calls)) for title, calls in groups.items()]
        sides.append(cases.run(kernel, batch, keep=True).transcripts)
    tally = Tally()
    for title, *both in zip(groups, *sides, strict=True):
        ours, theirs = (list(_comparable(each, len(made) + room)) for each in both)
        if ours != theirs:
            tally.failure = _describe(title, names, ours, theirs)
            break
        tally.cases += 1
        tally.events += both[0].events
        tally.records += sum(line[:1].isdigit() for line in ours)
    return tally


_SHOWN = 10


def _on_one_host(rules: RuleSet, other: RuleSet) -> RuleSet:
    return replace(
        rules,
        beside=other.lines,
        missing=rules.missing | other.missing,
        is_directory={**other.is_directory, **rules.is_directory},
        ids={**other.ids, **rules.ids},
    )


def _load(kernel: Kernel, rules: RuleSet) -> tuple[LoadedRules, list[str]]:
    with ui.progress(f"{kernel.label}: loading {rules.name}"):
        outcome = cases.MACHINE.cached(
            kernel, loader.inspection_job(rules, user_rules.listing_job(kernel))
        )
    return loader.inspected(rules, outcome), outcome.read().splitlines()


def _settings(rules: RuleSet) -> set[str]:
    """The control lines whose effect no comparison of rules shows."""
    texts = (line.text for line in rules.controls)
    return {
        text for text in texts if text == "-D" or text[:2] not in ("-i", "-c", "-d", "-D", "-W")
    }


def _tables(pair: list[RuleSet], layouts: list[LoadedRules], perms: Masks) -> list[str]:
    found = list(rule_tables.differences(layouts[0], layouts[1], perms))
    if settings := _settings(pair[0]) ^ _settings(pair[1]):
        ui.warn(f"control lines are not compared, and only one has: {', '.join(sorted(settings))}")
    if slashed := rule_tables.slashed(layouts[0], layouts[1]):
        ui.warn(
            f"the files differ if one of these is a symbolic link: {', '.join(slashed)}; "
            "dir= with a final / follows it, but -w and dir= without one do not"
        )
    return found


def compare(builder: Builder, rules: RuleSet, against: RuleSet) -> Iterator[PartResult]:
    if retyped := [*rules.retyped, *against.retyped]:
        raise Error(f"a host does not load the text that would be compared; mend {retyped[0]}")
    kernel = builds.build_with_hold(
        builder.source, catalog.BASELINE, builder.profile(kconfig.VERIFY)
    )
    pair = [_on_one_host(rules, against), _on_one_host(against, rules)]
    loaded = [_load(kernel, each) for each in pair]
    layouts = [layout for layout, _ in loaded]
    for remark in {
        each.line.text: each for side in layouts[::-1] for each in side.rejected
    }.values():
        ui.warn(f"not loaded, so not compared: {remark}")
    with ui.progress(f"{kernel.label}: finding what perm= matches"):
        seen = _observed_perms(kernel)
    perms = {key: mask | layouts[0].classes.get(key, 0) for key, mask in seen.items()}
    data = {"kernel": kernel.describe(), "digests": [each.digest for each in pair]}

    found = _tables(pair, layouts, perms)
    more = [f"... and {len(found) - _SHOWN:,} more"] if len(found) > _SHOWN else []
    sizes = " and ".join(f"{len(layout.rules):,}" for layout in layouts)
    text = f"{sizes} rules decide alike for {NUMBERS:,} syscall numbers on {' and '.join(ARCHES)}"
    yield PartResult("rules", text, "\n".join([*found[:_SHOWN], *more]) or None, data)

    with ui.progress(f"{kernel.label}: the same calls under both"):
        names = [each.name for each in pair]
        tally = _compare_calls(kernel, names, [listing for _, listing in loaded])
    if not (tally.events or tally.failure):
        ui.warn("calls: neither file recorded a call, so only the comparison of rules counts")
    text = f"{tally.events:,} events, {tally.records:,} records, all the same"
    yield PartResult(
        "calls", text, tally.failure, data | {"events": tally.events, "records": tally.records}
    )
