"""`tandem compare` finds each planted fault at its op, and none on a sound device."""

import functools
import json
import re
import runpy
import shlex
from collections.abc import Callable
from typing import NamedTuple

import pytest
from families import Member
from gguf import GGMLQuantizationType as Format
from harness import BUILD, OPENCL, ROOT, STAND_IN, VULKAN, refusal, tandem
from specimens import FULL, LINEAR, SLIDING, Specimen
from test_scaled_weights import as_fp8, fused, write_folder
from tiny import Tiny

FAULTS = runpy.run_path(ROOT / "tests" / "cuda" / "faults.py")["FAULTS"]
LONG = ("--prompt", "it's a bad cab")  # past a page, and a window
SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
NARROW = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 136}


def write_odd(path, value_scale=1):
    """Sizes with tails, a window that starts inside a page, and logits that tie in pairs."""
    model = Member("mistral", **SMALL, intermediate_size=70, sliding_window=7)
    model.weights["lm_head.weight"][135:] = model.weights["lm_head.weight"][:135]
    model.weights["model.layers.0.self_attn.v_proj.weight"] *= value_scale
    return model.write_folder(path)


def write_narrow(path, **changes):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 64}
    return Tiny(**SMALL, **sizes, **changes).write_folder(path)


def write_quantised(path, form=Format.Q6_K):
    model = Tiny(**SMALL, hidden_size=256, intermediate_size=256, head_dim=128)
    return model.write_gguf(path, form)


def write_grouped(path):
    """Its experts tie in pairs."""
    model = Specimen("glm4-moe", **SMALL, first_k_dense_replace=0)
    for name, values in model.weights.items():
        if ".mlp.gate." in name:
            values[1::3] = values[::3]
    return model.write_folder(path)


def write_mixture(path):
    sizes = {"hidden_size": 512, "num_experts": 8, "num_experts_per_tok": 8, "vocab_size": 262}
    return Member("qwen3-moe", **SMALL, **sizes).write_folder(path)


def write_wide_experts(path):
    sizes = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    return Member("qwen3-moe", **SMALL, **sizes).write_folder(path)


def specimen(family, *layers, **changes):
    changes = {**SMALL, "num_hidden_layers": len(layers), "layer_types": layers, **changes}
    return lambda path: Specimen(family, **changes).write_folder(path)


class Subject(NamedTuple):
    reaches: str  # a pattern for "CASES NAME" of the faults that it is tried on
    write: Callable
    flags: tuple = ()


SUBJECTS = {
    "overflowing": Subject("beyond f16", functools.partial(write_odd, value_scale=1e5)),
    "gemma": Subject("values normalised", specimen("gemma4", SLIDING, FULL)),
    "three splits": Subject("splits folded", write_narrow, ("--prompt", "c" * 260)),
    "two tiles": Subject("keys staged", write_narrow, ("--prompt", "c" * 58)),
    "wordy": Subject("slice's weight", functools.partial(write_narrow, vocab_size=4200), LONG),
    "mixture": Subject("router|picks|split-batch", write_mixture, ("--quantize", "q4_0")),
    "wide experts": Subject("-int8/.*expert", write_wide_experts, ("--quantize", "q4_0")),
    "two bits": Subject("q2_k", functools.partial(write_quantised, form=Format.Q2_K)),
    "quantised": Subject("q6_k|folds|layer", write_quantised),
    "q8_0 pages": Subject("attention/q8_0", write_odd, (*LONG, "--kv-type", "q8_0")),
    "grouped": Subject("/route", write_grouped, LONG),
    "sinks": Subject("/sink", specimen("gpt-oss", SLIDING)),
    "convolution": Subject("/elementwise|/conv", specimen("lfm2", "conv", FULL)),
    "delta net": Subject("/delta_rule", specimen("qwen35", LINEAR, FULL, **NARROW), LONG),
    "ties": Subject("equal logits", write_odd, ("--timeout", "2s")),  # top-p may then never end
    "odd": Subject("", write_odd, LONG),
}

COSTLY = {"three splits", "mixture", "ties"}

# A fault in a fused kernel, whose cases name no op, must be blamed on one of those that it spoils.
FUSED = {
    "a split router's last part left out": "MATMUL",
    "a folded norm with the first row's factor for every row": "MATMUL",
    "a folded addition that forgets the residual": "NORM",
    "a dropped barrier before the picks are combined": "COMBINE",
    "a decode that does not see its own token": "ATTENTION",
    "splits folded before the last has arrived": "ATTENTION",
}


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a subject's")

    @functools.cache
    def arguments(name):
        return [SUBJECTS[name].write(folder / name), "--prompt", "a b", *SUBJECTS[name].flags]

    return arguments


def planted(number):
    faulty = BUILD / "tests" / "cuda" / "faulty"
    return {"LD_LIBRARY_PATH": str(faulty), "STANDIN_FAULT": str(number)}


def compare(*args, status=0, env=None):
    return json.loads(tandem("compare", *args, "--json", status=status, env=env).stdout)


def fault_cases():
    for number, fault in enumerate(FAULTS, 1):
        text = f"{fault.cases} {fault.name}"
        name = next(name for name, s in SUBJECTS.items() if re.search(s.reaches, text))
        marks = [pytest.mark.exhaustive] if name in COSTLY else []
        yield pytest.param(number, name, id=fault.name, marks=marks)


@pytest.mark.cuda
@pytest.mark.parametrize(("number", "name"), list(fault_cases()))
def test_a_planted_fault_is_found_at_its_op_and_repeated_alone(subject, number, name):
    fault = FAULTS[number - 1]
    variant, what = fault.cases.split("/")[:2]
    flags = ["--device", "cuda", "--variants", variant]
    report = compare(*subject(name), *flags, status=1, env=planted(number))
    first = report["first_divergence"]
    assert report["worst"] >= 1
    assert "the process" not in first["message"], "the comparison must notice, not the stand-in"
    if what in ("folds", "layer"):
        assert len(first["program"]) > 1
        assert first["op"] == FUSED.get(fault.name, first["op"])
    else:
        assert first["program"] == [first["op"]] == [what.upper()]

    repeat = shlex.split(first["repeat"])[2:]
    again = compare(*repeat, status=1, env=planted(number))
    assert all(again["first_divergence"][key] == first[key] for key in ("number", "step", "repeat"))
    assert [op["op"] for op in again["ops"]] == first["program"]
    assert compare(*repeat, env=planted(0))["first_divergence"] is None


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["odd", "quantised", "overflowing", "sinks", "delta net"])
def test_nothing_diverges_on_the_stand_in(subject, name):
    report = compare(*subject(name), "--device", "cuda")
    assert report["first_divergence"] is None
    assert 0 < report["worst"] <= 1


@pytest.mark.parametrize(
    "family", ["qwen35-moe", "gemma4-small", "gemma4-moe", "gpt-oss", "lfm2", "glm4-moe", "granite"]
)
def test_each_familys_ops_are_all_judged_and_agree_with_themselves(tmp_path, family):
    report = compare(Specimen(family).write_folder(tmp_path / "model"), "--device", "cpu", *LONG)
    assert report["first_divergence"] is None
    assert {op["error"] for op in report["ops"]} == {0}
    numbers = sorted({op["number"] for op in report["ops"]})
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert report["ops"][-1]["op"] == "SAMPLE"


def test_the_reference_has_the_scales_of_fp8_weights(tmp_path):
    model, block = fused(), (24, 64)
    settings = {"quant_method": "fp8", "weight_block_size": block}
    folder = write_folder(model, tmp_path / "fp8", as_fp8(model, block), **settings)
    assert compare(folder, "--device", "cpu", "--prompt", "a")["first_divergence"] is None


@pytest.mark.parametrize("device", [VULKAN, OPENCL])
def test_the_table_has_each_op_of_each_layer(tiny, device):
    lines = tandem("compare", tiny, *device, "--prompt", "a b").stdout.splitlines()
    rows = [line.split() for line in lines if re.match(r" +\d+ ", line)]
    attention = ["ROPE_KV", "ATTENTION", "MERGE", "ATTENTION", "MERGE"]
    layer = ["NORM", "MATMUL", *attention, "MATMUL", "NORM", "MATMUL", "MATMUL"]
    assert [row[2] for row in rows if row[1] == "1"] == layer
    assert rows[2][-1] == "blk.0.attn_q.weight"
    assert all(0 < float(error) < 1e-5 for error in rows[2][3:8])
    assert lines[-1].startswith("No op diverges")


@pytest.mark.cuda
def test_a_kernel_that_never_ends_is_a_divergence(subject):
    number = 1 + [fault.name for fault in FAULTS].index("the later of two equal logits")
    flags = ["--device", "cuda", "--only", "prompt:15", "--timeout", "1s"]
    first = compare(*subject("odd"), *flags, status=1, env=planted(number))["first_divergence"]
    assert (first["op"], first["error"]) == ("SAMPLE", None)
    assert "hung" in first["message"]


@pytest.mark.cuda
def test_a_lost_device_ends_it_and_the_program_is_named(tiny):
    """The driver fails its Nth call, which is one of some program's."""
    env = {**STAND_IN, "STANDIN_FAIL_AT": "400", "STANDIN_FAIL_WITH": "700"}
    done = tandem("compare", tiny, "--device", "cuda", "--prompt", "a", status=1, env=env)
    assert re.search(r"at --only \w+:\d+-\d+: cuda:0: .*the device was lost", done.stderr)
    assert "No op diverges" not in done.stdout


@pytest.mark.parametrize(
    "only", ["decode", "decode:", "first:1", "decode:3-2", "decode:1-20", "decode:5", "batch:999"]
)
def test_only_takes_ops_that_run_together(tiny, only):
    assert "--only" in refusal("compare", tiny, "--device", "cpu", "--only", only, status=2)


def test_a_prompt_past_the_limit_is_refused(tiny):
    assert "to 2000" in refusal("compare", tiny, "--prompt", "c" * 2001, status=2)
