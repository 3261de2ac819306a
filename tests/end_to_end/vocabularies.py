"""Small tokenizers of each family's kind, made by `tokenizers`, and random text to try on them."""

import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|"
    r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = O200K.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")

FRAGMENTS = (
    "the|The|cat|cats|sat|don't|I'LL|we've|'ſ|7|42|2024|3.14|½|٣|Ⅷ|é|e\u0301|\u0323|naïve|ß|İ|ΟΣ|ǅ|"
    "ﬁ|Å|Жук|中文|한글|\u1112\u1161|\u11ab|ไทย|हिंदी|😀|👩\u200d🚀|!|?!|...|-|_|/|$|<s>|</s>|<mask>|"
    "[pad]|<|<0x41>|▁|Ġ| | | |  |    |\n|\n\n|\r\n|\t|\0|\x04|\x1c|\x7f|\x85|\xa0|\xad|\u180e|"
    "\u2003|\u200b|\u2028|\u3000|\ufeff"
)
PIECES = FRAGMENTS.split("|") + ["<|im_start|>", "<|im_end|>"]
SPECIALS = ["<unk>", "<s>", "</s>"]


def random_texts(seed: int, count: int, pieces: Sequence[str] = PIECES) -> list[str]:
    rng = random.Random(seed)
    return ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(count)]


def random_unicode(seed: int, count: int) -> list[str]:
    """Fragments among any characters at all, assigned or not."""
    rng = random.Random(seed)
    points = [
        rng.randrange(end) for end in (0x250, 0x3100, 0x20000, 0x110000) for _ in range(count)
    ]
    characters = [chr(point) for point in points if not 0xD800 <= point < 0xE000]
    return random_texts(seed, count, characters + PIECES * (len(characters) // len(PIECES)))


def long_words(seed: int, length: int) -> list[str]:
    rng = random.Random(seed)
    runs = [unit * length for unit in ("a", " ", "7", "\n", " \n", "é", "cat")]
    mixes = (["the", "cat", "sat", "s"], ["中文", "한글"], ["...", "-", "_"])
    return [run + "x" for run in runs] + ["".join(rng.choices(mix, k=length)) for mix in mixes]


def byte_level(pattern: str) -> Any:
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(False, False, False)])


def trained(normalizer: Any, pre_tokenizer: Any, all_bytes: bool = True, **options: Any) -> Any:
    """It learns from unsplit text, so that a word cut in the wrong place gets other ids."""
    is_byte_level = "unk_token" not in options
    tokenizer = Tokenizer(models.BPE(**options))
    if is_byte_level:
        tokenizer.pre_tokenizer = pre.ByteLevel(False, use_regex=False)
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=SPECIALS,
        initial_alphabet=pre.ByteLevel.alphabet() if is_byte_level and all_bytes else [],
        show_progress=False,
    )
    known = [piece for piece in PIECES if piece not in ("ไทย", "😀", "\x04") and "<" not in piece]
    tokenizer.train_from_iterator(random_texts(1, 600, known), trainer)
    spec = json.loads(tokenizer.to_str())
    vocab = spec["model"]["vocab"]
    extra = [f"<0x{byte:02X}>" for byte in range(256)] if options.get("byte_fallback") else ["cast"]
    for token in extra:  # no merge makes "cast", so only ignore_merges can
        vocab.setdefault(token, len(vocab))
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    unmark = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.decoder = decoders.ByteLevel() if is_byte_level else unmark
    return tokenizer


FALLBACK: dict[str, Any] = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
MARK_SPACES = normalizers.Replace(" ", "▁")

# By the name that GGUF gives to the pre-tokenizer.
BYTE_LEVEL: dict[str, Callable[[], Any]] = {
    "gpt-2": lambda: trained(None, pre.ByteLevel(False)),
    "olmo": lambda: trained(normalizers.NFC(), pre.ByteLevel(False)),
    "smollm": lambda: trained(None, pre.Sequence([pre.Digits(True), pre.ByteLevel(False)])),
    "llama-bpe": lambda: trained(None, byte_level(LLAMA3), ignore_merges=True),
    "dbrx": lambda: trained(None, byte_level(LLAMA3)),
    "qwen2": lambda: trained(normalizers.NFC(), byte_level(QWEN2)),
    "qwen35": lambda: trained(None, byte_level(QWEN35)),
    "glm4": lambda: trained(None, byte_level(LLAMA3), ignore_merges=True),
    "gpt-4o": lambda: trained(None, byte_level(O200K)),
    "tekken": lambda: trained(None, byte_level(TEKKEN), ignore_merges=True),
}
SENTENCEPIECE: dict[str, Callable[[], Any]] = {
    "llama2": lambda: trained(
        normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None, **FALLBACK
    ),
    "mistral": lambda: trained(None, pre.Metaspace("▁", "first", False), **FALLBACK),
    "gemma": lambda: trained(MARK_SPACES, pre.Split(" ", "merged_with_previous"), **FALLBACK),
}


def spec_of(tokenizer: Any) -> dict[str, Any]:
    return dict(json.loads(tokenizer.to_str()))


def write_folder(folder: Path, spec: dict[str, Any], **others: Any) -> Path:
    """Each of `others` is another JSON file."""
    folder.mkdir(exist_ok=True)
    for name, value in {"tokenizer": spec, **others}.items():
        (folder / f"{name}.json").write_text(json.dumps(value, ensure_ascii=False))
    return folder


def write_gguf(path: Path, keys: dict[str, Any], architecture: str = "llama") -> Path:
    """`keys` go under tokenizer.ggml; None leaves one out."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        if isinstance(value, bytes):
            writer.add_array(f"tokenizer.ggml.{key}", value)
        elif value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def byte_level_keys(tokenizer: Any, pre_tokenizer: str) -> dict[str, Any]:
    spec = spec_of(tokenizer)
    added = {token["id"]: token["special"] for token in spec["added_tokens"]}
    kinds = {None: TokenType.NORMAL, True: TokenType.CONTROL, False: TokenType.USER_DEFINED}
    ids = range(tokenizer.get_vocab_size())
    first = tokenizer.encode("").ids
    return {
        "model": "gpt2",
        "pre": pre_tokenizer,
        "tokens": [tokenizer.id_to_token(index) for index in ids],
        "token_type": [int(kinds[added.get(index)]) for index in ids],
        "merges": [" ".join(pair) for pair in spec["model"]["merges"]],
        "bos_token_id": first[0] if first else None,
        "add_bos_token": bool(first),
    }
