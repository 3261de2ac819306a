"""The smallest whole models, so that most changes fall on settings and not on weights."""

import tempfile
from pathlib import Path

import gguf
import numpy as np
from families import FAMILIES, Member, Settings, longrope
from files import finish, write_seed
from specimens import FULL, LINEAR, SLIDING, SPECIMENS, Specimen
from tiny import Tiny, add_vocabulary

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
    "qwen35": {"layer_types": [LINEAR, FULL]},
    "qwen35-moe": {"layer_types": [LINEAR, FULL]},
    "gemma4": {"layer_types": [SLIDING, FULL]},
    "gemma4-small": {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL] * 2},
    "lfm2": {"layer_types": ["conv", FULL]},
    "smollm3": {"no_rope_layers": [1, 0]},
}
SPECIMEN_SHAPE = {
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 4,
    "moe_intermediate_size": 2,
    "shared_expert_intermediate_size": 2,
    "global_head_dim": 8,
    "hidden_size_per_layer_input": 1,
    "sliding_window": 2,
    "block_ff_dim": 3,
    "block_multiple_of": 2,
}

# GGUFs of the families that have a list of settings for their layers.
GGUF_SHAPE = {
    "block_count": 2,
    "context_length": 64,
    "embedding_length": 4,
    "feed_forward_length": 2,
    "attention.head_count": 1,
    "attention.key_length": 8,
    "attention.layer_norm_rms_epsilon": 1e-6,
}
GGUF_KEYS: dict[str, Settings] = {
    "qwen35": {
        "attention.recurrent_layers": [True, False],
        "ssm.conv_kernel": 4,
        "ssm.group_count": 1,
        "ssm.state_size": 4,
        "ssm.time_step_rank": 2,
        "ssm.inner_size": 8,
    },
    "gemma4-small": {
        "block_count": 4,
        "feed_forward_length": [2, 2, 4, 4],
        "embedding_length_per_layer_input": 1,
        "attention.key_length_swa": 8,
        "attention.shared_kv_layers": 2,
        "attention.sliding_window": 2,
        "attention.sliding_window_pattern": [True, False] * 2,
    },
    "lfm2": {"attention.head_count_kv": [0, 1], "shortconv.l_cache": 3},
}


def add_text_settings(writer: gguf.GGUFWriter) -> None:
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_array("tokenizer.ggml.suppress_tokens", [3])
    writer.add_chat_template("{{ messages[0].content }}")


def write_folder_seed(name: str, model: Tiny, scratch: Path) -> None:
    folder = model.write_folder(scratch / name)
    config, tokenizer, weights = (
        (folder / file).read_bytes()
        for file in ("config.json", "tokenizer.json", "model.safetensors")
    )
    options = b'{"bos_token": "<s>", "add_bos_token": true, "chat_template": "{{ 1 }}"}'
    generation = b'{"eos_token_id": [2], "suppress_tokens": [3]}'
    compact = b"".join(line.strip() for line in tokenizer.splitlines())
    write_seed(name, b"", config, generation, options, compact, weights)


def write_gguf_seed(architecture: str, model: Specimen, keys: Settings, scratch: Path) -> None:
    """The tensors get their names and shapes, but not the values that a converter would give."""
    writer = gguf.GGUFWriter(scratch / "m.gguf", architecture)
    for key, value in {**GGUF_SHAPE, **keys}.items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    add_vocabulary(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 4)
    for name, values in model.weights.items():
        name = name.replace("dt_bias", "dt_proj.bias").replace("scalar", "scalar.weight")
        shaped = values[:, 0] if values.ndim == 3 else values
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), shaped)
    if architecture == "gemma4":
        writer.add_tensor("rope_freqs.weight", np.array([1, 1e30, 1e30, 1e30], np.float32))
    finish(writer)
    write_seed(f"{architecture}-gguf", (scratch / "m.gguf").read_bytes())


with tempfile.TemporaryDirectory() as temporary:
    scratch = Path(temporary)
    for name in FAMILIES:
        member = Member(name, **{**SHAPE, **CHANGES.get(name, {})})
        write_folder_seed(name, member, scratch)
        path = member.convert(scratch / "m.gguf", change=add_text_settings)
        write_seed(f"{name}-gguf", path.read_bytes())
    for name, settings in SPECIMENS.items():
        sizes = {key: size for key, size in SPECIMEN_SHAPE.items() if settings.get(key)}
        layers = {"num_hidden_layers": 2, "head_dim": 8}
        specimen = Specimen(name, **{**SHAPE, **layers, **sizes, **CHANGES.get(name, {})})
        write_folder_seed(name, specimen, scratch)
        if name in GGUF_KEYS:
            write_gguf_seed(name.removesuffix("-small"), specimen, GGUF_KEYS[name], scratch)
