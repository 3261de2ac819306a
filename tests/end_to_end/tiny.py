"""Small random Llama models, written by the formats' own libraries."""

import itertools
import json

import gguf
import numpy as np
import safetensors.numpy
import tokenizers
from gguf import GGMLQuantizationType as Format

TOKENS = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", "a", "b"]

# Where a block keeps its f16 scales; `gguf` reads these formats but cannot write them.
K_SCALES = {
    Format.Q2_K: {80: 5e-3, 82: 7.5e-3},
    Format.Q3_K: {108: 1.5e-3},
    Format.Q4_K: {0: 3e-4, 2: 2.2e-3},
    Format.Q5_K: {0: 1.5e-4, 2: 2.3e-3},
    Format.Q6_K: {208: 5e-5},
    Format.IQ4_NL: {0: 9e-4},
    Format.IQ4_XS: {0: 5e-5},
    Format.IQ1_S: {0: 8e-3},
    Format.IQ1_M: {54: 2e-3},  # only its top four bits are there
    Format.IQ2_XXS: {0: 1.3e-3},
    Format.IQ2_XS: {0: 1.3e-3},
    Format.IQ2_S: {0: 1.3e-3},
    Format.IQ3_XXS: {0: 4.5e-4},
    Format.IQ3_S: {0: 5e-4},
}


def encode(values, form, rng):
    if form not in K_SCALES:
        return gguf.quantize(values, form)
    block, block_bytes = gguf.GGML_QUANT_SIZES[form]
    blocks = rng.integers(0, 256, (values.size // block, block_bytes), np.uint8)
    for at, scale in K_SCALES[form].items():
        scales = (scale * rng.uniform(0.5, 1.5, (len(blocks), 1))).astype(np.float16)
        blocks[:, at : at + 2] = scales.view(np.uint8)
    return blocks.reshape(len(values), -1)


def add_vocabulary(writer, words=(), size=0):
    tokens = [*TOKENS, *words]
    spare = [f"[PAD{token}]" for token in range(len(tokens), size)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + spare)
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * len(tokens[259:]) + [5] * len(spare))
    writer.add_token_scores([0.0] * len(tokens + spare))


class Tiny:
    """A Hugging Face configuration and its weights. Each setting clearly moves the logits."""

    words = []  # further tokens, in a GGUF

    def __init__(self, **settings):
        self.config = c = {
            "model_type": "llama",
            "hidden_size": 48,
            "intermediate_size": 70,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "vocab_size": 270,  # above the tokenizer's
            "max_position_embeddings": 256,
            "rms_norm_eps": 1e-5,
            "tie_word_embeddings": False,
            "eos_token_id": 2,
            **settings,
        }
        self.rng = np.random.default_rng(1)
        width, ffn = c["hidden_size"], c["intermediate_size"]
        queries, keys = (c[f"num_{n}_heads"] * c["head_dim"] for n in ("attention", "key_value"))
        self.weights = {}
        self.add("model.embed_tokens", c["vocab_size"], width)
        self.add("model.norm", width)
        if not c["tie_word_embeddings"]:
            self.add("lm_head", c["vocab_size"], width)
        for layer in (f"model.layers.{i}" for i in range(c["num_hidden_layers"])):
            self.add(f"{layer}.input_layernorm", width)
            self.add(f"{layer}.post_attention_layernorm", width)
            for name, *shape in (("q", queries, width), ("k", keys, width), ("v", keys, width)):
                self.add(f"{layer}.self_attn.{name}_proj", *shape, bias=c.get("attention_bias"))
            self.add(f"{layer}.self_attn.o_proj", width, queries, bias=c.get("attention_bias"))
            for name, *shape in (("gate", ffn, width), ("up", ffn, width), ("down", width, ffn)):
                self.add(f"{layer}.mlp.{name}_proj", *shape, bias=c.get("mlp_bias"))

    def add(self, name, *shape, bias=False):
        values = self.rng.standard_normal(shape, np.float32)
        is_norm = len(shape) == 1
        self.weights[f"{name}.weight"] = 1 + values / 5 if is_norm else values / shape[1] ** 0.5
        if bias:
            self.weights[f"{name}.bias"] = self.rng.standard_normal(shape[0], np.float32) / 2

    def write_folder(self, folder, shards=1):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config))
        vocab = {token: index for index, token in enumerate(TOKENS)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [], byte_fallback=True))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        tokenizer.add_special_tokens(TOKENS[:3])
        tokenizer.save(str(folder / "tokenizer.json"))

        files = (
            ["model.safetensors"] if shards == 1 else [f"{i}.safetensors" for i in range(shards)]
        )
        homes = {name: files[i % shards] for i, name in enumerate(self.weights)}
        for file in files:
            tensors = {name: self.weights[name] for name in homes if homes[name] == file}
            safetensors.numpy.save_file(tensors, folder / file)
        if shards > 1:
            index = {"metadata": {}, "weight_map": homes}
            (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        return folder

    def gguf_order(self, name, rows):
        """GGUF reorders the rows of Q and K, so that each rotated pair is adjacent."""
        order = np.arange(rows)
        if "q_proj" in name or "k_proj" in name:
            return order.reshape(-1, 2, self.config["head_dim"] // 2).swapaxes(1, 2).ravel()
        return order

    def add_gguf_settings(self, writer):
        c = self.config
        writer.add_block_count(c["num_hidden_layers"])
        writer.add_context_length(c["max_position_embeddings"])
        writer.add_embedding_length(c["hidden_size"])
        writer.add_feed_forward_length(c["intermediate_size"])
        writer.add_head_count(c["num_attention_heads"])
        writer.add_head_count_kv(c["num_key_value_heads"])
        if "head_dim" in c:
            writer.add_key_length(c["head_dim"])
        writer.add_layer_norm_rms_eps(c["rms_norm_eps"])
        add_vocabulary(writer, self.words, c["vocab_size"])

    def write_gguf(self, path, form=Format.F32, change=None, **options):
        """`form` is the matrices' format, or an iterator with one for each. Afterwards `weights`
        holds what the file does, as `gguf` decodes it."""
        forms = itertools.repeat(form) if isinstance(form, Format) else form
        writer = gguf.GGUFWriter(path, "llama", **options)
        self.add_gguf_settings(writer)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.config["num_hidden_layers"])
        for name, values in self.weights.items():
            order = self.gguf_order(name, len(values))
            kind = next(forms) if values.ndim == 2 else Format.F32
            stored = encode(values[order], kind, self.rng)
            values[order] = gguf.dequantize(stored, kind)
            writer.add_tensor(names.get_name(name, (".weight", ".bias")), stored, raw_dtype=kind)
        if change:
            change(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path
