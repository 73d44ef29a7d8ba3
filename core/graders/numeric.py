"""Compares the final number of a reply with the gold number."""

from collections.abc import Sequence
from fractions import Fraction

from misstep.graders.answers import clip, require
from misstep.graders.base import Grade, Submission
from misstep.graders.numbers import Amount, final_number, implied_scale, numbers_in, only_number
from misstep.graders.quantities import with_units_boxed
from misstep.graders.units import SCALES
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import RunError

ABSOLUTE, RELATIVE = Fraction(1, 10**6), Fraction(1, 10**4)


class NumericGrader:
    pure = True

    def __init__(self, spec: GraderSpec) -> None:
        self._tolerance = None if spec.tolerance is None else Fraction(str(spec.tolerance))

    def check(self, tasks: Sequence[Task]) -> None:
        require(
            tasks,
            lambda task: only_number(task.answer) is not None,
            "The numeric grader needs each gold answer to be one number",
            "Fix those answers, or choose another grader, such as exact or math.",
        )

    async def grade(self, submission: Submission) -> Grade:
        task = submission.task
        gold = only_number(task.answer)
        if gold is None:
            raise RunError("grader", f"the gold answer of task {task.id!r} is not a number")
        given = final_number(with_units_boxed(submission.answer), task.question)
        if given is None:
            return Grade(False, f"Expected {_shown(gold.value)}, but the reply gives no single number.")
        implied = implied_scale(task.question, gold, given)
        if not any(self._same(_value(given, word), _value(gold, word)) for word in (None, implied)):
            return Grade(False, f"Expected {_shown(gold.value)}, got {_shown(given.value)}.")
        if given.unit.contradicts(gold.unit):
            return Grade(False, f"Expected {clip(task.answer)}, got that number in another unit.")
        return Grade(True)

    def states_answer(self, task: Task, text: str) -> bool:
        gold = only_number(task.answer)
        return gold is not None and any(self._same(found, gold.value) for found in numbers_in(text))

    def _same(self, given: Fraction, gold: Fraction) -> bool:
        if given == gold:
            return True
        if self._tolerance is not None:
            return abs(given - gold) <= self._tolerance
        return abs(given - gold) <= (min(ABSOLUTE, RELATIVE * abs(gold)) or ABSOLUTE)


def _value(amount: Amount, implied: str | None) -> Fraction:
    if amount.scale == implied:
        return amount.value / SCALES[amount.scale]
    return amount.value


def _shown(number: Fraction) -> str:
    if number.denominator == 1 or abs(number) > 10**15:
        return clip(str(round(number)), 40)
    return f"{float(number):.12g}"
