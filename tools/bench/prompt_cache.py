#!/usr/bin/env python3
"""Measures what --prompt-cache saves: a prompt's first token after a restart, against cold.

Each round starts a server on an empty folder, sends the prompt, and stops the server. It then has
the system forget the folder's files, so that they come from the disk, and does the same again.
It fails if the two replies differ in any log-probability. Further flags go to `tandem serve`.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from server import serving


def first_token(tandem: str, flags: list[str], prompt: list[int]) -> tuple[float, Any]:
    """In milliseconds, as the client sees it, and with the reply."""
    with serving(tandem, flags) as server:
        start = time.perf_counter()
        reply = server.ask("/v1/completions", prompt=prompt, max_tokens=1, logprobs=5, seed=1)
        return 1e3 * (time.perf_counter() - start), reply


def forget_files(folder: Path) -> int:
    """Drops them from the system's page cache, and gives their size."""
    paths = list(folder.rglob("*.kv"))
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return sum(path.stat().st_size for path in paths)


def measure(args: argparse.Namespace, flags: list[str]) -> dict[str, float]:
    prompt = random.choices(range(3, 250), k=args.tokens)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        flags = [args.model, "--prompt-cache", folder, *flags]
        cold_ms, cold = first_token(args.tandem, flags, prompt)
        size = forget_files(Path(folder))
        warm_ms, warm = first_token(args.tandem, flags, prompt)
    if warm["choices"] != cold["choices"] and not args.any_bits:
        raise SystemExit("the reply from the cache differs")
    return {
        "cold, ms": cold_ms,
        "after a restart, ms": warm_ms,
        "ratio": cold_ms / warm_ms,
        "reused tokens": warm["usage"]["prompt_tokens_details"]["cached_tokens"],
        "on disk, MiB": size / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default=".", help="a place on the disk to measure")
    parser.add_argument(
        "--any-bits", action="store_true", help="for a GPU, whose bits depend on a step's size"
    )
    parser.add_argument("--tandem", default="build/tandem")
    args, flags = parser.parse_known_args()
    rounds = [measure(args, flags) for _ in range(args.rounds)]
    for key in rounds[0]:
        values = [figures[key] for figures in rounds]
        print(f"{key:22}{statistics.median(values):8.4g}  ({min(values):.4g} to {max(values):.4g})")


if __name__ == "__main__":
    main()
