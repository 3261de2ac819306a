"""llama.cpp as a reference: its server, on a socket in a temporary folder."""

import contextlib
import functools
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agreement import CANDIDATES, Reference
from harness import skip
from tiny import TOKENS

START_SECONDS = 120


def program(name: str) -> Path:
    if "TANDEM_LLAMA_CPP" not in os.environ:
        skip("TANDEM_LLAMA_CPP is not set")
    return Path(os.environ["TANDEM_LLAMA_CPP"]) / name


def ask(address: str, path: str, body: object = None) -> Any:
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(START_SECONDS)
        connection.sock.connect(address)
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return json.load(connection.getresponse())


def wait_until_ready(server: subprocess.Popen[bytes], address: str, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if ask(address, "/health").get("status") == "ok":
                return
        time.sleep(0.02)
    raise AssertionError(f"llama-server did not start:\n{log.read_text(errors='replace')}")


def candidates(address: str, tokens: list[int]) -> dict[int, float]:
    # It lists nothing beside a token that is part of a character, so a letter is forced. What it
    # lists is from before the bias.
    request = {"n_predict": 1, "n_probs": CANDIDATES, "logit_bias": [[TOKENS.index("a"), 100]]}
    (position,) = ask(address, "/completion", {"prompt": tokens, **request})[
        "completion_probabilities"
    ]
    return {entry["id"]: entry["logprob"] for entry in position["top_logprobs"]}


@contextlib.contextmanager
def llama_cpp(model: Path) -> Iterator[Reference]:
    """On one CPU thread, with f32 keys and values."""
    command = [program("llama-server"), "--model", model, "--ctx-size", "256"]
    command += [
        "--device",
        "none",
        "--threads",
        "1",
        "--parallel",
        "1",
        "--flash-attn",
        "off",
        "-ctk",
        "f32",
        "-ctv",
        "f32",
    ]
    command += [
        "--offline",
        "--no-warmup",
        "--no-ui",
        "--fit",
        "off",
        "--swa-full",
        "--cache-ram",
        "0",
    ]
    with tempfile.TemporaryDirectory() as folder:
        address, log = f"{folder}/llama.sock", Path(folder) / "log"
        with log.open("wb") as output:
            server = subprocess.Popen([*command, "--host", address], stdout=output, stderr=output)
        try:
            wait_until_ready(server, address, log)
            after = functools.cache(lambda *tokens: candidates(address, list(tokens)))
            yield lambda prompt, tokens: [after(*prompt, *tokens[:n]) for n in range(len(tokens))]
        finally:
            server.kill()
            server.wait()
