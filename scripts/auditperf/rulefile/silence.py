"""Finds the task and exclude rules under which nothing can be measured.

A measurement first proves that its task is audited, by a SYSCALL record that it provokes.
That task is root, and is forked with no login uid.
"""

from collections.abc import Mapping, Sequence

from auditperf.core import ui
from auditperf.core.errors import Error
from auditperf.rulefile import names, reader
from auditperf.rulefile.in_kernel import OPERATORS
from auditperf.rulefile.reader import Line, RuleSet

_UNSET = 2**32 - 1
_WORDS = {"root": 0, "unset": _UNSET, "SYSCALL": 1300}


def check_tasks(rules: RuleSet, loginuids: Sequence[int | None], *, forks: bool = False) -> None:
    """Raise if a line surely leaves the measured task unaudited, and warn if it may."""
    ids = names.ids(rules)
    for line in reader.kernel_order(_on_list("task", rules)):
        matches = _matches(line, None, ids)
        if not any("never" in value for option, value in line.options if option in ("-a", "-A")):
            if matches:  # The first match decides.
                break
        elif matches is not False:
            _stop(line, matches, "turn syscall audit off for the measured task")
        elif uids := [uid for uid in loginuids if _matches(line, uid, ids)]:
            if forks:
                _stop(line, True, "turn syscall audit off for the processes that are started")
            ui.warn(
                f"{line.place}: tasks forked with login uid {uids[0]} are not audited, but the "
                f"measured one takes that uid after its fork, and is: {line.text}"
            )


def check_records(rules: RuleSet, loginuids: Sequence[int | None]) -> None:
    """The same for a line that hides its records under one of `loginuids`."""
    ids = names.ids(rules)
    for line in _on_list("exclude", rules):
        verdicts = [_matches(line, uid, ids) for uid in loginuids]
        if any(verdicts) or None in verdicts:
            _stop(line, any(verdicts), "drop the SYSCALL records that prove a call to be quiet")


def _on_list(name: str, rules: RuleSet) -> list[Line]:
    return [line for line in rules.lines if reader.list_of(line) == name]


def _stop(line: Line, surely: bool | None, effect: str) -> None:
    verb, _, rest = effect.partition(" ")
    if surely:
        raise Error(f"{line.place}: {line.text} {verb}s {rest}; remove it to measure the others")
    ui.warn(f"{line.place}: {line.text} may {effect}; remove it if nothing is measured")


def _matches(line: Line, loginuid: int | None, ids: Mapping[tuple[str, str], int]) -> bool | None:
    """None if the text cannot tell."""
    task = {
        **dict.fromkeys(names.ACCOUNT_FIELDS.keys() - {"obj_uid", "obj_gid"}, 0),
        **dict.fromkeys(("auid", "loginuid"), _UNSET if loginuid is None else loginuid),
        "msgtype": _WORDS["SYSCALL"],
    }
    verdicts = {
        _holds(value, task, ids) if option == "-F" else None
        for option, value in line.options
        if option not in ("-a", "-A")
    }
    return False if False in verdicts else None if None in verdicts else True


def _holds(test: str, task: Mapping[str, int], ids: Mapping[tuple[str, str], int]) -> bool | None:
    if not (found := names.FIELD.fullmatch(test)) or found[2] not in OPERATORS:
        return None
    field, sign, word = found.groups()
    if field == "exe" and sign in ("=", "!="):
        return sign == "!="
    if field not in task:
        return None
    if word.removeprefix("-").isdecimal():
        return OPERATORS[sign](task[field], int(word) & _UNSET)
    number = ids.get((names.ACCOUNT_FIELDS.get(field, ""), word), _WORDS.get(word))
    if field == "msgtype" and word.upper() == "SYSCALL":
        number = task[field]
    if number is not None:
        return OPERATORS[sign](task[field], number)
    # The name of another type of record.
    return {"=": False, "!=": True}.get(sign) if word.isidentifier() else None
