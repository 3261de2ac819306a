"""Requests as clients write them: other servers' fields, unknown ones, and no cloud's limits."""

import json
import re

import pytest
from agent_model import IGNORED, MESSAGES, RESPONSES, seen, serve_mirror
from harness import batch
from scripted import write_scripted
from serving import CHAT, COMPLETIONS, HELLO, PROMPT, TOOLS_TEMPLATE, Server

GREEDY = {"messages": HELLO, "temperature": 0, "max_tokens": 24}
BASE = {
    CHAT: GREEDY,
    COMPLETIONS: {"prompt": PROMPT},
    RESPONSES: {"input": HELLO},
    MESSAGES: GREEDY,
}


@pytest.fixture(scope="module")
def server(babbler):
    with Server(babbler, "--chat-template", TOOLS_TEMPLATE, "--context", 128) as running:
        yield running


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    with serve_mirror(tmp_path_factory.mktemp("mirror"), "--context", 32768) as running:
        yield running


def said(server, **fields):
    reply = server.ask(CHAT, GREEDY | fields)
    assert IGNORED not in reply.headers
    return [(c["message"]["content"], c["finish_reason"]) for c in reply.json()["choices"]]


DRAWN = {"temperature": 1.5, "seed": 3, "top_k": 5}
SCHEMA = {"enum": [[1], [2]]}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
JSON = {"response_format": {"type": "json_object"}}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"repeat_penalty": 3, "repeat_last_n": -1}, {"repetition_penalty": 3}),
        (
            {"repetition_penalty": 3, "repetition_window": 50, "repeat_last_n": 0},
            {"repetition_penalty": 3, "repetition_window": 50},
        ),
        ({"repeat_penalty": 3}, {"repetition_penalty": 3, "repetition_window": 64}),
        *(
            ({"max_tokens": None, key: 5}, {"max_tokens": 5})
            for key in ("n_predict", "max_new_tokens", "max_output_tokens")
        ),
        ({"max_tokens": None, "options": {"num_predict": 5, "num_ctx": 9}}, {"max_tokens": 5}),
        ({"temperature": None, "options": DRAWN}, DRAWN),
        ({"max_tokens": -1}, {"max_tokens": None}),
        ({"max_tokens": None, "num_predict": -2}, {"max_tokens": None}),
        ({"n_cmpl": 2}, {"n": 2}),
        ({"logit_bias": [[300, 100], [301, False]]}, {"logit_bias": {300: 100, 301: -100}}),
        *(({key: SCHEMA}, FORMAT) for key in ("format", "json_schema", "guided_json")),
        ({"structured_outputs": {"json": json.dumps(SCHEMA)}}, FORMAT),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, FORMAT),
        ({"format": "json"}, JSON),
        ({"structured_outputs": {"json_object": True}}, JSON),
    ],
    ids=lambda fields: str(fields)[:50],
)
def test_a_field_that_changes_the_answer_is_honoured(server, theirs, ours):
    assert said(server, **theirs) == said(server, **ours) != said(server)


@pytest.mark.parametrize(
    "fields",
    [
        {"think": False, "keep_alive": "5m", "options": {"num_ctx": 4096}, "cache_prompt": True},
        {"format": "", "response_format": {"type": "text"}},
        {"typical_p": 1, "mirostat": 0, "mirostat_tau": 5, "dry_multiplier": 0, "grammar": ""},
        {"min_tokens": 0, "skip_special_tokens": True, "bad_words": [], "priority": 3, "ttl": 9},
        {"repeat_penalty": 3, "repeat_last_n": 0},
        {"top_n_sigma": -1, "xtc_threshold": 0, "dry_base": 0, "dry_sequence_breakers": [""]},
        {"options": {"temperature": 2}, "n_predict": 1},  # ours win
        {"reasoning_effort": "medium", "verbosity": "low"},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_field_that_changes_nothing_is_accepted(server, fields):
    assert said(server, **fields) == said(server)


@pytest.mark.parametrize("path", BASE)
@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"mirostat": 2}, "^mirostat is not supported.* make it 0"),
        ({"options": {"tfs_z": 0.9}}, "^options.tfs_z is not supported.* make it 1"),
        ({"grammar": 'root ::= "a'}, "without an end in line 1"),
        ({"format": "json", "guided_regex": "a"}, "^guided_regex cannot go with format"),
        ({"max_tokns": 16}, "^max_tokns is not a known field.* max_tokens$"),
        ({"maxTokens": 16}, "max_tokens$"),
        ({"Temperature": 0}, "temperature$"),
        ({"tempreture": 0}, "temperature$"),
        ({"top-p": 1}, "top_p$"),
        ({"sotp": "a"}, "stop$"),
        ({"options": {"num_predcit": 1}}, "^options.num_predcit .* num_predict$"),
        ({f"unknown{n}": 1 for n in range(1001)}, "over 1000 unknown fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_silently_change_the_answer_is_refused(server, path, fields, says):
    reply = server.ask(path, BASE[path] | fields)
    assert reply.status == 400
    assert re.search(says, json.loads(reply.body)["error"]["message"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BASE)
def test_an_unknown_field_is_named_in_a_header_and_once_in_the_log(mirror, path, stream):
    fields = {"stream": stream, "trace_label": "private", "options": {"é\r\nX: y": 1}}
    reply = mirror.ask(path, BASE[path] | fields)
    assert (reply.status, reply.headers[IGNORED]) == (200, "trace_label, options.????X??y")
    assert (mirror.log().count("trace_label"), "private" in mirror.log()) == (1, False)


def test_unknown_fields_reach_neither_the_template_nor_any_length_of_header(mirror):
    tools = [{"type": "function", "function": {"name": name}} for name in "ab"]
    marked = [tool | {"origin": "mcp"} for tool in tools]
    assert seen(mirror, CHAT, GREEDY | {"tools": marked}, "tools") == tools
    assert mirror.ask(CHAT, GREEDY | {"tools": marked}).headers[IGNORED] == "tools[].origin"
    names = mirror.ask(CHAT, GREEDY | {f"{n}" + "x" * 300: 1 for n in range(900)}).headers[IGNORED]
    assert (len(names) < 1000, names.endswith(", ...")) == (True, True)


@pytest.mark.parametrize(
    ("fields", "thinks", "effort"),
    [
        ({"think": False}, False, None),
        ({"think": "low"}, None, "low"),
        ({"reasoning": {"effort": "high", "summary": "auto"}}, None, "high"),
        ({"reasoning": {"enabled": True}}, True, None),
        ({"thinking": {"type": "disabled"}}, False, None),
        ({"thinking": {"type": "adaptive"}}, True, None),
        ({"thinking_budget_tokens": 0}, False, None),
        ({"think": False, "enable_thinking": True}, True, None),
    ],
)
@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
def test_the_switches_for_reasoning(mirror, path, fields, thinks, effort):
    body = BASE[path] | fields
    assert (seen(mirror, path, body, "thinks"), seen(mirror, path, body, "effort")) == (
        thinks,
        effort,
    )


@pytest.mark.parametrize(
    "fields", [{"typical_p": 0.2}, {"top_n_sigma": 0.5}, {"xtc_probability": 1, "xtc_threshold": 0}]
)
def test_the_other_filters_reach_the_sampler(server, fields):
    assert said(server, **DRAWN, **fields) != said(server, **DRAWN)


def test_penalties_with_a_window_and_breakers(tmp_path):
    """The model says abcd whatever it has read, so the prompt decides what is a repeat."""
    ab, cd, x = 256, 257, ord("x") - ord("!")
    with Server(write_scripted(tmp_path, ["ab", "cd"], do_sample=False)) as scripted:

        def repeats(**fields):
            body = {"prompt": [x, ab, cd, x, x, x, ab], "max_tokens": 1, **fields}
            return scripted.ask(COMPLETIONS, body).json()["choices"][0]["text"] == "cd"

        penalty = {"repeat_penalty": 100, "logit_bias": {x: 1}}
        assert [repeats(**penalty, repeat_last_n=n) for n in (4, 5)] == [True, False]
        dry = {"dry_multiplier": 100}
        windows = [repeats(**dry, dry_penalty_last_n=n) for n in (0, 6, 7, -1)]
        assert windows == [True, True, False, False]
        assert scripted.ask(COMPLETIONS, {"prompt": "x", **dry, "dry_allowed_length": 0}).error(400)
        breakers = [repeats(**dry, dry_sequence_breakers=[text]) for text in "xbdy"]
        assert breakers == [True, True, True, False]


def test_nothing_ends_a_reply_before_min_tokens(tmp_path):
    with Server(write_scripted(tmp_path, ["ab", "cd"], do_sample=False)) as scripted:

        def length(**fields):
            reply = scripted.ask(COMPLETIONS, {"prompt": "x", **fields}).json()
            assert reply["choices"][0]["finish_reason"] == "stop"
            return reply["usage"]["completion_tokens"]

        assert [length(min_tokens=n) for n in (0, 2, 3)] == [3, 3, 6]
        assert [length(min_tokens=n, stop="ab") for n in (0, 1)] == [1, 3]
        assert [length(min_tokens=n, stop_token_ids=[256]) for n in (0, 4)] == [1, 5]
        assert length(min_tokens=9, guided_choice=["ab"]) == 1

        # Here the stop token could not end the reply, and so is not ruled out.
        assert length(min_tokens=9, stop_token_ids=[256], guided_choice=["abcd"]) == 2


def test_choices_and_patterns(server):
    assert said(server, guided_choice=["yes", "no"])[0][0] in ("yes", "no")
    assert re.fullmatch(r"\d{3}", said(server, structured_outputs={"regex": r"\d{3}"})[0][0])
    for fields in ({"grammar": 'root ::= "x" [0-9]'}, {"guided_grammar": 'root ::= "x" [0-9]'}):
        assert re.fullmatch(r"x\d", said(server, **fields)[0][0])
    text = server.ask(COMPLETIONS, {"prompt": PROMPT, **FORMAT}).json()["choices"][0]["text"]
    assert json.loads(text) in SCHEMA["enum"]


def test_stops(server):
    body = {"prompt": PROMPT, "temperature": 0, "logprobs": 0}
    tokens = server.ask(COMPLETIONS, body).json()["choices"][0]["logprobs"]["tokens"]
    text = "".join(tokens)
    stop = text[8:12]
    before = text[: text.index(stop)]

    def answer(**fields):
        choice = server.ask(COMPLETIONS, body | fields).json()["choices"][0]
        assert choice["finish_reason"] == "stop"
        return choice["text"]

    assert answer(stop=[*(f"never {n}" for n in range(100)), stop]) == before
    assert answer(stop_sequences=[stop], include_stop_str_in_output=True) == before + stop


def test_stop_token_ids(server, babbler):
    line = {"prompt": PROMPT, "temperature": 0, "max_tokens": 16}
    (whole,), _ = batch(babbler, [line], "--device", "cpu")
    token = whole["tokens"][5]
    count = whole["tokens"].index(token)
    before = server.ask(COMPLETIONS, line | {"max_tokens": count}).json()["choices"][0]["text"]
    choice = server.ask(COMPLETIONS, line | {"stop_token_ids": [token]}).json()["choices"][0]
    (result,), _ = batch(babbler, [line | {"stop_token_ids": [token]}], "--device", "cpu")
    assert (choice["text"], result["text"], choice["finish_reason"]) == (before, before, "stop")


def test_a_seed_of_minus_one_is_any_seed(server):
    assert said(server, temperature=5, seed=-1) != said(server, temperature=5, seed=-1)


def test_a_prompt_without_its_first_token(server):
    def count(**fields):
        return server.ask(COMPLETIONS, {"prompt": PROMPT, **fields}).json()["usage"][
            "prompt_tokens"
        ]

    assert count(add_special_tokens=False) == count() - 1


def test_many_tools_with_any_names(mirror):
    names = ["library/find_book", "größe", "a b", "x" * 200, *(f"f{n}" for n in range(200))]
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    for name in names[:4]:
        choice = {"type": "function", "function": {"name": name}}
        body = GREEDY | {
            "tools": tools[:4],
            "tool_choice": choice,
            "max_tokens": 400,
            "reasoning_budget": 1,
        }
        (call,) = mirror.ask(CHAT, body).json()["choices"][0]["message"]["tool_calls"]
        assert call["function"]["name"] == name
    assert said(mirror, tools=tools) == [("ok", "stop")]


@pytest.mark.parametrize("text", ["\ud83d", "a\ude00\ud83d😀\ud83db", "\\ud83d\ud83d"])
def test_half_of_a_pair_is_the_replacement_character(mirror, text):
    wanted = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    body = {"messages": [{"role": "user", "content": text}], "metadata": {"n": 2**64}}
    assert seen(mirror, CHAT, body)[0]["content"] == wanted


def test_a_later_system_message_stays_in_place(mirror):
    turns = [
        *HELLO,
        {"role": "assistant", "content": "Hi"},
        {"role": "system", "content": "Be brief."},
        *HELLO,
    ]
    tokens = mirror.ask("/tokenize", {"messages": turns}).json()["tokens"]
    text = mirror.ask("/detokenize", {"tokens": tokens}).json()["prompt"]
    assert "Hi<|im_end|>\n<|im_start|>system\nBe brief." in text
    mirror.ask(COMPLETIONS, {"prompt": tokens}).json()
    whole_pages = (len(tokens) - 1) // 16 * 16
    usage = mirror.ask(RESPONSES, {"input": turns}).json()["usage"]
    assert usage["input_tokens_details"]["cached_tokens"] == whole_pages
    usage = mirror.ask(MESSAGES, {"messages": turns}).json()["usage"]
    assert usage["cache_read_input_tokens"] == whole_pages


def test_the_last_message_is_continued(server):
    turns = [*HELLO, {"role": "assistant", "content": "The longest is"}]
    fields = {"messages": turns, "continue_final_message": True, "add_generation_prompt": False}
    prompt = server.ask("/tokenize", fields).json()["tokens"]
    assert (
        server.ask("/detokenize", {"tokens": prompt}).json()["prompt"].endswith("\nThe longest is")
    )
    rest = server.ask(COMPLETIONS, {"prompt": prompt, "temperature": 0, "max_tokens": 24}).json()
    assert said(server, **fields)[0][0].strip() == rest["choices"][0]["text"].strip()


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_every_chunk_has_the_usage_so_far(server, path):
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = BASE[path] | {"stream_options": options, "max_tokens": 8, "temperature": 0}
    usages = [chunk["usage"] for chunk in server.chunks(path, body)]
    counts = [usage["completion_tokens"] for usage in usages]
    assert (counts, set(counts) - {0}) == (sorted(counts), set(range(1, 9)))
    assert len({usage["total_tokens"] - usage["completion_tokens"] for usage in usages}) == 1


def test_tokenizer_info(server, babbler):
    info = server.ask("/tokenizer_info").json()
    assert (info["bos_token"], info["eos_token"]) == ("<s>", "</s>")
    assert info["chat_template"] == TOOLS_TEMPLATE.read_text()
    with Server(babbler) as plain:
        assert plain.ask("/tokenizer_info").json()["chat_template"] is None


def test_a_batch_takes_every_protocol(server, babbler):
    fields = {"temperature": 0, "max_tokens": None, "n_predict": 24, "trace_label": 1}
    lines = [{"url": path, "body": BASE[path] | fields} for path in (RESPONSES, MESSAGES)]
    lines += [{"url": MESSAGES, "body": {}}, GREEDY | {"keep_alive": 1, "trace_label": 1}]
    flags = ["--chat-template", TOOLS_TEMPLATE, "--device", "cpu", "--max-tokens", 2]
    (*served, plain), _ = batch(babbler, lines, *flags, status=1)
    response, message, refusal = (result["response"] for result in served)
    text = said(server)[0][0]
    assert response["body"]["output"][0]["content"][0]["text"] == text
    assert message["body"]["content"] == [{"type": "text", "text": text}]
    assert message["headers"] == {IGNORED: "trace_label"}
    assert (refusal["status_code"], refusal["body"]["type"]) == (400, "error")
    assert '"trace_label" is not supported' in plain["error"]
