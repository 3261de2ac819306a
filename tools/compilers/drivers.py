"""Has AMD's Vulkan compiler and Intel's OpenCL compiler build a form, without their hardware."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rules import Compiled


@dataclass(frozen=True)
class Form:
    kernel: str
    data: str
    constants: dict[str, int]

    @property
    def uses_matrices(self) -> bool:
        return self.constants["MATRIX_M"] != 0

    def with_subgroup(self, width: int) -> dict[str, int]:
        return self.constants | {"SUBGROUP": width}


def list_forms(build: Path) -> list[Form]:
    forms = []
    for line in run([build / "tools/compilers/kernel_forms"]).splitlines():
        kernel, data, *words = line.split()
        pairs = (word.split("=") for word in words)
        forms.append(Form(kernel, data, {name: int(value) for name, value in pairs}))
    return forms


def run(command: list[str | Path], folder: str | None = None, **variables: str) -> str:
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        raise ValueError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def radv_driver(target: str) -> dict[str, str]:
    """Debian 12's own RADV has no cooperative matrices, so navi31 gets that of its backports."""
    machine = os.uname().machine
    if target == "navi21":
        return {"VK_ICD_FILENAMES": f"/usr/share/vulkan/icd.d/radeon_icd.{machine}.json"}
    root = Path(os.environ["TANDEM_RADV_25"])
    return {
        "VK_ICD_FILENAMES": str(next(root.glob("usr/share/vulkan/icd.d/radeon_icd*.json"))),
        "LD_LIBRARY_PATH": str(root / f"usr/lib/{machine}-linux-gnu"),
    }


def radv(build: Path, spirv: Path, form: Form, target: str) -> Compiled:
    constants = form.with_subgroup(64 if form.uses_matrices else 32)
    text = run(
        [build / "tools/compilers/vulkan_compile", spirv, *map(str, constants.values())],
        None,
        VK_INSTANCE_LAYERS="",
        RADV_FORCE_FAMILY=target,
        RADV_DEBUG="nocache",
        **radv_driver(target),
    )
    numbers = {name: int(value) for name, value in re.findall(r"^(.+): (\d+)$", text, re.M)}
    return Compiled(
        target,
        form.kernel,
        form.constants["INPUTS"] or form.constants["HEAD_DIM"],
        form.data,
        numbers["VGPRs"],
        numbers["Spilled SGPRs"] + numbers["Spilled VGPRs"] + numbers["Scratch size"],
        numbers["Subgroups per SIMD"],
        text,
    )


def ocloc(source: Path, form: Form) -> Compiled:
    """After a spill it tries again with arrays in memory, and warns of nothing. So this reads the
    code of its first try, which has the shortest name."""
    flags = ["-cl-std=CL1.2", "-w"]
    flags += [f"-D{name}={value}U" for name, value in form.with_subgroup(8).items()]
    with tempfile.TemporaryDirectory() as folder:
        run(
            ["ocloc", "compile", "-device", "tgllp", "-file", source, "-options", " ".join(flags)],
            folder,
            IGC_ShaderDumpEnable="1",
            IGC_DumpToCurrentDir="1",
        )
        listing = min(Path(folder).glob("*_simd*.asm"), key=lambda path: len(path.name))
        text = listing.read_text()
    in_memory = re.findall(r"^//\.(?:spill|private memory) size (\d+)", text, re.M)
    return Compiled(
        "tgllp",
        form.kernel,
        form.constants["INPUTS"],
        form.data,
        0,
        sum(map(int, in_memory)),
        int(re.findall(r"_simd(\d+)_", listing.name)[0]),
        text,
    )
