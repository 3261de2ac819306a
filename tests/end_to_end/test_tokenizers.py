"""Token ids against `tokenizers`, and against the ids published with real vocabularies."""

import json
import random

import gguf
import pytest
from harness import data, refusal, token_ids
from tiny import Tiny
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FRAGMENTS = (
    "the|The|cat|cats|sat|don't|I'LL|we've|7|42|2024|3.14|½|٣|Ⅷ|é|e\u0301|naïve|ß|Жук|中文|한글|"
    "ไทย|😀|👩\u200d🚀|!|?!|...|-|_|<s>|</s>|<mask>|[pad]|<|▁|Ġ| | | |  |    |\n|\n\n|\r\n|\t|\0|"
    "\x04|\x1c|\x7f|\x85|\xa0|\xad|\u180e|\u2003|\u200b|\u2028|\u3000|\ufeff"
)
PIECES = FRAGMENTS.split("|") + ["<|im_start|>", "<|im_end|>"]


def random_texts(seed, count, pieces=PIECES):
    rng = random.Random(seed)
    return ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(count)]


def trained(normalizer=None, pre_tokenizer=None, alphabet=(), **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    specials = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=specials, initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator(random_texts(1, 500, PIECES[::2]), trainer)
    spec = json.loads(tokenizer.to_str())
    vocab = spec["model"]["vocab"]
    extra = [f"<0x{byte:02X}>" for byte in range(256)] if options.get("byte_fallback") else ["cats"]
    for token in extra:  # no merge makes "cats", so only ignore_merges can
        vocab.setdefault(token, len(vocab))
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def llama3_style():
    steps = [pre.Split(Regex(LLAMA3_PATTERN), "isolated"), pre.ByteLevel(False, use_regex=False)]
    return trained(None, pre.Sequence(steps), pre.ByteLevel.alphabet(), ignore_merges=True)


FALLBACK = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
MARK_SPACES = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
KINDS = {
    "llama3": llama3_style,
    "byte level, some bytes missing": lambda: trained(None, pre.ByteLevel(True)),
    "digits": lambda: trained(None, pre.Sequence([pre.Digits(False), pre.ByteLevel(False)])),
    "llama2": lambda: trained(MARK_SPACES, **FALLBACK),
    "metaspace first": lambda: trained(None, pre.Metaspace("▁", "first", False), **FALLBACK),
    "metaspace split": lambda: trained(None, pre.Metaspace(), unk_token="<unk>", fuse_unk=True),
    "unfused unknowns": lambda: trained(None, pre.Metaspace("▁", "never"), unk_token="<unk>"),
}


def folder_with(tmp_path, spec):
    folder = Tiny().write_folder(tmp_path / "model")
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    return folder


def assert_same_ids(model, tokenizer, texts):
    for text, ids in zip(texts, token_ids(model, texts), strict=True):
        assert ids == tokenizer.encode(text).ids, repr(text[:200])


@pytest.mark.parametrize("joined_merges", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_tokenizer_json(tmp_path, kind, joined_merges):
    tokenizer = KINDS[kind]()
    tokenizer.add_tokens([AddedToken("[pad]", normalized=False)])
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, rstrip=True)])
    spec = json.loads(tokenizer.to_str())
    if joined_merges:
        spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    assert_same_ids(folder_with(tmp_path, spec), tokenizer, ["cats", *random_texts(2, 1500)])


def test_llama3_gguf(tmp_path):
    tokenizer = llama3_style()
    tokens = [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size())]
    writer = gguf.GGUFWriter(tmp_path / "vocab.gguf", "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens)
    writer.add_token_types([3] * 3 + [1] * (len(tokens) - 3))
    writer.add_token_merges(
        [" ".join(m) for m in json.loads(tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_bos_token_id(1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert_same_ids(tmp_path / "vocab.gguf", tokenizer, ["cats", *random_texts(3, 1500)])


@pytest.mark.parametrize("name", ["llama-spm", "gpt-2", "starcoder", "deepseek-coder"])
def test_published_ids(name):
    path = data(f"vocab/ggml-vocab-{name}.gguf")
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    bos, *got = token_ids(path, [[text, True] for text in ["", *texts[: len(lines)]]])
    assert got == [bos + [int(word) for word in line.split()] for line in lines]


@pytest.mark.slow
def test_smollm2(smollm):
    book = data("text/war-and-peace-opening.txt").read_text()
    texts = [book, "a" * 200000, " " * 200000 + "x", *random_texts(4, 5000)]
    assert_same_ids(smollm, Tokenizer.from_file(str(smollm / "tokenizer.json")), texts)


@pytest.mark.parametrize(
    ("section", "value", "name"),
    [
        ("normalizer", {"type": "Precompiled"}, "Precompiled"),
        ("pre_tokenizer", {"type": "Sequence", "pretokenizers": [{"type": "Novel"}]}, "Novel"),
        ("post_processor", {"type": "BertProcessing"}, "BertProcessing"),
        ("model", {"type": "Unigram"}, "Unigram"),
    ],
)
def test_unknown_steps_are_refused_by_name(tmp_path, section, value, name):
    folder = folder_with(tmp_path, {**json.loads(llama3_style().to_str()), section: value})
    message = refusal("run", folder, "-p", "the cat")
    assert "tokenizer.json" in message
    assert f'"{name}" is not supported' in message
