"""OpenAI's Responses API, against its specification and through its SDK."""

import json
import re

import openai
import pydantic
import pytest
from agent_model import (
    ANSWER,
    ARGUMENTS,
    CITY,
    IGNORED,
    OMITTED,
    QUESTION,
    RESPONSES,
    THOUGHT,
    call_of,
    check_event,
    named_events,
    seen,
    serve_agent,
    serve_mirror,
)
from serving import CHAT, HELLO, conforms

WEATHER = {"type": "function", "name": "weather", "parameters": CITY, "strict": True}
ASK = {"model": "m", "input": QUESTION, "tools": [WEATHER]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_agent(tmp_path_factory.mktemp("responses"), thinks=True) as running:
        yield running


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    with serve_mirror(tmp_path_factory.mktemp("mirror")) as running:
        yield running


def result_of(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "Sunny"}


def text_of(item):
    return (
        item["content"][0]["text"]
        if "content" in item
        else item.get("arguments", item.get("input"))
    )


def without_ids(output):
    return [{k: v for k, v in item.items() if k not in ("id", "call_id")} for item in output]


def respond(server, body):
    """The response, once a stream of it has been found in order and found to say the same."""
    whole = conforms(server.ask(RESPONSES, body).json(), "Response")
    events = [check_event(event) for event in named_events(server, RESPONSES, body)]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    created, progress, *middle, last = events
    assert [event["type"] for event in (created, progress, last)] == [
        f"response.{verb}" for verb in ("created", "in_progress", whole["status"])
    ]
    output = last["response"]["output"]
    assert without_ids(output) == without_ids(whole["output"])
    indexes = [event["output_index"] for event in middle]
    assert (indexes, set(indexes)) == (sorted(indexes), set(range(len(output))))
    for index, item in enumerate(output):
        added, *inner, done = (event for event in middle if event["output_index"] == index)
        assert (added["item"]["id"], done["item"]) == (item["id"], item)
        assert {event["item_id"] for event in inner} == {item["id"]}
        assert "".join(event.get("delta", "") for event in inner) == text_of(item)
        verbs = "".join(event["type"].rsplit(".")[-1] + " " for event in inner)
        assert re.fullmatch(
            "added (delta )*done done " if "content" in item else "(delta )*done ", verbs
        )
    return whole


def test_reasoning_and_a_call_and_then_an_answer(server):
    first = respond(server, ASK)
    thought, call = first["output"]
    assert (thought["type"], text_of(thought)) == ("reasoning", THOUGHT)
    assert (call["name"], json.loads(call["arguments"])) == ("weather", ARGUMENTS)
    assert first["usage"]["output_tokens_details"]["reasoning_tokens"] > 0

    history = [{"role": "user", "content": QUESTION}, thought, call, result_of(call["call_id"])]
    second = respond(server, ASK | {"input": history})
    assert [text_of(item) for item in second["output"]] == [ANSWER]
    cached = second["usage"]["input_tokens_details"]["cached_tokens"]
    assert cached > first["usage"]["input_tokens"] - 16


@pytest.mark.parametrize("how", ["create", "stream", "helper"])
def test_a_round_trip_through_the_sdk(server, how):
    def ask(**fields):
        responses, fields = server.client().responses, ASK | fields
        if how == "create":
            return responses.create(**fields)
        if how == "stream":
            return list(responses.create(**fields, stream=True))[-1].response
        with responses.stream(**fields) as stream:
            return stream.get_final_response()

    first = ask()
    call = first.output[-1]
    assert json.loads(call.arguments) == ARGUMENTS
    results = [result_of(call.call_id)]
    whole = ask(input=[{"role": "user", "content": QUESTION}, *first.output, *results])
    chained = ask(input=results, previous_response_id=first.id)
    assert whole.output_text == chained.output_text == ANSWER
    assert whole.usage.input_tokens == chained.usage.input_tokens


@pytest.mark.parametrize(
    ("limit", "kinds"), [(2, ["reasoning"]), (36, ["reasoning", "function_call"])]
)
def test_a_reply_that_is_cut_short(server, limit, kinds):
    response = respond(server, ASK | {"max_output_tokens": limit})
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["type"] for item in response["output"]] == kinds
    assert response["output"][-1]["status"] == response["status"] == "incomplete"
    assert response["usage"]["output_tokens"] == limit


def test_the_request_is_repeated(server):
    fields = {
        "instructions": "Be brief.",
        "metadata": {"run": "7"},
        "temperature": 0.7,
        "tools": [WEATHER | {"parameters": CITY | {"default": {"pi": 3.141592653589793}}}],
        "tool_choice": {"type": "function", "name": "weather"},
        "parallel_tool_calls": False,
        "store": False,
    }
    response = respond(server, ASK | fields)
    assert {key: response[key] for key in fields} == fields


def test_hosted_tools_are_left_out_and_named(server):
    hosted = [{"type": "web_search"}, {"type": "mcp", "server_label": "x"}]
    body = ASK | {"tools": [hosted[0], WEATHER, hosted[1]]}
    reply = server.ask(RESPONSES, body)
    assert (reply.headers[OMITTED], reply.json()["tools"]) == ("web_search, mcp", [WEATHER])
    assert (
        reply.json()["usage"]["input_tokens"]
        == server.ask(f"{RESPONSES}/input_tokens", ASK).json()["input_tokens"]
    )
    assert (
        server.ask(RESPONSES, body | {"tool_choice": hosted[0]}).error(400)["param"]
        == "tool_choice"
    )


@pytest.mark.parametrize(
    "choice", ["none", {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "web_search"}]}]
)
def test_a_choice_of_no_tool(server, choice):
    output = server.ask(RESPONSES, ASK | {"tool_choice": choice, "max_output_tokens": 60}).json()[
        "output"
    ]
    assert [item["type"] for item in output] == ["reasoning", "message"]


@pytest.mark.parametrize("text", ['*** Begin\n\t"é\\" 😀\n', ""])
def test_a_custom_tool_in_a_namespace(tmp_path, text):
    """The model writes ASCII two characters at a time, so every escape is cut."""
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.*/"}
    patch = {"type": "custom", "name": "patch", "format": grammar}
    tools = [{"type": "namespace", "name": "files", "description": "Files", "tools": [patch]}]
    with serve_agent(tmp_path, says=call_of("files__patch", {"input": text})) as server:
        (call,) = respond(server, ASK | {"tools": tools})["output"]
        assert without_ids([call]) == [
            {
                "type": "custom_tool_call",
                "status": "completed",
                "name": "patch",
                "namespace": "files",
                "input": text,
            }
        ]
        result = result_of(call["call_id"]) | {"type": "custom_tool_call_output"}
        reply = server.ask(RESPONSES, ASK | {"tools": tools, "input": [*HELLO, call, result]})
        assert text_of(reply.json()["output"][0]) == ANSWER
        assert reply.headers[IGNORED] == "tools[].tools[].format"


@pytest.mark.parametrize("regex", ["a[bc]|d", "^a[bc]$"])
def test_a_custom_tools_regex_is_enforced(server, regex):
    grammar = {"type": "grammar", "syntax": "regex", "definition": regex}
    tool = {"type": "custom", "name": "pick"}
    fields = {"tools": [tool | {"format": grammar}], "tool_choice": tool, "max_output_tokens": 400}
    assert re.fullmatch(regex, server.ask(RESPONSES, ASK | fields).json()["output"][-1]["input"])


def test_structured_output_and_log_probabilities(tmp_path):
    class Place(pydantic.BaseModel):
        city: str

    with serve_agent(tmp_path, says='{"city": "Bern"} and more') as server:
        parsed = server.client().responses.parse(model="m", input=QUESTION, text_format=Place)
        assert parsed.output_parsed == Place(city="Bern")

        body = {"input": HELLO, "top_logprobs": 2, "include": ["message.output_text.logprobs"]}
        scores = respond(server, body)["output"][0]["content"][0]["logprobs"]
        chat = server.ask(CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 2}).json()
        assert scores == chat["choices"][0]["logprobs"]["content"]
        deltas = [event for event in named_events(server, RESPONSES, body) if "delta" in event]
        assert [score for event in deltas for score in event["logprobs"]] == scores


def parts(kind, *texts):
    return [{"type": kind, "text": text} for text in texts]


def test_what_the_template_is_given(mirror):
    call = {"type": "function_call", "name": "f"}
    items = [
        {"role": "developer", "content": parts("input_text", "b", "c")},
        {"role": "user", "content": "d"},
        {
            "type": "reasoning",
            "summary": parts("summary_text", "x"),
            "content": parts("reasoning_text", "e"),
        },
        {"type": "message", "role": "assistant", "content": parts("output_text", "f")},
        {"type": "web_search_call", "id": "ws_1"},
        call | {"call_id": "1", "arguments": '{"a": "\\ud83d"}'},
        call | {"call_id": "2", "namespace": "n", "arguments": ""},
        result_of("1"),
        result_of("2") | {"output": [{"type": "input_image", "image_url": "data:,"}]},
    ]
    messages = seen(mirror, RESPONSES, {"instructions": "a", "input": items})
    assert [(m["role"], m["content"]) for m in messages] == [
        ("system", "a\n\nb\n\nc"),
        ("user", "d"),
        ("assistant", "f"),
        ("tool", "Sunny"),
        ("tool", "[This part is left out: the model reads only text.]"),
    ]
    assert messages[2]["reasoning_content"] == "e"
    assert [c["function"] for c in messages[2]["tool_calls"]] == [
        {"name": "f", "arguments": {"a": "\ufffd"}},
        {"name": "n__f", "arguments": {}},
    ]


def test_tools_that_come_as_an_item(mirror):
    more = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [WEATHER, WEATHER | {"name": "now"}],
    }
    tools = seen(mirror, RESPONSES, ASK | {"input": [more, *HELLO]}, "tools")
    assert [tool["function"] for tool in tools] == [
        {"name": name, "parameters": CITY} for name in ("weather", "now")
    ]


def test_items_by_reference_and_sealed_reasoning(server):
    def count(*items):
        body = ASK | {"input": [*HELLO, *items, result_of("1")]}
        return server.client().responses.input_tokens.count(**body).input_tokens

    body = ASK | {"include": ["reasoning.encrypted_content"]}
    thought, call = server.ask(RESPONSES, body).json()["output"]
    references = [{"type": "item_reference", "id": thought["id"]}, {"id": call["id"]}]
    assert count(thought, call) == count(*references) == count(thought | {"content": None}, call)
    assert count(thought, call) > count(call)
    missing = {"id": call["id"][:-1] + "2"}
    assert server.ask(RESPONSES, {"input": [missing]}).error(400)["param"] == "input[0].id"


def test_a_chain_carries_the_conversation_but_not_the_instructions(mirror):
    previous = None
    for turn in "ab":
        body = {"input": turn, "instructions": "x", "previous_response_id": previous}
        previous = mirror.ask(RESPONSES, body).json()["id"]
    messages = seen(mirror, RESPONSES, {"input": "c", "previous_response_id": previous})
    assert [message["content"] for message in messages] == ["a", "ok", "b", "ok", "c"]


def test_a_response_belongs_to_its_key(tmp_path):
    (tmp_path / "keys").write_text("one\ntwo\n")
    with serve_mirror(tmp_path, "--api-key-file", tmp_path / "keys") as server:
        own, other = (server.client(key).responses for key in ("one", "two"))
        first = own.create(model="m", input="a")
        for input, previous in [("b", first.id), ([{"id": first.output[0].id}], None)]:
            assert own.create(model="m", input=input, previous_response_id=previous).output_text
            with pytest.raises(openai.BadRequestError):
                other.create(model="m", input=input, previous_response_id=previous)
        for method in (other.retrieve, other.delete):
            with pytest.raises(openai.NotFoundError):
                method(first.id)
        assert own.retrieve(first.id) == first
        own.delete(first.id)
        for gone in (first, own.create(model="m", input="a", store=False)):
            with pytest.raises(openai.BadRequestError) as refusal:
                own.create(model="m", input="b", previous_response_id=gone.id)
            assert refusal.value.code == "previous_response_not_found"


def test_the_store_drops_what_was_used_longest_ago(tmp_path):
    def put(size):
        body = {"input": "a", "metadata": {"padding": "x" * size}}
        return server.ask(RESPONSES, body).json()["id"]

    def has(id):
        return server.ask(f"{RESPONSES}/{id}").status == 200

    with serve_mirror(tmp_path, "--response-store", "100K") as server:
        a, b, c = (put(30000) for _ in range(3))
        assert has(a)
        d, huge = put(30000), put(200000)
        assert list(map(has, [a, b, c, d, huge])) == [True, False, True, True, False]
    with serve_mirror(tmp_path, "--response-store", "none") as server:
        assert not has(put(1))


def test_a_key_keeps_its_share_of_the_store(tmp_path):
    def put(key, size=19000):
        metadata = {"padding": "x" * size}
        return key, server.client(key).responses.create(model="m", input="a", metadata=metadata).id

    def kept(records):
        return [
            server.ask(f"{RESPONSES}/{id}", None, {"X-Api-Key": key}).status == 200
            for key, id in records
        ]

    (tmp_path / "keys").write_text("one\ntwo\n")
    flags = ["--api-key-file", tmp_path / "keys", "--response-store", "90K"]
    with serve_mirror(tmp_path, *flags) as server:
        first = [put("one") for _ in range(4)]
        assert kept(first) == [True] * 4
        flood = [*(put("two") for _ in range(6)), put("two", 80000)]
        assert kept(first) == [False, False, True, True]
        assert kept(flood) == [False] * 4 + [True, True, False]


def test_text_around_calls_is_in_items_of_their_own(tmp_path):
    says = f"I look.\n{call_of('weather', ARGUMENTS)}\nPlease wait."
    with serve_agent(tmp_path, says=says) as server:
        output = respond(server, ASK)["output"]
        assert list(map(text_of, output)) == ["I look.", json.dumps(ARGUMENTS), "Please wait."]


def test_a_short_body_cannot_recall_without_bound(tmp_path):
    with serve_agent(tmp_path, says="".join(f"{n:03}" for n in range(3000))) as server:
        item = server.ask(RESPONSES, {"input": "a"}).json()["output"][0]
        body = {"input": [{"id": item["id"]}] * 4000}
        assert "32 MiB" in server.ask(RESPONSES, body).error(400)["message"]


def test_truncation_drops_the_oldest_turns(tmp_path):
    turns = [{"role": ["user", "assistant"][n % 2], "content": f"turn {n:02}"} for n in range(41)]
    body = {"instructions": "Be brief.", "input": turns}
    with serve_mirror(tmp_path, "--context", 512) as server:
        error = server.ask(RESPONSES, body).error(400)
        assert (error["code"], error["param"]) == ("context_length_exceeded", "input")
        kept = server.ask(RESPONSES, body | {"truncation": "auto"}).json()["usage"]["input_tokens"]
        counts = [
            server.ask(f"{RESPONSES}/input_tokens", body | {"input": turns[first:]}).json()[
                "input_tokens"
            ]
            for first in range(0, 41, 2)
        ]
        assert kept in counts
        assert 128 < kept <= 512 - 64
