"""The `harbor` grader: runs a task's tests in its workspace, and reads the reward that they write."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import orjson

from misstep.environments.workspace.harbor import CONTEXT_KEY, HarborTask
from misstep.environments.workspace.network import offline_in
from misstep.environments.workspace.process import Ended
from misstep.environments.workspace.shell import result_of
from misstep.environments.workspace.workspace import Workspace
from misstep.graders.base import Grade, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import InputError, RunError
from misstep.tools.functions import call

TEST_SECONDS = 600.0
_FEEDBACK_CHARACTERS = 3000
_FRESH_LOGS = "{ chmod -R u+rwx /logs; true; } 2>/dev/null && rm -rf /logs && mkdir -p /logs/verifier"


class HarborGrader:
    pure = False

    def __init__(self, spec: GraderSpec) -> None:
        self._spec = spec

    def check(self, tasks: Sequence[Task]) -> None:
        if not all(CONTEXT_KEY in orjson.loads(task.context) for task in tasks):
            raise InputError("The harbor grader needs `tasks: {harbor: DIR}`.")

    async def grade(self, submission: Submission) -> Grade:
        assert submission.environment
        grade: Grade = await call(
            partial(run_tests, self._spec), submission.environment, submission.environment.env
        )
        return grade

    def states_answer(self, task: Task, text: str) -> bool:
        return False


def run_solution(workspace: Workspace) -> None:
    assert workspace.task_folder
    settings = HarborTask.at(workspace.task_folder).settings
    seconds = settings.agent.timeout_sec or TEST_SECONDS
    folder = workspace.task_folder / "solution"
    workspace.run_script(folder, "/solution/solve.sh", seconds, settings.solution.env)


def run_tests(spec: GraderSpec, workspace: Workspace) -> Grade:
    """The agents' processes have ended by now, and what they left in /tests and /logs is removed."""
    assert workspace.task_folder
    settings = HarborTask.at(workspace.task_folder).settings.verifier
    seconds = settings.timeout_sec or TEST_SECONDS
    ended = workspace.run_script(
        workspace.task_folder / "tests", "/tests/test.sh", seconds, settings.env, _FRESH_LOGS
    )
    said = result_of(ended, _FEEDBACK_CHARACTERS).output.strip()
    if not ended.exceeded:
        reward = _reward(workspace, spec.reward, said)
        if reward >= spec.threshold:
            return Grade(True)
        said = f"The reward was {reward:g}.\n{said}".strip()
    _require_reached(workspace, ended)
    return Grade(False, said)


def _require_reached(workspace: Workspace, ended: Ended) -> None:
    """Missing the network is the agent's doing only where a solution shows that the task needs none."""
    assert workspace.task_folder
    if not workspace.network and HarborTask.at(workspace.task_folder).has_solution:
        return
    words = offline_in(ended.stdout.decode(errors="replace"))
    if words:
        raise RunError("grader", f"the tests failed, and could not reach the network: they say {words!r}")


def _reward(workspace: Workspace, key: str | None, said: str) -> float:
    for name in ("reward.json", "reward.txt"):
        with suppress(FileNotFoundError):
            return _number_in(name, workspace.read(f"/logs/verifier/{name}"), key)
    raise RunError(
        "grader", f"the tests wrote no reward.txt or reward.json in /logs/verifier. They said: {said[-300:]}"
    )


def _number_in(name: str, text: str | bytes, key: str | None) -> float:
    with suppress(ValueError, TypeError):
        value = orjson.loads(text) if name.endswith("json") else text
        if isinstance(value, dict):
            key = key or (next(iter(value)) if len(value) == 1 else "reward")
            if key not in value:
                raise RunError("grader", f"{name} has the keys {', '.join(value)}. Name one in grader.reward")
            value = value[key]
        if math.isfinite(float(value)):
            return float(value)
    raise RunError("grader", f"{name} holds no number: {text[:100]!r}")
