"""What a compiler made of the walk over the exit list, and what each patch changed in it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from auditperf.bench.result import StepInfo
from auditperf.core import cache
from auditperf.core.document import Block, Listing, Section, Table
from auditperf.study.objects import Functions, Instruction, in_memory, shortest_path

NOTHING = "changes nothing with this compiler"
REMOVES = "removes the walk"


@dataclass(frozen=True)
class Line:
    text: str
    note: str


@dataclass(frozen=True)
class Loop:
    """One iteration, for a rule whose mask does not cover the syscall."""

    function: str
    lines: list[Line]
    loads: int
    branches: int
    taken: int
    mask_taken: bool
    """Whether the branch on the mask jumps in order to skip the rule."""
    ends_on: Literal["immediate", "register", "memory", "unknown"]


@dataclass(frozen=True)
class Body:
    instructions: int
    digest: str
    """Of the code, but not of where it or its data were put."""


@dataclass(frozen=True)
class Code:
    walks: bool
    """Whether the exit hook gets from the filter lists to a rule at all."""
    loop: Loop | None
    """None also if the walk has a form that we do not recognise."""
    clones: list[str]
    functions: dict[str, Body]
    digest: str
    """Of everything that objdump shows."""


@dataclass(frozen=True)
class Compiled:
    step: str
    compiler: str
    code: Code


@dataclass(frozen=True)
class Alignment:
    step: str
    jumps: list[str] | None
    """Those of the loop that cross or end on a 32-byte boundary. None if no loop was found."""


def _shape(loop: Loop | None) -> list[str]:
    """The loop, less the registers and jump targets that the compiler happened to choose."""
    lines = loop.lines if loop else []
    return [re.sub(r"%(?!rsp)\w+|<.*>", "_", line.text) + line.note for line in lines]


def changed(before: Code, after: Code) -> list[str]:
    names = sorted({*before.functions, *after.functions})
    return [name for name in names if before.functions.get(name) != after.functions.get(name)]


def verdict(before: Code, after: Code) -> str:
    if before.digest == after.digest:
        return NOTHING
    if before.walks and not after.walks:
        return REMOVES
    if after.walks and not after.loop:
        return "leaves a loop that was not recognised"
    if _shape(before.loop) != _shape(after.loop):
        return "changes the loop"
    if not changed(before, after):
        return "only moves code or data"
    return "changes other code, but not the loop" if after.loop else "changes other code"


_EXIT_HOOK = "__audit_syscall_exit"
_LISTS = "audit_filter_list"
_EVALUATE = "audit_filter_rules"
_WALKERS = ("audit_filter_syscall", "__audit_filter_op")
_BOUNDARY = 32
# Which jumps a Skylake does not fuse with each instruction that can fuse at all.
_ON_RARE_FLAGS = ("js", "jns", "jp", "jnp", "jo", "jno")
_UNFUSED = {
    **dict.fromkeys(("test", "and"), ()),
    **dict.fromkeys(("cmp", "add", "sub"), _ON_RARE_FLAGS),
    **dict.fromkeys(("inc", "dec"), (*_ON_RARE_FLAGS, "ja", "jae", "jb", "jbe")),
}


def _plain(name: str) -> str:
    return name.partition(".")[0]


def _evaluates(instruction: Instruction) -> bool:
    return instruction.calls and _plain(instruction.destination) == _EVALUATE


def _within(instruction: Instruction) -> Iterator[Instruction]:
    return (i for i in instruction.successors() if i.function == instruction.function)


def _onward(instruction: Instruction) -> Iterable[Instruction]:
    """Do not step over a call that evaluates rules, to a later loop such as the inode filter."""
    callee = [instruction.target] if instruction.calls and instruction.target else []
    found = shortest_path(callee, _evaluates, Instruction.successors)
    return callee if found else instruction.successors()


def _way_in(functions: Functions) -> list[Instruction]:
    """The way from the filter lists to the evaluation of a rule.

    The loop may be cloned or inlined, so it is found by what it does: after the exit hook
    has taken the address of the lists, it is the first to evaluate a rule.
    """
    start = functions.get(_EXIT_HOOK, [])[:1]
    path = shortest_path(start, lambda i: i.symbol.startswith(_LISTS), Instruction.successors)
    return shortest_path(path[-1:], _evaluates, _onward)


def _iteration(path: Sequence[Instruction]) -> list[Instruction]:
    """The loop's instructions in the order in which they run, ending on the mask's branch."""
    tests = [i for i in path if i.conditional and i.function == path[-1].function]
    if not tests:
        return []
    mask = tests[-1]
    return shortest_path(
        _within(mask), lambda i: i is mask, lambda i: () if _evaluates(i) else _within(i)
    )


def _text(instruction: Instruction) -> str:
    """The instruction with no address in it, and with its relocation spelled out."""
    text = re.sub(r" [0-9a-f]+ <", " <", instruction.text)
    if not instruction.symbol:
        return text
    if text.endswith(">"):
        return f"{instruction.mnemonic} <{instruction.destination}>"
    if "$0x0" in text and "(%rip)" not in text:
        return text.replace("$0x0", f"${instruction.symbol}")
    return f"{text} # {instruction.symbol}"


def _loop(way_in: Sequence[Instruction]) -> Loop | None:
    if not (run := _iteration(way_in)):
        return None
    pairs = zip(run, [*run[1:], run[0]], strict=True)
    taken = [here for here, then in pairs if here.jumps and then is not here.following]
    # The first compare after the rule has been skipped is with the head of the list.
    end = next((i for i in run if i.mnemonic.startswith("cmp")), None)

    def note(i: Instruction) -> str:
        facts = {
            "load": i.loads,
            "end of the list?": i is end,
            "mask": i is run[-1],
            "taken" if i in taken else "not taken": i.jumps,
        }
        return ", ".join(fact for fact, holds in facts.items() if holds)

    first = run.index(min(run, key=lambda i: i.address))
    return Loop(
        function=run[0].function,
        lines=[Line(_text(i), note(i)) for i in run[first:] + run[:first]],
        loads=sum(i.loads for i in run),
        branches=sum(i.jumps for i in run),
        taken=len(taken),
        mask_taken=run[-1] in taken,
        ends_on=_operand_kind(end),
    )


def _operand_kind(end: Instruction | None) -> Literal["immediate", "register", "memory", "unknown"]:
    if end is None:
        return "unknown"
    if end.operands[0].startswith("$"):
        return "immediate"
    return "memory" if any(map(in_memory, end.operands)) else "register"


def _fuses(first: Instruction, jump: Instruction) -> bool:
    name = re.sub(r"(?<=...)[bwlq]$", "", first.mnemonic)
    if name not in _UNFUSED or not jump.conditional or jump.mnemonic in _UNFUSED[name]:
        return False
    if not any(map(in_memory, first.operands)):
        return True
    stores = name not in ("cmp", "test") and in_memory(first.operands[-1])
    return not (stores or first.operands[0].startswith("$") or "(%rip)" in first.text)


def on_boundaries(functions: Functions, linked: Mapping[str, int]) -> list[str] | None:
    """The loop's jumps that cross or end on a 32-byte boundary, each with what it is fused to.

    An object does not tell where it will lie, so `linked` has the address of each function in
    the kernel. None if there is no loop.
    """
    run = _iteration(_way_in(functions))
    if not run or run[0].function not in linked:
        return None
    moved = linked[run[0].function] - functions[run[0].function][0].address
    found = []
    for before, jump in zip([run[-1], *run], run, strict=False):
        unit = [before, jump] if _fuses(before, jump) else [jump]
        start, end = moved + unit[0].address, moved + jump.address + jump.size
        if jump.jumps and start // _BOUNDARY != end // _BOUNDARY:
            texts = (_text(i).partition(" <")[0] for i in unit)
            found.append(f"{'; '.join(texts)} ({end - start} bytes at {start:#x})")
    return found


def _body(instructions: Sequence[Instruction]) -> Body:
    working = [i for i in instructions if not re.search(r"nop|int3|xchg %ax,%ax", i.text)]
    texts = (re.sub(r"(?<![\w>])(\.[\w.]+)[-+]0x\w+", r"\1", _text(i)) for i in working)
    return Body(len(working), cache.digest(*texts))


def examine(objects: Sequence[Functions]) -> Code:
    """`objects` starts with auditsc.o."""
    functions = {name: body for found in objects for name, body in found.items()}
    way_in = _way_in(objects[0])
    return Code(
        walks=bool(way_in),
        loop=_loop(way_in),
        clones=sorted(n for n in functions if ".constprop" in n and _plain(n) in _WALKERS),
        functions={name: _body(body) for name, body in functions.items()},
        digest=cache.digest(
            *(
                f"{i.function} {i.address} {i.text} {i.symbol}"
                for b in functions.values()
                for i in b
            )
        ),
    )


_NAMED = 4
_NOTES = (
    "One iteration is the path of a rule whose mask does not cover the syscall.",
    "The objects are kernel/auditsc.o and, where it exists, kernel/audit_index.o.",
)


def _by_compiler(all_compiled: Sequence[Compiled]) -> dict[str, dict[str, Code]]:
    found: dict[str, dict[str, Code]] = {}
    for compiled in all_compiled:
        found.setdefault(compiled.compiler, {})[compiled.step] = compiled.code
    return found


def _before(steps: Sequence[StepInfo], step: str) -> str:
    """The step with one patch less, or the baseline if that was not analysed."""
    previous = {info.name: info.previous for info in steps}
    return previous[step] if previous[step] in previous else steps[0].name


def _facts(code: Code) -> list[str]:
    clones = ", ".join(code.clones) or "none"
    if not (loop := code.loop):
        return ["not recognised" if code.walks else "no walk of the list", clones, *["-"] * 6]
    return [
        loop.function,
        clones,
        loop.ends_on,
        "taken" if loop.mask_taken else "not taken",
        *map(str, (len(loop.lines), loop.loads, loop.branches, loop.taken)),
    ]


def _changes(old: Code, new: Code) -> str:
    def size(code: Code, name: str) -> int:
        return code.functions[name].instructions if name in code.functions else 0

    names = sorted(changed(old, new), key=lambda n: -abs(size(new, n) - size(old, n)))
    named = [f"{name} {size(old, name)} → {size(new, name)}" for name in names[:_NAMED]]
    if len(names) > _NAMED:
        named.append(f"{len(names) - _NAMED} more")
    return "; ".join(named)


def _listing(loop: Loop) -> str:
    width = max(len(line.text) for line in loop.lines)
    lines = (f"{x.text:{width}}  ; {x.note}" if x.note else x.text for x in loop.lines)
    return "\n".join(lines)


def _blocks(steps: Sequence[StepInfo], compiler: str, codes: Mapping[str, Code]) -> Iterator[Block]:
    columns = ["step", "loop is in", ".constprop clone", "ends on", "branch to skip a rule"]
    columns += ["instructions", "loads", "branches", "taken"]
    rows = [[step, *_facts(code)] for step, code in codes.items()]
    yield Table(f"One iteration: {compiler}", columns, rows, _NOTES, text_columns=5)

    rows = []
    for info in steps[1:]:
        against = _before(steps, info.name)
        old, new = codes[against], codes[info.name]
        title = info.title if against == info.previous else "all patches up to this one"
        rows.append([info.name, title, verdict(old, new), _changes(old, new)])
    if rows:
        columns = ["step", "patch", "effect", "functions changed (instructions)"]
        yield Table(f"What each patch does: {compiler}", columns, rows, text_columns=4)

    for step, code in codes.items():
        if code.loop and (step == steps[0].name or code.loop != codes[_before(steps, step)].loop):
            yield Listing(f"The loop at {step}: {compiler}", _listing(code.loop))


def _boundaries(alignments: Sequence[Alignment]) -> Table:
    rows = [
        [found.step, "no loop found" if found.jumps is None else ", ".join(found.jumps) or "none"]
        for found in alignments
    ]
    notes = [
        "With the microcode for Intel's JCC erratum, cores from Skylake to Cascade Lake keep such "
        "a jump out of their cache of decoded instructions. That can outweigh a patch.",
        "A compare counts as part of the jump that it fuses with. The addresses are those of "
        "these linked kernels, and any other change to the config or the code can move them.",
    ]
    title = "Jumps in one iteration that cross or end on a 32-byte boundary"
    return Table(title, ["step", "jumps"], rows, notes, text_columns=2)


def section(
    steps: Sequence[StepInfo], compiled: Sequence[Compiled], alignments: Sequence[Alignment]
) -> Section:
    blocks = [block for each in _by_compiler(compiled).items() for block in _blocks(steps, *each)]
    if alignments:
        blocks.append(_boundaries(alignments))
    return Section("Generated code", blocks)


def findings(
    steps: Sequence[StepInfo], compiled: Sequence[Compiled], alignments: Sequence[Alignment]
) -> Iterator[list[str]]:
    for compiler, codes in _by_compiler(compiled).items():
        lengths = [f"{len(c.loop.lines)} on {step}" for step, c in codes.items() if c.loop]
        text = f"instructions for each skipped rule: {', '.join(lengths) or 'no walk'}"
        for step in list(codes)[1:]:
            effect = verdict(codes[_before(steps, step)], codes[step])
            if effect in (NOTHING, REMOVES):
                text += f"; {step} {effect}"
        yield ["the walk", text, compiler]
    if alignments:
        names = ", ".join(found.step for found in alignments if found.jumps)
        yield ["a jump of the walk on a 32-byte boundary", names or "no step", "linked kernels"]
