"""check.py BUILD [TARGET...]: the work of tools/check-kernels, once all is installed and built."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path

import drivers
import nvidia
import planted
from rules import COOPERATIVE, HOT, Compiled, faults, figure_of, uses_tensor_cores

TARGETS = [*nvidia.LIMITS, "navi21", "navi31", "tgllp"]

# ocloc is slow, so it gets the commonest formats and those that take the most registers.
INTEL_DATA = ("F32", "F16", "Q8_0", "Q4_K", "Q6_K", "IQ4_XS")

Job = Callable[[], list[Compiled]]


def compile_form(build: Path, target: str, form: drivers.Form) -> list[Compiled]:
    if target != "tgllp":
        return [drivers.radv(build, build / f"generated/vulkan/{form.kernel}.spv", form, target)]
    return [drivers.ocloc(build / f"generated/opencl/{form.kernel}.cl", form)]


def runs_on_intel(form: drivers.Form) -> bool:
    """Where TD_HAS_FEW_REGISTERS, the widest forms are not used."""
    most = {"attention_tiled": 0, "gemm": 32, "gemm_int8": 32, "norm": 8}.get(form.kernel, 4)
    is_common = form.data in INTEL_DATA
    return is_common and form.constants["INPUTS"] <= most


def is_for(target: str, form: drivers.Form) -> bool:
    if form.uses_matrices:
        return target == "navi31"
    return target == "navi21" or (target == "tgllp" and runs_on_intel(form))


def hot_on(target: str) -> list[str]:
    if target in nvidia.LIMITS:
        return [name for name in HOT if name != "attention_cooperative"]
    if target == "navi31":
        return [name for name in HOT if name in COOPERATIVE]
    portable = [name for name in HOT if not uses_tensor_cores(name) and name not in COOPERATIVE]
    return [name for name in portable if (target, name) != ("tgllp", "attention_tiled")]


def jobs_for(build: Path, target: str) -> list[Job]:
    if target in nvidia.LIMITS:
        cubin = build / f"generated/cuda/{target}.cubin"
        if not cubin.exists():
            raise ValueError(f"there is no {cubin}; see TANDEM_CUDA_ARCHITECTURES")
        return [partial(nvidia.read, cubin, target)]
    if target == "navi31" and not (build / "generated/vulkan/gemm_matrix.spv").exists():
        raise ValueError(f"{build} has no cooperative matrices; see .ci/run for the glslang")
    forms = [form for form in drivers.list_forms(build) if is_for(target, form)]
    return [partial(compile_form, build, target, form) for form in forms]


def is_used(kernel: Compiled) -> bool:
    """Every cubin has every entry, but on sm_75 the lowering leaves wide heads to another."""
    return (kernel.target, kernel.kernel) != ("sm_75", "attention_prompt") or kernel.size <= 128


def span(numbers: list[int]) -> str:
    low, high = min(numbers), max(numbers)
    return "-" if not high else str(low) if low == high else f"{low}-{high}"


def summarise(kernels: list[Compiled]) -> None:
    def key(kernel: Compiled) -> tuple[str, int, str]:
        return kernel.kernel, kernel.size, kernel.target

    print(f"{'KERNEL':24}{'TARGET':8}{'FORMS':>6}{'REGISTERS':>11}{'OCCUPANCY':>11}")
    for (name, size, target), group in groupby(sorted(kernels, key=key), key):
        forms = list(group)
        if name in HOT:
            print(
                f"{f'{name} {size}':24}{target:8}{len(forms):6}"
                f"{span([form.registers for form in forms]):>11}"
                f"{span([form.occupancy for form in forms]):>11}"
            )


def check(build: Path, targets: list[str]) -> list[str]:
    jobs = [job for target in targets for job in jobs_for(build, target)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        kernels = [kernel for some in pool.map(lambda job: job(), jobs) for kernel in some]
    kernels = [kernel for kernel in kernels if is_used(kernel)]
    summarise(kernels)
    for kernel in sorted(kernels, key=lambda kernel: kernel.name):
        if figure := figure_of(kernel):
            print(f"{kernel.name}: {figure.value:.1f} {figure.unit}")
    found = [f"{kernel.name} {fault}" for kernel in kernels for fault in faults(kernel)]
    for target in targets:
        seen = {kernel.kernel for kernel in kernels if kernel.target == target}
        found += [f"{target} has no {name}" for name in hot_on(target) if name not in seen]
        found += planted.unnoticed(build, target)
    return found


def main(build: str, *targets: str) -> None:
    try:
        if not set(targets) <= set(TARGETS):
            raise ValueError(f"the targets are {', '.join(TARGETS)}")
        found = check(Path(build).resolve(), list(targets or TARGETS))
    except ValueError as error:
        sys.exit(f"check-kernels: {error}")
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
