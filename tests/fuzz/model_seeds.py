"""The smallest whole models, so that most changes fall on settings and not on weights."""

import tempfile
from pathlib import Path

import gguf
from files import write_seed
from tiny import Tiny

SHAPE = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "head_dim": 4}
YARN = {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 16}
VARIANTS = {
    "llama": {"attention_bias": True, "rope_scaling": YARN},
    "mistral": {"model_type": "mistral", "sliding_window": 4, "rope_theta": 1e6},
    "qwen2": {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 0},
}


def add_scaling(writer: gguf.GGUFWriter) -> None:
    writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
    writer.add_rope_scaling_factor(2)
    writer.add_rope_dimension_count(4)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template("{{ messages[0].content }}")


with tempfile.TemporaryDirectory() as scratch:
    for name, settings in VARIANTS.items():
        folder = Tiny(**SHAPE, **settings, tie_word_embeddings=True).write_folder(
            Path(scratch) / name
        )
        config, tokenizer, weights = (
            (folder / file).read_bytes()
            for file in ("config.json", "tokenizer.json", "model.safetensors")
        )
        options = b'{"bos_token": "<s>", "add_bos_token": true, "chat_template": "{{ 1 }}"}'
        compact = b"".join(line.strip() for line in tokenizer.splitlines())
        write_seed(name, b"", config, b'{"eos_token_id": [2]}', options, compact, weights)
    path = Tiny(**SHAPE).write_gguf(Path(scratch) / "m.gguf", change=add_scaling)
    write_seed("gguf", path.read_bytes())
