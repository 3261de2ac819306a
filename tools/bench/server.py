#!/usr/bin/env python3
"""Measures what `tandem serve` costs and saves, each as a ratio within alternating runs.

throughput  16 streams over HTTP, against `tandem bench` at the same batch and depth
cache       the first token of a second turn on 2,000 tokens, with and without the first before it
grammar     the time that a JSON schema adds to a token; use a small model with a large vocabulary

Further flags go to both commands.
"""

import argparse
import contextlib
import json
import random
import re
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

STREAMS, PROMPT, GENERATE, HISTORY = 16, 16, 128, 2000
WORDS = ["river", "stone", "light", "house", "green", "music", "paper", "night", "horse", "field"]


class Server:
    def __init__(self, port: int) -> None:
        self.port = port

    def ask(self, path: str, **body: Any) -> Any:
        url = f"http://127.0.0.1:{self.port}{path}"
        with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
            return json.load(response)

    def timed_chat(self, **body: Any) -> tuple[float, Any]:
        start = time.perf_counter()
        reply = self.ask("/v1/chat/completions", **body)
        return time.perf_counter() - start, reply

    def open_stream(self, **body: Any) -> socket.socket:
        text = json.dumps({**body, "stream": True})
        head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {len(text)}\r\n"
        link = socket.create_connection(("127.0.0.1", self.port))
        link.sendall(f"{head}Connection: close\r\n\r\n{text}".encode())
        return link


@contextlib.contextmanager
def serving(tandem: str, flags: list[str]) -> Iterator[Server]:
    command = [tandem, "serve", *flags, "--port", "0", "--quiet"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            for line in process.stderr:
                if found := re.match(r"tandem: serving .*:(\d+)/v1", line):
                    yield Server(int(found[1]))
                    return
            raise SystemExit(f"{' '.join(command)} did not start")
        finally:
            process.terminate()


def served_rate(server: Server) -> float:
    """Tokens a second from the last stream's first token to the end. The streams are read in turn,
    so that this script takes little of the CPU from the model."""
    fields = {"max_tokens": GENERATE + 1, "ignore_eos": True, "temperature": 0}
    prompts = [random.choices(range(3, 250), k=PROMPT) for _ in range(STREAMS)]
    links = [server.open_stream(prompt=prompt, **fields) for prompt in prompts]
    heads = [b""] * STREAMS
    for i, link in enumerate(links):
        while b"data: " not in heads[i]:
            heads[i] += link.recv(65536)
    start = time.perf_counter()
    early = 0
    for head, link in zip(heads, links, strict=True):
        with contextlib.suppress(BlockingIOError):
            head += link.recv(1 << 20, socket.MSG_DONTWAIT)
        early += head.count(b"data: ")
    for link in links:
        with link, link.makefile("rb") as rest:
            assert b"[DONE]" in rest.read()
    return (STREAMS * (GENERATE + 1) - early) / (time.perf_counter() - start)


def throughput(server: Server, bench: list[str]) -> dict[str, float]:
    sizes = {"--batch": STREAMS, "--prompt": 0, "--depth": PROMPT, "--generate": GENERATE}
    flags = [str(word) for pair in sizes.items() for word in pair]
    result = json.loads(subprocess.check_output([*bench, *flags, "--repeat", "1", "--json"]))
    direct, served = result["decode_tokens_per_s"], served_rate(server)
    return {"bench, tokens/s": direct, "served, tokens/s": served, "ratio": served / direct}


def cache(server: Server, _: list[str]) -> dict[str, float]:
    def opening() -> list[dict[str, str]]:
        words = random.choices(WORDS, k=HISTORY)
        count = server.ask("/tokenize", prompt=" ".join(words))["count"]
        return [{"role": "user", "content": " ".join(words[: HISTORY * HISTORY // count])}]

    first = opening()
    reply = server.timed_chat(messages=first, max_tokens=32)[1]["choices"][0]["message"]
    rest = [reply, {"role": "user", "content": "And what does that tell us about the river?"}]
    warm = server.timed_chat(messages=first + rest, max_tokens=1)[0]
    cold = server.timed_chat(messages=opening() + rest, max_tokens=1)[0]
    return {"cold, ms": 1e3 * cold, "cached, ms": 1e3 * warm, "ratio": cold / warm}


def grammar(server: Server, _: list[str]) -> dict[str, float]:
    """A limit on a string's length is the worst case: each token meets a new state."""

    def token_ms(**fields: Any) -> float:
        messages = [{"role": "user", "content": "?"}]
        fields |= {"max_tokens": 500, "ignore_eos": True, "temperature": 1, "logit_bias": {"0": 0}}
        seconds, reply = server.timed_chat(messages=messages, **fields)
        return float(1e3 * seconds / reply["usage"]["completion_tokens"])

    def records(**text: int) -> dict[str, Any]:
        members = {"name": {"type": "string", **text}, "age": {"type": "integer", "minimum": 0}}
        item = {"type": "object", "properties": members, "required": list(members)}
        schema = {"type": "array", "items": item, "minItems": 100}
        return {"type": "json_schema", "json_schema": {"name": "people", "schema": schema}}

    free = token_ms()
    return {
        "free, ms a token": free,
        "added by a schema": token_ms(response_format=records()) - free,
        "with maxLength 20": token_ms(response_format=records(maxLength=20)) - free,
        "with maxLength 9999": token_ms(response_format=records(maxLength=9999)) - free,
    }


def main() -> None:
    measures = {measure.__name__: measure for measure in (throughput, cache, grammar)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tandem", default="build/tandem")
    args, flags = parser.parse_known_args()
    bench = [args.tandem, "bench", args.model, *flags]
    with serving(args.tandem, [args.model, *flags]) as server:
        for name in args.only:
            rounds = [measures[name](server, bench) for _ in range(1 + args.rounds)][1:]
            for key in rounds[0]:
                values = [figures[key] for figures in rounds]
                spread = f"{min(values):.4g} to {max(values):.4g}"
                print(f"{name}: {key:22}{statistics.median(values):8.4g}  ({spread})")


if __name__ == "__main__":
    main()
