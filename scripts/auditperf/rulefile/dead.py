"""Finds the exit rules that decide no call."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from auditperf.rulefile import logic
from auditperf.rulefile.held import Layout, Rule
from auditperf.rulefile.reader import places


@dataclass(frozen=True)
class Dead:
    rule: Rule
    reason: str
    certain: bool
    """On every host and kernel."""


def _covering(rule: Rule, candidates: Iterable[Rule]) -> tuple[Rule, ...]:
    """Some of `candidates` that have all the syscalls of `rule` between them, or none."""
    left, used = rule.mask, []
    for other in candidates:
        if left & other.mask:
            left &= ~other.mask
            used.append(other)
        if not left:
            return tuple(used)
    return ()


def _judge(rule: Rule, earlier: logic.Earlier, layout: Layout) -> Dead | None:
    if name := logic.contradiction(rule.tests):
        return Dead(rule, f"never matches: no {name} passes all its tests", True)
    # A kernel with no 32-bit calls does not tell which of them perm= would match.
    known = all(layout.classes.get((arch, "w")) for arch in rule.arches)
    if known and not any(rule.reach(arch, layout.perms) for arch in rule.arches):
        why = "its perm fits none of its syscalls" if rule.arches else "it is for another arch"
        return Dead(rule, f"never matches on this kernel: {why}", False)

    def hidden(by: tuple[Rule, ...], unless: str = "") -> Dead:
        reason = f"hidden by {places(other.line for other in by)}{unless}"
        return Dead(rule, reason, rule.walked and not unless)

    same = list(earlier.implied(rule.tests, rule.mask))
    if by := _covering(rule, (other for other in same if other.walked)):
        return hidden(by)
    if by := _covering(rule, same):
        # audit_update_watch() puts a file's rules back in another order.
        return hidden(by, ", until the file is replaced")
    if by := _covering(rule, earlier.implied(logic.with_parents(rule.tests), rule.mask)):
        return hidden(by, ", unless a link or a mount leads out of that directory")
    return None


def find(layout: Layout) -> Iterator[Dead]:
    rules = [rule for rule in layout.rules if rule.exit]
    earlier = logic.Earlier(rules)
    for rule in rules:
        found = _judge(rule, earlier, layout)
        if found:
            yield found
        if not (found and found.certain):
            earlier.add(rule)
