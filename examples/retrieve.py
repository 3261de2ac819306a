#!/usr/bin/env python3
"""Answers a question from text files, with three models in one server:

    tandem serve hf:HuggingFaceTB/SmolLM2-135M-Instruct hf:sentence-transformers/all-MiniLM-L6-v2 \\
        hf:cross-encoder/ms-marco-MiniLM-L6-v2
    retrieve.py "Where is the spare key?" notes/*.txt

Embeddings find the likely paragraphs, the reranker picks the best of those, and the chat model
answers from them. It names no model, so the server must have just one for each task.
"""

import argparse
import json
import math
import os
import re
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any, NamedTuple

BATCH = 256  # paragraphs in one request
CANDIDATES = 20
SOURCES = 3


class Paragraph(NamedTuple):
    file: Path
    text: str


def post(url: str, **body: object) -> Any:
    key = os.environ.get("TANDEM_API_KEY", "none")
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as refusal:
        sys.exit(f"{url}: {json.load(refusal)['error']['message']}")
    except urllib.error.URLError as failure:
        sys.exit(f"{url}: {failure.reason}; is `tandem serve` running?")


def paragraphs_of(file: Path) -> list[Paragraph]:
    try:
        parts = re.split(r"\n\s*\n", file.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as failure:
        sys.exit(f"{file} cannot be read as UTF-8 text: {failure}")
    return [Paragraph(file, " ".join(part.split())) for part in parts if part.strip()]


def embed(server: str, texts: list[str]) -> list[list[float]]:
    """A paragraph that is over the model's limit is found by its start."""
    vectors: list[list[float]] = []
    for at in range(0, len(texts), BATCH):
        reply = post(f"{server}/embeddings", input=texts[at : at + BATCH], truncate=True)
        vectors += [item["embedding"] for item in reply["data"]]
    return vectors


def cosine(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b))


def find(server: str, question: str, paragraphs: list[Paragraph]) -> list[Paragraph]:
    wanted, *vectors = embed(server, [question, *(p.text for p in paragraphs)])
    nearest = sorted(range(len(vectors)), key=lambda i: -cosine(wanted, vectors[i]))
    candidates = [paragraphs[i] for i in nearest[:CANDIDATES]]
    texts = [p.text for p in candidates]
    reply = post(f"{server}/rerank", query=question, documents=texts, top_n=SOURCES, truncate=True)
    return [candidates[result["index"]] for result in reply["results"]]


def answer(server: str, question: str, sources: list[Paragraph]) -> str:
    notes = "\n\n".join(p.text for p in reversed(sources))  # the best is next to the question
    prompt = f"{notes}\n\nAnswer in one sentence, from the text above: {question}"
    messages = [{"role": "user", "content": prompt}]
    reply = post(f"{server}/chat/completions", messages=messages, temperature=0, max_tokens=200)
    return str(reply["choices"][0]["message"]["content"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("question")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--server", default="http://127.0.0.1:8080/v1")
    args = parser.parse_args()
    paragraphs = [paragraph for file in args.files for paragraph in paragraphs_of(file)]
    if not paragraphs:
        sys.exit("the files have no text")
    sources = find(args.server, args.question, paragraphs)
    print(answer(args.server, args.question, sources), end="\n\n")
    for number, source in enumerate(sources, 1):
        print(f"[{number}] {source.file}: {source.text}")


if __name__ == "__main__":
    main()
