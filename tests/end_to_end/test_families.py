"""Each family's log-probabilities against `transformers` in f32, and against llama.cpp."""

import contextlib
import functools
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import gguf
import pytest
from agreement import (
    CANDIDATES,
    F32_TOLERANCE,
    PROMPTS,
    TOLERANCE,
    Reference,
    Result,
    difference,
    run,
)
from families import FAMILIES, YARN, Member, Settings, longrope
from gguf import GGMLQuantizationType as Format
from harness import tandem
from llama_server import llama_cpp

pytestmark = pytest.mark.slow

SOURCES = ["safetensors", "gguf"]
GPUS = ["vulkan", "opencl", "cuda"]
SCHEDULES = ["device-only", "split", "pipeline", "stride:2", "overlap", "apex", "auto"]
EACH_GPU = [pytest.param(gpu, marks=getattr(pytest.mark, gpu)) for gpu in GPUS]

Record = Callable[[str, object], None]


def tolerance(family: str) -> float:
    """In a mixture, rounding a key can swap two experts whose scores are almost equal."""
    return TOLERANCE if "num_experts_per_tok" in FAMILIES[family] else F32_TOLERANCE


def load(folder: Path) -> Any:
    import torch
    import transformers

    torch.set_num_threads(1)
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(found.values()), found
    return model


def as_reference(model: Any) -> Reference:
    import torch

    def forward(text: tuple[int, ...]) -> Any:
        with torch.no_grad():
            return model(torch.tensor([text]), use_cache=False).logits[0]

    @functools.cache
    def after(prompt: tuple[int, ...], tokens: tuple[int, ...]) -> list[dict[int, float]]:
        text = prompt + tokens[:-1]
        logits = forward(text)

        # LongRoPE's factors go by the text's length at the time. test_longrope.py has `generate`.
        rope = model.config.get_text_config().rope_parameters
        short = rope.get("original_max_position_embeddings")
        if rope.get("rope_type") == "longrope" and len(prompt) <= short:
            logits[:short] = forward(text[:short])
        values, ids = logits[len(prompt) - 1 :].log_softmax(-1).topk(CANDIDATES)
        return [
            dict(zip(*row, strict=True)) for row in zip(ids.tolist(), values.tolist(), strict=True)
        ]

    return lambda prompt, tokens: after(tuple(prompt), tuple(tokens))


def save(model: Any, original: Path, **options: Any) -> Path:
    folder = original.with_name(f"{original.name}-saved")
    model.save_pretrained(folder, **options)
    shutil.copy(original / "tokenizer.json", folder)
    return folder


@dataclass
class Built:
    published: Path  # its configuration is spelled as the published models' are
    saved: Path  # all but the tokenizer is written by `transformers`
    reference: Reference


@pytest.fixture(scope="module")
def build(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Built]:
    @functools.cache
    def build(family: str) -> Built:
        folder = Member(family).write_folder(tmp_path_factory.mktemp(family) / "model")
        model = load(folder)
        return Built(folder, save(model, folder, max_shard_size="100KB"), as_reference(model))

    return build


@pytest.fixture(scope="module")
def convert(
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[Callable[[str], tuple[Path, Reference]]]:
    @functools.cache
    def convert(family: str) -> tuple[Path, Reference]:
        # llama.cpp has windows for Gemma alone; test_configs.py covers the other GGUFs'.
        model = Member(family) if family == "gemma3" else Member(family, sliding_window=None)
        path = model.convert(tmp_path_factory.mktemp(family) / "model.gguf")
        return path, servers.enter_context(llama_cpp(path))

    with contextlib.ExitStack() as servers:
        yield convert


def placements(families: Iterable[str]) -> Iterator[Any]:
    """Every combination, and each GPU with the CPU taking half of the layers. Those without the
    mark `exhaustive` still give each backend every family and every schedule."""
    for (row, family), (parity, source) in product(enumerate(families), enumerate(SOURCES)):
        yield pytest.param(family, source, "cpu", "device-only")
        for column, gpu in enumerate(GPUS):
            ways = [(gpu, schedule) for schedule in SCHEDULES] + [(f"{gpu},cpu", "device-only")]
            for way in ways:
                marks = [getattr(pytest.mark, gpu)]
                if way != ways[(row + 3 * column) % len(ways)] or parity != row // 2 % 2:
                    marks.append(pytest.mark.exhaustive)
                yield pytest.param(family, source, *way, marks=marks)


def run_placed(
    path: Path, device: str, schedule: str, prompts: list[list[int]] = PROMPTS
) -> list[Result]:
    is_hybrid = schedule != "device-only"
    flags = ["--device", device, "--schedule", schedule] + is_hybrid * ["--device-kv-tokens", "64"]
    results, stats = run(path, *flags, prompts=prompts)
    assert (stats["host_attention_share"] > 0) == is_hybrid
    return results


@pytest.mark.parametrize(("family", "source", "device", "schedule"), list(placements(FAMILIES)))
def test_family(
    build: Callable[[str], Built],
    convert: Callable[[str], tuple[Path, Reference]],
    record_property: Record,
    family: str,
    source: str,
    device: str,
    schedule: str,
) -> None:
    if source == "gguf":
        path, reference = convert(family)
    else:
        path, reference = build(family).saved, build(family).reference

    # llama.cpp picks LongRoPE's set by its context size, and not by the text's length.
    prompts = PROMPTS[:1] if source == "gguf" and family.startswith("phi") else PROMPTS
    results = run_placed(path, device, schedule, prompts)
    record_property("difference", worst := difference(reference, results, prompts))
    assert worst < tolerance(family)


@pytest.mark.parametrize("family", FAMILIES)
def test_published_and_saved_configurations_agree(
    build: Callable[[str], Built], family: str
) -> None:
    built = build(family)
    assert run(built.published, "--device", "cpu")[0] == run(built.saved, "--device", "cpu")[0]


FEATURES = {
    "llama2": "rope_scaling q_proj k_proj v_proj o_proj gate_proj up_proj down_proj",
    "llama3": "rope_scaling",
    "mistral": "sliding_window",
    "mixtral": "sliding_window num_experts_per_tok",
    "qwen2": "rope_scaling sliding_window max_window_layers q_proj k_proj v_proj",
    "qwen3": "rope_scaling sliding_window max_window_layers q_norm k_norm",
    "qwen3-moe": "rope_scaling norm_topk_prob num_experts_per_tok q_norm k_norm",
    "gemma3": "rope_scaling sliding_window rope_local_base_freq q_norm k_norm",
    "phi3": "rope_scaling sliding_window",
    "phi4": "rope_scaling",
}

# A window one token too wide is the least of the faults that a window can have.
SPOILT_SETTINGS = {
    "rope_scaling": None,
    "sliding_window": 22,
    "max_window_layers": 0,
    "num_experts_per_tok": 1,
    "norm_topk_prob": False,
    "rope_local_base_freq": 1e6,
}


def load_without(family: str, feature: str, folder: Path) -> Any:
    """A feature is a setting, a norm, or the bias of a projection."""
    import torch

    changes = {feature: SPOILT_SETTINGS[feature]} if feature in SPOILT_SETTINGS else {}
    model = load(Member(family, **changes).write_folder(folder))
    for module in list(model.modules()):
        if feature.endswith("_norm") and hasattr(module, feature):
            setattr(module, feature, torch.nn.Identity())
        if feature.endswith("_proj") and hasattr(module, feature):
            getattr(module, feature).bias = None
    return model


@pytest.mark.parametrize(
    ("family", "feature"),
    [(family, one) for family in FAMILIES for one in FEATURES[family].split()],
)
def test_dropping_a_feature_would_fail(
    build: Callable[[str], Built],
    tmp_path: Path,
    family: str,
    feature: str,
    record_property: Record,
) -> None:
    results, _ = run(build(family).saved, "--device", "cpu")
    lacking = as_reference(load_without(family, feature, tmp_path / "model"))
    record_property("difference", worst := difference(lacking, results))
    assert worst > TOLERANCE


SLIDING, FULL = "sliding_attention", "full_attention"
VARIANTS: dict[str, tuple[str, Settings]] = {
    "yarn with every setting": (
        "qwen3",
        {
            "rope_scaling": {
                **YARN,
                "beta_fast": 4,
                "beta_slow": 0.5,
                "truncate": False,
                "attention_factor": 1.4,
            }
        },
    ),
    "yarn with slopes": ("llama3", {"rope_scaling": {**YARN, "mscale": 3, "mscale_all_dim": 0.5}}),
    "yarn from the stated context": (
        "qwen2",
        {"max_position_embeddings": 48, "rope_scaling": {"type": "yarn", "factor": 4}},
    ),
    "longrope with its own magnitude": (
        "phi3",
        {"rope_scaling": {**longrope(8), "attention_factor": 0.8}},
    ),
    "longrope named su": ("phi3", {"rope_scaling": {**longrope(8), "type": "su"}}),
    "a window that is switched off": ("qwen2", {"use_sliding_window": False}),
    "listed windows": ("qwen3", {"layer_types": [SLIDING, FULL]}),
    "a window of one page": ("mistral", {"sliding_window": 16}),
    "a window of two tokens": ("mistral", {"sliding_window": 2}),
    "a mixture with a window": ("qwen3-moe", {"use_sliding_window": True, "sliding_window": 21}),
    "a mixture with dense layers": (
        "qwen3-moe",
        {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "experts that are not renormalised": ("qwen3-moe", {"norm_topk_prob": ...}),
    "biases beside norms": ("qwen3", {"attention_bias": True}),
    "another pattern and scale": (
        "gemma3",
        {"sliding_window_pattern": 2, "query_pre_attn_scalar": 12},
    ),
    "gemma's defaults": (
        "gemma3",
        dict.fromkeys(
            ["rope_theta", "rope_local_base_freq", "rms_norm_eps", "query_pre_attn_scalar"], ...
        ),
    ),
    "mixtral's defaults": (
        "mixtral",
        dict.fromkeys(["rope_theta", "sliding_window", "rms_norm_eps", "num_experts_per_tok"], ...),
    ),
    "experts that load in several pieces": ("mixtral", {"intermediate_size": 2200}),
    "gemma's heads": ("gemma3", {"head_dim": 256, "query_pre_attn_scalar": 256}),
    "phi's heads": ("phi3", {"hidden_size": 384, "rope_scaling": longrope(48)}),
    "qwen's groups": ("qwen2", {"hidden_size": 224, "num_attention_heads": 14}),
    "qwen's experts": ("qwen3-moe", {"num_experts": 128, "num_experts_per_tok": 8}),
    "odd sizes": (
        "qwen3-moe",
        {
            "hidden_size": 50,
            "num_attention_heads": 5,
            "num_key_value_heads": 1,
            "head_dim": 6,
            "moe_intermediate_size": 20,
        },
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants(tmp_path: Path, variant: str, record_property: Record) -> None:
    family, changes = VARIANTS[variant]
    folder = Member(family, **changes).write_folder(tmp_path / "model")
    results, _ = run(folder, "--device", "cpu")
    record_property("difference", worst := difference(as_reference(load(folder)), results))
    assert worst < tolerance(family)


@pytest.mark.parametrize("device", ["cpu", *EACH_GPU])
def test_quantised_experts(tmp_path: Path, device: str, record_property: Record) -> None:
    """Each row picks every expert, in its own order, so rounding cannot change the choice."""
    model = Member("mixtral", num_experts_per_tok=4)
    path = model.convert(
        tmp_path / "model.gguf", lambda name: Format.Q4_0 if "_exps" in name else Format.F32
    )
    for name, values in model.weights.items():
        if ".experts." in name:
            values[:] = gguf.dequantize(gguf.quantize(values, Format.Q4_0), Format.Q4_0)
    reference = as_reference(load(model.write_folder(tmp_path / "decoded")))
    record_property("difference", worst := difference(reference, run(path, "--device", device)[0]))
    assert worst < TOLERANCE


@pytest.mark.parametrize("device", EACH_GPU)
def test_experts_on_the_cpu(tmp_path: Path, device: str, record_property: Record) -> None:
    model = Member(
        "qwen3-moe", num_hidden_layers=3, mlp_only_layers=[1], moe_intermediate_size=1024
    )
    folder, flags = (
        model.write_folder(tmp_path / "model"),
        ["--device", device, "--device-memory", "6M"],
    )
    gpu, cpu = json.loads(tandem("plan", folder, "--json", *flags).stdout)["devices"]
    assert (gpu["layers"], cpu["layers"]) == (3, 0)
    assert cpu["weight_bytes"] > 0
    worst = difference(as_reference(load(folder)), run(folder, *flags)[0])
    record_property("difference", worst)
    assert worst < TOLERANCE


@pytest.mark.parametrize("family", ["mixtral", "qwen3-moe"])
def test_experts_saved_as_one_tensor(build: Callable[[str], Built], family: str) -> None:
    built = build(family)
    folder = save(load(built.saved), built.saved, save_original_format=False)
    assert b"experts.gate_up_proj" in (folder / "model.safetensors").read_bytes()
    assert run(folder, "--device", "cpu")[0] == run(built.saved, "--device", "cpu")[0]


@pytest.mark.parametrize("original_names", [True, False])
def test_gemma_beside_its_vision_model(
    build: Callable[[str], Built], tmp_path: Path, original_names: bool
) -> None:
    import transformers

    built = build("gemma3")
    text = load(built.saved)
    vision = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 16,
        "patch_size": 4,
    }
    config = transformers.Gemma3Config(
        text_config=text.config.to_dict(), vision_config=vision, mm_tokens_per_image=4
    )
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.save_pretrained(tmp_path, save_original_format=original_names)
    shutil.copy(built.saved / "tokenizer.json", tmp_path)
    assert difference(as_reference(whole), run(tmp_path, "--device", "cpu")[0]) < F32_TOLERANCE


def test_gemma_27b_is_known_by_its_layers(tmp_path: Path) -> None:
    """Its scores have another scale, which a GGUF does not state."""
    path = Member("gemma3", num_hidden_layers=62).convert(tmp_path / "model.gguf")
    results, _ = run(path, "--device", "cpu", prompts=PROMPTS[2:])
    with llama_cpp(path) as reference:
        assert difference(reference, results, PROMPTS[2:]) < TOLERANCE
