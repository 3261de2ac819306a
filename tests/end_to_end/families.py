"""A small random model of each family, as a Hugging Face folder and as a GGUF.

The settings are spelled as the published models spell them. Windows and original contexts are
shorter than the longer prompts, and the weights are large enough that each feature shows.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray
from tiny import Tiny

Settings = dict[str, Any]
Floats = NDArray[np.float32]

ORIGINAL = {"original_max_position_embeddings": 48}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"type": "yarn", "factor": 4.0, **ORIGINAL}
UPPER_WINDOW = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
QWEN3_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}


def longrope(pairs: int) -> Settings:
    return {
        "type": "longrope",
        "short_factor": np.linspace(1, 2, pairs).tolist(),
        "long_factor": np.linspace(1.5, 12, pairs).tolist(),
    }


COMMON = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 270,  # above the tokenizer's
    "max_position_embeddings": 192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1000.0,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}

FAMILIES: dict[str, Settings] = {
    "llama2": {
        "model_type": "llama",
        "num_key_value_heads": 4,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_scaling": {"type": "linear", "factor": 4.0},
    },
    "llama3": {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "rope_scaling": {**LLAMA3, **ORIGINAL},
    },
    "mistral": {"model_type": "mistral", "head_dim": 32, "sliding_window": 21},
    "mixtral": {
        "model_type": "mixtral",
        "sliding_window": 21,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
    },
    "qwen2": {"model_type": "qwen2", "rope_scaling": YARN, **UPPER_WINDOW},
    "qwen3": {"model_type": "qwen3", "head_dim": 32, "rope_scaling": YARN, **UPPER_WINDOW},
    "qwen3-moe": {
        "model_type": "qwen3_moe",
        "head_dim": 32,
        "rope_scaling": YARN,
        "norm_topk_prob": True,
        **QWEN3_EXPERTS,
    },
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 7,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "query_pre_attn_scalar": 32,
        "tie_word_embeddings": True,
        "sliding_window": 21,
        "rope_theta": 1e6,
        "rope_local_base_freq": 500.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "phi3": {
        "model_type": "phi3",
        "num_key_value_heads": 4,
        "sliding_window": 21,
        "rope_scaling": longrope(8),
        **ORIGINAL,
    },
    "phi4": {
        "model_type": "phi3",
        "tie_word_embeddings": True,
        "partial_rotary_factor": 0.75,
        "rope_scaling": longrope(6),
        **ORIGINAL,
    },
}

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "mixtral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
    "phi3": gguf.MODEL_ARCH.PHI3,
}


class Member(Tiny):
    """A model of one of FAMILIES. A setting that is changed to `...` is left out."""

    def __init__(self, family: str, **changes: Any) -> None:
        settings = {**COMMON, **FAMILIES[family], **changes}
        self.config = c = {key: value for key, value in settings.items() if value is not ...}
        self.kind = c["model_type"]
        self.is_gemma = self.kind == "gemma3_text"
        self.head_dim = c.get("head_dim", c["hidden_size"] // c["num_attention_heads"])
        self.experts = c.get("num_experts", c.get("num_local_experts", 0))
        self.rng = np.random.default_rng(1)
        self.weights: dict[str, Floats] = {}

        self.add("model.embed_tokens", c["vocab_size"], c["hidden_size"])
        self.add_norm("model.norm", c["hidden_size"])
        if not c["tie_word_embeddings"]:
            self.add("lm_head", c["vocab_size"], c["hidden_size"])
        norms = ["input", "post_attention"] + self.is_gemma * [
            "pre_feedforward",
            "post_feedforward",
        ]
        for layer in range(c["num_hidden_layers"]):
            for norm in norms:
                self.add_norm(f"model.layers.{layer}.{norm}_layernorm", c["hidden_size"])
            self.add_attention(f"model.layers.{layer}.self_attn")
            self.add_ffn(layer)

    def add_norm(self, name: str, width: int) -> None:
        self.add(name, width)
        self.weights[f"{name}.weight"] -= self.is_gemma

    def add_attention(self, name: str) -> None:
        c, width = self.config, self.config["hidden_size"]
        queries, keys = (c[f"num_{n}_heads"] * self.head_dim for n in ("attention", "key_value"))
        bias = c.get("attention_bias", False)
        parts = {"q": queries, "k": keys, "v": keys}
        for part, rows in ({"qkv": queries + 2 * keys} if self.kind == "phi3" else parts).items():
            self.add(f"{name}.{part}_proj", rows, width, bias=bias or self.kind == "qwen2")
        self.add(f"{name}.o_proj", width, queries, bias=bias)
        if self.kind in ("qwen3", "qwen3_moe", "gemma3_text"):
            for part in "qk":
                self.add_norm(f"{name}.{part}_norm", self.head_dim)
                self.weights[f"{name}.{part}_proj.weight"] *= 2

    def add_ffn(self, layer: int) -> None:
        c, width, ffn = self.config, self.config["hidden_size"], self.config["intermediate_size"]
        name, parts = f"model.layers.{layer}.mlp", ("gate_proj", "up_proj", "down_proj")
        if self.kind == "phi3":
            self.add(f"{name}.gate_up_proj", 2 * ffn, width)
            self.add(f"{name}.down_proj", width, ffn)
            return
        if self.kind == "mixtral":
            name, parts = f"model.layers.{layer}.block_sparse_moe", ("w1", "w3", "w2")
        blocks = [name]
        is_dense = layer in c.get("mlp_only_layers", []) or (layer + 1) % c.get(
            "decoder_sparse_step", 1
        )
        if self.experts and not is_dense:
            self.add(f"{name}.gate", self.experts, width)
            ffn = c.get("moe_intermediate_size", ffn)
            blocks = [f"{name}.experts.{expert}" for expert in range(self.experts)]
        for block in blocks:
            for part, shape in zip(parts, [(ffn, width), (ffn, width), (width, ffn)], strict=True):
                self.add(f"{block}.{part}", *shape, bias=c.get("mlp_bias", False))

    def add_gguf_settings(self, writer: gguf.GGUFWriter) -> None:
        c = self.config
        super().add_gguf_settings(writer)
        if "head_dim" in c:
            writer.add_value_length(self.head_dim)
        is_off = self.kind.startswith("qwen") and not c.get("use_sliding_window")
        is_stated = self.kind not in ("qwen2", "qwen3") and not is_off  # none says which layers
        if self.kind == "phi3" or (is_stated and c.get("sliding_window")):
            writer.add_sliding_window(c.get("sliding_window") or 0)
        if self.experts:
            writer.add_expert_count(self.experts)
            writer.add_expert_used_count(c["num_experts_per_tok"])
        if "moe_intermediate_size" in c:
            writer.add_expert_feed_forward_length(c["moe_intermediate_size"])

    def add_gguf_rope(self, writer: gguf.GGUFWriter) -> None:
        c, scaling = self.config, self.config.get("rope_scaling") or {}
        rotated = int(self.head_dim * c.get("partial_rotary_factor", 1))
        writer.add_rope_dimension_count(rotated)
        writer.add_rope_freq_base(c["rope_theta"])
        if self.is_gemma:
            writer.add_rope_freq_base_swa(c["rope_local_base_freq"])

        kind = scaling.get("type", scaling.get("rope_type"))
        original = {**c, **scaling}.get("original_max_position_embeddings")
        if kind in ("linear", "yarn"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
            writer.add_rope_scaling_factor(scaling["factor"])
        if kind in ("yarn", "longrope"):
            writer.add_rope_scaling_orig_ctx_len(original)
        if kind == "longrope":
            writer.add_rope_scaling_attn_factors(
                math.sqrt(math.log(c["max_position_embeddings"], original))
            )
            for length in ("short", "long"):
                factors = np.array(scaling[f"{length}_factor"], np.float32)
                writer.add_tensor(f"rope_factors_{length}.weight", factors)
        if kind == "llama3":
            turns = original * c["rope_theta"] ** -(np.arange(0, rotated, 2) / rotated) / math.tau
            band = [scaling["low_freq_factor"], scaling["high_freq_factor"]]
            speeds = np.interp(turns, band, [1 / scaling["factor"], 1])
            writer.add_tensor("rope_freqs.weight", (1 / speeds).astype(np.float32))

    def gguf_tensors(self) -> Iterator[tuple[str, Floats]]:
        """Experts are stacked, Gemma's norms hold their whole weight, and Llama's pairs adjoin."""
        architecture = ARCHITECTURES[self.kind]
        names = gguf.get_tensor_name_map(architecture, self.config["num_hidden_layers"])
        for name, values in self.weights.items():
            if ".experts.0." in name:
                each = (name.replace(".experts.0.", f".experts.{n}.") for n in range(self.experts))
                values = np.stack([self.weights[expert] for expert in each])
                name = name.replace(".experts.0.", ".experts.")
                name = name.replace("block_sparse_moe", "feed_forward").removeprefix(
                    "model." if self.kind == "mixtral" else ""
                )
            elif ".experts." in name:
                continue
            if self.is_gemma and "norm" in name:
                values = values + 1
            if architecture == gguf.MODEL_ARCH.LLAMA and ("q_proj" in name or "k_proj" in name):
                halves = values.reshape(-1, 2, self.head_dim // 2, *values.shape[1:])
                values = halves.swapaxes(1, 2).reshape(values.shape)
            yield names.get_name(name, (".weight", ".bias")), values

    def convert(
        self,
        path: Path,
        format_of: Callable[[str], Format] = lambda name: Format.F32,
        change: Callable[[gguf.GGUFWriter], object] = lambda writer: None,
    ) -> Path:
        """Writes the GGUF. `format_of` gives each matrix's type, by its name there."""
        writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[ARCHITECTURES[self.kind]])
        self.add_gguf_settings(writer)
        self.add_gguf_rope(writer)
        for name, values in self.gguf_tensors():
            form = format_of(name) if values.ndim > 1 else Format.F32
            writer.add_tensor(name, gguf.quantize(values, form), raw_dtype=form)
        change(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path
