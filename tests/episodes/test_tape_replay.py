import asyncio
import json
from dataclasses import replace

import pytest

from misstep.episodes.prefix import Fork
from misstep.episodes.substitutes import action_from
from misstep.records import Action
from misstep.records.errors import RunError
from misstep.worlds.shop.tasks import generate
from support import sums
from support.runner import make_runner, requests_of

TASK = sums.task_rows(1)[0]


def play(runner, sample="s", fork=None):
    return asyncio.run(runner.play(sample, fork))


def a_success(runner):
    return next(run for n in range(20) if (run := play(runner, str(n)).run).outcome == "success")


@pytest.mark.parametrize("native", [False, True])
def test_a_rollout_has_a_step_for_each_reply_and_result(native):
    steps = a_success(make_runner(sums.script, TASK, native=native)).steps
    assert [(step.index, step.agent, step.kind) for step in steps] == [
        (0, "planner", "message"),
        (1, "solver", "tool_call"),
        (2, "tool:calculator", "tool_result"),
        (3, "reviewer", "message"),
    ]
    assert steps[2].content == "35"
    assert (steps[1].tool_calls is not None) is native
    assert "call_" not in str(steps)


@pytest.mark.parametrize("native", [False, True])
def test_the_prefix_is_free_and_a_substitute_takes_effect(native):
    runner = make_runner(sums.script, TASK, native=native)
    run = a_success(runner)
    requests_of(runner).clear()
    faulty = action_from(run.steps[1].content.replace("+", "-"), run.tape[1])
    played = play(runner, "again", Fork(run.tape, 1, faulty))
    assert [call.id for call in faulty.calls] == [call.id for call in run.tape[1].action.calls]
    assert (played.run.outcome, played.run.answer, played.live_calls) == ("failure", "Answer: 31", 1)
    assert len(requests_of(runner)) == 1
    assert [entry.edited for entry in played.run.tape] == [False, True, False, False]


def test_a_replay_speaks_the_protocol_of_its_tape():
    run = a_success(make_runner(sums.script, TASK, native=True))
    assert play(make_runner(sums.script, TASK), "r", Fork(run.tape, 3, None)).run.outcome == "success"


def test_a_changed_prompt_is_a_divergence_and_says_where():
    run = a_success(make_runner(sums.script, TASK))
    other = make_runner(sums.script, TASK | {"question": TASK["question"].replace("shop", "farm")})
    replay = play(other, "r", Fork(run.tape, 3, None)).run
    assert (replay.outcome, replay.error) == ("error", "divergence")
    assert (
        "step 0 (planner)" in replay.feedback and "A shop" in replay.feedback and "A farm" in replay.feedback
    )


def test_a_server_error_is_an_error_and_a_step_limit_is_a_failure():
    def down(body):
        raise RunError("server", "HTTP 503")

    assert play(make_runner(down, TASK)).run.outcome == "error"
    limited = play(make_runner(sums.script, TASK, {"team": "math", "max_steps": 2})).run
    assert (limited.outcome, limited.error, len(limited.tape)) == ("failure", None, 2)


def test_without_its_snapshots_the_shop_runs_its_tools_again_and_must_match_the_tape():
    task = next(t for n in range(99) if "cancel_order" in (t := generate(0, n)).hidden)
    order = next(word.strip(".,") for word in task.answer.split() if any(map(str.isdigit, word)))
    calls = [[("cancel_order", {"order_id": order})], [("get_order", {"order_id": order})]]

    def script(body):
        made = sum(message["role"] == "tool" for message in body["messages"])
        return calls[made] if made < 2 else "Done."

    runner = make_runner(script, task, {"team": "support", "grader": "support"}, native=True)
    run = play(runner).run
    assert "cancelled" in run.steps[3].content
    runner.caller.models.outbox.batch.blobs.clear()
    replay = play(runner, "r", Fork(run.tape, 2, None)).run
    assert (replay.steps, replay.outcome) == (run.steps, run.outcome)
    runner.caller.models.outbox.batch.blobs.clear()
    forged = (run.tape[0], replace(run.tape[1], action=Action(json.dumps("other"))), *run.tape[2:])
    assert "step 1 (tool:cancel_order)" in play(runner, "r", Fork(forged, 2, None)).run.feedback
