"""Real models' shapes on imagined cards. The bounds are worked out here from the cards' rates."""

import json
import subprocess
import sys

import pytest
from harness import ROOT, tandem


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hollow")
    subprocess.run(
        [sys.executable, "-B", ROOT / "tools/bench/hollow_models.py", folder], check=True
    )
    return folder


def plan(model, profile, context):
    flags = ["--profile", profile, "--context", context, "--json"]
    return json.loads(tandem("plan", model, *flags).stdout)


def test_a_prompt_that_outgrows_the_card_takes_little_more_than_its_arithmetic(models):
    """Llama-3.1-8B has 6.98 billion weights in its layers, and 128 KiB of KV for a token."""
    prompt, planned = 60000, plan(models / "Llama-3.1-8B.gguf", "8g", 60200)
    arithmetic_s = (2 * 6.98e9 * prompt + 4 * 4096 * 32 * prompt**2 / 2) / 30e12
    assert planned["longest"]["prompt_tokens"] == prompt
    assert 1 < planned["longest"]["first_token_s"] / arithmetic_s < 1.15

    reading_s = (prompt - planned["device_kv_tokens"]) * 2**17 / 50e9 + 4.62e9 / 230e9
    assert 0.85 < planned["longest"]["decode_tokens_per_s"] * reading_s < 1


def test_the_kv_of_a_long_text_stays_on_the_card_before_the_experts(models):
    """From the host, that KV alone would allow 8.5 tokens/s."""
    planned = plan(models / "Qwen3-30B-A3B.gguf", "12g", 60200)
    assert planned["device_kv_tokens"] >= 60200
    assert planned["longest"]["decode_tokens_per_s"] > 20


def test_a_real_device_has_no_simulated_request(babbler):
    assert (
        json.loads(tandem("plan", babbler, "--device", "cpu", "--json").stdout)["longest"] is None
    )
