"""Files that a release wrote, in tests/released/, open in every later version.

The expected figures are those that the release itself prints.
"""

import json

import pytest
from harness import ROOT, batch, tandem

# By commit 8dab982, on lavapipe, for stories260K. The babbler has that model's shape.
PROFILE_V1 = ROOT / "tests" / "released" / "profile-v1.json"
HYBRID = ["--device", "vulkan", "--device-kv-tokens", 64, "--profile", PROFILE_V1]


@pytest.mark.vulkan
def test_a_profile_of_version_1_steers_a_run(babbler):
    before = PROFILE_V1.read_bytes()
    requests = [{"prompt": [300 + n] * 20, "max_tokens": 12} for n in range(4)]
    results, stats = batch(babbler, requests, *HYBRID)
    assert [len(result["tokens"]) for result in results] == [12] * 4
    assert stats["prediction_error"] >= 0
    assert PROFILE_V1.read_bytes() == before


@pytest.mark.vulkan
def test_a_profile_of_version_1_gives_a_plan_its_prediction(babbler):
    predicted = json.loads(tandem("plan", babbler, "--json", *HYBRID).stdout)["predicted"]
    assert predicted["decode_tokens_per_s"] == pytest.approx(13.03, rel=0.05)


def test_a_profile_of_version_1_sets_the_pace_of_a_simulation(babbler):
    workload = ["--workload", "40:20", "--requests", 50, "--device-kv-tokens", 256]
    workload += ["--schedule", "device-only", "--max-token-gap", "none"]  # as the release ran it
    done = tandem("simulate", "--model", babbler, "--profile", PROFILE_V1, *workload, "--json")
    assert json.loads(done.stdout)["tokens_per_s"] == pytest.approx(5.99, rel=0.05)
