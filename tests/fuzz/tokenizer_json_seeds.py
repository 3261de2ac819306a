"""Tokenizers of a few tokens, with every step that Tandem reads."""

import json

from files import write_seed
from tokenizers import AddedToken, Regex, Tokenizer, models, processors
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as pre
from vocabularies import FALLBACK, O200K, byte_level

STEPS = [
    (n.NFC(), byte_level(O200K)),
    (n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]), None),
    (n.Sequence([n.NFKC(), n.Lowercase(), n.Strip()]), pre.Metaspace()),
    (
        n.Replace(Regex(r"\s+"), "a"),
        pre.Sequence([pre.Digits(), pre.Punctuation(), pre.ByteLevel()]),
    ),
    (
        n.NFD(),
        pre.Sequence([pre.Split("a", "merged_with_next", True), pre.Metaspace("▁", "first")]),
    ),
]
TOKENS = ["<unk>", "<s>", "a", "b", "ab", "▁", "▁ab", "Ġ", "<0x41>", "\0"]
CONFIG = {
    "eos_token": {"content": "</s>"},
    "added_tokens_decoder": {"20": {"content": "cat", "lstrip": True, "special": True}},
}

for index, (normalizer, pre_tokenizer) in enumerate(STEPS):
    vocab = {token: number for number, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(models.BPE(vocab, [("a", "b"), ("▁", "ab")], **FALLBACK))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.add_special_tokens(["<s>", AddedToken("</s>", rstrip=True)])
    tokenizer.add_tokens([AddedToken("[pad]", single_word=True)])
    marks = processors.TemplateProcessing("<s> $A <s>", special_tokens=[("<s>", 1)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), marks])
    spec = tokenizer.to_str().replace('["a","b"]', '"a b"').encode()
    write_seed(str(index), spec, json.dumps(CONFIG).encode(), b'{"eos_token_id": [1, 2]}')
