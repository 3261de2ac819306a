"""Real vocabularies against `tokenizers`, `sentencepiece` and the ids that llama.cpp publishes."""

import io
from pathlib import Path
from typing import Any

import pytest
from harness import data
from llama_source import llama_source
from text_probe import assert_ids, assert_published_ids, assert_same_ids, encode
from tokenizers import Tokenizer
from vocabularies import long_words, random_texts, random_unicode, write_gguf

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def texts() -> list[str]:
    book = data("text/war-and-peace-opening.txt").read_text()
    return [book, *long_words(1, 10000), *random_texts(2, 2000), *random_unicode(3, 3000)]


def test_smollm2(smollm: Path, texts: list[str]) -> None:
    assert_same_ids(smollm, Tokenizer.from_file(str(smollm / "tokenizer.json")), texts)


@pytest.mark.parametrize("name", ["llama-bpe", "qwen2", "tekken"])
def test_byte_level(tmp_path: Path, name: str, texts: list[str]) -> None:
    from real_vocabularies import write_both

    tokenizer, *models = write_both(tmp_path, name)
    want = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    for model in models:
        assert_ids(model, texts, want)
        if name != "tekken":
            assert_published_ids(model, data(f"vocab/ggml-vocab-{name}.gguf"))


PUBLISHED = (
    "command-r deepseek-coder deepseek-llm falcon gemma-4 gpt-2 llama-bpe llama-spm mpt phi-3 "
    "qwen2 qwen35 refact starcoder"
)


@pytest.mark.parametrize("name", PUBLISHED.split())
def test_published_ids(name: str) -> None:
    path = llama_source() / "models" / f"ggml-vocab-{name}.gguf"
    assert_published_ids(path, path)


def test_smollm3_takes_whole_words(tmp_path: Path) -> None:
    """SmolLM3's GGUFs have Llama 3's vocabulary, where no merge makes some tokens."""
    published = llama_source() / "models" / "ggml-vocab-llama-bpe.gguf"
    path = tmp_path / "v.gguf"
    path.write_bytes(published.read_bytes().replace(b"\0llama-bpe", b"\0smaug-bpe"))
    assert encode(path, [""]) == [[]]
    assert_published_ids(path, published)


def assert_as_sentencepiece(path: Path, model: bytes, texts: list[str]) -> None:
    """`sentencepiece` finds no control tokens in text."""
    from sentencepiece import SentencePieceProcessor

    texts = [text.replace("s>", "") for text in texts]
    reference = SentencePieceProcessor(model_proto=model)
    assert_ids(path, texts, reference.encode(texts, add_bos=True))


def test_mistral(tmp_path: Path, texts: list[str]) -> None:
    from real_vocabularies import MISTRAL, shipped, write_both

    tokenizer, folder, gguf = write_both(tmp_path, "mistral")
    assert_same_ids(folder, tokenizer, ["[INST] a[/INST]b</s> c", *texts])
    assert_as_sentencepiece(gguf, shipped(MISTRAL), texts)


def test_sentencepiece_trained_as_gemma_is(tmp_path: Path, texts: list[str]) -> None:
    """No space is put first, and runs of white space are tokens, which GGUF spells with spaces."""
    from real_vocabularies import sentencepiece_keys
    from sentencepiece import SentencePieceTrainer

    model = io.BytesIO()
    runs = [unit * count for unit in "▁\n\t" for count in range(1, 32) if unit * count != "▁"]
    options: dict[str, Any] = {"add_dummy_prefix": False, "remove_extra_whitespaces": False}
    options |= {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    SentencePieceTrainer.train(
        sentence_iterator=iter(texts[0].splitlines()),
        model_writer=model,
        vocab_size=2000,
        user_defined_symbols=[*runs, "<mask>"],
        minloglevel=2,
        **options,
    )
    keys = sentencepiece_keys(model.getvalue())
    keys["tokens"] = [t.replace("▁", " ") if t in runs else t for t in keys["tokens"]]
    texts = [text.replace("▁", "") for text in texts]
    assert_as_sentencepiece(write_gguf(tmp_path / "v.gguf", keys), model.getvalue(), texts)
