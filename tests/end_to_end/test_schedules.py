"""Every schedule against `device-only` on the same GPU. tests/exec/schedules_test.c also changes
the schedule and cancels requests under way."""

import functools
from collections.abc import Callable
from pathlib import Path

import pytest
from agreement import Result, largest_difference
from harness import batch, data

GPUS = [pytest.param(gpu, marks=getattr(pytest.mark, gpu)) for gpu in ("vulkan", "opencl")]
SCHEDULES = ["split", "pipeline", "stride:4", "overlap", "apex", "auto"]
TOLERANCE = 0.02


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("schedule", ["auto", "apex"])
def test_a_profile_steers_and_the_text_stays(stories: Path, gpu: str, schedule: str) -> None:
    story = data("models/stories260K.greedy.txt").read_text()
    prompts = [story[: story.index(" ", at)] for at in (20, 40, 50, 170)]
    requests = [{"prompt": prompt, "max_tokens": 8} for prompt in prompts]
    flags = ["--device", gpu, "--schedule", schedule, "--device-kv-tokens", 48]
    results, stats = batch(stories, requests, *flags)
    assert all(story.startswith(p + r["text"]) for p, r in zip(prompts, results, strict=True))
    assert stats["host_attention_share"] > 0
    assert stats["prediction_error"] >= 0


@functools.cache
def smollm_batch(model: Path, gpu: str, *flags: object) -> tuple[list[Result], Result]:
    """Each request takes a second page with its second token."""
    prompts = [[504 + n, *range(1000 + 50 * n, 1014 + 50 * n)] for n in range(3)]
    requests = [{"prompt": prompt, "max_tokens": 4, "logprobs": 20} for prompt in prompts]
    return batch(model, requests, "--ignore-eos", "--device", gpu, *flags)


@pytest.mark.slow
@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(
    "schedule",
    [s if s == "pipeline" else pytest.param(s, marks=pytest.mark.exhaustive) for s in SCHEDULES],
)
def test_smollm2(
    smollm: Path, gpu: str, schedule: str, record_property: Callable[[str, object], None]
) -> None:
    wanted, _ = smollm_batch(smollm, gpu, "--schedule", "device-only")
    pool = 16 if schedule == "auto" else 32
    results, stats = smollm_batch(smollm, gpu, "--schedule", schedule, "--device-kv-tokens", pool)
    worst = largest_difference(results, wanted)
    record_property("largest_difference", worst)
    record_property("steps", stats["steps"])
    assert worst < TOLERANCE
    assert stats["host_attention_share"] > 0
