"""Weights whose scales are in other tensors: FP8 and MXFP4 in folders, and NVFP4 in GGUF files.

Each model is held against a twin in F32, whose weights are decoded here or by the `gguf` package.
Loading is the same for every device, and conformance covers the GPUs' kernels.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest
from agreement import PROMPTS
from converter import convert
from families import Member
from gguf import GGMLQuantizationType as Format
from harness import batch, refusal
from numpy.typing import NDArray
from specimens import Specimen
from tiny import Tiny

Tensors = dict[str, tuple[str, NDArray[Any]]]  # each with its type's name

# As the Open Compute Project's specifications define them; E4M3's magnitudes alone.
E4M3 = np.array(
    [(code % 8 + 8 * (code > 7)) * 2.0 ** (max(code // 8, 1) - 10) for code in range(127)]
)
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])

# Against FP8 the inputs stay f32. Against the four-bit formats they may be int8.
FP8_TOLERANCE = 0.001
FP4_TOLERANCE = 0.03


def difference(model: Path, twin: Path) -> float:
    requests = [{"prompt": prompt, "max_tokens": 1, "logprobs": 256} for prompt in PROMPTS[3:]]
    gots, _ = batch(model, requests, "--device", "cpu")
    wants, _ = batch(twin, requests, "--device", "cpu")
    means = []
    for got, want in zip(gots, wants, strict=True):
        by_token = dict(got["logprobs"][0])
        means.append(np.mean([abs(by_token.get(t, -99) - p) for t, p in want["logprobs"][0][:10]]))
    return float(max(means))


def write_folder(model: Tiny, folder: Path, tensors: Tensors, **quantisation: object) -> Path:
    """NumPy has no FP8, so its writer of safetensors cannot be used."""
    model.write_folder(folder)
    config = {**model.config, "quantization_config": quantisation}
    (folder / "config.json").write_text(json.dumps(config))
    header, data = {}, b""
    for name, (kind, values) in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": kind, "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return folder


def as_fp8(model: Tiny, block: tuple[int, int] | None, scale_type: str = "F32") -> Tensors:
    """Without a block, each matrix has one scale. The model is left with what they decode to."""
    tensors: Tensors = {}
    for name, values in model.weights.items():
        tensors[name] = "F32", values
        if "_proj" not in name or values.ndim == 1 or values.shape[-1] % 64:
            continue
        *stack, height, width = values.shape
        rows, cols = block or (height, width)
        grid = (*stack, -(-height // rows), -(-width // cols))
        bits = (
            (abs(values).max() / 448 * 2 ** model.rng.uniform(0, 4, grid)).astype("f4").view("u4")
        )
        scales = (bits >> 16 << 16).view("f4")
        each = scales.repeat(rows, -2).repeat(cols, -1)[..., :height, :width]
        codes = np.minimum(np.searchsorted(E4M3, abs(values) / each), 126)
        model.weights[name] = (np.sign(values) * E4M3[codes] * each).astype("f4")

        stored = scales if scale_type == "F32" else (bits >> 16).astype("u2")
        tensors[name] = "F8_E4M3", (codes | (values < 0) << 7).astype("u1")
        tensors[f"{name}_scale_inv"] = scale_type, stored if block or stack else stored.reshape(())
        if not block:
            stem = name.removesuffix("weight") if name.endswith("weight") else f"{name}_"
            tensors[f"{stem}activation_scale"] = "F32", np.full(stack, 0.3, "f4")
    return tensors


def stack_experts(model: Member) -> Member:
    """As `transformers` 5 keeps them."""
    for layer in range(model.config["num_hidden_layers"]):
        name = f"model.layers.{layer}.mlp.experts"
        gate, up, down = (
            np.stack([model.weights.pop(f"{name}.{n}.{part}_proj.weight") for n in range(6)])
            for part in ("gate", "up", "down")
        )
        model.weights[f"{name}.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        model.weights[f"{name}.down_proj"] = down
    return model


def mixture() -> Member:
    """All the experts are picked, so that no rounding can change the choice."""
    return Member("qwen3-moe", hidden_size=192, moe_intermediate_size=192, num_experts_per_tok=6)


def fused() -> Member:
    """K, V and the up projection start inside a block, and the last blocks are cut short."""
    return Member("phi4", hidden_size=192, intermediate_size=320, partial_rotary_factor=0.25)


FP8_MODELS: dict[str, tuple[Callable[[], Tiny], tuple[int, int] | None, str]] = {
    "blocks": (mixture, (128, 128), "BF16"),
    "fused blocks": (fused, (128, 128), "F32"),
    "other blocks": (fused, (24, 64), "F32"),
    "stacked blocks": (lambda: stack_experts(mixture()), (128, 128), "F32"),
    "woven blocks": (lambda: Specimen("qwen3-next", hidden_size=128), (24, 64), "F32"),
    "whole tensors": (fused, None, "BF16"),
    "whole experts": (lambda: stack_experts(mixture()), None, "F32"),
}


@pytest.mark.parametrize("case", FP8_MODELS)
def test_an_fp8_folder_gives_what_its_twin_does(tmp_path: Path, case: str) -> None:
    make, block, scale_type = FP8_MODELS[case]
    model = make()
    tensors = as_fp8(model, block, scale_type)
    folder = write_folder(
        model, tmp_path / "fp8", tensors, quant_method="fp8", weight_block_size=block
    )
    assert difference(folder, model.write_folder(tmp_path / "twin")) < FP8_TOLERANCE


DOWN = "model.layers.1.mlp.down_proj.weight"
FP8_FAULTS: dict[str, tuple[dict[str, Any], object, str]] = {
    "no scale": ({f"{DOWN}_scale_inv": None}, [128, 128], f"{DOWN}_scale_inv is missing"),
    "another block": ({}, [64, 64], 'for each block that "weight_block_size" gives'),
    "a narrow block": ({}, [128, 32], '"weight_block_size" must list'),
    "no block": ({}, "128", '"weight_block_size" must list'),
    "scales of bytes": (
        {f"{DOWN}_scale_inv": ("F8_E8M0", np.ones((2, 3), "u1"))},
        [128, 128],
        "is of type F8_E8M0",
    ),
    "ragged rows": (
        {DOWN: ("F8_E4M3", np.ones((192, 100), "u1"))},
        [128, 128],
        "rows that are no multiple of 64",
    ),
    "NaN": ({DOWN: ("F8_E4M3", np.full((192, 320), 0x7F, "u1"))}, [128, 128], "not a number"),
}


@pytest.mark.parametrize("case", FP8_FAULTS)
def test_a_faulty_fp8_folder_says_why(tmp_path: Path, case: str) -> None:
    changes, block, cause = FP8_FAULTS[case]
    model = fused()
    tensors = {name: t for name, t in {**as_fp8(model, (128, 128)), **changes}.items() if t}
    folder = write_folder(
        model, tmp_path / "fp8", tensors, quant_method="fp8", weight_block_size=block
    )
    assert cause in refusal("run", folder, "-p", "a", "--device", "cpu")


def gpt_oss() -> tuple[Tiny, Tensors]:
    """A model with its experts in F32, and its tensors with those in MXFP4. An expert is large
    enough to be loaded in several chunks."""
    width, ffn, experts = 256, 2080, 2
    model = Tiny(
        model_type="gpt_oss",
        hidden_size=width,
        intermediate_size=ffn,
        num_hidden_layers=1,
        layer_types=["full_attention"],
        attention_bias=True,
        num_local_experts=experts,
        num_experts_per_tok=experts,
    )
    layer, rng = "model.layers.0", model.rng
    model.weights = {name: values for name, values in model.weights.items() if "mlp" not in name}
    model.add(f"{layer}.mlp.router", experts, width, bias=True)
    model.weights[f"{layer}.self_attn.sinks"] = rng.standard_normal(4, "f4")
    tensors: Tensors = {name: ("F32", values) for name, values in model.weights.items()}

    for part, rows, cols, exponent in (("gate_up", 2 * ffn, width, -6), ("down", width, ffn, -8)):
        name = f"{layer}.mlp.experts.{part}_proj"
        blocks = rng.integers(0, 256, (experts, rows, cols // 32, 16), "u1")
        exponents = exponent + rng.integers(-1, 2, blocks.shape[:-1])
        values = E2M1[np.stack([blocks & 15, blocks >> 4], -1)] * 2.0 ** exponents[..., None, None]
        model.weights[name] = values.reshape(experts, rows, cols).mT.astype("f4", order="C")
        model.weights[f"{name}_bias"] = rng.standard_normal((experts, rows), "f4") / 2
        tensors[f"{name}_blocks"] = "U8", blocks
        tensors[f"{name}_scales"] = "U8", (exponents + 127).astype("u1")
        tensors[f"{name}_bias"] = "F32", model.weights[f"{name}_bias"]
    return model, tensors


def test_mxfp4_experts_give_what_their_transposed_twins_do(tmp_path: Path) -> None:
    model, tensors = gpt_oss()
    folder = write_folder(model, tmp_path / "mxfp4", tensors, quant_method="mxfp4")
    twin = model.write_folder(tmp_path / "twin")
    assert difference(folder, twin) < FP4_TOLERANCE


def test_mxfp4_whose_tensors_disagree_is_refused(tmp_path: Path) -> None:
    model, tensors = gpt_oss()
    name = "model.layers.0.mlp.experts.down_proj"
    tensors[f"{name}_scales"] = "U8", tensors[f"{name}_scales"][1][:, 1:]
    folder = write_folder(model, tmp_path / "mxfp4", tensors, quant_method="mxfp4")
    message = refusal("run", folder, "-p", "a", "--device", "cpu")
    assert str(folder) in message
    assert f"{name}_blocks" in message
    assert f"{name}_scales" in message


def test_nvfp4_takes_a_scale_for_each_tensor_and_expert(tmp_path: Path) -> None:
    """With the tensors that llama.cpp's converter writes, which leaves out a scale of 1."""
    model, rng = mixture(), np.random.default_rng(1)

    def write(name: str, tensors: list[tuple[str, NDArray[Any], Format]]) -> Path:
        def replace(writer: gguf.GGUFWriter) -> None:
            for tensor, values, form in tensors:
                writer.tensors[0].pop(tensor, None)
                writer.add_tensor(tensor, values, raw_dtype=form)

        return model.convert(tmp_path / name, change=replace)

    packed, decoded = [], []
    for name, values in model.gguf_tensors():
        if values.ndim == 1 or "gate_inp" in name or "token_embd" in name:
            continue
        is_scaled = "attn_v" not in name
        blocks = rng.integers(0, 256, (*values.shape[:-1], values.shape[-1] // 64, 36), "u1")
        blocks[..., :4] = blocks[..., :4] % 16 + (0x60 if is_scaled else 0x04)
        stored = blocks.reshape(*values.shape[:-1], -1)
        scales = rng.uniform(1e-4, 5e-4, values.shape[:-2] or 1).astype("f4") ** is_scaled
        packed.append((name, stored, Format.NVFP4))
        if is_scaled:
            packed.append((name.replace("weight", "scale"), scales, Format.F32))
            packed.append((name.replace("weight", "input_scale"), scales + 5, Format.F32))
        weights = gguf.dequantize(stored, Format.NVFP4) * scales[:, None, None]
        decoded.append((name, weights.reshape(values.shape), Format.F32))
    assert difference(write("4.gguf", packed), write("32.gguf", decoded)) < FP4_TOLERANCE


def gemma() -> Specimen:
    """With its experts apart, as ModelOpt leaves them."""
    model = Specimen("gemma4-moe", moe_intermediate_size=64, top_k_experts=6)
    for layer in range(2):
        at = f"model.layers.{layer}.experts."
        gates, ups = np.split(model.weights[f"{at}gate_up_proj"], 2, axis=1)
        parts = {"gate": gates, "up": ups, "down": model.weights[f"{at}down_proj"]}
        for part, stack in parts.items():
            model.weights |= {f"{at}{n}.{part}_proj.weight": view for n, view in enumerate(stack)}
    return model


@pytest.mark.slow
@pytest.mark.parametrize("make", [mixture, gemma])
def test_nvfp4_as_llama_cpp_converts_it(tmp_path: Path, make: Callable[[], Tiny]) -> None:
    """The converter folds Gemma's own scales for its experts into those of NVFP4."""
    model, rng = make(), np.random.default_rng(1)
    tensors: Tensors = {}
    for name, values in model.weights.items():
        if name.endswith("_proj.weight") and values.shape[1] % 64 == 0:
            rows, cols = values.shape
            pairs = rng.integers(0, 256, (rows, cols // 2), "u1")
            scales = rng.integers(0x60, 0x70, (rows, cols // 16), "u1")
            whole = np.array(values.std() / 400 * rng.uniform(0.5, 2), "f4")
            levels = E2M1[np.stack([pairs & 15, pairs >> 4], -1)].reshape(rows, cols)
            values[:] = levels * E4M3[scales].repeat(16, 1) * whole
            tensors[name] = "U8", pairs
            tensors[f"{name}_scale"] = "F8_E4M3", scales
            tensors[f"{name}_scale_2"] = "F32", whole
            tensors[name.replace("weight", "input_scale")] = "F32", np.array(0.3, "f4")
        elif values.ndim < 3:
            tensors[name] = "F32", values
    folder = write_folder(
        model, tmp_path / "nvfp4", tensors, quant_method="modelopt", quant_algo="NVFP4"
    )
    if make is gemma:
        model.weights = {k: v for k, v in model.weights.items() if not re.search(r"experts\.\d", k)}
    twin = model.write_folder(tmp_path / "twin")
    assert difference(convert(folder), twin) < FP4_TOLERANCE
