"""What is decided from a model's settings and headers, before its weights are downloaded."""

import json
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Format
from harness import refusal, tandem
from local_hub import LocalHub, Reply, refuse
from tiny import Tiny

NAME = "hf:owner/model"
WINDOW = 512 * 1024  # the first read of a file
PLAN = ["--json", "--device", "cpu", "--host-memory", "256M"]
Change = Callable[[gguf.GGUFWriter], None]


def large(**settings: object) -> Tiny:
    """About 7 MB."""
    return Tiny(intermediate_size=6000, **settings)


def publish(hub: LocalHub, folder: Path) -> Path:
    return hub.publish({path.name: path.read_bytes() for path in sorted(folder.iterdir())})


def why(hub: LocalHub, *command: str) -> str:
    message = refusal(*command, NAME, env=hub.env, ignoring="tandem: downloading")
    assert not list(hub.folder.glob("snapshots/*/*.gguf"))
    assert not (hub.folder / "refs").exists()
    return str(message)


def setting(key: str, value: str) -> Change:
    return lambda writer: writer.kv_data[0].update(
        {key: gguf.GGUFValue(value, gguf.GGUFValueType.STRING)}
    )


def retype(writer: gguf.GGUFWriter) -> None:
    writer.tensors[0]["output.weight"].dtype = Format.TQ1_0


GGUF_FAULTS: dict[str, tuple[Change, str]] = {
    "family": (setting("general.architecture", "mamba"), '"mamba" is not supported'),
    "drafter": (setting("general.architecture", "eagle3"), '"eagle3" is not supported'),
    "projector": (setting("general.architecture", "clip"), "this is a projector"),
    "matrix": (setting("general.type", "imatrix"), "this is an importance matrix"),
    "adapter": (setting("general.type", "adapter"), "this is a LoRA adapter"),
    "tokenizer": (setting("tokenizer.ggml.model", "rwkv"), '"rwkv" is not supported'),
    "type": (retype, "TQ1_0, which is not supported"),
    "tensor": (lambda w: w.add_tensor("fc.weight", np.ones(8, np.float32)), "has no place"),
}


@pytest.mark.parametrize("case", GGUF_FAULTS)
def test_a_gguf_is_refused_by_its_header(hub: LocalHub, tmp_path: Path, case: str) -> None:
    change, cause = GGUF_FAULTS[case]
    hub.publish({"m.gguf": large().write_gguf(tmp_path / "m", change=change).read_bytes()})
    for command in (["pull"], ["plan"], ["run", "-p", "a"]):
        message = why(hub, *command)
        assert message.startswith(f"tandem: {NAME}: m.gguf: ")
        assert cause in message
        assert "download the model again" not in message
        assert hub.weight_bytes() == WINDOW


def test_a_refusal_names_the_other_quants(hub: LocalHub, tmp_path: Path) -> None:
    body = large().write_gguf(tmp_path / "m", change=retype).read_bytes()
    hub.publish({"m-Q4_K_M.gguf": body, "m-Q8_0.gguf": b"", "mmproj-F16.gguf": b""})
    assert why(hub, "pull").endswith("(other GGUF files here: Q8_0)")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "mamba"}, '"mamba" is not supported'),
        ({"quantization_config": {"bits": 4}}, '"quantization_config" is not supported'),
    ],
)
def test_a_folder_is_refused_by_its_settings_alone(
    hub: LocalHub, tmp_path: Path, settings: dict[str, object], cause: str
) -> None:
    publish(hub, large(**settings).write_folder(tmp_path / "m", shards=2))
    assert cause in why(hub, "pull")
    assert not [request for request in hub.requests if request.name.endswith(".safetensors")]


def test_a_folder_is_refused_by_its_shards_headers(hub: LocalHub, tmp_path: Path) -> None:
    model = large()
    del model.weights["model.norm.weight"]
    publish(hub, model.write_folder(tmp_path / "m", shards=2))
    assert "tensor model.norm.weight is missing" in why(hub, "pull")
    assert hub.weight_bytes() == 2 * WINDOW


def test_tokenize_takes_a_family_that_cannot_run(hub: LocalHub, tmp_path: Path) -> None:
    path = large().write_gguf(tmp_path / "m", change=GGUF_FAULTS["family"][0])
    hub.publish({"m.gguf": path.read_bytes()})
    want = tandem("tokenize", path, stdin=b"a b").stdout
    assert tandem("tokenize", NAME, stdin=b"a b", env=hub.env).stdout == want


def add_factors(writer: gguf.GGUFWriter) -> None:
    """At the file's end, far from its header."""
    writer.add_tensor("rope_freqs.weight", np.full(8, 2, np.float32))


def write(form: str, folder: Path) -> tuple[Path, int]:
    """The model, and the most that its headers may cost."""
    if form == "shards":
        return large().write_folder(folder, shards=2), 2 * WINDOW
    folder.mkdir()
    if form == "parts":
        large().write_gguf(folder / "m.gguf", split_max_tensors=12)
        return min(folder.iterdir()), 2 * WINDOW
    if form == "factors":
        return large().write_gguf(folder / "m.gguf", change=add_factors), WINDOW + 64
    notes = setting("general.description", "a" * 900_000)
    return large().write_gguf(folder / "m.gguf", change=notes), 3 * WINDOW


@pytest.mark.parametrize("form", ["shards", "parts", "factors", "a long header"])
def test_plan_fetches_no_weights(hub: LocalHub, tmp_path: Path, form: str) -> None:
    model, most = write(form, tmp_path / "m")
    snapshot = publish(hub, tmp_path / "m")
    want = json.loads(tandem("plan", model, *PLAN).stdout)
    assert json.loads(tandem("plan", NAME, *PLAN, env=hub.env).stdout) == want
    assert 0 < hub.weight_bytes() <= most
    assert {path.suffix for path in snapshot.glob("*")} <= {".json"}

    tandem("pull", NAME, env=hub.env)
    for path in (tmp_path / "m").iterdir():
        assert (snapshot / path.name).read_bytes() == path.read_bytes()
    hub.downloads()
    assert json.loads(tandem("plan", NAME, *PLAN, env=hub.env).stdout) == want
    tandem("pull", NAME, env=hub.env)
    assert hub.downloads() == []


def test_simulate_fetches_no_weights(hub: LocalHub, tmp_path: Path) -> None:
    model, most = write("shards", tmp_path / "m")
    publish(hub, model)
    flags = ["simulate", "--profile", "t4", "--workload", "8:8", "--requests", "4", "--model"]
    assert tandem(*flags, NAME, env=hub.env).stdout == tandem(*flags, model).stdout
    assert hub.weight_bytes() <= most


@pytest.mark.parametrize("fault", ["ranges are ignored", "a break", "busy"])
def test_headers_come_from_a_poor_server(hub: LocalHub, tmp_path: Path, fault: str) -> None:
    model, _ = write("factors", tmp_path / "m")
    publish(hub, model.parent)
    if fault == "ranges are ignored":
        hub.fail("store", lambda _: Reply(200, {}, model.read_bytes()))
    elif fault == "a break":
        hub.fail("store", lambda r: Reply(r.status, r.headers, r.body, cut_at=1000), times=2)
    else:
        hub.fail("store", lambda _: refuse(503), times=2)
    assert tandem("plan", NAME, *PLAN, env=hub.env).stdout == tandem("plan", model, *PLAN).stdout


def test_pull_repairs_a_header_before_judging_it(hub: LocalHub, tmp_path: Path) -> None:
    body = large().write_gguf(tmp_path / "m").read_bytes()
    path = hub.publish({"m.gguf": body}) / "m.gguf"
    tandem("pull", NAME, env=hub.env)
    path.write_bytes(body.replace(b"llama", b"llamb", 1))
    tandem("pull", NAME, env=hub.env)
    assert path.read_bytes() == body
