"""One batch of prompts, and how far Tandem's log-probabilities for it are from a reference's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import batch

Result = dict[str, Any]

# For a prompt and the tokens that follow it, the likeliest candidates for each of those.
Reference = Callable[[list[int], list[int]], list[dict[int, float]]]

CANDIDATES = 10
NEW_TOKENS = 8

# Against a window of 21 and an original context of 48: far past both; past the second only while
# decoding; past the first only, in prefill and while decoding; and within both.
PROMPTS = [np.random.default_rng(n).integers(3, 270, n).tolist() for n in (100, 45, 33, 17, 3)]

# Dropping any feature of a model must cost more than TOLERANCE. With f32 weights nothing is rounded
# but keys and values, so the tests ask for a tenth of it.
TOLERANCE = 0.03
F32_TOLERANCE = 0.003


def run(
    model: Path, *flags: object, prompts: list[list[int]] = PROMPTS
) -> tuple[list[Result], Result]:
    """The results, and the statistics."""
    options = {"max_tokens": NEW_TOKENS, "logprobs": 256, "ignore_eos": True}
    return batch(model, [{"prompt": prompt, **options} for prompt in prompts], *flags)


def difference(
    reference: Reference, results: list[Result], prompts: list[list[int]] = PROMPTS
) -> float:
    """The mean over a request's positions and the reference's candidates, for the worst request."""
    means = []
    for prompt, result in zip(prompts, results, strict=True):
        wanted = reference(prompt, result["tokens"])
        assert [len(candidates) for candidates in wanted] == [CANDIDATES] * NEW_TOKENS
        differences = []
        for listed, candidates in zip(result["logprobs"], wanted, strict=True):
            got, least = dict(listed), listed[-1][1]
            differences += [abs(got.get(token, least) - candidates[token]) for token in candidates]
        means.append(np.mean(differences))
    return float(np.max(means))


def largest_difference(results: list[Result], wanted: list[Result]) -> float:
    """Between two of Tandem's own runs, which must have chosen the same tokens."""
    assert [r["tokens"] for r in results] == [r["tokens"] for r in wanted]
    return max(
        float(abs(dict(listed)[token] - value))
        for result, want in zip(results, wanted, strict=True)
        for listed, want_listed in zip(result["logprobs"], want["logprobs"], strict=True)
        for token, value in want_listed[:CANDIDATES]
    )
