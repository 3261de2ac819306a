"""What a template itself writes for a reply is admitted by the grammar, and read back."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from conversations import message
from harness import data
from llama_source import llama_source
from rendering import HELLO, by_tandem
from replies import FIND, MUST_CALL, TOOLS, calling, calls_of, read, tool, walks, written

FLAT = {"title": 'a "b" <c>\n\\ é\'s}, ', "limit": 2, "code": "007", "exact": True, "weight": -0.5}
NESTED = {"tags": ["1", "b c"], "title": "12", "range": {"from": 3, "note": "true"}}
THOUGHT = "So, a < b."

# These put strings between Python's quotes, and escape nothing.
UNESCAPING = {"LFM2.5-8B-A1B", "LFM2.5-VL"}


def shows_tools(source: str) -> bool:
    (got,) = by_tandem([(source, {"messages": HELLO, "tools": TOOLS})])
    return "find_all" in got.get("text", "")


def check_calls(path: Path) -> None:
    source = path.read_text()
    flat = {**FLAT, "title": "a <b>\né}, "} if path.stem in UNESCAPING else FLAT
    strict = [tool("find", FIND, ("title",), strict=True), TOOLS[1]]
    cases = [
        ([("find", flat)], TOOLS, {}),
        ([("find", NESTED)], TOOLS, {}),
        ([("find_all", {})], TOOLS, {}),
        ([("find", flat)], strict, {"calling": MUST_CALL}),
        ([("find", {"title": ""}), ("find_all", {}), ("find", flat)], TOOLS, {}),
    ]
    for calls, tools, options in cases:
        turns = written(source, calling(calls, reasoning=THOUGHT), tools)
        assert turns or len(calls) > 1
        for request, reply in turns:
            (got,) = read(source, [reply], request, **options)
            made = calls if "find_all" in reply else calls[:1]  # some write only the first
            want = json.dumps(made, sort_keys=True)  # so that 1 is not true
            assert json.dumps(calls_of(got), sort_keys=True) == want, reply
            assert (got["reasoning"], got["text"]) == (THOUGHT * (THOUGHT in reply), ""), reply
            assert got["admits"], reply


def check_text_after_calls(path: Path) -> bool:
    """Whether the grammar admits any. The last tag of a turn of text is taken for its end token."""
    source, calls = path.read_text(), [("find", {"title": "x"}), ("find_all", {})]
    answer = written(source, message("assistant", "Yes"), TOOLS)[0][1]
    tags = re.findall(r"<[^<>]+>", "</s>" + answer.partition("Yes")[2])
    turns = written(source, calling(calls), TOOLS)
    if not turns:
        return False
    request, reply = turns[0]
    reply, variables = reply.partition(tags[-1])[0], {"eos_token": tags[-1]}
    plain, longer = read(source, [reply, f"{reply}\nWait."], request, variables=variables)
    if longer["admits"] and longer["calls"]:
        assert (plain["text"], longer["text"]) == ("", "Wait."), reply
        assert calls_of(plain) == calls_of(longer) == calls[: 1 + ("find_all" in reply)], reply
    return bool(longer["admits"] and longer["calls"])


def check_text(path: Path) -> None:
    source, text = path.read_text(), "Yes: {1 < 2}."
    for tools in ([], TOOLS) if shows_tools(source) else ([],):
        for request, reply in written(source, message("assistant", text, reasoning=THOUGHT), tools):
            (got,) = read(source, [reply[: reply.index(text) + len(text)]], request)
            want = {"reasoning": THOUGHT * (THOUGHT in reply), "text": text, "calls": []}
            assert got == {**want, "admits": True}, reply


def check_walks(path: Path) -> None:
    """Whatever the grammar admits for a strict tool is read as calls that satisfy its schema."""
    properties = {
        "title": {"type": "string", "minLength": 1},
        "limit": {"type": ["integer", "string"], "minimum": 10},
        "code": {"enum": ["1", "true", None, 2]},
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
    }
    tools = [tool("find", properties, ("title",), strict=True)]
    source, made = path.read_text(), calling([("find", {**FLAT, **NESTED})], reasoning=THOUGHT)
    request, reply = written(source, made, tools)[0]
    starts = [match.start() for match in re.finditer(r"[^\w\s]", reply)]
    spans = [reply[start : start + length] for start in starts for length in (9, 40, 400)]
    pieces = sorted({*reply, *spans, *"\n '\\", "true", "null", "None", "12"})
    results = walks(source, request, pieces, 10)
    assert len(results) >= 2
    for got in results:
        text = "".join(got["pieces"])
        assert got["calls"], text
        for _, arguments in calls_of(got):
            schema = tools[0]["function"]["parameters"]
            assert jsonschema.Draft202012Validator(schema).is_valid(arguments), (text, arguments)


def failures(paths: list[Path], check) -> dict[str, str]:
    failed = {}
    for path in paths:
        try:
            check(path)
        except (AssertionError, ValueError) as error:
            failed[path.stem] = str(error)[:900]
    return failed


def test_a_syntax_that_no_model_has() -> None:
    check_calls(Path(__file__).with_name("tagged.jinja"))
    check_text(Path(__file__).with_name("tagged.jinja"))


def test_real_templates() -> None:
    paths = sorted(data("templates").glob("*.jinja"))
    with_calls = [path for path in paths if "tool_calls" in path.read_text()]
    assert len(with_calls) >= 12
    assert failures(with_calls, check_calls) == {}
    assert failures(with_calls, check_walks) == {}
    assert failures(paths, check_text) == {}
    enclosed = {path.stem for path in with_calls if check_text_after_calls(path)}
    assert {"Qwen-Qwen3-0.6B", "Qwen3-Coder", "Qwen3.5-4B", "GLM-4.6"} <= enclosed
    assert not {"google-gemma-4-31B-it", "openai-gpt-oss-120b"} & enclosed


@pytest.mark.slow
def test_the_templates_of_llama_cpp() -> None:
    paths = sorted((llama_source() / "models/templates").glob("*.jinja"))
    with_tools = [path for path in paths if shows_tools(path.read_text())]
    assert len(with_tools) >= 66
    assert failures(with_tools, check_calls) == {}
    assert failures(with_tools, check_walks) == {}
    assert failures(with_tools, check_text) == {}
    assert failures(with_tools, check_text_after_calls) == {}
