"""The smallest whole models, so that most changes fall on settings and not on weights."""

import tempfile
from pathlib import Path

import gguf
from families import FAMILIES, Member, longrope
from files import write_seed

SHAPE = {
    "hidden_size": 4,
    "intermediate_size": 2,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 4,
    "tie_word_embeddings": True,
}
CHANGES = {
    "qwen3-moe": {"num_experts": 3, "moe_intermediate_size": 2},
    "gemma3": {"num_hidden_layers": 2, "sliding_window_pattern": 2, "sliding_window": 2},
    "phi3": {"rope_scaling": longrope(2)},
    "phi4": {"rope_scaling": longrope(1), "partial_rotary_factor": 0.5},
}


def add_text_settings(writer: gguf.GGUFWriter) -> None:
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template("{{ messages[0].content }}")


with tempfile.TemporaryDirectory() as scratch:
    for name in FAMILIES:
        model = Member(name, **{**SHAPE, **CHANGES.get(name, {})})
        folder = model.write_folder(Path(scratch) / name)
        config, tokenizer, weights = (
            (folder / file).read_bytes()
            for file in ("config.json", "tokenizer.json", "model.safetensors")
        )
        options = b'{"bos_token": "<s>", "add_bos_token": true, "chat_template": "{{ 1 }}"}'
        compact = b"".join(line.strip() for line in tokenizer.splitlines())
        write_seed(name, b"", config, b'{"eos_token_id": [2]}', options, compact, weights)
        path = model.convert(Path(scratch) / "m.gguf", change=add_text_settings)
        write_seed(f"{name}-gguf", path.read_bytes())
