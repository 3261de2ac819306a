"""Token ids and text against `tokenizers`, and against the ids published with real vocabularies."""

import functools
import itertools
import random
from pathlib import Path
from typing import Any

import pytest
from gguf import TokenType
from harness import data, refusal, tandem
from text_probe import ask, assert_published_ids, assert_same_ids, encode
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, processors
from tokenizers import pre_tokenizers as pre
from vocabularies import (
    BYTE_LEVEL,
    SENTENCEPIECE,
    byte_level_keys,
    long_words,
    random_texts,
    random_unicode,
    spec_of,
    trained,
    write_folder,
    write_gguf,
)

TEXTS = ["", "cast", *random_texts(2, 400), *random_unicode(3, 400), *long_words(4, 1500)]
FAMILIES = BYTE_LEVEL | SENTENCEPIECE
KINDS = FAMILIES | {
    "some bytes missing": lambda: trained(None, pre.ByteLevel(True), all_bytes=False),
    "fused unknowns": lambda: trained(None, pre.Metaspace(), unk_token="<unk>", fuse_unk=True),
    "unfused unknowns": lambda: trained(None, pre.Metaspace("▁", "never"), unk_token="<unk>"),
}
BYTES = pre.ByteLevel(False, use_regex=False)


@functools.cache
def saved(kind: str) -> str:
    return str(KINDS[kind]().to_str())


def tokenizer_of(kind: str) -> Any:
    return Tokenizer.from_str(saved(kind))


def check(folder: Path, tokenizer: Any, texts: list[str]) -> None:
    assert_same_ids(write_folder(folder, spec_of(tokenizer)), tokenizer, texts)


@pytest.mark.parametrize("kind", KINDS)
def test_tokenizer_json(tmp_path: Path, kind: str) -> None:
    check(tmp_path, tokenizer_of(kind), TEXTS)


@pytest.mark.parametrize("kind", ["llama-bpe", "llama2"])
def test_merges_as_strings(tmp_path: Path, kind: str) -> None:
    spec = spec_of(tokenizer_of(kind))
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    assert_same_ids(write_folder(tmp_path, spec), tokenizer_of(kind), TEXTS)


@pytest.mark.parametrize("kind", BYTE_LEVEL)
def test_gguf(tmp_path: Path, kind: str) -> None:
    tokenizer = tokenizer_of(kind)
    tokenizer.add_tokens([AddedToken("[pad]", normalized=False)])
    assert_same_ids(
        write_gguf(tmp_path / "v.gguf", byte_level_keys(tokenizer, kind)), tokenizer, TEXTS
    )


@pytest.mark.parametrize("name", ["llama-spm", "gpt-2", "starcoder", "deepseek-coder"])
def test_published_ids(name: str) -> None:
    path = data(f"vocab/ggml-vocab-{name}.gguf")
    assert_published_ids(path, path)


def test_a_gguf_may_say_that_it_composes(tmp_path: Path) -> None:
    tokenizer = tokenizer_of("qwen35")
    tokenizer.normalizer = normalizers.NFC()
    keys = byte_level_keys(tokenizer, "qwen35") | {"normalizer.nfc": True}
    assert_same_ids(write_gguf(tmp_path / "v.gguf", keys), tokenizer, TEXTS)


def test_gemma4_gguf(tmp_path: Path) -> None:
    """Its first files wrongly ask for no BOS, and all mark some control tokens as plain ones."""
    tokenizer = tokenizer_of("gemma")
    tokenizer.add_special_tokens(["<|tool_response>"])
    keys = byte_level_keys(tokenizer, "") | {"model": "gemma4", "pre": None}
    keys |= {"add_bos_token": False, "unknown_token_id": 0}
    for index, token in enumerate(keys["tokens"]):
        if token.startswith("<0x"):
            keys["token_type"][index] = int(TokenType.BYTE)
    keys["token_type"][-1] = int(TokenType.USER_DEFINED)
    path = write_gguf(tmp_path / "v.gguf", keys)
    assert_same_ids(path, tokenizer, [*TEXTS, "a<|tool_response>"])
    tokenizer.encode_special_tokens = True
    assert encode(path, ["<|tool_response>"], True) == [tokenizer.encode("<|tool_response>").ids]


@pytest.mark.parametrize(
    "normalizer",
    [
        *(normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD(), normalizers.Lowercase()),
        *(normalizers.Strip(True, False), normalizers.Strip(False, True)),
        *(normalizers.Replace(Regex(r"\s{2,}|^t"), "_"), normalizers.Replace("cat", "")),
    ],
    ids=str,
)
def test_normalisers(tmp_path: Path, normalizer: Any) -> None:
    tokenizer = tokenizer_of("gpt-2")
    tokenizer.normalizer = normalizer
    check(tmp_path, tokenizer, random_texts(5, 400))


BEHAVIOURS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]


@pytest.mark.parametrize(
    "step",
    [pre.Split(Regex(r"[a-t]|\s+"), b, invert) for b in BEHAVIOURS for invert in (False, True)]
    + [pre.Punctuation(), pre.Digits(False), pre.Split(Regex("t*"), "isolated")],
    ids=str,
)
def test_pre_tokenizers(tmp_path: Path, step: Any) -> None:
    tokenizer = tokenizer_of("gpt-2")
    tokenizer.pre_tokenizer = pre.Sequence([step, BYTES])
    check(tmp_path, tokenizer, random_texts(6, 300))


@pytest.mark.slow
@pytest.mark.parametrize(
    "category", [r"\s", *(rf"\p{{{c}}}" for c in ["L", "Lu", "Ll", "Lm", "Lo", "M", "N", "P"])]
)
def test_every_character_is_classed_alike(tmp_path: Path, category: str) -> None:
    points = itertools.chain(range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0xE1000))
    tokenizer = tokenizer_of("gpt-2")
    tokenizer.normalizer = normalizers.Replace(Regex(f"[^{category}]+"), "")
    check(tmp_path, tokenizer, ["".join(map(chr, points))])


@pytest.mark.parametrize("kind", ["qwen2", "llama2", "mistral"])
def test_added_tokens(tmp_path: Path, kind: str) -> None:
    for flags in itertools.product([False, True], repeat=4):
        options = dict(zip(["lstrip", "rstrip", "single_word", "normalized"], flags, strict=True))
        tokenizer = tokenizer_of(kind)
        tokenizer.add_tokens(
            [AddedToken(text, **options) for text in ("[pad]", "cat", "cats", "é")]
        )
        tokenizer.add_special_tokens([AddedToken("<mask>", **options), "<|im_end|>"])
        check(tmp_path, tokenizer, random_texts(7, 100))


def test_tokens_that_only_the_configuration_lists(tmp_path: Path) -> None:
    tokenizer = tokenizer_of("qwen2")
    spec = spec_of(tokenizer)
    tokens = [
        AddedToken("[pad]", normalized=False),
        AddedToken("<mask>", lstrip=True, special=True),
    ]
    tokenizer.add_tokens(tokens)
    listed = {tokenizer.token_to_id(token.content): token.__getstate__() for token in tokens}
    write_folder(tmp_path, spec, tokenizer_config={"added_tokens_decoder": listed})
    assert_same_ids(tmp_path, tokenizer, random_texts(8, 300))


@pytest.mark.parametrize("kind", ["llama-bpe", "qwen2", "llama2", "mistral", "gemma"])
def test_a_control_token_in_plain_text_stays_text(tmp_path: Path, kind: str) -> None:
    tokenizer = tokenizer_of(kind)
    tokenizer.add_special_tokens(["<|im_start|>", AddedToken("<|im_end|>", normalized=True)])
    tokenizer.add_tokens(["[pad]"])
    write_folder(tmp_path, spec_of(tokenizer))
    start = tokenizer.token_to_id("<|im_start|>")
    ranges = [[12, 24], [12, 13], [23, 24], [12, 12], [11, 13]]
    found = ask(tmp_path, ({"encode": "<|im_start|>" * 3, "plain": [r]} for r in ranges))
    assert [ids.count(start) for ids in found] == [2, 2, 2, 3, 1]

    tokenizer.encode_special_tokens = True
    texts = random_texts(9, 300)
    assert encode(tmp_path, texts, is_plain=True) == [tokenizer.encode(text).ids for text in texts]


def test_merging_cannot_make_a_control_token_of_the_configuration(tmp_path: Path) -> None:
    tokenizer = tokenizer_of("qwen2")
    (the,) = tokenizer.encode("the", add_special_tokens=False).ids
    listed = {the: {"content": "the", "special": True}}
    write_folder(tmp_path, spec_of(tokenizer), tokenizer_config={"added_tokens_decoder": listed})
    (plain,) = encode(tmp_path, ["the"], is_plain=True)
    assert the not in plain
    assert tokenizer.decode(plain) == "the"


def test_the_configuration_cannot_take_a_byte_token(tmp_path: Path) -> None:
    tokenizer = tokenizer_of("llama2")
    listed = {tokenizer.token_to_id("<0xF0>"): {"content": "<mine>", "special": True}}
    write_folder(tmp_path, spec_of(tokenizer), tokenizer_config={"added_tokens_decoder": listed})
    assert_same_ids(tmp_path, tokenizer, ["\U0001f9ff", "<mine>"])


def test_merging_cannot_make_a_control_token(tmp_path: Path) -> None:
    tokenizer = tokenizer_of("llama-bpe")
    tokenizer.add_special_tokens(["cat"])
    cat = tokenizer.token_to_id("cat")
    write_folder(tmp_path, spec_of(tokenizer))
    assert encode(tmp_path, ["cat"]) == [[1, cat]]
    (ids,) = encode(tmp_path, ["cat"], is_plain=True)
    assert cat not in ids
    assert tokenizer.decode(ids) == "cat"


@pytest.mark.parametrize("kind", ["llama-bpe", "gemma"])
def test_streamed_text(tmp_path: Path, kind: str) -> None:
    tokenizer = tokenizer_of(kind)
    tokenizer.add_tokens(["[pad]"])
    rows = [tokenizer.encode(text).ids for text in TEXTS]
    if kind in BYTE_LEVEL:  # broken characters, and ids beyond the vocabulary
        rng = random.Random(10)
        rows += [rng.choices(range(tokenizer.get_vocab_size() + 99), k=20) for _ in range(400)]
    got = ask(write_folder(tmp_path, spec_of(tokenizer)), ({"decode": ids} for ids in rows))
    assert ["".join(pieces) for pieces in got] == tokenizer.decode_batch(rows)


def test_a_character_is_released_by_its_last_byte(tmp_path: Path) -> None:
    tokenizer = tokenizer_of("gemma")
    ids = [tokenizer.token_to_id(f"<0x{byte:02X}>") for byte in "😀".encode() + b"\xffA\xe2"]
    (pieces,) = ask(write_folder(tmp_path, spec_of(tokenizer)), [{"decode": ids}])
    assert pieces == ["", "", "", "😀", "\ufffd", "A", "\ufffd"]


def test_what_ends_a_text(tmp_path: Path) -> None:
    tokenizer = tokenizer_of("llama-bpe")
    count = tokenizer.get_vocab_size()
    tokenizer.add_special_tokens(["<|eot_id|>", "<end_of_turn>", "<|end|>", "<|im_end|>", "<x>"])
    usual, question = list(range(count, count + 4)), {"ends": list(range(count + 5))}
    folder = write_folder(
        tmp_path / "folder",
        spec_of(tokenizer),
        config={"eos_token_id": 7, "text_config": {"eos_token_id": 6}},
        generation_config={"eos_token_id": [8, 9]},
        tokenizer_config={"eos_token": {"content": "</s>"}},
    )
    assert ask(folder, [question]) == [[2, 6, 7, 8, 9, *usual]]
    keys = byte_level_keys(tokenizer, "llama-bpe") | {"eos_token_id": 7, "eot_token_id": 8}
    assert ask(write_gguf(tmp_path / "v.gguf", keys), [question]) == [[7, 8, *usual]]


@pytest.mark.parametrize(
    ("ending", "others"),
    [
        (["<turn|>", "<|tool_response>"], ["<|user|>"]),
        (["<|return|>", "<|call|>"], ["<|channel|>", "<|end|>"]),
        (["<|user|>", "<|observation|>"], ["[gMASK]"]),
    ],
    ids=["Gemma 4", "gpt-oss", "GLM"],
)
def test_what_ends_a_turn(tmp_path: Path, ending: list[str], others: list[str]) -> None:
    tokenizer = tokenizer_of("llama-bpe")
    count = tokenizer.get_vocab_size()
    tokenizer.add_special_tokens([*ending, *others])
    question = {"ends": list(range(count, tokenizer.get_vocab_size()))}
    assert ask(write_folder(tmp_path, spec_of(tokenizer)), [question]) == [[count, count + 1]]


def test_the_command(tmp_path: Path) -> None:
    tokenizer = tokenizer_of("llama-bpe")
    marks = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=marks)
    write_folder(tmp_path, spec_of(tokenizer))
    text = "\ufeffthe\r\n<s>\0cat\n" * 4000

    def printed(*flags: str) -> list[int]:
        output = tandem("tokenize", tmp_path, *flags, stdin=text.encode()).stdout
        return [int(word) for word in output.removesuffix("\n").split(" ")]

    assert printed() == tokenizer.encode(text).ids
    assert printed("--no-bos") == tokenizer.encode(text).ids[1:]
    tokenizer.encode_special_tokens = True
    assert printed("--no-special") == tokenizer.encode(text).ids
    assert tandem("tokenize", tmp_path).stdout == "1 2\n"
    assert "not UTF-8 (byte 0xe9 at offset 3)" in refusal("tokenize", tmp_path, stdin=b"caf\xe9!")
