"""A long prompt on a GPU that holds only part of the weights, with no flag for it but the budgets.
tests/exec/streaming_test.c counts the bytes on the bus, for more kinds of model."""

import json
from pathlib import Path

import numpy as np
import pytest
from agreement import largest_difference, run
from families import Member
from harness import tandem

MIB = 2**20
PROMPT = np.random.default_rng(1).integers(3, 270, 230).tolist()


@pytest.mark.vulkan
def test_a_long_prompt_streams_within_the_budgets(tmp_path: Path) -> None:
    shape = {"num_hidden_layers": 16, "intermediate_size": 512, "max_position_embeddings": 512}
    folder = Member("llama3", **shape).write_folder(tmp_path / "model")
    budgets = ["--device-memory", 6 * MIB, "--host-memory", 16 * MIB]
    flags = ["--device", "vulkan", "--schedule", "device-only", "--max-running", 1]
    planned = json.loads(tandem("plan", folder, "--json", *flags, *budgets).stdout)
    assert 0 < planned["stream_rows"] <= planned["max_rows"]

    results, stats = run(folder, *flags, *budgets, prompts=[PROMPT])
    wanted, alone = run(folder, "--device", "cpu", prompts=[PROMPT])
    assert largest_difference(results, wanted) < 0.02
    assert alone["streamed_weight_bytes"] == alone["streamed_kv_bytes"] == 0

    layer_bytes = 4 * 64 * (64 + 32 + 32 + 64 + 3 * 512 + 2)
    assert stats["streamed_weight_bytes"] == planned["devices"][-1]["layers"] * layer_bytes
    assert stats["device_bytes_peak"] == planned["device_bytes"] <= 6 * MIB
    assert planned["staging_bytes"] < stats["host_bytes_peak"] <= planned["host_bytes"] <= 16 * MIB
