"""What a line of a batch may ask for: labels, the server's fields, OpenAI's form, and seeds."""

import json

import jsonschema
import pytest
from harness import batch, parse, tandem
from serving import CHAT, COMPLETIONS, HELLO, PROMPT, TOOLS_TEMPLATE, Server, conforms

FLAGS = ["--device", "cpu", "--context", 1024, "--chat-template", TOOLS_TEMPLATE]
SCHEMA = {
    "type": "object",
    "properties": {"deep": {"type": "boolean"}},
    "required": ["deep"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "entry", "schema": SCHEMA}}
TOOLS = [{"type": "function", "function": {"name": "dive", "parameters": SCHEMA}}]
BODIES = [
    (CHAT, {"messages": HELLO, "max_tokens": 8, "logprobs": True, "top_logprobs": 2}),
    (CHAT, {"messages": HELLO, "max_tokens": 60, "response_format": FORMAT, "n": 2}),
    (CHAT, {"messages": HELLO, "max_tokens": 200, "tools": TOOLS, "tool_choice": "required"}),
    (CHAT, {"messages": HELLO, "temprature": 1}),
    (CHAT, {"messages": HELLO, "response_format": {"type": "yaml"}}),
    (COMPLETIONS, {"prompt": PROMPT}),
    (COMPLETIONS, {"prompt": ["a", "b"], "n": 2, "best_of": 3, "max_tokens": 4}),
    (COMPLETIONS, {"prompt": PROMPT, "echo": True, "logprobs": 1, "max_tokens": 0}),
    (COMPLETIONS, {"prompt": [1] * 1024}),
]


def openai_line(url, body, custom_id="x"):
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def steady(value):
    """Without what differs from one answer to the next."""
    if isinstance(value, list):
        return list(map(steady, value))
    if not isinstance(value, dict):
        return value
    varying = {"id", "created", "cached_tokens"}
    return {key: steady(item) for key, item in value.items() if key not in varying}


def test_openai_lines_get_the_servers_answers(babbler):
    bodies = [(url, {"model": "any", "seed": 5, **body}) for url, body in BODIES]
    lines = [openai_line(url, body, f"id-{i}") for i, (url, body) in enumerate(bodies)]
    results, _ = batch(babbler, lines, *FLAGS, status=1)
    with Server(babbler, *FLAGS) as server:
        replies = [server.ask(url, body) for url, body in bodies]
    assert [reply.status for reply in replies] == [200, 200, 200, 400, 400, 200, 200, 200, 400]
    for index, (result, reply) in enumerate(zip(results, replies, strict=True)):
        response = {"status_code": reply.status, "body": steady(json.loads(reply.body))}
        wanted = {"index": index, "custom_id": f"id-{index}", "response": response, "error": None}
        assert steady(result) == wanted
    conforms(results[0]["response"]["body"], "CreateChatCompletionResponse")


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"url": "/v1/images/generations"}, "url"),
        ({"method": "GET"}, "method"),
        ({"body": "hello"}, "body"),
        ({"temperature": 0}, "temperature"),
    ],
)
def test_a_bad_envelope_is_named(babbler, change, param):
    line = {**openai_line(COMPLETIONS, {"prompt": "a"}), **change}
    (result,), _ = batch(babbler, [line], *FLAGS, status=1)
    assert (result["custom_id"], result["response"]["status_code"]) == ("x", 400)
    assert result["response"]["body"]["error"]["param"] == param


def test_flags_are_defaults_for_every_kind_of_line(babbler):
    chat = {"messages": HELLO}
    lines = [chat, {**chat, "store": False}, openai_line(CHAT, {**chat, "stream": True})]
    flags = ["--system", "Be brief.", "--max-tokens", 20, "--temperature", 1.5, "--top-k", 9]
    (plain, served, openai), _ = batch(babbler, lines, *FLAGS, *flags, "--seed", 3)
    assert len(plain["tokens"]) == 20
    assert served["tokens"] == plain["tokens"]
    assert openai["response"]["body"]["choices"] == served["choices"]


def test_plain_lines_take_the_servers_fields(babbler):
    chat = {"messages": HELLO, "max_tokens": 200}
    lines = [
        {**chat, "response_format": FORMAT},
        {**chat, "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False},
        {"prompt": PROMPT, "n": 3, "temperature": 1, "max_tokens": 20, "seed": 1},
        {"prompt": PROMPT, "temperature": 1, "max_tokens": 20, "seed": 1},
    ]
    (shaped, called, several, one), _ = batch(babbler, lines, *FLAGS)
    jsonschema.validate(json.loads(shaped["text"]), SCHEMA)
    assert shaped["finish_reason"] == "stop"
    (call,) = called["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "dive"
    jsonschema.validate(json.loads(call["function"]["arguments"]), SCHEMA)
    texts = [choice["text"] for choice in several["choices"]]
    assert (len(set(texts)), texts[0]) == (3, one["text"])


def test_tools_alone_keep_their_text(babbler):
    odd_tools = [{"name": "not in OpenAI's shape"}]
    lines = [{"messages": HELLO, "tools": tools, "max_tokens": 5} for tools in (TOOLS, odd_tools)]
    results, _ = batch(babbler, lines, *FLAGS)
    for line, result in zip(lines, results, strict=True):
        request = json.dumps({"messages": HELLO, "tools": line["tools"]}).encode()
        prompt = tandem("template", babbler, *FLAGS[-2:], stdin=request).stdout
        (same,), _ = batch(babbler, [{"prompt": prompt, "max_tokens": 5}], *FLAGS)
        assert result["text"] == same["text"]
    assert ["choices" in result for result in results] == [True, False]


def test_custom_ids_come_back(tiny):
    ids = ['é "\n', 2**62, 0.123456789012, {"row": [1]}, ""]
    lines = [{"custom_id": id_, "prompt": "a", "max_tokens": 1} for id_ in ids]
    results, _ = batch(tiny, [*lines, {"custom_id": "bad", "prompt": 5}], status=1)
    assert [result["custom_id"] for result in results] == [*ids, "bad"]


@pytest.mark.parametrize("in_envelope", [False, True])
def test_repeated_lines_differ_repeatably_under_a_seed(babbler, in_envelope):
    def texts(bodies):
        lines = [
            openai_line(COMPLETIONS, body, i) if in_envelope else {"custom_id": i, **body}
            for i, body in enumerate(bodies)
        ]
        results, _ = batch(babbler, lines, *flags)
        return [
            (r["response"]["body"]["choices"][0] if in_envelope else r)["text"] for r in results
        ]

    flags = ["--device", "cpu", "--raw", "--temperature", 1.5, "--max-tokens", 20, "--seed", 7]
    line = {"prompt": PROMPT}
    samples = texts([line] * 4)
    assert len(set(samples)) == 4
    alone = parse(tandem("run", babbler, *flags, "--json", "-p", PROMPT).stdout)[0]["text"]
    assert samples[0] == alone
    assert texts([{"prompt": "other"}, line] * 4)[1::2] == samples
    assert texts([{**line, "seed": 7}] * 2) == [alone] * 2
