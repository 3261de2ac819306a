#!/usr/bin/env python3
"""Times `tandem tokenize` on ordinary and on awkward text, beside `tokenizers` for a folder."""

import argparse
import random
import string
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

MEGABYTE = 10**6
GROWTH = 4


def texts(prose: str, size: int) -> dict[str, bytes]:
    rng = random.Random(1)
    units = {
        "prose": prose,
        "random word": "".join(rng.choices(string.ascii_lowercase, k=size)),
        "one letter": "a",
        "spaces": " ",
        "blank lines": " \n",
        "digits": "1234567",
        "Chinese": "".join(chr(rng.randrange(0x4E00, 0x9FA0)) for _ in range(size // 3)),
        "accents": "\u0301\u0323",
    }
    repeated = {
        name: unit.encode() * (size // len(unit.encode()) + 1) for name, unit in units.items()
    }
    return {name: text[:size].decode(errors="ignore").encode() for name, text in repeated.items()}


def best_s(work: Callable[[], object], repeat: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeat))


def measure(model: Path, options: argparse.Namespace) -> None:
    def tandem_s(text: bytes) -> float:
        command = [options.tandem, "tokenize", model]
        run = partial(subprocess.run, command, input=text, stdout=subprocess.DEVNULL, check=True)
        return best_s(run, options.repeat)

    load_s, peer = tandem_s(b""), None
    print(f"\n{model}: starts and loads in {load_s:.2f} s", end="")
    if model.is_dir():
        start = time.perf_counter()
        peer = Tokenizer.from_file(str(model / "tokenizer.json"))
        print(f"; tokenizers loads in {time.perf_counter() - start:.2f} s", end="")
    print(f"\n{'':12}{'s for 1 MB':>12}{f's/MB at {GROWTH} MB':>14}{'tokenizers / tandem':>21}")
    prose = options.prose.read_text()
    small, large = texts(prose, MEGABYTE), texts(prose, GROWTH * MEGABYTE)
    for name, text in small.items():
        small_s, large_s = tandem_s(text) - load_s, tandem_s(large[name]) - load_s
        row = f"{name:12}{small_s:12.3f}{large_s / GROWTH:14.3f}"
        if peer:
            peer_s = best_s(partial(peer.encode_batch_fast, [text.decode()]), 1)
            row += f"{peer_s / (large_s / GROWTH):21.1f}"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prose", type=Path, help="a text file, which is repeated")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files and folders")
    parser.add_argument("--tandem", default=Path(__file__).parents[1] / "build" / "tandem")
    parser.add_argument("--repeat", type=int, default=3, help="the best time counts")
    options = parser.parse_args()
    for model in options.models:
        measure(model, options)


if __name__ == "__main__":
    main()
