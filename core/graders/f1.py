"""Word overlap with the gold answer, normalised and scored as HotpotQA does."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from misstep.graders.answers import clip, final_answer, first_sentence, require, unwrapped
from misstep.graders.base import Grade, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CLOSED = (["yes"], ["no"], ["noanswer"])


def _words(text: str) -> list[str]:
    """An answer that is all articles or punctuation, such as "The The", keeps them."""
    bare = text.lower().translate(_NO_PUNCTUATION)
    return re.sub(r"\b(?:a|an|the)\b", " ", bare).split() or bare.split() or text.split()


def f1_score(given: str, gold: str) -> float:
    said, wanted = _words(given), _words(gold)
    if said in _CLOSED or wanted in _CLOSED:
        return float(said == wanted)
    shared = (Counter(said) & Counter(wanted)).total()
    if shared:
        return 2 * shared / (len(said) + len(wanted))
    return 0.0


class F1Grader:
    pure = True

    def __init__(self, spec: GraderSpec) -> None:
        self._threshold = spec.threshold

    def check(self, tasks: Sequence[Task]) -> None:
        require(
            tasks,
            lambda task: task.answer.strip(),
            "The f1 grader needs a gold answer",
            "Give each task one.",
        )

    async def grade(self, submission: Submission) -> Grade:
        gold = submission.task.answer
        marked = final_answer(submission.answer)
        given = marked or unwrapped(submission.answer)
        score = f1_score(given, gold)
        if marked:
            score = max(score, f1_score(first_sentence(marked), gold))
        if score >= self._threshold:
            return Grade(True)
        return Grade(False, f"Expected {clip(gold)!r}, got {clip(given.strip())!r} (F1 {score:.2f}).")

    def states_answer(self, task: Task, text: str) -> bool:
        gold = f" {' '.join(_words(task.answer))} "
        # Normalising alone would join "Paris-based" and "Paris's" into other words.
        readings = (text, re.sub(r"['\u2019]s\b|[-/]", " ", text))
        return any(gold in f" {' '.join(_words(reading))} " for reading in readings)
