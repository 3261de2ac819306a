"""A small random model of each family whose layers differ in more than their windows, as a Hugging
Face folder. It needs no torch: `Specimen("qwen35").write_folder(path)`. converter.py makes GGUFs.

As in families.py, settings and tensors are spelled as the published models spell them, and the
weights are such that each feature shows. test_specimens.py checks both.
"""

from typing import Any

import numpy as np
from families import COMMON, ORIGINAL, Floats, Settings
from tiny import Tiny

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"

QWEN = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
}
QWEN35 = {
    **QWEN,
    "rope_theta": ...,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    },
}
QWEN_EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 48,
}
GEMMA_ROPES = {
    FULL: {"rope_type": "proportional", "rope_theta": 2000.0, "partial_rotary_factor": 0.25},
    SLIDING: {"rope_type": "default", "rope_theta": 500.0},
}
GEMMA = {
    "model_type": "gemma4_text",
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL] * 2,
    "sliding_window": 21,
    "head_dim": 16,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 4.0,
    "tie_word_embeddings": True,
    "rope_theta": ...,
    "rope_parameters": GEMMA_ROPES,
}
VALUES_FROM_KEYS = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
YARN = {"rope_type": "yarn", "factor": 4.0, "beta_fast": 4.0, "beta_slow": 1.0, **ORIGINAL}

SPECIMENS: dict[str, Settings] = {
    "qwen35": {
        **QWEN35,
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 5,
        "layer_types": [LINEAR, FULL, LINEAR, LINEAR, FULL],
    },
    "qwen35-moe": {
        **QWEN35,
        **QWEN_EXPERTS,
        "model_type": "qwen3_5_moe_text",
        "intermediate_size": ...,
        "layer_types": [LINEAR, LINEAR, LINEAR, FULL],
    },
    "qwen3-next": {
        **QWEN,
        **QWEN_EXPERTS,
        "model_type": "qwen3_next",
        "full_attention_interval": 2,
        "partial_rotary_factor": 0.25,
        "norm_topk_prob": True,
    },
    "gemma4": {**GEMMA, **VALUES_FROM_KEYS},
    "gemma4-small": {
        **GEMMA,
        "num_hidden_layers": 6,
        "layer_types": [SLIDING, FULL, SLIDING, FULL, SLIDING, FULL],
        "hidden_size_per_layer_input": 16,
        "vocab_size_per_layer_input": 270,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
    },
    "gemma4-moe": {
        **GEMMA,
        **VALUES_FROM_KEYS,
        "num_hidden_layers": 2,
        "layer_types": [SLIDING, FULL],
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 3,
        "moe_intermediate_size": 32,
    },
    "gpt-oss": {
        "model_type": "gpt_oss",
        "head_dim": 32,
        "intermediate_size": 32,
        "layer_types": [SLIDING, FULL],
        "sliding_window": 21,
        "attention_bias": True,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "swiglu_limit": 7.0,
        "rope_scaling": {**YARN, "truncate": False},
    },
    "lfm2": {
        "model_type": "lfm2",
        "num_hidden_layers": 4,
        "layer_types": ["conv", "conv", FULL, "conv"],
        "conv_L_cache": 3,
        "intermediate_size": ...,
        "block_ff_dim": 130,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 32,
        "rms_norm_eps": ...,
        "norm_eps": 1e-5,
        "tie_word_embeddings": True,
    },
    "ministral3": {
        "model_type": "ministral3",
        "head_dim": 32,
        "rope_theta": ...,
        "rope_parameters": {
            **YARN,
            "rope_theta": 1000.0,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.5,
        },
    },
    "glm4-moe": {
        "model_type": "glm4_moe",
        "num_hidden_layers": 3,
        "head_dim": 32,
        "partial_rotary_factor": 0.5,
        "attention_bias": True,
        "use_qk_norm": True,
        "first_k_dense_replace": 1,
        "n_routed_experts": 12,
        "num_experts_per_tok": 3,
        "n_group": 4,
        "topk_group": 2,
        "n_shared_experts": 2,
        "moe_intermediate_size": 32,
        "routed_scaling_factor": 1.5,
        "norm_topk_prob": True,
        "num_nextn_predict_layers": 0,
    },
    "smollm3": {
        "model_type": "smollm3",
        "num_hidden_layers": 4,
        "no_rope_layers": [1, 1, 1, 0],
        "tie_word_embeddings": True,
    },
    "granite": {
        "model_type": "granite",
        "embedding_multiplier": 4.0,
        "attention_multiplier": 0.4,
        "residual_multiplier": 0.5,
        "logits_scaling": 2.0,
        "tie_word_embeddings": True,
    },
}


def is_mixture(config: Settings) -> bool:
    return "num_experts_per_tok" in config or "top_k_experts" in config


class Specimen(Tiny):
    """A model of one of SPECIMENS. A setting that is changed to `...` is left out."""

    def __init__(self, family: str, **changes: Any) -> None:
        settings = {**COMMON, **SPECIMENS[family], **changes}
        self.config = c = {key: value for key, value in settings.items() if value is not ...}
        self.kind, self.width = c["model_type"], c["hidden_size"]
        self.rng = np.random.default_rng(1)
        self.weights: dict[str, Floats] = {}

        self.add("model.embed_tokens", c["vocab_size"], self.width)
        self.add_norms("model.", "embedding_norm" if self.kind == "lfm2" else "norm")
        if not c["tie_word_embeddings"]:
            self.add("lm_head", c["vocab_size"], self.width)
        if c.get("hidden_size_per_layer_input"):
            self.add_table()
        for layer in range(c["num_hidden_layers"]):
            self.add_layer(f"model.layers.{layer}.", layer)

    def draw(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> None:
        self.weights[name] = mean + spread * self.rng.standard_normal(shape, np.float32)

    def add_norms(self, at: str, *names: str, width: int = 0) -> None:
        mean = 0 if self.kind.startswith("qwen") else 1
        for name in names:
            self.draw(f"{at}{name}.weight", width or self.width, mean=mean, spread=0.2)

    def add_mlp(self, at: str, ffn: int, names: str = "gate_proj up_proj down_proj") -> None:
        gate, up, down = names.split()
        self.add(at + gate, ffn, self.width)
        self.add(at + up, ffn, self.width)
        self.add(at + down, self.width, ffn)

    def add_stacked_experts(self, at: str) -> None:
        count, ffn = self.config["num_experts"], self.config["moe_intermediate_size"]
        self.draw(f"{at}gate_up_proj", count, 2 * ffn, self.width, spread=self.width**-0.5)
        self.draw(f"{at}down_proj", count, self.width, ffn, spread=ffn**-0.5)

    def add_attention(self, at: str, parts: str = "qkvo", norms: str = "", **heads: int) -> int:
        """Returns the head size. `heads` overrides settings for this layer."""
        c = {**self.config, **heads}
        dim = c.get("head_dim", self.width // c["num_attention_heads"])
        queries, keys = c["num_attention_heads"] * dim, c["num_key_value_heads"] * dim
        bias = c.get("attention_bias", False)
        rows = {"q": 2 * queries if self.kind.startswith("qwen") else queries, "k": keys, "v": keys}
        for part in parts.removesuffix("o"):
            self.add(f"{at}self_attn.{part}_proj", rows[part], self.width, bias=bias)
        out = "out_proj" if self.kind == "lfm2" else "o_proj"
        self.add(f"{at}self_attn.{out}", self.width, queries, bias=bias and self.kind != "glm4_moe")
        self.add_norms(f"{at}self_attn.", *norms.split(), width=dim)
        return int(dim)

    def add_layer(self, at: str, layer: int) -> None:
        if self.kind == "lfm2":
            self.add_lfm2_layer(at, layer)
            return
        self.add_norms(at, "input_layernorm", "post_attention_layernorm")
        if self.kind.startswith("qwen"):
            self.add_qwen_layer(at, layer)
        elif self.kind.startswith("gemma"):
            self.add_gemma_layer(at, layer)
        elif self.kind == "gpt_oss":
            self.add_gpt_oss_layer(at)
        elif self.kind == "glm4_moe":
            self.add_glm_layer(at, layer)
        else:
            self.add_attention(at)
            self.add_mlp(f"{at}mlp.", self.config["intermediate_size"])

    def add_delta_net(self, at: str) -> None:
        c, heads = self.config, self.config["linear_num_value_heads"]
        values = heads * c["linear_value_head_dim"]
        channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
        parts = {"qkv": channels, "z": values, "b": heads, "a": heads}
        if self.kind == "qwen3_next":
            parts = {"qkvz": channels + values, "ba": 2 * heads}
        for part, rows in parts.items():
            self.add(f"{at}in_proj_{part}", rows, self.width)
        self.draw(f"{at}conv1d.weight", channels, 1, c["linear_conv_kernel_dim"], spread=0.5)
        self.draw(f"{at}A_log", heads, mean=-2.5)  # a state lasts for tens of tokens
        self.draw(f"{at}dt_bias", heads)
        self.draw(f"{at}norm.weight", c["linear_value_head_dim"], mean=1, spread=0.2)
        self.add(f"{at}out_proj", self.width, values)

    def add_qwen_layer(self, at: str, layer: int) -> None:
        c = self.config
        if layer >= c["num_hidden_layers"]:
            attends = True
        elif "layer_types" in c:
            attends = c["layer_types"][layer] == FULL
        else:
            attends = (layer + 1) % c.get("full_attention_interval", 4) == 0
        if attends:
            self.add_attention(at, norms="q_norm k_norm")
        else:
            self.add_delta_net(f"{at}linear_attn.")

        if not is_mixture(c) or layer in c.get("mlp_only_layers", []):
            self.add_mlp(f"{at}mlp.", c["intermediate_size"])
            return
        self.add(f"{at}mlp.gate", c["num_experts"], self.width)
        self.add(f"{at}mlp.shared_expert_gate", 1, self.width)
        self.add_mlp(f"{at}mlp.shared_expert.", c["shared_expert_intermediate_size"])
        if self.kind == "qwen3_next":
            for expert in range(c["num_experts"]):
                self.add_mlp(f"{at}mlp.experts.{expert}.", c["moe_intermediate_size"])
        else:
            self.add_stacked_experts(f"{at}mlp.experts.")

    def add_table(self) -> None:
        c, width = self.config, self.config["hidden_size_per_layer_input"]
        row = width * c["num_hidden_layers"]
        self.draw("model.embed_tokens_per_layer.weight", c["vocab_size"], row, spread=width**-0.5)
        self.add("model.per_layer_model_projection", row, self.width)
        self.add_norms("model.", "per_layer_projection_norm", width=width)

    def add_gemma_layer(self, at: str, layer: int) -> None:
        c, parts, norms, heads = self.config, "qkvo", "q_norm k_norm", {}
        if c["layer_types"][layer] == FULL:
            heads["head_dim"] = c["global_head_dim"]
            if c.get("attention_k_eq_v"):
                parts, heads["num_key_value_heads"] = "qko", c["num_global_key_value_heads"]
        ffn = c["intermediate_size"]
        if layer >= c["num_hidden_layers"] - c.get("num_kv_shared_layers", 0):
            parts, norms, ffn = "qo", "q_norm", 2 * ffn if c.get("use_double_wide_mlp") else ffn
        dim = self.add_attention(at, parts, norms, **heads)
        self.weights[f"{at}self_attn.q_norm.weight"] *= 1.5 * dim**-0.5  # scores are not scaled
        self.add_norms(at, "pre_feedforward_layernorm", "post_feedforward_layernorm")
        self.add_mlp(f"{at}mlp.", ffn)
        self.draw(f"{at}layer_scalar", 1, mean=0.6, spread=0.1)

        if table_width := c.get("hidden_size_per_layer_input"):
            self.add(f"{at}per_layer_input_gate", table_width, self.width)
            self.add(f"{at}per_layer_projection", self.width, table_width)
            self.add_norms(at, "post_per_layer_input_norm")
        if c.get("enable_moe_block"):
            self.add_norms(at, "post_feedforward_layernorm_1", "post_feedforward_layernorm_2")
            self.add_norms(at, "pre_feedforward_layernorm_2")
            self.add(f"{at}router.proj", c["num_experts"], self.width)
            self.draw(f"{at}router.scale", self.width, mean=self.width**0.5, spread=2)
            self.draw(f"{at}router.per_expert_scale", c["num_experts"], mean=1, spread=0.4)
            self.add_stacked_experts(f"{at}experts.")

    def add_gpt_oss_layer(self, at: str) -> None:
        """A tenth of the experts' gates pass the clamp."""
        c, width, experts = self.config, self.width, f"{at}mlp.experts."
        count, ffn = c["num_local_experts"], c["intermediate_size"]
        self.add_attention(at)
        self.draw(f"{at}self_attn.sinks", c["num_attention_heads"], mean=3)
        self.add(f"{at}mlp.router", count, width, bias=True)
        self.draw(f"{experts}gate_up_proj", count, width, 2 * ffn, spread=5 * width**-0.5)
        self.draw(f"{experts}gate_up_proj_bias", count, 2 * ffn)
        self.draw(f"{experts}down_proj", count, ffn, width, spread=0.1 * ffn**-0.5)
        self.draw(f"{experts}down_proj_bias", count, width, spread=0.5)

    def add_lfm2_layer(self, at: str, layer: int) -> None:
        c = self.config
        self.add_norms(at, "operator_norm", "ffn_norm")
        if c["layer_types"][layer] == FULL:
            self.add_attention(at, norms="q_layernorm k_layernorm")
        else:
            self.add(f"{at}conv.in_proj", 3 * self.width, self.width)
            self.draw(f"{at}conv.conv.weight", self.width, 1, c["conv_L_cache"], spread=0.5)
            self.add(f"{at}conv.out_proj", self.width, self.width)
        ffn, step = c["block_ff_dim"], c["block_multiple_of"]
        if c["block_auto_adjust_ff_dim"]:
            ffn = -(int(2 * ffn // 3 * c["block_ffn_dim_multiplier"]) // -step) * step
        self.add_mlp(f"{at}feed_forward.", ffn, "w1 w3 w2")

    def add_glm_layer(self, at: str, layer: int) -> None:
        c, ffn = self.config, self.config["moe_intermediate_size"]
        self.add_attention(at, norms="q_norm k_norm" if c["use_qk_norm"] else "")
        if layer < c["first_k_dense_replace"]:
            self.add_mlp(f"{at}mlp.", c["intermediate_size"])
            return
        self.add(f"{at}mlp.gate", c["n_routed_experts"], self.width)
        self.draw(f"{at}mlp.gate.e_score_correction_bias", c["n_routed_experts"], spread=0.2)
        self.add_mlp(f"{at}mlp.shared_experts.", ffn * c["n_shared_experts"])
        for expert in range(c["n_routed_experts"]):
            self.add_mlp(f"{at}mlp.experts.{expert}.", ffn)

    def with_draft_layer(self) -> "Specimen":
        """Adds the MTP tensors of Qwen's or GLM's published folders."""
        layer = self.config["num_hidden_layers"]
        if self.kind == "glm4_moe":
            at = f"model.layers.{layer}."
            self.config["num_nextn_predict_layers"] = 1
            self.add_layer(at, layer)
            self.add(f"{at}eh_proj", self.width, 2 * self.width)
            self.add_norms(at, "enorm", "hnorm", "shared_head.norm")
            for name in ("embed_tokens", "shared_head.head"):
                self.add(at + name, self.config["vocab_size"], self.width)
        else:
            self.config["mtp_num_hidden_layers"] = 1
            self.add_layer("mtp.layers.0.", layer)
            self.add("mtp.fc", self.width, 2 * self.width)
            self.add_norms("mtp.", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
        return self
