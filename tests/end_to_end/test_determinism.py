"""On the CPU, a request's output is the same bit for bit however its work is cut up."""

import itertools
import random
from pathlib import Path

import pytest
from gguf import GGMLQuantizationType as Format
from harness import batch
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
