"""What `hf:` names fetch, and the cache that they share with huggingface_hub."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TANDEM, refusal, tandem
from local_hub import LocalHub, refuse
from tiny import Tiny

NAME = "hf:owner/model"
OFFLINE = {"HF_HUB_OFFLINE": "1"}
GENERATE = ["-p", "a b", "--max-tokens", "4", "--temperature", "0", "--json", "--device", "cpu"]


def pull(hub: LocalHub, suffix: str = "", **env: str) -> Path:
    return Path(tandem("pull", NAME + suffix, env=hub.env | env).stdout.removesuffix("\n"))


def contents(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def named(*names: str) -> dict[str, bytes]:
    return {name: name.encode() for name in names}


def python(hub: LocalHub, code: str, **env: str) -> str:
    """huggingface_hub reads its variables once, so it gets a process of its own."""
    merged = os.environ | hub.env | {"HF_HUB_DISABLE_XET": "1"} | env
    return subprocess.check_output(
        [sys.executable, "-c", f"from huggingface_hub import *\n{code}"],
        env={name: value for name, value in merged.items() if value},
        text=True,
    ).strip()


@pytest.fixture
def model(tmp_path: Path) -> Path:
    return Path(Tiny().write_folder(tmp_path / "model", shards=2))


def test_a_folder_is_fetched_once_and_runs(hub: LocalHub, model: Path) -> None:
    snapshot = hub.publish(contents(model) | named("stray.safetensors", "onnx/a.onnx", "README.md"))
    want = tandem("run", model, *GENERATE).stdout
    assert tandem("run", NAME, *GENERATE, env=hub.env).stdout == want
    assert contents(snapshot) == contents(model)
    assert sorted(hub.downloads()) == sorted((name, 0) for name in contents(model))
    assert tandem("run", NAME, *GENERATE, env=hub.env).stdout == want
    assert hub.requests == []
    assert pull(hub) == snapshot
    assert hub.downloads() == []


def test_tokenize_fetches_no_weights(hub: LocalHub, model: Path) -> None:
    snapshot = hub.publish(contents(model))
    want = tandem("tokenize", model, stdin=b"a b").stdout
    assert tandem("tokenize", NAME, stdin=b"a b", env=hub.env).stdout == want
    assert sorted(contents(snapshot)) == ["config.json", "tokenizer.json"]
    tandem("run", NAME, *GENERATE, env=hub.env)


def test_the_modules_of_an_embedding_model_are_fetched(hub: LocalHub) -> None:
    paths = ["", "1_Pooling", "2_Dense", "3_Normalize", "../outside"]
    want = named(*FOLDER, "sentence_bert_config.json", "config_sentence_transformers.json")
    want |= named("1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors")
    want["modules.json"] = json.dumps([{"path": path} for path in paths]).encode()
    unused = named("2_Dense/pytorch_model.bin", "4_Dense/config.json", "../outside/config.json")
    snapshot = hub.publish(want | unused | named("onnx/config.json", "openvino/model.bin"))
    assert contents(pull(hub)) == want

    (snapshot / "1_Pooling" / "config.json").resolve().unlink()
    tandem("plan", NAME, env=hub.env, status=1)  # it is no model, but is first made whole
    assert contents(snapshot) == want
    hub.downloads()
    tandem("plan", NAME, env=hub.env, status=1)
    assert hub.requests == []
    tandem("rm", NAME, env=hub.env)
    assert not hub.folder.exists()


def test_a_split_gguf_in_a_folder_runs(hub: LocalHub, tmp_path: Path) -> None:
    (tmp_path / "repository" / "F32").mkdir(parents=True)
    Tiny().write_gguf(tmp_path / "repository" / "F32" / "a b#é-F32.gguf", split_max_tensors=8)
    files = contents(tmp_path / "repository")
    assert len(files) == 3
    snapshot = hub.publish(files | named("tiny-Q4_K_M.gguf"))
    want = tandem("run", tmp_path / "repository" / min(files), *GENERATE).stdout
    assert tandem("run", f"{NAME}:f32", *GENERATE, env=hub.env).stdout == want
    assert contents(snapshot) == files


SPLIT = ["m-Q6_K-00001-of-00002.gguf", "m-Q6_K-00002-of-00002.gguf"]
FOLDER = ["config.json", "model.safetensors", "tokenizer.json"]
DYNAMIC = "m-UD-Q4_K_XL.gguf"
COMPANIONS = [
    f"{name}-Q4_0.gguf"
    for name in ("mtp-m", "MTP/m", "m-MTP", "eagle3-m", "m.EAGLE", "dflash-m", "m-draft", "m-LoRA")
] + ["m.mmproj-Q8_0.gguf", "m.imatrix.gguf", "imatrix_m.gguf"]
CHOICES = {
    "the usual one": ("", ["m-Q8_0.gguf", "m-Q4_K_M.gguf", "m-Q2_K.gguf"], ["m-Q4_K_M.gguf"]),
    "the next best": ("", ["m.f16.gguf", "m.q8_0.gguf"], ["m.q8_0.gguf"]),
    "the only one": ("", ["m.gguf", "mmproj-F16.gguf", "imatrix.gguf"], ["m.gguf"]),
    "safetensors before GGUF": ("", [*FOLDER, "m-Q4_K_M.gguf"], FOLDER),
    "GGUF beside a configuration": ("", ["config.json", "tokenizer.json", "m.gguf"], ["m.gguf"]),
    "F16 is not BF16": (":F16", ["m-BF16.gguf", "m-F16.gguf", "mmproj-F16.gguf"], ["m-F16.gguf"]),
    "a whole word": (":q4_0", ["m-Q4_0_8_8.gguf", "m-Q4_0.gguf"], ["m-Q4_0.gguf"]),
    "every part": (":Q6_K", [*reversed(SPLIT), "m-Q6_K_L.gguf"], SPLIT),
    "whole before split": (":Q6_K", [*SPLIT, "m-Q6_K.gguf"], ["m-Q6_K.gguf"]),
    "by file name": (":m.gguf", ["m.gguf", "old/m.gguf"], ["m.gguf"]),
    "not the drafter": ("", [DYNAMIC, "mtp-m-Q4_0.gguf"], [DYNAMIC]),
    "no companion": ("", [*COMPANIONS, DYNAMIC], [DYNAMIC]),
    "no companion of that quant": (":Q4_0", [*COMPANIONS, "m-Q4_0.gguf"], ["m-Q4_0.gguf"]),
    "a model with MTP in its name": (
        "",
        ["m-MTP-Q8_0.gguf", "mtp-m-Q4_0.gguf"],
        ["m-MTP-Q8_0.gguf"],
    ),
    "a model made with a matrix": ("", ["m-Q2_K-imatrix.gguf"], ["m-Q2_K-imatrix.gguf"]),
    "words within words": (":Q8_0", ["flora-Q8_0.gguf", "m-Q4_0.gguf"], ["flora-Q8_0.gguf"]),
    "a drafter by name": (":mtp-m-Q4_0", [*COMPANIONS, DYNAMIC], ["mtp-m-Q4_0.gguf"]),
    "by a later part's name": (f":{SPLIT[1]}", SPLIT, SPLIT),
}


@pytest.mark.parametrize("case", CHOICES)
def test_which_files_are_fetched(hub: LocalHub, case: str) -> None:
    suffix, files, want = CHOICES[case]
    snapshot = hub.publish(named(*files))
    assert pull(hub, suffix) == (snapshot if want == FOLDER else snapshot / want[0])
    assert contents(snapshot) == named(*want)


REFUSALS = {
    "no such quant": (":Q3_K", ["m-Q8_0.gguf", *SPLIT], "give one of Q8_0, Q6_K"),
    "two that fit": (":Q8_0", ["a-Q8_0.gguf", "b-Q8_0.gguf"], "give one of a-Q8_0, b-Q8_0"),
    "none that is usual": ("", ["m-IQ1_S.gguf", "m-Q2_K.gguf"], "m-IQ1_S, m-Q2_K"),
    "only the drafter's quant": (":Q4_0", [DYNAMIC, "mtp-m-Q4_0.gguf"], "of Q4_K_XL (mtp-m-Q4_0: "),
    "only companions": ("", ["mtp-m-Q4_0.gguf", "mmproj-F16.gguf"], "there is no model here"),
    "an adapter": ("", ["adapter_config.json", "adapter_model.safetensors"], "a LoRA adapter"),
    "pieces": (":Q8_0", ["m.Q8_0.gguf.part1of2", "m.Q8_0.gguf.part2of2"], "join them with `cat`"),
    "a part missing": ("", SPLIT[:1], f"{SPLIT[1]} is missing"),
    "a quant of safetensors": (":Q8_0", FOLDER, "no GGUF files"),
    "only a pickle": ("", ["config.json", "pytorch_model.bin"], "neither GGUF files nor"),
    "no tokenizer": ("", FOLDER[:2], "tokenizer.json is missing"),
    "no such revision": ("@nightly", FOLDER, "no such revision"),
    "no such model": ("2", FOLDER, "check the name"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_chosen_is_explained(hub: LocalHub, case: str) -> None:
    suffix, files, want = REFUSALS[case]
    hub.publish(named(*files))
    message = refusal("pull", NAME + suffix, env=hub.env)
    assert message.startswith(f"tandem: {NAME}{suffix}: ")
    assert want in message
    assert not hub.home.exists()


@pytest.mark.parametrize(
    "name",
    ["a/b", "hf:", "hf:a", "hf:a/", "hf:/b", "hf:a/b/c", "hf:../b", "hf:a/..", "hf:a--b/c"]
    + ["hf:a/b:", "hf:a/b@", "hf:a/b@../../x", "hf:a/b?x", "hf:a/" + "b" * 97],
)
def test_a_malformed_name_is_wrong_usage(hub: LocalHub, name: str) -> None:
    assert "write hf:OWNER/NAME" in refusal("pull", name, status=2, env=hub.env)


def test_revisions_and_updates(hub: LocalHub) -> None:
    first = hub.publish(named(*FOLDER))
    draft = hub.publish(named("m.gguf"), "refs/pr/1")
    assert pull(hub) == first
    assert pull(hub, "@refs/pr/1") == pull(hub, "@refs/pr/1", **OFFLINE) == draft / "m.gguf"
    hub.downloads()
    second = hub.publish(named(*FOLDER) | {"config.json": b"new"})
    assert pull(hub, **OFFLINE) == first
    assert pull(hub) == pull(hub, **OFFLINE) == second
    assert hub.downloads() == [("config.json", 0)]
    assert pull(hub, f"@{first.name}") == pull(hub, f"@{first.name}", **OFFLINE) == first


def test_a_failed_update_keeps_the_old_model(hub: LocalHub) -> None:
    first = hub.publish(named(*FOLDER))
    pull(hub)
    hub.publish(named(*FOLDER) | {"config.json": b"new", "model.safetensors": b"new"})
    hub.fail("store", lambda _: refuse(403))
    tandem("pull", NAME, status=1, env=hub.env)
    assert (hub.folder / "refs" / "main").read_text() == first.name
    assert contents(pull(hub, **OFFLINE)) == named(*FOLDER)


def test_a_quant_outlives_the_update_of_another(hub: LocalHub) -> None:
    first = hub.publish(named("m-Q8_0.gguf", "m-Q4_0.gguf"))
    pull(hub, ":Q8_0")
    hub.publish(named("m-Q8_0.gguf", "m-Q4_0.gguf", "README.md"))
    pull(hub, ":Q4_0")
    assert pull(hub, ":Q8_0", **OFFLINE) == first / "m-Q8_0.gguf"


def test_another_cached_quant_does_not_change_the_default(hub: LocalHub, tiny: Path) -> None:
    other = Tiny(num_hidden_layers=1).write_gguf(hub.home.parent / "other.gguf")
    hub.publish({"m-Q8_0.gguf": tiny.read_bytes(), "m-Q4_K_M.gguf": other.read_bytes()})
    pull(hub, ":Q8_0")
    hub.fail("list", lambda _: refuse(503), times=1)
    assert "m-Q8_0.gguf, since the server" in tandem("tokenize", NAME, env=hub.env).stderr
    assert "downloading m-Q4_K_M.gguf" in tandem("tokenize", NAME, env=hub.env).stderr


def test_a_cached_drafter_is_not_the_model(hub: LocalHub) -> None:
    snapshot = hub.publish(named(DYNAMIC, "mtp-m-Q4_0.gguf"))
    pull(hub, ":mtp-m-Q4_0.gguf")
    assert "there is no model here" in refusal("pull", NAME, env=hub.env | OFFLINE)
    assert pull(hub) == snapshot / DYNAMIC


def test_offline_asks_no_server(hub: LocalHub, model: Path) -> None:
    snapshot = hub.publish(contents(model))
    assert "HF_HUB_OFFLINE" in refusal("run", NAME, "-p", "a", env=hub.env | OFFLINE)
    assert hub.requests == []
    pull(hub)
    hub.downloads()
    (snapshot / "1.safetensors").resolve().unlink()
    assert "1.safetensors is missing" in refusal("pull", NAME, env=hub.env | OFFLINE)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("env", "want"),
    [
        ({"HF_HUB_CACHE": "{0}/a", "HUGGINGFACE_HUB_CACHE": "{0}/b"}, "a"),
        ({"HUGGINGFACE_HUB_CACHE": "{0}/b"}, "b"),
        ({"HF_HOME": "~/c", "HOME": "{0}"}, "c/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "{0}/d"}, "d/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "", "HOME": "{0}"}, ".cache/huggingface/hub"),
    ],
)
def test_where_the_cache_is(hub: LocalHub, tmp_path: Path, env: dict[str, str], want: str) -> None:
    hub.publish(named("m.gguf"))
    env = {name: value.format(tmp_path) for name, value in env.items()}
    assert pull(hub, HF_ENDPOINT=hub.url + "/", **env).parents[3] == tmp_path / want


def test_huggingface_hub_uses_our_download(hub: LocalHub, model: Path) -> None:
    snapshot = hub.publish(contents(model) | named("a/m-Q8_0.gguf"))
    pull(hub)
    pull(hub, ":Q8_0")
    hub.downloads()
    code = """
scan = scan_cache_dir()
(revision,) = list(scan.repos)[0].revisions
print(scan.warnings, list(revision.refs), revision.size_on_disk)
print(snapshot_download('owner/model', local_files_only=True))
print(hf_hub_download('owner/model', 'a/m-Q8_0.gguf'))
print(snapshot_download('owner/model'))
"""
    size = sum(map(len, contents(snapshot).values()))
    want = [f"[] ['main'] {size}", snapshot, snapshot / "a/m-Q8_0.gguf", snapshot]
    assert python(hub, code).splitlines() == list(map(str, want))
    assert hub.downloads() == []


def test_we_use_the_download_of_huggingface_hub(hub: LocalHub, model: Path) -> None:
    snapshot = hub.publish(contents(model) | {"generation_config.json": b"{}"})
    python(hub, "snapshot_download('owner/model', ignore_patterns='generation*')")
    hub.downloads()
    want = tandem("run", model, *GENERATE).stdout
    assert tandem("run", NAME, *GENERATE, env=hub.env | OFFLINE).stdout == want
    assert tandem("run", NAME, *GENERATE, env=hub.env).stdout == want
    assert pull(hub) == snapshot
    assert hub.downloads() == [("generation_config.json", 0)]


def test_a_cache_copied_without_links_is_used(hub: LocalHub, tmp_path: Path) -> None:
    hub.publish(named(*FOLDER))
    pull(hub)
    hub.downloads()
    shutil.copytree(hub.home, tmp_path / "copy", ignore=shutil.ignore_patterns("blobs"))
    assert contents(pull(hub, HF_HOME=str(tmp_path / "copy"))) == named(*FOLDER)
    assert hub.downloads() == []


@pytest.mark.parametrize("damage", [b"", b"M.GGUF"], ids=["size", "checksum"])
def test_pull_repairs_the_cache(hub: LocalHub, damage: bytes) -> None:
    hub.publish(named("m.gguf"))
    path = pull(hub)
    path.write_bytes(damage)
    assert "`tandem pull` repairs" in refusal("tokenize", NAME, env=hub.env | OFFLINE)
    assert "m.gguf is damaged" in tandem("pull", NAME, env=hub.env).stderr
    assert path.read_bytes() == b"m.gguf"


def test_an_index_must_name_files(hub: LocalHub) -> None:
    for index, want in [
        (b"{", "weight_map"),
        (json.dumps({"weight_map": {"w": 1}}).encode(), '"w"'),
    ]:
        hub.publish(named(*FOLDER) | {"model.safetensors.index.json": index})
        assert want in tandem("pull", NAME, status=1, env=hub.env).stderr


def test_a_bar_is_drawn_only_on_a_terminal(hub: LocalHub) -> None:
    hub.publish(named("m-Q8_0.gguf", "m-Q4_0.gguf"))
    plain = tandem("pull", f"{NAME}:Q8_0", env=hub.env).stderr
    assert plain == "tandem: downloading m-Q8_0.gguf (11 B)\n"
    screen, terminal = pty.openpty()
    env = os.environ | hub.env | {"TERM": "xterm"}
    subprocess.run([TANDEM, "pull", NAME + ":Q4_0"], stderr=terminal, env=env, check=True)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as output:
        shown = output.read(4096)
    assert b"Downloading [####################] 100% of 11 B" in shown
    assert shown.endswith(b"\r\033[K")
