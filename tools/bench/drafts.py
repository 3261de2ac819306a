#!/usr/bin/env python3
"""Measures decode with drafts on the CPU, against none and against llama.cpp, in alternating runs.

MODEL is a GGUF of an instruction-tuned model, such as SmolLM2-360M-Instruct in Q8_0, and DRAFTER
one of a smaller model with its vocabulary. Every contestant is a server that gets the same prompts
as tokens, and replies greedily. Each prompt is computed once beforehand, so the times are of
decode alone. Exits with 1 if a target is missed, or if drafts change one of Tandem's replies.
"""

import argparse
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from server import Server, serving
from simulation import table

PASSAGE = """\
The ferry to the island leaves the north pier at seven, and in winter it is often the only boat of \
the day. Its captain, Marta, has made the crossing for twenty years. She carries the post, a few \
crates of bread, and whoever has business with the lighthouse. When fog lies on the water she \
slows the engine and listens for the bell on the outer rock. Passengers who are in a hurry \
complain about this, but Marta has never lost a boat, and she does not mean to begin. In summer \
there are three crossings, and the deck is crowded with bicycles, dogs and children."""

CODE = """\
def summarise(orders):
    totals = {}
    for order in orders:
        if order.status == "cancelled":
            continue
        price = order.quantity * order.unit_price
        if order.coupon is not None:
            price -= order.coupon.discount(price)
        totals[order.customer] = totals.get(order.customer, 0) + price
    best = max(totals, key=totals.get, default=None)
    return {"customers": len(totals), "revenue": sum(totals.values()), "best": best}"""

TOPICS = """volcanoes bees bridges chess glaciers bread tides libraries
    comets rivers clocks deserts violins maps forests trains"""
STREAMS = len(TOPICS.split())


class Work(NamedTuple):
    turns: list[tuple[str, str]]  # what the user asks, and how the reply is made to begin
    tokens: int
    least_ratio: float  # of lookup's rate to that without drafts


WORKS = {
    "copy": Work([(f"Repeat this text exactly.\n\n{PASSAGE}", "The ferry")], 112, 2.5),
    "edit": Work(
        [(f"Rename `totals` to `sums`.\n\n```python\n{CODE}\n```", "```python\ndef")], 112, 2.5
    ),
    "prose": Work([("Tell a story about a night in a railway station.", "")], 64, 0.97),
    "16 requests": Work([(f"Write about {topic}.", "") for topic in TOPICS.split()], 24, 0.97),
}

# llama.cpp's settings, of which the best counts: its n-gram drafters as they come, and set to
# match and draft about as much as Tandem does.
PEER_SETTINGS = {
    "none": "",
    "ngram-simple": "--spec-type ngram-simple",
    "ngram-simple 3:15": "--spec-type ngram-simple --spec-ngram-simple-size-n 3"
    " --spec-ngram-simple-size-m 15",
    "ngram-map-k 4:24": "--spec-type ngram-map-k --spec-ngram-map-k-size-n 4"
    " --spec-ngram-map-k-size-m 24",
}


class Run(NamedTuple):
    rate: float
    texts: list[str]


@contextlib.contextmanager
def llama_serving(folder: Path, flags: list[str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(folder / "llama-server"), *flags, "--port", str(port), "--offline"]
    command += ["--device", "none", "--parallel", str(STREAMS), "--ctx-size", str(STREAMS * 512)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                time.sleep(0.1)
            else:
                sys.exit(f"{' '.join(command)} did not start")
            yield Server(port)
        finally:
            process.terminate()


def prompts_of(server: Server, work: Work) -> list[list[int]]:
    """Tandem reuses whole pages only, so spaces in the question fill up the last of them."""
    prompts = []
    for question, opening in work.turns:
        start = server.ask("/tokenize", prompt=opening, add_special_tokens=False)["tokens"]
        for spaces in range(64):
            messages = [{"role": "user", "content": question + " ." * spaces}]
            prompt = server.ask("/tokenize", messages=messages)["tokens"] + start
            if len(prompt) % 16 == 1:
                break
        prompts.append(prompt)
    return prompts


def complete(server: Server, prompts: list[list[int]], tokens: int) -> Run:
    def text(prompt: list[int]) -> str:
        fields = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        return str(server.ask("/v1/completions", prompt=prompt, **fields)["choices"][0]["text"])

    start = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        texts = list(pool.map(text, prompts))
    return Run(len(prompts) * tokens / (time.perf_counter() - start), texts)


def draft_counts(server: Server) -> tuple[float, float]:
    with urllib.request.urlopen(f"http://127.0.0.1:{server.port}/metrics") as response:
        lines = response.read().decode().splitlines()
    values = dict(line.rsplit(" ", 1) for line in lines if line.startswith("tandem_"))
    return float(values["tandem_accepted_tokens_total"]), float(
        values["tandem_drafted_tokens_total"]
    )


def start_servers(args: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Server]:
    sources = {"none": "none", "lookup": "lookup"}
    settings = {name: flags.split() for name, flags in PEER_SETTINGS.items()}
    if args.drafter:
        sources["drafter"] = args.drafter
        settings["drafter"] = ["--spec-type", "draft-simple", "--model-draft", args.drafter]
    threads = ["--threads", str(args.threads)]
    servers = {}
    for name, source in sources.items():
        flags = [args.model, "--device", "cpu", *threads, "--draft", source]
        servers[name] = stack.enter_context(serving(args.tandem, flags))
    for name, flags in settings.items() if args.llama_cpp else ():
        peer = llama_serving(args.llama_cpp, ["--model", args.model, *threads, *flags])
        servers[f"llama.cpp {name}"] = stack.enter_context(peer)
    return servers


def measure(name: str, servers: dict[str, Server], rounds: int, missed: list[str]) -> list[str]:
    """A row of the table. llama.cpp's slower settings drop out after the first round."""
    work, ours = WORKS[name], [who for who in servers if not who.startswith("llama.cpp")]
    prompts = prompts_of(servers["none"], work)
    for server in servers.values():
        complete(server, prompts, 1)
    before = {who: draft_counts(servers[who]) for who in ours}
    runs = {who: [complete(server, prompts, work.tokens)] for who, server in servers.items()}
    print(name, json.dumps({who: round(runs[who][0].rate, 1) for who in runs}), file=sys.stderr)
    peers = sorted(set(servers) - set(ours), key=lambda who: runs[who][0].rate)[-1:]
    for _ in range(rounds - 1):
        for who in ours + peers:
            runs[who].append(complete(servers[who], prompts, work.tokens))

    rates = {who: statistics.median(run.rate for run in runs[who]) for who in ours + peers}
    row = [name, f"{rates['none']:.1f}"]
    for who in ours[1:]:
        accepted, drafted = (
            a - b for a, b in zip(draft_counts(servers[who]), before[who], strict=True)
        )
        row.append(f"{rates[who] / rates['none']:.2f} x; {accepted:.0f} of {drafted:.0f} accepted")
        if any(run.texts != runs["none"][0].texts for run in runs[who]):
            missed.append(f"{name}: the same replies with {who}")
    if rates["lookup"] < work.least_ratio * rates["none"]:
        missed.append(f"{name}: {work.least_ratio} times the rate without drafts")
    for who in peers:
        row.append(f"{rates[who] / rates['none']:.2f} x, {who.removeprefix('llama.cpp ')}")
        if rates["lookup"] < rates[who]:
            missed.append(f"{name}: ahead of llama.cpp")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--drafter")
    parser.add_argument("--llama-cpp", type=Path, help="the folder of its llama-server")
    parser.add_argument("--tandem", default=str(Path(__file__).parents[2] / "build" / "tandem"))
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=WORKS, nargs="+", default=list(WORKS))
    args = parser.parse_args()

    header = ["Work", "No drafts, tokens/s", "Lookup"]
    header += ["Drafter and lookup"] * bool(args.drafter) + ["llama.cpp's best"] * bool(
        args.llama_cpp
    )
    missed: list[str] = []
    with contextlib.ExitStack() as stack:
        servers = start_servers(args, stack)
        table(header, (measure(name, servers, args.rounds, missed) for name in args.only))
    for what in missed:
        print(f"MISSED: {what}")
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
