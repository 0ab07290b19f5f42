"""Compiles the filter's source files as kbuild would, and follows the code in their listing."""

import re
import shlex
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache as memoize
from pathlib import Path

from auditperf.core import cache, proc, ui
from auditperf.core.errors import Error
from auditperf.kernel import build, kconfig
from auditperf.kernel.kconfig import Profile
from auditperf.series.catalog import Step
from auditperf.series.sources import Source

_MAIN = "kernel/auditsc.c"
_OPTIONAL = ("kernel/audit_index.c",)

_overlay = memoize(build.overlay)


def _flags(space: build.Workspace, key: str) -> list[str]:
    """The compiler and its options, from kbuild's record of one real run."""

    def fill(kept: Path) -> None:
        space.make("kernel/auditsc.o")
        record = space.obj / "kernel/.auditsc.o.cmd"
        if not (found := re.match(r"\S+ := (.*) -c -o ", record.read_text())):
            raise Error("kbuild's record of auditsc.o has no compiler command", record)
        (kept / "command").write_text(found[1])

    # A restored cache may have the command but no generated headers.
    if not (space.obj / "kernel/auditsc.o").exists():
        space.make("kernel/auditsc.o")
    words = shlex.split((cache.entry("commands", key, fill) / "command").read_text())
    return [word for word in words if not word.startswith("-Wp,-MMD")]


def compile_step(source: Source, step: Step, profile: Profile, *, debug: bool) -> list[Path]:
    """auditsc.o, and audit_index.o where the step has it. `debug` adds what pahole reads."""
    files = {name: content or b"" for name, content in sorted(_overlay(source, step).items())}
    makefiles = b"\n".join(content for name, content in files.items() if name.endswith("Makefile"))
    setting = cache.digest(
        str(cache.root()),
        source.id,
        kconfig.merge(profile.start(), profile.wanted()),
        profile.compiler,
        build.compiler_version(profile.compiler),
        *re.findall(rb"(?im)^.*flags.*$", makefiles),
    )

    def one(unit: str) -> Path:
        name = Path(unit).with_suffix(".o").name

        def fill(kept: Path) -> None:
            what = f"compiling {name} of {source.base} {step.name} with {profile.compiler}"
            with build.workspace(source, step, profile) as space, ui.progress(what):
                command: proc.Command = [
                    *_flags(space, setting),
                    "-g" if debug else "-g0",
                    *("-c", "-o", kept / name, space.src / unit),
                ]
                proc.logged(what, command, cache.area("logs") / f"{key}.log", cwd=space.obj)

        inputs = (n.encode() + c for n, c in files.items() if n == unit or not n.endswith(".c"))
        key = f"{name}-{cache.digest(setting, str(debug), *inputs)}"
        return cache.entry("objects", key, fill) / name

    present = [unit for unit in _OPTIONAL if files.get(unit) or (source.path / unit).exists()]
    return [one(unit) for unit in (_MAIN, *present)]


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


def disassemble(path: Path) -> Functions:
    return parse_listing(proc.output(["objdump", "-dr", "--insn-width=15", path]))


def parse_listing(listing: str) -> Functions:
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
