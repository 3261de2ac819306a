"""Replies as models really spell them, and what a grammar lets them be."""

import json
from pathlib import Path
from typing import Any

import pytest
from harness import data
from rendering import Json
from replies import MAY_NOT_CALL, MUST_CALL, calls_of, read, tool

TAGGED = Path(__file__).with_name("tagged.jinja").read_text()
HERMES = Path(__file__).with_name("tools.jinja").read_text() + "{# <think> #}"
PYTHON = "List of tools: {{ tools }}{% for m in messages %}{{ m.content }}<over>{% endfor %}"
LLAMA, OSS = "meta-llama-Llama-3.1-8B-Instruct", "openai-gpt-oss-120b"
CALL = '<tool_call>\n{"name": "find", "arguments": {"title": "x"}}\n</tool_call>'
FOUND = [("find", {"title": "x"})]


def source_of(template: str) -> str:
    return template if "{" in template else data(f"templates/{template}.jinja").read_text()


def tagged(name: str = "find", **arguments: str) -> str:
    members = "".join(f"<with {key}>\n{value}\n</with>\n" for key, value in arguments.items())
    return f'<do>\n<what is="{name}">\n{members}</do>'


def admitted(template: str, replies: list[str], *request: Json, **more: Any) -> list[bool]:
    return [got["admits"] for got in read(source_of(template), replies, *request, **more)]


SPELLINGS = {
    HERMES: [
        '<tool_call>{"name":"find","arguments":{"title":"x"}}</tool_call>',
        '\n<tool_call>\n{\n  "name": "find",\n  "arguments": {\n    "title": "x"\n  }\n}',
        '<tool_call>\n{"name": "find", "parameters": {"title": "x"}}\n</tool_call>',
    ],
    TAGGED: ['<do><what is="find"><with title>x</with></do>', tagged(title="x")],
    PYTHON: [
        "<|tool_call_start|>[find(title='x')]<|tool_call_end|>",
        '<|tool_call_start|>[find(title="x")]',
    ],
    LLAMA: [
        '{"name":"find","parameters":{"title":"x"}}',
        '\n{"type": "function", "name": "find", "parameters": {"title": "x"}}',
        '<|python_tag|>{"name": "find", "arguments": {"title": "x"}}',
    ],
    "Qwen3-Coder": ["<function=find>\n<parameter=title>\nx\n</parameter>\n</function>"],
    OSS: [
        f'{head}<|message|>{{"title":"x"}}'
        for head in [
            "<|channel|>commentary to=functions.find <|constrain|>json",
            "<|channel|>commentary to=functions.find json",
            "<|channel|>commentary to=functions.find",
            "<|channel|>analysis to=functions.find code",
            " to=functions.find<|channel|>commentary <|constrain|>json",
        ]
    ],
}


@pytest.mark.parametrize("template", SPELLINGS, ids=lambda template: template[:20])
def test_other_spellings_of_a_call(template: str) -> None:
    replies = SPELLINGS[template]
    for reply, got in zip(replies, read(source_of(template), replies), strict=True):
        assert (calls_of(got), got["text"], got["admits"]) == (FOUND, "", True), reply


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({"type": "string"}, {"7": "7", "null": "null", "": "", " a\n\n": " a\n\n", "[1]": "[1]"}),
        ({"type": ["string", "null"]}, {"None": None, "null": None, "Nonesuch": "Nonesuch"}),
        (
            {"anyOf": [{"type": "integer"}, {"type": "string"}]},
            {"7": 7, "7.5": "7.5", "7 a": "7 a"},
        ),
        ({"type": ["integer", "string"], "minimum": 10}, {"12": 12, "7": "7"}),
        ({"maxLength": 3}, {"7": "7"}),
        ({"$ref": "#/properties/other"}, {"True": True, "false": False}),
        ({"enum": ["1", "true"]}, {"1": "1", "true": "true"}),
        ({"type": "array"}, {"['a\\'\"', None, {'b': 1.5}]": ["a'\"", None, {"b": 1.5}]}),
        ({}, {"7": 7, "{}": {}, "{a": "{a", '"a"': '"a"', "007": "007"}),
    ],
    ids=str,
)
def test_a_value_has_the_type_of_its_schema(schema: Json, values: Json) -> None:
    tools = [tool("find", {"v": schema, "other": {"type": "boolean"}})]
    results = read(TAGGED, [tagged(v=text) for text in values], {"tools": tools})
    got = [calls_of(result)[0][1]["v"] for result in results]
    assert json.dumps(got) == json.dumps([*values.values()])
    assert all(result["admits"] for result in results)


def test_arguments_are_held_to_the_schema() -> None:
    assert admitted(TAGGED, [tagged(limit="2", title="x"), tagged("find_all")]) == [True] * 2
    wrong = [
        tagged(limit="2"),
        tagged(title="x", limit="two"),
        tagged(title="x", limit="0"),
        tagged(title="x", range='{"to": 1}'),
        tagged("lose"),
        "Text, and then <do> nothing",
    ]
    assert admitted(TAGGED, wrong) == [False] * len(wrong)
    assert (
        admitted(HERMES, [CALL.replace('"x"', "1"), CALL.replace("title", "code")]) == [False] * 2
    )


def test_arguments_that_the_schema_does_not_name() -> None:
    open_ended = tool("find", {"a": {"type": "string"}})
    open_ended["function"]["parameters"]["additionalProperties"] = {"type": "integer"}
    (got,) = read(TAGGED, [tagged(a="1", ab="2")], {"tools": [open_ended]})
    assert (calls_of(got), got["admits"]) == ([("find", {"a": "1", "ab": 2})], True)


def test_what_may_be_called() -> None:
    replies = ["Hi", f"Hi {CALL}", CALL, CALL * 2]
    assert admitted(HERMES, replies) == [True, True, True, True]
    assert admitted(HERMES, replies, single=True) == [True, True, True, False]
    assert admitted(HERMES, replies, calling=MUST_CALL) == [False, False, True, True]
    assert admitted(HERMES, replies, calling=MAY_NOT_CALL) == [True, False, False, False]
    assert admitted(HERMES, replies, answer="Hi") == [True, False, True, True]


ENDS = {"variables": {"eos_token": "<|im_end|>"}}


@pytest.mark.parametrize(
    ("template", "end"),
    [(HERMES, "<|im_end|>"), (TAGGED, "<over>"), (PYTHON, "<over>")],
    ids=["JSON", "tags", "Python"],
)
def test_text_after_and_between_calls(template: str, end: str) -> None:
    call, variables = SPELLINGS[template][0], {"eos_token": end}
    cases = {
        f"{call}\nWait.": ("Wait.", FOUND),
        f"{call}\n\n": ("", FOUND),
        f"{call}And {call}\n{call}more": ("Andmore", FOUND * 3),
        f"{call}< {call[1:]}": (f"< {call[1:]}", FOUND),
    }
    for got, want in zip(
        read(template, [*cases], variables=variables), cases.values(), strict=True
    ):
        assert (got["text"], calls_of(got), got["admits"]) == (*want, True)


def test_where_no_text_follows_a_call() -> None:
    replies = [f"{CALL}\n\n", f"{CALL}Wait."]
    for options in ({"calling": MUST_CALL}, {"answer": "Hi"}):
        assert admitted(HERMES, replies, **options, **ENDS) == [True, False]
    thinking = HERMES + "{{ '<think>' if add_generation_prompt }}"
    assert admitted(thinking, [*replies, f"</think>{CALL}Wait."], **ENDS) == [True, False, True]
    assert admitted(HERMES, [f"{CALL}Wait <tool_call>{{}}"], **ENDS) == [False]


def test_a_second_call_ends_a_reply_that_may_have_one() -> None:
    replies = [f"{CALL}So\n{CALL}", f"<think>{CALL}{CALL}"]
    parted, reasoned = read(HERMES, replies, single=True, **ENDS)
    assert (parted["text"], calls_of(parted), calls_of(reasoned)) == ("So", FOUND, FOUND)


def test_an_empty_list_of_properties() -> None:
    """At the root it allows no arguments. An argument that has one may be any object."""
    tools = [tool("find", {"title": {"type": "object", "properties": {}}}), tool("none", {})]
    call = CALL.replace('"x"', '{"a": 1}')
    assert admitted(HERMES, [call, call.replace("find", "none")], {"tools": tools}) == [True, False]


def test_json_that_is_no_call_is_text() -> None:
    texts = ['{"name": "finder"}', ' {"name":"Ada"}', 'So {"name": "find", "parameters": {}}', "{"]
    for text, got in zip(texts, read(source_of(LLAMA), texts), strict=True):
        assert got == {"reasoning": "", "text": text, "calls": [], "admits": True}
    assert admitted(LLAMA, ['{"name": "find", "born": 1}', '{"name":"find"']) == [False] * 2


@pytest.mark.parametrize(
    ("reply", "reasoning", "text", "calls"),
    [
        (f"<think>Hm\n{CALL}", "Hm", "", FOUND),
        (f"<think>Hm\n{CALL}\n{CALL}</think>\n", "Hm", "", FOUND * 2),
        (f"<think>A <tool_call>? {CALL}", "A <tool_call>?", "", FOUND),
        (f"<think>Say {CALL}? No.</think>", f"Say {CALL}? No.", "", []),
        (f"<think>Say {CALL}</think>No.", f"Say {CALL}", "No.", []),
        (f"<think>Say {CALL}</think>{CALL}", f"Say {CALL}", "", FOUND),
        (f"<think>{CALL.replace(':', ' ', 3)}</think>", CALL.replace(":", " ", 3), "", []),
    ],
    ids=range(7),
)
def test_a_call_in_reasoning_counts_if_the_reply_ends_there(
    reply: str, reasoning: str, text: str, calls: list[Any]
) -> None:
    (got,) = read(HERMES, [reply])
    assert (got["reasoning"], got["text"], calls_of(got)) == (reasoning, text, calls)
    assert got["admits"]


def test_reasoning_gives_a_strict_tool_no_call_that_breaks_its_schema() -> None:
    request = {"tools": [tool("find", {"title": {"const": "x"}}, strict=True)]}
    bad = CALL.replace('"x"', '"y"')
    closed, followed, alone = read(
        HERMES, [f"<think>{bad}</think>", f"<think>{bad}\n{CALL}", f"<think>{bad}"], request
    )
    assert (calls_of(closed), calls_of(followed), alone["admits"]) == ([], FOUND, False)


def test_sections_in_any_order() -> None:
    then = "<|end|><|start|>assistant"
    thought, final = "<|channel|>analysis<|message|>Hm.", "<|channel|>final<|message|>"
    preamble = f"{thought}{then}<|channel|>commentary<|message|>I look.{then}"
    (got,) = read(source_of(OSS), [preamble + SPELLINGS[OSS][0]])
    assert (got["reasoning"], got["text"], calls_of(got)) == ("Hm.", "I look.", FOUND)
    assert got["admits"]
    shaped = {"answer": {"schema": {"type": "array"}}}
    good, bad = read(source_of(OSS), [f"{thought}{then}{final}{x}" for x in ("[1]", "1")], **shaped)
    assert (good["text"], good["admits"], bad["admits"]) == ("[1]", True, False)


@pytest.mark.parametrize("template", [TAGGED, HERMES, LLAMA, OSS], ids=range(4))
def test_a_thousand_tools_with_any_names(template: str) -> None:
    properties = {key: {"type": "string"} for key in ("title", "author", "shelf")}
    tools = [tool(f"mcp__library/find é {number}", properties) for number in range(1000)]
    reply = SPELLINGS[template][0].replace("find", "mcp__library/find é 99")
    (got,) = read(source_of(template), [reply], {"tools": tools})
    assert (calls_of(got), got["admits"]) == ([("mcp__library/find é 99", {"title": "x"})], True)
