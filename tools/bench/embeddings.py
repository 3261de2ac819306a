#!/usr/bin/env python3
"""Compares the speed of `tandem embed` on the CPU with ONNX Runtime's and llama.cpp's, in f32.

The texts are the first sentences of TEXT. Each program tokenizes, embeds and pools them all, in
alternating runs; the time to start and load is left out. ONNX Runtime gets batches of sorted
texts, so that it pads little. Each peer runs with several sizes of batch. Needs `onnxruntime` and
`tokenizers`.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from tokenizers import Tokenizer

ONNX_BATCHES = (8, 16, 32)
LLAMA_BATCHES = (256, 512)


def read_sentences(path: Path, tokenizer: Any, limit: int, count: int) -> list[str]:
    sentences = re.split(r"(?<=[.!?]) ", " ".join(path.read_text().split()))
    return [text for text in sentences if len(tokenizer.encode(text)) <= limit][:count]


def run(command: Sequence[object], texts: Sequence[str]) -> tuple[float, int]:
    """The seconds and the peak bytes of a program whose last argument is a file of the texts."""
    with tempfile.NamedTemporaryFile("w") as file, tempfile.NamedTemporaryFile("r") as peak:
        file.write("\n".join(texts))
        file.flush()
        words = ["time", "-f", "%M", "-o", peak.name, *map(str, command), file.name]
        began = time.perf_counter()
        subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began, int(peak.read()) * 1024


def program_timer(command: Sequence[object], texts: Sequence[str]) -> Callable[[], float]:
    return lambda: run(command, texts)[0] - run(command, texts[:1])[0]


def onnx_timer(
    session: Any, tokenizer: Any, texts: Sequence[str], batch: int
) -> Callable[[], float]:
    def seconds() -> float:
        began = time.perf_counter()
        rows = sorted((encoding.ids for encoding in tokenizer.encode_batch_fast(texts)), key=len)
        for first in range(0, len(rows), batch):
            some = rows[first : first + batch]
            ids = np.array([row + [0] * (len(some[-1]) - len(row)) for row in some])
            mask = (ids > 0).astype(np.int64)
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
            sums = (mask[:, None].astype(np.float32) @ session.run(None, inputs)[0])[:, 0]
            sums /= np.linalg.norm(sums, axis=1, keepdims=True)
        return time.perf_counter() - began

    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model, as sentence-transformers has it")
    parser.add_argument("text", type=Path)
    parser.add_argument("--tandem", default="build/tandem")
    parser.add_argument("--onnx", type=Path, help="the same model's model.onnx")
    parser.add_argument("--gguf", type=Path, help="the same model as an F32 GGUF")
    parser.add_argument("--llama-embedding", default="llama-embedding")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    limit = json.loads((args.folder / "sentence_bert_config.json").read_text())["max_seq_length"]
    texts = read_sentences(args.text, tokenizer, limit, args.count)
    lengths = [len(encoding) for encoding in tokenizer.encode_batch_fast(texts)]
    print(f"{len(texts)} texts of {min(lengths)} to {max(lengths)} tokens, {sum(lengths)} in all")

    ours = [args.tandem, "embed", args.folder, "--device", "cpu", "--threads", args.threads]
    timers = {"Tandem": program_timer([*ours, "--input"], texts)}
    if args.onnx:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = args.threads
        session = onnxruntime.InferenceSession(args.onnx, options)
        for batch in ONNX_BATCHES:
            timers[f"ONNX Runtime, {batch} texts"] = onnx_timer(session, tokenizer, texts, batch)
    for batch in LLAMA_BATCHES if args.gguf else ():
        peer = [
            args.llama_embedding,
            "-m",
            args.gguf,
            "-t",
            args.threads,
            "-b",
            batch,
            "-ub",
            batch,
        ]
        peer += ["-c", batch, "--embd-output-format", "array", "--no-escape", "-f"]
        timers[f"llama.cpp, {batch} tokens"] = program_timer(peer, texts)

    runs = [{name: timer() for name, timer in timers.items()} for _ in range(args.runs)]
    rates = {name: len(texts) / statistics.median(one[name] for one in runs) for name in timers}
    for name, rate in rates.items():
        print(f"{name:28} {rate:7.0f} texts/s   Tandem is {rates['Tandem'] / rate:.2f} times that")
    for times in (1, 10):
        peak = run([*ours, "--input"], texts * times)[1]
        print(f"Tandem's peak memory for {times * len(texts)} texts: {peak / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
