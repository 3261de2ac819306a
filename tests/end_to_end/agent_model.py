"""A model that calls a tool and then answers, and what tests of the agents' protocols share."""

import json

from scripted import CONTROLS, pieces_of, write_scripted
from serving import TOOLS_TEMPLATE, Server, conforms

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
IGNORED, OMITTED = "X-Tandem-Ignored-Fields", "X-Tandem-Omitted-Tools"
QUESTION, THOUGHT, ANSWER = "What is the weather in Zürich?", "Let me see.", "It is sunny."
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
ARGUMENTS = {"city": "Zürich"}

# The model sees only the last token, so the template ends with this one after a tool's result.
CUE = CONTROLS[2]
TEMPLATE = (
    TOOLS_TEMPLATE.read_text().replace(
        "(message.content or '')",
        "('<think>' + message.reasoning_content + '</think>' if message.reasoning_content else '')"
        " + (message.content or '')",
    )
    + "{%- if add_generation_prompt and messages[-1].role == 'tool' %}"
    + f"{{{{ '{CUE}' }}}}{{% endif %}}"
)


TEXT = {"type": "text", "text": "a"}
FUNCTION = {"type": "function", "name": "f", "parameters": CITY, "strict": True}
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "a"}

# For each protocol, a body with most kinds of field.
FULL_BODIES = {
    RESPONSES: {
        "instructions": "a",
        "input": [
            {"type": "message", "role": "user", "content": [TEXT]},
            {"type": "reasoning", "summary": [TEXT], "encrypted_content": "a"},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {
                "type": "custom_tool_call",
                "call_id": "2",
                "name": "g",
                "namespace": "n",
                "input": "",
            },
            {"type": "function_call_output", "call_id": "1", "output": [TEXT]},
            {"type": "additional_tools", "tools": [{"type": "function", "name": "f"}]},
        ],
        "tools": [
            FUNCTION,
            {
                "type": "namespace",
                "name": "n",
                "tools": [{"type": "custom", "name": "g", "format": GRAMMAR}],
            },
        ],
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "function", "name": "f"}],
        },
        "text": {"format": {"type": "json_schema", "name": "n", "schema": {}}},
        "reasoning": {"effort": "low"},
        "include": ["reasoning.encrypted_content"],
        "truncation": "auto",
    },
    MESSAGES: {
        "system": [TEXT],
        "messages": [
            {
                "role": "user",
                "content": [{"type": "document", "source": {"type": "content", "content": [TEXT]}}],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "a"},
                    {"type": "tool_use", "id": "1", "name": "f", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "1",
                        "content": [{"type": "search_result", "content": [TEXT]}],
                    }
                ],
            },
            {"role": "assistant", "content": "a"},
        ],
        "tools": [{"name": "f", "input_schema": CITY, "strict": True}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {}}},
        "stop_sequences": ["a"],
    },
}


def call_of(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments)}}}\n</tool_call>'


def serve_agent(folder, *flags, says=None, thinks=False):
    """Its model calls `weather`, or says the text; and after a tool's result it gives ANSWER."""
    says = says or call_of("weather", ARGUMENTS)
    thought = f"<think>{THOUGHT}</think>" if thinks else ""
    marks = ["<think>", "</think>"] if thinks else []
    pieces = pieces_of(f"{thought}{says}{CONTROLS[0]}{CUE}{ANSWER}", marks)
    model = write_scripted(folder / "agent", pieces, marks, do_sample=False)
    template = folder / "agent.jinja"
    template.write_text(TEMPLATE)
    return Server(model, "--chat-template", template, *flags)


def serve_mirror(folder, *flags):
    """It refuses each conversation with the JSON that the template was given."""
    template = folder / "mirror.jinja"
    template.write_text(
        "{% if mirror %}{{ raise_exception('>>' + {'messages': messages, 'tools': tools,"
        " 'thinks': enable_thinking | default(none), 'effort': reasoning_effort | default(none)"
        "}[mirror] | tojson + '<<') }}{% endif %}" + TEMPLATE
    )
    return Server(write_scripted(folder / "mirror", ["ok"]), "--chat-template", template, *flags)


def seen(server, path, body, variable="messages"):
    reply = server.ask(path, body | {"chat_template_kwargs": {"mirror": variable}})
    message = json.loads(reply.body)["error"]["message"]
    assert ">>" in message, message
    return json.loads(message[message.index(">>") + 2 : message.rindex("<<")])


def named_events(server, path, body):
    """The data of a whole stream, in which each event is named after its type."""
    reply = server.ask(path, body | {"stream": True})
    assert reply.status == 200, reply.body
    *blocks, rest = reply.body.decode().split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        name, data = block.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def check_event(event):
    """Against its own schema, which is much quicker than against the union of all."""
    words = event["type"].replace("output_text", "text").replace(".", "_").split("_")
    name = "".join(map(str.capitalize, words)).removeprefix("Response")
    return conforms(event, f"Response{name}Event")
