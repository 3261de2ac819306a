"""Draws the two pictures of docs/scheduling.md. Needs `matplotlib`."""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.ticker import NullFormatter

BLUE, ORANGE, GREEN, GREY = "#3b6ea5", "#d9822b", "#3f9b6d", "#777777"
COLOURS = {"dense": BLUE, "extra dense": ORANGE, "attend": GREEN}
SCENARIO = ["--model", "llama-2-7b", "--profile", "t4", "--workload", "373:300"]


def point(tandem: str, *flags: str) -> tuple[float, float]:
    command = [tandem, "simulate", *SCENARIO, "--requests", "1500", "--json", *flags]
    stats = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return stats["token_gap_ms"]["p99"], stats["steady_tokens_per_s"]


def draw_gaps(tandem: str, axes: Any) -> None:
    for name in ("device-only", "split", "apex", "stride:4", "stride:8", "stride:16", "overlap"):
        at = point(tandem, "--schedule", name)
        axes.plot(*at, "o", color=GREY)
        label = "apex (pipeline)" if name == "apex" else name
        axes.annotate(label, at, (6, -12), textcoords="offset points", color=GREY)
    limits = ("120ms", "250ms", "500ms", "1s", "none")
    points = [point(tandem, "--max-token-gap", limit) for limit in limits]
    axes.plot(*zip(*points, strict=True), "o-", color=BLUE, label="auto, by --max-token-gap")
    for limit, at in zip(limits, points, strict=True):
        axes.annotate(limit, at, (-4, 7), textcoords="offset points", color=BLUE, ha="right")
    axes.set(xscale="log", xlim=(60, 4000), ylim=(0, 220), ylabel="steady tokens/s")
    axes.set(xlabel="token gap at p99, ms", title="Simulated: t4, llama-2-7b, 373:300")
    axes.set_xticks([100, 250, 500, 1000, 2000], ["100", "250", "500", "1,000", "2,000"])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(frameon=False, loc="lower right")


def draw_timeline(trace: Path, title: str, axes: Any) -> None:
    """Two steps from the middle of those that have host rows."""
    events = json.loads(trace.read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = [e for e in events if e["ph"] == "X"]
    steps = [e for e in slices if tracks[e["tid"]] == "steps" and e["name"] != "device-only"]
    first, second = steps[len(steps) // 2 :][:2]
    start, end = first["ts"], second["ts"] + second["dur"]
    rows = {"CPU attention": 0, "GPU": 1}
    labelled = set()
    for e in slices:
        row = rows.get(tracks[e["tid"]])
        if row is None or e["ts"] > end or e["ts"] + e["dur"] < start:
            continue
        span = [((e["ts"] - start) / 1000, e["dur"] / 1000)]
        label = None if e["name"] in labelled else e["name"]
        labelled.add(e["name"])
        colour = COLOURS.get(e["name"], GREY)
        axes.broken_barh(span, (row - 0.35, 0.7), color=colour, label=label, ec="white", lw=0.4)
    axes.axvline((second["ts"] - start) / 1000, color="black", lw=0.8, ls=":")
    axes.set_yticks(list(rows.values()), list(rows))
    axes.set(xlim=(0, (end - start) / 1000), xlabel="ms", title=title)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--tandem", help="the command: plots throughput against token gap")
    source.add_argument("--trace", type=Path, help="from bench --paced: draws a timeline")
    parser.add_argument("--title", default="", help="of the timeline")
    args = parser.parse_args()
    figure, axes = plt.subplots(figsize=(9, 2.2) if args.trace else (7, 4), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    if args.trace:
        draw_timeline(args.trace, args.title, axes)
    else:
        draw_gaps(args.tandem, axes)
    figure.savefig(args.output, dpi=110)


if __name__ == "__main__":
    main()
