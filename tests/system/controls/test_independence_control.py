"""No p-value counts replays that could not have differed."""

import asyncio
import json
import random
import re
from itertools import count, cycle

import pytest

from misstep.records import Task
from support import sums, systems
from support.controlled import QUIET, by_prompt, cached, coin, label_here, label_served
from support.runner import chain_of, make_runner, requests_of, speaker
from support.server import is_open_question


def test_an_honest_server_passes_and_the_coin_gets_the_labels():
    found = label_served(coin)
    assert found.results("independence") == {"passed"}
    assert set(found.steps) == {2}


def terse(body):
    return "Answer: 0" if is_open_question(body) else coin(body)


def two_proxies(script):
    proxies = cycle([cached(script), cached(script)])
    return lambda body: next(proxies)(body)


def merging(script):
    """A proxy that keeps nothing, but sends one request for all that ask the same at once."""
    under_way = {}

    async def ask(key, body):
        await asyncio.sleep(0.05)
        del under_way[key]
        return script(body)

    async def proxy(body):
        key = json.dumps(body["messages"])
        if key not in under_way:
            under_way[key] = asyncio.create_task(ask(key, body))
        return await under_way[key]

    return proxy


def top_k(script):
    return lambda body: by_prompt(script)(body) if body.get("top_k") == 1 else script(body)


@pytest.mark.parametrize(
    ("server", "model"),
    [
        (cached, {}),
        (by_prompt, {}),
        (two_proxies, {}),
        (top_k, {"extra": {"top_k": 1}}),
    ],
)
def test_a_server_that_repeats_itself_gets_no_earlier_agent_blamed(server, model):
    found = label_served(server(coin), model=model)
    assert set(found.steps) <= {2}
    assert "not_independent" in found.whys
    failure = found.failure("independence")
    assert "models.worker repeated its reply" in failure.detail and "cache" in failure.remedy
    assert failure.retry
    assert not any(replay.calls for replay in found.replays)


@pytest.mark.parametrize("model", [coin, terse])
def test_a_proxy_that_merges_requests_is_caught(model):
    found = label_served(merging(model))
    assert set(found.steps) <= {2}
    assert "merging of requests" in found.failure("independence").remedy


def test_a_cache_that_is_turned_on_in_mid_build_is_caught_after_the_trial():
    calls = count()
    found = label_served(cached(coin, when=lambda: next(calls) > 40), tasks=8)
    assert set(found.steps) <= {2}
    failure = found.failure("independence")
    assert "--redo" in failure.remedy and not failure.retry


def test_a_cache_is_caught_where_the_model_will_not_answer_the_open_question():
    assert label_served(terse, tasks=1).results("independence") == {"passed"}
    found = label_served(cached(terse))
    assert set(found.steps) <= {2}
    assert "spacing" in found.failure("independence").detail


def test_short_replies_that_agree_prove_nothing_either_way():
    def steady(body):
        return sums.script(body | {"seed": 0})

    runner = make_runner(steady, sums.task_rows(1)[0], faults=["wrong_number"], **QUIET)
    runner.caller.models.by_name["worker"].engine.answers_openly = False
    found = label_here(runner, tasks=3)
    assert found.results("independence") == {"unknown"}
    assert found.steps


def asking(temperatures):
    def run(task, base_url):
        text = task.question
        for agent, temperature in zip(("first", "second", "last"), temperatures, strict=True):
            messages = [{"role": "system", "content": agent}, {"role": "user", "content": text}]
            text = systems.chat(base_url, agent, messages, temperature=temperature)["content"]
        return text

    return run


def by_temperature(body):
    """Greedy replies vary now and then, as they do on a real server."""
    greedy = body.get("temperature") == 0 and random.Random(body["seed"]).random() > 0.1
    return by_prompt(coin)(body) if greedy else coin(body)


def own_agents(temperatures, **model):
    recipe = QUIET | {"models": {"worker": model}}
    task = Task("t", "Count.", "42")
    return systems.runner_of(
        asking(temperatures), by_temperature, task=task, faults=["wrong_number"], recipe=recipe
    )


def test_agents_that_ask_for_temperature_0_are_told_why_and_no_replay_is_paid_for():
    found = label_here(own_agents([0, 0, 0]), tasks=5)
    assert set(found.steps) <= {2}
    assert "temperature 0" in found.failure("independence").detail
    assert not any(replay.calls for replay in found.replays)


def test_the_remedy_for_temperature_0_works():
    runner = own_agents([0, 0, 0], drop=["temperature"])
    found = label_here(runner, tasks=2)
    assert all("temperature" not in body for body in requests_of(runner))
    assert set(found.steps) == {2} and found.results("independence") == {"passed"}


def test_a_greedy_agent_right_after_the_fork_is_one_draw():
    found = label_here(own_agents([0.7, 0.7, 0]), tasks=6)
    assert set(found.steps) <= {2}
    assert "not_independent" in found.whys


def test_a_greedy_agent_before_the_culprit_costs_no_label():
    found = label_here(own_agents([0, 0.7, 0.7]), tasks=2)
    assert set(found.steps) == {2}


def wordy(body):
    if is_open_question(body):
        return coin(body)
    return f"I went through all of the crates in the yard twice, and I am sure of this.\n{coin(body)}"


def test_a_cache_that_keeps_only_long_prompts_is_caught():
    proxy = cached(wordy)
    found = label_served(lambda body: wordy(body) if is_open_question(body) else proxy(body), tasks=6)
    assert set(found.steps) <= {2}
    assert "spacing" in found.failure("independence").detail


def test_a_long_reply_that_an_honest_model_always_gives_raises_no_alarm():
    def sure(body):
        if is_open_question(body) or speaker(body)[0] == "first":
            return coin(body)
        even = int(re.search(r"\d+", speaker(body)[1][0])[0]) % 2 == 0
        return (
            f"I went through all of the crates in the yard twice, and I am sure.\nAnswer: {42 if even else 7}"
        )

    found = label_served(sure, domain=chain_of("first", "last") | {"rollouts": 4}, faults=())
    assert set(found.steps) == {0} and found.results("independence") == {"passed"}


def test_a_server_that_turns_the_open_question_away_at_length_raises_no_alarm():
    calls = count()

    def guarded(body):
        if is_open_question(body):
            return "I am sorry, but I can only help with questions about crates and how to count them all."
        return "Answer: 7" if next(calls) % 12 < 11 else "Answer: 42"

    found = label_served(guarded, tasks=1, domain=chain_of("last") | {"rollouts": 2}, faults=())
    assert found.results("independence") == {"passed"}
