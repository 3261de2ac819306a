"""Calls of tools and reasoning, from models that write what a script says, under real templates."""

import json
import re

import pytest
from harness import data
from scripted import CONTROLS, write_scripted
from serving import CHAT, HELLO, TOOLS_TEMPLATE, Server, conforms

QWEN, QWEN3 = "Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B"
HERMES, LLAMA = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "meta-llama-Llama-3.2-3B-Instruct"
NEMO, SMALL = "mistralai-Mistral-Nemo-Instruct-2407", "Mistral-Small-3.2-24B-Instruct-2506"
R1 = "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"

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


def pieces_of(script):
    """As short as they can be while all differ, so that markers are cut."""
    pieces = []
    for part in re.split(f"({'|'.join(map(re.escape, CONTROLS))})", script):
        piece, start = "", len(pieces)
        for char in [part] if part in CONTROLS else part:
            piece += char
            if len(piece) > 1 and piece not in pieces:
                pieces, piece = [*pieces, piece], ""
        if piece:
            assert len(pieces) > start
            pieces[-1] += piece
    return pieces


@pytest.fixture
def serve(tmp_path):
    def start(template, script, *flags):
        model = write_scripted(tmp_path / "model", pieces_of(script), do_sample=False)
        path = template if template == TOOLS_TEMPLATE else data(f"templates/{template}.jinja")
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
        *((template, TWO_CALLS, "", [WEATHER, NOW]) for template in (QWEN, QWEN3, HERMES)),
        (QWEN, f"Let me <tool look.\n\n{TWO_CALLS}", "Let me <tool look.", [WEATHER, NOW]),
        (QWEN, "No need: a <tool_cal \n", "No need: a <tool_cal \n", []),
        (LLAMA, f'{{"name": "weather", "parameters": {AWKWARD}}}', "", [WEATHER]),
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


@pytest.mark.parametrize("template", [QWEN, LLAMA, NEMO, SMALL])
def test_a_required_call_follows_its_schema_whatever_the_model_wants(serve, template):
    tool = {
        "name": "pick",
        "strict": True,
        "parameters": {"properties": {"n": {"enum": [4, 5]}}, "required": ["n"]},
    }
    with serve(template, "I would rather not.") as server:
        got = answer(
            server, tools=[{"type": "function", "function": tool}], tool_choice=named("pick")
        )
        ((name, arguments),) = got[2]
        assert (name, json.loads(arguments)["n"] in (4, 5), got[3]) == ("pick", True, "tool_calls")


def test_only_a_strict_tool_must_be_enforceable(serve):
    function = {"name": "weather", "parameters": {"properties": {"city": {"not": {"const": ""}}}}}
    with serve(TOOLS_TEMPLATE, TWO_CALLS) as server:
        fields = {
            "tools": [{"type": "function", "function": function}],
            "tool_choice": named("weather"),
        }
        assert answer(server, **fields)[2] == [WEATHER]
        function["strict"] = True
        error = server.ask(CHAT, {"messages": HELLO, **fields}).error(400)
        assert error["param"] == "tools[0].function.parameters.properties.city.not"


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


def test_a_form_that_is_not_known_is_refused(serve):
    with serve("Qwen3-Coder", "Fine.") as server:
        assert server.ask(CHAT, {"messages": HELLO, "tools": TOOLS}).error(400)["param"] == "tools"
        assert answer(server, tools=TOOLS, tool_choice="none")[1] == "Fine."
