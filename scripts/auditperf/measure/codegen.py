"""What a compiler made of the walk over the exit list."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from auditperf.core import cache
from auditperf.measure.disassembly import Functions, Instruction, in_memory, shortest_path
from auditperf.samples.loops import Body, Code, Line, Loop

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
    real = [i for i in instructions if not re.search(r"nop|int3|xchg %ax,%ax", i.text)]
    texts = (re.sub(r"(?<![\w>])(\.[\w.]+)[-+]0x\w+", r"\1", _text(i)) for i in real)
    return Body(len(real), cache.digest(*texts))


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
