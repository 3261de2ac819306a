"""Vocabularies of a few tokens, of each kind."""

import sys
from pathlib import Path

from vocabularies import BYTE_LEVEL, write_gguf

KEYS = {
    "tokens": ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "▁ab", "Ġ", "<0x41>", "[pad]", "x"],
    "token_type": [2, 3, 3, 1, 1, 1, 1, 1, 1, 6, 4, 5],
    "bos_token_id": 1,
    "eos_token_id": 2,
    "add_eos_token": True,
}
folder = Path(sys.argv[1])
for name in [*BYTE_LEVEL, "deepseek-coder", "deepseek-llm", "falcon"]:
    write_gguf(folder / name, KEYS | {"model": "gpt2", "pre": name, "merges": ["a b", "Ġ a"]})
write_gguf(folder / "gemma4", KEYS | {"model": "gemma4", "merges": ["a b", "▁ ab"]})
for family in ("llama", "phi3"):
    scores = [-float(index) for index in range(12)]
    write_gguf(
        folder / family,
        KEYS | {"model": "llama", "scores": scores, "add_space_prefix": True},
        family,
    )
