"""Where `auditctl -R` would give up on a file. A guest loads every line that it can."""

import re
from collections.abc import Iterable

from auditperf.rulefile.reader import Line, Remark, RuleSet, position


def _controls(rules: RuleSet, pattern: str) -> list[Line]:
    return [line for line in rules.controls if re.fullmatch(pattern, line.text.partition(" #")[0])]


def goes_on(rules: RuleSet, line: Line) -> bool:
    """Whether auditctl would go on if `line` failed."""
    return any(position(control) < position(line) for control in _controls(rules, "-[ic]"))


def first(rules: RuleSet, rejected: Iterable[Remark]) -> Remark | None:
    """The line after which no rule would load, if there are any."""
    found = [
        Remark(remark.line, "it does not load, and no -i or -c comes before it")
        for remark in rejected
        if not goes_on(rules, remark.line)
    ]
    if not rules.merged:  # augenrules moves -e to the end.
        found += (Remark(line, "it locks the rules") for line in _controls(rules, "-e ?2"))
    stop = min(found, key=lambda remark: position(remark.line), default=None)
    return stop if stop and position(stop.line) < position(rules.lines[-1]) else None
