"""A workspace never shows the agent a file that holds answers."""

import json
import shutil

import pytest

from misstep.labelling.job import RecipeDomain
from misstep.pipelines.projects import load_project
from misstep.records import TaskView
from misstep.records.errors import InputError, RunError
from support.stored import FIXTURES
from support.workspaces import needs_bubblewrap, opener, write_task

pytestmark = needs_bubblewrap
TASKS = '{"question": "Write it.", "answer": "42"}\n'


@pytest.fixture(params=["path", "mounts"])
def load(request, tmp_path):
    """Loads a recipe whose workspace is shown the folder `shown`."""
    (tmp_path / "shown").mkdir()
    (tmp_path / "tasks.jsonl").write_text(TASKS)
    shown = {"path": "shown"} if request.param == "path" else {"mounts": ["shown"]}

    def loaded(tasks="tasks.jsonl", out="out", others=None, **keys):
        domain = {"tasks": {"path": tasks}, "environment": {"kind": "workspace"} | shown}
        recipe = {"name": "r", "models": {"m": {}}, "domains": {"d": domain} | (others or {})} | keys
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        return load_project(tmp_path / "recipe.yaml", tmp_path / out)

    return loaded


def test_the_task_file_is_refused_in_place_and_through_a_link(tmp_path, load):
    (tmp_path / "shown/own.jsonl").write_text(TASKS)
    (tmp_path / "link.jsonl").symlink_to("shown/own.jsonl")
    for tasks in ("shown/own.jsonl", "link.jsonl", "shown", f"file://{tmp_path}/link.jsonl"):
        with pytest.raises(InputError, match="would show the tasks' answers"):
            load(tasks)


def test_a_copy_of_the_task_file_is_refused(tmp_path, load):
    shutil.copy(tmp_path / "tasks.jsonl", tmp_path / "shown/.backup")
    with pytest.raises(InputError, match=r"the tasks' answers to the agent, in .*/\.backup"):
        load()


def test_another_domains_tasks_are_refused(tmp_path, load):
    write_task(tmp_path / "shown")
    with pytest.raises(InputError, match="would show a task's tests and solution"):
        load(others={"e": {"tasks": {"harbor": "shown"}}})


def test_the_output_folder_is_refused_before_it_exists(load):
    with pytest.raises(InputError, match="Misstep's output"):
        load(out="shown/out")


def test_an_output_folder_in_a_harbor_tasks_environment_is_refused(tmp_path, load):
    write_task(tmp_path / "tasks")
    with pytest.raises(InputError, match=r"tasks\.harbor: .*Misstep's output"):
        load(out="tasks/task/environment/out", others={"e": {"tasks": {"harbor": "tasks"}}})


def test_a_release_is_refused_wherever_it_came_from(tmp_path, load):
    shutil.copytree(FIXTURES / "format_2/release", tmp_path / "shown/old")
    with pytest.raises(InputError, match="Misstep's output"):
        load()


def test_a_review_is_refused(tmp_path, load):
    (tmp_path / "shown/review.json").write_text('{"format_version": 1, "decisions": []}')
    with pytest.raises(InputError, match="would show the review"):
        load(review="shown/review.json")


def test_a_link_out_of_the_workspace_shows_nothing(tmp_path, load):
    (tmp_path / "shown/link").symlink_to(tmp_path / "tasks.jsonl")
    (tmp_path / "shown/like").write_text(TASKS.replace("42", "??"))
    project = load(out=".")
    workspaces = RecipeDomain("d", project.recipe, project.folder).workspaces
    with workspaces.open(TaskView.of(project.tasks["d"].tasks[0])) as workspace:
        assert "42" not in workspace.run(f"cat link {tmp_path}/shown/link 2>/dev/null").output


@pytest.mark.parametrize("part", ["tests", "solution", "solution/solve.sh"])
def test_a_harbor_task_whose_environment_holds_its_tests_or_solution_is_not_opened(tmp_path, part):
    task = write_task(tmp_path / "tasks")
    (task / part).symlink_to((task / part).rename(task / "environment/files/moved"))
    with pytest.raises(RunError, match=r"^environment: .*tests and solution"), opener(tmp_path)():
        pass
