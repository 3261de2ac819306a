"""The agents' routes under bad input, crowds, clients that leave, and a shutdown."""

import contextlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from agent_model import FULL_BODIES, FUNCTION, MESSAGES, RESPONSES, TEXT, check_event, named_events
from harness import IS_SANITIZED
from serving import CHAT, HELLO, TOOLS_TEMPLATE, Server, fields_of, places, until

BASE = {RESPONSES: {"input": HELLO}, MESSAGES: {"messages": HELLO}}
ENDLESS = {"max_tokens": 60000, "ignore_eos": True}
FLAGS = ["--chat-template", TOOLS_TEMPLATE, "--context", 65536]
both = pytest.mark.parametrize("path", BASE)


@pytest.fixture(scope="module")
def server(babbler):
    with Server(babbler, *FLAGS, "--max-body", "2M") as running:
        yield running
        running.wait_until_idle()


def refusal(reply, path, status=400):
    """The message of an error in the route's own shape."""
    if path == RESPONSES:
        return reply.error(status)["message"]
    assert reply.status == status, reply.body
    return anthropic.types.ErrorResponse.model_validate_json(reply.body).error.message


ODD = [True, -1e9, 1e300, 0.5, 2**53, "", "x\0", [], [None], [[[]]], {}, {"x": {}}]


@both
def test_each_field_of_the_specification_with_odd_values(server, path):
    if path == RESPONSES:
        fields = fields_of({"$ref": "CreateResponse"})
    else:
        fields = anthropic.types.message_create_params.MessageCreateParamsStreaming.__annotations__
    for field in fields:
        for value in ODD:
            reply = server.ask(path, BASE[path] | {"max_tokens": 1, field: value})
            if reply.status != 200:
                assert refusal(reply, path).startswith(field), value


@both
def test_no_value_at_any_depth_gives_a_server_error(server, path):
    assert server.ask(path, FULL_BODIES[path] | {"max_tokens": 1}).status == 200
    for *route, last in places(FULL_BODIES[path]):
        for value in [None, True, -1, "x\0", [], [None], {}]:
            body = holder = json.loads(json.dumps(FULL_BODIES[path]))
            for key in route:
                holder = holder[key]
            holder[last] = value
            reply = server.ask(path, body | {"max_tokens": 1})
            assert reply.status == 200 or refusal(reply, path), body


def user(block):
    return [{"role": "user", "content": [block]}]


IMPOSSIBLE = {"type": "object", "properties": {"a": {"pattern": r"(a)\1"}}, "required": ["a"]}


@pytest.mark.parametrize(
    ("path", "change", "param"),
    [
        (RESPONSES, {"input": []}, "input"),
        (RESPONSES, {"input": [{"role": "robot", "content": ""}]}, "input[0].role"),
        (RESPONSES, {"input": user({"type": "input_image"})}, "input[0].content[0].type"),
        (RESPONSES, {"input": user({"type": "input_text"})}, "input[0].content[0].text"),
        (RESPONSES, {"input": [{"type": "compaction"}]}, "input[0].type"),
        (RESPONSES, {"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        (RESPONSES, {"previous_response_id": "resp_" + "0" * 32}, "previous_response_id"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"conversation": "conv_1"}, "conversation"),
        (RESPONSES, {"tools": [FUNCTION, FUNCTION]}, "tools[1].name"),
        (RESPONSES, {"tools": [{"type": "function", "function": {}}]}, "tools[0].function"),
        (
            RESPONSES,
            {"tools": [{"type": "namespace", "name": "n" * 257, "tools": []}]},
            "tools[0].name",
        ),
        (RESPONSES, {"tools": [FUNCTION | {"parameters": IMPOSSIBLE}]}, "tools[0].parameters"),
        (RESPONSES, {"tool_choice": {"type": "function", "name": "g"}}, "tool_choice"),
        (RESPONSES, {"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        (MESSAGES, {"messages": []}, "messages"),
        (MESSAGES, {"messages": [{"role": "tool", "content": ""}]}, "messages[0].role"),
        (MESSAGES, {"messages": user({"type": "image"})}, "messages[0].content[0].type"),
        (
            MESSAGES,
            {"messages": user({"type": "tool_result"})},
            "messages[0].content[0].tool_use_id",
        ),
        (MESSAGES, {"system": [{"type": "image"}]}, "system[0].type"),
        (MESSAGES, {"stop_sequences": [""]}, "stop_sequences"),
        (MESSAGES, {"tools": [{"name": "f"}]}, "tools[0].input_schema"),
        (MESSAGES, {"tool_choice": {"type": "any"}}, "tool_choice"),
        (
            MESSAGES,
            {"output_config": {"format": {"type": "json_schema", "schema": IMPOSSIBLE}}},
            "output_config.format.schema",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("stream", [False, True])
def test_the_field_is_named(server, path, change, param, stream):
    reply = server.ask(path, BASE[path] | change | {"stream": stream, "max_tokens": 1})
    assert refusal(reply, path).startswith(param)


@both
@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        (b"", 400, "not JSON"),
        (b'{"system": "\xff"}', 400, "UTF-8"),
        (b"[" * 100000, 400, "nests"),
        (None, 405, "takes POST"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bodies(server, path, body, status, says):
    assert says in refusal(server.ask(path, body), path, status)


def test_a_body_that_is_too_large(server):
    for path, key in [(RESPONSES, "code"), (MESSAGES, "type")]:
        reply = server.ask(path, b" " * (3 << 20))
        assert (reply.status, json.loads(reply.body)["error"][key]) == (413, "request_too_large")


def test_128_streams_say_what_each_says_alone(server):
    def streamed(number):
        path, key = [(RESPONSES, "input"), (MESSAGES, "messages")][number % 2]
        body = {key: user(TEXT | {"text": str(number % 16)}), "temperature": 0, "max_tokens": 30}
        deltas = [event["delta"] for event in named_events(server, path, body) if "delta" in event]
        return "".join(d if isinstance(d, str) else d.get("text", "") for d in deltas)

    def alone(number):
        body = {"messages": user(TEXT | {"text": str(number)}), "temperature": 0, "max_tokens": 30}
        return server.ask(CHAT, body).json()["choices"][0]["message"]["content"]

    with ThreadPoolExecutor(128) as crowd:
        assert list(crowd.map(streamed, range(128))) == list(map(alone, range(16))) * 8


def leave_early(server, seed):
    rng = random.Random(seed)
    path = rng.choice(list(FULL_BODIES))
    fields = {"max_tokens": rng.choice([3, 400]), "stream": rng.random() < 0.6}
    text = json.dumps(rng.choice([BASE, FULL_BODIES])[path] | fields).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n"
    request = head.encode() + text
    with server.connect() as link:
        link.sendall(request[: rng.randrange(len(request))] if seed % 10 == 0 else request)
        link.settimeout(rng.choice([0.001, 0.02]))
        with contextlib.suppress(TimeoutError):
            for _ in range(rng.choice([0, 1, 5, 50])):
                link.recv(4096)


def test_clients_that_leave_at_random(babbler):
    flags = [*FLAGS, "--context", 1024, "--device-kv-tokens", 4096, "--response-store", "64K"]
    with Server(babbler, *flags) as server, ThreadPoolExecutor(16) as crowd:
        sizes = []
        for seeds in (range(300, 600), range(300)):
            list(crowd.map(lambda seed: leave_early(server, seed), seeds))
            until(lambda: server.metric("connections") == 1)
            server.wait_until_idle()
            sizes.append(server.resident_bytes())
        assert IS_SANITIZED or sizes[1] - sizes[0] < 4 << 20
        assert server.metric('http_responses_total{code="200"}') > 200


@both
def test_a_full_queue_and_a_client_that_leaves_it(babbler, path):
    body = BASE[path] | ENDLESS
    with Server(babbler, *FLAGS, "--max-running", 1, "--max-queue", 1, "--threads", 1) as server:
        with server.stream(path, body) as first:
            next(first)
            with server.send(path, body):
                until(lambda: server.metric("requests_waiting") == 1)
                reply = server.ask(path, body)
                assert json.loads(reply.body)["error"]["type"] == "rate_limit_error"
                assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
            until(lambda: server.metric("requests_waiting") == 0)
        server.wait_until_idle()
        assert server.metric("generated_tokens_total") < ENDLESS["max_tokens"]


def test_a_shutdown_ends_each_stream_with_an_error(babbler):
    with Server(babbler, *FLAGS, "--drain-timeout", "100ms") as server:
        claude = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)
        fields = {"model": "m", "stream": True, "extra_body": ENDLESS}
        message = claude.messages.create(**fields, messages=HELLO, max_tokens=60000)
        response = server.client().responses.create(**fields, input="Hello")
        with server.stream(RESPONSES, BASE[RESPONSES] | ENDLESS) as raw:
            server.process.terminate()
            *_, error, failed = raw
        assert check_event(error)["code"] == "shutting_down"
        assert check_event(failed)["response"]["error"]["code"] == "server_error"
        with pytest.raises(openai.APIError, match="shut down"):
            list(response)
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            list(message)
        server.process.wait(60)


@pytest.mark.slow
def test_a_stream_that_waits_sends_events(babbler):
    with (
        Server(babbler, *FLAGS, "--max-running", 1, "--threads", 1) as server,
        server.stream(CHAT, {"messages": HELLO} | ENDLESS) as blocker,
    ):
        next(blocker)
        with (
            server.stream(RESPONSES, BASE[RESPONSES]) as response,
            server.stream(MESSAGES, BASE[MESSAGES]) as message,
        ):
            assert [next(message)["type"], next(response)["type"], next(response)["type"]] == [
                "ping",
                "response.created",
                "response.in_progress",
            ]
