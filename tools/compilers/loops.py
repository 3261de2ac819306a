"""Counts what the hot kernels' inner loops do, in their SASS."""

import re

from rounds import Instruction, branch_target, instructions


def count(code: list[Instruction], *opcodes: str) -> int:
    return sum(one.opcode.startswith(opcodes) for one in code)


def innermost_loops_with(sass: str, *opcodes: str) -> list[list[Instruction]]:
    """Those that have each of the opcodes."""
    code = instructions(sass)
    loops: list[list[Instruction]] = []
    for last in code:
        start = branch_target(last)
        if start is None or any(start <= inner[0].address for inner in loops):
            continue
        body = [one for one in code if start <= one.address <= last.address]
        if all(count(body, opcode) for opcode in opcodes):
            loops.append(body)
    return loops


def instructions_per_mma(sass: str) -> float:
    """On the usual way through the loop. That skips what a branch can skip without missing a
    product or a load: the mask at a prompt's edge, and the rescaling of the sums. Two of sm_75's
    products make one of 16 x 8 x 16."""
    (body,) = innermost_loops_with(sass, "HMMA")
    usual = set(body)
    for branch in body:
        end = branch_target(branch) or 0
        skipped = [one for one in body if branch.address < one.address < end]
        if not count(skipped, "HMMA", "LDG", "LDS", "STS", "BAR"):
            usual -= set(skipped)
    return len(usual) / (count(body, "HMMA.16816") + count(body, "HMMA.1688") / 2)


def instructions_per_integer_mma(sass: str) -> float:
    """Of the whole loop, for each product of 16 x 8 x 32."""
    (body,) = innermost_loops_with(sass, "IMMA")
    shapes = {"IMMA.16832": 1, "IMMA.16816": 2, "IMMA.8816": 4}
    return len(body) / sum(count(body, shape) / parts for shape, parts in shapes.items())


def most_loads_in_flight(body: list[Instruction]) -> int:
    """Of 128 bits, once the loop has been round. To use a load is to wait for all earlier ones."""
    pending: list[range] = []  # the registers that each will fill
    most = 0
    for one in body + body:
        registers = [int(number) for number in re.findall(r"\bR(\d+)", one.operands)]
        is_load = one.opcode.startswith("LDG") and ".128" in one.opcode
        for register in registers[1:] if is_load else registers:
            while any(register in filled for filled in pending):
                pending.pop(0)
        if is_load:
            pending.append(range(registers[0], registers[0] + 4))
        most = max(most, len(pending))
    return most


def bytes_in_flight(sass: str) -> int:
    """For one lane, in the worse of the loops over the keys and over the values."""
    loops = innermost_loops_with(sass, "LDG.E.128", "FFMA", "LDS")
    return 16 * min(map(most_loads_in_flight, loops))
