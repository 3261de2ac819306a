"""LongRoPE: short factors while a text is within the original context of 48, and long ones for the
whole text from then on. tests/sched/invariants_test.c has the same in random worlds."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from agreement import F32_TOLERANCE, PROMPTS, difference, run
from families import Member
from harness import batch
from serving import COMPLETIONS, Server
from test_families import EACH_GPU, SCHEDULES, load

TEXT = PROMPTS[0]

# Eight tokens follow each. The last of them is the last that the short factors give, or the first
# from the long ones; the change comes in the middle, or after the first token; all is long.
AROUND = [TEXT[:length] for length in (41, 42, 45, 48, 49)]


@pytest.fixture(scope="module")
def phi(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return Member("phi4").write_folder(tmp_path_factory.mktemp("phi") / "model")


def request(prompt: list[int], max_tokens: int, **options: Any) -> dict[str, Any]:
    return {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, **options}


def test_max_tokens_only_cuts_a_text_short(phi: Path) -> None:
    requests = [request(TEXT[:40], limit, logprobs=3) for limit in (60, 1, 8, 9, 10, 11)]
    (whole, *parts), _ = batch(phi, requests, "--device", "cpu")
    for part in parts:
        assert part["logprobs"] == whole["logprobs"][: len(part["tokens"])]


def test_short_and_long_texts_share_pages_only_among_themselves(phi: Path) -> None:
    """They start in order, since no prompt of under 64 tokens is passed."""
    requests = [request(TEXT[:length], 8, logprobs=3) for length in (36, 63, 37, 45, 60)]
    flags = ["--device", "cpu", "--device-kv-tokens", 256]
    alone = [batch(phi, [one], *flags)[0][0]["logprobs"] for one in requests]
    results, stats = batch(phi, requests, *flags, "--max-running", 1)
    assert [result["logprobs"] for result in results] == alone
    assert stats["reused_prompt_tokens"] == 32 + 32 + 48


def test_a_preempted_text_is_the_same(phi: Path) -> None:
    requests = [request(TEXT[start : start + 20], 60) for start in range(6)]
    alone = [batch(phi, [one], "--device", "cpu")[0][0]["tokens"] for one in requests]
    results, stats = batch(phi, requests, "--device", "cpu", "--device-kv-tokens", 160)
    assert [result["tokens"] for result in results] == alone
    assert stats["preemptions"] > 0


@pytest.fixture(scope="module")
def model(phi: Path) -> Any:
    return load(phi)


@pytest.fixture(scope="module")
def generated(model: Any) -> dict[tuple[int, ...], Any]:
    """For each prompt, what `generate` gives with its own cache."""
    import torch

    options = {"do_sample": False, "max_new_tokens": 8, "eos_token_id": None}
    return {
        tuple(prompt): model.generate(
            torch.tensor([prompt]), output_logits=True, return_dict_in_generate=True, **options
        )
        for prompt in AROUND
    }


def assert_as_generated(phi: Path, generated: dict[tuple[int, ...], Any], *flags: object) -> None:
    def reference(prompt: list[int], tokens: list[int]) -> list[dict[int, float]]:
        output = generated[tuple(prompt)]
        assert tokens == output.sequences[0, len(prompt) :].tolist()
        tops = [logits[0].log_softmax(-1).topk(10) for logits in output.logits]
        return [dict(zip(t.indices.tolist(), t.values.tolist(), strict=True)) for t in tops]

    assert difference(reference, run(phi, *flags, prompts=AROUND)[0], AROUND) < F32_TOLERANCE

    # Without log-probabilities the device draws the tokens, and steps are queued ahead.
    results, _ = batch(phi, [request(prompt, 8) for prompt in AROUND], *flags)
    for prompt, result in zip(AROUND, results, strict=True):
        reference(prompt, result["tokens"])


@pytest.mark.slow
def test_texts_are_those_of_transformers(phi: Path, generated: Any) -> None:
    assert_as_generated(phi, generated, "--device", "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("device", EACH_GPU[:1])
def test_every_schedule(phi: Path, generated: Any, device: str, schedule: str) -> None:
    flags = ["--device", device, "--schedule", schedule, "--device-kv-tokens", 96]
    assert_as_generated(phi, generated, *flags)


@pytest.mark.slow
def test_a_prompt_is_scored_by_its_own_length(phi: Path, model: Any) -> None:
    import torch

    with Server(phi, "--device", "cpu") as server:
        for prompt in (TEXT[:48], TEXT[:49], TEXT[:45]):
            body = {"model": "m", "echo": True, "logprobs": 1, **request(prompt, 8)}
            got = server.ask(COMPLETIONS, body).json()["choices"][0]["logprobs"]["token_logprobs"]
            with torch.no_grad():
                logprobs = model(torch.tensor([prompt])).logits[0].log_softmax(-1)
            want = logprobs[range(len(prompt) - 1), prompt[1:]].numpy()
            assert np.abs(got[1 : len(prompt)] - want).mean() < F32_TOLERANCE
