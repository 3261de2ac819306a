"""Stored profiles, `tandem profile` and `--trace`."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import pytest
from agreement import Result
from harness import batch, refusal, tandem
from specimens import Specimen

REQUESTS = [{"prompt": [3 + n] * 20, "max_tokens": 12, "ignore_eos": True} for n in range(4)]
HYBRID = ["--device", "vulkan", "--device-kv-tokens", 64]


@pytest.fixture
def profiles(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty cache, but for the driver's compiled shaders."""
    usual = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", os.environ.get("MESA_SHADER_CACHE_DIR", usual))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tandem" / "profiles"


@pytest.fixture(scope="module")
def measured(tiny: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("profile")
    args = ["profile", tiny, "--device", "cpu", "--output", folder / "cpu.json"]
    assert "dense" in tandem(*args, env={"XDG_CACHE_HOME": str(folder)}).stdout
    (cached,) = (folder / "tandem" / "profiles").iterdir()
    assert cached.read_text() == (folder / "cpu.json").read_text()
    return folder / "cpu.json"


@pytest.mark.parametrize("name", ["qwen35", "gemma4-small"])
def test_layers_that_differ_are_profiled(tmp_path: Path, profiles: Path, name: str) -> None:
    model = Specimen(name).write_folder(tmp_path / "model")
    flags = ["--device", "cpu", "--threads", 1]
    tandem("profile", model, *flags)
    assert len(list(profiles.iterdir())) == 1
    assert json.loads(tandem("plan", model, "--json", *flags).stdout)["predicted"] is not None


@pytest.mark.vulkan
def test_a_profile_is_taken_once_and_again_when_it_is_of_no_use(tiny: Path, profiles: Path) -> None:
    def predicted() -> object:
        return json.loads(tandem("plan", tiny, "--json", *HYBRID).stdout)["predicted"]

    assert predicted() is None
    assert batch(tiny, REQUESTS, *HYBRID)[1]["prediction_error"] >= 0
    (path,) = profiles.iterdir()
    first = path.read_text()
    assert json.loads(first)["quick"]
    assert predicted() is not None
    batch(tiny, REQUESTS[:1], *HYBRID)
    assert path.read_text() == first

    for spoilt in (first[: len(first) // 2], json.dumps({**json.loads(first), "driver": "older"})):
        path.write_text(spoilt)
        assert predicted() is None
        batch(tiny, REQUESTS[:1], *HYBRID)
        assert json.loads(path.read_text())["driver"] == json.loads(first)["driver"]
    assert list(profiles.iterdir()) == [path]


@pytest.mark.parametrize("change", [[], ["--threads", 7], ["--kv-type", "q8_0"]])
def test_a_profile_is_keyed(tiny: Path, measured: Path, change: list[object]) -> None:
    args = ["plan", tiny, "--json", "--device", "cpu", *change]
    stored = json.loads(tandem(*args, env={"XDG_CACHE_HOME": str(measured.parent)}).stdout)
    assert (stored["predicted"] is None) == bool(change)
    given = tandem(*args, "--profile", measured)
    assert json.loads(given.stdout)["predicted"]["decode_tokens_per_s"] > 0
    assert ("was measured with another" in given.stderr) == bool(change)


def test_a_plan_predicts_from_the_tables(tiny: Path, measured: Path, tmp_path: Path) -> None:
    """Two layers of 1 ms and 640 tokens at 1 µs each, then a head of 0.72 ms: 4 ms a token."""
    tables = {
        "dense_ns_by_rows": [[1, 1e6]],
        "head_ns_by_rows": [[1, 0.72e6]],
        "device_attention_ns_by_tokens": [[1, 1e3]],
        "device_attention_row_ns": 0,
    }
    path = tmp_path / "made.json"
    path.write_text(json.dumps(json.loads(measured.read_text()) | tables))
    done = tandem("plan", tiny, "--json", "--device", "cpu", "--profile", path)
    assert json.loads(done.stdout)["predicted"]["decode_tokens_per_s"] == pytest.approx(250)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda p: {}, "not a profile"),
        (lambda p: p | {"tandem_profile": 2}, "version 2"),
        (lambda p: p | {"dense_ns_by_rows": []}, "dense_ns_by_rows"),
        (lambda p: p | {"head_ns_by_rows": [[2, 5], [1, 5]]}, "head_ns_by_rows"),
        (lambda p: p | {"head_ns_by_rows": [[n, 5] for n in range(1, 99)]}, "head_ns_by_rows"),
        (lambda p: p | {"hand_off_ns": -1}, "hand_off_ns"),
        (lambda p: p | {"launch_ns": 1e300}, "launch_ns"),
        (lambda p: p | {"qkv_share": "half"}, "qkv_share"),
    ],
)
def test_a_given_profile_that_is_damaged_is_refused(
    tiny: Path, measured: Path, tmp_path: Path, change: Callable[[Result], Result], said: str
) -> None:
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(change(json.loads(measured.read_text()))))
    message = refusal("run", tiny, "-p", "a", "--device", "cpu", "--profile", path)
    assert said in message
    assert str(path) in message


@pytest.mark.parametrize("command", [["profile", "--output"], ["run", "-p", "a", "--trace"]])
def test_other_files_are_not_overwritten(tiny: Path, command: list[str]) -> None:
    before = tiny.read_bytes()
    assert "would overwrite" in refusal(command[0], tiny, "--device", "cpu", *command[1:], tiny)
    assert tiny.read_bytes() == before


@pytest.mark.vulkan
def test_without_a_cache_the_run_goes_on(tiny: Path, profiles: Path) -> None:
    profiles.parent.mkdir(parents=True)
    profiles.write_text("in the way")
    done = tandem("run", tiny, "-p", "a", "--max-tokens", 1, *HYBRID)
    assert "measured at every start" in done.stderr


@pytest.mark.vulkan
def test_a_trace_shows_every_track(tiny: Path, tmp_path: Path) -> None:
    path = tmp_path / "trace.json"
    _, stats = batch(tiny, REQUESTS, *HYBRID, "--schedule", "overlap", "--trace", path)
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks: dict[str, list[Result]] = {name: [] for name in names.values()}
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)
    assert all(
        tracks[name] for name in ("GPU vulkan:0", "copy vulkan:0", "CPU attention", "engine")
    )

    for name, slices in tracks.items():
        slices.sort(key=lambda e: (e["ts"], e["dur"]))
        gaps = [b["ts"] - a["ts"] - a["dur"] for a, b in zip(slices, slices[1:], strict=False)]
        assert min(gaps, default=0) > -0.002, name
    steps = [step for step in tracks["steps"] if step["args"]["requests"]]
    assert sum(step["name"] == "overlap" for step in steps) == stats["steps"]["overlap"] > 0
    assert all(step["args"]["predicted_ns"] and step["args"]["actual_ns"] for step in steps)
    assert tracks["GPU vulkan:0"][0]["args"].keys() >= {"launch_ns", "queue_ns"}
