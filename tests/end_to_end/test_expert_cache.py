"""The cache of experts on a GPU that cannot hold them all."""

import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from agreement import PROMPTS, Result, largest_difference, run
from families import Member
from harness import CUDA, GPUS, VULKAN, batch, tandem
from specimens import Specimen

LAYERS, EXPERTS, PICKS = 4, 32, 2


def plan(model: Path, *flags: object) -> Result:
    result: Result = json.loads(tandem("plan", model, "--json", *flags).stdout)
    return result


def squeezed(model: Path, *flags: object) -> tuple[list[object], Result]:
    """Flags with a budget under which the cache holds under half of its experts, and their plan."""
    budget = plan(model, *flags)["devices"][0]["weight_bytes"]
    while True:
        limited = [*flags, "--device-memory", budget]
        planned = plan(model, *limited)
        assert planned["devices"][-1]["layers"] == 0
        if planned["expert_cache"] and 0.1 < planned["expert_cache"]["cached_share"] < 0.5:
            return limited, planned
        budget = budget * 9 // 10


def write_skewed(folder: Path) -> np.ndarray:
    """Gives the experts that each token picks in each layer, which follow Zipf's law.

    The embedding starts with a score for each expert. No layer adds to those columns, and each
    router only shuffles them, so the picks depend on nothing but the token.
    """
    model = Member(
        "qwen3-moe",
        num_hidden_layers=LAYERS,
        num_experts=EXPERTS,
        num_experts_per_tok=PICKS,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
    )
    rng, weights = np.random.default_rng(2), model.weights
    embedding = weights["model.embed_tokens.weight"]
    scores = rng.gumbel(size=(len(embedding), EXPERTS)) - np.log(np.arange(1, EXPERTS + 1))
    embedding[:, :EXPERTS] = scores / 10
    for name, values in weights.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            values[:EXPERTS] = 0
    picks = []
    for layer in range(LAYERS):
        order = rng.permutation(EXPERTS)
        weights[f"model.layers.{layer}.post_attention_layernorm.weight"][:] = 1
        weights[f"model.layers.{layer}.mlp.gate.weight"][:] = np.eye(embedding.shape[1])[order]
        picks.append(np.argsort(-scores[:, order])[:, :PICKS])
    model.write_folder(folder)
    return np.stack(picks)


def ideal_hits(picks: np.ndarray, seats: int) -> int:
    """Of one layer's picks, a row for each token. The first is the prompt's, and does not count."""
    latest: list[int] = list(picks[0])
    hits = 0
    for row in picks[1:]:
        hits += len(set(row) & set(latest[-seats:]))
        latest = [expert for expert in latest if expert not in row] + list(row)
    return hits


@pytest.mark.parametrize("device", [VULKAN, CUDA])
def test_it_hits_as_an_ideal_cache_of_the_latest_experts(tmp_path: Path, device: list[str]) -> None:
    folder = tmp_path / "model"
    picks = write_skewed(folder)
    flags, planned = squeezed(folder, *device, "--schedule", "device-only", "--max-running", 1)
    request = {"prompt": [5], "max_tokens": 100, "temperature": 50, "seed": 1, "ignore_eos": True}
    [result], stats = batch(folder, [request], *flags, "--draft", "none")

    tokens, cache = [5, *result["tokens"][:-1]], planned["expert_cache"]
    seats = map(len, np.array_split(np.arange(cache["experts"]), cache["layers"]))
    hits = sum(ideal_hits(picks[layer][tokens], count) for layer, count in enumerate(seats))
    ideal = hits / (cache["layers"] * PICKS * (len(tokens) - 1))
    assert ideal > cache["cached_share"] + 0.1, "a fixed choice of experts would pass"
    assert stats["expert_hit_share"] == pytest.approx(ideal, abs=0.05)
    assert stats["device_bytes_peak"] == planned["device_bytes"] <= flags[-1]


MIXTURES = {
    "biases": lambda: Specimen("gpt-oss", num_local_experts=48),
    "shared-expert": lambda: Specimen("qwen35-moe", num_experts=32),
    "beside-dense": lambda: Specimen("gemma4-moe", num_experts=48),
    "groups": lambda: Specimen("glm4-moe", n_routed_experts=48),
}


def mixtures_on_gpus() -> Iterator[Any]:
    """Those without the mark `exhaustive` give Vulkan every mixture, and the others one each."""
    for mixture, gpu in product(MIXTURES, GPUS):
        is_usual = gpu == "vulkan" or (mixture, gpu) in (("biases", "cuda"), ("groups", "opencl"))
        marks = [getattr(pytest.mark, gpu)] + [pytest.mark.exhaustive] * (not is_usual)
        yield pytest.param(mixture, ["--device", gpu], id=f"{mixture}-{gpu}", marks=marks)


@pytest.mark.parametrize(("mixture", "device"), list(mixtures_on_gpus()))
def test_the_text_is_that_of_the_device_alone(
    tmp_path: Path, mixture: str, device: list[str]
) -> None:
    folder = MIXTURES[mixture]().write_folder(tmp_path / "model")
    alone = [*device, "--schedule", "device-only", "--max-running", 2]
    wanted, stats = run(folder, *alone, prompts=PROMPTS[3:])
    assert stats["expert_hit_share"] is None

    results, stats = run(folder, *squeezed(folder, *alone)[0], prompts=PROMPTS[3:])
    assert 0 < stats["expert_hit_share"] < 1
    assert largest_difference(results, wanted) < 0.02
