"""Rule files as people keep them, and loading them in a guest.

rules = rulefile.read(path)
outcome = machine.run(kernel, rulefile.under(rules, Job("my-test")))
rulefile.loaded(rules, outcome).warn()
"""

from auditperf.rulefile.loader import ENABLE, LOAD, Loaded, equip, loaded, under
from auditperf.rulefile.option import add_option, given
from auditperf.rulefile.reader import Line, Remark, RuleSet, from_text, read

__all__ = [
    "ENABLE",
    "LOAD",
    "Line",
    "Loaded",
    "Remark",
    "RuleSet",
    "add_option",
    "equip",
    "from_text",
    "given",
    "loaded",
    "read",
    "under",
]
