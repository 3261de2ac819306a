#!/usr/bin/env python3
"""Compares Tandem's CPU speed with that of llama.cpp and its forks, in alternating runs.

PEERS has a folder for each, holding its `llama-batched-bench`, compiled for this CPU. A peer that
has `-rtr` runs with and without it; any other runs the deep contexts with and without flash
attention. Needs `numpy` and `gguf`, and 2 GB under MODELS for files of random weights.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

LLAMA, SMOL = ("--shape", "llama-3.2-1b"), ("--shape", "smollm2-135m")
SMOL_TOKEN_BYTES = 30 * 3 * 64 * 4  # of KV: layers, KV heads, head size, and two f16
PREFILL = 512


class Decode(NamedTuple):
    batch: int
    depth: int
    steps: int
    repeat: int = 1


class Group(NamedTuple):
    """Work on one file. The peers' prompts are one token where the depth is 0."""

    model: tuple[str, ...]  # the flags of `tandem random-model`
    decodes: list[Decode]
    has_prefill: bool = True


SHALLOW = [Decode(1, 0, 16, 3), Decode(16, 0, 8)]
GROUPS = {
    "1b-q4_k_m": Group(LLAMA, SHALLOW),
    "135m-batch": Group(SMOL, [Decode(8, 1024, 32)], False),
    "135m-deep": Group(SMOL, [Decode(1, 0, 64, 3), Decode(1, 4096, 128)], False),
    **{
        f"quarter-{form.lower()}": Group((*LLAMA, "--layers", "4", "--format", form), SHALLOW)
        for form in ("Q4_0", "Q8_0", "Q6_K", "BF16")
    },
}


def run_apart(words: list[str]) -> subprocess.CompletedProcess[str]:
    """In a folder of its own, since a peer leaves a log where it runs."""
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(words, capture_output=True, text=True, errors="replace", cwd=folder)


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.read_rates: dict[Decode | None, float] = {}  # beside the latest group's work

    def run(self, *command: object) -> str:
        words = [*shlex.split(self.args.prefix), *map(str, command)]
        done = run_apart(words)
        if done.returncode:
            sys.exit(f"{shlex.join(words)} failed:\n{done.stderr[-2000:]}")
        return done.stdout + done.stderr

    def tandem(self, *words: object) -> Any:
        output = self.run(self.args.tandem, *words, "--threads", self.args.threads, "--json")
        return json.loads(output.splitlines()[0])

    def ours(self, model: Path, work: Decode | None) -> float:
        if work is None:
            flags = ["--prompt", PREFILL, "--generate", 0, "--repeat", 1]
        else:
            flags = ["--prompt", 0, "--generate", work.steps, "--batch", work.batch]
            flags += ["--depth", work.depth, "--repeat", work.repeat]
        result = self.tandem("bench", model, "--device", "cpu", *flags)
        return float(result["decode_tokens_per_s" if work else "prefill_tokens_per_s"])

    def theirs(self, peer: list[str], model: Path, work: Decode | None) -> float:
        batch, depth, steps, repeat = work or Decode(1, PREFILL, 1)
        context = batch * -(-(depth + steps + 1) // 256) * 256
        flags = ["-m", model, "-c", context, "-t", self.args.threads, "-tb", self.args.threads]
        flags += ["-npp", max(depth, 1), "-ntg", steps, "-npl", ",".join([str(batch)] * repeat)]
        rows = set(re.findall(r"^\|((?: *[\d.]+ \|){10})", self.run(*peer, *flags), re.MULTILINE))
        if not rows:
            sys.exit(f"{peer[0]} printed no results")
        return statistics.median(float(row.split("|")[7 if work else 5]) for row in rows)

    def peers(self, is_deep: bool) -> dict[str, list[str]]:
        found = {}
        for path in sorted(self.args.peers.glob("*/llama-batched-bench")):
            usage = run_apart([str(path), "--help"])
            other = ["-rtr"] if "-rtr" in usage.stdout + usage.stderr else ["-fa", "off"] * is_deep
            for flags in ([], other):
                found[" ".join([path.parent.name, *flags])] = [str(path), *flags]
        if not found:
            sys.exit(f"there is no {self.args.peers}/NAME/llama-batched-bench")
        return found

    def compare(self, name: str, group: Group) -> dict[Decode | None, dict[str, float]]:
        """Each contestant's median tokens a second. They take turns at each piece of work."""
        model = self.args.models / f"{'-'.join(group.model[1::2])}.gguf"
        if not model.exists():
            self.run(self.args.tandem, "random-model", model, *group.model)
        peers = self.peers(any(work.depth for work in group.decodes))
        medians = {}
        for work in [*group.decodes, *[None] * group.has_prefill]:
            rates, read_rates = defaultdict(list), []
            for _ in range(self.args.rounds):
                if work and work.batch == 1:  # other tenants move it from minute to minute
                    read_rates.append(self.tandem("cpu-kernels", "--ceilings")["read_gb_per_s"])
                rates["tandem"].append(self.ours(model, work))
                for peer, command in peers.items():
                    rates[peer].append(self.theirs(command, model, work))
            medians[work] = {who: statistics.median(values) for who, values in rates.items()}
            what = f"decode {work.batch} at {work.depth}" if work else f"prefill {PREFILL}"
            self.read_rates[work] = statistics.median(read_rates or [0])
            weights = medians[work]["tandem"] * model.stat().st_size / 1e9
            note = share(weights, self.read_rates[work]) if work and work[:2] == (1, 0) else ""
            report(f"{name}: {what}, tokens/s", medians[work], note)
        return medians


def share(gb_per_s: float, read_rate: float) -> str:
    return f"; {gb_per_s / read_rate:.0%} of the read rate of {read_rate:.1f} GB/s"


def report(title: str, rates: dict[str, float], note: str = "") -> None:
    best = max(rate for who, rate in rates.items() if who != "tandem")
    figures = ", ".join(f"{who} {rate:.1f}" for who, rate in rates.items())
    print(f"{title:<42} {rates['tandem'] / best:5.2f} x  ({figures}){note}", flush=True)


def report_attention(rates: dict[Decode | None, dict[str, float]], read_rate: float) -> None:
    """The KV that a deep step reads, over the time that it takes beyond a shallow one."""
    shallow, deep = GROUPS["135m-deep"].decodes
    tokens = deep.depth + (deep.steps - shallow.steps) / 2
    gigabytes = tokens * SMOL_TOKEN_BYTES / 1e9
    speeds = {
        who: gigabytes / (1 / rate - 1 / rates[shallow][who]) for who, rate in rates[deep].items()
    }
    report("135m-deep: attention, GB/s of KV", speeds, share(speeds["tandem"], read_rate))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, metavar="PEERS")
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("--tandem", default=Path(__file__).parents[2] / "build" / "tandem")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=GROUPS, nargs="+", default=list(GROUPS))
    parser.add_argument("--prefix", default="", help="goes before each run, as `taskset -c 0-7`")
    args = parser.parse_args()
    args.peers, args.models = args.peers.resolve(), args.models.resolve()
    args.tandem = Path(args.tandem).resolve()
    args.models.mkdir(parents=True, exist_ok=True)

    bench = Bench(args)
    ceilings = bench.tandem("cpu-kernels", "--ceilings")
    read_rate = ceilings["read_gb_per_s"]
    print(
        f"Ceilings on {args.threads} threads: memory {read_rate:.1f} GB/s, "
        f"int8 {ceilings['int8_gop_per_s']:.0f} GOP/s, f32 {ceilings['f32_gop_per_s']:.0f} GOP/s.\n"
        f"Ratios are to the fastest peer; rates are medians of {args.rounds}.",
        flush=True,
    )
    for name in args.only:
        rates = bench.compare(name, GROUPS[name])
        if name == "135m-deep":
            report_attention(rates, bench.read_rates[GROUPS[name].decodes[1]])


if __name__ == "__main__":
    main()
