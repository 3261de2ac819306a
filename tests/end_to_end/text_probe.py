"""Many texts through one tokenizer, by way of tests/support/text_probe.c."""

import json
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from harness import BUILD, jsonl


def ask(model: Path, questions: Iterable[dict[str, Any]]) -> list[Any]:
    command = [BUILD / "tests" / "text_probe", model]
    output = subprocess.check_output(command, input=jsonl(questions))
    return [json.loads(line) for line in output.splitlines()]


def encode(model: Path, texts: Sequence[str], is_plain: bool = False) -> list[list[int]]:
    plain = [[0, 2**30]] if is_plain else []
    return ask(model, ({"encode": text, "plain": plain} for text in texts))


def assert_ids(model: Path, texts: Sequence[str], want: Iterable[list[int]]) -> None:
    for text, got, ids in zip(texts, encode(model, texts), want, strict=True):
        is_same = got == ids  # pytest would take minutes to compare long lists
        assert is_same, f"{text[:200]!a}: {got[:60]} instead of {ids[:60]}"


def assert_same_ids(model: Path, tokenizer: Any, texts: Sequence[str]) -> None:
    assert_ids(model, texts, (encoding.ids for encoding in tokenizer.encode_batch_fast(texts)))


def assert_published_ids(model: Path, path: Path) -> None:
    """`path` is one of llama.cpp's test vocabularies, which has texts and their ids beside it."""
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    marks, *got = encode(model, ["", *texts[: len(lines)]], is_plain=True)
    assert got == [marks[:1] + [int(word) for word in line.split()] + marks[1:] for line in lines]
