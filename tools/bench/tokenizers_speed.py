#!/usr/bin/env python3
"""Times libtandem's tokenizer on ordinary and on awkward text, beside `tokenizers` for a folder."""

import argparse
import ctypes
import random
import string
import sys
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


class Tandem:
    """A tokenizer through the public API. It lives as long as the process."""

    def __init__(self, library: Path, path: Path) -> None:
        self.api = ctypes.CDLL(str(library))
        self.model = ctypes.c_void_p()
        self.err = ctypes.create_string_buffer(1024)  # tandem_error: a status, then the message
        self.check(self.api.tandem_model_open_text(bytes(path), ctypes.byref(self.model), self.err))

    def check(self, status: int) -> None:
        if status:
            sys.exit(ctypes.string_at(ctypes.addressof(self.err) + 4).decode())

    def encode(self, text: bytes) -> None:
        tokens, size = (ctypes.c_void_p * 2)(), ctypes.c_size_t(len(text))  # tandem_tokens
        self.check(self.api.tandem_model_tokenize(self.model, text, size, 0, tokens, self.err))
        self.api.tandem_tokens_free(tokens)


def measure(model: Path, options: argparse.Namespace) -> None:
    start = time.perf_counter()
    tandem, peer = Tandem(options.library, model), None
    print(f"\n{model}: loads in {time.perf_counter() - start:.2f} s", end="")
    if model.is_dir():
        start = time.perf_counter()
        peer = Tokenizer.from_file(str(model / "tokenizer.json"))
        print(f"; tokenizers in {time.perf_counter() - start:.2f} s", end="")
    print(f"\n{'':12}{'ms for 1 MB':>12}{f'{GROWTH} MB / 1 MB':>14}{'tokenizers / tandem':>21}")
    prose = options.prose.read_text()
    small, large = texts(prose, MEGABYTE), texts(prose, GROWTH * MEGABYTE)
    for name, text in small.items():
        small_s = best_s(partial(tandem.encode, text), options.repeat)
        large_s = best_s(partial(tandem.encode, large[name]), options.repeat)
        row = f"{name:12}{1000 * small_s:12.0f}{large_s / small_s:14.1f}"
        if peer:
            peer_s = best_s(partial(peer.encode_batch_fast, [text.decode()]), options.repeat)
            row += f"{peer_s / small_s:21.1f}"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prose", type=Path, help="a text file, which is repeated")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files and folders")
    parser.add_argument("--library", default=Path(__file__).parents[2] / "build" / "libtandem.so")
    parser.add_argument("--repeat", type=int, default=3, help="the best time counts")
    options = parser.parse_args()
    for model in options.models:
        measure(model, options)


if __name__ == "__main__":
    main()
