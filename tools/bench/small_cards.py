"""The parts of scheduling.py that put real models' shapes on the cards that most users have."""

import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hollow_models import SHAPES, write_model
from simulation import Bench, Flags, Stats, decode_rate, first_token_s, gap, log_uniform, table

OUTPUT = 200
GAP_MS, LONGEST_GAP_MS = 500, 5000

# A profile, a model, a prompt, and the target if there is one: first token in s, and tokens/s.
CONTEXTS = [
    ("12g", "Llama-3.1-8B", 120000, (250, 4.5)),
    ("8g", "Llama-3.1-8B", 60000, (68, 7.0)),
    ("12g", "Qwen3-30B-A3B", 60000, (92, 23)),
    ("24g", "Qwen3-30B-A3B", 120000, (57, 33)),
    ("12g", "Qwen3-30B-A3B", 4000, (2.0, 55)),
    ("8g", "Qwen3-14B", 4000, (4.3, 12)),
    ("12g", "Qwen3.5-27B", 60000, None),
    ("24g", "Qwen3.5-27B", 120000, None),
    ("12g", "Qwen3.5-35B-A3B", 60000, None),
    ("24g", "Qwen3.5-35B-A3B", 120000, None),
]


def contexts(bench: Bench) -> None:
    """One request, with `--context` set to its length."""

    def row(profile: str, model: str, prompt: int, target: tuple[float, float] | None) -> list[str]:
        flags: Flags = ("--model", str(write_model(model, Path(folder))), "--profile", profile)
        flags += ("--workload", f"{prompt}:{OUTPUT}", "--requests", "1")
        run = bench.simulate(flags, "auto", "--context", str(prompt + OUTPUT))
        first_s, rate = first_token_s(run), decode_rate(run)
        name = f"`{profile}`, {model}, {prompt:,}"
        if target:
            bench.check(first_s <= target[0], f"{name}: the first token within {target[0]} s")
            bench.check(rate >= target[1], f"{name}: {target[1]} tokens/s")
        return [name, f"{first_s:,.1f}", f"{rate:.2f}"]

    with tempfile.TemporaryDirectory() as folder:
        header = ["Profile, model, prompt", "First token, s", "Tokens/s"]
        table(header, (row(*case) for case in CONTEXTS))


def write_models(folder: Path) -> list[Path]:
    return [write_model(name, folder) for name in SHAPES]


def draw_case(seed: int, models: list[Path]) -> Flags:
    """Half have only a few requests, and a third have long prompts. Lengths vary, and in half the
    scheduler does not know them. The trace is written beside the models."""
    draw = random.Random(seed)
    is_long, is_few = seed % 3 == 0, seed % 2 == 0
    prompt = log_uniform(draw, 8000, 30000) if is_long else log_uniform(draw, 100, 4000)
    output = log_uniform(draw, 50, 1000)
    count = draw.randint(2, 12) if is_few else draw.randint(15, 30) * (1 if is_long else 8)
    lengths = [
        [round(mean * draw.uniform(0.5, 1.5)) for mean in (prompt, output)] for _ in range(count)
    ]
    trace = models[0].with_name(f"{seed}.csv")
    trace.write_text("in,out\n" + "".join(f"{a},{b}\n" for a, b in lengths))
    longest = max(map(sum, lengths))
    settings = {
        "model": draw.choice(models),
        "profile": draw.choice(["8g", "12g", "24g"]),
        "workload": trace,
        "context": longest,
        "max-tokens": draw.choice([1, longest]),
        "device-kv-tokens": round(min(longest * log_uniform(draw, 1.1, 12), max(longest, 24000))),
        "host-bandwidth": round(log_uniform(draw, 15, 100)),
        "seed": seed,
    }
    return tuple(text for key, value in settings.items() for text in (f"--{key}", str(value)))


@dataclass(frozen=True)
class Outcome:
    auto: Stats
    alone: Stats

    @property
    def ratio(self) -> float:
        return float(self.auto["tokens_per_s"] / self.alone["tokens_per_s"])

    def kept(self) -> dict[str, bool]:
        """Each promise of `auto`. Those of the gap bind only where the device alone keeps it."""
        is_binding = gap(self.alone) <= GAP_MS
        longest = max(LONGEST_GAP_MS, gap(self.alone, "max"))
        return {
            "At least 0.99 of `device-only`": self.ratio >= 0.99,
            "No preemption": self.auto["preemptions"] == 0,
            "The gap's p99 within 5% of the limit": not is_binding
            or gap(self.auto) <= 1.05 * GAP_MS,
            "No gap over 5 s, or the device's longest": not is_binding
            or gap(self.auto, "max") <= longest,
        }


def promises(bench: Bench) -> None:
    def run(seed: int) -> Outcome:
        flags = draw_case(seed, models)
        out = Outcome(bench.simulate(flags, "auto"), bench.simulate(flags, "device-only"))
        what = f"case {seed}: {out.ratio:.3f} of device-only, {out.auto['preemptions']} preemptions"
        what += f", gaps of {gap(out.auto):.0f} and {gap(out.auto, 'max'):.0f} ms"
        bench.check(all(out.kept().values()), what)
        print(what, *flags, file=sys.stderr, flush=True)
        return out

    with tempfile.TemporaryDirectory() as folder:
        models = write_models(Path(folder))
        outcomes = bench.each(run, bench.args.cases or range(200))
    table(
        ["Promise", f"Cases of {len(outcomes)} that keep it"],
        ([name, str(sum(out.kept()[name] for out in outcomes))] for name in outcomes[0].kept()),
    )
    ratios = sorted(out.ratio for out in outcomes)
    least, median, most = ratios[0], ratios[len(ratios) // 2], ratios[-1]
    print(f"\n`auto` over `device-only`: least {least:.3f}, median {median:.2f}, most {most:.2f}")
