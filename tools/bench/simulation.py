"""Running `tandem simulate` for the benchmarks of docs/scheduling.md, and reporting on it."""

import argparse
import json
import math
import random
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

Stats = dict[str, Any]
Flags = tuple[str, ...]

NO_GAP = ("--max-token-gap", "none")


def log_uniform(draw: random.Random, low: float, high: float) -> float:
    return math.exp(draw.uniform(math.log(low), math.log(high)))


def steady(stats: Stats) -> float:
    return float(stats["steady_tokens_per_s"])


def gap(stats: Stats, key: str = "p99") -> float:
    return float(stats["token_gap_ms"][key])


def first_token_s(stats: Stats) -> float:
    return float(stats["first_token_ms"]["max"]) / 1000


def decode_rate(stats: Stats) -> float:
    """Of a run of one request: tokens/s after its first token."""
    tokens = stats["generated_tokens"]
    return float((tokens - 1) / (tokens / stats["tokens_per_s"] - first_token_s(stats)))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.missed: list[str] = []
        self.simulate = cache(self._simulate)

    def tandem(self, *flags: str) -> Stats:
        done = subprocess.run([self.args.tandem, *flags, "--json"], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"tandem {' '.join(flags)}: {done.stderr}")
        stats: Stats = json.loads(done.stdout)
        return stats

    def _simulate(self, flags: Flags, schedule: str, *more: str) -> Stats:
        return self.tandem("simulate", *flags, "--schedule", schedule, *more)

    def check(self, holds: bool, what: str) -> None:
        if not holds:
            self.missed.append(what)

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        with ThreadPoolExecutor(self.args.jobs) as pool:
            return list(pool.map(work, items))
