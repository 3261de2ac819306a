"""The server under crowds, clients that leave or stall, signals and a lost device."""

import contextlib
import functools
import json
import os
import random
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import CPU, IS_SANITIZED, STAND_IN, skip, split, tandem
from serving import COMPLETIONS, PROMPT, Server, story, until

GREEDY = {"prompt": PROMPT, "temperature": 0}
LONG = ["--context", 65536]
ENDLESS = {"prompt": PROMPT, "max_tokens": 60000, "ignore_eos": True}


@functools.cache
def greedy_text(model):
    """From the command, with nothing else going on."""
    flags = ["--max-tokens", 150, "--context", 512, "--device", "cpu"]
    return tandem("run", model, "-p", PROMPT, *flags).stdout.removesuffix("\n")


def streamed_text(server, body):
    return "".join(chunk["choices"][0]["text"] for chunk in server.chunks(COMPLETIONS, body))


@pytest.mark.parametrize("device", [CPU, split(64)])
def test_256_streams_on_a_small_pool(stories, device):
    """The pools hold five of them. Each starts at its own place in the published story."""
    words = (PROMPT + story()).split(" ")
    prompts = [" ".join(words[: 4 + i % 8]) for i in range(256)]
    pools = ["--device-kv-tokens", 1024] if "cpu" in device else ["--host-kv-tokens", 96]
    length = 180 if "cpu" in device else 14  # a software GPU is slow
    bodies = [{**GREEDY, "prompt": prompt, "max_tokens": length} for prompt in prompts]
    with (
        Server(stories, "--context", 512, *device, *pools) as server,
        contextlib.ExitStack() as stack,
    ):
        with ThreadPoolExecutor(256) as crowd:
            streams = list(
                crowd.map(
                    lambda body: stack.enter_context(server.stream(COMPLETIONS, body)), bodies
                )
            )
        for prompt, (*chunks, done) in zip(prompts, streams, strict=True):
            text = prompt + "".join(chunk["choices"][0]["text"] for chunk in chunks)
            assert ((PROMPT + story()).startswith(text), len(chunks), done) == (True, length, None)
        server.wait_until_idle()
        assert server.metric("preemptions_total") + server.metric("host_attention_ratio") > 0


def test_four_long_replies_share_a_pool_for_one(babbler):
    with Server(babbler, "--context", 1024, "--device-kv-tokens", 1024) as server:
        body = {"prompt": ["a", "b", "c", "d"], "max_tokens": 600, "ignore_eos": True, "seed": 1}
        together = [choice["text"] for choice in server.ask(COMPLETIONS, body).json()["choices"]]
        assert server.metric("preemptions_total") > 0
        assert together == [streamed_text(server, body | {"prompt": p}) for p in body["prompt"]]


def leave_early(server, seed):
    rng = random.Random(seed)
    prompt = [rng.randrange(3, 500) for _ in range(rng.choice([2, 40, 400]))]
    body = {
        "prompt": prompt,
        "max_tokens": rng.choice([3, 60, 400]),
        "ignore_eos": True,
        "n": rng.choice([1, 1, 3]),
    }
    body |= {"stream": rng.random() < 0.6, "logprobs": rng.choice([None, 2])}
    text = json.dumps(body).encode()
    request = b"POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (
        COMPLETIONS.encode(),
        len(text),
        text,
    )
    with server.connect() as link:
        link.sendall(request[: rng.randrange(len(request))] if seed % 10 == 0 else request)
        link.settimeout(rng.choice([0.001, 0.02, 0.1]))
        with contextlib.suppress(TimeoutError):
            for _ in range(rng.choice([0, 1, 5, 50])):
                link.recv(4096)


@pytest.mark.parametrize("device", [CPU, split(512)])
def test_1000_clients_that_leave_at_random(stories, device):
    pools = ["--device-kv-tokens", 2048] if "cpu" in device else ["--host-kv-tokens", 1536]
    with (
        Server(stories, "--context", 1024, *device, *pools) as server,
        ThreadPoolExecutor(16) as crowd,
    ):
        sizes = []
        for seeds in (range(1000, 2000), range(1000)):
            list(crowd.map(lambda seed: leave_early(server, seed), seeds))
            until(lambda: server.metric("connections") == 1)
            server.wait_until_idle()
            sizes.append(server.resident_bytes())
        if "cpu" in device and not IS_SANITIZED:  # a software GPU keeps what it compiles
            assert sizes[1] - sizes[0] < 4 << 20
        assert streamed_text(server, GREEDY | {"max_tokens": 200}).startswith(story())


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_from_the_queue_the_prompt_and_the_reply(babbler, stream):
    def count(name, value):
        until(lambda: server.metric(f"requests_{name}") == value, name)

    with Server(babbler, *LONG, "--max-running", 1, "--threads", 1) as server:
        with server.send(COMPLETIONS, ENDLESS | {"stream": stream}):
            until(lambda: server.metric("generated_tokens_total") > 0)
            with server.send(COMPLETIONS, ENDLESS | {"stream": stream}):
                count("waiting", 1)
            count("waiting", 0)
        server.wait_until_idle()
        generated = server.metric("generated_tokens_total")
        assert generated < ENDLESS["max_tokens"]
        with server.send(COMPLETIONS, {"prompt": [7] * 65000, "stream": stream}):
            count("running", 1)
        server.wait_until_idle()
        assert server.metric("generated_tokens_total") == generated


@pytest.mark.parametrize("limit", [["--max-queue", 1], ["--max-connections", 2]])
def test_a_full_server_says_when_to_come_back(babbler, limit):
    with Server(babbler, *LONG, "--max-running", 1, *limit) as server:
        with server.stream(COMPLETIONS, ENDLESS) as first:
            next(first)
            with server.stream(COMPLETIONS, ENDLESS):
                reply = server.ask(COMPLETIONS, GREEDY)
                assert (reply.error(429)["type"], reply.headers["Retry-After"]) == (
                    "rate_limit_error",
                    "1",
                )
                assert server.ask("/health").status == 200
        until(lambda: server.ask(COMPLETIONS, GREEDY).status == 200)


HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\n"
STALLS = [b"", HEAD, HEAD + b"Content-Length: 900000\r\n\r\n{" + b" " * 800000]


def is_closed(link):
    with contextlib.suppress(ConnectionError):
        return link.recv(1) == b""
    return True


def test_idle_connections_starve_nobody(babbler):
    flags = [*LONG, "--max-connections", 100, "--max-body", "1M", "--threads", 1]
    with Server(babbler, *flags) as server, contextlib.ExitStack() as stack:
        stream = stack.enter_context(server.stream(COMPLETIONS, ENDLESS))
        idle = [stack.enter_context(server.connect()) for _ in range(3)]
        for i in range(600):
            stack.enter_context(server.connect()).sendall(STALLS[i % 3])
            if i % 100 == 99:
                assert greedy_text(babbler).startswith(streamed_text(server, GREEDY))
        assert all(map(is_closed, idle))
        assert IS_SANITIZED or server.resident_bytes() < 120 << 20
        assert "choices" in next(stream)
        assert server.metric("requests_running") == 1


def test_only_the_clients_turn_is_timed(babbler):
    with Server(babbler, *LONG, "--idle-timeout", "500ms", "--max-running", 1) as server:
        with server.send(COMPLETIONS, ENDLESS) as blocker:
            until(lambda: server.metric("requests_running"))
            with server.send(COMPLETIONS, GREEDY) as queued:
                for stall in STALLS:
                    with server.connect() as link:
                        link.sendall(stall)
                        assert is_closed(link)
                blocker.close()
                assert queued.getresponse().status == 200
        with server.send(COMPLETIONS, ENDLESS | {"stream": True, "logprobs": 5}):  # and never reads
            server.wait_for(r"499 .* [1-9]\d\d+ generated\n(.*\n)*.*499 .* [1-9]\d\d+ generated")
            server.wait_until_idle()


def test_sigterm_lets_replies_end(babbler, tmp_path):
    flags = [*LONG, "--max-running", 1, "--stats", tmp_path / "stats.json"]
    with Server(babbler, *flags) as server, contextlib.ExitStack() as blocker, server.connect():
        next(blocker.enter_context(server.stream(COMPLETIONS, ENDLESS)))
        with server.stream(COMPLETIONS, GREEDY | {"max_tokens": 200}) as queued:
            server.process.terminate()
            server.wait_for("finishing")
            assert server.ask("/health").error(503)["code"] == "shutting_down"
            assert server.ask(COMPLETIONS, GREEDY).error(503)["code"] == "shutting_down"
            blocker.close()
            *chunks, done = queued
        assert (
            "".join(c["choices"][0]["text"] for c in chunks).startswith(greedy_text(babbler)),
            done,
        ) == (
            True,
            None,
        )
        server.process.wait(60)
    assert json.loads((tmp_path / "stats.json").read_text())["requests"] == 2


@pytest.mark.parametrize("flags", [["--drain-timeout", "100ms"], []])
def test_a_drain_that_is_cut_short_says_so(babbler, flags):
    with Server(babbler, *LONG, *flags) as server, server.stream(COMPLETIONS, ENDLESS) as stream:
        server.process.terminate()
        server.wait_for("finishing")
        if not flags:
            server.process.send_signal(signal.SIGINT)
        assert list(stream)[-1]["error"]["code"] == "shutting_down"
        server.process.wait(60)


def test_health_fails_while_loading(babbler, tmp_path):
    os.mkfifo(tmp_path / "template")
    with Server(babbler, "--chat-template", tmp_path / "template", waits=False) as server:
        for path, body in [("/health", None), ("/metrics", None), (COMPLETIONS, GREEDY)]:
            assert server.ask(path, body).error(503)["code"] == "loading"
        (tmp_path / "template").write_text("{{ messages }}")
        until(lambda: server.ask("/health").status == 200)


@pytest.mark.cuda
def test_a_lost_device_fails_requests_and_health(babbler):
    flags = [*LONG, "--device", "cuda", "--schedule", "device-only"]
    Server(babbler, *flags, env=STAND_IN).close()  # fills the caches
    env = {**STAND_IN, "STANDIN_FAIL_AT": "1500", "STANDIN_FAIL_WITH": "700"}
    with Server(babbler, *flags, env=env, status=1) as server:
        assert server.ask("/health").status == 200
        with server.stream(COMPLETIONS, ENDLESS) as stream:
            assert "lost" in list(stream)[-1]["error"]["message"]
        for path, body in [("/health", None), (COMPLETIONS, GREEDY)]:
            assert server.ask(path, body).error(503)["code"] == "engine_failed"
        assert server.metric("engine_failed") == 1
        server.wait_for("a device has failed")


@pytest.mark.vulkan
def test_host_ram_keeps_idle_conversations(babbler):
    def cached(first):
        reply = server.ask(COMPLETIONS, {"prompt": [first, *range(100, 260)], "max_tokens": 1})
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    flags = ["--device", "vulkan", "--device-kv-tokens", 256, "--host-kv-tokens", 2048]
    with Server(babbler, "--context", 256, *flags) as server:
        assert [cached(first) for first in [*range(10, 16)] * 2] == [0] * 6 + [160] * 6
        assert server.metric('kv_pages_cached{pool="host"}') >= 40


@pytest.mark.slow
def test_metrics(babbler):
    if not shutil.which("promtool"):
        skip("promtool is not installed")
    with Server(babbler, "--device-kv-tokens", 1600) as server:
        server.ask(COMPLETIONS, GREEDY | {"max_tokens": 40, "n": 2}).json()
        server.ask(COMPLETIONS, {}).error(400)
        subprocess.run(
            ["promtool", "check", "metrics"], input=server.ask("/metrics").body, check=True
        )
        wanted = {
            "requests_total": 2,
            "generated_tokens_total": 80,
            "first_token_seconds_count": 2,
            'token_gap_seconds_bucket{le="+Inf"}': 78,
            'http_responses_total{code="400"}': 1,
            'kv_pages{pool="device"}': 100,
        }
        assert {name: server.metric(name) for name in wanted} == wanted
