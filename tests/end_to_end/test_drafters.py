"""Drafts from a draft model and from an MTP head: replies stay as they are, and the drafter follows
its requests. test_mtp.py holds the head's arithmetic against `transformers`."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from drafting import Run, Waves, assert_same_replies, prompt, run_drafts
from harness import GPUS, batch, refusal, tandem
from specimens import Specimen
from tiny import Tiny

Folders = Callable[[str], Path]
HEADS = ["qwen35", "qwen35-moe", "glm4-moe"]

# A random drafter is right only by chance. When hot, it often is: both draw with the same noise.
HOT = {"temperature": 6}
CROWD: Waves = [
    [
        {"prompt": prompt(70), "max_tokens": 40, "logprobs": 1, **HOT},
        {"prompt": prompt(5, 1), "max_tokens": 60, "logprobs": 1},
        {"prompt": prompt(33, 2), "max_tokens": 60, "logprobs": 1, "cancel_after": 9, **HOT},
        {"prompt": prompt(1, 3), "max_tokens": 50, **HOT},
    ],
    [{"prompt": prompt(90), "max_tokens": 20, "logprobs": 1, **HOT}],
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Folders:
    @functools.cache
    def write(family: str) -> Path:
        model = Tiny() if family == "llama" else Specimen(family)
        if isinstance(model, Specimen) and family in HEADS:
            model.with_draft_layer()
        return Path(model.write_folder(tmp_path_factory.mktemp(family) / "model"))

    return write


@functools.cache
def undrafted(model: Path) -> Run:
    return run_drafts(model, CROWD, "none")


def source_for(folder: Folders, name: str) -> object:
    return "auto" if name == "head" else folder(name)


PAIRS = [(family, "head") for family in HEADS]
PAIRS += [("llama", "qwen35"), ("qwen35", "llama"), ("llama", "gemma4-small")]


@pytest.mark.parametrize("pool", [0, 128])
@pytest.mark.parametrize(("family", "drafter"), PAIRS)
def test_replies_do_not_change(folder: Folders, family: str, drafter: str, pool: int) -> None:
    run = run_drafts(folder(family), CROWD, source_for(folder, drafter), device_kv_tokens=pool)
    assert_same_replies(run, undrafted(folder(family)))
    assert 0 < run["accepted"] < run["drafted"]


WAYS: dict[str, dict[str, Any]] = {
    "alone": {},
    "split": {"schedule": "split", "device_kv_tokens": 64},
    "overlap": {"schedule": "overlap", "device_kv_tokens": 128},
    "beside the cpu": {},
}


def gpu_cases() -> Any:
    """Those without the mark `exhaustive` give each backend a head and a draft model."""
    for column, gpu in enumerate(GPUS):
        for row, pair in enumerate(PAIRS):
            for index, way in enumerate(WAYS):
                is_usual = row % 3 == column and index == (row + 1) % len(WAYS)
                marks = [getattr(pytest.mark, gpu)] + [pytest.mark.exhaustive] * (not is_usual)
                yield pytest.param(*pair, gpu, way, marks=marks)


@pytest.mark.parametrize(("family", "drafter", "gpu", "way"), list(gpu_cases()))
def test_on_a_gpu(folder: Folders, family: str, drafter: str, gpu: str, way: str) -> None:
    device = f"{gpu},cpu" if way == "beside the cpu" else gpu
    run = run_drafts(folder(family), CROWD, source_for(folder, drafter), device, **WAYS[way])
    assert_same_replies(run, undrafted(folder(family)), exactly=False)
    assert run["accepted"] > 0
    assert (run["host_attention_share"] > 0) == bool(WAYS[way])


@pytest.mark.vulkan
def test_a_gpu_drafts_for_the_cpu(folder: Folders) -> None:
    model = folder("llama")
    run = run_drafts(model, CROWD, model, draft_device="vulkan")
    assert_same_replies(run, undrafted(model))
    assert run["accepted"] > 0.9 * run["drafted"] > 0
    plan = plan_of(model, "--draft", model, "--draft-device", "vulkan")
    assert (plan["device"], plan["drafter"]["device"]) == ("cpu", "vulkan:0")


def count_right_drafts(run: Run, waves: Waves) -> tuple[int, int]:
    """Of those that a reply went on far enough to judge: how many were right, and wrong."""
    prompts = [request["prompt"] for wave in waves for request in wave]
    texts = [start + reply["tokens"] for start, reply in zip(prompts, run["replies"], strict=True)]
    verdicts = [
        draft["tokens"] == text[len(draft["text"]) :][: len(draft["tokens"])]
        for draft in run["drafts"]
        for text in texts
        if text[: len(draft["text"])] == draft["text"]
        and len(text) >= len(draft["text"]) + len(draft["tokens"])
    ]
    return sum(verdicts), len(verdicts) - sum(verdicts)


@pytest.mark.parametrize("family", ["llama", "qwen35", "lfm2", "gpt-oss", "gemma4-small"])
def test_a_model_always_accepts_its_own_drafts(folder: Folders, family: str) -> None:
    """With windows and recurrent states, which the drafter must take back after each round."""
    run = run_drafts(folder(family), CROWD, folder(family))
    assert_same_replies(run, undrafted(folder(family)))
    right, wrong = count_right_drafts(run, CROWD)
    assert right > wrong == 0
    assert run["accepted"] > 150
    assert run["replies"][-1]["reused"] > 0


def test_drafts_go_on_after_a_preemption(folder: Folders) -> None:
    waves = [[{"prompt": prompt(20, seed), "max_tokens": 100} for seed in range(3)]]
    model = folder("llama")
    run = run_drafts(model, waves, model, device_kv_tokens=160)
    assert_same_replies(run, run_drafts(model, waves, "none"))
    assert run["preemptions"] > 0
    assert run["accepted"] > 100


def test_a_long_text_is_drafted_from_its_end(folder: Folders, tmp_path: Path) -> None:
    short = Tiny(max_position_embeddings=48).write_folder(tmp_path / "short")
    waves = [[{"prompt": prompt(100), "max_tokens": 100, **HOT}]]
    run = run_drafts(folder("llama"), waves, short)
    assert_same_replies(run, run_drafts(folder("llama"), waves, "none"))
    assert run["accepted"] > 40


def test_a_broken_drafter_costs_only_drafts(folder: Folders, tmp_path: Path) -> None:
    broken = Tiny()
    broken.weights["model.norm.weight"][0] = np.nan
    run = run_drafts(folder("llama"), CROWD, broken.write_folder(tmp_path / "broken"))
    assert_same_replies(run, undrafted(folder("llama")))
    assert run["drafted"] > 0


@pytest.mark.parametrize("draft", ["auto", "mtp", "model"])
def test_the_command(folder: Folders, draft: str) -> None:
    model = folder("glm4-moe")
    requests = [{"prompt": prompt(30), "max_tokens": 40, "logprobs": 3, "ignore_eos": True}]
    source = folder("llama") if draft == "model" else draft
    results, _ = batch(model, requests, "--device", "cpu", "--draft", source)
    assert results == batch(model, requests, "--device", "cpu", "--draft", "none")[0]


def plan_of(model: Path, *flags: object) -> Any:
    return json.loads(tandem("plan", model, "--json", "--device", "cpu", *flags).stdout)


@pytest.mark.parametrize("drafter", ["head", "llama"])
def test_a_drafter_is_in_the_plan(folder: Folders, drafter: str) -> None:
    model, flags = folder("qwen35"), ["--draft", source_for(folder, drafter)]
    pool = ["--device-kv-tokens", "256"]
    alone, both = plan_of(model, "--draft", "lookup", *pool), plan_of(model, *flags, *pool)
    weights = (
        Tiny().weights if drafter == "llama" else Specimen("qwen35").with_draft_layer().weights
    )
    own = sum(w.nbytes for name, w in weights.items() if drafter == "llama" or "mtp" in name)
    assert alone["drafter"] is None
    assert own <= both["drafter"]["weight_bytes"] < 1.2 * own
    parts = [both["drafter"][f"{part}_bytes"] for part in ("weight", "kv", "scratch", "staging")]
    assert both["host_bytes"] - alone["host_bytes"] == sum(parts)
    assert "Drafter" in tandem("plan", model, "--device", "cpu", *flags).stdout


def test_a_default_head_never_costs_the_model_its_room(folder: Folders) -> None:
    """At each budget the model runs as it does without a head, and with enough the head joins."""
    model, has_head = folder("qwen35"), []
    for kib in (900, 1100, 1300, 1600, 2200, 8000):
        flags = ["plan", model, "--json", "--device", "cpu", "--device-memory", f"{kib}K"]
        alone, auto = tandem(*flags, "--draft", "lookup", status=None), tandem(*flags, status=None)
        assert auto.returncode == alone.returncode
        if alone.returncode == 0:
            plan = json.loads(auto.stdout)
            assert plan["context"] == json.loads(alone.stdout)["context"]
            assert plan["host_bytes"] <= kib * 1024
            assert (plan["drafter"] is None) == ("the MTP head is not used" in auto.stderr)
            has_head.append(plan["drafter"] is not None)
    assert (has_head[0], has_head[-1]) == (False, True)


def test_a_damaged_head_is_refused_only_if_it_is_asked_for(tmp_path: Path) -> None:
    specimen = Specimen("qwen35").with_draft_layer()
    del specimen.weights["mtp.pre_fc_norm_hidden.weight"]
    model = specimen.write_folder(tmp_path / "model")
    cause = "mtp.pre_fc_norm_hidden.weight is missing"
    assert cause in tandem("plan", model).stderr
    assert cause in refusal("plan", model, "--draft", "mtp")


@pytest.mark.parametrize("command", [["plan"], ["run", "--prompt", "a"]], ids=lambda c: c[0])
def test_refusals(folder: Folders, tmp_path: Path, command: list[str]) -> None:
    def message(draft: object, *flags: object, status: int = 2) -> str:
        return str(refusal(*command, folder("llama"), "--draft", draft, *flags, status=status))

    other = Tiny()
    other.words = ["word"]
    assert "has no MTP head" in message("mtp")
    assert "differ at token 262" in message(other.write_gguf(tmp_path / "other.gguf"))
    assert "--draft takes auto, none, lookup, mtp or a model's path" in message("lokup", status=1)
    assert "--draft-device takes one device" in message(folder("qwen35"), "--draft-device", "a,b")
