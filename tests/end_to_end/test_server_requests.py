"""Requests that are wrong: each gets a 4xx that names its field, and harms no other."""

import json

import jsonschema
import pytest
from harness import refusal
from scripted import write_scripted
from serving import (
    CHAT,
    COMPLETIONS,
    HELLO,
    PROMPT,
    TOOLS_TEMPLATE,
    Server,
    fields_of,
    places,
    specification,
)

TOOL = {"type": "function", "function": {"name": "f"}}
BASE = {
    CHAT: {"messages": HELLO, "max_tokens": 1},
    COMPLETIONS: {"prompt": PROMPT, "max_tokens": 1},
}
REQUESTS = {CHAT: "CreateChatCompletionRequest", COMPLETIONS: "CreateCompletionRequest"}


@pytest.fixture(scope="module")
def server(babbler):
    template = TOOLS_TEMPLATE
    flags = ["--chat-template", template, "--context", 1024, "--max-body", "2M"]
    greedy = {"prompt": PROMPT, "temperature": 0, "max_tokens": 200}
    with Server(babbler, *flags) as running:
        before = running.ask(COMPLETIONS, greedy).json()["choices"]
        yield running
        assert running.ask(COMPLETIONS, greedy).json()["choices"] == before
        running.wait_until_idle()


ODD = [True, -1e9, 1e300, 0.5, -1, 0, 2**53, "", "x\0", [], [None], [[[]]], [1.5], {}, {"x": {}}]
NO_LIMITS = [("max_tokens", -1)]


@pytest.mark.parametrize("path", BASE)
def test_each_field_of_the_specification_with_values_that_it_forbids(server, path):
    schema = {
        "$ref": f"#/components/schemas/{REQUESTS[path]}",
        "components": {"schemas": specification()},
    }
    validator = jsonschema.Draft202012Validator(schema)
    for field in fields_of(schema):
        is_needed = field in ("messages", "prompt")
        assert server.ask(path, BASE[path] | {field: None}).status == (400 if is_needed else 200)
        for value in ODD:
            body = {"model": "m", **BASE[path], field: value}
            reply = server.ask(path, body)
            asks_for_nothing = value in ([], {}) or field in (
                "metadata",
                "prediction",
                "prompt_cache_options",
            )
            is_ours = (field, value) in NO_LIMITS
            if reply.status != 200 or not (asks_for_nothing or is_ours or validator.is_valid(body)):
                error = reply.error(400)
                assert error["param"].startswith(field), (value, error)
                assert "not a known field" not in error["message"] or isinstance(value, dict)


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


def schema_format(schema):
    details = {"name": "n", "schema": schema, "strict": True}
    return {"response_format": {"type": "json_schema", "json_schema": details}}


@pytest.mark.parametrize(
    ("path", "change", "param"),
    [
        *(
            (path, {field: value}, field)
            for path in BASE
            for field, value in [
                ("temperature", 100.1),
                ("top_p", 1.1),
                ("n", 257),
                ("presence_penalty", -2.1),
                ("min_p", 2),
                ("top_k", -2),
                ("repetition_penalty", 0),
                ("ignore_eos", 1),
                ("seed", 1e30),
                ("stop", ["a"] * 1025),
                ("stop_token_ids", [512]),
                ("stop_token_ids", ["a"]),
                ("max_tokens", -2),
                ("stop", ""),
                ("stop", "x" * 1025),
                ("logit_bias", {"512": 1}),
                ("logit_bias", {"1": 101}),
                ("logit_bias", {"a": 1}),
                ("temprature", 1),
                ("guided_json", "{"),
                ("logit_bias", [["a", 1]]),
            ]
        ),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [{"role": "robot", "content": ""}]}, "messages[0].role"),
        (CHAT, user(7), "messages[0].content"),
        (
            CHAT,
            user([{"type": "image_url", "image_url": {"url": "x"}}]),
            "messages[0].content[0].type",
        ),
        (
            CHAT,
            {"messages": [*HELLO, {"role": "assistant", "tool_calls": [{}]}]},
            "messages[1].tool_calls[0].function",
        ),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities"),
        (CHAT, {"verbosity": "loud"}, "verbosity"),
        (CHAT, {"reasoning_effort": "hard"}, "reasoning_effort"),
        (CHAT, {"documents": [{"text": "x"}]}, "documents"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (
            CHAT,
            {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "g"}}},
            "tool_choice",
        ),
        (CHAT, {"tools": [TOOL], "tool_choice": {"type": "allowed_tools"}}, "tool_choice"),
        (CHAT, {"tools": [TOOL, TOOL]}, "tools[1].function.name"),
        (
            CHAT,
            {"tools": [{"type": "function", "function": {"name": "a\nb"}}]},
            "tools[0].function.name",
        ),
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        (
            CHAT,
            schema_format({"items": {"pattern": r"(a)\1"}}),
            "response_format.json_schema.schema.items.pattern",
        ),
        (
            CHAT,
            {"stream": True, **schema_format({"enum": []})},
            "response_format.json_schema.schema",
        ),
        *(
            (COMPLETIONS, {"prompt": prompt}, "prompt")
            for prompt in ([], [[]], [512], [-1], [1, "a"], ["a"] * 257)
        ),
        (COMPLETIONS, {"suffix": "x"}, "suffix"),
        (COMPLETIONS, {"n": 2, "best_of": 1}, "best_of"),
        (COMPLETIONS, {"stream": True, "best_of": 2}, "best_of"),
        (COMPLETIONS, {"logprobs": 257}, "logprobs"),
        (COMPLETIONS, {"prompt": [[1] * 1000] * 50, "echo": True, "logprobs": 5}, "logprobs"),
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": "a", "messages": HELLO}, "messages"),
        ("/detokenize", {"tokens": [512]}, "tokens"),
        ("/detokenize", {"tokens": ["1"]}, "tokens"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_field_is_named(server, path, change, param):
    assert server.ask(path, BASE.get(path, {}) | change).error(400)["param"] == param


def test_no_value_at_any_depth_gives_a_server_error(server):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    schema = {"properties": {"a": {"anyOf": [{"$ref": "#"}, {"enum": [1]}]}}, "required": ["a"]}
    full = {
        "messages": [
            {"role": "user", "name": "u", "content": [{"type": "text", "text": "a"}]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "b"},
        ],
        "tools": [
            {"type": "function", "function": {"name": "f", "strict": True, "parameters": schema}}
        ],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [TOOL]},
        },
        **schema_format({"type": ["array"], "prefixItems": [{"pattern": "a"}]}),
    }
    assert server.ask(CHAT, full | {"max_tokens": 1}).status == 200
    for *route, last in places(full):
        for value in [None, True, -1, "x\0", [], [None], {}]:
            body = holder = json.loads(json.dumps(full))
            for key in route:
                holder = holder[key]
            holder[last] = value
            reply = server.ask(CHAT, body | {"max_tokens": 1})
            assert reply.status == 200 or reply.error(400)["param"], body


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_beyond_the_context(server, stream):
    error = server.ask(COMPLETIONS, {"prompt": [1] * 1500, "stream": stream}).error(400)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "prompt")
    assert "1500" in error["message"]
    assert "1024" in error["message"]


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        (b"", 400, "not JSON"),
        (b'{"prompt": "a",}', 400, "column 16"),
        (b'{"prompt": "\xff"}', 400, "UTF-8"),
        (rb'{"prompt": "\ud80"}', 400, "not JSON"),
        (b'{"prompt": "a", "prompt": "b"}', 400, "duplicate"),
        (b'{"prompt": "a", "top_p": NaN}', 400, "not JSON"),
        (b"[]", 400, "must be a JSON object"),
        (b"[" * 100000, 400, "nests"),
        (b'{"prompt": [' + b"1," * 600000 + b"1]}", 413, "values"),
        (b" " * (3 << 20), 413, "--max-body"),
        ([b" " * 65536] * 40, 413, "--max-body"),  # chunked
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bodies(server, body, status, says):
    assert says in server.ask(COMPLETIONS, body).error(status)["message"]


def test_a_huge_body_is_refused_before_it_is_sent(server):
    assert server.ask(CHAT, b"", {"Content-Length": str(1 << 40)}).error(413)


def test_routes_and_methods(server):
    assert "/v1" in server.ask("/chat/completions", {}).error(404)["message"]
    reply = server.ask(CHAT)
    assert (reply.error(405)["code"], reply.headers["Allow"]) == ("method_not_allowed", "POST")
    assert server.ask(CHAT, b"x", {"Content-Encoding": "gzip"}).error(415)
    assert server.ask("/health", method="HEAD").status == 200
    assert server.ask(COMPLETIONS, b'\xef\xbb\xbf{"prompt": "a"}').status == 200


def test_a_grammar_with_too_many_ways_fails_alone(server):
    """Each bracket doubles the stacks that the text could belong to."""
    ways = [{"prefixItems": [{"$ref": "#"}, {"const": n}], "minItems": 2} for n in range(8)]
    bracket = server.ask("/tokenize", {"prompt": "[["}).json()["tokens"][-1]
    body = {
        "messages": HELLO,
        "logit_bias": {bracket: 100},
        **schema_format({"anyOf": [*ways, {"const": 0}]}),
    }
    error = server.ask(CHAT, body).error(400)
    assert (error["param"], "too many ways" in error["message"]) == ("response_format", True)


def test_a_grammar_that_is_slow_at_every_token_fails(server):
    body = {"messages": HELLO, "max_tokens": 50, **schema_format({"pattern": "^(.?){200}x{200}$"})}
    assert "too many ways" in server.ask(CHAT, body).error(400)["message"]


def test_integers_beyond_64_bits(server):
    text = f'"{2**64}\\'
    schema = {"properties": {"n": {"type": "integer", "maximum": 2**64, "minimum": -(2**64)}}}
    assert server.ask(CHAT, BASE[CHAT] | schema_format(schema)).status == 200
    assert server.ask(CHAT, BASE[CHAT] | {"seed": 2**63}).error(400)["param"] == "seed"
    reply = server.ask(
        CHAT,
        {
            "metadata": {"n": 2**64},
            **BASE[CHAT],
            **schema_format({"const": text}),
            "max_tokens": 99,
        },
    )
    assert json.loads(reply.json()["choices"][0]["message"]["content"]) == text


def test_sentencepiece_round_trip_and_offsets(server):
    tokens = server.ask("/tokenize", {"prompt": PROMPT}).json()["tokens"]
    assert (
        server.ask("/tokenize", {"prompt": PROMPT, "add_special_tokens": False}).json()["tokens"]
        == tokens[1:]
    )
    assert server.ask("/detokenize", {"tokens": tokens[1:]}).json()["prompt"] == PROMPT
    body = {"prompt": tokens, "echo": True, "logprobs": 0, "max_tokens": 1, "temperature": 0}
    choice = server.ask(COMPLETIONS, body).json()["choices"][0]
    *pieces, last = choice["logprobs"]["tokens"]
    assert choice["text"] == PROMPT + last
    assert pieces == ["<s>", " O", "n", "ce", " u", "po", "n", " a", " t", "i", "me"]
    assert choice["logprobs"]["text_offset"] == [0, 0, 1, 2, 4, 6, 8, 9, 11, 13, 14, 16]


def test_a_model_without_a_template_or_a_place_for_tools(babbler, tmp_path):
    with Server(babbler) as plain:
        assert "--chat-template" in plain.ask(CHAT, BASE[CHAT]).error(400)["message"]
    (tmp_path / "bare.jinja").write_text("{{ messages[0].content }}")
    with Server(babbler, "--chat-template", tmp_path / "bare.jinja") as bare:
        assert bare.ask(CHAT, BASE[CHAT] | {"tools": [TOOL]}).error(400)["param"] == "tools"


def test_defaults_come_from_the_generation_config(tmp_path):
    def text(server, **fields):
        return server.ask(COMPLETIONS, {"prompt": "a", "seed": 1, **fields}).json()["choices"][0][
            "text"
        ]

    with Server(write_scripted(tmp_path, ["one", "two"], temperature=90.0, top_k=200)) as hot:
        assert text(hot) != "onetwo"
        assert text(hot, temperature=1) == text(hot, top_k=1) == "onetwo"
    write_scripted(tmp_path, ["one"], top_p="high")
    assert 'generation_config.json: "top_p" must be' in refusal(
        "serve", tmp_path, "--port", 0, ignoring="listening|warning"
    )
