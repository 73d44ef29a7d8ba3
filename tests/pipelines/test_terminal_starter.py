import pytest

from misstep.environments.workspace.environment import Workspaces
from misstep.graders.harbor import run_tests
from misstep.injectors import CATALOGUE
from misstep.labelling.project import Project
from misstep.pipelines.cli.init import init
from misstep.records import TaskView
from misstep.records.errors import InputError
from misstep.tasks.exposure import task_file
from support.releases import NO_SERVER
from support.workspaces import needs_bubblewrap

TASKS = ["backup-spaces", "broken-config", "count-errors", "duplicate-rows", "free-shipping", "page-count"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    init(folder, NO_SERVER, "a: model", terminal=True)
    return Project.load(folder / "recipe.yaml", CATALOGUE)


@needs_bubblewrap
def test_the_project_has_its_model_tasks_and_faults(project):
    assert project.recipe.models["worker"].model == "a: model"
    assert sorted(task.id for task in project.tasks["repair"].tasks) == TASKS
    assert CATALOGUE["mutated_patch"].reference in project.recipe.faults_of("repair")


@needs_bubblewrap
@pytest.mark.parametrize("name", TASKS)
def test_an_empty_run_fails_and_the_solution_passes(project, name):
    spec = project.recipe.domains["repair"]
    [task] = [task for task in project.tasks["repair"].tasks if task.id == name]
    workspaces = Workspaces(spec, project.folder, task_file(spec, project.folder))
    with workspaces.open(TaskView.of(task)) as workspace:
        assert run_tests(spec.grader, workspace).feedback.startswith("The reward was 0.")
    with workspaces.open(TaskView.of(task)) as workspace:
        solved = workspace.run_script(workspace.task_folder / "solution", "/solution/solve.sh", 60, {})
        assert solved.status == 0, solved.stdout
        assert run_tests(spec.grader, workspace).feedback == ""


def test_a_folder_of_tasks_is_never_added_to(tmp_path):
    (tmp_path / "tasks").mkdir()
    with pytest.raises(InputError, match="tasks exists, and nothing was written"):
        init(tmp_path, terminal=True)
    assert list(tmp_path.rglob("*")) == [tmp_path / "tasks"]
