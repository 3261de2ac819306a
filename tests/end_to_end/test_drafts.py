"""Drafts through the command: they change no reply, and the scheduler takes them where they pay.
tests/engine/drafts_test.c has the schedules, the devices and the drafter that is always wrong."""

import json

import pytest
from harness import batch, refusal, tandem
from serving import CHAT, HELLO, Server

CPU = ("--device", "cpu", "--threads", 1, "--context", 512)
THINKING = (
    "{% for m in messages %}[{{ m.role }}]"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]<think>{% endif %}"
)


def attempts():
    """The scheduler times its steps, and on a busy machine may find that no draft pays. So a run is
    judged in full, and repeated until it has had some."""
    yield from range(10)
    pytest.fail("no run had drafts")


def with_and_without(model, line):
    """The reply, which must be the same in both runs, and the statistics of that with drafts."""
    (plain,), plain_stats = batch(model, [line], *CPU, "--draft", "none")
    for _ in attempts():
        (drafted,), stats = batch(model, [line], *CPU)
        assert drafted == plain
        if stats["accepted_tokens"]:
            break
    assert plain_stats["drafted_tokens"] == 0
    assert 0 < stats["accepted_tokens"] <= stats["drafted_tokens"]
    return plain, stats


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"logprobs": 5},
        {"temperature": 0.05, "seed": 3},
        {"presence_penalty": -0.5, "frequency_penalty": -0.01, "logprobs": 1},
    ],
    ids=["greedy", "logprobs", "seeded", "penalties"],
)
def test_lookup_changes_no_bit(babbler, fields):
    line = {"prompt": "Once", "max_tokens": 300, "ignore_eos": True, **fields}
    _, stats = with_and_without(babbler, line)
    assert sum(stats["steps"].values()) + stats["accepted_tokens"] == 300


def test_a_stop_text_ends_a_run_of_accepted_drafts(babbler):
    line = {"prompt": "Once", "max_tokens": 300, "ignore_eos": True}
    text = batch(babbler, [line], *CPU, "--draft", "none")[0][0]["text"]
    stop = text[len(text) // 3 : -len(text) // 3]
    reply, _ = with_and_without(babbler, {**line, "stop": stop})
    assert reply["text"] == text[: text.index(stop)]


def ask(model, body, *flags):
    """Gives a chat's message, and the drafts that were accepted."""
    with Server(model, *CPU, *flags) as server:
        reply = server.ask(CHAT, {"messages": HELLO, "temperature": 0, **body}).json()
        server.wait_until_idle()
        accepted = server.metric("accepted_tokens_total")
        assert accepted <= server.metric("drafted_tokens_total")
        return reply["choices"][0]["message"], accepted


def ask_both(model, body, *flags):
    """As with_and_without(), for a chat."""
    plain, _ = ask(model, body, *flags, "--draft", "none")
    for _ in attempts():
        message, accepted = ask(model, body, *flags)
        assert message == plain
        if accepted:
            break
    return message, accepted


def test_what_a_grammar_forces_is_drafted(babbler):
    """No two letters follow each other twice, so lookup has nothing to go by."""
    value = "QWERYUIOPASDFGHJKLZXCVBNM"
    response_format = {
        "type": "json_schema",
        "json_schema": {"name": "a", "schema": {"const": value}},
    }
    body = {"response_format": response_format}
    message, accepted = ask_both(babbler, body, "--chat-template", "chatml")
    assert json.loads(message["content"]) == value
    assert accepted > 0


def test_no_reply_fails_for_what_lies_beyond_its_end(babbler):
    """The grammar has too many ways to go on after its first words, which only a draft reaches."""
    body = {"guided_regex": "The answer to that is: (((a?){99}){99}){99}b", "max_tokens": 5}
    message, _ = ask(babbler, body, "--chat-template", "chatml")
    assert message == ask(babbler, body, "--chat-template", "chatml", "--draft", "none")[0]
    assert message["content"].startswith("The")


def test_a_budget_closes_the_reasoning_amid_drafts(babbler, tmp_path):
    (tmp_path / "thinking.jinja").write_text(THINKING)
    body = {"reasoning_budget": 250, "max_tokens": 280, "ignore_eos": True}
    message, accepted = ask_both(babbler, body, "--chat-template", tmp_path / "thinking.jinja")
    assert message["reasoning_content"]
    assert message["content"]
    assert accepted > 0


def test_the_trace_counts_each_steps_drafts(babbler, tmp_path):
    line = {"prompt": "Once", "max_tokens": 300, "ignore_eos": True}
    for attempt in attempts():
        trace = tmp_path / f"{attempt}.json"
        _, stats = batch(babbler, [line], *CPU, "--trace", trace)
        events = json.loads(trace.read_text())["traceEvents"]
        assert sum(e.get("args", {}).get("drafts", 0) for e in events) == stats["drafted_tokens"]
        if stats["drafted_tokens"]:
            break


def test_bench_drafts_only_when_asked(babbler):
    args = ["bench", babbler, *CPU, "--prompt", 0, "--generate", 300, "--repeat", 1, "--json"]
    assert json.loads(tandem(*args).stdout)["drafted_tokens"] == 0
    runs = (json.loads(tandem(*args, "--draft", "lookup").stdout) for _ in attempts())
    assert any(run["accepted_tokens"] for run in runs)


SIMULATE = ("simulate", "--model", "llama-3.1-8b", "--profile", "a10", "--json")


def simulate(requests, *flags):
    workload = ("--workload", "20:400", "--requests", requests, "--device-kv-tokens", 200000)
    return json.loads(tandem(*SIMULATE, *workload, *flags).stdout)


def test_a_lone_request_drafts_as_far_as_pays():
    """Up to 8 rows cost about what one does, and a round of the drafter a twentieth of that. So
    7 drafts give (1 - 0.7^8) / 0.3 = 3.1 tokens in 1.35 steps, and no length gives over 2.4."""
    plain, drafted = simulate(1), simulate(1, "--draft-acceptance", 0.7)
    assert plain["drafted_tokens"] == 0
    assert 2.0 < drafted["tokens_per_s"] / plain["tokens_per_s"] < 2.6
    assert drafted["token_gap_ms"]["p50"] > plain["token_gap_ms"]["p50"]


@pytest.mark.parametrize(
    ("requests", "acceptance"), [(1, 0), (1, 0.1), (8, 0.1), (8, 0.4), (300, 0.1), (300, 0.7)]
)
def test_drafts_that_do_not_pay_are_given_up(requests, acceptance):
    drafted = simulate(requests, "--draft-acceptance", acceptance)
    assert drafted["tokens_per_s"] > 0.95 * simulate(requests)["tokens_per_s"]
    assert drafted["generated_tokens"] == requests * 400


def test_simulate_has_no_text_to_draft_from():
    assert "--draft-acceptance" in refusal(
        *SIMULATE, "--workload", "9:9", "--draft", "mtp", status=2
    )
