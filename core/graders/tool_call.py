"""The reply must make the gold calls: the same names and arguments, in any order."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from misstep.graders.answers import TAIL, clip, final_answer, last_block, require
from misstep.graders.base import Grade, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task

_START = re.compile(r"[\[{]|(?<![\w.])[A-Za-z_][\w.-]*\(")
_CLOSING = re.compile(r"\)")
_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_WORDS = {"true": True, "false": False, "null": None}
_MOST_TRIED = 40


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: dict[str, Any]
    alternatives: bool = False
    """Whether each argument lists its allowed values, as in BFCL. An empty text makes it optional."""

    def __str__(self) -> str:
        return f"{self.name}({json.dumps(_example(self.arguments) if self.alternatives else self.arguments)})"

    def allows(self, call: "Call") -> bool:
        compare = _among if self.alternatives else _same
        return self.name == call.name and compare(self.arguments, call.arguments)


def gold_calls(answer: str) -> list[Call]:
    """Empty unless all of the text is calls."""
    with suppress(*_UNREADABLE):
        return _of_json(json.loads(answer), gold=True)
    return _of_python(answer)


def calls_in(text: str) -> list[Call]:
    text, at = text[-TAIL:], 0
    found = []
    while start := _START.search(text, at):
        calls, at = _calls_at(start)
        found += calls
    return found


def _calls_at(start: re.Match[str]) -> tuple[list[Call], int]:
    """The calls that begin here, and the position to search on from."""
    text = start.string
    if start[0] in "[{":
        with suppress(*_UNREADABLE):
            value, end = json.JSONDecoder().raw_decode(text, start.start())
            calls = _of_json(value)
            if calls:
                return calls, end
        return [], start.end()
    for bracket in islice(_CLOSING.finditer(text, start.end()), _MOST_TRIED):
        calls = _of_python(text[start.start() : bracket.end()])
        if calls:
            return calls, bracket.end()
    return [], start.end()


def _of_json(value: Any, gold: bool = False) -> list[Call]:
    if isinstance(value, list):
        found = [_of_json(each, gold) for each in value]
        if all(found):
            return [call for calls in found for call in calls]
        return []
    if isinstance(value, str):
        return _of_python(value)
    if isinstance(value, dict):
        return _of_object(value, gold)
    return []


def _of_object(value: dict[str, Any], gold: bool) -> list[Call]:
    if value.get("tool_calls"):
        return _of_json(value["tool_calls"], gold)
    if value.get("function") and isinstance(value["function"], dict):
        return _of_json(value["function"], gold)
    key = next((key for key in ("arguments", "parameters", "args", "input") if key in value), None)
    if key and isinstance(value.get("name"), str):
        name, arguments, may_list_values = value["name"], value[key], False
        if isinstance(arguments, str):
            arguments = json.loads(arguments or "{}")
    elif len(value) == 1:
        [(name, arguments)] = value.items()
        may_list_values = gold
    else:
        return []
    if not isinstance(arguments, dict):
        return []
    return [Call(name, arguments, may_list_values and _lists_values(arguments))]


def _of_python(text: str) -> list[Call]:
    """`name(key=value)` or `name({"key": value})`, alone or in a list. Nothing is run."""
    text = text.strip()
    whole = re.fullmatch(r"([A-Za-z_][\w.-]*)\((\{.*\})\)", text, re.DOTALL)
    if whole:
        with suppress(*_UNREADABLE):
            return [Call(whole[1], json.loads(whole[2]))]
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        body = ast.parse(text, mode="eval").body
        if isinstance(body, ast.List):
            return [_call(node) for node in body.elts]
        return [_call(body)]
    return []


def _call(node: ast.expr) -> Call:
    if not isinstance(node, ast.Call):
        raise ValueError
    arguments = dict(*map(ast.literal_eval, node.args))
    for each in node.keywords:
        word = ast.unparse(each.value)
        arguments[str(each.arg)] = _WORDS[word] if word in _WORDS else ast.literal_eval(each.value)
    json.dumps(arguments)
    return Call(ast.unparse(node.func), arguments)


def _lists_values(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, list) and each for each in value.values())


def _same(gold: Any, given: Any) -> bool:
    if isinstance(gold, dict) and isinstance(given, dict):
        return gold.keys() == given.keys() and all(_same(gold[key], given[key]) for key in gold)
    if isinstance(gold, list | tuple) and isinstance(given, list | tuple):
        return len(gold) == len(given) and all(map(_same, gold, given))
    if isinstance(gold, str) and isinstance(given, str):
        return gold.casefold().split() == given.casefold().split()
    return bool(gold == given) and isinstance(gold, bool) == isinstance(given, bool)


def _among(allowed: Any, given: Any) -> bool:
    if isinstance(allowed, list) and isinstance(given, list | tuple):
        return len(allowed) == len(given) and all(map(_among, allowed, given))
    if not (_lists_values(allowed) and isinstance(given, dict)):
        return _same(allowed, given)
    return given.keys() <= allowed.keys() and all(
        any(_among(each, given[key]) for each in values) if key in given else "" in values
        for key, values in allowed.items()
    )


def _example(allowed: Any) -> Any:
    if _lists_values(allowed):
        return {key: _example(values[0]) for key, values in allowed.items() if values[0] != ""}
    if isinstance(allowed, list):
        return [*map(_example, allowed)]
    return allowed


def _paired(gold: Sequence[Call], made: Sequence[Call]) -> bool:
    from scipy.optimize import linear_sum_assignment

    if not gold or len(gold) != len(made):
        return False
    misfits = [[not wanted.allows(call) for call in made] for wanted in gold]
    return not any(misfits[row][column] for row, column in zip(*linear_sum_assignment(misfits), strict=True))


class ToolCallGrader:
    pure = True

    def __init__(self, spec: GraderSpec) -> None:
        pass

    def check(self, tasks: Sequence[Task]) -> None:
        require(
            tasks,
            lambda task: gold_calls(task.answer),
            "The tool_call grader needs each gold answer to be one or more calls",
            'Write them as name(key=value), or as {"name": ..., "arguments": {...}}.',
        )

    async def grade(self, submission: Submission) -> Grade:
        gold, reply = gold_calls(submission.task.answer), submission.answer
        made = calls_in(reply)
        # A reply may name its call while it reasons, and then give it.
        final = calls_in(final_answer(reply) or "") or calls_in(last_block(reply) or "")
        repeats = all(call in final for call in made) or final_answer(reply)
        if _paired(gold, made) or (repeats and _paired(gold, final)):
            return Grade(True)
        expected, got = (clip("; ".join(map(str, calls))) for calls in (gold, made))
        return Grade(False, f"Expected {expected}, got {got or 'no call'}.")

    def states_answer(self, task: Task, text: str) -> bool:
        made = calls_in(text)
        return bool(made) and all(any(map(wanted.allows, made)) for wanted in gold_calls(task.answer))
