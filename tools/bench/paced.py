"""The parts of scheduling.py that hold `simulate` against the real engine on the real clock.

One core does the CPU's work and one runs the engine. The GPU only takes its time.
"""

import statistics
import tempfile
from pathlib import Path

from hollow_models import write_model
from simulation import NO_GAP, Bench, Flags, decode_rate, first_token_s, gap, steady, table

TOKEN_BYTES = 32768  # of KV, in `tandem random-model --shape llama-3.2-1b`
RUNS = 3


def paced(bench: Bench) -> None:
    """One core attends and one runs the engine. The device's pool holds eight requests, and its
    speed is set for a bound of 2: a step lasts as long as the CPU takes to read that pool."""
    model, pool = str(bench.args.model), 3200
    work = ("--workload", "200:200", "--max-running", "256", "--device-kv-tokens", str(pool))
    real = ("bench", model, "--paced", "t4", "--threads", "1", *work, *NO_GAP)
    virtual = ("--model", model, "--profile", "t4", *work, *NO_GAP)
    trial = ("--requests", "40", "--weight-bandwidth", "50")
    rate = bench.tandem(*real, *trial, "--schedule", "stride:4")["host_gb_per_s"]
    trial_ms = gap(bench.simulate((*virtual, *trial), "device-only"), "p50")
    weights = 50 * trial_ms * rate * 1e6 / (pool * TOKEN_BYTES)
    speeds = ("--weight-bandwidth", f"{weights:.1f}", "--host-bandwidth", f"{rate:.2f}")
    step_ms = gap(bench.simulate((*virtual, *trial[:2], *speeds), "device-only"), "p50")
    bound = 1 + rate * 1e6 * step_ms / (pool * TOKEN_BYTES)
    print(f"\nCPU {rate:.1f} GB/s, step {step_ms:.1f} ms, {pool} tokens: a bound of {bound:.2f}")

    runs = {}
    for name, requests in (("device-only", 50), ("apex", 80), ("auto", 450)):
        flags = ("--requests", str(requests), *speeds)
        runs[name] = (
            bench.tandem(*real, *flags, "--schedule", name),
            bench.simulate((*virtual, *flags), name),
        )
    alone = steady(runs["device-only"][0])
    bench.check(steady(runs["auto"][0]) >= 1.7 * alone, "paced: 1.7 times device-only")
    for name, (run, predicted) in runs.items():
        bench.check(abs(steady(run) / steady(predicted) - 1) <= 0.1, f"paced: {name} as simulated")
    table(
        ["Schedule", "Paced tok/s", "Ratio", "Simulated tok/s", "Paced / simulated", "CPU GB/s"],
        (
            [
                f"`{name}`",
                f"{steady(run):.0f}",
                f"{steady(run) / alone:.2f}",
                f"{steady(predicted):.0f}",
                f"{steady(run) / steady(predicted):.2f}",
                f"{run.get('host_gb_per_s', 0):.1f}",
            ]
            for name, (run, predicted) in runs.items()
        ),
    )


def cpu_read_rate(bench: Bench, model: Path) -> float:
    """GB/s at which one core goes through a dense model's weights as it decodes."""
    work = ("--device", "cpu", "--threads", "1", "--prompt", "0", "--generate", "16")
    return float(bench.tandem("bench", str(model), *work)["decode_weight_gb_per_s"])


def paced_cards(bench: Bench) -> None:
    """A few layers of two real models, on a `12g` card with as little memory in proportion. The
    card is slowed down as far as this core is slower than that card's host. The hollow device's
    router has no locality, and `simulate` is told so."""

    def rows(name: str, model: Path, work: Flags, host_gb_per_s: float) -> list[list[str]]:
        scale = host_gb_per_s / 50
        rates = {"weight-bandwidth": 290, "kv-bandwidth": 290, "tflops": 25, "bus-bandwidth": 24}
        work += tuple(text for k, v in rates.items() for text in (f"--{k}", f"{v * scale:.2f}"))
        work += ("--host-bandwidth", f"{host_gb_per_s:.2f}", "--hit-power", "1")
        predicted = bench.simulate(("--model", str(model), "--profile", "12g", *work), "auto")
        runs = [bench.tandem("bench", str(model), *real, *work) for _ in range(RUNS)]
        found = []
        for what, figure in (("First token, s", first_token_s), ("Tokens/s", decode_rate)):
            ours, theirs = statistics.median(map(figure, runs)), figure(predicted)
            bench.check(abs(ours / theirs - 1) <= 0.15, f"paced: {name}: {what}")
            found.append([name, what, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"])
        return found

    real = ("--paced", "12g", "--threads", "1")
    one = ("--requests", "1", "--max-running", "1")
    with tempfile.TemporaryDirectory() as folder:
        dense = write_model("Llama-3.1-8B", Path(folder), layers=4)
        long: Flags = (*one, "--workload", "20000:100", "--device-kv-tokens", "8000")
        attending = bench.tandem("bench", str(dense), *real, *long)["host_gb_per_s"]
        reading = cpu_read_rate(bench, dense)
        print(f"\nOne core attends at {attending:.1f} GB/s, and reads weights at {reading:.1f}")

        mixture = write_model("Qwen3-30B-A3B", Path(folder), layers=8)
        short: Flags = (*one, "--workload", "4000:400", "--device-memory", "2G")
        table(
            ["Scenario", "Figure", "Paced", "Simulated", "Paced / simulated"],
            rows("Long context", dense, long, attending) + rows("Experts", mixture, short, reading),
        )
