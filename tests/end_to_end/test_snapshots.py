"""Models that forget, by a recurrent state or a window, reuse prefixes from snapshots."""

import json
import os
import random
from itertools import pairwise
from pathlib import Path

import pytest
from harness import batch
from serving import CHAT, COMPLETIONS, Server
from specimens import Specimen

MODELS = ["qwen35", "gemma4-small"]
MOST_RECOMPUTED = 64

# As Qwen's: a prompt opens the reasoning, and earlier turns are shown without theirs.
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]<think>\n{% endif %}"
)


def write(folder: Path, name: str) -> Path:
    model = Specimen(name, max_position_embeddings=4096).write_folder(folder / "model")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    return model


def words(rng: random.Random, count: int) -> str:
    return "".join(rng.choices("abcdefgh", k=count))


def cached(reply: dict) -> int:
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def complete(server: Server, prompt: object, **options: object) -> dict:
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "ignore_eos": True, **options}
    return server.ask(COMPLETIONS, body).json()


@pytest.mark.parametrize("name", MODELS)
def test_ten_turns_that_drop_their_reasoning(tmp_path: Path, name: str) -> None:
    rng = random.Random(1)
    messages, before = [{"role": "system", "content": words(rng, 200)}], []
    options = {"max_tokens": 100, "temperature": 0, "ignore_eos": True}
    with Server(write(tmp_path, name), "--threads", 1, "--max-running", 1) as server:
        for turn in range(10):
            messages.append({"role": "user", "content": words(rng, rng.randrange(5, 150))})
            prompt = server.ask("/tokenize", {"messages": messages}).json()["tokens"]
            reply = server.ask(CHAT, {"messages": messages, **options}).json()
            assert reply["usage"]["prompt_tokens"] == len(prompt)
            same = len(os.path.commonprefix([prompt, before]))
            assert turn == 0 or 200 < same < len(before)
            assert same - MOST_RECOMPUTED <= cached(reply) <= same
            messages.append({"role": "assistant", "content": words(rng, rng.randrange(5, 80))})
            before = prompt


@pytest.mark.parametrize("name", [*MODELS, "lfm2"])
def test_a_snapshot_changes_no_bit(tmp_path: Path, name: str) -> None:
    """From a prompt's snapshot, from a reply's, and from one after a shared start."""
    rng = random.Random(1)
    ids = [rng.randrange(3, 259) for _ in range(700)]
    model, first = write(tmp_path, name), ids[:300]
    line = {"prompt": first, "max_tokens": 70, "ignore_eos": True}
    reply = batch(model, [line], "--device", "cpu")[0][0]["tokens"]
    prompts = [first, first + reply + ids[300:330], first[:-3] + ids[330:400]]
    prompts += [first[:130] + ids[400:550], first[:130] + ids[550:]]

    with Server(model, "--threads", 1) as server:
        alone, shared = (
            [
                complete(server, prompt, max_tokens=70, logprobs=5, cache_salt=salt)
                for prompt, salt in zip(prompts, salts, strict=True)
            ]
            for salts in ("abcde", "fffff")
        )
    assert [cached(reply) for reply in alone] == [0] * 5
    assert [cached(reply) for reply in shared] == [0, 368, 256, 0, 128]
    assert [reply["choices"] for reply in shared] == [reply["choices"] for reply in alone]


@pytest.mark.parametrize("name", MODELS)
def test_a_prompt_that_comes_again(tmp_path: Path, name: str) -> None:
    prompt = words(random.Random(1), 120)
    with Server(write(tmp_path, name), "--threads", 1) as server:
        first, again = (complete(server, prompt, max_tokens=40) for _ in range(2))
        assert (cached(first), again["choices"]) == (0, first["choices"])
        assert cached(again) >= again["usage"]["prompt_tokens"] - MOST_RECOMPUTED
        assert cached(complete(server, prompt, cache_salt="another")) == 0


@pytest.mark.parametrize("name", MODELS)
def test_the_second_conversation_reuses_the_system_prompt(tmp_path: Path, name: str) -> None:
    rng = random.Random(1)
    system = {"role": "system", "content": words(rng, 300)}
    with Server(write(tmp_path, name), "--threads", 1) as server:
        openings = [[system, {"role": "user", "content": c + words(rng, 200)}] for c in "xy"]
        prompts = [server.ask("/tokenize", {"messages": m}).json()["tokens"] for m in openings]
        replies = [server.ask(CHAT, {"messages": m, "max_tokens": 1}).json() for m in openings]
    assert list(map(cached, replies)) == [0, len(os.path.commonprefix(prompts)) // 16 * 16]


def test_prefill_skips_the_layers_that_borrow(tmp_path: Path) -> None:
    """The second prompt takes three steps, beside the first request's decodes."""
    rng, trace = random.Random(1), tmp_path / "trace.json"
    prompts = [[rng.randrange(3, 259) for _ in range(n)] for n in (10, 1200)]
    lines = [{"prompt": prompt, "max_tokens": 20, "ignore_eos": True} for prompt in prompts]
    flags = ["--device", "cpu", "--draft", "none", "--trace", trace]
    batch(write(tmp_path, "gemma4-small"), lines, *flags)
    events = json.loads(trace.read_text())["traceEvents"]
    passes = [(e["name"], e["args"]["rows"]) for e in events if e["name"] in ("whole step", "tail")]

    to_the_end = [rows for (_, rows), (then, _) in pairwise([*passes, ("", 0)]) if then != "tail"]
    assert sum(rows for name, rows in passes if name == "whole step") >= 1210 + 2 * 19
    assert sum(to_the_end) == 2 * 20
