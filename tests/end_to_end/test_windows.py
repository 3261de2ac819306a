"""Layers with a sliding window give back the pages behind it."""

from pathlib import Path

import pytest
from agreement import Result
from families import Member
from harness import CPU, VULKAN, batch

WINDOW, LENGTH, PAGE_TOKENS = 21, 160, 16


def generate(model: Path, count: int, length: int, *flags: object) -> tuple[list[Result], Result]:
    requests = [{"prompt": [3 + n], "max_tokens": length - 1} for n in range(count)]
    return batch(model, requests, "--ignore-eos", *flags)


@pytest.mark.parametrize(("family", "full_layers"), [("mistral", 0), ("qwen3", 1), ("gemma3", 1)])
def test_only_layers_without_a_window_grow(tmp_path: Path, family: str, full_layers: int) -> None:
    """The CPU's pool is committed as it is used, so its peak counts the pages held at once."""
    model = Member(family)
    folder = model.write_folder(tmp_path / "model")
    short, long = (
        generate(folder, 1, length, "--device", "cpu")[1]["device_bytes_peak"]
        for length in (LENGTH // 2, LENGTH)
    )
    token_bytes = 2 * model.config["num_key_value_heads"] * model.head_dim * 2
    assert long - short == full_layers * LENGTH // 2 * token_bytes


@pytest.mark.parametrize("device", [CPU, VULKAN])
def test_requests_share_a_pool_that_could_not_hold_them_whole(
    tmp_path: Path, device: list[str]
) -> None:
    flags = [*device, "--schedule", "device-only", "--device-kv-tokens", 4 * 4 * PAGE_TOKENS]
    flags += ["--draft", "none"]  # so that all four grow together
    sliding, full = (
        Member("mistral", sliding_window=window).write_folder(tmp_path / str(window))
        for window in (WINDOW, None)
    )
    results, stats = generate(sliding, 4, LENGTH // 2, *flags)
    assert results == generate(sliding, 4, LENGTH // 2, *device)[0]
    assert stats["preemptions"] == 0
    assert generate(full, 4, LENGTH // 2, *flags)[1]["preemptions"] > 0
