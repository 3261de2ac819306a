"""Reads the cubins that nvcc made."""

import re
import subprocess
from pathlib import Path

from rules import HOT, Compiled

# For an SM: warps, bytes of shared memory, and the bytes of that which each block costs besides.
LIMITS = {
    "sm_75": (32, 64 << 10, 0),
    "sm_86": (48, 100 << 10, 1024),
    "sm_90": (64, 228 << 10, 1024),
}
WARPS_IN_BLOCK = 4


def resident_warps(target: str, registers: int, shared: int) -> int:
    """Each of an SM's four quarters has 512 registers a lane, given out in eights."""
    warps, shared_in_sm, reserved = LIMITS[target]
    by_registers = 512 // (-(-registers // 8) * 8)
    by_shared = shared_in_sm // max(shared + reserved, 1)
    return min(warps, WARPS_IN_BLOCK * min(by_registers, by_shared))


def dump(cubin: Path, option: str) -> str:
    return subprocess.check_output(["cuobjdump", option, cubin], text=True)


def read(cubin: Path, target: str) -> list[Compiled]:
    parts = re.split(r"Function : (\w+)", dump(cubin, "-sass"))
    code = dict(zip(parts[1::2], parts[2::2], strict=True))
    usage = r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)"
    kernels = []
    for symbol, *numbers in re.findall(usage, dump(cubin, "-res-usage")):
        registers, stack, shared, local = map(int, numbers)
        hot = re.fullmatch(rf"td_({'|'.join(HOT)})(?:_(\d+)_?(\w*))?", symbol)
        name, size, data = hot.groups("") if hot else (symbol.removeprefix("td_"), "", "")
        warps = resident_warps(target, registers, shared)
        kernels.append(
            Compiled(
                target,
                name,
                int(size or 0),
                data,
                registers,
                stack + local,
                warps,
                code.pop(symbol),
            )
        )
    if code or not kernels:
        raise ValueError(f"cuobjdump's account of {cubin} is not understood")
    return kernels
