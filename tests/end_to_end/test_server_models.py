"""Several models in one server: choosing one, loading, giving way and failing."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import CPU, STAND_IN, VULKAN, batch, refusal, skip, tandem
from serving import CHAT, COMPLETIONS, HELLO, PROMPT, Server, conforms, until
from tiny import Tiny

GREEDY = {"prompt": PROMPT, "max_tokens": 12, "temperature": 0, "ignore_eos": True}
ENDLESS = {"prompt": PROMPT, "max_tokens": 29000, "ignore_eos": True}
LONG = ["--context", 30000]  # a reply of that length outlasts any test


def text_of(server, model):
    reply = server.ask(COMPLETIONS, {**GREEDY, "model": model}).json()
    assert reply["model"] == model
    return reply["choices"][0]["text"]


def alone(model, *flags):
    return batch(model, [GREEDY], *(flags or ["--device", "cpu"]))[0][0]["text"]


def statuses(server):
    return server.ask("/health").json()["models"]


def loaded(server):
    return {name for name, status in statuses(server).items() if status == "loaded"}


def triplets(model):
    return [model, model, model, "--name", "a", "--name", "b", "--name", "c"]


@pytest.mark.parametrize("device", [CPU, VULKAN])
def test_a_request_chooses_its_model(babbler, tiny, device):
    expected = {"babbler": alone(babbler, *device), "tiny": alone(tiny, *device)}
    assert expected["babbler"] != expected["tiny"]
    with Server(babbler, tiny, *device) as server:
        assert statuses(server) == {"babbler": "unloaded", "tiny": "unloaded"}
        listed = conforms(server.ask("/v1/models").json(), "ListModelsResponse")["data"]
        assert [(m["id"], m["task"], m["max_model_len"]) for m in listed] == [
            ("babbler", "generate", 128),
            ("tiny", "generate", 256),
        ]
        assert server.ask("/tokenize", {"model": "tiny", "prompt": "a"}).json()["count"] == 3
        assert server.ask("/tokenizer_info?model=tiny").json()["model_max_length"] == 256
        assert loaded(server) == set()

        assert text_of(server, "tiny") == expected["tiny"]
        assert loaded(server) == {"tiny"}
        with ThreadPoolExecutor(6) as crowd:
            names = [*expected] * 3
            texts = crowd.map(lambda name: text_of(server, name), names)
            assert list(texts) == [expected[name] for name in names]
        assert server.metric('requests_total{model="tiny"}') == 4
        assert server.metric('first_token_seconds_count{model="babbler"}') == 3
        assert server.metric('model_loads_total{model="babbler"}') == 1


def test_a_request_for_no_known_model_is_refused(babbler, tiny):
    with Server(babbler, tiny) as server:
        unknown = server.ask(CHAT, {"model": "gpt-4o", "messages": HELLO}).error(404)
        assert (unknown["code"], unknown["param"]) == ("model_not_found", "model")
        assert "babbler, tiny" in unknown["message"]
        assert "babbler, tiny" in server.ask(COMPLETIONS, GREEDY).error(400)["message"]
        for name in (7, "tiny\0"):
            assert server.ask(COMPLETIONS, {**GREEDY, "model": name}).error(400)["param"] == "model"
        assert "not JSON" in server.ask(COMPLETIONS, b"{").error(400)["message"]
        message = server.ask("/v1/messages", {"model": "x", "messages": HELLO, "max_tokens": 1})
        assert json.loads(message.body)["error"]["type"] == "not_found_error"
        assert server.ask("/health?model=x").status == 404

        # A stranger's page that has pointed its own name here learns no names.
        stranger = {"Host": "other.example"}
        assert server.ask("/health", headers=stranger).json() == {"status": "ok"}
        assert server.ask("/health?model=tiny", headers=stranger).status == 403
        assert loaded(server) == set()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "two models would be named tiny"),
        (["--name", "a"], "give one for each"),
        (["--name", "a", "--name", "b", "--chat-template", "chatml"], "is for one model"),
        (["--name", "a", "--name", "b", "--trace", "-"], "--trace follows one load"),
    ],
)
def test_flags_that_cannot_hold_for_several(tiny, flags, words):
    args = ["serve", tiny, tiny, "--port", 0, *flags]
    assert words in refusal(*args, status=2, ignoring="warning:|listening")


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """It has 12 MiB of weights."""
    model = Tiny(hidden_size=256, intermediate_size=512, num_hidden_layers=7)
    return model.write_gguf(tmp_path_factory.mktemp("heavy") / "heavy.gguf")


def test_the_least_recently_used_gives_way(heavy, tmp_path):
    expected = alone(heavy)
    flags = ["--device-memory", "48M", "--stats", tmp_path / "stats.json"]
    with Server(*triplets(heavy), *flags) as server:
        for name, now in [("a", "a"), ("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc")]:
            assert text_of(server, name) == expected
            assert loaded(server) == set(now)
        assert server.metric('granted_peak_bytes{memory="host"}') <= 48 << 20
        assert server.metric('generated_tokens_total{model="b"}') == 24
        assert server.metric('kv_pages{model="a",pool="device"}') == 0
    stats = json.loads((tmp_path / "stats.json").read_text())["models"]
    assert {name: each["requests"] for name, each in stats.items()} == {"a": 2, "b": 2, "c": 1}


def test_a_busy_model_finishes_before_it_gives_way(babbler):
    def waiting(name):
        return server.metric(f'requests_waiting{{model="{name}"}}')

    flags = [*LONG, "--device-memory", "32M"]
    with Server(*triplets(babbler), *flags) as server, ThreadPoolExecutor(2) as crowd:
        with server.stream(COMPLETIONS, {**ENDLESS, "model": "a"}) as stream:
            next(stream)
            with server.send(COMPLETIONS, {**GREEDY, "model": "c"}):
                until(lambda: statuses(server)["c"] == "loading")
            until(lambda: statuses(server)["c"] == "unloaded", "the load to be given up")

            # A stream of requests for the one that is loaded cannot keep the other out.
            other = crowd.submit(text_of, server, "b")
            until(lambda: statuses(server) == {"a": "unloading", "b": "loading", "c": "unloaded"})
            with server.send(COMPLETIONS, {**GREEDY, "model": "b"}):
                until(lambda: waiting("b") == 2)
            until(lambda: waiting("b") == 1, "the client that left to be noticed")
            again = crowd.submit(text_of, server, "a")
            until(lambda: waiting("a") == 1)
            assert "error" not in next(stream)
        assert other.result() == again.result()
        loads = [server.metric(f'model_loads_total{{model="{name}"}}') for name in "abc"]
        assert loads == [2, 1, 0]


def test_a_signal_ends_requests_that_wait_for_a_load(babbler):
    flags = [*LONG, "--device-memory", "32M", "--drain-timeout", "10ms"]
    with (
        Server(*triplets(babbler), *flags) as server,
        ThreadPoolExecutor(1) as crowd,
        server.stream(COMPLETIONS, {**ENDLESS, "model": "a"}) as stream,
    ):
        next(stream)
        reply = crowd.submit(server.ask, COMPLETIONS, {**GREEDY, "model": "b"})
        until(lambda: statuses(server)["b"] == "loading")
        server.process.terminate()
        assert reply.result().error(503)["code"] == "shutting_down"
        server.process.wait(60)


def test_an_idle_model_is_freed_and_comes_back(heavy):
    with Server(heavy, "--idle-unload", "300ms") as server:
        server.wait_for("unloaded heavy")
        assert server.metric("model_loaded") == 0
        assert server.ask("/health").json() == {"status": "ok"}
        reply = server.ask(COMPLETIONS, {**GREEDY, "model": "any name"}).json()
        assert reply["choices"][0]["text"] == alone(heavy)
        until(lambda: server.log().count("unloaded heavy") == 2)
        assert (server.metric("model_loads_total"), server.metric("requests_total")) == (2, 1)


def test_each_model_finds_its_own_prompts_after_an_unload(heavy, babbler, tmp_path):
    def ask(name):
        body = {**GREEDY, "model": name, "prompt": list(range(3, 103))}
        reply = server.ask(COMPLETIONS, body).json()
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    flags = ["--prompt-cache", tmp_path / "prompts", "--idle-unload", "100ms"]
    with Server(heavy, babbler, *flags, env={"XDG_CACHE_HOME": str(tmp_path)}) as server:
        cold = {}
        for name in ("heavy", "babbler"):
            cold[name], cached = ask(name)
            assert cached == 0
            server.wait_for(f"unloaded {name}")
        assert ask("heavy") == (cold["heavy"], 96)
        assert ask("babbler")[0] == cold["babbler"]


def test_failed_models_leave_the_others_serving(babbler, tiny, heavy, tmp_path):
    damaged, fickle = tmp_path / "damaged.gguf", tmp_path / "fickle.gguf"
    damaged.write_bytes(tiny.read_bytes()[:100])
    shutil.copy(tiny, fickle)
    with Server(damaged, heavy, fickle, babbler, "--device-memory", "8M") as server:
        assert "going on without damaged" in server.log()
        assert "heavy: --device-memory allows 8.0 MiB" in server.log()
        fickle.write_bytes(b"")
        for name in ("damaged", "heavy", "fickle"):
            error = server.ask(COMPLETIONS, {**GREEDY, "model": name}).error(503)
            assert error["code"] == "model_failed"
            assert server.ask(f"/health?model={name}").status == 503
            assert server.metric(f'engine_failed{{model="{name}"}}') == 1
        assert text_of(server, "babbler") == alone(babbler)
        assert server.ask("/health?model=babbler").status == 200
        assert [*statuses(server).values()] == ["failed"] * 3 + ["loaded"]

        fickle.write_bytes(tiny.read_bytes())
        until(lambda: server.ask(COMPLETIONS, {**GREEDY, "model": "fickle"}).status == 200)
        assert statuses(server)["fickle"] == "loaded"


def test_a_server_whose_models_all_fail_exits(heavy, tmp_path):
    args = [heavy, tmp_path / "missing.gguf", "--device", "cpu", "--device-memory", "8M"]
    log = tandem("serve", *args, "--port", 0, status=1).stderr
    assert "missing.gguf" in log
    assert "heavy: --device-memory allows" in log


@pytest.mark.cuda
def test_a_model_whose_device_fails_is_loaded_again(babbler):
    flags = [*triplets(babbler), *LONG, "--device", "cuda", "--schedule", "device-only"]
    Server(*flags, env=STAND_IN).close()  # fills the caches
    env = {**STAND_IN, "STANDIN_FAIL_AT": "1500", "STANDIN_FAIL_WITH": "1"}  # which is not sticky
    with Server(*flags, env=env, status=1) as server:
        with server.stream(COMPLETIONS, {**ENDLESS, "model": "a"}) as stream:
            assert "error" in list(stream)[-1]
        assert statuses(server) == {"a": "failed", "b": "unloaded", "c": "unloaded"}
        expected = text_of(server, "b")
        until(lambda: server.ask(COMPLETIONS, {**GREEDY, "model": "a"}).status == 200)
        assert text_of(server, "a") == expected


@pytest.mark.slow
def test_prometheus_takes_the_metrics_of_several(tiny):
    if not shutil.which("promtool"):
        skip("promtool is not installed")
    with Server(tiny, tiny, "--name", 'a "b" \\', "--name", "c") as server:
        text_of(server, "c")
        metrics = server.ask("/metrics").body
    assert rb'tandem_model_loaded{model="a \"b\" \\"} 0' in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
