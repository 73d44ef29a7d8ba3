"""The `long` recipe: its tasks, its relay team and its name."""

import asyncio
import random
import re
from dataclasses import replace
from pathlib import Path

from misstep.labelling.job import RecipeRunner
from misstep.pipelines.projects import BUNDLED, load_project, recipe_file
from misstep.records import Task
from misstep.worlds.running_totals.tasks import generate
from support.cases import cases_of
from support.counting import clerk, right_reply
from support.runner import all_stages, make_runner, requests_of

TEAM = {"team": "counting"}


def test_a_team_that_never_slips_reaches_the_answer_in_twelve_steps():
    for index in range(20):
        task = generate(3, index)
        run = asyncio.run(make_runner(clerk(0), task, TEAM).play("s")).run
        assert run.outcome == "success"
        assert [step.agent for step in run.steps] == ["morning", "evening", "night"] * 4
        earlier = " ".join([task.question, *(step.content for step in run.steps[:-1])])
        assert task.answer not in re.findall(r"\d+", earlier)


def test_tasks_differ_and_depend_only_on_seed_and_index():
    assert len({generate(seed, index).question for seed in (0, 1) for index in range(200)}) == 400
    before = generate(0, 7)
    random.seed(1)
    assert generate(0, 7) == before


def test_a_relay_shows_only_the_last_reply_one_line_and_any_feedback():
    task = Task("t", "Start with 5.\n2 arrive.\n\n3 are sold.", "4")
    plain = make_runner(lambda body: "5 + 2 = 7", task, TEAM)
    advised = replace(task, question=f"{task.question}\n\n# Take care.")
    asyncio.run(RecipeRunner(plain.domain, advised, plain.caller, graded_as=task).play("s"))
    assert [body["messages"][-1]["content"] for body in requests_of(plain)] == [
        "Start with 5.\n2 arrive.\n\n# Take care.",
        "5 + 2 = 7\n3 are sold.\n\n# Take care.",
    ]
    one_line = make_runner(lambda body: "4", Task("t", "2 + 2?", "4"), TEAM)
    assert [step.content for step in asyncio.run(one_line.play("s")).run.steps] == ["4"]


def test_the_bundled_settings_confirm_the_step_that_slipped():
    task, recipe = generate(0, 0), load_project(Path("long")).recipe
    runner = make_runner(clerk(0.05), task, TEAM | {"rollouts": 6}, ["wrong_number"], replay=recipe.replay)
    done = asyncio.run(all_stages(runner))
    runs = {run.id: run for stage in done.values() for run in stage.runs}
    confirmed = [case for case in cases_of(done) if case.confirmed]
    assert {case.origin for case in confirmed} == {"natural", "injected"}
    for case in confirmed:
        said = [step.content for step in runs[case.run_id].steps]
        views = map(
            "\n".join, zip([task.question.split("\n")[0], *said], task.question.split("\n")[1:], strict=False)
        )
        slips = [index for index, view in enumerate(views) if said[index] != right_reply(view)]
        assert case.step == slips[0]


def test_a_bundled_recipe_goes_by_name_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "long").mkdir()
    assert load_project(Path("long")).recipe.name == "misstep-long"
    assert recipe_file(None) == recipe_file("quickstart") == BUNDLED["quickstart"]
    (tmp_path / "quickstart").write_text("")
    assert (recipe_file("quickstart"), recipe_file("long.yaml")) == (Path("quickstart"), Path("long.yaml"))
