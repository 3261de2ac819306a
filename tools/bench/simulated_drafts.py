"""The part of scheduling.py that adds a drafter, whose acceptance is assumed, to its contexts."""

import statistics
import tempfile
from pathlib import Path

from hollow_models import write_model
from simulation import Bench, Flags, decode_rate, table
from small_cards import CONTEXTS, OUTPUT

GOOD, BAD = "0.7", "0.1"
LEAST_SHARE = 0.95  # of the rate with an idle drafter
SEEDS = "1234"

# Tokens/s with the good drafter.
TARGETS = {
    ("12g", "Llama-3.1-8B", 120000): 9.0,
    ("8g", "Llama-3.1-8B", 60000): 11.8,
    ("8g", "Qwen3-14B", 4000): 24.0,
}


def drafts(bench: Bench) -> None:
    def rate(flags: Flags, *drafter: str) -> float:
        """The mean of a few seeds, since one short reply's drafts can be lucky."""
        flags += ("--draft-acceptance", *drafter)
        runs = [bench.simulate(flags, "auto", "--seed", seed) for seed in SEEDS]
        return statistics.mean(map(decode_rate, runs))

    def row(profile: str, model: str, prompt: int) -> list[str]:
        flags: Flags = ("--model", str(write_model(model, Path(folder))), "--profile", profile)
        flags += ("--workload", f"{prompt}:{OUTPUT}", "--requests", "1")
        flags += ("--context", str(prompt + OUTPUT))
        idle, good, bad = rate(flags, "0", "--draft", "none"), rate(flags, GOOD), rate(flags, BAD)
        name = f"`{profile}`, {model}, {prompt:,}"
        target = TARGETS.get((profile, model, prompt), LEAST_SHARE * idle)
        bench.check(good >= target, f"{name}: {target:.1f} tokens/s with drafts")
        bench.check(bad >= LEAST_SHARE * idle, f"{name}: little lost to a bad drafter")
        return [name, f"{idle:.1f}", f"{good:.1f}", f"{bad / idle:.2f}"]

    with tempfile.TemporaryDirectory() as folder:
        header = ["Profile, model, prompt", "Idle drafter", f"At {GOOD}", f"At {BAD}, over idle"]
        table(header, (row(*case[:3]) for case in CONTEXTS))
