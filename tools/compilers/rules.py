"""What a compiler made of a kernel, and what is asked of it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import loops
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
        "128-bit load": r"0x[0-9A-F]{6}[0-9A-E][0-9A-F] .*untyped surface read with xyzw"
        r"|0x[0-9A-F]{2}4[0-9A-F]{3}FF .*a64 dword gathering read",  # into four registers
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
    "attention_decode",
    "attention_tiled",
    "attention_matrix",
    "attention_prompt",
    "attention_cooperative",
    "delta_rule",
)
COOPERATIVE = ("gemm_matrix", "attention_cooperative")  # in Vulkan

MOST_INSTRUCTIONS_PER_MMA = 8
MOST_INSTRUCTIONS_PER_Q4_K_MMA = 20  # from sm_80 on; 12 of them scale its sums
LEAST_KIB_IN_FLIGHT = 32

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


def uses_tensor_cores(name: str) -> bool:
    return "matrix" in name or name == "attention_prompt"


def expected_instructions(kernel: Compiled) -> list[str]:
    if kernel.kernel == "delta_rule":  # an invocation has one column of the state
        return ["128-bit shared load"]
    names = ["128-bit load"]
    copies_pages = (kernel.kernel, kernel.data) == ("attention_prompt", "f16")
    if kernel.kernel == "gemv" and kernel.data.upper() not in ("F32", "F16", "BF16", "F8_E4M3"):
        names.append("dot product")
    if kernel.kernel == "gemm_int8":
        names.append("dot product")
    if kernel.kernel == "gemm_matrix_int8":
        names.append("integer matrix")
    if kernel.kernel.endswith(("_matrix", "_prompt", "_cooperative")):
        names.append("matrix")
    copies = copies_pages or kernel.kernel.startswith("gemm_matrix")
    if copies and kernel.target in ("sm_86", "sm_90"):
        names.append("asynchronous copy")
    return names


def norm_faults(kernel: Compiled) -> list[str]:
    code = rounds.outside_loops(rounds.instructions(kernel.code))
    if rounds.count_loads(code) < 3 * 2 * WIDE_NORMS[kernel.kernel]:  # residual, delta and weights
        return ["loads its row in a loop"]
    taken = rounds.count_rounds(code) - 1
    return [f"takes {taken} rounds, over {NORM_ROUNDS}"] if taken > NORM_ROUNDS else []


class Figure(NamedTuple):
    value: float
    unit: str
    is_within_bounds: bool


def attention_figure(kernel: Compiled) -> Figure | None:
    """The bounds are for f16 pages. Those in q8_0 must also be expanded, and have half the bytes.
    Heads of 64 have the fewest products for each score, which costs sm_75 more to round."""
    is_free = kernel.data != "f16"
    if kernel.family == "sm" and kernel.kernel == "attention_prompt":
        each = loops.instructions_per_mma(kernel.code)
        is_free = is_free or (kernel.target, kernel.size) == ("sm_75", 64)
        return Figure(each, "instructions an MMA", is_free or each < MOST_INSTRUCTIONS_PER_MMA)
    if kernel.family == "sm" and kernel.kernel == "attention_decode" and not is_free:
        kib = loops.bytes_in_flight(kernel.code) * 32 * kernel.occupancy / 1024
        return Figure(kib, "KiB in flight an SM", kib >= LEAST_KIB_IN_FLIGHT)
    return None


def figure_of(kernel: Compiled) -> Figure | None:
    if (kernel.kernel, kernel.size) != ("gemm_matrix_int8", 128):
        return attention_figure(kernel)
    each = loops.instructions_per_integer_mma(kernel.code)
    is_free = kernel.data != "q4_k" or kernel.target == "sm_75"
    return Figure(each, "instructions an MMA", is_free or each < MOST_INSTRUCTIONS_PER_Q4_K_MMA)


def faults(kernel: Compiled) -> list[str]:
    found = [f"spills ({kernel.spilled})"] if kernel.spilled else []
    if kernel.kernel in WIDE_NORMS:
        found += norm_faults(kernel)
    if kernel.kernel not in HOT:
        return found
    for name in expected_instructions(kernel):
        if not re.search(INSTRUCTIONS[kernel.family][name], kernel.code):
            found.append(f"has no {name} instruction")
    figure = figure_of(kernel)
    if figure and not figure.is_within_bounds:
        found.append(f"has {figure.value:.1f} {figure.unit}")
    floor = FLOORS[kernel.family][0 if (kernel.kernel, kernel.size) == ("gemv", 1) else 1]
    if kernel.occupancy < floor:
        found.append(f"has an occupancy of {kernel.occupancy}, under {floor}")
    return found
