"""stories260K's published text on every device, and the sampling settings."""

import json

import pytest
from harness import CPU, CUDA, GPUS, OPENCL, VULKAN, batch, data, split, tandem, token_ids

PROMPT = "Once upon a time"
LONG = ["--context", 512]


def story():
    return data("models/stories260K.greedy.txt").read_text().rstrip("\n").removeprefix(PROMPT)


@pytest.mark.parametrize("device", [CPU, VULKAN, OPENCL, CUDA])
def test_published_text(stories, device):
    done = tandem("run", stories, "-p", PROMPT, "--max-tokens", 200, *LONG, *device)
    assert done.stdout.startswith(story())
    assert "above the model's own 128" in done.stderr


@pytest.mark.parametrize("device", [split(64, "opencl"), split(64, "cuda")])
def test_published_text_beyond_the_device_pool(stories, device):
    results, stats = batch(stories, [{"prompt": PROMPT, "max_tokens": 200}], *LONG, *device)
    assert results[0]["text"].startswith(story())
    assert stats["host_attention_share"] > 0.3


@pytest.mark.parametrize("device", [split(256)])
def test_a_dozen_requests_share_the_work(stories, device):
    results, stats = batch(stories, [{"prompt": PROMPT, "max_tokens": 200}] * 12, *LONG, *device)
    assert all(result["text"].startswith(story()) for result in results)
    assert stats["host_attention_share"] > 0.3
    assert (stats["generated_tokens"], stats["preemptions"]) == (2400, 0)


@pytest.mark.parametrize("device", [split(256, gpu) for gpu in GPUS])
def test_pages_migrate_both_ways(stories, device):
    """The prompts differ from their second token on, so that they share no pages."""
    text = data("text/war-and-peace-opening.txt").read_text()
    ids = token_ids(stories, [text[:2000]])[0]
    cuts = [(80, 40), (80, 40), (110, 4)]
    requests = [
        {"prompt": [1, *ids[120 * n : 120 * n + cut]], "max_tokens": more}
        for n, (cut, more) in enumerate(cuts, 1)
    ]
    wanted, _ = batch(stories, requests, *LONG, "--device", "cpu")
    results, stats = batch(stories, requests, *LONG, *device)
    assert results == wanted
    assert stats["pages_to_host"] > 0
    assert stats["pages_to_device"] > 0


def test_a_request_is_independent_of_batch_threads_and_chunks(babbler):
    text = " ".join(map(str, range(1200)))
    request = {"prompt": text[:600], "max_tokens": 20, "logprobs": 3}
    others = [{"prompt": text[at : at + at // 9], "max_tokens": 30} for at in range(900, 4000, 500)]
    alone = batch(babbler, [request], *LONG, "--device", "cpu", "--threads", 1)[0][0]
    flags = ["--device", "cpu", "--threads", 3, "--device-kv-tokens", 1000]
    crowded = batch(babbler, [*others, request], *LONG, *flags)[0][-1]
    assert crowded == {**alone, "index": len(others)}


@pytest.mark.parametrize("device", [CPU, VULKAN, split(16)])
def test_a_seed_fixes_the_draws_on_device_and_host(babbler, device):
    request = {"prompt": PROMPT, "max_tokens": 24, "temperature": 1.2, "seed": 7}
    variants = [request, {**request, "seed": 7.0, "logprobs": 1}, {**request, "seed": 8}]
    on_device, on_host, other = (r["tokens"] for r in batch(babbler, variants, *device)[0])
    assert on_device == on_host != other


def test_without_a_seed_draws_differ(babbler):
    results, _ = batch(babbler, [{"prompt": PROMPT, "max_tokens": 60}] * 2, "--temperature", 1.5)
    assert results[0]["tokens"] != results[1]["tokens"]


def test_how_requests_end(stories):
    eos = {"prompt": PROMPT, "max_tokens": 3, "logit_bias": {"2": 100}}
    requests = [
        {"prompt": PROMPT, "stop": ["ittle gi", "never"]},
        {"prompt": PROMPT, "stop": "Lily", "max_completion_tokens": 2},
        {"prompt": PROMPT},
        eos,
        {**eos, "ignore_eos": True},
        {"prompt": PROMPT, "max_tokens": 2, "temperature": 2, "top_p": 0},
    ]
    results, _ = batch(stories, requests)
    assert [(r["text"], r["finish_reason"]) for r in results[:2] + results[3:]] == [
        (", there was a l", "stop"),
        (", there", "length"),
        ("", "stop"),
        ("", "length"),
        (", there", "length"),
    ]
    assert (len(results[2]["tokens"]), results[2]["finish_reason"]) == (128 - 5, "length")
    assert (results[3]["tokens"], results[4]["tokens"]) == ([2], [2, 2, 2])


def test_statistics_keep_their_keys(babbler):
    _, stats = batch(
        babbler, [{"prompt": [1, 300, 301, 302, 303], "max_tokens": 9}] * 3, "--device", "cpu"
    )
    counts = {"requests": 3, "prompt_tokens": 15, "generated_tokens": 27, "preemptions": 0}
    assert stats.items() >= {"timing": "measured", "host_attention_share": 0, **counts}.items()
    assert stats.keys() >= {"tokens_per_s", "steady_tokens_per_s", "prediction_error"}
    assert stats["first_token_ms"].keys() == stats["token_gap_ms"].keys() == {"p50", "p99", "max"}
    assert stats["steps"]["device-only"] >= 9
    assert min(stats["device_bytes_peak"], stats["host_bytes_peak"]) > babbler.stat().st_size


@pytest.mark.parametrize("device", [CPU, split(32)])
def test_bench_reports_both_rates(tiny, device):
    sizes = ["--prompt", 20, "--generate", 5, "--batch", 3, "--depth", 19, "--repeat", 2]
    report = json.loads(tandem("bench", tiny, "--json", *sizes, *device).stdout)
    assert report["prefill_tokens_per_s"] > 0
    assert report["decode_tokens_per_s"] > 0
    assert (report["host_attention_share"] > 0) == ("split" in device)
