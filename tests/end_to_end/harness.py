"""Running the built programs, and finding what the tests need."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TANDEM_BUILD", ROOT / "build" / "check"))
TANDEM = BUILD / "tandem"
IS_SANITIZED = bool(re.search(r"TANDEM_SANITIZE:\w+=\w", (BUILD / "CMakeCache.txt").read_text()))

# The validation layer and the sanitizers report in text.
FINDINGS = re.compile(r"Validation (Error|Warning|Performance)|VUID-|SYNC-HAZARD|Sanitizer")

# A command that names CUDA gets the stand-in driver, unless a card is asked for.
STAND_IN = {"LD_LIBRARY_PATH": str(BUILD / "tests" / "cuda")}
CUDA_DRIVER = {} if os.environ.get("TANDEM_TEST_CUDA_CARD") else STAND_IN

# Above this level, inputs are rounded where they meet BF16 weights.
F32_INPUTS = {"TANDEM_MAX_CPU_LEVEL": "AVX-512-VNNI"} if platform.machine() == "x86_64" else {}

# Every command that uses Vulkan gets the harsh layer.
os.environ["XDG_CONFIG_DIRS"] = f"{BUILD / 'tests'}:/etc/xdg"

CPU = pytest.param(["--device", "cpu"], id="cpu")
GPUS = ["vulkan", "opencl", "cuda"]
VULKAN, OPENCL, CUDA = (
    pytest.param(["--device", gpu], id=gpu, marks=getattr(pytest.mark, gpu)) for gpu in GPUS
)


def split(tokens, gpu="vulkan"):
    flags = ["--device", gpu, "--schedule", "split", "--device-kv-tokens", tokens]
    return pytest.param(flags, id=f"split-{gpu}", marks=getattr(pytest.mark, gpu))


def skip(why):
    if os.environ.get("TANDEM_TEST_STRICT"):
        pytest.fail(f"would skip: {why}")
    pytest.skip(why)


def data(name):
    if "TANDEM_TEST_DATA" not in os.environ:
        skip("TANDEM_TEST_DATA is not set")
    return Path(os.environ["TANDEM_TEST_DATA"]) / name


def tandem(*args, stdin=b"", status=0, env=None, wrapper=(), timeout=1200):
    names_cuda = any(re.search(r"(^|,)cuda(:\d+)?(,|$)", str(arg)) for arg in args)
    done = subprocess.run(
        [*map(str, (*wrapper, TANDEM, *args))],
        input=stdin,
        capture_output=True,
        env={**os.environ, **(CUDA_DRIVER if names_cuda else {}), **(env or {})},
        timeout=timeout,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
    assert not FINDINGS.search(done.stdout + done.stderr), done.stdout + done.stderr
    assert status is None or done.returncode == status, done.stderr
    return done


def jsonl(items):
    return "".join(json.dumps(item) + "\n" for item in items).encode()


def parse(text):
    return [json.loads(line) for line in text.split("\n") if line]


def batch(model, requests, *flags, **options):
    """The results of a batch, and its statistics."""
    args = ["run", model, "--input", "-", "--stats", "-", *flags]
    *results, stats = parse(tandem(*args, stdin=jsonl(requests), **options).stdout)
    assert [result["index"] for result in results] == list(range(len(requests)))
    return results, stats


def refusal(*args, status=1, ignoring="warning:", **options):
    """The one message of a command that must fail without output."""
    done = tandem(*args, status=status, **options)
    lines = [line for line in done.stderr.splitlines() if not re.search(ignoring, line)]
    assert done.stdout == ""
    assert len(lines) == 1, done.stderr
    return lines[0]


def probe(*args, stdin=b""):
    command = [BUILD / "tests" / "probe", *args]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def token_ids(model, inputs):
    lines = probe("tokenize", model, stdin=jsonl(inputs)).decode().splitlines()
    assert len(lines) == len(inputs)
    return [[int(word) for word in line.split()] for line in lines]
