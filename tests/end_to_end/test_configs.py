"""Configurations and tensor names: the many ways to spell one model, and those that are at fault.

test_families.py ties these models' results to outside references.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest
import tokenizers
from agreement import PROMPTS, Result, run
from families import FAMILIES, LLAMA3, ORIGINAL, YARN, Floats, Member, Settings, longrope
from harness import refusal
from tiny import TOKENS

Change = Callable[[gguf.GGUFWriter], object]


def output(model: Path, *flags: object) -> list[Result]:
    return run(model, "--device", "cpu", *flags, prompts=PROMPTS[1:3])[0]


def why(model: Path) -> str:
    return refusal("run", model, "-p", "a", "--max-tokens", 1, "--device", "cpu", timeout=20)


def assert_close(got: list[Result], want: list[Result]) -> None:
    assert [result["tokens"] for result in got] == [result["tokens"] for result in want]
    got_values, want_values = (np.array([r["logprobs"] for r in rs])[..., 1] for rs in (got, want))
    assert np.abs(got_values - want_values).mean() < 1e-3


def reconfigure(folder: Path, settings: Settings) -> Path:
    stated = {key: value for key, value in settings.items() if value is not ...}
    (folder / "config.json").write_text(json.dumps(stated))
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_gives_what_its_folder_gives(tmp_path: Path, family: str) -> None:
    model = Member(family, use_sliding_window=False)  # a GGUF cannot say which layers of Qwen slide
    folder = model.write_folder(tmp_path / "model", shards=2)
    assert_close(output(model.convert(tmp_path / "model.gguf")), output(folder))


LINEAR = {"factor": 4, "rope_theta": 1000}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 500},
}
NESTED = {"rope_theta": ..., "rope_scaling": ..., "rope_local_base_freq": ...}
GEMMA_LAYERS = ["sliding_attention"] * 5 + ["full_attention", "sliding_attention"]
SPELLINGS: dict[str, list[Settings]] = {
    "llama2": [
        {"rope_scaling": {"rope_type": "linear", "factor": 4}},
        {"rope_scaling": {"rope_type": "linear", "type": "linear", "factor": 4}},
        {**NESTED, "rope_parameters": {"rope_type": "linear", **LINEAR}},
        {**NESTED, "rope_scaling": None, "rope_parameters": {"type": "linear", **LINEAR}},
        {"rope_theta": ..., "rope_parameters": {"rope_type": "default", "rope_theta": 1000}},
        {"num_key_value_heads": ..., "head_dim": None, "hidden_act": "swish"},
        {"num_key_value_heads": None, "hidden_size": 64.0, "sliding_window": 4},
    ],
    "mistral": [
        {"rope_scaling": None},
        {"rope_scaling": {}},
        {"rope_scaling": {"type": "default"}},
        {**NESTED, "rope_parameters": {"rope_theta": 1000}},
        {"quantization_config": None, "partial_rotary_factor": 1, "attention_bias": False},
        {"is_causal": True, "per_layer_config": {}, "unsloth_version": "1", "use_mrope": False},
    ],
    "qwen3-moe": [{"num_experts": ..., "num_local_experts": 6, "mlp_only_layers": []}],
    "gemma3": [
        {**NESTED, "rope_parameters": GEMMA_ROPES, "layer_types": GEMMA_LAYERS},
        {"tie_word_embeddings": ..., "final_logit_softcapping": None, "sliding_window_pattern": 6},
    ],
    "phi4": [
        {"rope_scaling": {**longrope(6), "type": "yarn"}},
        {
            "partial_rotary_factor": ...,
            "rope_scaling": {**longrope(6), "partial_rotary_factor": 0.75},
        },
        {"partial_rotary_factor": ..., "rope_parameters": {"partial_rotary_factor": 0.75}},
    ],
}


@pytest.mark.parametrize("family", SPELLINGS)
def test_other_spellings_give_the_same_logits(tmp_path: Path, family: str) -> None:
    model = Member(family)
    folder = model.write_folder(tmp_path / "model")
    want = output(folder)
    for changes in SPELLINGS[family]:
        assert output(reconfigure(folder, {**model.config, **changes})) == want, changes


def test_a_tied_matrix_may_be_stored_under_either_name_or_both(tmp_path: Path) -> None:
    model = Member("llama3")
    want = output(model.write_folder(tmp_path / "embedding"))
    model.weights["lm_head.weight"] = model.weights["model.embed_tokens.weight"]
    assert output(model.write_folder(tmp_path / "both")) == want
    del model.weights["model.embed_tokens.weight"]
    assert output(model.write_folder(tmp_path / "output")) == want


def test_saved_rope_frequencies_are_not_weights(tmp_path: Path) -> None:
    model = Member("llama2")
    want = output(model.write_folder(tmp_path / "without"))
    model.weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    assert output(model.write_folder(tmp_path / "with")) == want


class Unstacked(Member):
    """As Mixtral's first GGUFs: a tensor for each expert."""

    def gguf_tensors(self) -> Iterator[tuple[str, Floats]]:
        for name, values in super().gguf_tensors():
            if "_exps" in name:
                yield from ((name.replace("_exps", f".{n}"), one) for n, one in enumerate(values))
            else:
                yield name, values


class Fused(Member):
    def gguf_tensors(self) -> Iterator[tuple[str, Floats]]:
        tensors = dict(super().gguf_tensors())
        for layer in range(self.config["num_hidden_layers"]):
            for whole, parts in {
                "attn_qkv": ["attn_q", "attn_k", "attn_v"],
                "ffn_gate_up_exps": ["ffn_gate_exps", "ffn_up_exps"],
            }.items():
                values = [tensors.pop(f"blk.{layer}.{part}.weight") for part in parts]
                yield f"blk.{layer}.{whole}.weight", np.concatenate(values, axis=-2)
        yield from tensors.items()


@pytest.mark.parametrize("stored", [Unstacked, Fused])
def test_other_arrangements_of_a_ggufs_tensors(tmp_path: Path, stored: type[Member]) -> None:
    want = output(Member("mixtral").convert(tmp_path / "usual.gguf"))
    assert output(stored("mixtral").convert(tmp_path / "other.gguf")) == want


def test_yarn_lengthens_the_context(tmp_path: Path) -> None:
    model = Member("qwen3", max_position_embeddings=48)
    for path in (model.write_folder(tmp_path / "model"), model.convert(tmp_path / "model.gguf")):
        assert len(run(path, "--device", "cpu", prompts=[[5] * 190])[0][0]["tokens"]) == 2


def test_a_qwen_ggufs_window_is_applied_or_refused(tmp_path: Path) -> None:
    """All of a mixture's layers slide. In the others that is unknown, and matters only if a text
    can be longer than the window."""
    mixture = Member("qwen3-moe", use_sliding_window=True, sliding_window=21)
    path = mixture.convert(tmp_path / "model.gguf")
    assert_close(output(path), output(mixture.write_folder(tmp_path / "model")))
    for family in ("qwen2", "qwen3"):
        model, key = Member(family, rope_scaling=None), f"{family}.attention.sliding_window"
        want = output(model.convert(path))
        assert output(model.convert(path, change=setting(key, 192))) == want
        assert f'"{key}" is 191, but' in why(model.convert(path, change=setting(key, 191)))
        assert f'"{key}" is 192, but' in why(Member(family).convert(path, change=setting(key, 192)))


SENSELESS = ["1", [-1], {"a": {}}, -1, 1e300]
UNREAD = ["bos_token_id", "eos_token_id", "pad_token_id"]  # the tokenizer's
SIZES = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "vocab_size": "vocab_size",
    "num_experts": "expert_count",
    "num_local_experts": "expert_count",
    "moe_intermediate_size": "expert_feed_forward_length",
}


def wrong_sizes(model: Member) -> Iterator[tuple[str, int]]:
    for key in SIZES.keys() & model.config.keys():
        if key != "intermediate_size" or model.kind != "qwen3_moe":  # it has no dense layer
            size = model.config[key]
            yield from ((key, wrong) for wrong in (0, size // 2, size + 1, 2 * size, 2**31))


@pytest.mark.parametrize("family", ["llama3", "mixtral", "qwen3", "qwen3-moe", "gemma3", "phi4"])
def test_any_wrong_setting_in_a_configuration_is_named(tmp_path: Path, family: str) -> None:
    model = Member(family)
    folder, scaling = model.write_folder(tmp_path / "model"), model.config.get("rope_scaling", {})
    faults: list[tuple[str, Settings]] = [(key, {key: size}) for key, size in wrong_sizes(model)]
    for value in SENSELESS:
        keys = model.config.keys() - {*UNREAD, "rope_scaling"}
        keys -= {"tie_word_embeddings"} if "lm_head.weight" in model.weights else set()
        faults += [(key, {key: value}) for key in keys if (key, value) != ("model_type", "1")]
        faults += [(key, {"rope_scaling": {**scaling, key: value}}) for key in scaling]
    for key, changes in faults:
        message = why(reconfigure(folder, {**model.config, **changes}))
        assert str(folder / "config.json") in message, changes
        assert f'"{key}"' in message, changes


def setting(key: str, value: Any) -> Change:
    def change(writer: gguf.GGUFWriter) -> None:
        writer.kv_data[0].pop(key, None)
        kind = gguf.GGUFValueType
        if value is not None:
            writer.add_key_value(
                key, value, kind.INT64 if type(value) is int else kind.get_type(value)
            )

    return change


@pytest.mark.parametrize("family", ["mixtral", "qwen3-moe", "gemma3", "phi4"])
def test_any_wrong_setting_in_a_gguf_is_named(tmp_path: Path, family: str) -> None:
    model, path = Member(family), tmp_path / "model.gguf"
    fields = gguf.GGUFReader(model.convert(path)).fields
    prefix = fields["general.architecture"].contents() + "."
    keys = {key for key in fields if key.startswith(prefix)}
    faults: list[tuple[str, Any]] = [(prefix + SIZES[key], n) for key, n in wrong_sizes(model)]
    faults += [(key, value) for key in keys for value in ("1", [1, 2], -1, float("nan"))]
    for key, value in faults:
        message = why(model.convert(path, change=setting(key, value)))
        assert str(path) in message, (key, value)
        assert f'"{key}"' in message, (key, value)


@pytest.mark.parametrize("family", ["qwen2", "mixtral", "gemma3", "phi3"])
def test_any_missing_or_misshapen_tensor_is_named(tmp_path: Path, family: str) -> None:
    model = Member(family, num_hidden_layers=1)
    for index, (name, values) in enumerate(list(model.weights.items())):
        for fault, wrong in enumerate([None, values[1:], np.stack([values, values])]):
            model.weights[name] = wrong
            if wrong is None:
                del model.weights[name]
            folder = model.write_folder(tmp_path / f"{index}-{fault}")
            message = why(folder)
            assert str(folder / "config.json") in message
            assert name + (" is missing" if wrong is None else " of model.safetensors") in message
        model.weights[name] = values


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("llama3", {"model_type": "gpt2"}, '"gpt2" is not supported; use one of llama, mistral,'),
        ("gemma3", {"model_type": "gemma2"}, '"gemma2" is not supported'),
        ("gemma3", {"model_type": "gemma3"}, '"text_config" is missing'),
        ("gemma3", {"model_type": "gemma3", "text_config": {"is_causal": False}}, '"is_causal"'),
        ("gemma3", {"model_type": "gemma3", "text_config": {}, "is_causal": False}, '"is_causal"'),
        ("llama3", {"model_type": ...}, '"model_type" is missing'),
        ("llama3", {"num_hidden_layers": None}, '"num_hidden_layers" is missing'),
        (
            "qwen3",
            {"model_type": "llama"},
            "_norm.weight of model.safetensors has no place in a llama",
        ),
        ("llama3", {"model_type": "qwen2"}, "q_proj.bias is missing"),
        (
            "llama3",
            {"attention_bias": True},
            'q_proj.bias is missing, though "attention_bias" is true',
        ),
        ("llama2", {"mlp_bias": False}, 'is there, though "mlp_bias" is not true'),
        (
            "llama3",
            {"tie_word_embeddings": False},
            'lm_head.weight is missing, though "tie_word_embeddings" is not true',
        ),
        ("llama3", {"hidden_act": "gelu"}, '"hidden_act" is gelu'),
        ("llama3", {"rms_norm_eps": 1e5}, '"rms_norm_eps" must be below 1'),
        ("llama3", {"rope_theta": 1}, '"rope_theta" must be above 1'),
        ("llama3", {"quantization_config": {}}, '"quantization_config" is not supported'),
        ("llama3", {"partial_rotary_factor": 0.5}, '"partial_rotary_factor" is not supported'),
        ("llama3", {"rope_scaling": {"rope_type": "dynamic"}}, '"dynamic" is not supported'),
        ("llama3", {"rope_scaling": {"factor": 4}}, 'in "rope_scaling": "rope_type" is missing'),
        ("llama3", {"rope_scaling": {"type": "linear"}}, 'in "rope_scaling": "factor" is missing'),
        ("llama3", {"rope_scaling": "yarn"}, '"rope_scaling" must be an object'),
        (
            "llama3",
            {"rope_scaling": {**LLAMA3, **ORIGINAL, "low_freq_factor": 9}},
            '"high_freq_factor" is below',
        ),
        ("qwen2", {"rope_scaling": {**YARN, "beta_slow": 64}}, '"beta_fast" is below'),
        (
            "mistral",
            {"rope_parameters": {"rope_type": "spiral"}},
            'in "rope_parameters": "rope_type"',
        ),
        ("qwen2", {"rope_scaling": {**YARN, "warp": 2}}, '"warp" is not supported in this kind'),
        ("gemma3", {"rope_parameters": {"rope_theta": 9}}, '"full_attention" is missing'),
        ("phi3", {"rope_scaling": longrope(7)}, '"short_factor" must hold 8 positive numbers'),
        ("gemma3", {"final_logit_softcapping": 30}, '"final_logit_softcapping" (capped logits)'),
        ("gemma3", {"use_bidirectional_attention": True}, '"use_bidirectional_attention"'),
        ("gemma3", {"layer_types": GEMMA_LAYERS[1:]}, '"layer_types" has 6 entries'),
        ("gemma3", {"sliding_window": None}, '"sliding_window" is missing'),
        (
            "qwen3",
            {"layer_types": ["linear_attention"] * 2},
            '"layer_types" has "linear_attention"',
        ),
        (
            "mixtral",
            {"num_experts_per_tok": 5},
            '"num_experts_per_tok" must be a whole number from 1 to 4',
        ),
        ("qwen3-moe", {"mlp_only_layers": [1]}, '"mlp_only_layers"'),
    ],
)
def test_faults_in_a_configuration(
    tmp_path: Path, family: str, changes: Settings, cause: str
) -> None:
    model = Member(family)
    message = why(reconfigure(model.write_folder(tmp_path / "model"), {**model.config, **changes}))
    assert str(tmp_path / "model" / "config.json") in message
    assert cause in message


def without_tensor(name: str) -> Change:
    return lambda writer: writer.tensors[0].pop(name)


def with_tensor(name: str, values: list[float]) -> Change:
    return lambda writer: writer.add_tensor(name, np.array(values, np.float32))


def halve_heads(writer: gguf.GGUFWriter) -> None:
    """No tensor's shape changes."""
    setting("llama.attention.head_count", 2)(writer)
    setting("llama.attention.head_count_kv", 1)(writer)


@pytest.mark.parametrize(
    ("family", "change", "cause"),
    [
        (
            "llama3",
            setting("general.architecture", "mamba"),
            '"mamba" is not supported; use one of llama, qwen2,',
        ),
        ("llama3", setting("general.architecture", None), '"general.architecture" is missing'),
        ("llama3", setting("general.type", "adapter"), "a LoRA adapter"),
        ("llama3", setting("llama.block_count", None), '"llama.block_count" is missing'),
        ("llama3", setting("llama.rope.freq_base", 0.0), '"llama.rope.freq_base" must be'),
        ("llama3", setting("llama.rope.scaling.type", "ntk"), '"ntk" is not supported'),
        ("llama3", setting("llama.attention.causal", False), "does not generate text"),
        ("llama3", setting("llama.expert_count", 8), '"llama.expert_used_count" is missing'),
        (
            "llama3",
            halve_heads,
            '"llama.rope.dimension_count" is 16, though with "llama.attention.head_count"',
        ),
        (
            "llama2",
            with_tensor("rope_freqs.weight", [1] * 7),
            "rope_freqs.weight must hold 8 positive",
        ),
        (
            "llama2",
            with_tensor("rope_freqs.weight", [0] * 8),
            "rope_freqs.weight must hold 8 positive",
        ),
        ("llama2", with_tensor("blk.0.ssm_a", [1]), "blk.0.ssm_a has no place"),
        ("qwen2", without_tensor("blk.0.attn_q.bias"), "blk.0.attn_q.bias is missing"),
        (
            "qwen2",
            setting("qwen2.rope.scaling.factor", None),
            '"qwen2.rope.scaling.factor" is missing',
        ),
        ("phi3", without_tensor("rope_factors_long.weight"), "rope_factors_long.weight is missing"),
        (
            "phi3",
            setting("phi3.rope.scaling.original_context_length", None),
            'original_context_length" is missing',
        ),
        (
            "gemma3",
            setting("gemma3.final_logit_softcapping", 30.0),
            "(capped logits) is not supported",
        ),
        ("gemma3", setting("gemma3.expert_count", 4), "experts are not supported in a gemma3"),
        ("mixtral", setting("llama.expert_count", None), '"llama.expert_count"'),
        ("qwen3-moe", setting("qwen3moe.expert_count", None), '"qwen3moe.expert_count" is missing'),
    ],
)
def test_faults_in_a_gguf(tmp_path: Path, family: str, change: Change, cause: str) -> None:
    path = Member(family).convert(tmp_path / "model.gguf", change=change)
    message = why(path)
    assert str(path) in message
    assert cause in message


def test_a_type_that_cannot_be_used_is_named_with_its_own_file(tmp_path: Path) -> None:
    model = Member("mixtral")
    expert = "model.layers.1.block_sparse_moe.experts.2.w1.weight"
    for kind, cause in ((np.int32, "I32, which is not supported"), (np.float16, "F16, unlike")):
        model.weights[expert] = model.weights[expert].astype(kind)
        folder = model.write_folder(tmp_path / kind.__name__)
        assert f"{folder / 'model.safetensors'}: tensor {expert} is of type {cause}" in why(folder)


def test_a_tokenizer_with_more_ids_than_the_model_is_refused(tmp_path: Path) -> None:
    model = Member("llama3", vocab_size=len(TOKENS) - 1)
    folder = model.write_folder(tmp_path / "model")
    assert f'{folder}/config.json: the tokenizer has the id 261, though "vocab_size" is 261' in why(
        folder
    )
    assert "though tensor token_embd.weight has 261 rows" in why(
        model.convert(tmp_path / "model.gguf")
    )


def test_an_added_token_may_lie_beyond_the_model(tmp_path: Path) -> None:
    """As the image token does in Gemma 3's text-only models."""
    folder = Member("gemma3", vocab_size=len(TOKENS)).write_folder(tmp_path / "model")
    want = output(folder)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["<image>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert output(folder) == want
    assert "has the token id 262" in refusal("run", folder, "-p", "<image>", "--device", "cpu")
