"""Two replicas behind HAProxy, with the configuration that is shipped."""

import contextlib
import http.client
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, skip
from serving import CHAT, COMPLETIONS, PROMPT, Address, Server, story, until

pytestmark = pytest.mark.slow

GREEDY = {"prompt": PROMPT, "temperature": 0, "max_tokens": 30}
ENDLESS = {"prompt": PROMPT, "max_tokens": 60000, "ignore_eos": True}


@pytest.fixture
def cluster(stories, tmp_path):
    if not shutil.which("haproxy"):
        skip("haproxy is not installed")
    flags = ["--context", 65536, "--threads", 1, "--chat-template", "chatml", "--name"]
    with (
        Server(stories, *flags, "a") as a,
        Server(stories, *flags, "b") as b,
        socket.create_server(("127.0.0.1", 0)) as door,
    ):
        config = (ROOT / "packaging" / "haproxy.cfg").read_text()
        config = config.replace("127.0.0.1:8000", f"fd@{door.fileno()}")
        config = config.replace(":8081", f":{a.port}").replace(":8082", f":{b.port}")
        (tmp_path / "haproxy.cfg").write_text(config)
        with subprocess.Popen(
            ["haproxy", "-f", tmp_path / "haproxy.cfg"], pass_fds=[door.fileno()]
        ) as proxy:
            yield Address(door.getsockname()[1]), {"a": a, "b": b}
            proxy.terminate()


@pytest.mark.parametrize("known_by", ["header", "prompt_cache_key", "user", "opening", "system"])
def test_a_conversation_stays_with_its_cache(cluster, known_by):
    proxy, _ = cluster
    homes = set()
    for number in range(16):
        key = f"conversation {number}"
        messages = [{"role": "system", "content": "Tell."}] * (known_by == "system")
        messages.append(
            {"role": "user", "content": f"{PROMPT} {key * (known_by in ('opening', 'system'))}"}
        )
        fields = {known_by: key} if known_by in ("prompt_cache_key", "user") else {}
        headers = {"X-Conversation-Id": key} if known_by == "header" else {}
        replies = []
        for _ in range(3):
            replies.append(
                proxy.ask(CHAT, {"messages": messages, "max_tokens": 8, **fields}, headers).json()
            )
            messages += [replies[-1]["choices"][0]["message"], {"role": "user", "content": "More"}]
        assert len({reply["model"] for reply in replies}) == 1
        assert replies[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] >= 16
        homes.add(replies[0]["model"])
    assert homes == {"a", "b"}


def test_killing_one_fails_only_its_streams(cluster):
    proxy, replicas = cluster
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(4) as crowd:
        streams = [
            stack.enter_context(proxy.stream(COMPLETIONS, ENDLESS | {"user": f"user {i}"}))
            for i in range(8)
        ]
        homes = [next(stream)["model"] for stream in streams]
        assert set(homes) == {"a", "b"}
        replies = crowd.map(lambda i: proxy.ask(COMPLETIONS, GREEDY | {"user": str(i)}), range(200))
        next(replies)
        replicas["a"].process.kill()
        replicas["a"].status = -9
        for reply in replies:
            assert story().startswith(reply.json()["choices"][0]["text"])
        for stream in (stream for stream, home in zip(streams, homes, strict=True) if home == "a"):
            with contextlib.suppress(http.client.IncompleteRead):
                assert None not in stream  # it ends without [DONE]
        assert replicas["b"].metric("requests_running") == homes.count("b")
    replicas["b"].wait_until_idle()


def test_draining_one_fails_nothing(cluster):
    proxy, replicas = cluster
    with replicas["a"].stream(COMPLETIONS, ENDLESS):
        replicas["a"].process.terminate()
        replicas["a"].wait_for("finishing")
        assert {
            proxy.ask(COMPLETIONS, GREEDY | {"user": str(i)}).json()["model"] for i in range(20)
        } == {"b"}
    until(lambda: replicas["a"].process.poll() == 0)
