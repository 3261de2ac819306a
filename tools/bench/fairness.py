#!/usr/bin/env python3
"""Measures what a long prompt, and many replies, cost the other clients of `tandem serve`.

Times are given over the limit on the token gap. A step beside a stream takes about one limit, and
the short request needs four steps. It exits with 1 if the stream's gap at p99 is over the limit.
Further flags go to the server.
"""

import argparse
import random
import statistics
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

from server import Server, serving

COMPLETIONS = "/v1/completions"
SHORT_REQUESTS, PAUSE_S = 3, 0.3


def complete(server: Server, prompt_tokens: int, max_tokens: int) -> float:
    """Returns the seconds that it took. The prompt is random, so none of it is cached."""
    prompt = random.choices(range(3, 250), k=prompt_tokens)
    start = time.perf_counter()
    server.ask(COMPLETIONS, prompt=prompt, max_tokens=max_tokens, ignore_eos=True)
    return time.perf_counter() - start


def short_requests(server: Server, beside: Future[float] | None = None) -> float:
    """The median time of requests for four tokens, one after another."""
    seconds = []
    for _ in range(SHORT_REQUESTS):
        time.sleep(PAUSE_S)
        seconds.append(complete(server, 4, 4))
    if beside and beside.done():
        raise SystemExit("the long prompt ended before the short requests; raise --prompt")
    return statistics.median(seconds)


def watch_stream(server: Server, times: list[float], stop: threading.Event) -> None:
    fields = {"prompt": "Once upon a time", "max_tokens": 4000, "ignore_eos": True}
    with server.open_stream(**fields, temperature=0) as link, link.makefile("rb") as lines:
        for line in lines:
            if stop.is_set():
                return
            if line.startswith(b"data: "):
                times.append(time.perf_counter())
    raise SystemExit("the stream ended before the long prompt")


def beside_a_stream(server: Server, prompt_tokens: int) -> tuple[list[float], float, float]:
    """The stream's gaps while the prompt is read, a short request's time, and the prompt's."""
    times: list[float] = []
    stop = threading.Event()
    with ThreadPoolExecutor() as threads:
        stream = threads.submit(watch_stream, server, times, stop)
        try:
            while len(times) < 10 and not stream.done():
                time.sleep(0.01)
            first = len(times) - 1
            prompt = threads.submit(complete, server, prompt_tokens, 1)
            short_s, prompt_s = short_requests(server, prompt), prompt.result()
            gaps = [later - earlier for earlier, later in pairwise(times[first:])]
        finally:
            stop.set()
        stream.result()
    return gaps, short_s, prompt_s


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--limit-ms", type=int, default=100)
    parser.add_argument("--prompt", type=int, default=4000)
    parser.add_argument("--tandem", default="build/tandem")
    args, flags = parser.parse_known_args()
    limit_s = args.limit_ms / 1e3
    flags = [args.model, "--max-token-gap", f"{args.limit_ms}ms", *flags]
    with serving(args.tandem, flags) as server, ThreadPoolExecutor() as threads:
        complete(server, 64, 4)
        alone_s = complete(server, args.prompt, 1)
        gaps, short_s, prompt_s = beside_a_stream(server, args.prompt)
        prompt = threads.submit(complete, server, args.prompt, 1)
        beside_prompt_s = short_requests(server, prompt)
        prompt.result()
        with server.open_stream(prompt="The goat", n=100, max_tokens=450, ignore_eos=True):
            beside_replies_s = short_requests(server)

    p99_s = statistics.quantiles(gaps, n=100, method="inclusive")[-1]
    for name, seconds in {
        f"gap, median of {len(gaps)}": statistics.median(gaps),
        "gap, p99": p99_s,
        "gap, longest": max(gaps),
        "short request beside stream and prompt": short_s,
        "short request beside the prompt alone": beside_prompt_s,
        "short request beside 100 replies": beside_replies_s,
    }.items():
        print(f"{name:40}{1e3 * seconds:8.0f} ms{seconds / limit_s:7.2f} of the limit")
    ratio = prompt_s / alone_s
    print(f"{'the prompt beside the stream':40}{1e3 * prompt_s:8.0f} ms{ratio:7.2f} of it alone")
    raise SystemExit(1 if p99_s > limit_s else 0)


if __name__ == "__main__":
    main()
