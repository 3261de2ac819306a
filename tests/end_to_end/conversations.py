"""Chat requests, in the form in which `transformers` takes them."""

from typing import Any

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'Météo, if 1 < 2 & "it\'s" asked\nfor',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Such as 東京"},
                    "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
                    "days": {"type": "integer", "minimum": 1, "maximum": 7.0, "nullable": True},
                    "hours": {"type": "array", "items": {"type": "number"}, "description": "When"},
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "note",
            "description": "Keeps a note",
            "parameters": {
                "type": "object",
                "properties": {
                    "entry": {
                        "type": "object",
                        "description": "",
                        "properties": {"text": {"type": ["string", "null"]}},
                        "required": ["text"],
                    }
                },
            },
        },
    },
]


def message(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def call(number: int, name: str, arguments: Any) -> dict[str, Any]:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def result(number: int, name: str, content: str) -> dict[str, Any]:
    return message("tool", content, tool_call_id=f"call{number:05}", name=name)


SYSTEM = message("system", " Be brief. /no_think\n")
QUESTION = message("user", "\n Is it <warm> in Zürich? 😀 ")
CALLS = [
    call(1, "weather", {"city": "Zürich", "days": 2, "hours": [0.5, 1e-07], "unit": None}),
    call(2, "note", {"entry": {"text": 'a "b"\n', "done": True}}),
]
RESULTS = [result(1, "weather", '{"degrees": 21}'), result(2, "note", "kept")]
THOUGHT = {"reasoning_content": "\nHm.\n", "thinking": "\nHm.\n"}

CONVERSATIONS = [
    [QUESTION],
    [SYSTEM, QUESTION],
    [QUESTION, message("assistant", "<think>\nHm.\n</think>\n\nYes."), message("user", "")],
    [SYSTEM, QUESTION, message("assistant", "Yes.", **THOUGHT)],
    [QUESTION, QUESTION],
    [QUESTION, message("assistant", "", tool_calls=CALLS[:1], **THOUGHT), RESULTS[0]],
    [
        *[SYSTEM, QUESTION, message("assistant", "Let me see.", tool_calls=CALLS), *RESULTS],
        *[message("assistant", "It is."), message("user", "Thanks")],
    ],
]

VARIABLES: list[dict[str, Any]] = [
    {},
    {"add_generation_prompt": False},
    {"enable_thinking": False},
    {"enable_thinking": True, "reasoning_effort": "high", "builtin_tools": ["browser", "python"]},
]
