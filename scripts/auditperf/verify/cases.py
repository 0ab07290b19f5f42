"""Cases in the script language of selftests/audit_records."""

from collections.abc import Iterable
from dataclasses import dataclass

from auditperf.core import data

SELFTEST = data.SELFTESTS / "audit_records"


@dataclass(frozen=True)
class Case:
    """Lines that run with no rule loaded, a new worker and new files."""

    title: str
    lines: tuple[str, ...]

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in (f"case {self.title}", *self.lines))


def parse(script: str) -> list[Case]:
    blocks = [block.rstrip().split("\n") for block in f"\n{script}".split("\ncase ")[1:]]
    return [Case(title, tuple(lines)) for title, *lines in blocks]


def script(cases: Iterable[Case]) -> str:
    return "".join(map(str, cases))


def scenarios() -> list[Case]:
    return parse((SELFTEST / "scenarios").read_text())


def is_rule(line: str) -> bool:
    return line.startswith(("-a ", "-A ", "-d "))


def is_slow(case: Case) -> bool:
    return any(line.startswith("needs ") and "slow" in line.split() for line in case.lines)
