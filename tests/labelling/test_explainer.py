import asyncio
import json
from dataclasses import replace

import pytest

from misstep.labelling.judges.explainer import explains, write_explanation
from misstep.labelling.stages.base import StageOutput
from misstep.labelling.stages.replays import settings
from misstep.recipe.load import recipe_from
from misstep.recipe.models import ModelSpec
from misstep.records import Action, Entry, Explanation, Mistake, Replay, Run, Tally, Task
from misstep.records.errors import InputError, RunError
from misstep.storage.journal import worth_retrying
from support import sums
from support.runner import all_stages, make_runner, requests_of

TASK = Task("t", "How many plums?", "SECRET-GOLD")
GOOD = json.dumps({"reason": "It subtracts the loose plums.", "mode": "wrong_operation"})
MISTAKE = Mistake(1, Action("Add them."), "SECRET-SOURCE", "x", Tally(0, 5, 5, 5), 0.02, "SECRET-REASON")
REPLAYS = [
    Replay("t", "r", "confirm", 1, "fixed", "x", index, outcome, answer, 1)
    for index, (outcome, answer) in enumerate([("failure", "eleven"), ("success", "thirty-five")])
]


def explained(*replies, texts=("Count.", "Subtract them.", "LATER"), mistake=MISTAKE, **recipe):
    rest = iter(replies)

    def script(body):
        if isinstance(reply := next(rest), RunError):
            raise reply
        return reply

    tape = tuple(Entry(f"a{n}", "message", Action(text), None, "worker") for n, text in enumerate(texts))
    runner = make_runner(script, TASK, faults=["wrong_number"], **recipe)
    run = Run("r", "t", "failure", "thirty-one", tape, feedback="expected SECRET-GOLD")
    return asyncio.run(write_explanation(runner, "worker", run, mistake, REPLAYS)), requests_of(runner)


def test_it_sees_both_actions_and_outcomes_and_never_the_fault():
    told, [body] = explained(GOOD)
    assert told == Explanation(
        "t", "r", ModelSpec().public_name, "It subtracts the loose plums.", "wrong_operation"
    )
    prompt = body["messages"][-1]["content"]
    shown = ["How many plums?", "Count.", "Subtract them.", "thirty-one", "Add them.", "thirty-five"]
    assert sorted(shown, key=prompt.index) == shown
    assert not any(word in str(body) for word in ("SECRET", "LATER", "stale_result"))
    assert body["max_tokens"] == 300 and body["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize("first", ['{"reason": "cut', '{"reason": "wrong_value", "mode": "wrong_value"}'])
def test_a_useless_reply_is_asked_for_once_more(first):
    told, requests = explained(first, GOOD)
    assert (told.mode, told.problem) == ("wrong_operation", None)
    assert len({body["seed"] for body in requests}) == 2
    told, requests = explained(first, first, GOOD)
    assert (told.reason, len(requests)) == (None, 2) and told.problem


@pytest.mark.parametrize(
    ("reason", "useful"),
    [
        ("", False),
        ("Wrong operation.", False),
        ("wrong_value: a number is misread or miscalculated", False),
        ("Subtract all of them", False),
        ("It uses the wrong operation.", True),
        ("它减去了散装的李子", True),
    ],
)
def test_a_mode_or_a_copy_of_the_step_is_no_reason(reason, useful):
    assert explains(reason, "Subtract all of them.") is useful


@pytest.mark.parametrize(("kind", "asked_again"), [("server", True), ("budget", True), ("refused", False)])
def test_an_error_keeps_the_label_and_is_no_lost_run(kind, asked_again):
    told, _ = explained(*[RunError(kind, "no")] * 2)
    output = StageOutput.from_bytes(StageOutput(explanations=[told]).to_bytes())
    assert output.explanations[0].problem == kind
    assert (output.errors, worth_retrying(output)) == ([], asked_again)


def test_a_long_run_is_cut_to_the_window_around_the_difference():
    padding = "word " * 9000
    texts = [f"note {n} " + "x" * 7000 for n in range(150)] + [f"{padding}SEVEN {padding}"]
    mistake = replace(MISTAKE, step=150, fixed=Action(f"{padding}EIGHT {padding}"))
    found, requests = explained(RunError("context_overflow", "long"), GOOD, texts=texts, mistake=mistake)
    for body, window in zip(requests, (12_000, 3000), strict=True):
        prompt = body["messages"][-1]["content"]
        assert "SEVEN" in prompt and "EIGHT" in prompt and "Step 149" in prompt and "is long" in prompt
        assert len(prompt) < window + 800
    assert found.reason


@pytest.mark.parametrize(("explainer", "slip"), [(False, 0.35), (True, 0), (True, 0.35)])
def test_only_labels_are_explained_and_only_when_it_is_on(explainer, slip, monkeypatch):
    monkeypatch.setattr(sums, "SLIP", slip)
    domain, replay = {"team": "math", "rollouts": 8}, {"explainer": explainer}
    runner = make_runner(sums.script, sums.task_rows(1)[0], domain, replay=replay, judges={"models": []})
    done = asyncio.run(all_stages(runner))
    labels = len(done["repairs"].confirmed)
    assert labels == bool(slip)
    assert (
        sum(map(sums.is_explainer, requests_of(runner)))
        == len(done["replays"].explanations)
        == labels * explainer
    )


def recipe(**keys):
    domain = {"tasks": {"generator": "word_problems"}, "team": "math"}
    return recipe_from({"name": "t", "models": {"a": {}, "b": {}, "c": {}}, "domains": {"d": domain}} | keys)


def test_the_recipe_chooses_the_model():
    assert recipe(judges={"models": []}).explainer == "a"
    assert recipe(judges={"models": ["b", "a"]}).explainer == "b"
    assert recipe(replay={"explainer": "c"}).used_models == ["a", "c"]
    assert recipe(domains={"d": {"traces": {"paths": ["x"]}}}, judges={"models": []}).used_models == []
    for explainer in (False, "c"):
        assert settings(recipe(replay={"explainer": explainer}), "d") != settings(recipe(), "d")
    assert settings(recipe(judges={"models": ["b"], "window": 2000}), "d") == settings(recipe(), "d")
    with pytest.raises(InputError, match=r"replay\.explainer.*no model is named 'z'"):
        recipe(replay={"explainer": "z"})
