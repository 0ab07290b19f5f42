"""Decides which lines of a rule set to change, so that a stock kernel records the same for less.

A rule that names a path is never dropped, merged or split: the kernel writes a record for each
such rule when the path's directory is removed.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from auditperf.rulefile import dead, names, reader, spelling, stops
from auditperf.rulefile.held import Layout, Rule
from auditperf.rulefile.reader import Line, Remark, RuleSet, position
from auditperf.rulefile.spelling import Options

_PATHS = ("dir", "path", "exe")
# What is a directory there now may not be one yet when the rules are loaded at boot.
_VOLATILE = re.compile(r"/(run|var/run|var/lock|tmp|dev|proc|sys|mnt|media)/.+")
# Well inside the line that the oldest auditctl reads.
_LONGEST = 1000


@dataclass
class Change:
    options: Options | None
    """None if the line goes."""
    reasons: list[str] = field(default_factory=list)


@dataclass
class Plan:
    changes: dict[Line, Change] = field(default_factory=dict)
    left: list[Remark] = field(default_factory=list)
    """Lines that could be cheaper, and why they stay."""
    narrowed: list[Line] = field(default_factory=list)
    directories: list[str] = field(default_factory=list)
    """Watched with -w before, and with dir= now, which needs them to exist."""
    continue_at: Line | None = None
    """The line that needs a -c before it."""


def _subject(line: Line) -> Hashable:
    """Equal for any two lines that the kernel could take for the same rule."""
    paths = (value for name, value in names.values(line) if name in ("watch", *_PATHS))
    return frozenset(map(PurePosixPath, paths)), tuple(reader.keys(line.options))


class _Planner:
    def __init__(self, rules: RuleSet, layout: Layout) -> None:
        self.rules, self.layout, self.plan = rules, layout, Plan()
        self.exits = [rule for rule in layout.rules if rule.exit]
        self.masks = {rule.line: rule.mask for rule in self.exits}
        self.stop = stops.first(rules, layout.rejected)
        self.free: dict[Line, Options] = {}
        """The lines that may be changed, as they now stand."""
        self._find_free()

    def _change(self, line: Line, options: Options | None, reason: str) -> None:
        change = self.plan.changes.setdefault(line, Change(options))
        change.options = options
        change.reasons.append(reason)
        if options is None:
            self.free.pop(line, None)
            self.masks.pop(line, None)
        else:
            self.free[line] = options

    def _leave(self, rule: Rule, reason: str) -> None:
        if rule.universal and rule.has("perm"):
            self.plan.left.append(Remark(rule.line, f"not narrowed, because {reason}"))

    def _repeated(self) -> set[Hashable]:
        """Drop plain repeats. Any other would start to load if the line before it changed."""
        loaded = {rule.line.text: rule.line for rule in self.layout.rules}
        subjects = set()
        for line in (each.line for each in self.layout.rejected if "Rule exists" in each.reason):
            if (
                line.text in loaded
                and stops.goes_on(self.rules, line)
                and not self._deletable(line)
            ):
                self._change(line, None, f"dropped: it repeats {loaded[line.text].place}")
            else:
                subjects.add(_subject(line))
        return subjects

    def _deletable(self, line: Line) -> bool:
        deleting = (
            control
            for control in self.rules.controls
            if control.text[:2] in ("-D", "-d", "-W")
            if not (self.rules.merged and control.text == "-D")
        )
        return any(position(line) < position(control) for control in deleting)

    def _find_free(self) -> None:
        repeated = self._repeated()
        for rule in self.exits:
            if _subject(rule.line) in repeated:
                self._leave(rule, "a later line repeats it, and would start to load")
            elif self._deletable(rule.line):
                self._leave(rule, "a later line deletes rules")
            elif (options := spelling.options(rule.line)) is None:
                self._leave(rule, "its spelling is unusual")
            elif rule.walked:
                self.free[rule.line] = options

    def drop(self) -> None:
        for found in dead.find(self.layout):
            rule = found.rule
            if rule.has(*_PATHS):
                why = "not dropped, because the removal of its directory would leave a record"
                self.plan.left.append(Remark(rule.line, why))
                continue
            # Which syscalls a line with perm= has depends on the version of auditctl.
            if not found.certain or rule.line not in self.free or rule.has("perm"):
                continue
            if found.hidden_by:
                # A line further down may fail to load where this one does not.
                safe = all(position(by.line) < position(rule.line) for by in found.hidden_by)
                signals = any(map(self.layout.signals, found.hidden_by))
            else:
                # With no rule at all, the kernel would stop collecting what other records need.
                safe, signals = len(self.masks) > 1, False
            if safe and (signals or not self.layout.signals(rule)):
                self._change(rule.line, None, f"dropped: {found.reason}")

    def _twins(self) -> set[Line]:
        """Lines that a new spelling could turn into one rule, which the kernel would refuse."""
        kept = [rule for rule in self.exits if rule.line in self.masks]
        alike = defaultdict(list)
        for rule in kept:
            alike[rule.verdict, rule.tests, rule.has("perm") or self.masks[rule.line]].append(rule)
        return {rule.line for rules in alike.values() if rules[1:] for rule in rules}

    def _obstacle(self, rule: Rule, doubtful: set[Line]) -> str | None:
        """Why a -w may not become a dir= rule, which does not load without its directory."""
        # The guest makes directories that the host lacks, to hold the paths of other rules.
        if self.rules.looked_up and not self.rules.is_directory.get(rule.line.options[0][1]):
            return "this machine has no such directory"
        if rule.line in doubtful:
            return "it may be a file; end the path with / or give --this-host"
        if _VOLATILE.fullmatch(str(rule.value("dir"))):
            return "the directory may not exist yet when the rules are loaded"
        if self.stop and not stops.goes_on(self.rules, rule.line):
            return f"it would need -c, and auditctl now stops at {self.stop.line.place}"
        return None

    def narrow(self) -> None:
        doubtful = {line for line, _, _ in names.guessed(self.rules)}
        twins = self._twins()
        for rule in self.exits:
            if not (rule.line in self.free and rule.universal and rule.has("perm")):
                continue
            if rule.line in twins:
                self._leave(rule, "another line has the same fields")
                continue
            watch = self.free[rule.line][0][0] == "-w"
            options = spelling.narrowed(rule, self.free[rule.line])
            obstacle = self._obstacle(rule, doubtful) if watch else None
            if obstacle or not options:
                self._leave(rule, obstacle or "its spelling is unusual")
                continue
            self._change(rule.line, options, "narrowed to the syscalls that its perm can match")
            self.plan.narrowed.append(rule.line)
            if watch:
                self.plan.directories.append(str(rule.value("dir")))
                if not (self.plan.continue_at or stops.goes_on(self.rules, rule.line)):
                    self.plan.continue_at = rule.line

    def _passes(self, rule: Rule, other: Rule) -> bool:
        """Whether no call can tell which of the two comes first."""
        if other.line not in self.masks or not set(rule.arches) & set(other.arches):
            return True
        # A watch that loses by priority lets the watches of the call's other names have their say.
        alike = other.walked and rule.verdict == other.verdict
        return alike or not rule.mask & self.masks[other.line]

    def merge(self) -> None:
        held = {rule.line: rule for rule in self.layout.rules}
        targets: dict[Hashable, int] = {}
        lines = sorted((*self.rules.lines, *self.rules.controls), key=position)
        for index, line in enumerate(lines):
            if line not in held:  # A control line, or one that may load elsewhere.
                targets.clear()
            if line not in self.free or (rule := held[line]).universal or rule.has("perm", *_PATHS):
                continue
            options = self.free[line]
            if options[0][0] != "-a" or "-S" not in dict(options):
                continue
            kind = (line.file, rule.never, rule.fields)
            if kind in targets:
                target, between = lines[targets[kind]], lines[targets[kind] + 1 : index]
                both = spelling.joined(self.free[target], options)
                short = len(spelling.text(both)) <= _LONGEST
                if short and all(self._passes(rule, held[other]) for other in between):
                    self.masks[target] |= rule.mask
                    self._change(target, both, f"has the syscalls of {line.place} too")
                    self._change(line, None, f"merged into {target.place}, which has its fields")
                    continue
            targets[kind] = index

    def reorder(self) -> None:
        twins = self._twins()
        for line, options in list(self.free.items()):
            if line not in twins and (cheaper := spelling.reordered(options)):
                self._change(line, cheaper, "tests first the fields that are quick to fail")


def plan(rules: RuleSet, layout: Layout, *, reorder: bool = True) -> Plan:
    planner = _Planner(rules, layout)
    planner.drop()
    planner.merge()
    planner.narrow()
    if reorder:
        planner.reorder()
    planner.plan.changes = dict(sorted(planner.plan.changes.items(), key=lambda c: position(c[0])))
    return planner.plan
