"""The kit and the commands that it runs, at the sizes of a software driver."""

import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import gguf
import pytest
from harness import BUILD, IS_SANITIZED, ROOT, STAND_IN, refusal, tandem


def test_a_random_model_is_a_gguf_and_replaces_nothing(tmp_path):
    path = tmp_path / "model.gguf"
    tandem("random-model", path, "--small", "--layers", 2)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    assert len(tensors) == 3 + 2 * 9
    assert list(tensors["output.weight"].shape) == [256, 512]
    down = tensors["blk.1.ffn_down.weight"]
    assert down.tensor_type.name == "Q6_K"
    assert 0.1 < gguf.dequantize(down.data, down.tensor_type).std() * 256**0.5 < 2

    before = path.read_bytes()
    assert "File exists" in refusal("random-model", path, "--small")
    assert path.read_bytes() == before


def test_a_random_model_in_a_named_shape_and_format(tmp_path):
    path, smol = tmp_path / "model.gguf", ["--shape", "smollm2-135m"]
    assert "blocks of Q4_K" in refusal("random-model", path, *smol, "--format", "Q4_K", status=2)
    assert "llama-3.2-1b" in refusal("random-model", path, "--shape", "llama", status=2)
    tandem("random-model", path, *smol, "--layers", 1, "--format", "bf16")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    assert "output.weight" not in tensors
    assert list(tensors["blk.0.attn_k.weight"].shape) == [576, 192]
    assert tensors["blk.0.ffn_down.weight"].tensor_type.name == "BF16"


def test_a_random_mixture_has_experts(tmp_path):
    tandem("random-model", tmp_path / "model.gguf", "--shape", "small-mixture", "--layers", 1)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    assert list(tensors["blk.0.ffn_up_exps.weight"].shape) == [256, 256, 32]


def test_kernels_refuses_the_cpu():
    assert "--read-rate" in refusal("kernels", "--device", "cpu")


@pytest.mark.vulkan
@pytest.mark.slow
def test_kernels_counts_the_work_of_its_shapes():
    flags = ["--device", "vulkan", "--small", "--filter", "default/*/f16/8"]
    data = json.loads(tandem("kernels", *flags, "--json").stdout)
    work = {
        (item["data"], item["rows"]): (
            item["gb_per_s"] * item["microseconds"] * 1e3,
            item["tflops"] * item["microseconds"] * 1e6,
        )
        for item in data["kernels"]
        if item["variant"] == "default"
    }
    weights = 256 * (256 + 64 + 64 + 4 * 256)
    assert work["F16", 8] == pytest.approx((2 * weights, 2 * 8 * weights))
    assert work["f16", 8] == pytest.approx((8 * 128 * 2 * 64 * 2, 8 * 128 * 4 * 4 * 64))


@pytest.mark.cuda
def test_kernels_times_what_the_filter_names_against_a_bare_gemm():
    flags = ["kernels", "--device", "cuda", "--small", "--filter"]
    data = json.loads(tandem(*flags, "GEMV/matmul/q[46]_k/1,portable/*/f16/4", "--json").stdout)
    assert [item["name"] for item in data["kernels"]] == [
        "gemv/matmul/q4_k/1",
        "gemv/matmul/q6_k/1",
        "portable/matmul/f16/4",
    ]
    assert data["vendor_gemm_is_bare"]
    assert 0 < data["vendor_gemm_tflops"] <= data["gemm_tflops"]
    assert "VARIANT/OP/DATA/ROWS" in refusal(*flags, "gemv/attention", status=2)


@pytest.mark.cuda
def test_a_bad_cubin_is_refused_before_the_driver_sees_it(tmp_path):
    whole = next((BUILD / "generated" / "cuda").glob("*.cubin")).read_bytes()
    files = {"is cut short": whole[:-1], "is not a cubin": b"// a source\n", "not a cubin;": b""}
    for words, data in files.items():
        (tmp_path / "mine").write_bytes(data)
        for command in ("conform", "kernels"):
            assert words in refusal(command, "--device", "cuda", "--cubin", tmp_path / "mine")
    assert "--device cuda" in refusal("conform", "--device", "cpu", "--cubin", tmp_path / "mine")


def run_script(script, folder, *flags, env=None):
    """Nothing may be left behind."""
    (folder / "tmp").mkdir(exist_ok=True)
    env = {**os.environ, "TMPDIR": str(folder / "tmp"), "TANDEM_BUILD": str(BUILD), **(env or {})}
    done = subprocess.run([script, *flags], cwd=folder, env=env, capture_output=True, text=True)
    assert not list((folder / "tmp").iterdir())
    return done


def run_report(script, folder, *flags, env=None):
    """Gives the exit status and the report."""
    done = run_script(script, folder, *flags, env=env)
    report = folder / "gpu-report.md"
    return done.returncode, report.read_text() if report.exists() else done.stderr


def cells_of(report):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in report.splitlines()]
    return {row[0]: row[1:] for row in rows if row}


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    if IS_SANITIZED:
        pytest.skip("a sanitizer's runtime does not relocate")
    folder = tmp_path_factory.mktemp("with space")
    subprocess.run([ROOT / "tools/kit/pack", BUILD, folder / "kit.tar.gz"], check=True)
    with tarfile.open(folder / "kit.tar.gz") as tar:
        tar.extractall(folder)
    return folder / "tandem-gpu-report"


@pytest.mark.vulkan
@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_archive_reports_from_anywhere_on_its_own_libraries(kit, tmp_path):
    loader = next((kit / "libc").glob("ld-*"))
    command = [loader, "--library-path", f"{kit}/libc:{kit}/lib", "--list", kit / "bin/tandem"]
    found = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert all(str(kit) in line for line in found.splitlines() if "=>" in line)

    flags = ["--device", "vulkan", "--small", "--filter", "default/layer", "--libraries", "all"]
    status, report = run_report(kit / "gpu-report", tmp_path, *flags, "--seconds", "3000")
    assert status == 0, report
    cells = cells_of(report)
    for schedule in ("device-only", "split", "pipeline", "stride:2", "overlap", "apex", "auto"):
        assert float(cells[schedule][0]) > 0
    assert float(cells["split"][2]) > 0 == float(cells["device-only"][2])
    assert float(cells["overflowing"][2]) > 0.5
    assert float(cells["on-device"][2]) == 0
    assert cells["vulkan"][0] == "passed"
    assert all(float(cell) > 0 for cell in cells["vulkan"][1:3])

    lines = (tmp_path / "gpu-report.timings.jsonl").read_text().splitlines()
    raw = {line["step"]: line["result"] for line in map(json.loads, lines)}
    assert len(raw) == len(lines) == 2 + 2 + 7 + 2 + 2
    assert all(item["microseconds"] > 0 for item in raw["kernels"]["kernels"])
    assert raw["schedule/apex"]["tokens_per_s"] == pytest.approx(float(cells["apex"][0]), rel=1e-3)
    peaks = [raw[f"experts/{name}"]["device_bytes_peak"] for name in ("offloaded", "resident")]
    assert peaks[0] <= 6 << 20 < peaks[1]
    assert float(cells["offloaded"][1]) > 0


@pytest.mark.vulkan
def test_a_report_without_time_says_so_and_fails(tmp_path):
    flags = ["--device", "vulkan", "--small", "--seconds", "1"]
    status, report = run_report(ROOT / "tools/gpu-report", tmp_path, *flags)
    assert status == 1
    assert "not run: the time was up" in report
    assert "| vulkan | FAILED or cut short |" in report


def without_drivers(folder):
    (folder / "none").mkdir()
    names = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES", "OCL_ICD_VENDORS")
    return dict.fromkeys(names, str(folder / "none"))


@pytest.mark.cuda
def test_a_backend_without_a_gpu_is_named_twice_and_by_the_status(tmp_path):
    env = {**without_drivers(tmp_path), **STAND_IN}
    status, report = run_report(
        ROOT / "tools/gpu-report", tmp_path, "--small", "--seconds", "1", env=env
    )
    assert status == 1 + 8 + 16
    missing = re.findall(r"^\*\*(\w+) was NOT MEASURED: \w", report, re.MULTILINE)
    assert missing == 2 * ["vulkan", "opencl"]


@pytest.mark.vulkan
@pytest.mark.parametrize("name", ["libGLX_nvidia.so.0", "libEGL_nvidia.so.0"])
def test_nvidias_vulkan_driver_is_found_without_its_manifest(kit, tmp_path, name):
    """Debian's lavapipe plays the driver."""
    (tmp_path / name).symlink_to(next(Path("/usr/lib").glob("*/libvulkan_lvp.so")))
    env = {**without_drivers(tmp_path), "VK_INSTANCE_LAYERS": ""}
    assert "vulkan:0" not in run_script(kit / "tandem", tmp_path, "devices", env=env).stdout
    env["LD_LIBRARY_PATH"] = str(tmp_path)
    assert "vulkan:0" in run_script(kit / "tandem", tmp_path, "devices", env=env).stdout


@pytest.mark.cuda
@pytest.mark.slow
def test_variations_of_a_kernel_are_compiled_checked_and_timed_from_the_archive(kit, tmp_path):
    """The stand-in runs its own twin of each kernel that a cubin names."""
    (tmp_path / "broken" / "gpu").mkdir(parents=True)
    (tmp_path / "broken" / "gpu" / "common.h").write_text("#error an edit\n")
    entries = run_script(kit / "try-kernels", tmp_path, "--list").stdout.split()
    assert "td_matmul_1x1" in entries

    name = "portable/matmul/q8_0/1"
    flags = ["--arch", "sm_86", "--small", "--entries", "td_matmul_1x*", "--filter", name]
    flags += ["--cases", "portable/matmul/q8_0", "--with", "-Ibroken", "--keep", "kept"]
    done = run_script(kit / "try-kernels", tmp_path, *flags, env=STAND_IN)
    assert done.returncode == 1, done.stderr
    assert re.search(r"#1 the sources as they stand: right; up to \d+ registers", done.stdout)
    assert re.search(r"#2 -Ibroken: DID NOT COMPILE\n(.*\n)*.*an edit", done.stdout)
    assert re.search(rf"built +#1\n{name} +[1-9][\d.]+ +[1-9][\d.]+\n", done.stdout)

    shutil.copy(tmp_path / "kept" / "1.cubin", tmp_path / "mine.cubin")
    others = ["--device", "cuda", "--cubin", tmp_path / "mine.cubin", "--filter", "portable/sink"]
    assert "none of the kernels that ran" in tandem("conform", *others, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--seconds", "soon"], 2, "whole number"),
        (["--output"], 2, "needs a value"),
        (["--fast"], 2, "unknown flag --fast"),
        (["--device", "cpu"], 1, "no GPU named cpu"),
    ],
)
def test_report_refusals(tmp_path, flags, status, words):
    got, message = run_report(ROOT / "tools/gpu-report", tmp_path, *flags)
    assert got == status
    assert words in message
