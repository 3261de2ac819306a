"""OpenAI's own client against SmolLM2, with every reply held against the specification."""

import json
import math
from typing import Literal

import openai
import pydantic
import pytest
from harness import F32_INPUTS, batch, data
from serving import CHAT, COMPLETIONS, HELLO, Server, conforms
from tokenizers import Tokenizer

pytestmark = pytest.mark.slow

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"model": "gpt-4o", "temperature": 0}


@pytest.fixture(scope="module")
def server(smollm):
    with Server(
        smollm, "--name", "HuggingFaceTB/smol", "--context", 4096, env=F32_INPUTS
    ) as running:
        yield running


@pytest.fixture(scope="module")
def tokenizer(smollm):
    return Tokenizer.from_file(str(smollm / "tokenizer.json"))


def chat(server, messages=FRANCE, **fields):
    fields = {**GREEDY, "messages": messages, "max_completion_tokens": 12, **fields}
    raw = server.client().chat.completions.with_raw_response.create(**fields)
    conforms(json.loads(raw.content), "CreateChatCompletionResponse")
    return raw.parse()


def complete(server, prompt, **fields):
    raw = server.client().completions.with_raw_response.create(prompt=prompt, **GREEDY | fields)
    conforms(json.loads(raw.content), "CreateCompletionResponse")
    return raw.parse()


def text_of(reply):
    return reply.choices[0].message.content


def test_models(server):
    conforms(server.ask("/v1/models").json(), "ListModelsResponse")
    (model,) = server.client().models.list()
    assert model.id == "HuggingFaceTB/smol"
    assert server.client().models.retrieve(model.id) == model
    with pytest.raises(openai.NotFoundError):
        server.client().models.retrieve("another")


def test_chat_and_its_stream(server, tokenizer):
    reply = chat(server, max_completion_tokens=40)
    assert text_of(reply) == "The capital of France is Paris."
    assert (reply.model, reply.choices[0].finish_reason) == ("HuggingFaceTB/smol", "stop")
    assert reply.usage.completion_tokens == len(tokenizer.encode(text_of(reply)).ids) + 1
    assert (
        reply.usage.prompt_tokens == server.ask("/tokenize", {"messages": FRANCE}).json()["count"]
    )

    fields = {**GREEDY, "messages": FRANCE, "stream_options": {"include_usage": True}}
    chunks = [
        conforms(c, "CreateChatCompletionStreamResponse") for c in server.chunks(CHAT, fields)
    ]
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    assert [chunk["usage"] for chunk in chunks[:-1]] == [None] * (len(chunks) - 1)
    assert chunks[-1]["choices"] == []
    assert len({chunk["id"] for chunk in chunks}) == 1
    with server.client().chat.completions.stream(**fields) as stream:
        whole = stream.get_final_completion()
    assert (text_of(whole), whole.usage.total_tokens) == (text_of(reply), reply.usage.total_tokens)


def test_roles_and_parts(server):
    plain = [{"role": "system", "content": "Be brief."}, *FRANCE]
    parts = [{"type": "text", "text": text} for text in ("What is the ", "capital of France?")]
    spelt = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    tokens = [
        server.ask("/tokenize", {"messages": m}).json()["tokens"] for m in (plain, spelt, FRANCE)
    ]
    assert tokens[0] == tokens[1] != tokens[2]
    assert text_of(chat(server, spelt)) == text_of(chat(server, plain))


def test_limits_and_stops(server):
    for limit in (
        {"max_completion_tokens": 3, "max_tokens": 9},
        {"max_completion_tokens": None, "max_tokens": 3},
    ):
        reply = chat(server, **limit)
        assert (text_of(reply), reply.choices[0].finish_reason) == ("The capital of", "length")
    assert text_of(chat(server, stop=["nce is", "zzz"])) == "The capital of Fra"
    assert chat(server, extra_body={"ignore_eos": True}).usage.completion_tokens == 12


def test_choices_and_seeds(server):
    def texts(seed):
        reply = chat(server, HELLO, n=3, seed=seed, temperature=1.5)
        assert [choice.index for choice in reply.choices] == [0, 1, 2]
        return [choice.message.content for choice in reply.choices]

    first = texts(1)
    assert texts(1) == first
    assert len({*first, *texts(2), *texts(None)}) > 6
    streamed = ["", "", ""]
    fields = {"messages": HELLO, "n": 3, "seed": 1, "temperature": 1.5, "max_tokens": 12}
    for chunk in server.client().chat.completions.create(model="m", stream=True, **fields):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == first


def test_sampling_fields_reach_the_engine(server, smollm):
    """Each changes the text, and to what a batch gives."""
    base = {"prompt": "One, one, one, one", "max_tokens": 12, "temperature": 1.4, "seed": 3}
    changes = [{}, {"top_k": 2}, {"top_p": 0.3}, {"min_p": 0.9}, {"logit_bias": {"1000": 100}}]
    changes += [
        {"temperature": 0} | penalty
        for penalty in (
            {},
            {"frequency_penalty": 2},
            {"presence_penalty": 2},
            {"repetition_penalty": 3},
        )
    ]
    results, _ = batch(
        smollm, [base | change for change in changes], "--device", "cpu", env=F32_INPUTS
    )
    texts = [
        server.ask(COMPLETIONS, base | change).json()["choices"][0]["text"] for change in changes
    ]
    assert texts == [result["text"] for result in results]
    assert texts[0] not in texts[1:]
    assert texts[5] != texts[6]
    assert texts[5] != texts[8]


def test_kinds_of_prompt(server, tokenizer):
    prompts = ["The capital of France is", "1, 2, 3,"]
    ids = [tokenizer.encode(prompt).ids for prompt in prompts]
    alone = [complete(server, prompt).choices[0].text for prompt in prompts]
    assert complete(server, ids[0]).choices[0].text == alone[0]
    for both in (prompts, ids):
        reply = complete(server, both, n=2, echo=True)
        assert [c.text for c in reply.choices] == [
            p + t for p, t in zip(prompts, alone, strict=True) for _ in "12"
        ]
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
            sum(map(len, ids)),
            64,
        )
    stream = server.client().completions.create(prompt=prompts[0], stream=True, echo=True, **GREEDY)
    assert "".join(chunk.choices[0].text for chunk in stream) == prompts[0] + alone[0]


def test_best_of_keeps_the_likeliest(server):
    fields = {"temperature": 1.2, "seed": 4, "max_tokens": 6, "logprobs": 0}
    every = complete(server, "Today I", n=5, **fields).choices
    every.sort(
        key=lambda choice: -sum(choice.logprobs.token_logprobs) / len(choice.logprobs.tokens)
    )
    best = complete(server, "Today I", n=2, best_of=5, **fields).choices
    assert [(c.index, c.text) for c in best] == [(0, every[0].text), (1, every[1].text)]


def test_logprobs_are_those_of_transformers(server, smollm, tokenizer):
    import torch
    import transformers

    prompt = "Café 😀 time is"
    reply = server.client().completions.create(
        model="m", prompt=prompt, echo=True, logprobs=2, max_tokens=0
    )
    scores, ids = reply.choices[0].logprobs, tokenizer.encode(prompt)
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    want = model(torch.tensor([ids.ids])).logits[0].log_softmax(-1).detach()
    assert (reply.choices[0].text, reply.usage.completion_tokens) == (prompt, 0)
    assert scores.token_logprobs == pytest.approx(
        [None, *(float(want[i, t]) for i, t in enumerate(ids.ids[1:]))], abs=0.05
    )
    assert scores.text_offset[-2:] == [prompt.index(" time"), prompt.index(" is")]

    # One that is drawn, and is not among the likeliest.
    drawn = (
        complete(server, prompt, logprobs=2, max_tokens=1, logit_bias={"1000": 100})
        .choices[0]
        .logprobs
    )
    best = {
        tokenizer.decode([t]): float(want[-1, t])
        for t in [*want[-1].topk(2).indices.tolist(), 1000]
    }
    assert drawn.top_logprobs == [pytest.approx(best, abs=0.05)]
    assert drawn.token_logprobs == [pytest.approx(float(want[-1, 1000]), abs=0.05)]


def test_chat_logprobs(server):
    choice = chat(server, logprobs=True, top_logprobs=20).choices[0]
    tokens = choice.logprobs.content
    assert (
        bytes(byte for token in tokens for byte in token.bytes).decode() == choice.message.content
    )
    for token in tokens:
        assert (token.top_logprobs[0].token, token.top_logprobs[0].logprob) == (
            token.token,
            token.logprob,
        )
        assert len(token.top_logprobs) == 20
        assert 0.5 < sum(math.exp(top.logprob) for top in token.top_logprobs) <= 1.0001
    chunks = server.chunks(CHAT, {**GREEDY, "messages": FRANCE, "logprobs": True})
    parts = [
        conforms(c, "CreateChatCompletionStreamResponse")["choices"][0]["logprobs"] for c in chunks
    ]
    assert [t["logprob"] for part in parts if part for t in part["content"]] == [
        t.logprob for t in tokens
    ]


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    continent: Literal["Europe", "Asia"]
    millions: int = pydantic.Field(ge=1, le=40)
    rivers: list[Literal["Seine", "Nile"]] = pydantic.Field(max_length=2)
    coastal: bool | None


@pytest.mark.parametrize("temperature", [0, 2])
def test_structured_output(server, temperature):
    reply = server.client().chat.completions.parse(
        model="m", messages=FRANCE, response_format=City, temperature=temperature, seed=1, n=4
    )
    assert all(isinstance(choice.message.parsed, City) for choice in reply.choices)


def test_json_object(server):
    asked = [{"role": "user", "content": 'Reply with JSON such as {"capital": "Rome"} for France.'}]
    text = text_of(
        chat(server, asked, response_format={"type": "json_object"}, max_completion_tokens=200)
    )
    assert text[0] == "{"
    assert isinstance(json.loads(text), dict)


def test_a_second_turn_finds_the_first_in_the_cache(server):
    opening = data("text/war-and-peace-opening.txt").read_text()[:2000]
    messages = [{"role": "system", "content": opening}, *HELLO]
    first = chat(server, messages)
    second = chat(server, [*messages, first.choices[0].message, *FRANCE])
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    assert second.usage.prompt_tokens_details.cached_tokens > first.usage.prompt_tokens - 16
    changed = chat(
        server, [{"role": "system", "content": opening.replace("Buonapartes", "Bourbons")}, *HELLO]
    )
    assert changed.usage.prompt_tokens_details.cached_tokens <= 32


def test_tokens_both_ways(server, tokenizer):
    text = " Naïve <|im_end|> 😀\n"
    tokens = server.ask("/tokenize", {"prompt": text}).json()["tokens"]
    assert tokens == tokenizer.encode(text).ids
    for ids, skips in [(tokens, False), (tokens, True), (tokens[:-2], False), ([], False)]:
        got = server.ask("/detokenize", {"tokens": ids, "skip_special_tokens": skips}).json()
        assert got == {"prompt": tokenizer.decode(ids, skip_special_tokens=skips)}


def test_a_call_and_its_result(smollm):
    template = data("templates/Qwen-Qwen2.5-7B-Instruct.jinja")
    with Server(smollm, "--chat-template", template) as server:
        fields = {"tools": [openai.pydantic_function_tool(City)], "max_completion_tokens": 100}
        reply = chat(
            server, **fields, tool_choice={"type": "function", "function": {"name": "City"}}
        )
        (call,) = reply.choices[0].message.tool_calls
        assert reply.choices[0].finish_reason == "tool_calls"
        City.model_validate_json(call.function.arguments)
        result = {"role": "tool", "tool_call_id": call.id, "content": "Saved."}
        again = chat(
            server, [*FRANCE, reply.choices[0].message, result], **fields, tool_choice="none"
        )
        assert text_of(again)
        assert not again.choices[0].message.tool_calls
