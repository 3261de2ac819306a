"""Model files as people have them: whole, split, damaged or mistaken."""

import gzip
import json
import random
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Format
from harness import batch, refusal, tandem
from tiny import Tiny

REQUEST = {"prompt": [1, 260, 261, 80], "max_tokens": 8, "logprobs": 2, "ignore_eos": True}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def output(model):
    return batch(model, [REQUEST])[0][0]


def why(model):
    return refusal("run", model, "-p", "a", timeout=20)


def test_a_split_gguf_loads_from_any_part(tmp_path, tiny):
    Tiny().write_gguf(tmp_path / "m.gguf", split_max_tensors=12, small_first_shard=True)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    assert output(parts[0]) == output(parts[1]) == output(tiny)
    renamed = parts[0].rename(tmp_path / "renamed.gguf")
    assert "one of 3 parts" in why(renamed)
    assert f"{parts[0]}: this part of the model is missing" in why(parts[1])


def test_parts_that_do_not_belong_together(tmp_path: Path) -> None:
    Tiny().write_gguf(tmp_path / "m.gguf", split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    third.write_bytes(second.read_bytes())
    assert f"{third}: this is one of 3 parts, number 2" in why(first)
    Tiny().write_gguf(third)
    assert f"{third}: named as a part, but" in why(first)
    Tiny(mlp_bias=True).write_gguf(tmp_path / "other.gguf", split_max_tensors=9)
    (tmp_path / "other-00003-of-00003.gguf").rename(third)
    assert '"split.tensors.count" is 21, but the parts hold 25' in why(first)


@pytest.mark.parametrize("small_first_shard", [False, True])
@pytest.mark.parametrize("name", ["joined.gguf", "m-00001-of-0000{}.gguf"])
def test_parts_that_were_joined(tmp_path: Path, name: str, small_first_shard: bool) -> None:
    Tiny().write_gguf(
        tmp_path / "m.gguf", split_max_tensors=12, small_first_shard=small_first_shard
    )
    parts = [path.read_bytes() for path in sorted(tmp_path.iterdir())]
    joined = tmp_path / name.format(len(parts))
    joined.write_bytes(b"".join(parts))
    message = why(joined)
    assert f"{joined}: another GGUF file starts at byte {len(parts[0])}, so several" in message
    assert "download" not in message


def test_shards_that_were_joined(tmp_path: Path) -> None:
    folder = Tiny().write_folder(tmp_path / "m", shards=2)
    shards = [(folder / f"{n}.safetensors").read_bytes() for n in range(2)]
    (folder / "model.safetensors.index.json").unlink()
    assert "index.json, which shards need" in why(folder)
    (folder / "model.safetensors").write_bytes(b"".join(shards))
    assert f"another safetensors file starts at byte {len(shards[0])}" in why(folder)


@pytest.mark.parametrize("endings", [(".part1of2", ".part2of2"), ("-split-a", "-split-b")])
def test_pieces_that_were_not_joined(tmp_path: Path, tiny: Path, endings: tuple[str, str]) -> None:
    whole = tiny.read_bytes()
    for ending, piece in zip(endings, (whole[:50000], whole[50000:]), strict=True):
        (path := tmp_path / f"m.gguf{ending}").write_bytes(piece)
        assert "join all the pieces in order with `cat`" in why(path)


def test_parts_of_two_ways_of_splitting(tmp_path: Path) -> None:
    Tiny().write_gguf(tmp_path / "m.gguf", split_max_tensors=8)
    Tiny().write_gguf(tmp_path / "other.gguf", split_max_tensors=9)
    (tmp_path / "other-00002-of-00003.gguf").rename(tmp_path / "m-00002-of-00003.gguf")
    assert "the parts are not of one set" in why(tmp_path / "m-00001-of-00003.gguf")


def test_infinity_as_python_writes_it(tmp_path: Path) -> None:
    limits = [float("inf"), -float("inf"), float("nan")]
    plain = Tiny().write_folder(tmp_path / "plain")
    assert output(Tiny(limits=limits).write_folder(tmp_path / "unused")) == output(plain)
    other = Tiny(limits=limits, model_type="Infinity").write_folder(tmp_path / "other")
    assert '"Infinity" is not supported' in why(other)
    used = Tiny(rms_norm_eps=float("nan")).write_folder(tmp_path / "used")
    assert '"rms_norm_eps" must be a positive number' in why(used)


def test_a_newer_tokenizer_is_not_called_damaged(tmp_path: Path) -> None:
    path = Tiny().write_folder(tmp_path / "m") / "tokenizer.json"
    spec = json.loads(path.read_text())
    for change, cause in [
        ({"version": "2.0", "model": []}, "version 2.0, is newer than this version of Tandem"),
        ({"normalizer": {"type": "Novel"}}, '"Novel" is not supported by this version of Tandem'),
    ]:
        path.write_text(json.dumps(spec | change))
        assert cause in why(path.parent)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"tandem_profile": 2}', "version 2, which is newer than this version of Tandem"),
        ('{"tandem_profile": 1}', '"device" is missing'),
        ('{"tandem_profile": 1', "cut short"),
        ("", "the file is empty"),
    ],
)
def test_a_profile_is_not_blamed_on_the_model(
    tmp_path: Path, tiny: Path, text: str, cause: str
) -> None:
    (tmp_path / "p.json").write_text(text)
    message = refusal("plan", tiny, "--device", "cpu", "--profile", tmp_path / "p.json")
    assert cause in message
    assert message.endswith("make a new one with `tandem profile`")
    assert "download" not in message


def test_an_index_decides_which_shards_load(tmp_path):
    sharded = Tiny().write_folder(tmp_path / "sharded", shards=3)
    (sharded / "model.safetensors").write_bytes(b"a stray file")
    assert output(sharded) == output(Tiny().write_folder(tmp_path / "whole"))
    (sharded / "1.safetensors").write_bytes((sharded / "2.safetensors").read_bytes())
    assert "index.json: it puts tensor model.norm.weight in 1.safetensors, which" in why(sharded)
    (sharded / "1.safetensors").unlink()
    assert "1.safetensors: this part of the model is missing" in why(sharded)


def test_every_listed_eos_stops_and_spare_ids_are_silent(tmp_path):
    folder = Tiny(eos_token_id=[2, 260]).write_folder(tmp_path / "model")
    (folder / "generation_config.json").write_text('{"eos_token_id": 261}')
    forced = [{"prompt": "a", "max_tokens": 2, "logit_bias": {n: 100}} for n in (2, 260, 261, 269)]
    ends = [(result["finish_reason"], result["text"]) for result in batch(folder, forced)[0]]
    assert ends == [("stop", "")] * 3 + [("length", "")]


@pytest.mark.parametrize("name", ["model.gguf", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS_POINTER, "a Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>Not found</html>", "an HTML page"),
        (gzip.compress(b"GGUF" * 99), "a gzip file"),
        (b"", "the file is empty"),
        (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "an XML page"),
        (b"Entry not found", 'text, starting "Entry not found"'),
        (bytes(4096), "it starts with zeros"),
    ],
    ids=["lfs", "html", "gzip", "empty", "xml", "text", "zeros"],
)
def test_impostors_are_named(tmp_path, name, content, cause):
    folder = Tiny().write_folder(tmp_path / "model")
    (folder / name).write_bytes(content)
    message = why(folder / name if name.endswith("gguf") else folder)
    assert str(folder / name) in message
    assert cause in message


@pytest.mark.parametrize("is_gguf", [True, False])
def test_a_download_cut_short_anywhere(tmp_path, is_gguf):
    model = (
        Tiny().write_gguf(tmp_path / "m.gguf") if is_gguf else Tiny().write_folder(tmp_path / "m")
    )
    path = model if is_gguf else model / "model.safetensors"
    whole = path.read_bytes()
    for size in (3, 7, 9, 23, 100, 1500, 5000, 7500, len(whole) // 2, len(whole) - 40):
        path.write_bytes(whole[:size])
        message = why(model)
        assert f"{path}: cut short" in message
        assert f"found {size};" in message
    assert f"at least {len(whole)} bytes" in message


def test_a_damaged_header_never_crashes(tmp_path, tiny):
    whole, rng = tiny.read_bytes(), random.Random(1)
    header_bytes = gguf.GGUFReader(tiny).data_offset
    for _ in range(150):
        damaged = bytearray(whole)
        for _ in range(2):
            at = rng.choice([rng.randrange(700), header_bytes - 1 - rng.randrange(1400)])
            damaged[at] = rng.choice([0, 1, 9, 127, 255])
        (tmp_path / "m.gguf").write_bytes(damaged)
        done = tandem("run", tmp_path / "m.gguf", "-p", "a", "--max-tokens", 2, "--device", "cpu",
                      status=None, timeout=20)  # fmt: skip
        assert done.returncode == 0 or (done.returncode == 1 and done.stderr.startswith("tandem: "))


def retype_output(writer):
    writer.tensors[0]["output.weight"].dtype = Format.TQ1_0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: w.add_token_scores([1.0]), '"tokenizer.ggml.scores" must have an entry'),
        (lambda w: w.add_bos_token_id(9999), '"tokenizer.ggml.bos_token_id" must be'),
        (lambda w: w.add_tokenizer_model("rwkv"), '"rwkv" is not supported'),
        (retype_output, "TQ1_0, which is not supported; use a file with only F32, F16"),
    ],
)
def test_gguf_faults_name_the_file_and_the_key(tmp_path, change, cause):
    path = Tiny().write_gguf(tmp_path / "model.gguf", change=change)
    message = why(path)
    assert str(path) in message
    assert cause in message


def test_wrong_paths_say_what_to_give(tmp_path):
    folder = Tiny().write_folder(tmp_path / "model")
    assert "No such file or directory; check the path" in why(tmp_path / "absent.gguf")
    assert "has no config.json" in why(tmp_path)
    (tmp_path / "adapter_config.json").write_text("{}")
    assert "this is a LoRA adapter" in why(tmp_path)
    assert "give its folder" in why(folder / "model.safetensors")


def test_weights_that_are_not_numbers_give_an_error(tmp_path):
    model = Tiny()
    model.weights["model.embed_tokens.weight"][77, 0] = np.nan
    path = model.write_gguf(tmp_path / "model.gguf")
    # With one page, the second request gets the page that the first has filled with NaN.
    requests = [{"prompt": [77] * 15}, REQUEST]
    (spoilt, clean), _ = batch(path, requests, "--device-kv-tokens", 16, status=1)
    assert "not a number" in spoilt["error"]
    assert clean == {**output(path), "index": 1}
