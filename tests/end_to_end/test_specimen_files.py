"""For the families of specimens.py, what test_keys.py and test_configs.py check for the others: no
setting is ignored, and one that is at fault is named with its file."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pytest
from converter import Converted
from families import FAMILIES, Member
from llama_source import llama_source
from specimens import SPECIMENS, Specimen
from test_configs import UNREAD, reconfigure, setting, why, without_tensor
from test_keys import (
    HARMLESS,
    OF_EXPERTS,
    OF_SCALING,
    OF_YARN,
    config_keys,
    idle_keys,
    judge_each_key,
    kinds_of,
)
from test_specimens import tolerance


def sampled(*families: str) -> list[Any]:
    """All the families, of which the others are `exhaustive`."""
    return [
        pytest.param(family, marks=() if family in families else pytest.mark.exhaustive)
        for family in SPECIMENS
    ]


# Tandem runs with these changed, though `transformers` cannot: a result as a tuple, a RoPE without
# the keys that its class expects, and two sizes that the tensors themselves give.
UNJUDGED = {"return_dict", "rope_parameters", "rope_scaling"}
UNJUDGED |= {"num_local_experts", "vocab_size_per_layer_input"}


@pytest.mark.slow
@pytest.mark.parametrize("family", sampled("gemma4-small"))
def test_each_key_of_a_configuration_agrees_or_is_refused(tmp_path: Path, family: str) -> None:
    # With a third layer, one of GLM's changed models meets a tie between experts.
    specimen = Specimen(family, **({"num_hidden_layers": 2} if family == "glm4-moe" else {}))
    keys = config_keys(*kinds_of(FAMILIES, SPECIMENS))
    limit = tolerance(specimen.config)
    acting, unjudged = judge_each_key(specimen, tmp_path / "model", keys, limit)
    assert acting >= {"rope_theta", "norm_eps" if family == "lfm2" else "rms_norm_eps"}
    assert unjudged <= UNJUDGED


# Keys that describe what the model does not have, or that another key overrides.
IDLE = HARMLESS | {"context_length", "classifier.activation", "classifier.pooling_type"}
UNSCALED = OF_YARN | OF_SCALING | {"rope.scaling.yarn_truncate"}
OF_QWEN = UNSCALED | {"full_attention_interval", "rope.dimension_sections"}
OF_MAMBA = {
    f"ssm.{name}"
    for name in (
        *("conv_kernel", "dt_b_c_rms", "group_count", "inner_size", "norm_epsilon"),
        *("state_size", "time_step_rank"),
    )
}
UNUSED = {
    "qwen35": OF_QWEN | OF_EXPERTS | {"block_count"},  # which is what the test sets it to
    "qwen35-moe": OF_QWEN | {"feed_forward_length"},
    "qwen3-next": OF_QWEN | {"feed_forward_length"},
    "gemma4": UNSCALED | OF_EXPERTS,
    "gemma4-small": UNSCALED | OF_EXPERTS,
    "gemma4-moe": UNSCALED | {"expert_weights_norm"},
    "gpt-oss": {"expert_weights_norm", "feed_forward_length"},
    "lfm2": UNSCALED | OF_EXPERTS,
    "ministral3": OF_EXPERTS,
    "glm4-moe": UNSCALED | {"rope.dimension_sections"},
    "smollm3": UNSCALED | OF_EXPERTS,
    "granite": UNSCALED | OF_EXPERTS | OF_MAMBA,
}


@pytest.mark.slow
@pytest.mark.parametrize("family", sampled("qwen35-moe"))
def test_each_key_of_a_gguf_acts_or_is_refused(tmp_path: Path, family: str) -> None:
    constants = (llama_source() / "gguf-py" / "gguf" / "constants.py").read_text()
    suffixes = set(re.findall(r'"\{arch\}\.([\w.]+)"', constants))
    model = Converted(Specimen(family).write_folder(tmp_path / "model"))
    idle = idle_keys(model, tmp_path / "changed.gguf", suffixes)
    assert idle - IDLE == UNUSED[family]


def wrong_sizes(settings: dict[str, Any], sizes: str) -> Iterator[tuple[str, Any]]:
    for key, size in settings.items():
        if re.search(sizes, key) and type(size) is int and size:
            yield from ((key, wrong) for wrong in (size // 2, 2 * size, 2**31))


CONFIG_SIZES = r"_(size|dim|heads|layer_input|L_cache)$|hidden_layers|(?<!top_k)_experts$"
GGUF_SIZES = r"(?<!context)_length|head_count|\.block_count|expert_count|ssm\.|l_cache"


@pytest.mark.parametrize("family", sampled("qwen3-next", "gemma4-moe", "lfm2", "glm4-moe"))
def test_any_wrong_setting_in_a_configuration_is_named(tmp_path: Path, family: str) -> None:
    model = Specimen(family)
    folder, config = model.write_folder(tmp_path / "model"), model.config
    unread = {*UNREAD, "model_type", "tie_word_embeddings"}
    unread |= {"vocab_size_per_layer_input", "num_nextn_predict_layers"}  # the tensors say
    unread |= {"intermediate_size"} if family == "qwen3-next" else set()
    stated = {key: value for key, value in config.items() if key not in unread}
    for key, value in [*((key, -1) for key in stated), *wrong_sizes(stated, CONFIG_SIZES)]:
        message = why(reconfigure(folder, {**config, key: value}))
        assert str(folder / "config.json") in message, (key, value)
        assert f'"{key}"' in message, (key, value)


@pytest.mark.slow
@pytest.mark.parametrize("family", sampled("qwen35", "gemma4-small", "gpt-oss"))
def test_any_fault_in_a_gguf_is_named(tmp_path: Path, family: str) -> None:
    model = Converted(Specimen(family).write_folder(tmp_path / "model"))
    path, prefix = tmp_path / "changed.gguf", f"{model.architecture}."
    stated = {
        key: value[0]
        for key, value in model.keys.items()
        if key.startswith(prefix) and key.removeprefix(prefix) not in UNUSED[family]
    }
    for key, value in [*product(stated, ("1", [1])), *wrong_sizes(stated, GGUF_SIZES)]:
        message = why(model.convert(path, change=setting(key, value)))
        assert str(path) in message, (key, value)
        assert f'"{key}"' in message, (key, value)

    # A GGUF does not say whether it has an output matrix, or whether GLM has biases.
    optional = r"^output\.weight" + (r"|attn_.\.bias" if family == "glm4-moe" else "")
    for name in model.tensors:
        if not re.search(rf"{optional}|^blk\.[02-9]", name):
            message = why(model.convert(path, change=without_tensor(name)))
            assert str(path) in message
            assert re.search(rf"tensor {re.escape(name[:6])}\S+ is missing", message)


@pytest.mark.parametrize(
    ("model_type", "architecture", "lack"),
    [
        ("qwen4_exp", "qwen4exp", "several residual streams"),
        ("deepseek_v3", "deepseek2", "latent attention"),
        ("glm4_moe_lite", "glm-dsa", "latent attention"),
        ("bamba", "granitehybrid", "Mamba-2"),
        ("nemotron_h", "nemotron_h", "Mamba-2"),
    ],
)
def test_what_tandem_lacks_is_refused_by_name(
    tmp_path: Path, model_type: str, architecture: str, lack: str
) -> None:
    model = Member("llama3")
    folder = model.write_folder(tmp_path / "model")
    message = why(reconfigure(folder, {**model.config, "model_type": model_type}))
    assert f'"{model_type}" is not supported, since it has {lack}' in message
    path = model.convert(tmp_path / "m.gguf", change=setting("general.architecture", architecture))
    assert f'"{architecture}" is not supported, since it has {lack}' in why(path)


GRANITE_4 = {"model_type": "granitemoehybrid", "layer_types": ["attention"] * 2}


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("granite", GRANITE_4 | {"layer_types": ["mamba", "attention"]}, "it has Mamba-2"),
        ("granite", GRANITE_4 | {"layer_types": ...}, "it has Mamba-2"),
        ("granite", GRANITE_4 | {"num_local_experts": 4}, '"num_local_experts" is not 0'),
        ("qwen35", {"output_gate_type": "sigmoid"}, '"output_gate_type" (another gate'),
    ],
)
def test_what_tandem_lacks_within_a_family_is_refused(
    tmp_path: Path, family: str, changes: dict[str, Any], cause: str
) -> None:
    model = Specimen(family)
    assert cause in why(reconfigure(model.write_folder(tmp_path / "model"), model.config | changes))
