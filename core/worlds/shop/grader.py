"""Judges the state that the agents left the shop in. What they said does not count."""

import re
from collections.abc import Iterator, Sequence

import orjson

from misstep.graders.answers import contains_phrase, require
from misstep.graders.base import Grade, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import RunError
from misstep.worlds.shop.database import KEY, Tables, open_shop


class SupportGrader:
    pure = False

    def __init__(self, spec: GraderSpec) -> None:
        pass

    def check(self, tasks: Sequence[Task]) -> None:
        require(
            tasks,
            _is_request,
            "The support grader needs a shop in each task",
            "Use tasks: {generator: support_requests}, or choose another grader.",
        )

    async def grade(self, submission: Submission) -> Grade:
        task = submission.task
        if not _is_request(task):
            raise RunError("grader", f"task {task.id!r} is not a support request")
        environment = submission.environment
        assert environment
        actual = await environment.do(environment.env.snapshot, "give its tables")
        with open_shop(orjson.loads(task.context)[KEY]) as shop:
            for call in orjson.loads(task.hidden)["calls"]:
                getattr(shop, call["name"])(**call["arguments"])
            expected = shop.snapshot()
        wrong = list(_differences(actual, expected))
        if wrong:
            return Grade(False, f"{' '.join(wrong)} The right outcome: {task.answer}")
        return Grade(True)

    def states_answer(self, task: Task, text: str) -> bool:
        return contains_phrase(text, task.answer.rstrip("."))


def _is_request(task: Task) -> bool:
    return KEY in orjson.loads(task.context) and "calls" in orjson.loads(task.hidden)


def _differences(actual: Tables, expected: Tables) -> Iterator[str]:
    for order, wanted in zip(actual["orders"], expected["orders"], strict=True):
        for column in ("status", "address"):
            if _words(order[column]) != _words(wanted[column]):
                yield f"The {column} of order {order['id']} is {order[column]!r}, not {wanted[column]!r}."
    for item, wanted in zip(actual["items"], expected["items"], strict=True):
        if item["refunded"] != wanted["refunded"]:
            was = "was" if item["refunded"] else "was not"
            yield f"The {item['name']} in order {item['order_id']} {was} refunded."


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
