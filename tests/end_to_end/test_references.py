"""Log-probabilities against `transformers` in f32."""

import json
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Format
from harness import CPU, F32_INPUTS, OPENCL, VULKAN, batch, data, split, tandem, token_ids
from rendering import by_tandem
from tiny import Tiny

pytestmark = pytest.mark.slow

# The KV cache is f16 and, against quantised weights, the CPU's activations are int8.
TOLERANCE = 0.03
UNQUANTISED_TOLERANCE = 0.003
IDS = [int(token) for token in np.random.default_rng(2).integers(3, 270, 70)]


def load(folder, dtype="float32"):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def mean_difference(reference, prompt, result):
    """Over the reference's ten likeliest tokens at each generated position."""
    import torch

    with torch.no_grad():
        logits = reference(torch.tensor([prompt + result["tokens"][:-1]])).logits[0]
    best = logits[len(prompt) - 1 :].log_softmax(-1).topk(10)
    differences = [
        abs(dict(listed).get(token, -np.inf) - value)
        for listed, tokens, values in zip(
            result["logprobs"], best.indices.tolist(), best.values.tolist(), strict=True
        )
        for token, value in zip(tokens, values, strict=True)
    ]
    return float(np.mean(differences))


def compare(model, reference, device):
    request = {"prompt": IDS, "max_tokens": 6, "logprobs": 256, "ignore_eos": True}
    return mean_difference(reference, IDS, batch(model, [request], *device, env=F32_INPUTS)[0][0])


@pytest.mark.parametrize("device", [CPU, VULKAN, OPENCL, split(256)])
def test_smollm2(smollm, device, record_property):
    text = data("text/war-and-peace-opening.txt").read_text()
    count = 12 if "split" in device else 2
    texts = [text[at : at + 300] for at in range(20000, 20000 + 9000 * count, 9000)]
    prompts = [ids[:28] for ids in token_ids(smollm, texts)]
    requests = [{"prompt": prompt, "max_tokens": 12, "logprobs": 20} for prompt in prompts]
    results, stats = batch(smollm, requests, "--ignore-eos", *device)

    reference = load(smollm)
    worst = max(mean_difference(reference, p, r) for p, r in zip(prompts, results, strict=True))
    record_property("worst_mean_difference", worst)
    assert worst < TOLERANCE
    assert (stats["host_attention_share"] > 0.3) == ("split" in device)


def test_smollm2_is_nearer_to_f32_than_transformers_in_bf16(smollm, record_property):
    """With the CPU's best level, which may round inputs to BF16."""
    import torch

    text = data("text/war-and-peace-opening.txt").read_text()
    texts = [text[at : at + 300] for at in range(20000, 56000, 9000)]
    prompts = [ids[:28] for ids in token_ids(smollm, texts)]
    requests = [{"prompt": prompt, "max_tokens": 12, "logprobs": 20} for prompt in prompts]
    results, _ = batch(smollm, requests, "--ignore-eos", "--device", "cpu")

    exact, rounded = load(smollm), load(smollm, "bfloat16")
    ours, theirs = [], []
    for prompt, result in zip(prompts, results, strict=True):
        with torch.no_grad():
            logits = rounded(torch.tensor([prompt + result["tokens"][:-1]])).logits[0]
        scores = logits[len(prompt) - 1 :].float().log_softmax(-1).tolist()
        peer = {**result, "logprobs": [dict(enumerate(row)) for row in scores]}
        ours.append(mean_difference(exact, prompt, result))
        theirs.append(mean_difference(exact, prompt, peer))
    record_property("worst_mean_differences", (max(ours), max(theirs)))
    assert all(a <= b for a, b in zip(ours, theirs, strict=True)), (ours, theirs)


@pytest.mark.exhaustive
def test_granite_4(record_property):
    """It downloads 700 MB."""
    import transformers

    name = "hf:ibm-granite/granite-4.0-350m@bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
    folder = Path(tandem("pull", name, timeout=600).stdout.strip())
    chat = [{"role": "user", "content": "Name three rivers of Europe."}]
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    request = {"messages": chat, "max_tokens": 12, "logprobs": 20, "ignore_eos": True}
    (result,), _ = batch(folder, [request], "--device", "cpu")
    record_property("mean_difference", mean := mean_difference(load(folder), prompt, result))
    assert mean < TOLERANCE


def test_smollm2_chats_as_transformers_does(smollm):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm)
    chats = [
        [("user", "What is the capital of France?")],
        [("system", "Be brief."), ("user", "\n hi "), ("assistant", "Olá!"), ("user", "12 + 3?")],
    ]
    chats = [[{"role": role, "content": content} for role, content in chat] for chat in chats]
    prompts = [
        tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        for chat in chats
    ]
    got = [r["tokens"] for r in by_tandem([(None, {"messages": chat}) for chat in chats], smollm)]
    assert got == [prompt["input_ids"][0].tolist() for prompt in prompts]

    want = load(smollm).generate(**prompts[0], max_new_tokens=40, do_sample=False)[0, len(got[0]) :]
    result = json.loads(tandem("run", smollm, "-p", chats[0][0]["content"], "--json").stdout)
    assert result["tokens"] == want.tolist()
    assert result["text"] == tokenizer.decode(want, skip_special_tokens=True)


@pytest.mark.parametrize("device", [CPU, VULKAN])
@pytest.mark.parametrize("name", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q4_K", "Q6_K"])
def test_gguf_formats(tmp_path, name, device):
    model = Tiny(hidden_size=256, intermediate_size=512, head_dim=64, attention_bias=True)
    path = model.write_gguf(tmp_path / "model.gguf", Format[name])
    difference = compare(path, load(model.write_folder(tmp_path / "decoded")), device)
    assert difference < (TOLERANCE if name.startswith("Q") else UNQUANTISED_TOLERANCE)
