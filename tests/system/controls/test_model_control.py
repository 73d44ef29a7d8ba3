"""Both arms of a trial come from the model that made the run."""

import json
import random
from dataclasses import replace
from itertools import count

from misstep.episodes.calls import Draw, LiveCalls, Sampler
from misstep.system.controls.model import unlike_arms
from support.controlled import label_served, named
from support.runner import chain_of, speaker
from support.server import festival, is_open_question

PAIR = chain_of("planner", "solver") | {"rollouts": 4}


def pair(body):
    if is_open_question(body):
        return festival(body)
    agent, lines = speaker(body)
    if agent == "planner":
        return random.Random(body["seed"]).choice(["Take 42.", "Take 7."])
    return f"Answer: {42 if '42' in lines[0] else 7}"


def served(name_of, script=pair, tasks=4):
    return label_served(named(script, name_of), tasks, PAIR, faults=())


def test_one_model_passes_and_is_recorded():
    found = served(lambda body: {"system_fingerprint": "fp_1"}, tasks=2)
    assert set(found.steps) == {0} and found.results("model") == {"passed"}
    names = {check.served_by for check in found.checks if check.control == "model"}
    assert [json.loads(each) for each in names] == [{"worker": ["scripted-model fp_1"]}]


def test_new_weights_behind_the_name_get_no_label_on_the_old_runs():
    calls = count()
    found = served(lambda body: {"system_fingerprint": "fp_1" if next(calls) < 8 else "fp_2"}, tasks=1)
    assert found.cases and found.whys == {"model_changed"} and not found.steps
    assert "'scripted-model fp_1', and now answers as 'scripted-model fp_2'" in found.failure("model").detail


def test_a_router_that_sends_one_arm_to_a_worse_provider_gets_no_label():
    def provider(body):
        return "cheap" if "Take 7." in str(body["messages"]) else "good"

    def by_provider(body):
        if is_open_question(body) or speaker(body)[0] == "planner":
            return pair(body)
        return f"Answer: {42 if provider(body) == 'good' else 7}"

    found = served(lambda body: {"provider": provider(body)}, by_provider)
    assert not found.steps and "model_changed" in found.whys
    assert "of one arm" in "".join(check.detail for check in found.checks)


def test_calls_that_are_spread_over_machines_at_random_keep_most_labels():
    def machine(body):
        return {"system_fingerprint": random.Random(f"machine {body['seed']}").choice(["fp_1", "fp_2"])}

    spread, alone = served(machine, tasks=12), served(lambda body: {}, tasks=12)
    assert set(spread.steps) == {0}
    assert spread.steps[0] >= 0.75 * alone.steps[0]


def test_arms_that_ran_days_apart_are_not_compared():
    today = LiveCalls({Sampler("worker", "{}"): [Draw("a", 1)]})
    earlier = replace(today, began=today.began - 48 * 3600)
    assert unlike_arms([today] * 4, [today] * 4) is None
    assert unlike_arms([earlier, today] * 2, [today, earlier] * 2) is None
    assert unlike_arms([earlier] * 4, [today] * 4) == "The arms ran 48 hours apart."
