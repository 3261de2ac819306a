"""Calls of tools and reasoning, from models that write what a script says, under real templates."""

import json

import pytest
from harness import data
from scripted import pieces_of, write_scripted
from serving import CHAT, HELLO, TOOLS_TEMPLATE, Server, conforms

QWEN, QWEN3 = "Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B"
HERMES, LLAMA = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "meta-llama-Llama-3.2-3B-Instruct"
NEMO, SMALL = "mistralai-Mistral-Nemo-Instruct-2407", "Mistral-Small-3.2-24B-Instruct-2506"
R1 = "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"
CODER, GEMMA, OSS = "Qwen3-Coder", "google-gemma-4-31B-it", "openai-gpt-oss-120b"
OURS = (TOOLS_TEMPLATE, "chatml")

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Where"}},
    "required": ["city"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Look", "parameters": CITY},
    },
    {"type": "function", "function": {"name": "now"}},
]
AWKWARD = r'{"city": "é}\"{ </tool_call> \\"}'
WEATHER, NOW = ("weather", AWKWARD), ("now", "{}")
TWO_CALLS = (
    f'<tool_call>\n{{"name": "weather", "arguments": {AWKWARD}}}\n</tool_call>\n'
    '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'
)


@pytest.fixture
def serve(tmp_path):
    def start(template, script, *flags, controls=()):
        pieces = pieces_of(script, controls)
        model = write_scripted(tmp_path / "model", pieces, controls, do_sample=False)
        path = template if template in OURS else data(f"templates/{template}.jinja")
        return Server(model, "--chat-template", path, *flags)

    return start


def answer(server, **fields):
    """The reasoning, the content, the calls and the finish, which a stream must agree on."""
    fields = {"model": "m", "messages": HELLO, "max_tokens": 200, **fields}
    whole = conforms(server.ask(CHAT, fields).json(), "CreateChatCompletionResponse")["choices"][0]
    chunks = [
        conforms(c, "CreateChatCompletionStreamResponse") for c in server.chunks(CHAT, fields)
    ]
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    parts = [call for delta in deltas for call in delta.get("tool_calls", [])]
    heads = [part for part in parts if "id" in part]
    assert [head["index"] for head in heads] == list(range(len({head["id"] for head in heads})))
    streamed = (
        *(
            "".join(delta.get(key, "") for delta in deltas)
            for key in ("reasoning_content", "content")
        ),
        [
            (
                head["function"]["name"],
                "".join(p["function"]["arguments"] for p in parts if p["index"] == head["index"]),
            )
            for head in heads
        ],
        chunks[-1]["choices"][0]["finish_reason"],
    )
    message = whole["message"]
    calls = [
        (c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls", [])
    ]
    assert message["content"] != "" or not calls
    assert streamed == (
        message.get("reasoning_content", ""),
        message["content"] or "",
        calls,
        whole["finish_reason"],
    )
    return streamed


@pytest.mark.parametrize(
    ("template", "script", "content", "calls"),
    [
        *(
            (template, TWO_CALLS, "", [WEATHER, NOW])
            for template in (QWEN, QWEN3, HERMES, "chatml")
        ),
        (QWEN, f"Let me <tool look.\n\n{TWO_CALLS}", "Let me <tool look.", [WEATHER, NOW]),
        (QWEN, f"I look.{TWO_CALLS}\nWait.", "I look.\n\nWait.", [WEATHER, NOW]),
        (QWEN, f"{TWO_CALLS}\n", "", [WEATHER, NOW]),
        (QWEN, "No need: a <tool_cal \n", "No need: a <tool_cal \n", []),
        (LLAMA, f'{{"name": "weather", "parameters": {AWKWARD}}}', "", [WEATHER]),
        (LLAMA, '{"name":"now","parameters":{}}', "", [NOW]),
        (LLAMA, '<|python_tag|>{"name": "now", "parameters": {}}', "", [NOW]),
        (LLAMA, '{"name": "Ada", "born": 1815}', '{"name": "Ada", "born": 1815}', []),
        (
            NEMO,
            f'[TOOL_CALLS][{{"name": "weather", "arguments": {AWKWARD}, "id": "abcdefghi"}}, '
            '{"name": "now", "arguments": {}}]',
            "",
            [WEATHER, NOW],
        ),
        (SMALL, f"Sure.[TOOL_CALLS]weather[CALL_ID]abcdefghi[ARGS]{AWKWARD}", "Sure.", [WEATHER]),
        (SMALL, "[TOOL_CALLS]now[ARGS]{}", "", [NOW]),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_each_form_and_the_turn_after(serve, template, script, content, calls):
    with serve(template, script) as server:
        assert answer(server, tools=TOOLS) == (
            "",
            content,
            calls,
            "tool_calls" if calls else "stop",
        )
        message = server.ask(CHAT, {"messages": HELLO, "tools": TOOLS}).json()["choices"][0][
            "message"
        ]
        for ids in ("as given", "from elsewhere") if calls else ():
            for index, call in enumerate(message["tool_calls"]):
                call["id"] = call["id"] if ids == "as given" else f"toolu_{index}"
            results = [
                {"role": "tool", "tool_call_id": c["id"], "content": "Result"}
                for c in message["tool_calls"]
            ]
            tokens = server.ask(
                "/tokenize", {"messages": [*HELLO, message, *results], "tools": TOOLS}
            ).json()["tokens"]
            prompt = server.ask("/detokenize", {"tokens": tokens}).json()["prompt"]
            assert prompt.count("Result") == len(calls)
            assert calls[0][1] in prompt[prompt.rindex("Hello") :]


def named(name):
    return {"type": "function", "function": {"name": name}}


def test_tool_choice(serve):
    with serve(TOOLS_TEMPLATE, TWO_CALLS) as server:
        assert answer(server, tools=TOOLS, parallel_tool_calls=False)[2] == [WEATHER]
        assert answer(server, tools=TOOLS, tool_choice=named("weather"))[2] == [WEATHER]
        assert answer(server, tools=TOOLS, tool_choice="required")[2] == [WEATHER, NOW]
        for choice in ("auto", "required"):
            assert answer(server, tools=TOOLS, tool_choice=choice, stop=["}", '"'])[2] == [
                WEATHER,
                NOW,
            ]
        subset = {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "required", "tools": [named("now")]},
        }
        closes = {
            str(token): 20 for token in server.ask("/tokenize", {"prompt": "}"}).json()["tokens"]
        }
        for choice in (named("now"), subset):
            got = answer(
                server,
                tools=TOOLS,
                tool_choice=choice,
                logit_bias=closes,
                parallel_tool_calls=False,
            )
            assert got == ("", "", [NOW], "tool_calls")
        _, content, calls, _ = answer(server, tools=TOOLS, tool_choice="none")
        assert content.startswith("<tool_call")
        assert ("<tool_call>" in content, calls) == (False, [])
        assert answer(server) == ("", TWO_CALLS, [], "stop")
        _, _, ((name, arguments),), finish = answer(server, tools=TOOLS, max_tokens=26)
        assert (name, finish, AWKWARD.startswith(arguments)) == ("weather", "length", True)


@pytest.mark.parametrize("template", [QWEN, LLAMA, NEMO, SMALL, CODER, GEMMA, OSS])
def test_a_required_call_follows_its_schema_whatever_the_model_wants(serve, template):
    tool = {
        "name": "pick",
        "strict": True,
        "parameters": {"properties": {"n": {"enum": [4, 5]}}, "required": ["n"]},
    }
    with serve(template, "I would rather not.") as server:
        got = answer(
            server,
            tools=[{"type": "function", "function": tool}],
            tool_choice=named("pick"),
            reasoning_budget=1,
        )
        ((name, arguments),) = got[2]
        assert (name, json.loads(arguments)["n"] in (4, 5), got[3]) == ("pick", True, "tool_calls")


def test_only_a_strict_tool_must_be_enforceable(serve):
    city = {"pattern": r"(a)\1"}
    function = {"name": "weather", "parameters": {"properties": {"city": city}}}
    with serve(TOOLS_TEMPLATE, TWO_CALLS) as server:
        fields = {
            "tools": [{"type": "function", "function": function}],
            "tool_choice": named("weather"),
        }
        assert answer(server, **fields)[2] == [WEATHER]
        function["strict"] = True
        error = server.ask(CHAT, {"messages": HELLO, **fields}).error(400)
        assert error["param"] == "tools[0].function.parameters.properties.city.pattern"


def test_loose_schemas_are_enforced_as_far_as_they_can_be(serve):
    long = {"properties": {"text": {"type": "string", "maxLength": 65400}}, "required": ["text"]}
    tools = [
        {"type": "function", "function": {"name": f"n{i}", "parameters": long}} for i in "0123"
    ]
    fields = {
        "link": {"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083},
        "folder": {"type": "string", "format": "path"},
        "code": {"type": "string", "pattern": "^[a-z]+$", "maxLength": 8},
        "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
        "size": {"type": "integer", "multipleOf": 5},
    }
    schema = {"type": "object", "properties": fields, "required": [*fields]}
    entry = '{"link": "http://a", "folder": "/", "code": "ab", "tags": ["a", "b"], "size": 15}'
    with serve(TOOLS_TEMPLATE, entry) as server:
        form = {"type": "json_schema", "json_schema": {"name": "entry", "schema": schema}}
        assert answer(server, response_format=form) == ("", entry, [], "stop")
        _, _, ((_, arguments),), _ = answer(
            server, tools=tools, tool_choice="required", parallel_tool_calls=False
        )
        assert arguments.replace(" ", "").startswith('{"text":"')


def test_the_older_functions(serve):
    with serve(TOOLS_TEMPLATE, TWO_CALLS) as server:
        fields = {
            "model": "m",
            "messages": HELLO,
            "functions": [tool["function"] for tool in TOOLS],
        }
        choice = conforms(server.ask(CHAT, fields).json(), "CreateChatCompletionResponse")[
            "choices"
        ][0]
        assert choice["message"]["function_call"] == {"name": "weather", "arguments": AWKWARD}
        assert choice["finish_reason"] == "function_call"
        fields["messages"] = [
            *HELLO,
            choice["message"],
            {"role": "function", "name": "weather", "content": "Rain"},
        ]
        with server.client().chat.completions.stream(
            **fields, function_call={"name": "weather"}
        ) as stream:
            assert (
                stream.get_final_completion().choices[0].message.function_call.arguments == AWKWARD
            )


@pytest.mark.parametrize(("template", "opening"), [(QWEN3, "<think>\n"), (R1, "")])
def test_reasoning(serve, template, opening):
    thought = "Hm: </thin a\n\nb?"
    script = f'{opening}{thought}\n</think>\n\n{{"x": "</think>"}}'
    with serve(template, script, "--chat-template-kwargs", '{"enable_thinking": true}') as server:
        for form in ("text", "json_object"):
            assert answer(server, response_format={"type": form}) == (
                thought,
                '{"x": "</think>"}',
                [],
                "stop",
            )
        usage = server.ask(CHAT, {"messages": HELLO}).json()["usage"]
        assert (
            8
            < usage["completion_tokens_details"]["reasoning_tokens"]
            < usage["completion_tokens"] - 6
        )
        reasoning, *rest = answer(server, max_tokens=7)
        assert (thought.startswith(reasoning), rest) == (True, ["", [], "length"])


def test_reasoning_before_a_call_and_turned_off(serve):
    with serve(QWEN3, f"<think>Use <tool_call>?</think>\n{TWO_CALLS}") as server:
        for choice in ("auto", "required"):
            assert answer(server, tools=TOOLS, tool_choice=choice) == (
                "Use <tool_call>?",
                "",
                [WEATHER, NOW],
                "tool_calls",
            )
        assert answer(server, reasoning_effort="none")[0] == ""
        off = {"chat_template_kwargs": {"enable_thinking": False}}
        assert answer(server, reasoning_effort="high", **off)[0] == ""
        assert answer(server, reasoning_effort="high")[0] == "Use <tool_call>?"


BOOK = {"title": {"type": "string"}, "limit": {"type": "integer"}}
FIND = [
    {
        "type": "function",
        "function": {"name": "books/find", "parameters": {"properties": BOOK, "required": [*BOOK]}},
    }
]
FOUND = ("books/find", {"title": "12", "limit": 2})
TAGGED = (
    "<tool_call>\n<function=books/find>\n<parameter=limit>\n2\n</parameter>\n"
    "<parameter=title>\n12\n</parameter>\n</function>\n</tool_call>"
)
HARMONY = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>", "<|call|>"]
THINKING = ["<think>", "</think>"]


@pytest.mark.parametrize(
    ("template", "script", "controls", "reasoning"),
    [
        (CODER, TAGGED, ["<tool_call>", "</tool_call>"], ""),
        ("Qwen3.5-4B", f"Hm.\n</think>\n\n{TAGGED}", [], "Hm."),
        (
            "GLM-4.6",
            "\n<think>Hm.</think>\n<tool_call>books/find\n<arg_key>title</arg_key>\n<arg_value>12"
            "</arg_value>\n<arg_key>limit</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
            [],
            "Hm.",
        ),
        (
            GEMMA,
            '<|tool_call>call:books/find{limit:2,title:<|"|>12<|"|>}<tool_call|><|tool_response>',
            ["<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>"],
            "",
        ),
        (
            OSS,
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
            'to=functions.books/find <|constrain|>json<|message|>{"title":"12","limit":2}<|call|>',
            HARMONY,
            "Hm.",
        ),
        (
            QWEN3,
            '<think>Hm.\n<tool_call>\n{"name": "books/find", "arguments": {"title": "12", '
            '"limit": 2}}\n</tool_call>',
            THINKING,
            "Hm.",
        ),
    ],
    ids=["Qwen3-Coder", "Qwen3.5", "GLM", "Gemma 4", "gpt-oss", "unclosed reasoning"],
)
def test_a_call_in_the_models_own_syntax(serve, template, script, controls, reasoning):
    with serve(template, script, controls=controls) as server:
        thought, content, ((name, arguments),), finish = answer(server, tools=FIND, stop="2")
        assert (thought, content, finish) == (reasoning, "", "tool_calls")
        assert (name, json.loads(arguments)) == FOUND


@pytest.mark.parametrize(
    ("template", "script", "controls"),
    [
        (QWEN3, "<think>One. Two.\n</think>\n\nYes. No.", THINKING),
        (GEMMA, "<|channel>thought\nOne. Two.<channel|>Yes. No.", ["<|channel>", "<channel|>"]),
        (
            OSS,
            "<|channel|>analysis<|message|>One. Two.<|end|><|start|>assistant"
            "<|channel|>final<|message|>Yes. No.",
            HARMONY,
        ),
    ],
    ids=["Qwen3", "Gemma 4", "gpt-oss"],
)
def test_reasoning_between_control_tokens_has_no_stop_texts(serve, template, script, controls):
    thinking = ["--chat-template-kwargs", '{"enable_thinking": true}']
    with serve(template, script, *thinking, controls=controls) as server:
        for fields in ({}, {"tools": TOOLS}):
            assert answer(server, **fields) == ("One. Two.", "Yes. No.", [], "stop")
            assert answer(server, stop=["\n", "."], **fields) == ("One. Two.", "Yes", [], "stop")


def test_a_budget_closes_the_reasoning(serve):
    with serve(QWEN3, "<think>abcdefghijkl</think>Yes.", controls=THINKING) as server:
        for fields in ({}, {"tools": TOOLS}):
            assert answer(server, reasoning_budget=3, **fields) == ("abcd", "Yes.", [], "stop")
            assert answer(server, reasoning_budget=99, **fields)[:2] == ("abcdefghijkl", "Yes.")


def test_stop_tokens_and_many_stop_texts(serve):
    with serve(TOOLS_TEMPLATE, "abcdefgh") as server:
        ef = 256 + 2  # after the bytes, the third piece
        assert answer(server, stop_token_ids=[0, ef])[1:] == ("abcd", [], "stop")
        assert answer(server, stop=[*(f"c{n}" for n in range(500)), "de"])[1] == "abc"
        forced = answer(
            server, stop_token_ids=[*range(256)], response_format={"type": "json_object"}
        )
        assert forced[3] == "length" or isinstance(json.loads(forced[1]), dict)


def test_a_message_is_continued(serve):
    def continued(server, content):
        messages = [*HELLO, {"role": "assistant", "content": content}]
        return answer(server, messages=messages, continue_final_message=True)[:2]

    with serve(QWEN3, " so.</think>Yes") as server:
        assert continued(server, "It is") == ("", " so.</think>Yes")
        assert continued(server, "<think>It is") == (" so.", "Yes")


def test_a_template_that_shows_no_calls_is_refused(tmp_path):
    path = tmp_path / "listing.jinja"
    path.write_text("{{ tools }}{{ messages | join(attribute='content') }}")
    with Server(write_scripted(tmp_path / "model", ["Fine."]), "--chat-template", path) as server:
        assert server.ask(CHAT, {"messages": HELLO, "tools": TOOLS}).error(400)["param"] == "tools"
        assert answer(server, tools=TOOLS, tool_choice="none", temperature=0)[1] == "Fine."
