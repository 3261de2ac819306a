#!/usr/bin/env python3
"""Compares Tandem's CPU speed with that of llama.cpp and its forks, in alternating runs.

PEERS has a folder for each, holding its `llama-batched-bench`, compiled for this CPU. It must feed
random tokens: with one token in every row, all the rows pick the same experts. A peer that has
`-rtr` runs with and without it; any other runs the deep contexts with and without flash attention.
A peer that cannot load a file is left out of its rows. To time a lower level, set
TANDEM_MAX_CPU_LEVEL and give peers that are compiled for it. Needs `numpy` and `gguf`, and 12 GB
under MODELS for files of random weights.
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

import family_models

LLAMA, SMOL = ("--shape", "llama-3.2-1b"), ("--shape", "smollm2-135m")
SMOL_TOKEN_BYTES = 30 * 3 * 64 * 4  # of KV: layers, KV heads, head size, and two f16
DEEP = 1024  # tokens from which attention counts


class Decode(NamedTuple):
    """The peers' prompts are one token where the depth is 0."""

    batch: int
    depth: int
    steps: int
    repeat: int = 1

    def __str__(self) -> str:
        return f"decode {self.batch} at {self.depth}"


class Prefill(NamedTuple):
    depth: int

    def __str__(self) -> str:
        return f"prefill {self.depth}"


Work = Decode | Prefill


class Group(NamedTuple):
    """Work on one file."""

    model: tuple[str, ...] | str  # the flags of `tandem random-model`, or one of family_models
    works: list[Work]
    reads_whole: bool = False  # a lone decode is then also compared with the memory's read rate


ONE, FOUR = Decode(1, 0, 12, 3), Decode(4, 0, 8, 3)
FORMATS = (
    "F32 F16 BF16 Q8_0 F8_E4M3 Q6_K Q5_1 Q5_0 Q5_K Q4_1 Q4_0 Q4_K IQ4_NL NVFP4 IQ4_XS MXFP4 Q3_K "
    "IQ3_S IQ3_XXS Q2_K IQ2_S IQ2_XS Q2_0 IQ2_XXS TQ2_0 IQ1_M IQ1_S Q1_0"
)
GROUPS = {
    "1b": Group(LLAMA, [ONE, FOUR, Decode(16, 0, 8), Prefill(512)], True),
    "experts": Group(
        ("--shape", "qwen3-30b-a3b", "--layers", "4"), [Decode(1, 0, 32, 3), FOUR, Prefill(1024)]
    ),
    "135m-prompt": Group(SMOL, [Prefill(4096)]),
    "135m-deep": Group(SMOL, [Decode(1, 0, 64, 3), Decode(1, 4096, 128)], True),
    **{family: Group(family, [ONE, Prefill(256)]) for family in family_models.FAMILIES},
    **{
        form.lower(): Group(
            (*LLAMA, "--layers", "4", "--format", form), [ONE, Prefill(256)], form == "BF16"
        )
        for form in FORMATS.split()
    },
}


def run_apart(words: list[str]) -> subprocess.CompletedProcess[str]:
    """In a folder of its own, since a peer leaves a log where it runs."""
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(words, capture_output=True, text=True, errors="replace", cwd=folder)


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.read_rates: dict[Work, float] = {}  # beside the latest group's work
        self.repacks: dict[Path, bool] = {}  # by peer, whether it has -rtr
        for path in sorted(args.peers.glob("*/llama-batched-bench")):
            usage = run_apart([str(path), "--help"])
            self.repacks[path] = "-rtr" in usage.stdout + usage.stderr
        if not self.repacks:
            sys.exit(f"there is no {args.peers}/NAME/llama-batched-bench")

    def run(self, *command: object) -> subprocess.CompletedProcess[str]:
        return run_apart([*shlex.split(self.args.prefix), *map(str, command)])

    def tandem(self, *words: object) -> str:
        done = self.run(self.args.tandem, *words)
        if done.returncode:
            sys.exit(f"{shlex.join(done.args)} failed:\n{done.stderr[-2000:]}")
        return done.stdout

    def measure(self, *words: object) -> Any:
        return json.loads(self.tandem(*words, "--threads", self.args.threads, "--json"))

    def ours(self, model: Path, work: Work) -> float:
        bench = ("bench", model, "--device", "cpu")
        if isinstance(work, Prefill):
            flags = ["--prompt", work.depth, "--generate", 0, "--repeat", 1]
            return float(self.measure(*bench, *flags)["prefill_tokens_per_s"])
        flags = ["--prompt", 0, "--generate", work.steps, "--batch", work.batch]
        flags += ["--depth", work.depth, "--repeat", work.repeat]
        return float(self.measure(*bench, *flags)["decode_tokens_per_s"])

    def theirs(self, peer: list[str], model: Path, work: Work) -> float | None:
        is_decode = isinstance(work, Decode)
        batch, depth, steps, repeat = work if isinstance(work, Decode) else Decode(1, work.depth, 1)
        context = batch * -(-(depth + steps + 1) // 256) * 256
        flags = ["-m", model, "-c", context, "-t", self.args.threads, "-tb", self.args.threads]
        flags += ["-npp", max(depth, 1), "-ntg", steps, "-npl", ",".join([str(batch)] * repeat)]
        done = self.run(*peer, *flags)
        rows = set(re.findall(r"^\|((?: *[\d.]+ \|){10})", done.stdout + done.stderr, re.MULTILINE))
        rates = [float(row.split("|")[7 if is_decode else 5]) for row in rows]
        return statistics.median(rates) if rates else None

    def peers(self, work: Work) -> dict[str, list[str]]:
        found = {}
        for path, repacks in self.repacks.items():
            other = ["-rtr"] if repacks else ["-fa", "off"] * (work.depth > DEEP)
            for flags in ([], other):
                found[" ".join([path.parent.name, *flags])] = [str(path), *flags]
        return found

    def model(self, group: Group) -> Path:
        name = group.model if isinstance(group.model, str) else "-".join(group.model[1::2])
        path: Path = self.args.models / f"{name}.gguf"
        if path.exists():
            return path
        if isinstance(group.model, str):
            family_models.write_model(group.model, path)
        else:
            self.tandem("random-model", path, *group.model)
        return path

    def compare(self, name: str, group: Group) -> dict[Work, dict[str, float]]:
        """Each contestant's median tokens a second. They take turns at each piece of work."""
        model, medians = self.model(group), {}
        for work in group.works:
            rates, read_rates, peers = defaultdict(list), [], self.peers(work)
            is_lone = group.reads_whole and isinstance(work, Decode) and work.batch == 1
            for _ in range(self.args.rounds):
                if is_lone:  # other tenants move it from minute to minute
                    read_rates.append(self.measure("cpu-kernels", "--ceilings")["read_gb_per_s"])
                rates["tandem"].append(self.ours(model, work))
                for peer, command in list(peers.items()):
                    if (rate := self.theirs(command, model, work)) is None:
                        del peers[peer]
                    else:
                        rates[peer].append(rate)
            if not peers:
                sys.exit(f"no peer printed results for {model}")
            medians[work] = {who: statistics.median(values) for who, values in rates.items()}
            self.read_rates[work] = statistics.median(read_rates or [0])
            weights = medians[work]["tandem"] * model.stat().st_size / 1e9
            note = share(weights, self.read_rates[work]) if is_lone and not work.depth else ""
            report(f"{name}: {work}, tokens/s", medians[work], note)
        return medians

    def compare_rows(self) -> None:
        """Steps a second with one row and with two, which read the same weights."""
        model, rates = self.model(GROUPS["1b"]), defaultdict(list)
        for _ in range(self.args.rounds):
            for batch in (1, 2):
                rates[batch].append(self.ours(model, ONE._replace(batch=batch)) / batch)
        one, two = (statistics.median(rates[batch]) for batch in (1, 2))
        print(f"{'1b: steps/s, one row over two':<42} {one / two:5.2f} x  ({one:.1f}, {two:.1f})")


def share(gb_per_s: float, read_rate: float) -> str:
    return f"; {gb_per_s / read_rate:.0%} of the read rate of {read_rate:.1f} GB/s"


def report(title: str, rates: dict[str, float], note: str = "") -> None:
    best = max(rate for who, rate in rates.items() if who != "tandem")
    figures = ", ".join(f"{who} {rate:.1f}" for who, rate in rates.items())
    print(f"{title:<42} {rates['tandem'] / best:5.2f} x  ({figures}){note}", flush=True)


def report_attention(rates: dict[Work, dict[str, float]], read_rate: float) -> None:
    """The KV that a deep step reads, over the time that it takes beyond a shallow one."""
    shallow, deep = (work for work in GROUPS["135m-deep"].works if isinstance(work, Decode))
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
    ceilings = bench.measure("cpu-kernels", "--ceilings")
    read_rate = ceilings["read_gb_per_s"]
    print(
        f"{ceilings['isa']}. Ceilings on {args.threads} threads: memory {read_rate:.1f} GB/s, "
        f"int8 {ceilings['int8_gop_per_s']:.0f} GOP/s, f32 {ceilings['f32_gop_per_s']:.0f} GOP/s.\n"
        f"Ratios are to the fastest peer; rates are medians of {args.rounds}.",
        flush=True,
    )
    for name in args.only:
        rates = bench.compare(name, GROUPS[name])
        if name == "135m-deep":
            report_attention(rates, bench.read_rates[GROUPS[name].works[1]])
        if name == "1b":
            bench.compare_rows()


if __name__ == "__main__":
    main()
