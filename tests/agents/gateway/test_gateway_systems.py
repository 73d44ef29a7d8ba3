"""What a user's function is given, and how its agents are named."""

import asyncio
import dataclasses
import threading
import time
import uuid

import pytest

from misstep.records import Task
from misstep.records.errors import InputError
from support import sums
from support.runner import requests_of
from support.systems import TASK, Refused, ask, ask_async, chat, echo, rollout, runner_of, steps_of


def plain(task, url):
    return ask(url, "checker", ask(url, "solver", "35"))


async def awaiting(task, url):
    return await ask_async(url, "checker", await ask_async(url, "solver", "35"))


@pytest.mark.parametrize("system", [plain, awaiting, lambda task, url: awaiting(task, url)])
def test_sync_and_async_systems(system):
    run = rollout(runner_of(system, echo))
    assert steps_of(run) == [("solver", "re: 35"), ("checker", "re: re: 35")]
    assert (run.outcome, run.answer) == ("success", "re: re: 35")


def test_the_task_carries_no_gold_answer():
    seen = []
    task = Task("t", "How many?", "8675309", '{"page": 4}', '{"tests": "hidden"}')
    rollout(runner_of(lambda task, url: seen.append(task) or "1", echo, task=task))
    assert dataclasses.asdict(seen[0]) == {"id": "t", "question": "How many?", "context": {"page": 4}}


def test_each_episode_has_its_own_url_which_closes_with_it():
    urls = []

    async def play():
        runner = runner_of(lambda task, url: urls.append(url) or "35", echo)
        await asyncio.gather(runner.play("a"), runner.play("b"))
        with pytest.raises(Refused, match="episode is over"):
            await ask_async(urls[0], "late", "Hello")

    asyncio.run(play())
    assert len(set(urls)) == 2
    assert all(url.startswith("http://127.0.0.1:") for url in urls)


def test_a_url_outranks_a_header_which_outranks_the_prompt():
    def system(task, url):
        messages = [{"role": "system", "content": "You are a judge."}, {"role": "user", "content": "Hello"}]
        chat(f"{url}/agents/lead%20writer", "ignored", messages)
        chat(url, "pr%C3%BCfer", messages)
        return ask(url, None, "Hello")

    agents = [step.agent for step in rollout(runner_of(system, echo)).steps]
    assert agents == ["lead writer", "prüfer", "assistant"]


def test_a_name_from_the_prompt_is_the_same_for_every_task():
    def system(task, url):
        for prompt in (
            f"You are an expert investigator who solves: {task.question} ({uuid.uuid4()})",
            "You are an expert investigator who checks.",
            f"{uuid.uuid4()} Count plums.",
        ):
            chat(url, None, [{"role": "system", "content": prompt}])
        return "35"

    first, second = (
        [step.agent for step in rollout(runner_of(system, echo, task=task)).steps]
        for task in sums.task_rows(2)
    )
    assert first == second
    assert [name[:-5] for name in first] == ["expert-investigator", "expert-investigator", "count-plums"]
    assert first[0] != first[1]


def test_a_request_keeps_its_own_sampling_and_may_use_the_served_name():
    def system(task, url):
        return ask(url, "a", "35", model="HuggingFaceTB/SmolLM2-1.7B-Instruct", temperature=0.2, stop=None)

    runner = runner_of(system, echo)
    assert rollout(runner).tape[0].model == "worker"
    [sent] = requests_of(runner)
    assert (sent["temperature"], sent["max_tokens"], "stop" in sent) == (0.2, 512, False)


def play_many(runner, count):
    async def play():
        return [played.run for played in await asyncio.gather(*(runner.play(str(i)) for i in range(count)))]

    return asyncio.run(play())


def test_blocking_systems_run_side_by_side():
    together = threading.Barrier(8, timeout=20)

    def system(task, url):
        together.wait()
        return ask(url, "a", "35")

    assert [run.outcome for run in play_many(runner_of(system, echo), 8)] == ["success"] * 8


def test_reset_comes_before_each_episode_and_episodes_take_turns():
    events = []

    async def reset(task):
        events.append(f"reset {task.id}")

    def system(task, url):
        events.append("begin")
        time.sleep(0.01)
        answer = ask(url, "a", "35")
        events.append("end")
        return answer

    play_many(runner_of(system, echo, reset=reset), 4)
    assert events == [f"reset {TASK['id']}", "begin", "end"] * 4


def test_a_function_of_the_wrong_shape_is_refused_before_it_runs():
    with pytest.raises(InputError, match=r"users_code:run must take \(task, base_url\)"):
        runner_of(lambda task: "35", echo)
    with pytest.raises(InputError, match=r"users_code:reset must take \(task\)"):
        runner_of(plain, echo, reset=lambda: None)
