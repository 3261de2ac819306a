"""Replies as the library's reader and grammar see them, without a model."""

import json
import os
import random
from typing import Any

from conversations import call, message
from harness import jsonl, parse, probe
from rendering import HELLO, Json, by_tandem

MAY_CALL, MUST_CALL, MAY_NOT_CALL = range(3)


def tool(name: str, properties: Json, required: tuple[str, ...] = (), **more: Any) -> Json:
    described = {key: {**schema, "description": "It"} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": described, "required": [*required]}
    function = {"name": name, "description": "Does it", "parameters": parameters, **more}
    return {"type": "function", "function": function}


FIND = {
    "title": {"type": "string"},
    "limit": {"type": "integer", "minimum": 1},
    "code": {"type": "string"},
    "exact": {"type": "boolean"},
    "weight": {"type": "number"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "range": {
        "type": "object",
        "properties": {"from": {"type": "integer"}, "note": {"type": "string"}},
        "additionalProperties": False,
    },
}
TOOLS = [tool("find", FIND, ("title",)), tool("find_all", {})]


def cuts(text: str) -> list[list[str]]:
    """Whole, by characters, and at random."""
    ways = [[text], [*text]]
    for seed in range(2):
        ends = sorted(random.Random(seed).sample(range(len(text)), len(text) // 4))
        ways.append([text[a:b] for a, b in zip([0, *ends], [*ends, len(text)], strict=True)])
    return ways


def read(template: str, replies: list[str], request: Json | None = None, **more: Any) -> list[Json]:
    """What each reply comes to, which must not depend on how it is cut."""
    line = {
        "template": template,
        "request": {"messages": HELLO, "tools": TOOLS, **(request or {})},
        "replies": [pieces for reply in replies for pieces in cuts(reply)],
        **more,
    }
    (answer,) = parse(probe("reply", stdin=jsonl([line])).decode())
    assert "error" not in answer, answer["error"]
    results, ways = answer["replies"], len(cuts(""))
    for index, result in enumerate(results):
        assert result == results[index // ways * ways]
    return results[::ways]


def walks(template: str, request: Json, pieces: list[str], count: int) -> list[Json]:
    """What random replies come to that the grammar admits where a call is required."""
    line = {"template": template, "request": request, "replies": [], "calling": MUST_CALL}
    stdin = jsonl([{**line, "pieces": pieces, "walks": count}])
    return list(parse(probe("reply", stdin=stdin).decode())[0]["replies"])


def calls_of(result: Json) -> list[tuple[str, Any]]:
    return [(each["name"], json.loads(each["arguments"])) for each in result["calls"]]


def written(template: str, reply: Json, tools: list[Json]) -> list[tuple[Json, str]]:
    """Requests, each with what the template writes for the reply after that request's prompt."""
    modes = [{}, {"enable_thinking": True}, {"enable_thinking": False}]
    requests = [{"messages": HELLO, "tools": tools, "chat_template_kwargs": mode} for mode in modes]
    turns = [{**r, "messages": [*HELLO, reply], "add_generation_prompt": False} for r in requests]
    texts = [got.get("text") for got in by_tandem((template, r) for r in [*requests, *turns])]
    found = {}
    for request, prompt, whole in zip(requests, texts[:3], texts[3:], strict=True):
        if prompt and whole:
            prompt, whole = (text[text.rindex("Hello") :] for text in (prompt.rstrip(), whole))
            if whole.startswith(prompt):
                rest = whole[len(prompt) :].lstrip()
            elif not found and request is requests[-1]:
                rest = after_header(prompt, whole)
            else:
                continue
            if prompt.endswith("<think>") and "</think>" not in rest:  # it writes none back
                rest = "</think>" + rest
            found[prompt] = (request, rest)
    return [*found.values()]


def after_header(prompt: str, whole: str) -> str:
    """For templates that do not write a turn as they prompt for it. Command R+ adds a turn of
    instructions, before the prompt's last tag and after a reply."""
    last_tag = prompt[prompt.rindex("<") :]
    if last_tag in whole:
        return whole.partition(last_tag)[2].partition("<|START_OF_TURN_TOKEN|>")[0].lstrip()
    shared = os.path.commonprefix([prompt, whole])
    start = shared.rindex("<") if shared.rfind("<") > shared.rfind(">") else len(shared)
    return whole[start:]


def calling(calls: list[tuple[str, Json]], **more: Any) -> Json:
    listed = [call(number, *each) for number, each in enumerate(calls)]
    return message("assistant", "", tool_calls=listed, **more)
