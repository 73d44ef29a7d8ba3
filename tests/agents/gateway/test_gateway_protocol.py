"""What the real OpenAI client sees."""

import json

import pytest

from misstep.records.errors import InputError
from support.endpoints import on_server
from support.runner import requests_of
from support.server import MODEL, ScriptedServer
from support.systems import TASK, echo, last, replay, rollout, runner_of, steps_of

openai = pytest.importorskip("openai", reason="the openai client is not installed")
HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def client(url):
    return openai.OpenAI(base_url=url, api_key="unused")


def two_sums(body):
    if body["messages"][-1]["role"] == "tool":
        return f"Answer: {last(body)}"
    return [("add", {"a": 1, "b": 2}), ("add", {"a": 33, "b": 2})]


@pytest.mark.parametrize("streaming", [False, True])
def test_tool_calls_and_their_results_are_steps(streaming):
    finishes = []

    def reply(api, messages):
        if not streaming:
            return api.chat.completions.create(model="worker", messages=messages, tools=TOOLS).choices[0]
        with api.chat.completions.stream(model="worker", messages=messages, tools=TOOLS) as stream:
            return stream.get_final_completion().choices[0]

    def system(task, url):
        messages = list(HELLO)
        with client(url) as api:
            while True:
                choice = reply(api, messages)
                finishes.append(choice.finish_reason)
                if not choice.message.tool_calls:
                    return choice.message.content
                messages.append(choice.message.model_dump(exclude_none=True))
                for call in choice.message.tool_calls:
                    total = sum(json.loads(call.function.arguments).values())
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": str(total)})

    runner = runner_of(system, two_sums)
    run = rollout(runner)
    assert (run.outcome, finishes) == ("success", ["tool_calls", "stop"])
    assert [(step.agent, step.kind, step.content) for step in run.steps] == [
        ("assistant", "tool_call", 'add({"a": 1, "b": 2})\nadd({"a": 33, "b": 2})'),
        ("tool:add", "tool_result", "3"),
        ("tool:add", "tool_result", "35"),
        ("assistant", "message", "Answer: 35"),
    ]
    again = replay(runner, run, 3)
    assert (again.run.steps, again.live_calls) == (run.steps, 0)


def test_an_async_stream_ends_with_usage_and_the_server_is_not_asked_to_stream():
    chunks = []

    async def system(task, url):
        async with openai.AsyncOpenAI(base_url=url, api_key="unused") as api:
            stream = await api.chat.completions.create(
                model="worker", messages=HELLO, stream=True, stream_options={"include_usage": True}, seed=7
            )
            chunks.extend([chunk async for chunk in stream])
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

    runner = runner_of(system, lambda body: "Answer:\n\ndata: 35")
    assert rollout(runner).answer == "Answer:\n\ndata: 35"
    assert (chunks[-1].choices, chunks[-1].usage.total_tokens) == ([], 15)
    [sent] = requests_of(runner)
    assert sent.keys() == {"messages", "temperature", "top_p", "max_tokens", "seed"}
    assert sent["seed"] != 7


def test_embeddings_pass_through_and_are_no_step():
    def system(task, url):
        with client(url) as api:
            vector = api.embeddings.create(model="worker", input=task.question).data[0].embedding
            return f"{[model.id for model in api.models.list()]} {vector}"

    with ScriptedServer(echo) as server:
        models = {"worker": {"engine": "endpoint", "url": server.url, "model": MODEL}}
        run = on_server(runner_of(system, echo, recipe={"models": models}), lambda r: r.play("first")).run
    assert (run.answer, steps_of(run)) == (f"['worker'] [{len(TASK['question'])}.0, 1.0]", [])
    with pytest.raises(InputError, match="needs `engine: endpoint`"):
        rollout(runner_of(system, echo))
