"""Harbor task folders, and workspaces on them outside a build."""

import shutil
from contextlib import contextmanager

import pytest

from misstep.environments.workspace.environment import Workspaces
from misstep.recipe.domains import DomainSpec
from misstep.records import TaskView
from misstep.records.errors import RunError
from misstep.tasks.exposure import task_file
from misstep.tasks.source import load_tasks

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
DOCKERFILE = "FROM debian:12\nWORKDIR /app\nCOPY files/ .\n"


def write_task(root, name="task", files=None, check="true", solution="true", instruction="Do it.", **texts):
    """`check` is a command that succeeds if the task is done. `texts` has `dockerfile`, `toml` or `test`."""
    written = {
        "instruction.md": instruction,
        "task.toml": texts.get("toml", ""),
        "environment/Dockerfile": texts.get("dockerfile", DOCKERFILE),
        "tests/test.sh": texts.get(
            "test", f"if {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
        ),
        "solution/solve.sh": f"#!/bin/bash\n{solution}\n",
    } | {f"environment/files/{path}": text for path, text in (files or {"README": "Hello\n"}).items()}
    for path, text in written.items():
        (root / name / path).parent.mkdir(parents=True, exist_ok=True)
        (root / name / path).write_text(text)
    return root / name


def opener(folder, **environment):
    """Opens a workspace on the first task in `folder / "tasks"`, each time that it is called."""
    spec = DomainSpec(tasks={"harbor": "tasks"}, environment={"kind": "workspace"} | environment)
    tasks = load_tasks(spec.tasks, folder, 0).tasks
    workspaces = Workspaces(spec, folder, task_file(spec, folder))
    workspaces.check(tasks)
    return lambda: workspaces.open(TaskView.of(tasks[0]))


@contextmanager
def left_broken(opening, match):
    """A workspace whose error the test catches. Closing it must raise that error again."""
    finished = False
    with pytest.raises(RunError, match=match), opening as workspace:
        yield workspace
        finished = True
    assert finished
