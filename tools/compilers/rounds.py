"""Counts a small kernel's *rounds* in its SASS: the trips to memory that it waits for in turn.

A warp issues instructions in order, and stops at the first that needs a register which a load has
yet to fill. So a load is one round later than the latest that was waited for before it. The count
takes both sides of every branch, which can only raise it, and ends at the store of the first
result.
"""

import re
from typing import NamedTuple


class Instruction(NamedTuple):
    address: int
    opcode: str
    operands: str


def instructions(sass: str) -> list[Instruction]:
    found = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+ )?([A-Z][\w.]*)([^;]*);", sass)
    return [Instruction(int(address, 16), *rest) for address, *rest in found]


def branch_target(one: Instruction) -> int | None:
    target = re.search(r"0x[0-9a-f]+$", one.operands.strip())
    return int(target[0], 16) if target and one.opcode.startswith("BRA") else None


def outside_loops(code: list[Instruction]) -> list[Instruction]:
    loops = []
    for one in code:
        if (target := branch_target(one)) is not None:
            loops.append(range(target, one.address + 1))  # empty, if it leads forward
    return [one for one in code if not any(one.address in loop for loop in loops)]


def count_loads(code: list[Instruction]) -> int:
    return sum(one.opcode.startswith("LDG") for one in code)


def count_rounds(code: list[Instruction]) -> int:
    """A store before the first barrier is not taken for a result."""
    loading: dict[int, int] = {}  # by register, the round that will fill it
    waited = 0
    gives_results = False
    for one in code:
        registers = [int(number) for number in re.findall(r"\bR(\d+)", one.operands)]
        is_load = one.opcode.startswith("LDG")
        for register in registers[1:] if is_load else registers:
            waited = max(waited, loading.pop(register, 0))
        if is_load:
            words = 4 if ".128" in one.opcode else 2 if ".64" in one.opcode else 1
            loading |= dict.fromkeys(range(registers[0], registers[0] + words), waited + 1)
        gives_results |= one.opcode.startswith("BAR")
        if gives_results and one.opcode.startswith("STG"):
            break
    return max(waited, *loading.values(), 0)
