"""The weight formats, against the `gguf` package."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Format
from harness import CPU, VULKAN, batch, probe
from llama_source import llama_source
from tiny import K_SCALES, Tiny

PLAIN = [Format.F32, Format.F16, Format.BF16]
SMALL_BLOCKS = [Format.Q8_0, Format.Q4_0, Format.Q4_1, Format.Q5_0, Format.Q5_1, Format.MXFP4]
FORMATS = [*PLAIN, *SMALL_BLOCKS, *K_SCALES, Format.TQ2_0]
CODED = [form for form in FORMATS if form.name[:3] in ("IQ1", "IQ2", "IQ3")]
each_format = pytest.mark.parametrize("form", [*FORMATS, Format.NVFP4], ids=lambda form: form.name)


def write_tensor(path: Path, stored: np.ndarray, form: Format) -> Path:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("t", stored, raw_dtype=form)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_bytes(rows: int, form: Format) -> np.ndarray:
    """Rows of 1,024 weights. Random bits reach every field, and subnormal and infinite scales."""
    block, block_bytes = gguf.GGML_QUANT_SIZES[form]
    return np.random.default_rng(1).integers(0, 256, (rows, 1024 // block * block_bytes), np.uint8)


@each_format
def test_any_bits_decode_exactly_as_gguf_does(tmp_path: Path, form: Format) -> None:
    stored = random_bytes(203, form)
    with np.errstate(all="ignore"):
        want = gguf.dequantize(stored, form)
    assert np.isfinite(want).mean() > 0.9
    output = probe("tensor", write_tensor(tmp_path / "t.gguf", stored, form), "t")
    from_file, from_tiles = np.frombuffer(output, np.float32).reshape(2, *want.shape)
    np.testing.assert_array_equal(from_file, want)
    np.testing.assert_array_equal(from_tiles, want)


@each_format
def test_tiles_are_within_a_tenth_of_the_file(tmp_path: Path, form: Format) -> None:
    stored = random_bytes(64, form)
    path = write_tensor(tmp_path / "t.gguf", stored, form)
    in_file, in_tiles = map(int, probe("sizes", path, "t").split())
    assert in_file == stored.size
    assert in_tiles <= (1.10 if form in CODED else 1.05) * in_file


# Writes random weights of a type to a file, and prints their values.
WITH_NEWER_GGUF = """
import sys, gguf, numpy as np
form = gguf.GGMLQuantizationType[sys.argv[2]]
block, block_bytes = gguf.GGML_QUANT_SIZES[form]
stored = np.random.default_rng(1).integers(0, 256, (208, 1024 // block * block_bytes), np.uint8)
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_tensor("t", stored, raw_dtype=form)
writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
sys.stdout.buffer.write(gguf.dequantize(stored, form).tobytes())
writer.close()
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Q1_0", "Q2_0", "F8_E4M3"])
def test_formats_that_only_llama_cpps_own_gguf_decodes(tmp_path: Path, name: str) -> None:
    path, env = tmp_path / "t.gguf", {**os.environ, "PYTHONPATH": str(llama_source() / "gguf-py")}
    values = subprocess.check_output([sys.executable, "-c", WITH_NEWER_GGUF, path, name], env=env)
    want = np.frombuffer(values, np.float32).reshape(-1, 64)
    from_file, from_tiles = np.frombuffer(probe("tensor", path, "t"), np.float32).reshape(2, -1, 64)
    np.testing.assert_array_equal(from_file, want)

    # In tiles, an FP8 weight that is NaN makes its whole block so.
    is_spoilt = np.isnan(want).any(axis=1, keepdims=True) & (name == "F8_E4M3")
    assert np.isfinite(from_tiles).mean() > 0.5
    np.testing.assert_array_equal(from_tiles, np.where(is_spoilt, np.nan, want))
    in_file, in_tiles = map(int, probe("sizes", path, "t").split())
    assert in_tiles <= 1.10 * in_file


@pytest.mark.parametrize("form", [Format.Q8_0, Format.Q4_0], ids=lambda form: form.name)
def test_encoders_write_the_bytes_of_gguf(tmp_path: Path, form: Format) -> None:
    rng = np.random.default_rng(1)
    values = rng.standard_normal((64, 1024)) * 10.0 ** rng.integers(-9, 4, (64, 1))
    values[0] = 0
    values[1] = rng.integers(-254, 255, 1024) / 2  # ties in rounding,
    values[1, ::32] = 127
    values[2] = rng.integers(-16, 17, 1024) / 2  # and between the extremes
    values = values.astype(np.float32)
    got = probe(form.name, write_tensor(tmp_path / "t.gguf", values, Format.F32), "t")
    assert got == gguf.quantize(values, form).tobytes()


@pytest.mark.parametrize("device", [CPU, VULKAN])
@pytest.mark.parametrize("forms", [FORMATS[:16], FORMATS[16:]], ids=["scalar", "coded"])
def test_formats_mix_in_one_file(tmp_path: Path, device: list[str], forms: list[Format]) -> None:
    """Against the same weights as `gguf` decodes them, in F32. Fused parts differ in format."""
    model = Tiny(hidden_size=256, intermediate_size=256, head_dim=64)
    mixed = model.write_gguf(tmp_path / "mixed.gguf", itertools.cycle(forms))
    assert {tensor.tensor_type for tensor in gguf.GGUFReader(mixed).tensors} >= set(forms)
    requests = [{"prompt": [1, *range(n, 2 * n)], "max_tokens": 1, "logprobs": 20} for n in (2, 21)]
    gots, _ = batch(mixed, requests, *device)
    wants, _ = batch(model.write_gguf(tmp_path / "plain.gguf"), requests, "--device", "cpu")
    for got, want in zip(gots, wants, strict=True):
        by_token = dict(got["logprobs"][0])
        assert (
            np.mean([abs(by_token[t] - logprob) for t, logprob in want["logprobs"][0][:10]]) < 0.03
        )


def test_a_coded_matrix_that_loads_in_several_chunks(tmp_path: Path) -> None:
    """The embedding, since nothing that is looked up is rounded."""
    model = Tiny(hidden_size=256, vocab_size=9600)
    forms = itertools.chain([Format.IQ3_S], itertools.repeat(Format.F32))
    requests = [{"prompt": [3, 4800, 9599], "max_tokens": 1, "logprobs": 5}]
    got, _ = batch(model.write_gguf(tmp_path / "coded.gguf", forms), requests, "--device", "cpu")
    want, _ = batch(model.write_gguf(tmp_path / "plain.gguf"), requests, "--device", "cpu")
    assert got == want
