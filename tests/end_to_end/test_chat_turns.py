"""Conversations that templates were not written for: system messages in their middle, a last
message that is to be continued, and calls where a template writes none."""

import json
from pathlib import Path

import jinja2
import pytest
from conversations import CALLS, RESULTS, TOOLS, message
from harness import data
from rendering import HELLO, Json, by_jinja2, by_tandem

FIRST_ONLY = (
    "{% for m in messages %}{{ raise_exception('Late') if m.role == 'system' and not loop.first }}"
    "{{ m.role[0] }}:{{ m.content }};{% endfor %}"
)
HOISTING = (
    "{% for m in messages if m.role == 'system' %}s:{{ m.content }};{% endfor %}"
    "{% for m in messages if m.role != 'system' %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
)
DROPPING = (
    "{% for m in messages %}{% if loop.first or m.role != 'system' %}"
    "{{ m.role[0] }}:{{ m.content }};{% endif %}{% endfor %}"
)
PLAIN = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "t": "tool"}


def rendered(source: str, messages: list[Json], **more: object) -> str:
    (got,) = by_tandem([(source, {"messages": messages, **more})])
    assert "error" not in got, got
    return str(got["text"])


def numbered(roles: str) -> list[Json]:
    return [message(ROLES[letter], str(number)) for number, letter in enumerate(roles)]


@pytest.mark.parametrize("source", [FIRST_ONLY, HOISTING, DROPPING])
def test_a_later_system_message_joins_its_neighbour(source: str) -> None:
    for roles, want in [
        ("sdu", "s:0\n\n1;u:2;"),
        ("sus", "s:0;u:1\n\n2;"),
        ("uadsu", "u:0;a:1;u:2\n\n3\n\n4;"),
        ("uatsa", "u:0;a:1;t:2\n\n3;a:4;"),
        ("uasa", "u:0;a:1;u:2;a:3;"),
    ]:
        assert rendered(source, numbered(roles)) == want


def test_a_template_that_takes_them_gets_them() -> None:
    assert rendered(PLAIN, numbered("sduas")) == "s:0;s:1;u:2;a:3;s:4;"


def real_templates() -> list[Path]:
    return sorted(data("templates").glob("*.jinja"))


def test_real_templates_keep_the_prefix_before_a_later_system_message() -> None:
    start = [*HELLO, message("assistant", "Yes?")]
    for path in real_templates():
        source, question = path.read_text(), message("user", "Why")
        before = rendered(source, [*start, question]).partition("Yes?")[0]
        text = rendered(source, [*start, message("developer", "Mind"), question])
        assert text.startswith(before + "Yes?"), path.name
        assert len(before) < text.index("Mind") < text.index("Why"), path.name


@pytest.mark.parametrize("content", ["The longest is", "It is ", ""])
def test_the_prompt_ends_inside_a_message_that_is_continued(content: str) -> None:
    for path in real_templates():
        source = path.read_text()
        whole = [*HELLO, message("assistant", content + "|REST ")]
        want = by_jinja2(source, messages=whole, tools=[], add_generation_prompt=False)
        head, _, tail = str(want).partition("|REST")
        if content and not tail.startswith(" "):  # it trims
            head = head.rstrip()
        got = rendered(
            source, [*HELLO, message("assistant", content)], continue_final_message=True, tools=[]
        )
        assert got.partition("Hello")[2] == head.partition("Hello")[2], path.name


def test_a_message_that_the_template_drops_cannot_be_continued() -> None:
    request = {"messages": numbered("ua"), "continue_final_message": True}
    assert "that the template writes" in by_tandem([("x", request)])[0]["error"]


@pytest.mark.parametrize(
    ("sign", "want"),
    [
        ("List of tools: ", '<|tool_call_start|>[f(a="x\\n", b=[True]), g()]<|tool_call_end|>'),
        (
            "<|tool_call|>",
            '<|tool_call|>[{"name": "f", "arguments": {"a": "x\\n", "b": [true]}}, '
            '{"name": "g", "arguments": {}}]',
        ),
    ],
)
def test_calls_are_written_for_a_template_that_has_none(sign: str, want: str) -> None:
    calls = [{"name": "f", "arguments": {"a": "x\n", "b": [True]}}, {"name": "g"}]
    calling = message("assistant", None, tool_calls=[{"function": call} for call in calls])
    assert rendered(sign + PLAIN, [*HELLO, calling]) == f"{sign}u:Hello;a:{want};"


def test_what_templates_for_other_runtimes_need() -> None:
    turns = [*HELLO, message("assistant", "", tool_calls=CALLS[:1]), RESULTS[0]]
    joining = "{{ '' + messages[1].tool_calls[0].function.arguments }}"
    assert json.loads(rendered(joining, turns)) == CALLS[0]["function"]["arguments"]
    insisting = "{{ raise_exception('Think') if messages[1].reasoning_content is undefined }}."
    assert rendered(insisting, turns) == "."
    lazy = "{{ tools | map(attribute='type') | tojson }}"
    assert rendered(lazy, turns, tools=TOOLS) == '["function", "function"]'
    queue = (
        "{% set a = [1, 2] + [3] %}{% set b = a.copy() %}{% set c = a[:2] %}{% set d = a | list %}"
        "{{ a.append(4) }}{{ b.append(5) }}{{ c.append(6) }}{{ a.pop(0) }}{{ a.pop(1) }}"
        "{{ b.pop() }}{{ b.append(7) }}{{ a }}{{ b }}{{ c }}{{ d }}"
    )
    assert rendered(queue, turns) == jinja2.Template(queue).render()
    for cycle in ("{{ a }}", "{{ a == b }}", "{{ a | tojson }}"):
        source = "{% set a, b = [], [] %}{{ a.append(a) }}{{ b.append(b) }}" + cycle
        assert "deep" in by_tandem([(source, {"messages": HELLO})])[0]["error"]
