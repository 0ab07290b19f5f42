"""The output of `auditctl -l`, which is not quite a rule file.

It escapes no space. A rule with nothing but perm=, a path and keys comes out as a watch: without
its action, and with its fields run together if perm= came first.
"""

import re
from collections.abc import Iterable

_PERM = "-p (?=[rwxa])r?w?x?a?"
_WATCH = re.compile(rf"-w /.* {_PERM}( -k .+)?")
_PERM_FIRST = re.compile(rf"({_PERM})(?:(-w /.*?))??( -k .+)?")
_RULE = re.compile(r"-a (always|never),(?!.* -k ).*")
_NAME = re.compile(r"(^-w | -k | -F (?:path|dir|exe|key)!?=)(.+?)(?= -[pkFC] |$)")


def hides_action(text: str) -> bool:
    return bool(_WATCH.fullmatch(text) or _PERM_FIRST.fullmatch(text))


def could_be(texts: Iterable[str]) -> bool:
    """Lines that are no options at all, such as a pasted prompt, do not count."""
    return all(
        (hides_action(text) or _RULE.fullmatch(text)) and "\\ " not in text and " # " not in text
        for text in texts
        if text.startswith("-")
    )


def reordered(text: str) -> str:
    if not (found := _PERM_FIRST.fullmatch(text)):
        return text
    perm, watch, keys = found.groups("")
    return f"{watch} {perm}{keys}" if watch else f"-a always,exit -S all -F perm={perm[3:]}{keys}"


def escaped(text: str) -> str:
    return _NAME.sub(lambda found: found[1] + found[2].replace(" ", "\\ "), text)
