"""`tandem plan`, and models that are spread over devices."""

import json
import subprocess
from pathlib import Path

import pytest
from agreement import F32_TOLERANCE, PROMPTS, Result, largest_difference, run
from families import Member
from harness import BUILD, batch, refusal, tandem
from specimens import Specimen

pytestmark = pytest.mark.vulkan

FEW = PROMPTS[1::2]


def plan(model: Path, *flags: object) -> Result:
    result: Result = json.loads(tandem("plan", model, "--json", *flags).stdout)
    return result


@pytest.mark.parametrize(
    "flags",
    [
        ["--device", "vulkan", "--device-memory", "3M"],
        ["--device", "vulkan", "--device-memory", "1M", "--kv-type", "q8_0"],
        pytest.param(["--device", "opencl,vulkan,cpu"], marks=pytest.mark.opencl),
    ],
    ids=["whole", "short", "list"],
)
def test_a_run_takes_what_was_planned(babbler: Path, flags: list[str]) -> None:
    flags = [*flags, "--schedule", "device-only", "--max-running", "8"]
    planned = plan(babbler, *flags)
    requests = [{"prompt": "Once upon a time", "max_tokens": 6}]
    results, stats = batch(babbler, requests, *flags)
    assert results == batch(babbler, requests, "--device", "cpu")[0]
    assert (stats["device"], stats["device_bytes_peak"]) == (
        planned["device"],
        planned["device_bytes"],
    )
    assert sum(device["layers"] for device in planned["devices"]) == 5
    assert all(device["layers"] for device in planned["devices"][:-1])


def test_a_plan_says_why(babbler: Path) -> None:
    done = tandem("plan", babbler, "--device", "vulkan", "--device-memory", "1M")
    assert "because    the weights do not fit" in done.stdout
    assert "the CPU runs the embedding, layer" in done.stderr
    assert "holds every request" in plan(babbler, "--device", "vulkan")["why"]["host_pool"]


def test_a_plan_counts_states(tmp_path: Path) -> None:
    folder = Specimen("qwen35").write_folder(tmp_path / "model")
    flags = ["--device", "vulkan", "--schedule", "device-only", "--max-running", 2]
    planned = plan(folder, *flags)
    each = 3 * 4 * (6 * 16 * 8 + 3 * (2 * 2 * 16 + 6 * 8))  # the delta rule's, and three taps
    assert planned["states"] == {"layers": 3, "bytes_each": each, "on_device": 11, "on_host": 0}
    assert planned["devices"][0]["state_bytes"] == pytest.approx(11 * each, abs=3 * 256)
    assert "States       12.9 KiB each; 11 on the device" in tandem("plan", folder, *flags).stdout


def test_layers_that_share_their_kv_stay_together(tmp_path: Path) -> None:
    folder = Specimen("gemma4-small", num_kv_shared_layers=4).write_folder(tmp_path / "model")
    planned = plan(folder, "--device", "vulkan")
    assert (planned["device"], planned["states"]) == ("vulkan:0", None)
    assert planned["devices"][-1]["runs"] == "the per-layer embeddings"
    assert "from 0 on share their KV" in refusal("plan", folder, "--device", "vulkan,cpu", status=2)


def test_a_plan_reads_no_weights(tmp_path: Path) -> None:
    """With weights of 13 MiB, the process reads under 1 MiB more than it does to start."""
    folder = Member("llama3", vocab_size=50000).write_folder(tmp_path / "model")
    counted = ["sh", "-c", '"$@" >/dev/null; grep rchar /proc/$$/io', "sh"]
    read = [
        int(tandem(*args, wrapper=counted).stdout.split()[1])
        for args in (
            ["--version"],
            ["plan", folder, "--device", "cpu"],
            ["run", folder, "--device", "cpu", "-p", "a", "--max-tokens", 1],
        )
    ]
    assert read[1] - read[0] < 2**20
    assert read[2] - read[0] > 12 * 10**6


@pytest.mark.parametrize("schedule", [[], ["--schedule", "pipeline", "--device-kv-tokens", 48]])
def test_experts_go_to_the_cpu_first(tmp_path: Path, schedule: list[object]) -> None:
    folder = Member("mixtral", intermediate_size=512).write_folder(tmp_path / "model")
    flags = ["--device", "vulkan", "--device-memory", "2800K", *schedule]
    gpu, cpu = plan(folder, *flags, "--max-running", len(FEW))["devices"]
    assert (gpu["layers"], gpu["expert_layers"], gpu["embedding"]) == (2, 1, True)
    assert cpu["runs"] == "the experts of layer 0"

    results, stats = run(folder, *flags, prompts=FEW)
    assert stats["device"] == "vulkan:0,cpu"
    assert (stats["host_attention_share"] > 0) == bool(schedule)
    wanted, _ = run(folder, "--device", "cpu", prompts=FEW)
    assert largest_difference(results, wanted) < 10 * F32_TOLERANCE


def test_window_layers_have_a_smaller_pool_and_reach_the_context(tmp_path: Path) -> None:
    folder = Member("gemma3", max_position_embeddings=8192).write_folder(tmp_path / "model")
    flags = ["--device", "cpu", "--device-kv-tokens", 4096]
    groups = plan(folder, *flags)["layer_groups"]
    tokens = {group["window"]: group["device_kv_tokens"] for group in groups}
    assert tokens[0] == 4096
    assert tokens[21] < 1200

    prompts = [PROMPTS[0] * 40]
    wanted, _ = run(folder, "--device", "cpu", prompts=prompts)
    assert run(folder, *flags, prompts=prompts)[0] == wanted


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--device", "vulkan,vulkan:0"], 2, "names vulkan:0 twice"),
        (["--device", "vulkan,"], 2, 'unknown device ""'),
        (["--device", "vulkan,auto"], 2, "auto cannot be part of a list"),
        (["--device", "vulkan,vulkan:9"], 1, "there is no vulkan:9"),
        (["--device", "vulkan", "--device-memory", "100K"], 1, "even with only one layer"),
        (["--kv-type", "q4_0"], 2, "use f16 or q8_0"),
        (["--schedule", "stride:0"], 2, "from 1 to"),
        (["--schedule", "overlap", "--host-kv-tokens", 0], 2, "needs a host pool"),
    ],
)
def test_refusals(babbler: Path, flags: list[object], status: int, said: str) -> None:
    assert said in refusal("plan", babbler, *flags, status=status)
    assert said in refusal("run", babbler, "-p", "a", *flags, status=status)


def test_a_program_sees_the_devices_and_the_plan_that_the_commands_do(tiny):
    shown = subprocess.check_output([BUILD / "examples" / "plan", tiny], text=True)
    for device in json.loads(tandem("devices", "--json").stdout)["devices"]:
        assert f"{device['id']} ({device['name']})\n" in shown
    (cpu,) = json.loads(tandem("plan", tiny, "--device", "cpu", "--json").stdout)["devices"]
    assert f"cpu runs {cpu['runs']}, with {cpu['weight_bytes']} bytes of weights" in shown
