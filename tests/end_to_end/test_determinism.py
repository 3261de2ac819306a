"""On the CPU, a request's output is the same bit for bit however its work is cut up."""

import itertools
import random
from pathlib import Path

import pytest
from families import Member
from gguf import GGMLQuantizationType as Format
from harness import batch, refusal, tandem
from specimens import SPECIMENS, Specimen
from tiny import Tiny


@pytest.mark.parametrize(("kv_type", "kv_heads"), [("f16", 1), ("f16", 4), ("q8_0", 2)])
def test_neither_batch_nor_threads_matter(tmp_path: Path, kv_type: str, kv_heads: int) -> None:
    model = Tiny(hidden_size=256, intermediate_size=256, head_dim=64, num_key_value_heads=kv_heads)
    forms = [Format.Q4_K, Format.Q6_K, Format.Q8_0, Format.BF16, Format.Q4_0, Format.F16]
    path = model.write_gguf(tmp_path / "model.gguf", itertools.cycle(forms))
    rng = random.Random(1)
    prompts = [[rng.randrange(3, 259) for _ in range(n)] for n in (765, 1, 300, 7, 40, 255, 3)]
    mine, *others = (
        {"prompt": ids, "max_tokens": 8, "logprobs": 5, "temperature": 1, "seed": 1}
        for ids in prompts
    )

    def output(requests: list[dict[str, object]], at: int, threads: int) -> tuple[list, list]:
        flags = ["--device", "cpu", "--context", 1024, "--kv-type", kv_type, "--ignore-eos"]
        result = batch(path, requests, *flags, "--threads", threads)[0][at]
        return result["tokens"], result["logprobs"]

    tokens, logprobs = alone = output([mine], 0, 1)
    assert len(tokens) == 8
    assert output([mine], 0, 5) == alone
    assert output([*others[:3], mine, *others[3:]], 3, 2) == alone
    assert output([*others, mine], len(others), 3) == alone
    # As after preemption: tokens that were decoded are now prefilled.
    resumed = {**mine, "prompt": prompts[0] + tokens[:7]}
    assert output([resumed], 0, 2)[1][0] == logprobs[7]


@pytest.mark.parametrize(
    ("family", "window", "kv_type"),
    [
        ("mistral", 21, "f16"),
        ("mistral", 300, "q8_0"),
        ("gemma3", 100, "f16"),
        ("gemma4-small", 100, "q8_0"),
        ("qwen35", ..., "f16"),
        ("lfm2", ..., "f16"),
    ],
)
def test_forgetting_changes_nothing(tmp_path: Path, family: str, window: int, kv_type: str) -> None:
    """The pages behind a window go back between steps, at times that depend on the batch. A
    recurrent state takes in a chunk at a time."""
    kind = Specimen if family in SPECIMENS else Member
    model = kind(family, sliding_window=window, max_position_embeddings=1024)
    path = model.write_folder(tmp_path / "model")
    rng = random.Random(1)
    prompts = [[rng.randrange(3, 259) for _ in range(n)] for n in (300, 300, 765, 250, 505)]
    requests = [{"prompt": ids, "max_tokens": 24, "logprobs": 5} for ids in prompts]

    def outputs(requests: list[dict[str, object]], *flags: object) -> tuple[list, dict]:
        common = ["--device", "cpu", "--kv-type", kv_type, "--ignore-eos"]
        results, stats = batch(path, requests, *common, *flags)
        return [(result["tokens"], result["logprobs"]) for result in results], stats

    alone = [outputs([request], "--threads", 1)[0][0] for request in requests]
    assert outputs(requests, "--threads", 2)[0] == alone
    assert outputs(requests[::-1], "--threads", 5)[0] == alone[::-1]
    # Each repeat may reuse a prefix, and a small pool cuts prompts short.
    assert outputs(requests * 2, "--threads", 2, "--max-running", 1)[0] == alone * 2
    assert outputs(requests, "--threads", 2, "--device-kv-tokens", 800)[0] == alone

    # As after preemption: tokens that were decoded are now prefilled.
    resumed = [
        {**request, "prompt": ids + tokens[:-1], "max_tokens": 1}
        for request, ids, (tokens, _) in zip(requests, prompts, alone, strict=True)
    ]
    assert outputs(resumed, "--threads", 2)[0] == [(t[-1:], p[-1:]) for t, p in alone]


def test_the_cpu_level_can_be_limited(tiny: Path) -> None:
    assert "scalar kernels" in tandem("devices", env={"TANDEM_MAX_CPU_LEVEL": "Scalar"}).stdout
    run = ("run", tiny, "--device", "cpu", "--raw", "-p", "a")
    assert "TANDEM_MAX_CPU_LEVEL must be" in refusal(
        *run, status=2, env={"TANDEM_MAX_CPU_LEVEL": "avx3"}
    )
