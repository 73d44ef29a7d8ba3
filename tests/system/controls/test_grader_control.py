"""The grader control: which tasks it finds unsound, and which it leaves alone."""

import asyncio
import errno
import json

import pytest

from misstep.environments.workspace import layers
from misstep.graders.harbor import run_tests
from misstep.labelling.job import RecipeDomain
from misstep.models.caller import Caller, Models
from misstep.recipe.recipe import Recipe
from misstep.recipe.tasks import GraderSpec, TaskSource
from misstep.records import Task
from misstep.records.errors import RunError
from misstep.system.controls.grader import Soundness, check_task
from misstep.tasks.code_tests import hidden_tests
from misstep.tasks.source import load_tasks
from support.runner import reference_to
from support.workspaces import needs_bubblewrap, opener, write_task

SOUND = {"check": "test -e done", "solution": "touch done"}
OFFLINE = "echo 'curl: (6) Could not resolve host: packages' >&2"


def checked(task, folder, **keys):
    """The caller has no model, so a model call would raise."""
    spec = {"tasks": {"generator": "word_problems"}, "team": "math"} | keys
    recipe = Recipe.model_validate({"name": "t", "models": {"worker": {}}, "domains": {"d": spec}})
    return asyncio.run(check_task(RecipeDomain("d", recipe, folder), task, Caller(Models({}))))


def harbor(folder, network=False, **task):
    written = write_task(folder / "tasks", **task)
    if "solution" not in task:
        (written / "solution/solve.sh").unlink()
    [loaded] = load_tasks(TaskSource(harbor="tasks"), folder, 0).tasks
    environment = {"kind": "workspace", "network": network}
    return checked(loaded, folder, tasks={"harbor": "tasks"}, environment=environment, grader="harbor")


@needs_bubblewrap
@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"check": "test -e done", "solution": "true"}, "Its reference solution fails"),
        ({"check": "true"}, "An empty run passes"),
        ({"check": "false && pip install x"}, "need the network (they run `pip install`)"),
        ({"check": f"{OFFLINE}; false"}, "need the network (they say 'Could not resolve host')"),
        ({"check": f"{OFFLINE}; false", "solution": "true"}, "need the network"),
        ({"test": "true"}, "write no reward"),
        (SOUND | {"dockerfile": "RUN false"}, "Its workspace cannot be made: line 1"),
    ],
)
def test_an_unsound_harbor_task_gets_a_cause_and_a_remedy(tmp_path, task, cause):
    found = harbor(tmp_path, **task)
    assert not found.sound and cause in found.cause and found.remedy


@needs_bubblewrap
@pytest.mark.parametrize(
    "task",
    [
        SOUND,
        {"check": "test -e done"},
        {"check": "true || pip install x; test -e done"},
        SOUND | {"check": f"{OFFLINE}; false && pip install x; test -e done"},
    ],
)
def test_a_sound_harbor_task_raises_no_alarm(tmp_path, task):
    assert harbor(tmp_path, **task).sound


@needs_bubblewrap
def test_a_network_that_is_allowed_but_down_is_the_machines_error(tmp_path):
    with pytest.raises(RunError, match="cannot reach the network"):
        harbor(tmp_path, network=True, check=f"{OFFLINE}; false", solution="true")


@needs_bubblewrap
def test_a_machine_that_cannot_make_the_image_is_no_fault_of_the_task(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(layers, "build_image", full)
    with pytest.raises(RunError, match="No space left"):
        harbor(tmp_path, **SOUND)


@needs_bubblewrap
def test_tests_that_miss_the_network_only_after_the_work_give_no_failure(tmp_path):
    folder = write_task(tmp_path / "tasks", check=f"test -e done && {OFFLINE} && false")
    (folder / "solution/solve.sh").unlink()
    with opener(tmp_path)() as workspace:
        assert not run_tests(GraderSpec(name="harbor"), workspace).passed
        workspace.run("touch done")
        with pytest.raises(RunError, match="could not reach the network"):
            run_tests(GraderSpec(name="harbor"), workspace)


@needs_bubblewrap
@pytest.mark.parametrize(
    ("solution", "tests", "sound"),
    [
        ("def f(): return 1", "assert f() == 1", True),
        ("def f(): return 2", "assert f() == 1", False),
        ("import numpy\ndef f(): return 1", "assert f() == 1", False),
        ("def f(): return 1", "assert True", False),
        ("It should give one.", "assert f() == 1", None),
        ("", "assert f() == 1", None),
    ],
)
def test_a_code_task_is_tried_on_its_reference_solution(tmp_path, solution, tests, sound):
    found = checked(Task("t", "?", solution, hidden=hidden_tests(tests)), tmp_path, grader="tests")
    assert (found and found.sound) is sound


@pytest.mark.parametrize(
    ("grader", "gold", "sound"),
    [
        ("numeric", "So 2 + 3.\n#### 5", True),
        ("numeric", "many", False),
        ("exact", "Oslo\nBergen", True),
        ("choice", "B", True),
        ("choice", "Gold", False),
        ("tool_call", json.dumps([{"name": "f", "arguments": {"x": 1}}]), True),
    ],
)
def test_a_bundled_grader_is_tried_on_the_gold_answer(tmp_path, grader, gold, sound):
    task = Task("t", "Which is a metal?\nA. Neon\nB. Iron", gold)
    assert checked(task, tmp_path, grader=grader).sound is sound


def test_sql_is_tried_on_the_tasks_database(tmp_path):
    (tmp_path / "a.sql").write_text("CREATE TABLE t (x); INSERT INTO t VALUES (1);")
    keys = {"grader": "sql", "environment": {"kind": "sqlite", "path": "a.sql"}}
    good, broken, idle = (
        checked(Task("t", "?", gold), tmp_path, **keys)
        for gold in ("SELECT x FROM t WHERE x = 2", "SELECT y FROM t", "DELETE FROM t WHERE x = 2")
    )
    assert good == Soundness(True)
    assert "no such column: y" in broken.cause and "passes an empty reply" in idle.cause


def test_a_users_grader_is_not_called(tmp_path):
    calls = []
    grader = reference_to(lambda task, answer: calls.append(answer))
    assert checked(Task("t", "?", "5"), tmp_path, grader=grader) is None
    assert calls == []
