"""What had to be assumed about a rule set, and what it would change to be wrong."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from auditperf.rulefile import names
from auditperf.rulefile.reader import RuleSet, places

_SHOWN = 5


@dataclass(frozen=True)
class Guess:
    text: str
    opposite: RuleSet | None = None
    """The rules if it is wrong for every line, where that changes what every syscall costs."""


def _some(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    more = f" and {len(distinct) - _SHOWN:,} more" if len(distinct) > _SHOWN else ""
    return ", ".join(distinct[:_SHOWN]) + more


def made(rules: RuleSet) -> Iterator[Guess]:
    doubtful = names.guessed(rules)
    for directory, claim in (
        (False, "a file; a watch on a directory would cost every syscall"),
        (True, "a directory; a watch on a file would cost only calls that look up a name"),
    ):
        if watches := {line: path for line, path, taken in doubtful if taken == directory}:
            opposite = {**rules.is_directory, **dict.fromkeys(watches.values(), not directory)}
            yield Guess(
                f"{places(watches)} ({_some(watches.values())}): the path is {claim}",
                replace(rules, is_directory=opposite),
            )
    if rules.joined:
        yield Guess(
            f"{places(rules.joined)}: a space is part of the path or key, as `auditctl -l` prints "
            "it; from a rule file the line would not load"
        )
    if rules.maybe_never:
        yield Guess(
            f"{places(rules.maybe_never)}: the action is always; `auditctl -l` prints a never rule "
            "alike, which is tested as often but suppresses the records of the calls it matches"
        )
    if rules.maybe_negated:
        yield Guess(
            f"{places(rules.maybe_negated)}: exe= means what it says; `auditctl -l` before 3.1.5 "
            "and 4.0.2 prints exe!= alike"
        )
    if deleted := rules.deleted_if_reached:
        yield Guess(
            f"{places(deleted)}: auditctl gets as far as deleting these; with no -i or -c, it "
            "would stop at an earlier line that fails, and they would stay"
        )
    unknown = [
        (line, name)
        for line in rules.lines
        for kind, name in names.accounts(line)
        if (kind, name) not in rules.ids
    ]
    if unknown:
        yield Guess(
            f"{places(line for line, _ in unknown)} ({_some(name for _, name in unknown)}): "
            f"the account is a system one, with an id from {names.FIRST_ID}; "
            "with the measured task's id, the rule could match it"
        )
