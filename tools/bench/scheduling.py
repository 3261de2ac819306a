"""The simulated and paced figures of docs/scheduling.md, each checked against its target.

Prints Markdown tables, and exits with 1 if a target is missed. Simulated figures are the same on
every machine; `planning` and the paced parts need a quiet one.
"""

import argparse
import math
import random
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from paced import paced, paced_cards
from simulated_drafts import drafts
from simulation import NO_GAP, Bench, Flags, gap, log_uniform, steady, table
from small_cards import contexts, promises

GAP_MS = 500
STRIDES = (2, 3, 4, 6, 8, 12, 16, 24)
FIXED = ("split", "pipeline", *(f"stride:{k}" for k in STRIDES), "overlap")


@dataclass(frozen=True)
class Scenario:
    name: str
    flags: Flags
    ideal: float  # device-only tokens/s in a steady-state model without variance or preemption
    bound: float
    least_unlimited: float
    least_limited: float


def scenarios(trace: Path) -> list[Scenario]:
    t4 = ("--model", "llama-2-7b", "--profile", "t4", "--requests", "6000", "--workload")
    a10 = ("--model", "llama-3.1-8b", "--profile", "a10", "--requests", "6000", "--workload")
    fast_host = ("--host-bandwidth", "90")
    return [
        Scenario("t4, 35, 373:300", (*t4, "373:300"), 83, 2.53, 2.2, 1.95),
        Scenario("a10, 60, 1000:600", (*a10, "1000:600"), 488, 1.65, 1.5, 1.35),
        Scenario("a10, 90, 200:2000", (*a10, "200:2000", *fast_host), 540, 2.05, 1.89, 1.6),
        Scenario("a10, 60, Azure", (*a10, str(trace)), 418, 1.37, 1.22, 1.15),
    ]


def reference(bench: Bench) -> None:
    def rows(s: Scenario) -> list[list[str]]:
        alone = bench.simulate(s.flags, "device-only")
        runs = {
            "`device-only`": alone,
            "`apex`": bench.simulate(s.flags, "apex"),
            "`auto`, no limit": (unlimited := bench.simulate(s.flags, "auto", *NO_GAP)),
            "`auto`, 500 ms": (limited := bench.simulate(s.flags, "auto")),
        }
        bench.check(steady(unlimited) >= s.least_unlimited * steady(alone), f"{s.name}: no limit")
        bench.check(steady(limited) >= s.least_limited * steady(alone), f"{s.name}: 500 ms")
        bench.check(gap(limited) <= GAP_MS, f"{s.name}: the gap's p99")
        bench.check(gap(limited, "max") <= max(2000, gap(alone, "max")), f"{s.name}: longest gap")
        whole = min(unlimited["tokens_per_s"], limited["tokens_per_s"])
        bench.check(whole > alone["tokens_per_s"], f"{s.name}: the whole run")
        return [
            [
                f"{s.name} ({s.ideal:.0f}, {s.bound})" if run is alone else "",
                name,
                f"{steady(run):.0f}",
                f"{steady(run) / steady(alone):.2f}",
                f"{run['tokens_per_s'] / alone['tokens_per_s']:.2f}",
                f"{gap(run):,.0f}",
                f"{gap(run, 'max'):,.0f}",
            ]
            for name, run in runs.items()
        ]

    header = ["Profile, host GB/s, workload (ideal, bound)", "Schedule", "Steady tok/s", "Ratio"]
    header += ["Whole run", "Gap p99, ms", "Longest, ms"]
    table(header, (row for part in bench.each(rows, scenarios(bench.args.trace)) for row in part))


def neo(bench: Bench) -> None:
    """NEO's own evaluation on a T4, for which it reports about 0.5 and 3.3 requests/s."""
    flags: Flags = ("--model", "llama-2-7b", "--profile", "t4", "--workload", "373:45")
    flags += ("--device-kv-tokens", "864", "--requests", "3000")
    runs = {
        f"`{name}`": bench.simulate(flags, name) for name in ("device-only", "pipeline", "auto")
    }
    runs["`auto`, no limit"] = bench.simulate(flags, "auto", *NO_GAP)
    table(
        ["Schedule", "Requests/s", "Gap p99, ms"],
        ([name, f"{steady(run) / 45:.2f}", f"{gap(run):,.0f}"] for name, run in runs.items()),
    )


def arrivals(bench: Bench) -> None:
    def row(case: tuple[Scenario, float]) -> list[str]:
        s, load = case
        full = bench.simulate(s.flags, "device-only")
        capacity = full["tokens_per_s"] * full["requests"] / full["generated_tokens"]
        rate = ("--rate", f"{load * capacity:.4f}")
        runs = [bench.simulate(s.flags, name, *rate) for name in ("device-only", "apex", "auto")]
        first = [run["first_token_ms"]["p99"] for run in runs]
        medians = [gap(run, "p50") for run in runs]
        bench.check(first[2] <= first[0], f"{s.name} at {load}: first token")
        bench.check(load > 1 or medians[2] <= 1.05 * medians[0], f"{s.name} at {load}: median gap")
        return [
            s.name,
            f"{load}",
            " / ".join(f"{ms / 1000:,.2f}" for ms in first),
            " / ".join(f"{ms:.0f}" for ms in medians),
        ]

    cases = [(s, load) for s in scenarios(bench.args.trace) for load in (0.5, 1.2)]
    print("\nEach cell: device-only / apex / auto")
    table(["Scenario", "Load", "First token p99, s", "Median gap, ms"], bench.each(row, cases))


def random_case(seed: int, folder: Path) -> tuple[Flags, float]:
    """Flags, and the gap limit in ms. Half of the workloads have lengths that vary."""
    draw = random.Random(seed)
    between = partial(log_uniform, draw)
    prompt, output = round(between(50, 2000)), round(between(30, 300))
    workload = f"{prompt}:{output}"
    if seed % 2:
        lengths = [(between(0.3, 2.2) * prompt, between(0.3, 2.2) * output) for _ in range(1500)]
        workload = str(folder / f"{seed}.csv")
        Path(workload).write_text("in,out\n" + "".join(f"{a:.0f},{b:.0f}\n" for a, b in lengths))
    weights = between(150, 1000)
    settings = {
        "model": draw.choice(["llama-2-7b", "llama-3.1-8b"]),
        "profile": "a10",
        "workload": workload,
        "requests": 1500,
        "max-running": 256,
        "weight-bandwidth": f"{weights:.0f}",
        "kv-bandwidth": f"{weights * draw.uniform(0.7, 1):.0f}",
        "tflops": f"{weights * between(0.06, 0.2):.1f}",
        "bus-bandwidth": f"{between(6, 32):.1f}",
        "host-bandwidth": f"{between(8, 120):.1f}",
        "hand-off": f"{between(0.03, 0.3):.3f}ms",
        "device-kv-tokens": round((prompt + output) * between(3, 80)),
        "host-memory": f"{between(16, 256):.0f}G",
        "cost-error": 0.2,
        "seed": seed,
    }
    flags = tuple(text for key, value in settings.items() for text in (f"--{key}", str(value)))
    return flags, draw.choice([math.inf, 250, 500, 1000])


def sweep(bench: Bench) -> None:
    def ratios(seed: int) -> tuple[float, float, float, float]:
        flags, limit = random_case(seed, Path(folder))
        setting = NO_GAP if math.isinf(limit) else ("--max-token-gap", f"{limit}ms")
        flags += setting
        auto = bench.simulate(flags, "auto")
        best = alone = bench.simulate(flags, "device-only")
        best_name = "device-only"
        for name in FIXED:
            run = bench.simulate(flags, name)
            if gap(run) <= limit and steady(run) > steady(best):
                best, best_name = run, name
            if gap(run, "p99") > 1.5 * limit and name.startswith("stride"):
                break  # the rest have longer gaps still
        to_best, to_alone = steady(auto) / steady(best), steady(auto) / steady(alone)
        what = f"case {seed}: {to_best:.3f} of {best_name}, {to_alone:.3f} of device-only"
        what += f", gap {gap(auto):.0f} of {limit}"
        print(what, file=sys.stderr, flush=True)
        bench.check(to_best >= 0.95 and to_alone >= 0.99, what)
        bench.check(gap(auto) <= max(limit, 1.3 * gap(alone)), what)
        apex = steady(bench.simulate(flags, "apex"))
        return to_best, to_alone, apex / steady(best), apex / steady(alone)

    with tempfile.TemporaryDirectory() as folder:
        results = bench.each(ratios, bench.args.cases or range(100))
    names = [f"`{a}` to {b}" for a in ("auto", "apex") for b in ("the best fixed", "`device-only`")]
    columns = [sorted(column) for column in zip(*results, strict=True)]
    table(
        [f"Over {len(results)} cases", "Least", "Median", "Most"],
        (
            [name, *(f"{ratio:.3f}" for ratio in (column[0], column[len(column) // 2], column[-1]))]
            for name, column in zip(names, columns, strict=True)
        ),
    )


def planning(bench: Bench) -> None:
    flags: Flags = ("--model", "llama-3.1-8b", "--profile", "a10", "--workload", "200:2000")
    flags += ("--requests", "2500", "--host-bandwidth", "90", "--host-memory", "256G")
    flags += ("--time-planning", "1000")
    runs = {
        "`auto`": bench.simulate(flags, "auto", *NO_GAP),
        "`overlap`": bench.simulate(flags, "overlap"),
    }
    times = {name: run["planning_us"] for name, run in runs.items()}
    bench.check(all(us["p99"] < 200 for us in times.values()), "planning")
    table(
        ["Planning for 1,000 requests, measured", "Steps", "Median, µs", "p99, µs"],
        (
            [name, f"{us['steps']}", f"{us['p50']:.0f}", f"{us['p99']:.0f}"]
            for name, us in times.items()
        ),
    )


SIMULATED = (contexts, drafts, promises, reference, neo, arrivals, sweep)
PARTS = {part.__name__: part for part in (*SIMULATED, planning, paced, paced_cards)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tandem", help="the command, such as build/tandem")
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--trace", type=Path, help="AzureLLMInferenceTrace_conv.csv")
    parser.add_argument("--model", type=Path, help="for paced: a random llama-3.2-1b")
    parser.add_argument("--cases", type=int, nargs="+", help="seeds, for a part of a sweep")
    parser.add_argument("--jobs", type=int, default=1, help="simulations at once")
    args = parser.parse_args()
    if not args.trace and {"reference", "arrivals"} & set(args.parts):
        parser.error("the reference scenarios need --trace")
    if not args.model and "paced" in args.parts:
        parser.error("paced needs --model")
    bench = Bench(args)
    for part in args.parts:
        PARTS[part](bench)
    print("".join(f"\nMISSED: {what}" for what in bench.missed) or "\nEvery target is met.")
    return bool(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
