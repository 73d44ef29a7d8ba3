"""The shop is an environment like any other."""

import json
from pathlib import Path

import pytest

from misstep.recipe.tasks import TaskSource
from misstep.tasks.source import load_tasks
from support.ledger import play, play_many, results_in, team_with, with_code


@pytest.fixture(scope="module")
def task():
    tasks = load_tasks(TaskSource.model_validate({"generator": "support_requests"}), Path(), 0, True).tasks
    return next(task for task in tasks if json.loads(task.hidden)["calls"])


def shop_runner(task, acts):
    calls = [(call["name"], call["arguments"]) for call in json.loads(task.hidden)["calls"]]

    def script(body):
        return calls if not results_in(body) and acts(body) else "Done."

    return with_code(script, task=task, grader="support", team=team_with("support"))


def test_each_run_is_graded_on_its_own_shop(task):
    runs = play_many(shop_runner(task, lambda body: body["seed"] % 2), 12)
    assert {(len(run.tape) > 1, run.outcome) for run in runs} == {(True, "success"), (False, "failure")}


def test_a_replay_restores_the_shop_at_its_fork(task):
    acting = [True]
    run = play(runner := shop_runner(task, lambda body: acting))
    acting.clear()
    assert run.tape[1].snapshot not in (None, run.tape[0].opening_snapshot)
    assert play(runner, "late", run, len(run.tape) - 1).outcome == "success"
    assert play(runner, "early", run, 0).outcome == "failure"


def test_a_task_without_a_shop_is_an_error_that_names_the_fix():
    run = play(with_code(lambda body: "Done.", team=team_with("support")))
    assert run.error == "environment" and "support_requests" in run.feedback
