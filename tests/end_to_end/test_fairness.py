"""One client's work does not hold up another's, and does not push it out of the cache."""

import json
import random
from pathlib import Path

import pytest
from harness import batch
from serving import COMPLETIONS, Server, until
from specimens import Specimen

LONG = {"max_tokens": 1500, "ignore_eos": True}


def ids(rng: random.Random, count: int) -> list[int]:
    return [rng.randrange(3, 259) for _ in range(count)]


def test_a_short_request_does_not_wait_for_many_replies(babbler: Path) -> None:
    many = {"prompt": "The goat", "n": 100, **LONG}
    with Server(babbler, "--max-running", 8) as server, server.send(COMPLETIONS, many):
        until(lambda: server.metric("requests_waiting") == 92)
        server.ask(COMPLETIONS, {"prompt": "A", "max_tokens": 4}).json()
        assert server.metric("requests_waiting") >= 50


def test_chunks_beside_a_stream_follow_the_limit(babbler: Path, tmp_path: Path) -> None:
    """No machine can keep a limit of 1 ms over hundreds of rows."""
    trace, flags = tmp_path / "trace.json", ["--max-token-gap", "1ms", "--draft", "none"]
    with (
        Server(babbler, *flags, "--context", 32768, "--trace", trace) as server,
        server.stream(COMPLETIONS, {"prompt": "A", "ignore_eos": True, "max_tokens": 30000}) as one,
    ):
        next(one)
        server.ask(COMPLETIONS, {"prompt": ids(random.Random(1), 1536), "max_tokens": 1}).json()
    steps = [e["args"] for e in json.loads(trace.read_text())["traceEvents"] if "args" in e]
    shared = [step["main_rows"] for step in steps if step.get("requests") == 2]
    assert len(shared) >= 1536 // 256


@pytest.mark.parametrize("name", ["gemma4-small", "qwen35"])
def test_a_chunk_that_pauses_changes_no_bit(tmp_path: Path, name: str) -> None:
    """The first prompt shows the pace, by which the second's chunks take more than 1 ms."""
    model = Specimen(name, max_position_embeddings=4096).write_folder(tmp_path / "model")
    rng, trace = random.Random(1), tmp_path / "trace.json"
    lines = [{"prompt": ids(rng, n), "max_tokens": 4, "logprobs": 5} for n in (100, 1500)]
    flags = ["--device", "cpu", "--max-running", 1]
    whole, paused = (
        [(result["tokens"], result["logprobs"]) for result in batch(model, lines, *flags, *more)[0]]
        for more in ([], ["--max-token-gap", "1ms", "--trace", trace])
    )
    assert paused == whole
    assert "resume" in {event["name"] for event in json.loads(trace.read_text())["traceEvents"]}


@pytest.mark.parametrize("name", [None, "gemma4-small", "qwen35"])
def test_70_conversations_take_turns(babbler: Path, tmp_path: Path, name: str | None) -> None:
    model = babbler
    if name:
        model = Specimen(name, max_position_embeddings=16384).write_folder(tmp_path / "model")
    rng = random.Random(1)
    prompts = [ids(rng, 70) for _ in range(70)]
    flags = ["--threads", 1, "--max-running", 4, "--context", 16384]
    with Server(model, *flags) as server:
        for prompt in prompts:
            server.ask(COMPLETIONS, {"prompt": prompt, "max_tokens": 1}).json()
        for prompt in prompts:
            reply = server.ask(
                COMPLETIONS, {"prompt": prompt + ids(rng, 9), "max_tokens": 1}
            ).json()
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= 32
