"""The `conversation` topology, on the bundled team for the shop."""

import asyncio
import json
from collections import Counter
from dataclasses import replace
from itertools import count

import pytest

from misstep.recipe.load import recipe_from
from misstep.records import Task
from misstep.records.errors import InputError
from misstep.worlds.shop.policy import POLICY
from misstep.worlds.shop.tasks import generate
from support.cases import cases_of
from support.runner import all_stages, make_runner, requests_of
from support.systems import replay, rollout

STOP = "###STOP###"
TASK = next(
    task
    for task in (generate(0, index) for index in range(99))
    if task.answer.startswith("Change the address") and task.answer.count(".") == 1
)
WANTED = json.loads(TASK.hidden)["calls"][0]["arguments"]
SHOP = {"team": "support_conversation", "grader": "support", "rollouts": 2}
SUM = Task("t", "Find out what 6 times 7 is.", "42")
PAIR = [{"name": "clerk", "prompt": "clerk"}, {"name": "guest", "prompt": "guest"}]


def shop_script(slips=""):
    """The speaker that `slips` gets the address wrong, the first time and every fourth."""
    asked = Counter()

    def address(speaker, right):
        asked[speaker] += 1
        return "1 Wrong Way" if speaker == slips and asked[speaker] % 4 == 1 else right

    def script(body):
        prompt, *said = [message["content"] for message in body["messages"]]
        if prompt.startswith("You are a customer"):
            if len(said) == 1:
                return "<think>Be brief.</think>I have moved."
            return (
                f"{WANTED['order_id']}; {address('customer', WANTED['address'])}" if len(said) == 3 else STOP
            )
        if len(said) != 3:
            return "Which order, and where to?" if len(said) == 1 else "Done."
        order, _, given = said[-1].partition("; ")
        arguments = {"order_id": order, "address": address("assistant", given)}
        return (
            [("change_address", arguments)] if "tools" in body else f"change_address({json.dumps(arguments)})"
        )

    return script


def pair_runner(script, **keys):
    return make_runner(script, SUM, {"team": {"topology": "conversation", "agents": PAIR} | keys})


@pytest.mark.parametrize("native", [False, True])
def test_each_side_has_its_own_history(native):
    runner = make_runner(shop_script(), TASK, SHOP, native=native)
    run = rollout(runner)
    assert (run.outcome, run.answer) == ("success", "Done.")
    assert [entry.role for entry in run.tape] == ["user", "agent", "user", "agent", "agent", "agent", "user"]
    agents, users = (body["messages"] for body in requests_of(runner)[-2:])
    details = f"{WANTED['order_id']}; {WANTED['address']}"
    assert [(message["role"], message["content"]) for message in users[1:]] == [
        ("user", "Hello, how can I help you?"),
        ("assistant", "I have moved."),
        ("user", "Which order, and where to?"),
        ("assistant", details),
        ("user", "Done."),
    ]
    roles = ["system", "user", "assistant", "user", "assistant", "tool" if native else "user"]
    assert [message["role"] for message in agents] == roles
    assert [m["content"] for m in agents[1:4]] == ["I have moved.", "Which order, and where to?", details]
    private = TASK.question.partition("Customer: ")[2]
    for text, readers in ((private, [users]), (POLICY, [agents]), (STOP, [users])):
        assert [side for side in (agents, users) if text in side[0]["content"]] == readers


def test_a_replay_serves_both_sides_from_the_tape():
    runner = make_runner(shop_script(), TASK, SHOP)
    run = rollout(runner)
    again = replay(runner, run, 5, "All set.")
    assert (again.run.outcome, again.run.answer, again.live_calls) == ("success", "All set.", 1)


@pytest.mark.parametrize(("slips", "found"), [("assistant", (3, None)), ("customer", (None, "lost_by_user"))])
def test_only_the_agent_is_blamed_or_injected_into(slips, found):
    recipe = {"replay": {"repairs": ["resample", "sibling"]}, "judges": {"models": []}}
    runner = make_runner(shop_script(slips), TASK, SHOP, ["wrong_number"], native=True, **recipe)
    cases = {case.origin: case for case in cases_of(asyncio.run(all_stages(runner)))}
    assert (cases["natural"].step, cases["natural"].unresolved) == found
    assert (cases["injected"].step, cases["injected"].confirmed) == (3, True)


def test_a_user_that_leaves_at_once_has_lost_the_run():
    run = rollout(pair_runner(lambda body: "Bye. [end]", stop_word="[end]"))
    assert (run.outcome, run.feedback) == ("failure", "guest ended the conversation before clerk had spoken.")


@pytest.mark.parametrize("heard", [1, 3])
def test_a_user_that_sometimes_leaves_too_soon_gets_no_agent_blamed(heard):
    sound, asked = shop_script(), count()

    def script(body):
        prompt, *said = body["messages"]
        may_leave = prompt["content"].startswith("You are a customer") and len(said) == heard
        return STOP if may_leave and next(asked) % 4 == 0 else sound(body)

    runner = make_runner(script, TASK, SHOP, replay={"repairs": ["resample"]}, judges={"models": []})
    assert [case.unresolved for case in cases_of(asyncio.run(all_stages(runner)))] == ["lost_by_user"]


def test_a_user_that_never_stops_does_not_fail_the_agent():
    def script(body):
        return f"42 {STOP}" if body["messages"][0]["content"] == "clerk" else "Go on."

    run = rollout(pair_runner(script, rounds=2))
    assert (run.outcome, [step.agent for step in run.steps]) == ("success", ["guest", "clerk"] * 2)


def test_the_advice_of_a_retry_goes_to_the_agent():
    runner = pair_runner(lambda body: "42", rounds=1)
    rollout(replace(runner, task=replace(SUM, question=f"{SUM.question}\n\nCheck it."), graded_as=SUM))
    users, agents = (body["messages"][0]["content"] for body in requests_of(runner))
    assert ("Check it." in users, agents) == (False, "clerk\n\nCheck it.")


def test_a_repair_may_not_use_what_the_user_has_not_said():
    runner = make_runner(shop_script(), TASK, SHOP, native=True)
    tape, private = rollout(runner).tape, runner.domain.uses_private_facts
    call = tape[3].action.content
    assert [private(TASK, tape[step], call) for step in (1, 3)] == [True, False]
    assert not private(TASK, tape[1], "1. Refunds take 30 days. Which order is it?")


def test_a_repair_may_not_use_a_name_that_the_user_has_not_said():
    task = replace(SUM, question="You are Mia Okafor, and want a seat to Örebro. Say little.")
    runner = replace(pair_runner(lambda body: "A seat to Örebro.", rounds=1), task=task)
    entry = rollout(runner).tape[1]
    repairs = ["Booked for okafor.", "Booked to Örebro. Say when."]
    assert [runner.domain.uses_private_facts(task, entry, each) for each in repairs] == [True, False]


def test_a_worked_example_does_not_tell_the_agent_the_answer():
    clerk = PAIR[0] | {"examples": [{"input": "40 + 2?", "reply": "Answer: 42"}]}
    runner = pair_runner(lambda body: "Hm.", rounds=1, agents=[clerk, PAIR[1]])
    assert runner.domain.uses_private_facts(SUM, rollout(runner).tape[1], "Answer: 42")


def recipe_of(**domain):
    domains = {"d": {"tasks": {"generator": "support_requests"}} | domain}
    return recipe_from({"name": "t", "models": {"small": {}, "big": {}}, "domains": domains})


def test_the_user_may_have_its_own_model():
    recipe = recipe_of(team={"bundled": "support_conversation", "user_model": "big"})
    assert [agent.model for agent in recipe.domains["d"].team.agents] == [None, "big"]


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        ({"team": {"topology": "conversation", "agents": PAIR[:1]}}, "the agent, then the simulated user"),
        ({"team": {"agents": PAIR, "stop_word": "bye"}}, "stop_word: applies only to the conversation"),
        ({"team": {"bundled": "math", "user_model": "big"}}, "user_model: applies only"),
        ({"team": "support_conversation", "roles": {"customer": "agent"}}, "always a `user`"),
    ],
)
def test_mistakes_in_the_recipe_are_named(domain, message):
    with pytest.raises(InputError, match=message):
        recipe_of(**domain)


def test_the_shops_addresses_are_those_of_earlier_builds():
    shops = [json.loads(generate(0, index).context)["shop"] for index in range(30)]
    addresses = [order["address"] for shop in shops for order in shop["orders"]]
    assert {address.split(",")[0].split()[-1] for address in addresses} == {
        "Road",
        "Lane",
        "Street",
        "Avenue",
    }
