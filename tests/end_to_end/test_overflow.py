"""Keys and values that f16 cannot hold fail their own request, and q8_0 pages hold them."""

import re
from pathlib import Path

import numpy as np
import pytest
from agreement import F32_TOLERANCE, Result, largest_difference
from families import Member
from gguf import GGMLQuantizationType as Format
from harness import CPU, VULKAN, batch, refusal, split
from tiny import Tiny

SIZES = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 64, "num_attention_heads": 2}
TEXT = np.random.default_rng(1).integers(10, 259, 40).tolist()
INT8_TOLERANCE = 0.12  # as for conformance's models with 8-bit inputs

# Each of these tokens makes one projection of one layer overflow.
TRIGGERS = {3: (0, "k"), 4: (0, "v"), 5: (1, "k"), 6: (1, "v")}

# These take minutes to compile or to emulate, and conformance has the same kernels' cases.
RARE_OPENCL = pytest.param(
    ["--device", "opencl"],
    id="opencl",
    marks=[pytest.mark.opencl, pytest.mark.slow, pytest.mark.exhaustive],
)
SLOW_CUDA = pytest.param(
    ["--device", "cuda"], id="cuda", marks=[pytest.mark.cuda, pytest.mark.slow]
)


def with_triggers(model: Tiny) -> Tiny:
    """A trigger alone has anything in its column of the residual, which meets weights of 30,000."""
    for token, (layer, part) in TRIGGERS.items():
        for name, values in model.weights.items():
            if any(end in name for end in ("o_proj", "down_proj", "w2", "lm_head")):
                values[token] = 0
        model.weights["model.embed_tokens.weight"][:, token] = 0
        model.weights["model.embed_tokens.weight"][token, token] = 100
        model.weights[f"model.layers.{layer}.self_attn.{part}_proj.weight"][5, token] = 30_000
    return model


def run(path: Path, prompts: list[list[int]], *flags: object) -> tuple[list[Result], Result]:
    requests = [{"prompt": prompt, "max_tokens": 3, "logprobs": 256} for prompt in prompts]
    return batch(path, requests, "--ignore-eos", *flags, status=None)


def assert_overflowed(result: Result) -> None:
    assert re.search(r"exceeds the 65,504 that an f16 KV .*--kv-type to q8_0", result["error"])
    assert not result.get("tokens")


@pytest.mark.parametrize("device", [CPU, VULKAN, split(32), RARE_OPENCL, SLOW_CUDA])
def test_only_the_request_that_overflows_fails(tmp_path: Path, device: list[str]) -> None:
    model = with_triggers(Tiny(**SIZES, num_key_value_heads=1))
    path = model.write_gguf(tmp_path / "model.gguf", Format.Q8_0)
    draws = [{}, {"temperature": 1}, {"temperature": 1, "top_k": 5}, {"repetition_penalty": 2}]
    spoilt = [
        {"prompt": [*TEXT[:at], token, *TEXT[at:20]], "max_tokens": 3, **draws[(token + n) % 4]}
        for token in TRIGGERS
        for n, at in enumerate((0, 17, 20))
    ]
    clean = [{"prompt": TEXT[n:], "max_tokens": 3, "logprobs": 256} for n in (20, 30, 37)]

    # With few running at once, the later clean ones get pages that were spoilt.
    requests = [clean[0], *spoilt[:6], clean[1], *spoilt[6:], clean[2]]
    results, _ = batch(path, requests, *device, "--ignore-eos", "--max-running", 4, status=1)
    for result in results[1:7] + results[8:-1]:
        assert_overflowed(result)
    wanted, _ = batch(path, clean, "--device", "cpu", "--ignore-eos")
    assert largest_difference(results[::7], wanted) <= (0 if "cpu" in device else INT8_TOLERANCE)


@pytest.mark.parametrize("family", ["llama3", "mixtral"])
def test_the_text_before_an_overflow_may_be_shared(tmp_path: Path, family: str) -> None:
    """The short prompt shifts the rows, so that the trigger is attended to together with the last
    tokens of the page before it."""
    model = Member(family, sliding_window=None, tie_word_embeddings=False)
    path = with_triggers(model).write_folder(tmp_path / "model")
    flags = ["--device", "cpu", "--threads", 1, "--max-running", 2]
    spoilt = [*TEXT[:32], 4, *TEXT[32:]]
    (_, first, clean, again), stats = run(path, [TEXT[-3:], spoilt, TEXT, spoilt], *flags)
    assert_overflowed(first)
    assert_overflowed(again)
    assert stats["reused_prompt_tokens"] == 2 * 32
    assert clean["logprobs"] == run(path, [TEXT], *flags)[0][0]["logprobs"]


def test_an_overflow_in_a_reply_ends_it(tmp_path: Path) -> None:
    path = with_triggers(Tiny(**SIZES)).write_gguf(tmp_path / "model.gguf")
    request = {"prompt": TEXT, "max_tokens": 3, "logit_bias": {"6": 100}}
    (result,), _ = batch(path, [request], "--device", "cpu", status=1)
    assert f"position {len(TEXT) + 1} is not a number" in result["error"]


@pytest.mark.parametrize("device", [CPU, SLOW_CUDA])
def test_q8_0_pages_hold_them(tmp_path: Path, device: list[str]) -> None:
    """Powers of two that cancel leave the model's function as it was."""
    model = Tiny(**SIZES, num_key_value_heads=1)
    plain = model.write_folder(tmp_path / "plain")
    for name, values in model.weights.items():
        if "k_proj" in name or "v_proj" in name:
            values *= 2**20
        elif "q_proj" in name or "o_proj" in name:
            values /= 2**20
    scaled = model.write_folder(tmp_path / "scaled")
    got, want = (run(path, [TEXT], *device, "--kv-type", "q8_0")[0] for path in (scaled, plain))
    assert largest_difference(got, want) <= F32_TOLERANCE


@pytest.mark.parametrize(("target", "weight"), [("q8_0", 1e7), ("q4_0", 6e5), ("q8_0", np.inf)])
def test_quantize_refuses_what_it_cannot_hold(tmp_path: Path, target: str, weight: float) -> None:
    model, name = Tiny(**SIZES), "model.layers.1.self_attn.v_proj.weight"
    model.weights[name][17, 40] = weight
    folder = model.write_folder(tmp_path / "model")
    message = refusal("run", folder, "--raw", "-p", "a", "--device", "cpu", "--quantize", target)
    assert f"{name} has a weight that {target.upper()} cannot hold" in message
    assert "leave out --quantize" in message
