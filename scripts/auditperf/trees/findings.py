"""The verdict of one check on one thing."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    check: str
    subject: str
    problems: Sequence[str] = ()
    remark: str = ""

    def __str__(self) -> str:
        remark = f" ({self.remark})" if self.remark else ""
        head = f"{'FAIL' if self.problems else 'ok':4}  {self.check:14}  {self.subject}{remark}"
        return "\n".join([head, *(f"        {problem}" for problem in self.problems)])
