"""`tandem perplexity`: the method against llama.cpp, the values against `transformers`."""

import json
import math
import re
import subprocess
from pathlib import Path

import pytest
from harness import CPU, VULKAN, data, refusal, tandem
from llama_server import program

BOOK = "text/war-and-peace-opening.txt"
LINES = "One day, Lily saw a café.\nIt had a “big” red door.\n\n" * 12


def score(model: Path, text: Path | str, *flags: object, stdin: bytes = b"") -> dict[str, float]:
    done = tandem("perplexity", model, text, "--json", *flags, stdin=stdin)
    return dict(json.loads(done.stdout))


def score_by_llama_cpp(model: Path, *flags: str) -> tuple[float, float]:
    """Its perplexity and standard error. On a busy machine, about one run in forty ends before its
    log's last lines are written."""
    command = [program("llama-perplexity"), "-m", model, "-f", data(BOOK), "-t", "1", *flags]
    for _ in range(5):
        done = subprocess.run(command, capture_output=True, check=True)
        if found := re.search(rb"PPL = ([\d.]+) \+/- ([\d.]+)", done.stdout + done.stderr):
            return float(found[1]), float(found[2])
    pytest.fail("llama-perplexity printed no result")


@pytest.mark.slow
@pytest.mark.parametrize("device", [CPU, VULKAN])
def test_the_method_is_that_of_llama_cpp(stories: Path, device: list[str]) -> None:
    perplexity, standard_error = score_by_llama_cpp(stories, "-c", "128", "--chunks", "8")
    got = score(stories, data(BOOK), "--context", 128, "--chunks", 8, *device)
    assert got["perplexity"] == pytest.approx(perplexity, rel=0.005)
    assert got["standard_error"] == pytest.approx(standard_error, rel=0.005)
    assert got["scored_tokens"] == 8 * 63


@pytest.mark.slow
def test_smollm2_and_the_cost_of_q8_0_pages(smollm: Path) -> None:
    import torch
    import transformers

    chunks = 3
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm)
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    ids = tokenizer(data(BOOK).read_text()[:20000], return_tensors="pt").input_ids
    ids = ids[0, : 512 * chunks].reshape(chunks, 512)
    with torch.no_grad():
        logits = model(ids, logits_to_keep=256).logits[:, :-1]
    want = math.exp(torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 257:].flatten()))

    flags = ("--chunks", chunks, "--device", "cpu")
    f16 = score(smollm, data(BOOK), *flags)["perplexity"]
    q8_0 = score(smollm, data(BOOK), *flags, "--kv-type", "q8_0")["perplexity"]
    assert f16 == pytest.approx(want, rel=0.005)
    assert q8_0 != f16
    assert q8_0 == pytest.approx(f16, rel=0.01)


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode("utf-8-sig"),
        LINES.replace("\n", "\r\n").encode(),
        LINES.replace("\n", "\r").encode(),
        LINES.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + LINES.encode("utf-16-be"),
    ],
    ids=["mark", "crlf", "cr", "utf-16", "utf-16-be"],
)
def test_text_as_people_save_it(tmp_path: Path, babbler: Path, saved: bytes) -> None:
    (tmp_path / "text").write_bytes(saved)
    flags = ("--context", 32, "--device", "cpu")
    clean = score(babbler, "-", *flags, stdin=LINES.encode())
    assert clean["scored_tokens"] == 15 * clean["chunks"] > 100
    assert score(babbler, tmp_path / "text", *flags) == clean


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"Too short.", "a chunk needs 512"),
        (b"", "a chunk needs 512"),
        (LINES.encode("cp1252"), "UTF-8"),
    ],
    ids=["short", "empty", "cp1252"],
)
def test_texts_that_cannot_be_scored(tmp_path: Path, tiny: Path, saved: bytes, cause: str) -> None:
    (tmp_path / "text").write_bytes(saved)
    message = refusal("perplexity", tiny, tmp_path / "text")
    assert str(tmp_path / "text") in message
    assert cause in message
