"""/v1/embeddings and /v1/rerank, and both beside a model that generates."""

import base64
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from encoders import Encoder, embed, rerank, sentences
from harness import IS_SANITIZED, ROOT, VULKAN, batch, tandem
from serving import COMPLETIONS, PROMPT, Server, conforms, until
from tiny import Tiny

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
TEXTS = sentences(1, [5, 1, 40, 17])
QUERY = "why is the sky blue ?"
TOO_LONG = sentences(2, [70])[0]  # and two marks, where the limit is 64
GREEDY = {"prompt": PROMPT, "max_tokens": 4, "temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "embedder"
    return Encoder().write_folder(folder, prompts={"query": "why : "})


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return Encoder(reranks=True).write_folder(tmp_path_factory.mktemp("models") / "reranker")


@pytest.fixture(scope="module")
def server(embedder, reranker, tiny):
    with Server(embedder, reranker, tiny) as server:
        yield server


def vectors(server, **body):
    reply = conforms(server.ask(EMBEDDINGS, body).json(), "CreateEmbeddingResponse")
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return np.array([item["embedding"] for item in reply["data"]], np.float32)


def scores(server, **body):
    results = server.ask(RERANK, {"query": QUERY, **body}).json()["results"]
    return [result["relevance_score"] for result in sorted(results, key=lambda r: r["index"])]


def test_every_form_of_input_and_output(server, embedder):
    expected = vectors(server, input=TEXTS)
    np.testing.assert_allclose(expected, embed(embedder, TEXTS, "--device", "cpu"), atol=1e-6)
    ids = [encoding.ids for encoding in Encoder().tokenizer.encode_batch(TEXTS)]
    np.testing.assert_array_equal(vectors(server, input=ids), expected)
    np.testing.assert_array_equal(vectors(server, input=ids[2]), expected[2:3])
    np.testing.assert_array_equal(vectors(server, input=TEXTS[2]), expected[2:3])

    reply = server.client().embeddings.create(model="embedder", input=TEXTS)  # asks for base64
    np.testing.assert_array_equal([item.embedding for item in reply.data], expected)
    assert (reply.model, reply.usage.prompt_tokens) == ("embedder", sum(map(len, ids)))

    for dimensions in (7, 8, 9):  # each padding of base64
        short = expected[:, :dimensions] / np.linalg.norm(expected[:, :dimensions], axis=1)[:, None]
        body = {"input": TEXTS, "dimensions": dimensions, "encoding_format": "base64"}
        data = server.ask(EMBEDDINGS, body).json()["data"]
        raw = [base64.b64decode(item["embedding"], validate=True) for item in data]
        np.testing.assert_allclose([np.frombuffer(r, "<f4") for r in raw], short, atol=1e-6)

    prompted = vectors(server, input=TEXTS[0], prompt_name="query")
    np.testing.assert_array_equal(prompted, vectors(server, input="why : " + TEXTS[0]))


def test_documents_come_best_first(server, reranker):
    expected = rerank(reranker, QUERY, TEXTS)
    np.testing.assert_allclose(scores(server, documents=TEXTS), expected, atol=1e-6)
    body = {"documents": [{"text": text} for text in TEXTS], "top_n": 3, "return_documents": True}
    reply = server.ask(RERANK, {"query": QUERY, "model": "reranker", **body}).json()
    assert [(r["index"], r["document"]["text"]) for r in reply["results"]] == [
        (index, TEXTS[index]) for index in np.argsort(-expected)[:3]
    ]
    assert reply["usage"]["total_tokens"] == sum(len(f"{QUERY} {t}".split()) + 3 for t in TEXTS)
    assert len(scores(server, documents=TEXTS, top_n=99)) == len(TEXTS)
    assert scores(server, documents=[]) == []


def test_a_long_text_is_refused_unless_it_may_be_cut(server):
    for path, body, field, count in [
        (EMBEDDINGS, {"input": ["a", TOO_LONG]}, "input[1]", 72),
        (RERANK, {"query": "sky", "documents": ["a", TOO_LONG]}, "documents[1]", 74),
    ]:
        error = server.ask(path, body).error(400)
        assert (error["code"], error["param"]) == ("context_length_exceeded", field)
        assert {str(count), "64"} <= set(re.findall(r"\d+", error["message"]))
        assert server.ask(path, {**body, "truncate": True}).status == 200
    start = " ".join(TOO_LONG.split()[:62])
    cut = vectors(server, input=TOO_LONG, truncate=True)
    np.testing.assert_array_equal(cut, vectors(server, input=start))


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        (EMBEDDINGS, {}, "input"),
        (EMBEDDINGS, {"input": ""}, "input"),
        (EMBEDDINGS, {"input": []}, "input"),
        (EMBEDDINGS, {"input": ["a", []]}, "input[1]"),
        (EMBEDDINGS, {"input": ["a", None]}, "input[1]"),
        (EMBEDDINGS, {"input": [1, "a"]}, "input"),
        (EMBEDDINGS, {"input": [[5], [10**6]]}, "input[1]"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "input"),
        (EMBEDDINGS, {"input": "a", "dimensions": 0}, "dimensions"),
        (EMBEDDINGS, {"input": "a", "dimensions": 65}, "dimensions"),
        (EMBEDDINGS, {"input": "a", "dimension": 8}, "dimension"),
        (EMBEDDINGS, {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        (EMBEDDINGS, {"input": "a", "prompt_name": "passage"}, "prompt_name"),
        (EMBEDDINGS, {"input": "a", "model": "reranker"}, "model"),
        (RERANK, {"documents": ["a"]}, "query"),
        (RERANK, {"query": "a", "documents": ["a", {"title": "b"}]}, "documents[1]"),
        (RERANK, {"query": "a", "documents": ["a"], "top_n": 0}, "top_n"),
        (RERANK, {"query": "a", "documents": ["a"], "model": "tiny"}, "model"),
        (COMPLETIONS, {"prompt": "a", "model": "embedder"}, "model"),
    ],
)
def test_a_fault_names_its_field(server, path, body, param):
    assert server.ask(path, body).error(400)["param"] == param


def test_models_say_what_they_are_for(server, embedder):
    listed = server.ask("/v1/models").json()["data"]
    assert [(m["id"], m["task"], m["max_model_len"]) for m in listed] == [
        ("embedder", "embed", 64),
        ("reranker", "rerank", 64),
        ("tiny", "generate", 256),
    ]
    with Server(embedder) as single:
        assert vectors(single, input="a", model="text-embedding-3-small").shape == (1, 64)
        assert EMBEDDINGS in single.ask(COMPLETIONS, GREEDY).error(400)["message"]
        assert single.metric("prompt_tokens_total") == 3


@pytest.mark.parametrize("device", [VULKAN])
def test_three_models_on_one_gpu(embedder, reranker, tiny, device):
    with Server(embedder, reranker, tiny, *device) as server, ThreadPoolExecutor(3) as crowd:
        text = crowd.submit(server.ask, COMPLETIONS, GREEDY)
        ranked = crowd.submit(scores, server, documents=TEXTS)
        expected = embed(embedder, TEXTS, "--device", "cpu")
        np.testing.assert_allclose(vectors(server, input=TEXTS), expected, atol=5e-3)
        np.testing.assert_allclose(ranked.result(), rerank(reranker, QUERY, TEXTS), atol=5e-3)
        assert text.result().status == 200
        assert server.metric('granted_bytes{memory="device"}') > 0


WIDE = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8}


@pytest.fixture(scope="module")
def heavy_trio(tmp_path_factory):
    """Each has about 48 MiB of weights."""
    folder = tmp_path_factory.mktemp("heavy")
    return (
        Encoder(**WIDE, num_hidden_layers=6).write_folder(folder / "embedder"),
        Encoder(reranks=True, **WIDE, num_hidden_layers=6).write_folder(folder / "reranker"),
        Tiny(**WIDE, num_hidden_layers=7).write_gguf(folder / "writer.gguf"),
    )


def test_a_client_that_leaves_cancels_its_work(heavy_trio):
    texts = sentences(3, [60] * 2048)
    with Server(heavy_trio[0]) as server:
        with server.send(EMBEDDINGS, {"input": texts, "dimensions": 1}):
            until(lambda: server.metric("requests_running"))
        server.wait_for(f"{EMBEDDINGS} 499")
        assert server.metric("requests_total") < len(texts)
        assert len(vectors(server, input=TEXTS)) == len(TEXTS)


def test_three_models_take_turns_in_a_budget_for_two(heavy_trio):
    embedder, reranker, writer = heavy_trio
    budget = 224 << 20
    texts = TEXTS[:2]
    embedded = embed(embedder, texts, "--device", "cpu")
    scored = rerank(reranker, QUERY, texts)
    expected_text = batch(writer, [GREEDY], "--device", "cpu")[0][0]["text"]

    def ask(kind):
        if kind == "embed":
            np.testing.assert_allclose(vectors(server, input=texts), embedded, atol=1e-6)
        elif kind == "rerank":
            np.testing.assert_allclose(scores(server, documents=texts), scored, atol=1e-6)
        else:
            assert server.ask(COMPLETIONS, GREEDY).json()["choices"][0]["text"] == expected_text
        return [*server.ask("/health").json()["models"].values()].count("loaded")

    kinds = ["embed", "rerank", "generate"] * 12
    random.Random(1).shuffle(kinds)
    with Server(*heavy_trio, "--host-memory", budget) as server, ThreadPoolExecutor(6) as crowd:
        assert max(crowd.map(ask, kinds)) == 2
        assert "to make room" in server.log()
        assert server.metric('granted_peak_bytes{memory="host"}') <= budget
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        assert IS_SANITIZED or 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1]) <= budget


NOTES = {
    "house.txt": [
        "The boiler is serviced every October, and the bill goes to the landlord.",
        "The spare key to the house is under the blue flowerpot.",
        "The key to good bread is a long, cold rise.",
    ],
    "town.txt": [
        "The library closes at six on weekdays, and at noon on Saturdays.",
        "Spare tyres are sold at the garage by the bridge.",
    ],
}


@pytest.mark.slow
def test_the_example_finds_and_answers(smollm, tmp_path):
    names = ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]
    encoders = [tandem("pull", f"hf:{name}").stdout.strip() for name in names]
    for name, paragraphs in NOTES.items():
        (tmp_path / name).write_text("\n\n".join(paragraphs), "utf-8-sig", newline="\r\n")
    with Server(smollm, *encoders) as server:
        example = [
            sys.executable,
            ROOT / "examples/retrieve.py",
            "--server",
            f"{server.url}/v1",
        ]
        question = "Where is the spare key?"
        output = subprocess.check_output([*example, question, *NOTES], cwd=tmp_path, text=True)
        assert set(server.ask("/health").json()["models"].values()) == {"loaded"}
    answer, sources = output.split("\n\n[1] ")
    assert sources.startswith(f"house.txt: {NOTES['house.txt'][1]}\n[2] ")
    assert "blue flowerpot" in answer
