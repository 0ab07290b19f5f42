"""A rule set as the kernel holds it."""

from dataclasses import dataclass, replace

from auditperf.rulefile.reader import Line, RuleSet

WITHOUT = " without the lines that cover every syscall"
# Masks have more bits than there are syscalls, and the last ones stand for classes.
_EVERY_SYSCALL = (1 << 1024) - 1


@dataclass(frozen=True)
class Rule:
    """A line as the kernel holds it."""

    line: Line
    exit: bool
    walked: bool
    """On the list that every syscall walks. Other exit rules are found by inode."""
    directory: bool
    foreign: bool
    """For another architecture than x86-64."""
    mask: int

    @property
    def universal(self) -> bool:
        return self.walked and self.mask & _EVERY_SYSCALL == _EVERY_SYSCALL


@dataclass(frozen=True)
class Layout:
    rules: list[Rule]
    numbers: dict[str, int]
    """The chosen syscalls."""


def trimmed(rules: RuleSet, layout: Layout) -> RuleSet | None:
    """`rules` without those that cover every syscall, if that leaves some but not all."""
    kept = {rule.line for rule in layout.rules if not rule.universal}
    if len(kept) in (0, len(layout.rules)):
        return None
    lines = tuple(line for line in rules.lines if line in kept)
    return replace(rules, name=rules.name + WITHOUT, lines=lines, dropped=())
