"""Shows that the checks can fail: each compiler is also given a bad kernel under a hot one's name.

It has scalar loads, no dot product, an array that must be in memory, and much shared memory."""

import tempfile
from pathlib import Path

import drivers
import nvidia
from rules import Compiled, faults

BODY = """
    float kept[1024];
    for (uint i = 0U; i < 1024U; i++)
        kept[i] = data[3U * i + id];
    pool[id] = kept[uint(data[id]) % 1024U];
    BARRIER;
    data[id] = pool[uint(data[id + 5U]) % 12000U];
}
"""
CUDA = """typedef unsigned uint;
#define BARRIER __syncthreads()
extern "C" __global__ void td_gemv_1_4(float *data) {
    __shared__ float pool[12000];
    uint id = threadIdx.x;
"""
GLSL = """#version 450
#define BARRIER barrier()
layout(local_size_x = 128) in;
layout(binding = 0) buffer block { float data[]; };
shared float pool[12000];
void main() {
    uint id = gl_LocalInvocationID.x;
"""
OPENCL = """#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define uint(x) (uint)(x)
__kernel void td_gemv(__global float *data) {
    __local float pool[12000];
    uint id = get_local_id(0);
"""


def compile_bad_kernel(build: Path, target: str, folder: Path) -> Compiled:
    output = folder / "bad.out"
    if target in nvidia.LIMITS:
        (source := folder / "bad.cu").write_text(CUDA + BODY)
        drivers.run([program(build, "NVCC"), "--cubin", f"-arch={target}", "-o", output, source])
        return nvidia.read(output, target)[0]
    form = drivers.Form("gemv", "Q4_K", drivers.list_forms(build)[0].constants)
    if target == "tgllp":
        (source := folder / "bad.cl").write_text(OPENCL + BODY)
        return drivers.ocloc(source, form)
    (source := folder / "bad.comp").write_text(GLSL + BODY)
    drivers.run([program(build, "GLSLANG"), "-V", "-o", output, source])
    return drivers.radv(build, output, form, target)


def program(build: Path, name: str) -> str:
    lines = (build / "CMakeCache.txt").read_text().splitlines()
    return next(line for line in lines if line.startswith(f"TANDEM_{name}:")).split("=", 1)[1]


def unnoticed(build: Path, target: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        found = " ".join(faults(compile_bad_kernel(build, target, Path(folder))))
    planted = ["spills", "128-bit load", "dot product"]
    if target not in ("sm_90", "tgllp"):  # no static array or width is under their floors
        planted.append("occupancy")
    return [f"{target}: a planted fault ({f}) went unnoticed" for f in planted if f not in found]
