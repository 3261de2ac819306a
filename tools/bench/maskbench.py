#!/usr/bin/env python3
"""Runs MaskBench: the folder maskbench/data of guidance-ai/jsonschemabench.

A schema passes if its grammar is taken, allows each valid instance and allows no invalid one.
Masks are then timed on the valid instances of a sample of those that pass."""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

PASSES, ADMITS, LACKS = "passes", "admits an invalid instance", "lacks a valid instance"


class Probe:
    def __init__(self, program: Path, vocabulary: Path) -> None:
        self.process = subprocess.Popen(
            [program, vocabulary], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, schema: Any, **question: list[str]) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        source = json.dumps({"schema": schema})
        print(json.dumps({"source": source, **question}), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def as_served(digits: str) -> int | float:
    """The server reads an integer beyond 64 bits as a real."""
    return int(digits) if -(2**63) <= int(digits) < 2**63 else float(digits)


def load(path: Path) -> tuple[Any, list[tuple[str, bool]]]:
    """A schema, and its instances as MaskBench spells them, with whether each is valid."""
    case = json.loads(path.read_bytes())
    schema = json.loads(json.dumps(case["schema"]), parse_int=as_served)
    tests = [(json.dumps(t["data"], ensure_ascii=False), t["valid"]) for t in case["tests"]]
    return schema, [(t.encode(errors="backslashreplace").decode(), v) for t, v in tests]


def judge(probe: Probe, path: Path) -> str:
    schema, tests = load(path)
    allowed = probe.ask(schema, texts=[text for text, _ in tests])
    if isinstance(allowed, str):
        return f"refused: {allowed}"
    wrong = {is_valid for (_, is_valid), got in zip(tests, allowed, strict=True) if got != is_valid}
    return ADMITS if False in wrong else LACKS if wrong else PASSES


def cause_of(outcome: str) -> str:
    """Without the path and the quoted text of a refusal."""
    return re.sub(r'(?<=^refused: )\S*|"[^"]*"', "...", outcome)


def time_masks(probe: Probe, paths: list[Path]) -> None:
    times_ms, failures = [], 0
    for path in paths:
        schema, tests = load(path)
        for result in probe.ask(schema, timed=[text for text, is_valid in tests if is_valid]):
            if isinstance(result, str):
                failures += 1
                print(f"{path.name}: {result}")
            else:
                times_ms += [ns / 1e6 for ns in result]
    cuts = statistics.quantiles(times_ms, n=100)
    print(
        f"{len(times_ms)} tokens of {len(paths)} schemas, {failures} instances failed; "
        f"CPU ms a token: mean {statistics.fmean(times_ms):.3f}, median {cuts[49]:.3f}, "
        f"90% {cuts[89]:.3f}, 99% {cuts[98]:.3f}, most {max(times_ms):.1f}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("vocabulary", type=Path, help="a model, or a GGUF with only a vocabulary")
    parser.add_argument("--probe", type=Path, default=Path("build/tests/grammar_probe"))
    parser.add_argument("--every", type=int, default=1, help="take one schema in so many")
    parser.add_argument("--timed", type=int, default=200, help="schemas whose masks are timed")
    parser.add_argument("--outcomes", type=Path, help="write each schema's outcome here, as JSON")
    args = parser.parse_args()

    probe = Probe(args.probe, args.vocabulary)
    paths = sorted(args.folder.glob("*.json"))[:: args.every]
    if not paths:
        parser.error(f"{args.folder} has no .json files")
    outcomes = {path: judge(probe, path) for path in paths}
    if args.outcomes:
        args.outcomes.write_text(json.dumps({path.name: o for path, o in outcomes.items()}))
    counts = Counter({ADMITS: 0})
    counts.update(map(cause_of, outcomes.values()))
    for cause, count in counts.most_common():
        print(f"{count:6} {count / len(paths):6.1%}  {cause}")

    passing = [path for path in paths if outcomes[path] == PASSES]
    if args.timed:
        time_masks(probe, passing[:: max(len(passing) // args.timed, 1)])
    return int(counts[ADMITS] > 0)


if __name__ == "__main__":
    sys.exit(main())
