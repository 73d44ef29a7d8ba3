"""Tries a grader on the gold answers, written as models write them, before a build spends anything."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from misstep.environments import Environment
from misstep.environments.opened import opened
from misstep.graders.answers import clip, final_answer
from misstep.graders.base import Grade, Grader, Submission
from misstep.graders.tool_call import gold_calls
from misstep.records import Task, TaskView
from misstep.records.errors import RunError

TRIED, TRIED_ON_DATABASES = 100, 5
_SECONDS = 60
_TEXT = ("@", "Answer: @", "So the answer is **@**.", "<answer>@</answer>", "**Final Answer:**\n@")
_MATH = (
    "Answer: $@$",
    "That gives $\\boxed{@}$. A check shows that the answer is right.",
    "The final answer is \\(@\\).",
    "So the answer is:\n\\[\n@\n\\]",
    "**Final Answer:**\n$$\n@\n$$",
)
_CODE = ("@", "Answer: @", "Here it is:\n```\n@\n```")
WRAPPERS = {
    "numeric": (*_TEXT, *_MATH),
    "math": (*_TEXT, *_MATH),
    "choice": (*_TEXT, "\\boxed{\\text{@}}", "The correct option is (@).", "Let me see.\n\n@"),
    "exact": _TEXT,
    "f1": _TEXT,
    "tool_call": _CODE,
    "sql": _CODE,
}
"""By grader. The gold answer stands for the @."""


def written(name: str, task: Task) -> str:
    """The gold answer as a reply would give it."""
    if name == "tool_call":
        return " ".join(map(str, gold_calls(task.answer)))
    if name in ("numeric", "math"):
        return (final_answer(task.answer) or task.answer).strip("$")
    return task.answer


def gold_warnings(
    name: str, grader: Grader, tasks: Sequence[Task], environment: Environment | None = None
) -> list[str]:
    if name not in WRAPPERS or not tasks:
        return []
    most = TRIED_ON_DATABASES
    if name != "sql":
        most, environment = TRIED, None
    sample = tasks[:: max(len(tasks) // most, 1)][:most]
    # The caller may be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        refused = thread.submit(asyncio.run, _refused(name, grader, sample, environment)).result()
    if not refused:
        return []
    task, reply, why = refused[0]
    return [
        f"the {name} grader fails a reply that gives the gold answer, in {len(refused)} of {len(sample)} "
        f"tasks tried. One is {clip(reply, 120)!r}, for task {task.id!r}: {why.rstrip('.')}. "
        "Fix those answers, or choose another grader."
    ]


async def _refused(
    name: str, grader: Grader, tasks: Sequence[Task], environment: Environment | None
) -> list[tuple[Task, str, str]]:
    refused = []
    for task in tasks:
        async with opened(environment, TaskView.of(task), _SECONDS) if environment else nullcontext() as held:
            for reply in (wrapper.replace("@", written(name, task)) for wrapper in WRAPPERS[name]):
                try:
                    grade = await grader.grade(Submission(task, reply, held))
                except RunError as error:
                    grade = Grade(False, error.detail)
                if not grade.passed:
                    refused.append((task, reply, grade.feedback))
                    break
    return refused
