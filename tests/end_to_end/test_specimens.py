"""The families of specimens.py against `transformers` in f32: from their folders, and from the
GGUFs that llama.cpp 1.0's converter makes of those."""

import copy
import functools
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import pytest
from agreement import F32_TOLERANCE, TOLERANCE, Reference, Result, difference, run
from converter import Converted, convert
from families import Settings
from gguf import GGMLQuantizationType as Format
from specimens import FULL, GEMMA_ROPES, LINEAR, SLIDING, SPECIMENS, YARN, Specimen, is_mixture
from test_configs import assert_close, reconfigure
from test_families import EACH_GPU, Record, as_reference, load, placements, run_placed, save

pytestmark = pytest.mark.slow


def tolerance(config: Settings) -> float:
    """In a mixture, rounding a key can swap two experts whose scores are almost equal."""
    return TOLERANCE if is_mixture(config) else F32_TOLERANCE


def on_cpu(model: Path) -> list[Result]:
    return run(model, "--device", "cpu")[0]


@dataclass
class Built:
    folder: Path
    model: Any
    reference: Reference

    @functools.cached_property
    def gguf(self) -> Path:
        return convert(self.folder)

    @functools.cached_property
    def results(self) -> list[Result]:
        return on_cpu(self.folder)


Builder = Callable[[str], Built]


def built_from(specimen: Specimen, folder: Path) -> Built:
    model = load(specimen.write_folder(folder))
    return Built(folder, model, as_reference(model))


@pytest.fixture(scope="module")
def build(tmp_path_factory: pytest.TempPathFactory) -> Builder:
    return functools.cache(
        lambda family: built_from(Specimen(family), tmp_path_factory.mktemp(family) / "model")
    )


@pytest.mark.parametrize(("family", "source", "device", "schedule"), list(placements(SPECIMENS)))
def test_family(
    build: Builder, record_property: Record, family: str, source: str, device: str, schedule: str
) -> None:
    built = build(family)
    results = run_placed(built.gguf if source == "gguf" else built.folder, device, schedule)
    record_property("difference", worst := difference(built.reference, results))
    assert worst < tolerance(SPECIMENS[family])


@pytest.mark.parametrize("family", SPECIMENS)
def test_folders_that_transformers_saves(build: Builder, family: str) -> None:
    built = build(family)
    for original_names in (True, False):
        saved = save(built.model, built.folder, save_original_format=original_names)
        assert on_cpu(saved) == built.results


@pytest.mark.parametrize("family", ["qwen35", "qwen35-moe", "qwen3-next", "glm4-moe"])
def test_draft_layers_are_passed_over(build: Builder, tmp_path: Path, family: str) -> None:
    specimen = Specimen(family).with_draft_layer()
    folder = specimen.write_folder(tmp_path / "model")
    path = convert(folder, drafts=True)
    last = f"blk.{specimen.config['num_hidden_layers']}.nextn.eh_proj.weight"
    assert last in [tensor.name for tensor in gguf.GGUFReader(path).tensors]
    assert on_cpu(folder) == build(family).results
    assert on_cpu(path) == on_cpu(build(family).gguf)


@pytest.mark.parametrize(
    ("family", "option", "tensor"),
    [
        ("qwen35", "unmerged", "attn_gate"),
        ("qwen35", "fuse_qkv", "blk.1.attn_qkv"),
        ("qwen35-moe", "fuse_gate_up_exps", "ffn_gate_up_exps"),
        ("gemma4", "fuse_qkv", "attn_qkv"),
        ("gemma4-small", "fuse_qkv", "attn_qkv"),
        ("gpt-oss", "fuse_qkv", "attn_qkv.bias"),
        ("glm4-moe", "fuse_qkv", "attn_qkv.bias"),
        ("lfm2", "fuse_qkv", "attn_qkv"),
    ],
)
def test_other_layouts_of_a_gguf(build: Builder, family: str, option: str, tensor: str) -> None:
    built = build(family)
    path = convert(built.folder, **{option: True})
    assert tensor.encode() in path.read_bytes()
    assert tensor.encode() not in built.gguf.read_bytes()
    assert on_cpu(path) == on_cpu(built.gguf)


@pytest.mark.parametrize(
    "family", ["qwen35", "qwen3-next", "gemma4-small", "gemma4-moe", "gpt-oss"]
)
def test_a_quantised_gguf(build: Builder, tmp_path: Path, family: str) -> None:
    """Fused, woven and stacked matrices are taken apart as blocks here, and as floats under
    `--quantize`, which leaves routers and DeltaNet's small gates alone."""
    built = build(family)
    model = Converted(built.folder)

    def quantise(writer: gguf.GGUFWriter) -> None:
        for name, values in model.tensors.items():
            is_kept = re.search(r"bias|gate_inp|ssm_(ba|beta)", name) or values.ndim == 1
            if not is_kept and values.shape[-1] % 32 == 0:
                del writer.tensors[0][name]
                writer.add_tensor(name, gguf.quantize(values, Format.Q8_0), raw_dtype=Format.Q8_0)

    results = on_cpu(model.convert(tmp_path / "model.gguf", quantise))
    assert results == run(built.gguf, "--device", "cpu", "--quantize", "q8_0")[0]
    assert results != on_cpu(built.gguf)


EYES = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
QWEN_EYES = {"hidden_size": 16, "intermediate_size": 8, "depth": 1, "num_heads": 1}
QWEN_EYES |= {"num_position_embeddings": 4, "out_hidden_size": 64}
WRAPPERS: dict[str, tuple[str, Settings]] = {
    "qwen3_5": ("qwen35", {"vision_config": QWEN_EYES}),
    "qwen3_5_moe": ("qwen35-moe", {"vision_config": QWEN_EYES}),
    "gemma4": (
        "gemma4-small",
        {"vision_config": {**EYES, "num_key_value_heads": 1, "position_embedding_size": 4}},
    ),
    "gemma4_unified": ("gemma4", {"vision_config": {"mm_embed_dim": 8, "mm_posemb_size": 4}}),
    "mistral3": ("ministral3", {"vision_config": {**EYES, "model_type": "pixtral"}}),
    "lfm2_vl": ("lfm2", {"vision_config": {**EYES, "model_type": "siglip2_vision_model"}}),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_beside_a_vision_model(build: Builder, tmp_path: Path, kind: str) -> None:
    import transformers

    family, parts = WRAPPERS[kind]
    built, text = build(family), Specimen(family).config
    text["pad_token_id"] = 0
    if kind == "gemma4_unified":
        text["model_type"] = "gemma4_unified_text"
    config = transformers.CONFIG_MAPPING[kind](
        text_config=text, tie_word_embeddings=text["tie_word_embeddings"], **parts
    )
    whole = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    whole.model.language_model.load_state_dict(built.model.model.state_dict())
    whole.lm_head.load_state_dict(built.model.lm_head.state_dict())
    assert difference(as_reference(whole.eval()), built.results) < tolerance(text)
    for original_names in (False, True):
        folder = tmp_path / f"model-{original_names}"
        whole.save_pretrained(folder, save_original_format=original_names)
        shutil.copy(built.folder / "tokenizer.json", folder)
        assert on_cpu(folder) == built.results
    if kind != "lfm2_vl":
        assert_close(on_cpu(convert(folder)), built.results)


Spoil = Settings | Callable[[Any], None]


def fill(pattern: str, value: float, part: Any = ...) -> Spoil:
    """Overwrites a part of each tensor whose name matches."""

    def spoil(model: Any) -> None:
        found = [one for name, one in model.state_dict().items() if re.search(pattern, name)]
        assert found
        for tensor in found:
            tensor[part] = value

    return spoil


def assign(attribute: str, value: Any) -> Spoil:
    """Sets the attribute in each module that has it. None is for a module that does nothing."""

    def spoil(model: Any) -> None:
        import torch

        found = [module for module in model.modules() if hasattr(module, attribute)]
        assert found
        for module in found:
            setattr(module, attribute, torch.nn.Identity() if value is None else value)

    return spoil


def swap_key_heads(model: Any) -> None:
    """As reading the value heads in the other format's order would, for some of them."""
    for name, tensor in model.state_dict().items():
        if re.search(r"in_proj_qkv\.|conv1d", name):
            tensor[:64] = tensor[:64].unflatten(0, (2, 2, 16)).flip(1).flatten(0, 2)


def borrow_from_the_first_layers(model: Any) -> None:
    for index, layer in enumerate(model.model.layers):
        layer.self_attn.store_full_length_kv = index < 2


def rope(family: str, **changes: Any) -> Settings:
    key = "rope_parameters" if "rope_parameters" in SPECIMENS[family] else "rope_scaling"
    return {key: {**SPECIMENS[family][key], **changes}}


def gemma_rope(kind: str, **changes: Any) -> Settings:
    return {"rope_parameters": {**GEMMA_ROPES, kind: {**GEMMA_ROPES[kind], **changes}}}


OLDEST_TAP = (..., 0)
GATE_ROWS = [row for row in range(256) if row // 32 % 2]
WIDER_WINDOW = {"sliding_window": 22}
SPOILS: dict[str, dict[str, Spoil]] = {
    "qwen35": {
        "a tap": fill("conv1d", 0, OLDEST_TAP),
        "decay": fill("A_log", -30),
        "decay's bias": fill("dt_bias", 0),
        "alpha": fill("in_proj_a", 0),
        "beta": fill("in_proj_b", 0),
        "gated norm": fill("linear_attn.norm", 1),
        "key heads": swap_key_heads,
        "attention's gate": fill("q_proj", 0, GATE_ROWS),
        "q norm": assign("q_norm", None),
        "k norm": assign("k_norm", None),
        "partial rope": rope("qwen35", partial_rotary_factor=0.5),
    },
    "qwen35-moe": {
        "picks": {"num_experts_per_tok": 2},
        "shared expert": fill("shared_expert.down", 0),
        "shared expert's gate": fill("shared_expert_gate", 0),
    },
    "qwen3-next": {"renormalising": {"norm_topk_prob": False}, "beta": fill("in_proj_ba", 0, 1)},
    "gemma4": {
        "window": WIDER_WINDOW,
        "cap": {"final_logit_softcapping": None},
        "global rope's share": gemma_rope(FULL, partial_rotary_factor=0.5),
        "global rope's base": gemma_rope(FULL, rope_theta=500.0),
        "window rope's base": gemma_rope(SLIDING, rope_theta=2000.0),
        "unscaled scores": assign("scaling", 0.25),
        "v norm": assign("v_norm", None),
        "k norm's weights": fill("k_norm", 1),
        "layer scalar": fill("layer_scalar", 1),
    },
    "gemma4-small": {
        "table": fill("embed_tokens_per_layer", 0),
        "table's projection": fill("per_layer_model_projection", 0),
        "table's norm": fill("per_layer_projection_norm", 1),
        "table's post-norm": fill("post_per_layer_input_norm", 1),
        "lenders": borrow_from_the_first_layers,
        "double width": fill(r"layers.5.mlp.up_proj", 0, slice(96, None)),
    },
    "gemma4-moe": {
        "picks": {"top_k_experts": 2},
        "router's scale": fill("router.scale", 8),
        "experts' scales": fill("per_expert_scale", 1),
        "experts' norm": fill("pre_feedforward_layernorm_2", 1),
        "dense post-norm": fill("post_feedforward_layernorm_1", 1),
        "experts' post-norm": fill("post_feedforward_layernorm_2", 1),
    },
    "gpt-oss": {
        "window": WIDER_WINDOW,
        "sinks": fill("sinks", -100),
        "clamp": {"swiglu_limit": 100.0},
        "slope": {"swiglu_alpha": 1.0},
        "unrounded yarn": rope("gpt-oss", truncate=True),
        **{
            f"{part}'s bias": fill(f"{part}.bias", 0)
            for part in ("q_proj", "v_proj", "o_proj", "router", "gate_up_proj", "down_proj")
        },
    },
    "lfm2": {
        "a tap": fill("conv.conv", 0, OLDEST_TAP),
        "q norm": fill("q_layernorm", 1),
        "k norm": fill("k_layernorm", 1),
    },
    "ministral3": {
        "growth": rope("ministral3", llama_4_scaling_beta=0.0),
        "yarn": rope("ministral3", factor=1.0),
        "yarn's magnitude": rope("ministral3", mscale=None, mscale_all_dim=None),
    },
    "glm4-moe": {
        "choice bias": fill("e_score_correction_bias", 0),
        "groups": {"n_group": 1, "topk_group": 1},
        "scale": {"routed_scaling_factor": 1.0},
        "renormalising": {"norm_topk_prob": False},
        "shared expert": fill("shared_experts.down", 0),
        "partial rope": {"partial_rotary_factor": 1.0},
        "q norm": fill("q_norm", 1),
        "v's bias": fill("v_proj.bias", 0),
    },
    "smollm3": {"layer without rope": {"no_rope_layers": [1] * 4}},
    "granite": {
        key: {key: 1.0}
        for key in (
            *("embedding_multiplier", "attention_multiplier"),
            *("residual_multiplier", "logits_scaling"),
        )
    },
}


@pytest.mark.parametrize(("family", "feature"), [(f, one) for f in SPOILS for one in SPOILS[f]])
def test_spoiling_a_feature_would_fail(
    build: Builder, tmp_path: Path, family: str, feature: str, record_property: Record
) -> None:
    built, spoil = build(family), SPOILS[family][feature]
    if callable(spoil):
        spoil(spoilt := copy.deepcopy(built.model))
    else:
        folder = shutil.copytree(built.folder, tmp_path / "model")
        spoilt = load(reconfigure(folder, {**Specimen(family).config, **spoil}))
    record_property("difference", worst := difference(as_reference(spoilt), built.results))
    assert worst > TOLERANCE > difference(built.reference, built.results)


@pytest.mark.parametrize("positions", ["rope", "nope"])
def test_granite_4_without_mamba_layers(tmp_path: Path, positions: str) -> None:
    import transformers

    settings = {k: v for k, v in Specimen("granite").config.items() if k != "model_type"}
    settings |= {"layer_types": ["attention"] * 2, "position_embedding_type": positions}
    settings |= {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 96}
    config = transformers.GraniteMoeHybridConfig(**settings, mamba_n_heads=8, initializer_range=0.1)
    transformers.set_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    folder = save(model, Specimen("granite").write_folder(tmp_path / "model"))
    reference, results = as_reference(model.eval()), on_cpu(folder)
    assert difference(reference, results) < F32_TOLERANCE

    # The converter knows only the published "layer_types", which `transformers` 5.27 renames.
    published = model.config.to_dict() | {"layer_types": ["attention"] * 2}
    assert on_cpu(reconfigure(folder, published)) == results
    if positions == "rope":  # the converter gives a model without Mamba-2 a RoPE regardless
        path = convert(reconfigure(folder, published | {"model_type": ...}))
        assert difference(reference, on_cpu(path)) < F32_TOLERANCE


MINISTRAL_SCALING = {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5}
REAL_DELTA_NET = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "head_dim": 256}
VARIANTS: dict[str, tuple[str, Settings]] = {
    "qwen's heads": (
        "qwen35",
        {**REAL_DELTA_NET, "num_hidden_layers": 2, "layer_types": [LINEAR, FULL]},
    ),
    "gemma's heads": ("gemma4", {"head_dim": 256, "global_head_dim": 512}),
    "a value head for each key head": ("qwen35", {"linear_num_value_heads": 2}),
    "qwen3.6's gate": ("qwen35", {"output_gate_type": "swish"}),
    "qwen with yarn": ("qwen35", rope("qwen35", **YARN)),
    "qwen's default pattern": ("qwen35", {"layer_types": ...}),
    "borrowing what came from keys": ("gemma4", {"num_kv_shared_layers": 2}),
    "a table beside experts": (
        "gemma4-moe",
        {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": 270},
    ),
    "gpt-oss's own rope": ("gpt-oss", {"rope_scaling": ..., "rope_theta": ...}),
    "a width as it is stated": ("lfm2", {"block_auto_adjust_ff_dim": False, "conv_L_cache": 4}),
    "ministral's own rope": ("ministral3", {"rope_parameters": ...}),
    "ministral's rope in the older spelling": (
        "ministral3",
        {"rope_parameters": ..., "rope_theta": 1000.0, "rope_scaling": MINISTRAL_SCALING},
    ),
    "yarn with one slope": ("ministral3", rope("ministral3", mscale_all_dim=0.0)),
    "glm-4.5-air's shape": (
        "glm4-moe",
        {"use_qk_norm": False, "n_group": 1, "topk_group": 1, "n_shared_experts": 1},
    ),
    "smollm3's default pattern": ("smollm3", {"no_rope_layers": ...}),
    "smollm3 with yarn": ("smollm3", {"rope_scaling": YARN}),
    "granite with biases": ("granite", {"attention_bias": True}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants(tmp_path: Path, variant: str, record_property: Record) -> None:
    specimen = Specimen(VARIANTS[variant][0], **VARIANTS[variant][1])
    built = built_from(specimen, tmp_path / "model")
    worst = max(difference(built.reference, one) for one in (built.results, on_cpu(built.gguf)))
    record_property("difference", worst)
    assert worst < tolerance(specimen.config)


@pytest.mark.parametrize("changes", [{"norm_topk_prob": False}, {"mlp_only_layers": [1]}], ids=str)
def test_variants_that_no_gguf_can_state(tmp_path: Path, changes: Settings) -> None:
    built = built_from(Specimen("qwen3-next", **changes), tmp_path / "model")
    assert difference(built.reference, built.results) < TOLERANCE


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", EACH_GPU)
@pytest.mark.parametrize("variant", ["qwen's heads", "gemma's heads"])
def test_real_head_sizes_on_a_gpu(tmp_path: Path, variant: str, device: str) -> None:
    built = built_from(Specimen(VARIANTS[variant][0], **VARIANTS[variant][1]), tmp_path / "model")
    assert difference(built.reference, run(built.folder, "--device", device)[0]) < F32_TOLERANCE
