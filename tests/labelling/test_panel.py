import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.labelling.judges.panel import consensus, opinion_of, panel_votes
from misstep.labelling.judges.windows import windows
from misstep.records import Action, Entry, Request, Run, Step, Task, Vote
from misstep.records.errors import RunError
from support.runner import make_runner, requests_of

TASK = Task("t", "The question?", "SECRET-GOLD")


def run_of(*texts):
    tape = tuple(
        Entry(f"a{n}", "message", Action(text), Request(()), "worker", edited=n == 1)
        for n, text in enumerate(texts)
    )
    return Run("r", "t", "failure", "7", tape, feedback="expected SECRET-GOLD")


def votes(script, run, *protocols, **judges):
    panel = [{"model": "worker", "protocol": protocol} for protocol in protocols]
    runner = make_runner(script, TASK, judges={"models": panel} | judges)
    return asyncio.run(panel_votes(runner.recipe, runner.caller, TASK.question, run)), requests_of(runner)


def spots_the_blunder(body):
    prompt = body["messages"][-1]["content"]
    lines = [line for line in prompt.split("\n") if line.startswith("Step ")]
    step = next((int(line.split()[1]) for line in lines if "BLUNDER" in line), -1)
    return json.dumps(
        {
            "reason": "It is a blunder.",
            "mode": "derailment",
            "step": step,
            "decisive": f"Is step {step} " in prompt,
        }
    )


@pytest.mark.parametrize("window", [1000, 100_000])
def test_each_protocol_finds_the_step_and_never_sees_the_label(window):
    run = run_of("x" * 900, "y" * 2500 + "BLUNDER", "z" * 900)
    cast, requests = votes(spots_the_blunder, run, "whole", "stepwise", "verify", window=window)
    assert [(vote.step, vote.failure_mode) for vote in cast] == [(1, "derailment")] * 3
    assert "SECRET-GOLD" not in str(requests)
    assert max(len(body["messages"][-1]["content"]) for body in requests) < window + 400


def test_a_proposal_that_does_not_hold_is_withdrawn():
    def script(body):
        eager = "Which step" in str(body) and "were checked" not in str(body)
        return json.dumps({"reason": "", "mode": "", "step": 0}) if eager else spots_the_blunder(body)

    assert votes(script, run_of("fine", "BLUNDER"), "verify")[0][0].step == 1


@pytest.mark.parametrize(
    "reply", ["Step 1", '{"step": 9}', '{"step": true}', '{"step": 0.5}', '{"reason": "cut']
)
def test_an_unparseable_vote_abstains_and_is_kept(reply):
    [vote], _ = votes(lambda body: reply, run_of("a", "b"), "whole")
    assert (vote.step, vote.abstention, vote.reply) == (None, "unparseable", reply)


def test_a_judges_error_abstains():
    def overflow(body):
        raise RunError("context_overflow", "too long")

    [vote], _ = votes(overflow, run_of("a"), "whole")
    assert (vote.step, vote.error) == (None, "context_overflow")


def test_judges_of_one_model_draw_apart():
    assert (
        len({body["seed"] for body in votes(spots_the_blunder, run_of("BLUNDER"), "whole", "whole")[1]}) == 2
    )


def cast(*steps):
    return [
        Vote("t", "r", n, "m", "whole", step, "derailment", f"about {step}") for n, step in enumerate(steps)
    ]


@pytest.mark.parametrize(
    ("steps", "agreed"), [((0, 0, 4), 0), ((0, 2, 4), None), ((3, None, None), None), ((1, 1, 3, 3), None)]
)
def test_consensus_needs_a_quorum_and_never_averages(steps, agreed):
    assert consensus(cast(*steps), 2) == agreed


def test_only_a_reason_about_the_step_is_kept():
    assert opinion_of(cast(0, 0, 2), 2).reason == "about 2"
    assert opinion_of(cast(0, 0, 2), 1) is None


@given(st.lists(st.integers(0, 400), max_size=8), st.integers(50, 300))
def test_windows_lose_nothing(lengths, size):
    shown = windows([Step(n, "a", "message", "x" * length) for n, length in enumerate(lengths)], size)
    assert sum(window.text.count("x") for window in shown) == sum(lengths)
    assert {index for window in shown for index in window.indices} == set(range(len(lengths)))
