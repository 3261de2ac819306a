"""Anthropic's Messages API, through its SDK and against that SDK's types."""

import json
import re

import anthropic
import pydantic
import pytest
from agent_model import (
    ANSWER,
    ARGUMENTS,
    CITY,
    IGNORED,
    MESSAGES,
    OMITTED,
    QUESTION,
    THOUGHT,
    call_of,
    named_events,
    seen,
    serve_agent,
    serve_mirror,
)
from anthropic.types import Message, RawMessageStreamEvent
from serving import CHAT, HELLO

WEATHER = {"name": "weather", "description": "Look", "input_schema": CITY}
ASK = {"model": "m", "max_tokens": 200, "messages": [{"role": "user", "content": QUESTION}]}
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_agent(tmp_path_factory.mktemp("messages"), thinks=True) as running:
        yield running


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    with serve_mirror(tmp_path_factory.mktemp("mirror")) as running:
        yield running


def client(server, **keys):
    return anthropic.Anthropic(
        base_url=server.url, max_retries=0, **keys or {"api_key": "none"}
    ).messages


def gist(message):
    blocks = [
        {
            key: getattr(block, key, None)
            for key in ("type", "text", "thinking", "signature", "name")
        }
        for block in message.content
    ]
    return blocks, message.stop_reason, message.stop_sequence, message.usage.output_tokens


def ask(server, **fields):
    """The message, once a stream of it has been found in order and found to say the same."""
    whole = Message.model_validate(server.ask(MESSAGES, ASK | fields).json())
    events = [EVENT.validate_python(e) for e in named_events(server, MESSAGES, ASK | fields)]
    assert re.fullmatch(
        "message_start (content_block_start (content_block_delta )*content_block_stop )*"
        "message_delta message_stop ",
        "".join(f"{event.type} " for event in events),
    )
    with client(server).stream(**ASK | fields) as stream:
        streamed = stream.get_final_message()
    assert gist(streamed) == gist(whole)
    if whole.stop_reason == "tool_use":
        assert streamed.content[-1].input == whole.content[-1].input
    return whole


def prompt_tokens(message):
    usage = message.usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_a_round_trip(server):
    thinking = {"type": "enabled", "budget_tokens": 1024}
    first = ask(server, tools=[WEATHER], thinking=thinking)
    thought, call = first.content
    assert (thought.thinking, call.name, call.input) == (THOUGHT, "weather", ARGUMENTS)
    assert (first.stop_reason, bool(thought.signature)) == ("tool_use", True)

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"}
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    fields = {"model": "m", "messages": ASK["messages"] + turns, "tools": [WEATHER]}
    second = client(server).create(**fields, max_tokens=50)
    assert ([block.text for block in second.content], second.stop_reason) == ([ANSWER], "end_turn")
    assert second.usage.cache_read_input_tokens > prompt_tokens(first) - 16
    assert client(server).count_tokens(**fields).input_tokens == prompt_tokens(second)


def test_the_ways_to_end(server):
    stopped = ask(server, stop_sequences=["never", "weather", "see"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "weather")
    assert stopped.content[0].thinking == THOUGHT
    cut = ask(server, tools=[WEATHER], max_tokens=36)
    assert (cut.stop_reason, cut.content[-1].input) == ("max_tokens", {})
    warmed = ask(server, max_tokens=0)
    assert (warmed.stop_reason, warmed.content) == ("max_tokens", [])


def test_a_budget_for_thinking(server):
    thought = ask(server, thinking={"type": "enabled", "budget_tokens": 2}).content[0].thinking
    assert THOUGHT.startswith(thought.strip())
    assert len(thought.strip()) < len(THOUGHT)


def test_the_choice_of_tool(server):
    tools = [
        WEATHER,
        {"name": "now", "input_schema": {"type": "object", "additionalProperties": False}},
    ]
    assert (
        ask(server, tools=tools, tool_choice={"type": "tool", "name": "now"}).content[-1].name
        == "now"
    )
    assert ask(server, tools=tools, tool_choice={"type": "any"}).content[-1].name == "weather"
    assert ask(server, tools=tools, tool_choice={"type": "none"}).content[-1].type == "text"


def test_an_input_is_given_as_the_model_wrote_it(tmp_path):
    arguments = '{"a": 1, "a": 2, "b\\u0000": 123456789012345678, "c": 9e99}'
    says = call_of("f", None).replace("null", arguments) + "\nWait."
    with serve_agent(tmp_path, says=says) as server:
        reply = server.ask(MESSAGES, ASK | {"tools": [{"name": "f", "input_schema": {}}]}).json()
        call, after = reply["content"]
        assert (call["input"], after["text"]) == (json.loads(arguments), "Wait.")
        assert reply["stop_reason"] == "tool_use"


def test_structured_output_and_a_full_context(tmp_path):
    class Place(pydantic.BaseModel):
        city: str

    with serve_agent(tmp_path, "--context", 128, says='{"city": "Bern"} and more') as server:
        assert client(server).parse(**ASK, output_format=Place).parsed_output == Place(city="Bern")
        room = 128 - client(server).count_tokens(model="m", messages=HELLO).input_tokens
        almost = [{"role": "user", "content": "Hello" + "!" * (room - 2)}]
        assert ask(server, messages=almost).stop_reason == "model_context_window_exceeded"
        long = {"model": "m", "messages": [{"role": "user", "content": "!" * 200}]}
        assert client(server).count_tokens(**long).input_tokens > 200
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            client(server).create(**long, max_tokens=1)


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def test_what_the_template_is_given(mirror):
    document = {"type": "document", "title": "c", "source": {"type": "text", "data": "d"}}
    image = {"type": "image", "source": {"type": "base64", "data": ""}}
    use, result = {"type": "tool_use", "name": "f"}, {"type": "tool_result"}
    turns = [
        {"role": "user", "content": [document]},
        {"role": "user", "content": "e"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "f", "signature": "x"},
                {"type": "redacted_thinking", "data": "x"},
                use | {"id": "1", "input": {"n": 0.1234567890123}},
                use | {"id": "2", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                result | {"tool_use_id": "1", "content": [text("g")], "is_error": True},
                result | {"tool_use_id": "2", "content": [image]},
                text("h"),
            ],
        },
    ]
    body = {"system": [text("a"), text("b")], "messages": turns}
    messages = seen(mirror, MESSAGES, body)
    assert [(m["role"], m.get("content")) for m in messages] == [
        ("system", "a\n\nb"),
        ("user", "c\n\nd\n\ne"),
        ("assistant", None),
        ("tool", "Error:\n\ng"),
        ("tool", "[This part is left out: the model reads only text.]"),
        ("user", "h"),
    ]
    assert messages[2]["reasoning_content"] == "f"
    assert messages[2]["tool_calls"][0]["function"]["arguments"] == {"n": 0.1234567890123}
    assert mirror.ask(MESSAGES, body).headers[IGNORED] == "messages[].content[].content[]"


def test_a_last_message_of_the_assistants_is_continued(mirror):
    def count(*turns):
        return client(mirror).count_tokens(model="m", messages=[*HELLO, *turns]).input_tokens

    assert count({"role": "assistant", "content": "Once"}) == count() + len("Once")
    assert count({"role": "assistant", "content": ""}) == count()


@pytest.mark.parametrize(
    ("path", "system"),
    [
        (MESSAGES, lambda line: [text(line), text("Be brief.")]),
        (MESSAGES, lambda line: f"{line}\nBe brief."),
        (MESSAGES, lambda line: f"{line}Be brief."),
        (CHAT, lambda line: f"{line}\n\nBe brief."),
        (CHAT, lambda line: [text(line), text("Be brief.")]),
    ],
)
def test_a_billing_line_is_dropped(mirror, path, system):
    content = system(
        "x-anthropic-billing-header: cc_version=2.1.7.e51; cc_entrypoint=cli; cch=a5145;"
    )
    body = {"messages": [{"role": "system", "content": content}, *HELLO]}
    if path == MESSAGES:
        body = {"system": content, "messages": HELLO}
    assert seen(mirror, path, body) == [{"role": "system", "content": "Be brief."}, *HELLO]


def test_a_billing_line_elsewhere_stays_text(mirror):
    quoted = [{"role": "user", "content": "x-anthropic-billing-header: cch=1;"}]
    assert seen(mirror, MESSAGES, {"messages": quoted}) == quoted


def test_anthropics_own_tools_are_left_out_and_named(mirror):
    body = ASK | {"tools": [{"type": "web_search_20250305", "name": "web_search"}, WEATHER]}
    assert mirror.ask(f"{MESSAGES}?beta=true", body).headers[OMITTED] == "web_search_20250305"
    assert seen(mirror, MESSAGES, body, "tools") == [
        {
            "type": "function",
            "function": {"name": "weather", "description": "Look", "parameters": CITY},
        }
    ]


def test_keys_and_errors(tmp_path):
    with serve_mirror(tmp_path, "--api-key", "secret") as server:
        for keys in ({"api_key": "secret"}, {"auth_token": "secret"}):
            assert client(server, **keys).create(**ASK).content[0].text == "ok"
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            client(server, api_key="secre").create(**ASK)
        assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == (
            "error",
            "authentication_error",
        )
        reply = server.ask(
            f"{MESSAGES}/count_tokens", {}, {"x-api-key": "x", "Authorization": "Bearer secret"}
        )
        assert (reply.status, json.loads(reply.body)) == (
            400,
            {
                "type": "error",
                "error": {"type": "invalid_request_error", "message": "messages is required"},
            },
        )
