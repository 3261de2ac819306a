"""A tokenizer that is damaged or not implemented is refused, with the file and the fault."""

import functools
import json
from pathlib import Path
from typing import Any

import pytest
from harness import refusal
from vocabularies import BYTE_LEVEL, byte_level_keys, spec_of, write_folder, write_gguf


@functools.cache
def tokenizer() -> Any:
    return BYTE_LEVEL["llama-bpe"]()


def split(pattern: str, behavior: str = "Isolated") -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior}


FIRST_STEP = "pre_tokenizer/pretokenizers/0"
JSON_FAULTS = [
    ("normalizer", {"type": "Nmt"}, '"Nmt" is not supported'),
    ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "a-b"}, "is not base64"),
    ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"}, "is damaged"),
    ("normalizer", {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 17}, "over 16"),
    ("normalizer", {"type": "Replace", "content": "x"}, '"pattern" must hold'),
    ("normalizer", [], '"normalizer" must be an object'),
    (FIRST_STEP, {"type": "Novel"}, '"Novel" is not supported'),
    (FIRST_STEP, {}, '"type" is missing'),
    (FIRST_STEP, split("(a"), "the pattern (a is not supported: missing closing"),
    (FIRST_STEP, split("[a-z&&[^b]]"), "what starts at &&"),
    (FIRST_STEP, split("a", "Sideways"), '"Sideways" is not supported'),
    ("pre_tokenizer", None, "without ByteLevel or Metaspace"),
    ("post_processor", {"type": "Novel"}, '"Novel" is not supported'),
    ("post_processor", {"type": "BertProcessing"}, '"cls" and "sep" must each give a token'),
    ("post_processor/special_tokens/<s>/ids", [10**6], "TemplateProcessing"),
    ("model", {"type": "WordLevel"}, '"WordLevel" is not supported'),
    ("model", None, '"vocab"'),
    ("model/dropout", 0.1, '"dropout" is not supported'),
    ("model/ignore_merges", "yes", '"ignore_merges" must be true or false'),
    ("model/vocab", [], '"vocab" must be an object'),
    ("model/vocab/a", -1, "an id below 4194304"),
    ("model/vocab/a", 2**40, "an id below 4194304"),
    ("model/vocab/a", 1, "two tokens the id 1"),
    ("model/vocab/" + "a" * 5000, 9000, "token 9000 is over 4096 bytes"),
    ("model/merges", None, '"merges" is missing'),
    ("model/merges/3", "ab", 'entry 3 of "merges" is not a pair'),
    ("model/merges/3", ["a", "b", "c"], 'entry 3 of "merges" is not a pair'),
    ("model/merges/3", ["a", "nowhere"], 'entry 3 of "merges" names a token that is not in'),
    ("added_tokens/0/content", 7, '"content" must be a string'),
    ("added_tokens/0/id", None, "an id below"),
]


@pytest.mark.parametrize(("place", "value", "want"), JSON_FAULTS, ids=lambda v: str(v)[:24])
def test_tokenizer_json(tmp_path: Path, place: str, value: Any, want: str) -> None:
    spec = spec_of(tokenizer())
    *way, last = (int(key) if key.isdigit() else key for key in place.split("/"))
    functools.reduce(lambda node, key: node[key], way, spec)[last] = value
    message = refusal("tokenize", write_folder(tmp_path, spec))
    assert message.startswith(f"tandem: {tmp_path}/tokenizer.json: ")
    assert want in message


@pytest.mark.parametrize(
    ("name", "text", "want"),
    [
        ("tokenizer.json", '{"model": {"vocab": {"a": 0, "b', "cut short"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("tokenizer.json", '{"a":' * 100000, "nests over"),
        ("tokenizer_config.json", "<!DOCTYPE html>", "HTML"),
        ("tokenizer_config.json", json.dumps({"added_tokens_decoder": {"x": {}}}), "must be ids"),
        ("generation_config.json", json.dumps({"eos_token_id": [1, "2"]}), '"eos_token_id"'),
    ],
    ids=lambda v: v[:24],
)
def test_files_of_a_folder(tmp_path: Path, name: str, text: str, want: str) -> None:
    (write_folder(tmp_path, spec_of(tokenizer())) / name).write_text(text)
    message = refusal("tokenize", tmp_path)
    assert message.startswith(f"tandem: {tmp_path}/{name}: ")
    assert want in message


def test_a_folder_without_tokenizer_json(tmp_path: Path) -> None:
    assert f"{tmp_path}: the folder has no tokenizer.json" in refusal("tokenize", tmp_path)


@pytest.mark.parametrize(
    ("keys", "want"),
    [
        ({"model": "rwkv"}, 'the tokenizer "rwkv" is not supported'),
        ({"model": None}, 'model" is missing'),
        ({"model": "llama"}, 'scores" must have an entry for each token'),
        ({"pre": "novel"}, 'the pre-tokenizer "novel" is not supported'),
        ({"pre": None}, "does not say how text is split"),
        ({"tokens": None}, 'tokens" must hold'),
        ({"tokens": [1, 2]}, 'tokens" must be'),
        ({"token_type": [1, 1]}, 'token_type" must have an entry for each token'),
        ({"tokens": ["a", "b"], "token_type": [1, 99]}, "gives token 1 the unknown type 99"),
        ({"model": "llama", "tokens": ["a"], "token_type": [1], "scores": [float("nan")]}, "NaN"),
        ({"merges": None}, 'merges" is missing'),
        ({"merges": ["ab"]}, "is not a pair"),
        ({"bos_token_id": 10**6}, 'bos_token_id" must be a whole number from 0 to'),
        ({"add_bos_token": "yes"}, 'add_bos_token" must be true or false'),
    ],
    ids=lambda v: str(v)[:24],
)
def test_gguf(tmp_path: Path, keys: dict[str, Any], want: str) -> None:
    path = write_gguf(tmp_path / "v.gguf", byte_level_keys(tokenizer(), "llama-bpe") | keys)
    message = refusal("tokenize", path)
    assert message.startswith(f"tandem: {path}: ")
    assert want in message


def test_a_pattern_that_backtracks_without_end(tmp_path: Path) -> None:
    spec = spec_of(tokenizer())
    spec["pre_tokenizer"]["pretokenizers"][0] = split("(a|aa)+$")
    assert "gave up" in refusal("tokenize", write_folder(tmp_path, spec), stdin=b"a" * 200 + b"b")
