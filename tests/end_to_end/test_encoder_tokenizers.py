"""WordPiece and Unigram, and the steps that go with them, against `tokenizers`."""

import base64
import json
import unicodedata

import pytest
from gguf import TokenType
from harness import refusal, tandem
from llama_source import llama_source
from text_probe import assert_published_ids, assert_same_ids
from tokenizers import Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from vocabularies import (
    PIECES,
    long_words,
    random_texts,
    random_unicode,
    spec_of,
    write_folder,
    write_gguf,
)

TEXTS = ["", *random_texts(2, 300), *long_words(4, 200), "cat" * 33 + "s", "cat" * 33 + "ss"]
KNOWN = [piece for piece in PIECES if piece not in ("ไทย", "😀", "▁") and "<" not in piece]
MARKS = ["<unk>", "<s>", "</s>"]


def is_old(text):
    """`tokenizers` classes characters by old tables here."""
    category = unicodedata.ucd_3_2_0.category
    return all(category(c) == unicodedata.category(c) for c in text)


def trained(model, trainer, normalizer, pre_tokenizer):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.train_from_iterator(random_texts(1, 300, KNOWN), trainer)
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return tokenizer


def wordpiece(**edits):
    trainer = trainers.WordPieceTrainer(vocab_size=400, special_tokens=MARKS, show_progress=False)
    model = models.WordPiece(unk_token="<unk>")
    return trained(model, trainer, normalizers.BertNormalizer(**edits), pre.BertPreTokenizer())


def unigram(normalizer=None):
    """Its scores are whole numbers, so that many ways to cut a word tie."""
    trainer = trainers.UnigramTrainer(
        vocab_size=300, special_tokens=MARKS, unk_token="<unk>", show_progress=False
    )
    steps = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    spec = spec_of(trained(models.Unigram(), trainer, normalizer, steps))
    spec["model"]["vocab"] = [[token, round(score)] for token, score in spec["model"]["vocab"]]
    return Tokenizer.from_str(json.dumps(spec))


KINDS = {
    "uncased": wordpiece,
    "cased": lambda: wordpiece(lowercase=False),
    "accents kept": lambda: wordpiece(strip_accents=False),
    "bare": lambda: wordpiece(clean_text=False, handle_chinese_chars=False),
    "unigram": unigram,
    "unigram without accents": lambda: unigram(
        normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents()])
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_tokenizer_json(tmp_path, kind):
    tokenizer = KINDS[kind]()
    assert_same_ids(write_folder(tmp_path, spec_of(tokenizer)), tokenizer, TEXTS)


@pytest.mark.parametrize("lowercase", [True, False])
def test_wordpiece_gguf(tmp_path, lowercase):
    tokenizer = wordpiece(lowercase=lowercase)
    tokens = [tokenizer.id_to_token(index) for index in range(3, tokenizer.get_vocab_size())]
    keys = {
        "model": "bert",
        "tokens": MARKS + [token[2:] if token[:2] == "##" else "▁" + token for token in tokens],
        "token_type": [int(TokenType.CONTROL)] * 3 + [int(TokenType.NORMAL)] * len(tokens),
        **{"unknown_token_id": 0, "bos_token_id": 1, "seperator_token_id": 2},
        "normalizer.lowercase": lowercase,
    }
    texts = [text for text in TEXTS if "▁" not in text]  # which that spelling cannot tell apart
    assert_same_ids(write_gguf(tmp_path / "v.gguf", keys), tokenizer, texts)


def test_a_marks_spelling_can_stay_text(tmp_path):
    tokenizer = wordpiece()
    folder = write_folder(tmp_path, spec_of(tokenizer))
    ids = tandem("tokenize", folder, "--no-special", stdin=b"</s>").stdout.split()
    assert ids.count("2") == 1  # only the one that ends every text


@pytest.mark.parametrize(
    ("kind", "key", "value", "want"),
    [
        ("uncased", "unk_token", "nowhere", '"unk_token" must be a token'),
        ("uncased", "continuing_subword_prefix", "", "WordPiece without a prefix"),
        ("unigram", "unk_id", 10**6, '"unk_id" must be a whole number'),
        ("unigram", "vocab", [["a", 0], ["b"], ["c", 0]], 'entry 1 of "vocab" is not'),
        ("unigram", "byte_fallback", True, "Unigram on bytes"),
    ],
)
def test_faults(tmp_path, kind, key, value, want):
    spec = spec_of(KINDS[kind]())
    spec["model"][key] = value
    assert want in refusal("tokenize", write_folder(tmp_path, spec))


@pytest.mark.slow
def test_berts_published_ids():
    path = llama_source() / "models" / "ggml-vocab-bert-bge.gguf"
    assert_published_ids(path, path)


@pytest.mark.slow
def test_xlm_robertas_vocabulary(tmp_path):
    """Its table of replacements is SentencePiece's compiled NFKC."""
    from huggingface_hub import hf_hub_download

    name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    decomposed = unicodedata.normalize("NFD", "Tiếng Việt, 한국어, がぎぐ, ａ́ ﬁ́")
    texts = [*TEXTS, decomposed, *filter(is_old, random_unicode(3, 3000))]
    spec = spec_of(tokenizer)
    assert_same_ids(write_folder(tmp_path, spec), tokenizer, texts)

    tokens, scores = zip(*spec["model"]["vocab"], strict=True)
    keys = {
        "model": "t5",
        "tokens": list(tokens),
        "scores": list(scores),
        "token_type": [3, 3, 3, 2] + [1] * (len(tokens) - 5) + [3],
        "precompiled_charsmap": base64.b64decode(spec["normalizer"]["precompiled_charsmap"]),
        **{"bos_token_id": 0, "eos_token_id": 2, "unknown_token_id": 3},
        **{"add_bos_token": True, "add_eos_token": True, "remove_extra_whitespaces": True},
    }
    assert_same_ids(write_gguf(tmp_path / "v.gguf", keys), tokenizer, texts)
