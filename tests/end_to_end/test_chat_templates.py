"""Real templates, where a template comes from, what a request may hold, and the prompt's tokens."""

import itertools
import json
from pathlib import Path
from typing import Any

import pytest
import tokenizers
from conversations import CALLS, CONVERSATIONS, QUESTION, RESULTS, TOOLS, VARIABLES, call, message
from harness import batch, data, jsonl, parse, refusal, tandem
from rendering import HELLO, Json, Raised, agrees, by_jinja2, by_tandem
from tiny import TOKENS, Tiny

BOS, EOS = TOKENS.index("<s>"), TOKENS.index("</s>")
ECHO = "{{ messages | tojson }}"


def real_templates() -> list[Path]:
    paths = sorted(data("templates").glob("*.jinja"))
    assert paths
    return paths


def differences_from_jinja2(path: Path) -> tuple[list[str], int]:
    """And how many of the requests Jinja2 could render."""
    source = path.read_text()
    cases = list(itertools.product(CONVERSATIONS, [None, TOOLS], VARIABLES))

    def by_reference() -> list[str | Exception]:
        wanted = []
        for messages, tools, variables in cases:
            want = by_jinja2(source, messages=messages, tools=tools, **variables)
            if not tools and not isinstance(want, str | Raised):  # it loops over tools regardless
                want = by_jinja2(source, messages=messages, tools=[], **variables)
            wanted.append(want)
        return wanted

    before = by_reference()
    requests = [{"messages": m, "tools": t, "chat_template_kwargs": v} for m, t, v in cases]
    results = by_tandem((source, request) for request in requests)
    if not all(map(agrees, results, before)):  # some templates write the date
        before = [
            a if agrees(r, a) else b
            for r, a, b in zip(results, before, by_reference(), strict=True)
        ]
    pairs = zip(results, before, strict=True)
    found = [
        f"{path.name}: {got} in place of {want!r}" for got, want in pairs if not agrees(got, want)
    ]
    return found, sum(isinstance(want, str) for want in before)


def test_real_templates_match_jinja2() -> None:
    for path in real_templates():
        found, rendered = differences_from_jinja2(path)
        assert found == []
        assert rendered >= 16, path.name


def test_real_templates_take_what_the_specification_allows() -> None:
    arguments = json.dumps(CALLS[0]["function"]["arguments"])
    calling = message("assistant", None, tool_calls=[call(1, "weather", arguments)], refusal=None)
    request = {
        "messages": [QUESTION, calling, RESULTS[0]],
        "tools": [{"type": "function", "function": {"name": "weather"}}],
    }
    for path in real_templates():
        (got,) = by_tandem([(path.read_text(), request)])
        if "tool_calls" in path.read_text():
            assert "city" in got["text"], path.name
            assert '\\"city\\"' not in got["text"], path.name  # not as a string within JSON


@pytest.mark.slow
def test_real_templates_match_transformers(smollm: Path) -> None:
    import transformers

    # AutoTokenizer would take GPT-2's class, which drops the file's rule for digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(smollm)
    calling = message("assistant", None, tool_calls=CALLS[:1], reasoning="Hm.")
    chats = [*CONVERSATIONS, [QUESTION, calling, RESULTS[0]]]
    compared = 0
    for path in real_templates():
        source = path.read_text().replace("strftime_now(", "('today' or strftime_now).format(")
        requests = [{"messages": messages, "tools": TOOLS} for messages in chats]
        results = by_tandem([(source, request) for request in requests], smollm)
        for messages, got in zip(chats, results, strict=True):
            options = {"chat_template": source, "tools": TOOLS, "add_generation_prompt": True}
            try:
                text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
            except Exception:
                continue
            ids = tokenizer.apply_chat_template(messages, **options)["input_ids"]
            assert got == {"text": text, "tokens": ids}, path.name
            compared += 1
    assert compared >= 100


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        (message("developer", "a"), message("system", "a")),
        (message("user", [{"type": "text", "text": t} for t in "ab"]), message("user", "ab")),
        (message("user", "a\0b", name=None, tool_calls=[]), message("user", "a\0b")),
        (message("assistant", None, tool_calls=CALLS), {"role": "assistant", "tool_calls": CALLS}),
        (
            message("assistant", "", reasoning="a"),
            message("assistant", "", reasoning="a", thinking="a", reasoning_content="a"),
        ),
        *[
            (
                message("assistant", "", tool_calls=[call(1, "f", wire)]),
                message("assistant", "", tool_calls=[call(1, "f", parsed)]),
            )
            for wire, parsed in [('{"a": [1.0]}', {"a": [1.0]}), ("", {}), ('{"a": ', '{"a": ')]
        ],
    ],
)
def test_messages_as_a_template_sees_them(given: Json, seen: Json) -> None:
    assert json.loads(by_tandem([(ECHO, {"messages": [given]})])[0]["text"]) == [seen]


def test_only_what_a_template_lacks_is_filled_in() -> None:
    request = {"messages": [message("assistant", None)]}
    named = {**request, "tools": [{"function": {"name": "f"}}]}
    cases = [
        ("{{ messages[0].content is defined }}{{ tools }}", request),
        ("{{ messages[0].content + 'a' }}{{ tools }}", request),
        ("{{ messages[0].content is defined }}{{ tools | length }}", request),
        ("{{ messages[0].content + tools[0].function.description }}{{ tools[0].function }}", named),
    ]
    whole = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}
    assert [got["text"] for got in by_tandem(cases)] == ["FalseNone", "aNone", "False0", str(whole)]
    insisting = "{{ raise_exception('No tools') if tools is none }}"
    assert "No tools" in by_tandem([(insisting, request)])[0]["error"]


@pytest.mark.parametrize(
    ("request_", "start"),
    [
        ([], "a chat request must be an object"),
        ({"messages": []}, "messages must be a list"),
        ({"messages": [*HELLO, "a"]}, "messages[1] must be an object"),
        ({"messages": [message("usr", "a")]}, "messages[0].role must be"),
        ({"messages": [message("user\0", "a")]}, "messages[0].role must be"),
        ({"messages": [message("user", None)]}, "messages[0].content must be"),
        ({"messages": [message("user", [{"type": "image_url"}])]}, "messages[0].content[0].type"),
        ({"messages": [message("user", ["a"])]}, "messages[0].content[0].text must be"),
        ({"messages": [message("assistant", "", tool_calls=1)]}, "messages[0].tool_calls must"),
        ({"messages": [message("assistant", "", tool_calls=[1])]}, "messages[0].tool_calls[0]."),
        ({"messages": HELLO, "tools": {}}, "tools must be a list"),
        ({"messages": HELLO, "tools": [{"function": {}}]}, "tools[0].function.name must be"),
        ({"messages": HELLO, "chat_template_kwargs": 1}, "chat_template_kwargs must be"),
        ({"messages": HELLO, "chat_template_kwargs": {"tools": 1}}, "chat_template_kwargs must"),
        ({"messages": HELLO, "add_generation_prompt": "no"}, "add_generation_prompt must be"),
        ({"messages": HELLO, "continue_final_message": 1}, "continue_final_message must be"),
        (
            {"messages": HELLO, "continue_final_message": True, "add_generation_prompt": True},
            "continue_final_message cannot go",
        ),
    ],
)
def test_a_wrong_field_is_named(request_: Any, start: str) -> None:
    assert by_tandem([(ECHO, request_)])[0]["error"].startswith(start)


def ids_of(model: Path, text: str, *flags: str) -> list[int]:
    return [int(i) for i in tandem("tokenize", model, *flags, stdin=text.encode()).stdout.split()]


def test_there_is_exactly_one_bos(tiny: Path, tmp_path: Path) -> None:
    starts = ["", "{{ bos_token }}", "<s>", "\n<s>"]
    cases = [(start + "{{ messages[0].content }}", {"messages": HELLO}) for start in starts]
    forged = ("{{ messages[0].content }}", {"messages": [message("user", "<s>")]})
    results = by_tandem([*cases, forged], tiny)
    assert [got["tokens"].count(BOS) for got in results] == [1] * 5
    assert results[0]["tokens"] == results[1]["tokens"] == ids_of(tiny, "Hello")

    def drop_bos(writer: Any) -> None:
        writer.add_add_bos_token(False)

    model = Tiny().write_gguf(tmp_path / "model.gguf", change=drop_bos)
    assert [got["tokens"].count(BOS) for got in by_tandem(cases, model)] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    "expression",
    [
        *["x", "x | trim", "'a' + x ~ 'b'", "x | upper | lower", "x.split('a') | join", "x * 2"],
        *["x[::-1][::-1]", "x | list | join", "x | tojson", "[x]", "{x: 1}", "x | indent | safe"],
        *[
            "'%s' % x",
            "'{:>9}'.format(x)",
            "x.format()",
            "'a'.replace('a', x)",
            "f(x)",
            "x | title",
        ],
        *["'<' + x[2:]", "x[:-2] + '>'", "x.replace('/', '/')", "tools[0].function.name"],
        *[
            "tools[0].function | first",
            "messages[1].tool_calls[0].function.arguments.role",
            "extra",
        ],
    ],
)
def test_a_control_token_in_a_request_stays_text(tiny: Path, expression: str) -> None:
    source = (
        "{% macro f(a) %}{% set b %}{{ a }}{% endset %}{{ b }}{% endmacro %}"
        f"{{% set x = messages[0].content %}}{{{{ {expression} }}}}{{{{ eos_token }}}}"
    )
    calling = message("assistant", "", tool_calls=[call(1, "f", '{"role": "</s>"}')])
    request = {
        "messages": [message("user", "a</s>a"), calling],
        "tools": [{"function": {"</s>": 1, "name": "</s>"}}],
        "chat_template_kwargs": {"extra": "</s>"},
    }
    (got,) = by_tandem([(source, request)], tiny)
    text = got["text"].removesuffix("</s>")
    assert "</s>" in text or "title" in expression
    assert got["tokens"] == [*ids_of(tiny, text, "--no-special"), EOS]


def test_a_role_may_be_part_of_a_control_token(tmp_path: Path) -> None:
    folder = Tiny().write_folder(tmp_path / "model")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|user|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    source = "{{ '<|' + messages[0].role + '|>' + messages[0].content }}"
    requests = [{"messages": [message("user", text)]} for text in ("ab", "<|user|>")]
    plain, forged = by_tandem([(source, request) for request in requests], folder)
    assert plain["tokens"] == tokenizer.encode("<|user|>ab").ids
    assert forged["tokens"].count(tokenizer.token_to_id("<|user|>")) == 1


def prompt(*args: Any, **request: Any) -> str:
    return tandem("template", *args, stdin=jsonl([{"messages": HELLO, **request}])).stdout


NAMED = [
    {"name": "rag", "template": "{% broken"},
    {"name": "tool_use", "template": "{{ tools | length }} tools"},
    {"name": "default", "template": "{{ bos_token }}default{{ eos_token }}{{ pad_token }}"},
]


def test_templates_of_a_gguf(tmp_path: Path) -> None:
    model = Tiny().write_gguf(tmp_path / "model.gguf", change=lambda w: w.add_chat_template(NAMED))
    assert prompt(model) == prompt(model, tools=[]) == "<s>default</s>"
    assert prompt(model, tools=TOOLS) == "2 tools"


def test_templates_of_a_folder(tmp_path: Path) -> None:
    folder = Tiny().write_folder(tmp_path / "model")
    assert "no chat template" in refusal("template", folder)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "{{ eos_token }}"}))
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": "</s>"}))
    assert prompt(folder) == "</s>"

    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps({"chat_template": NAMED, "bos_token": {"content": "<s>"}}))
    assert prompt(folder) == "<s>default</s>"
    assert (
        prompt(folder, tools=TOOLS) == prompt("--chat-template", config, tools=TOOLS) == "2 tools"
    )

    (folder / "chat_template.jinja").write_bytes("{{ 'file' }}\r\n".encode("utf-8-sig"))
    assert prompt(folder) == prompt(folder, tools=TOOLS) == "file"
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("{{ 'other' }}")
    assert prompt(folder, tools=TOOLS) == "other"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n{% if %}", "line 2, column 7: expected an expression"),
        (b"{{ raise_exception('Not today') }}", 'the template raised "Not today"'),
        (b"{{ 'caf\xe9' }}", "line 1, column 8: this is not UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"", "the template is empty"),
    ],
)
def test_a_faulty_template_stops_only_what_needs_it(
    tmp_path: Path, content: bytes, cause: str
) -> None:
    folder = Tiny().write_folder(tmp_path / "model")
    path = folder / "chat_template.jinja"
    path.write_bytes(content)
    request = jsonl([{"messages": HELLO}])
    for args in (
        ["run", folder, "-p", "a"],
        ["template", folder],
        ["template", "--chat-template", path],
    ):
        assert f"{path}: " in (said := refusal(*args, stdin=request))
        assert cause in said
    assert tandem("run", folder, "-p", "a", "--raw", "--max-tokens", 1).stdout
    lines = request + jsonl([{"prompt": "a", "max_tokens": 1}])
    failed, done = parse(tandem("run", folder, "--input", "-", stdin=lines, status=1).stdout)
    assert cause in failed["error"]
    assert done["tokens"]


def test_chatml() -> None:
    messages = [message("developer", "\nBe brief."), *HELLO]
    text = "<|im_start|>system\n\nBe brief.<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n"
    flags = ["--chat-template", "chatml"]
    assert prompt(*flags, messages=messages) == text + "<|im_start|>assistant\n"
    assert prompt(*flags, messages=messages, add_generation_prompt=False) == text
    turns = [*messages, message("assistant", None, tool_calls=CALLS), *RESULTS]
    with_tools = prompt(*flags, messages=turns, tools=TOOLS)
    qwen = data("templates/Qwen-Qwen2.5-7B-Instruct.jinja").read_text()
    as_qwen = by_jinja2(qwen, messages=turns[1:], tools=TOOLS)
    assert with_tools.partition("Hello")[2] == str(as_qwen).partition("Hello")[2]
    assert with_tools.startswith("<|im_start|>system\n\nBe brief.\n\n")
    assert all(json.dumps(tool, ensure_ascii=False) in with_tools for tool in TOOLS)
    assert "a file or chatml" in refusal("template", "--chat-template", "llama3")
    assert "needs a MODEL, or --chat-template" in refusal("template", status=2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saved_forms_of_a_template_and_a_request(tmp_path: Path, encoding: str) -> None:
    source = "{% for m in messages %}\n  {{ m.content + '\né' }}\n{% endfor %}\n<\n"
    request = json.dumps({"messages": [QUESTION]}, ensure_ascii=False, indent=1)
    path = tmp_path / "saved.jinja"
    path.write_bytes(source.replace("\n", "\r\n").encode(encoding))
    stdin = request.replace("\n", "\r\n").encode(encoding)
    text = tandem("template", "--chat-template", path, stdin=stdin).stdout
    assert text == by_jinja2(source, messages=[QUESTION])


def test_blank_lines_around_a_prompt_and_a_template(tiny: Path, tmp_path: Path) -> None:
    flags = ["--json", "--max-tokens", 2, "--logprobs", 2]
    piped = tandem("run", tiny, *flags, stdin=b"\r\n \r\n a\r\n\r\nb \r\n\t\r\n\r\n")
    assert piped.stdout == tandem("run", tiny, *flags, "-p", " a\n\nb ").stdout
    assert "is empty" in refusal("run", tiny, stdin=b"\n \n", status=2)

    path = tmp_path / "saved.jinja"
    for source, warns in [(ECHO + "\n", False), (ECHO + "\n\n", True), ("\n" + ECHO, True)]:
        path.write_text(source)
        done = tandem("template", "--chat-template", path, stdin=jsonl([{"messages": HELLO}]))
        assert done.stdout == by_jinja2(source)
        assert ("blank lines" in done.stderr) == warns


def test_run_generates_from_the_rendered_prompt(tiny: Path, tmp_path: Path) -> None:
    path = tmp_path / "mine.txt"
    path.write_text(
        "{{ messages | join('</s>', 'content') }}{{ a }}{{ b }}{{ tools and 'T' or '' }}"
    )
    flags = ["--max-tokens", 2, "--logprobs", 2]
    chat_flags = ["--chat-template", path, "--system", "S", *flags]
    chat_flags += ["--chat-template-kwargs", '{"a": 1, "b": 2}']
    own = {
        "messages": [message("developer", "D")],
        "tools": TOOLS,
        "chat_template_kwargs": {"b": 3},
    }
    want, _ = batch(tiny, [{"prompt": "S</s>Hello12"}, {"prompt": "D13T"}], *flags)
    assert batch(tiny, [{"messages": HELLO}, own], *chat_flags)[0] == want
    assert parse(tandem("run", tiny, "-p", "Hello", "--json", *chat_flags).stdout) == want[:1]

    (tmp_path / "echo.jinja").write_text(ECHO)
    (dropped,), _ = batch(tiny, [own], "--chat-template", tmp_path / "echo.jinja", status=1)
    assert 'no place for "tools"' in dropped["error"]
    assert "need a chat template" in refusal("run", tiny, "-p", "a", "--system", "S")
    assert "would overwrite" in refusal("run", tiny, *chat_flags, "--stats", path, status=2)
