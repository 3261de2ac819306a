"""Running requests with a drafter whose every draft is verified (tests/support/draft_probe.h)."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from agreement import F32_TOLERANCE
from harness import BUILD, CUDA_DRIVER, FINDINGS

Run = dict[str, Any]
Waves = list[list[dict[str, Any]]]


def prompt(length: int, seed: int = 0) -> list[int]:
    """Prompts with one seed start alike."""
    return np.random.default_rng(seed).integers(3, 262, 400)[:length].tolist()


def run_drafts(model: Path, waves: Waves, draft: object, device: str = "cpu", **more: Any) -> Run:
    job = {"model": str(model), "waves": waves, "draft": str(draft), "device": device, **more}
    done = subprocess.run(
        [BUILD / "tests" / "probe", "drafts"],
        input=json.dumps(job),
        capture_output=True,
        text=True,
        env={**os.environ, **(CUDA_DRIVER if "cuda" in (device + str(more)) else {})},
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not FINDINGS.search(done.stdout + done.stderr), done.stdout + done.stderr
    return dict(json.loads(done.stdout))


def assert_same_replies(run: Run, plain: Run, *, exactly: bool = True) -> None:
    """A reply that is cancelled may end anywhere after that."""
    for reply, wanted in zip(run["replies"], plain["replies"], strict=True):
        end = reply["cancel_after"] or None
        assert reply["tokens"][:end] == wanted["tokens"][:end]
        error = np.abs(np.subtract(reply["logprobs"][:end], wanted["logprobs"][:end]))
        assert error.max() == 0 if exactly else error.mean() < F32_TOLERANCE
