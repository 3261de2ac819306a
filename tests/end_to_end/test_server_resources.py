"""When memory, threads, descriptors or the log run out, the server refuses and lives."""

import collections
import contextlib
import fcntl
import os
import random
import re
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import IS_SANITIZED, TANDEM
from serving import CHAT, COMPLETIONS, HELLO, PROMPT, Address, Server, until

SHORT = {"prompt": PROMPT, "max_tokens": 2}
CHATS = ["--chat-template", "chatml", "--context", 32768]
measures_memory = pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer has its own memory")


def status_bytes(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])


def one_of(words, **fields):
    schema = {"name": "word", "schema": {"enum": words}}
    response_format = {"type": "json_schema", "json_schema": schema}
    return {"messages": HELLO, "max_tokens": 20, "response_format": response_format, **fields}


def heavy_request(seed):
    """Each kind takes memory in another place."""
    rng = random.Random(seed)
    words = [f"{rng.getrandbits(40):x}" for _ in range(10000)]
    return [
        (CHAT, one_of(words, n=8)),
        (COMPLETIONS, {"prompt": [[300] * 40] * 2, "n": 128, "max_tokens": 30, "logprobs": 5}),
        (COMPLETIONS, {"prompt": rng.choices(range(300, 500), k=1500), "max_tokens": 50, "n": 4}),
        ("/tokenize", {"prompt": "a" * rng.choice([300_000, 1_500_000, 7_000_000])}),
        (CHAT, {"messages": HELLO, "max_tokens": 1, "metadata": {"x": [{}] * 100_000}}),
        (COMPLETIONS, SHORT),
    ][seed % 6]


def statuses_under_load(server, count=72):
    def ask(seed):
        assert server.ask("/health").status == 200
        return server.ask(*heavy_request(seed)).status

    with ThreadPoolExecutor(36) as crowd:
        statuses = collections.Counter(crowd.map(ask, range(count)))
    assert statuses.keys() <= {200, 413, 429, 503}
    assert statuses[200] > 0
    until(lambda: server.ask(COMPLETIONS, SHORT).status == 200)
    return statuses


@measures_memory
def test_many_choices_share_one_grammar(babbler):
    words = [f"word number {i}" for i in range(10000)]
    with Server(babbler, *CHATS, "--host-memory", "256M") as server:
        before = status_bytes(server, "VmRSS")
        choices = server.ask(CHAT, one_of(words, n=128)).json()["choices"]
        assert len(choices) == 128
        assert {choice["message"]["content"].strip('"') for choice in choices} <= set(words)
        assert status_bytes(server, "VmHWM") - before < 64 << 20


@measures_memory
def test_a_mixed_load_stays_within_the_budget(babbler):
    with Server(babbler, *CHATS, "--host-memory", "128M") as server:
        assert statuses_under_load(server).keys() > {200}
        assert status_bytes(server, "VmHWM") <= 128 << 20


@measures_memory
def test_a_mixed_load_under_an_address_space_limit(babbler):
    with Server(babbler, *CHATS, wrapper=["prlimit", f"--as={500 << 20}"]) as server:
        assert statuses_under_load(server).keys() > {200}


@measures_memory
def test_a_stream_that_nobody_reads_ends_with_a_fault(babbler):
    body = {"prompt": PROMPT, "n": 64, "max_tokens": 900, "logprobs": 5, "ignore_eos": True}
    with (
        Server(babbler, *CHATS, "--host-memory", "48M") as server,
        server.stream(COMPLETIONS, body) as stream,
    ):
        until(lambda: server.metric("generated_tokens_total"))
        server.wait_until_idle()
        assert server.ask(COMPLETIONS, SHORT).status == 200
        assert collections.deque(stream, 1)[0]["error"]["code"] == "reply_too_large"


def test_a_reply_that_can_never_fit_is_not_to_be_tried_again(babbler):
    body = {"prompt": "a", "logprobs": 5, "max_tokens": 100, "n": 20, "ignore_eos": True}
    with Server(babbler, "--host-memory", "48M") as server:
        assert server.ask(COMPLETIONS, body).error(413)["code"] == "reply_too_large"
        assert server.ask(COMPLETIONS, SHORT).status == 200


def test_each_reply_is_charged_for_its_stop_texts(babbler):
    """256 copies take 75 MiB."""
    body = {"prompt": "a", "max_tokens": 1, "stop": [f"{i:0300}" for i in range(1024)]}
    with Server(babbler, "--host-memory", "128M") as server:
        assert server.ask(COMPLETIONS, {**body, "n": 256}).error(413)
        assert server.ask(COMPLETIONS, body).status == 200


@contextlib.contextmanager
def idle_connections(server, count):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(server.connect())
        yield


def assert_refuses_and_recovers(server, connections):
    with idle_connections(server, connections):
        reply = server.ask(COMPLETIONS, SHORT)
        assert (reply.error(503)["code"], reply.headers["Retry-After"]) == (
            "too_many_connections",
            "1",
        )
        assert server.ask("/health").status == 200
        until(lambda: server.ask(COMPLETIONS, SHORT).status == 200, "an idle one to make way")


@measures_memory
def test_threads_that_cannot_be_started(babbler):
    """The limit falls after the server has looked at it, and leaves room for a few stacks."""
    with Server(babbler) as server:
        assert server.ask(COMPLETIONS, SHORT).status == 200
        limit = status_bytes(server, "VmSize") + (19 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
        with idle_connections(server, 30):
            assert server.ask(COMPLETIONS, SHORT).error(503)["code"] == "too_many_connections"
            assert server.ask("/health").status == 200
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        until(lambda: server.ask(COMPLETIONS, SHORT).status == 200)


def test_few_descriptors(babbler):
    with Server(babbler, wrapper=["prlimit", "--nofile=64"]) as server:
        assert "allow 24 connections" in server.log()
        with server.connect() as upload:
            body = b'{"prompt": "a", "max_tokens": 1}'
            head = f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
            upload.sendall(head.encode())
            assert_refuses_and_recovers(server, 26)
            upload.sendall(body)  # the oldest connection, but not an idle one
            assert upload.recv(100).startswith(b"HTTP/1.1 200")


def test_a_log_that_nobody_reads(babbler):
    command = [TANDEM, "serve", babbler, "--device", "cpu", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            line = next(line for line in process.stderr if b"serving" in line)
            server = Address(int(re.search(rb":(\d+)/v1", line)[1]))
            with contextlib.closing(server.client()) as client:
                for _ in range(150):  # on one connection, whose thread writes each line
                    client.completions.create(model="m", **SHORT)
            os.read(process.stderr.fileno(), 4096)
            assert server.ask(COMPLETIONS, SHORT).status == 200
            assert b"lines were dropped" in process.stderr.readline()
        finally:
            process.kill()
