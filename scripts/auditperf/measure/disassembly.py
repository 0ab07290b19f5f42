"""Reads objdump's listing of an x86-64 object, and follows its control flow."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from auditperf.core import proc

_PREFIXES = re.compile(r"^(?:(?:cs|ds|data16|notrack|bnd|lock) +)+")
_ONLY_WRITES = ("mov", "set", "stos")


@dataclass(eq=False)
class Instruction:
    function: str
    address: int
    size: int
    text: str
    symbol: str = ""
    """What its relocation names, with the addend."""
    following: "Instruction | None" = None
    target: "Instruction | None" = None
    """Where a direct jump or call goes, if that is in this object."""

    @property
    def mnemonic(self) -> str:
        return _PREFIXES.sub("", self.text).split()[0]

    @property
    def operands(self) -> list[str]:
        rest = _PREFIXES.sub("", self.text).removeprefix(self.mnemonic).strip()
        return re.split(r",(?![^(]*\))", rest) if rest else []

    @property
    def jumps(self) -> bool:
        return self.mnemonic.startswith("j")

    @property
    def conditional(self) -> bool:
        return self.jumps and not self.mnemonic.startswith("jmp")

    @property
    def calls(self) -> bool:
        return self.mnemonic.startswith("call")

    @property
    def loads(self) -> bool:
        if self.mnemonic.startswith(("lea", "nop")):
            return False
        read = self.operands[:-1] if self.mnemonic.startswith(_ONLY_WRITES) else self.operands
        return self.mnemonic.startswith("pop") or any(map(in_memory, read))

    @property
    def destination(self) -> str:
        """The function that a direct jump or call reaches."""
        return self.target.function if self.target else re.split(r"[-+]", self.symbol)[0]

    def successors(self) -> Iterator["Instruction"]:
        """What can run next, both inside a callee and after it."""
        if self.target:
            yield self.target
        if self.following and not self.mnemonic.startswith(("jmp", "ret", "ud2")):
            yield self.following


Functions = dict[str, list[Instruction]]


def in_memory(operand: str) -> bool:
    return bool(re.search(r"\(|%[fg]s:|^0x", operand))


def read(path: Path) -> Functions:
    return parse(proc.output(["objdump", "-dr", "--insn-width=15", path]))


def parse(listing: str) -> Functions:
    functions: Functions = {}
    for block in re.finditer(r"^[0-9a-f]+ <(\S+)>:\n((?:.+\n?)*)", listing, re.M):
        body = functions[block[1]] = []
        for line in block[2].splitlines():
            if relocation := re.match(r"\s+[0-9a-f]+: R_\w+\s+(\S+)", line):
                body[-1].symbol = relocation[1]
            elif code := re.match(r"\s*([0-9a-f]+):\t([0-9a-f ]+)\t([^#]+)", line):
                address, size = int(code[1], 16), len(code[2].split())
                body.append(Instruction(block[1], address, size, " ".join(code[3].split())))
    _link(functions)
    return functions


def _link(functions: Functions) -> None:
    places = {(i.function, i.address): i for body in functions.values() for i in body}
    for body in functions.values():
        for instruction, following in zip(body, [*body[1:], None], strict=False):
            instruction.following = following
            direct = re.search(r" ([0-9a-f]+) <([^+>]+).*>$", instruction.text)
            if direct and instruction.symbol:
                instruction.target = next(iter(functions.get(instruction.destination, ())), None)
            elif direct:
                instruction.target = places.get((direct[2], int(direct[1], 16)))


def shortest_path(
    starts: Iterable[Instruction],
    goal: Callable[[Instruction], bool],
    neighbours: Callable[[Instruction], Iterable[Instruction]],
) -> list[Instruction]:
    """From one of `starts` to the nearest goal, both included. Empty if there is no way."""
    came_from: dict[Instruction, Instruction | None] = dict.fromkeys(starts)
    queue = deque(came_from)
    while queue:
        here = queue.popleft()
        if goal(here):
            path = [here]
            while before := came_from[path[-1]]:
                path.append(before)
            return path[::-1]
        for there in neighbours(here):
            if there not in came_from:
                came_from[there] = here
                queue.append(there)
    return []
