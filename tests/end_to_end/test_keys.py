"""No setting that changes a model's maths is ignored. The keys come from `transformers` and from
the `gguf` package, so a new one there shows here."""

import dataclasses
import functools
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import pytest
from agreement import NEW_TOKENS, PROMPTS, Result, difference
from families import FAMILIES, Member, Settings
from harness import jsonl, parse, tandem
from test_configs import reconfigure, setting
from test_families import as_reference, load, tolerance
from tiny import Tiny

PROMPT = PROMPTS[1]  # past the window, and past the original context while decoding


def attempt(model: Path) -> Result | str:
    """The result, or why the model is refused."""
    request = {"prompt": PROMPT, "max_tokens": NEW_TOKENS, "logprobs": 64, "ignore_eos": True}
    args = ["run", model, "--input", "-", "--device", "cpu", "--threads", 1]
    done = tandem(*args, stdin=jsonl([request]), status=None)
    assert done.returncode in (0, 1), done.stderr
    return done.stderr if done.returncode else parse(done.stdout)[0]


def gguf_keys() -> Iterator[str]:
    for group in vars(gguf.Keys).values():
        for key in vars(group).values() if inspect.isclass(group) else ():
            if isinstance(key, str) and key.startswith("{arch}."):
                yield key.removeprefix("{arch}.")


# These describe no part of what gives a text's logits.
HARMLESS = {
    "pooling_type",
    "classifier.output_labels",
    "rope.scaling.finetuned",
    "attention.layer_norm_epsilon",  # these families have RMS norms only
    "expert_shared_feed_forward_length",  # shared experts would have tensors
    "vision.block_count",
    "mm.tokens_per_image",
}
OF_EXPERTS = {"expert_used_count", "expert_feed_forward_length", "expert_weights_norm"}
OF_YARN = {f"rope.scaling.yarn_{name}" for name in ("attn_factor", "beta_fast", "beta_slow")}
OF_SCALING = {"rope.scaling.original_context_length"}
FAR_REACHING = {
    "expert_count",
    "attention.sliding_window_pattern",
}  # another key may show the fault
GGUF_VALUES = {"expert_weights_norm": False, "context_length": 64, "rope.scaling.yarn_beta_fast": 2}


def idle_keys(model: Any, path: Path, suffixes: set[str]) -> set[str]:
    """The keys that change nothing. Any that is refused must be named."""
    plain = attempt(model.convert(path))
    assert not isinstance(plain, str), plain
    architecture = gguf.GGUFReader(path).fields["general.architecture"].contents()
    idle, faults = set(), {}
    for suffix in {*suffixes, *HARMLESS, "not.invented.yet"}:
        key = f"{architecture}.{suffix}"
        got = attempt(model.convert(path, change=setting(key, GGUF_VALUES.get(suffix, 5))))
        if got == plain:
            idle.add(suffix)
        elif isinstance(got, str) and f'"{key}"' not in got and suffix not in FAR_REACHING:
            faults[key] = got
    assert not faults, json.dumps(faults, indent=1)
    return idle


@pytest.mark.parametrize(
    ("family", "unused"),
    [
        ("qwen3", OF_EXPERTS),
        ("qwen3-moe", {"feed_forward_length"}),
        ("gemma3", OF_EXPERTS | OF_YARN | OF_SCALING),
    ],
)
def test_each_key_of_a_gguf_acts_or_is_refused(
    tmp_path: Path, family: str, unused: set[str]
) -> None:
    without_effect = idle_keys(Member(family), tmp_path / "model.gguf", {*gguf_keys()})
    assert without_effect == HARMLESS | unused | {"context_length"}


def test_a_gguf_may_state_that_a_feature_is_off(tmp_path: Path) -> None:
    def state(writer: gguf.GGUFWriter) -> None:
        writer.add_tensor_data_layout("Meta AI original pth")
        writer.add_parallel_residual(False)
        writer.add_logit_scale(1.0)
        writer.add_expert_group_count(1)
        writer.add_expert_shared_count(0)
        writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SOFTMAX)
        writer.add_string("quantize.imatrix.file", "a")
        writer.add_string("llamafile.note", "a")

    model, path = Member("mixtral"), tmp_path / "model.gguf"
    assert attempt(model.convert(path, change=state)) == attempt(model.convert(path))


@functools.cache
def config_keys(*kinds: str) -> set[str]:
    """The fields of every family's class, since each may stray into another's file, and whatever
    else their code looks for."""
    import transformers
    from transformers import cache_utils, masking_utils

    sources, keys = [cache_utils, masking_utils], set()
    for kind in kinds:
        config = transformers.CONFIG_MAPPING[kind]
        keys |= {field.name for field in dataclasses.fields(config)} | set(config.attribute_map)
        sources += [config, inspect.getmodule(transformers.MODEL_MAPPING[config])]
    for source in sources:
        pattern = r'(?:attr\((?:self\.)?config, |kwargs\.(?:get|pop)\()"([a-z]\w+)"'
        keys |= set(re.findall(pattern, inspect.getsource(source)))
    return keys | {"per_layer_config"}


# A value for each key that another cannot be derived for. The rest are numbers and flags.
VALUES: Settings = {
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_activation": "silu",
    "rms_norm_eps": 0.1,
    "norm_eps": 0.1,
    "rope_theta": 50.0,
    "rope_local_base_freq": 50.0,
    "partial_rotary_factor": 0.5,
    "max_position_embeddings": 96,
    "original_max_position_embeddings": 24,
    "max_window_layers": 0,
    "mlp_only_layers": [0],
    "is_causal": False,
    "per_layer_config": {"1": {"rms_norm_eps": 0.1}},
    "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
    "rope_type": "dynamic",
    "attention_factor": 0.7,
    "beta_fast": 2.0,
    "beta_slow": 0.25,
    "low_freq_factor": 2.0,
    "truncate": False,
    "full_attn_idxs": [0],
    "no_rope_layers": [0, 1, 1, 1],
    "architectures": ["Other"],
    "transformers_version": "4.0",
    "dtype": "float16",
    "id2label": {"0": "a"},
    "label2id": {"a": 0},
    "problem_type": "regression",
}


def other_value(key: str, now: Any) -> Any:
    if key in VALUES:
        return VALUES[key]
    if isinstance(now, list):
        return now[::-1]
    if isinstance(now, bool) or key.startswith(("use_", "norm_", "output_")) or "bias" in key:
        return not now
    if isinstance(now, float) or "softcapping" in key:
        return (now or 0.25) * 2
    return now + 1 if now else 3


def kinds_of(*tables: dict[str, Settings]) -> list[str]:
    return sorted({settings["model_type"] for table in tables for settings in table.values()})


def changed_configs(
    config: Settings, loaded: Any, keys: set[str]
) -> Iterator[tuple[str, Settings]]:
    from transformers.modeling_rope_utils import RopeParameters

    layers, stated = config["num_hidden_layers"], {**loaded.to_dict(), **config}
    for key in sorted(keys - {"layer_types"}):
        changed = {**config, key: other_value(key, stated.get(key))}
        if key == "rope_parameters":
            changed.pop("rope_scaling", None)  # beside that, `transformers` drops even the base
        elif key == "rope_scaling":
            rope = config.get("rope_parameters", {})
            kept = {
                name: rope[name] for name in rope.keys() & {"rope_theta", "partial_rotary_factor"}
            }
            changed[key] = {**changed[key], **kept}
        yield key, changed
    yield (
        "layer_types",
        {**config, "layer_types": ["sliding_attention", *["full_attention"] * (layers - 1)]},
    )
    name = "rope_parameters" if "rope_parameters" in config else "rope_scaling"
    rope = config.get(name, {"rope_type": "default"})
    for key in RopeParameters.__annotations__:
        scaling = rope.get("full_attention", rope)
        scaling = {**scaling, key: other_value(key, scaling.get(key))}
        if "full_attention" in rope:
            scaling = {**rope, "full_attention": scaling}
        yield key, {**config, name: scaling}


def rebuild(folder: Path, model: Any) -> Any:
    """The model's weights under the folder's configuration; None if `transformers` rejects that.
    This takes a fraction of the time of `from_pretrained`."""
    import torch
    import transformers
    from transformers.initialization import no_init_weights

    try:
        with no_init_weights():
            rebuilt = transformers.AutoModelForCausalLM.from_config(
                transformers.AutoConfig.from_pretrained(folder),
                dtype=torch.float32,
                attn_implementation="eager",
                experts_implementation="eager",
            )
        rebuilt.load_state_dict(model.state_dict())
        reference = as_reference(rebuilt.eval())
        reference(PROMPT[:1], [0])
    except Exception:
        return None
    return reference


# A refusal may name the key that the changed one calls for.
NEEDS = {"enable_moe_block": "num_local_experts", "rope_scaling": "rope_type"}


def judge_each_key(
    member: Tiny, folder: Path, keys: set[str], limit: float
) -> tuple[set[str], set[str]]:
    """The keys that act, and those that Tandem runs with though `transformers` cannot."""
    model, plain = load(member.write_folder(folder)), attempt(folder)
    faults, acting, unjudged = {}, set(), set()
    for key, config in changed_configs(member.config, model.config, keys):
        got = attempt(reconfigure(folder, config))
        if isinstance(got, str):
            if f'"{key}"' not in got and f'"{NEEDS.get(key)}"' not in got:
                faults[key] = got
        elif not (reference := rebuild(folder, model)):
            unjudged.add(key)
        elif (distance := difference(reference, [got], [PROMPT])) > limit:
            faults[key] = f"differs by {distance}"
        elif got != plain:
            acting.add(key)
    assert not faults, json.dumps(faults, indent=1)
    return acting, unjudged


@pytest.mark.slow
@pytest.mark.parametrize("family", [f for f in FAMILIES if f not in ("llama2", "phi4")])
def test_each_key_of_a_configuration_agrees_or_is_refused(tmp_path: Path, family: str) -> None:
    keys = config_keys(*kinds_of(FAMILIES))
    acting, unjudged = judge_each_key(Member(family), tmp_path / "model", keys, tolerance(family))
    assert acting >= {"rms_norm_eps", "rope_theta"}

    # Tandem runs these though `transformers` cannot: a result as a tuple, two counts of experts
    # of which the tensors bear out one, and Phi with a linear scaling.
    assert unjudged <= {"return_dict", "num_local_experts", "rope_scaling"}
