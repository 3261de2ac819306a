"""Agent frameworks, set up as docs/clients.md has them: `round_trips.py FRAMEWORK URL`.

For each protocol that the framework speaks, whole and streamed, it prints a line of JSON with the
cities that the tool was asked about and the final answer."""

import asyncio
import json
import sys

FRAMEWORK, URL = sys.argv[1:]
V1, KEY, QUESTION = f"{URL}/v1", "none", "What is the weather in Zürich?"
cities = []
results, sys.stdout = sys.stdout, sys.stderr  # LiteLLM prints notices


def weather(city: str) -> str:
    """Tells the weather in a city."""
    cities.append(city)
    return "Sunny"


def report(way, answer):
    print(json.dumps({"way": way, "cities": cities, "answer": answer}), file=results)
    cities.clear()


async def openai_agents():
    """It takes the URL and the key from the environment."""
    from agents import Agent, Runner, function_tool, set_default_openai_api

    agent = Agent(name="Forecaster", instructions="Be brief.", tools=[function_tool(weather)])
    for api in ("responses", "chat_completions"):
        set_default_openai_api(api)
        report(api, (await Runner.run(agent, QUESTION)).final_output)
        run = Runner.run_streamed(agent, QUESTION)
        async for _ in run.stream_events():
            pass
        report(f"{api}, streamed", run.final_output)


async def pydantic_ai():
    """Likewise."""
    from pydantic_ai import Agent

    async def listen(_, events):
        async for _ in events:
            pass

    for model in ("openai-responses:local", "openai-chat:local", "anthropic:local"):
        agent = Agent(model, tools=[weather])
        report(model, (await agent.run(QUESTION)).output)
        report(
            f"{model}, streamed", (await agent.run(QUESTION, event_stream_handler=listen)).output
        )


async def langchain():
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    models = {
        "responses": ChatOpenAI(model="local", base_url=V1, api_key=KEY, use_responses_api=True),
        "chat": ChatOpenAI(model="local", base_url=V1, api_key=KEY),
        "messages": ChatAnthropic(model="local", base_url=URL, api_key=KEY),
    }
    for name, model in models.items():
        agent, start = create_agent(model, [weather]), {"messages": [("user", QUESTION)]}
        report(name, agent.invoke(start)["messages"][-1].text)
        chunks = [chunk for chunk, _ in agent.stream(start, stream_mode="messages")]
        report(f"{name}, streamed", "".join(c.text for c in chunks if c.type == "AIMessageChunk"))


async def litellm():
    from litellm import completion, stream_chunk_builder

    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]

    def ask(messages, stream, **where):
        reply = completion(messages=messages, tools=tools, stream=stream, api_key=KEY, **where)
        return (stream_chunk_builder(list(reply)) if stream else reply).choices[0].message

    for model, base in [
        ("openai/responses/local", V1),
        ("openai/local", V1),
        ("anthropic/local", URL),
    ]:
        for stream in (False, True):
            messages = [{"role": "user", "content": QUESTION}]
            messages.append(ask(messages, stream, model=model, api_base=base))
            for call in messages[-1].tool_calls:
                result = weather(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            report(f"{model}, {stream=}", ask(messages, stream, model=model, api_base=base).content)


asyncio.run(globals()[FRAMEWORK]())
