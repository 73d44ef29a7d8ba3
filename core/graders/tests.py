"""Runs the code in a reply against the task's hidden tests."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence

from pydantic import BaseModel, ValidationError, field_validator

from misstep.graders.base import Grade, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import InputError, RunError
from misstep.sandbox import Limits, check_sandbox, run_tests


class _Hidden(BaseModel):
    setup: str = ""
    tests: str
    entry_point: str | None = None

    @field_validator("setup", "tests", mode="before")
    @classmethod
    def _joined(cls, value: object) -> object:
        if isinstance(value, list):
            return "\n".join(map(str, value))
        return value or ""


class TestsGrader:
    pure = False  # The code may use chance or the clock.

    def __init__(self, spec: GraderSpec) -> None:
        self._limits = Limits(seconds=max(1, spec.timeout))

    def check(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            try:
                _hidden_of(task)
            except ValueError as error:
                raise InputError(
                    f"The tests grader cannot grade task {task.id!r}: {error}. "
                    "Set tasks.tests to a column of Python code with assert statements."
                ) from error
        check_sandbox()

    async def grade(self, submission: Submission) -> Grade:
        task = submission.task
        try:
            hidden = _hidden_of(task)
        except ValueError as error:
            raise RunError("grader", f"task {task.id!r}: {error}") from error
        required = [hidden.entry_point] if hidden.entry_point else _defined(task.answer)
        verdict = await run_tests(
            submission.answer, setup=hidden.setup, tests=hidden.tests, required=required, limits=self._limits
        )
        return Grade(verdict.passed, verdict.reason)

    def states_answer(self, task: Task, text: str) -> bool:
        """Whether `text` has the whole reference solution, or a test that the agents were not shown."""
        said, shown = _squeezed(text), _squeezed(task.question)
        solution = [line for line in map(_squeezed, task.answer.splitlines()) if line not in shown]
        if solution and all(line in said for line in solution):
            return True
        try:
            hidden = _hidden_of(task)
        except ValueError:
            return False
        shown += _squeezed(task.context.replace('\\"', '"'))
        for test in _asserted_calls(hidden.tests):
            forms = {test, test.replace("candidate(", f"{hidden.entry_point}(")}
            if any(form in said for form in forms) and not any(form in shown for form in forms):
                return True
        return False


def _asserted_calls(tests: str) -> Iterator[str]:
    for node in ast.walk(_parse(tests)):
        if isinstance(node, ast.Assert) and any(isinstance(part, ast.Call) for part in ast.walk(node.test)):
            yield _squeezed(ast.get_source_segment(tests, node.test) or "")


def _hidden_of(task: Task) -> _Hidden:
    try:
        hidden = _Hidden.model_validate_json(task.hidden)
    except ValidationError:
        raise ValueError("it has no tests") from None
    _parse(hidden.setup, "setup")
    names = {node.id for node in ast.walk(_parse(hidden.tests)) if isinstance(node, ast.Name)}
    if "assert" not in hidden.tests and "raise" not in hidden.tests:
        raise ValueError("its tests assert nothing")
    if "check" in _defined(hidden.tests) and "check" not in names:
        # HumanEval's tests define check(candidate), and leave the call to whoever runs them.
        if not hidden.entry_point:
            raise ValueError("its tests define check() but never call it")
        hidden.tests += f"\ncheck({hidden.entry_point})\n"
    return hidden


def _parse(source: str, what: str = "tests") -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno} of its {what} is not Python ({error.msg})") from None


def _defined(source: str) -> list[str]:
    return re.findall(r"^(?:def|class) +(\w+)", source, re.MULTILINE)


def _squeezed(code: str) -> str:
    return "".join(code.split()).replace('"', "'")
