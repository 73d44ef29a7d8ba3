"""The answer must equal the gold text, but for case, spacing, quotes and a full stop."""

import unicodedata
from collections.abc import Sequence

from misstep.graders.answers import (
    clip,
    contains_phrase,
    final_answer,
    first_sentence,
    last_block,
    require,
    unwrapped,
)
from misstep.graders.base import Grade, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task

_WRAPPING = "\"'`*\u201c\u201d\u2018\u2019 "


def _normal(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", unwrapped(text)).casefold().split())
    return text.lstrip(_WRAPPING).rstrip(_WRAPPING + ".") or text


class ExactGrader:
    pure = True

    def __init__(self, spec: GraderSpec) -> None:
        pass

    def check(self, tasks: Sequence[Task]) -> None:
        require(
            tasks,
            lambda task: task.answer.strip(),
            "The exact grader needs a gold answer",
            "Give each task one.",
        )

    async def grade(self, submission: Submission) -> Grade:
        gold, reply = submission.task.answer, submission.answer
        given = final_answer(reply) or last_block(reply) or reply
        readings = [reply]
        if given != reply:
            readings += [given, first_sentence(given)]
        if _normal(gold) in map(_normal, readings):
            return Grade(True)
        return Grade(False, f"Expected {clip(gold)!r}, got {clip(given.strip())!r}.")

    def states_answer(self, task: Task, text: str) -> bool:
        return contains_phrase(unicodedata.normalize("NFC", text), _normal(task.answer))
