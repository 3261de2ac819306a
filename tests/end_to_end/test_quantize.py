"""--quantize, against files that the `gguf` package has quantised."""

from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
import pytest
from agreement import PROMPTS, Result, run
from families import Floats, Member
from gguf import GGMLQuantizationType as Format
from harness import refusal


def output(model: Path, *flags: object) -> tuple[list[Result], Result]:
    return run(model, "--device", "cpu", *flags, prompts=PROMPTS[2:4])


@pytest.mark.parametrize("target", ["q8_0", "q4_0"])
@pytest.mark.parametrize("family", ["qwen2", "qwen3-moe", "phi4"])
def test_it_gives_what_a_quantised_file_gives(tmp_path: Path, family: str, target: str) -> None:
    model = Member(family, use_sliding_window=False)
    head = "token_embd.weight" if model.config["tie_word_embeddings"] else "output.weight"

    def format_of(name: str) -> Format:
        if "ffn_gate_inp" in name:
            return Format.F32
        return Format.Q8_0 if name == head else Format[target.upper()]

    folder = model.write_folder(tmp_path / "model")
    got, got_stats = output(folder, "--quantize", target)
    want, want_stats = output(model.convert(tmp_path / "model.gguf", format_of))
    plain, plain_stats = output(folder)
    assert got == want != plain
    assert got_stats["device_bytes_peak"] == want_stats["device_bytes_peak"]
    assert got_stats["device_bytes_peak"] < plain_stats["device_bytes_peak"]


@pytest.mark.parametrize("stored", [Format.F16, Format.BF16], ids=["F16", "BF16"])
def test_quantised_matrices_and_odd_widths_stay(tmp_path: Path, stored: Format) -> None:
    """The down projection's rows are 100 wide, and Q is Q5_0 already."""

    class Rounded(Member):
        def gguf_tensors(self) -> Iterator[tuple[str, Floats]]:
            for name, values in super().gguf_tensors():
                yield (
                    name,
                    gguf.dequantize(gguf.quantize(values, stored), stored).astype(np.float32),
                )

    def write(name: str, usual: Format) -> Path:
        kept = {"ffn_down": stored, "attn_q": Format.Q5_0}
        return Rounded("mistral", intermediate_size=100).convert(
            tmp_path / name, lambda tensor: kept.get(tensor.split(".")[-2], usual)
        )

    got, _ = output(write("stored.gguf", stored), "--quantize", "Q8_0")
    assert got == output(write("quantised.gguf", Format.Q8_0))[0]


def test_it_is_refused_where_it_would_do_nothing(tmp_path: Path) -> None:
    path = Member("llama3").convert(tmp_path / "model.gguf", lambda name: Format.Q8_0)
    command = ["run", path, "-p", "a", "--device", "cpu", "--quantize"]
    assert f"{path}: nothing can be converted to Q4_0" in refusal(*command, "q4_0", status=2)
    assert "q8_0 or q4_0" in refusal(*command, "q3_k", status=2)
