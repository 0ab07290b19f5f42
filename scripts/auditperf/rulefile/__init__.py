"""Rule files as people keep them. kernel.guest.loader loads one."""

from auditperf.rulefile.reader import Line, Remark, RuleSet, from_text, read

__all__ = ["Line", "Remark", "RuleSet", "from_text", "read"]
