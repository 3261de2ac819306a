"""The plans for published models of specimens.py's families. The files have the real headers, and
holes for the weights."""

import json
import math
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from converter import convert
from families import Settings
from harness import refusal, skip, tandem
from specimens import FULL, LINEAR, SLIDING, Specimen


class Hollow(Specimen):
    """Its matrices take no memory, and its folder says that they are BF16."""

    def draw(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> None:
        is_vector = len(shape) == 1
        self.weights[name] = np.ones(shape) if is_vector else np.broadcast_to(1.0, shape)

    def add(self, name: str, *shape: int, bias: bool = False) -> None:
        self.draw(f"{name}.weight", *shape)
        if bias:
            self.draw(f"{name}.bias", shape[0])

    def write_folder(self, folder: Path, shards: int = 1) -> Path:
        weights, self.weights = self.weights, {}
        super().write_folder(folder)
        entries, end = {}, 0
        for name, values in weights.items():
            offsets = [end, end := end + 2 * values.size]
            entries[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
        header = json.dumps(entries).encode()
        with (folder / "model.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            file.truncate(file.tell() + end)
        return folder


@dataclass
class Published:
    family: str
    billions: float  # of the text model's parameters
    sizes: tuple[int, ...]  # as SIZES lists them
    others: Settings
    token_floats: dict[int, int]  # K and V of one token in all the layers, by their window
    state_floats: int = 0  # of one request


SIZES = (
    *("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads"),
    *("head_dim", "vocab_size"),
)
DELTA_NET = {"linear_num_key_heads": 16, "linear_num_value_heads": 32}
DELTA_NET |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
DELTA_STATE = 32 * 128 * 128 + 3 * (2 * 16 + 32) * 128
QWEN_LAYERS = [LINEAR] * 3 + [FULL]
QWEN_EXPERTS = {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512}
GEMMA = {"global_head_dim": 512, "sliding_window": 1024}
GEMMA_LAYERS = [SLIDING] * 5 + [FULL]

MODELS = {
    "Qwen3.5-9B": Published(
        "qwen35",
        8.95,
        (32, 4096, 16, 4, 256, 248320),
        {**DELTA_NET, "intermediate_size": 12288, "layer_types": QWEN_LAYERS * 8},
        {0: 8 * 2 * 4 * 256},
        24 * DELTA_STATE,
    ),
    "Qwen3.5-35B-A3B": Published(
        "qwen35-moe",
        34.66,
        (40, 2048, 16, 2, 256, 248320),
        {**DELTA_NET, **QWEN_EXPERTS, "num_experts": 256, "layer_types": QWEN_LAYERS * 10},
        {0: 10 * 2 * 2 * 256},
        30 * DELTA_STATE,
    ),
    "Qwen3-Next-80B-A3B": Published(
        "qwen3-next",
        79.67,
        (48, 2048, 16, 2, 256, 151936),
        {**DELTA_NET, **QWEN_EXPERTS, "num_experts": 512, "full_attention_interval": 4},
        {0: 12 * 2 * 2 * 256},
        36 * DELTA_STATE,
    ),
    "gemma-4-31B": Published(
        "gemma4",
        30.70,
        (60, 5376, 32, 16, 256, 262144),
        GEMMA
        | {"intermediate_size": 21504, "num_global_key_value_heads": 4}
        | {"layer_types": GEMMA_LAYERS * 10},
        {0: 10 * 2 * 4 * 512, 1024: 50 * 2 * 16 * 256},
    ),
    "gemma-4-E2B": Published(
        "gemma4-small",
        4.63,
        (35, 1536, 8, 1, 256, 262144),
        GEMMA
        | {"intermediate_size": 6144, "sliding_window": 512, "num_kv_shared_layers": 20}
        | {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144}
        | {"layer_types": GEMMA_LAYERS[1:] * 7},
        {0: 3 * 2 * 512, 512: 12 * 2 * 256},
    ),
    "gemma-4-26B-A4B": Published(
        "gemma4-moe",
        25.23,
        (30, 2816, 16, 8, 256, 262144),
        GEMMA
        | {"intermediate_size": 2112, "num_global_key_value_heads": 2}
        | {"num_experts": 128, "moe_intermediate_size": 704, "layer_types": GEMMA_LAYERS * 5},
        {0: 5 * 2 * 2 * 512, 1024: 25 * 2 * 8 * 256},
    ),
    "gpt-oss-20b": Published(
        "gpt-oss",
        20.91,
        (24, 2880, 64, 8, 64, 201088),
        {"intermediate_size": 2880, "num_local_experts": 32, "sliding_window": 128}
        | {"layer_types": [SLIDING, FULL] * 12},
        {0: 12 * 2 * 8 * 64, 128: 12 * 2 * 8 * 64},
    ),
    "LFM2-1.2B": Published(
        "lfm2",
        1.17,
        (16, 2048, 32, 8, 64, 65536),
        {"block_ff_dim": 12288, "block_multiple_of": 256}
        | {"layer_types": [FULL if n in (2, 5, 8, 10, 12, 14) else "conv" for n in range(16)]},
        {0: 6 * 2 * 8 * 64},
        10 * 2 * 2048,
    ),
    "Ministral-3-8B": Published(
        "ministral3",
        8.49,
        (34, 4096, 32, 8, 128, 131072),
        {"intermediate_size": 14336},
        {0: 34 * 2 * 8 * 128},
    ),
    "GLM-4.5-Air": Published(
        "glm4-moe",
        106.85,
        (46, 4096, 96, 8, 128, 151552),
        {"intermediate_size": 10944, "n_routed_experts": 128, "moe_intermediate_size": 1408}
        | {"n_shared_experts": 1, "use_qk_norm": False, "n_group": 1, "topk_group": 1},
        {0: 46 * 2 * 8 * 128},
    ),
    "SmolLM3-3B": Published(
        "smollm3",
        3.075,
        (36, 2048, 16, 4, 128, 128256),
        {"intermediate_size": 11008, "no_rope_layers": [1, 1, 1, 0] * 9},
        {0: 36 * 2 * 4 * 128},
    ),
    "granite-3.3-8b": Published(
        "granite",
        8.17,
        (40, 4096, 32, 8, 128, 49159),
        {"intermediate_size": 12800},
        {0: 40 * 2 * 8 * 128},
    ),
}
FLAGS = ["--device", "cpu", "--device-kv-tokens", 32768]


def write_model(name: str, folder: Path) -> Path:
    model = MODELS[name]
    settings = dict(zip(SIZES, model.sizes, strict=True)) | model.others
    return Hollow(model.family, max_position_embeddings=32768, **settings).write_folder(folder)


@pytest.fixture
def large_machine(tmp_path: Path) -> list[object]:
    """A wrapper under which a command sees a terabyte of free RAM. A plan takes none of it."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        skip("user namespaces are not allowed")
    (tmp_path / "meminfo").write_text(f"MemAvailable: {2**30} kB\n")
    script = 'mount --bind "$0" /proc/meminfo && mount -t tmpfs none /sys/fs/cgroup && exec "$@"'
    return ["unshare", "-rm", "sh", "-c", script, tmp_path / "meminfo"]


def sources() -> Iterator[Any]:
    for name in MODELS:
        is_sampled = name in ("Qwen3.5-35B-A3B", "gemma-4-E2B", "gpt-oss-20b", "LFM2-1.2B")
        marks = [pytest.mark.slow] if is_sampled else [pytest.mark.slow, pytest.mark.exhaustive]
        yield name, "folder"
        yield pytest.param(name, "gguf", marks=marks)


@pytest.mark.parametrize(("name", "source"), list(sources()))
def test_plan(tmp_path: Path, large_machine: list[object], name: str, source: str) -> None:
    model, path = MODELS[name], write_model(name, tmp_path / "model")
    if source == "gguf":
        path = convert(path, hollow=True)
    plan = json.loads(tandem("plan", path, "--json", *FLAGS, wrapper=large_machine).stdout)
    (cpu,) = plan["devices"]
    assert math.isclose(cpu["weight_bytes"], 2e9 * model.billions, rel_tol=0.004)
    tokens = {group["window"]: group["device_kv_tokens"] for group in plan["layer_groups"]}
    assert tokens[0] == 32768
    assert tokens.keys() == model.token_floats.keys()
    assert cpu["kv_bytes"] == sum(2 * n * tokens[w] for w, n in model.token_floats.items())
    states = plan["states"] or {"bytes_each": 0, "on_device": 0}
    assert states["bytes_each"] == 4 * model.state_floats
    assert cpu["state_bytes"] == states["bytes_each"] * states["on_device"]

    if source == "gguf":  # and now with a damaged width
        with path.open("r+b") as file:
            key = b".embedding_length"
            file.seek(file.read(1 << 16).index(key + b"\4\0\0\0") + len(key) + 4)
            file.write(struct.pack("<I", model.sizes[1] + 256))
        message = refusal("plan", path, *FLAGS)
        assert str(path) in message
        assert '.embedding_length" gives' in message
