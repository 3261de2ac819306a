"""What a compiler made of a kernel, and what is asked of it."""

import re
from dataclasses import dataclass

import rounds

# The least occupancy, by target. NVIDIA's is in warps an SM, of 32 to 64; AMD's in waves of 64 a
# SIMD, of 16. An Intel EU always holds seven threads, so there it is the lanes of a thread.
# The GEMV of one row only waits for memory, so it has the higher floor.
FLOORS = {"sm": (16, 8), "navi21": (8, 4), "navi31": (8, 4), "tgllp": (8, 8)}

INSTRUCTIONS = {
    "sm": {
        "128-bit load": r"\bLDG\.E[.\w]*\.128",
        "128-bit shared load": r"\bLDS[.\w]*\.128",
        "dot product": r"\bIDP\.4A",
        "matrix": r"\bHMMA\.168(8|16)\.F32",
        "integer matrix": r"\bIMMA\.(8816|16816|16832)\.S8\.S8",
        "asynchronous copy": r"\bLDGSTS\.E[.\w]*\.128",
    },
    "navi21": {
        "128-bit shared load": r"\bds_read_b128",
        "128-bit load": r"\bbuffer_load_dwordx4",
        "dot product": r"\bv_dot4c?_i32_i8",
    },
    "navi31": {
        "128-bit load": r"\bbuffer_load_(b128|dwordx4)",
        "dot product": r"\bv_dot4_i32_iu8",
        "matrix": r"\bv_wmma_f32_16x16x16_f16",
    },
    # Surfaces from 0xF0 up are not buffers: shared memory is 0xFE.
    "tgllp": {
        "128-bit load": r"0x[0-9A-F]{6}[0-9A-E][0-9A-F] .*untyped surface read with xyzw",
        "128-bit shared load": r"0x[0-9A-F]{6}FE .*untyped surface read with xyzw",
        "dot product": r"\bdp4a\b",
    },
}
HOT = (
    "gemv",
    "gemm",
    "gemm_int8",
    "gemm_matrix",
    "gemm_matrix_int8",
    "attention_grouped",
    "attention_matrix",
    "delta_rule",
)
COOPERATIVE = ("gemm_matrix", "attention_cooperative")  # in Vulkan

# NORM's forms for whole rows, by the pairs of columns that an invocation holds. Such a row must be
# loaded outside any loop, in two rounds after the one for the step table's count of rows.
WIDE_NORMS = {"norm_8": 8, "norm_20": 20}
NORM_ROUNDS = 2


@dataclass(frozen=True)
class Compiled:
    target: str
    kernel: str
    size: int  # input rows, rows of Q, or a head's dimensions; 0 if it has one form
    data: str  # the weights' format or the KV type
    registers: int
    spilled: int  # bytes or registers, with any array that is kept in memory
    occupancy: int
    code: str

    @property
    def family(self) -> str:
        return self.target.split("_")[0]

    @property
    def name(self) -> str:
        return f"{self.target} {self.kernel}" + (f" {self.size} {self.data}" if self.size else "")


def expected_instructions(kernel: Compiled) -> list[str]:
    if kernel.kernel == "delta_rule":  # an invocation has one column of the state
        return ["128-bit shared load"]
    names = ["128-bit load"]
    if kernel.kernel == "gemv" and kernel.data.upper() not in ("F32", "F16", "BF16", "F8_E4M3"):
        names.append("dot product")
    if kernel.kernel == "gemm_int8":
        names.append("dot product")
    if kernel.kernel == "gemm_matrix_int8":
        names.append("integer matrix")
    if kernel.kernel.endswith("_matrix"):
        names.append("matrix")
    if kernel.kernel.startswith("gemm_matrix") and kernel.target in ("sm_86", "sm_90"):
        names.append("asynchronous copy")
    return names


def norm_faults(kernel: Compiled) -> list[str]:
    code = rounds.outside_loops(rounds.instructions(kernel.code))
    if rounds.count_loads(code) < 3 * 2 * WIDE_NORMS[kernel.kernel]:  # residual, delta and weights
        return ["loads its row in a loop"]
    taken = rounds.count_rounds(code) - 1
    return [f"takes {taken} rounds, over {NORM_ROUNDS}"] if taken > NORM_ROUNDS else []


def faults(kernel: Compiled) -> list[str]:
    found = [f"spills ({kernel.spilled})"] if kernel.spilled else []
    if kernel.kernel in WIDE_NORMS:
        found += norm_faults(kernel)
    if kernel.kernel not in HOT:
        return found
    for name in expected_instructions(kernel):
        if not re.search(INSTRUCTIONS[kernel.family][name], kernel.code):
            found.append(f"has no {name} instruction")
    floor = FLOORS[kernel.family][0 if (kernel.kernel, kernel.size) == ("gemv", 1) else 1]
    if kernel.occupancy < floor:
        found.append(f"has an occupancy of {kernel.occupancy}, under {floor}")
    return found
