"""tools/gpu-report and the commands that it runs, at the sizes of a software driver."""

import json
import os
import subprocess
import tarfile

import gguf
import pytest
from harness import BUILD, IS_SANITIZED, ROOT, TANDEM, refusal, tandem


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


def test_kernels_refuses_the_cpu():
    assert "--read-rate" in refusal("kernels", "--device", "cpu")


@pytest.mark.vulkan
@pytest.mark.slow
def test_kernels_counts_the_work_of_its_shapes():
    data = json.loads(tandem("kernels", "--device", "vulkan", "--small", "--json").stdout)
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


def run_report(script, folder, *flags):
    """Gives the exit status and the report. Nothing may be left behind."""
    (folder / "tmp").mkdir()
    env = {**os.environ, "TMPDIR": str(folder / "tmp"), "TANDEM_BUILD": str(BUILD)}
    done = subprocess.run([script, *flags], cwd=folder, env=env, capture_output=True, text=True)
    assert not list((folder / "tmp").iterdir())
    report = folder / "gpu-report.md"
    return done.returncode, report.read_text() if report.exists() else done.stderr


@pytest.mark.vulkan
@pytest.mark.slow
@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer's runtime does not relocate")
def test_the_archive_reports_from_anywhere_on_its_own_libraries(tmp_path):
    archive = tmp_path / "report.tar.gz"
    subprocess.run([ROOT / "tools/tandem/diagnostics/report/pack", TANDEM, archive], check=True)
    assert archive.stat().st_size < 40 << 20
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path / "with space")
    top = tmp_path / "with space" / "tandem-gpu-report"

    loader = next((top / "libc").glob("ld-*"))
    command = [loader, "--library-path", f"{top}/libc:{top}/lib", "--list", top / "tandem"]
    found = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert all(str(top) in line for line in found.splitlines() if "=>" in line)

    flags = ["--device", "vulkan", "--small", "--filter", "default/layer", "--libraries", "all"]
    status, report = run_report(top / "gpu-report", tmp_path, *flags, "--seconds", "3000")
    assert status == 0, report
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in report.splitlines()]
    cells = {row[0]: row[1:] for row in rows if row}
    for schedule in ("device-only", "split", "pipeline", "stride:2", "overlap", "apex", "auto"):
        assert float(cells[schedule][0]) > 0
    assert float(cells["split"][2]) > 0 == float(cells["device-only"][2])
    assert cells["vulkan"][0] == "passed"
    assert all(float(cell) > 0 for cell in cells["vulkan"][1:3])


@pytest.mark.vulkan
def test_a_report_without_time_says_so_and_fails(tmp_path):
    flags = ["--device", "vulkan", "--small", "--seconds", "1"]
    status, report = run_report(ROOT / "tools/gpu-report", tmp_path, *flags)
    assert status == 1
    assert "not run: the time was up" in report
    assert "| vulkan | FAILED or cut short |" in report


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
