"""A model's files may name tokens that it must never write, as Gemma 4 12B's do."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from agreement import PROMPTS, Result
from families import Member
from harness import GPUS, batch
from specimens import Specimen
from test_configs import setting, why

GGUF_KEY = "tokenizer.ggml.suppress_tokens"
BEYOND_THE_VOCABULARY = 2**31 - 1
EXHAUSTIVE_GPUS = [
    pytest.param(gpu, marks=[getattr(pytest.mark, gpu), pytest.mark.exhaustive]) for gpu in GPUS
]


def reply(model: Path, device: str = "cpu", **options: Any) -> Result:
    request = {"prompt": PROMPTS[3], "max_tokens": 4, "ignore_eos": True, **options}
    return batch(model, [request], "--device", device)[0][0]


def suppress(folder: Path, tokens: Any) -> Path:
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": tokens}))
    return folder


@pytest.mark.parametrize("device", ["cpu", *EXHAUSTIVE_GPUS])
def test_a_tied_output_with_capped_logits(tmp_path: Path, device: str) -> None:
    folder = Specimen("gemma4").write_folder(tmp_path / "model")
    tokens = [token for token, _ in reply(folder, logprobs=3)["logprobs"][0]]
    want = reply(folder, logit_bias=dict.fromkeys(tokens, -100))
    got = reply(suppress(folder, [*tokens, BEYOND_THE_VOCABULARY]), device)
    assert got["tokens"] == want["tokens"]
    assert not set(got["tokens"]) & set(tokens)


@pytest.mark.parametrize("family", ["llama2", "llama3"], ids=["untied", "tied"])
def test_the_other_tokens_of_a_gguf_share_its_probability(tmp_path: Path, family: str) -> None:
    model, path = Member(family), tmp_path / "model.gguf"
    (best, logprob), *others = reply(model.convert(path), logprobs=6)["logprobs"][0]
    model.convert(path, change=setting(GGUF_KEY, [best, -1, BEYOND_THE_VOCABULARY]))
    want = [[token, value - np.log1p(-np.exp(logprob))] for token, value in others]
    assert np.allclose(reply(path, logprobs=5)["logprobs"][0], want, rtol=0, atol=1e-4)


@pytest.mark.parametrize("tokens", [7, ["7"], [0.5], [7] * 4097], ids=lambda one: str(one)[:6])
def test_a_list_at_fault_is_named(tmp_path: Path, tokens: Any) -> None:
    model = Member("llama3")
    folder = suppress(model.write_folder(tmp_path / "model"), tokens)
    assert f'{folder / "generation_config.json"}: "suppress_tokens" must' in why(folder)
    path = model.convert(tmp_path / "model.gguf", change=setting(GGUF_KEY, tokens))
    assert f'{path}: "{GGUF_KEY}" must' in why(path)
